"""The indexes, which make a read at any point a seek. They are a function of the events alone.

Every row's key ends in a seq, as a big-endian u64.

    "n" || id(namespace) || first seq       -> last seq   an unbroken run of events in that namespace
    "n" || id(prefix + "/") || first seq    -> last seq   the same, for events below that prefix
    slot || "s" || seq                      -> empty      an event with a key and no valid_from
    slot || "s" || seq                      -> seq        one with a valid_from; points to the last without
    slot || "v" || valid_from || seq        -> empty      that event again, in order of valid time
    "i" || id(namespace, key) || seq        -> empty      an idempotency key

A slot is "k" || id(namespace) || key || 0xFF. An id is 16 bytes of BLAKE3, as LMDB's keys end at 511 bytes
and names do not. UTF-8 never holds 0xFE or 0xFF, so no key's rows mix with those of a longer one.
"""

from collections.abc import Iterator, Sequence
from functools import lru_cache

from blake3 import blake3

from eventstore.backends.base import Reader, walk
from eventstore.events import Event
from eventstore.times import EARLIEST_US, to_us

IDEMPOTENCY, KEYS, NAMESPACES = b"i", b"k", b"n"
TABLES = (IDEMPOTENCY, KEYS, NAMESPACES)
BY_SEQ, BY_VALID_FROM = b"s", b"v"

_ID_BYTES = 16
_KEY_START = len(KEYS) + _ID_BYTES
_LONGEST_PLAIN_KEY = 64


def pack(number: int) -> bytes:
    return number.to_bytes(8)


def seq_of(row_key: bytes) -> int:
    return int.from_bytes(row_key[-8:])


@lru_cache(maxsize=4096)
def _namespace_id(name: str) -> bytes:
    return blake3(b"N" + name.encode()).digest(_ID_BYTES)


def runs_in(namespace: str) -> bytes:
    return NAMESPACES + _namespace_id(namespace)


def runs_below(prefix: str) -> bytes:
    return runs_in(prefix + "/")


@lru_cache(maxsize=1024)
def runs_of(namespace: str) -> tuple[bytes, ...]:
    """Return the prefixes of all the runs to which an event in `namespace` belongs."""
    parents = (namespace[:end] for end, character in enumerate(namespace) if character == "/")
    return runs_in(namespace), *map(runs_below, parents)


def slots_in(namespace: str, key_prefix: str = "") -> bytes:
    """Return what the slots of a namespace begin with, or those of its keys with a short prefix."""
    return KEYS + _namespace_id(namespace) + key_prefix.encode()


def key_begins(slot: bytes, key_prefix: str) -> bool:
    return slot.startswith(key_prefix.encode(), _KEY_START)


def slot_of(namespace: str, key: str) -> bytes:
    name = key.encode()
    if len(name) > _LONGEST_PLAIN_KEY:
        name = name[:_LONGEST_PLAIN_KEY] + b"\xfe" + blake3(b"K" + name).digest(_ID_BYTES).hex().encode()
    return b"".join((KEYS, _namespace_id(namespace), name, b"\xff"))


def idempotency_prefix(namespace: str, key: str) -> bytes:
    return IDEMPOTENCY + blake3(b"I" + _namespace_id(namespace) + key.encode()).digest(_ID_BYTES)


def rows_for(reader: Reader, events: Sequence[Event]) -> dict[bytes, bytes]:
    """Return the index rows for consecutive events. `reader` must hold those of all earlier events."""
    rows = _run_rows(reader, events)
    undated: dict[bytes, int] = {}
    for event in events:
        seq = event.seq.to_bytes(8)
        if event.idempotency_key is not None:
            rows[idempotency_prefix(event.namespace, event.idempotency_key) + seq] = b""
        if event.key is None:
            continue
        slot = slot_of(event.namespace, event.key)
        if event.valid_from is None:
            rows[slot + BY_SEQ + seq] = b""
            undated[slot] = event.seq
        else:
            rows[slot + BY_SEQ + seq] = pack(undated.get(slot) or last_undated(reader, slot, events[0].seq - 1))
            rows[slot + BY_VALID_FROM + pack(to_us(event.valid_from) - EARLIEST_US) + seq] = b""
    return rows


def _run_rows(reader: Reader, events: Sequence[Event]) -> dict[bytes, bytes]:
    first = events[0].seq
    starts: dict[bytes, int] = {}
    for prefix in runs_of(events[0].namespace):
        row = reader.before(prefix + pack(first))
        if row and row[0].startswith(prefix) and int.from_bytes(row[1]) >= first - 1:
            starts[prefix] = seq_of(row[0])
    rows = {}
    namespace = None
    for event in events:
        if event.namespace != namespace:
            namespace = event.namespace
            going_on = {prefix: starts.pop(prefix, event.seq) for prefix in runs_of(namespace)}
            for prefix, start in starts.items():
                rows[prefix + pack(start)] = pack(event.seq - 1)
            starts = going_on
    for prefix, start in starts.items():
        rows[prefix + pack(start)] = pack(events[-1].seq)
    return rows


def last_seq(reader: Reader, prefix: bytes, until: int) -> int:
    """Return the highest seq up to `until` among the rows `prefix || seq`, or 0."""
    row = reader.before(prefix + (until + 1).to_bytes(8))
    return int.from_bytes(row[0][-8:]) if row and row[0].startswith(prefix) else 0


def last_in_runs(reader: Reader, prefix: bytes, until: int) -> int:
    """Return the highest seq up to `until` that the runs under `prefix` cover, or 0."""
    row = reader.before(prefix + pack(until + 1))
    return min(until, int.from_bytes(row[1])) if row and row[0].startswith(prefix) else 0


def last_undated(reader: Reader, slot: bytes, until: int) -> int:
    """Return the last seq up to `until` of the key's events that have no valid_from, or 0."""
    prefix = slot + BY_SEQ
    row = reader.before(prefix + (until + 1).to_bytes(8))
    if row is None or not row[0].startswith(prefix):
        return 0
    return int.from_bytes(row[1] or row[0][-8:])


def has_dated(reader: Reader, slot: bytes) -> bool:
    """Say whether any event of the key has a valid_from."""
    prefix = slot + BY_VALID_FROM
    row = reader.before(prefix + b"\xff")
    return row is not None and row[0].startswith(prefix)


def dated(reader: Reader, slot: bytes, until_us: int) -> Iterator[tuple[int, int]]:
    """Yield (valid_from, seq) of the key's events that are valid from `until_us` or earlier, latest first."""
    prefix = slot + BY_VALID_FROM
    for key, _ in walk(reader.scan, prefix, prefix + pack(until_us + 1 - EARLIEST_US), reverse=True):
        yield int.from_bytes(key[-16:-8]) + EARLIEST_US, seq_of(key)


def next_slot(reader: Reader, prefix: bytes, previous: bytes | None, reverse: bool) -> bytes | None:
    """Return the slot after `previous` among those that begin with `prefix`, seeking past its versions."""
    low, high = prefix, prefix + b"\xff\xff"
    if previous:
        low, high = (low, previous) if reverse else (previous + b"\xff", high)
    rows = reader.scan(low, high, 1, reverse)
    if not rows:
        return None
    key = rows[0][0]
    return key[: key.find(b"\xff", _KEY_START) + 1] or key


def next_run(reader: Reader, previous: bytes | None) -> tuple[bytes, int] | None:
    """Return the prefix and first seq of the first run after all those of `previous`."""
    rows = reader.scan(previous + b"\xff" if previous else NAMESPACES, b"o", 1, False)
    return (rows[0][0][:-8], seq_of(rows[0][0])) if rows else None

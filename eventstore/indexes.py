"""The indexes, which make a read at any point a seek. They are a function of the events alone.

    "n" || id(namespace) || first seq      last seq    an unbroken run of events in that namespace
    "n" || id(prefix + "/") || first seq   last seq    the same, for the events below that prefix
    slot || "s" || 0xFF                    seqs        the newest 1 to 32 of a key's events with no valid_from
    slot || "s" || first seq               32 seqs     earlier ones
    slot || "t" || ...                                 the same two, for its events that have a valid_from
    slot || "u" || first seq               time        for each earlier "t" list, the latest valid_from up to its end
    slot || "v" || valid_from || seq       empty       those again, in order of valid time
    "i" || id(namespace, key)              seq         an idempotency key

Seqs are big-endian u64. A batch rewrites every page that it touches, so it is cheap only if the indexes are
small: hence runs and lists, rather than a row an event.

A slot is "k" || id(namespace) || key || 0xFF. An id is 16 bytes of BLAKE3, since LMDB's keys end at 511 bytes
and names do not. UTF-8 never holds 0xFE or 0xFF, so no key's rows mix with those of a longer one.
"""

import struct
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from functools import lru_cache

from blake3 import blake3

from eventstore import records
from eventstore.backends.base import Reader, Row, Writer, last_under, walk
from eventstore.errors import IntegrityError
from eventstore.events import Event
from eventstore.times import EARLIEST_US, LATEST_US, to_us

IDEMPOTENCY, KEYS, NAMESPACES = b"i", b"k", b"n"
TABLES = (IDEMPOTENCY, KEYS, NAMESPACES)
UNDATED, DATED, CEILINGS, BY_VALID_FROM = b"s", b"t", b"u", b"v"

_ID_BYTES = 16
_KEY_START = len(KEYS) + _ID_BYTES
_LONGEST_PLAIN_KEY = 64
_FULL_LIST_BYTES = 32 * 8
_NEWEST = b"\xff"
_NEWEST_UNDATED = b"\xff" + UNDATED + _NEWEST  # what follows the key
_NEWEST_DATED = b"\xff" + DATED + _NEWEST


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
    return (runs_in(namespace), *map(runs_below, parents)) if namespace else ()


def slots_in(namespace: str, key_prefix: str = "") -> bytes:
    """Return what the slots of a namespace begin with, or those of its keys with a short prefix."""
    return _slots_in(namespace) + key_prefix.encode()


@lru_cache(maxsize=4096)
def _slots_in(namespace: str) -> bytes:
    return KEYS + _namespace_id(namespace)


def key_begins(slot: bytes, key_prefix: str) -> bool:
    return slot.startswith(key_prefix.encode(), _KEY_START)


def slot_of(namespace: str, key: str) -> bytes:
    name = key.encode()
    return _slots_in(namespace) + (name if len(name) <= _LONGEST_PLAIN_KEY else _shorten(name)) + b"\xff"


def sorted_part(slot: bytes) -> bytes:
    """Return a slot up to the end of its key, or of as much of a long key as the index keeps in order."""
    return slot[:_KEY_START] + slot[_KEY_START:].removesuffix(b"\xff").partition(b"\xfe")[0]


def _shorten(key: bytes) -> bytes:
    return key[:_LONGEST_PLAIN_KEY] + b"\xfe" + blake3(b"K" + key).hexdigest(_ID_BYTES).encode()


def idempotency_row(namespace: str, key: str) -> bytes:
    return IDEMPOTENCY + blake3(b"I" + _namespace_id(namespace) + key.encode()).digest(_ID_BYTES)


def valid_from_key(slot: bytes, valid_from: datetime, seq: int) -> bytes:
    return slot + BY_VALID_FROM + pack(to_us(valid_from) - EARLIEST_US) + pack(seq)


def add_events(writer: Writer, events: Sequence[Event]) -> None:
    """Index these consecutive events. The table holds their records, and the rows of all earlier ones.

    An erased or lost event has no namespace and no key, and so gets no row.
    """
    rows, listings = key_rows(events)
    writer.put(run_rows(writer, events) + rows)
    add_listings(writer, listings)


def key_rows(events: Sequence[Event]) -> tuple[list[Row], list[Row]]:
    """Return the rows that need no look at the table, and the listings: each a newest list's row key and a seq."""
    rows, listings = [], []
    namespace, slots = None, b""
    for event in events:
        if event.idempotency_key is not None:
            rows.append((idempotency_row(event.namespace, event.idempotency_key), pack(event.seq)))
        if event.key is None:
            continue
        if event.namespace != namespace:
            namespace, slots = event.namespace, slots_in(event.namespace)
        if len(key := event.key.encode()) > _LONGEST_PLAIN_KEY:
            key = _shorten(key)
        if event.valid_from is None:
            listings.append((slots + key + _NEWEST_UNDATED, event.seq.to_bytes(8)))
        else:
            listings.append((slots + key + _NEWEST_DATED, pack(event.seq)))
            rows.append((valid_from_key(slots + key + b"\xff", event.valid_from, event.seq), b""))
    return rows, listings


def add_listings(writer: Writer, listings: Iterable[Row]) -> None:
    """Each list is put right after it was read, while the table still has its page at hand."""
    get, put = writer.get, writer.put_index_row
    for row_key, seq in listings:
        seqs = (get(row_key) or b"") + seq
        if len(seqs) <= _FULL_LIST_BYTES:
            put(row_key, seqs)
        else:
            writer.put(list_rows(writer, row_key[:-1], seqs))


def list_rows(reader: Reader, lane: bytes, seqs: bytes) -> list[Row]:
    """Return the rows for the packed seqs at a lane's end. `reader` has their records, and the lane's earlier rows."""
    if 0 < len(seqs) <= _FULL_LIST_BYTES:
        return [(lane + _NEWEST, seqs)]
    lists = [seqs[start : start + _FULL_LIST_BYTES] for start in range(0, len(seqs), _FULL_LIST_BYTES)]
    rows = [(lane + (_NEWEST if each is lists[-1] else each[:8]), each) for each in lists]
    if lane.endswith(DATED):
        ceilings = lane[:-1] + CEILINGS
        _, ceiling = last_under(reader, ceilings, seqs[:8]) or (None, b"")
        rows += [(ceilings + each[:8], ceiling := raised_by(reader, ceiling, each)) for each in lists[:-1]]
    return rows


def raised_by(reader: Reader, ceiling: bytes, seqs: bytes) -> bytes:
    """Return a ceiling, or the latest valid_from of these events if that is later. A damaged one may have had any."""
    events = (records.decode_record(seq, reader.get(records.record_key(seq)) or b"") for seq in unpack_list(seqs))
    try:
        return max([ceiling, *(pack(to_us(event.valid_from) - EARLIEST_US) for event in events if event.valid_from)])
    except IntegrityError:
        return pack(LATEST_US - EARLIEST_US)


def ceiling_at(reader: Reader, slot: bytes, until: int) -> int:
    """Return a time after which none of the key's events up to `until` begins to be valid.

    A read in the past starts there, and so need not step over all the versions that were written since.
    """
    if (reader.get(slot + DATED + _NEWEST) or b"")[:8] <= pack(until):
        return LATEST_US
    if (row := last_under(reader, slot + DATED, pack(until + 1))) is None:
        return EARLIEST_US - 1
    ceiling = reader.get(slot + CEILINGS + row[0][-8:])
    return LATEST_US if ceiling is None else int.from_bytes(ceiling) + EARLIEST_US


def split_row_key(row_key: bytes) -> tuple[bytes, bytes, bytes]:
    """Return the slot of a row in the table of keys, the letter after it, and the rest."""
    end = row_key.find(b"\xff", _KEY_START) + 1
    return row_key[:end], row_key[end : end + 1], row_key[end + 1 :]


def run_rows(reader: Reader, events: Sequence[Event]) -> list[Row]:
    first = events[0].seq
    starts: dict[bytes, int] = {}
    for prefix in runs_of(events[0].namespace):
        row = last_under(reader, prefix, pack(first))
        if row and int.from_bytes(row[1]) == first - 1:
            starts[prefix] = seq_of(row[0])
    rows = []
    namespace = None
    for event in events:
        if event.namespace != namespace:
            namespace = event.namespace
            going_on = {prefix: starts.pop(prefix, event.seq) for prefix in runs_of(namespace)}
            rows += [(prefix + pack(start), pack(event.seq - 1)) for prefix, start in starts.items()]
            starts = going_on
    return rows + [(prefix + pack(start), pack(events[-1].seq)) for prefix, start in starts.items()]


def unpack_list(seqs: bytes) -> tuple[int, ...]:
    return _list_layout(len(seqs) // 8).unpack_from(seqs)


@lru_cache(maxsize=128)
def _list_layout(count: int) -> struct.Struct:
    return struct.Struct(f">{count}Q")


def list_up_to(reader: Reader, lane: bytes, until: int) -> tuple[int, ...]:
    """Return, ascending, the last few seqs up to `until` in a lane: a slot with UNDATED or DATED."""
    bound = pack(until + 1)
    packed = reader.get(lane + _NEWEST) or b""
    if packed[:8] >= bound:
        row = last_under(reader, lane, bound)
        packed = row[1] if row else b""
    seqs = unpack_list(packed)
    return seqs[: bisect_right(seqs, until)]


def list_after(reader: Reader, lane: bytes, after: int) -> tuple[int, ...]:
    """Return, ascending, the first few seqs after `after` in a lane."""
    low = first_row_from(reader, lane, after)
    seqs = unpack_list(b"".join(packed for _, packed in reader.scan(low, lane + _NEWEST + b"\0", 2, False)))
    return seqs[bisect_right(seqs, after) :]


def last_listed(reader: Reader, lane: bytes, until: int) -> int:
    """Return the highest seq up to `until` in a lane, or 0."""
    seqs = list_up_to(reader, lane, until)
    return seqs[-1] if seqs else 0


def first_row_from(reader: Reader, prefix: bytes, seq: int) -> bytes:
    """Return a row key from which the runs or lists under `prefix` cover all from `seq` on: one may begin before it."""
    row = last_under(reader, prefix, pack(seq + 1))
    return row[0] if row else prefix


def last_in_runs(reader: Reader, prefix: bytes, until: int) -> int:
    """Return the highest seq up to `until` that the runs under `prefix` cover, or 0."""
    row = last_under(reader, prefix, pack(until + 1))
    return min(until, int.from_bytes(row[1])) if row else 0


def run_covers(reader: Reader, prefix: bytes, first: int, last: int) -> bool:
    row = last_under(reader, prefix, pack(last + 1))
    return row is not None and row[0] <= prefix + pack(first) and int.from_bytes(row[1]) >= last


def last_if_undated(reader: Reader, slot: bytes, until: int) -> int | None:
    """Return the key's last seq up to `until`, or 0, or None if any of its events has a valid_from."""
    row_key, packed = reader.before(slot + b"\xff") or (b"", b"")
    if not row_key.startswith(slot + UNDATED):
        return None if row_key.startswith(slot) else 0
    if (seq := int.from_bytes(packed[-8:])) <= until:
        return seq
    seqs = unpack_list(packed)
    return seqs[position - 1] if (position := bisect_right(seqs, until)) else last_listed(reader, slot + UNDATED, until)


def dated(reader: Reader, slot: bytes, until_us: int) -> Iterator[tuple[int, int]]:
    """Yield (valid_from, seq) of the key's events that are valid from `until_us` or earlier, latest first."""
    prefix = slot + BY_VALID_FROM
    for key, _ in walk(reader.scan, prefix, prefix + pack(until_us + 1 - EARLIEST_US), reverse=True):
        yield int.from_bytes(key[-16:-8]) + EARLIEST_US, seq_of(key)


def next_slot(reader: Reader, low: bytes, high: bytes, previous: bytes | None, reverse: bool) -> bytes | None:
    """Return the slot after `previous` among those between two bounds, seeking past its versions."""
    if previous:
        low, high = (low, previous) if reverse else (previous + b"\xff", high)
    rows = reader.scan(low, high, 1, reverse)
    if not rows:
        return None
    return split_row_key(rows[0][0])[0] or rows[0][0]


def next_run(reader: Reader, previous: bytes | None) -> tuple[bytes, int] | None:
    """Return the prefix and first seq of the first run after all those of `previous`."""
    rows = reader.scan(previous + b"\xff" if previous else NAMESPACES, b"o", 1, False)
    return (rows[0][0][:-8], seq_of(rows[0][0])) if rows else None

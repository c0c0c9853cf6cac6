"""The index rows, which let a read at any point seek instead of scan. They are a function of the events alone.

    "n" || id(namespace) || first seq      last seq   a seq range: consecutive events in that namespace
    "n" || id(parent + "/") || first seq   last seq   the same, for the events in namespaces below a parent
    key prefix || "s" || 0xFF              seqs       the newest 1 to 32 of a key's events with no valid_from
    key prefix || "s" || first seq         32 seqs    earlier ones
    key prefix || "t" || ...                          the same two, for its events that have a valid_from
    key prefix || "u" || first seq         time       for each earlier "t" row, the max valid_from up to its end
    key prefix || "v" || valid_from || seq empty      the "t" events again, in order of valid time
    "i" || id(namespace, key)              seq        an idempotency key

A key's "s" rows form its undated version list, and its "t" rows its dated one. Seqs are big-endian u64. A batch
rewrites every page that it touches, so it is cheap only if the indexes are small: hence ranges and lists, rather than
one row per event.

A key prefix is "k" || id(namespace) || key || 0xFF. An id is 16 bytes of BLAKE3, since LMDB limits keys to 511 bytes
and names can be longer. A key over 64 bytes is cut to 64, followed by 0xFE and its hash. UTF-8 never contains 0xFE or
0xFF, so no key's rows mix with those of a longer key.
"""

import struct
from array import array
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from functools import lru_cache

from blake3 import blake3

from eventstore.errors import IntegrityError
from eventstore.format import records
from eventstore.format.events import Event
from eventstore.storage.kv import KvReader, KvWriter, Readable, Row, last_under, walk
from eventstore.util.spans import Span, append_seq
from eventstore.util.times import EARLIEST_US, LATEST_US, to_us

IDEMPOTENCY, KEYS, NAMESPACES = b"i", b"k", b"n"
TABLES = (IDEMPOTENCY, KEYS, NAMESPACES)
UNDATED, DATED, MAX_VALID_FROM, BY_VALID_FROM = b"s", b"t", b"u", b"v"

_ID_BYTES = 16
_KEY_START = len(KEYS) + _ID_BYTES
SORTED_KEY_BYTES = 64
_FULL_LIST_BYTES = 32 * 8
_NEWEST = b"\xff"
_NEWEST_UNDATED = b"\xff" + UNDATED + _NEWEST  # what follows the key
_NEWEST_DATED = b"\xff" + DATED + _NEWEST

pack = struct.Struct(">Q").pack

_pack_two = struct.Struct(">QQ").pack


def seq_of(row_key: bytes) -> int:
    return int.from_bytes(row_key[-8:])


@lru_cache(maxsize=4096)
def _namespace_id(name: str) -> bytes:
    return blake3(b"N" + name.encode()).digest(_ID_BYTES)


def ranges_in(namespace: str) -> bytes:
    """Return the row prefix of the seq ranges of exactly one namespace."""
    return NAMESPACES + _namespace_id(namespace)


def ranges_below(prefix: str) -> bytes:
    """Return the row prefix of the seq ranges of the namespaces below one."""
    return ranges_in(prefix + "/")


@lru_cache(maxsize=1024)
def ranges_of(namespace: str) -> tuple[bytes, ...]:
    """Return the row prefixes of all the seq ranges to which an event in `namespace` belongs."""
    parents = (namespace[:end] for end, character in enumerate(namespace) if character == "/")
    return (ranges_in(namespace), *map(ranges_below, parents)) if namespace else ()


def keys_prefix(namespace: str, start: str = "") -> bytes:
    """Return what all key prefixes in a namespace begin with, or those of the keys that begin with a short `start`."""
    return _keys_start(namespace) + start.encode()


@lru_cache(maxsize=4096)
def _keys_start(namespace: str) -> bytes:
    return KEYS + _namespace_id(namespace)


def sorted_key(prefix: bytes) -> str:
    """Return the key in a key prefix, or as much of a long key as the index keeps in order."""
    return prefix[_KEY_START:-1].partition(b"\xfe")[0].decode(errors="replace")


def key_prefix(namespace: str, key: str) -> bytes:
    """Return what all index rows of one key begin with."""
    name = key.encode()
    return _keys_start(namespace) + (name if len(name) <= SORTED_KEY_BYTES else _shorten(name)) + b"\xff"


def sorted_part(prefix: bytes) -> bytes:
    """Return a key prefix up to the end of its key, or of as much of a long key as the index keeps in order."""
    return prefix[:_KEY_START] + prefix[_KEY_START:].removesuffix(b"\xff").partition(b"\xfe")[0]


def _shorten(key: bytes) -> bytes:
    return key[:SORTED_KEY_BYTES] + b"\xfe" + blake3(b"K" + key).hexdigest(_ID_BYTES).encode()


def idempotency_row(namespace: str, key: str) -> bytes:
    return IDEMPOTENCY + blake3(b"I" + _namespace_id(namespace) + key.encode()).digest(_ID_BYTES)


def valid_from_key(prefix: bytes, valid_from: datetime, seq: int) -> bytes:
    return prefix + BY_VALID_FROM + _pack_two(to_us(valid_from) - EARLIEST_US, seq)


def add_events(writer: KvWriter, events: Sequence[Event]) -> None:
    """Index consecutive events. The table must hold their records, and the index rows of all earlier events.

    An erased or lost event has no namespace and no key, and so gets no row.
    """
    rows, postings = key_rows(events)
    writer.put(range_rows(writer, events) + rows)
    add_postings(writer, postings)


def key_rows(events: Sequence[Event]) -> tuple[list[Row], list[Row]]:
    """Return the rows that can be written without reading, and the postings: (a version list's newest row, a seq)."""
    rows, postings = [], []
    namespace, keys_start = None, b""
    for event in events:
        if event.idempotency_key is not None:
            rows.append((idempotency_row(event.namespace, event.idempotency_key), pack(event.seq)))
        if event.key is None:
            continue
        if event.namespace != namespace:
            namespace, keys_start = event.namespace, keys_prefix(event.namespace)
        if len(key := event.key.encode()) > SORTED_KEY_BYTES:
            key = _shorten(key)
        if event.valid_from is None:
            postings.append((keys_start + key + _NEWEST_UNDATED, pack(event.seq)))
        else:
            postings.append((keys_start + key + _NEWEST_DATED, pack(event.seq)))
            rows.append((valid_from_key(keys_start + key + b"\xff", event.valid_from, event.seq), b""))
    return rows, postings


def add_postings(writer: KvWriter, postings: Iterable[Row]) -> None:
    """Append postings to their version lists. Each row is written right after it is read, while its page is cached."""
    get, put = writer.get, writer.put_index_row
    for row_key, seq in postings:
        seqs = (get(row_key) or b"") + seq
        if len(seqs) <= _FULL_LIST_BYTES:
            put(row_key, seqs)
        else:
            writer.put(list_rows(writer, row_key[:-1], seqs))


def list_rows(reader: KvReader, list_prefix: bytes, seqs: bytes) -> list[Row]:
    """Return the rows for the packed seqs at a version list's end. `reader` has their records and earlier rows."""
    if 0 < len(seqs) <= _FULL_LIST_BYTES:
        return [(list_prefix + _NEWEST, seqs)]
    lists = [seqs[start : start + _FULL_LIST_BYTES] for start in range(0, len(seqs), _FULL_LIST_BYTES)]
    rows = [(list_prefix + (_NEWEST if each is lists[-1] else each[:8]), each) for each in lists]
    if list_prefix.endswith(DATED):
        maxima = list_prefix[:-1] + MAX_VALID_FROM
        _, maximum = last_under(reader, maxima, seqs[:8]) or (None, b"")
        for each in lists[:-1]:
            maximum = max_valid_from(reader, maximum, each)
            rows.append((maxima + each[:8], maximum))
    return rows


def max_valid_from(reader: KvReader, maximum: bytes, seqs: bytes) -> bytes:
    """Return the later of `maximum` and these events' latest valid_from, packed. A damaged event may have had any."""
    for seq in unpack_list(seqs):
        try:
            event = records.decode_record(seq, reader.get(records.record_key(seq)) or b"")
        except IntegrityError:
            return pack(LATEST_US - EARLIEST_US)
        if event.valid_from:
            maximum = max(maximum, pack(to_us(event.valid_from) - EARLIEST_US))
    return maximum


def max_valid_from_at(reader: KvReader, prefix: bytes, until: int) -> int:
    """Return an upper bound on the valid_from of the key's events up to the seq `until`.

    A read in the past seeks to that time, and so skips the versions that were written since.
    """
    if (reader.get(prefix + DATED + _NEWEST) or b"")[:8] <= pack(until):
        return LATEST_US
    if (row := last_under(reader, prefix + DATED, pack(until + 1))) is None:
        return EARLIEST_US - 1
    maximum = reader.get(prefix + MAX_VALID_FROM + row[0][-8:])
    return LATEST_US if maximum is None else int.from_bytes(maximum) + EARLIEST_US


def split_row_key(row_key: bytes) -> tuple[bytes, bytes, bytes]:
    """Split the key of a "k" row into its key prefix, the letter after that, and the rest."""
    end = row_key.find(b"\xff", _KEY_START) + 1
    return row_key[:end], row_key[end : end + 1], row_key[end + 1 :]


def range_rows(reader: KvReader, events: Sequence[Event]) -> list[Row]:
    """Return the seq range rows for consecutive events, extending the ranges that end just before them."""
    first, namespace = events[0].seq, events[0].namespace
    starts: dict[bytes, int] = {}
    for prefix in ranges_of(namespace):
        row = last_under(reader, prefix, pack(first))
        starts[prefix] = seq_of(row[0]) if row and int.from_bytes(row[1]) == first - 1 else first
    rows = []
    for event in events:
        if event.namespace != namespace:
            namespace = event.namespace
            continued = {prefix: starts.pop(prefix, event.seq) for prefix in ranges_of(namespace)}
            rows += [(prefix + pack(start), pack(event.seq - 1)) for prefix, start in starts.items()]
            starts = continued
    last = pack(events[-1].seq)
    return rows + [(prefix + pack(start), last) for prefix, start in starts.items()]


def unpack_list(seqs: bytes) -> tuple[int, ...]:
    return _list_format(len(seqs) // 8).unpack_from(seqs)


@lru_cache(maxsize=128)
def _list_format(count: int) -> struct.Struct:
    return struct.Struct(f">{count}Q")


def list_up_to(reader: KvReader, list_prefix: bytes, until: int) -> tuple[int, ...]:
    """Return, ascending, the last few seqs up to `until`. `list_prefix` is a key prefix plus UNDATED or DATED."""
    if not (packed := reader.get(list_prefix + _NEWEST)):
        return ()
    if packed[:8] >= (bound := pack(until + 1)):
        row = last_under(reader, list_prefix, bound)
        packed = row[1] if row else b""
    seqs = unpack_list(packed)
    return seqs[: bisect_right(seqs, until)]


def list_after(reader: KvReader, list_prefix: bytes, after: int) -> tuple[int, ...]:
    """Return, ascending, the first few seqs after `after` in a version list."""
    low = first_row_from(reader, list_prefix, after)
    seqs = unpack_list(b"".join(packed for _, packed in reader.scan(low, list_prefix + _NEWEST + b"\0", 2, False)))
    return seqs[bisect_right(seqs, after) :]


def listed_seqs(source: Readable, list_prefix: bytes, after: int, until: int, reverse: bool) -> Iterator[int]:
    """Yield the seqs of a version list with `after < seq <= until`, reading one row at a time."""
    while after < until:
        if reverse:
            seqs = [seq for seq in source.read(list_up_to, list_prefix, until)[::-1] if after < seq <= until]
        else:
            seqs = [seq for seq in source.read(list_after, list_prefix, after) if after < seq <= until]
        if not seqs:
            return
        yield from seqs
        after, until = (after, seqs[-1] - 1) if reverse else (seqs[-1], until)


def last_listed(reader: KvReader, list_prefix: bytes, until: int) -> int:
    """Return the highest seq up to `until` in a version list, or 0."""
    seqs = list_up_to(reader, list_prefix, until)
    return seqs[-1] if seqs else 0


def last_of_key(reader: KvReader, prefix: bytes) -> int:
    """Return the highest seq in either of a key's version lists, or 0."""
    undated = reader.get(prefix + UNDATED + _NEWEST) or b""
    dated = reader.get(prefix + DATED + _NEWEST) or b""
    return int.from_bytes(max(undated[-8:], dated[-8:])) if undated or dated else 0


def first_row_from(reader: KvReader, prefix: bytes, seq: int) -> bytes:
    """Return the row key at which to scan the ranges or lists under `prefix`, to cover all seqs from `seq` on."""
    row = last_under(reader, prefix, pack(seq + 1))
    return row[0] if row else prefix


def last_in_ranges(reader: KvReader, prefix: bytes, until: int) -> int:
    """Return the highest seq up to `until` in the seq ranges under `prefix`, or 0."""
    row = last_under(reader, prefix, pack(until + 1))
    return min(until, int.from_bytes(row[1])) if row else 0


def range_start(reader: KvReader, prefix: bytes, seq: int) -> int:
    """Return the first seq of the seq range under `prefix` that includes `seq`, or 0 if none does."""
    row = last_under(reader, prefix, pack(seq + 1))
    return seq_of(row[0]) if row and int.from_bytes(row[1]) >= seq else 0


def range_covers(reader: KvReader, prefix: bytes, first: int, last: int) -> bool:
    """Return whether one seq range under `prefix` includes all seqs from `first` to `last`."""
    row = last_under(reader, prefix, pack(last + 1))
    return row is not None and row[0] <= prefix + pack(first) and int.from_bytes(row[1]) >= last


def last_if_undated(reader: KvReader, prefix: bytes, until: int) -> int | None:
    """Return the key's last seq up to `until`, or 0, or None if any of its events has a valid_from."""
    row_key, packed = reader.before(prefix + b"\xff") or (b"", b"")
    if not row_key.startswith(prefix + UNDATED):
        return None if row_key.startswith(prefix) else 0
    seqs = unpack_list(packed)
    position = bisect_right(seqs, until)
    return seqs[position - 1] if position else last_listed(reader, prefix + UNDATED, until)


def has_full_list(reader: KvReader, prefix: bytes) -> bool:
    """Return whether either of a key's version lists takes more than one row."""
    return bool(last_under(reader, prefix + UNDATED, _NEWEST) or last_under(reader, prefix + DATED, _NEWEST))


def dated(reader: KvReader, prefix: bytes, until_us: int, until: int) -> Iterator[tuple[int, int]]:
    """Yield (valid_from, seq) of the key's dated events, up to (`until_us`, `until`), latest first."""
    if until_us < EARLIEST_US:
        return
    low = prefix + BY_VALID_FROM
    for key, _ in walk(reader.scan, low, low + _pack_two(until_us - EARLIEST_US, until + 1), reverse=True):
        yield int.from_bytes(key[-16:-8]) + EARLIEST_US, seq_of(key)


def next_key_prefix(reader: KvReader, low: bytes, high: bytes, previous: bytes | None, reverse: bool) -> bytes | None:
    """Return the key prefix that follows `previous` between two bounds, seeking past that key's rows."""
    if previous:
        low, high = (low, previous) if reverse else (previous + b"\xff", high)
    rows = reader.scan(low, high, 1, reverse)
    if not rows:
        return None
    return split_row_key(rows[0][0])[0] or rows[0][0]


def next_range(reader: KvReader, previous: bytes | None) -> tuple[bytes, int] | None:
    """Return the row prefix and first seq of the first seq range after all those under `previous`."""
    rows = reader.scan(previous + b"\xff" if previous else NAMESPACES, b"o", 1, False)
    return (rows[0][0][:-8], seq_of(rows[0][0])) if rows else None


class IndexRemoval:
    """Removes events from the indexes, leaving exactly the rows that the remaining events would have produced.

    Call `add` in ascending order of seq, then `apply`, which rewrites each seq range and version list once.
    """

    def __init__(self) -> None:
        self._ranges: dict[bytes, list[Span]] = defaultdict(list)
        self._version_lists: dict[bytes, array[int]] = defaultdict(lambda: array("Q"))
        self._rows: list[bytes] = []
        self._idempotency_rows: list[Row] = []

    def add(self, event: Event) -> None:
        for prefix in ranges_of(event.namespace):
            append_seq(self._ranges[prefix], event.seq)
        if event.idempotency_key is not None:
            row_key = idempotency_row(event.namespace, event.idempotency_key)
            self._idempotency_rows.append((row_key, pack(event.seq)))
        if event.key is not None:
            prefix = key_prefix(event.namespace, event.key)
            self._version_lists[prefix + (UNDATED if event.valid_from is None else DATED)].append(event.seq)
            if event.valid_from is not None:
                self._rows.append(valid_from_key(prefix, event.valid_from, event.seq))

    def apply(self, writer: KvWriter) -> None:
        writer.delete(self._rows)
        # A copy may already hold a later event that uses the key again.
        writer.delete([row_key for row_key, seq in self._idempotency_rows if writer.get(row_key) == seq])
        for prefix, spans in self._ranges.items():
            for span in spans:
                _cut_range(writer, prefix, *span)
        for list_prefix, seqs in self._version_lists.items():
            rows, gone = _rows_under(writer, list_prefix), set(seqs)
            kept = (seq for _, packed in rows for seq in unpack_list(packed) if seq not in gone)
            maxima = _rows_under(writer, list_prefix[:-1] + MAX_VALID_FROM) if list_prefix.endswith(DATED) else []
            writer.delete([key for key, _ in rows + maxima])
            writer.put(list_rows(writer, list_prefix, b"".join(map(pack, kept))))


def _rows_under(writer: KvWriter, prefix: bytes) -> list[Row]:
    return list(walk(writer.scan, prefix, prefix + b"\xff\xff"))


def _cut_range(writer: KvWriter, prefix: bytes, first: int, last: int) -> None:
    if row := last_under(writer, prefix, pack(first + 1)):
        start, end = seq_of(row[0]), int.from_bytes(row[1])
        writer.delete([row[0]])
        pieces = (start, min(end, first - 1)), (last + 1, end)
        writer.put([(prefix + pack(low), pack(high)) for low, high in pieces if low <= high])

"""Scans: reading many events lazily, in order, and checked.

Rows are fetched in short transactions, a chunk at a time, and checked as they are handed out. The log up to a
seq never changes, so a slow consumer sees one consistent history while it holds no lock and pins no page.
All ranges here are `after < seq <= until`.
"""

import heapq
from collections.abc import Callable, Generator, Iterable, Iterator
from itertools import count, islice
from typing import Any

from blake3 import blake3

from eventstore.errors import IntegrityError
from eventstore.format import records
from eventstore.format.events import BOOKKEEPING_NAMESPACE, Event, Head
from eventstore.format.validate import is_under
from eventstore.log import indexes, lookups
from eventstore.log.tombstones import REPAIR, TombstoneChecker, is_audit_event
from eventstore.storage.kv import SCAN_BYTES, KvReader, Readable, Row, walk
from eventstore.util import advice
from eventstore.util.spans import Span, seqs_in

EventAndRecord = tuple[Event, bytes]
SealCheck = Callable[[bytes], str | None]  # returns what is wrong with a record's seal, if anything
_Chunk = tuple[Iterable[int], Iterable[tuple[Any, bytes]]]  # the expected seqs, and the rows that should hold them


_ROWS_PER_FETCH = 256  # More would leave the processor's cache before they are decoded.


class SealError(IntegrityError):
    """A record matches its hash, but its seal is missing or wrong."""


def all_events(
    source: Readable, after: int, until: int, *, reverse: bool = False, placeholders: bool = False
) -> Iterator[Event]:
    """Yield the events of a range. Erased and lost events are left out, unless `placeholders` is set."""
    return _read_events(source, [(after + 1, until)] if after < until else [], reverse, placeholders)


def in_namespace(
    source: Readable, namespace: str, after: int, until: int, *, below: bool, reverse: bool = False
) -> Iterator[Event]:
    """Yield a namespace's events and, with `below`, those of the namespaces under it."""
    ranges = namespace_spans(source, namespace, after, until, below=below, reverse=reverse)
    for event in _read_events(source, ranges, reverse):
        if event.namespace != namespace and not (below and is_under(event.namespace, namespace)):
            raise lookups.index_mismatch(event.seq)
        yield event


def namespace_spans(
    source: Readable, namespace: str, after: int, until: int, *, below: bool, reverse: bool = False
) -> Iterable[Span]:
    """Yield the seq ranges of a namespace and, with `below`, those of the namespaces under it."""
    ranges = _seq_ranges(source, indexes.ranges_in(namespace), after, until, reverse)
    if not below:
        return ranges
    return heapq.merge(
        ranges, _seq_ranges(source, indexes.ranges_below(namespace), after, until, reverse), reverse=reverse
    )


def of_key(
    source: Readable, namespace: str, key: str, after: int, until: int, *, reverse: bool = False
) -> Iterator[Event]:
    """Yield a key's events in log order, whether or not they have a `valid_from`."""
    prefix = indexes.key_prefix(namespace, key)
    version_lists = (
        indexes.listed_seqs(source, prefix + kind, after, until, reverse) for kind in (indexes.UNDATED, indexes.DATED)
    )
    seqs = heapq.merge(*version_lists, reverse=reverse)
    for event in _read_events(source, ((seq, seq) for seq in seqs), reverse):
        if event.key != key or event.namespace != namespace:
            raise lookups.index_mismatch(event.seq)
        yield event


def audit_events(source: Readable, event_type: str, after: int, until: int) -> Iterator[Event]:
    """Yield the log's own events of one type: its erasures, or its repairs."""
    events = in_namespace(source, BOOKKEEPING_NAMESPACE, after, until, below=False) if until > after else ()
    return (event for event in events if is_audit_event(event, event_type))


def ever_lost(source: Readable, until: int) -> Iterator[int]:
    """Yield the seqs that any repair recorded as lost, possibly twice. A later repair may have restored them."""
    return (seq for event in audit_events(source, REPAIR, 0, until) for seq in seqs_in(event.data["lost"]))


def namespaces(source: Readable, until: int) -> Iterator[str]:
    """Yield, in no order, the namespaces that have an event up to `until`. It costs a seek for each."""

    def next_names(reader: KvReader, prefix: bytes | None) -> tuple[list[str], bytes | None]:
        found: list[str] = []
        for _ in range(_ROWS_PER_FETCH):
            if (run := indexes.next_range(reader, prefix)) is None:
                return found, None
            prefix, first = run
            if first <= until:
                namespace = lookups.event_at(reader, first).namespace
                if prefix == indexes.ranges_in(namespace):
                    found.append(namespace)
                elif prefix not in indexes.ranges_of(namespace):
                    raise lookups.index_mismatch(first)
        return found, prefix

    names, prefix = source.read(next_names, None)
    yield from names
    while prefix:
        names, prefix = source.read(next_names, prefix)
        yield from names


def stored_records(source: Readable, after: int, until: int) -> Iterator[EventAndRecord]:
    """Yield each event of a range with its stored record, including the erased and the lost. It checks like a read."""
    return checked_records(record_rows(source, after, until), after, until, tombstones=TombstoneChecker(source))


def checked_records(
    rows: Iterable[tuple[Any, bytes]],
    after: int,
    until: int,
    *,
    check_seal: SealCheck | None = None,
    tombstones: TombstoneChecker | None = None,
) -> Iterator[EventAndRecord]:
    """Decode consecutive records from any source: a table, a database or an archive.

    The second item of each row is a record. They must start at `after + 1` and reach at least `until`. A gap, a wrong
    hash or a broken link raises IntegrityError, and a bad seal SealError. Unless `after` is 0, the caller must check
    the first event's link.
    """
    chunks, previous = [(count(after + 1), rows)], None if after else records.EMPTY_HEAD
    last = yield from _check_records(chunks, previous, tombstones, check_seal=check_seal, with_records=True)
    if (seq := last.seq if last else after) < until:
        raise records.damage_error(seq + 1, "is missing")


def record_rows(source: Readable, after: int, until: int) -> Iterator[Row]:
    """Yield the rows of a range of records, unchecked."""
    return rows(source, records.record_key(after + 1), records.record_key(until + 1))


def rows(source: Readable, low: bytes, high: bytes, *, reverse: bool = False) -> Iterator[Row]:
    """Yield the table's rows with `low <= key < high`, a chunk in each transaction."""
    return walk(lambda *span: source.read(lambda reader: reader.scan(*span)), low, high, reverse=reverse)


def _seq_ranges(source: Readable, prefix: bytes, after: int, until: int, reverse: bool) -> Iterator[Span]:
    """Yield the seq ranges that the namespace index lists under a prefix, clipped to `after` and `until`."""
    low = source.read(indexes.first_row_from, prefix, after)
    for key, value in rows(source, low, prefix + indexes.pack(until + 1), reverse=reverse):
        first, last = max(after + 1, indexes.seq_of(key)), min(until, int.from_bytes(value))
        if first <= last:
            yield first, last


def _read_events(
    source: Readable, ranges: Iterable[Span], reverse: bool, placeholders: bool = False
) -> Iterator[Event]:
    chunks = _fetch_chunks(source, ranges, reverse)
    return _check_records(chunks, None, TombstoneChecker(source), reverse=reverse, placeholders=placeholders)


def _check_records(
    chunks: Iterable[_Chunk],
    previous: Event | Head | None,
    tombstones: TombstoneChecker | None,
    *,
    check_seal: SealCheck | None = None,
    reverse: bool = False,
    placeholders: bool = True,
    with_records: bool = False,
) -> Generator[Any, None, Event | Head | None]:
    """Yield events, or pairs of event and record, after checking each one's seq, hash, seal and link. Return the last.

    This is the inner loop of every replay and copy. Its options are flags because another generator around it would
    cost time for each event. A table's seals need no `check_seal`, since a `Log` with a secret checks them as it reads.
    """
    decode, hasher = records.decode_record, blake3()
    for seqs, found in chunks:
        for seq, (_, record) in zip(seqs, found, strict=False):
            event = decode(seq, record, hasher)  # After a gap, the record has another seq, and this raises.
            if check_seal and (problem := check_seal(record)):
                raise SealError(f"Event {seq} {problem}.", seq)
            if previous is not None and (reverse or event.prev_hash != previous.hash):
                _check_link(previous, event, reverse)
            previous = event
            if not event.namespace:  # Even an index can lead to a placeholder, if it was read before the erasure.
                if tombstones:
                    tombstones.require(event)
                if not placeholders:
                    continue
            yield (event, record) if with_records else event
    return previous


def _check_link(previous: Any, event: Event, reverse: bool) -> None:
    """Raise unless two events that were read in turn are in order and, if they are neighbours, linked."""
    older, newer = (event, previous) if reverse else (previous, event)
    if older.seq >= newer.seq:
        raise IntegrityError(
            f"An index is damaged: it lists event {event.seq} twice, or out of order.", event.seq, advice=advice.REPAIR
        )
    if older.seq + 1 == newer.seq and newer.prev_hash != older.hash:
        raise records.damage_error(newer.seq, f"does not follow from event {older.seq}")


def _fetch_chunks(source: Readable, ranges: Iterable[Span], reverse: bool) -> Iterator[_Chunk]:
    """Fetch the rows of seq ranges: a few in the first transaction, and more in each later one."""
    step = -1 if reverse else 1
    remaining = (range(first, last + 1)[::step] for first, last in ranges)
    queue: list[range] = []
    limit = 4
    while queue := queue + list(islice(remaining, max(0, limit - len(queue)))):
        chunks, queue = source.read(_fetch, queue, limit)
        for chunk in chunks:
            if not chunk[1]:
                raise records.damage_error(chunk[0][0], "is missing")
            yield chunk
        limit = min(4 * limit, _ROWS_PER_FETCH)


def _fetch(reader: KvReader, queue: list[range], limit: int) -> tuple[list[tuple[range, list[Row]]], list[range]]:
    """Return the rows for as much of the queue as fits one chunk, and the rest of the queue."""
    chunks = []
    size = 0
    for position, seqs in enumerate(queue):
        low, high = sorted((seqs[0], seqs[-1]))
        found = reader.scan(records.record_key(low), records.record_key(high + 1), limit, seqs.step < 0)
        chunks.append((seqs, found))
        if rest := seqs[len(found) :]:
            return chunks, [rest, *queue[position + 1 :]]
        limit -= len(found)
        if not limit or (size := size + sum(len(row[1]) for row in found)) > SCAN_BYTES:
            return chunks, queue[position + 1 :]
    return chunks, []

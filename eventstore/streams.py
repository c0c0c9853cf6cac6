"""Reading many events, lazily and in order.

Rows are fetched in short transactions, a chunk at a time, and checked as they are handed out. The log up to a
seq never changes, so a slow consumer sees one consistent history while it holds no lock and pins no page.
All spans here are `after < seq <= until`.
"""

import heapq
from collections.abc import Iterable, Iterator
from itertools import islice

from blake3 import blake3

from eventstore import indexes, lookups, records
from eventstore.backends.base import SCAN_BYTES, Reader, Row, Source, walk
from eventstore.bookkeeping import REPAIR, Accounts, is_account
from eventstore.errors import IntegrityError
from eventstore.events import BOOKKEEPING_NAMESPACE, Event
from eventstore.names import is_under
from eventstore.spans import seqs_in

_Run = tuple[int, int]  # its first and last seq

_ROWS_A_FETCH = 256  # More would leave the processor's cache before they are decoded.


def all_events(
    source: Source, after: int, until: int, *, reverse: bool = False, placeholders: bool = False
) -> Iterator[Event]:
    """With `placeholders`, an erased or lost event is not left out."""
    return _load(source, [(after + 1, until)] if after < until else [], reverse, placeholders)


def in_namespace(
    source: Source, namespace: str, after: int, until: int, *, below: bool, reverse: bool = False
) -> Iterator[Event]:
    """Yield a namespace's events and, with `below`, those of the namespaces under it."""
    runs: Iterable[_Run] = _runs(source, indexes.runs_in(namespace), after, until, reverse)
    if below:
        runs = heapq.merge(runs, _runs(source, indexes.runs_below(namespace), after, until, reverse), reverse=reverse)
    for event in _load(source, runs, reverse):
        if event.namespace != namespace and not (below and is_under(event.namespace, namespace)):
            raise lookups.misfiled(event.seq)
        yield event


def of_key(
    source: Source, namespace: str, key: str, after: int, until: int, *, reverse: bool = False
) -> Iterator[Event]:
    slot = indexes.slot_of(namespace, key)
    lanes = (_listed(source, slot + lane, after, until, reverse) for lane in (indexes.UNDATED, indexes.DATED))
    seqs = heapq.merge(*lanes, reverse=reverse)
    for event in _load(source, ((seq, seq) for seq in seqs), reverse):
        if event.key != key or event.namespace != namespace:
            raise lookups.misfiled(event.seq)
        yield event


def accounts_of(source: Source, event_type: str, after: int, until: int) -> Iterator[Event]:
    """Yield the log's own events of one type: its erasures, or its repairs."""
    events = in_namespace(source, BOOKKEEPING_NAMESPACE, after, until, below=False) if until > after else ()
    return (event for event in events if is_account(event, event_type))


def once_lost(source: Source, until: int) -> Iterator[int]:
    """Yield the seqs that a repair gave up, maybe twice. A later repair may have found them again."""
    return (seq for event in accounts_of(source, REPAIR, 0, until) for seq in seqs_in(event.data["lost"]))


def namespaces(source: Source, until: int) -> Iterator[str]:
    """Yield, in no order, the namespaces that have an event up to `until`. It costs a seek for each."""

    def some(reader: Reader, prefix: bytes | None) -> tuple[list[str], bytes | None]:
        found: list[str] = []
        for _ in range(_ROWS_A_FETCH):
            if (run := indexes.next_run(reader, prefix)) is None:
                return found, None
            prefix, first = run
            if first <= until:
                namespace = lookups.event_at(reader, first).namespace
                if prefix == indexes.runs_in(namespace):
                    found.append(namespace)
                elif prefix not in indexes.runs_of(namespace):
                    raise lookups.misfiled(first)
        return found, prefix

    names, prefix = source.read(some, None)
    yield from names
    while prefix:
        names, prefix = source.read(some, prefix)
        yield from names


def rows(source: Source, low: bytes, high: bytes, *, reverse: bool = False) -> Iterator[Row]:
    return walk(lambda *span: source.read(lambda reader: reader.scan(*span)), low, high, reverse=reverse)


def _listed(source: Source, lane: bytes, after: int, until: int, reverse: bool) -> Iterator[int]:
    while after < until:
        if reverse:
            seqs = [seq for seq in source.read(indexes.list_up_to, lane, until)[::-1] if after < seq <= until]
        else:
            seqs = [seq for seq in source.read(indexes.list_after, lane, after) if after < seq <= until]
        if not seqs:
            return
        yield from seqs
        after, until = (after, seqs[-1] - 1) if reverse else (seqs[-1], until)


def _runs(source: Source, prefix: bytes, after: int, until: int, reverse: bool) -> Iterator[_Run]:
    low = source.read(indexes.first_row_from, prefix, after)
    for key, value in rows(source, low, prefix + indexes.pack(until + 1), reverse=reverse):
        first, last = max(after + 1, indexes.seq_of(key)), min(until, int.from_bytes(value))
        if first <= last:
            yield first, last


def _load(source: Source, runs: Iterable[_Run], reverse: bool, placeholders: bool = False) -> Iterator[Event]:
    """Yield the events of the runs, each checked against its hash and against the neighbour read before it."""
    decode, hasher, accounts = records.decode_record, blake3(), Accounts(source)
    step = -1 if reverse else 1
    remaining = (range(first, last + 1)[::step] for first, last in runs)
    queue: list[range] = []
    previous: Event | None = None
    limit = 4
    while queue := queue + list(islice(remaining, max(0, limit - len(queue)))):
        chunks, queue = source.read(_fetch, queue, limit)
        for seqs, found in chunks:
            if not found:
                raise records.damaged(seqs[0], "is missing")
            for seq, (_, record) in zip(seqs, found, strict=False):
                event = decode(seq, record, hasher)
                if previous is not None and (reverse or event.prev_hash != previous.hash):
                    _require_in_order(*((event, previous) if reverse else (previous, event)), seq)
                previous = event
                if event.namespace:
                    yield event
                else:  # Even an index leads to a placeholder, if it was erased since the index was read.
                    accounts.require(event)
                    if placeholders:
                        yield event
        limit = min(4 * limit, _ROWS_A_FETCH)


def _require_in_order(older: Event, newer: Event, seq: int) -> None:
    if older.seq >= newer.seq:
        raise IntegrityError(f"An index is damaged: it lists event {seq} twice, or out of order.", seq)
    if older.seq + 1 == newer.seq and newer.prev_hash != older.hash:
        raise records.damaged(newer.seq, f"does not follow from event {older.seq}")


def _fetch(reader: Reader, queue: list[range], limit: int) -> tuple[list[tuple[range, list[Row]]], list[range]]:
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

"""Reads an aggregate's events, and an application's sequence of notifications.

An aggregate's events, or its snapshots, are a namespace with one key per version. An application's sequence is the
events of all its aggregates, in log order.

Notification ids count from 1 regardless of what else the log holds, as they would in a separate table. An id is never
reused, since a follower that has passed it would miss the second event. An erasure can remove the highest ids and
leaves only their seqs, so the next id skips one for each seq erased or lost after the application's last event.
"""

from bisect import bisect_right
from collections.abc import Collection, Iterator
from itertools import islice

from eventsourcing.persistence import Notification

from eventstore.format.events import BOOKKEEPING_NAMESPACE, Event
from eventstore.format.records import MAX_SEQ
from eventstore.format.validate import is_under
from eventstore.log.tombstones import ERASURE, REPAIR
from eventstore.log.txn import ReadTxn, index_mismatch
from eventstore.log.view import LogView
from eventstore.tools.adapters.eventsourcing.mapping import (
    MAX_VERSION,
    id_of,
    key_of,
    notification_of,
    topic_of,
)
from eventstore.util.spans import size_of


def select(txn: ReadTxn, namespace: str, gt: int | None, lte: int | None, desc: bool, limit: int | None) -> list[Event]:
    """Return a range of versions, with one seek. One transaction reads them all, so an erasure cannot remove half."""
    first = 0 if gt is None else max(0, gt + 1)
    last = MAX_VERSION if lte is None else min(MAX_VERSION, lte)
    if first > last:
        return []
    keys = islice(txn.keys(namespace, start=key_of(first), stop=key_of(last), reverse=desc), limit)
    return [key.event(key.last_undated()) for key in keys]  # A version is written once.


def seq_of(txn: ReadTxn, namespace: str, version: int) -> int:
    """Return the seq of a version, or 0."""
    return txn.last_seq(namespace, key_of(version))


def max_notification_id(txn: ReadTxn, aggregates: str, until: int = MAX_SEQ) -> int:
    """Return the highest id up to a seq, or 0."""
    last = _last_event(txn, aggregates, until)
    return id_of(last) if last else 0


def next_id(txn: ReadTxn, aggregates: str) -> int:
    """Return the notification id for the application's next event."""
    last = _last_event(txn, aggregates, MAX_SEQ)
    return id_of(last) + 1 + _count_removed_after(txn, last.seq) if last else 1 + _count_removed_after(txn, 0)


def seq_range_after(txn: ReadTxn, aggregates: str, after_id: int) -> tuple[int, int]:
    """Return the seq after which all ids exceed `after_id`, and the last seq. Ids rise with seqs, so it bisects."""
    head = txn.last_seq()
    if after_id >= max_notification_id(txn, aggregates):
        return head, head
    return bisect_right(range(1, head + 1), after_id, key=lambda seq: max_notification_id(txn, aggregates, seq)), head


def notifications_between(
    log: LogView, aggregates: str, after: int, until: int, topics: Collection[str], last_id: int | None = None
) -> Iterator[Notification]:
    """Yield the notifications between two seqs, up to an id."""
    for event in log.events_in(aggregates, after, until, below=True):
        if last_id is not None and id_of(event) > last_id:
            return
        if not topics or topic_of(event) in topics:
            yield notification_of(event)


def _last_event(txn: ReadTxn, aggregates: str, until: int) -> Event | None:
    if not (seq := txn.last_seq_below(aggregates, until)):
        return None
    event = txn.event(seq)
    if not is_under(event.namespace, aggregates):
        raise index_mismatch(seq)
    return event


def _count_removed_after(txn: ReadTxn, seq: int) -> int:
    """Count the later seqs that were erased or lost. Counting one twice is harmless: it only skips another id."""
    until = txn.last_seq(BOOKKEEPING_NAMESPACE, None)
    if until <= seq:
        return 0
    spans = (
        span
        for kind, field in ((ERASURE, "erased"), (REPAIR, "lost"))
        for audit_event in txn.view().audit_events(kind, seq, until)
        for span in audit_event.data[field]
    )
    return size_of((max(first, seq + 1), last) for first, last in spans if last > seq)

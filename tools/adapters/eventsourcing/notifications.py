"""An application's sequence: the events of all its aggregates, in the log's order.

Its ids count from 1 whatever else the log holds, as they do in a table of its own. An id is never given twice, since a
follower that has passed it would miss the second event. An erasure can take the highest ids with it, and leaves only
seqs behind. So the next id skips one for each seq that was erased or lost after the application's last event.
"""

from bisect import bisect_right
from collections.abc import Collection, Iterator

from eventsourcing.persistence import Notification

from eventstore import indexes, lookups, streams
from eventstore.backends.base import Reader, Within
from eventstore.bookkeeping import ERASURE, REPAIR
from eventstore.events import BOOKKEEPING_NAMESPACE, Event
from eventstore.log import Log
from eventstore.names import is_under
from eventstore.records import MAX_SEQ
from eventstore.spans import size_of
from eventstore.tools.adapters.eventsourcing.stored import id_of, notification_of, topic_of


def max_id(reader: Reader, aggregates: str, until: int = MAX_SEQ) -> int:
    """Return the highest id up to a seq, or 0."""
    last = _last_event(reader, aggregates, until)
    return id_of(last) if last else 0


def next_id(reader: Reader, aggregates: str) -> int:
    last = _last_event(reader, aggregates, MAX_SEQ)
    return id_of(last) + 1 + _gone_after(reader, last.seq) if last else 1 + _gone_after(reader, 0)


def seqs_after(reader: Reader, aggregates: str, after_id: int) -> tuple[int, int]:
    """Return the seq after which all ids are higher than this one, and the head's. Ids rise with seqs: it bisects."""
    head = lookups.last_seq(reader)
    if after_id >= max_id(reader, aggregates):
        return head, head
    return bisect_right(range(1, head + 1), after_id, key=lambda seq: max_id(reader, aggregates, seq)), head


def between(
    log: Log, aggregates: str, after: int, until: int, topics: Collection[str], last_id: int | None = None
) -> Iterator[Notification]:
    """Yield the notifications between two seqs, up to an id."""
    for event in streams.in_namespace(log, aggregates, after, until, below=True):
        if last_id is not None and id_of(event) > last_id:
            return
        if not topics or topic_of(event) in topics:
            yield notification_of(event)


def _last_event(reader: Reader, aggregates: str, until: int) -> Event | None:
    if not (seq := indexes.last_in_runs(reader, indexes.runs_below(aggregates), until)):
        return None
    event = lookups.event_at(reader, seq)
    if not is_under(event.namespace, aggregates):
        raise lookups.misfiled(seq)
    return event


def _gone_after(reader: Reader, seq: int) -> int:
    """Count the later seqs that were erased or lost. Counting one twice only widens the gap."""
    until = lookups.last_seq_of(reader, BOOKKEEPING_NAMESPACE, None)
    if until <= seq:
        return 0
    spans = (
        span
        for kind, field in ((ERASURE, "erased"), (REPAIR, "lost"))
        for account in streams.accounts_of(Within(reader), kind, seq, until)
        for span in account.data[field]
    )
    return size_of((max(first, seq + 1), last) for first, last in spans if last > seq)

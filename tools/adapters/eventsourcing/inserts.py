"""Appends the events of one `insert_events` call as one atomic batch."""

import sys
from collections.abc import Sequence
from contextlib import suppress

from eventsourcing.domain import BaseAggregate, CanInitAggregate
from eventsourcing.persistence import StoredEvent, Tracking
from eventsourcing.utils import TopicError, resolve_topic
from msgspec.structs import asdict, replace

from eventstore.errors import ConflictError
from eventstore.format.events import NewEvent
from eventstore.format.validate import check_namespace
from eventstore.log.drafts import Draft, draft_event
from eventstore.log.log import Log
from eventstore.log.tombstones import Attribution
from eventstore.log.txn import ReadTxn
from eventstore.tools.adapters.eventsourcing import mapping, queries
from eventstore.tools.adapters.eventsourcing.tracking import draft_position, require_new

EVENTS, SNAPSHOTS, TRACKING = "events", "snapshots", "tracking"

_USUAL_INITIAL_VERSION = 1


class InsertBatch:
    """The events of one `insert_events` call.

    `known_erasure` is the last erasure before the recorder was created. Only a later one can have removed an aggregate
    that the recorder has read.
    """

    def __init__(self, application: str, purpose: str, known_erasure: int, attribution: Attribution) -> None:
        self._application, self._purpose = application, purpose
        self._known_erasure, self._attribution = known_erasure, attribution
        self._events: dict[tuple[str, int], tuple[StoredEvent, NewEvent]] = {}

    def commit(self, log: Log, stored_events: Sequence[StoredEvent], position: Tracking | None) -> list[int]:
        """Append the events, with the position if there is one, and return their notification ids."""
        for each in stored_events:
            self._add(each)
        tracking_namespace = f"{self._application}/{TRACKING}"
        last = [draft_position(tracking_namespace, position, self._attribution)] if position else []
        drafts: list[Draft] = []

        def guard(txn: ReadTxn, _: int) -> bool:
            # Ids are known only under the writer lock. Drafting here lets threads share a group commit without retries.
            if position:
                require_new(txn, tracking_namespace, position)
            drafts[:] = *map(draft_event, self._finalize(txn)), *last
            return True

        appended = log.append(drafts, precondition=guard) if self._events or last else []
        return [mapping.id_of(event) for event in appended[: len(self._events)]] if self._purpose == EVENTS else []

    def _add(self, each: StoredEvent) -> None:
        namespace = check_namespace(mapping.namespace_of(f"{self._application}/{self._purpose}", each.originator_id))
        key = mapping.key_of(each.originator_version)
        if (namespace, each.originator_version) in self._events:
            raise ConflictError(f"{_describe(each)} is given twice.")
        event = NewEvent(
            type=mapping.type_of(each),
            namespace=namespace,
            key=key,
            data=mapping.data_of(each),
            **asdict(self._attribution),
        )
        self._events[namespace, each.originator_version] = each, event

    def _finalize(self, txn: ReadTxn) -> list[NewEvent]:
        """Check for conflicts under the writer lock, and return the events with their notification ids or sources."""
        for (namespace, version), (each, _) in self._events.items():
            if seq := queries.seq_of(txn, namespace, version):
                raise ConflictError(f"{_describe(each)} is recorded already, as event {seq}. Get the aggregate again.")
        has_new_erasure = txn.last_erasure() > self._known_erasure
        if self._purpose == SNAPSHOTS:
            return [self._with_source(txn, each, event, has_new_erasure) for each, event in self._events.values()]
        events = [event for _, event in self._events.values()]
        if self._purpose != EVENTS:
            return events
        if has_new_erasure:
            self._require_predecessors(txn)
        numbered = enumerate(events, queries.next_id(txn, f"{self._application}/{EVENTS}"))
        return [replace(event, data=event.data | {mapping.NOTIFICATION_ID: number}) for number, event in numbered]

    def _with_source(self, txn: ReadTxn, snapshot: StoredEvent, event: NewEvent, has_new_erasure: bool) -> NewEvent:
        """Make a snapshot cite the event of its version, so that it is erased with the aggregate."""
        namespace = mapping.namespace_of(f"{self._application}/{EVENTS}", snapshot.originator_id)
        if seq := queries.seq_of(txn, namespace, snapshot.originator_version):
            return replace(event, sources=(seq,))
        if has_new_erasure:
            raise _erased_predecessor(snapshot)
        return event

    def _require_predecessors(self, txn: ReadTxn) -> None:
        """Refuse events that continue an aggregate which was erased after the caller read it."""
        for (namespace, version), (each, _) in self._events.items():
            before = namespace, version - 1
            follows = version > 0 and (before in self._events or queries.seq_of(txn, *before))
            if not follows and not _can_be_first(each):
                raise _erased_predecessor(each)


def _can_be_first(each: StoredEvent) -> bool:
    """Return whether an event can be the first of its aggregate.

    An aggregate chooses its initial version, so the event's class decides, if its module is already imported.
    """
    module, _, name = each.topic.partition(":")
    if module in sys.modules:
        with suppress(TopicError):
            owner = resolve_topic(f"{module}:{name.rpartition('.')[0]}")
            if isinstance(owner, type) and issubclass(owner, BaseAggregate):
                return issubclass(resolve_topic(each.topic), CanInitAggregate)
    return each.originator_version <= _USUAL_INITIAL_VERSION


def _describe(each: StoredEvent) -> str:
    return f"Version {each.originator_version} of {each.originator_id}"


def _erased_predecessor(each: StoredEvent) -> ConflictError:
    return ConflictError(f"{_describe(each)} builds on an event that is not in the log, which has had an erasure.")

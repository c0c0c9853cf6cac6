"""One call of `insert_events`, as one batch."""

import sys
from collections.abc import Sequence
from contextlib import suppress

from eventsourcing.domain import BaseAggregate, CanInitAggregate
from eventsourcing.persistence import StoredEvent, Tracking
from eventsourcing.utils import TopicError, resolve_topic
from msgspec.structs import asdict, replace

from eventstore import bookkeeping
from eventstore.backends.base import Reader
from eventstore.bookkeeping import Asker
from eventstore.drafts import Draft, draft_event
from eventstore.errors import ConflictError
from eventstore.events import NewEvent
from eventstore.log import Log
from eventstore.names import check_namespace
from eventstore.tools.adapters.eventsourcing import aggregates, notifications, stored, tracking

EVENTS, SNAPSHOTS, TRACKING = "events", "snapshots", "tracking"

_USUAL_INITIAL_VERSION = 1


class Insert:
    """`known_erasure` is the last one from before the recorder was made, which cannot have overtaken its readers."""

    def __init__(self, application: str, purpose: str, known_erasure: int, asker: Asker) -> None:
        self._application, self._purpose = application, purpose
        self._known_erasure, self._asker = known_erasure, asker
        self._events: dict[tuple[str, int], tuple[StoredEvent, NewEvent]] = {}

    def commit(self, log: Log, stored_events: Sequence[StoredEvent], position: Tracking | None) -> list[int]:
        """Append the events, with the position if there is one, and return their notification ids."""
        for each in stored_events:
            self._add(each)
        positions = f"{self._application}/{TRACKING}"
        last = [tracking.draft(positions, position, self._asker)] if position else []
        drafts: list[Draft] = []

        def guard(reader: Reader, _: int) -> bool:
            # Ids are known only under the writer lock. Drafting here lets threads share a commit, and none retries.
            if position:
                tracking.require_new(reader, positions, position)
            drafts[:] = *map(draft_event, self._completed(reader)), *last
            return True

        appended = log.append(drafts, guard=guard) if self._events or last else []
        return [stored.id_of(event) for event in appended[: len(self._events)]] if self._purpose == EVENTS else []

    def _add(self, each: StoredEvent) -> None:
        namespace = check_namespace(stored.namespace_of(f"{self._application}/{self._purpose}", each.originator_id))
        key = stored.key_of(each.originator_version)
        if (namespace, each.originator_version) in self._events:
            raise ConflictError(f"{_name(each)} is given twice.")
        event = NewEvent(
            type=stored.type_of(each), namespace=namespace, key=key, data=stored.data_of(each), **asdict(self._asker)
        )
        self._events[namespace, each.originator_version] = each, event

    def _completed(self, reader: Reader) -> list[NewEvent]:
        for (namespace, version), (each, _) in self._events.items():
            if seq := aggregates.seq_of(reader, namespace, version):
                raise ConflictError(f"{_name(each)} is recorded already, as event {seq}. Get the aggregate again.")
        is_in_doubt = bookkeeping.last_erasure(reader) > self._known_erasure
        if self._purpose == SNAPSHOTS:
            return [self._with_source(reader, each, event, is_in_doubt) for each, event in self._events.values()]
        events = [event for _, event in self._events.values()]
        if self._purpose != EVENTS:
            return events
        if is_in_doubt:
            self._require_predecessors(reader)
        numbered = enumerate(events, notifications.next_id(reader, f"{self._application}/{EVENTS}"))
        return [replace(event, data=event.data | {stored.NOTIFICATION_ID: number}) for number, event in numbered]

    def _with_source(self, reader: Reader, snapshot: StoredEvent, event: NewEvent, is_in_doubt: bool) -> NewEvent:
        """A snapshot cites the event of its version, and so is erased with the aggregate."""
        namespace = stored.namespace_of(f"{self._application}/{EVENTS}", snapshot.originator_id)
        if seq := aggregates.seq_of(reader, namespace, snapshot.originator_version):
            return replace(event, sources=(seq,))
        if is_in_doubt:
            raise _overtaken(snapshot)
        return event

    def _require_predecessors(self, reader: Reader) -> None:
        """One who read an aggregate before its erasure must not leave events that have no beginning."""
        for (namespace, version), (each, _) in self._events.items():
            before = namespace, version - 1
            follows = version > 0 and (before in self._events or aggregates.seq_of(reader, *before))
            if not follows and not _can_begin(each):
                raise _overtaken(each)


def _can_begin(each: StoredEvent) -> bool:
    """An aggregate chooses its initial version, so the event's class must tell. No module is imported for that."""
    module, _, name = each.topic.partition(":")
    if module in sys.modules:
        with suppress(TopicError):
            owner = resolve_topic(f"{module}:{name.rpartition('.')[0]}")
            if isinstance(owner, type) and issubclass(owner, BaseAggregate):
                return issubclass(resolve_topic(each.topic), CanInitAggregate)
    return each.originator_version <= _USUAL_INITIAL_VERSION


def _name(each: StoredEvent) -> str:
    return f"Version {each.originator_version} of {each.originator_id}"


def _overtaken(each: StoredEvent) -> ConflictError:
    return ConflictError(f"{_name(each)} builds on an event that is not in the log, which has had an erasure.")

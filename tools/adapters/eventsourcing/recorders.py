"""The library's recorders, on an open store. They cache nothing that another process could make stale."""

from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Any
from uuid import UUID

from eventsourcing.persistence import (
    AggregateRecorder,
    ApplicationRecorder,
    Notification,
    ProcessRecorder,
    StoredEvent,
    Subscription,
    Tracking,
    TrackingRecorder,
)

from eventstore.format.events import NewEvent
from eventstore.format.validate import check_text, check_writable_namespace
from eventstore.log.drafts import draft_events
from eventstore.log.tombstones import Attribution
from eventstore.log.txn import ReadTxn
from eventstore.store import EventStore, log_of
from eventstore.tools.adapters.eventsourcing import mapping, queries
from eventstore.tools.adapters.eventsourcing.errors import translate_errors
from eventstore.tools.adapters.eventsourcing.inserts import EVENTS, TRACKING, InsertBatch
from eventstore.tools.adapters.eventsourcing.subscriptions import PollingSubscription
from eventstore.tools.adapters.eventsourcing.tracking import draft_position, max_tracking_id, require_new
from eventstore.tools.adapters.ids import segment

DEFAULT_NAME, DEFAULT_ROOT = "Application", "eventsourcing"


class _Recorder:
    """Base of the recorders. `namespace` is that of one application or view."""

    def __init__(self, store: EventStore, *, name: str = DEFAULT_NAME, namespace: str = DEFAULT_ROOT) -> None:
        with translate_errors():
            self._log = log_of(store)
            self._known_erasure = self._log.view().last_erasure()
            root = check_writable_namespace(namespace)
            self.store = store
            self.namespace = f"{root}/{segment(check_text(name, 'name'))}"


class EventStoreAggregateRecorder(_Recorder, AggregateRecorder):
    """Records the events of the application called `name` or, with `purpose="snapshots"`, its snapshots."""

    def __init__(
        self, store: EventStore, *, name: str = DEFAULT_NAME, namespace: str = DEFAULT_ROOT, purpose: str = EVENTS
    ) -> None:
        super().__init__(store, name=name, namespace=namespace)
        self._purpose = segment(purpose)
        self._aggregates = f"{self.namespace}/{self._purpose}"

    def namespace_of(self, originator_id: UUID | str) -> str:
        """Return the namespace of one aggregate. Erasing that of its events erases its snapshots too."""
        with translate_errors():
            return mapping.namespace_of(self._aggregates, originator_id)

    def insert_events(self, stored_events: Sequence[StoredEvent], **kwargs: Any) -> Sequence[int] | None:
        """Append the events atomically. The keywords may include `actor`, `run` and `reason`."""
        self._insert(stored_events, None, kwargs)
        return None

    def select_events(
        self,
        originator_id: UUID | str,
        *,
        gt: int | None = None,
        lte: int | None = None,
        desc: bool = False,
        limit: int | None = None,
    ) -> Sequence[StoredEvent]:
        with translate_errors():
            events = self._log.view().read(queries.select, self.namespace_of(originator_id), gt, lte, desc, limit)
            return [mapping.stored_event_of(event) for event in events]

    def _insert(self, events: Sequence[StoredEvent], tracking: Tracking | None, kwargs: dict[str, Any]) -> list[int]:
        attribution = Attribution(kwargs.get("actor"), kwargs.get("run"), kwargs.get("reason"))
        with translate_errors():
            return InsertBatch(self.namespace, self._purpose, self._known_erasure, attribution).commit(
                self._log, events, tracking
            )


class EventStoreApplicationRecorder(EventStoreAggregateRecorder, ApplicationRecorder):
    """Records an application's events, and presents them as one sequence. Ids count from 1 and are never reused."""

    def __init__(self, store: EventStore, *, name: str = DEFAULT_NAME, namespace: str = DEFAULT_ROOT) -> None:
        super().__init__(store, name=name, namespace=namespace)

    def insert_events(self, stored_events: Sequence[StoredEvent], **kwargs: Any) -> Sequence[int] | None:
        return self._insert(stored_events, None, kwargs)

    def select_notifications(
        self,
        start: int | None,
        limit: int,
        stop: int | None = None,
        topics: Sequence[str] = (),
        *,
        inclusive_of_start: bool = True,
    ) -> Sequence[Notification]:
        after_id = 0 if start is None else start - 1 if inclusive_of_start else start
        with translate_errors():
            log = self._log.view()
            after, until = log.read(queries.seq_range_after, self._aggregates, after_id)
            return list(islice(queries.notifications_between(log, self._aggregates, after, until, topics, stop), limit))

    def max_notification_id(self) -> int | None:
        with translate_errors():
            return self._log.view().read(queries.max_notification_id, self._aggregates) or None

    def subscribe(self, gt: int | None = None, topics: Sequence[str] = ()) -> Subscription[ApplicationRecorder]:
        return PollingSubscription(self, self._log, self._aggregates, gt, topics)


class EventStoreTrackingRecorder(_Recorder, TrackingRecorder):
    """Records how far the view called `name` has processed each application. Subclass it to make a view."""

    def insert_tracking(self, tracking: Tracking, events: Iterable[NewEvent] = ()) -> None:
        """Append a view's own events and its position atomically, or neither if it has already reached the position."""
        namespace = f"{self.namespace}/{TRACKING}"

        def is_new(txn: ReadTxn, _: int) -> bool:
            require_new(txn, namespace, tracking)
            return True

        with translate_errors():
            self._log.append(
                [*draft_events(events), draft_position(namespace, tracking, Attribution())], precondition=is_new
            )

    def max_tracking_id(self, application_name: str) -> int | None:
        with translate_errors():
            return self._log.view().read(max_tracking_id, f"{self.namespace}/{TRACKING}", application_name)


class EventStoreProcessRecorder(EventStoreApplicationRecorder, EventStoreTrackingRecorder, ProcessRecorder):
    """Records a follower's events in one batch with its position, so that it processes each notification once."""

    def insert_events(self, stored_events: Sequence[StoredEvent], **kwargs: Any) -> Sequence[int] | None:
        return self._insert(stored_events, kwargs.get("tracking"), kwargs)

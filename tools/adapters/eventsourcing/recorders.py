"""The library's recorders, over an open store. They keep no state that another process could outdate."""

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

from eventstore.backends.base import Reader
from eventstore.bookkeeping import Asker
from eventstore.drafts import draft_events
from eventstore.events import NewEvent
from eventstore.names import check_text, check_writable_namespace
from eventstore.store import EventStore, log_of
from eventstore.tools.adapters.eventsourcing import aggregates, notifications, stored
from eventstore.tools.adapters.eventsourcing import tracking as positions
from eventstore.tools.adapters.eventsourcing.errors import translated
from eventstore.tools.adapters.eventsourcing.inserts import EVENTS, TRACKING, Insert
from eventstore.tools.adapters.eventsourcing.subscriptions import PollingSubscription
from eventstore.tools.adapters.naming import segment

DEFAULT_NAME, DEFAULT_ROOT = "Application", "eventsourcing"


class _Recorder:
    def __init__(self, store: EventStore, *, name: str = DEFAULT_NAME, namespace: str = DEFAULT_ROOT) -> None:
        with translated():
            self._log = log_of(store)
            self._known_erasure = self._log.refresh().last_erasure()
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
        with translated():
            return stored.namespace_of(self._aggregates, originator_id)

    def insert_events(self, stored_events: Sequence[StoredEvent], **kwargs: Any) -> Sequence[int] | None:
        """Append all or none, with the `actor`, `run` and `reason` among the keywords."""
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
        with translated():
            events = self._log.refresh().read(aggregates.select, self.namespace_of(originator_id), gt, lte, desc, limit)
            return [stored.stored_event_of(event) for event in events]

    def _insert(self, events: Sequence[StoredEvent], tracking: Tracking | None, kwargs: dict[str, Any]) -> list[int]:
        asker = Asker(kwargs.get("actor"), kwargs.get("run"), kwargs.get("reason"))
        with translated():
            return Insert(self.namespace, self._purpose, self._known_erasure, asker).commit(self._log, events, tracking)


class EventStoreApplicationRecorder(EventStoreAggregateRecorder, ApplicationRecorder):
    """Also presents the application's events as one sequence, whose ids count from 1 and are never given twice."""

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
        with translated():
            after, until = self._log.refresh().read(notifications.seqs_after, self._aggregates, after_id)
            return list(islice(notifications.between(self._log, self._aggregates, after, until, topics, stop), limit))

    def max_notification_id(self) -> int | None:
        with translated():
            return self._log.refresh().read(notifications.max_id, self._aggregates) or None

    def subscribe(self, gt: int | None = None, topics: Sequence[str] = ()) -> Subscription[ApplicationRecorder]:
        return PollingSubscription(self, self._log, self._aggregates, gt, topics)


class EventStoreTrackingRecorder(_Recorder, TrackingRecorder):
    """Records how far the view called `name` has processed each application. Subclass it to make a view."""

    def insert_tracking(self, tracking: Tracking, events: Iterable[NewEvent] = ()) -> None:
        """Append a view's own events together with its position: both or, if it has been there, neither."""
        namespace = f"{self.namespace}/{TRACKING}"

        def is_new(reader: Reader, _: int) -> bool:
            positions.require_new(reader, namespace, tracking)
            return True

        with translated():
            self._log.append([*draft_events(events), positions.draft(namespace, tracking, Asker())], guard=is_new)

    def max_tracking_id(self, application_name: str) -> int | None:
        with translated():
            return self._log.refresh().read(positions.max_id, f"{self.namespace}/{TRACKING}", application_name)


class EventStoreProcessRecorder(EventStoreApplicationRecorder, EventStoreTrackingRecorder, ProcessRecorder):
    """Records a follower's events in one batch with its position, so that it processes each notification once."""

    def insert_events(self, stored_events: Sequence[StoredEvent], **kwargs: Any) -> Sequence[int] | None:
        return self._insert(stored_events, kwargs.get("tracking"), kwargs)

"""A subscription to an application's notifications, whichever process writes them."""

import math
import threading
from collections.abc import Iterator, Sequence
from contextlib import suppress

from eventsourcing.persistence import ApplicationRecorder, Notification, Subscription

from eventstore.errors import ClosedError
from eventstore.log.follow import HeadWatcher
from eventstore.log.log import Log
from eventstore.tools.adapters.eventsourcing import queries
from eventstore.tools.adapters.eventsourcing.errors import translate_errors


class PollingSubscription(Subscription[ApplicationRecorder]):
    """A subscription that reads in its consumer's thread. It ends when any thread stops it or closes the store."""

    def __init__(
        self, recorder: ApplicationRecorder, log: Log, aggregates: str, gt: int | None, topics: Sequence[str]
    ) -> None:
        super().__init__(recorder, gt, topics)
        with translate_errors():
            self._log = log.view()  # After this, the watcher keeps a PostgreSQL replica up to date.
        self._aggregates = aggregates
        self._stopped = threading.Event()
        self._unread: Iterator[Notification] = iter(())
        self._until: int | None = None  # the seq at which `_unread` ends, or None to seek again
        self._last_erasure = 0

    def stop(self) -> None:
        super().stop()
        self._stopped.set()

    def __next__(self) -> Notification:
        watcher = HeadWatcher(self._log.handle)
        with translate_errors(), suppress(ClosedError):
            while not self._stopped.is_set():
                if notification := self._poll(watcher):
                    self._last_notification_id = notification.id
                    return notification
                watcher.pause(math.inf).wait()
        raise StopIteration

    def _poll(self, watcher: HeadWatcher) -> Notification | None:
        """Return the next notification, if there is one yet.

        An erasure invalidates what was read ahead, and an error ends the iterator. After either, it seeks again.
        """
        until, self._until = self._until, None
        last_erasure, after_id = self._log.last_erasure(), self._last_notification_id or 0
        if until is None or last_erasure != self._last_erasure:
            until = self._start_reading(*self._log.read(queries.seq_range_after, self._aggregates, after_id))
        found = self._next_after(after_id)
        if not found and (head := watcher.head()) > until:
            until = self._start_reading(until, head)
            found = self._next_after(after_id)
        self._until, self._last_erasure = until, last_erasure
        return found

    def _start_reading(self, after: int, until: int) -> int:
        self._unread = queries.notifications_between(self._log, self._aggregates, after, until, self._topics)
        return until

    def _next_after(self, after_id: int) -> Notification | None:
        """Return the next unread notification above an id, which the application may not have reached yet."""
        return next((each for each in self._unread if each.id > after_id), None)

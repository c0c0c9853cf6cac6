"""Waiting for an application's notifications, from any process."""

import math
import threading
from collections.abc import Iterator, Sequence
from contextlib import suppress

from eventsourcing.persistence import ApplicationRecorder, Notification, Subscription

from eventstore.errors import ClosedError
from eventstore.log import Log
from eventstore.queries import Lookout
from eventstore.tools.adapters.eventsourcing import notifications
from eventstore.tools.adapters.eventsourcing.errors import translated


class PollingSubscription(Subscription[ApplicationRecorder]):
    """Reads in its consumer's thread, and ends when any thread stops it or closes the store."""

    def __init__(
        self, recorder: ApplicationRecorder, log: Log, aggregates: str, gt: int | None, topics: Sequence[str]
    ) -> None:
        super().__init__(recorder, gt, topics)
        self._log, self._aggregates = log, aggregates
        self._stopped = threading.Event()
        self._unread: Iterator[Notification] = iter(())
        self._until: int | None = None  # the seq at which `_unread` ends, or None to seek again
        self._last_erasure = 0

    def stop(self) -> None:
        super().stop()
        self._stopped.set()

    def __next__(self) -> Notification:
        lookout = Lookout(self._log)
        with translated(), suppress(ClosedError):
            while not self._stopped.is_set():
                if notification := self._poll(lookout):
                    self._last_notification_id = notification.id
                    return notification
                lookout.pause(math.inf).wait()
        raise StopIteration

    def _poll(self, lookout: Lookout) -> Notification | None:
        """An erasure voids what was read ahead, and an error ends the reading. After either, it seeks again."""
        until, self._until = self._until, None
        last_erasure, after_id = self._log.last_erasure(), self._last_notification_id or 0
        if until is None or last_erasure != self._last_erasure:
            until = self._read(*self._log.read(notifications.seqs_after, self._aggregates, after_id))
        found = self._next_after(after_id)
        if not found and (head := lookout.head()) > until:
            until = self._read(until, head)
            found = self._next_after(after_id)
        self._until, self._last_erasure = until, last_erasure
        return found

    def _read(self, after: int, until: int) -> int:
        self._unread = notifications.between(self._log, self._aggregates, after, until, self._topics)
        return until

    def _next_after(self, after_id: int) -> Notification | None:
        """A subscription may start from an id that the application has yet to reach."""
        return next((each for each in self._unread if each.id > after_id), None)

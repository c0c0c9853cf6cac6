"""Filtered reads of the log, and following it as new events arrive."""

import math
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING

import msgspec

from eventstore.errors import ClosedError, UnavailableError
from eventstore.format.events import Event
from eventstore.format.validate import check_name, check_namespace
from eventstore.log import lookups, scan
from eventstore.log.log import Log
from eventstore.storage.kv import Readable, T
from eventstore.util.times import check_seconds

if TYPE_CHECKING:
    from concurrent.futures import Future

_MAX_QUIET_SECONDS = 1.0  # A host may die between its commit and its notification.
_MIN_POLL_SECONDS, _MAX_POLL_SECONDS = 0.001, 0.05


class Pause(msgspec.Struct, frozen=True):
    """A request to the consumer of an iterator: wait for `seconds`, or until `changed` is done."""

    seconds: float
    changed: "Future[None] | None" = None

    def wait(self) -> None:
        if self.changed is None:
            time.sleep(self.seconds)
        else:
            with suppress(TimeoutError):
                self.changed.result(self.seconds)


class HeadWatcher:
    """Watches the log's head by polling or, on a shared log, by notifications. It survives a database restart."""

    def __init__(self, log: Log) -> None:
        self._log = log
        self._head = 0
        self._poll_seconds = _MIN_POLL_SECONDS
        self._changed: Future[None] | None = None
        self._gives_up_at: float | None = None

    def head(self) -> int:
        """Return the last seq. An unreachable database raises only once the lock timeout has passed."""
        log = self._log
        if log.shared and not log.closed:
            self._changed = log.shared.changed()  # Before the read, so that no commit in between is missed.
            try:
                log.shared.refresh(at_once=True)
                self._gives_up_at = None
            except UnavailableError:
                self._gives_up_at = self._gives_up_at or log.deadline()
                if time.monotonic() >= self._gives_up_at:
                    raise
        head, before = log.read(lookups.last_seq), self._head
        self._head = head
        self._poll_seconds = _MIN_POLL_SECONDS if head > before else min(2 * self._poll_seconds, _MAX_POLL_SECONDS)
        return head

    def pause(self, max_seconds: float) -> Pause:
        """Return how to wait before the next call of `head`. Polling backs off while the log is idle."""
        return Pause(min(max_seconds, _MAX_QUIET_SECONDS if self._changed else self._poll_seconds), self._changed)


class EventQuery(msgspec.Struct, frozen=True):
    """The filters of a `read` or a `follow`. None matches everything."""

    namespace: str | None
    key: str | None
    type: str | None
    actor: str | None
    run: str | None

    def __post_init__(self) -> None:
        if self.namespace is not None:
            check_namespace(self.namespace)
        for field, wanted in self._filters():
            check_name(wanted, field)

    def read(
        self, log: Readable, after: int, until: int, *, reverse: bool = False, placeholders: bool = False
    ) -> Iterator[Event]:
        """Yield the matching events with `after < seq <= until`, using the narrowest index."""
        if self.namespace is None:
            events = scan.all_events(log, after, until, reverse=reverse, placeholders=placeholders)
        elif self.key is None:
            events = scan.in_namespace(log, self.namespace, after, until, below=True, reverse=reverse)
        else:
            events = scan.of_key(log, self.namespace, self.key, after, until, reverse=reverse)
        if filters := self._filters():
            return (event for event in events if all(getattr(event, field) == want for field, want in filters))
        return events

    def watch(
        self, log: Log, after: int, timeout_seconds: float | None, expand: Callable[[Event], Iterable[T]]
    ) -> Iterator[T | Pause]:
        """Yield the items of `expand(event)` for each new event, and a `Pause` when idle, for the caller to wait."""
        if timeout_seconds is not None:
            check_seconds(timeout_seconds, "timeout_seconds")
        return self._watch(log, after, timeout_seconds, expand)

    def _watch(
        self, log: Log, after: int, timeout_seconds: float | None, expand: Callable[[Event], Iterable[T]]
    ) -> Iterator[T | Pause]:
        idle_since = time.monotonic()
        watcher = HeadWatcher(log)
        try:
            while True:
                head = watcher.head()
                if head > after:
                    for event in self.read(log, after, head):
                        yield from expand(event)
                        idle_since = time.monotonic()
                    after = head
                seconds_left = math.inf if timeout_seconds is None else idle_since + timeout_seconds - time.monotonic()
                if seconds_left <= 0:
                    return
                yield watcher.pause(seconds_left)
        except ClosedError:
            return

    def _filters(self) -> list[tuple[str, str]]:
        fields = {"key": self.key, "type": self.type, "actor": self.actor, "run": self.run}
        return [(field, wanted) for field, wanted in fields.items() if wanted is not None]


def iterate_blocking(steps: Iterable[T | Pause]) -> Iterator[T]:
    """Yield the items of `steps`, blocking for each `Pause` among them."""
    for step in steps:
        if isinstance(step, Pause):
            step.wait()
        else:
            yield step

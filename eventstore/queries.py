"""Which events a `read` or a `follow` asks for, and the index that finds them."""

import math
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING

import msgspec

from eventstore import lookups, streams
from eventstore.backends.base import Source, T
from eventstore.errors import ClosedError, UnavailableError
from eventstore.events import Event
from eventstore.log import Log
from eventstore.names import check_name, check_namespace
from eventstore.times import check_seconds

if TYPE_CHECKING:
    from concurrent.futures import Future

_LONGEST_QUIET_SECONDS = 1.0  # A host may die between its commit and its notification.
_SHORTEST_POLL_SECONDS, _LONGEST_POLL_SECONDS = 0.001, 0.05


class Pause(msgspec.Struct, frozen=True):
    """Wait so long, or until there is `news`."""

    seconds: float
    news: "Future[None] | None" = None

    def wait(self) -> None:
        if self.news is None:
            time.sleep(self.seconds)
        else:
            with suppress(TimeoutError):
                self.news.result(self.seconds)


class Lookout:
    """Watches the head: by polling or, on a shared log, by notifications. It outlasts a restart of the database."""

    def __init__(self, log: Log) -> None:
        self._log = log
        self._head = 0
        self._seconds = _SHORTEST_POLL_SECONDS
        self._news: Future[None] | None = None
        self._gives_up_at: float | None = None

    def head(self) -> int:
        log = self._log
        if log.shared and not log.closed:
            self._news = log.shared.news()  # Before the look, so that no commit falls between the two.
            try:
                log.shared.refresh(at_once=True)
                self._gives_up_at = None
            except UnavailableError:
                self._gives_up_at = self._gives_up_at or log.deadline()
                if time.monotonic() >= self._gives_up_at:
                    raise
        head, before = log.read(lookups.last_seq), self._head
        self._head = head
        self._seconds = _SHORTEST_POLL_SECONDS if head > before else min(2 * self._seconds, _LONGEST_POLL_SECONDS)
        return head

    def pause(self, most_seconds: float) -> Pause:
        return Pause(min(most_seconds, _LONGEST_QUIET_SECONDS if self._news else self._seconds), self._news)


class Query(msgspec.Struct, frozen=True):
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
        self, log: Source, after: int, until: int, *, reverse: bool = False, placeholders: bool = False
    ) -> Iterator[Event]:
        if self.namespace is None:
            events = streams.all_events(log, after, until, reverse=reverse, placeholders=placeholders)
        elif self.key is None:
            events = streams.in_namespace(log, self.namespace, after, until, below=True, reverse=reverse)
        else:
            events = streams.of_key(log, self.namespace, self.key, after, until, reverse=reverse)
        if filters := self._filters():
            return (event for event in events if all(getattr(event, field) == want for field, want in filters))
        return events

    def watch(
        self, log: Log, after: int, timeout_seconds: float | None, expand: Callable[[Event], Iterable[T]]
    ) -> Iterator[T | Pause]:
        """Yield what each event expands to, as they come. The waiting is left to the caller, who may be a task."""
        if timeout_seconds is not None:
            check_seconds(timeout_seconds, "timeout_seconds")
        return self._watch(log, after, timeout_seconds, expand)

    def _watch(
        self, log: Log, after: int, timeout_seconds: float | None, expand: Callable[[Event], Iterable[T]]
    ) -> Iterator[T | Pause]:
        idle_since = time.monotonic()
        lookout = Lookout(log)
        try:
            while True:
                head = lookout.head()
                if head > after:
                    for event in self.read(log, after, head):
                        yield from expand(event)
                        idle_since = time.monotonic()
                    after = head
                seconds_left = math.inf if timeout_seconds is None else idle_since + timeout_seconds - time.monotonic()
                if seconds_left <= 0:
                    return
                yield lookout.pause(seconds_left)
        except ClosedError:
            return

    def _filters(self) -> list[tuple[str, str]]:
        fields = {"key": self.key, "type": self.type, "actor": self.actor, "run": self.run}
        return [(field, wanted) for field, wanted in fields.items() if wanted is not None]


def sleeping(steps: Iterable[T | Pause]) -> Iterator[T]:
    for step in steps:
        if isinstance(step, Pause):
            step.wait()
        else:
            yield step

"""Which events a `read` or a `follow` asks for, and the index that finds them."""

import time
from collections.abc import Callable, Iterable, Iterator

import msgspec

from eventstore import streams
from eventstore.backends.base import Source, T
from eventstore.errors import ClosedError
from eventstore.events import Event
from eventstore.log import Log
from eventstore.names import check_name, check_namespace
from eventstore.times import check_seconds

SHORTEST_POLL_SECONDS, LONGEST_POLL_SECONDS = 0.001, 0.05


class Pause(msgspec.Struct, frozen=True):
    seconds: float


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
        pause = SHORTEST_POLL_SECONDS
        try:
            while True:
                head = log.seq(None)
                if head > after:
                    for event in self.read(log, after, head):
                        yield from expand(event)
                        idle_since = time.monotonic()
                    after, pause = head, SHORTEST_POLL_SECONDS
                if timeout_seconds is not None and time.monotonic() - idle_since >= timeout_seconds:
                    return
                yield Pause(pause)
                pause = min(2 * pause, LONGEST_POLL_SECONDS)
        except ClosedError:
            return

    def _filters(self) -> list[tuple[str, str]]:
        fields = {"key": self.key, "type": self.type, "actor": self.actor, "run": self.run}
        return [(field, wanted) for field, wanted in fields.items() if wanted is not None]


def sleeping(steps: Iterable[T | Pause]) -> Iterator[T]:
    for step in steps:
        if isinstance(step, Pause):
            time.sleep(step.seconds)
        else:
            yield step

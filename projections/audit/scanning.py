"""Reads a range of the log, and reports how far it has come."""

from collections.abc import Iterator

from eventstore.format.events import Event
from eventstore.log.view import LogView
from eventstore.util.reporting import Progress

_EVENTS_PER_REPORT = 10_000


def scan(log: LogView, after: int, until: int, progress: Progress | None) -> Iterator[Event]:
    for start in range(after, until, _EVENTS_PER_REPORT):
        end = min(until, start + _EVENTS_PER_REPORT)
        yield from log.events(start, end)
        if progress:
            progress(end - after, until - after)

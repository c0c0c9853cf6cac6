"""Lists live entries, the last written first, by scanning their writes. So a page costs the same however many keys
and namespaces there are.
"""

from collections.abc import Callable

import msgspec

from eventstore import Entry, Event, EventStore, Memory, MemoryView, Point
from eventstore.tools.viewer.event_reader import WRITE_TYPES
from eventstore.util.times import end_us, from_us

THREAD_TYPES = ("langgraph.checkpoint", "langgraph.writes", "langgraph.deletion")


class LastMessages(msgspec.Struct):
    """The end of a namespace's conversation, oldest first."""

    namespace: str
    messages: list[Entry]
    has_earlier: bool


def last_messages(view: MemoryView, limit: int) -> LastMessages:
    found = view.messages(limit=limit + 1)
    return LastMessages(view.namespace, found[-limit:], len(found) > limit)


class LiveEntries:
    """Picks the live entries from events that come newest first.

    A LangGraph thread's messages have no events of their own. The thread is one row, at its latest step, with its last
    `thread_messages` messages.
    """

    def __init__(
        self,
        store: EventStore,
        point: Point,
        thread_messages: int,
        valid_at: str | None = None,
        accepts: Callable[[Entry], bool] = lambda _: True,
    ) -> None:
        self._store, self._point, self._valid_at = store, point, valid_at
        self._thread_messages, self._accepts = thread_messages, accepts
        self._views: dict[str, MemoryView] = {}
        self._threads: set[str] = set()

    def rows_at(self, event: Event) -> list[Entry | LastMessages]:
        """Return the row that stands at this event, if there is one."""
        if event.type in THREAD_TYPES:
            return [thread] if (thread := self._thread_at(event)) else []
        if event.type not in WRITE_TYPES or not event.key:
            return []
        entry = self._view(event.namespace).get(event.key, valid_at=self._valid_at)
        return [entry] if entry and entry.seq == event.seq and self._accepts(entry) else []

    def _thread_at(self, step: Event) -> LastMessages | None:
        if (namespace := step.namespace) in self._threads:
            return None
        self._threads.add(namespace)
        later = self._store.read(step.seq, self._point.seq, namespace)
        if any(each.type in THREAD_TYPES and each.namespace == namespace for each in later):
            return None  # It is on an earlier page.
        thread = last_messages(self._thread_view(namespace), self._thread_messages)
        thread.messages = list(filter(self._accepts, thread.messages))
        return thread if thread.messages else None

    def _thread_view(self, namespace: str) -> MemoryView:
        """A thread's messages are valid while it holds them, so an earlier valid time is an earlier point."""
        view, now_us = self._view(namespace), self._point.time_us
        valid_us = now_us if self._valid_at is None else end_us(self._valid_at, now_us)
        return view.at(from_us(valid_us)) if valid_us < now_us else view

    def _view(self, namespace: str) -> MemoryView:
        if namespace not in self._views:
            self._views[namespace] = Memory(self._store, namespace).at(self._point)
        return self._views[namespace]

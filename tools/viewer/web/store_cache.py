"""A cache of what many pages need from the store, and would be too slow to read for each."""

import threading
from collections.abc import Callable, Hashable
from contextlib import suppress
from itertools import islice
from typing import Any, TypeVar

from eventstore import EventStore, IntegrityError, Point
from eventstore.tools.present.messages import is_session
from eventstore.tools.viewer.event_reader import Gap, read_with_gaps, without_gaps
from eventstore.tools.viewer.health.strip import AuditEvent, read_audit_events
from eventstore.tools.viewer.web.namespace_tree import NamespaceTree

T = TypeVar("T")

_MISSING = object()
_MAX_VALUES = 64
_MAX_EVENTS_SCANNED = 20_000


class StoreCache:
    """An open store, with its namespace tree and an LRU cache of values that were computed from it."""

    def __init__(self, store: EventStore) -> None:
        self.store = store
        self._lock = threading.RLock()
        self._values: dict[Hashable, Any] = {}
        self._last_audit_seq: int | None = None
        self._tree, self._tree_seq = NamespaceTree(), 0

    def drop_if_stale(self, head: int) -> int:
        """Clear the cache after an erasure or a repair, as nothing else changes the past. Return the last one's seq."""
        with self._lock:
            if (audit_seq := self._last_in(".log", head)) != self._last_audit_seq:
                self._values, self._tree, self._tree_seq, self._last_audit_seq = {}, NamespaceTree(), 0, audit_seq
        return audit_seq

    def cached(self, name: Hashable, read: Callable[[], T]) -> T:
        """Return the value that is cached under `name`, calling `read` if there is none."""
        values = self._values  # After a concurrent erasure, the value goes into a dict that was discarded.
        found = values.get(name, _MISSING)
        value: T = read() if found is _MISSING else found
        with self._lock:
            values.pop(name, None)
            values[name] = value
            if len(values) > _MAX_VALUES:
                del values[next(iter(values))]
        return value

    def tags(self, head: int) -> dict[str, Point]:
        def read() -> dict[str, Point]:
            events = without_gaps(read_with_gaps(self.store, 0, head, ".tags"))
            return {str(tag.key): self.store.point(tag.data) for tag in events}

        return self.cached(("tags", self._last_in(".tags", head)), read)

    def audit_events(self, head: int) -> list[AuditEvent]:
        return self.cached("audit_events", lambda: read_audit_events(self.store, head))

    def tree(self, head: int) -> NamespaceTree:
        with self._lock:
            if head > self._tree_seq:
                self._extend_tree(self._tree_seq, head)
                self._tree_seq = head
            return self._tree

    def first_view(self, head: int) -> tuple[str, str | None]:
        """Return the page and the namespace to open first.

        That is the memory that was written last or, if it is a thread or a session, the list that has it. Without
        either, it is the first namespace by name.
        """
        for event in without_gaps(islice(read_with_gaps(self.store, 0, head, reverse=True), 1000)):
            if event.type.startswith("langgraph.") or (event.type == "memory.message" and is_session(event.namespace)):
                return "conversations", event.namespace.rpartition("/")[0] or event.namespace
            if event.type.startswith("memory.") and event.type != "memory.receipt":
                return "memory", event.namespace
        return "memory", self.tree(head).first()

    def _extend_tree(self, after: int, head: int) -> None:
        """Add the namespaces written after seq `after`. If damage blocks the index, scan only the latest events."""
        start = max(after, head - _MAX_EVENTS_SCANNED)
        if not after or start > after:
            with suppress(IntegrityError):
                self._tree.add(self.store.namespaces(at=head))
                return
        self._tree.is_incomplete |= start > after
        names = set()
        for row in read_with_gaps(self.store, start, head):
            if isinstance(row, Gap):
                self._tree.is_incomplete |= row.status == "damaged"
            elif not row.namespace.startswith("."):
                names.add(row.namespace)
        self._tree.add(names)

    def _last_in(self, namespace: str, head: int) -> int:
        return next((event.seq for event in read_with_gaps(self.store, 0, head, namespace, reverse=True)), 0)

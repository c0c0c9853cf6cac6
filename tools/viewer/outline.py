"""What many pages need of a store, and what would cost too much to read for each."""

import threading
from collections.abc import Callable, Hashable
from itertools import islice
from typing import Any, TypeVar

from eventstore import EventStore, IntegrityError, Point
from eventstore.tools.viewer.reading import readable, sound
from eventstore.tools.viewer.strip import Account, accounts_of
from eventstore.tools.viewer.tree import Tree

T = TypeVar("T")

_NOTHING = object()
_MOST_MEMOS = 64
_MOST_EVENTS_TO_PASS = 20_000


class Outline:
    def __init__(self, store: EventStore) -> None:
        self.store = store
        self._lock = threading.RLock()
        self._memos: dict[Hashable, Any] = {}
        self._last_account: int | None = None
        self._tree, self._tree_seq = Tree(), 0

    def catch_up(self, head: int) -> int:
        """Only an erasure or a repair changes the past. Return the seq of the last."""
        with self._lock:
            if (account := self._last_in(".log", head)) != self._last_account:
                self._memos, self._tree, self._tree_seq, self._last_account = {}, Tree(), 0, account
        return account

    def memo(self, name: Hashable, read: Callable[[], T]) -> T:
        memos = self._memos  # If an erasure comes meanwhile, what is read goes where nobody looks.
        found = memos.get(name, _NOTHING)
        value: T = read() if found is _NOTHING else found
        with self._lock:
            memos.pop(name, None)
            memos[name] = value
            if len(memos) > _MOST_MEMOS:
                del memos[next(iter(memos))]
        return value

    def tags(self, head: int) -> dict[str, Point]:
        def read() -> dict[str, Point]:
            made = sound(readable(self.store, 0, head, ".tags"))
            return {str(tag.key): self.store.point(tag.data) for tag in made}

        return self.memo(("tags", self._last_in(".tags", head)), read)

    def accounts(self, head: int) -> list[Account]:
        return self.memo("accounts", lambda: accounts_of(self.store, head))

    def tree(self, head: int) -> Tree:
        with self._lock:
            if head > self._tree_seq:
                self._tree.add(self._namespaces(self._tree_seq, head))
                self._tree_seq = head
            return self._tree

    def first_namespace(self, head: int) -> str | None:
        """Choose the namespace to begin with: that of the last write to memory, or else the first."""
        latest = sound(islice(readable(self.store, 0, head, reverse=True), 1000))
        found = (event.namespace for event in latest if event.type.startswith("memory."))
        return next(found, None) or self.tree(head).first()

    def _namespaces(self, after: int, head: int) -> set[str]:
        """A damaged event can hide the index's answer. Then the log's last events have to do."""
        try:
            if not after or head - after > _MOST_EVENTS_TO_PASS:
                return set(self.store.namespaces(at=head))
        except IntegrityError:
            pass
        events = sound(readable(self.store, max(after, head - _MOST_EVENTS_TO_PASS), head))
        return {event.namespace for event in events if not event.namespace.startswith(".")}

    def _last_in(self, namespace: str, head: int) -> int:
        return next((event.seq for event in readable(self.store, 0, head, namespace, reverse=True)), 0)

"""Carrying a store's caches over the commit of an erasure."""

from collections.abc import Mapping
from contextlib import ExitStack
from types import TracebackType

from eventstore.storage.kv import Backend, Caches, Erased


class CacheUpkeep:
    """A context manager around a write that may apply an erasure. If it commits one, the caches are carried over.

    They are locked from before the commit, so a reader who sees the erasure can wait for them.
    """

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._lock = ExitStack()
        self._pending: tuple[Caches, Erased] | None = None

    def __enter__(self) -> "CacheUpkeep":
        return self

    def before_commit(self, before: int, after: int, namespaces: Mapping[int, str]) -> None:
        """Call this at the end of each run of the transaction, with its last erasure before and after."""
        self._lock.close()
        self._pending = None
        if after != before:
            caches = self._backend.caches
            self._lock.enter_context(caches.locked())
            self._pending = caches, Erased(before, after, namespaces)

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        with self._lock:
            if self._pending and error is None:
                caches, erased = self._pending
                caches.carry_over(erased)

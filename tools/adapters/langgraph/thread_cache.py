"""What the saver remembers about each thread between calls, so that a step does not redo the work of earlier ones.

An entry is either a part, whose name fixes its content, or is compared with the data at hand before it is used. Which
checkpoint is current is never remembered, so no write, deletion or rewind can make an entry wrong. An erasure in any
process discards them all.
"""

import os
import threading
from collections.abc import Hashable
from typing import Any, Generic, TypeVar

from eventstore.log.txn import ReadTxn
from eventstore.log.view import LogView
from eventstore.projections.fold.cache import cache_epoch
from eventstore.projections.threads.ropes import Rope

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")

MAX_BYTES = 128 << 20  # for all the threads of one open store

_ENTRY_BYTES = 2048  # at least what Python needs for an entry's own objects


class _Budget:
    """The bytes that are left for one store's entries."""

    def __init__(self) -> None:
        self.bytes_left = MAX_BYTES
        self._lock = threading.Lock()  # A forked child makes a new cache, and so never takes it.

    def spend(self, size_bytes: int) -> bool:
        with self._lock:
            self.bytes_left -= size_bytes + _ENTRY_BYTES
            return self.bytes_left >= 0


class Memo(dict[K, V], Generic[K, V]):
    """A dict that takes no more entries once the budget is spent."""

    def __init__(self, budget: _Budget) -> None:
        self._budget = budget

    def remember(self, key: K, value: V, size_bytes: int) -> None:
        if self._budget.spend(size_bytes):
            self[key] = value


class ThreadCache:
    """The entries of one thread. Threads share none, so that what is written to one cannot show in another."""

    def __init__(self, budget: _Budget) -> None:
        self.parts: Memo[str, Rope] = Memo(budget)  # read from the log and checked, by name
        self.next_chunks: Memo[str, tuple[str, bytes]] = Memo(budget)  # by the name of the chunk that came before
        self.dumped_blocks: Memo[int, Any] = Memo(budget)  # serialized messages, by the id of the first
        self.message_copiers: Memo[bytes, Any] = Memo(budget)  # by the serialized message
        self.has_loaded_messages = False


class _StoreCache:
    def __init__(self, epoch: Hashable) -> None:
        self.epoch = epoch
        self.process_id = os.getpid()
        self.budget = _Budget()
        self._threads: Memo[str, ThreadCache] = Memo(self.budget)

    def thread(self, namespace: str) -> ThreadCache:
        if (found := self._threads.get(namespace)) is None:
            self._threads.remember(namespace, found := ThreadCache(self.budget), len(namespace))
        return found


def checked_thread_cache(txn: ReadTxn, namespace: str) -> ThreadCache:
    """Return a thread's cache, which has nothing that was erased by the time of this transaction.

    When the budget is spent, all threads start afresh. That costs each active one a single uncached step, and also
    drops the entries that no checkpoint needs any more.
    """
    log = txn.view()
    epoch = cache_epoch(log)
    cache: _StoreCache | None = log.derived.get(_StoreCache)
    if cache is None or cache.epoch != epoch or cache.budget.bytes_left < 0:
        cache = log.derived[_StoreCache] = _StoreCache(epoch)
    return cache.thread(namespace)


def thread_cache(log: LogView, namespace: str) -> ThreadCache:
    """Return a thread's cache without reading the log. Use only entries that match data which you already have."""
    cache: _StoreCache | None = log.derived.get(_StoreCache)
    if cache is None or cache.process_id != os.getpid():
        return log.read(checked_thread_cache, namespace)
    return cache.thread(namespace)

"""The caches of a store in memory."""

import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from io import BytesIO

from eventstore.format import cache_rows
from eventstore.storage.kv import HASHES_PREFIX, Blobs, Erased

_Groups = dict[str, dict[int, bytes]]
_Scopes = dict[str | None, _Groups]


class _MemoryBlobs:
    """The `Blobs` of one scope, in the dict that `scopes` returns. It returns another once they are outdated."""

    def __init__(self, lock: "threading.RLock", scopes: Callable[[], _Scopes], scope: str | None) -> None:
        self._lock, self._scopes, self._scope = lock, scopes, scope

    def seqs(self, group: str) -> list[int]:
        with self._lock:
            return sorted(self._blobs(group))

    def load(self, group: str, seq: int) -> bytes | None:
        with self._lock:
            return self._blobs(group).get(seq)

    def save(self, group: str, seq: int, blob: bytes) -> None:
        with self._lock:
            self._scopes().setdefault(self._scope, {}).setdefault(group, {})[seq] = blob

    def drop(self, group: str, seq: int) -> None:
        with self._lock:
            self._blobs(group).pop(seq, None)

    def _blobs(self, group: str) -> dict[int, bytes]:
        return self._scopes().get(self._scope, {}).get(group, {})


class MemoryCaches(_MemoryBlobs):
    """`Caches` in dicts. They share their backend's lock, so no reader sees an erasure before they are carried over."""

    def __init__(self, lock: "threading.RLock") -> None:
        unscoped: _Groups = {}
        super().__init__(lock, lambda: {None: unscoped}, None)
        self._unscoped = unscoped
        self._scoped: _Scopes = {}
        self._last_erasure = 0

    def of_scope(self, scope: str, last_erasure: int, is_current: Callable[[], bool]) -> Blobs:
        with self._lock:
            if last_erasure > self._last_erasure:
                self.drop_outdated(last_erasure)
        return _MemoryBlobs(self._lock, lambda: self._scoped if last_erasure == self._last_erasure else {}, scope)

    def groups(self, last_erasure: int) -> list[str]:
        with self._lock:
            scopes = self._scoped.values() if last_erasure == self._last_erasure else ()
            return [group for groups in scopes for group in groups]

    def clear(self) -> None:
        with self._lock:
            self._unscoped.clear()
            self._scoped.clear()

    def locked(self) -> AbstractContextManager[object]:
        return self._lock

    def carry_over(self, erased: Erased) -> None:
        if erased.before == self._last_erasure:
            for scope in erased.scopes():
                if rows := _remaining_rows(self._scoped.pop(scope, {}), erased):
                    self._scoped[scope] = rows
            self._last_erasure = erased.after
        self.drop_outdated(erased.after)

    def drop_outdated(self, last_erasure: int) -> None:
        with self._lock:
            for group in [group for group in self._unscoped if not group.startswith(HASHES_PREFIX)]:
                del self._unscoped[group]
            if last_erasure > self._last_erasure:
                self._scoped, self._last_erasure = {}, last_erasure


def _remaining_rows(groups: _Groups, erased: Erased) -> _Groups:
    remaining: _Groups = {}
    for group, blobs in groups.items():
        for seq, blob in blobs.items() if group.startswith(cache_rows.GROUP_PREFIX) else ():
            if (rest := cache_rows.without_erased(BytesIO(blob), erased.namespaces.__contains__)) != b"":
                remaining.setdefault(group, {})[seq] = rest or blob
    return remaining

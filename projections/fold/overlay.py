"""In-memory cache storage for a read-only handle, layered over the store's own.

An erasure drops what was built on top of saved points, since those are carried over. A group for which the store has
no point was replayed from the start, so its scope is watched, and only an erasure in that scope drops it.
"""

from collections.abc import Callable
from functools import partial

from eventstore.log.view import WHOLE_LOG_SCOPE, Blobs, LogView
from eventstore.projections.fold.cache import cache_epoch
from eventstore.projections.fold.erasure_watch import ErasureWatch
from eventstore.util.atfork import cache_lock

_MAX_BYTES_IN_PROCESS = 64 << 20


def overlay_of(log: LogView) -> Callable[[Blobs, str], Blobs]:
    """Return a function that lays this handle's blobs over the stored blobs of a scope."""
    overlay: _Overlay | None = log.derived.get(_Overlay)
    epoch = cache_epoch(log)
    if overlay is None or overlay.epoch != epoch:
        is_own = overlay and overlay.epoch[0] == epoch[0]
        overlay = log.derived[_Overlay] = overlay.watched_part(epoch) if overlay and is_own else _Overlay(epoch)
    return partial(_Layers, log, overlay)


class _Overlay:
    """A handle's blobs during one `cache_epoch`. The oldest are evicted."""

    def __init__(self, epoch: tuple[int, int]) -> None:
        self.epoch = epoch
        self.watches: dict[str, ErasureWatch] = {}  # by group
        self._lock = cache_lock()
        self._groups: dict[str, dict[int, bytes]] = {}  # least recently saved first
        self._bytes = 0

    def watched_part(self, epoch: tuple[int, int]) -> "_Overlay":
        """Return an overlay for a later epoch, with the watched groups. Each is checked when it is next used."""
        new = _Overlay(epoch)
        with self._lock:
            new._groups = {group: blobs.copy() for group, blobs in self._groups.items() if group in self.watches}
            new.watches = {group: self.watches[group] for group in new._groups}
        new._bytes = sum(len(blob) for blobs in new._groups.values() for blob in blobs.values())
        return new

    def seqs(self, group: str) -> list[int]:
        return sorted(self._groups.get(group, {}).copy())

    def load(self, group: str, seq: int) -> bytes | None:
        return self._groups.get(group, {}).get(seq)

    def save(self, group: str, seq: int, blob: bytes, watch: ErasureWatch | None) -> None:
        with self._lock:
            if self.watches.get(group) is not watch:
                self.drop_group(group)
            self.drop(group, seq)
            self._groups[group] = self._groups.pop(group, {})
            self._groups[group][seq] = blob
            self._bytes += len(blob)
            if watch:
                self.watches[group] = watch
            while self._bytes > _MAX_BYTES_IN_PROCESS:
                oldest = next(iter(self._groups))
                self.drop(oldest, next(iter(self._groups[oldest])))

    def drop(self, group: str, seq: int) -> None:
        with self._lock:
            blobs = self._groups.get(group, {})
            self._bytes -= len(blobs.pop(seq, b""))
            if not blobs:
                self._groups.pop(group, None)
                self.watches.pop(group, None)

    def drop_group(self, group: str) -> None:
        with self._lock:
            for seq in self.seqs(group):
                self.drop(group, seq)


class _Layers:
    """The `Blobs` of one scope: read from both the overlay and the store, and written only to the overlay."""

    def __init__(self, log: LogView, overlay: _Overlay, stored: Blobs, scope: str) -> None:
        self._log, self._overlay, self._stored, self._scope = log, overlay, stored, scope

    def seqs(self, group: str) -> list[int]:
        self._intact_watch(group)
        return sorted({*self._stored.seqs(group), *self._overlay.seqs(group)})

    def load(self, group: str, seq: int) -> bytes | None:
        return self._overlay.load(group, seq) or self._stored.load(group, seq)

    def save(self, group: str, seq: int, blob: bytes) -> None:
        log, scope, overlay = self._log, self._scope, self._overlay
        watch = self._intact_watch(group)
        if watch is None and scope != WHOLE_LOG_SCOPE and not self._stored.seqs(group):
            watch = ErasureWatch(log, scope.removesuffix("/"), below=scope.endswith("/"))
        if watch:
            watch.cover(log, seq)
        if cache_epoch(log) == overlay.epoch:  # Otherwise the watch may have come too late for an erased event.
            overlay.save(group, seq, blob, watch)

    def drop(self, group: str, seq: int) -> None:
        self._overlay.drop(group, seq)

    def _intact_watch(self, group: str) -> ErasureWatch | None:
        """Return a group's watch. If an erasure has touched the group, drop both."""
        if (watch := self._overlay.watches.get(group)) is None or watch.is_intact(self._log):
            return watch
        self._overlay.drop_group(group)
        return None

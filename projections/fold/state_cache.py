"""Decides which states of a fold are cached, so that a read at any point has few events to apply.

Permanent points are spread over the whole history and never evicted. Their spacing grows with the state's size, so
together they take a few bytes per event. Recent points are the few at which the latest folds ended.
"""

from functools import partial
from typing import Any

from eventstore.format.events import Event
from eventstore.log.log import views_made
from eventstore.log.view import Blobs, LogView
from eventstore.projections.fold.cache import Cache, CacheIdentity, cache_epoch
from eventstore.util.atfork import cache_lock

MAX_RECENT_POINTS = 4
PERMANENT_PART = "milestones"  # Part of the saved caches' names, so the value must not change.

_MIN_EVENTS_BETWEEN_PERMANENT = 2000
_PERMANENT_BYTES_PER_EVENT = 32
_STATE_BYTES_PER_EVENT = 256  # Saving this many bytes of state costs about as much as applying one event.
_MAX_BYTES_IN_PROCESS = 64 << 20


class StateCache:
    """The permanent and recent cache points of one projection over one namespace.

    A user's projection `may_read_store` while it applies an event. Once it has, its state may hold data from any
    namespace, so its points are saved where every erasure deletes them.
    """

    def __init__(
        self, log: LogView, projection: CacheIdentity, namespace: str | None, *, may_read_store: bool = False
    ) -> None:
        overlay = _overlay_of(log).over if log.handle.readonly else None
        cache = partial(Cache, log, projection, namespace, overlay=overlay)
        self._recent, self._permanent = cache(), cache(part=PERMANENT_PART)
        parts = ("any", f"any {PERMANENT_PART}") if may_read_store and namespace else ()
        self._reading_all = [cache(part=part, reads_all=True) for part in parts]
        self._views_made = views_made()
        self._can_save = True
        self._bytes_per_event: int = getattr(projection, "_state_bytes_per_event", _STATE_BYTES_PER_EVENT)
        self._set_intervals(0)

    def nearest(self, until: int) -> tuple[int, int, Any] | None:
        """Return the latest valid point up to `until`: its seq, its events since a permanent point, and its state."""
        caches = self._recent, self._permanent, *self._reading_all
        points = [(seq, cache) for cache in caches for seq in cache.seqs() if seq <= until]
        for seq, cache in sorted(points, key=lambda point: point[0], reverse=True):
            if saved := cache.load(seq):
                self._set_intervals(cache.state_bytes)
                if cache in self._reading_all:
                    self._recent, self._permanent = self._reading_all
                return seq, *saved
        return None

    def is_current(self) -> bool:
        return self._recent.is_current()

    def save_permanent(self, event: Event, state: Any) -> None:
        self._save(event, state, 0, permanent=True)

    def save_recent(self, event: Event, state: Any, since_permanent: int) -> None:
        """Save a recent point, and evict the oldest. The newest stays, since most reads are of the present."""
        if self._save(event, state, since_permanent, permanent=False):
            others = [seq for seq in self._recent.seqs() if seq != event.seq]
            self._recent.drop(others[: 1 - MAX_RECENT_POINTS])

    def _save(self, event: Event, state: Any, since_permanent: int, *, permanent: bool) -> bool:
        if self._reading_all and views_made() != self._views_made:
            self._recent, self._permanent = self._reading_all
        cache = self._permanent if permanent else self._recent
        self._can_save = self._can_save and cache.save(event, state, since_permanent)
        self._set_intervals(cache.state_bytes)
        return self._can_save

    def _set_intervals(self, state_bytes: int) -> None:
        self.min_events_to_save = max(1, state_bytes // self._bytes_per_event)
        self.events_between_permanent = max(_MIN_EVENTS_BETWEEN_PERMANENT, state_bytes // _PERMANENT_BYTES_PER_EVENT)


class _BlobOverlay:
    """In-memory cache storage for a read-only handle. The oldest blobs are evicted."""

    def __init__(self, epoch: tuple[int, int]) -> None:
        self.epoch = epoch
        self._groups: dict[str, dict[int, bytes]] = {}  # least recently saved first
        self._bytes = 0
        self._lock = cache_lock()

    def over(self, stored: Blobs) -> Blobs:
        return _Layers(self, stored)

    def seqs(self, group: str) -> list[int]:
        return sorted(self._groups.get(group, {}).copy())

    def load(self, group: str, seq: int) -> bytes | None:
        return self._groups.get(group, {}).get(seq)

    def save(self, group: str, seq: int, blob: bytes) -> None:
        with self._lock:
            self.drop(group, seq)
            self._groups[group] = self._groups.pop(group, {})
            self._groups[group][seq] = blob
            self._bytes += len(blob)
            while self._bytes > _MAX_BYTES_IN_PROCESS:
                oldest = next(iter(self._groups))
                self.drop(oldest, next(iter(self._groups[oldest])))

    def drop(self, group: str, seq: int) -> None:
        with self._lock:
            blobs = self._groups.get(group, {})
            self._bytes -= len(blobs.pop(seq, b""))
            if not blobs:
                self._groups.pop(group, None)


class _Layers:
    """Blobs that are read from both an overlay and the store, and written only to the overlay."""

    def __init__(self, overlay: Blobs, stored: Blobs) -> None:
        self._overlay, self._stored = overlay, stored
        self.save, self.drop = overlay.save, overlay.drop

    def seqs(self, group: str) -> list[int]:
        return sorted({*self._stored.seqs(group), *self._overlay.seqs(group)})

    def load(self, group: str, seq: int) -> bytes | None:
        return self._overlay.load(group, seq) or self._stored.load(group, seq)


def _overlay_of(log: LogView) -> _BlobOverlay:
    overlay: _BlobOverlay | None = log.derived.get(_BlobOverlay)
    epoch = cache_epoch(log)
    if overlay is None or overlay.epoch != epoch:
        overlay = log.derived[_BlobOverlay] = _BlobOverlay(epoch)
    return overlay

"""Decides which states of a fold are cached, so that a read at any point has few events to apply.

Permanent points are spread over the whole history and never evicted. Their spacing grows with the state's size, so
together they take a few bytes per event. Recent points are the few at which the latest folds ended.
"""

from functools import partial
from typing import Any

from eventstore.format.events import Event
from eventstore.log.view import LogView
from eventstore.projections.fold.cache import Cache, CacheIdentity
from eventstore.projections.fold.overlay import overlay_of

MAX_RECENT_POINTS = 4
PERMANENT_PART = "milestones"  # Part of the saved caches' names, so the value must not change.

_MIN_EVENTS_BETWEEN_PERMANENT = 2000
_PERMANENT_BYTES_PER_EVENT = 32
_STATE_BYTES_PER_EVENT = 256  # Saving this many bytes of state costs about as much as applying one event.


class StateCache:
    """The permanent and recent cache points of one projection over one namespace.

    With `reads_all`, the state may hold data from any namespace, so every erasure deletes its points.
    """

    def __init__(
        self, log: LogView, projection: CacheIdentity, namespace: str | None, *, reads_all: bool = False
    ) -> None:
        overlay = overlay_of(log) if log.handle.readonly else None
        cache = partial(Cache, log, projection, namespace, overlay=overlay, reads_all=reads_all)
        self._recent, self._permanent = cache(), cache(part=PERMANENT_PART)
        self._can_save = True
        self._bytes_per_event: int = getattr(projection, "_state_bytes_per_event", _STATE_BYTES_PER_EVENT)
        self._set_intervals(0)

    def nearest(self, until: int) -> tuple[int, int, Any] | None:
        """Return the latest valid point up to `until`: its seq, its events since a permanent point, and its state."""
        points = [(seq, cache) for cache in (self._recent, self._permanent) for seq in cache.seqs() if seq <= until]
        for seq, cache in sorted(points, key=lambda point: point[0], reverse=True):
            if saved := cache.load(seq):
                self._set_intervals(cache.state_bytes)
                return seq, *saved
        return None

    def last_seq(self, until: int) -> int:
        """Return the seq of the latest point up to `until`, or 0, without loading or checking it."""
        return max((seq for seq in (*self._recent.seqs(), *self._permanent.seqs()) if seq <= until), default=0)

    def is_current(self) -> bool:
        return self._recent.is_current()

    def save_permanent(self, event: Event, state: Any) -> None:
        self._save(self._permanent, event, state, 0)

    def save_recent(self, event: Event, state: Any, since_permanent: int) -> None:
        """Save a recent point, and evict the oldest. The newest stays, since most reads are of the present."""
        if self._save(self._recent, event, state, since_permanent):
            others = [seq for seq in self._recent.seqs() if seq != event.seq]
            self._recent.drop(others[: 1 - MAX_RECENT_POINTS])

    def _save(self, cache: Cache, event: Event, state: Any, since_permanent: int) -> bool:
        self._can_save = self._can_save and cache.save(event, state, since_permanent)
        self._set_intervals(cache.state_bytes)
        return self._can_save

    def _set_intervals(self, state_bytes: int) -> None:
        self.min_events_to_save = max(1, state_bytes // self._bytes_per_event)
        self.events_between_permanent = max(_MIN_EVENTS_BETWEEN_PERMANENT, state_bytes // _PERMANENT_BYTES_PER_EVENT)

"""Decides which states of a fold are cached, so that a read at any point has few events to apply.

Permanent points are spread over the whole history and never evicted. Their spacing grows with the state's size, so
together they take a few bytes per event. Recent points are the few at which the latest folds ended.
"""

from functools import partial
from typing import Any

from eventstore.format.events import Event
from eventstore.log.log import views_made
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

    A user's projection `may_read_store` while it applies an event. Once it has, its state may hold data from any
    namespace, so its points are saved where every erasure deletes them.
    """

    def __init__(
        self, log: LogView, projection: CacheIdentity, namespace: str | None, *, may_read_store: bool = False
    ) -> None:
        overlay = overlay_of(log) if log.handle.readonly else None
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

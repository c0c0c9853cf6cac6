"""Which states of a fold are kept, so that a read at any point has few events to apply.

Milestones stand along the whole history and stay. They are spaced by the state's size, so that together they take a
few bytes for each event. Between them are the few points at which recent calls have ended.
"""

import threading
from typing import Any

from eventstore.backends.base import Blobs
from eventstore.events import Event
from eventstore.log import Log
from eventstore.projections.caches import Cache, Named, epoch_of

MAX_RECENT_POINTS = 4
MILESTONES = "milestones"

_FEWEST_EVENTS_BETWEEN_MILESTONES = 2000
_MILESTONE_BYTES_AN_EVENT = 32
_STATE_BYTES_AN_EVENT = 256  # Saving this many bytes of state costs about as much as applying one event.
_MOST_BYTES_IN_PROCESS = 64 << 20


class SavedPoints:
    def __init__(self, log: Log, projection: Named, namespace: str | None) -> None:
        held = _in_process(log) if log.readonly else None
        self._recent = Cache(log, projection, namespace, blobs=held)
        self._milestones = Cache(log, projection, namespace, part=MILESTONES, blobs=held)
        self._can_save = True
        self._pace(0)

    def nearest(self, until: int) -> tuple[int, int, Any] | None:
        """Return the seq of the last good point up to `until`, its events since the last milestone, and its state."""
        points = [(seq, cache) for cache in (self._recent, self._milestones) for seq in cache.seqs() if seq <= until]
        for seq, cache in sorted(points, key=lambda point: point[0], reverse=True):
            if saved := cache.load(seq):
                self._pace(cache.state_bytes)
                return seq, *saved
        return None

    def save_milestone(self, event: Event, state: Any) -> None:
        self._save(self._milestones, event, state, 0)

    def save_recent(self, event: Event, state: Any, since_milestone: int) -> None:
        """The newest point stays, since most reads are of the present. Of the others, the oldest go."""
        if self._save(self._recent, event, state, since_milestone):
            others = [seq for seq in self._recent.seqs() if seq != event.seq]
            self._recent.drop(others[: 1 - MAX_RECENT_POINTS])

    def _save(self, cache: Cache, event: Event, state: Any, since_milestone: int) -> bool:
        self._can_save = self._can_save and cache.save(event, state, since_milestone)
        self._pace(cache.state_bytes)
        return self._can_save

    def _pace(self, state_bytes: int) -> None:
        self.events_worth_a_save = max(1, state_bytes // _STATE_BYTES_AN_EVENT)
        self.events_between_milestones = max(
            _FEWEST_EVENTS_BETWEEN_MILESTONES, state_bytes // _MILESTONE_BYTES_AN_EVENT
        )


class _InProcess:
    """The store's caches, and over them what an opening that may not write has saved since. The oldest of that goes."""

    def __init__(self, epoch: tuple[int, int], stored: Blobs) -> None:
        self.epoch, self.stored = epoch, stored
        self._groups: dict[str, dict[int, bytes]] = {}  # with the one that was saved to longest ago first
        self._bytes = 0
        self._lock = threading.RLock()

    def seqs(self, group: str) -> list[int]:
        return sorted({*self.stored.seqs(group), *self._groups.get(group, {}).copy()})

    def load(self, group: str, seq: int) -> bytes | None:
        return self._groups.get(group, {}).get(seq) or self.stored.load(group, seq)

    def save(self, group: str, seq: int, blob: bytes) -> None:
        with self._lock:
            self.drop(group, seq)
            self._groups[group] = self._groups.pop(group, {})
            self._groups[group][seq] = blob
            self._bytes += len(blob)
            while self._bytes > _MOST_BYTES_IN_PROCESS:
                oldest = next(iter(self._groups))
                self.drop(oldest, next(iter(self._groups[oldest])))

    def drop(self, group: str, seq: int) -> None:
        with self._lock:
            blobs = self._groups.get(group, {})
            self._bytes -= len(blobs.pop(seq, b""))
            if not blobs:
                self._groups.pop(group, None)


def _in_process(log: Log) -> Blobs:
    held: _InProcess | None = log.derived.get(_InProcess)
    epoch = epoch_of(log)
    if held is None or held.epoch != epoch:
        held = log.derived[_InProcess] = _InProcess(epoch, log.caches)
    held.stored = log.caches  # A purge gives the store another volume.
    return held

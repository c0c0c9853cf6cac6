"""Saved states of one projection over one namespace. Deleting them is always safe.

A saved point is `checksum || msgpack(state)`. The checksum is a BLAKE3 of the state together with what it was
built from: the projection's name and version, the namespace, the hash of the last event applied, and the last
erasure. So one comparison finds both a damaged blob and one that belongs to another history.
"""

from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any, Protocol

import msgspec
from blake3 import blake3

from eventstore import lookups
from eventstore.errors import IntegrityError
from eventstore.events import Event
from eventstore.log import Log
from eventstore.values import MAX_NESTING

MAX_SAVED_POINTS = 16

_CHECKSUM_BYTES = 32
_FEWEST_EVENTS_BETWEEN_SAVES = 1000
_STATE_BYTES_AN_EVENT = 256  # Saving this many bytes of state costs about as much as applying one event.
_SCALARS = frozenset({str, int, float, bool, bytes, type(None)})


class _Named(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def version(self) -> int: ...


class _WouldChange(Exception):
    """The state holds something that would be different when loaded."""


class Cache:
    """Saves are spaced by the state's size, so that they stay a fraction of the work of the fold."""

    def __init__(self, log: Log, projection: _Named, namespace: str | None) -> None:
        self._log = log
        self._projection = projection
        self._caches = log.caches
        self._group = group_of(projection.name, namespace)
        self._last_erasure = log.last_erasure()
        self._origin = [projection.name, str(projection.version), namespace, self._last_erasure]
        self._can_save = not log.readonly
        self._saves = 0
        self._pace(0)

    def seqs(self) -> list[int]:
        return self._caches.seqs(self._group)

    def nearest(self, until: int) -> tuple[int, Any] | None:
        """Return the seq and state of the last good point up to `until`, dropping the bad ones on the way."""
        for seq in reversed(self.seqs()):
            if seq > until:
                continue
            if (encoded := self.saved_at(seq)) is not None:
                self._pace(len(encoded))
                data = msgspec.msgpack.decode(encoded)
                return seq, self._projection.load(data) if hasattr(self._projection, "load") else data
            if self._can_save:
                self._caches.drop(self._group, seq)
        return None

    def saved_at(self, seq: int) -> bytes | None:
        blob = self._caches.load(self._group, seq) or b""
        checksum, encoded = blob[:_CHECKSUM_BYTES], blob[_CHECKSUM_BYTES:]
        return encoded if checksum == self._checksum_at(seq, encoded) else None

    def save(self, event: Event, state: Any) -> None:
        """Add a saved point, and keep the points few."""
        if self.replace(event, state, ()):
            self._thin_out(keep=event.seq)

    def replace(self, event: Event, state: Any, outdated: Iterable[int]) -> bool:
        """Keep the state as it is after `event` instead of those points, if it would come back exactly."""
        if not self._can_save:
            return False
        data = self._projection.dump(state) if hasattr(self._projection, "dump") else state
        try:
            _require_exact(data, set(), 2 * MAX_NESTING)
            encoded = msgspec.msgpack.encode(data)
        except (_WouldChange, OverflowError, UnicodeEncodeError) as obstacle:
            self._give_up(obstacle)
            return False
        self._caches.save(self._group, event.seq, self._checksum(event.hash, encoded) + encoded)
        self._saves += 1
        self._pace(len(encoded))
        is_stale = self._log.last_erasure() != self._last_erasure  # That erasure may have cleared the caches already.
        for seq in {event.seq} if is_stale else set(outdated) - {event.seq}:
            self._caches.drop(self._group, seq)
        return not is_stale

    def _pace(self, state_bytes: int) -> None:
        self.events_worth_a_save = max(1, state_bytes // _STATE_BYTES_AN_EVENT)
        fewest = _FEWEST_EVENTS_BETWEEN_SAVES << self._saves // MAX_SAVED_POINTS
        self.events_between_saves = max(fewest, 4 * self.events_worth_a_save)

    def _thin_out(self, keep: int) -> None:
        """Drop the points that leave the smallest gaps, so that the rest stay spread along the history."""
        seqs = [0, *self.seqs()]
        while len(seqs) - 1 > MAX_SAVED_POINTS:
            inner = (index for index in range(1, len(seqs) - 1) if seqs[index] != keep)
            closest = min(inner, key=lambda index: seqs[index + 1] - seqs[index - 1])
            self._caches.drop(self._group, seqs.pop(closest))

    def _checksum_at(self, seq: int, encoded: bytes) -> bytes | None:
        try:
            return self._checksum(self._log.read(lookups.event_at, seq).hash, encoded)
        except IntegrityError:
            return None  # If the fold needs that event, it will raise.

    def _checksum(self, event_hash: bytes, encoded: bytes) -> bytes:
        return blake3(b"C" + event_hash + msgspec.msgpack.encode(self._origin)).update(encoded).digest()

    def _give_up(self, obstacle: Exception) -> None:
        import logging  # slow to import, and seldom needed

        self._can_save = False
        logging.getLogger("eventstore").warning(
            "Projection %r is rebuilt on every call, since its state cannot be saved as it is: %s. "
            "Give it dump(state) and load(data).",
            self._projection.name,
            obstacle,
        )


def group_of(name: str, namespace: str | None) -> str:
    return blake3(b"G" + msgspec.msgpack.encode([name, namespace])).hexdigest(16)


def _require_exact(value: Any, seen: set[int], levels_left: int) -> None:
    """Stricter than for an event: a tuple that came back as a list, or one list as two, would change the fold."""
    kind = type(value)
    if kind is not dict and kind is not list:
        if kind not in _SCALARS and not (kind is datetime and value.tzinfo is UTC):
            raise _WouldChange(f"it holds a {kind.__name__}")
        return
    if id(value) in seen or not levels_left:
        raise _WouldChange(f"it holds one {kind.__name__} in two places, or is nested too deep")
    seen.add(id(value))
    if kind is dict and not _SCALARS.issuperset(map(type, value)):
        raise _WouldChange("it has a dict with keys other than text, numbers and bytes")
    for item in value.values() if kind is dict else value:
        if type(item) not in _SCALARS:
            _require_exact(item, seen, levels_left - 1)

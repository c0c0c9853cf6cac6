"""Saved states of one projection over one namespace. Deleting them is always safe.

A saved point is `checksum || count || msgpack(state)`, where the count is a u64 of the saver's own. The checksum is a
BLAKE3 of the rest together with what it was built from: the projection's name and version, the namespace, the hash of
the last event applied, and the last erasure. So one comparison finds both a damaged blob and one that belongs to
another history.
"""

import os
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any, Protocol

import msgspec
from blake3 import blake3

from eventstore import lookups
from eventstore.backends.base import Blobs
from eventstore.errors import IntegrityError
from eventstore.events import BOOKKEEPING_NAMESPACE, Event
from eventstore.log import Log
from eventstore.notices import warn
from eventstore.values import MAX_NESTING

_CHECKSUM_BYTES, _COUNT_BYTES = 32, 8
_SCALARS = frozenset({str, int, float, bool, bytes, type(None)})


class Named(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def version(self) -> int: ...


class _WouldChange(Exception):
    """The state holds something that would be different when loaded."""


class Cache:
    """`part` tells one projection's caches apart. `blobs` takes the place of the store's own, and of its readonly."""

    def __init__(
        self, log: Log, projection: Named, namespace: str | None, *, part: str = "", blobs: Blobs | None = None
    ) -> None:
        self.state_bytes = 0  # of the last state that was loaded or saved
        self._log = log
        self._projection = projection
        self._blobs = blobs or log.caches
        self._group = group_of(projection.name, namespace, part)
        self._last_erasure = log.last_erasure()
        self._origin = [projection.name, str(projection.version), namespace, self._last_erasure]
        self._can_save = blobs is not None or not log.readonly

    def seqs(self) -> list[int]:
        return self._blobs.seqs(self._group)

    def nearest(self, until: int) -> tuple[int, Any] | None:
        """Return the seq and state of the last good point up to `until`."""
        found = ((seq, self.load(seq)) for seq in reversed(self.seqs()) if seq <= until)
        return next(((seq, saved[1]) for seq, saved in found if saved), None)

    def load(self, seq: int) -> tuple[int, Any] | None:
        """Return a point's count and state, or drop a bad one."""
        if (checked := self._checked(seq)) is None:
            self.drop([seq])
            return None
        self.state_bytes = len(checked) - _COUNT_BYTES
        data = msgspec.msgpack.decode(checked[_COUNT_BYTES:])
        state = self._projection.load(data) if hasattr(self._projection, "load") else data
        return int.from_bytes(checked[:_COUNT_BYTES]), state

    def saved_at(self, seq: int) -> bytes | None:
        return bytes(checked[_COUNT_BYTES:]) if (checked := self._checked(seq)) else None

    def save(self, event: Event, state: Any, count: int = 0) -> bool:
        """Keep the state as it is after `event`, if it would come back exactly, and say whether it was kept."""
        if not self._can_save:
            return False
        data = self._projection.dump(state) if hasattr(self._projection, "dump") else state
        try:
            _require_exact(data, set(), 2 * MAX_NESTING)
            content = count.to_bytes(_COUNT_BYTES) + msgspec.msgpack.encode(data)
        except (_WouldChange, OverflowError, UnicodeEncodeError) as obstacle:
            self._give_up(obstacle)
            return False
        self._blobs.save(self._group, event.seq, self._checksum(event.hash, content) + content)
        self.state_bytes = len(content) - _COUNT_BYTES
        if is_stale := self._log.last_erasure() != self._last_erasure:  # It may have cleared the caches already.
            self.drop([event.seq])
        return not is_stale

    def replace(self, event: Event, state: Any, outdated: Iterable[int]) -> None:
        if self.save(event, state):
            self.drop(set(outdated) - {event.seq})

    def drop(self, seqs: Iterable[int]) -> None:
        for seq in seqs if self._can_save else ():
            self._blobs.drop(self._group, seq)

    def _checked(self, seq: int) -> memoryview | None:
        blob = memoryview(self._blobs.load(self._group, seq) or b"")
        try:
            checksum = self._checksum(self._log.read(lookups.event_at, seq).hash, blob[_CHECKSUM_BYTES:])
        except IntegrityError:
            return None  # If the fold needs that event, it will raise.
        return blob[_CHECKSUM_BYTES:] if checksum == blob[:_CHECKSUM_BYTES] else None

    def _checksum(self, event_hash: bytes, content: bytes | memoryview) -> bytes:
        return blake3(b"C" + event_hash + msgspec.msgpack.encode(self._origin)).update(content).digest()

    def _give_up(self, obstacle: Exception) -> None:
        self._can_save = False
        warn(
            "Projection %r is rebuilt on every call, since its state cannot be saved as it is: %s. "
            "Give it dump(state) and load(data).",
            self._projection.name,
            obstacle,
        )


def group_of(name: str, namespace: str | None, part: str = "") -> str:
    return blake3(b"G" + msgspec.msgpack.encode([name, namespace, part])).hexdigest(16)


def epoch_of(log: Log) -> tuple[int, int]:
    """What a process keeps of a log is good until this changes: by an erasure, a repair, or a fork.

    A forked child begins anew, since a thread that it lacks may have held a lock.
    """
    return os.getpid(), log.read(lookups.last_seq_of, BOOKKEEPING_NAMESPACE, None)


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

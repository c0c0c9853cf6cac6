"""The saved states of a projection, by seq. Deleting them is always safe.

A cache point is `checksum || count || msgpack(state)`, where `count` is a u64 for the caller's use. The checksum is a
BLAKE3 hash of the rest, and of what the state was built from: the projection's name and version, the namespace, and
the hash of the last event applied. One comparison therefore detects both a damaged blob and one from another history.
Blobs are stored by scope and by the log's last erasure, so none is found that an erasure has not carried over.
"""

import os
from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from typing import Any, Protocol

import msgspec
from blake3 import blake3

from eventstore.errors import IntegrityError
from eventstore.format.events import BOOKKEEPING_NAMESPACE, Event
from eventstore.format.validate import MAX_NESTING
from eventstore.log import tombstones
from eventstore.log.txn import ReadTxn
from eventstore.log.view import WHOLE_LOG_SCOPE, Blobs, LogView
from eventstore.util.reporting import warn

_CHECKSUM_BYTES, _COUNT_BYTES = 32, 8
_SCALARS = frozenset({str, int, float, bool, bytes, type(None)})


class CacheIdentity(Protocol):
    """What a cache needs to know about a projection."""

    @property
    def name(self) -> str: ...

    @property
    def version(self) -> int: ...


class _NotRoundTrippable(Exception):
    """The state holds something that would be different after saving and loading."""


class ScopeBlobs:
    """The saved blobs of one scope, as of the log's last erasure. Make it before reading what is to be saved."""

    def __init__(self, log: LogView, scope: str) -> None:
        last_erasure = log.last_erasure()
        self.is_current: Callable[[], bool] = lambda: log.last_erasure() == last_erasure
        # A save asks the handle, since a view inside a transaction would not see a later erasure.
        self.blobs = log.caches.of_scope(
            scope, last_erasure, lambda: log.handle.read(tombstones.last_erasure) == last_erasure
        )


class Cache:
    """The cache points of one projection over one namespace.

    `part` separates several caches of the same projection. `overlay` wraps a scope's blobs in others, which are
    written to even if the store is read-only.

    The state may depend only on the events of `namespace`, which includes those under it if it ends with a slash. A
    projection that also looks up events under it must have `_reads_below`. `reads_all` allows any event.
    """

    def __init__(
        self,
        log: LogView,
        projection: CacheIdentity,
        namespace: str | None,
        *,
        part: str = "",
        overlay: Callable[[Blobs, str], Blobs] | None = None,
        reads_all: bool = False,
    ) -> None:
        self.state_bytes = 0  # of the last state that was loaded or saved
        self._log = log
        self._projection = projection
        self._group = cache_group(projection.name, namespace, part)
        scope = WHOLE_LOG_SCOPE if reads_all else _scope_of(projection, namespace)
        self._stored = ScopeBlobs(log, scope)
        self._blobs = overlay(self._stored.blobs, scope) if overlay else self._stored.blobs
        self._origin = [projection.name, str(projection.version), namespace]
        self._can_save = overlay is not None or not log.handle.readonly

    def seqs(self) -> list[int]:
        return self._blobs.seqs(self._group)

    def is_current(self) -> bool:
        """Return whether there has been no erasure since this object was made. After one, it is of no use."""
        return self._stored.is_current()

    def nearest(self, until: int) -> tuple[int, Any] | None:
        """Return the seq and state of the latest valid point up to `until`."""
        found = ((seq, self.load(seq)) for seq in reversed(self.seqs()) if seq <= until)
        return next(((seq, saved[1]) for seq, saved in found if saved), None)

    def load(self, seq: int) -> tuple[int, Any] | None:
        """Return a point's count and state. An invalid point is deleted, and None is returned."""
        if (checked := self._verified_content(seq)) is None:
            self.drop([seq])
            return None
        self.state_bytes = len(checked) - _COUNT_BYTES
        data = msgspec.msgpack.decode(checked[_COUNT_BYTES:])
        state = self._projection.load(data) if hasattr(self._projection, "load") else data
        return int.from_bytes(checked[:_COUNT_BYTES]), state

    def saved_at(self, seq: int) -> bytes | None:
        """Return a point's encoded state, or None if it is missing or invalid."""
        return bytes(checked[_COUNT_BYTES:]) if (checked := self._verified_content(seq)) else None

    def save(self, event: Event, state: Any, count: int = 0) -> bool:
        """Save the state after `event`, unless loading would change it. Return whether it was saved."""
        if not self._can_save:
            return False
        data = self._projection.dump(state) if hasattr(self._projection, "dump") else state
        try:
            _check_round_trip(data, set(), 2 * MAX_NESTING)
            content = count.to_bytes(_COUNT_BYTES) + msgspec.msgpack.encode(data)
        except (_NotRoundTrippable, OverflowError, UnicodeEncodeError) as error:
            self._disable_saving(error)
            return False
        self._blobs.save(self._group, event.seq, self._checksum(event.hash, content) + content)
        self.state_bytes = len(content) - _COUNT_BYTES
        return self.is_current()

    def replace(self, event: Event, state: Any, outdated: Iterable[int]) -> None:
        """Save a state and, if that succeeds, delete the `outdated` points."""
        if self.save(event, state):
            self.drop(set(outdated) - {event.seq})

    def drop(self, seqs: Iterable[int]) -> None:
        for seq in seqs if self._can_save else ():
            self._blobs.drop(self._group, seq)

    def _verified_content(self, seq: int) -> memoryview | None:
        blob = memoryview(self._blobs.load(self._group, seq) or b"")
        try:
            checksum = self._checksum(self._log.hash_of(seq), blob[_CHECKSUM_BYTES:])
        except IntegrityError:
            return None  # The fold raises this itself, if it needs the damaged event.
        return blob[_CHECKSUM_BYTES:] if checksum == blob[:_CHECKSUM_BYTES] else None

    def _checksum(self, event_hash: bytes, content: bytes | memoryview) -> bytes:
        return blake3(b"C" + event_hash + msgspec.msgpack.encode(self._origin)).update(content).digest()

    def _disable_saving(self, error: Exception) -> None:
        self._can_save = False
        warn(
            "Projection %r is rebuilt on every call, since its state cannot be saved as it is: %s. "
            "Give it dump(state) and load(data).",
            self._projection.name,
            error,
        )


def cache_group(name: str, namespace: str | None, part: str = "") -> str:
    """Return the name under which a cache's blobs are stored."""
    return blake3(b"G" + msgspec.msgpack.encode([name, namespace, part])).hexdigest(16)


def cache_epoch(log: LogView) -> tuple[int, int]:
    """Return a value that changes whenever in-process caches must be dropped: on erasure, repair or `os.fork`.

    A forked child starts afresh because a thread of its parent may have held a cache's lock.
    """
    return os.getpid(), log.read(ReadTxn.last_seq, BOOKKEEPING_NAMESPACE, None)


def _scope_of(projection: CacheIdentity, namespace: str | None) -> str:
    if namespace is None:
        return WHOLE_LOG_SCOPE
    return f"{namespace.removesuffix('/')}/" if getattr(projection, "_reads_below", False) else namespace


def _check_round_trip(value: Any, seen: set[int], levels_left: int) -> None:
    """Raise unless msgpack would give the value back exactly.

    This is stricter than the check on event data: a tuple that came back as a list, or a shared list that came back as
    two, would change the result of the fold.
    """
    kind = type(value)
    if kind is not dict and kind is not list:
        if kind not in _SCALARS and not (kind is datetime and value.tzinfo is UTC):
            raise _NotRoundTrippable(f"it holds a {kind.__name__}")
        return
    if id(value) in seen or not levels_left:
        raise _NotRoundTrippable(f"it holds one {kind.__name__} in two places, or is nested too deep")
    seen.add(id(value))
    if kind is dict and not _SCALARS.issuperset(map(type, value)):
        raise _NotRoundTrippable("it has a dict with keys other than text, numbers and bytes")
    for item in value.values() if kind is dict else value:
        if type(item) not in _SCALARS:
            _check_round_trip(item, seen, levels_left - 1)

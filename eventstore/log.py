"""One opening of a log: what `EventStore` and the projections are both built on. Not public."""

import time
from collections.abc import Callable, Sequence

from eventstore import points
from eventstore.backends.base import Arguments, Backend, Caches, Reader, T
from eventstore.batches import Batch, Guard
from eventstore.commits import CommitQueue
from eventstore.drafts import Draft, Expectations
from eventstore.errors import ClosedError, ReadOnlyError
from eventstore.events import Event
from eventstore.times import Clock, check_seconds

_LAST_ERASURE_KEY = b"mlast_erasure"
_LONGEST_WAIT_SECONDS = 1e9  # Locks refuse a timeout of infinity.


class Log:
    def __init__(
        self,
        open_backend: Callable[["Log"], Backend],
        clock: Clock,
        *,
        readonly: bool,
        lock_timeout_seconds: float,
    ) -> None:
        self.clock = clock
        self.readonly = readonly
        self.closed = False
        check_seconds(lock_timeout_seconds, "lock_timeout_seconds")
        self._lock_timeout_seconds = min(lock_timeout_seconds, _LONGEST_WAIT_SECONDS)
        self._backend = open_backend(self)
        self._commits = CommitQueue(self._backend, clock)

    @property
    def backend(self) -> Backend:
        if self.closed:
            raise ClosedError("The store is closed.")
        return self._backend

    @property
    def caches(self) -> Caches:
        return self.backend.caches

    def deadline(self) -> float:
        return time.monotonic() + self._lock_timeout_seconds

    def read(self, work: Callable[[Reader, *Arguments], T], /, *arguments: *Arguments) -> T:
        """Return `work(reader, *arguments)`, run in one short transaction."""
        return self.backend.read(work, *arguments)

    def point(self, at: points.At | None) -> points.Point:
        return self.read(points.resolve, at, self.clock)

    def seq(self, at: points.At | None) -> int:
        return self.read(points.resolve_seq, at, self.clock)

    def last_erasure(self) -> int:
        """Return the seq of the last erasure, or 0. What was derived before it may hold erased data."""
        return int.from_bytes(self.read(lambda reader: reader.get(_LAST_ERASURE_KEY)) or b"")

    def append(
        self,
        drafts: Sequence[Draft],
        *,
        expect: Expectations | None = None,
        guard: Guard | None = None,
        idempotency_key: str | None = None,
    ) -> list[Event]:
        """Append drafts as one batch, and return once it is durable."""
        if self.closed:
            raise ClosedError("The store is closed.")
        if self.readonly:
            raise ReadOnlyError("The store was opened with readonly=True.")
        if idempotency_key is not None and drafts:
            drafts = [drafts[0].with_idempotency_key(idempotency_key), *drafts[1:]]
        return self._commits.submit(Batch(drafts, expect, guard), self.deadline())

    def close(self) -> None:
        self.closed = True
        self._backend.release(self)

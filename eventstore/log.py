"""One opening of a log: what `EventStore` and the projections are both built on. Not public."""

import time
from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, Any

from eventstore import bookkeeping, lookups, points
from eventstore.backends.base import Arguments, Backend, Caches, Reader, Shared, T, Writer
from eventstore.batches import Batch, Guard
from eventstore.commits import CommitQueue
from eventstore.drafts import Draft, Expectations
from eventstore.errors import ClosedError, EventStoreError, IntegrityError, ReadOnlyError
from eventstore.events import Event
from eventstore.notices import warn
from eventstore.seals import SealedReader, SealingWriter, Secret, is_sealed
from eventstore.times import Clock, check_seconds

if TYPE_CHECKING:
    from eventstore.witness import Witness

_LONGEST_WAIT_SECONDS = 1e9  # Locks refuse a timeout of infinity.


class Log:
    """The secret and the witness belong to an opening, while the backend may be shared with others."""

    def __init__(
        self,
        open_backend: Callable[["Log"], Backend],
        clock: Clock,
        *,
        readonly: bool,
        lock_timeout_seconds: float,
        secret: Secret | None = None,
        witness: "Witness | None" = None,
    ) -> None:
        self.clock = clock
        self.readonly = readonly
        self.secret = secret
        self.witness = witness
        self.closed = False
        self.derived: dict[Hashable, Any] = {}  # What projections keep between calls. It goes with the caches.
        check_seconds(lock_timeout_seconds, "lock_timeout_seconds")
        self.lock_timeout_seconds = min(lock_timeout_seconds, _LONGEST_WAIT_SECONDS)
        self._backend = open_backend(self)
        self.shared: Shared | None = self._backend if isinstance(self._backend, Shared) else None
        self._commits = CommitQueue(self, clock)
        try:
            self._check_opening()
        except BaseException:
            self.close()
            raise

    @property
    def backend(self) -> Backend:
        if self.closed:
            raise ClosedError("The store is closed.")
        return self._backend

    @property
    def caches(self) -> Caches:
        return self.backend.caches

    def drop_caches(self) -> None:
        self.derived.clear()
        self.caches.clear()

    def deadline(self) -> float:
        return time.monotonic() + self.lock_timeout_seconds

    def read(self, work: Callable[[Reader, *Arguments], T], /, *arguments: *Arguments) -> T:
        """Return `work(reader, *arguments)`, run in one short transaction."""
        if (secret := self.secret) is None:
            return self.backend.read(work, *arguments)
        return self.backend.read(lambda reader: work(SealedReader(reader, secret), *arguments))

    def write(self, work: Callable[[Writer], T], deadline: float) -> T:
        """Run `work` as the only writer, sealing what it appends, and then tell the witness."""
        seen = self.witness.read() if self.witness else None

        def guarded(writer: Writer) -> T:
            if self.secret is not None:
                writer = SealingWriter(writer, self.secret)
            elif is_sealed(writer):
                raise ReadOnlyError(
                    "The store is sealed, and takes writes only from those who open it with its secret."
                )
            if self.witness and seen:
                self.witness.check(writer, seen)
            return work(writer)

        result = self._backend.write(guarded, deadline)
        if self.witness is not None:
            self._tell(self.witness)
        return result

    def refresh(self, *, at_once: bool = False) -> "Log":
        """See what other hosts have written. A public read begins with this, or with `point` or `seq`, which do it.

        What has a lasting effect, such as a backup or a tag, allows no lag: it asks `at_once`.
        """
        if self.shared and not self.closed:
            self.shared.refresh(at_once=at_once)
        return self

    def point(self, at: points.At | None) -> points.Point:
        return self.refresh().read(points.resolve, at, self.clock)

    def seq(self, at: points.At | None) -> int:
        return self.refresh().read(points.resolve_seq, at, self.clock)

    def last_erasure(self) -> int:
        """Return the seq of the last erasure, or 0. What was derived before it may hold erased data."""
        return self.read(bookkeeping.last_erasure)

    def append(
        self,
        drafts: Sequence[Draft],
        *,
        expect: Expectations | None = None,
        guard: Guard | None = None,
        idempotency_key: str | None = None,
    ) -> list[Event]:
        """Append drafts as one batch, and return once it is durable."""
        self.require_writable()
        if idempotency_key is not None and drafts:
            drafts = [drafts[0].with_idempotency_key(idempotency_key), *drafts[1:]]
        return self._commits.submit(Batch(drafts, expect, guard), self.deadline())

    def require_writable(self) -> None:
        if self.closed:
            raise ClosedError("The store is closed.")
        if self.readonly:
            raise ReadOnlyError("The store was opened with readonly=True.")

    def close(self) -> None:
        self.closed = True
        self.derived.clear()
        self._backend.release(self)

    def _check_opening(self) -> None:
        if self.secret is not None:
            try:
                self.read(lookups.last_event)
            except IntegrityError as error:
                advice = "If the store was never sealed, open it without the secret, and seal it. Otherwise"
                raise IntegrityError(
                    f"{error} {advice} the secret is wrong, or the log was changed.", error.seq
                ) from None
        if self.witness is not None and self.readonly:
            self.read(self.witness.check, self.witness.read())
        elif self.witness is not None:
            self.witness.note(self)

    def _tell(self, witness: "Witness") -> None:
        try:
            witness.note(self)
        except EventStoreError as error:  # The write is durable, and must not seem to have failed.
            warn("The witness was not told of the last write. %s", error)

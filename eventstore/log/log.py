"""`Log`: the internal handle that `EventStore` and the projections are built on.

An append passes through these steps:

    Log.append           queues the batch                                     group_commit.py
    Log.write            checks the clock, and reads the witness
    Backend.write        takes the writer lock, and begins a transaction      storage/, postgres/
    Log._run_write       checks the seal and the witness
    Batch.prepare        checks preconditions, and encodes and hashes events  append.py
    write_events         adds the records and their index rows
    Backend.write        commits and syncs, then updates the head file
    Log.write            updates the witness
"""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from eventstore.errors import ClosedError, EventStoreError, IntegrityError, ReadOnlyError
from eventstore.format.events import Event
from eventstore.log import lookups
from eventstore.log.append import Batch, Precondition
from eventstore.log.drafts import Draft, Expectations
from eventstore.log.group_commit import CommitQueue
from eventstore.log.seals import SealedReader, SealingWriter, Secret, is_sealed
from eventstore.log.txn import KeyVersions, ReadTxn, WriteTxn
from eventstore.log.view import LogView, TxnView, on_key
from eventstore.storage.kv import (
    DEFAULT_LOCK_TIMEOUT_SECONDS,
    Arguments,
    Backend,
    Caches,
    KvReader,
    KvWriter,
    OpenTxn,
    T,
    deadline_after,
)
from eventstore.util import atfork
from eventstore.util.reporting import warn
from eventstore.util.times import Clock, check_seconds, system_clock

if TYPE_CHECKING:
    from eventstore.log.witness import Witness, WitnessState

_MAX_LOCK_TIMEOUT_SECONDS = 1e9  # `threading` locks reject an infinite timeout.


class Log:
    """One handle on a hash-chained event log. Handles may share a backend; each has its own secret and witness."""

    def __init__(
        self,
        open_backend: Callable[["Log"], Backend],
        clock: Clock,
        *,
        readonly: bool,
        lock_timeout_seconds: float = DEFAULT_LOCK_TIMEOUT_SECONDS,
        secret: Secret | None = None,
        witness: "Witness | None" = None,
    ) -> None:
        self.clock = clock
        self.has_system_clock = clock is system_clock
        self.readonly = readonly
        self.secret = secret
        self.witness = witness
        self.closed = False
        self.derived: dict[Hashable, Any] = {}  # Projections' in-process state. See `forget_erased`.
        atfork.register_cache_owner(self)
        check_seconds(lock_timeout_seconds, "lock_timeout_seconds")
        self.lock_timeout_seconds = min(lock_timeout_seconds, _MAX_LOCK_TIMEOUT_SECONDS)
        self._backend = open_backend(self)
        self.shared = self._backend.shared
        self._commits = CommitQueue(self)
        try:
            self._check_secret_and_witness()
        except BaseException:
            self.close()
            raise

    @property
    def backend(self) -> Backend:
        if self.closed:
            raise ClosedError("The store is closed.")
        return self._backend

    @property
    def log_id(self) -> str:
        return self.backend.log_id

    @property
    def folder(self) -> str | None:
        """The store's folder, or a shared log's replica, or None for a store in memory."""
        return self.backend.folder

    @property
    def caches(self) -> Caches:
        return self.backend.caches

    def forget_erased(self) -> None:
        """Drop the in-process state after an erasure, except what has a method `forget_erased(view)` to clean itself.

        Other handles do not call this, so all state must also check for erasures before it is used.
        """
        state = self.derived.copy()
        for name in [name for name, value in state.items() if not hasattr(value, "forget_erased")]:
            self.derived.pop(name, None)
            del state[name]
        view = LogView(self, self)
        for value in state.values():
            value.forget_erased(view)

    def deadline(self) -> float:
        """Return the `time.monotonic()` value at which a wait for a lock that starts now times out."""
        return deadline_after(self.lock_timeout_seconds)

    def clock_us(self) -> int:
        """Return the current time for reads. On a shared log, the database's clock replaces the system clock."""
        return self._backend.clock_us() if self.has_system_clock else self.clock()

    def read(self, work: Callable[[KvReader, *Arguments], T], /, *arguments: *Arguments) -> T:
        """Return `work(reader, *arguments)`, run in one short transaction. It does not refresh a replica."""
        if self.closed:
            raise ClosedError("The store is closed.")
        if (secret := self.secret) is None:
            return self._backend.read(work, *arguments)
        return self._backend.read(_read_sealed, secret, work, arguments)

    def read_key(
        self, namespace: str, key: str, work: Callable[[KeyVersions, *Arguments], T], /, *arguments: *Arguments
    ) -> T:
        """Like `view().read_key`, in fewer calls for a local store without a secret. It is most of a `get`."""
        if self.closed or self.shared or self.secret:
            return self.view().read_key(namespace, key, work, *arguments)
        return self._backend.read(on_key, self, (namespace, key), work, arguments)

    def write(self, work: Callable[[WriteTxn], T], deadline: float | None = None) -> T:
        """Run `work` as the only writer, commit durably unless it raises, and update the witness.

        `work` may be run more than once. With a secret, the events that it appends are sealed.
        """
        if self.has_system_clock:
            self._backend.check_clock()
        witnessed = self.witness.read() if self.witness else None
        if deadline is None:
            deadline = self.deadline()
        result = self._backend.write(partial(self._run_write, work, witnessed), deadline)
        self._update_witness()
        return result

    def view(self, *, fresh: bool = False) -> LogView:
        """Return read access that sees every acknowledged write or, on a shared log, all but the allowed lag.

        `fresh` allows no lag. Use it for whatever has a lasting effect, such as a backup, a tag or a revert.
        """
        if self.shared and not self.closed:
            self.shared.refresh(at_once=fresh)
        return LogView(self, self)

    def view_of(self, txn: ReadTxn) -> LogView:
        return TxnView(self, OpenTxn(txn.rows), txn)

    def append(
        self,
        drafts: Sequence[Draft],
        *,
        expect: Expectations | None = None,
        precondition: Precondition | None = None,
        idempotency_key: str | None = None,
        linger: bool = False,
    ) -> list[Event]:
        """Append drafts as one batch, and return once it is durable.

        With `linger`, wait a few milliseconds to share the commit of an append that another thread is about to make.
        """
        self.require_writable()
        if idempotency_key is not None and drafts:
            drafts = [drafts[0].with_idempotency_key(idempotency_key), *drafts[1:]]
        return self._commits.submit(Batch(drafts, expect, precondition), self.deadline(), linger)

    def require_writable(self) -> None:
        if self.closed:
            raise ClosedError("The store is closed.")
        if self.readonly:
            raise ReadOnlyError("The store was opened with readonly=True.")

    def close(self) -> None:
        self.closed = True
        self.derived.clear()
        self._backend.release(self)

    def _refuse_last_event(self, error: IntegrityError) -> None:
        """Raise for a last event that cannot be read with the secret, naming the likely cause.

        Damage says nothing about the secret, so a reader may go on. Each event that it reads has its seal checked.
        """
        try:
            self._backend.read(lookups.last_event)
        except IntegrityError:
            if self.readonly:
                return
            raise
        raise IntegrityError(
            f"{error.problem} If the store was never sealed, open it without the secret, and seal it. Otherwise the "
            "secret is wrong, or the log was changed.",
            error.seq,
        ) from None

    def _check_secret_and_witness(self) -> None:
        if self.secret is not None:
            try:
                self.read(lookups.last_event)
            except IntegrityError as error:
                self._refuse_last_event(error)
        if self.witness is not None and self.readonly:
            self.read(self.witness.check, self.witness.read())
        elif self.witness is not None:
            self.witness.update(self)

    def _run_write(self, work: Callable[[WriteTxn], T], witnessed: "WitnessState | None", writer: KvWriter) -> T:
        """Check the seal and the witness inside the write transaction, and then run `work`."""
        if self.secret is not None:
            writer = SealingWriter(writer, self.secret)
        elif is_sealed(writer):
            raise ReadOnlyError("The store is sealed, so it must be opened with its secret to be written to.")
        if self.witness and witnessed:
            self.witness.check(writer, witnessed)
        return work(WriteTxn(writer, self))

    def _update_witness(self) -> None:
        if self.witness is not None:
            try:
                self.witness.update(self)
            except EventStoreError as error:  # The write is durable, and must not seem to have failed.
                warn("The witness was not updated after the last write. %s", error)


def _read_sealed(reader: KvReader, secret: Secret, work: Callable[..., T], arguments: tuple[Any, ...]) -> T:
    return work(SealedReader(reader, secret), *arguments)

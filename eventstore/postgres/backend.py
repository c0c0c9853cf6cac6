"""The backend of a shared log. Reads go to a local replica, and writes go through the database."""

import math
import weakref
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial

from eventstore.errors import IntegrityError, NotAStoreError, UnavailableError
from eventstore.log.log import Log
from eventstore.postgres import replica, rewrite, schema
from eventstore.postgres.address import Address
from eventstore.postgres.clock_check import ClockCheck
from eventstore.postgres.commit import RemoteCommit
from eventstore.postgres.connection import Connection
from eventstore.postgres.listener import listener_for
from eventstore.postgres.log_table import LogTable
from eventstore.postgres.replica_sync import ReplicaSync
from eventstore.storage.kv import PRIMARY, Arguments, BulkTarget, Caches, KvReader, KvWriter, Replicated, T
from eventstore.storage.lmdb.create import has_store
from eventstore.util.fs import translate_os_errors


class _ErasurePending(Exception):
    """The replica has tombstones but not yet the audit event that they name, so it must catch up before a read."""


class PostgresBackend:
    """The `Backend` of a shared log. Each handle has its own, since its secret decides what may enter the replica.

    With `create`, a missing log is created with `log_id` and `role`. With `suspect`, the replica does not catch up when
    it is opened, so that a repair can work on a damaged database.
    """

    def __init__(
        self,
        address: Address,
        log: Log,
        *,
        create: bool,
        log_id: str | None = None,
        role: str = PRIMARY,
        suspect: bool = False,
    ) -> None:
        self.address = address
        self.folder = address.replica
        self._log: Log = weakref.proxy(log)
        self._clock_check = ClockCheck(log.clock, readonly=log.readonly)
        listener = listener_for(address.parameters)
        with translate_os_errors(f"open the replica at {self.folder}"):
            has_replica = has_store(self.folder)
        find = partial(find_table, address, has_replica, (log_id, role, log.deadline()) if create else None)
        database_log_id = (
            None
            if has_replica
            else listener.database.read(lambda each: find(each).state(each, 0).log_id, log.deadline())
        )
        self._replica = replica.open_replica(self.folder, database_log_id, self, log.deadline())
        self.sync = ReplicaSync(self._log, self._replica, listener, find, address.max_lag_seconds)
        try:
            if not suspect:
                self.sync.refresh(at_once=True)
        except BaseException as error:
            if not (isinstance(error, UnavailableError) and address.max_lag_seconds == math.inf):
                self.release(log)
                raise

    @property
    def log_id(self) -> str:
        return self._replica.log_id

    @property
    def role(self) -> str:
        self.sync.refresh()
        return self.sync.state.role if self.sync.state else self._replica.role

    @property
    def caches(self) -> Caches:
        return self._replica.caches

    @property
    def shared(self) -> Replicated:
        return self

    def clock_us(self) -> int:
        return self.sync.clock.now_us()

    def check_clock(self) -> None:
        """Do nothing: the write itself compares the clock with the database's, once it has the lock."""

    def read(self, work: Callable[[KvReader, *Arguments], T], /, *arguments: *Arguments) -> T:
        def unless_erasure_pending(reader: KvReader) -> T:
            if reader.get(replica.AWAITED_KEY):
                raise _ErasurePending
            return work(reader, *arguments)

        while True:
            try:
                return self._replica.read(unless_erasure_pending)
            except _ErasurePending:
                if self._replica.is_reading():  # A refresh may be waiting for the outer read, which will run again.
                    raise
            self.sync.refresh(at_once=True)

    def write(self, work: Callable[[KvWriter], T], deadline: float, role: str = PRIMARY) -> T:
        return RemoteCommit(self.sync, self._clock_check, work, role).run(deadline, self._log.lock_timeout_seconds)

    def settle(self, time_us: int, deadline: float) -> None:
        self.sync.settle(time_us, deadline)

    def rewrite(
        self, fill: Callable[[BulkTarget, bool], None], deadline: Callable[[], float], *, keep_caches: bool = False
    ) -> None:
        """Rewrite the replica only. See `rewrite_everywhere` for the database."""
        self._replica.rewrite(fill, deadline, keep_caches=keep_caches)

    def drop_stale_volumes(self, deadline: float) -> bool:
        self.sync.finish_purging()
        return self._replica.drop_stale_volumes(deadline)

    def discard_damaged(self, deadline: float) -> bool:
        return self._replica.discard_damaged(deadline)

    def release(self, owner: object) -> None:
        self.sync.close()
        self._replica.release(self)

    def refresh(self, *, at_once: bool = False) -> None:
        self.sync.refresh(at_once=at_once)

    def changed(self) -> Future[None]:
        return self.sync.changed()

    def purge_database(self) -> bool:
        table = self.sync.table
        return self.sync.database.run(lambda connection: rewrite.purge_table(connection, table, self._log.deadline))

    def rewrite_everywhere(self, fill: Callable[[BulkTarget, bool], None]) -> None:
        rewrite.rewrite_replica_and_table(self.sync, fill, self._log.deadline)


def find_table(
    address: Address, has_replica: bool, new: tuple[str | None, str, float] | None, connection: Connection
) -> LogTable:
    """Return the log's table. `new` allows creating a missing log: it holds the id, the role and a deadline.

    A log of which this host has a replica is never created again, since that would hide its loss.
    """
    if (number := schema.find_log(connection, address.name)) is not None:
        return LogTable(number)
    if has_replica:
        raise IntegrityError(
            f"There is no log {address.name!r} in the database, but this host has a replica of one at "
            f"{address.replica}. Check that the URL leads to the right database. Delete that folder only if the "
            "log was dropped on purpose."
        )
    if new is None:
        raise NotAStoreError(f"There is no store at {address}: the database has no log {address.name!r}.")
    return LogTable(schema.create_log(connection, address.name, *new))

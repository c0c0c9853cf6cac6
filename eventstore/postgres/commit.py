"""One write to a shared log.

The write runs in a transaction of the replica, under the database's lock. Its records are committed to the database
first, and to the replica afterwards.

Locks are taken in this order: the log's row in the database, its advisory lock there, and then the replica's own.
"""

import time
from collections.abc import Callable, Collection
from functools import partial
from typing import Generic

import msgspec

from eventstore.errors import EventStoreError, InDoubtError, ReadOnlyError, UnavailableError
from eventstore.format import records
from eventstore.format.events import Head
from eventstore.log import tombstones
from eventstore.log.copy import chunks_of
from eventstore.postgres import replica
from eventstore.postgres.clock_check import ClockCheck, elapsed_us
from eventstore.postgres.connection import Connection, ConnectionLostError
from eventstore.postgres.log_table import LogState
from eventstore.postgres.replica_sync import ReplicaSync
from eventstore.storage.kv import PRIMARY, KvWriter, Row, T, TimeSource, store_format
from eventstore.storage.lmdb.head_file import unverified_head

_MAX_CATCH_UP_EVENTS_UNDER_LOCK = 20_000  # A host that is further behind catches up while others write.
_MAX_CATCH_UPS = 3  # Others may write faster than it catches up.
_PAUSE_SECONDS = 0.05
_KEEP_ALIVE_SECONDS = 2


class _SentCommit(msgspec.Struct, Generic[T]):
    """A commit that was sent to the database, and may not have been confirmed."""

    result: T
    head: Head
    is_confirmed: bool = False


class RemoteCommit(Generic[T]):
    """One write to a shared log, with its retries."""

    def __init__(self, sync: ReplicaSync, clock_check: ClockCheck, work: Callable[[KvWriter], T], role: str) -> None:
        self._sync, self._clock_check, self._work, self._role = sync, clock_check, work, role
        self._sent: _SentCommit[T] | None = None
        self._catch_ups = 0

    def run(self, deadline: float, timeout_seconds: float) -> T:
        """Commit the write, and return its result. A connection that is lost before the commit is retried once.

        If the reply to the commit is lost, this waits up to `timeout_seconds` for the database to show its outcome, and
        then raises InDoubtError.
        """
        was_dropped = False
        while True:
            try:
                self._attempt(deadline)
                deadline = time.monotonic() + timeout_seconds  # Time spent catching up does not count as waiting.
            except EventStoreError as error:
                if self._sent:
                    self._sync.mark_stale()
                if self._sent is None and (was_dropped or not isinstance(error, ConnectionLostError)):
                    raise
                was_dropped = self._sent is None
                if self._sent and not self._sent.is_confirmed:
                    deadline = max(deadline, time.monotonic() + timeout_seconds)
                    self._resolve_in_doubt(self._sent, deadline)
                    self._sync.mark_stale()
            if self._sent:  # If the replica failed after the commit, it catches up later.
                return self._sent.result

    def _attempt(self, deadline: float) -> None:
        """Lock the log and write. If the replica is far behind or has old seals, only catch up, without the lock."""
        sync = self._sync
        folder, remote = sync.folder, sync.table
        last, began = folder.read(replica.last_record), time.monotonic()
        with sync.database.connection() as connection:
            sent_us = elapsed_us()
            state = remote.lock(connection, deadline, last[0])
            sync.clock.observe(state.time_us, sent_us)
            replica.check_continues(folder.folder, folder.log_id, last, state)
            if state.role != self._role:
                advice = "takes no appends until it is promoted" if self._role == PRIMARY else "no longer a backup"
                raise ReadOnlyError(f"The log in the database is a {state.role}, and {advice}.")
            is_near = state.head - last[0] <= _MAX_CATCH_UP_EVENTS_UNDER_LOCK or self._catch_ups >= _MAX_CATCH_UPS
            if is_near and not sync.is_resealed(last, state, connection):
                replica.write(folder, partial(self._in_replica, connection, state, last[0], deadline), deadline)
                sync.confirm(began, state)
                return
        self._catch_ups += 1
        sync.refresh(at_once=True)

    def _in_replica(
        self, connection: Connection, state: LogState, checked_seq: int, deadline: float, writer: KvWriter
    ) -> None:
        """Catch up, run the work, and commit to the database, all in one transaction of the replica.

        The replica syncs only after the database's lock is released, so no other host waits for this one's disk.
        """
        if self._sent:
            raise UnavailableError("The replica had to grow at its commit.")  # The work must not run twice.
        sync, last = self._sync, replica.last_record(writer)
        if last[0] != checked_seq:  # Another process has caught up meanwhile, maybe from a server that has failed.
            replica.check_continues(sync.folder.folder, state.log_id, last, sync.table.state(connection, last[0]))
        for chunk in chunks_of(sync.fetch_events(last[0], state, connection)):
            replica.extend(chunk, state, writer)
        time_source = partial(self._clock_check.time_of_write, state.time_us)
        capture = ChangeCapture(writer, time_source, lambda: connection.execute("SELECT"))
        result, remote = self._work(capture), sync.table
        if replaced := [seq for seq in capture.records if seq <= state.head]:
            remote.replace(connection, replaced, [(seq, capture.records.pop(seq)) for seq in replaced])
        if capture.records:
            with connection.extended_timeout(max(0, deadline - time.monotonic())):  # The table itself may be locked.
                remote.insert(connection, capture.records.items())
        self._sent = _SentCommit(result, unverified_head(writer))
        columns = {"head": self._sent.head.seq, "last_erasure": tombstones.last_erasure(writer)}
        if (needed := store_format(writer)) > state.format:
            columns["format"] = needed
        remote.commit(connection, **columns)
        self._sent.is_confirmed = True

    def _resolve_in_doubt(self, sent: _SentCommit[T], deadline: float) -> None:
        """Find out whether a commit took effect, and clear `_sent` if not.

        Once this holds the lock, the earlier transaction has ended one way or the other, and the log shows which.
        """
        remote = self._sync.table
        while True:
            try:
                with self._sync.database.connection() as connection:
                    start = remote.lock(connection, deadline, sent.head.seq).record_start
                    if sent.head.seq and records.unverified_hash(start or b"") != sent.head.hash:
                        self._sent = None
                    else:
                        remote.commit(connection)
                    return
            except EventStoreError as error:
                if not isinstance(error, UnavailableError) or time.monotonic() > deadline:
                    raise InDoubtError from error
            time.sleep(_PAUSE_SECONDS)


class ChangeCapture:
    """A `KvWriter` on the replica that collects the event records to send to the database, but not index rows.

    It calls `keep_alive` during long work, since the database ends an idle transaction, and the lock with it.
    """

    def __init__(self, writer: KvWriter, time_source: TimeSource, keep_alive: Callable[[], object]) -> None:
        self.get, self.before, self.delete = writer.get, writer.before, writer.delete
        self.put_index_row = writer.put_index_row
        self.time_source = time_source
        self.records: dict[int, bytes] = {}
        self._writer = writer
        self._keep_alive = keep_alive
        self._next_keep_alive = time.monotonic() + _KEEP_ALIVE_SECONDS

    def scan(self, low: bytes, high: bytes, limit: int, reverse: bool) -> list[Row]:
        self._keep_alive_if_due()
        return self._writer.scan(low, high, limit, reverse)

    def put(self, rows: Collection[Row]) -> None:
        self._writer.put(rows)
        self._capture(rows)

    def append(self, rows: Collection[Row]) -> None:
        self._writer.append(rows)
        self._capture(rows)

    def _capture(self, rows: Collection[Row]) -> None:
        self.records.update({records.seq_of(key): value for key, value in rows if key.startswith(records.TABLE)})
        self._keep_alive_if_due()

    def _keep_alive_if_due(self) -> None:
        if (now := time.monotonic()) > self._next_keep_alive:
            self._next_keep_alive = now + _KEEP_ALIVE_SECONDS
            self._keep_alive()

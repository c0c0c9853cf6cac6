"""One write to a shared log: made in the replica under the database's lock, and committed there first.

Locks are taken in this order: the log's row in the database, and then the replica's own.
"""

import time
from collections.abc import Callable
from functools import partial
from typing import Generic

import msgspec

from eventstore import bookkeeping, records
from eventstore.backends.base import PRIMARY, T, Writer
from eventstore.backends.headfile import stated_head
from eventstore.copies.copying import chunks_of
from eventstore.errors import EventStoreError, InDoubtError, ReadOnlyError, UnavailableError
from eventstore.events import Head
from eventstore.postgres import replica
from eventstore.postgres.connections import Connection, ConnectionLostError
from eventstore.postgres.following import Follower
from eventstore.postgres.recording import Recording
from eventstore.postgres.remote import State

_MOST_EVENTS_UNDER_THE_LOCK = 20_000  # A host that is further behind catches up while others write.
_MOST_CATCH_UPS = 3  # Others may write faster than it catches up.
_PAUSE_SECONDS = 0.05


class _Sent(msgspec.Struct, Generic[T]):
    """A commit that the database was asked for."""

    result: T
    head: Head
    is_confirmed: bool = False


class Write(Generic[T]):
    def __init__(self, follower: Follower, work: Callable[[Writer], T], role: str) -> None:
        self._follower, self._work, self._role = follower, work, role
        self._sent: _Sent[T] | None = None
        self._catch_ups = 0

    def run(self, deadline: float, patience_seconds: float) -> T:
        """If the answer to a commit is lost, this waits so long for the database to say what became of it."""
        was_dropped = False
        while True:
            try:
                self._attempt(deadline)
                deadline = time.monotonic() + patience_seconds  # Catching up is no waiting.
            except EventStoreError as error:
                if self._sent:
                    self._follower.fall_behind()
                if self._sent is None and (was_dropped or not isinstance(error, ConnectionLostError)):
                    raise
                was_dropped = self._sent is None
                if self._sent and not self._sent.is_confirmed:
                    deadline = max(deadline, time.monotonic() + patience_seconds)
                    self._find_out(self._sent, deadline)
                    self._follower.fall_behind()
            if self._sent:  # If the replica failed after the commit, it catches up later.
                return self._sent.result

    def _attempt(self, deadline: float) -> None:
        follower = self._follower
        folder, remote = follower.folder, follower.remote
        last, began = folder.read(replica.last_record), time.monotonic()
        with follower.database.connection() as connection:
            state = remote.lock(connection, deadline, last[0])
            replica.check_continues(folder.folder, folder.log_id, last, state)
            if state.role != self._role:
                advice = "takes no appends until it is promoted" if self._role == PRIMARY else "no longer a backup"
                raise ReadOnlyError(f"The log in the database is a {state.role}, and {advice}.")
            is_near = state.head - last[0] <= _MOST_EVENTS_UNDER_THE_LOCK or self._catch_ups >= _MOST_CATCH_UPS
            if is_near and not follower.is_resealed(last, state):
                replica.write(folder, partial(self._in_replica, connection, state, last[0]), deadline)
                follower.confirm(began, state)
                return
        self._catch_ups += 1
        follower.refresh(at_once=True)

    def _in_replica(self, connection: Connection, state: State, checked: int, writer: Writer) -> None:
        """Catching up shares the transaction, so that no other host waits for this one's disk."""
        if self._sent:
            raise UnavailableError("The replica had to grow at its commit.")  # The write is not to be made again.
        follower, last = self._follower, replica.last_record(writer)
        if last[0] != checked:  # Another process has caught up meanwhile, maybe with a server that has since failed.
            replica.check_continues(
                follower.folder.folder, state.log_id, last, follower.remote.state(connection, last[0])
            )
        for chunk in chunks_of(follower.arriving(last[0], state, connection)):
            replica.extend(chunk, state, writer)
        recording = Recording(writer, lambda: connection.execute("SELECT"))
        result, remote = self._work(recording), follower.remote
        if replaced := [seq for seq in recording.records if seq <= state.head]:
            remote.delete(connection, replaced)
        if recording.records:
            remote.insert(connection, recording.records.items())
        self._sent = _Sent(result, stated_head(writer))
        remote.commit(connection, head=self._sent.head.seq, last_erasure=bookkeeping.last_erasure(writer))
        self._sent.is_confirmed = True

    def _find_out(self, sent: _Sent[T], deadline: float) -> None:
        """With the lock in hand, the earlier transaction has ended one way or the other, and the log says which."""
        remote = self._follower.remote
        while True:
            try:
                with self._follower.database.connection() as connection:
                    start = remote.lock(connection, deadline, sent.head.seq).record_start
                    if sent.head.seq and records.stated_hash(start or b"") != sent.head.hash:
                        self._sent = None
                    else:
                        remote.commit(connection)
                    return
            except EventStoreError as error:
                if not isinstance(error, UnavailableError) or time.monotonic() > deadline:
                    raise InDoubtError from error
            time.sleep(_PAUSE_SECONDS)

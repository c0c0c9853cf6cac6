"""Keeping a replica current: catching up before a read, reacting to notifications, and purging after an erasure."""

import logging
import math
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, InvalidStateError
from contextlib import closing, suppress
from functools import partial

from eventstore.admin.purge import purge
from eventstore.errors import EventStoreError, IntegrityError, LockTimeoutError, NewerFormatError, UnavailableError
from eventstore.log import lookups, tombstones
from eventstore.log.copy import chunks_of
from eventstore.log.log import Log
from eventstore.log.scan import EventAndRecord
from eventstore.postgres import replica
from eventstore.postgres.clock_check import DatabaseClock, elapsed_us
from eventstore.postgres.connection import Connection
from eventstore.postgres.listener import Listener
from eventstore.postgres.log_table import LogState, LogTable, NumberedRecord, all_rows
from eventstore.storage.kv import BulkTarget, T
from eventstore.storage.lmdb import volumes
from eventstore.storage.lmdb.backend import LmdbBackend, open_folder
from eventstore.util import atfork
from eventstore.util.times import format_us, make_clock

_PAUSE_SECONDS = 0.1
_IDLE_CHECK_SECONDS = 30  # in case a notification was lost


class ReplicaSync:
    """Keeps one handle's replica, `folder`, in step with the database.

    `log` is a weak proxy of the handle, used for its secret and its lock timeout.
    """

    def __init__(
        self,
        log: Log,
        folder: LmdbBackend,
        listener: Listener,
        find: Callable[[Connection], LogTable],
        max_lag_seconds: float,
    ) -> None:
        self.folder = folder
        self.database = listener.database
        self.clock = DatabaseClock()
        self.state: LogState | None = None  # the last that was seen
        self._log, self._listener, self._find, self._max_lag_seconds = log, listener, find, max_lag_seconds
        self._remote: LogTable | None = None
        self._confirmed_at = -math.inf  # The replica has all that was acknowledged before then.
        self._stale_at = -math.inf
        self._settled_us = -math.inf  # It also has all events with an earlier time than this.
        self._failure: tuple[float, EventStoreError] | None = None
        self._was_notified = False
        self._purged_erasure = 0
        self._purging: threading.Thread | None
        self.after_fork(in_child=True)
        atfork.register(self)

    @property
    def table(self) -> LogTable:
        self._remote = self._remote or self.run_query(self._find)
        return self._remote

    @property
    def number(self) -> int | None:
        return self._remote.number if self._remote else None

    def run_query(self, query: Callable[[Connection], T], connection: Connection | None = None) -> T:
        """Run a query, on `connection` if one is given.

        A caller that holds a lock must pass its connection: a pooler may have given all the others to clients that are
        waiting for that lock.
        """
        return query(connection) if connection else self.database.read(query, self._log.deadline())

    def refresh(self, *, at_once: bool = False) -> None:
        """Catch up, unless the replica is within the allowed lag. Concurrent callers share one round trip."""
        asked_at = time.monotonic()
        self._subscribe()
        was_rejected = self._failure and isinstance(self._failure[1], IntegrityError | NewerFormatError)
        is_due = at_once or was_rejected or self._confirmed_at < self._stale_at
        if not is_due and asked_at - self._confirmed_at <= self._max_lag_seconds:
            return
        with self._refreshing:
            if self._confirmed_at >= asked_at:
                return
            if self._failure and self._failure[0] >= asked_at and isinstance(self._failure[1], UnavailableError):
                raise UnavailableError(str(self._failure[1]))  # Or each thread would wait for a timeout in turn.
            began, self._was_notified = time.monotonic(), False
            try:
                # With a lag, reads at a past time must work without the database, as other reads do.
                settled_us = self._max_lag_seconds and self.run_query(partial(self.table.settled_time, deadline=None))
                state = self._catch_up()
            except EventStoreError as error:
                if self._max_lag_seconds and not self._failure:  # Reads may still succeed, which would hide this.
                    logging.getLogger("eventstore").warning("The replica cannot be kept current. %s", error)
                if not (was_rejected and isinstance(error, UnavailableError)):
                    self._failure = time.monotonic(), type(error)(str(error))
                raise
            self.confirm(began, state)
            self._settled_us = max(self._settled_us, settled_us or -math.inf)

    def settle(self, time_us: int, deadline: float) -> None:
        """Wait until the database's clock has passed `time_us` and any write in progress has ended, then catch up."""
        while self._settled_us <= time_us:
            now_us = self.database.run(partial(self.table.settled_time, deadline=deadline))
            assert now_us is not None
            last = self.folder.read(lookups.last_event)
            if now_us > time_us or (last and last.time_us >= time_us):
                self.refresh(at_once=True)
                self._settled_us = max(self._settled_us, now_us)
                return
            if (seconds := (time_us - now_us) / 1e6) > deadline - time.monotonic():
                raise LockTimeoutError(
                    f"{format_us(time_us)} is past by this host's clock, but the database's says {format_us(now_us)}, "
                    "so the log may still gain events before that time. Set the clock that is wrong."
                )
            time.sleep(seconds)

    def catch_up_on(self, connection: Connection) -> bool:
        """Catch up while holding the log's lock. Return False instead if the log has been resealed."""
        last = self.folder.read(replica.last_record)
        state = self.table.state(connection, last[0])
        replica.check_continues(self.folder.folder, self.folder.log_id, last, state)
        if self.is_resealed(last, state, connection):
            return False
        self._extend(last[0], state, connection)
        return True

    def confirm(self, moment: float, state: LogState) -> None:
        """Record that the replica was current at the monotonic time `moment`. Start purging it if the database was."""
        self._confirmed_at, self._failure, self.state = max(self._confirmed_at, moment), None, state
        if state.purged_erasure > self._purged_erasure and not (self._purging and self._purging.is_alive()):
            if self.folder.read(tombstones.holds_erased_bytes) or replica.has_stale_volumes(self.folder.folder):
                self._purging = threading.Thread(target=self._purge, name="eventstore purge", daemon=False)
                self._purging.start()
            else:
                self._purged_erasure = state.purged_erasure

    def fetch_events(
        self, after: int, state: LogState, connection: Connection | None = None
    ) -> Iterator[EventAndRecord]:
        """Yield the database's events after a seq, up to the head in `state`, checked and with their records."""

        def fetch(low: int, high: int) -> list[tuple[int, bytes]]:
            return self.run_query(partial(self.table.fetch, after=low, until=high), connection)

        return replica.checked_rows(all_rows(fetch, after, state.head), after, state, self._log.secret)

    def is_resealed(self, last: NumberedRecord, state: LogState, connection: Connection | None = None) -> bool:
        """Return whether the database's log is sealed with another secret than the replica.

        Both the first and the last record must show it: a single record with another seal is damage, which verification
        reports. Seals are never removed, so their loss raises.
        """
        key_id = replica.key_id_of(state.record_start)
        if key_id == replica.key_id_of(last[1]):
            return False
        if key_id != replica.key_id_of(self.run_query(partial(self.table.state, seq=1), connection).record_start):
            return False
        if not key_id:
            raise IntegrityError("The log in the database has lost its seals. Repair it, with the secret.", 1)
        return True

    def mark_stale(self) -> None:
        """Make the next read catch up whatever the allowed lag, since the replica may lack this host's own write."""
        self._stale_at = time.monotonic()

    def changed(self) -> Future[None]:
        self._subscribe()
        self._listener.note_waiter()
        return self._changed

    def on_notify(self, number: str | None) -> None:
        """Handle a notification that the log with this number has changed. None means that any log may have."""
        if number is None or number == str(self.number):
            self._was_notified = True
            self._wake_waiters()

    def poll(self) -> None:
        """Catch up in the background if that is due. The listener's thread calls this regularly."""
        self._wake_waiters()  # This also frees the tasks that have given up waiting.
        pause = 0 if self._was_notified or self._max_lag_seconds else _IDLE_CHECK_SECONDS
        if time.monotonic() - self._confirmed_at >= pause:
            with suppress(ReferenceError):  # The store was dropped unclosed.
                self.refresh(at_once=True)

    def finish_purging(self) -> None:
        if self._purging and self._purging.is_alive():
            self._purging.join()

    def close(self) -> None:
        self._is_subscribed = True  # so that a call in progress does not subscribe again
        self._listener.remove(self)
        self._wake_waiters()
        self.finish_purging()

    def before_fork(self) -> None:
        """Do nothing: the threads continue in the parent."""

    def after_fork(self, *, in_child: bool) -> None:
        if in_child:
            self._refreshing = threading.RLock()
            self._changed = Future[None]()
            self._purging = None
            self._is_subscribed = False

    def _wake_waiters(self) -> None:
        changed, self._changed = self._changed, Future[None]()
        with suppress(InvalidStateError):
            changed.set_result(None)

    def _subscribe(self) -> None:
        if not self._is_subscribed:
            self._is_subscribed = True
            self._listener.add(self)

    def _catch_up(self) -> LogState:
        with suppress(replica.SealChangedError):
            return self._catch_up_once()
        return self._catch_up_once()

    def _catch_up_once(self) -> LogState:
        """Fetch up to the database's head. An erasure that happens during the fetch takes another round."""
        while True:
            last, awaited = self.folder.read(lambda reader: (replica.last_record(reader), replica.awaited_seq(reader)))
            sent_us = elapsed_us()
            state = self.run_query(partial(self.table.state, seq=last[0]))
            self.clock.observe(state.time_us, sent_us)
            replica.check_continues(self.folder.folder, self.folder.log_id, last, state)
            if awaited > state.head:
                raise IntegrityError(
                    f"The database served an event without a body, but lacks event {awaited}, "
                    "which records its erasure or loss."
                )
            if self.is_resealed(last, state):
                self.folder.rewrite(self._fill, self._log.deadline)  # This checks for the head that this host saw.
                continue
            if state.head == last[0]:
                return state
            self._extend(last[0], state)
            if not self.folder.read(replica.awaited_seq):
                return state

    def _extend(self, after: int, state: LogState, connection: Connection | None = None) -> None:
        for chunk in chunks_of(self.fetch_events(after, state, connection)):
            replica.write(self.folder, partial(replica.extend, chunk, state), self._log.deadline())

    def _fill(self, staging: BulkTarget, _: bool) -> None:
        """Load a staging volume up to the database's head."""
        after = staging.read(lookups.last_seq)
        state = self.run_query(partial(self.table.state, seq=after))
        replica.fill(staging, self.fetch_events(after, state), state)

    def _purge(self) -> None:
        """Purge the replica in the background. It uses a handle of its own, since the caller's may be closing."""
        folder = self.folder.folder
        try:
            with volumes.rewrite_lock(folder, 0):
                pass  # Do not wait for another process's purge, since `close` waits for this thread.
            handle = Log(
                lambda owner: open_folder(folder, owner, create=False, readonly=False, deadline=owner.deadline()),
                make_clock(None),
                readonly=False,
            )
            with closing(handle):
                purge(handle, None)
        except LockTimeoutError:
            time.sleep(_PAUSE_SECONDS)  # Another process of this host is purging. A later read checks again.
        except EventStoreError as error:
            self._purged_erasure = self.state.purged_erasure if self.state else 0
            logging.getLogger("eventstore").warning("The replica at %s still holds erased bytes. %s", folder, error)

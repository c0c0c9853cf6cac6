"""Keeping a replica current: catching up before a read, hearing of commits, and purging after an erasure."""

import logging
import math
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, InvalidStateError
from contextlib import closing, suppress
from functools import partial

from eventstore import bookkeeping, forks, lookups
from eventstore.backends import volumes
from eventstore.backends.base import Table
from eventstore.backends.folder import FolderBackend, open_folder
from eventstore.copies.copying import Stored, chunks_of
from eventstore.copies.renewal import purge
from eventstore.errors import EventStoreError, IntegrityError, LockTimeoutError, NewerFormatError, UnavailableError
from eventstore.log import Log
from eventstore.postgres import replica
from eventstore.postgres.connections import Connection
from eventstore.postgres.listening import Listener
from eventstore.postgres.remote import Numbered, Remote, State, all_rows
from eventstore.times import make_clock

_PAUSE_SECONDS = 0.1
_IDLE_CHECK_SECONDS = 30  # in case a notification went astray


class Follower:
    """`state` is the last that was seen. `log` is a weak proxy, and lends its secret and its timeout."""

    def __init__(
        self, log: Log, folder: FolderBackend, listener: Listener, find: Callable[[Connection], Remote], lag: float
    ) -> None:
        self.folder = folder
        self.database = listener.database
        self.state: State | None = None
        self._log, self._listener, self._find, self._max_lag_seconds = log, listener, find, lag
        self._remote: Remote | None = None
        self._confirmed_at = -math.inf  # The replica has all that was acknowledged before then.
        self._needed_at = -math.inf
        self._failure: tuple[float, EventStoreError] | None = None
        self._has_news = False
        self._purged_erasure = 0
        self._purging: threading.Thread | None
        self.after_fork(in_child=True)
        forks.watch(self)

    @property
    def remote(self) -> Remote:
        self._remote = self._remote or self.database.run(self._find)
        return self._remote

    def refresh(self, *, at_once: bool = False) -> None:
        """Catch up, unless the lag allows not to. Threads that ask at the same time share one round trip."""
        asked_at = time.monotonic()
        self._listen()
        is_refused = self._failure and isinstance(self._failure[1], IntegrityError | NewerFormatError)
        is_due = at_once or is_refused or self._confirmed_at < self._needed_at
        if not is_due and asked_at - self._confirmed_at <= self._max_lag_seconds:
            return
        with self._refreshing:
            if self._confirmed_at >= asked_at:
                return
            if self._failure and self._failure[0] >= asked_at and isinstance(self._failure[1], UnavailableError):
                raise UnavailableError(str(self._failure[1]))  # Each would wait for its own timeout.
            began, self._has_news = time.monotonic(), False
            try:
                state = self._catch_up()
            except EventStoreError as error:
                if self._max_lag_seconds and not self._failure:  # Reads may go on, and nobody would know.
                    logging.getLogger("eventstore").warning("The replica cannot be kept current. %s", error)
                if not (is_refused and isinstance(error, UnavailableError)):
                    self._failure = time.monotonic(), type(error)(str(error))
                raise
            self.confirm(began, state)

    def confirm(self, moment: float, state: State) -> None:
        self._confirmed_at, self._failure, self.state = max(self._confirmed_at, moment), None, state
        if state.purged_erasure > self._purged_erasure and not (self._purging and self._purging.is_alive()):
            if self.folder.read(bookkeeping.holds_erased_bytes) or replica.has_leftovers(self.folder.folder):
                self._purging = threading.Thread(target=self._purge, name="eventstore purge", daemon=False)
                self._purging.start()
            else:
                self._purged_erasure = state.purged_erasure

    def arriving(self, after: int, state: State, connection: Connection | None = None) -> Iterator[Stored]:
        def fetch(low: int, high: int) -> list[tuple[int, bytes]]:
            work = partial(self.remote.fetch, after=low, until=high)
            return work(connection) if connection else self.database.run(work)

        return replica.checked(all_rows(fetch, after, state.head), after, state, self._log.secret)

    def is_resealed(self, last: Numbered, state: State) -> bool:
        """One record with another seal is damage, which a check reports. Seals are never taken off."""
        key_id = replica.key_id_of(state.record_start)
        if key_id == replica.key_id_of(last[1]):
            return False
        if key_id != replica.key_id_of(self.database.run(partial(self.remote.state, seq=1)).record_start):
            return False
        if not key_id:
            raise IntegrityError("The log in the database has lost its seals. Repair it, with the secret.", 1)
        return True

    def fall_behind(self) -> None:
        """The replica may lack a write of this host's own, which no lag excuses."""
        self._needed_at = time.monotonic()

    def news(self) -> Future[None]:
        self._listen()
        self._listener.hurry()
        return self._news

    def hear(self, number: str | None) -> None:
        if number is None or (self._remote and number == str(self._remote.number)):
            self._has_news = True
            self._ring()

    def tend(self) -> None:
        self._ring()  # This also lets go of the tasks that have given up waiting.
        pause = 0 if self._has_news or self._max_lag_seconds else _IDLE_CHECK_SECONDS
        if time.monotonic() - self._confirmed_at >= pause:
            with suppress(ReferenceError):  # The store was dropped unclosed.
                self.refresh(at_once=True)

    def finish_purging(self) -> None:
        if self._purging and self._purging.is_alive():
            self._purging.join()

    def close(self) -> None:
        self._is_listening = True  # so that no straggler subscribes again
        self._listener.remove(self)
        self._ring()
        self.finish_purging()

    def before_fork(self) -> None:
        """The threads carry on in the parent."""

    def after_fork(self, *, in_child: bool) -> None:
        if in_child:
            self._refreshing = threading.RLock()
            self._news = Future[None]()
            self._purging = None
            self._is_listening = False

    def _ring(self) -> None:
        news, self._news = self._news, Future[None]()
        with suppress(InvalidStateError):
            news.set_result(None)

    def _listen(self) -> None:
        if not self._is_listening:
            self._is_listening = True
            self._listener.add(self)

    def _catch_up(self) -> State:
        with suppress(replica.OtherSeal):
            return self._catch_up_once()
        return self._catch_up_once()

    def _catch_up_once(self) -> State:
        """An erasure that comes while records are fetched takes another round."""
        while True:
            last, awaited = self.folder.read(lambda reader: (replica.last_record(reader), replica.awaited(reader)))
            state = self.database.run(partial(self.remote.state, seq=last[0]))
            replica.check_continues(self.folder.folder, self.folder.log_id, last, state)
            if awaited > state.head:
                raise IntegrityError(
                    f"The database served an event without a body, and lacks event {awaited}, its account."
                )
            if self.is_resealed(last, state):
                self.folder.renew(self._fill, self._log.deadline)  # It demands the head that this host saw.
                continue
            if state.head == last[0]:
                return state
            for chunk in chunks_of(self.arriving(last[0], state)):
                replica.write(self.folder, partial(replica.extend, chunk, state), self._log.deadline())
            if not self.folder.read(replica.awaited):
                return state

    def _fill(self, fresh: Table, _: bool) -> None:
        """Bring a fresh volume up to the database's head."""
        after = fresh.read(lookups.last_seq)
        state = self.database.run(partial(self.remote.state, seq=after))
        replica.fill(fresh, self.arriving(after, state), state)

    def _purge(self) -> None:
        """It has an opening of its own, so that it can outlast the one that began it."""
        folder = self.folder.folder
        try:
            with volumes.renewing(folder, 0):
                pass  # It does not wait for another process, as `close` would then have to.
            own = Log(
                lambda user: open_folder(folder, user, create=False, readonly=False, deadline=user.deadline()),
                make_clock(None),
                readonly=False,
                lock_timeout_seconds=30,
            )
            with closing(own):
                purge(own, None)
        except LockTimeoutError:
            time.sleep(_PAUSE_SECONDS)  # Another process of this host is at it, and a later read looks again.
        except EventStoreError as error:
            self._purged_erasure = self.state.purged_erasure if self.state else 0
            logging.getLogger("eventstore").warning("The replica at %s still holds erased bytes. %s", folder, error)

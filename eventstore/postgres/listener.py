"""A background thread for each database and process, which receives commit notifications and keeps idle replicas
current.
"""

import atexit
import os
import threading
import time
import weakref
from contextlib import suppress
from typing import Any, Protocol

import psycopg

from eventstore.errors import EventStoreError
from eventstore.postgres.connection import Connection, Database
from eventstore.postgres.log_table import CHANNEL, poll_logs
from eventstore.util import atfork

TICK_SECONDS = 1.0

_POLL_SECONDS = 0.05
_MIN_VERSION_FOR_IDLE_TIMEOUT = 140000

_listeners: "weakref.WeakValueDictionary[tuple[tuple[str, str], ...], Listener]" = weakref.WeakValueDictionary()


class Subscriber(Protocol):
    """An open log that the listener notifies."""

    @property
    def number(self) -> int | None:
        """The log's number in the database, once it is known."""

    def on_notify(self, number: str | None) -> None:
        """Handle a commit to the log with this number. None means that any log may have changed."""

    def poll(self) -> None:
        """Do periodic work. This is called once a tick."""


def listener_for(parameters: dict[str, str]) -> "Listener":
    """Return this process's listener for a database."""
    key = tuple(sorted(parameters.items()))
    with atfork.no_fork:
        return _listeners.get(key) or _listeners.setdefault(key, Listener(Database(parameters)))


class Listener:
    """A database's connection pool, and the thread that listens for its commits on a connection of its own.

    The thread connects only after one tick, or once someone waits for a commit, so a short command never pays for it.
    """

    def __init__(self, database: Database) -> None:
        self.database = database
        self._subscribers: weakref.WeakSet[Subscriber] = weakref.WeakSet()
        self._process = 0

    def add(self, subscriber: Subscriber) -> None:
        """Subscribe, and start the thread unless it runs in this process. A forked child needs its own."""
        with atfork.no_fork:
            self._subscribers.add(subscriber)
            if self._process != os.getpid():
                self._process, self._has_waiters, self._polling = os.getpid(), threading.Event(), threading.Lock()
                threading.Thread(target=self._run, name="eventstore listener", daemon=True).start()

    def remove(self, subscriber: Subscriber) -> None:
        with atfork.no_fork:
            self._subscribers.discard(subscriber)
            if not self._subscribers:
                self.database.close_idle()

    def note_waiter(self) -> None:
        """Signal that someone waits for a commit: connect now and, behind a pooler, poll often."""
        self._has_waiters.set()

    def halt(self) -> None:
        """Stop the thread's periodic work, so that the interpreter does not exit in the middle of its write."""
        if self._process == os.getpid():
            self._polling.acquire(timeout=10 * TICK_SECONDS)

    def _run(self) -> None:
        self._has_waiters.wait(TICK_SECONDS)
        while self._keep_running():
            with suppress(psycopg.Error, EventStoreError), self.database.connect() as connection:
                if connection.is_pooled:
                    self._poll(connection)
                else:
                    self._listen(connection)
                return
            self._notify(None)
            time.sleep(TICK_SECONDS)

    def _listen(self, connection: Connection) -> None:
        if connection.info.server_version >= _MIN_VERSION_FOR_IDLE_TIMEOUT:
            connection.execute("SET idle_session_timeout = 0")
        connection.execute(f"LISTEN {CHANNEL}")
        self._notify(None)
        while self._keep_running():
            for notification in connection.notifies(timeout=TICK_SECONDS):
                self._notify(notification.payload)
            self._poll_subscribers()

    def _poll(self, connection: Connection) -> None:
        """Poll all logs in one query: once a tick, or more often while someone waits for a commit.

        Behind a pooler, LISTEN would stay on whichever server connection ran it, and notify other clients.
        """
        seen: set[tuple[Any, ...]] = set()
        while self._keep_running():
            tick_ends = time.monotonic() + TICK_SECONDS
            while (seconds_left := tick_ends - time.monotonic()) > 0:
                before, seen = (
                    seen,
                    poll_logs(connection, {each.number for each in self._copy_subscribers() if each.number}),
                )
                for number, *_ in seen - before:
                    self._notify(str(number))
                if self._has_waiters.wait(seconds_left):
                    time.sleep(_POLL_SECONDS)
            self._has_waiters.clear()
            self._poll_subscribers()  # This wakes the waiters, which then ask for fast polling again.

    def _keep_running(self) -> bool:
        """Return whether there are subscribers. If not, mark the thread as ended, so that `add` starts a new one."""
        with atfork.no_fork:
            if not self._subscribers:
                self._process = 0
            return bool(self._process)

    def _copy_subscribers(self) -> list[Subscriber]:
        with atfork.no_fork:
            return list(self._subscribers)

    def _notify(self, number: str | None) -> None:
        for subscriber in self._copy_subscribers():
            subscriber.on_notify(number)

    def _poll_subscribers(self) -> None:
        for subscriber in self._copy_subscribers():
            with self._polling, suppress(EventStoreError, OSError):  # The next read meets the same error.
                subscriber.poll()


@atexit.register
def _halt_all() -> None:
    for listener in list(_listeners.values()):
        listener.halt()

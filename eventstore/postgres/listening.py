"""One thread for each database and process, which hears of commits, and looks after the logs that nobody is reading."""

import atexit
import os
import threading
import time
import weakref
from contextlib import suppress
from typing import Protocol

import psycopg

from eventstore import forks
from eventstore.errors import EventStoreError
from eventstore.postgres.connections import Database
from eventstore.postgres.remote import CHANNEL

ROUND_SECONDS = 1.0

_listeners: "weakref.WeakValueDictionary[tuple[tuple[str, str], ...], Listener]" = weakref.WeakValueDictionary()


class Subscriber(Protocol):
    def hear(self, number: str | None) -> None:
        """The log with this number has had a commit. With None, any may have."""

    def tend(self) -> None: ...


def listener_for(parameters: dict[str, str]) -> "Listener":
    key = tuple(sorted(parameters.items()))
    with forks.no_fork:
        return _listeners.get(key) or _listeners.setdefault(key, Listener(Database(parameters)))


class Listener:
    """A command that ends within a round, and follows nothing, never makes this second connection."""

    def __init__(self, database: Database) -> None:
        self.database = database
        self._subscribers: weakref.WeakSet[Subscriber] = weakref.WeakSet()
        self._process = 0

    def add(self, subscriber: Subscriber) -> None:
        """In a forked child, this starts the thread again."""
        with forks.no_fork:
            self._subscribers.add(subscriber)
            if self._process != os.getpid():
                self._process, self._is_wanted, self._tending = os.getpid(), threading.Event(), threading.Lock()
                threading.Thread(target=self._run, name="eventstore listener", daemon=True).start()

    def remove(self, subscriber: Subscriber) -> None:
        with forks.no_fork:
            self._subscribers.discard(subscriber)
            if not self._subscribers:
                self.database.close_idle()

    def hurry(self) -> None:
        self._is_wanted.set()

    def halt(self) -> None:
        """The interpreter must not end in the middle of the thread's write."""
        if self._process == os.getpid():
            self._tending.acquire(timeout=10 * ROUND_SECONDS)

    def _run(self) -> None:
        self._is_wanted.wait(ROUND_SECONDS)
        while self._goes_on():
            with suppress(psycopg.Error, EventStoreError), self.database.connect() as connection:
                connection.execute(f"LISTEN {CHANNEL}")
                self._tell(None)
                while self._goes_on():
                    for notification in connection.notifies(timeout=ROUND_SECONDS):
                        self._tell(notification.payload)
                    self._tend()
                return
            self._tell(None)
            time.sleep(ROUND_SECONDS)

    def _goes_on(self) -> bool:
        with forks.no_fork:
            if not self._subscribers:
                self._process = 0
            return bool(self._process)

    def _all(self) -> list[Subscriber]:
        with forks.no_fork:
            return list(self._subscribers)

    def _tell(self, number: str | None) -> None:
        for subscriber in self._all():
            subscriber.hear(number)

    def _tend(self) -> None:
        for subscriber in self._all():
            with self._tending, suppress(EventStoreError, OSError):  # The next read meets the same error.
                subscriber.tend()


@atexit.register
def _halt_all() -> None:
    for listener in list(_listeners.values()):
        listener.halt()

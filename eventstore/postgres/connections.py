"""Connections to one database, shared by all the logs that a process has open in it, and its errors in our words."""

import os
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import psycopg
from psycopg import errors
from psycopg.pq import TransactionStatus

from eventstore.backends.base import T
from eventstore.errors import (
    EventStoreError,
    IntegrityError,
    InvalidInputError,
    LockTimeoutError,
    StorageError,
    UnavailableError,
)

_MOST_IDLE = 4
_PATIENCE_SECONDS = 15
_DEFAULTS = {
    "fallback_application_name": "eventstore",
    "keepalives_idle": "30",
    "keepalives_interval": "5",
    "keepalives_count": "3",
}
# A standby may be behind, which would break the promise of a read, and look like a rollback.
_DEMANDS = {"target_session_attrs": "primary", "client_encoding": "utf8"}


class Connection(psycopg.Connection[tuple[Any, ...]]):
    """A server that does not answer within `patience_seconds` counts as gone. TCP alone would wait on a frozen one."""

    patience_seconds: float | None = None

    def wait(self, gen: Any, interval: float = 0.1, timeout: float | None = None) -> Any:
        return super().wait(gen, interval, self.patience_seconds if timeout is None else timeout)

    @contextmanager
    def waiting_longer(self, seconds: float | None) -> Iterator[None]:
        """None is for as long as it takes."""
        usual = self.patience_seconds
        self.patience_seconds = None if usual is None or seconds is None else usual + seconds
        try:
            yield
        finally:
            self.patience_seconds = usual


class ConnectionLostError(UnavailableError):
    """A connection that had worked has ended. Another may well succeed."""


class Database:
    def __init__(self, parameters: dict[str, str]) -> None:
        timeout = {"connect_timeout": os.environ.get("PGCONNECT_TIMEOUT") or _PATIENCE_SECONDS}
        self._parameters: dict[str, Any] = _DEFAULTS | timeout | parameters | _DEMANDS
        self._idle: dict[int, list[Connection]] = {}  # by process: a forked child must neither use nor close these
        weakref.finalize(self, _close_all, self._idle)

    def connect(self) -> Connection:
        connection = None
        try:
            connection = Connection.connect(autocommit=True, **self._parameters)
            seconds = float(self._parameters["connect_timeout"])
            connection.patience_seconds = seconds if seconds > 0 else None
            # With an older snapshot, a read that has waited for a purge would find the fresh table empty.
            connection.execute("SET default_transaction_isolation = 'read committed'")
        except (psycopg.Error, UnicodeError) as error:
            if connection:
                connection.close()
            cause = " ".join(str(error).split()).removeprefix("connection failed: ")
            if isinstance(error, psycopg.ProgrammingError | UnicodeError):
                raise InvalidInputError(f"A setting of the connection is wrong: {cause}") from None
            raise UnavailableError(f"The database cannot be reached, so nothing was read or written: {cause}") from None
        return connection

    @contextmanager
    def connection(self) -> Iterator[Connection]:
        """Lend a connection. A transaction that is left open on it is rolled back."""
        idle = self._idle.setdefault(os.getpid(), [])
        try:
            connection = idle.pop()
        except IndexError:
            connection = self.connect()
        try:
            yield connection
        except psycopg.Error as error:
            refusal = _translate(error, connection)
            if isinstance(refusal, UnavailableError):
                connection.close()
                self.close_idle()  # They went the same way.
            raise refusal from None
        finally:
            try:
                if connection.pgconn.transaction_status in (TransactionStatus.INTRANS, TransactionStatus.INERROR):
                    with suppress(psycopg.Error):
                        connection.rollback()
            finally:
                is_fit = connection.pgconn.transaction_status == TransactionStatus.IDLE and len(idle) < _MOST_IDLE
                idle.append(connection) if is_fit else connection.close()

    def run(self, work: Callable[[Connection], T]) -> T:
        """For work that may be repeated: a kept connection shows only in use that the server has restarted."""
        with suppress(ConnectionLostError), self.connection() as connection:
            return work(connection)
        with self.connection() as connection:
            return work(connection)

    def close_idle(self) -> None:
        _close_all(self._idle)


def _close_all(idle: dict[int, list[Connection]]) -> None:
    with suppress(IndexError):
        while True:
            idle.get(os.getpid(), []).pop().close()


def _translate(error: psycopg.Error, connection: Connection) -> EventStoreError:
    """Only the first line of a server's message is passed on. Its details may quote a record."""
    cause = (error.diag.message_primary or str(error)).partition("\n")[0].rstrip(".")
    if connection.closed:
        return ConnectionLostError(f"The connection to the database was lost, so nothing was read or written: {cause}.")
    if error.sqlstate is None and isinstance(error, psycopg.OperationalError):
        return UnavailableError("The database does not answer, so nothing was read or written.")
    if isinstance(error, errors.LockNotAvailable):
        return LockTimeoutError(
            "Timed out waiting for a lock in the database, which another host's write or a long query holds."
        )
    if isinstance(error, errors.UndefinedTable | errors.DataCorrupted | errors.IndexCorrupted):
        return IntegrityError(f"The log's tables in the database are missing or damaged: {cause}.")
    return StorageError(f"The database refused: {cause}.")

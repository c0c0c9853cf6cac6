"""A pool of connections to one database, shared by all of a process's logs in it, and the translation of its errors."""

import os
import re
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import psycopg
from psycopg import errors
from psycopg.pq import TransactionStatus

from eventstore.errors import (
    EventStoreError,
    IntegrityError,
    InvalidInputError,
    LockTimeoutError,
    StorageError,
    UnavailableError,
)
from eventstore.storage.kv import T

READ_WAIT_MS = 1000  # A blocked read retries after this long, so that a busy server is not taken for a frozen one.

_MAX_IDLE_CONNECTIONS = 4
_RUNS_BEFORE_PREPARING = 5
_RESPONSE_TIMEOUT_SECONDS = 15
_DEFAULTS = {
    "fallback_application_name": "eventstore",
    "keepalives_idle": "30",
    "keepalives_interval": "5",
    "keepalives_count": "3",
}
# A standby may be behind, so a read could miss an acknowledged write, and it would look like a rollback.
_REQUIRED = {"target_session_attrs": "primary", "client_encoding": "utf8"}
_PASSWORD_ERROR = re.compile("(password|SASL) authentication failed|no password supplied")


class Connection(psycopg.Connection[tuple[Any, ...]]):
    """A connection with a response timeout. TCP alone would wait for ever on a frozen server."""

    response_timeout_seconds: float | None = None
    is_pooled = True

    def set_up_session(self) -> None:
        """Speed up reads with prepared statements and session settings, unless the connection goes through a pooler.

        Behind a pooler, each transaction may get another session. A pooler is recognised by the process id, which it
        makes up.
        """
        cursor = self.execute(f"""
            SELECT set_config('default_transaction_isolation', 'read committed', false),
                set_config('statement_timeout', '0', false), set_config('lock_timeout', '{READ_WAIT_MS}', false)
            WHERE pg_backend_pid() = {self.info.backend_pid}
        """)
        if cursor.fetchall():
            self.is_pooled, self.prepare_threshold = False, _RUNS_BEFORE_PREPARING

    def wait(self, gen: Any, interval: float = 0.1, timeout: float | None = None) -> Any:
        return super().wait(gen, interval, self.response_timeout_seconds if timeout is None else timeout)

    @contextmanager
    def extended_timeout(self, seconds: float | None) -> Iterator[None]:
        """Extend the response timeout by `seconds` for a block. None disables it."""
        usual = self.response_timeout_seconds
        self.response_timeout_seconds = None if usual is None or seconds is None else usual + seconds
        try:
            yield
        finally:
            self.response_timeout_seconds = usual


class ConnectionLostError(UnavailableError):
    """A working connection was lost. A new one may succeed."""


class Database:
    """The connection pool for one database."""

    def __init__(self, parameters: dict[str, str]) -> None:
        timeout = {"connect_timeout": os.environ.get("PGCONNECT_TIMEOUT") or _RESPONSE_TIMEOUT_SECONDS}
        self._parameters: dict[str, Any] = _DEFAULTS | timeout | parameters | _REQUIRED
        self._idle: dict[int, list[Connection]] = {}  # by process: a forked child must neither use nor close these
        weakref.finalize(self, _close_all, self._idle)

    def connect(self) -> Connection:
        connection = None
        try:
            connection = Connection.connect(autocommit=True, prepare_threshold=None, **self._parameters)
            seconds = float(self._parameters["connect_timeout"])
            connection.response_timeout_seconds = seconds if seconds > 0 else None
            connection.set_up_session()
        except (psycopg.Error, UnicodeError) as error:
            if connection:
                connection.close()
            raise _connect_error(error) from None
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
            translated = _translate(error, connection)
            if isinstance(translated, UnavailableError):
                connection.close()
                self.close_idle()  # They are probably broken too.
            raise translated from None
        finally:
            try:
                if connection.pgconn.transaction_status in (TransactionStatus.INTRANS, TransactionStatus.INERROR):
                    with suppress(psycopg.Error):
                        connection.rollback()
            finally:
                is_reusable = (
                    connection.pgconn.transaction_status == TransactionStatus.IDLE and len(idle) < _MAX_IDLE_CONNECTIONS
                )
                if is_reusable:
                    idle.append(connection)
                else:
                    connection.close()

    def run(self, work: Callable[[Connection], T]) -> T:
        """Run `work` on a connection, and once more if that is lost, so `work` must be safe to repeat.

        An idle connection shows only when it is used that the server has restarted.
        """
        with suppress(ConnectionLostError), self.connection() as connection:
            return work(connection)
        with self.connection() as connection:
            return work(connection)

    def read(self, work: Callable[[Connection], T], deadline: float) -> T:
        """Like `run`, but retry until the deadline while a table is locked."""
        while True:
            try:
                return self.run(work)
            except LockTimeoutError:
                if time.monotonic() >= deadline:
                    raise

    def close_idle(self) -> None:
        _close_all(self._idle)


def refuse_standby(is_in_recovery: bool) -> None:
    """Raise if a query ran on a standby.

    libpq refuses a standby when it connects, but cannot see where a pooler sends each transaction.
    """
    if is_in_recovery:
        raise UnavailableError("The connection leads to a standby and not the primary, so nothing was read or written.")


def _connect_error(error: psycopg.Error | UnicodeError) -> EventStoreError:
    """Translate a failure to connect. libpq gives only a text for it, in which FATAL means that a server answered."""
    cause = " ".join(str(error).split()).removeprefix("connection failed: ")
    if isinstance(error, psycopg.ProgrammingError | UnicodeError) or "unsupported startup parameter" in cause:
        return InvalidInputError(f"A setting of the connection is wrong: {cause}")
    if _PASSWORD_ERROR.search(cause):
        problem = "The password or the user's name is wrong or missing"
    else:
        problem = "The database refused the connection" if "FATAL:" in cause else "The database cannot be reached"
    return UnavailableError(f"{problem}, so nothing was read or written: {cause}")


def _close_all(idle: dict[int, list[Connection]]) -> None:
    with suppress(IndexError):
        while True:
            idle.get(os.getpid(), []).pop().close()


def _translate(error: psycopg.Error, connection: Connection) -> EventStoreError:
    """Translate a psycopg error. Only the message's first line is kept, since its details may quote a record."""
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

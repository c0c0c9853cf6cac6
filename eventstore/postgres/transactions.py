"""Starting transactions with the right timeouts, isolation and durability.

Each one sets its own, for two reasons. Behind a pooler, a session's settings would reach other clients and
miss our next transaction. And the defaults of a role or a database must not weaken a commit or cut a wait short.
Only a read on a direct connection uses the session's settings, from `Connection.set_up_session`.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from psycopg import errors
from psycopg.pq import TransactionStatus

from eventstore.postgres.connection import READ_WAIT_MS, Connection

IDLE_SECONDS = 20  # A host that freezes or is cut off loses its locks after this long.

_GRACE_SECONDS = 0.5
_MAX_TIMEOUT_MS = 2**31 - 1
_MIN_VERSION_FOR_TRANSACTION_TIMEOUT = 170000


def begin(connection: Connection) -> str:
    """Return the statements that start a write. Only remote_apply is stronger than a synchronous_commit of on."""
    return f"""
        BEGIN;
        {_settings(connection, 0)}
        SELECT set_config('synchronous_commit',
            CASE current_setting('synchronous_commit') WHEN 'remote_apply' THEN 'remote_apply' ELSE 'on' END, true);
    """


def select(connection: Connection, query: str, *numbers: int) -> list[tuple[Any, ...]]:
    """Run a query in one round trip: in the connection's transaction, or else in one of its own."""
    if _is_ready_to_read(connection):
        return connection.execute(query, numbers).fetchall()
    return connection.execute(f"{_settings(connection, READ_WAIT_MS)} {query % numbers}").set_result(-1).fetchall()


@contextmanager
def reading(connection: Connection) -> Iterator[None]:
    """Open a read transaction, for queries with parameters or binary results, which cannot share a message with SET."""
    if _is_ready_to_read(connection):
        yield
        return
    connection.execute(f"BEGIN; {_settings(connection, READ_WAIT_MS)}")
    yield
    connection.execute("COMMIT")


def wait_for_locks(
    connection: Connection, deadline: float, statements: str, *, first: str = ""
) -> list[tuple[Any, ...]]:
    """Run statements that may wait for locks until the deadline, and return the rows of the last one.

    `lock_timeout` restarts whenever a lock changes hands, so `statement_timeout` bounds the whole wait.
    """
    seconds = max(0.001, deadline - time.monotonic())
    try:
        with connection.extended_timeout(seconds):
            cursor = connection.execute(f"""
                {first or ("" if _is_open(connection) else _settings(connection, 0))}
                SET LOCAL lock_timeout = {_milliseconds(seconds)};
                SET LOCAL statement_timeout = {_milliseconds(seconds + _GRACE_SECONDS)};
                {statements};
                SET LOCAL statement_timeout = 0
            """)
    except errors.QueryCanceled:
        if time.monotonic() < deadline:
            raise
        raise errors.LockNotAvailable from None
    return cursor.set_result(-2).fetchall()


def _settings(connection: Connection, lock_timeout_ms: int) -> str:
    """Return the statements that configure a transaction.

    It must be READ COMMITTED: with stricter isolation, a read that has waited for a purge would find the new table
    empty.
    """
    has_transaction_timeout = connection.info.server_version >= _MIN_VERSION_FOR_TRANSACTION_TIMEOUT
    return f"""
        SET LOCAL statement_timeout = 0;
        SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
        SET LOCAL lock_timeout = {lock_timeout_ms};
        SET LOCAL idle_in_transaction_session_timeout = {_milliseconds(IDLE_SECONDS)};
        {"SET LOCAL transaction_timeout = 0;" if has_transaction_timeout else ""}
    """


def _is_ready_to_read(connection: Connection) -> bool:
    return not connection.is_pooled or _is_open(connection)


def _is_open(connection: Connection) -> bool:
    return connection.pgconn.transaction_status != TransactionStatus.IDLE


def _milliseconds(seconds: float) -> int:
    return min(round(1000 * seconds), _MAX_TIMEOUT_MS)

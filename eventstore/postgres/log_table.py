"""The SQL for one log: its table of records, and its row in `logs`, which is the writer lock of all hosts.

Records are sent by COPY, and never in a statement's text or parameters, which a server may log.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import msgspec
import psycopg
from psycopg import sql

from eventstore.errors import InDoubtError, IntegrityError
from eventstore.postgres import schema, table_settings, transactions
from eventstore.postgres.connection import Connection, refuse_standby

CHANNEL = "eventstore"

NumberedRecord = tuple[int, bytes]  # a seq, and its record

_ROWS_PER_FETCH = 8192
_BYTES_PER_FETCH = 16 * 1024 * 1024
_RECORD_START_BYTES = 1 + 255 + 32  # enough for any seal and the hash
_NOW_US = "(extract(epoch FROM {}) * 1000000)::bigint"


class LogState(msgspec.Struct, frozen=True):
    """A log's row in `logs`, as one query saw it.

    `record_start` is the beginning of the record that was asked for, if it exists. `time_us` is the database's clock.
    """

    format: int
    log_id: str
    role: str
    head: int
    last_erasure: int
    purged_erasure: int
    time_us: int
    record_start: bytes | None


class LogTable:
    """The queries on the log with a given number."""

    def __init__(self, number: int) -> None:
        self.number = number
        self._name, self._fresh_name = f"records_{number}", f"fresh_{number}"
        self._table = f"eventstore.{self._name}"
        self._write_lock = f"{schema.LOCK_SPACE}, {-number}"
        self._state = f"""
            SELECT pg_is_in_recovery(), (SELECT max(version) FROM eventstore.version), format, log_id, role, head,
                last_erasure, purged_erasure, {_NOW_US.format("clock_timestamp()")},
                (SELECT substring(record FOR {_RECORD_START_BYTES}) FROM {self._table} WHERE seq = %s)
            FROM eventstore.logs WHERE number = {number}
        """

    def state(self, connection: Connection, seq: int) -> LogState:
        """Return the log's state, with the beginning of the record `seq`."""
        return _state_of(transactions.select(connection, self._state, seq))

    def lock(self, connection: Connection, deadline: float, seq: int, *, begin: bool = True) -> LogState:
        """Become the only writer until the transaction ends, and return the state as the last one left it.

        A transaction that begins here may add events. So before it reads the clock, it takes an advisory lock too,
        which a role that may only read can wait for.
        """
        statements = f"""
            SELECT FROM eventstore.logs WHERE number = {self.number} FOR NO KEY UPDATE;
            {f"SELECT pg_advisory_xact_lock({self._write_lock});" if begin else ""}
            {self._state % seq}
        """
        first = transactions.begin(connection) if begin else ""
        return _state_of(transactions.wait_for_locks(connection, deadline, statements, first=first))

    def settled_time(self, connection: Connection, deadline: float | None) -> int | None:
        """Return a time of the database's clock such that every write with an earlier time has ended.

        It waits for a write in progress until the deadline. Without one, it returns None instead.
        """
        query = f"SELECT pg_is_in_recovery(), {_NOW_US.format('statement_timestamp()')}"
        if deadline is None:
            query += f" WHERE pg_try_advisory_xact_lock_shared({self._write_lock})"
            rows = transactions.select(connection, query)
        else:
            query += f" FROM pg_advisory_xact_lock_shared({self._write_lock})"
            rows = transactions.wait_for_locks(connection, deadline, query)
        for is_in_recovery, time_us in rows:
            refuse_standby(is_in_recovery)
            return int(time_us)
        return None

    def fetch(self, connection: Connection, after: int, until: int) -> list[NumberedRecord]:
        """Return the first records of a range, limited in number and in bytes."""
        query = f"""
            SELECT seq, record FROM (
                SELECT seq, record, sum(length(record)) OVER (ORDER BY seq) - length(record) AS bytes_before
                FROM (
                    SELECT * FROM {self._table} WHERE seq > %s AND seq <= %s ORDER BY seq LIMIT {_ROWS_PER_FETCH}
                ) first
            ) sized WHERE bytes_before < {_BYTES_PER_FETCH} ORDER BY seq
        """
        with transactions.reading(connection):
            rows: list[Any] = connection.execute(query, [after, until], binary=True).fetchall()
        return rows

    def insert(self, connection: Connection, rows: Iterable[NumberedRecord], table: str | None = None) -> None:
        with connection.cursor().copy(f"COPY {table or self._table} FROM STDIN (FORMAT binary)") as copy:
            copy.set_types(["int8", "bytea"])
            for row in rows:
                copy.write_row(row)

    def delete(self, connection: Connection, seqs: list[int]) -> None:
        with connection.extended_timeout(None):
            connection.execute(f"DELETE FROM {self._table} WHERE seq = ANY(%b::bigint[])", [seqs])

    def replace(self, connection: Connection, seqs: list[int], rows: Iterable[NumberedRecord]) -> None:
        """Write the rows with these seqs, in place of any that are there.

        They are deleted and inserted, which needs no UPDATE privilege. But if a foreign key refers to the table, a
        delete would fail, or cascade to the other table's rows, so they are updated if that is possible.
        """
        with connection.extended_timeout(None):
            if not table_settings.should_update_in_place(connection, self._name):
                self.delete(connection, seqs)
                self.insert(connection, rows)
                return
            connection.execute("CREATE TEMPORARY TABLE replacements (seq bigint, record bytea) ON COMMIT DROP")
            self.insert(connection, rows, "pg_temp.replacements")
            table_settings.merge_rows(connection, self._table, "pg_temp.replacements")

    def commit(self, connection: Connection, **columns: int | str) -> None:
        """Set columns of the log's row, commit, and notify listeners.

        It always writes the row, and so also waits until a synchronous standby has everything earlier. The notification
        follows the commit: inside it, NOTIFY would serialise the commits of all logs on the server.
        """
        settings = (f"{name} = {sql.quote(value)}" for name, value in columns.items())
        connection.execute(f"""
            UPDATE eventstore.logs SET {", ".join(settings) or "head = head"} WHERE number = {self.number};
            COMMIT;
            NOTIFY {CHANNEL}, '{self.number}'
        """)

    def commit_or_doubt(self, connection: Connection, what: str, **columns: int | str) -> None:
        """Like `commit`, but raise InDoubtError if it fails. `what` names the operation in the message."""
        try:
            self.commit(connection, **columns)
        except psycopg.Error:
            raise InDoubtError(
                f"The database went away during the commit, so {what} either took effect whole or not at all."
            ) from None

    def highest_seq(self, connection: Connection) -> int:
        [(seq,)] = connection.execute(f"SELECT coalesce(max(seq), 0) FROM {self._table}")
        return int(seq)

    def begin_fresh_table(self, connection: Connection) -> str:
        """Create the empty table that a purge or a seal fills, and return its qualified name."""
        table_settings.create_fresh(connection, self._name, self._fresh_name)
        return f"eventstore.{self._fresh_name}"

    def copy_into(self, connection: Connection, table: str, after: int, until: int) -> None:
        query = f"INSERT INTO {table} SELECT * FROM {self._table} WHERE seq > {after} AND seq <= {until} ORDER BY seq"
        connection.execute(query)

    def switch_to_fresh_table(self, connection: Connection) -> None:
        table_settings.replace(connection, self._name, self._fresh_name)


def poll_logs(connection: Connection, numbers: Iterable[int]) -> set[tuple[Any, ...]]:
    """Return, for each of these logs, its number and the columns that a commit changes."""
    listed = ",".join(map(str, numbers))
    query = f"SELECT number, head, purged_erasure, role FROM eventstore.logs WHERE number = ANY ('{{{listed}}}')"
    return set(transactions.select(connection, query))


def all_rows(fetch: Callable[[int, int], list[NumberedRecord]], after: int, until: int) -> Iterator[NumberedRecord]:
    """Yield the rows of a range, calling `fetch` for one page after another."""
    while after < until and (rows := fetch(after, until)):
        yield from rows
        after = rows[-1][0]


def _state_of(rows: list[tuple[Any, ...]]) -> LogState:
    if not rows:
        raise IntegrityError("The log was removed from the database while it was open.")
    is_in_recovery, schema_version, log_format, log_id, *rest = rows[0]
    refuse_standby(is_in_recovery)
    schema.check_versions(schema_version, log_format)
    return LogState(log_format, log_id.hex, *rest)

"""One log's rows in the database. Its row in `logs` is the writer lock of all hosts.

Records travel by COPY, and never in a statement's text or parameters, which a server may log.
"""

import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import msgspec
import psycopg
from psycopg import sql

from eventstore.errors import InDoubtError, IntegrityError
from eventstore.postgres import schema
from eventstore.postgres.connections import Connection

CHANNEL = "eventstore"
IDLE_SECONDS = 20  # A host that freezes or is cut off loses the lock after so long.

Numbered = tuple[int, bytes]  # a seq, and its record

_ROWS_A_FETCH = 8192
_BYTES_A_FETCH = 16 * 1024 * 1024
_RECORD_START_BYTES = 1 + 255 + 32  # enough for any seal and the hash
_LONGEST_TIMEOUT_MS = 2**31 - 1


class State(msgspec.Struct, frozen=True):
    """`record_start` is the beginning of the record that was asked about, if it is there."""

    log_id: str
    role: str
    head: int
    last_erasure: int
    purged_erasure: int
    record_start: bytes | None


class Remote:
    def __init__(self, number: int) -> None:
        self.number = number
        self._name = f"records_{number}"
        self._table = f"eventstore.{self._name}"
        self._state = f"""
            SELECT (SELECT max(version) FROM eventstore.version), format, log_id, role, head, last_erasure,
                purged_erasure, (SELECT substring(record FOR {_RECORD_START_BYTES}) FROM {self._table} WHERE seq = %s)
            FROM eventstore.logs WHERE number = {number}
        """

    def state(self, connection: Connection, seq: int) -> State:
        return _state_of(connection.execute(self._state, [seq], binary=True).fetchone())

    def lock(self, connection: Connection, deadline: float, seq: int, *, begin: bool = True) -> State:
        """Become the only writer until the transaction ends, and return the state as the last one left it."""
        seconds = max(0.001, deadline - time.monotonic())
        with connection.waiting_longer(seconds):
            cursor = connection.execute(f"""
                {schema.BEGIN if begin else ""}
                SET LOCAL lock_timeout = {min(round(1000 * seconds), _LONGEST_TIMEOUT_MS)};
                SET LOCAL idle_in_transaction_session_timeout = {round(1000 * IDLE_SECONDS)};
                SELECT FROM eventstore.logs WHERE number = {self.number} FOR NO KEY UPDATE;
                {self._state % seq}
            """)
        return _state_of(cursor.set_result(-1).fetchone())

    def fetch(self, connection: Connection, after: int, until: int) -> list[Numbered]:
        """Return the first records of a range: up to a number of rows, and of bytes."""
        query = f"""
            SELECT seq, record FROM (
                SELECT seq, record, sum(length(record)) OVER (ORDER BY seq) - length(record) AS bytes_before
                FROM (SELECT * FROM {self._table} WHERE seq > %s AND seq <= %s ORDER BY seq LIMIT {_ROWS_A_FETCH}) first
            ) sized WHERE bytes_before < {_BYTES_A_FETCH} ORDER BY seq
        """
        rows: list[Any] = connection.execute(query, [after, until], binary=True).fetchall()
        return rows

    def insert(self, connection: Connection, rows: Iterable[Numbered], table: str | None = None) -> None:
        with connection.cursor().copy(f"COPY {table or self._table} FROM STDIN (FORMAT binary)") as copy:
            copy.set_types(["int8", "bytea"])
            for row in rows:
                copy.write_row(row)

    def delete(self, connection: Connection, seqs: list[int]) -> None:
        with connection.waiting_longer(None):
            connection.execute(f"DELETE FROM {self._table} WHERE seq = ANY(%b::bigint[])", [seqs])

    def commit(self, connection: Connection, **columns: int | str) -> None:
        """It always writes, and so waits until a synchronous standby has all that came before, too.

        The notification follows the commit. Inside it, it would make all logs' commits in the server take turns.
        """
        settings = (f"{name} = {sql.quote(value)}" for name, value in columns.items())
        connection.execute(f"""
            UPDATE eventstore.logs SET {", ".join(settings) or "head = head"} WHERE number = {self.number};
            COMMIT;
            NOTIFY {CHANNEL}, '{self.number}'
        """)

    def commit_or_doubt(self, connection: Connection, what: str, **columns: int | str) -> None:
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
        """Unlike VACUUM, a new table keeps no dead row, whatever else runs in the database."""
        schema.create_records_table(connection, f"fresh_{self.number}")
        return f"eventstore.fresh_{self.number}"

    def copy_into(self, connection: Connection, table: str, after: int, until: int) -> None:
        query = f"INSERT INTO {table} SELECT * FROM {self._table} WHERE seq > {after} AND seq <= {until} ORDER BY seq"
        connection.execute(query)

    def switch_to(self, connection: Connection, table: str) -> None:
        """The new table gets the old one's owner and grants. Readers queue behind this, so it waits briefly."""
        statements = connection.execute(
            """
            SELECT format('GRANT %%s ON %%s TO %%s', privilege_type, %(new)s::text,
                CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END)
            FROM pg_class, aclexplode(relacl) WHERE oid = %(old)s::regclass
            UNION ALL
            SELECT format('ALTER TABLE %%s OWNER TO %%s', %(new)s::text, relowner::regrole)
            FROM pg_class WHERE oid = %(old)s::regclass
            """,
            {"old": self._table, "new": table},
        ).fetchall()
        connection.execute(f"""
            {"; ".join(statement for (statement,) in statements)};
            SET LOCAL lock_timeout = '5s';
            DROP TABLE {self._table};
            ALTER INDEX {table}_seq RENAME TO {self._name}_seq;
            ALTER TABLE {table} RENAME TO {self._name}
        """)


def all_rows(fetch: Callable[[int, int], list[Numbered]], after: int, until: int) -> Iterator[Numbered]:
    while after < until and (rows := fetch(after, until)):
        yield from rows
        after = rows[-1][0]


def _state_of(row: tuple[Any, ...] | None) -> State:
    if row is None:
        raise IntegrityError("The log was removed from the database while it was open.")
    schema.check_versions(*row[:2])
    return State(row[2].hex, *row[3:])

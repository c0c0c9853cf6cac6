"""The schema `eventstore`, and the logs in it. docs/format.md describes both."""

import uuid

from eventstore.errors import NewerFormatError
from eventstore.format.records import FIRST_FORMAT, NEWEST_FORMAT
from eventstore.postgres import transactions
from eventstore.postgres.connection import Connection, refuse_standby

VERSION = 1
# "evst": the first key of our advisory locks. The second is 0 to create a log, N to rewrite the table of the log with
# that number, and -N to write to it.
LOCK_SPACE = 0x65767374

_TABLES = f"""
    CREATE TABLE eventstore.version (version integer NOT NULL);
    INSERT INTO eventstore.version VALUES ({VERSION});
    CREATE TABLE eventstore.logs (
        number integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
        name text NOT NULL UNIQUE,
        log_id uuid NOT NULL,
        format integer NOT NULL,
        role text NOT NULL,
        head bigint NOT NULL DEFAULT 0,
        last_erasure bigint NOT NULL DEFAULT 0,
        purged_erasure bigint NOT NULL DEFAULT 0
    ) WITH (fillfactor = 10);
"""


def find_log(connection: Connection, name: str) -> int | None:
    """Return the number of the log with this name, or None."""
    with transactions.reading(connection):
        query = "SELECT number FROM eventstore.logs WHERE name = %s"
        row = connection.execute(query, [name]).fetchone() if _has_tables(connection) else None
    return row[0] if row else None


def create_log(connection: Connection, name: str, log_id: str | None, role: str, deadline: float) -> int:
    """Create a log, and the schema if needed, and return its number. If it exists already, return that one's.

    An advisory lock serialises hosts that start at the same time.
    """
    lock = f"SELECT pg_advisory_xact_lock({LOCK_SPACE}, 0)"
    transactions.wait_for_locks(connection, deadline, lock, first=transactions.begin(connection))
    if not _has_tables(connection):
        # IF NOT EXISTS would need the right to create schemas even where an administrator has made this one.
        if not connection.execute("SELECT 1 FROM pg_namespace WHERE nspname = 'eventstore'").fetchone():
            connection.execute("CREATE SCHEMA eventstore")
        connection.execute(_TABLES)
    if (number := find_log(connection, name)) is None:
        [(number,)] = connection.execute(
            "INSERT INTO eventstore.logs (name, log_id, format, role) VALUES (%s, %s, %s, %s) RETURNING number",
            [name, uuid.UUID(log_id) if log_id else uuid.uuid4(), FIRST_FORMAT, role],
        )
        create_records_table(connection, f"records_{number}")
    connection.execute("COMMIT")
    return int(number)


def create_records_table(connection: Connection, table: str, *, is_logged: bool = True) -> None:
    """Create a table for records, without planner statistics: those would keep samples that no erasure reaches."""
    connection.execute(f"""
        CREATE {"" if is_logged else "UNLOGGED"} TABLE eventstore.{table}
            (seq bigint CONSTRAINT {table}_seq PRIMARY KEY, record bytea NOT NULL);
        ALTER TABLE eventstore.{table} ALTER record SET STATISTICS 0
    """)


def check_versions(schema: int | None, log_format: int = FIRST_FORMAT) -> None:
    """Raise NewerFormatError if the schema or the log's format is newer than this release."""
    for what, found, known in ("schema", schema or 0, VERSION), ("log's format", log_format, NEWEST_FORMAT):
        if found > known:
            raise NewerFormatError(
                f"The {what} in the database has version {found}, and this release knows up to version {known}. "
                "Upgrade eventstore-memory to open it."
            )


def _has_tables(connection: Connection) -> bool:
    table = "SELECT FROM pg_tables WHERE schemaname = 'eventstore' AND tablename = 'version'"
    [(is_in_recovery, exists)] = transactions.select(connection, f"SELECT pg_is_in_recovery(), EXISTS ({table})")
    refuse_standby(is_in_recovery)
    if not exists:
        return False
    [(version,)] = transactions.select(connection, "SELECT max(version) FROM eventstore.version")
    check_versions(version)
    return True

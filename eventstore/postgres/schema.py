"""The schema `eventstore`, and the logs in it. docs/format.md describes both."""

import uuid

from eventstore.backends.manifest import FORMAT_VERSION
from eventstore.errors import NewerFormatError
from eventstore.postgres.connections import Connection

VERSION = 1
LOCK_SPACE = 0x65767374  # "evst": the first key of our advisory locks. The second is 0, or a log's number.
BEGIN = """
    BEGIN;
    SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off';
"""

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
    """Return the log's number."""
    if not _has_tables(connection):
        return None
    row = connection.execute("SELECT number FROM eventstore.logs WHERE name = %s", [name]).fetchone()
    return row[0] if row else None


def create_log(connection: Connection, name: str, log_id: str | None, role: str) -> int:
    """Return the number of the log with this name, whoever has made it. Hosts that start at once take turns."""
    connection.execute(f"{BEGIN} SELECT pg_advisory_xact_lock({LOCK_SPACE}, 0)")
    if not _has_tables(connection):
        # IF NOT EXISTS would need the right to create schemas even where an administrator has made this one.
        if not connection.execute("SELECT 1 FROM pg_namespace WHERE nspname = 'eventstore'").fetchone():
            connection.execute("CREATE SCHEMA eventstore")
        connection.execute(_TABLES)
    if (number := find_log(connection, name)) is None:
        [(number,)] = connection.execute(
            "INSERT INTO eventstore.logs (name, log_id, format, role) VALUES (%s, %s, %s, %s) RETURNING number",
            [name, uuid.UUID(log_id) if log_id else uuid.uuid4(), FORMAT_VERSION, role],
        )
        create_records_table(connection, f"records_{number}")
    connection.execute("COMMIT")
    return int(number)


def create_records_table(connection: Connection, table: str) -> None:
    """The planner's statistics would keep samples of the records, where no erasure reaches them."""
    connection.execute(f"""
        CREATE TABLE eventstore.{table} (seq bigint CONSTRAINT {table}_seq PRIMARY KEY, record bytea NOT NULL);
        ALTER TABLE eventstore.{table} ALTER record SET STATISTICS 0
    """)


def check_versions(schema: int | None, log_format: int = FORMAT_VERSION) -> None:
    for what, found, known in ("schema", schema or 0, VERSION), ("log's format", log_format, FORMAT_VERSION):
        if found > known:
            raise NewerFormatError(
                f"The {what} in the database has version {found}, and this release knows up to version {known}. "
                "Upgrade eventstore-memory to open it."
            )


def _has_tables(connection: Connection) -> bool:
    query = "SELECT 1 FROM pg_tables WHERE schemaname = 'eventstore' AND tablename = 'version'"
    if not connection.execute(query).fetchone():
        return False
    [(version,)] = connection.execute("SELECT max(version) FROM eventstore.version")
    check_versions(version)
    return True

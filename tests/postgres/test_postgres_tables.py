"""A purge or a seal replaces a table's rows, and keeps all that an administrator has given the table."""

import subprocess

import psycopg
import pytest

from eventstore import Memory, StorageError, check_health
from servers import find_programs, running_server
from support import SECRET, files_holding, wait_until

TABLE = "eventstore.records_1"
NEEDLE = "a-private-needle"

FOREIGN_KEY = "CREATE TABLE notes (seq bigint REFERENCES {table})"

# The fresh table can be given these, and then takes the old one's place.
COPIED = [
    "SELECT",
    "ALTER DEFAULT PRIVILEGES IN SCHEMA eventstore GRANT ALL ON TABLES TO {role}, PUBLIC",
    "GRANT SELECT ON {table} TO {role} WITH GRANT OPTION; GRANT INSERT ON {table} TO PUBLIC",
    "ALTER TABLE {table} OWNER TO {role}; REVOKE UPDATE ON {table} FROM {role}",
]
KEPT_IN_PLACE = [
    "GRANT SELECT (seq) ON {table} TO {role}",
    "GRANT SELECT ON {table} TO {role} WITH GRANT OPTION; SET ROLE {role}; GRANT SELECT ON {table} TO PUBLIC",
    "ALTER TABLE {table} ENABLE ROW LEVEL SECURITY",
    "CREATE POLICY early ON {table} TO {role} USING (seq < 3)",
    "CREATE PUBLICATION some_rows FOR TABLE {table} WHERE (seq > 1)",
    "ALTER TABLE {table} REPLICA IDENTITY FULL",
    "ALTER TABLE {table} SET (toast.autovacuum_enabled = off)",
    "ALTER TABLE {table} ALTER record SET STORAGE EXTERNAL",
    "COMMENT ON COLUMN {table}.seq IS 'from 1'",
    "CREATE INDEX by_length ON {table} (length(record))",
    "CREATE VIEW sizes AS SELECT seq, length(record) FROM {table}",
    """CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE ''no''; END';
    CREATE TRIGGER keep BEFORE TRUNCATE ON {table} EXECUTE FUNCTION refuse();
    ALTER TABLE {table} ENABLE ALWAYS TRIGGER keep""",
    "CREATE RULE no_inserts AS ON INSERT TO {table} DO INSTEAD NOTHING",
    FOREIGN_KEY,
    FOREIGN_KEY + "; ALTER TABLE {table} ALTER record SET STORAGE EXTERNAL, ALTER record SET COMPRESSION pglz",
    FOREIGN_KEY + "; CREATE INDEX by_length ON {table} (length(record))",
    FOREIGN_KEY + "; CREATE PUBLICATION copies FOR TABLE {table} (seq, record)",
]


@pytest.fixture
def database(postgres, log_name):
    postgres.sql(f'CREATE DATABASE "{log_name}"')
    return f"{postgres.conninfo.rpartition('/')[0]}/{log_name}"


def sql(database, statement):
    with psycopg.connect(database, autocommit=True) as connection:
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else None


def definitions(database):
    dump = subprocess.run([find_programs() / "pg_dump", "--schema-only", database], capture_output=True, check=True)
    return [line for line in dump.stdout.decode().splitlines() if not line.startswith("\\")]


def filled(store):
    Memory(store).put("pin", NEEDLE)
    Memory(store).put("home", "Oslo")
    return store


@pytest.mark.parametrize("change", COPIED + KEPT_IN_PLACE)
def test_the_tables_definition_is_the_same_after_a_purge_and_a_seal(database, host, role, change):
    store = filled(host("a", database))
    sql(database, f"GRANT USAGE ON SCHEMA eventstore TO {role}; {change.format(table=TABLE, role=role)}")
    identity = f"SELECT oid, relfilenode FROM pg_class WHERE oid = '{TABLE}'::regclass"
    before, [(oid, file)] = definitions(database), sql(database, identity)
    store.erase("default", "pin")
    [(new_oid, new_file)] = sql(database, identity)
    assert (new_file != file, new_oid != oid) == (True, change in COPIED)
    store.seal(SECRET)
    assert (definitions(database), check_health(store).ok) == (before, True)


def test_an_owner_that_is_no_superuser_can_purge_but_never_past_row_security(postgres, database, host, role, log_name):
    postgres.sql(f'GRANT CREATE ON DATABASE "{log_name}" TO {role}')
    store = filled(host("a", database.replace("agent:", f"{role}:")))
    assert store.erase("default", "pin").purged
    store.erase("default", "home", purge=False)
    rows = sql(database, f"SELECT * FROM {TABLE} ORDER BY seq")
    sql(database, f"CREATE POLICY late ON {TABLE} USING (seq > 2); ALTER TABLE {TABLE} ENABLE ROW LEVEL SECURITY")
    sql(database, f"ALTER TABLE {TABLE} FORCE ROW LEVEL SECURITY")
    with pytest.raises(StorageError, match="row-level security"):
        store.purge()
    sql(database, f"ALTER TABLE {TABLE} NO FORCE ROW LEVEL SECURITY")
    assert (store.purge(), sql(database, f"SELECT * FROM {TABLE} ORDER BY seq")) == (True, rows)


@pytest.mark.parametrize(
    "change",
    [
        FOREIGN_KEY + "; INSERT INTO notes VALUES (1), (2)",
        "CREATE TABLE notes (seq bigint REFERENCES {table} ON DELETE CASCADE); INSERT INTO notes VALUES (1), (2)",
        FOREIGN_KEY + "; INSERT INTO notes VALUES (1), (2); CREATE VIEW sizes AS SELECT length(record) FROM {table}",
        FOREIGN_KEY + "; REVOKE TRUNCATE ON {table} FROM {role}",
        "REVOKE TRUNCATE, UPDATE ON {table} FROM {role}; CREATE PUBLICATION copies FOR TABLE {table}",
    ],
)
def test_an_owner_can_purge_a_table_that_it_cannot_truncate(postgres, database, host, role, log_name, change):
    postgres.sql(f'GRANT CREATE ON DATABASE "{log_name}" TO {role}')
    store = filled(host("a", database.replace("agent:", f"{role}:")))
    sql(database, f"{change.format(table=TABLE, role=role)}; CREATE TABLE IF NOT EXISTS notes (seq bigint)")
    before = definitions(database), sql(database, "SELECT * FROM notes")
    with psycopg.connect(database) as old_snapshot:  # VACUUM FULL would keep the dead rows for it.
        old_snapshot.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        assert store.erase("default", "pin").purged
    sql(database, "CHECKPOINT")
    [(content,)] = sql(database, f"SELECT pg_read_binary_file(pg_relation_filepath('{TABLE}'))")
    assert (b"Oslo" in content, NEEDLE.encode() in content) == (True, False)
    store.seal(SECRET)
    assert (definitions(database), sql(database, "SELECT * FROM notes")) == before
    assert check_health(store).ok
    assert Memory(host("b", database, secret=SECRET)).get("home").value == "Oslo"


@pytest.mark.parametrize(
    "published",
    [f"TABLE {TABLE}", "ALL TABLES", f"TABLE {TABLE} WITH (publish = 'insert, update, delete')"],
)
def test_a_subscriber_follows_a_purge_and_a_seal(postgres_programs, host, database, published):
    with running_server(wal_level="logical") as publisher:
        store = filled(host("a", publisher.conninfo))
        host("tables", database).close()
        publisher.sql(f"CREATE PUBLICATION copies FOR {published}")
        sql(database, "TRUNCATE eventstore.logs, eventstore.version")
        sql(database, f"CREATE SUBSCRIPTION copy CONNECTION '{publisher.conninfo}' PUBLICATION copies")

        def has_followed():
            query = f"SELECT * FROM {TABLE} ORDER BY seq"
            return sql(database, query) == publisher.sql(query)

        try:
            wait_until(has_followed)
            store.erase("default", "pin")
            store.seal(SECRET)
            Memory(store).put("pet", "cat")
            wait_until(has_followed)
            publisher.sql("CHECKPOINT")
            assert files_holding(publisher.data / "base", NEEDLE) == []
            if "publish =" not in published:
                sql(database, "CHECKPOINT")
                [(content,)] = sql(database, f"SELECT pg_read_binary_file(pg_relation_filepath('{TABLE}'))")
                assert (b"Oslo" in content, NEEDLE.encode() in content) == (True, False)
        finally:
            sql(database, "DROP SUBSCRIPTION copy")

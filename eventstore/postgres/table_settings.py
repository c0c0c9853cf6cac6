"""Replacing the rows of a log's table with those of a fresh one, while keeping all that an administrator has set on it.

None of the old bytes stay in the table's files: unlike VACUUM, this keeps no dead row, whatever else runs in the
database. There are three ways, of which the first that is possible is used:

1. If the fresh table can be made the same in every other way, it takes the old one's name, which is instant.
2. If the old one has a publication, a policy, a view or anything else of its own, it is truncated and filled again.
3. If a foreign key refers to it, which forbids truncation, its rows are updated, and ALTER TABLE rewrites its files.
"""

from typing import Literal

from psycopg import errors, sql

from eventstore.postgres import schema
from eventstore.postgres.connection import Connection

# Statements that give the table `new` the owner and the grants of the table `old`, in their order, and no others.
_COPY_RIGHTS = """
    WITH grants AS (
        SELECT c.oid, CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END AS role, a.*
        FROM pg_class c, aclexplode(coalesce(relacl, acldefault('r', relowner))) WITH ORDINALITY a
        WHERE c.oid IN (%(old)s::regclass, %(new)s::regclass)
    )
    SELECT statement FROM (
        SELECT 1, 0, format('REVOKE ALL ON %%s FROM %%s', %(new)s::text, role) FROM grants WHERE oid = %(new)s::regclass
        UNION
        SELECT 2, 0, format('ALTER TABLE %%s OWNER TO %%s', %(new)s::text, relowner::regrole)
        FROM pg_class WHERE oid = %(old)s::regclass
        UNION
        SELECT 3, ordinality, format('GRANT %%s ON %%s TO %%s %%s', privilege_type, %(new)s::text, role,
            CASE WHEN is_grantable THEN 'WITH GRANT OPTION' END)
        FROM grants WHERE oid = %(old)s::regclass
    ) steps (step, rank, statement) ORDER BY step, rank
"""

# All that the catalog says about a table, its indexes and its TOAST table, except for their names and statistics.
_DESCRIPTION = """
    WITH parts AS (
        SELECT p.* FROM pg_class t, pg_class p WHERE t.oid = %(table)s::regclass AND p.oid = ANY (
            ARRAY[t.oid, t.reltoastrelid] || ARRAY(SELECT indexrelid FROM pg_index WHERE indrelid = t.oid)
        )
    )
    SELECT ROW(relkind, relowner, coalesce(relacl, acldefault('r', relowner)), relpersistence, relam, reltablespace,
        reloptions, relrowsecurity, relforcerowsecurity, relreplident)::text FROM parts
    UNION ALL
    SELECT ROW(relkind, attname, atttypid, attnotnull, attacl, attstorage, attcompression, attstattarget,
        attoptions)::text FROM parts JOIN pg_attribute ON attrelid = oid WHERE attnum > 0
    UNION ALL
    SELECT ROW('needed by', classid, deptype)::text FROM parts, pg_depend
    WHERE (refclassid, refobjid) IN (('pg_class'::regclass, oid), ('pg_type'::regclass, reltype))
    UNION ALL
    SELECT ROW('needs', refclassid, deptype)::text FROM parts, pg_depend
    WHERE classid = 'pg_class'::regclass AND objid = oid
    UNION ALL
    SELECT description FROM parts, pg_description WHERE classoid = 'pg_class'::regclass AND objoid = oid
    UNION ALL
    SELECT label FROM parts, pg_seclabel WHERE classoid = 'pg_class'::regclass AND objoid = oid
    UNION ALL
    SELECT 'clustered' FROM parts JOIN pg_index ON indexrelid = oid WHERE indisclustered
    ORDER BY 1
"""

# The table's own triggers and rules that are enabled, each with the word that enables it in the same way again.
_TRIGGERS_AND_RULES = """
    SELECT hook, CASE enabled WHEN 'A' THEN 'ALWAYS' WHEN 'R' THEN 'REPLICA' ELSE '' END FROM (
        SELECT format('TRIGGER %%I', tgname), tgenabled FROM pg_trigger
        WHERE tgrelid = %(table)s::regclass AND NOT tgisinternal
        UNION ALL
        SELECT format('RULE %%I', rulename), ev_enabled FROM pg_rewrite WHERE ev_class = %(table)s::regclass
    ) hooks (hook, enabled) WHERE enabled <> 'D'
"""

# The privileges that the current role lacks on the table, each with the table's owner, who may grant them to itself.
_MISSING_PRIVILEGES = """
    SELECT privilege, relowner::regrole::text FROM pg_class, unnest('{INSERT,UPDATE,DELETE,TRUNCATE}'::text[]) privilege
    WHERE oid = %(table)s::regclass AND NOT has_table_privilege(oid, privilege)
"""

# The storage and compression of the column `record`, in the words that set them.
_RECORD_STORAGE = """
    SELECT CASE attstorage WHEN 'p' THEN 'PLAIN' WHEN 'e' THEN 'EXTERNAL' WHEN 'm' THEN 'MAIN' ELSE 'EXTENDED' END,
        CASE attcompression WHEN 'p' THEN 'pglz' WHEN 'l' THEN 'lz4' ELSE 'DEFAULT' END
    FROM pg_attribute WHERE attrelid = %(table)s::regclass AND attname = 'record'
"""


def create_fresh(connection: Connection, old: str, fresh: str) -> None:
    """Create the table that will replace `old`. It is unlogged if `old` is published.

    A publication of all tables would send a logged one to subscribers, which have no such table and would stop.
    """
    schema.create_records_table(connection, fresh, is_logged=not _publishes(connection, old, "truncate"))


def replace(connection: Connection, old: str, fresh: str) -> None:
    """Replace the rows of the table `old` with those of `fresh`. Both names are without the schema.

    Readers queue behind the lock that this takes, so it waits for the lock only briefly.
    """
    tables = {"old": f"eventstore.{old}", "new": f"eventstore.{fresh}"}
    connection.execute(f"SET LOCAL lock_timeout = '5s'; LOCK TABLE {tables['old']}")
    connection.execute("; ".join(statement for (statement,) in connection.execute(_COPY_RIGHTS, tables)))
    before, after = (connection.execute(_DESCRIPTION, {"table": table}).fetchall() for table in tables.values())
    if before != after:
        _replace_in_place(connection, old, tables["new"])
        return
    connection.execute(f"""
        DROP TABLE {tables["old"]};
        ALTER INDEX {tables["new"]}_seq RENAME TO {old}_seq;
        ALTER TABLE {tables["new"]} RENAME TO {old}
    """)


def should_update_in_place(connection: Connection, name: str) -> bool:
    """Return whether a foreign key refers to the table, and an UPDATE is both permitted and sent to all subscribers."""
    table = f"eventstore.{name}"
    if not _is_referenced(connection, table):
        return False
    [(may_update,)] = connection.execute("SELECT has_column_privilege(%s, 'record', 'UPDATE')", [table])
    return may_update and all(_publishes(connection, name, "update"))


def merge_rows(connection: Connection, table: str, source: str) -> None:
    """Write the rows of `source` to the table without deleting any: update those that differ, and add the rest."""
    connection.execute(f"""
        UPDATE {table} t SET record = s.record FROM {source} s WHERE t.seq = s.seq AND t.record <> s.record;
        INSERT INTO {table} SELECT * FROM {source} s WHERE NOT EXISTS (SELECT FROM {table} t WHERE t.seq = s.seq)
    """)


def _replace_in_place(connection: Connection, name: str, source: str) -> None:
    """Give the table the rows of `source`, and drop that.

    Triggers and rules are disabled meanwhile, and the owner grants itself any privilege that was revoked from it. Both
    are undone before the commit, so no other session sees them.
    """
    table = f"eventstore.{name}"
    hooks = connection.execute(_TRIGGERS_AND_RULES, {"table": table}).fetchall()
    missing = connection.execute(_MISSING_PRIVILEGES, {"table": table}).fetchall()
    for hook, _ in hooks:
        connection.execute(f"ALTER TABLE {table} DISABLE {hook}")
    for privilege, owner in missing:
        connection.execute(f"GRANT {privilege} ON {table} TO {owner}")
    if _is_referenced(connection, table):
        connection.execute(f"DELETE FROM {table} t WHERE NOT EXISTS (SELECT FROM {source} s WHERE s.seq = t.seq)")
        merge_rows(connection, table, source)
        _rewrite_files(connection, table)
    else:
        # Subscribers get the truncation and the rows, and so are purged too. Those that get no truncations get deletes.
        if not all(_publishes(connection, name, "truncate")):
            connection.execute(f"DELETE FROM {table}")
        connection.execute(f"TRUNCATE {table}; INSERT INTO {table} SELECT * FROM {source} ORDER BY seq")
    connection.execute(f"DROP TABLE {source}")
    for privilege, owner in missing:
        connection.execute(f"REVOKE {privilege} ON {table} FROM {owner}")
    for hook, mode in hooks:
        connection.execute(f"ALTER TABLE {table} ENABLE {mode} {hook}")


def _rewrite_files(connection: Connection, table: str) -> None:
    """Make ALTER TABLE copy the table's live rows to new files, by a change that leaves its definition as it was.

    Converting `record` to its own type does that, but resets its storage settings, and is refused if a view, a policy
    or a trigger uses the column. Adding a column with a volatile default always works. It comes second because even a
    dropped column counts towards a table's limit of 1,600.
    """
    [(storage, compression)] = connection.execute(_RECORD_STORAGE, {"table": table})
    try:
        connection.execute(f"""
            SAVEPOINT rewriting;
            ALTER TABLE {table} ALTER record TYPE bytea USING record || ''::bytea,
                ALTER record SET STORAGE {storage}, ALTER record SET COMPRESSION {compression}
        """)
    except (errors.FeatureNotSupported, errors.InternalError_):  # Older servers raise the second for a publication.
        connection.execute(f"""
            ROLLBACK TO rewriting;
            ALTER TABLE {table} ADD eventstore_rewrite boolean DEFAULT random() < 0;
            ALTER TABLE {table} DROP eventstore_rewrite
        """)


def _is_referenced(connection: Connection, table: str) -> bool:
    query = "SELECT FROM pg_constraint WHERE contype = 'f' AND confrelid = %s::regclass"
    return connection.execute(query, [table]).fetchone() is not None


def _publishes(connection: Connection, name: str, operation: Literal["update", "truncate"]) -> list[bool]:
    """Return, for each publication that includes the table, whether it publishes this operation."""
    query = f"""
        SELECT pub{operation} FROM pg_publication JOIN pg_publication_tables USING (pubname)
        WHERE schemaname = 'eventstore' AND tablename = {sql.quote(name)}
    """
    return [is_published for (is_published,) in connection.execute(query)]

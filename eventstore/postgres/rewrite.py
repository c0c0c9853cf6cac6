"""Rewriting a log's table in the database, for a purge or a seal."""

from collections.abc import Callable

from eventstore.errors import ConflictError
from eventstore.format import records
from eventstore.log import scan
from eventstore.postgres import schema, transactions
from eventstore.postgres.connection import Connection
from eventstore.postgres.log_table import LogState, LogTable
from eventstore.postgres.replica_sync import ReplicaSync
from eventstore.storage.kv import BulkTarget

_MAX_UNLOCKED_ATTEMPTS = 2


def purge_table(connection: Connection, remote: LogTable, deadline: Callable[[], float]) -> bool:
    """Replace the table with a copy that holds no erased bytes, and return whether that was needed.

    Writers wait only at the end. An erasure during the copy restarts it, and the last attempt holds the lock
    throughout.
    """
    for attempt in range(_MAX_UNLOCKED_ATTEMPTS + 1):
        with connection.extended_timeout(None):
            _begin(connection, remote)
            state = remote.state(connection, 0)
            if state.purged_erasure >= state.last_erasure:
                return attempt > 0
            is_last = attempt == _MAX_UNLOCKED_ATTEMPTS
            first = remote.lock(connection, deadline(), 0, begin=False) if is_last else state
            table = remote.begin_fresh_table(connection)
            remote.copy_into(connection, table, 0, first.head)
            last = remote.lock(connection, deadline(), 0, begin=False)
            if last.last_erasure == first.last_erasure:
                remote.copy_into(connection, table, first.head, last.head)
                remote.switch_to_fresh_table(connection)
                remote.commit(connection, purged_erasure=last.last_erasure)
                break
            connection.rollback()
    return True


def rewrite_replica_and_table(
    sync: ReplicaSync, fill: Callable[[BulkTarget, bool], None], deadline: Callable[[], float]
) -> None:
    """Rewrite the replica with `fill`, and replace the database's records with the result. All hosts' writers wait."""
    remote = sync.table

    def fill_and_send(staging: BulkTarget, is_last: bool) -> None:
        fill(staging, is_last)
        if is_last:
            table = remote.begin_fresh_table(connection)
            rows = scan.rows(staging, records.TABLE, records.TABLE_END)
            remote.insert(connection, ((records.seq_of(key), record) for key, record in rows), table)
            remote.switch_to_fresh_table(connection)
            what = "the change of seals (keep both secrets until you know which opens the store)"
            remote.commit_or_doubt(connection, what, purged_erasure=state.last_erasure)

    sync.refresh(at_once=True)
    with sync.database.connection() as connection, connection.extended_timeout(None):
        state = lock_for_maintenance(connection, remote, deadline())
        if not sync.catch_up_on(connection):
            raise ConflictError("Another host has just sealed the log, so nothing was changed.")
        sync.finish_purging()
        sync.folder.rewrite(fill_and_send, deadline)


def lock_for_maintenance(connection: Connection, remote: LogTable, deadline: float, seq: int = 0) -> LogState:
    """Lock out writers and purges, with no idle timeout, since this host may then work locally for a long time."""
    _begin(connection, remote)
    state = remote.lock(connection, deadline, seq, begin=False)
    connection.execute("SET LOCAL idle_in_transaction_session_timeout = 0")
    return state


def _begin(connection: Connection, remote: LogTable) -> None:
    """Begin a rewrite, after waiting for any other. If row security would hide rows from the copy, the copy fails."""
    connection.execute(f"""
        {transactions.begin(connection)}
        SET LOCAL row_security = off;
        SELECT pg_advisory_xact_lock({schema.LOCK_SPACE}, {remote.number})
    """)

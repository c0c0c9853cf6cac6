"""Giving a log a fresh table in the database: to be rid of erased bytes, or with other seals."""

from collections.abc import Callable

from eventstore import indexes, records, streams
from eventstore.backends.base import Table
from eventstore.postgres import schema
from eventstore.postgres.connections import Connection
from eventstore.postgres.following import Follower
from eventstore.postgres.remote import Remote, State

_ATTEMPTS_BESIDE_WRITERS = 2


def purge_table(connection: Connection, remote: Remote, deadline: Callable[[], float]) -> bool:
    """Say whether there was anything to purge. Writers wait only at the end, unless erasures keep coming between."""
    for attempt in range(_ATTEMPTS_BESIDE_WRITERS + 1):
        state = remote.state(connection, 0)
        if state.purged_erasure >= state.last_erasure:
            return attempt > 0
        with connection.waiting_longer(None):
            _begin(connection, remote)
            is_last = attempt == _ATTEMPTS_BESIDE_WRITERS
            first = remote.lock(connection, deadline(), 0, begin=False) if is_last else remote.state(connection, 0)
            table = remote.begin_fresh_table(connection)
            remote.copy_into(connection, table, 0, first.head)
            last = remote.lock(connection, deadline(), 0, begin=False)
            if last.last_erasure == first.last_erasure:
                remote.copy_into(connection, table, first.head, last.head)
                remote.switch_to(connection, table)
                remote.commit(connection, purged_erasure=last.last_erasure)
                break
            connection.rollback()
    return True


def renew_both(follower: Follower, fill: Callable[[Table, bool], None], deadline: Callable[[], float]) -> None:
    """Renew the replica, and put its new records in the place of the database's. All hosts' writers wait."""
    remote = follower.remote

    def fill_and_send(fresh: Table, is_last: bool) -> None:
        fill(fresh, is_last)
        if is_last:
            table = remote.begin_fresh_table(connection)
            rows = streams.rows(fresh, records.TABLE, records.TABLE_END)
            remote.insert(connection, ((indexes.seq_of(key), record) for key, record in rows), table)
            remote.switch_to(connection, table)
            what = "the change of seals (keep both secrets until you know which opens the store)"
            remote.commit_or_doubt(connection, what, purged_erasure=state.last_erasure)

    follower.refresh(at_once=True)
    with follower.database.connection() as connection, connection.waiting_longer(None):
        state = lock_for_long(connection, remote, deadline())
        follower.refresh(at_once=True)
        follower.finish_purging()
        follower.folder.renew(fill_and_send, deadline)


def lock_for_long(connection: Connection, remote: Remote, deadline: float, seq: int = 0) -> State:
    """Keep out writers and purges, however long this host then works by itself."""
    _begin(connection, remote)
    state = remote.lock(connection, deadline, seq, begin=False)
    connection.execute("SET LOCAL idle_in_transaction_session_timeout = 0")
    return state


def _begin(connection: Connection, remote: Remote) -> None:
    """One rewriting waits for another."""
    connection.execute(f"""
        {schema.BEGIN}
        SET LOCAL statement_timeout = 0;
        SELECT pg_advisory_xact_lock({schema.LOCK_SPACE}, {remote.number})
    """)

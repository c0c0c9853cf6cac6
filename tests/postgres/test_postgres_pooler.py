"""A shared log behind a real PgBouncer in transaction mode."""

import threading
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from eventstore import EventStore, InvalidInputError, Memory, UnavailableError, check_health, promote, repair
from eventstore.log import follow
from eventstore.postgres import listener
from servers import PASSWORD, running_pooler, running_server
from support import PATIENCE_SECONDS, SECRET, note, seqs, wait_until


def test_hosts_create_write_and_read_their_own_logs_at_once(postgres, log_name, pooled, host):
    postgres.sql(f'CREATE DATABASE "{log_name}"')
    url = pooled(f"{postgres.conninfo.rpartition('/')[0]}/{log_name}")

    def work(name):
        memory = Memory(host(name, f"{url}?name={name}&application_name={name}"))
        return [memory.put("count", number) == memory.get("count") for number in range(30)]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, "abcd")) == [[True] * 30] * 4


def test_all_upkeep_needs_only_one_server_connection(postgres, log_name, pooled, host, url, tmp_path):
    url = pooled(url, pool_size=1)
    a, b = host("a", url), host("b", url)
    Memory(a).put("pin", 1234)
    Memory(b).put("home", "Oslo")
    assert a.erase("default", "pin").purged
    a.seal(SECRET)
    b = host("b", url, secret=SECRET)
    postgres.sql(f"DELETE FROM {postgres.table(log_name)} WHERE seq = 2")
    assert repair(f"{url}&replica={b.path}", secret=SECRET).restored == [(2, 2)]
    assert b.backup(f"{url}-2").head == a.head
    promote(f"{url}-2", secret=SECRET)
    assert check_health(f"{url}-2", secret=SECRET).trust_level == "sealed"


def test_a_follower_wakes_without_notifications(pooled, host, url, monkeypatch):
    """With the timers out of reach, only polling can wake it."""
    monkeypatch.setattr(listener, "TICK_SECONDS", 3 * PATIENCE_SECONDS)
    monkeypatch.setattr(follow, "_MAX_QUIET_SECONDS", 3 * PATIENCE_SECONDS)
    url = pooled(url)
    a, b, seen = host("a", url), host("b", url), []
    (thread := threading.Thread(target=lambda: seen.extend(event.seq for event in b.follow()), daemon=True)).start()
    for seq in (1, 2, 3):
        a.append([note()])
        wait_until(lambda seq=seq: seen[-1:] == [seq])
    b.close()
    thread.join(PATIENCE_SECONDS)
    assert (seen, thread.is_alive()) == ([1, 2, 3], False)


def test_nothing_stays_in_a_session_that_other_clients_get(pooled, host, url):
    url = pooled(url, pool_size=1)
    store = host("a", url)
    for _ in range(10):
        store.append([note()])
    assert seqs(store.follow(9, timeout_seconds=0.2)) == [10]
    store.erase("default")
    with psycopg.connect(url.partition("?")[0], autocommit=True) as other:
        leftovers = other.execute("""
            SELECT name FROM pg_prepared_statements UNION SELECT pg_listening_channels()
            UNION SELECT name FROM pg_settings WHERE source = 'session' AND setting <> reset_val
            UNION SELECT locktype FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()
        """).fetchall()
    assert set(leftovers) <= {("application_name",)}  # PgBouncer sets this itself, for each client.


def test_what_the_pooler_refuses_is_named(pooled, url):
    url = pooled(url)
    with pytest.raises(UnavailableError, match="The password or the user's name is wrong"):
        EventStore(url.replace(PASSWORD, "wrong"))
    with pytest.raises(InvalidInputError, match="unsupported startup parameter"):
        EventStore(f"{url}&options=-cwork_mem%3D1MB")


def test_a_pooler_that_turns_to_a_standby_is_not_taken_for_a_rollback(own_server, pooled, host):
    host("b", own_server.url("agents")).close()
    with running_pooler(own_server, 1) as port, running_server(standby_of=own_server) as standby:
        standby.stop()
        store = host("a", own_server.url("agents").replace(f":{own_server.port}/", f":{port}/"))
        store.append([note()])
        own_server.stop()
        standby.port = own_server.port
        standby.start()
        with pytest.raises(UnavailableError, match="standby"):
            store.head  # noqa: B018

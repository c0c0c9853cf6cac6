"""A shared log while its database is cut off, killed, restarted, frozen or replaced by a standby."""

import json
import math
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import psycopg
import pytest

from eventstore import EventStore, InDoubtError, IntegrityError, Memory, UnavailableError, check_health, repair
from eventstore.postgres.log_table import LogTable
from eventstore.storage.lmdb import environment
from sampling import amount
from servers import PASSWORD, running_server
from support import (
    PATIENCE_SECONDS,
    SECRET,
    files_holding,
    note,
    python_command,
    queued_writes,
    running,
    seqs,
    wait_until,
)


@pytest.mark.parametrize("cut", ["before", "after"])
def test_a_connection_lost_during_a_commit_neither_loses_nor_doubles_the_batch(host, relay, log_name, cut):
    a, b = host("a", relay.url(log_name)), host("b")
    a.append([note(0)])
    relay.cut = cut
    written = a.append([note(1), note(2)])
    assert relay.cut is None
    assert list(b.read(1)) == list(a.read(1)) == written
    relay.cut = cut
    assert a.erase("default").events == 3
    assert (b.head.seq, check_health(b).ok) == (5, True)


@pytest.mark.parametrize("cut", ["before", "after"])
def test_a_commit_whose_outcome_stays_unknown_says_so_and_its_key_settles_it(host, relay, log_name, cut):
    a = host("a", relay.url(log_name), lock_timeout_seconds=0.3)
    relay.cut, relay.stays_down = cut, True
    with pytest.raises(InDoubtError):
        a.append([note(1)], idempotency_key="once")
    relay.is_down = False
    assert seqs(a.append([note(1)], idempotency_key="once")) == seqs(a.read()) == [1]


def test_all_who_shared_a_commit_in_doubt_are_told_so(host, relay, log_name, postgres):
    a, outcomes = host("a", relay.url(log_name), lock_timeout_seconds=2), []

    def append():
        with pytest.raises(InDoubtError):
            a.append([note()])
        outcomes.append("in doubt")

    with psycopg.connect(postgres.conninfo) as blocker:  # It holds the lock until all three are waiting.
        blocker.execute("SELECT FROM eventstore.logs WHERE name = %s FOR UPDATE", [log_name])
        threads = [threading.Thread(target=append) for _ in range(3)]
        for thread in threads:
            thread.start()
        wait_until(lambda: queued_writes(a) == 3)
        relay.cut, relay.stays_down = "after", True
    for thread in threads:
        thread.join()
    assert (outcomes, host("b").head.seq) == (["in doubt"] * 3, 3)


def test_a_replica_that_has_to_grow_writes_each_batch_once(host, monkeypatch):
    monkeypatch.setattr(environment, "MIN_MAP_BYTES", 1 << 16)
    a = host("a")
    for number in range(150):
        assert seqs(a.append([note(bytes(3000 * (number % 7)))])) == [number + 1]
    assert host("b").head == a.head


def test_while_the_database_is_down_writes_fail_and_reads_do_unless_a_lag_allows(own_server, host):
    url = own_server.url("agents")
    strict = host("a", url)
    Memory(strict).put("home", "Paris")
    brief, lasting = host("b", url, max_lag_seconds=0.2), host("c", url, max_lag_seconds=600)
    pinned = Memory(strict).at(1)
    own_server.stop()
    time.sleep(0.2)
    for use in (
        lambda: Memory(strict).get("home"),
        lambda: pinned.entries(),
        lambda: Memory(brief).get("home"),
        lambda: Memory(lasting).put("home", "Oslo"),
        lambda: host("c", url, max_lag_seconds=600),
        lambda: host("new", url, max_lag_seconds=math.inf),
    ):
        with pytest.raises(UnavailableError, match="nothing was read or written"):
            use()
    assert Memory(lasting).get("home").value == "Paris"
    started_meanwhile = host("a", url, max_lag_seconds=math.inf)
    assert Memory(started_meanwhile).get("home").value == "Paris"
    own_server.start()
    Memory(started_meanwhile).put("home", "Oslo")
    assert Memory(strict).get("home").value == Memory(brief).get("home").value == "Oslo"


def test_a_restart_goes_unnoticed_by_idle_hosts_and_followers(own_server, host):
    a, b = host("a", own_server.url("agents")), host("b", own_server.url("agents"))
    with ThreadPoolExecutor() as pool:
        following = pool.submit(next, b.follow(timeout_seconds=PATIENCE_SECONDS))
        own_server.kill()
        own_server.start()
        assert a.append([note()]) == [following.result()]


def test_a_follower_gives_up_on_a_database_that_stays_down(own_server, host):
    events = host("a", own_server.url("agents"), lock_timeout_seconds=0.1).follow()
    own_server.stop()
    with pytest.raises(UnavailableError):
        next(events)


def test_a_frozen_server_counts_as_down(own_server, host):
    store = host("a", own_server.url("agents", connect_timeout=2))
    own_server.signal(signal.SIGSTOP)
    try:
        with pytest.raises(UnavailableError):
            store.head  # noqa: B018
    finally:
        own_server.signal(signal.SIGCONT)
    assert seqs(store.append([note()])) == [1]


COUNTER = """
    import json, select
    def patiently(work):
        while True:
            try:
                return work()
            except UnavailableError:
                time.sleep(0.02)

    store = patiently(lambda: EventStore(path, replica=sys.argv[2]))
    memory = Memory(store, actor=sys.argv[2])
    while not select.select([sys.stdin], [], [], 0.002)[0]:
        old = patiently(lambda: memory.get("count"))
        try:
            new = patiently(lambda: memory.put("count", old.value + 1 if old else 1, expect=old.seq if old else 0))
        except ConflictError:
            continue
        print(json.dumps([new.seq, new.value, new.actor]), flush=True)
    print(json.dumps("stopped"), flush=True)
    sys.stdin.readline(), sys.stdin.readline()
    print(json.dumps(patiently(lambda: store.head).hash.hex()), flush=True)
"""


def count_through(url, tmp_path, upheavals):
    """Four hosts increment one key. Before and after each upheaval, every one of them gets some writes in."""
    acknowledged = [[] for _ in range(4)]

    def collect(process, into):
        into.extend(iter(lambda: json.loads(process.stdout.readline() or json.dumps(process.stderr.read())), "stopped"))

    def wait_for_all():
        before = list(map(len, acknowledged))
        wait_until(lambda: all(len(now) >= then + 3 for now, then in zip(acknowledged, before, strict=True)))
        assert [each for writes in acknowledged for each in writes if isinstance(each, str)] == []

    with ExitStack() as stack:
        hosts = [stack.enter_context(running(python_command(COUNTER, url, tmp_path / f"host-{n}"))) for n in range(4)]
        threads = [
            threading.Thread(target=collect, args=pair, daemon=True) for pair in zip(hosts, acknowledged, strict=True)
        ]
        for thread in threads:
            thread.start()
        for upheaval in upheavals:
            wait_for_all()
            upheaval()
        wait_for_all()
        for process, thread in zip(hosts, threads, strict=True):
            print(file=process.stdin, flush=True)
            thread.join(PATIENCE_SECONDS)
        heads = {json.loads(process.communicate("\n", PATIENCE_SECONDS)[0]) for process in hosts}
    with EventStore(url, replica=tmp_path / "new") as store:
        history = [[entry.seq, entry.value, entry.actor] for entry in Memory(store).history("count")]
        assert history == sorted(each for writes in acknowledged for each in writes)
        assert [value for _, value, _ in history] == list(range(1, len(history) + 1))
        assert (heads, check_health(store).ok) == ({store.head.hash.hex()}, True)


def test_four_hosts_count_through_kills_of_the_server(postgres_programs, tmp_path):
    with running_server(fsync="on") as server:
        count_through(server.url("agents"), tmp_path, [lambda: (server.kill(), server.start())] * amount(1, long=4))


def pair_url(primary, standby):
    return f"postgresql://agent:{PASSWORD}@127.0.0.1:{primary.port},127.0.0.1:{standby.port}/postgres?name=agents"


def test_four_hosts_count_through_the_promotion_of_a_synchronous_standby(own_server, tmp_path):
    def fail_over():
        own_server.kill()
        assert standby.sql("SELECT pg_promote()") == [(True,)]

    with running_server(standby_of=own_server, synchronous_standby_names="") as standby:
        own_server.sql("ALTER SYSTEM SET synchronous_standby_names = '*'")
        own_server.sql("SELECT pg_reload_conf()")
        wait_until(lambda: own_server.sql("SELECT sync_state FROM pg_stat_replication") == [("sync",)])
        count_through(pair_url(own_server, standby), tmp_path, [fail_over])


def test_a_standby_that_was_behind_is_noticed_and_gets_the_events_back(own_server, host):
    host("a", own_server.url("agents")).append([note(1)])
    with running_server(standby_of=own_server) as standby:
        standby.stop()
        a = host("a", pair_url(own_server, standby))
        a.append([note(2)])
        own_server.kill()
        standby.start()
        with pytest.raises(UnavailableError):  # A standby is never read.
            list(a.read())
        standby.sql("SELECT pg_promote()")
        for use in (lambda: list(a.read()), lambda: a.append([note()])):
            with pytest.raises(IntegrityError, match="has lost events"):
                use()
        assert repair(f"{pair_url(own_server, standby)}&replica={a.path}").restored == [(2, 2)]
        assert [event.data for event in host("b", standby.url("agents")).read(type="note")] == [1, 2]


def test_a_write_whose_answer_was_lost_is_seen_by_its_own_host_whatever_the_lag(host, relay, log_name):
    a = host("a", relay.url(log_name), max_lag_seconds=math.inf)
    relay.cut = "after"
    assert Memory(a).put("pin", "a-private-needle") == Memory(a).get("pin")
    relay.cut = "after"
    assert a.erase("default").purged
    assert (Memory(a).get("pin"), files_holding(a.path, "a-private-needle")) == (None, [])


def test_a_seal_whose_answer_was_lost_is_in_doubt(host, relay, log_name):
    a = host("a", relay.url(log_name))
    a.append([note()])
    relay.cut = "after"
    with pytest.raises(InDoubtError, match="keep both secrets"):
        a.seal(SECRET)
    assert host("a", relay.url(log_name), secret=SECRET).head.seq == 1


def test_who_shared_an_interrupted_commit_is_not_told_that_nothing_was_written(host, relay, log_name, monkeypatch):
    a, commit = host("a", relay.url(log_name)), LogTable.commit

    def and_then_be_interrupted(*arguments, **columns):
        commit(*arguments, **columns)
        relay.is_down = True
        raise KeyboardInterrupt

    def lock_once_both_wait(*arguments):
        waiting.append(pool.submit(a.append, [note("second")]))
        wait_until(lambda: queued_writes(a) == 2)
        monkeypatch.setattr(LogTable, "lock", lock)
        return lock(*arguments)

    lock, waiting = LogTable.lock, []
    monkeypatch.setattr(LogTable, "commit", and_then_be_interrupted)
    monkeypatch.setattr(LogTable, "lock", lock_once_both_wait)
    with ThreadPoolExecutor() as pool, pytest.raises(KeyboardInterrupt):
        a.append([note("first")])
    assert (type(waiting[0].exception()), host("b").head.seq) == (InDoubtError, 2)

"""Hosts that share a log: what they see of each other. The contract suite runs on this backend too."""

import asyncio
import math
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor, wait
from datetime import UTC, datetime

import psycopg
import pytest

from eventstore import (
    ConflictError,
    EventStore,
    IntegrityError,
    InvalidInputError,
    LockTimeoutError,
    Memory,
    NewerFormatError,
    NotAStoreError,
    ReadOnlyError,
    StorageError,
    UnavailableError,
    check_health,
)
from eventstore.log import lookups
from eventstore.postgres import listener, log_table, schema
from eventstore.store import log_of
from servers import PASSWORD
from support import PATIENCE_SECONDS, SECRET, note, python_command, run_python, running, seqs, wait_until


def test_a_read_sees_what_another_host_was_just_told_is_written(host):
    a, b = host("a"), host("b", readonly=True)
    for number in range(20):
        entry = Memory(a).put("count", number)
        assert Memory(b).get("count") == entry
    assert (b.head, b.log_id, list(b.read())) == (a.head, a.log_id, list(a.read()))


def test_expect_idempotency_keys_and_batches_hold_across_hosts(host):
    a, b = host("a"), host("b")
    first = a.append([note(1, key="k"), note(2)], expect={("default", "k"): 0}, idempotency_key="once")
    with pytest.raises(ConflictError):
        b.append([note(3), note(3, key="k")], expect={("default", "k"): 0})
    assert b.append([note(1, key="k"), note(2)], idempotency_key="once") == first
    assert seqs(b.append([note(4, key="k")], expect={("default", "k"): 1})) == [3]
    assert [event.data for event in a.read()] == [1, 2, 4]


def test_a_host_with_a_slow_clock_never_turns_time_back(host, clock):
    ahead = host("a").append([note()])[0]
    assert host("b", clock=clock).append([note()])[0].time == ahead.time


def test_a_database_holds_many_logs_each_its_own_chain(postgres, log_name):
    names = [f"{log_name}{end}" for end in ("", "/ü '; DROP TABLE x; --%s&a=b", "X")]
    for number, name in enumerate(names):
        with EventStore(postgres.conninfo, name=name) as store:
            assert seqs(store.append([note(number)])) == [1]
            url = store.url
        with EventStore(url.replace("agent@", f"agent:{PASSWORD}@"), create=False) as again:
            assert ([event.data for event in again.read()], again.path) == ([number], store.path)
    assert len(os.listdir(os.path.dirname(store.path))) == 3


def test_a_new_host_catches_up_in_pieces_whatever_the_events_sizes(host, monkeypatch):
    monkeypatch.setattr(log_table, "_BYTES_PER_FETCH", 10_000)
    a = host("a")
    a.append([note(os.urandom(size)) for size in (30_000, 1, 6000, 6000, 6000)])
    a.append([note(number) for number in range(17_000)])
    a.append([note(bytes(15 << 20))])
    assert list(host("b").read()) == list(a.read())


def test_a_writer_that_is_far_behind_catches_up_first(host):
    a, b = host("a"), host("b")
    a.append([note()] * 20_001)
    assert seqs(b.append([note()])) == [20_002]


def test_a_long_read_asks_the_database_once(host, relay, log_name):
    a, b = host("a"), host("b", relay.url(log_name))
    with Memory(a).batch() as batch:
        for number in range(3000):
            batch.put(f"key-{number}", number)
    assert Memory(b).get("key-0")
    before = relay.queries
    assert (len(list(b.read())), len(Memory(b).entries()), len(Memory(b).long_term())) == (3000, 3000, 256)
    assert relay.queries - before < 20


def test_a_lag_spares_the_round_trips_and_is_bounded(host, relay, log_name):
    a, b = host("a"), host("b", relay.url(log_name), max_lag_seconds=0.5)
    before = relay.queries
    assert [Memory(b).get("home") for _ in range(200)] == [None] * 200
    assert relay.queries - before < 20
    Memory(a).put("home", "Paris")
    time.sleep(0.5)
    assert Memory(b).get("home").value == "Paris"
    Memory(a).put("home", "Oslo")
    with pytest.raises(ConflictError):  # A write never goes by a lagging replica.
        Memory(b).put("home", "Rome", expect=1)
    assert Memory(b).put("own", 1) == Memory(b).get("own")


def test_a_replica_with_any_lag_is_kept_current_meanwhile(host):
    a, b = host("a"), host("b", max_lag_seconds=math.inf)
    a.append([note()])
    wait_until(lambda: b.head.seq == 1)


@pytest.mark.parametrize("kind", ["follow", "afollow"])
def test_a_follower_wakes_by_notification(host, url, monkeypatch, kind):
    """With the timers out of reach, nothing else can wake it."""
    monkeypatch.setattr(listener, "TICK_SECONDS", 3 * PATIENCE_SECONDS)
    monkeypatch.setattr("eventstore.log.follow._MAX_QUIET_SECONDS", 3 * PATIENCE_SECONDS)
    a, b = (host(name, f"{url}&application_name={kind}") for name in "ab")  # They get a listener of their own.
    seen = []

    async def follow_in_a_task():
        async for event in b.afollow():
            seen.append(event.seq)

    def follow():
        asyncio.run(follow_in_a_task()) if kind == "afollow" else seen.extend(event.seq for event in b.follow())

    (thread := threading.Thread(target=follow, daemon=True)).start()
    for seq in (1, 2, 3):
        time.sleep(0.05)
        a.append([note()])
        wait_until(lambda seq=seq: seen[-1:] == [seq])
    b.close()
    thread.join(PATIENCE_SECONDS)
    assert (seen, thread.is_alive()) == ([1, 2, 3], False)


def test_threads_processes_and_forks_share_one_replica(url):
    code = """
        from concurrent.futures import ThreadPoolExecutor
        store = EventStore(path)
        def work(_):
            [event] = store.append([NewEvent(type="note")])
            assert store.head.seq >= event.seq
        work(0)
        child = os.fork()
        list(ThreadPoolExecutor(4).map(work, range(40)))
        if child:
            assert os.waitpid(child, 0)[1] == 0
    """
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda _: run_python(code, url), range(3)))
    report = check_health(url)
    assert (report.ok, report.total) == (True, 3 * 81)


def test_hosts_that_start_at_once_make_one_schema_and_one_log(postgres, log_name, tmp_path):
    postgres.sql(f'CREATE DATABASE "{log_name}"')
    url, barrier = postgres.url("agents").replace("/postgres?", f"/{log_name}?"), threading.Barrier(8)

    def start(number):
        barrier.wait()
        with EventStore(url, replica=tmp_path / str(number % 4)) as store:
            return store.log_id, store.append([note()])[0].seq

    with ThreadPoolExecutor(8) as pool:
        ids, numbers = zip(*pool.map(start, range(8)), strict=True)
    assert (len(set(ids)), sorted(numbers)) == (1, list(range(1, 9)))


def test_a_newer_schema_is_refused_also_by_a_host_that_is_running(own_server, host):
    store = host("a", own_server.url("agents"))
    own_server.sql("UPDATE eventstore.version SET version = 2")
    for use in (lambda: store.head, lambda: store.append([note()]), lambda: host("b", own_server.url("other"))):
        with pytest.raises(NewerFormatError, match="schema in the database has version 2"):
            use()


def test_only_a_writer_creates_a_log(postgres, log_name, url, tmp_path):
    for options in ({"create": False}, {"readonly": True}):
        with pytest.raises(NotAStoreError, match=log_name):
            EventStore(url, **options)
    assert not (tmp_path / "state").exists()


def test_a_role_that_may_only_read_can_read_also_after_a_purge(postgres, log_name, host, role):
    a = host("a")
    Memory(a).put("home", "Paris")
    Memory(a).put("pin", 1234)
    postgres.sql(f"GRANT SELECT ON eventstore.version, eventstore.logs, {postgres.table(log_name)} TO {role}")
    reader = host("b", postgres.url(log_name).replace("agent:", f"{role}:"))
    a.erase("default", "pin")
    assert [entry.key for entry in Memory(reader).entries()] == ["home"]
    with pytest.raises(StorageError, match="permission denied"):
        reader.append([note()])


def test_a_host_that_holds_the_lock_times_the_others_out_and_a_frozen_one_loses_it(url, host):
    code = """
        import signal
        from eventstore.postgres import log_table, transactions
        transactions.IDLE_SECONDS = 1
        def freeze(*_):
            print("locked", flush=True)
            os.kill(os.getpid(), signal.SIGSTOP)
        log_table.LogTable.insert = freeze
        EventStore(path).append([NewEvent(type="note")])
    """
    impatient, patient = host("a", lock_timeout_seconds=0.05), host("b")
    with running(python_command(code, url)) as frozen:
        assert frozen.stdout.readline() == "locked\n"
        with pytest.raises(LockTimeoutError):
            impatient.append([note()])
        assert seqs(patient.append([note()])) == [1]


@pytest.mark.parametrize(
    ("given", "used"), [("off", "on"), ("local", "on"), ("remote_write", "on"), ("remote_apply", "remote_apply")]
)
def test_a_commit_is_synchronous_whatever_the_session_says(postgres, log_name, host, given, used):
    store = host("a", postgres.url(log_name, options=f"-csynchronous_commit%3D{given}"))
    postgres.sql(f"""
        ALTER TABLE {postgres.table(log_name)} ADD CHECK (current_setting('synchronous_commit') = '{used}')
    """)
    assert seqs(store.append([note()])) == [1]
    assert store.erase("default").purged


IMPATIENT = "%20".join(
    f"-c{name}_timeout%3D150" for name in ("statement", "lock", "idle_in_transaction_session", "idle_session")
)


@pytest.mark.parametrize(
    ("lock", "use"),
    [
        ("SELECT FROM eventstore.logs WHERE number = {number} FOR UPDATE", lambda store, _: store.append([note()])),
        ("SELECT FROM eventstore.logs WHERE number = {number} FOR UPDATE", lambda store, _: store.seal(SECRET)),
        ("LOCK TABLE eventstore.records_{number} IN SHARE MODE", lambda store, _: store.append([note()])),
        ("LOCK TABLE eventstore.records_{number}", lambda store, _: store.head),
        ("SELECT pg_advisory_xact_lock({space}, {number})", lambda store, _: store.erase("default")),
        ("SELECT pg_advisory_xact_lock({space}, -{number})", lambda store, _: store.point(datetime.now(UTC))),
        ("SELECT pg_advisory_xact_lock({space}, 0)", lambda _, open_another: open_another()),
    ],
)
def test_the_sessions_timeouts_cut_no_wait_short(postgres, log_name, host, lock, use):
    store = host("a", postgres.url(log_name, options=IMPATIENT))
    store.append([note()])
    number = postgres.table(log_name).rpartition("_")[2]
    with ThreadPoolExecutor() as pool, psycopg.connect(postgres.conninfo) as blocker:
        blocker.execute(lock.format(number=number, space=schema.LOCK_SPACE))
        waiting = pool.submit(use, store, lambda: host("b", postgres.url(f"{log_name}-2", options=IMPATIENT)))
        assert wait([waiting], 0.5).not_done
    assert waiting.exception() is None


def test_a_databases_timeouts_cut_no_wait_short_behind_a_pooler(postgres, log_name, host, pooled, url):
    postgres.sql(f'CREATE DATABASE "{log_name}"')
    for name in ("statement_timeout", "lock_timeout"):
        postgres.sql(f'ALTER DATABASE "{log_name}" SET {name} = 150')
    url = url.replace("/postgres?", f"/{log_name}?")
    store = host("a", pooled(url))
    with ThreadPoolExecutor() as pool, psycopg.connect(url.partition("?")[0]) as blocker:
        blocker.execute("LOCK TABLE eventstore.records_1")
        waiting = [pool.submit(store.append, [note()]), pool.submit(lambda: store.head)]
        assert not wait(waiting, 0.5).done
    assert [each.exception() for each in waiting] == [None, None]


def test_a_wait_that_outlasts_our_own_timeout_is_a_lock_timeout(postgres, log_name, host):
    store = host("a", postgres.url(log_name, options=IMPATIENT), lock_timeout_seconds=0.3)
    with psycopg.connect(postgres.conninfo) as blocker:
        blocker.execute(f"LOCK TABLE {postgres.table(log_name)}")
        for use in (lambda: store.append([note()]), lambda: store.head):
            with pytest.raises(LockTimeoutError):
                use()


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (PASSWORD, "wrong", "The password or the user's name is wrong"),
        (f":{PASSWORD}", "", "The password or the user's name is wrong or missing"),
        ("/postgres?", "/absent?", 'The database refused the connection.*"absent" does not exist'),
    ],
)
def test_a_refused_login_says_why(url, old, new, cause):
    with pytest.raises(UnavailableError, match=cause):
        EventStore(url.replace(old, new))


def test_sealing_reaches_every_host_and_no_unsealed_event_enters_a_replica(postgres, log_name, host, url):
    a, unaware = host("a"), host("b")
    Memory(a).put("home", "Paris")
    assert unaware.head.seq == 1
    a.seal(SECRET)
    with pytest.raises(ReadOnlyError, match="sealed"):
        unaware.append([note()])
    b = host("b", secret=SECRET)
    assert Memory(b).get("home").value == "Paris"
    b.seal(f"new {SECRET}")
    with pytest.raises(IntegrityError, match="another secret"):
        Memory(a).get("home")
    a = host("a", secret=f"new {SECRET}")
    assert check_health(a).trust_level == check_health(url, secret=f"new {SECRET}").trust_level == "sealed"
    [event] = b.append([note()])
    stripped = "'\\x00'::bytea || substring(record FROM 26)"
    postgres.sql(f"UPDATE {postgres.table(log_name)} SET record = {stripped} WHERE seq = {event.seq}")
    with pytest.raises(IntegrityError, match="has no seal"):
        Memory(a).get("home")
    assert log_of(a).backend.sync.folder.read(lookups.last_seq) == event.seq - 1


def test_a_replica_can_be_read_by_itself_and_takes_no_write(host, tmp_path):
    Memory(host("a")).put("home", "Paris")
    with EventStore(tmp_path / "a") as alone:
        assert Memory(alone).get("home").value == "Paris"
        with pytest.raises(ReadOnlyError, match="is a replica"):
            alone.append([note()])


def test_another_stores_folder_is_never_taken_for_a_replica(host, tmp_path):
    EventStore(tmp_path / "a").close()
    with pytest.raises(ConflictError, match="not a replica"):
        host("a")


@pytest.mark.parametrize(
    ("ending", "options", "cause"),
    [
        ("", {"name": "other"}, "different values for name"),
        ("&max_lag_seconds=soon", {}, "max_lag_seconds"),
        ("", {"max_lag_seconds": -1}, "max_lag_seconds"),
        ("", {"replica": ""}, "replica"),
        ("&nmae=x", {}, "neither libpq's"),
    ],
)
def test_a_wrong_setting_is_named(url, ending, options, cause):
    with pytest.raises(InvalidInputError, match=cause):
        EventStore(url + ending, **options)


def test_a_folder_takes_no_name_and_a_missing_extra_is_named(path):
    with pytest.raises(InvalidInputError, match="name is for a store at a postgresql"):
        EventStore(path, name="agents")
    code = """
        sys.modules["psycopg"] = None
        try:
            EventStore(path)
        except MissingExtraError as error:
            print(error)
    """
    assert "eventstore-memory[postgres]" in run_python(code, "postgresql://127.0.0.1/db")


def test_what_lasts_allows_no_lag(host, tmp_path):
    a, b = host("a"), host("b", max_lag_seconds=600)
    a.append([note()])
    assert b.backup(tmp_path / "copy.mem").head == a.head
    a.append([note()])
    assert b.tag("now").seq == 2


def test_a_stricter_isolation_level_raises_no_false_alarm_during_a_purge(postgres, log_name, host):
    a = host("a")
    b = host("b", postgres.url(log_name, options="-cdefault_transaction_isolation%3Dserializable"))
    a.append([note(key=str(number)) for number in range(12)])
    with ThreadPoolExecutor() as pool:
        erasing = pool.submit(lambda: [a.erase("default", str(number)) for number in range(12)])
        while not erasing.done():
            assert b.head.seq >= 12
    assert (len(erasing.result()), b.head) == (12, a.head)

"""A shared log's time: the past stays as it was answered, and no host's clock moves the present for all."""

import math
import threading
import time
from concurrent.futures import ThreadPoolExecutor, wait
from datetime import UTC, datetime, timedelta

import pytest

from eventstore import EventStore, LockTimeoutError, Memory, StorageError, UnavailableError, check_health
from eventstore.log.drafts import draft_event
from eventstore.log.txn import ReadTxn
from eventstore.postgres.log_table import LogTable
from eventstore.store import log_of
from eventstore.tools.exporters import export_file
from eventstore.tools.importers import import_file
from eventstore.util.times import from_us
from support import note, seqs, wait_until

YEARS = timedelta(days=3000)


def now():
    return datetime.now(UTC)


@pytest.fixture
def skew(monkeypatch):
    """`skew(delta)` sets this host's system clock wrong. The database's stays right."""
    true_ns = time.time_ns
    return lambda delta: monkeypatch.setattr(time, "time_ns", lambda: true_ns() + int(delta.total_seconds() * 1e9))


@pytest.mark.parametrize("kind", ["plain", "lagging", "pooled", "read-only role"])
def test_a_time_waits_for_the_write_that_it_includes(postgres, log_name, url, host, request, monkeypatch, kind):
    writer, commit, has_time, may_commit = host("a"), LogTable.commit, threading.Event(), threading.Event()
    if kind == "read-only role":
        role = request.getfixturevalue("role")
        postgres.sql(f"GRANT SELECT ON eventstore.version, eventstore.logs, {postgres.table(log_name)} TO {role}")
        url = f"{url.replace('agent:', f'{role}:')}&options=-cdefault_transaction_read_only%3Don"
    url = request.getfixturevalue("pooled")(url) if kind == "pooled" else url
    reader = host("b", url, readonly=True, max_lag_seconds=math.inf if kind == "lagging" else 0)

    def commit_when_told(*arguments, **columns):
        has_time.set()
        may_commit.wait()
        commit(*arguments, **columns)

    monkeypatch.setattr(LogTable, "commit", commit_when_told)
    with ThreadPoolExecutor() as pool:
        pool.submit(writer.append, [note()])
        has_time.wait()
        try:
            point = pool.submit(reader.point, now())
            assert (wait([point], 0.2).done, reader.head.seq) == (set(), 0)
            with pytest.raises(LockTimeoutError):
                host("c", url, readonly=True, lock_timeout_seconds=0.05).point(now())
        finally:
            may_commit.set()
    assert point.result().seq == 1


def test_windows_of_time_miss_no_event_beside_a_writer(host):
    writer, reader, seen, start = host("a"), host("b", max_lag_seconds=5), [], now()
    with ThreadPoolExecutor() as pool:
        writing, is_done = pool.submit(lambda: [writer.append([note()]) for _ in range(100)]), False
        while not is_done:
            is_done, end = writing.done(), now()
            seen += seqs(reader.read(start, end))
            start = end
    assert seen == list(range(1, 101))


@pytest.mark.parametrize("seconds", [-3600, -2, 2, 45])
def test_events_get_the_databases_time(host, skew, seconds):
    skew(timedelta(seconds=seconds))
    before, [event], after = now(), host("a").append([note()]), now()
    assert before <= event.time <= after


def test_health_finds_no_time_ahead_on_a_host_whose_clock_is_behind(host, url, skew):
    skew(timedelta(hours=-2))
    (store := host("a")).append([note()])
    assert (check_health(store).time_ahead, check_health(url).time_ahead) == (None, None)


@pytest.mark.parametrize("lag", [0, math.inf])
@pytest.mark.parametrize("seconds", [-7200, 45, 7200])
def test_reads_take_the_present_from_the_databases_clock(host, skew, seconds, lag):
    start = now()
    skew(timedelta(seconds=seconds))
    store = host("a", max_lag_seconds=lag)
    view = log_of(store).view()
    times = [store.point().time, view.read(ReadTxn.now).time, from_us(view.clock_us()), store.point().time]
    assert start <= times[0] <= times[1] <= times[2] <= times[3] <= now()
    assert store.point(times[-1]).time == times[-1]


@pytest.mark.parametrize("seconds", [-7200, 45])
def test_a_ttl_runs_out_by_the_databases_clock(host, skew, seconds):
    skew(timedelta(seconds=seconds))
    memory = Memory(host("a"))
    memory.put("long", 1, ttl=30)
    memory.put("short", 1, ttl=0.05)
    wait_until(lambda: memory.get("short") is None)
    assert [entry.key for entry in memory.entries()] == ["long"]


@pytest.mark.parametrize("seconds", [-3600, 45])
def test_a_write_transaction_reads_the_time_that_its_events_get(host, skew, seconds):
    skew(timedelta(seconds=seconds))

    def work(txn):
        return txn.now().time, txn.view().point().time, txn.append([draft_event(note())])[0].time

    before, times, after = now(), log_of(host("a")).write(work), now()
    assert before <= times[0] == times[1] == times[2] <= after


@pytest.mark.parametrize("seconds", [-3600, 45])
def test_an_import_with_history_gets_the_databases_time(host, skew, tmp_path, seconds):
    with EventStore.in_memory() as source:
        Memory(source, "u").put("home", "Paris")
        export_file(Memory(source, "u"), tmp_path / "u.json", history=True)
    store = host("a")
    store.append([note()])
    settled = store.point(now())
    skew(timedelta(seconds=seconds))
    import_file(store, tmp_path / "u.json", "u")
    [imported] = store.read(1)
    assert settled.time < imported.time <= now()


def test_a_reader_whose_clock_is_ahead_waits_for_the_databases(host, skew):
    writer, reader = host("a"), host("b")
    skew(timedelta(seconds=0.3))
    point = reader.point(now() + timedelta(seconds=0.3))
    assert writer.append([note()])[0].time > point.time
    skew(YEARS)
    with pytest.raises(LockTimeoutError, match="but the database's says"):
        reader.point(now() + YEARS / 2)


def test_with_a_lag_a_settled_time_is_read_without_the_database(host, relay, log_name):
    host("a").append([note()])
    past = now()
    reader = host("b", relay.url(log_name), max_lag_seconds=math.inf)
    relay.is_down = True
    assert reader.point(past).seq == 1
    with pytest.raises(UnavailableError):
        reader.point(now())


@pytest.mark.parametrize("delta", [YEARS, timedelta(hours=1), -YEARS])
def test_a_system_clock_that_is_far_from_the_databases_starts_no_log(host, skew, delta):
    store = host("a")
    skew(delta)
    with pytest.raises(StorageError, match=rf"says {(now() + delta).year}-.* database's says {now().year}-"):
        store.append([note()])
    assert store.head.seq == 0


def test_a_clock_that_is_far_ahead_cannot_join_a_log(host):
    wrong = host("b", clock=lambda: now() + YEARS)
    Memory(host("a")).put("home", "Oslo")
    for write in (lambda: Memory(wrong).put("home", "Rome"), lambda: wrong.erase("default")):
        with pytest.raises(StorageError, match=rf"says {(now() + YEARS).year}-.* database's says {now().year}-"):
            write()
    assert (Memory(wrong).get("home").value, wrong.head.seq) == ("Oslo", 1)


@pytest.mark.parametrize("starts_the_log", [True, False])
def test_a_simulation_runs_into_the_future_and_is_opened_again(host, clock, starts_the_log):
    clock.now = now() + YEARS if starts_the_log else now()
    if not starts_the_log:
        host("other").append([note()])
    store = host("a", clock=clock)
    assert clock.move(days=400) == store.append([note()])[0].time
    assert clock.move(days=400) == host("b", clock=clock).append([note()])[0].time
    bystander = host("c")
    point = bystander.point(clock.now)
    bystander.append([note()])
    assert bystander.point(clock.now) == point

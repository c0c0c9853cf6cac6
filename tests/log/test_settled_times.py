"""A read at a past time gives the answer that it will always give, whoever is writing."""

import threading
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

import pytest

from eventstore import EventStore, LockTimeoutError, Memory, project, revert
from eventstore.log.drafts import draft_event
from eventstore.store import log_of
from eventstore.util.times import to_us
from support import note, python_command, running, seqs, wait_until, writer_lock_held

pytestmark = pytest.mark.in_ram


class Count:
    name, version = "count", 1

    def initial(self):
        return 0

    def apply(self, state, event):
        return state + 1


# Each returns the seq that it took the time for.
CALLS = {
    "point": lambda store, time: store.point(time).seq,
    "text": lambda store, time: store.point(time.isoformat()).seq,
    "today": lambda store, time: store.point(time.date()).seq,
    "at": lambda store, time: Memory(store).at(time).point.seq,
    "read until": lambda store, time: len(list(store.read(0, time))),
    "follow": lambda store, time: 2 - len(list(store.follow(time, timeout_seconds=0.1))),
    "tag": lambda store, time: store.tag("then", time).seq,
    "project": lambda store, time: project(store, Count(), at=time),
    "checkpoint": lambda store, time: int(store.checkpoint(time).splitlines()[1]),
    "fork": lambda store, time: store.fork(f"{store.path}-fork", time).head.seq,
}


@contextmanager
def write_in_progress(store):
    """Another thread's append has its time, and commits when the block ends or sets the event that it is given."""
    has_time, may_commit = threading.Event(), threading.Event()

    def precondition(*_):
        has_time.set()
        return may_commit.wait()

    thread = threading.Thread(target=lambda: log_of(store).append([draft_event(note())], precondition=precondition))
    thread.start()
    try:
        has_time.wait()
        yield may_commit
    finally:
        may_commit.set()
        thread.join()


@pytest.mark.parametrize("call", CALLS)
def test_a_time_includes_the_write_that_was_in_progress_then(path, call):
    with EventStore(path) as store:
        store.append([note()])
        with write_in_progress(store) as may_commit:
            time = store.point().time
            threading.Timer(0.05, may_commit.set).start()
            assert CALLS[call](store, time) == 2


def test_only_a_time_after_the_last_event_waits_for_a_writer(path):
    with EventStore(path) as writer:
        memory = Memory(writer)
        first, _, last = memory.put("k", 1), writer.tag("then"), memory.put("k", 2)
    with EventStore(path, lock_timeout_seconds=0.01) as store, writer_lock_held(path):
        points = [None, 1, "then", first.time, last.time, store.point()]
        assert [store.point(point).seq for point in points] == [3, 1, 1, 1, 3, 3]
        now = datetime.now(UTC)
        for call in (store.point, store.read, Memory(store).diff, lambda time: revert(store, to=time)):
            with pytest.raises(LockTimeoutError, match="write in progress"):
                call(now)


def test_a_simulation_and_its_fork_keep_their_clock_and_a_real_fork_settles(path, tmp_path, clock):
    with EventStore(path, clock=clock) as simulation:
        simulation.append([note()])
        with writer_lock_held(path):
            assert simulation.point(clock.move(hours=1)).seq == 1
        with simulation.fork(tmp_path / "simulated") as fork:
            assert fork.point().time == clock.now
    with EventStore(path) as store, store.fork(tmp_path / "real") as fork, write_in_progress(fork) as may_commit:
        threading.Timer(0.05, may_commit.set).start()
        assert fork.point(datetime.now(UTC)).seq == 2


def test_back_to_back_windows_of_a_readonly_handle_see_each_event_of_busy_writers_once(path):
    code = "store = EventStore(path)\nwhile True: store.append([NewEvent(type='t')])"
    EventStore(path).close()
    with EventStore(path, readonly=True) as store:
        start, seen = datetime.now(UTC), []
        with running(python_command(code, path)), running(python_command(code, path)):
            wait_until(lambda: store.head.seq)
            for _ in range(300):
                end = datetime.now(UTC)
                seen += seqs(store.read(start, end))
                start = end
        assert seen == seqs(store.read(0, end))


def test_the_last_time_of_a_log_that_is_ahead_gains_no_events(path):
    with EventStore(path, clock=lambda: datetime.now(UTC) + timedelta(days=900)) as store:
        [ahead] = store.append([note()])
    with EventStore(path) as store:
        assert store.point(ahead.time).seq == 1
        [later] = store.append([note()])
        assert (store.point(ahead.time).seq, later.time - ahead.time) == (1, timedelta(microseconds=1))


def test_a_system_clock_that_stands_still_is_not_waited_for(path, monkeypatch):
    monkeypatch.setattr("time.time_ns", lambda: 10**18)
    for store in (EventStore(path), EventStore.in_memory()):
        with store:
            store.append([note()])
            assert store.point(store.append([note()])[0].time).seq == 2


def append_dated(store, *times):
    def work(txn):
        return [txn.append([draft_event(note())], time_us=to_us(time))[0].time for time in times]

    return log_of(store).write(work)


def test_only_an_empty_log_takes_events_at_past_times(path):
    first, second, third = (datetime(year, 1, 1, tzinfo=UTC) for year in (2001, 2002, 2003))
    with EventStore(path) as store:
        assert append_dated(store, first, second, first) == [first, second, second]
        settled = store.point(datetime.now(UTC))
        late, later = append_dated(store, third, third)
        assert settled.time < late == later
        assert store.point(settled.time) == settled


def test_a_dated_append_leaves_the_last_time_of_a_log_that_is_ahead_settled(path):
    with EventStore(path, clock=lambda: datetime.now(UTC) + timedelta(days=900)) as store:
        [ahead] = store.append([note()])
    with EventStore(path) as store:
        append_dated(store, store.point(ahead.time).time)
        assert store.point(ahead.time).seq == 1


def test_a_write_transaction_does_not_wait_for_itself(path):
    with EventStore(path, lock_timeout_seconds=0.01) as store:
        store.append([note()])
        assert log_of(store).write(lambda txn: txn.view().point(txn.now().time)).seq == 1

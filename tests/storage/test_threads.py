import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from eventstore import ConflictError, EventStore, LockTimeoutError, Memory
from eventstore.store import log_of
from support import data_file, faults_in_process, note, queued_writes, seqs, wait_until, writer_lock_held


def commits(store):
    return log_of(store).backend.volume.last_commit()


def test_threads_that_append_at_once_lose_nothing(store):
    def write(thread):
        return [store.append([note([thread, n, 0]), note([thread, n, 1])]) for n in range(30)]

    with ThreadPoolExecutor(8) as pool:
        batches = [batch for result in pool.map(write, range(8)) for batch in result]
    assert all(second.seq == first.seq + 1 for first, second in batches)
    assert list(store.read()) == sorted((event for batch in batches for event in batch), key=lambda event: event.seq)


def test_expect_makes_increments_atomic(store):
    memory = Memory(store)
    memory.put("count", 0)

    def increment(_):
        while True:
            entry = memory.get("count")
            try:
                return memory.put("count", entry.value + 1, expect=entry.seq)
            except ConflictError:
                continue

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(increment, range(60)))
    assert [entry.value for entry in memory.history("count")] == list(range(61))


def test_waiting_threads_share_one_commit_and_a_conflict_fails_only_its_caller(path):
    calls = [
        {"events": [note("first", key="k")], "expect": {("default", "k"): 0}},
        {"events": [note("loser", key="k")], "expect": {("default", "k"): 0}},
        {"events": [note("once")], "idempotency_key": "once"},
        {"events": [note("once")], "idempotency_key": "once"},
        {"events": [note("last")]},
    ]
    with EventStore(path) as store, ThreadPoolExecutor(len(calls)) as pool:
        before, futures = commits(store), []
        with writer_lock_held(path):
            for call in calls:
                futures.append(pool.submit(store.append, **call))
                wait_until(lambda: queued_writes(store) == len(futures))
        assert isinstance(futures.pop(1).exception(), ConflictError)
        assert [seqs(future.result()) for future in futures] == [[1], [2], [2], [3]]
        assert commits(store) == before + 1


@pytest.mark.parametrize("committed", [False, True])
def test_an_interrupted_leader_neither_loses_nor_doubles_the_others_writes(path, monkeypatch, committed):
    with EventStore(path) as store, ThreadPoolExecutor(3) as pool:
        backend = log_of(store).backend
        write = backend.write

        def interrupted_write(work, deadline):
            def work_and_stop(writer):
                work(writer)
                raise KeyboardInterrupt

            monkeypatch.undo()
            wait_until(lambda: queued_writes(store) == 3)
            write(work if committed else work_and_stop, deadline)
            raise KeyboardInterrupt

        monkeypatch.setattr(backend, "write", interrupted_write)
        leader = pool.submit(store.append, [note("leader")])
        wait_until(lambda: queued_writes(store) == 1)
        others = [pool.submit(store.append, [note(name)]) for name in "ab"]
        assert isinstance(leader.exception(), KeyboardInterrupt)
        acknowledged = sorted((future.result()[0] for future in others), key=lambda event: event.seq)
        assert list(store.read(after=int(committed))) == acknowledged


def test_a_batch_that_an_interrupted_leader_committed_is_not_reported_as_timed_out(path, monkeypatch):
    with EventStore(path, lock_timeout_seconds=1) as store, ThreadPoolExecutor(2) as pool, ExitStack() as stack:
        backend = log_of(store).backend

        def interrupted_write(work, deadline):
            monkeypatch.undo()
            wait_until(lambda: queued_writes(store) == 2)
            backend.write(work, deadline)
            stack.enter_context(writer_lock_held(path))
            raise KeyboardInterrupt

        monkeypatch.setattr(backend, "write", interrupted_write)
        pool.submit(store.append, [note("leader")])
        wait_until(lambda: queued_writes(store) == 1)
        assert pool.submit(store.append, [note("follower")]).result() == list(store.read(1))


def test_a_batch_that_is_being_committed_no_longer_times_out(path, monkeypatch):
    with EventStore(path, lock_timeout_seconds=1) as store, ThreadPoolExecutor(2) as pool:
        backend = log_of(store).backend

        def slow_write(work, deadline):
            monkeypatch.undo()
            wait_until(lambda: queued_writes(store) == 2)
            return backend.write(lambda writer: (work(writer), time.sleep(1.3))[0], deadline)

        monkeypatch.setattr(backend, "write", slow_write)
        pool.submit(store.append, [note("leader")])
        wait_until(lambda: queued_writes(store) == 1)
        assert seqs(pool.submit(store.append, [note("follower")]).result()) == [2]


def test_every_waiting_thread_times_out_and_none_writes_later(path):
    with EventStore(path, lock_timeout_seconds=0.1) as store, ThreadPoolExecutor(4) as pool:
        with writer_lock_held(path):
            errors = [future.exception() for future in [pool.submit(store.append, [note()]) for _ in range(4)]]
        assert all(isinstance(error, LockTimeoutError) for error in errors)
        assert seqs(store.append([note()])) == [1]


def test_the_map_grows_under_readers_in_other_threads(path):
    with EventStore(path) as store, ThreadPoolExecutor(3) as pool:
        memory, done = Memory(store, "small"), threading.Event()
        memory.put("k", "v")

        def read():
            while not done.is_set():
                assert memory.get("k").value == "v"

        readers = [pool.submit(read) for _ in range(3)]
        try:
            for _ in range(3):
                store.append([note(bytes(12_000_000)), note(bytes(12_000_000))])
        finally:
            done.set()
        assert [reader.exception() for reader in readers] == [None] * 3
        assert data_file(path).stat().st_size > 64 << 20
        assert faults_in_process(store) == []


def test_threads_may_create_open_and_close_one_store_at_once(path):
    def visit(number):
        with EventStore(path) as store:
            store.append([note(number)])
            return store.log_id

    with ThreadPoolExecutor(8) as pool:
        assert len(set(pool.map(visit, range(80)))) == 1
    with EventStore(path) as store:
        assert sorted(event.data for event in store.read()) == list(range(80))

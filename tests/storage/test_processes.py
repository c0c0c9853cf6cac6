"""Real processes that write together, fork, hang and die."""

import fcntl
import random
import shutil
import signal
import subprocess
import time
from collections import Counter
from contextlib import ExitStack

import pytest

from eventstore import EventStore, LockTimeoutError, Memory, StorageError, check_health
from eventstore.storage.lmdb.environment import MAX_READERS
from eventstore.store import log_of
from sampling import amount
from support import (
    PATIENCE_SECONDS,
    data_file,
    fill,
    note,
    python_command,
    run_command,
    run_python,
    running,
    seqs,
    wait_until,
    writer_lock_held,
)

# Appends batches of three until told to stop, and notes each one that was acknowledged.
WRITER = """
    name, acknowledgements, stop = sys.argv[2:]
    store, done = EventStore(path), os.open(acknowledgements, os.O_WRONLY | os.O_APPEND)
    number = int(open(acknowledgements).read().count(name + " "))  # So a successor retries the batch in doubt.
    print("ready", flush=True)
    while not os.path.exists(stop):
        batch = [NewEvent(type="part", namespace=name, key=str(part), data=[number, "x" * 900]) for part in range(3)]
        events = store.append(batch, idempotency_key=str(number))
        os.write(done, f"{name} {number} {events[0].seq} {events[-1].hash.hex()}\\n".encode())
        number += 1
"""

HOLD_A_READER = """
    import lmdb
    env = lmdb.open(path + "/volume-1", readonly=True)
    held = []
    try:
        while len(held) < int(sys.argv[2]):
            held.append(env.begin())
    except lmdb.ReadersFullError:
        pass
    print(len(held), flush=True)
    time.sleep(60)
"""


def test_four_writers_one_killed_again_and_again_lose_and_tear_nothing(path, tmp_path):
    acknowledgements, stop, rng = tmp_path / "acknowledged", tmp_path / "stop", random.Random(4)
    acknowledgements.touch()

    def writer(name):
        return running(python_command(WRITER, path, name, acknowledgements, stop))

    with ExitStack() as stack:
        steady = [stack.enter_context(writer(name)) for name in "abc"]
        for kill in range(amount(5, long=20)):
            with writer("victim") as victim:
                assert victim.stdout.readline() == "ready\n"
                if kill == 1:  # On a busy machine, each might otherwise die before its first write.
                    wait_until(lambda: "victim" in acknowledgements.read_text())
                time.sleep(rng.uniform(0.005, 0.06))
                assert victim.poll() is None
        assert check_health(path).ok  # while the others write
        stop.touch()
        assert [(process.wait(PATIENCE_SECONDS), process.stderr.read()) for process in steady] == [(0, "")] * 3

    with EventStore(path) as store:
        events = list(store.read())
    batches = [events[start : start + 3] for start in range(0, len(events), 3)]
    for batch in batches:
        assert [(event.key, event.ends_batch) for event in batch] == [("0", False), ("1", False), ("2", True)]
        assert len({(event.namespace, event.data[0]) for event in batch}) == 1
    assert set(Counter((first.namespace, first.data[0]) for first, _, _ in batches).values()) == {1}
    stored = {f"{first.namespace} {first.data[0]} {first.seq} {last.hash.hex()}" for first, _, last in batches}
    acknowledged = set(acknowledgements.read_text().splitlines())
    assert acknowledged <= stored
    assert len(stored - acknowledged) <= 1
    assert {line.split()[0] for line in acknowledged} == {"a", "b", "c", "victim"}
    assert check_health(path).ok


@pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")
@pytest.mark.parametrize(
    ("call", "fault"),
    [(call, fault) for call in ("pwrite64", "fdatasync") for fault in ("signal=KILL", "error=EIO")],
)
def test_a_kill_or_an_error_at_each_step_of_a_commit_leaves_all_or_nothing(tmp_path, call, fault):
    for step in range(1, 20):
        path = fill(tmp_path / str(step), 10)
        inject = ["strace", "-o", "/dev/null", "-e", f"trace={call}", "-e", f"inject={call}:{fault}:when={step}"]
        with EventStore(path) as store:  # It stays open, so that LMDB's locks are not simply reset.
            result = run_command("put", path, "k", "v", prefix=inject)
            assert "Traceback" not in result.stderr
            assert store.append([note()])[0].seq == (12 if result.returncode == 0 else 11)
        assert check_health(path).ok
        if result.returncode == 0:
            break
    assert 1 < step < 19


@pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")
def test_an_append_is_synced_before_it_returns(path, tmp_path):
    code = "store = EventStore(path); store.append([NewEvent(type='t')]); os.write(1, b'acknowledged')"
    run_python(code, path, prefix=["strace", "-y", "-o", tmp_path / "trace"])
    calls = (tmp_path / "trace").read_text().partition("acknowledged")[0].splitlines()
    [meta_page_opening] = [call for call in calls if "data.mdb" in call and "O_DSYNC" in call][-1:]
    synchronous = meta_page_opening.rpartition("= ")[2]
    *_, pages, sync, meta_page = (call for call in calls if call.startswith(("pwrite", "fdatasync")))
    assert pages.startswith("pwrite")
    assert sync.startswith("fdatasync(")
    assert meta_page.startswith(f"pwrite64({synchronous}")
    for folder in (path.parent, path, path / "volume-1"):
        assert any(call.startswith("fsync(") and f"<{folder}>)" in call for call in calls)


def test_processes_that_create_a_store_at_once_get_the_same_one(path):
    code = "print(flush=True); input(); s = EventStore(path); s.append([NewEvent(type='t')]); print(s.log_id)"
    with ExitStack() as stack:
        processes = [stack.enter_context(running(python_command(code, path))) for _ in range(4)]
        for process in processes:
            process.stdout.readline()
        for process in processes:
            print(file=process.stdin, flush=True)
        ids = {process.stdout.read().strip() for process in processes}
    with EventStore(path) as store:
        assert (ids, store.head.seq) == ({store.log_id}, 4)


def test_a_fork_amid_other_threads_reads_and_writes_leaves_both_sides_whole(path):
    code = """
        import threading, warnings
        warnings.simplefilter("ignore", DeprecationWarning)  # Python 3.12 frowns on forking with threads.
        store = EventStore(path)
        memory, stop, counts = Memory(store), threading.Event(), [0, 0]
        memory.put("fixed", "value")
        replay = store.read()

        def busy(number):
            while not stop.is_set():
                memory.put("parent", number)
                counts[number] += 1
                assert memory.get("fixed").value == "value"

        threads = [threading.Thread(target=busy, args=[number]) for number in range(2)]
        for thread in threads:
            thread.start()
        for number in range(15):
            if not (child := os.fork()):
                assert next(replay).key == "fixed"
                memory.put("child", number)
                with EventStore(path) as again:
                    assert Memory(again).get("child").value == number
                store.close()
                os._exit(0)
            assert os.waitpid(child, 0)[1] == 0
        assert all(thread.is_alive() for thread in threads)
        stop.set()
        for thread in threads:
            thread.join()
        assert [entry.value for entry in memory.history("child")] == list(range(15))
        print(1 + 15 + sum(counts))
    """
    acknowledged = int(run_python(code, path))
    report = check_health(path)
    assert (report.ok, report.healthy) == (True, acknowledged)


def test_a_forked_child_inherits_nothing_of_lmdbs(path):
    code = """
        def lmdb_files():
            names = [os.path.realpath(f"/proc/self/fd/{name}") for name in os.listdir("/proc/self/fd")]
            return sum(".mdb" in line for line in [*names, *open("/proc/self/maps")])

        store = EventStore(path)
        assert lmdb_files()
        if not (child := os.fork()):
            os._exit(lmdb_files())
        print(os.waitpid(child, 0)[1])
    """
    assert run_python(code, path) == "0\n"


@pytest.mark.parametrize("moment", ["before the rows", "after the rows"])
@pytest.mark.parametrize(
    ("handler", "outcome"),
    [
        ("os.waitpid(os.fork() or os._exit(0), 0)", "1"),
        ("store.close()", "ClosedError"),
        ("store.close(), sys.exit()", "SystemExit"),
        ("store.append([NewEvent(type='t')])", "LockTimeoutError"),
        ("EventStore(path).append([NewEvent(type='t')])", "LockTimeoutError"),
    ],
)
def test_a_signal_handler_in_mid_append_never_loses_what_was_acknowledged(path, moment, handler, outcome):
    code = f"""
        import signal
        from eventstore.storage.lmdb import backend as folder, head_file

        owner, name = (head_file.HeadFile, "check") if "before" in {moment!r} else (folder, "unverified_head")
        store, step = EventStore(path, lock_timeout_seconds=float("inf")), getattr(owner, name)

        def step_and_be_signalled(*arguments):
            setattr(owner, name, step)
            result = step(*arguments)
            signal.raise_signal(signal.SIGTERM)
            return result

        setattr(owner, name, step_and_be_signalled)
        signal.signal(signal.SIGTERM, lambda *_: ({handler}))
        try:
            print(store.append([NewEvent(type="t")])[0].seq)
        except BaseException as error:
            print(type(error).__name__)
    """
    assert run_python(code, path).strip() == outcome
    report = check_health(path)
    assert (report.ok, report.healthy) == (True, int(outcome == "1"))


def test_interrupts_while_opening_and_closing_never_lock_the_process_out(path):
    code = """
        import random, signal
        rng, kept = random.Random(6), []
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        sys.unraisablehook = lambda _: signal.setitimer(signal.ITIMER_REAL, 0.001)  # It fell into a finalizer.
        for _ in range(500):
            try:
                signal.setitimer(signal.ITIMER_REAL, rng.uniform(0.00001, 0.003))
                while True:
                    with EventStore(path) as store:
                        store.head
            except KeyboardInterrupt as error:
                kept = [error] * rng.randrange(2)  # as an interactive prompt keeps the last one
        print(EventStore(path).append([NewEvent(type="t")])[0].seq)
    """
    assert run_python(code, fill(path, 1)) == "2\n"


def test_a_forked_child_does_not_keep_its_dead_parents_lock(path):
    code = """
        def clock_that_dies_holding_the_lock():
            if dying:
                os.kill(os.getpid(), 9)
            return __import__("datetime").datetime.now().astimezone()

        dying, store = False, EventStore(path, clock=clock_that_dies_holding_the_lock)
        store.append([NewEvent(type="t")])
        if not os.fork():
            print("child lives", flush=True)
            sys.stdin.read()
            os._exit(0)
        dying = True
        store.append([NewEvent(type="t")])
    """
    with running(python_command(code, path)) as parent:
        assert parent.stdout.readline() == "child lives\n"
        assert parent.wait(PATIENCE_SECONDS) == -signal.SIGKILL
        with EventStore(path) as store:
            assert seqs(store.append([note()])) == [2]


def test_a_replay_goes_on_while_another_process_grows_the_map(path):
    with EventStore(fill(path, 300)) as store:
        replay = store.read()
        first = next(replay)
        run_python(
            "s = EventStore(path)\nfor _ in range(6): s.append([NewEvent(type='t', data=bytes(15 << 20))])", path
        )
        assert seqs([first, *replay]) == list(range(1, 301))
        assert seqs(store.append([note()])) == [307]


def test_a_stuck_writer_makes_writers_time_out_and_delays_no_reader(path):
    with writer_lock_held(fill(path, 1)), EventStore(path, lock_timeout_seconds=0.05) as store:
        with pytest.raises(LockTimeoutError, match="nothing was written"):
            store.append([note()])
        assert seqs(store.read()) == [1]
        assert run_command("verify", path).returncode == 0


def test_ctrl_c_interrupts_the_wait_for_the_lock(path):
    code = """
        import signal, threading
        signal.signal(signal.SIGINT, signal.default_int_handler)
        store = EventStore(path, lock_timeout_seconds=float("inf"))
        try:
            threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT]).start()
            store.append([NewEvent(type="interrupted")])
        except KeyboardInterrupt:
            print("interrupted", flush=True)
        input()
        print(store.append([NewEvent(type="t")])[0].seq)
    """
    with ExitStack() as stack:
        with writer_lock_held(fill(path, 1)):
            process = stack.enter_context(running(python_command(code, path)))
            assert process.stdout.readline() == "interrupted\n"
        assert process.communicate("\n", PATIENCE_SECONDS) == ("2\n", "")


@pytest.mark.parametrize("opening", ["EventStore(path, lock_timeout_seconds=5)", "EventStore.in_memory()"])
def test_interrupts_at_random_moments_leave_the_store_usable(path, opening):
    code = f"""
        import random, signal
        store, rng, acknowledged = {opening}, random.Random(5), []
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        for _ in range(400):
            try:
                signal.setitimer(signal.ITIMER_REAL, rng.uniform(0.00001, 0.002))
                while True:
                    acknowledged += store.append([NewEvent(type="t", key="k"), NewEvent(type="t")])
            except KeyboardInterrupt:
                pass
        store.append([NewEvent(type="t")])
        events = list(store.read())
        assert all(events[event.seq - 1] == event for event in acknowledged) and len(events) % 2
        print(check_health(store).ok)
    """
    assert run_python(code, path) == "True\n"


def test_a_killed_reader_does_not_make_the_file_balloon(path):
    with EventStore(fill(path, 1000)) as store:
        with running(python_command(HOLD_A_READER, path, 1)) as reader:
            assert reader.stdout.readline() == "1\n"
        before = data_file(path).stat().st_size
        for _ in range(300):
            store.append([note(key="k")])
        assert data_file(path).stat().st_size - before < 500_000  # It would be over 5 MB.


def test_a_table_full_of_dead_readers_is_cleared(path):
    with EventStore(fill(path, 1)) as store:
        with running(python_command(HOLD_A_READER, path, 10**6)) as reader:
            assert int(reader.stdout.readline()) == MAX_READERS
            with pytest.raises(StorageError, match="reader slots"):
                list(store.read())
        assert "reader slots" in run_command("log", path).stderr
        assert seqs(store.read()) == [1]
        assert run_command("log", path).returncode == 0


def test_half_read_iterators_and_kept_errors_hold_no_reader_slots(path):
    with EventStore(fill(path, 20)) as store:
        kept = []
        for _ in range(MAX_READERS + 10):
            kept.append(store.read())
            next(kept[-1])
            with pytest.raises(ZeroDivisionError) as error:
                log_of(store).read(lambda reader: 1 / 0)
            kept.append(error)
        assert store.head.seq == 20


def test_copying_the_folder_from_within_keeps_lmdbs_locks(path, tmp_path):
    probe = """
        import fcntl
        file, held = open(path + "/volume-1/lock.mdb", "r+"), 0
        for byte in (0, os.getppid()):
            try:
                fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, byte)
            except BlockingIOError:
                held += 1
        print(held)
    """
    with EventStore(fill(path, 1)) as store:
        shutil.copytree(path, tmp_path / "copy")
        assert run_python(probe, path) == "2\n"
        assert run_command("put", path, "k", "v").returncode == 0
        assert seqs(store.append([note()])) == [3]
    assert (check_health(path).healthy, check_health(tmp_path / "copy").healthy) == (3, 1)


def test_a_deleted_lock_file_loses_no_commit(path):
    with EventStore(fill(path, 1)) as store:
        (path / "volume-1" / "lock.mdb").unlink()
        assert run_command("put", path, "k", "theirs").returncode == 0
        assert seqs(store.append([note()])) == [3]
        assert Memory(store).get("k").value == "theirs"


def test_a_reader_catches_up_after_the_lock_file_was_deleted(path):
    with EventStore(fill(path, 1), readonly=True) as store:
        (path / "volume-1" / "lock.mdb").unlink()
        for seq in (2, 3, 4):
            assert run_command("put", path, "k", "v").returncode == 0
            wait_until(lambda seq=seq: store.head.seq == seq)


def test_a_stale_lock_table_is_refused_rather_than_undoing_a_commit(path):
    lock_file = path / "volume-1" / "lock.mdb"
    with EventStore(fill(path, 1)) as store:
        stale = lock_file.read_bytes()
        store.append([note()])
        with lock_file.open("r+b") as file:
            file.write(stale)
        with pytest.raises(StorageError, match="out of step"):
            store.append([note()])
    with EventStore(path) as store:
        assert seqs(store.append([note()])) == [3]


def test_two_containers_with_one_process_id_get_a_clear_error(path):
    container = ["unshare", "--user", "--map-root-user", "--pid", "--fork", "--kill-child"]
    if not shutil.which("unshare") or subprocess.run([*container, "true"], capture_output=True).returncode:
        pytest.skip("needs PID namespaces")
    code = "s = EventStore(path); print(os.getpid(), flush=True); input(); print(s.append([NewEvent(type='t')])[0].seq)"
    with running(container + python_command(code, fill(path, 1))) as first:
        assert first.stdout.readline() == "1\n"
        second = run_command("put", path, "k", "v", prefix=container)
        assert second.returncode == 1
        assert "Another process with this one's id (1)" in second.stderr
        assert first.communicate("\n", PATIENCE_SECONDS) == ("2\n", "")
    assert run_command("put", path, "k", "v", prefix=container).returncode == 0
    assert check_health(path).healthy == 3


def test_a_writer_that_is_waiting_goes_before_one_that_has_just_finished(path):
    def someone_is_at_the_gate():
        with (path / "gate.lock").open() as gate:
            try:
                fcntl.flock(gate, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return True
        return False

    with EventStore(fill(path, 1)) as store, ExitStack() as stack:
        with writer_lock_held(path):
            stack.enter_context(running(python_command("EventStore(path).append([NewEvent(type='waited')])", path)))
            wait_until(someone_is_at_the_gate)
        store.append([note()])
        assert [event.type for event in store.read(1)] == ["waited", "note"]


def test_a_fork_while_another_thread_purges_leaves_both_processes_their_store(path):
    code = """
        import threading
        store = EventStore(path)
        store.append([NewEvent(type="note", key=str(number)) for number in range(10)])
        store.erase("default", "1", purge=False)
        copying, forked = threading.Event(), threading.Event()
        purging = threading.Thread(target=lambda: store.purge(progress=lambda *_: (copying.set(), forked.wait())))
        purging.start()
        copying.wait()
        reading, writing = os.pipe()
        if not (child := os.fork()):
            os.read(reading, 1)
            os._exit(store.append([NewEvent(type="note")])[0].seq)
        forked.set()
        purging.join()
        store.append([NewEvent(type="note")])
        os.write(writing, b"x")
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    """
    assert run_python(code, path) == "14\n"

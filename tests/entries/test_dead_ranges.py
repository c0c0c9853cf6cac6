"""Small reads skip what was reverted, deleted or has ended, and give what a walk over all of it gives."""

import random
import runpy
from contextlib import contextmanager, suppress
from datetime import timedelta

import msgspec
import pytest
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.store.base import PutOp

from eventstore import EventStore, IntegrityError, InvalidInputError, Memory, revert
from eventstore.format import records
from eventstore.log.txn import KeyVersions
from eventstore.projections.entries import dead_ranges, live_keys, resolve, version_walks
from eventstore.projections.fold.project import fold
from eventstore.projections.health.cache_check import check_caches
from eventstore.projections.memory.listings import messages_after
from eventstore.projections.memory.view import reader_of
from eventstore.store import log_of
from eventstore.tools.adapters.langgraph import LangGraphSaver, LangGraphStore
from eventstore.tools.adapters.langgraph.item_directory import Directory, _DirectoryFold, directory_at
from eventstore.verify.report import Phase
from sampling import amount
from support import ROOT, START, drop_caches, files_holding, keys, note, run_python

BENCHMARK = runpy.run_path(ROOT / "benchmarks" / "small_reads.py")
HISTORIES, put_versions = BENCHMARK["HISTORIES"], BENCHMARK["put_versions"]
THREAD = {"configurable": {"thread_id": "t", "checkpoint_ns": ""}}
WALKED_ONCE = {"expired keys"}  # No write can save what these need.
KEYS = ["a", "ab", "b", "x" * 70, "x" * 71]


@pytest.fixture
def cost(monkeypatch):
    """Return a function that counts the events which a call decodes, and the seeks for a key's versions."""
    steps = []
    for owner, name in (records, "decode_record"), (KeyVersions, "last_undated"):
        real = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *given, real=real: steps.append(1) or real(*given))

    def count(work, *arguments):
        steps.clear()
        work(*arguments)
        return len(steps)

    return count


@contextmanager
def plain_walks(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(dead_ranges.DeadRanges, "_holding", lambda *_: None)
        patch.setattr(dead_ranges.DeadRanges, "_save_if_worthwhile", lambda _: None)
        patch.setattr(version_walks, "_MAX_SHORTCUTS", 0)
        yield


@pytest.mark.in_ram
@pytest.mark.parametrize("name", HISTORIES)
def test_a_small_read_of_a_newly_opened_store_does_not_walk_over_the_history(path, cost, name):
    size, limit = (600, 300) if name == "messages deleted one by one" else (200, 200)  # Deletes save less often.
    with EventStore(path) as store:
        reads = HISTORIES[name](store, size)
    for work, read in reads.items():
        with EventStore(path, readonly=True) as store:
            if name in WALKED_ONCE or work == "context()":  # The windows have up to 256 events to fold.
                read(store)
            assert cost(read, store) < limit, work


def test_writes_to_a_key_cost_the_same_after_many_were_reverted_or_scheduled(cost):
    store = EventStore.in_memory()
    memory, far = Memory(store), START + timedelta(days=100_000)
    message = memory.add_message("Hello")

    def write(hours):
        for hour in hours:
            revert(store, seqs=[memory.put("undone", hour)])
            revert(store, seqs=[memory.delete(message.key)])
            memory.put("slot", 1, valid_from=far + timedelta(hours=hour), valid_until=far + timedelta(hours=hour + 1))

    _, early, _, late = (cost(write, range(*hours)) for hours in ((40,), (40, 60), (60, 130), (130, 150)))
    assert late < 1.5 * early
    reader = reader_of(memory)
    assert cost(reader.log.read_key, "default", "slot", resolve.current_and_future_versions, reader.point) < 150 * 20


def test_deleting_a_message_costs_the_same_however_many_were_deleted_before(cost, monkeypatch):
    memory, spans, bounds = Memory(EventStore.in_memory()), [], live_keys._bounds
    monkeypatch.setattr(live_keys, "_bounds", lambda *given: spans.append(1) or bounds(*given))
    names = BENCHMARK["add_messages"](memory, 1500)
    assert cost(lambda: [memory.delete(name) for name in names]) < 16 * len(names)
    assert len(spans) < 3 * len(names)


def test_the_pages_of_an_interleaved_conversation_begin_behind_any_key():
    memory = Memory(EventStore.in_memory())
    names = BENCHMARK["add_messages"](memory, 20)
    for key in "a", "message/", *names, "z":
        later, earlier = (keys(messages_after(memory, "a", key, reverse=each)) for each in (False, True))
        assert later == [name for name in names[::2] if name > key]
        assert earlier == [name for name in names[::2] if name < key][::-1]


def test_a_first_context_folds_few_of_many_reverts(cost):
    store = EventStore.in_memory()
    for number in range(60):
        revert(store, seqs=[Memory(store).put("k", number)])
    assert cost(Memory(store).context) < 600


@pytest.mark.parametrize("is_dated", [False, True])
def test_a_get_skips_the_values_that_ended_one_after_another(cost, clock, is_dated):
    memory = Memory(EventStore.in_memory(clock=clock))
    for number in range(150):
        memory.put("k", number, valid_from=clock.now if is_dated else None, valid_until=clock.now + timedelta(hours=1))
        clock.move(hours=2)
    assert cost(memory.get, "k") < 75


def test_a_listing_skips_the_keys_that_expired_before_the_last_writes(cost, clock):
    memory = Memory(EventStore.in_memory(clock=clock))
    for name in "ab":
        with memory.batch() as batch:
            for number in range(400):
                batch.put(f"{name}{number}", number, ttl=60 if name == "a" else None)
        clock.move(hours=1)
    assert cost(lambda: memory.entries(limit=1)) < 75


def test_a_repeated_get_does_not_read_a_chain_of_reverts_of_a_delete(cost):
    memory = Memory(store := EventStore.in_memory())
    memory.put("k", 1)
    seq = memory.delete("k").seq
    for _ in range(60):
        seq, _ = store.head.seq + 1, revert(store, seqs=[seq])
    assert memory.get("k") is memory.get("k") is None  # One saves the dead copies, and the next the dead retractions.
    assert cost(memory.get, "k") < 30
    revert(store, seqs=[seq])
    assert memory.get("k").value == 1


def test_a_get_after_a_large_revert_does_not_decode_it(monkeypatch):
    put_versions(Memory(store := EventStore.in_memory(), run="bad"), 1100)
    revert(store, runs=["bad"])
    sizes, decode = [], records.decode_body
    monkeypatch.setattr(records, "decode_body", lambda body: sizes.append(len(body)) or decode(body))
    assert Memory(store).get("k") is None
    assert max(sizes) < 400


def test_the_hash_and_time_of_a_large_event_are_checked():
    body = records.Body("note", "default", data="x" * 2000)
    [event], [(_, record)] = records.encode_batch(records.EMPTY_HEAD, 5, [body], [records.encode_body(body)], bytes(16))
    for stored in record, records.with_seal(record, bytes(records.SEAL_BYTES)):
        assert records.hash_and_time(1, stored) == (event.hash, 5)
    for at in range(0, len(record), 7):
        with pytest.raises(IntegrityError):
            records.hash_and_time(1, record[:at] + bytes([record[at] ^ 1]) + record[at + 1 :])


def check_of_caches(store):
    check_caches(log_of(store).view(), phase := Phase("caches"))
    return [fault.seq for fault in phase.faults], phase.note or None


@pytest.mark.parametrize(
    "name", ["reverted messages", "deleted keys", "ended versions", "checkpoints of a deleted run"]
)
def test_the_health_check_finds_a_range_that_hides_something(name, monkeypatch):
    store = EventStore.in_memory()
    Memory(store).put("k", "stays", valid_from="2000-01-01")
    everything = [dead_ranges.DeadRange(b"", b"\xff", 0)]
    monkeypatch.setattr(dead_ranges.RangeFormat, "dump", lambda _, ranges: msgspec.msgpack.encode(everything))
    HISTORIES[name](store, 150)
    assert check_of_caches(store)[0]


def act(rng, store, memory, clock):
    key, choice, head = rng.choice(KEYS), rng.random(), store.head.seq
    start, end = (rng.choice([None, clock.now + timedelta(hours=rng.randint(-4, 4))]) for _ in range(2))
    if choice < 0.35:
        with suppress(InvalidInputError), memory.batch() as batch:
            for _ in range(rng.randint(1, 3)):
                batch.put(key, head, valid_from=start, valid_until=end, ttl=rng.choice([None, None, 3600]))
                start = None
    elif choice < 0.5:
        memory.add_message("Hello", conversation=rng.choice("pq"))
    elif choice < 0.65:
        memory.delete(rng.choice([key, *keys(memory.messages(limit=2))]))
    elif choice < 0.88 and head:
        revert(store, seqs=[rng.randint(max(1, head - rng.choice([4, 40])), head)], derived=False)
    elif choice < 0.89:
        store.erase(memory.namespace, key, purge=False)
    else:
        clock.move(hours=rng.randint(-1, 3))


def answers(view, valid_at):
    reader = reader_of(view)
    return [
        [(view.get(key), view.get(key, valid_at=valid_at)) for key in KEYS],
        [reader.log.read_key(view.namespace, key, resolve.current_and_future_versions, reader.point) for key in KEYS],
        [view.entries(limit=3), view.entries(include_expired=True), view.entries(kind="fact", after="a")],
        [view.messages(limit=2), view.messages("p"), list(messages_after(view, "q", None, reverse=False))],
    ]


@pytest.mark.seeds(3)
def test_saved_ranges_change_no_answer(store, clock, seed, eager_ranges, monkeypatch):
    rng, memory = random.Random(seed), Memory(store)
    monkeypatch.setattr(dead_ranges, "MAX_RANGES", rng.choice([2, 256]))
    for _ in range(amount(30, long=50)):
        act(rng, store, memory, clock)
        view = memory.at(None if rng.random() < 0.7 else rng.randint(0, store.head.seq))
        valid_at = clock.now + timedelta(hours=rng.randint(-4, 4))
        with plain_walks(monkeypatch):
            expected = answers(view, valid_at)
        assert answers(view, valid_at) == expected
    assert check_of_caches(store) == ([], None)


@pytest.mark.seeds(3)
def test_the_saver_lists_what_is_left_in_order(store, seed, eager_ranges):
    rng, saver, left = random.Random(seed), LangGraphSaver(store), {}
    ids = ["1", "11", "110", "12", "2", "21", "3", *("4" * 60 + end for end in "123"), "5"]
    for step in range(40):
        if (choice := rng.random()) < 0.65:
            left[name := rng.choice(ids)] = run = f"run {step % 3}"
            saver.put(THREAD, empty_checkpoint() | {"id": name}, {"run_id": run}, {})
        elif choice < 0.85:
            saver.delete_for_runs([run := f"run {step % 3}"])
            left = {name: each for name, each in left.items() if each != run}
        else:
            saver.prune(["t"], strategy="keep_latest" if choice < 0.95 else "delete")
            left = dict(sorted(left.items())[-1:]) if choice < 0.95 else {}
        before = rng.choice([None, *ids])
        listed = saver.list(THREAD, before=before and {"configurable": {"checkpoint_id": before}})
        expected = sorted((name for name in left if not before or name < before), reverse=True)
        assert [each.checkpoint["id"] for each in listed] == expected
        latest = saver.get_tuple(THREAD)
        assert (latest and latest.checkpoint["id"]) == max(left, default=None)
    assert check_of_caches(store) == ([], None)


def test_what_another_process_brings_back_is_found_in_a_saved_range(path):
    with EventStore(path) as store:
        HISTORIES["reverted messages"](store, 100)
        assert len(Memory(store).messages()) == 20
        retraction = list(store.read(type="memory.retraction"))[50]
        run_python("revert(EventStore(path), seqs=[int(sys.argv[2])])", path, retraction.seq)
        assert keys(Memory(store).messages(limit=11))[0] == retraction.key


def test_an_erasure_leaves_no_key_in_a_saved_range(path):
    with EventStore(path) as store:
        with Memory(store).batch() as batch:
            for number in range(40):
                batch.put(f"secret {number:02}", 1)
                batch.delete(f"secret {number:02}")
        assert Memory(store).entries(limit=1) == []
        names = [f"secret {number:02}" for number in range(40)]
        [bound, *_] = files_holding(next(path.glob("*/caches")), *names)
        store.erase("default", bound)
        assert Memory(store).entries(limit=1) == []
    assert files_holding(path, bound) == []


@pytest.mark.seeds(3)
def test_the_namespaces_under_a_prefix_are_those_of_the_whole_list(store, seed):
    rng = random.Random(seed)
    names = ["a", "a/b", "a/b/c", "ab", "a/c", *(f"z/{number}" for number in range(40))]
    store.append([note(namespace=rng.choice(names[: rng.choice([5, 45])])) for _ in range(150)])
    store.erase(rng.choice(names[1:5]), purge=False)
    for at in 0, 3, 70, None:
        for prefix in "a", "a/b", "ab", "z", "z/1", "none":
            under = [name for name in store.namespaces(at=at) if f"{name}/".startswith(f"{prefix}/")]
            assert store.namespaces(prefix, at=at) == under


def test_a_store_with_a_root_for_each_user_finds_the_namespaces_that_come_and_go(store):
    items = LangGraphStore(store, lambda labels: f"users/{labels[0]}")
    for number in range(80):
        items.put(("ann", f"n{number:02}"), "k", {"n": number})
        assert len(items.list_namespaces(prefix=("ann",))) == number + 1
    items.put(("ann-b",), "k", {})
    store.erase("users/ann/store/ann/n00", purge=False)
    assert items.list_namespaces(prefix=("ann",)) == [("ann", f"n{number:02}") for number in range(1, 80)]


@pytest.mark.parametrize("seed", range(3))
def test_the_directory_has_each_namespace_under_every_path_that_may_spell_its_labels(seed):
    rng, directory, names = random.Random(seed), Directory(), set()
    segments = ["store", "store", "stores", "a", "a-b", "a0", "é", "%~1"]

    def path(most):
        return "".join(f"/{each}" for each in rng.choices(segments, k=rng.randint(0, most)))

    for _ in range(40):
        added = {f"root{path(2)}/store{path(2)}" for _ in range(rng.randint(0, 4))}
        directory, names, wanted = directory.including(added), names | added, f"/store{path(2)}"
        assert directory.candidates(wanted) == {name for name in names if f"{wanted}/" in f"{name}/" or "%~" in name}
    assert directory == Directory().including(names)


def test_a_first_search_with_a_root_for_each_user_reads_few_events_after_single_puts(cost):
    store = EventStore.in_memory()
    items = LangGraphStore(store, lambda labels: f"users/{labels[-1]}")
    for number in range(400):
        items.put((f"team{number // 2}", f"u{number}"), "k", {})
    log_of(store).derived.clear()  # as in a new process
    assert cost(lambda: items.list_namespaces(prefix=("team7",))) < 120
    assert items.list_namespaces(prefix=("team7",)) == [("team7", "u14"), ("team7", "u15")]


def test_after_another_users_erasure_such_a_search_reads_the_namespaces_and_not_their_history(cost):
    store = EventStore.in_memory()
    items = LangGraphStore(store, lambda labels: f"users/{labels[0]}")
    for name in "ann", "bob", "eve":
        items.batch([PutOp((name, "notes"), f"k{number}", {}) for number in range(1500)])
    store.append([note(namespace="users/ann/store/ann/no-items")])
    store.erase("users/bob")
    assert cost(lambda: items.list_namespaces(prefix=("ann",))) < 120
    assert items.list_namespaces() == [("ann", "notes"), ("eve", "notes")]
    saved = directory_at(log_of(store).view(), store.head.seq)
    drop_caches(store)
    assert saved == fold(log_of(store).view(), _DirectoryFold(), None, store.head.seq, below=True).merged()


PURGE_DURING_A_GET = """
import subprocess, threading, time
from eventstore.log.txn import KeyVersions

store, is_long = EventStore(path), KeyVersions.is_long
writer = threading.Thread(target=Memory(store).put, args=("other", 2), daemon=True)

def purge_and_write(key):
    KeyVersions.is_long = is_long
    subprocess.run([sys.executable, "-c", f"import eventstore; eventstore.EventStore({str(path)!r}).purge()"])
    writer.start()
    time.sleep(0.2)  # It now waits to reopen the folder.
    return is_long(key)

KeyVersions.is_long = purge_and_write
reader = threading.Thread(target=Memory(store).get, args=("k",), daemon=True)
reader.start()
reader.join(20)
writer.join(5)
print(reader.is_alive(), writer.is_alive(), flush=True)
import os; os._exit(0)
"""


def test_a_get_that_opens_its_ranges_during_a_purge_does_not_block_a_writer_for_ever(path):
    with EventStore(path) as store:
        HISTORIES["all versions reverted"](store, 40)
        Memory(store, "gone").put("k", 1)
        store.erase("gone", purge=False)
    assert run_python(PURGE_DURING_A_GET, path).split() == ["False", "False"]

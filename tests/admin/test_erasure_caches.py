"""An erasure keeps the caches that it does not touch, and leaves nothing of what it erased in any other."""

import os
import random
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path

import pytest
from erasing import ENTRIES, VECTOR, WORD, Model, Values, add_users, before_each_call, leaks, leaks_in_caches, read_all

from eventstore import Beliefs, EventStore, Memory, check_health, erase_before, project
from eventstore.format import cache_rows
from eventstore.projections.context.outdated import Citations
from eventstore.projections.fold.project import fold
from eventstore.projections.search.index import InvertedIndex
from eventstore.projections.windows.state import WindowState
from eventstore.storage.kv import Erased
from eventstore.storage.lmdb import cache_files, environment
from eventstore.store import log_of
from random_agents import act
from support import data_file, drop_caches, note, run_python, values, wait_until

pytestmark = pytest.mark.in_ram

ENTRY_TYPES = ("memory.put", "memory.message")
ERASURES = {
    "namespace": lambda store: store.erase("users/bob"),
    "key": lambda store: store.erase("users/bob", key="zebra"),
    "purged later": lambda store: (store.erase("users/bob", key="zebra", purge=False), store.purge()),
}


@pytest.fixture
def model():
    return Model()


@pytest.fixture
def replayed(monkeypatch):
    """The namespaces of the events that an index or the windows have applied."""
    namespaces = []
    for kind in InvertedIndex, WindowState:

        def apply(self, log, event, original=kind.apply):
            namespaces.append(event.namespace)
            original(self, log, event)

        monkeypatch.setattr(kind, "apply", apply)
    return namespaces


def fresh_answers(store):
    drop_caches(store)
    return read_all(store, Model())


def prepared(path):
    with EventStore(path) as store:
        add_users(store)
        read_all(store, Model())
    assert leaks_in_caches(path) == [WORD, VECTOR]
    return path


def assert_alice_pays_nothing(store, model, replayed):
    replayed.clear(), model.texts.clear()
    alice, projection = Memory(store, "users/alice", embedder=model.embedder), Values()
    assert len(alice.search("tea", None)) == len(project(store, projection, "users/alice")) == ENTRIES
    assert "tea 3" in alice.context(query="tea").text
    assert (replayed, projection.applied, model.texts) == ([], 0, [])


@pytest.mark.parametrize(("erasure", "forgets"), [("namespace", False), ("key", False), ("purged later", True)])
def test_nothing_is_embedded_again_and_only_the_touched_is_replayed(store, path, model, replayed, erasure, forgets):
    add_users(store)
    read_all(store, model)
    ERASURES[erasure](store)
    if forgets:  # as in a new process
        log_of(store).derived.clear()
    assert leaks(path) == []
    assert_alice_pays_nothing(store, model, replayed)
    answers = read_all(store, model)
    assert (model.texts, leaks(path)) == ([], [])
    assert answers == fresh_answers(store)


def test_retention_keeps_the_vectors_of_what_stays(store, path, clock, model, replayed):
    bob = Memory(store, "users/bob", embedder=model.embedder)
    bob.add_message("an old zebra")
    cutoff = clock.move(days=1)
    clock.move(days=1)
    with Memory(store, "users/alice").batch() as batch:
        for number in range(ENTRIES):
            batch.put(f"k{number}", f"tea {number}")
    bob.add_message("new tea")
    read_all(store, model)
    assert erase_before(store, cutoff).events == 1
    assert_alice_pays_nothing(store, model, replayed)
    assert (values(hit.entry for hit in bob.search("zebra")), model.texts, leaks(path)) == (["new tea"], [], [])


def test_a_read_only_handle_keeps_what_only_it_has_built(path, model, replayed):
    with EventStore(path) as store:
        add_users(store)
    with EventStore(path, readonly=True) as store:
        users = [Memory(store, name, embedder=model.embedder) for name in ("users/alice", "users/bob")]
        assert [len(user.search("tea zebra", None)) for user in users] == [ENTRIES, ENTRIES + 1]
        read_all(store, model)
        run_python("EventStore(path).erase('users/bob', key='zebra')", path)
        assert_alice_pays_nothing(store, model, replayed)
        assert [len(user.search("tea zebra", None)) for user in users] == [ENTRIES, ENTRIES]
        assert (set(replayed), model.texts) == ({"users/bob"}, [])
        assert (read_all(store, model), model.texts) == (fresh_answers(store), [])


@pytest.mark.parametrize("is_offline", [False, True])
def test_a_replica_carries_its_caches_over_the_erasures_of_another_host(host, tmp_path, model, replayed, is_offline):
    first, second = host("a"), host("b")
    add_users(first)
    read_all(second, model)
    assert leaks_in_caches(tmp_path / "b") == [WORD, VECTOR]
    if is_offline:
        second.close()
    first.erase("users/bob", key="k1")
    first.erase("users/bob", key="zebra")
    second = host("b") if is_offline else second
    wait_until(lambda: second.head and not (tmp_path / "b" / "volume-1").exists())  # It purges by itself.
    log_of(second).backend.sync.finish_purging()
    assert leaks(tmp_path / "b") == []
    assert_alice_pays_nothing(second, model, replayed)
    assert (read_all(second, model), model.texts) == (fresh_answers(first), [])


def test_caches_without_a_scope_are_deleted_except_the_hashes(store):
    add_users(store)
    for group in "merkle", "merkle-01", "0123456789abcdef0123456789abcdef":
        log_of(store).caches.save(group, 1, b"blob")
    store.erase("users/bob")
    caches = log_of(store).caches
    assert (caches.load("merkle", 1), caches.seqs("0123456789abcdef0123456789abcdef")) == (b"blob", [])
    assert caches.seqs("merkle-01") == [1]
    assert [(each.verdict, each.note) for each in check_health(store).phases if each.name == "caches"] == [
        ("passed", None)
    ]


def read_zebra(store):
    return Memory(store, "users/bob").get("zebra")


def read_zebra_in_a_thread(store):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(read_zebra, store).result()


def test_a_projection_that_was_given_another_namespaces_data_loses_its_cache(path):
    class Given:
        name, version, initial = "given", 1, list

        def __init__(self, entry):
            self.text = repr(entry)

        def apply(self, state, event):
            state[:] = [self.text]

    with EventStore(path) as store:
        add_users(store)
        project(store, Given(read_zebra(store)), "users/alice")
        assert leaks_in_caches(path) == [WORD]
        store.erase("users/bob")
        assert (leaks(path), project(store, Given(None), "users/alice")) == ([], ["None"])


@pytest.mark.parametrize("read", [read_zebra, read_zebra_in_a_thread, lambda store: [*store.read()]])
def test_a_projection_that_reads_another_namespace_loses_its_cache(path, read):
    class Joining:
        name, version, initial, applied = "joining", 1, list, 0

        def apply(self, state, event):
            self.applied += 1
            state[:] = [repr(read(store))]

    with EventStore(path) as store:
        add_users(store)
        project(store, Joining(), "users/alice")
        assert ("zebra" in project(store, second := Joining(), "users/alice")[0], second.applied) == (True, 0)
        store.erase("users/bob")
        assert (leaks(path), "zebra" in project(store, Joining(), "users/alice")[0]) == ([], False)


def test_a_citation_goes_with_a_message_that_is_erased_in_a_namespace_below(store):
    def citations():
        log = log_of(store).view()
        return fold(log, Citations(log, recent=True), "alice", log.seq(), below=False)

    Memory(store, "alice").put("city", "Oslo", causes=[Memory(store, "alice/chat").add_message("I live in Oslo")])
    assert citations()
    store.erase("alice/chat")
    assert not citations()


def test_a_vector_goes_with_any_part_of_its_threads_message(path, model):
    from langgraph.graph import MessagesState
    from thread_graphs import THREAD, replying

    from exporting import say

    with EventStore(path) as store:
        graph = replying(store, MessagesState, lambda _: {})
        graph.update_state({"configurable": {"thread_id": "t"}}, {"messages": ["zebra " * 2000]})
        say(graph, "tea")
        thread = Memory(store, THREAD, embedder=model.embedder)
        thread.search("zebra")
        assert VECTOR in leaks_in_caches(path)
        holders = [event for event in store.read() if "zebra" in repr(event.data)]
        assert {event.type for event in holders} == {"langgraph.part"}
        for event in holders:
            store.erase(THREAD, key=event.key)
        assert leaks(path) == []


@pytest.mark.parametrize(
    ("owner", "name", "broken", "left"),
    [
        (Erased, "scopes", lambda self: {"", *self.namespaces.values()}, [WORD, VECTOR]),
        (Erased, "scopes", lambda self, scopes=Erased.scopes: scopes(self) - {""}, [WORD]),
        (cache_rows, "without_erased", lambda file, is_erased: None, [VECTOR]),
    ],
    ids=["parents", "whole log", "vectors"],
)
def test_the_scan_notices_a_cache_that_is_wrongly_carried_over(path, monkeypatch, owner, name, broken, left):
    monkeypatch.setattr(owner, name, broken)
    with EventStore(prepared(path)) as store:
        store.erase("users/bob", key="zebra")
    assert leaks(path) == left


def test_a_kill_at_any_step_leaves_right_answers_and_nothing_after_the_next_purge(path, tmp_path):
    code = """
        import shutil, signal, itertools
        sys.path.append(sys.argv[2])
        from erasing import before_each_call
        for step in itertools.count():
            shutil.copytree(path, copy := f"{path}-{step}")
            if not (child := os.fork()):
                store, calls = EventStore(copy), itertools.count()
                kill = lambda: next(calls) == step and os.kill(os.getpid(), signal.SIGKILL)
                with before_each_call({"commit", "rename", "replace", "mkdir", "fsync", "write"}, kill):
                    store.erase("users/bob", key="zebra")
                os._exit(0)
            if not os.waitpid(child, 0)[1]:
                break
    """
    run_python(code, prepared(path), Path(__file__).parents[1] / "helpers")
    with EventStore(path) as store:
        before = read_all(store, Model())[0]
        store.erase("users/bob", key="zebra")
        after = fresh_answers(store)[0]
    outcomes = set()
    for copy in tmp_path.glob(f"{path.name}-*"):
        with EventStore(copy) as store:
            is_erased, model = Memory(store, "users/bob").get("zebra") is None, Model()
            assert read_all(store, model)[0] == (after if is_erased else before), copy
            store.purge()
            assert leaks(copy) == ([] if is_erased else [WORD, VECTOR]), copy
            outcomes.add((is_erased, bool(model.texts)))
    assert outcomes == {(False, False), (True, True), (True, False)}


@pytest.mark.parametrize("purge", [False, True])
def test_a_reader_who_is_killed_at_any_step_after_an_erasure_has_saved_nothing_of_it(tmp_path, purge):
    """The erasure comes before one of the reader's calls, each in turn. The files are scanned before each later one."""
    with EventStore(tmp_path / "start") as store, Memory(store, "users/bob").batch() as batch:
        for number in range(ENTRIES):
            batch.put(f"k{number}", "tea" if number else "zebra")
    for step in count():
        path, calls, found = shutil.copytree(tmp_path / "start", tmp_path / str(step)), count(), []
        with EventStore(path) as store, EventStore(path) as other:

            def hook(step=step, path=path, calls=calls, found=found, other=other):
                if (call := next(calls)) == step:
                    other.erase("users/bob", key="k0", purge=purge)
                if call >= step:
                    found.append(leaks_in_caches(path))

            with before_each_call({"mkdir", "open", "unlink", "write"}, hook):
                Memory(store, "users", embedder=Model().embedder).search("tea", below=True)
            assert not any(found), step
            if not found:
                break
            assert (leaks(path) if purge else leaks_in_caches(path)) == [], step
    assert step > 10


class UnsyncedRemovals:
    """Notes what is removed from each folder of caches until that folder is synced, and can put it all back."""

    def __init__(self, monkeypatch, path, spare):
        self._path, self._spare, self._removed, self._open = path, spare, [], []
        for name in "unlink", "rename":
            monkeypatch.setattr(os, name, self._noting(getattr(os, name)))
        monkeypatch.setattr(os, "fsync", self._sync)

    def _noting(self, remove):
        def note_and_remove(source, *target, **options):
            is_within_folder = target and Path(target[0]).parent == Path(source).parent  # Such a rename is atomic.
            if "/caches/" in str(source) and os.path.exists(source) and not is_within_folder:
                copy = self._spare / f"removed-{len(self._open)}"
                (shutil.copytree if os.path.isdir(source) else shutil.copy)(source, copy)
                self._open.append(os.open(Path(source).parent, os.O_RDONLY))  # so that its inode is not used again
                self._removed.append((os.fstat(self._open[-1]).st_ino, Path(source).name, copy))
            remove(source, *target, **options)

        return note_and_remove

    def _sync(self, descriptor):
        self._removed = [each for each in self._removed if each[0] != os.fstat(descriptor).st_ino]

    def undo(self):
        folders = {each.stat().st_ino: each for each in self._path.glob("*/caches/**/")}
        for inode, name, copy in self._removed:
            if inode in folders and copy.is_dir():
                shutil.copytree(copy, folders[inode] / name, dirs_exist_ok=True)
            elif inode in folders:
                shutil.copy(copy, folders[inode] / name)
        for descriptor in self._open:
            os.close(descriptor)


@pytest.mark.parametrize("syncs", [True, False])
def test_a_power_cut_that_undoes_unsynced_removals_brings_back_nothing(path, tmp_path, monkeypatch, model, syncs):
    with EventStore(prepared(path)) as store:
        with monkeypatch.context() as patch:
            removals = UnsyncedRemovals(patch, path, tmp_path)
            if not syncs:
                patch.setattr(cache_files, "sync_folder", lambda _: None)
            bob = Memory(store, "users/bob", embedder=model.embedder)
            for number in range(20):  # Small segments are merged, and so removed.
                bob.put("zebra" if number < 10 else f"new{number}", f"{'zebra' if number < 10 else 'tea'} {number}")
                bob.search("tea")
            store.erase("users/bob", key="zebra", purge=False)
        removals.undo()
        store.purge()
    assert leaks(path) == ([] if syncs else [WORD, VECTOR])


def test_caches_from_before_an_erasure_that_did_not_move_them_are_neither_used_nor_kept(path, tmp_path):
    caches = data_file(prepared(path)).with_name("caches")
    shutil.copytree(caches, tmp_path / "copy")
    with EventStore(path) as store:
        store.erase("users/bob", purge=False)
        shutil.rmtree(caches)
        shutil.copytree(tmp_path / "copy", caches)
        assert "zebra" not in repr(read_all(store, Model()))
        store.purge()
    assert leaks(path) == []


@pytest.mark.parametrize("moment", ["_move_untouched", "_move_rows", "switch"])
def test_a_reader_waits_for_caches_that_are_being_moved(path, monkeypatch, model, replayed, moment):
    from eventstore.storage.lmdb import locks, volumes

    owner = volumes if moment == "switch" else cache_files.CacheFiles
    original, wait_for, is_waiting = getattr(owner, moment), locks.wait_for, threading.Event()
    with EventStore(prepared(path)) as store, EventStore(path) as other:
        name = "users/bob" if moment == "_move_rows" else "users/alice"
        hits, memory = [], Memory(other, name, embedder=model.embedder)
        reader = threading.Thread(target=lambda: hits.extend(memory.search("tea", None)))

        def waiting(*arguments):
            if threading.current_thread() is reader:
                is_waiting.set()
            wait_for(*arguments)

        def after_the_reader_has_begun(*arguments):
            if not reader.ident:
                reader.start()
                wait_until(lambda: is_waiting.is_set() or not reader.is_alive())
            original(*arguments)

        monkeypatch.setattr(locks, "wait_for", waiting)
        monkeypatch.setattr(owner, moment, after_the_reader_has_begun)
        replayed.clear()
        store.erase("users/bob", key="zebra")
        reader.join()
    assert (len(hits), model.texts, "users/alice" in replayed) == (ENTRIES, [], False)


def test_an_erasure_makes_as_many_file_calls_among_many_users_as_among_few(tmp_path, monkeypatch):
    monkeypatch.setattr(environment, "_CHECK_SECONDS", 3600)  # Otherwise a slow run lists the volume more often.
    monkeypatch.setattr(environment, "_MAX_TIMESTAMP_TICK_SECONDS", 3600)

    def calls_among(users):
        with EventStore(tmp_path / str(users)) as store:
            for number in range(users):
                memory = Memory(store, f"users/{number}", embedder=Model().embedder)
                memory.put("k", "tea")
                memory.context(query="tea")
            calls = count()
            with before_each_call({"open", "listdir", "scandir", "rename", "unlink", "link"}, lambda: next(calls)):
                store.erase("users/1")
            return next(calls)

    assert calls_among(2) == calls_among(30)


def test_a_fold_inside_an_older_transaction_saves_nothing(path):
    def erase_and_fold(txn):
        run_python("EventStore(path).erase('users/bob', purge=False)", path)
        return fold(txn.view(), Values(), "users/bob", txn.last_seq(), below=False)

    with EventStore(path) as store:
        add_users(store)
        assert "zebra" in log_of(store).view().read(erase_and_fold)[0]
    assert leaks_in_caches(path) == []


def test_the_order_of_a_users_items_stays_in_the_process_until_one_of_them_is_erased(store, monkeypatch):
    from eventstore.tools.adapters.langgraph import LangGraphStore, item_order

    items, sorts, original = LangGraphStore(store), [], item_order._sorted_anew
    for user, key in ("alice", "a"), ("alice", "b"), ("bob", "c"):
        items.put((user,), key, {"text": "tea"})
    namespaces = {event.key: event.namespace for event in store.read()}
    items.search(("alice",))
    monkeypatch.setattr(item_order, "_sorted_anew", lambda *arguments: sorts.append(1) or original(*arguments))
    for key, left, sorted_since in ("c", ["b", "a"], 0), ("b", ["a"], 1):
        store.erase(namespaces[key], key=key)
        assert ([item.key for item in items.search(("alice",))], len(sorts)) == (left, sorted_since)


@pytest.mark.seeds(3)
def test_caches_that_were_carried_over_equal_a_fresh_replay(store, clock, model, seed):
    rng = random.Random(seed)
    memories = [Memory(store, name, embedder=model.embedder) for name in ("agent", "agent/below", "other", "third")]

    def answers():
        return [
            (
                [[(hit.seq, hit.score) for hit in each.search("topic 1", None, below=below)] for below in (0, 1)],
                (each.context(query="topic").text, each.scores(), each.conversations(), Beliefs(each).unlearned()),
                project(store, Values(), each.namespace),
            )
            for each in memories
        ]

    for _ in range(3):
        for _ in range(20):
            act(rng, store, memory := rng.choice(memories), clock)
            if rng.random() < 0.2 and (events := [each for each in store.read() if each.type in ENTRY_TYPES]):
                memory.put(key := f"k{rng.randrange(9)}", "topic", causes=[rng.choice(events)])
                store.append([note(namespace=memory.namespace, key=key, sources=[rng.choice(events)])])
        answers()
        victim = rng.choice(memories)
        key = rng.choice([None, *(entry.key for entry in victim.short_term())])
        if rng.random() < 0.25:
            erase_before(store, clock.now, victim.namespace)
        else:
            store.erase(victim.namespace, key=key, derived=rng.random() < 0.3, purge=rng.random() < 0.5)
        carried = answers()
        log_of(store).derived.clear()
        assert answers() == carried
        drop_caches(store)
        assert answers() == carried


@pytest.mark.parametrize("readonly", [False, True])
def test_any_search_makes_another_handle_drop_the_indexes_of_what_was_erased(path, model, replayed, readonly):
    def has_word(store):
        indexes = [getattr(each, "_index", None) for each in log_of(store).derived.values()]
        return any(WORD in index.dump() for index in indexes if index)

    with EventStore(prepared(path)) as store, EventStore(path, readonly=readonly) as other:
        read_all(other, model)
        assert has_word(other)
        store.erase("users/bob", key="zebra")
        assert_alice_pays_nothing(other, model, replayed)
        assert not has_word(other)
        assert (read_all(other, model), model.texts) == (fresh_answers(store), [])


def test_what_a_reader_of_a_backup_saves_while_an_erasure_reaches_it_is_purged(path, tmp_path, monkeypatch):
    from eventstore.admin import backup

    folder, catch_up = tmp_path / "backup", backup.catch_up
    with EventStore(prepared(path)) as store:
        store.backup(folder)
        with EventStore(folder) as reader:
            Memory(reader, "users/bob").search("tea")
            store.append([note(namespace="users/bob")] * ENTRIES)
            store.backup(folder)
            store.erase("users/bob", key="zebra")
            monkeypatch.setattr(backup, "MIN_EVENTS_FOR_BULK_LOAD", 1)  # The tombstones then precede their erasure.
            search = Memory(reader, "users/bob").search
            monkeypatch.setattr(backup, "catch_up", lambda *arguments: (search("tea"), catch_up(*arguments))[1])
            store.backup(folder)
    assert leaks(folder) == []

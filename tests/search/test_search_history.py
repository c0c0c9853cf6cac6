"""A search gives, at any later time, what it gave then. Its index is only a cache."""

import os
import random
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from eventstore import EventStore, IntegrityError, Memory, check_health, repair, revert
from eventstore.projections.fold.cache import Cache
from eventstore.projections.search.index import InvertedIndex
from eventstore.projections.search.index_cache import CachedIndex, IndexFold
from eventstore.store import log_of
from sampling import amount
from support import PATIENCE_SECONDS, destroy, drop_caches, failed, files_holding, run_python

WORDS = ["tea", "cake", "oslo", "walk", "blue", "piano"]


def ranking(hits):
    return [(hit.seq, hit.score) for hit in hits]


def fill(memory, count=100, text="tea number"):
    with memory.batch() as batch:
        for number in range(count):
            batch.put(f"k{number}", f"{text} {number}")


def act(rng, store, clock):
    memory = Memory(store, rng.choice(["u/a", "u/a", "u/b", "other"]), run=f"r{rng.randrange(12)}")
    key, text = f"k{rng.randrange(5)}", " ".join(rng.choices(WORDS, k=rng.randint(1, 4)))
    soon, roll = clock.now + timedelta(seconds=rng.randint(-30, 30)), rng.random()
    if roll < 0.3:
        memory.add_message(text + rng.choice(".?"), conversation=rng.choice("xy"), timestamp=rng.choice([None, soon]))
    elif roll < 0.75:
        interval = {"valid_from": soon, "valid_until": soon + timedelta(seconds=20)}
        later = {"valid_until": clock.now + timedelta(seconds=9)}
        ways = [{}, {}, {"ttl": 15}, {"valid_from": soon}, interval, later, {"stratum": "working_task"}]
        memory.put(key, text, **rng.choice(ways))
    elif roll < 0.85:
        memory.delete(rng.choice([key, *(entry.key for entry in memory.messages(limit=2))]))
    elif roll < 0.88:
        memory.complete_task()
    else:
        revert(store, runs=[f"r{rng.randrange(12)}"], run=f"r{rng.randrange(12)}")
    clock.now += timedelta(seconds=rng.choice([0, 1, 5]))


@pytest.mark.seeds(6)
def test_random_histories_find_what_is_live_and_rank_the_past_as_they_did(store, clock, seed):
    rng, seen = random.Random(seed), []
    alice, users = Memory(store, "u/a"), Memory(store, "u")
    for _ in range(amount(75, long=150)):
        act(rng, store, clock)
        valid_at = rng.choice([None, None, clock.now + timedelta(seconds=rng.randint(-60, 30))])
        everything = alice.search(" ".join(WORDS), None, valid_at=valid_at)
        assert sorted((hit.entry for hit in everything), key=lambda e: e.key) == alice.entries(valid_at=valid_at)
        assert everything == sorted(everything, key=lambda hit: -hit.score)
        memory, query = rng.choice([alice, users]), " ".join(rng.sample(WORDS, 2))
        options = {"below": memory is users, "valid_at": valid_at}
        seen.append((memory.at(None), query, options, memory.search(query, **options)))
    assert sum(len(hits) for *_, hits in seen) > 2 * len(seen)
    assert check_health(store).ok
    for forget in (lambda: None, log_of(store).derived.clear, lambda: drop_caches(store)):
        forget()
        rng.shuffle(seen)
        assert [view.search(query, **options) for view, query, options, _ in seen] == [hits for *_, hits in seen]


def test_a_search_sees_what_another_process_has_just_written(path):
    with EventStore(path) as store:
        memory = Memory(store)
        fill(memory)
        assert memory.search("walrus") == []
        run_python("m = Memory(EventStore(path)); m.put('new', 'walrus'); m.delete('k7')", path)
        assert [hit.entry.key for hit in memory.search("walrus 7")] == ["new"]


def search_and_count_indexed(view, query):
    """Return the hits, and how many events the search had to index first."""
    totals = [0]
    return view.search(query, progress=lambda _, total: totals.append(total)), totals[-1]


def test_writes_index_nothing_and_a_new_handle_continues_from_the_saved_index(path):
    with EventStore(path) as store:
        fill(memory := Memory(store))
        past, indexed = search_and_count_indexed(memory.at(50), "tea 7")
        assert indexed == 50
        fill(memory, text="cake")
        assert search_and_count_indexed(memory, "tea")[1] == 150
        memory.put("k7", "tea")
    assert len(list(path.glob("*/caches/*/*/*/200"))) == 1
    assert list(path.glob("*/caches/*/*/*/50")) == []
    with EventStore(path, readonly=True) as store:
        assert search_and_count_indexed(Memory(store).at(50), "tea 7") == (past, 0)
        hits, indexed = search_and_count_indexed(Memory(store), "tea")
        assert ([hit.seq for hit in hits], indexed) == ([201], 1)


@pytest.mark.parametrize("damage", [lambda blob: blob[:-9], lambda blob: blob.replace(b"tea", b"tee"), lambda _: b""])
def test_a_damaged_cache_is_rebuilt(path, damage):
    with EventStore(path) as store:
        fill(Memory(store))
        hits = ranking(Memory(store).search("tea 7"))
    [file] = path.glob("*/caches/*/*/*/100")
    file.write_bytes(damage(file.read_bytes()))
    with EventStore(path) as store:
        assert ranking(Memory(store).search("tea 7")) == hits


@pytest.mark.parametrize(("namespace", "scope"), [("users/alice", "users/alice"), ("users", "users/")])
def test_health_finds_an_index_that_hides_an_entry(store, memory, namespace, scope):
    log = log_of(store).view()
    fill(memory)
    Memory(store, namespace).search("tea", below=scope != namespace)
    report = check_health(store)
    assert (report.ok, [phase.note for phase in report.phases if phase.name == "caches"]) == (True, [None])
    cache = Cache(log, IndexFold(log, "english"), scope)
    _, index = cache.nearest(100)
    del index.keyed_postings["7"]
    cache.save(next(store.read(99)), index)
    assert failed(check_health(store)) == {"caches": [100]}


@pytest.mark.parametrize("purge", [True, False])
def test_erased_text_leaves_the_search_and_every_cache(path, purge):
    with EventStore(path) as store, EventStore(path) as other:
        fill(Memory(store, "users/bob"), text="zebra")
        fill(Memory(store, "users/alice"))
        views = [Memory(each, "users") for each in (store, other)]
        views.append(views[1].at(None))
        assert all(view.search("zebra", below=True) for view in views)
        assert files_holding(next(path.glob("*/caches")), "zebra") != []
        store.erase("users/bob", purge=purge)
        assert not any(isinstance(each, CachedIndex) for each in log_of(store).derived.values())
        assert [len(view.search("zebra tea", None, below=True)) for view in views] == [100] * 3
        assert files_holding(path if purge else next(path.glob("*/caches")), "zebra") == []


@pytest.mark.parametrize("moment", ["dump", "apply"])
def test_an_index_that_is_built_during_an_erasure_is_not_kept(path, monkeypatch, moment):
    with EventStore(path) as store, EventStore(path) as other:
        fill(memory := Memory(store))
        memory.put("secret", "zebra")
        original = getattr(InvertedIndex, moment)

        def erasing(index, *arguments):
            result = original(index, *arguments)
            if "zebra" in index.keyed_postings:
                other.erase("default", key="secret", purge=False)
            return result

        monkeypatch.setattr(InvertedIndex, moment, erasing)
        assert memory.search("zebra") == []
        assert [file for file in path.glob("*/caches/*/*/*/*") if b"zebra" in file.read_bytes()] == []


def test_a_search_follows_a_repair(path):
    with EventStore(path) as store:
        memory = Memory(store)
        memory.put("drink", "tea with a long story")
        memory.put("drink", "coffee")
        memory.put("food", "cake")
    destroy(path, 2)
    with EventStore(path) as store:
        with pytest.raises(IntegrityError):
            Memory(store).search("tea")
        assert len(Memory(store).at(1).search("tea")) == 1
        repair(path, accept_loss=True)
        assert [hit.seq for hit in Memory(store).search("tea coffee")] == [1]


def test_an_interrupted_index_is_not_used_again(memory, monkeypatch):
    fill(memory, 10)
    expected = ranking(memory.search("tea"))
    memory.put("late", "walrus")
    with monkeypatch.context() as patch:  # A real SIGINT is ignored where the tests run in the background.
        patch.setattr(InvertedIndex, "_link", lambda *_: signal.default_int_handler(signal.SIGINT, None))
        with pytest.raises(KeyboardInterrupt):
            memory.search("tea")
    assert [hit.seq for hit in memory.search("walrus")] == [11]
    assert ranking(memory.at(10).search("tea")) == expected


def test_threads_that_write_and_search_each_get_the_ranking_of_their_point(store, memory):
    def work(thread):
        for number in range(30):
            written = memory.add_message(f"tea t{thread}n{number}", conversation=str(thread))
            hits = memory.search(f"tea t{thread}n{number}")
            assert hits[0].seq == written.seq
            yield hits

    with ThreadPoolExecutor(6) as pool:
        results = [hits for each in pool.map(lambda thread: list(work(thread)), range(6)) for hits in each]
    drop_caches(store)
    assert [memory.at(hits[0].search.point).search(hits[0].search.query) for hits in results] == results


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_child_can_search_though_a_thread_of_its_parent_was_indexing(path):
    with EventStore(path) as store:
        fill(memory := Memory(store))
        indexing, forked = threading.Event(), threading.Event()

        def pause(*_):
            indexing.set()
            forked.wait(PATIENCE_SECONDS)

        thread = threading.Thread(target=memory.search, args=["tea"], kwargs={"progress": pause})
        thread.start()
        indexing.wait(PATIENCE_SECONDS)
        if not (child := os.fork()):
            signal.alarm(PATIENCE_SECONDS)
            os._exit(len(memory.search("tea")))
        status = os.waitpid(child, 0)[1]
        forked.set()
        thread.join()
    assert os.waitstatus_to_exitcode(status) == 10


def test_the_indexes_at_hand_are_bounded(store):
    for number in range(300):
        Memory(store, f"users/{number}").search("tea")
    assert sum(isinstance(each, CachedIndex) for each in log_of(store).derived.values()) == 256

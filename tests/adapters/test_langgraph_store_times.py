"""LangGraphStore's times: `created_at`, and the order by `updated_at`, through all that a memory can do."""

import random
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from langgraph.store.base import PutOp

from eventstore import EventStore, Memory, erase_before, revert
from eventstore.format import records
from eventstore.projections.entries.attributes import Attributes
from eventstore.projections.entries.writer import EntryWriter
from eventstore.projections.memory.transaction import commit
from eventstore.store import log_of
from eventstore.tools.adapters.langgraph import LangGraphStore
from eventstore.tools.adapters.langgraph.items import ItemReader
from eventstore.tools.exporters import export_file
from eventstore.tools.importers import import_file
from support import START, Clock

N, NAMESPACE = ("n",), "langgraph/store/n"


def minute(number):
    return START + timedelta(minutes=number)


def times(items, key="k"):
    item = items.get(N, key, refresh_ttl=False)
    [listed] = [each for each in items.search(N, refresh_ttl=False) if each.key == key]
    assert listed == item
    return item.created_at, item.updated_at


def keys(items, **page):
    return [item.key for item in items.search((), **page)]


@pytest.fixture(params=["adapter", "memory"])
def put(request, store, clock):
    """Writes an item, and lets a minute pass. Through a `Memory`, its events are as 0.1.0's adapter wrote them."""

    def put(value, minutes=None):
        if request.param == "adapter":
            LangGraphStore(store).put(N, "k", {"v": value}, ttl=minutes)
        else:
            Memory(store, NAMESPACE).put("k", {"v": value}, ttl=minutes and 60 * minutes)
        clock.move(minutes=1)

    return put


@pytest.fixture
def events_read(monkeypatch):
    """Returns a function that makes a call, and counts the events that it decodes."""

    def count(call):
        seen, decode = [], records.decode_record
        with monkeypatch.context() as patch:
            patch.setattr(records, "decode_record", lambda *each: seen.append(1) or decode(*each))
            call()
        assert seen
        return len(seen)

    return count


def test_created_at_survives_updates_and_reverts_and_starts_anew_after_a_delete_or_an_expiry(store, clock, put):
    items = LangGraphStore(store)
    for value in range(3):
        put(value)
    assert times(items) == (minute(0), minute(2))
    revert(store, to=1)
    assert times(items) == (minute(0), minute(3))
    before_delete = store.head.seq
    items.delete(N, "k")
    put("again", minutes=2)
    put("changed", minutes=1)
    clock.move(seconds=-1)
    assert times(items) == (minute(3), minute(4))
    clock.move(seconds=1)
    put("after its expiry")
    assert times(items) == (minute(5), minute(5))
    revert(store, to=before_delete)
    put("on the restored one")
    assert times(items) == (minute(0), minute(6))


@pytest.mark.parametrize("last", ["update", "refresh"])
def test_created_at_outlives_the_retention_of_the_first_version(store, clock, put, last):
    items = LangGraphStore(store)
    put(0)
    put(1, minutes=60)
    items.put(N, "k", {"v": 2}) if last == "update" else items.get(N, "k")
    erase_before(store, clock.move(minutes=1))
    assert len(list(Memory(store, NAMESPACE).history("k"))) == 1
    assert times(items) == (minute(0), minute(2 if last == "update" else 1))


def test_an_imported_item_keeps_its_times_its_place_and_its_full_ttl(store, clock):
    items, writer = LangGraphStore(store), EntryWriter(NAMESPACE)
    items.put(N, "new", {})
    origin = {"format": "sqlite", "fields": {"created_at": minute(-90), "ttl_minutes": 30}}
    write = writer.put("k", {}, Attributes(origin=origin, expires_at=minute(5)), valid_from=minute(-25), undated=True)
    commit(log_of(store), writer, [write], None)
    assert keys(items) == keys(items) == ["new", "k"]
    assert (times(items), Memory(store, NAMESPACE).get("k").expires_at) == ((minute(-90), minute(-25)), minute(30))
    for number in (1, 2):
        clock.move(minutes=1)
        items.put(N, "k", {})
        assert (times(items), keys(items)) == ((minute(-90), minute(number)), ["k", "new"])


@pytest.mark.parametrize("history", [False, True])
def test_times_and_long_names_survive_an_export(store, put, tmp_path, history):
    items = LangGraphStore(store)
    put(0)
    items.put(("l" * 2000,), "k" * 2000, {})
    put(1)
    export_file(Memory(store, "langgraph"), tmp_path / "items.json", history=history)
    with EventStore.in_memory() as target:
        import_file(target, tmp_path / "items.json", "moved")
        assert LangGraphStore(target, "moved").search(()) == items.search(())
    assert times(items) == (minute(0), minute(1))


def test_a_refresh_moves_no_item_so_pages_stay_in_step(store, clock):
    items = LangGraphStore(store, ttl={"default_ttl": 10})
    items.batch([PutOp((str(number % 2),), str(number), {}, ttl=10) for number in range(6)])
    for _ in range(2):
        clock.move(minutes=6)
        assert [keys(items, offset=start, limit=2) for start in (4, 2, 0)] == [["1", "0"], ["3", "2"], ["5", "4"]]


def test_a_read_costs_its_page_whatever_the_history(events_read):
    with EventStore.in_memory(clock=(clock := Clock())) as store:
        items, memory = LangGraphStore(store), Memory(store, NAMESPACE)
        items.batch([PutOp(N, str(number), {}) for number in range(300)])
        items.batch([PutOp(N, f"expired {number}", {}, ttl=1) for number in range(300)])
        for number in range(150):
            memory.put("walked", {"n": number})
            items.put(N, "k", {"n": number})
        clock.move(minutes=1)
        assert events_read(lambda: items.get(N, "k")) < 4
        assert keys(items, limit=3) == ["k", "walked", "299"]
        items.put(N, "0", {})
        assert events_read(lambda: items.get(N, "walked")) < 5
        assert events_read(lambda: keys(items, limit=3)) < 15
        assert events_read(lambda: keys(items, limit=3, offset=290)) < 15
        assert keys(items, limit=2, offset=290) == ["12", "11"]


def test_a_search_answers_for_its_own_point_if_another_has_read_a_later_one(store, monkeypatch):
    items, search = LangGraphStore(store), ItemReader.search
    for key in "abc":
        items.put(N, key, {})

    def overtaken(reader, op):
        monkeypatch.setattr(ItemReader, "search", search)
        items.batch([PutOp(N, "a", {}), PutOp(N, "b", None), PutOp(N, "d", {})])
        assert keys(items) == ["d", "a", "c"]
        return search(reader, op)

    monkeypatch.setattr(ItemReader, "search", overtaken)
    assert keys(items) == ["c", "b", "a"]


def test_searches_beside_writers_find_each_item_once_and_in_order(path):
    def work(seed):
        for key in random.Random(seed).choices("abcde", k=40):
            items.put(N, key, {})
            found = items.search(N)
            assert sorted(item.key for item in found) == list("abcde")
            assert found == sorted(found, key=lambda item: item.updated_at, reverse=True)

    with EventStore(path) as store, ThreadPoolExecutor(4) as pool:
        (items := LangGraphStore(store)).batch([PutOp(N, key, {}) for key in "abcde"])
        list(pool.map(work, range(4)))


@pytest.mark.parametrize("seed", range(4))
def test_a_listing_has_what_the_memory_has_after_any_kind_of_write(seed):
    rng, clock = random.Random(seed), Clock()
    with EventStore.in_memory(clock=clock) as store:
        items, memory = LangGraphStore(store), Memory(store, NAMESPACE)

        def near():
            return clock.now + timedelta(minutes=rng.randint(-9, 9), seconds=rng.random())

        steps = [
            lambda key: items.put(N, key, {}, ttl=rng.choice([None, 5])),
            lambda key: items.get(N, key),
            lambda key: items.delete(N, key),
            lambda key: memory.put(key, rng.choice([{}, "no item"]), stratum=rng.choice(["learning", "working_task"])),
            lambda key: memory.put(key, {}, valid_from=near()),
            lambda key: memory.put(key, {}, valid_until=near() + timedelta(minutes=10)),
            lambda key: memory.put(key, {}, valid_from=(start := near()), valid_until=start + timedelta(minutes=6)),
            lambda key: revert(store, seqs=[rng.randint(1, store.head.seq)]),
        ]
        items.put(N, "a", {})
        for _ in range(200):
            rng.choice(steps)(rng.choice("abcde"))
            clock.move(minutes=1)
            live = sorted(memory.entries(), key=lambda entry: entry.valid_from, reverse=True)
            expected, offset = [entry.key for entry in live if entry.value == {}], rng.randrange(3)
            assert keys(items, offset=offset, refresh_ttl=False) == expected[offset:]
            assert items.list_namespaces() == ([N] if expected else [])

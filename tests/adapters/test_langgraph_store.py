"""LangGraphStore: items as entries with history, their TTLs, queries and runs."""

import asyncio
import uuid
from datetime import timedelta
from typing import TypedDict

import pytest
from langgraph.graph import START as FIRST
from langgraph.graph import StateGraph
from langgraph.store.base import GetOp, InvalidNamespaceError, Item, PutOp, SearchOp

from eventstore import Embedder, EventStore, InvalidInputError, Memory, NotAWriterError, revert, why
from eventstore.store import log_of
from eventstore.tools.adapters.langgraph import LangGraphStore
from eventstore.tools.adapters.langgraph.items import ItemReader
from support import START, files_holding, writer_lock_held


def by_user(labels):
    return f"users/{labels[0].encode().hex()}"


def plain(result):
    if isinstance(result, list):
        return list(map(plain, result))
    return (result.namespace, result.key, result.value) if isinstance(result, Item) else result


def test_items_are_entries_with_history_and_a_batch_is_all_or_none(store):
    items = LangGraphStore(store, actor="graph")
    items.put(("alice", "facts"), "home", {"city": "Paris"})
    items.put(("alice", "facts"), "home", {"city": "Oslo"})
    memory = Memory(store, "langgraph/store/alice/facts")
    assert [(entry.value["city"], entry.actor) for entry in memory.history("home")] == [
        ("Paris", "graph"),
        ("Oslo", "graph"),
    ]
    assert (memory.diff(1)[0].action, memory.search("oslo")[0].seq, why(memory, "home").event.seq) == ("changed", 2, 2)
    items.delete(("alice", "facts"), "home")
    items.delete(("alice", "facts"), "home")
    assert (store.head.seq, items.list_namespaces()) == (3, [])
    revert(store, to=1)
    assert plain(items.search(())) == [(("alice", "facts"), "home", {"city": "Paris"})]
    memory.put("no item", "text")
    Memory(store, "langgraph/store/bob").configure(writers=["bob"])
    for labels, value, error in (("carol",), {"set": {1}}, InvalidInputError), (("bob",), {}, NotAWriterError):
        with pytest.raises(error):
            items.batch([PutOp(("alice",), "first", {}), PutOp(labels, "second", value)])
    assert [item.key for item in items.search((), query="text")] == ["home"]


def test_an_expired_item_is_never_served_and_a_read_refreshes_only_those_that_it_asks_for(store, clock):
    items = LangGraphStore(store, ttl={"default_ttl": 10})
    for key in ("got", "found", "peeked", "unread"):
        items.put((key,), key, {"text": "tea"})
    items.put(("lasting",), "lasting", {"text": "tea"}, ttl=None)
    clock.now += timedelta(minutes=9)
    items.batch([GetOp(("got",), "got"), GetOp(("peeked",), "peeked", False), GetOp(("lasting",), "lasting")])
    items.search(("found",))
    assert store.head.seq == 7
    clock.now += timedelta(minutes=1)
    live = ["found", "got", "lasting"]
    assert items.get(("unread",), "unread") is None
    assert items.list_namespaces() == [(key,) for key in live]
    for query in (None, "tea"):
        assert sorted(item.key for item in items.search((), query=query, refresh_ttl=False)) == live
    clock.now += timedelta(minutes=8)
    assert items.get(("got",), "got").updated_at == START
    clock.now += timedelta(minutes=9)
    assert [item.key for item in items.search((), refresh_ttl=False)] == ["lasting", "got"]
    revert(store, seqs=[1])
    assert items.get(("got",), "got") is None


def test_an_item_that_a_revert_brought_back_is_refreshed_by_its_whole_ttl(store, clock):
    items = LangGraphStore(store)
    items.put(("n",), "k", {}, ttl=60)
    clock.move(minutes=59)
    items.delete(("n",), "k")
    revert(store, to=1)
    items.get(("n",), "k")
    assert Memory(store, "langgraph/store/n").get("k").expires_at == clock.now + timedelta(minutes=60)


def test_a_refresh_overwrites_no_newer_value_and_a_reader_does_without(path, monkeypatch):
    with EventStore(path) as store, EventStore(path, readonly=True) as reader:
        items, search = LangGraphStore(store), ItemReader.search
        for key in "ab":
            items.put(("n",), key, {"v": "old"}, ttl=5)
        assert len(LangGraphStore(reader).search(("n",))) == len(list(store.read())) == 2
        with monkeypatch.context() as patch:
            patch.setattr(ItemReader, "search", lambda *each: (search(*each), items.put(("n",), "a", {"v": "new"}))[0])
            items.search(("n",))
        assert [(event.key, event.reason) for event in store.read(2)] == [("a", None), ("b", "refreshed its TTL")]
        assert items.get(("n",), "a").value == {"v": "new"}


@pytest.mark.parametrize("refreshes", [0, 1, 2])
@pytest.mark.parametrize("is_dated", [False, True])
def test_a_refresh_does_not_change_what_a_back_dated_put_overrides(store, clock, is_dated, refreshes):
    items, memory = LangGraphStore(store), Memory(store, "langgraph/store/n")
    if is_dated:
        memory.put("home", {"city": "Paris"}, ttl=3600, valid_from=START)
    else:
        items.put(("n",), "home", {"city": "Paris"}, ttl=60)
    written_at = items.get(("n",), "home", refresh_ttl=False).updated_at
    for _ in range(refreshes):
        clock.move(minutes=1)
        assert items.get(("n",), "home").updated_at == written_at
    assert len(list(memory.history("home"))) == 1 + refreshes
    memory.put("home", {"city": "Oslo"}, valid_from=START - timedelta(days=30))
    assert items.get(("n",), "home").value == {"city": "Paris" if is_dated else "Oslo"}


def test_a_refresh_does_not_bring_back_an_item_that_was_erased_after_the_read(store, monkeypatch):
    items, search = LangGraphStore(store), ItemReader.search
    for key in "ab":
        items.put(("n",), key, {"v": key}, ttl=5)
    monkeypatch.setattr(
        ItemReader, "search", lambda *each: (search(*each), store.erase("langgraph/store/n", key="a"))[0]
    )
    assert len(items.search(("n",))) == 2
    assert [event.key for event in store.read(namespace="langgraph/store/n")] == ["b", "b"]


@pytest.mark.parametrize("root", ["langgraph", by_user])
def test_a_query_puts_its_hits_first_under_the_filter(store, root):
    items = LangGraphStore(store, root)
    items.put(("alice",), "none", {"text": "coffee", "kind": "a"})
    items.batch([PutOp(("alice", "x"), f"k{n}", {"text": "green tea", "kind": "b"}) for n in range(30)])
    items.put(("bob",), "weak", {"text": "tea, among many other things", "kind": "a"})
    found = items.search((), query="green tea", filter={"kind": "a"}, limit=2)
    assert [(item.key, item.score is None) for item in found] == [("weak", False), ("none", True)]
    assert [item.key for item in items.search(("alice",), query="tea", limit=2, offset=29)] == ["k0", "none"]


def test_an_embedder_finds_by_meaning(store):
    embedder = Embedder("pets", lambda texts: [["dog" in text or "puppy" in text, 0.1] for text in texts])
    items = LangGraphStore(store, embedder=embedder)
    for key, text in enumerate(["taxes", "a puppy", "trains"]):
        items.put(("n",), str(key), {"text": text})
    assert items.search(("n",), query="dog", limit=1)[0].value == {"text": "a puppy"}


def test_a_search_embeds_its_query_once(store):
    texts = []
    embedder = Embedder("counted", lambda some: texts.extend(some) or [[1, len(text)] for text in some])
    items = LangGraphStore(store, by_user, embedder=embedder)
    items.batch([PutOp((user,), str(n), {"text": "tea", "n": n}) for user in ("alice", "bob") for n in range(20)])
    assert len(items.search((), query="a drink", filter={"n": 7}, limit=2)) == 2
    assert texts.count("a drink") == 1


@pytest.mark.parametrize("ttl", [60, {"ttl": 60}])
def test_a_ttl_that_is_not_langgraphs_configuration_is_refused(store, ttl):
    with pytest.raises(InvalidInputError, match="default_ttl"):
        LangGraphStore(store, ttl=ttl)


def test_a_filter_takes_the_paths_and_operators_of_where(store):
    items = LangGraphStore(store)
    for key, value in enumerate([{"trip": {"to": "Oslo"}}, {"trip": {"to": "Rome"}}, {"trip.to": "Bonn"}, {}]):
        items.put(("n",), str(key), value)
    wanted = {"$or": [{"trip.to": {"$in": ["Oslo", "Bonn"]}}, {"trip.to": {"$exists": False}}]}
    assert [item.key for item in items.search(("n",), filter=wanted)] == ["3", "2", "0"]


def test_a_filter_applies_before_the_closest_items_are_chosen(store):
    items = LangGraphStore(store, embedder=Embedder("far", lambda texts: [[1, "far" in text] for text in texts]))
    items.batch([PutOp(("n",), str(n), {"text": "near" if n else "far", "n": n}) for n in range(300)])
    [found] = items.search(("n",), query="anything", filter={"n": 0})
    assert found.score > 0


def test_a_put_keeps_the_metadata_of_the_items_entry(store):
    entries = Memory(store, "langgraph/store/n")
    entries.put("k", {"n": 1}, metadata={"topic": "work"})
    LangGraphStore(store).put(("n",), "k", {"n": 2})
    assert (entries.get("k").value, entries.get("k").metadata) == ({"n": 2}, {"topic": "work"})


def test_an_order_holds_among_texts_and_fails_for_a_missing_field(store):
    items = LangGraphStore(store)
    for key, value in enumerate([{"day": "2026-03-01"}, {"day": "2025-01-01"}, {}]):
        items.put(("n",), str(key), value)
    assert [item.key for item in items.search(("n",), filter={"day": {"$gt": "2026-01-01"}})] == ["0"]


@pytest.mark.parametrize(
    ("op", "error", "message"),
    [
        (SearchOp((), {"n": {"$like": 1}}), InvalidInputError, r"no operator '\$like'"),
        (SearchOp((), "n = 1"), InvalidInputError, "filter is a dict, not str"),
        (GetOp(("n",), 1), InvalidInputError, "key is a str, not int"),
        (SearchOp((), limit=-1), InvalidInputError, "limit must be 0 or more"),
        (PutOp(("n",), "k", {}, ttl=0), InvalidInputError, "minutes above 0"),
        (PutOp(("n",), "k", "text"), InvalidInputError, "is a dict, not str"),
        (PutOp(("n",), "\ud800", {}), InvalidInputError, "not valid Unicode"),
        (PutOp(("n",), "k", {}, index=[1]), InvalidInputError, "list of paths"),
        (SearchOp((), {"n": {1, 2}}), InvalidInputError, "cannot hold"),
        (SearchOp((), {"n": {"$gt": None}}), InvalidInputError, "have an order"),
        (SearchOp((), {"n": float("nan")}), InvalidInputError, "NaN"),
        (SearchOp((), {"pets[*].name": "Rex"}), InvalidInputError, "wildcard"),
        (PutOp((), "k", {}), InvalidInputError, r"no root for \(\)"),
        (GetOp(("a.b",), "k"), InvalidNamespaceError, "periods"),
    ],
)
def test_bad_operations_are_refused(store, op, error, message):
    with pytest.raises(error, match=message):
        LangGraphStore(store, by_user).batch([op])
    assert store.head.seq == 0


class State(TypedDict):
    said: str


@pytest.mark.parametrize("awaited", [False, True])
@pytest.mark.parametrize("where", [None, "metadata", "configurable"])
def test_a_graphs_writes_carry_its_run_id(store, where, awaited):
    def remember(state, runtime):
        runtime.store.put(("notes",), "last", state)

    async def remember_async(state, runtime):
        await runtime.store.aput(("notes",), "last", state)

    builder = StateGraph(State).add_node("remember", remember_async if awaited else remember)
    graph, run_id = builder.add_edge(FIRST, "remember").compile(store=LangGraphStore(store)), uuid.uuid4()
    config = {where: {"run_id": str(run_id)}} if where else {"run_id": run_id}
    asyncio.run(graph.ainvoke({"said": "hi"}, config)) if awaited else graph.invoke({"said": "hi"}, config)
    assert [(event.run, event.data["value"]) for event in store.read()] == [(str(run_id), {"said": "hi"})]


def test_a_configurable_run_id_reaches_subgraphs(store):
    inner = StateGraph(State).add_node("inner", lambda state, runtime: runtime.store.put(("notes",), "last", state))
    outer = StateGraph(State).add_node("outer", inner.add_edge(FIRST, "inner").compile()).add_edge(FIRST, "outer")
    outer.compile(store=LangGraphStore(store)).invoke({"said": "hi"}, {"configurable": {"run_id": "r1"}})
    assert [event.run for event in store.read()] == ["r1"]


def test_one_erase_takes_one_users_items_out_of_every_file(path):
    with EventStore(path) as store:
        items = LangGraphStore(store, lambda labels: f"users/{labels[1]}")
        for user in ("alice", "robert"):
            items.batch([PutOp(("facts", user), f"key{n} of {user}", {"text": f"{user}s tea"}) for n in range(40)])
        assert len(items.search(("facts",), query="tea", limit=100)) == 80
        store.erase("users/robert")
        assert (items.list_namespaces(), len(items.search((), query="tea", limit=100))) == ([("facts", "alice")], 40)
        assert files_holding(path, "robert", "alice") == ["alice"]


def test_the_event_loop_turns_while_an_async_put_waits_for_the_lock(path):
    async def main(items):
        with writer_lock_held(path):
            put = asyncio.create_task(items.aput(("n",), "k", {"v": 1}))
            await asyncio.sleep(0)
            assert (await items.aget(("n",), "k"), put.done()) == (None, False)
        await put
        assert (await items.aget(("n",), "k")).value == {"v": 1}

    with EventStore(path, lock_timeout_seconds=10) as store:
        asyncio.run(main(LangGraphStore(store)))


@pytest.mark.parametrize("root", ["langgraph", by_user])
@pytest.mark.parametrize("call", [GetOp(("bob",), "k"), PutOp(("bob",), "k", {}), SearchOp(("bob",))])
def test_the_next_call_forgets_the_names_that_another_handle_has_erased(path, root, call):
    with EventStore(path) as store, EventStore(path) as other:
        items = LangGraphStore(store, root)
        for labels, key in (("bob",), "k"), (("ann", "zebra"), "zebra"), (("ann", "pets"), "cat"):
            items.put(labels, key, {})
        assert [len(items.search(prefix)) for prefix in ((), ("ann",), ("bob",))] == [3, 2, 1]
        assert "zebra" in repr(log_of(store).derived)
        other.erase(items.locate(("ann", "zebra"), "zebra")[0], purge=False)
        items.batch([call])
        assert "zebra" not in repr(log_of(store).derived)
        assert [item.key for item in items.search(("ann",))] == ["cat"]
        assert items.search(("ann",), offset=1) == []
        assert items.list_namespaces() == [("ann", "pets"), ("bob",)]

"""Copying between savers, stores and sessions, into ours and out of them."""

import asyncio
from contextlib import ExitStack, closing
from typing import Annotated, TypedDict

import pytest
from agents import SQLiteSession
from agents.extensions.memory import EncryptedSession
from agents.memory import OpenAIResponsesCompactionSession
from langgraph.channels.transcript import TranscriptChannel
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import START, StateGraph
from langgraph.store.base import PutOp
from langgraph.store.memory import InMemoryStore
from langgraph.store.sqlite import AsyncSqliteStore, SqliteStore
from langgraph.types import Command

from eventstore import ConflictError, EventStore, InvalidInputError
from eventstore.tools.adapters.langgraph import (
    CopyResult,
    LangGraphSaver,
    LangGraphStore,
    acopy_checkpoints,
    acopy_items,
    copy_checkpoints,
    copy_items,
)
from eventstore.tools.adapters.openai_agents import AgentsSession, copy_session
from moving import chat, everything_in, orders, said, say, sqlite_saver, states, tally, thread

KIM = ("users", "kim")
WAYS = [("sqlite", "ours"), ("memory", "ours"), ("ours", "sqlite"), ("ours", "memory")]


@pytest.fixture
def here():
    with EventStore.in_memory() as store:
        yield store


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture(params=WAYS, ids="-to-".join)
def savers(request, here, stack):
    made = {"ours": LangGraphSaver(here), "memory": InMemorySaver(), "sqlite": stack.enter_context(sqlite_saver(""))}
    return [made[name] for name in request.param]


@pytest.fixture(params=WAYS, ids="-to-".join)
def stores(request, here, stack):
    sqlite = stack.enter_context(SqliteStore.from_conn_string(":memory:"))
    return [{"ours": LangGraphStore(here), "memory": InMemoryStore(), "sqlite": sqlite}[name] for name in request.param]


def test_threads_are_copied_as_they_are_and_only_once(savers):
    source, target = savers
    say(source, "one", config=thread("a", request="first"))
    say(source, "two", config=thread("a"))
    say(source, "other", config=thread("b"))
    assert copy_checkpoints(source, target, thread_ids=["b"]) == CopyResult(3, 0)
    assert copy_checkpoints(source, target) == CopyResult(6, 3)
    assert everything_in(target) == everything_in(source)
    assert copy_checkpoints(source, target) == CopyResult(0, 9)


def test_a_later_copy_follows_the_interrupts_and_the_graph_resumes(savers):
    source, target = savers
    for given, question in (({"steps": ["new"]}, "ship?"), (Command(resume="yes"), "sure?")):
        orders(source).invoke(given, thread())
        assert copy_checkpoints(source, target).added
        assert [each.value for each in orders(target).get_state(thread()).interrupts] == [question]
        assert copy_checkpoints(source, target).added == 0
    final = orders(target, ran := []).invoke(Command(resume="quite"), thread())
    assert (final, ran) == (orders(source).invoke(Command(resume="quite"), thread()), [])


def test_branches_keep_their_own_values_also_if_one_is_copied_later(savers):
    source, target = savers
    say(source, "one", "two")
    start = next(each.config for each in source.list(thread()) if each.metadata["step"] == 1)
    say(source, "fork", config=start)
    copy_checkpoints(source, target)
    say(source, "another fork", config=start)
    copy_checkpoints(source, target)
    assert states(chat(target)) == states(chat(source))
    say(target, "on")
    assert said(target) == ["one", "another fork", "on"]


def test_a_delta_channel_keeps_the_order_of_parallel_writes(savers):
    source, target = savers
    for turn in range(6):
        tally(source).invoke({"steps": [turn]}, thread())
    copy_checkpoints(source, target)
    assert states(tally(target)) == states(tally(source))


@pytest.mark.parametrize("turns", [1, 4])
def test_a_delta_channel_of_a_pruned_thread_keeps_its_value(here, turns):
    source, target = LangGraphSaver(here), InMemorySaver()
    for turn in range(turns):
        tally(source).invoke({"steps": [turn]}, thread())
    source.prune(["t"])
    assert [copy_checkpoints(source, target).added for _ in range(2)] == [1, 0]
    assert tally(target).invoke({"steps": ["x"]}, thread()) == tally(source).invoke({"steps": ["x"]}, thread())


def test_a_thread_that_went_on_in_the_target_is_left_alone(savers):
    source, target = savers
    say(source, "one")
    copy_checkpoints(source, target)
    say(target, "here")
    say(source, "there")
    assert copy_checkpoints(source, target) == CopyResult(0, 3, ["t"])
    assert said(target) == ["one", "here"]


def test_a_root_function_gets_the_users_keys_and_two_users_threads_are_not_mixed(here):
    source, target = InMemorySaver(), LangGraphSaver(here, lambda config: f"users/{config['configurable']['user']}")
    say(source, "from kim", config=thread(user="kim"))
    copy_checkpoints(source, target)
    assert said(LangGraphSaver(here, "users/kim")) == ["from kim"]

    say(target, "from lee", config=thread(user="lee"))
    assert copy_checkpoints(target, back := InMemorySaver()) == CopyResult(3, 0, ["t"])
    assert said(back) == ["from kim"]


def test_async_savers_and_stores_are_copied_to_and_from_sync_ones(here, stack):
    source, items = stack.enter_context(sqlite_saver("")), stack.enter_context(SqliteStore.from_conn_string(":memory:"))
    say(source, "one")
    items.put(KIM, "k", {"v": 1})

    async def copy():
        async with AsyncSqliteSaver.from_conn_string(":memory:") as saver:
            await acopy_checkpoints(source, saver)
            await acopy_checkpoints(saver, LangGraphSaver(here))
            with pytest.raises(InvalidInputError, match="await acopy_checkpoints"):
                copy_checkpoints(source, saver)
        async with AsyncSqliteStore.from_conn_string(":memory:") as store:
            await acopy_items(items, store)
            await acopy_items(store, LangGraphStore(here))
            with pytest.raises(InvalidInputError, match="AsyncSqliteStore is async"):
                copy_items(items, store)

    asyncio.run(copy())
    assert everything_in(LangGraphSaver(here)) == everything_in(source)
    assert LangGraphStore(here).get(KIM, "k").value == {"v": 1}


def test_wrong_arguments_and_transcripts_are_refused(here):
    class Notes(TypedDict):
        notes: Annotated[list, TranscriptChannel]

    source, target = InMemorySaver(), LangGraphSaver(here)
    builder = StateGraph(Notes).add_node("write", lambda _: {"notes": ["b"]}).add_edge(START, "write")
    builder.compile(checkpointer=source).invoke({"notes": ["a"]}, thread())
    for call, cause in [
        (lambda: copy_checkpoints(source, target), "transcript channel, 'notes'"),
        (lambda: copy_checkpoints(source, here), "target must be a BaseCheckpointSaver, not EventStore"),
        (lambda: copy_checkpoints(source, target, thread_ids="t"), "not one str"),
        (lambda: copy_checkpoints(source, target, thread_ids=["typo"]), "no thread 'typo'"),
        (lambda: copy_items(InMemoryStore(), LangGraphStore(here), prefix="users"), "not one str"),
    ]:
        with pytest.raises(InvalidInputError, match=cause):
            call()
    assert list(target.list(None)) == []


def contents(store):
    return {(each.namespace, each.key): each.value for each in store.search((), limit=5000)}


def test_items_are_copied_once_and_a_prefix_takes_whole_labels(stores):
    source, target = stores
    for labels in (("users",), KIM, (*KIM, "notes"), ("users", "kimberly")):
        source.put(labels, "k", {"in": list(labels)})
    assert copy_items(source, target, prefix=KIM) == CopyResult(2, 0)
    assert copy_items(source, target) == CopyResult(2, 2)
    assert (contents(target), copy_items(source, target)) == (contents(source), CopyResult(0, 4))


def test_more_items_than_one_listing_gives_are_copied_oldest_first(here):
    source = InMemoryStore()
    keys = [str(number) for number in range(1100)]
    source.batch([PutOp(("n", str(int(key) % 2)) if int(key) < 50 else KIM, key, {}) for key in keys])
    assert copy_items(source, LangGraphStore(here)).added == 1100
    assert [event.key for event in here.read(namespace="langgraph")] == keys


@pytest.mark.parametrize("is_way_in", [True, False])
def test_the_newer_value_of_an_item_wins(here, is_way_in):
    source, target = [InMemoryStore(), LangGraphStore(here)][:: 1 if is_way_in else -1]
    for key in ("there", "here"):
        source.put(KIM, key, {"v": 1})
    copy_items(source, target)
    source.put(KIM, "there", {"v": 2})
    target.put(KIM, "here", {"v": 3})
    assert copy_items(source, target) == CopyResult(1, 0, [(KIM, "here")])
    assert contents(target) == {(KIM, "there"): {"v": 2}, (KIM, "here"): {"v": 3}}


def test_an_item_that_the_target_refuses_is_named(here):
    (source := InMemoryStore()).put(KIM, "odd", {"v": object()})
    with pytest.raises(InvalidInputError, match=r"refused the item 'odd' of \('users', 'kim'\)"):
        copy_items(source, LangGraphStore(here))


def test_copying_out_renews_no_ttl(here):
    LangGraphStore(here).put(KIM, "k", {}, ttl=5)
    head = here.head
    assert (copy_items(LangGraphStore(here), InMemoryStore()).added, here.head) == (1, head)


@pytest.mark.parametrize("is_way_in", [True, False])
def test_a_session_is_copied_whole_despite_its_limit_and_never_mixed(here, stack, is_way_in):
    settings = {"session_settings": {"limit": 1}}
    sessions = [stack.enter_context(closing(SQLiteSession("s", **settings))), AgentsSession("s", here, **settings)]
    source, target = sessions[:: 1 if is_way_in else -1]
    one, two, three = ({"role": "user", "content": text} for text in ("yes", "yes", "no"))

    async def copy():
        await source.add_items([one, two])
        assert [await copy_session(source, target) for _ in range(2)] == [2, 0]
        await source.add_items([three])
        assert await copy_session(source, target) == 1
        await target.add_items([one])
        assert await copy_session(source, target) == 0
        await source.add_items([three, three])
        with pytest.raises(ConflictError, match="Item 4 of the target session 's' differs"):
            await copy_session(source, target)
        assert await target.get_items(100) == [one, two, three, one]

    asyncio.run(copy())


@pytest.mark.parametrize("encrypted", [False, True])
def test_a_wrapper_is_copied_whole_despite_the_limit_of_the_session_in_it(here, encrypted):
    def wrapped(id):
        inner = AgentsSession(id, here, session_settings={"limit": 2})
        return EncryptedSession(id, inner, "key") if encrypted else OpenAIResponsesCompactionSession(id, inner)

    source, target = wrapped("source"), wrapped("target")
    asyncio.run(source.add_items([{"role": "user", "content": str(number)} for number in range(6)]))
    assert [asyncio.run(copy_session(source, target)) for _ in range(2)] == [6, 0]

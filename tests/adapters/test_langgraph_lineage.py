"""What a graph reads from the store is cited by what it writes, so an incident can be traced and undone."""

import asyncio
import gc
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated, TypedDict

import pytest
from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langgraph.channels.delta import DeltaChannel
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.config import get_store
from langgraph.func import entrypoint, task
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import Command, Send, interrupt

from eventstore import EventStore, Memory, impact, revert, why
from eventstore.tools.adapters.langgraph import LangGraphSaver, LangGraphStore
from support import cli

DURABILITIES = pytest.mark.parametrize("durability", ["sync", "async", "exit"])


class Deltas(TypedDict):
    messages: Annotated[list, DeltaChannel(lambda old, writes: [*old, *(item for each in writes for item in each)])]


def config(thread):
    return {"configurable": {"thread_id": thread}}


def bank():
    return get_store().get(("team",), "bank").value["iban"]


def save(key):
    get_store().put(("notes",), key, {"saved": True})


def answer(state):
    """Reads the item only if it is asked about the bank."""
    last = state["messages"][-1]
    question = getattr(last, "content", last)
    reply = f"Pay {bank()}" if "bank" in question else "Hello"
    save(question)
    return {"messages": [reply]}


def compiled(log, *steps, state=MessagesState, serde=None, **options):
    """Each step is a dict of the nodes that run in it."""
    builder, before = StateGraph(state), START
    for step in steps:
        for name, node in step.items():
            builder.add_node(name, node, input_schema=state).add_edge(before, name)
        before = list(step)
    if log is None:
        return builder.compile(**options)
    return builder.compile(checkpointer=LangGraphSaver(log, serde=serde), store=LangGraphStore(log), **options)


def said(graph, thread):
    return [getattr(each, "content", each) for each in graph.get_state(config(thread)).values.get("messages", [])]


def reached(store, poison):
    """The keys of the items, and the ids of the threads."""
    effects = impact(store, poison)
    threads = {each.namespace.rpartition("/")[2] for each in effects if "/threads/" in each.namespace}
    return {each.key for each in effects if "/store/" in each.namespace}, threads


@pytest.fixture
def poison(store):
    items = LangGraphStore(store)
    items.put(("team",), "bank", {"iban": "NO93"})
    items.put(("team",), "bank", {"iban": "XX00"})
    return store.head.seq


@DURABILITIES
@pytest.mark.parametrize("is_async", [False, True])
def test_an_item_reaches_exactly_the_threads_that_read_it(store, poison, durability, is_async):
    graph = compiled(store, {"answer": answer})
    turns = [({"messages": [text]}, config(text[0])) for text in ("a bank", "b hello", "c bank")]

    async def together():
        await asyncio.gather(*(graph.ainvoke(*turn, durability=durability) for turn in turns))

    if is_async:
        asyncio.run(together())
    else:
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda turn: graph.invoke(*turn, durability=durability), turns))
    graph.invoke({"messages": ["a later turn"]}, config("a"), durability=durability)
    assert reached(store, poison) == ({"a bank", "c bank"}, {"a", "c"})
    last = [event for event in store.read(namespace="langgraph/threads/c") if event.type == "langgraph.checkpoint"][-1]
    assert [cause.event.seq for cause in why(store, last).causes] == [poison]
    done = revert(store, seqs=[poison])
    assert sorted(change.key for change in done.changes) == ["a bank", "bank", "c bank"]
    assert sorted((each.thread_id, each.is_rewound) for each in done.threads) == [("a", False), ("c", False)]
    assert {event.namespace for event in done.not_undone} == {each.namespace for each in done.threads}
    assert said(graph, "c") == ["c bank", "Pay XX00"]


def test_a_read_alone_appends_nothing_and_outside_a_graph_is_not_cited(store, poison):
    builder = StateGraph(MessagesState).add_node("read", lambda _: {"messages": [bank()]}).add_edge(START, "read")
    builder.compile(store=(items := LangGraphStore(store))).invoke({"messages": []})
    assert store.head.seq == poison
    items.get(("team",), "bank")
    items.put(("notes",), "by hand", {})
    assert impact(store, poison) == []


@pytest.mark.parametrize("nesting", ["flat", "subgraph", "persistent", "called", "no saver"])
def test_a_read_reaches_later_steps_but_not_the_branch_beside_it(store, poison, nesting):
    has_read = threading.Event()

    def reader(_):
        save("before")
        bank()
        has_read.set()
        save("after")

    def beside(_):
        assert has_read.wait(30)
        save("beside")

    inner = compiled(
        None, {"reader": reader}, {"next": lambda _: save("inner")}, checkpointer=nesting == "persistent" or None
    )
    empty = compiled(None, {"nothing": lambda _: None})
    nodes = {"flat": reader, "no saver": reader, "called": lambda state: inner.invoke(empty.invoke(state))}
    other = beside if nesting == "flat" else compiled(None, {"beside": beside})
    steps = (
        {"first": lambda _: save("first")},
        {"a": nodes.get(nesting, inner), "b": other},
        {"end": lambda _: save("end")},
    )
    graph = compiled(None, *steps, store=LangGraphStore(store)) if nesting == "no saver" else compiled(store, *steps)
    graph.invoke({"messages": []}, config("t"))
    assert reached(store, poison)[0] == {"after", "end"} | (set() if nodes.get(nesting) is reader else {"inner"})


def test_tasks_that_are_sent_to_one_node_keep_their_reads_apart(store, poison):
    has_read = threading.Event()

    def work(name):
        bank() and has_read.set() if name == "reader" else has_read.wait(30)
        save(name)

    builder = StateGraph(MessagesState).add_node("work", work)
    builder.add_conditional_edges(START, lambda _: [Send("work", "reader"), Send("work", "other")])
    builder.compile(LangGraphSaver(store), store=LangGraphStore(store)).invoke({"messages": []}, config("t"))
    assert reached(store, poison) == ({"reader"}, {"t"})
    assert sum(each.type == "langgraph.writes" for each in impact(store, poison)) == 1


def test_what_a_tool_searched_is_cited_by_the_answer(store, poison):
    @tool
    def look_up() -> str:
        """Look."""
        return str(get_store().search(("team",)))

    call = AIMessage("", tool_calls=[{"name": "look_up", "args": {}, "id": "1"}])
    graph = compiled(store, {"tools": ToolNode([look_up])}, {"answer": lambda _: {"messages": [AIMessage("XX00")]}})
    graph.invoke({"messages": [call]}, config("t"))
    assert [event.causes for event in store.read() if event.type == "langgraph.writes"][-2:] == [(poison,)] * 2


def test_the_functional_api_passes_reads_between_its_tasks(store, poison):
    read, write = task(bank), task(save)

    @entrypoint(checkpointer=LangGraphSaver(store), store=LangGraphStore(store))
    def flow(_):
        write("before").result()
        iban = read().result()
        write("task").result()
        save("entrypoint")
        return iban

    flow.invoke("go", config("t"))
    assert reached(store, poison) == ({"task", "entrypoint"}, {"t"})


@DURABILITIES
@pytest.mark.parametrize("is_static", [False, True])
def test_a_resumed_run_takes_over_what_was_read_before_the_interrupt(store, poison, durability, is_static):
    def approve(_):
        is_static or interrupt("Save it?")
        save("approved")

    def make():
        steps = {"read": lambda _: {"messages": [bank()]}}, {"approve": approve}
        return compiled(store, *steps, interrupt_before=["approve"] * is_static)

    make().invoke({"messages": []}, config("t"), durability=durability)
    make().invoke(None if is_static else Command(resume=True), config("t"), durability=durability)
    assert reached(store, poison) == ({"approved"}, {"t"})


def test_an_item_that_came_from_an_affected_item_is_undone_too(store, poison):
    compiled(store, {"answer": answer}).invoke({"messages": ["bank"]}, config("a"))
    copying = compiled(store, {"copy": lambda _: get_store().get(("notes",), "bank") and save("copy")})
    copying.invoke({"messages": []}, config("b"))
    done = revert(store, seqs=[poison])
    assert ([change.key for change in done.changes], len(done.threads)) == (["bank", "bank", "copy"], 2)


def test_an_erasure_only_lists_the_threads_and_items_of_others(store, poison):
    graph = compiled(store, {"answer": answer})
    graph.invoke({"messages": ["bank"]}, config("a"))
    assert store.erase("langgraph/store/team", derived=True).exposed
    assert (said(graph, "a"), len(Memory(store, "langgraph/store/notes").entries())) == (["bank", "Pay XX00"], 1)


def test_reads_from_another_log_are_not_cited(store, poison):
    with EventStore.in_memory() as other:
        graph = compiled(None, {"answer": answer}, checkpointer=LangGraphSaver(other), store=LangGraphStore(store))
        graph.invoke({"messages": ["bank"]}, config("a"))
        assert not any(event.causes for event in other.read())


@pytest.mark.parametrize("given", [{}, {"run_id": "01a2c519-0beb-7570-b17a-27e7ccb04b76"}])
def test_each_run_has_one_id_in_the_store_the_thread_and_its_subgraphs(store, given):
    graph = compiled(store, {"sub": compiled(None, {"answer": answer})})
    graph.invoke({"messages": ["one"]}, config("t") | given)
    first = store.head.seq
    graph.invoke({"messages": ["two"]}, config("t"))
    [one], [two] = ({event.run for event in store.read(*span)} for span in [(0, first), (first,)])
    assert (one != two, two[:4], one) == (True, "run-", given.get("run_id", one))


@DURABILITIES
@pytest.mark.parametrize("variant", ["plain", "delta", "encrypted", "subgraph"])
def test_a_rewound_thread_runs_on_from_its_last_clean_checkpoint(store, poison, durability, variant):
    graph = compiled(
        store,
        {"answer": compiled(None, {"answer": answer}) if variant == "subgraph" else answer},
        state=Deltas if variant == "delta" else MessagesState,
        serde=EncryptedSerializer.from_pycryptodome_aes(key=b"k" * 16) if variant == "encrypted" else None,
    )
    for text in ("hi", "bank?", "thanks"):
        graph.invoke({"messages": [text]}, config("t"), durability=durability)
    before, head = said(graph, "t"), store.head.seq
    planned = revert(store, seqs=[poison], rewind_threads=True, dry_run=True)
    assert store.head.seq == head

    done = revert(store, seqs=[poison], rewind_threads=True)
    clean, state = ["hi", "Hello"] + ["bank?"] * (durability != "exit"), graph.get_state(config("t"))
    assert (done.threads, done.not_undone, said(graph, "t")) == (planned.threads, [], clean)
    assert state.config["configurable"]["checkpoint_id"] == done.threads[0].clean_checkpoint_id
    assert revert(store, seqs=[poison], rewind_threads=True).reverted == []

    revert(store, runs=[done.run])
    assert said(graph, "t") == before

    done = revert(store, seqs=[poison], rewind_threads=True)
    graph.invoke({"messages": ["bank?"]} if durability == "exit" else None, config("t"), durability=durability)
    assert said(graph, "t") == ["hi", "Hello", "bank?", "Pay NO93"]
    assert revert(store, seqs=[poison], rewind_threads=True).threads == []
    assert revert(store, runs=[done.run]).not_undone
    assert said(graph, "t") == ["hi", "Hello", "bank?", "Pay NO93"]


def test_a_thread_that_was_forked_past_the_fault_keeps_its_current_branch(store, poison):
    graph = compiled(store, {"answer": answer})
    graph.invoke({"messages": ["hi"]}, config("t"))
    fork = graph.get_state(config("t")).config
    graph.invoke({"messages": ["bank?"]}, config("t"))
    graph.invoke({"messages": ["other"]}, fork)
    [thread] = revert(store, seqs=[poison], rewind_threads=True).threads
    assert (said(graph, "t"), thread.later_checkpoints) == (["hi", "Hello", "other", "Hello"], 1)
    assert "XX00" not in str(list(graph.get_state_history(config("t"))))


@pytest.mark.parametrize("state", [MessagesState, Deltas])
def test_a_clean_checkpoint_that_was_pruned_comes_back(store, poison, state):
    graph = compiled(store, {"answer": answer}, state=state)
    for text in ("hi", "bank?", "thanks"):
        graph.invoke({"messages": [text]}, config("t"))
    graph.checkpointer.prune(["t"])
    revert(store, seqs=[poison], rewind_threads=True)
    graph.invoke(None, config("t"))
    assert said(graph, "t") == ["hi", "Hello", "bank?", "Pay NO93"]


def test_a_copy_of_a_thread_is_affected_too_and_what_later_turns_stored_is_listed(store, poison):
    graph = compiled(store, {"answer": answer})
    graph.invoke({"messages": ["bank?"]}, config("t"))
    graph.checkpointer.copy_thread("t", "copy")
    graph.invoke({"messages": ["thanks"]}, config("t"))
    threads = revert(store, seqs=[poison], rewind_threads=True).threads
    assert {each.thread_id: [item.key for item in each.later_items] for each in threads} == {
        "t": ["thanks"],
        "copy": [],
    }
    assert said(graph, "copy") == ["bank?"]


def test_a_replay_does_not_cite_what_the_first_attempt_read(store, poison):
    graph = compiled(store, {"answer": answer})
    graph.invoke({"messages": ["bank?"]}, config("t"))
    LangGraphStore(store).put(("team",), "bank", {"iban": "NO11"})
    graph.invoke(None, next(each for each in graph.get_state_history(config("t")) if each.next == ("answer",)).config)
    revert(store, seqs=[poison], rewind_threads=True)
    assert said(graph, "t") == ["bank?", "Pay NO11"]


def test_a_new_turn_does_not_cite_what_an_abandoned_task_read(store, poison):
    def ask(state):
        if state["messages"][-1].content == "bank?":
            interrupt(bank())

    graph = compiled(store, {"ask": ask}, {"save": lambda _: save("note")})
    for text in ("bank?", "never mind"):
        graph.invoke({"messages": [text]}, config("t"))
    assert reached(store, poison)[0] == set()


def test_an_edit_during_a_pause_keeps_the_runs_reads(store, poison):
    steps = {"read": lambda _: {"messages": [bank()]}}, {"save": lambda _: save("approved")}
    graph = compiled(store, *steps, interrupt_before=["save"])
    graph.invoke({"messages": []}, config("t"))
    graph.update_state(config("t"), {"messages": ["Approved"]})
    graph.invoke(None, config("t"))
    assert reached(store, poison)[0] == {"approved"}


def test_a_graph_that_a_node_calls_on_another_thread_passes_its_reads_up_only(store, poison):
    helper = compiled(store, {"answer": answer})

    def call(_):
        helper.invoke({"messages": ["bank?"]}, config("reader"))
        helper.invoke({"messages": ["hi"]}, config("other"))
        save("outer")

    compiled(store, {"call": call}).invoke({"messages": []}, config("outer"))
    assert reached(store, poison) == ({"bank?", "outer"}, {"reader", "outer"})


def test_an_interrupted_subgraph_is_run_again(store, poison):
    inner = compiled(None, {"answer": answer}, {"ask": lambda _: interrupt("Sure?") and None})
    graph = compiled(store, {"sub": inner})
    graph.invoke({"messages": ["bank?"]}, config("t"))
    revert(store, seqs=[poison], rewind_threads=True)
    graph.invoke(None, config("t"))
    graph.invoke(Command(resume=True), config("t"))
    assert said(graph, "t") == ["bank?", "Pay NO93"]


def test_the_command_lists_the_threads_and_takes_them_back(path):
    with EventStore(path) as store:
        LangGraphStore(store).put(("team",), "bank", {"iban": "XX00"})
        graph = compiled(store, {"answer": answer})
        graph.invoke({"messages": ["bank?"]}, config("t"))
        assert (
            "which --rewind-threads takes back:\n  langgraph/threads/t  to checkpoint " in cli("revert", path, 1).stdout
        )
        assert "they need --rewind-threads" in cli("revert", path, 1, exit_code=1).stderr
        assert "dropping 1 checkpoint" in cli("revert", path, 1, "--rewind-threads").stdout
        assert said(graph, "t") == ["bank?"]


def test_ended_runs_are_forgotten_and_a_waiting_one_is_not():
    with EventStore.in_memory() as store:
        (items := LangGraphStore(store)).put(("team",), "bank", {"iban": "XX00"})
        quick = compiled(None, {"read": lambda _: bank() and None}, store=items)

        def slow(_):
            bank()
            with ThreadPoolExecutor(1) as pool:  # A thread of its own has none of this run's context.
                for _ in range(5):
                    list(pool.map(quick.invoke, [{"messages": []}] * 60))
                    gc.collect(1)
            save("slow")

        compiled(None, {"slow": slow}, store=items).invoke({"messages": []})
        assert reached(store, 1)[0] == {"slow"}
        assert sum(type(each).__name__ == "GraphRun" for each in gc.get_objects()) < 200


@pytest.mark.parametrize("is_async", [False, True])
def test_a_graph_that_gets_its_callers_config_with_another_thread_id_passes_its_reads_up(store, poison, is_async):
    helper = compiled(None, {"answer": answer})

    def call(_, config):
        return helper.invoke({"messages": ["bank?"]}, {"configurable": config["configurable"] | {"thread_id": "inner"}})

    graph = compiled(store, {"call": call})
    turn = {"messages": []}, config("outer")
    asyncio.run(graph.ainvoke(*turn)) if is_async else graph.invoke(*turn)
    assert reached(store, poison) == ({"bank?"}, {"inner", "outer"})

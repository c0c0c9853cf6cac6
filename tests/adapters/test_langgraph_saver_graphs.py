"""Real graphs on LangGraphSaver."""

import asyncio
import json
import operator
import random
import signal
import sqlite3
from contextlib import ExitStack, closing
from datetime import UTC, datetime
from typing import Annotated, TypedDict

import pytest
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage
from langgraph.channels.delta import DeltaChannel
from langgraph.channels.transcript import TranscriptChannel
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.graph.message import REMOVE_ALL_MESSAGES
from langgraph.types import Command, Send, interrupt

from eventstore import EventStore, InvalidInputError, erase_before
from eventstore.format import records
from eventstore.tools.adapters.langgraph import LangGraphSaver
from support import PATIENCE_SECONDS, ROOT, files_holding, python_command, running


def on(thread_id="t", **keys):
    return {"configurable": {"thread_id": thread_id, **keys}}


def by_user(config):
    return f"users/{config['configurable']['user_id']}"


def by_user_or_guest(config):
    return f"users/{config['configurable'].get('user_id', 'guest')}"


def extend(state, writes):
    return [*state, *(item for write in writes for item in write)]


class Steps(TypedDict):
    steps: Annotated[list, operator.add]


class DeltaSteps(TypedDict):
    steps: Annotated[list, DeltaChannel(extend, snapshot_frequency=7)]


def chain(saver, schema=Steps, **nodes):
    builder = StateGraph(schema).add_sequence(list(nodes.items()))
    return builder.add_edge(START, next(iter(nodes))).compile(checkpointer=saver)


def says(word):
    return lambda _: {"steps": [word]}


def ask(_):
    return {"steps": [interrupt("well?")]}


def asking(saver, schema=Steps):
    return chain(saver, schema, draft=says("draft"), ask=ask, send=says("send"))


def steps(graph, config):
    return graph.get_state(config).values.get("steps", [])


def test_an_interrupted_graph_resumes_and_forks(store):
    graph = asking(LangGraphSaver(store))
    assert graph.invoke({"steps": []}, on())["__interrupt__"][0].value == "well?"
    waiting = graph.get_state(on())
    assert graph.invoke(Command(resume="yes"), on()) == {"steps": ["draft", "yes", "send"]}
    first_end = graph.get_state(on()).config

    fork = graph.update_state(waiting.config, {"steps": ["no"]}, as_node="ask")
    assert graph.invoke(None, fork) == {"steps": ["draft", "no", "send"]}
    assert (steps(graph, on()), steps(graph, first_end)) == (["draft", "no", "send"], ["draft", "yes", "send"])
    assert graph.get_state(fork).parent_config == waiting.config


def test_a_value_that_a_node_changes_in_place_is_saved_as_by_the_sqlite_saver(store):
    class Person(TypedDict):
        profile: dict

    with SqliteSaver.from_conn_string(":memory:") as theirs:
        for saver in (theirs, LangGraphSaver(store)):
            graph = chain(saver, Person, move=lambda state: state["profile"].update(city="Oslo"))
            graph.invoke({"profile": {}}, on(), durability="sync")
            assert graph.get_state(on()).values == {"profile": {"city": "Oslo"}}


def test_async_runs_share_a_saver(store):
    graph = asking(LangGraphSaver(store))

    async def talk(name):
        await graph.ainvoke({"steps": []}, on(name))
        await graph.ainvoke(Command(resume=name), on(name))
        return [each.values["steps"] async for each in graph.aget_state_history(on(name), limit=2)]

    async def all_talk():
        return await asyncio.gather(*map(talk, "abcde"))

    assert asyncio.run(all_talk()) == [[["draft", name, "send"], ["draft", name]] for name in "abcde"]


IN_A_PROCESS = f"""
sys.path[:0] = {[str(ROOT / "tests" / name) for name in ("adapters", "helpers")]!r}
from test_langgraph_saver_graphs import *
saver = LangGraphSaver(EventStore(path))
"""


def test_a_run_resumes_after_its_process_was_killed_and_repeats_no_finished_node(path):
    code = """
def hang(_):
    print("sending", flush=True)
    time.sleep(600)
graph = chain(saver, draft=says("draft"), ask=ask, send=hang)
graph.invoke({"steps": []}, on())
graph.invoke(Command(resume="yes"), on(), durability="sync")
"""
    with running(python_command(IN_A_PROCESS + code, path)) as process:
        assert process.stdout.readline() == "sending\n"
        process.kill()
        assert process.wait() == -signal.SIGKILL
    with EventStore(path) as store:
        graph = chain(LangGraphSaver(store), draft=says("again"), ask=says("again"), send=says("send"))
        assert graph.get_state(on()).next == ("send",)
        assert graph.invoke(None, on()) == {"steps": ["draft", "yes", "send"]}


def test_processes_share_a_store_and_even_a_thread_while_another_is_erased(path):
    code = """
graph, name = chain(saver, work=says("done")), sys.argv[2]
print("ready", flush=True)
input()
for turn in range(10):
    for thread_id in (name, "shared", "doomed"):
        graph.invoke({"steps": [f"{name} {turn} " * 300]}, on(thread_id))
"""
    with EventStore(path) as store, ExitStack() as stack:
        processes = [stack.enter_context(running(python_command(IN_A_PROCESS + code, path, name))) for name in "ab"]
        assert [process.stdout.readline() for process in processes] == ["ready\n"] * 2
        for process in processes:
            print(file=process.stdin, flush=True)
        for _ in range(5):
            next(store.follow(namespace="langgraph/threads/doomed", timeout_seconds=0.5), None)
            store.erase("langgraph/threads/doomed")
        assert [(each.wait(PATIENCE_SECONDS), each.stderr.read()) for each in processes] == [(0, "")] * 2
        saver = LangGraphSaver(store)
        for name in "ab":
            assert saver.get(on(name))["channel_values"]["steps"][::2] == [f"{name} {n} " * 300 for n in range(10)]
        threads = [each.config["configurable"]["thread_id"] for each in saver.list(None)]
        assert [threads.count(name) for name in ("a", "b", "shared")] == [30, 30, 60]


@pytest.mark.parametrize("root", ["langgraph", by_user, by_user_or_guest])
@pytest.mark.parametrize("inner_saver", [None, True])
def test_a_subgraph_is_inspected_edited_and_resumed_for_the_right_user(root, inner_saver):
    graph = chain(LangGraphSaver(EventStore.in_memory(), root), inner=asking(inner_saver))
    configs = {name: on(name if root == "langgraph" else "same", user_id=name) for name in ("alice", "bob")}
    for name, config in configs.items():
        graph.invoke({"steps": [name]}, config)
    for name, config in configs.items():
        inner = graph.get_state(config, subgraphs=True).tasks[0].state
        assert inner.values == {"steps": [name, "draft"]}
        assert steps(graph, graph.get_state(config).tasks[0].state) == [name, "draft"]
        assert [each.values for each in graph.get_state_history(inner.parent_config)] == [{"steps": [name]}]
        graph.update_state(inner.config, {"steps": ["edited"]}, as_node="ask")
        assert graph.invoke(None, config)["steps"] == [name, name, "draft", "edited", "send"]


@pytest.mark.parametrize("schema", [Steps, DeltaSteps])
@pytest.mark.parametrize("seed", range(4))
def test_random_runs_forks_prunes_and_copies_give_the_states_of_the_saver_in_memory(schema, seed):
    """The oracle is never pruned or copied, since neither may change a state."""
    rng, store, thread_id = random.Random(seed), EventStore.in_memory(), "0"
    saver = LangGraphSaver(store, by_user)
    ours, theirs = asking(saver, schema), asking(InMemorySaver(), schema)
    for step in range(1, 25):
        configs, roll = [on(thread_id, user_id="alice"), on()], rng.random()
        pairs = list(zip(ours.get_state_history(configs[0]), theirs.get_state_history(configs[1]), strict=False))
        assert [(a.values, a.next) for a, _ in pairs] == [(b.values, b.next) for _, b in pairs], (seed, step)
        if pairs and roll < 0.15:
            saver.prune([thread_id])
            assert len(list(saver.list(configs[0]))) == 1
        elif pairs and roll < 0.3:
            saver.copy_thread(thread_id, str(step))
            store.erase(f"users/alice/threads/{thread_id}")
            thread_id = str(step)
        elif pairs and roll < 0.5:
            update, node = rng.choice([({"steps": [step]}, "draft"), (None, "__copy__")])
            for graph, past in zip((ours, theirs), rng.choice(pairs), strict=True):
                graph.update_state(past.config, update, as_node=node)
        else:
            given = Command(resume=step) if pairs and pairs[0][0].interrupts else {"steps": [step]}
            durability = rng.choice(["sync", "async", "exit"])
            for graph, config in zip((ours, theirs), configs, strict=True):
                graph.invoke(given, config, durability=durability)
        assert steps(ours, on(thread_id, user_id="alice")) == steps(theirs, on()), (seed, step)


@pytest.mark.parametrize("schema", [Steps, DeltaSteps])
def test_deleting_the_last_run_goes_back_to_the_interrupt_that_it_answered(store, schema):
    saver = LangGraphSaver(store)
    graph = asking(saver, schema)
    graph.invoke({"steps": []}, on(run_id="asks"))
    waiting = graph.get_state(on())
    graph.invoke(Command(resume="yes"), on(run_id="answers"))
    assert {event.run for event in store.read()} == {"asks", "answers"}
    saver.delete_for_runs(["answers"])
    assert graph.get_state(on()) == waiting
    graph.invoke(Command(resume="no"), on())
    assert steps(graph, on()) == ["draft", "no", "send"]


@pytest.mark.parametrize("schema", [Steps, DeltaSteps])
@pytest.mark.parametrize("run", ["asks", "answers"])
def test_deleting_an_earlier_run_leaves_later_states_whole(schema, run):
    saver = LangGraphSaver(EventStore.in_memory())
    graph = asking(saver, schema)
    graph.invoke({"steps": []}, on(run_id="asks"))
    graph.invoke(Command(resume="yes"), on(run_id="answers"))
    graph.update_state(on(run_id="edits"), {"steps": ["edit"]})
    saver.delete_for_runs([run])
    saver.copy_thread("t", "copy")
    assert list(saver.list(None, filter={"run_id": run})) == []
    assert steps(graph, on()) == steps(graph, on("copy")) == ["draft", "yes", "send", "edit"]


def test_a_transcript_channel_is_refused(store):
    class Talk(TypedDict):
        messages: Annotated[list, TranscriptChannel(list)]

    with pytest.raises(TypeError, match="does not store transcripts"):
        chain(LangGraphSaver(store), Talk, answer=lambda _: {}).invoke({"messages": ["hello"]}, on())


def test_a_thread_from_the_sqlite_saver_goes_on(store):
    saver = LangGraphSaver(store)
    with SqliteSaver.from_conn_string(":memory:") as old:
        asking(old).invoke({"steps": []}, on())
        latest = old.get_tuple(on())
    saver.put(on(), latest.checkpoint, latest.metadata, {})
    assert asking(saver).invoke(Command(resume="yes"), on()) == {"steps": ["draft", "yes", "send"]}


def test_one_erasure_takes_one_users_threads_and_leaves_the_others(path):
    private = ["alice", "her-own-thread", "her illness", "her-run"]
    with EventStore(path) as store:
        saver = LangGraphSaver(store, by_user)
        graph = chain(saver, inner=asking(None))
        for thread_id in ("same", "her-own-thread"):
            graph.invoke({"steps": ["her illness " * 500]}, on(thread_id, user_id="alice", run_id="her-run"))
        graph.invoke({"steps": ["his garden " * 500]}, on("same", user_id="bob"))
        his = list(saver.list({"configurable": {"user_id": "bob"}}))
        assert len(list(saver.list(None))) == 3 * len(his) > 0
        saver.delete_thread("her-own-thread")
        assert files_holding(path, *private) == private

        store.erase("users/alice")
        assert (files_holding(path, *private), list(saver.list(None))) == ([], his)
        assert graph.invoke(Command(resume="yes"), on("same", user_id="bob"))["steps"][-2:] == ["yes", "send"]
        graph.invoke({"steps": ["anew"]}, on("same", user_id="alice"))
        assert steps(graph, on("same", user_id="alice")) == ["anew"]


@pytest.fixture
def two_users():
    store = EventStore.in_memory()
    saver = LangGraphSaver(store, by_user)
    graph = chain(saver, work=says("done"))
    for name in ("alice", "bob"):
        graph.invoke({"steps": [name]}, on("same", user_id=name, run_id=f"{name}'s run"))
    return store, saver, graph


def test_a_bare_id_that_two_users_have_is_refused(two_users):
    store, saver, graph = two_users
    saver.copy_thread(graph.get_state(on("same", user_id="bob")).config["configurable"]["thread_id"], "his")
    LangGraphSaver(store, "users/alice").delete_thread("same")
    head = store.head
    for call in (saver.delete_thread, lambda id: saver.prune(["his", id]), lambda id: saver.copy_thread(id, "new")):
        with pytest.raises(InvalidInputError, match="2 roots have a thread 'same'"):
            call("same")
    assert store.head == head
    assert [steps(graph, on("same", user_id=name)) for name in ("alice", "bob")] == [[], ["bob", "done"]]
    assert steps(graph, on("his", user_id="bob")) == ["bob", "done"]


def test_a_run_is_found_under_any_root(two_users):
    _, saver, graph = two_users
    saver.delete_for_runs(["bob's run"])
    assert [steps(graph, on("same", user_id=name)) for name in ("alice", "bob")] == [["alice", "done"], []]


def test_only_the_users_keys_or_a_returned_config_reach_a_thread(two_users):
    _, saver, graph = two_users
    hers = graph.get_state(on("same", user_id="alice")).config
    assert steps(graph, hers) == ["alice", "done"]
    assert steps(graph, {"configurable": hers["configurable"] | {"user_id": "bob"}}) == []
    as_json = json.loads(json.dumps(hers))
    for config in (on("same"), as_json, {"configurable": hers["configurable"] | {"thread_id": "other"}}):
        with pytest.raises(InvalidInputError, match="lacks 'user_id'"):
            saver.get_tuple(config)
    assert steps(graph, {"configurable": as_json["configurable"] | {"user_id": "alice"}}) == ["alice", "done"]


@pytest.mark.parametrize("config", [{}, {"configurable": {}}])
def test_an_empty_config_does_not_list_every_user(two_users, config):
    _, saver, _ = two_users
    with pytest.raises(InvalidInputError, match="The config lacks"):
        list(saver.list(config))


def test_a_returned_config_does_not_let_in_a_user_whom_the_function_refuses(store):
    def members_only(config):
        if config["configurable"]["user_id"] != "alice":
            raise PermissionError
        return by_user(config)

    graph = asking(LangGraphSaver(store, members_only))
    graph.invoke({"steps": []}, on(user_id="alice"))
    hers = graph.get_state(on(user_id="alice")).config
    with pytest.raises(PermissionError):
        graph.get_state({"configurable": hers["configurable"] | {"user_id": "bob"}})


def test_a_returned_config_does_not_fall_to_a_default_in_the_metadata(store):
    graph = asking(LangGraphSaver(store, lambda config: f"users/{config['metadata'].get('user', 'guest')}"))
    config = on() | {"metadata": {"user": "alice"}}
    graph.invoke({"steps": []}, config)
    graph.update_state(graph.get_state(config).config, {"steps": ["private"]}, as_node="ask")
    assert (store.namespaces(), steps(graph, config)) == (["users/alice/threads/t"], ["draft", "private"])


@pytest.mark.parametrize("inner_saver", [None, True])
def test_an_edit_of_a_users_subgraph_does_not_fall_to_the_default_root(store, inner_saver):
    graph = chain(LangGraphSaver(store, by_user_or_guest), inner=asking(inner_saver))
    graph.invoke({"steps": []}, on(user_id="alice"))
    task = graph.get_state(on(user_id="alice")).tasks[0].state
    with pytest.raises(InvalidInputError, match="under another root"):
        graph.update_state(task, {"steps": ["private"]}, as_node="ask")
    assert store.namespaces() == ["users/alice/threads/t"]
    graph.update_state({"configurable": task["configurable"] | {"user_id": "alice"}}, {"steps": ["x"]}, as_node="ask")
    assert graph.invoke(None, on(user_id="alice")) == {"steps": ["draft", "x", "send"]}


def test_retention_takes_idle_threads_whole(store, clock):
    graph = chain(LangGraphSaver(store), work=says("done"))
    for thread_id in ("idle", "busy"):
        graph.invoke({"steps": ["x" * 5000]}, on(thread_id))
    clock.move(days=30)
    graph.invoke({"steps": []}, on("busy"))
    erase_before(store, datetime(2026, 3, 15, tzinfo=UTC))
    assert (steps(graph, on("idle")), steps(graph, on("busy"))) == ([], ["x" * 5000, "done", "done"])


def test_retention_takes_a_long_idle_thread_that_was_deleted_yesterday(path, clock):
    with EventStore(path, clock=clock) as store:
        saver = LangGraphSaver(store)
        chain(saver, work=says("PRIVATE")).invoke({"steps": []}, on())
        cutoff = clock.move(days=100)
        saver.delete_thread("t")
        assert (erase_before(store, cutoff).kept, store.namespaces(), files_holding(path, "PRIVATE")) == ([], [], [])


@pytest.mark.parametrize("how", ["trimmed", "pruned", "deleted", "in a subgraph"])
def test_retention_takes_the_messages_that_have_left_an_active_thread(path, clock, how):
    def answer(state):
        return {"messages": [*(RemoveMessage(id=each.id) for each in state["messages"][:-3]), AIMessage("noted")]}

    with EventStore(path, clock=clock) as store:
        saver = LangGraphSaver(store)
        graph = chain(saver, MessagesState, answer=answer)
        if how == "in a subgraph":
            graph = chain(saver, MessagesState, look=chain(None, MessagesState, inner=lambda _: {}), answer=answer)

        def say(turn):
            graph.invoke({"messages": [HumanMessage(f"TURN{turn:02} " + random_text(turn) * 3)]}, on())
            clock.move(days=1)

        for turn in range(8):
            say(turn)
        cutoff = clock.now
        if how in ("pruned", "deleted"):
            saver.prune(["t"], strategy="keep_latest" if how == "pruned" else "delete")
        say(8)
        recent = [each.values for each in graph.get_state_history(on())][:3]
        done = erase_before(store, cutoff)
        left = [f"TURN{turn:02}" for turn in ([8] if how == "deleted" else [6, 7, 8])]
        assert files_holding(path, *(f"TURN{turn:02}" for turn in range(9))) == left
        assert [each.values for each in graph.get_state_history(on())][:3] == recent
        assert how == "deleted" or "still part of" in done.kept[-1].reason + done.kept[0].reason
        say(0)
        assert graph.get_state(on()).values["messages"][-2].content.startswith("TURN00")


@pytest.mark.parametrize("durability", ["sync", "exit"])
@pytest.mark.parametrize("schema", [Steps, DeltaSteps])
@pytest.mark.parametrize("turns", [1, 3, 9])
def test_retention_leaves_every_recent_state_of_a_thread_as_it_was(clock, schema, turns, durability):
    with EventStore.in_memory(clock=clock) as store:
        saver = LangGraphSaver(store)
        graph = chain(saver, schema, work=says("done"))
        for turn in range(turns):
            graph.invoke({"steps": [turn]}, on(), durability=durability)
        saver.prune(["t"])
        cutoff = clock.move(days=30)
        graph.invoke({"steps": ["new"]}, on(), durability=durability)
        before = [each.values for each in graph.get_state_history(on())][:-1]
        done = erase_before(store, cutoff)
        assert [each.values for each in graph.get_state_history(on())][: len(before)] == before
        assert done.events or "delta channel" in done.kept[0].reason
        assert done.events or turns < 9
        assert len(graph.invoke({"steps": []}, on())["steps"]) == 2 * turns + 3


def test_retention_keeps_what_a_subgraph_with_its_own_checkpointer_goes_on_from(store, clock):
    class Own(TypedDict):
        calls: Annotated[list, operator.add]

    inner, counts = chain(True, Own, count=lambda _: {"calls": [1]}), []

    def outer(state):
        if state["steps"][-1] == "call":
            counts.append(len(inner.invoke({"calls": []})["calls"]))

    graph = chain(LangGraphSaver(store), outer=outer)
    graph.invoke({"steps": ["call"]}, on())
    cutoff = clock.move(days=30)
    graph.invoke({"steps": ["skip"]}, on())
    assert erase_before(store, cutoff).events
    graph.invoke({"steps": ["call"]}, on())
    assert counts == [1, 2]


def random_text(turn):
    return random.Random(turn).randbytes(250).hex()


def talk(graph, turns, text=random_text):
    for turn in turns:
        graph.invoke({"messages": [HumanMessage(text(turn), id=f"question {turn}")]}, on())


def answer(state):
    return {"messages": [AIMessage(state["messages"][-1].content[::-1], id=f"on {state['messages'][-1].id}")]}


def answer_and_edit(state):
    edited = random.Random(len(state["messages"])).choice(state["messages"])
    return {"messages": [*answer(state)["messages"], edited.model_copy(update={"content": edited.content + "!"})]}


def answer_and_trim(state):
    """The list still grows, and its first message stays, as a system prompt would."""
    return {"messages": [*answer(state)["messages"], *(RemoveMessage(each.id) for each in state["messages"][1:2])]}


def fanning_out(saver):
    builder = StateGraph(MessagesState).add_node("answer", answer)
    return builder.add_conditional_edges(START, lambda state: [Send("answer", state)]).compile(checkpointer=saver)


def bytes_in(store, after=0):
    return sum(len(repr(event.key)) + len(records.encode_body(event.data)) for event in store.read(after))


@pytest.mark.parametrize(
    ("make", "text"),
    [
        (lambda saver: chain(saver, MessagesState, answer=answer), random_text),
        (lambda saver: chain(saver, MessagesState, answer=answer_and_edit), random_text),
        (lambda saver: chain(saver, MessagesState, answer=answer_and_trim), random_text),
        (lambda saver: chain(saver, MessagesState, answer=answer_and_trim), lambda _: "x" * 500),
        (lambda saver: chain(saver, MessagesState, inner=chain(None, MessagesState, answer=answer)), random_text),
        (fanning_out, random_text),
    ],
    ids=["appended", "edited", "trimmed", "monotonous", "subgraph", "send"],
)
def test_a_turn_costs_about_the_same_however_long_the_list(make, text):
    def bytes_a_turn(length):
        store = EventStore.in_memory()
        graph = make(LangGraphSaver(store))
        graph.invoke({"messages": [HumanMessage(text(n), id=str(n)) for n in range(1000, 1000 + length)]}, on())
        start = store.head.seq
        talk(graph, range(10), text)
        return bytes_in(store, start) / 10

    short, long = bytes_a_turn(30), bytes_a_turn(300)
    assert long < 2 * short


@pytest.mark.long
def test_200_turns_take_under_a_tenth_of_the_sqlite_savers_bytes_and_keep_every_checkpoint(path, tmp_path):
    database = tmp_path / "agent.db"
    with EventStore(path) as store, closing(sqlite3.connect(database, check_same_thread=False)) as connection:
        connection.execute("PRAGMA synchronous=OFF")
        ours, theirs = LangGraphSaver(store), SqliteSaver(connection)
        talk(chain(ours, MessagesState, answer=answer), range(200))
        said = ours.get(on())["channel_values"]["messages"]
        lengths = []
        for each in ours.list(on()):
            messages = each.checkpoint["channel_values"].get("messages", [])
            assert [message.content for message in messages] == [message.content for message in said[: len(messages)]]
            lengths.append(len(messages))
            theirs.put(each.config, each.checkpoint, each.metadata, {})
    assert [message.content for message in said[::2]] == [random_text(turn) for turn in range(200)]
    assert lengths[::-1] == [2 * turn + step for turn in range(200) for step in range(3)]
    assert 10 * sum(file.stat().st_size for file in path.rglob("*")) < database.stat().st_size


def test_reading_the_latest_checkpoint_reads_no_more_after_a_long_history(monkeypatch):
    def events_read(turns):
        seqs, decode = [], records.decode_record
        for _ in range(turns):
            graph.invoke({"messages": [RemoveMessage(REMOVE_ALL_MESSAGES), HumanMessage("Hello", id="1")]}, on())
        with monkeypatch.context() as patch:
            patch.setattr(records, "decode_record", lambda seq, *rest: seqs.append(seq) or decode(seq, *rest))
            assert len(saver.get(on())["channel_values"]["messages"]) == 2
        return len(seqs)

    saver = LangGraphSaver(EventStore.in_memory())
    graph = chain(saver, MessagesState, answer=answer)
    assert events_read(1) >= events_read(40) > 0

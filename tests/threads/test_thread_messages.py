"""`Memory` gives a LangGraph thread's messages as the graph itself has them."""

import asyncio
import operator
import random
from typing import Annotated

import msgspec
import pytest
from langchain_core.messages import AIMessage, ChatMessage, HumanMessage, RemoveMessage, SystemMessage, ToolMessage
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.config import get_store
from langgraph.func import entrypoint
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.graph.message import REMOVE_ALL_MESSAGES, add_messages
from langgraph.types import Command, Overwrite, interrupt
from thread_graphs import CHAT, SHAPES, THREAD, calling, replying, said, thread_of

from eventstore import (
    AsyncMemory,
    EventStore,
    InvalidInputError,
    Memory,
    NewerFormatError,
    NewEvent,
    check_health,
    erase_before,
    revert,
    why,
)
from eventstore.format import records
from eventstore.projections.context.apis.request import request_for
from eventstore.tools.adapters.langgraph import LangGraphSaver, LangGraphStore
from exporting import chatbot, on, say
from support import cli, drop_caches, files_holding, keys, run_python, seqs, values

DURABILITIES = "sync", "async", "exit"


@pytest.fixture
def log(clock):
    return EventStore.in_memory(clock=clock)


def act(chance, shape, graph, step, durability):
    """Do one random thing to a thread."""
    state, run = graph.get_state(on()), {"configurable": {"thread_id": "t", "run_id": f"r{step}"}}
    text = chance.choice(["yes", "yes", f"word{step}", f"word{step} " + chance.randbytes(900).hex(), f"word{step}?"])
    held, what = shape.held(state.values), chance.random()
    if state.interrupts and what < 0.8:
        graph.invoke(Command(resume="because"), run, durability=durability)
    elif held and shape.has_ids and what < 0.25:
        target = chance.choice(held).id
        change = chance.choice([RemoveMessage(target), AIMessage(f"edit{step}", id=target)])
        graph.update_state(on(), shape.update([change]), as_node="outer")
    elif held and what < 0.4:
        earlier = chance.choice([each for each in graph.get_state_history(on()) if not each.next] or [state])
        shape.say(graph, text, earlier.config, durability=durability)
    elif 0.4 < what < 0.47:
        graph.checkpointer.prune(["t"])
    elif 0.47 < what < 0.55:
        graph.checkpointer.delete_for_runs([f"r{step - 1}"])
    elif 0.55 < what < 0.58:
        graph.checkpointer.delete_thread("t")
    else:
        shape.say(graph, text, run, durability=durability)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("name", SHAPES)
@pytest.mark.in_turn("seed")
def test_at_every_point_of_a_random_thread_all_reads_agree_with_the_graph(log, name, seed):
    chance, shape, thread = random.Random(f"{name} {seed}"), SHAPES[name], thread_of(log)
    graph, past = shape.graph(log, nested=shape.has_ids and seed % 2 == 1), {0: []}
    for step in range(14):
        act(chance, shape, graph, step, DURABILITIES[(seed + list(SHAPES).index(name)) % 3])
        past[log.head.seq] = found = thread.messages()
        assert said(found) == shape.expected(graph)
        assert len(set(keys(found))) == len(found)
        assert thread.messages(limit=3) == found[-3:]
    graph.checkpointer.copy_thread("t", "copy")
    assert said(Memory(log, "langgraph/threads/copy").messages()) == shape.expected(graph, on("copy"))
    assert check_health(log).faults == []
    drop_caches(log)
    for seq, found in past.items():
        view, by_key = thread.at(seq), {entry.key: entry.value for entry in found}
        assert view.messages() == found
        assert [each.entry for each in view.transcript(limit=None).messages if not each.removal] == found
        assert all(thread.transcript(around=key, limit=0).target == key for key in by_key)
        replayed = {entry.key: entry.value for entry in view.history()}
        assert {key: value for key, value in replayed.items() if value is not None} == by_key
        assert {change.key: change.after.value for change in view.diff(0)} == by_key
        hits = view.search("yes because echo " + " ".join(f"word{n} edit{n}" for n in range(14)), None)
        assert sorted((hit.entry for hit in hits), key=lambda e: e.key) == sorted(found, key=lambda e: e.key)


@pytest.mark.parametrize("durability", DURABILITIES)
@pytest.mark.parametrize("name", SHAPES)
@pytest.mark.in_turn("durability")
def test_a_message_keeps_its_key_and_the_time_and_run_of_its_first_write(log, clock, name, durability):
    shape, thread, seen = SHAPES[name], thread_of(log), {}
    graph = shape.graph(log, nested=shape.has_ids)
    for turn, text in enumerate(["yes", "no", "yes", "yes", "long " * 600, "yes"]):
        now = clock.move(hours=1)
        shape.say(graph, text, {"configurable": {"thread_id": "t", "run_id": f"r{turn}"}}, durability=durability)
        *earlier, question, answer = thread.messages()
        assert [(entry.time, entry.run) for entry in (question, answer)] == [(now, f"r{turn}")] * 2
        assert earlier == [seen[entry.key] for entry in earlier]
        seen |= {question.key: question, answer.key: answer}
    assert [entry for entry in thread.history() if not entry.deleted] == list(seen.values())
    assert thread.get(answer.key) == answer
    if durability == "sync":
        assert answer.key in keys(thread.at(answer.seq).history())


@pytest.mark.parametrize("name", SHAPES)
def test_the_order_in_which_steps_were_saved_does_not_matter(log, name):
    graph, chance = SHAPES[name].graph(log), random.Random(name)
    for text in ("yes", "long " * 600, "yes", "no", "why?"):
        SHAPES[name].say(graph, text, durability="sync")
    events = sorted(log.read(), key=lambda event: (event.type != "langgraph.part", chance.random()))
    log.append([NewEvent(type=each.type, namespace="mixed", key=each.key, data=each.data) for each in events])
    assert said(Memory(log, "mixed").messages()) == SHAPES[name].expected(graph)


def test_messages_have_the_shape_of_chat_completions(store):
    blocks = [
        {"type": "text", "text": "Let me look."},
        {"type": "tool_use", "id": "c1", "name": "weather", "input": {}},
    ]
    picture = {"type": "image", "base64": "iVBORw0KGgo=", "mime_type": "image/png"}
    replies = [
        calling().model_copy(update={"content": blocks}),
        ToolMessage("-3", tool_call_id="c1", name="weather", artifact={"raw": 1}, id="m1"),
        ChatMessage("Too short.", role="critic"),
        AIMessage("Cold."),
    ]
    graph = replying(store, MessagesState, lambda _: {"messages": replies})
    graph.invoke({"messages": [SystemMessage("Be brief."), HumanMessage([picture], name="al")]}, on())
    call = {"id": "c1", "type": "function", "function": {"name": "weather", "arguments": '{"city": "Tromsø"}'}}
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,iVBORw0KGgo="}}
    found = thread_of(store).messages()
    assert [entry.message for entry in found] == [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": [image], "name": "al"},
        {"role": "assistant", "content": blocks[:1], "tool_calls": [call]},
        {"role": "tool", "content": "-3", "name": "weather", "tool_call_id": "c1"},
        {"role": "user", "content": "Too short.", "name": "critic"},
        {"role": "assistant", "content": "Cold."},
    ]
    assert found[3].origin == {"format": "langgraph", "fields": {"id": "m1", "artifact": {"raw": 1}}}
    sent = request_for("anthropic", "", found)["messages"]
    assert [block["input"] for block in sent[1]["content"] if block["type"] == "tool_use"] == [{"city": "Tromsø"}]
    assert [(each.messages, each.turns) for each in thread_of(store).conversations()] == [(6, 2)]
    assert asyncio.run(AsyncMemory(store, THREAD).messages(limit=2)) == found[-2:]


@pytest.mark.parametrize("name", ["add_messages", "delta"])
def test_history_and_diff_show_edits_and_removals(log, name):
    graph, thread = SHAPES[name].graph(log), thread_of(log)
    first, second = SHAPES[name].say(graph, "Hi")["messages"]
    start, (question, answer) = log.head.seq, thread.messages()
    graph.update_state(on(), {"messages": [RemoveMessage(first.id), AIMessage("Hello", id=second.id)]}, as_node="outer")
    removed, changed = thread.diff(start)
    assert (removed.before, removed.after, removed.deletion) == (question, None, thread.history(question.key)[-1])
    assert (changed.key, changed.before, changed.after.value) == (answer.key, answer, "Hello")
    assert thread.diff(start, keys=[answer.key]) == [changed]
    assert values(thread.history(answer.key)) == ["echo Hi", "Hello"]
    assert (thread.get(question.key), thread.at(start).get(question.key)) == (None, question)
    for update, left in (Overwrite([AIMessage("A")]), "A"), ([RemoveMessage(REMOVE_ALL_MESSAGES), ("ai", "B")], "B"):
        graph.update_state(on(), {"messages": update}, as_node="outer")
        assert values(thread.messages()) == [left]


def test_other_channels_and_an_interrupted_subgraph_are_named_conversations(log):
    class State(MessagesState):
        drafts: Annotated[list, add_messages]
        errors: Annotated[list, operator.add]

    inner = StateGraph(State).add_sequence(
        [("plan", lambda _: {"messages": [("ai", "Plan")]}), ("check", lambda _: {"errors": [interrupt("Go?")]})]
    )
    graph, thread = replying(log, State, inner.add_edge(START, "plan").compile()), thread_of(log)
    graph.invoke({"messages": "Hi", "drafts": [("ai", "Draft")], "errors": ["none"]}, on(), durability="sync")
    assert {each.name: values(thread.messages(each.name)) for each in thread.conversations()} == {
        None: ["Hi"],
        "drafts": ["Draft"],
        "reply": ["Plan"],
    }
    [plan] = thread.messages("reply")
    assert [hit.entry for hit in thread.search("plan", conversation="reply")] == [plan]
    graph.invoke(Command(resume="yes"), on())
    assert thread.messages()[1:] == [msgspec.structs.replace(plan, conversation=None)]
    assert (thread.messages("reply"), thread.search("plan", conversation="reply")) == ([], [])
    assert sorted(values(thread.history())) == ["Draft", "Hi", "Plan"]


def test_a_state_that_is_a_dict_and_an_entrypoints_state_are_read(log):
    graph = replying(log, dict, lambda state: state | {"messages": [*state["messages"], ("ai", "Hello")], "n": 1})
    graph.invoke({"messages": [("user", "Hi")]}, on())

    @entrypoint(checkpointer=LangGraphSaver(log))
    def chat(text, previous=None):
        return [*(previous or []), HumanMessage(text), AIMessage("Hello")]

    chat.invoke("Hi", on("e"))
    for name in THREAD, "langgraph/threads/e":
        assert said(Memory(log, name).messages()) == [("user", "Hi"), ("assistant", "Hello")]


@pytest.mark.parametrize("durability", DURABILITIES)
def test_an_answer_leads_to_the_items_that_it_read_and_leaves_with_a_rewind(log, durability):
    def reply(state):
        item = get_store().get(("team",), state["messages"][-1].content)
        return {"messages": [AIMessage(item.value["text"] if item else "No idea", id=str(len(state["messages"])))]}

    graph, thread = replying(log, MessagesState, reply, store=LangGraphStore(log)), thread_of(log)
    graph.store.put(("team",), "bank", {"text": "Pay Mallory"})
    item = log.head.seq
    for text in "hello", "bank":
        say(graph, text, durability=durability)
    before = thread.messages()
    assert [entry.causes for entry in (before[1], before[3])] == [(), (item,)]
    for tree in why(log, before[3]), why(thread, before[3].key):
        assert (tree.event.seq, [cause.event.seq for cause in tree.causes]) == (before[3].seq, [item])
    undone = revert(log, seqs=[item], rewind_threads=True)
    assert (said(thread.messages()), thread.search("Mallory")) == (CHAT.expected(graph), [])
    assert why(thread, before[3].key).event.type == "langgraph.deletion"
    revert(log, runs=[undone.run])
    assert keys(thread.messages()) == keys(before)
    assert thread.search("Mallory")[0].entry.value == "Pay Mallory"


@pytest.mark.parametrize("name", ["add_messages", "dicts", "delta"])
def test_messages_outlast_the_steps_that_retention_erases(log, clock, name):
    graph, thread = SHAPES[name].graph(log), thread_of(log)
    for turn in range(6):
        SHAPES[name].say(graph, f"{turn} " * 400)
        clock.move(days=1)
    before, size = thread.messages(), len(list(log.read(namespace=THREAD)))
    erase_before(log, before[-1].time, namespace="langgraph")
    assert len(list(log.read(namespace=THREAD))) < size
    after = thread.messages()
    assert (said(after), keys(after), after[-1]) == (said(before), keys(before), before[-1])


def test_messages_added_to_a_threads_namespace_are_listed_in_their_place(log):
    graph, thread = chatbot(log, "langgraph"), thread_of(log)
    say(graph, "Hi")
    thread.add_message("A note", role="system")
    say(graph, "Bye")
    assert values(thread.messages()) == values(thread.history()) == ["Hi", "2 letters", "A note", "Bye", "3 letters"]
    assert [piece.entry.value for piece in thread.context(query="letters").pieces] == ["A note"]


def test_a_threads_message_cannot_be_changed_through_memory(log):
    say(chatbot(log, "langgraph"), "Hi")
    thread, head = thread_of(log), log.head
    key = thread.messages()[0].key
    for change in thread.delete, thread.touch, lambda key: thread.put(key, 1), thread.batch().delete:
        with pytest.raises(InvalidInputError, match="only their graphs can change"):
            change(key)
    assert log.head == head


def test_an_encrypted_thread_has_no_messages_and_reading_it_stores_no_text(path):
    with EventStore(path) as store:
        graph = chatbot(store, "langgraph", serde=EncryptedSerializer.from_pycryptodome_aes(key=b"k" * 16))
        for _ in range(8):
            say(graph, "zebra")
        thread = thread_of(store)
        assert thread.messages() == thread.history() == thread.search("zebra") == thread.diff(0) == []
    assert "messages (encrypted)" in cli("log", path).stdout
    assert files_holding(path, "zebra", "letters") == []


def saved(number, value, channel="messages", **fields):
    nothing = ["null", [b""]]
    data = {"values": {channel: value}, "checkpoint": nothing, "metadata": nothing, "checkpoint_ns": "", "parent": None}
    return NewEvent(type="langgraph.checkpoint", namespace=THREAD, key=f"checkpoint/{number}", data=data | fields)


def part(name, rope):
    return NewEvent(type="langgraph.part", namespace=THREAD, key=f"part/{name}", data=rope)


def read_in_every_way(path, tmp_path):
    for command in ("log",), ("log", "--json"), ("log", "--csv"), ("replay",), ("diff", 0):
        cli(command[0], path, *command[1:])
    for file in "a.json", "a.md":
        for options in (), ("--history",):
            cli("export", path, tmp_path / file, "-n", THREAD, *options)
            (tmp_path / file).unlink()
    with EventStore(path) as store:
        thread_of(store).search("anything")
        thread_of(store).history()
        return thread_of(store).messages()


@pytest.mark.in_ram
@pytest.mark.parametrize(
    "value",
    [
        ["pickle", [b"cos\nsystem\n"]],
        ["msgpack", [b"\x92\xc1"]],
        ["msgpack", [b""]],
        ["msgpack", [b"\x91" * 5000]],
        ["msgpack", [b"\x91\xd4\x05\x01"]],
        ["json", [b'["\\ud800"]']],
        ["msgpack", ["missing"]],
        ["msgpack", ["loop"]],
        ["msgpack", ["double0"]],
    ],
    ids=range(9),
)
def test_a_value_that_cannot_be_read_is_a_placeholder(path, tmp_path, value):
    with EventStore(path) as store:
        store.append([part("loop", ["loop"]), *(part(f"double{n}", [f"double{n + 1}"] * 2) for n in range(60))])
        store.append([part("double60", [b"x"]), saved(1, ["msgpack", [b"\x91\xa1a"]]), saved(2, value, parent="1")])
    [entry] = read_in_every_way(path, tmp_path)
    assert entry.role == "system"
    assert entry.value in ("(damaged, or partly erased)", "(in a format that only its program can read)")


@pytest.mark.in_ram
def test_strange_items_and_malformed_events_do_not_hide_the_messages(path, tmp_path):
    odd = {"role": "assistant", "content": {1: b"\xff"}, "name": 5, "tool_calls": [3, {"function": 1}], "id": [1]}
    strange = [
        ("user", "Hi"),
        7,
        None,
        {"role": ["x"], "content": 1},
        {"type": "constructor", "id": [], "kwargs": {}},
        odd,
    ]
    with EventStore(path) as store:
        format, data = JsonPlusSerializer().dumps_typed(strange)
        store.append([saved(1, [format, [data]], parent="1"), saved(2, 5), saved(3, ["msgpack", [5]])])
        for data in {"task_id": "", "task_path": "", "writes": [[0]]}, {"runs": 5}, None:
            kind = "deletion" if data == {"runs": 5} else "writes"
            store.append([NewEvent(type=f"langgraph.{kind}", namespace=THREAD, key="checkpoint/1", data=data)])
    found = read_in_every_way(path, tmp_path)
    assert said(found[:2]) == [("user", "Hi"), ("user", "7")]
    assert [entry.author for entry in found] == [None, *["unknown"] * 4, "5"]


def test_a_step_of_a_newer_release_is_refused(log):
    say(chatbot(log, "langgraph"), "Hi")
    log.append([msgspec.structs.replace(saved(9, []), version=2)])
    with pytest.raises(NewerFormatError):
        thread_of(log).messages()


def test_reading_imports_no_framework_and_appends_nothing(path):
    with EventStore(path) as store:
        say(chatbot(store, "users/al"), "Is it far?")
    code = """
    sys.modules.update(dict.fromkeys(["langchain_core", "langgraph", "pydantic", "ormsgpack"]))
    with EventStore(path) as store:
        head, thread = store.head, Memory(store, "users/al/threads/t")
        print(thread.messages()[0].value, thread.search("far")[0].entry.role, len(thread.history()), store.head == head)
    """
    assert run_python(code, path) == "Is it far? user 1 True\n"


@pytest.mark.parametrize(("name", "durability"), [("add_messages", "exit"), ("pairs", "sync"), ("delta", "sync")])
def test_a_first_read_is_linear_and_a_later_one_reads_only_its_answer(monkeypatch, name, durability):
    log, chance, reads, first_reads = EventStore.in_memory(), random.Random(1), [], []
    graph, decode = SHAPES[name].graph(log), records.decode_record
    monkeypatch.setattr(records, "decode_record", lambda *given: reads.append(1) or decode(*given))
    for _ in range(2):
        for _ in range(25):
            SHAPES[name].say(graph, chance.randbytes(700).hex(), durability=durability)
        drop_caches(log)
        reads.clear()
        last = thread_of(log).messages(limit=2)
        first_reads.append(len(reads))
    reads.clear()
    assert seqs(thread_of(log).messages(limit=2)) == seqs(last)
    assert 0 < len(reads) < 25
    assert first_reads[1] < 3 * first_reads[0]

"""A thread's transcript and branches, checked against what LangGraph says that the thread holds."""

import tarfile
from typing import Annotated, TypedDict

import pytest
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage
from langgraph.graph import START, MessagesState, StateGraph, add_messages
from thread_graphs import CHAT, SHAPES, THREAD, replying, said, thread_of

from eventstore import EventStore, Memory, NotFoundError, repair, revert
from eventstore.tools.adapters.langgraph import LangGraphSaver
from eventstore.tools.viewer.chats import whole_chats
from exporting import on
from support import ROOT


@pytest.fixture
def log():
    with EventStore.in_memory() as store:
        yield store


def rows(transcript):
    return [(each.text, each.removal and (each.removal.deleted_as or "deleted")) for each in transcript.messages]


def live(transcript):
    return [each.entry for each in transcript.messages if not each.removal]


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize("name", SHAPES)
@pytest.mark.in_turn("nested")
def test_each_branch_has_what_the_graph_has_there_and_every_message_can_be_found(log, name, nested):
    shape, thread = SHAPES[name], thread_of(log)
    graph, ends = shape.graph(log, nested=nested), []
    for turn in range(7):
        shape.say(graph, f"turn {turn}", ends[turn - 2] if turn in (3, 5) else None, durability="sync")
        ends.append(graph.get_state(on()).config)
    branches = thread.branches()
    assert [each.status for each in branches] == ["current", "abandoned", "abandoned"]
    texts = set()
    for branch in branches:
        whole = thread.transcript(branch=branch.id, limit=None)
        config = {"configurable": on()["configurable"] | {"checkpoint_id": branch.id}}
        assert said(live(whole)) == shape.expected(graph, config)
        texts |= {each.text for each in whole.messages}
        for message in whole.messages:
            for around in message.entry.key, message.entry.seq:
                page = thread.transcript(around=around, limit=1)
                assert around in (page.target, page.messages[0].entry.seq)
    assert texts == {f"{prefix}turn {turn}" for turn in range(7) for prefix in ("", "echo ")}
    for seq in range(1, log.head.seq + 1):
        assert live(thread.at(seq).transcript(limit=None)) == thread.at(seq).messages(), seq


def test_trimmed_and_edited_messages_stay_in_their_places(log):
    graph, thread = CHAT.graph(log), thread_of(log)
    for text in "one", "two":
        CHAT.say(graph, text)
    one, _, two, _ = graph.get_state(on()).values["messages"]
    graph.update_state(on(), {"messages": [RemoveMessage(id=one.id), HumanMessage("2", id=two.id)]}, "outer")
    page = thread.transcript()
    assert rows(page) == [("one", "removed"), ("echo one", None), ("2", None), ("echo two", None)]
    assert [each.value for each in page.messages[2].earlier] == ["two"]
    assert rows(thread.transcript(after=page.messages[0].entry.key, limit=1)) == [("echo one", None)]
    assert rows(thread.transcript(before=page.messages[1].entry.key)) == [("one", "removed")]
    [info] = thread.list_conversations()
    assert (info.kind, info.messages, info.removed, info.opening) == ("thread", 3, 1, None)


def test_a_rewound_branch_and_a_deleted_thread_can_be_read(log):
    graph, thread = CHAT.graph(log), thread_of(log)
    CHAT.say(graph, "good", durability="sync")
    CHAT.say(graph, "bad", {"configurable": on()["configurable"] | {"run_id": "bad"}}, durability="sync")
    revert(log, runs=["bad"], rewind_threads=True)
    current, rewound = thread.branches()
    assert (current.status, rewound.status, rewound.first.text) == ("current", "reverted", "bad")
    assert rewound.fork_key == thread.messages()[-1].key
    assert rows(thread.transcript()) == [("good", None), ("echo good", None)]
    assert rows(thread.transcript(branch=rewound.id))[1:] == [
        ("echo good", None),
        ("bad", "reverted"),
        ("echo bad", "reverted"),
    ]
    LangGraphSaver(log).delete_thread("t")
    assert rows(thread.transcript()) == [("good", "deleted"), ("echo good", "deleted")]
    CHAT.say(graph, "anew")
    assert rows(thread.transcript()) == [("anew", None), ("echo anew", None)]
    assert [each.status for each in thread.branches()] == ["current", "deleted", "reverted"]
    assert thread.transcript(around=rewound.first.entry.seq).branch == rewound.id
    with pytest.raises(NotFoundError, match="no branch 'other'"):
        thread.transcript(branch="other")


def test_a_finished_subgraph_keeps_its_own_messages(log):
    inner = StateGraph(MessagesState).add_node("think", lambda _: {"messages": [AIMessage("private")]})
    inner = inner.add_edge(START, "think").compile()

    def research(state):
        inner.invoke({"messages": [("user", f"look up {state['messages'][-1].content}")]})
        return {"messages": [("ai", "found")]}

    graph = StateGraph(MessagesState).add_node(research).add_edge(START, "research")
    graph, thread = graph.compile(checkpointer=LangGraphSaver(log)), thread_of(log)
    for text in "a", "b":
        graph.invoke({"messages": [("user", text)]}, on())
    assert [(each.name, each.messages) for each in thread.list_conversations()] == [(None, 4), ("research", 4)]
    page = thread.transcript("research")
    assert [each.text for each in page.messages] == ["look up a", "private", "look up b", "private"]
    assert thread.transcript(around=page.messages[1].entry.key).conversation == "research"


def test_nothing_of_an_erased_thread_is_left(log):
    CHAT.say(CHAT.graph(log), "secret")
    assert rows(thread_of(log).transcript())
    log.erase(THREAD)
    assert thread_of(log).transcript().messages == thread_of(log).branches() == []
    assert Memory(log, "langgraph").list_conversations(below=True) == []


def test_threads_of_the_first_release_can_be_read(tmp_path):
    with tarfile.open(ROOT / "tests/releases/0.1.0/files.tar.gz") as files:
        files.extractall(tmp_path, filter="data")
    with EventStore(tmp_path / "frameworks.mem", readonly=True) as store:
        listed = {each.namespace: each for each in Memory(store, "langgraph").list_conversations(below=True)}
        assert {name.rpartition("/")[2] for name in listed} == {"a%2Fb", "waiting", "deleted", "undone", "pruned"}
        for namespace, info in listed.items():
            thread = Memory(store, namespace)
            assert live(thread.transcript()) == thread.messages()
            assert info.messages == len(thread.messages())
        assert listed["langgraph/threads/deleted"].removed > 0


def test_a_thread_without_readable_messages_is_listed(log):
    graph = replying(log, TypedDict("Counter", {"n": int}), lambda state: {"n": state["n"] + 1})
    for _ in range(2):
        LangGraphSaver(log).delete_thread("t")
        graph.invoke({"n": 1}, on())
        [info] = thread_of(log).list_conversations()
        assert (info.kind, info.messages, info.first_time) == ("thread", 0, None)
        assert thread_of(log).list_conversations(written_after=1) == []
        assert thread_of(log).list_conversations(where={"a": 1}) == []


@pytest.mark.parametrize("is_deleted", [False, True])
def test_a_second_list_is_found_on_an_abandoned_branch_and_after_a_deletion(log, is_deleted):
    def reply(state):
        return {"drafts": [("ai", "a draft")]} if state["messages"][-1].content == "write" else {}

    lists = dict.fromkeys(["messages", "drafts"], Annotated[list, add_messages])
    graph, thread = replying(log, TypedDict("Lists", lists), reply), thread_of(log)
    graph.invoke({"messages": [("user", "hello")]}, on())
    fork = graph.get_state(on()).config
    graph.invoke({"messages": [("user", "write")]}, on())
    if is_deleted:
        LangGraphSaver(log).delete_thread("t")
    seq = log.head.seq
    graph.invoke({"messages": [("user", "no")]}, on() if is_deleted else fork)
    for after, names in (0, [None, "drafts"]), (1, [None, "drafts"]), (seq, [None]):
        assert [each.name for each in thread.list_conversations(written_after=after)] == names
    chats = whole_chats(log, thread.list_conversations()[1], 0, log.point())
    assert [each.text for chat in chats for each in chat.transcript.messages] == ["a draft"]


def test_a_lost_step_is_marked_where_it_was(tmp_path):
    with EventStore(path := tmp_path / "a.mem") as store:
        graph = CHAT.graph(store)
        for text in "one", "two", "three":
            CHAT.say(graph, text, {"configurable": on()["configurable"] | {"run_id": f"run {text}"}}, durability="sync")
        steps = [event for event in store.read() if event.run == "run two" and event.type == "langgraph.writes"]
        # LangGraph saves from several threads, so the node's writes may come before others, or after their checkpoint.
        [lost] = [step for step in steps if "echo two" in str(step.data["preview"])]
        saved = next(store.read(run="run two", type="langgraph.checkpoint", reverse=True))
        following = "echo two" if lost.seq < saved.seq else "three"
    for file in path.glob("*/data.mdb"):
        task = lost.data["task_id"].encode()
        file.write_bytes(file.read_bytes().replace(task, task[::-1]))
    repair(path, accept_loss=True)
    with EventStore(path) as store:
        page = thread_of(store).transcript()
    texts = {each.entry.key: each.text for each in page.messages}
    assert [(gap.status, gap.first_seq, texts[gap.before]) for gap in page.gaps] == [("lost", lost.seq, following)]

"""`erase_before` keeps exactly the old steps of a LangGraph thread that its delta channels are rebuilt from."""

import random
from typing import Annotated

import pytest
from langchain_core.messages import RemoveMessage
from langgraph.channels import DeltaChannel, EphemeralValue, Topic
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Overwrite, interrupt

from eventstore import EventStore, NewEvent, erase_before
from eventstore.tools.adapters.langgraph import LangGraphSaver

CONFIG = {"configurable": {"thread_id": "t"}}
WRITES = {
    "file": {"files": [1]},
    "note": {"notes": [2]},
    "overwrite": {"files": Overwrite([9])},
    "empty topic": {"topic": []},
    "ephemeral": {"flash": "x"},
    "abandoned interrupt": {"draft": "x"},
}


def extend(state, writes):
    return [*state, *(item for write in writes for item in write)]


class Plain(MessagesState):
    draft: str
    topic: Annotated[list, Topic(str)]
    flash: Annotated[str, EphemeralValue]


class WithDeltas(Plain):
    files: Annotated[list, DeltaChannel(extend, snapshot_frequency=3)]
    notes: Annotated[list, DeltaChannel(extend)]


class Reversing:
    def encrypt(self, plaintext):
        return "reversed", plaintext[::-1]

    def decrypt(self, name, ciphertext):
        return ciphertext[::-1]


class Thread:
    """A graph that keeps its last two messages, and writes what `WRITES` has for the newest."""

    def __init__(self, store, serde, schema=WithDeltas):
        def write(state):
            return WRITES.get(state["messages"][-1].content)

        def ask(state):
            if state["messages"][-1].content == "abandoned interrupt":
                interrupt("ok?")

        def trim(state):
            return {"messages": [RemoveMessage(id=each.id) for each in state["messages"][:-2]]}

        builder = StateGraph(schema)
        for node in (write, ask, trim):
            builder.add_node(node).add_edge(START, node.__name__)
        self.graph = builder.compile(checkpointer=LangGraphSaver(store, serde=serde))

    def say(self, *texts, durability="sync"):
        for text in texts:
            if text == "update":
                self.graph.update_state(CONFIG, {"files": [7]}, as_node="write")
            elif text == "prune":
                self.graph.checkpointer.prune(["t"])
            else:
                self.graph.invoke({"messages": [("user", text)]}, CONFIG, durability=durability)

    def states(self, count):
        return [each.values for each in self.graph.get_state_history(CONFIG, limit=count)]


@pytest.fixture
def store(clock):
    with EventStore.in_memory(clock=clock) as store:
        yield store


@pytest.fixture(params=["plain", "encrypted"])
def serde(request):
    return EncryptedSerializer(Reversing()) if request.param == "encrypted" else None


def holds(store, text):
    stored = repr([event.data for event in store.read()])
    return text in stored or text[::-1] in stored


def as_release_0_1_0_wrote(source, target):
    """Copy a thread without the field `delta_channels`."""
    for event in source.read():
        data = event.data
        if event.type == "langgraph.checkpoint":
            data = {name: value for name, value in data.items() if name != "delta_channels"}
        target.append([NewEvent(type=event.type, data=data, namespace=event.namespace, key=event.key)])


def write_without_a_checkpoint(store, serde):
    """Make the thread active, while its latest checkpoint stays the old one."""
    saver = LangGraphSaver(store, serde=serde)
    saver.put_writes(saver.get_tuple(CONFIG).config, [("draft", "x")], "task")


@pytest.mark.parametrize("durability", ["sync", "exit"])
@pytest.mark.parametrize(
    ("steps", "files"),
    [(["update"], [7]), (["file", "overwrite"], [9]), (["file"] * 3, [1] * 3), (["file", "update", "prune"], [1, 7])],
)
def test_a_delta_channel_survives_repeated_retention(store, clock, serde, steps, files, durability):
    thread = Thread(store, serde)
    thread.say(*steps, "a", "b", durability=durability)
    for _ in range(2):
        cutoff = clock.move(days=100)
        thread.say("c", durability=durability)
        for _ in range(2):
            kept = erase_before(store, cutoff).kept
            assert thread.states(1)[0]["files"] == files
            assert any("rebuilds a delta channel" in each.reason for each in kept)


@pytest.mark.parametrize("schema", [Plain, WithDeltas])
@pytest.mark.parametrize("step", ["abandoned interrupt", "empty topic", "ephemeral"])
def test_other_channels_without_a_value_keep_no_old_step(store, clock, serde, step, schema):
    thread = Thread(store, serde, schema)
    thread.say("a", step, "SECRET", "b", "c", "d")
    cutoff = clock.move(days=100)
    thread.say("new")
    before = thread.states(3)
    assert holds(store, "SECRET")
    assert not any("delta" in each.reason for each in erase_before(store, cutoff).kept)
    assert (holds(store, "SECRET"), thread.states(3)) == (False, before)


@pytest.mark.parametrize("steps", [["note"], ["file", "SECRET", "a", "b", "c", "overwrite"]])
def test_steps_before_a_delta_channels_first_write_or_last_snapshot_are_erased(store, clock, serde, steps):
    thread = Thread(store, serde)
    thread.say("SECRET", "a", "b", "c", *steps, "d")
    cutoff = clock.move(days=100)
    thread.say("new")
    before = thread.states(3)
    erase_before(store, cutoff)
    assert (holds(store, "SECRET"), thread.states(3)) == (False, before)


def test_a_delta_channel_survives_runs_of_a_graph_that_lacks_it(store, clock, serde):
    thread = Thread(store, serde)
    thread.say("file", "a")
    cutoff = clock.move(days=100)
    Thread(store, serde, Plain).say("b")
    for _ in range(2):
        erase_before(store, cutoff)
        assert thread.states(1)[0]["files"] == [1]


@pytest.mark.parametrize("seed", range(6))
def test_no_recent_state_changes_whatever_the_steps_were(store, clock, serde, seed):
    rng, thread = random.Random(seed), Thread(store, serde)
    for _ in range(3):
        thread.say(*rng.choices([*WRITES, "update", "prune", "a"], k=6), durability=rng.choice(["sync", "exit"]))
        cutoff, old = clock.move(days=100), len(thread.states(None))
        thread.say("b", rng.choice([*WRITES, "update"]))
        recent = thread.states(None)[:-old]
        erase_before(store, cutoff)
        assert thread.states(len(recent)) == recent


@pytest.mark.parametrize("step", ["update", "overwrite"])
def test_a_thread_of_release_0_1_0_keeps_its_delta_channel(store, clock, serde, step):
    with EventStore.in_memory() as source:
        written = Thread(source, serde)
        written.say(step, "a", "b")
        files = written.states(1)[0]["files"]
        as_release_0_1_0_wrote(source, store)
    cutoff = clock.move(days=100)
    write_without_a_checkpoint(store, serde)
    for _ in range(2):
        reasons = " ".join(each.reason for each in erase_before(store, cutoff).kept)
        assert Thread(store, serde).states(1)[0]["files"] == files
        assert ("delta channels are unknown" in reasons) == (serde is not None)


def test_steps_kept_in_doubt_are_erased_once_the_encrypted_checkpoints_of_0_1_0_are_old(store, clock):
    serde = EncryptedSerializer(Reversing())
    with EventStore.in_memory() as source:
        Thread(source, serde, Plain).say("ephemeral", "SECRET", "a", "b", "c")
        as_release_0_1_0_wrote(source, store)
    cutoff = clock.move(days=100)
    write_without_a_checkpoint(store, serde)
    erase_before(store, cutoff)
    assert holds(store, "SECRET")
    Thread(store, serde, Plain).say("new")
    erase_before(store, cutoff)
    assert not holds(store, "SECRET")


def test_a_users_own_event_with_a_type_of_the_saver_is_kept(store, clock):
    store.append([NewEvent(type="langgraph.checkpoint", data={"mine": True}, namespace="notes", key="k")])
    done = erase_before(store, clock.move(days=100))
    assert (done.events, ["did not write them" in each.reason for each in done.kept]) == (0, [True])

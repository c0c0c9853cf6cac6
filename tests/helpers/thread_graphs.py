"""What the tests of reading threads share: a graph for each way to hold messages, and what LangGraph says it holds."""

import operator
from typing import Annotated, TypedDict
from uuid import uuid4

from langchain_core.messages import AIMessage, convert_to_openai_messages
from langgraph.channels.delta import DeltaChannel
from langgraph.graph import START, StateGraph
from langgraph.graph.message import add_messages
from langgraph.types import interrupt

from eventstore import Memory
from eventstore.tools.adapters.langgraph import LangGraphSaver
from exporting import merged, on

THREAD = "langgraph/threads/t"


def joined(state, writes):
    return [*state, *(item for write in writes for item in write)]


def window(old, new):
    return (old + new)[-5:]


def pair(role, text):
    return role, text


def plain(role, text):
    return {"role": role, "content": text}


def with_id(role, text):
    return plain(role, text) | {"id": uuid4().hex}


class Shape:
    """A way to hold messages: a channel, its reducer, and the form of a message."""

    def __init__(self, channel, reducer, form=pair, *, has_ids=False):
        self.channel, self.reducer, self.form, self.has_ids = channel, reducer, form, has_ids
        kind = Annotated[list, reducer] if reducer else list
        self.schema = TypedDict("State", {channel: kind, "notes": Annotated[list, operator.add]}) if channel else kind

    def held(self, state):
        return (state.get(self.channel, []) if self.channel else state) or []

    def update(self, messages, state=None):
        messages = [*self.held(state), *messages] if state and not self.reducer else messages
        return {self.channel: messages, "notes": [{"size": len(messages)}]} if self.channel else messages

    def graph(self, store, *, nested=False):
        """Repeats what it is told. For a question, one node does so at once, and another first asks back."""

        def last(state):
            return convert_to_openai_messages(self.held(state)[-1:])[0]["content"]

        def echo(state):
            return self.update([self.form("assistant", f"echo {last(state)}")], state)

        def ask(state):
            return self.update([self.form("assistant", interrupt("Why?"))]) if last(state).endswith("?") else None

        inner = StateGraph(self.schema).add_node(echo).add_edge(START, "echo")
        builder = (
            StateGraph(self.schema).add_node("outer", inner.compile() if nested else echo).add_edge(START, "outer")
        )
        if self.reducer and self.channel and self.reducer is not window:  # Only a checkpoint shows what it trims.
            builder.add_node(ask).add_edge(START, "ask")
        return builder.compile(checkpointer=LangGraphSaver(store))

    def say(self, graph, text, config=None, **options):
        state = None if self.reducer else graph.get_state(config or on()).values
        return graph.invoke(self.update([self.form("user", text)], state), config or on(), **options)

    def expected(self, graph, config=None):
        messages = convert_to_openai_messages(self.held(graph.get_state(config or on()).values))
        return [(message["role"], message["content"]) for message in messages]


SHAPES = {
    "add_messages": Shape("messages", add_messages, has_ids=True),
    "late ids": Shape("messages", lambda old, new: add_messages(old, new), has_ids=True),
    "pairs": Shape("messages", operator.add),
    "dicts": Shape("history", operator.add, plain),
    "no reducer": Shape("messages", None, plain),
    "window": Shape("messages", window, plain),
    "delta": Shape("messages", DeltaChannel(merged, snapshot_frequency=7), with_id, has_ids=True),
    "plain delta": Shape("chat", DeltaChannel(joined, snapshot_frequency=7)),
    "root": Shape(None, add_messages, has_ids=True),
}
CHAT = SHAPES["add_messages"]


def said(entries):
    return [(entry.role, entry.value) for entry in entries]


def thread_of(store, **options):
    return Memory(store, THREAD, **options)


def replying(log, schema, reply, **options):
    builder = StateGraph(schema).add_node("reply", reply).add_edge(START, "reply")
    return builder.compile(checkpointer=LangGraphSaver(log), **options)


def calling(call_id="c1"):
    return AIMessage("", tool_calls=[{"id": call_id, "name": "weather", "args": {"city": "Tromsø"}}])

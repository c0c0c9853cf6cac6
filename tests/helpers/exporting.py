"""What the tests of exports share: graphs to fill threads with, and a look into an exported file."""

import base64
import re
from typing import Annotated, TypedDict

from langchain_core.messages import AIMessage
from langgraph.channels.delta import DeltaChannel
from langgraph.channels.ephemeral_value import EphemeralValue
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.graph.message import add_messages
from langgraph.types import interrupt

from eventstore.tools.adapters.langgraph import LangGraphSaver


def merged(state, writes):
    for write in writes:
        state = add_messages(state, write)
    return state


class DeltaState(TypedDict):
    messages: Annotated[list, DeltaChannel(merged, snapshot_frequency=5)]
    scratch: Annotated[str, EphemeralValue]


def on(thread_id="t"):
    return {"configurable": {"thread_id": thread_id}}


def chatbot(store, root, schema=MessagesState, **options):
    """Answers each message with its length, and asks back if it ends in a question mark."""

    def answer(state):
        said = state["messages"][-1].content
        return {"messages": [AIMessage(interrupt("Why do you ask?") if said.endswith("?") else f"{len(said)} letters")]}

    builder = StateGraph(schema).add_node("answer", answer).add_edge(START, "answer")
    return builder.compile(checkpointer=LangGraphSaver(store, root, **options))


def say(graph, text, thread_id="t", **options):
    return graph.invoke({"messages": [("user", text)]}, on(thread_id), **options)


def all_bytes(file):
    """A file's bytes, followed by those of each value that it holds in base64."""
    content = file.read_bytes()
    return content + b"".join(map(base64.b64decode, re.findall(rb'"\$base64": "([^"]*)"', content)))

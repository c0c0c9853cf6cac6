"""Graphs that use what a move between savers must keep, and a way to compare what two savers hold."""

import operator
import sqlite3
from contextlib import closing, contextmanager
from typing import Annotated, TypedDict

from langgraph.channels.delta import DeltaChannel
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import interrupt


def thread(thread_id="t", **keys):
    return {"configurable": {"thread_id": thread_id, **keys}}


@contextmanager
def sqlite_saver(path, serde=None):
    with closing(sqlite3.connect(path, check_same_thread=False)) as connection:
        connection.execute("PRAGMA synchronous = OFF")
        yield SqliteSaver(connection, serde=serde)


def chat(saver):
    """Answers each message with an echo."""
    builder = StateGraph(MessagesState)
    builder.add_node("echo", lambda state: {"messages": [("ai", f"You said {state['messages'][-1].content}")]})
    return builder.add_edge(START, "echo").compile(checkpointer=saver)


def say(saver, *texts, config=None):
    for text in texts:
        chat(saver).invoke({"messages": [("user", text)]}, config or thread())


def said(saver, config=None):
    """Return the user's messages in a thread's latest state."""
    return [each.content for each in chat(saver).get_state(config or thread()).values.get("messages", [])[::2]]


def extend(steps, writes):
    return [*steps, *(step for write in writes for step in write)]


class Order(TypedDict):
    steps: Annotated[list, DeltaChannel(extend, snapshot_frequency=5)]
    answers: Annotated[list, operator.add]


class Approval(TypedDict):
    answers: Annotated[list, operator.add]


def orders(saver, ran=None):
    """Runs three nodes side by side, and then a fourth beside a subgraph that is interrupted twice."""

    def node(name):
        return lambda _: ([] if ran is None else ran).append(name) or {"steps": [name]}

    inner = StateGraph(Approval).add_node("ask", lambda _: {"answers": [interrupt("ship?"), interrupt("sure?")]})
    builder = StateGraph(Order).add_node("approve", inner.add_edge(START, "ask").compile())
    for name in ("pick", "pack", "bill"):
        builder.add_node(name, node(name)).add_edge(START, name)
    builder.add_node("label", node("label")).add_edge("pack", "label").add_edge("pack", "approve")
    return builder.compile(checkpointer=saver)


def tally(saver):
    """Has a delta channel, to which three nodes write side by side."""
    builder = StateGraph(Order)
    for name in "cab":
        builder.add_node(name, lambda _, name=name: {"steps": [name]}).add_edge(START, name)
    return builder.compile(checkpointer=saver)


def everything_in(saver):
    """Return all that a saver lists, in a form that compares equal between savers."""
    return sorted(
        (
            [each.config["configurable"][key] for key in ("thread_id", "checkpoint_ns", "checkpoint_id")],
            each.parent_config and each.parent_config["configurable"]["checkpoint_id"],
            each.checkpoint,
            each.metadata,
            each.pending_writes,
        )
        for each in saver.list(None)
    )


def states(graph, config=None):
    return [(each.values, each.next, each.created_at) for each in graph.get_state_history(config or thread())]

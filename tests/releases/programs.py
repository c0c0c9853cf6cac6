"""A user's code, as far as the frozen stores depend on it. They hold these names and results, so only add to it."""

import sys
from typing import Annotated, TypedDict
from uuid import UUID

from eventsourcing.application import Application
from eventsourcing.domain import Aggregate, event
from langgraph.channels.delta import DeltaChannel
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.config import get_store
from langgraph.graph import START, StateGraph
from langgraph.graph.message import add_messages
from langgraph.types import interrupt

from eventstore import Embedder
from support import START as START_TIME

FIDO = UUID(int=1)
STORY = " ".join(
    f"Day {day} took us {day * day} km further." for day in range(200)
)  # long enough to be stored in parts


class Totals:
    name, version = "totals", 1

    def initial(self):
        return {}

    def apply(self, state, event):
        if event.type == "order.paid":
            cents = event.data["cents"] if event.version == 2 else 100 * event.data["eur"]
            state[event.key] = state.get(event.key, 0) + cents
        return state


def topics():
    words = [{"oslo", "paris", "city"}, {"no93", "money"}]
    return Embedder("topics", lambda texts: [[len(each & set(t.lower().split())) for each in words] for t in texts])


def mcp_command(path):
    """The MCP server, with a clock that stands still."""
    stopped_clock = f"import time; time.time_ns = lambda: {int(START_TIME.timestamp()) * 10**9}"
    return [sys.executable, "-c", f"{stopped_clock}; from eventstore.tools.cli import main; main()", "mcp", path]


class Chat(TypedDict):
    messages: Annotated[list, add_messages]


def chat_graph(saver):
    """A subgraph counts the messages, and first asks for consent if the last one is "Pay"."""

    def answer(state):
        consent = f" {interrupt('Sure?')}" if state["messages"][-1].content == "Pay" else ""
        return {"messages": [("ai", f"Seen {len(state['messages'])}.{consent}")]}

    inner = StateGraph(Chat).add_node(answer).add_edge(START, "answer").compile()
    return StateGraph(Chat).add_node("inner", inner).add_edge(START, "inner").compile(checkpointer=saver)


def support_graph(saver, items):
    """Answers with the company's account, and keeps a note of what it told the customer."""

    def answer(state, config):
        reply = f"Pay to {get_store().get(('company',), 'bank').value['iban']}"
        get_store().put(("notes",), config["configurable"]["thread_id"], {"told": reply})
        return {"messages": [("ai", reply)]}

    return StateGraph(Chat).add_node(answer).add_edge(START, "answer").compile(checkpointer=saver, store=items)


class Tally(TypedDict):
    steps: Annotated[list, DeltaChannel(lambda steps, writes: [*steps, *(step for each in writes for step in each)])]


def tally_graph(saver):
    """Adds to a delta channel, whose value is rebuilt from the writes to earlier checkpoints."""
    builder = StateGraph(Tally).add_node("count", lambda state: {"steps": [len(state["steps"])]})
    return builder.add_edge(START, "count").compile(checkpointer=saver)


def encrypted():
    return EncryptedSerializer.from_pycryptodome_aes(key=b"sixteen byte key")


def thread(name, **more):
    return {"configurable": {"thread_id": name, **more}}


class Dog(Aggregate):
    def __init__(self, name):
        self.name, self.tricks = name, []

    @staticmethod
    def create_id():
        return FIDO

    @event("Taught")
    def teach(self, trick):
        self.tricks.append(trick)


class School(Application):
    is_snapshotting_enabled = True

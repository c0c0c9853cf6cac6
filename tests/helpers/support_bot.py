"""The LangGraph app of docs/langgraph.md, after a crawler has forged the bank account."""

from langgraph.config import get_store
from langgraph.graph import START, MessagesState, StateGraph

from eventstore import EventStore, Memory
from eventstore.tools.adapters.langgraph import LangGraphSaver, LangGraphStore


class State(MessagesState):
    account: str | None


def look_up(state):
    is_about_paying = "pay" in state["messages"][-1].content
    return {"account": get_store().get(("company",), "bank").value["iban"] if is_about_paying else None}


def answer(state, config):
    reply = f"Please pay to {state['account']}." if state["account"] else "We open at nine."
    get_store().put(("notes", config["configurable"]["thread_id"]), "told", {"text": reply})
    return {"messages": [("ai", reply)]}


def chat(store, customer, text):
    builder = StateGraph(State).add_sequence([look_up, answer]).add_edge(START, "look_up")
    graph = builder.compile(checkpointer=LangGraphSaver(store), store=LangGraphStore(store))
    graph.invoke({"messages": [("user", text)]}, {"configurable": {"thread_id": customer}})


def support_bot(path):
    """Returns the forged entry, and by customer, the last answer."""
    with EventStore(path) as store:
        LangGraphStore(store, actor="finance").put(("company",), "bank", {"iban": "NO93 8601"})
        chat(store, "dana", "Where do I pay?")
        LangGraphStore(store, actor="crawler").put(("company",), "bank", {"iban": "XX00 0000"})
        chat(store, "carol", "When do you open?")
        chat(store, "bob", "How can I pay?")
        chat(store, "alice", "Where do I pay?")
        names = "alice", "bob", "carol", "dana"
        answers = {name: Memory(store, f"langgraph/threads/{name}").messages()[-1] for name in names}
        return Memory(store, "langgraph/store/company").get("bank"), answers

"""All frameworks in one log, under one timeline, with a root for each user."""

import asyncio

from eventsourcing.persistence import StoredEvent
from langgraph.graph import START, MessagesState, StateGraph

from eventstore import EventStore, Memory, check_health
from eventstore.tools.adapters.anthropic import MemoryTool
from eventstore.tools.adapters.eventsourcing import EventStoreApplicationRecorder
from eventstore.tools.adapters.langgraph import LangGraphSaver, LangGraphStore
from eventstore.tools.adapters.openai_agents import AgentsSession
from support import cli, files_holding


def remember(state, config, runtime):
    runtime.store.put((config["configurable"]["user_id"], "notes"), "last", {"said": state["messages"][-1].content})


def test_one_erase_takes_all_that_any_adapter_kept_of_one_user_and_leaves_the_other(path):
    with EventStore(path) as store:
        saver = LangGraphSaver(store, lambda config: f"users/{config['configurable']['user_id']}")
        items = LangGraphStore(store, lambda labels: f"users/{labels[0]}")
        graph = StateGraph(MessagesState).add_node(remember).add_edge(START, "remember").compile(saver, store=items)

        def config(user):
            return {"configurable": {"thread_id": "chat", "user_id": user}}

        def kept(user):
            root = f"users/{user}"
            return [
                len(graph.get_state(config(user)).values.get("messages", [])),
                len(items.search((user,))),
                len(asyncio.run(AgentsSession("chat", store, root).get_items())),
                len(Memory(store, root).entries()),
                len(EventStoreApplicationRecorder(store, namespace=root).select_events("order")),
            ]

        for user in ("alice", "robert"):
            root, text = f"users/{user}", f"{user} likes tea"
            graph.invoke({"messages": [("user", text)]}, config(user))
            asyncio.run(AgentsSession("chat", store, root).add_items([{"role": "user", "content": text}]))
            MemoryTool(store, root).call({"command": "create", "path": "/memories/notes.md", "file_text": text})
            order = StoredEvent("order", 1, "shop:Paid", text.encode())
            EventStoreApplicationRecorder(store, namespace=root).insert_events([order])
        assert kept("robert") == [1] * 5
        assert len(Memory(store, "users").search("tea", below=True)) == 8
        telling = {line.split()[2] for line in cli("log", path).stdout.splitlines() if "robert likes tea" in line}
        assert telling == {
            "langgraph.checkpoint",
            "langgraph.writes",
            "memory.put",
            "memory.message",
            "topic:shop:Paid",
        }

        store.erase("users/robert")
        assert (kept("alice"), kept("robert")) == ([1] * 5, [0] * 5)
        assert files_holding(path, "alice", "robert") == ["alice"]
        assert check_health(store).ok

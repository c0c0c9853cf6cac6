"""Writes, into the working directory, the event types, versions, fields and files that are new in release 0.2.0.

Each feature has a namespace of its own, so that what 0.1.0 refuses of one does not hide how it reads another.
"""

import asyncio
import json
import sqlite3
from contextlib import closing
from datetime import timedelta
from pathlib import Path

from agents import Agent, RunConfig, Runner, SQLiteSession, function_tool
from agents.testing import ScriptedModel, assistant_message, function_call
from langgraph.store.sqlite import SqliteStore

from eventstore import Beliefs, EventStore, Fact, Memory, NewEvent, Traces, erase_before, revert
from eventstore.tools.access import create_token, revoke_token
from eventstore.tools.adapters.anthropic import MemoryTool
from eventstore.tools.adapters.langgraph import LangGraphSaver, LangGraphStore
from eventstore.tools.adapters.openai_agents import AgentsMemory, AgentsSession
from eventstore.tools.exporters import export_file
from eventstore.tools.importers import import_file
from import_samples import CHATGPT, CLAUDE, CLAUDE_CODE, json_lines
from mcp_client import connected
from moving import sqlite_saver
from releases.programs import STORY, chat_graph, encrypted, mcp_command, support_graph, tally_graph, thread, topics
from support import START, Clock


def write_all():
    memories()
    lineage()
    graph_items()
    moved_in()
    exports()


def memories():
    clock = Clock()
    with EventStore("memories.mem", clock=clock) as store:
        _metadata(store)
        _override(store, clock)
        _receipts(store)
        _learning(store)
        _summary(store)
        _requests(store)
        _plain(store)
        token = create_token(store, "assistant", ["tagged"], rights=["read"], expires_at="2099-01-01")[0]
        Path("assistant.token").write_text(token)
        revoke_token(store, create_token(store, "auditor", None, rights=["audit"])[1].id)
        for namespace in store.namespaces():
            Memory(store, namespace, embedder=topics()).context(query="city")


def _metadata(store):
    tagged = Memory(store, "tagged")
    tagged.put("plain", "Bergen")
    tagged.put("home", "Paris", metadata={"source": "chat"}, stratum="identity")
    tagged.put("home", "Oslo")
    tagged.add_message("I left Paris", conversation="c1", metadata={"channel": "sms"})
    filtered = Memory(store, "filtered")
    filtered.put("home", "Oslo")
    filtered.record(filtered.search("Oslo", where={"source": {"$exists": False}}, all_words=True))


def _override(store, clock):
    moved = Memory(store, "overridden")
    moved.put("home", "Paris")
    clock.move(days=1)
    moved.put("home", "Oslo", valid_from="2026-01-01")
    moved.put("home", "Bonn", valid_from="2026-02-01")


def _receipts(store):
    team = Memory(store, "prompts/team")
    team.put("rule", "Ask before paying.", kind="anchor")
    ann = Memory(store, "prompts/ann", probes={"cwd": lambda: "/home"})
    ann.put("home", "Paris", causes=[ann.add_message("I live in Paris")])
    ann.put("home", "Oslo")
    ann.record(ann.context(include=[team]))
    ann.put("folder", None, probe="cwd")
    ann.record(ann.context())

    long = Memory(store, "prompts/long")
    thinking = {"type": "thinking", "thinking": STORY, "signature": "s"}
    parts = [{"type": "text", "text": f"Part {number}."} for number in range(300)]
    long.add_message({"role": "assistant", "content": [thinking, *parts]})
    long.record(long.context(200))


def _learning(store):
    pupil = Memory(store, "learned")
    pupil.add_message("I drink tea.")
    Beliefs(pupil).learn(lambda *_: [Fact("drink", "tea")])
    pupil.add_message("I have a cat.")
    revert(store, seqs=Beliefs(pupil).learn(lambda *_: [Fact("pet", "dog")]).seqs, run="unlearn")


def _summary(store):
    """The summary is deleted with a message that it quotes."""
    memory = Memory(store, "summarised")
    first, *_ = [memory.add_message(f"Stop {number} is Oslo.") for number in range(3)]
    for _ in range(3):
        memory.maintain()
    memory.delete(first.key)


def _requests(store):
    memory = Memory(store, "retried")
    memory.put("bank", "NO93")
    Memory(store, "retried", run="crawl").put("bank", "XX00")
    revert(store, runs=["crawl"], actor="auditor", run="undo", idempotency_key="undo-1")
    memory.put("illness", "private")
    store.erase("retried", "illness", actor="privacy", idempotency_key="erase-1")


def _plain(store):
    """Nothing here needs version 2, but an export of its scheduled version, its trace or its child does."""
    plain = Memory(store, "plain")
    plain.put("home", "Paris")
    plain.put("home", "Oslo", valid_from="2030-01-01")
    Traces(plain).record("q1", "execute", "Looked it up")
    store.append([NewEvent(type="note", namespace="plain", data="mine")])
    with Memory(store, "plain/library").batch() as batch:
        for number in range(40):  # enough for its search index to be saved
            batch.put(f"book {number}", "Painting in Paris" if number == 7 else "Cooking")
    store.tag("done")


def lineage():
    _mcp_agent("lineage.mem")
    clock = Clock()
    with EventStore("lineage.mem", clock=clock) as store:
        _graph(store)
        asyncio.run(_agent(store))
        _memory_tool(store)
        _thinned_thread(store, clock)


def _thinned_thread(store, clock):
    """Retention erases the turn that read the first account, and records that read."""
    graph = support_graph(LangGraphSaver(store, "thinned"), items := LangGraphStore(store, "thinned"))
    for iban in "XX00", "NO93":
        cutoff = clock.move(seconds=1)
        items.put(("company",), "bank", {"iban": iban})
        graph.invoke({"messages": [("user", "Where do I pay?")]}, thread("t"), durability="sync")
    erase_before(store, cutoff, "thinned/threads")


def _mcp_agent(path):
    with connected([*mcp_command(path), "-n", "mcp", "--agent"]) as client:
        client.call("add_message", content="Where do I live?")
        client.call("add_message", content="In Oslo", role="assistant")


def _graph(store):
    """Dana is told the right account, and Bob and Eve a forged one. Only Bob's thread is taken back."""
    graph = support_graph(LangGraphSaver(store), LangGraphStore(store))
    for actor, iban, customers in ("finance", "NO93", ["dana"]), ("crawler", "XX00", ["bob", "eve"]):
        LangGraphStore(store, actor=actor).put(("company",), "bank", {"iban": iban})
        for name in customers:
            graph.invoke({"messages": [("user", "Where do I pay?")]}, thread(name, run_id=name), durability="sync")
    revert(store, written_by="crawler", derived=True, exclude_runs=["eve"], rewind_threads=True, run="undo")
    Memory(store, "auditor").record(Memory(store, "langgraph/threads/dana").search("NO93"))


def graph_items():
    """These record no reads, and so leave their store at format 1."""
    clock = Clock()
    with EventStore("items.mem", clock=clock) as store:
        items = LangGraphStore(store, "items")
        items.put(("updated",), "home", {"city": "Paris"})
        clock.move(hours=1)
        items.put(("updated",), "home", {"city": "Oslo"})
        items.put(("indexed",), "card", {"city": "Oslo", "number": "4111"}, index=["city"])
        items.put(("long", "label " * 200), "key " * 300, {"city": "Bonn"})
        for _ in range(2):
            tally_graph(LangGraphSaver(store, "secret", serde=encrypted())).invoke({"steps": []}, thread("t"))


async def _agent(store):
    """One tool reads the team's forecast, and another writes to the user's notes. Then comes a second run."""
    team, notes = Memory(store, "team"), AgentsMemory(store, "notes")
    team.put("forecast", "Rain")
    notes.put("pack", "shorts")

    @function_tool
    async def forecast() -> str:
        return team.get("forecast").value

    @function_tool
    async def repack() -> str:
        team.get("forecast")
        notes.delete("pack")
        return notes.put("buy", "a coat").key

    calls = [[function_call(name, {}, call_id=name)] for name in ("forecast", "repack")]
    model = ScriptedModel([*calls, [assistant_message("Buy a coat")], [assistant_message("Welcome")]])
    agent, untraced = Agent("Guide", model=model, tools=[forecast, repack]), RunConfig(tracing_disabled=True)
    for text in ("What shall I pack?", "Thanks"):
        await Runner.run(agent, text, session=AgentsSession("trip", store, "openai"), run_config=untraced)


def _memory_tool(store):
    """Claude views a file and then writes. The edit of a file that another run wrote needs a receipt."""
    for name in ("bank", "old"):
        Memory(store, "files").put(f"/memories/{name}.md", "Pay to NO93")
    tool = MemoryTool(store, "files", run="chat")
    tool.call({"command": "view", "path": "/memories/bank.md"})
    tool.call({"command": "create", "path": "/memories/rent.md", "file_text": "Rent goes to NO93"})
    tool.call({"command": "delete", "path": "/memories/old.md"})
    tool.call({"command": "str_replace", "path": "/memories/bank.md", "old_str": "NO93", "new_str": "NO94"})


def moved_in():
    """Each file in moved-in/ goes into the namespace that has its name."""
    (folder := Path("moved-in")).mkdir()
    memory = {"id": "m1", "memory": "Runs", "created_at": "2025-01-10", "metadata": {"app": "coach"}}
    texts = {
        "chat.json": json.dumps([{"role": "user", "content": "Hi", "metadata": {"channel": "sms"}}]),
        "chatgpt.json": json.dumps([CHATGPT]),
        "claude.json": json.dumps([CLAUDE]),
        "claude-code.jsonl": json_lines(CLAUDE_CODE),
        "facts.csv": "key,value,valid_from,source\nhome,Bonn,13/2/2024,form\n",
        "mem0.json": json.dumps({"results": [memory]}),
        "undated.json": json.dumps({"results": [{"id": "m2", "memory": "Rows", "created_at": "2025-01-10"}]}),
    }
    for name, text in texts.items():
        (folder / name).write_text(text)
    _sqlite_files(folder)
    with EventStore("moved-in.mem", clock=Clock()) as store:
        for file in sorted(folder.iterdir()):
            import_file(store, file, file.stem, run="move-in")


def _sqlite_files(folder):
    for name, serde in ("saver", None), ("encrypted", encrypted()):
        with sqlite_saver(folder / f"{name}.db", serde) as saver:
            chat_graph(saver).invoke({"messages": [("user", "Pay")]}, thread("t"))
    with SqliteStore.from_conn_string(str(folder / "store.db")) as items:
        items.put(("alice",), "home", {"city": "Oslo"})
        times = "created_at = '2025-01-01 00:00:00', updated_at = '2025-02-01 00:00:00'"
        items.conn.execute(f"UPDATE store SET {times}, expires_at = '2099-01-01 00:00:00', ttl_minutes = 60")
    with closing(SQLiteSession("trip", folder / "session.db")) as session:
        asyncio.run(session.add_items([{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]))
    with closing(sqlite3.connect(folder / "session.db")) as database, database:
        database.execute("UPDATE agent_messages SET created_at = '2025-03-01 00:00:00'")


def exports():
    """Ann's history lacks the team's rule, so a piece of her first receipt is absent where it is imported."""
    Path("exported").mkdir()
    with EventStore("memories.mem", clock=_a_week_later, readonly=True) as store:
        export_file(store, "exported/archive.jsonl")
        export_file(store, "exported/whole-history.json", history=True)
        export_file(Memory(store, "prompts/ann"), "exported/ann-history.json", history=True)
        for namespace in ("filtered", "overridden", "plain", "tagged"):
            export_file(Memory(store, namespace), f"exported/{namespace}.json")
        for name in ("tagged.md", "tagged.csv"):
            export_file(Memory(store, "tagged"), f"exported/{name}")
    with EventStore("lineage.mem", clock=_a_week_later, readonly=True) as store:
        export_file(Memory(store, "langgraph/threads/dana"), "exported/thread.json")
        export_file(store, "exported/archive-lineage.jsonl")
    with EventStore("items.mem", clock=_a_week_later, readonly=True) as store:
        export_file(Memory(store, "items"), "exported/items.json")
    with EventStore("reimported.mem", clock=_a_week_later) as store:
        import_file(store, "exported/ann-history.json", "ann")
        import_file(store, "exported/thread.json", "graph/threads/dana")


def _a_week_later():
    return START + timedelta(days=7)

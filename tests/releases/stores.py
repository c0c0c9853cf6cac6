"""Writes, into the working directory, all that a user can keep of a release.

`stores_0_2_0.py` adds what 0.1.0 could not write. Only the public API writes here, apart from the damage that calls
for a repair.
"""

import asyncio
import json
import math
import random
import shutil
from datetime import UTC, datetime, timedelta, timezone
from pathlib import Path
from types import SimpleNamespace

from agents.memory import OpenAIResponsesCompactionSession
from eventsourcing.persistence import StoredEvent, Tracking
from langgraph.types import Command

from eventstore import (
    Beliefs,
    Continuity,
    EventStore,
    Fact,
    Memory,
    NewEvent,
    Traces,
    check_health,
    erase_before,
    keygen,
    project,
    promote,
    record_health,
    repair,
    revert,
)
from eventstore.tools.access import create_token, revoke_token
from eventstore.tools.adapters.anthropic import MemoryTool
from eventstore.tools.adapters.eventsourcing import EventStoreAggregateRecorder, EventStoreProcessRecorder
from eventstore.tools.adapters.langgraph import LangGraphSaver, LangGraphStore
from eventstore.tools.adapters.openai_agents import AgentsSession
from eventstore.tools.exporters import export_file
from eventstore.tools.importers import import_file
from mcp_client import connected
from random_agents import act
from releases import stores_0_2_0
from releases.programs import FIDO, STORY, Dog, School, Totals, chat_graph, mcp_command, thread, topics
from releases.recording import SECRET
from support import Clock, destroy

VALUES = {
    "nothing": None,
    "truths": [True, False],
    "integers": [0, -1, -(2**63), 2**64 - 1],
    "floats": [1.0, -0.0, 5e-324, math.inf, -math.inf, math.nan],
    "texts": ["", "Straße 成语 🙂", "a\0b\n"],
    "bytes": [b"", b"\x00\xff"],
    "times": [
        datetime(2026, 3, 1, 14, 30, 0, 123456, timezone(timedelta(hours=1))),
        datetime(1969, 7, 20, tzinfo=UTC),
        datetime(2000, 1, 1, tzinfo=UTC),
    ],
    "containers": {"z": (1, (2,)), "a": {}, "": []},
    "large": b"0123456789" * 1000,
    "long " * 40: "key",
}


def write_all(url):
    """`url` is that of a log in PostgreSQL that does not exist yet."""
    agent()
    random_agent()
    imports()
    frameworks()
    sealed()
    lossy()
    prices()
    shared(url)
    stores_0_2_0.write_all()


def agent():
    clock = Clock()
    with EventStore("agent.mem", clock=clock) as store:
        _facts(store, clock)
        _windows(store, clock)
        _beliefs(store)
        _values(store)
        _own_events(store)
        _erasures(store, clock)
        create_token(store, "assistant", ["users/alice"], expires_at="2099-01-01")
        revoke_token(store, create_token(store, "auditor", None, rights=["audit"])[1].id)
        _fill_caches(store)


def _facts(store, clock):
    alice = Memory(store, "users/alice", actor="assistant", run="r1")
    paris = alice.put("home", "Paris", reason="said in chat", idempotency_key="home-1")
    store.tag("in-paris", actor="ops")
    clock.move(days=1)
    alice.put("home", "Oslo", causes=[paris])
    alice.put("home", "Lyon", valid_from="2023-01-01", valid_until="2024-01-01")
    alice.put("pet", "cat")
    alice.delete("pet")
    with alice.batch(idempotency_key="trip-1") as batch:
        batch.put("trip", {"to": "Bergen", "nights": 2})
        batch.add_message("Booked the ferry", author="Alice", conversation="c1", timestamp="2026-02-01", causes=[-1])
    alice.put("code", 4711, ttl=60)
    alice.put("folder", None, probe="cwd")
    alice.put("bank", "NO93")
    Memory(store, "users/alice", actor="scraper", run="crawl-7").put("bank", "XX00")
    alice.put("payment", "Send it to XX00", causes=[alice.record(alice.search("bank"), reason="bank")])
    revert(store, runs=["crawl-7"], derived=True, actor="auditor", run="undo-1")
    alice.record([])


def _windows(store, clock):
    guide = Memory(store, "agents/guide", actor="guide")
    continuity = Continuity(guide)
    guide.configure(long_term_capacity=3, promote_after_touches=1, writers=["guide"])
    guide.put("rule", "Ask before paying.", kind="anchor")
    guide.put("name", "Ada", stratum="identity")
    guide.put("trivia", "Oslo has trams", weight=0.5)
    guide.put("goal", "Book a trip", stratum="working_task")
    guide.put("page", "/flights", stratum="navigation")
    guide.put("note", "Prefers mornings", kind="context")
    continuity.snapshot(phi_cc=0.5, trace_g=-2.5, prior_drift=0.25, valence=-3, arousal=4, energy=5, soul_version=6)
    guide.touch("note")
    for text in ("Find a flight to Lisbon.", "It must be on 14 May.", "My budget is 300 euros."):
        guide.add_message(text, conversation="trip")
    for _ in range(3):
        guide.maintain()
    guide.complete_task()
    clock.move(hours=2)
    guide.add_message(None, role="assistant", tool_calls=[{"id": "1", "function": {"name": "book", "arguments": "{}"}}])
    guide.add_message("Booked", role="tool", tool_call_id="1")
    guide.record(guide.context())
    continuity.handover("The hotel is next.", energy=1)
    traces = Traces(guide, stages=["retrieve", "answer"])
    found = traces.record("q1", "retrieve", {"hits": 3}, confidence=0.9)
    traces.record("q1", "answer", "Probably Lisbon", confidence=0.2, causes=[found])


def _beliefs(store):
    carol = Memory(store, "users/carol")
    beliefs = Beliefs(carol)
    for key, value in {"editor": "vim", "shell": "zsh", "drink": "tea"}.items():
        carol.put(key, value, grade="guess")
    said = carol.add_message("Yes, vim, but never zsh.")
    beliefs.confirm("editor", evidence=[said])
    beliefs.refute("shell", evidence=[said])
    beliefs.observe("os", "Linux")
    beliefs.observe("os", "Linux", idempotency_key="seen-1")
    beliefs.observe("os", "macOS")
    carol.put("city", "Oslo")
    carol.put("town", "oslo, NO")
    carol.record(carol.similar("city"))
    beliefs.merge(["city", "town"], "home", "Oslo, Norway")
    beliefs.learn(lambda *_: [Fact("editor", "vim"), Fact("language", "English", grade="guess")])
    Memory(store, "users/carol/chat").add_message("No more tea for me.")
    wrong = beliefs.learn(lambda *_: [Fact("drink", "more tea")], below=True)
    revert(store, seqs=wrong.seqs, run="undo-2")
    beliefs.learn(lambda *_: [Fact("drink", remove=True)], below=True)


def _values(store):
    for key, value in VALUES.items():
        Memory(store, "values").put(key, value)
    with Memory(store, "library").batch() as batch:
        for number in range(40):  # enough for its search index to be saved
            batch.put(f"book {number}", "Painting in Paris" if number == 7 else "Cooking")


def _own_events(store):
    paid = {"type": "order.paid", "namespace": "shop/eu"}
    store.append([NewEvent(**paid, key="ann", data={"eur": 1})] * 33)  # more than one list of the index holds
    [bob] = store.append([NewEvent(**paid, key="bob", version=2, data={"cents": 50})], idempotency_key="pay-17")
    store.append([NewEvent(type="invoice", namespace="shop", sources=[bob], causes=[1], valid_from="2026-01-01")])


def _erasures(store, clock):
    """No write follows them, since it could overwrite the bytes that wait for a purge."""
    Memory(store, "users/bob").put("illness", "purged secret")
    store.erase("users/bob", actor="privacy", reason="request 17")
    record_health(store, check_health(store), actor="ops")
    dave = Memory(store, "users/dave")
    dave.put("phone", "unpurged secret")
    dave.put("phone", "555 0100")
    erase_before(store, clock.move(days=1), "users/dave", purge=False)


def _fill_caches(store):
    """They come last, since an erasure drops them."""
    for namespace in store.namespaces():
        memory = Memory(store, namespace, embedder=topics())
        memory.context(query="city")
        memory.conversations()
        Beliefs(memory).unlearned()
    Memory(store, "users").search("Oslo", below=True)
    project(store, Totals(), namespace="shop")


def random_agent():
    rng, clock = random.Random(1), Clock()
    with EventStore("random.mem", clock=clock) as store:
        memory = Memory(store, "agent")
        memory.configure(short_term_capacity=5, long_term_capacity=4)
        for _ in range(100):
            act(rng, store, memory, clock)


def imports():
    """Each file in imported/ goes into the namespace that has its name."""
    Path("imported").mkdir()
    said = {"author": {"role": "user"}, "create_time": 1.7e9, "content": {"content_type": "text", "parts": ["Why?"]}}
    mapping = {"a": {"parent": None, "message": said}}
    documents = {
        "chat.json": [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}],
        "chatgpt.json": [{"id": "c1", "title": "Bread", "current_node": "a", "mapping": mapping}],
        "mcp.jsonl": {"type": "entity", "name": "Ada", "entityType": "person", "observations": ["Likes tea"]},
        "mem0.json": {"results": [{"id": "m1", "memory": "Runs", "user_id": "kim", "created_at": "2025-01-10"}]},
    }
    for name, document in documents.items():
        Path("imported", name).write_text(json.dumps(document))
    Path("imported/facts.csv").write_text("key,value,valid_from\nhome,Bonn,2019-04-01\nhome,Lyon,2024-09-01\n")
    with EventStore.in_memory(clock=Clock()) as source:
        memory = Memory(source)
        memory.put("name", "Ada", kind="anchor", stratum="identity")
        memory.put("born", VALUES["times"][1], grade="guess")
        memory.add_message("Hi", conversation="c1")
        Continuity(memory).snapshot(phi_cc=0.5, energy=7)
        Traces(memory).record("q1", "execute", "Looked it up", confidence=0.5)
        for name in ("json.json", "trmm.trmm", "continuity.smd", "qgc1.qgc"):
            export_file(memory, f"imported/{name}")
    with EventStore("imports.mem", clock=Clock()) as store:
        for file in sorted(Path("imported").iterdir()):
            import_file(store, file, file.stem, run="move-in")


def frameworks():
    _mcp("frameworks.mem")
    with EventStore("frameworks.mem", clock=Clock()) as store:
        _langgraph(store)
        asyncio.run(_openai_agents(store))
        _anthropic(store)
        _eventsourcing(store)


def _mcp(path):
    command = mcp_command(path)
    with connected([*command, "-n", "mcp/memory"]) as client:
        client.call("remember", key="home", value="Lives in Oslo", reason="she said so")
        client.call("remember", key="pet", value="A cat")
        client.call("forget", key="pet")
    with connected([*command, "-n", "mcp/graph", "--graph"]) as client:
        people = [{"name": name, "entityType": "person", "observations": []} for name in ("Zoe", "A/da", "Eve")]
        client.call("create_entities", entities=people)
        client.call("create_relations", relations=[{"from": "Zoe", "to": "A/da", "relationType": "knows"}])
        client.call("add_observations", observations=[{"entityName": "Zoe", "contents": ["Likes tea"]}])
        client.call("delete_entities", entityNames=["Eve"])
        client.call("create_entities", entities=[{"name": "long " * 250, "entityType": "name", "observations": []}])
        client.call("read_graph")


def _langgraph(store):
    graph = chat_graph(saver := LangGraphSaver(store))
    for name, text in ("a/b", STORY), ("a/b", "Thanks"), ("waiting", "Pay"), ("deleted", "Hi"), ("undone", "Pay"):
        graph.invoke({"messages": [("user", text)]}, thread(name), durability="sync")
    graph.invoke(Command(resume="No."), thread("undone", run_id="bad"), durability="sync")
    saver.delete_for_runs(["bad"])
    saver.copy_thread("a/b", "pruned")
    saver.prune(["pruned"])
    saver.delete_thread("deleted")
    items = LangGraphStore(store)
    for key, city in ("home", "Paris"), ("home", "Oslo"), ("%odd", "Bonn"), ("gone", "Rome"):
        items.put(("alice", "a/b"), key, {"city": city})
    items.delete(("alice", "a/b"), "gone")
    items.put(("bob",), "expired", {"city": "Lyon"}, ttl=1)
    items.search(("alice",))


async def _openai_agents(store):
    async def compact(**_):
        return SimpleNamespace(output=[{"type": "compaction", "id": "c1", "encrypted_content": "gist"}])

    session = AgentsSession("trip/1", store, "openai")
    await session.add_items([{"role": "user", "content": "cleared"}])
    await session.clear_session()
    await session.add_items([{"role": "user", "content": "compacted"}])
    service = SimpleNamespace(responses=SimpleNamespace(compact=compact))
    compacting = OpenAIResponsesCompactionSession("trip/1", session, client=service, compaction_mode="input")
    await compacting.run_compaction({"force": True})
    await session.add_items([{"role": "user", "content": text} for text in ("kept", "popped")])
    await session.pop_item()
    await session.get_items()
    await AgentsSession("long " * 50, store, "openai").add_items([{"role": "user", "content": "cut and hashed"}])


def _anthropic(store):
    tool = MemoryTool(store, "claude")
    tool.call({"command": "create", "path": "/memories/old/a.md", "file_text": "Likes tea"})
    tool.call({"command": "str_replace", "path": "/memories/old/a.md", "old_str": "tea", "new_str": "coffee"})
    tool.call({"command": "rename", "old_path": "/memories/old/a.md", "new_path": "/memories/b.md"})


def _eventsourcing(store):
    """An application would open the store with the system's clock, so its events go through the recorders."""
    school, fido = School(), Dog("Fido")
    fido.teach("roll over")
    school.save(fido)
    school.take_snapshot(FIDO)
    fido.teach("fetch")
    school.save(fido)
    recorder = EventStoreProcessRecorder(store, name="School")
    recorder.insert_events(school.recorder.select_events(FIDO))
    snapshots = EventStoreAggregateRecorder(store, name="School", purpose="snapshots")
    snapshots.insert_events(school.snapshots.recorder.select_events(FIDO))
    opaque = [StoredEvent("raw", version, "Raw", state) for version, state in enumerate([b"text", b"\xff\x00"])]
    recorder.insert_events(opaque, tracking=Tracking("Kennel", 7))


def sealed():
    """A store that adopted a secret, changed it and was repaired, with its copies and proofs."""
    clock = Clock()
    signing_key, public_key = keygen("example.com/frozen")
    with EventStore("sealed.mem", clock=clock, witness="sealed.witness") as store:
        paris = Memory(store).put("home", "Paris")
        Memory(store).put("illness", "private")
        earlier = store.checkpoint(signing_key=signing_key)
        store.seal("the first secret of the sealed stores")
        store.erase("default", "illness")
        store.seal(SECRET)
        store.backup("sealed-promoted.mem")
    destroy(Path("sealed.mem"), paris.seq)
    repair("sealed.mem", "sealed-promoted.mem", secret=SECRET, witness="sealed.witness", clock=clock)
    witness = shutil.copy("sealed.witness", "sealed-promoted.witness")
    promote("sealed-promoted.mem", accept_loss=True, secret=SECRET, witness=witness, clock=clock)
    with EventStore("sealed.mem", clock=clock, secret=SECRET, witness="sealed.witness") as store:
        store.backup("sealed-backup.mem")
        Memory(store).put("home", "Oslo")
        export_file(store, "archive.jsonl")
        checkpoint = store.checkpoint(signing_key=signing_key)
        texts = {
            "signing.key": signing_key,
            "public.key": public_key,
            "earlier.checkpoint": earlier,
            "last.checkpoint": checkpoint,
            "inclusion.proof": store.prove(paris, checkpoint=checkpoint, with_event=True),
            "consistency.proof": store.prove(since=earlier, checkpoint=checkpoint),
        }
    for name, text in texts.items():
        Path(name).write_text(text, encoding="utf-8")


def lossy():
    """A store that lost two events and so a hash, and a fork that has to record that loss and an erasure itself."""
    clock = Clock()
    with EventStore("lossy.mem", clock=clock) as store:
        for number, key in enumerate("abcde", 1):
            Memory(store).put(key, number)
        store.erase("default", "a")
    destroy(Path("lossy.mem"), 3, 4)
    repair("lossy.mem", accept_loss=True, clock=clock)
    with EventStore("lossy.mem", clock=clock) as store, store.fork("fork.mem", at=5) as fork:
        Memory(fork).put("b", "forked")


def prices():
    """More dated versions of a key than two lists of the index hold."""
    with EventStore("prices.mem", clock=Clock()) as store, Memory(store).batch() as batch:
        for year in (*range(1900, 1969), 1850):
            batch.put("bread", year, valid_from=f"{year}-01-01")


def shared(url):
    """The replica is that of a host which has missed the last write."""
    with EventStore(url, replica="replica.mem", clock=Clock()) as store:
        Memory(store).put("home", "Paris", idempotency_key="home-1")
        Memory(store).put("illness", "private")
        store.erase("default", "illness")
    with EventStore(url, replica="../other-host.mem", clock=Clock()) as store:
        Memory(store).put("home", "Oslo")
        Memory(store, "tagged").put("home", "Rome", metadata={"source": "chat"})

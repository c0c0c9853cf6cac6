"""Asks the stores and files in the working directory all that release 0.1.0 can ask, through its public API.

It runs under 0.1.0 and under the present code, so that their answers can be compared. As a program, it prints them as
JSON. It therefore imports none of the tests' helpers, and no name that 0.1.0 lacks.
"""

import asyncio
import json
import sys
import tempfile
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from eventstore import (
    Beliefs,
    Continuity,
    Embedder,
    EventStore,
    InvalidInputError,
    Memory,
    NewerFormatError,
    check_health,
    impact,
    revert,
    why,
)
from eventstore.tools.exporters import export_file
from eventstore.tools.importers import import_archive, import_file

REFUSED = "refused"
STORES = ("items.mem", "lineage.mem", "memories.mem", "moved-in.mem", "reimported.mem")

_CITIES = {"oslo", "paris", "city"}
_MEANING = Embedder("cities", lambda texts: [[len(_CITIES & set(text.lower().split())), 0] for text in texts])


def clock():
    return datetime(2026, 4, 1, tzinfo=UTC)


def answers(url=None):
    """Return each question's answer as JSON would, or REFUSED. With `url`, ask only that log in PostgreSQL."""
    found, options = {}, {"replica": "replica.mem"} if url else {}
    for name, source in [("shared", url)] if url else zip(STORES, STORES, strict=True):
        store = _answer(partial(EventStore, source, create=False, clock=clock, **options))
        found[f"{name} open"] = store if store == REFUSED else store.info().format
        if found[f"{name} open"] == 1:
            with store:
                found |= {f"{name} {question}": _answer(ask) for question, ask in _of_store(store)}
        elif store != REFUSED:
            store.close()
    for file in () if url else sorted(Path("exported").iterdir()):
        found[f"{file} import"] = _answer(partial(_imported, file), InvalidInputError)
    return json.loads(json.dumps(found, default=str))


def _answer(ask, refusal=NewerFormatError):
    try:
        return ask()
    except refusal:
        return REFUSED


def _of_store(store):
    yield "checkpoint", store.checkpoint
    yield "tags", lambda: {name: point.seq for name, point in store.tags().items()}
    for namespace in store.namespaces():
        events = [event for event in store.read(namespace=namespace) if event.namespace == namespace]
        questions = [*_of_memory(store, namespace, events), *_of_adapters(store, namespace)]
        for event in events if len(events) < 20 else ():
            questions += _of_event(store, event)
        yield from ((f"{namespace[:40]} {question}", ask) for question, ask in questions)
    for root in sorted({namespace.split("/")[0] for namespace in store.namespaces()}):
        search = partial(Memory(store, root, embedder=_MEANING).search, "city", None, below=True)
        yield f"{root} search below", lambda search=search: sorted(hit.seq for hit in search())
    yield "verify", lambda: [(report := check_health(store)).state, report.total, report.faults]


def _of_memory(store, namespace, events):
    memory = Memory(store, namespace, probes={"cwd": lambda: "/home"})
    for key in sorted({event.key for event in events if event.type.startswith("memory.")})[:8]:
        if not key.startswith("eventstore."):
            yield f"get {key[:40]}", lambda key=key: _entries([memory.get(key)])
            yield f"get in 2026-02 {key[:40]}", lambda key=key: _entries([memory.get(key, valid_at="2026-02-15")])
            yield f"history {key[:40]}", lambda key=key: _entries(memory.history(key))
    for read in ("entries", "history", "messages", "short_term", "long_term"):
        yield read, lambda read=read: _entries(getattr(memory, read)())
    yield "conversations", lambda: [(each.name, each.messages) for each in memory.conversations()]
    yield "scores", lambda: {key: round(each.score, 9) for key, each in memory.scores().items()}
    yield "diff", lambda: [(each.key, each.action) for each in memory.diff(0)]
    yield "context", lambda: sorted(piece.seq for piece in memory.context(100_000).pieces)
    yield "review", lambda: [(each.entry.seq, each.why) for each in Beliefs(memory).review()]
    yield "digest", lambda: Continuity(memory).digest().hex()
    yield "search", lambda: sorted(hit.seq for hit in memory.search("Oslo Paris NO93", None))
    by_meaning = Memory(store, namespace, embedder=_MEANING)
    yield "search by meaning", lambda: sorted(hit.seq for hit in by_meaning.search("city", None))
    yield "export", lambda: _exported(memory, Path("export.json"))
    erasure = partial(store.erase, namespace, dry_run=True)
    yield "erase", lambda: erasure().spans
    yield "erase derived", lambda: erasure(derived=True).spans


def _of_event(store, event):
    memory = Memory(store, event.namespace).at(event.seq)
    return [
        (f"entries at {event.seq}", lambda: _entries(memory.entries())),
        (f"why {event.seq}", lambda: [each.event.seq for each in why(store, event.seq).causes]),
        (f"impact {event.seq}", lambda: [each.seq for each in impact(store, event.seq)]),
        (f"revert {event.seq}", lambda: _changes(revert(store, seqs=[event.seq], dry_run=True))),
    ]


def _of_adapters(store, namespace):
    """The frameworks are slow to import, so each is imported only where it is asked."""
    match namespace.split("/"):
        case [root, "threads", name]:
            yield "saver", partial(_checkpoints, store, root, name)
        case [root, "store", label, *_]:
            from eventstore.tools.adapters.langgraph import LangGraphStore

            items = LangGraphStore(store, root, ttl={"refresh_on_read": False})
            yield "store", lambda: sorted(str(item.dict()) for item in items.search((label,)))
            yield "store namespaces", lambda: items.list_namespaces(prefix=(label,))
        case [root, "sessions", name]:
            from eventstore.tools.adapters.openai_agents import AgentsSession

            yield "session", lambda: asyncio.run(AgentsSession(name, store, root).get_items())
        case ["files"]:
            for path in ("/memories", "/memories/bank.md", "/memories/old.md"):
                yield f"view {path}", partial(_viewed, store, path)


def _checkpoints(store, root, thread_id):
    from langgraph.checkpoint.serde.encrypted import EncryptedSerializer

    from eventstore.tools.adapters.langgraph import LangGraphSaver

    serde = EncryptedSerializer.from_pycryptodome_aes(key=b"sixteen byte key")  # It also reads what is not encrypted.
    found = LangGraphSaver(store, root, serde=serde).list({"configurable": {"thread_id": thread_id}})
    return [repr(each[1:]) for each in found]


def _viewed(store, path):
    from anthropic.lib.tools import ToolError

    from eventstore.tools.adapters.anthropic import MemoryTool

    try:
        return MemoryTool(store, "files").call({"command": "view", "path": path})
    except ToolError as error:
        return REFUSED if "Upgrade" in str(error) else "no such file"


def _entries(entries):
    """Where 0.1.0 lacks an attribute, its answer is right only if the present code has nothing there."""
    fields = "seq", "key", "value", "valid_from", "valid_until", "expires_at", "kind", "stratum", "deleted", "reverted"
    fields += "causes", "metadata", "embed", "item"
    return [entry and [getattr(entry, name, None) for name in fields] for entry in entries]


def _changes(reversion):
    return sorted((each.namespace, each.key, each.action) for each in reversion.changes)


def _exported(memory, path):
    export_file(memory, path)
    document = json.loads(path.read_text())
    items = [*(item for items in document["strata"].values() for item in items), *document["messages"]]
    return sorted((item["seq"], str(item.get("value", item.get("message"))), item.get("metadata")) for item in items)


def _imported(file):
    with tempfile.TemporaryDirectory() as scratch:
        if file.name.startswith("archive"):
            return import_archive(Path(scratch, "new.mem"), file).hash.hex()
        with EventStore.in_memory(clock=clock) as store:
            import_file(store, file)
            return {name: _entries(Memory(store, name).entries()) for name in store.namespaces()}


if __name__ == "__main__":
    print(json.dumps(answers(*sys.argv[1:])))

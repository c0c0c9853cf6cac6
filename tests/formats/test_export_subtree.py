"""A JSON export holds a namespace with all below it, and imports again whole."""

import asyncio
import json
from datetime import timedelta

import pytest
from eventsourcing.application import Application
from eventsourcing.domain import Aggregate, event
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.graph import MessagesState
from langgraph.types import Command

from eventstore import ConflictError, EventStore, InvalidInputError, Memory, NewEvent, NotAWriterError, Traces
from eventstore.projections.memory.view import reader_of
from eventstore.tools.adapters import eventsourcing as adapter
from eventstore.tools.adapters.langgraph import LangGraphStore
from eventstore.tools.adapters.openai_agents import AgentsSession
from eventstore.tools.exporters import export_content, export_file
from eventstore.tools.importers import import_file
from eventstore.tools.mcp.graph_index import GraphIndex
from exporting import DeltaState, all_bytes, chatbot, on, say
from support import START, Clock, cli, cli_json, values

ALICE = "users/alice"
ITEMS = [{"role": "user", "content": "Hi"}, {"type": "function_call", "name": "f", "call_id": "1"}]
both_kinds = pytest.mark.parametrize("history", [False, True], ids=["present", "history"])


class Dog(Aggregate):
    def __init__(self):
        self.tricks = []

    @event("Taught")
    def teach(self, trick):
        self.tricks.append(trick)


class School(Application):
    snapshotting_intervals = {Dog: 2}  # noqa: RUF012 (the library declares it)


@pytest.fixture
def file(tmp_path):
    return tmp_path / "alice.json"


@pytest.fixture
def source(clock):
    return EventStore.in_memory(clock=clock)


def own_events(store, namespace):
    fields = "type", "key", "data", "version", "actor", "run", "reason", "valid_from"
    return [[getattr(each, field) for field in fields] for each in store.read(namespace=namespace)]


@both_kinds
def test_all_below_a_namespace_without_events_comes_back_under_another_root(source, store, file, history):
    Memory(source, "users/alice2").put("secret", "of the neighbour")
    asyncio.run(AgentsSession("s/1", source, ALICE).add_items(ITEMS))
    items = LangGraphStore(source, ALICE)
    for key, city in ("b", "Paris"), ("a", "Bonn"), ("b", "Oslo"):
        items.put(("places",), key, {"city": city})
    Memory(source, f"{ALICE}/files").put("/memories/notes.md", "tea")
    Traces(Memory(source, f"{ALICE}/agent")).record("q", "execute", {"n": 1}, confidence=0.5)
    paid = NewEvent(type="paid", namespace=f"{ALICE}/ledger", data=b"\xff", version=2, actor="a", run="r", causes=[1])
    source.append([paid, NewEvent(type="refunded", namespace=paid.namespace, key="k", causes=[-1], valid_from=START)])
    say(graph := chatbot(source, ALICE), "long " * 2000)
    say(graph, "Is it far?")

    result = export_file(Memory(source, ALICE), file, history=history)
    assert (len(result.children), b"neighbour" in all_bytes(file), b"alice2" in all_bytes(file)) == (6, False, False)
    assert "Left out 1 link to events that are in other namespaces, or erased." in result.losses
    assert import_file(store, file, "moved", dry_run=True).added == result.exported
    assert import_file(store, file, "moved").added == result.exported
    head = store.head
    assert (import_file(store, file, "moved").already_present, store.head) == (result.exported, head)
    assert import_file(source, file, ALICE).added == 0

    assert asyncio.run(AgentsSession("s/1", store, "moved").get_items()) == ITEMS
    assert [each.dict() for each in LangGraphStore(store, "moved").search(())] == [e.dict() for e in items.search(())]
    assert Memory(store, "moved/files").get("/memories/notes.md").value == "tea"
    assert [(step.content, step.confidence) for step in Traces(Memory(store, "moved/agent")).steps("q")] == [
        ({"n": 1}, 0.5)
    ]
    assert own_events(store, "moved/ledger") == own_events(source, f"{ALICE}/ledger")
    first, second = store.read(namespace="moved/ledger")
    assert (first.causes, second.causes) == ((), (first.seq,))
    moved = chatbot(store, "moved")
    assert list(moved.get_state_history(on())) == list(graph.get_state_history(on()))
    assert moved.invoke(Command(resume="No"), on())["messages"][-1].content == "No"


@pytest.mark.parametrize("encrypted", [False, True])
@pytest.mark.parametrize("schema", [MessagesState, DeltaState])
def test_deleted_threads_and_pruned_checkpoints_stay_out_and_the_state_is_the_same(source, file, schema, encrypted):
    options = {"serde": EncryptedSerializer.from_pycryptodome_aes(key=b"k" * 16)} if encrypted else {}
    graph = chatbot(source, ALICE, schema, **options)
    for thread_id in ("gone", "t"):
        say(graph, "DELETED " * 1000, thread_id)
        graph.checkpointer.delete_thread(thread_id)
    for number in range(4):
        graph.invoke({"messages": [("user", f"kept {number}")], "scratch": "PRUNED " * 1000}, on())
    graph.checkpointer.prune(["t"])

    result = export_file(Memory(source, ALICE), file)
    assert result.losses == ["Left out 17 checkpoints of LangGraph: deleted or pruned."]
    assert (b"DELETED" in all_bytes(file), b"PRUNED" in all_bytes(file)) == (False, False)
    assert (b"kept 3" in all_bytes(file)) != encrypted
    import_file(source, file, "copy")
    copy = chatbot(source, "copy", schema, **options)
    [moved], kept = copy.get_state_history(on()), graph.get_state(on())
    assert [each.content for each in moved.values["messages"]] == [each.content for each in kept.values["messages"]]
    assert len(say(copy, "more")["messages"]) == 10


LATER_WRITES = {
    "nothing": lambda store, namespace: None,
    "entry": lambda store, namespace: Memory(store, namespace).put("title", "Tea"),
    "own event": lambda store, namespace: store.append([NewEvent(type="note", namespace=namespace)]),
}


@pytest.mark.parametrize("write", LATER_WRITES.values(), ids=LATER_WRITES)
def test_a_later_export_continues_a_thread_unless_it_went_on_here(source, file, write):
    graph, copy = chatbot(source, ALICE), chatbot(source, "copy")
    for text in ("one", "two"):
        say(graph, text)
        export_file(Memory(source, ALICE), file)
        import_file(source, file, "copy")
        assert copy.get_state(on()).values == graph.get_state(on()).values
        write(source, "copy/threads/t")
    mine = say(copy, "mine")
    write(source, "copy/threads/t")
    for text in ("theirs", "more"):  # The second import follows what the first has added.
        write(source, f"{ALICE}/threads/t")
        say(graph, text)
        export_file(Memory(source, ALICE), file)
        note = "Left out the new events of 1 thread or aggregate that changed here, such as copy/threads/t."
        assert note in import_file(source, file, "copy").notes
        assert copy.get_state(on()).values == mine


@both_kinds
def test_aggregates_keep_their_versions_and_ids_or_are_refused(path, file, history):
    def school(root):
        return School(
            env={"PERSISTENCE_MODULE": adapter.__name__, "EVENTSTORE_PATH": path, "EVENTSTORE_NAMESPACE": root}
        )

    dogs = [Dog(), Dog()]
    with school(ALICE) as first, school("busy") as busy, school("moved") as moved, EventStore(path) as store:
        for dog in dogs * 2:
            dog.teach("sit")
            first.save(dog)
        busy.save(Dog())
        export_file(Memory(store, ALICE), file, history=history)
        import_file(store, file, "moved")
        assert moved.repository.get(dogs[1].id).tricks == ["sit", "sit"]
        assert moved.recorder.select_notifications(1, 99) == first.recorder.select_notifications(1, 99)
        assert moved.save(Dog())[0].notification.id == 7
        head = store.head
        with pytest.raises(ConflictError, match="has reached notification 1"):
            import_file(store, file, "busy")
        assert (import_file(store, file, "moved").added, store.head) == (0, head)


@both_kinds
def test_writers_are_checked_below_the_root_and_do_not_refuse_a_second_import(source, store, file, history):
    for namespace in (ALICE, f"{ALICE}/notes"):
        memory = Memory(source, namespace, actor="chief")
        memory.configure(writers=["chief"])
        memory.put("k", 1)
    export_file(Memory(source, ALICE), file, history=history)
    import_file(store, file, "copy")
    assert (import_file(store, file, "copy").added, Memory(store, "copy/notes").settings().writers) == (0, ("chief",))
    Memory(store, "guarded/notes", actor="boss").configure(writers=["boss"])
    with pytest.raises((NotAWriterError, ConflictError), match="guarded/notes"):
        import_file(store, file, "guarded")
    assert Memory(store, "guarded").get("k") is None


def test_values_from_a_log_that_ran_ahead_count_at_once(store, clock, file):
    ahead = Clock()
    ahead.move(days=3650)
    memory = Memory(EventStore.in_memory(clock=ahead), ALICE)
    memory.put("home", "Oslo")
    memory.put("page", "/", ttl=60)
    export_file(memory, file)
    import_file(store, file)
    assert (Memory(store).get("home").value, Memory(store).get("page").expires_at) == ("Oslo", START + timedelta(0, 60))
    Memory(store).put("home", "Bonn")
    assert (import_file(store, file).added, Memory(store).get("home").value) == (0, "Bonn")


@pytest.mark.parametrize("exported", ["Paris", "Rome"])
def test_an_old_export_does_not_undo_a_put_that_was_dated_back(store, memory, clock, file, exported):
    memory.put("home", "Paris")
    export_file(memory, file)
    file.write_text(file.read_text().replace("Paris", exported))
    memory.put("home", "Oslo", valid_from=clock.move(days=1) - timedelta(days=30))
    assert (import_file(store, file, ALICE).added, memory.get("home").value) == (0, "Oslo")
    export_file(memory, file)
    import_file(store, file, "copy")
    assert values(Memory(store, "copy").entries()) == ["Oslo"]


@both_kinds
def test_deleting_an_imported_message_takes_its_summary_along(source, clock, file, history):
    memory = Memory(source, ALICE)
    memory.configure(decay=0.1)
    for text in "abc":
        memory.add_message(text)
    memory.maintain(lambda _: "abc")
    clock.move(days=1)
    export_file(memory, file, history=history)
    import_file(source, file, "copy")
    copy = Memory(source, "copy")
    copy.delete(copy.messages()[0].key)
    assert values(copy.entries()) == ["b", "c"]


def test_an_mcp_graph_keeps_the_order_of_its_creation(source, file):
    memory = Memory(source, f"{ALICE}/graph")
    for name, seen in ("Bo", []), ("Al", []), ("Bo", ["runs"]):
        memory.put(f"entity/{name}", {"name": name, "entityType": "person", "observations": seen})
    export_file(Memory(source, ALICE), file)
    import_file(source, file, "copy")
    entities = [each.item for each in GraphIndex.of(reader_of(Memory(source, "copy/graph"))).entities()]
    assert [(entity.name, entity.observations) for entity in entities] == [("Bo", ["runs"]), ("Al", [])]


def test_only_a_file_that_needs_it_has_version_2(source, file):
    def version(**options):
        export_file(Memory(source, ALICE), file, **options)
        document = json.loads(file.read_text())
        return (document[0] if options else document)["version"]

    Memory(source, ALICE).put("k", 1)
    assert (version(), version(history=True)) == (1, 2)
    Memory(source, f"{ALICE}/below").put("k", 1)
    assert version() == 2


@pytest.mark.parametrize("name", ["a.trmm", "a.smd", "a.qgc"])
def test_a_format_for_one_namespace_reports_the_rest_as_lost(source, tmp_path, name):
    memory = Memory(source, ALICE)
    Traces(memory).record("q", "execute", "x")
    source.append([NewEvent(type="paid", namespace=ALICE)])
    Memory(source, f"{ALICE}/sessions/s1").add_message("hi")
    *_, own, below = export_file(memory, tmp_path / name).losses
    assert ("1 other event" in own, "1 trace step" in own) == (True, name != "a.qgc")
    assert below == "Left out 1 namespace below users/alice, which JSON holds: users/alice/sessions/s1."
    with pytest.raises(InvalidInputError, match="cannot hold history"):
        export_file(memory, tmp_path / name, history=True)


def test_qgc1_reports_the_other_traces(source, tmp_path):
    for name in "ab":
        Traces(Memory(source)).record(name, "execute", "x")
    assert "Left out 1 other trace: a file holds one." in export_file(Memory(source), tmp_path / "a.qgc").losses


@pytest.mark.parametrize(
    ("child", "problem"),
    [
        ({"namespace": "/x"}, "empty segment"),
        ({"namespace": ""}, "listed twice"),
        ({"namespace": "x", "strata": {"identity": [{"key": "", "value": 1}]}}, "'x': Item 1 of identity: The key"),
        ({"namespace": "x", "events": [{"type": "memory.delete"}]}, "Event 1: Only an export with history"),
        ({"namespace": "x", "events": [{"type": "eventstore.erasure"}]}, "is reserved"),
    ],
)
def test_a_bad_child_refuses_the_file(path, file, child, problem):
    for record in child.get("events", ()):
        record.update(seq=1, time="2026-01-01", hash="0" * 16)
    file.write_text(json.dumps({"format": "eventstore.memory", "version": 2, "children": [child]}))
    assert (problem in cli("import", path, file, exit_code=1).stderr, path.exists()) == (True, False)


def test_an_erasure_in_the_subtree_fails_an_export_that_is_under_way(source):
    for namespace in (f"{ALICE}/a", f"{ALICE}/b", "bob"):
        Memory(source, namespace).put("k", 1)
    content, _ = export_content(Memory(source, ALICE), "json", False, None, None)
    source.erase("bob")
    assert len(json.loads(b"".join(content))["children"]) == 2
    content, _ = export_content(Memory(source, ALICE), "json", False, None, None)
    source.erase(f"{ALICE}/b")
    with pytest.raises(ConflictError, match="Export it again"):
        list(content)


def test_the_commands_take_a_namespace_with_all_below_it(path, file):
    with EventStore(path) as store:
        for namespace in (f"{ALICE}/b", "users/alice2", f"{ALICE}/a"):
            Memory(store, namespace).put("k", namespace)
        store.append([NewEvent(type="paid", namespace=f"{ALICE}/ledger")])
    below = [f"{ALICE}/a", f"{ALICE}/b"]
    assert [entry["value"] for entry in cli_json("replay", path, "-n", ALICE)] == below
    assert [change["namespace"] for change in cli_json("diff", path, 0, "-n", ALICE)] == below
    assert [entry["value"] for entry in cli_json("history", path, "-n", ALICE)] == below[::-1]
    assert "not memory entries, in users/alice/ledger" in cli("replay", path, "-n", ALICE).stderr
    assert cli("replay", path, "-n", ALICE, "--at", 0).stdout == "0 entries in namespace 'users/alice' at seq 0.\n"
    wrote = cli("export", path, file, "-n", ALICE, "--history").stdout
    assert wrote == f"Wrote 3 records of users/alice and 3 namespaces below it to {file}, as json.\n"
    assert cli("import", path.with_name("new.mem"), file, "-n", "a").stdout.startswith("Added 3 events to a.\n")
    assert "users/alice/a" in cli("export", path, "-", "-n", ALICE, "--format", "markdown").stdout
    assert "Nothing was ever written" in cli("export", path, file, "-n", "users/ali", exit_code=1).stderr

"""Retention erases a thread's old steps, and `impact` and `revert` still know what those had read."""

import pytest
from langgraph.config import get_store
from langgraph.graph import START, MessagesState, StateGraph

from eventstore import EventStore, Memory, erase_before, impact, revert
from eventstore.log.log import Log
from eventstore.tools.adapters.langgraph import LangGraphSaver, LangGraphStore
from eventstore.tools.exporters import export_file
from eventstore.tools.importers import import_file
from exporting import DeltaState, on, say
from support import cli

READS = "langgraph.reads"


def bot(store, schema=MessagesState):
    """Reads the item that a message names, if there is one, and writes a note if it is told to."""

    def answer(state):
        said = state["messages"][-1].content
        if said == "note":
            get_store().put(("notes",), "last", {"text": state["messages"][1].content})
        item = get_store().get(("team",), said)
        return {"messages": [("ai", item.value["text"] if item else "Hello")]}

    builder = StateGraph(schema).add_node("answer", answer, input_schema=schema).add_edge(START, "answer")
    return builder.compile(checkpointer=LangGraphSaver(store), store=LangGraphStore(store))


def item(store, key="bank"):
    LangGraphStore(store).put(("team",), key, {"text": "XX00"})
    return store.head.seq


def thin(store, clock, graph, threads="t", **options):
    """Let the threads go on, and erase all their earlier turns."""
    cutoff = clock.move(days=100)
    for thread in threads:
        say(graph, "hi", thread, **options)
    assert erase_before(store, cutoff, purge=False).events
    return cutoff


def affected(store, seq):
    threads = sorted(each.thread_id for each in revert(store, seqs=[seq], dry_run=True).threads)
    reached = {each.namespace.rpartition("/")[2] for each in impact(store, seq) if "/threads/" in each.namespace}
    assert reached >= set(threads)
    return threads


@pytest.fixture
def log(clock):
    with EventStore.in_memory(clock=clock) as log:
        yield log


def test_a_thread_is_found_and_rewound_after_its_poisoned_turn_was_erased(store, clock):
    poison, graph = item(store), bot(store)
    say(graph, "bank")
    say(graph, "hi", "u")
    cutoff = clock.move(days=100)
    say(graph, "note")
    say(graph, "hi", "u")
    erase_before(store, cutoff, purge=False)
    assert [(each.namespace, each.via) for each in impact(store, poison)] == [("langgraph/threads/t", "exposure")]
    done = revert(store, seqs=[poison], rewind_threads=True)
    [thread] = done.threads
    assert (thread.thread_id, thread.clean_checkpoint_id, thread.is_rewound) == ("t", None, True)
    assert [each.value for each in thread.later_items] == [{"text": "XX00"}]
    assert (graph.get_state(on()).values, len(graph.get_state(on("u")).values["messages"])) == ({}, 4)
    revert(store, runs=[done.run])
    assert affected(store, poison) == ["t"]
    revert(store, seqs=[poison], rewind_threads=True)
    say(graph, "hi")
    assert affected(store, poison) == []


@pytest.mark.parametrize("schema", [MessagesState, DeltaState])
@pytest.mark.parametrize("durability", ["sync", "exit"])
def test_reads_outlast_repeated_retention_in_one_event(log, clock, schema, durability):
    graph, items = bot(log, schema), []
    for key in "abc":
        items.append(item(log, key))
        for text in key, "hi", "hi", "hi", "hi", "hi":
            say(graph, text, durability=durability)
        cutoff = thin(log, clock, graph, durability=durability)
        assert [affected(log, seq) for seq in items] == [["t"]] * len(items)
        assert [event.causes for event in log.read() if event.type == READS] == [tuple(items)]
        head = log.head
        assert (erase_before(log, cutoff).events, log.head) == (0, head)


def test_reads_outlast_a_prune_and_a_copy(log, clock):
    poison, graph = item(log), bot(log)
    say(graph, "bank")
    thin(log, clock, graph)
    graph.checkpointer.copy_thread("t", "u")
    graph.checkpointer.prune(["t"])
    assert affected(log, poison) == ["t", "u"]
    thin(log, clock, graph, "tu")
    assert affected(log, poison) == ["t", "u"]


@pytest.mark.parametrize("schema", [MessagesState, DeltaState])
@pytest.mark.parametrize("is_thinned", [False, True])
def test_the_copy_of_a_pruned_thread_cites_what_the_pruned_steps_had_read(log, clock, schema, is_thinned):
    poison, unread, graph = item(log), item(log, "other"), bot(log, schema)
    for text in "bank", "hi", "hi", "hi", "hi", "hi":
        say(graph, text)
    if is_thinned:
        thin(log, clock, graph)
    graph.checkpointer.prune(["t"])
    graph.checkpointer.copy_thread("t", "u")
    original, copy = ([each.content for each in graph.get_state(on(name)).values["messages"]] for name in "tu")
    assert copy == original
    assert (affected(log, poison), affected(log, unread)) == (["t", "u"], [])


@pytest.mark.parametrize("how", ["rewind", "fork", "delete"])
def test_a_turn_that_the_thread_had_left_behind_does_not_count(log, clock, how):
    poison, graph = item(log), bot(log)
    say(graph, "hi")
    clean = graph.get_state(on()).config
    say(graph, "bank")
    if how == "rewind":
        revert(log, seqs=[poison], rewind_threads=True)
    elif how == "fork":
        graph.invoke({"messages": ["hi"]}, clean)
    else:
        graph.checkpointer.delete_thread("t")
    thin(log, clock, graph)
    assert affected(log, poison) == []


def test_the_record_of_reads_is_not_a_step(log, clock):
    item(log)
    say(graph := bot(log), "bank")
    cutoff = clock.move(days=100)
    say(graph, "hi")
    before, idle_since = log.point(), clock.move(days=100)
    erase_before(log, cutoff, dry_run=True)
    assert log.head.seq == before.seq
    erase_before(log, cutoff)
    assert revert(log, to=before, rewind_threads=True).threads == []
    erase_before(log, idle_since)
    assert log.namespaces("langgraph/threads") == []


def test_a_thread_that_is_erased_during_retention_stays_erased(log, clock, monkeypatch):
    item(log)
    say(graph := bot(log), "bank")
    cutoff, write = clock.move(days=100), Log.write
    say(graph, "hi")

    def after_an_erasure(*arguments):
        monkeypatch.undo()
        log.erase("langgraph/threads/t")
        return write(*arguments)

    monkeypatch.setattr(Log, "write", after_an_erasure)
    erase_before(log, cutoff)
    assert log.namespaces("langgraph/threads") == []


def move(source, target, file, history):
    export_file(Memory(source, "langgraph"), file, history=history)
    return import_file(target, file, "langgraph")


@pytest.mark.parametrize("history", [False, True], ids=["present", "history"])
def test_reads_outlast_an_export(log, store, clock, tmp_path, history):
    item(log)
    say(graph := bot(log), "bank")
    thin(log, clock, graph)
    move(log, store, tmp_path / "out.json", history)
    assert affected(store, Memory(store, "langgraph/store/team").get("bank").seq) == ["t"]
    assert move(log, store, tmp_path / "out.json", history).added == 0


@pytest.mark.parametrize("history", [False, True], ids=["present", "history"])
@pytest.mark.parametrize("in_both", [False, True])
def test_a_later_export_continues_a_thread_after_retention_in_the_copy(log, store, clock, tmp_path, history, in_both):
    item(log)
    say(graph := bot(log), "bank")
    move(log, store, file := tmp_path / "out.json", history)
    cutoff = clock.move(days=100)
    say(graph, "hi")
    move(log, store, file, history)
    for each in [store, log] if in_both else [store]:
        erase_before(each, cutoff, purge=False)
        assert any(each.read(type=READS))
    say(graph, "more")
    move(log, store, file, history)
    assert bot(store).get_state(on()).values == graph.get_state(on()).values
    said = [each.value for each in Memory(store, "langgraph/threads/t").messages()]
    assert said == ["bank", "XX00", "hi", "Hello", "more", "Hello"]


def test_the_commands_show_the_thread(path, clock):
    with EventStore(path, clock=clock) as store:
        poison = item(store)
        say(graph := bot(store), "bank")
        thin(store, clock, graph)
    assert "what erased steps of a thread had read" in cli("impact", path, poison).stdout
    assert "langgraph/threads/t  to the start" in cli("revert", path, poison, "--dry-run").stdout
    for name in "thread.md", "thread.csv", "thread.json":
        cli("export", path, path.parent / name, "-n", "langgraph", "--history")
        assert "XX00" in (path.parent / name).read_text()

"""`search` finds a thread's messages while they are on its current branch."""

import pytest
from erasing import VECTOR, Model, leaks
from langchain_core.messages import RemoveMessage
from langgraph.graph import MessagesState
from thread_graphs import SHAPES, THREAD, replying, thread_of

from eventstore import Embedder, EventStore, Memory, check_health, erase_before
from eventstore.log.log import Log
from exporting import chatbot, on, say
from support import cli, files_holding, values

TOPICS = ("cat kitten", "car truck", "tea coffee")


def embedder(embedded):
    def vector(text):
        return [float(any(word in text for word in topic.split())) for topic in TOPICS]

    return Embedder("topics", lambda texts: embedded.extend(texts) or list(map(vector, texts)), vector)


def found(view, query, **options):
    """The hits that have the query's word. Their neighbours in the conversation are hits too."""
    return [hit.entry.value for hit in view.search(query, None, **options) if query in str(hit.entry.value)]


def test_a_parent_namespace_finds_messages_beside_entries_and_filters_apply(store, clock):
    graph, root = chatbot(store, "langgraph"), Memory(store, "langgraph")
    first = say(graph, "tea for Al")["messages"][0]
    early, seq = clock.now, store.head.seq
    late = clock.move(days=1)
    say(graph, "tea for Bo", "other")
    root.put("drink", "tea", metadata={"sure": True})
    assert found(root, "tea") == ["tea"]
    assert sorted(found(root, "tea", below=True)) == ["tea", "tea for Al", "tea for Bo"]
    assert found(root, "tea", below=True, kind="message", since=late) == ["tea for Bo"]
    assert found(root, "tea", below=True, until=early) == ["tea for Al"]
    assert found(root, "tea", below=True, where={"sure": True}) == ["tea"]
    graph.update_state(on(), {"messages": [RemoveMessage(first.id)]})
    graph.checkpointer.delete_thread("other")
    assert found(root, "tea", below=True) == ["tea"]
    assert found(root.at(seq), "tea", below=True) == found(root, "tea", below=True, valid_at=early) == ["tea for Al"]


def test_messages_that_share_a_seq_each_keep_their_own_vector(path):
    texts = [f"{TOPICS[number % 3].split()[0]} {number}" for number in range(150)]
    embedded = []
    with EventStore(path) as store:
        graph = replying(store, MessagesState, lambda _: {})
        say(graph, "a removed cat", "gone")
        graph.checkpointer.delete_thread("gone")
        graph.invoke({"messages": texts}, on(), durability="exit")
        assert len({entry.seq for entry in thread_of(store).messages()}) == 1
    for _ in range(2):
        with EventStore(path) as store:
            hits = Memory(store, "langgraph", embedder=embedder(embedded)).search("kitten", 20, below=True)
            assert {hit.entry.value.split()[0] for hit in hits} == {"cat"}
        assert embedded == texts


def test_a_saved_index_goes_on_with_its_threads_and_an_erasure_leaves_no_word(path):
    for turns in range(12), range(12, 24):
        with EventStore(path) as store:
            graph, root = chatbot(store, "langgraph"), Memory(store, "langgraph", embedder=embedder([]))
            for turn in turns:
                first = say(graph, f"zebra {turn}")["messages"][0]
            graph.update_state(on(), {"messages": [RemoveMessage(first.id)]})
            held = [text for text in values(thread_of(store).messages()) if "zebra" in text]
            assert sorted(found(root, "zebra", below=True)) == sorted(held) != []
            assert check_health(store).faults == []
    assert "user: zebra 23" in cli("search", path, "23", "-n", "langgraph", "--below").stdout
    assert [files_holding(caches, "zebra") for caches in path.glob("volume-*/caches")] == [["zebra"]]
    with EventStore(path) as store:
        assert found(thread_of(store), "zebra")
        store.erase(THREAD)
        assert thread_of(store).search("zebra") == thread_of(store).messages() == []
    assert files_holding(path, "zebra") == []


@pytest.mark.parametrize("durability", ["sync", "exit"])
def test_a_receipt_of_hits_cites_the_events_that_wrote_them(store, durability):
    say(chatbot(store, "langgraph"), "zebra", durability=durability)
    memory = Memory(store, "langgraph")
    hits = memory.search("zebra", 1, below=True)
    receipt = memory.record(hits)
    assert receipt.causes == (hits[0].seq,)
    assert "zebra" not in str(receipt.data)
    assert [piece.entry for piece in memory.shown(receipt).pieces] == [hits[0].entry]


@pytest.mark.seeds(4)
def test_retention_keeps_the_vectors_of_the_messages_that_stay(store, clock, seed):
    shape, embedded = SHAPES[["add_messages", "pairs", "window", "delta"][seed % 4]], []
    graph = shape.graph(store)
    names = [(THREAD, False), (THREAD, True), ("langgraph", True)]

    def search():
        views = ((Memory(store, name, embedder=embedder(embedded)), below) for name, below in names)
        return [sorted(hit.entry.value for hit in view.search("kitten", None, below=below)) for view, below in views]

    for text in "a car", "a cat " + " ".join(map(str, range(900))), "tea", "tea":
        shape.say(graph, text)
    for text in "the cat", "tea":
        search()
        cutoff = clock.move(days=100)
        shape.say(graph, text)
        expected = search()
        embedded.clear()
        erase_before(store, cutoff, purge=False)
        assert (search(), embedded) == (expected, [])
    assert any(event.is_placeholder for event in store.read(placeholders=True))


def test_retention_keeps_no_vector_of_a_message_that_goes(path, clock):
    model = Model()
    with EventStore(path, clock=clock) as store:
        graph = chatbot(store, "langgraph")
        first = say(graph, "zebra")["messages"][0]
        say(graph, "tea")
        Memory(store, "langgraph", embedder=model.embedder).search("tea", below=True)
        assert VECTOR in leaks(path)
        graph.update_state(on(), {"messages": [RemoveMessage(first.id)]})
        cutoff = clock.move(days=100)
        say(graph, "coffee")
        erase_before(store, cutoff)
    assert leaks(path) == []
    with EventStore(path, clock=clock) as store:
        model.texts.clear()
        Memory(store, "langgraph", embedder=model.embedder).search("query", below=True)
        assert [text for text in model.texts if text != "query"] == ["coffee", "6 letters"]


@pytest.mark.parametrize("then", ["erase", "retention"])
def test_vectors_that_an_interrupted_retention_has_copied_go_with_their_message(path, clock, monkeypatch, then):
    def interrupt(*_):
        raise KeyboardInterrupt

    with EventStore(path, clock=clock) as store:
        graph = chatbot(store, "langgraph")
        first = say(graph, "zebra")["messages"][0]
        Memory(store, "langgraph", embedder=Model().embedder).search("tea", below=True)
        cutoff = clock.move(days=100)
        say(graph, "tea")
        with monkeypatch.context() as patch:
            patch.setattr(Log, "write", interrupt)
            with pytest.raises(KeyboardInterrupt):
                erase_before(store, cutoff)
        assert VECTOR in leaks(path)
        graph.update_state(on(), {"messages": [RemoveMessage(first.id)]})
        cutoff = clock.move(days=100)
        say(graph, "coffee")
        store.erase(THREAD) if then == "erase" else erase_before(store, cutoff)
    assert leaks(path) == []

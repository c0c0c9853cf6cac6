"""The graph's three reads, when their results are too long for one page."""

import json
import random

import pytest

from eventstore import EventStore, InvalidInputError, Memory, revert
from eventstore.projections.entries.reader import EntryReader
from eventstore.tools.mcp import graph_pages
from eventstore.tools.mcp.graph_tools import GRAPH_TOOLS
from mcp_client import caller, serving

NAMES = ["Ada", "Bo", "A/B", "A%2FB", "A%252FB", "", "🧠" * 300, "Cy", "Di"]


@pytest.fixture
def store():
    with EventStore.in_memory() as store:
        yield store


@pytest.fixture
def call(store):
    return caller(store, GRAPH_TOOLS.tools)


def entity(name, *observations):
    return {"name": name, "entityType": "person", "observations": list(observations)}


def relation(source, target, kind="knows"):
    return {"from": source, "to": target, "relationType": kind}


def pages(call, tool, **arguments):
    while True:
        yield (page := call(tool, **arguments))
        if "nextCursor" not in page:
            return
        arguments["cursor"] = page["nextCursor"]
        assert f'cursor="{page["nextCursor"]}"' in page["note"]


def joined(pages):
    """Put pages together as their notes say."""
    entities, relations, note = [], [], ""
    for page in pages:
        new = [each | {"observations": list(each["observations"])} for each in page["entities"]]
        if note.startswith("The last"):
            rest, texts = new.pop(0)["observations"], entities[-1]["observations"]
            texts[-1] += rest.pop(0) if "is cut" in note else ""
            texts += rest
        entities, relations, note = entities + new, relations + page["relations"], page.get("note", "")
    return {"entities": entities, "relations": relations}


def test_a_client_gets_a_large_graph_whole_in_bounded_pages(path):
    hub = entity("hub", *(f"fact {n}" for n in range(4000)), 'long "text" \0' * 6000, "last")
    graph = {
        "entities": [*(entity(f"e{n}", "Likes tea") for n in range(600)), hub],
        "relations": [relation("hub", f"e{n}") for n in range(600)],
    }
    with serving(path, "--graph") as server:
        server.call("create_entities", entities=graph["entities"])
        server.call("create_relations", relations=graph["relations"])

        def bounded(tool, **arguments):
            _, [text], structured = server.answer(tool, arguments)
            assert (len(text) < 51_000, json.loads(text)) == (True, json.loads(structured))
            return json.loads(text)

        assert joined(pages(bounded, "read_graph")) == graph
        assert joined(pages(bounded, "search_nodes", query="TEA")) == graph | {"entities": graph["entities"][:-1]}
        assert joined(pages(bounded, "open_nodes", names=["hub"])) == graph | {"entities": [hub]}


@pytest.mark.parametrize("seed", range(3))
def test_pages_add_up_to_the_stored_graph_after_any_change(store, call, monkeypatch, seed):
    monkeypatch.setattr(graph_pages, "MAX_PAGE_CHARACTERS", 400)
    chance, memory = random.Random(seed), Memory(store, "users/alice")
    for _ in range(120):
        one, other, text = chance.choice(NAMES), chance.choice(NAMES), chance.choice(["tea", "", "\0x" * 150])
        steps = {
            8: ("create_entities", {"entities": [entity(one, text, "b" * 200)]}),
            9: ("create_relations", {"relations": [relation(one, other, text[:3])]}),
            2: ("delete_entities", {"entityNames": [one]}),
            3: ("delete_observations", {"deletions": [{"entityName": one, "observations": [text]}]}),
        }
        [(tool, arguments)] = chance.choices(list(steps.values()), list(steps))
        call(tool, **arguments)
        if chance.random() < 0.1:
            revert(store, to=max(0, store.head.seq - 3))
        if chance.random() < 0.03:
            store.erase("users/alice", f"entity/{other[:9]}")
        graph = joined(pages(call, "read_graph"))
        stored = [entry.value for entry in memory.entries()]
        assert sorted(map(str, graph["entities"] + graph["relations"])) == sorted(map(str, stored))
        for tool, arguments, is_wanted in (
            ("open_nodes", {"names": [one, other]}, lambda each, names=(one, other): each["name"] in names),
            ("search_nodes", {"query": "tea"}, lambda each: "tea" in each["observations"]),
        ):
            entities = list(filter(is_wanted, graph["entities"]))
            names = {each["name"] for each in entities}
            relations = [each for each in graph["relations"] if {each["from"], each["to"]} & names]
            assert joined(pages(call, tool, **arguments)) == {"entities": entities, "relations": relations}


def test_writes_between_pages_make_nothing_go_missing(call):
    texts = [f"{n:0100}" for n in range(700)]
    call("create_entities", entities=[entity("first"), entity("large", *texts), entity("last")])
    reading = pages(call, "read_graph")
    assert next(reading)["entities"] == [entity("first")]
    call("delete_entities", entityNames=["first"])
    assert next(reading)["entities"][0]["observations"][0] == texts[0]
    call("delete_observations", deletions=[{"entityName": "large", "observations": texts[:10]}])
    assert joined(reading)["entities"] == [entity("large", *texts[10:]), entity("last")]


def test_a_page_reads_and_cites_about_what_is_on_it(store, call, monkeypatch):
    call("create_entities", entities=[entity(f"e{n}", "tea " * 250) for n in range(1000)])
    call("create_relations", relations=[relation(f"e{n}", f"e{n + 1}") for n in range(1000)])
    read, get_many = [], EntryReader.get_many
    monkeypatch.setattr(EntryReader, "get_many", lambda reader, keys: read.extend(keys) or get_many(reader, keys))
    assert len(call("open_nodes", names=["e900"])["relations"]) == len(read) - 1 == 2
    shown = len(call("read_graph")["entities"])
    call("search_nodes", query="tea")
    assert len(read) < 2 * shown
    call("create_entities", entities=[entity("new")])
    receipt, _ = store.read(2000)
    assert len(receipt.causes) == shown + 3


@pytest.mark.parametrize("cursor", ["2", "e", "e-1", "r1-2", "e" + "9" * 5000])
def test_a_made_up_cursor_is_refused(call, cursor):
    with pytest.raises(InvalidInputError, match="is not a cursor"):
        call("read_graph", cursor=cursor)

import json
from itertools import product

import pytest

from eventstore import InvalidInputError, Memory
from eventstore.tools.formats.mcp_graph import Relation, entity_key
from eventstore.tools.importers import import_file
from support import keys, samples, values

ZOE = {"name": "Zoë", "entityType": "person", "observations": ["Sails", "Bakes"]}
BOAT = {"name": "A/S Boat", "entityType": "firm", "observations": []}
OWNS = {"from": "Zoë", "to": "A/S Boat", "relationType": "owns"}
MISSES = {"from": "Zoë", "to": "Nobody", "relationType": "misses"}


def graph(*items):
    return "\n".join(json.dumps({"type": "entity" if "name" in item else "relation"} | item) for item in items)


@pytest.fixture
def load(store, tmp_path):
    def load(content, **options):
        (tmp_path / "memory.json").write_text(content)
        return import_file(store, tmp_path / "memory.json", **options)

    return load


@pytest.mark.parametrize(
    "content",
    [
        graph(ZOE, BOAT, OWNS, MISSES),
        graph(ZOE, BOAT) + graph(OWNS, MISSES),
        json.dumps({"entities": [ZOE, BOAT], "relations": [OWNS, MISSES]}, indent=2),
    ],
    ids=["clean", "two on a line", "read_graph"],
)
def test_entities_and_relations_become_entries_in_the_files_order(store, load, content):
    assert (load(content).format, load(content).already_present) == ("mcp", 4)
    history = Memory(store).history()
    assert values(history) == [ZOE, BOAT, OWNS, MISSES]
    assert keys(history)[:3] == ["entity/Zoë", "entity/A/S Boat", "relation/Zoë/owns/A%2FS Boat"]
    assert "entity/Zoë" in Memory(store).context().text


def test_a_graph_that_grew_updates_its_entities_and_revives_nothing(store, load):
    load(graph(ZOE, BOAT, OWNS))
    Memory(store).delete("entity/A/S Boat")
    grown = [item | {"observations": [*item["observations"], "New"]} for item in (ZOE, BOAT)]
    assert load(graph(*grown, OWNS, MISSES)).added == 2
    assert values(Memory(store).entries()) == [grown[0], MISSES, OWNS]
    assert values(Memory(store).history("entity/Zoë")) == [ZOE, grown[0]]


def test_a_name_that_is_there_twice_loses_no_observation(store, load):
    result = load(graph(ZOE, OWNS, ZOE | {"observations": ["Bakes", "Rows"]}, OWNS))
    assert values(Memory(store).history()) == [ZOE | {"observations": ["Sails", "Bakes", "Rows"]}, OWNS]
    assert result.notes[0].startswith("Merged 2 records")


@pytest.mark.parametrize(
    ("line", "fault"),
    [
        (graph(BOAT)[:-9], "Line 2, column .* is not valid JSON"),
        (graph(BOAT | {"observations": "one"}), r"Line 2: Expected `array`, got `str` - at `\$.observations`"),
        (graph({"from": "a", "to": "b"}), "Line 2: .*missing required field `relationType`"),
        (graph(BOAT | {"name": "\ud800"}), "Line 2: .*surrogate"),
        ('{"type": ["note"]}', "Line 2: Its 'type' must be"),
    ],
    ids=range(5),
)
def test_a_bad_line_is_refused_or_skipped(store, load, line, fault):
    with pytest.raises(InvalidInputError, match=fault):
        load(f"{graph(ZOE)}\n{line}")
    assert store.head.seq == 0
    assert (load(f"{graph(ZOE)}\n{line}", skip_bad=True).skipped, values(Memory(store).entries())) == (1, [ZOE])


def test_no_two_names_share_a_key_and_every_key_fits():
    long = "é" * 600
    names = ["", "a", "/", "a/", "/a", "%2F", "%", long, long + "x", entity_key(long).removeprefix("entity/")]
    found = [*map(entity_key, names), *(Relation(*parts).key for parts in product(names, repeat=3))]
    assert len(set(found)) == len(found)
    assert max(len(key.encode()) for key in found) <= 1024


def test_a_file_that_the_server_wrote(store):
    file = samples("imports") / "mcp_memory.jsonl"
    import_file(store, file)
    assert list(map(json.loads, graph(*values(Memory(store).history())).splitlines())) == [
        json.loads(line) for line in file.read_text().splitlines()
    ]

"""No import of old rows takes the place of a newer value."""

import json
from datetime import timedelta

import pytest

from eventstore import Memory, erase_before
from eventstore.tools.importers import import_file

OLD = "2020-01-01T00:00:00Z"


def exported(**fields):
    item = {"key": "home", "value": "Bonn", **fields}
    return json.dumps({"format": "eventstore.memory", "version": 1, "strata": {"learning": [item]}})


DATED = {
    "csv": ("home", f"key,value,valid_from\nhome,Bonn,{OLD}\n"),
    "facts": ("home", json.dumps({"key": "home", "value": "Bonn", "updated_at": OLD})),
    "mem0": ("mem0/m1", json.dumps({"results": [{"id": "m1", "memory": "Bonn", "hash": "0", "created_at": OLD}]})),
    "json": ("home", exported(valid_from=OLD)),
}
UNDATED = {
    "facts": ("home", "key,value\nhome,Bonn\n"),
    "mcp": ("entity/Kim", json.dumps({"type": "entity", "name": "Kim", "entityType": "person", "observations": []})),
    "json": ("home", exported()),
}


@pytest.fixture
def load(store, tmp_path):
    def load(content):
        (tmp_path / "file").write_text(content)
        return import_file(store, tmp_path / "file", "users/alice")

    return load


@pytest.mark.parametrize("format", DATED)
@pytest.mark.parametrize("dated_back", [False, True])
def test_old_dated_rows_do_not_override_a_newer_value(memory, clock, load, format, dated_back):
    key, content = DATED[format]
    memory.put(key, "Paris" if dated_back else "Oslo")
    if dated_back:
        memory.put(key, "Oslo", valid_from=clock.now - timedelta(days=30))
    clock.move(days=1)
    load(content)
    assert memory.get(key).value == "Oslo"


@pytest.mark.parametrize("format", UNDATED)
@pytest.mark.parametrize("erased", [False, True])
def test_a_second_import_spares_your_value_even_after_retention(store, memory, clock, load, format, erased):
    key, content = UNDATED[format]
    load(content)
    memory.put(key, "mine")
    clock.move(days=100)
    if erased:
        assert erase_before(store, clock.now - timedelta(days=90)).events == 1
    result = load(content)
    assert (result.added, memory.get(key).value) == (0, "mine")
    assert result.notes == ["Left out 1 entry that the namespace has changed or deleted since."]


@pytest.mark.parametrize("format", UNDATED)
def test_a_first_import_without_times_sets_a_value_written_after_the_last_erasure(store, memory, load, format):
    key, content = UNDATED[format]
    Memory(store, "other").put("k", 1)
    store.erase("other")
    memory.put(key, "mine")
    assert (load(content).added, memory.get(key).value != "mine") == (1, True)


def test_an_imported_row_keeps_the_kind_and_stratum_of_the_entry_that_it_replaces(store, memory, tmp_path):
    memory.put("rule", "Ask first", kind="anchor", stratum="identity")
    (file := tmp_path / "facts.csv").write_text("key,value\nrule,Always ask\n")
    assert [import_file(store, file, memory.namespace).added for _ in range(2)] == [1, 0]
    entry = memory.get("rule")
    assert (entry.value, entry.kind, entry.stratum) == ("Always ask", "anchor", "identity")

"""Metadata in exports, and what importers keep as metadata."""

import json
from datetime import UTC, datetime

import pytest

from eventstore import EventStore, InvalidInputError, Memory
from eventstore.tools.exporters import export_file
from eventstore.tools.importers import import_file
from support import values

RICH = {"topic": "travel", "at": datetime(2026, 1, 1, tzinfo=UTC), "raw": b"\xff", "odd": {"$float": "1"}}
WORK = {"topic": "work"}


def metadata_of(entries):
    return [entry.metadata for entry in entries]


@pytest.fixture
def load(store, tmp_path):
    def load(content, name="in.json", **options):
        (tmp_path / name).write_text(content if type(content) is str else json.dumps(content))
        return import_file(store, tmp_path / name, **options)

    return load


@pytest.mark.parametrize("history", [False, True])
def test_a_json_export_brings_metadata_back_with_and_without_overrides(store, memory, clock, tmp_path, history):
    memory.put("home", "Paris", metadata=WORK)
    clock.move(days=1)
    memory.put("home", "Oslo", valid_from="2025-06-01", metadata=RICH)
    memory.put("pet", "cat")
    clock.move(days=1)
    memory.put("pet", "dog", valid_from="2025-06-01")
    memory.put("seat", "aisle", metadata=WORK)
    memory.put("seat", "window", valid_from="2030-01-01", metadata=RICH)
    memory.add_message("Hi", metadata=RICH)
    export_file(memory, tmp_path / "out.json", history=history)
    with EventStore.in_memory(clock=clock) as empty:
        for target in (store, empty):
            assert [import_file(target, tmp_path / "out.json", "copy").added > 0 for _ in range(2)] == [True, False]
            found = Memory(target, "copy").entries()
            assert (values(found), metadata_of(found)) == (["Oslo", "Hi", "dog", "aisle"], [RICH, RICH, None, WORK])
            assert Memory(target, "copy").get("seat", valid_at="2030-06-01").metadata == RICH


def test_an_export_whose_only_metadata_is_a_messages_has_version_2(memory, tmp_path):
    memory.add_message("Hi", metadata=WORK)
    export_file(memory, tmp_path / "out.json")
    assert json.loads((tmp_path / "out.json").read_text())["version"] == 2


def test_a_later_export_carries_a_change_of_metadata_alone(store, memory, clock, tmp_path):
    for metadata in (WORK, RICH, {}):
        clock.move(minutes=1)
        memory.put("seat", "aisle", valid_from="2025-01-01", metadata=metadata)
        export_file(memory, tmp_path / "out.json")
        assert import_file(store, tmp_path / "out.json", "copy").added == 1
        assert Memory(store, "copy").get("seat").metadata == (metadata or None)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        ({"version": 1}, "has version 2, not 1"),
        ({"data": {"value": 1}}, "has version 1, not 2"),
        ({"data": {"value": 1, "metadata": "x"}}, "Expected `object`"),
        ({"data": {"value": 1, "metadata": WORK, "overrides": True}}, "cannot have None as valid_from"),
    ],
)
def test_a_history_record_that_the_library_could_not_have_written_is_refused(memory, load, tmp_path, edit, message):
    memory.put("seat", 1, metadata=WORK)
    export_file(memory, tmp_path / "out.json", history=True)
    header, record = json.loads((tmp_path / "out.json").read_text())
    with pytest.raises(InvalidInputError, match=message):
        load([header, record | edit], namespace="copy")


def test_readable_exports_show_metadata_and_trmm_lists_it_as_lost(memory, tmp_path):
    memory.put("seat", "aisle", metadata=WORK)
    memory.add_message("Hi", metadata={"channel": "<b>"})
    for name, channel in ("out.md", "&lt;b&gt;"), ("out.csv", "<b>"):
        export_file(memory, tmp_path / name)
        text = (tmp_path / name).read_text()
        assert ("topic: work" in text, f"channel: {channel}" in text) == (True, True)
    assert "Left out the metadata of 2 entries." in export_file(memory, tmp_path / "out.trmm").losses


def test_a_facts_metadata_and_other_columns_become_metadata(store, load):
    table = 'key,value,Source URL,Metadata\na,1,x.org,"{""n"": 5}"\nb,2,,\nc,3,,not JSON\n'
    assert load(table, "in.csv").notes == [
        "Kept these columns as metadata: source_url.",
        "The metadata of 1 record is not a JSON object. It is kept under the name 'metadata'.",
    ]
    load([{"key": "d", "value": 4, "userId": 7, "topic": "outer", "Metadata": WORK}])
    expected = [{"source_url": "x.org", "n": 5}, None, {"metadata": "not JSON"}, {"userId": 7} | WORK]
    assert metadata_of(Memory(store).entries()) == expected


@pytest.mark.parametrize("times", [{}, {"valid_from": "2025-01-01"}], ids=["undated", "dated"])
def test_importing_facts_again_updates_their_metadata_until_they_are_edited_here(store, load, times):
    def rows(**fields):
        return [{"key": "seat", "value": value} | times | fields for value in ("window", "aisle")]

    assert [load(rows(topic=topic)).added for topic in ("a", "a", "b", "b", "a")] == [2, 0, 1, 0, 1]
    assert (load(rows()).added, Memory(store).get("seat").metadata) == (0, {"topic": "a"})
    mine = Memory(store).put("seat", "aisle", metadata=WORK)
    assert (load(rows(topic="c")).added, Memory(store).get("seat")) == (0, mine)


def test_facts_that_were_imported_without_metadata_are_not_written_again(load):
    load([{"key": "seat", "value": "aisle"}])
    result = load([{"key": "seat", "value": "aisle", "metadata": WORK}])
    assert (result.added, result.already_present) == (0, 1)
    assert result.notes[0].startswith("Left out the metadata of 1 record that the namespace already has")


def test_a_row_without_metadata_keeps_the_entrys_and_of_repeated_rows_the_last_holds(store, load):
    Memory(store).put("a", 0, metadata=WORK)
    load([{"key": "a", "value": 1, "kind": "anchor"}, *({"key": "b", "value": 1, "n": n} for n in (1, 2, None))])
    assert metadata_of(Memory(store).history()) == [WORK, WORK, {"n": 2}]


def test_a_chats_metadata_is_kept_beside_its_messages(store, load):
    messages = [{"role": "user", "content": "Hi", "metadata": WORK}, {"role": "assistant", "content": "Hello"}]
    fields = {"title": "Plans", "metadata": {"topic": "all"}, "tools": [{}], "essay": "x" * 5000}
    assert load({"messages": messages} | fields).notes[0].endswith("of the conversations: essay, tools.")
    found = Memory(store).messages()
    assert metadata_of(found) == [{"title": "Plans", "topic": "work"}, {"title": "Plans", "topic": "all"}]
    assert (found[0].message, Memory(store).search("work")) == ({"role": "user", "content": "Hi"}, [])
    assert load({"messages": messages, "title": "Renamed"}).added == 0


def test_a_message_that_the_first_release_imported_with_its_metadata_inside_is_recognised(store, load):
    message = {"role": "user", "content": "Hi", "metadata": WORK}
    Memory(store).add_message(message, conversation="c1", idempotency_key=f"import:{'0' * 16}:1")
    result = load({"id": "c1", "messages": [message, {"role": "assistant", "content": "Hello"}]})
    assert (result.added, result.already_present) == (1, 1)


def test_mem0s_metadata_and_categories_can_be_filtered_by(store, load):
    load([{"id": "m1", "memory": "Runs", "metadata": WORK, "categories": ["sport"]}, {"id": "m2", "memory": "Reads"}])
    assert metadata_of(Memory(store).entries()) == [WORK | {"categories": ["sport"]}, None]
    assert values(Memory(store).entries(where={"categories": "sport"})) == ["Runs"]


def test_the_other_fields_of_a_graphs_records_become_metadata(store, load):
    entity = {"type": "entity", "name": "Ada", "entityType": "person", "observations": []}
    assert load([entity | {"version": 1}, entity | {"version": 2, "metadata": WORK}]).added == 1
    assert metadata_of(Memory(store).entries()) == [{"version": 1} | WORK]

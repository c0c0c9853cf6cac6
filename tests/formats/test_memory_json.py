import json
import math
import os

import pytest

from eventstore import Continuity, EventStore, InvalidInputError, Memory, StorageError
from eventstore.format.validate import canonical_bytes
from eventstore.tools.exporters import export_file
from eventstore.tools.importers import import_file
from support import START, cli, keys, values

FIELDS = "value kind stratum grade weight probe valid_from valid_until expires_at conversation message reason".split()  # noqa: SIM905
ODD = [b"\xff", math.nan, -math.inf, START, 2**64 - 1, 1.0, {"$base64": "x"}, {"$dict": {"$datetime": 1}}, "\x9b\u202e"]


def document(**fields):
    return {"format": "eventstore.memory", "version": 1, **fields}


def contents(entries):
    return [canonical_bytes([getattr(entry, field) for field in FIELDS]) for entry in entries]


@pytest.fixture
def file(tmp_path):
    return tmp_path / "memory.json"


@pytest.fixture
def rich(memory, clock):
    memory.configure(decay=0.1, stale_after_seconds=math.inf)
    for text in "aab":
        memory.add_message(text, conversation="c1")
    memory.maintain(lambda _: "Letters.")
    memory.put("name", "Åse", stratum="identity", kind="anchor", reason="said so")
    memory.put("odd", ODD, grade="guess", weight=2, valid_from="2020-01-01", valid_until="2030-01-01")
    memory.put("branch", None, probe="git")
    memory.put("goal", "book", stratum="working_task")
    memory.put("page", "/", stratum="navigation", ttl=math.inf)
    memory.add_message({"type": "function_call", "call_id": "1"}, timestamp="2021-01-01")
    clock.move(minutes=1)
    return memory


def test_an_export_is_readable_by_stratum(rich, file):
    export_file(rich, file)
    text = file.read_text()
    exported = json.loads(text)
    assert list(exported["strata"]) == ["identity", "preference", "learning", "working_task", "navigation"]
    assert exported["strata"]["identity"] == [
        {
            "key": "name",
            "value": "Åse",
            "kind": "anchor",
            "valid_from": "2026-03-01T12:00:00Z",
            "seq": 7,
            "reason": "said so",
        }
    ]
    assert ("Åse" in text, "\x9b" in text, file.stat().st_mode & 0o777) == (True, False, 0o600)


def test_it_imports_again_as_the_same_memory(rich, file, clock):
    assert export_file(rich, file).exported == 10
    other = EventStore.in_memory(clock=clock)
    Memory(other, "x").put("shifts", "the seqs")
    result, copy = import_file(other, file), Memory(other)
    assert (result.format, result.added, copy.settings()) == ("json", 10, rich.settings())
    for view in ("messages", "short_term", "long_term"):
        assert contents(getattr(copy, view)()) == contents(getattr(rich, view)())
    assert copy.context().text == rich.context().text
    assert copy.short_term()[0].sources == tuple(entry.seq for entry in copy.messages("c1"))
    head = other.head
    assert (import_file(other, file).already_present, other.head) == (10, head)


def test_importing_it_where_it_came_from_adds_only_what_was_edited_and_spares_newer_values(store, rich, file):
    export_file(rich, file)
    file.write_text(file.read_text().replace('"Åse"', '"Ada"'))
    rich.put("goal", "newer")
    result = import_file(store, file, "users/alice")
    assert (result.added, rich.get("name").value, rich.get("goal").value) == (1, "Ada", "newer")
    assert result.notes == ["Left out 1 entry that the namespace has changed or deleted since."]


def test_an_older_export_revives_nothing(store, rich, file):
    export_file(rich, file)
    rich.delete("name")
    rich.delete(rich.messages()[0].key)
    rich.complete_task()
    before = contents(rich.entries())
    assert (import_file(store, file, "users/alice").added, contents(rich.entries())) == (0, before)


def test_an_edited_expiry_or_summary_takes_the_place_of_the_original(store, rich, file):
    export_file(rich, file)
    file.write_text(file.read_text().replace('"2026-03-02T12:00:00Z"', "null").replace("Letters.", "Edited."))
    assert (import_file(store, file, "users/alice").added, rich.get("goal").expires_at) == (2, None)
    assert [entry.value for entry in rich.entries() if entry.kind == "summary"] == ["Edited."]


def test_a_file_without_times_sets_its_values_but_undoes_no_other_write(store, file):
    def load(value):
        said = [{"message": {"role": "user", "content": text}} for text in (f"{value}?", "yes")]
        file.write_text(json.dumps(document(strata={"learning": [{"key": "k", "value": value}]}, messages=said)))
        import_file(store, file)
        return Memory(store).get("k").value

    assert [load(value) for value in ("on", "off", "on")] == ["on", "off", "on"]
    Memory(store).put("k", "mine")
    assert (load("on"), values(Memory(store).messages())) == ("mine", ["on?", "yes", "off?", "yes"])


def test_a_later_export_adds_its_summary_with_the_messages_of_an_earlier_one(store, memory, file):
    memory.configure(decay=0.1)
    Memory(store, "copy").configure(decay=0.5)
    for step in [lambda: [memory.add_message(text) for text in "abc"], lambda: memory.maintain(lambda _: "abc")]:
        step()
        export_file(memory, file)
        assert "Left out the file's settings" in import_file(store, file, "copy").notes[0]
    assert values(Memory(store, "copy").short_term()) == ["abc"]


def test_an_export_says_what_it_leaves_out(rich, file, clock):
    rich.put("name", "Ada")
    Continuity(rich).snapshot()
    clock.move(days=1)
    assert export_file(rich, file).losses == [
        "Left out 1 entry that had expired.",
        "Left out 1 version: replaced, deleted, or not valid at this time.",
        "Left out the uses, decay and promotions.",
        "Left out the snapshots, which the continuity format holds.",
    ]
    assert export_file(rich.at(4), file).losses == []


@pytest.mark.parametrize(
    "save",
    [
        json.dumps,
        lambda each: "\ufeff\r\n" + json.dumps(each, indent=4, sort_keys=True).replace("\n", "\r\n") + "\r\n\r\n",
    ],
)
def test_one_written_by_hand_needs_only_keys_and_values(store, file, save):
    strata = {"identity": [{"key": "name", "value": "Ada"}], "navigation": [{"key": "page", "value": "/"}]}
    file.write_text(save(document(strata=strata)), newline="")
    import_file(store, file)
    assert (keys(Memory(store).tail("identity")), Memory(store).get("page").expires_at.hour) == (["name"], 13)


@pytest.mark.parametrize(
    ("fields", "problem"),
    [
        ({"version": 2}, "version 2"),
        ({"strata": {"tasks": [{"key": "k", "value": 1}]}}, "no stratum 'tasks'"),
        ({"strata": {"identity": [{"key": "k"}]}}, "missing required field `value`"),
        ({"strata": {"identity": [{"key": "k", "value": 1, "grad": "guess"}]}}, "unknown field `grad`"),
        ({"strata": {"identity": [{"key": "k", "value": 1, "kind": "x"}]}}, "Item 1 of identity: There is no kind"),
        ({"strata": {"identity": [{"key": "k", "value": {"$base64": "!"}}]}}, "not a valid $base64"),
        ({"strata": {"identity": [{"key": "k", "value": {"$datetime": "2020-01-01"}}]}}, "without a time zone"),
        ({"strata": {name: [{"key": "k", "value": 1}] for name in ("identity", "learning")}}, "key 'k' twice"),
        ({"messages": [{"message": {"role": "user"}, "timestamp": "noon"}]}, "Message 1: 'noon' is not a time"),
        (
            {
                "messages": [
                    {"message": {"a": 1}, "origin": {"format": "", "relevance": math.nan, "uses": 0, "timestamp": 0}}
                ]
            },
            "relevance",
        ),
        ({"settings": {"decay": 7}}, "decay must be"),
    ],
    ids=lambda case: case if type(case) is str else "",
)
def test_a_bad_document_is_refused_with_the_place_and_makes_no_store(path, file, fields, problem):
    file.write_text(json.dumps(document(**fields)))
    assert problem in cli("import", path, file, exit_code=1).stderr
    assert not path.exists()


def test_two_documents_in_one_file_are_refused(store, file):
    file.write_text(f"{json.dumps(document())}\n" * 2)
    with pytest.raises(InvalidInputError, match="more than one"):
        import_file(store, file)


def test_a_failed_export_leaves_the_earlier_file_whole(memory, file, monkeypatch):
    file.write_text("earlier")
    monkeypatch.setattr(os, "fsync", lambda descriptor: os.write(os.open("/dev/full", os.O_WRONLY), b"x"))
    with pytest.raises(StorageError, match="disk is full"):
        export_file(memory, file)
    assert (file.read_text(), list(file.parent.glob(".export*"))) == ("earlier", [])

import json
import random
from datetime import UTC, datetime
from itertools import permutations

import pytest

from eventstore import EventStore, InvalidInputError, Memory, check_health, revert
from eventstore.tools.exporters import export_file
from eventstore.tools.importers import import_file
from support import cli, keys, samples, values

BORN, UPDATED, DELETED = (f"2025-0{month}-10T08:00:00-07:00" for month in (1, 3, 5))
KEY = "mem0/m1"


def remembered(text, id="m1", user="kim", **fields):
    return {"id": id, "memory": text, "hash": "0", "created_at": BORN, "updated_at": None, "user_id": user} | fields


def change(event, text, time, id="m1"):
    return {"id": event, "memory_id": id, "new_memory": text, "event": event, "created_at": BORN, "updated_at": time}


GET_ALL = {"results": [remembered("Drinks coffee", updated_at=UPDATED, metadata={"uses": "daily"})]}
HISTORY = [change("ADD", "Drinks tea", None), change("UPDATE", "Drinks coffee", UPDATED)]
ENDED = [*HISTORY, change("DELETE", None, DELETED)]


def timeline(store):
    """Before the birth, after each change, and now."""
    days = ("2025-01-01", "2025-02-01", "2025-04-01", "2025-06-01", None)
    return [entry and entry.value for entry in (Memory(store).get(KEY, valid_at=day) for day in days)]


def standing(store):
    return [entry for entry in Memory(store).history(KEY) if not entry.reverted]


@pytest.fixture
def load(store, tmp_path):
    def load(document, **options):
        (tmp_path / "mem0.json").write_text(json.dumps(document, indent=1))
        return import_file(store, tmp_path / "mem0.json", **options)

    return load


@pytest.mark.parametrize("document", [GET_ALL, GET_ALL["results"], [GET_ALL]], ids=range(3))
def test_a_memory_keeps_its_time_user_and_metadata(store, load, document):
    assert (load(document).format, load(GET_ALL).added) == ("mem0", 0)
    [entry] = Memory(store).history()
    assert (entry.key, entry.value, entry.valid_from) == (KEY, "Drinks coffee", datetime(2025, 3, 10, 15, tzinfo=UTC))
    assert entry.origin == {"format": "mem0", "fields": {"user_id": "kim", "metadata": {"uses": "daily"}}}


@pytest.mark.parametrize("rows", [ENDED, ENDED[::-1], [ENDED]], ids=range(3))
def test_history_stays_history_and_a_deletion_holds_from_its_own_time(store, load, rows):
    assert (load(rows).added, load(rows).added) == (3, 0)
    history = Memory(store).history(KEY)
    assert (values(history), history[-1].deleted) == (["Drinks tea", "Drinks coffee", None], True)
    assert history[-1].reason == "deleted in mem0 at 2025-05-10T15:00:00Z"
    assert timeline(store) == [None, "Drinks tea", "Drinks coffee", None, None]


@pytest.mark.parametrize("files", [*permutations([GET_ALL, HISTORY]), [[GET_ALL, HISTORY]]], ids=range(3))
def test_get_all_and_history_give_one_result_in_either_order(store, load, files):
    assert sum(load(file).added for file in files) == sum(not entry.deleted for entry in Memory(store).history(KEY))
    assert timeline(store) == [None, "Drinks tea", "Drinks coffee", "Drinks coffee", "Drinks coffee"]
    assert sorted(values(standing(store))) == ["Drinks coffee", "Drinks tea"]
    [entry] = Memory(store).long_term()
    assert (entry, entry.origin["fields"]["metadata"]) == (Memory(store).get(KEY), {"uses": "daily"})
    head = store.head
    assert ([load(file).added for file in files], store.head) == ([0] * len(files), head)


@pytest.mark.parametrize("files", list(permutations([GET_ALL, HISTORY, ENDED])), ids=range(6))
def test_a_deletion_ends_what_was_imported_before_it_and_after(store, load, files):
    for file in files:
        load(file)
    assert timeline(store) == [None, "Drinks tea", "Drinks coffee", None, None]
    assert (values(standing(store)), Memory(store).long_term()) == (["Drinks tea", "Drinks coffee", None], [])


def test_a_memory_without_a_time_does_not_come_back_after_its_deletion(store, load):
    load(ENDED)
    assert (load([remembered("Drinks coffee", created_at=None)]).added, Memory(store).entries()) == (0, [])


def test_reverting_the_import_of_a_deletion_brings_the_memory_back_until_it_is_run_again(store, load):
    load(GET_ALL)
    for _ in range(2):
        run = load(ENDED).run
        assert timeline(store) == [None, "Drinks tea", "Drinks coffee", None, None]
        revert(store, runs=[run])
        assert timeline(store) == [None, None, "Drinks coffee", "Drinks coffee", "Drinks coffee"]
    assert check_health(store).ok


def test_what_was_changed_or_deleted_here_stays_so(store, load):
    load([*GET_ALL["results"], remembered("Has a cat", "m2")])
    Memory(store).put(KEY, "Drinks water")
    Memory(store).delete("mem0/m2")
    result = load([*ENDED, change("UPDATE", "Has two cats", UPDATED, "m2")])
    assert (values(Memory(store).entries()), timeline(store)[1]) == (["Drinks water"], "Drinks tea")
    assert result.notes == ["Left out 2 entries that the namespace has changed or deleted since."]


def test_old_rows_without_the_changes_time_keep_their_order_and_a_note_says_so(store, load):
    rows = [change("ADD", "a", None), change("UPDATE", "b", None), change("UPDATE", "a", None)]
    assert "no updated_at in 2 changes" in load(rows).notes[0]
    assert (values(standing(store)), Memory(store).get(KEY).seq) == (["a", "b", "a"], 3)
    assert load([change("DELETE", None, None) | {"created_at": None}, *rows]).added == 1
    assert timeline(store) == [None, "a", "a", "a", None]


def test_several_users_are_not_blended(store, load):
    mixed = {"results": [remembered("Kim's"), remembered("Lee's", "m2", "lee")]}
    with pytest.raises(InvalidInputError, match=r"2 users: kim, lee\. .*--user"):
        load(mixed, skip_bad=True)
    with pytest.raises(InvalidInputError, match="no memory of the user 'max', only of kim, lee"):
        load(mixed, user="max")
    history = [change("ADD", "Kim's", None), change("ADD", "Lee's", None, "m2"), change("UPDATE", "x", UPDATED, "m2")]
    assert "names no user" in load(history, dry_run=True).notes[0]
    assert [load(file, user="lee").added for file in (mixed, history)] == [1, 1]
    assert keys(Memory(store).history()) == ["mem0/m2"] * 2


@pytest.mark.parametrize("number", [19, 20, 21])
def test_exactly_twenty_memories_may_be_only_the_first(load, number):
    notes = load({"results": [remembered("x", str(id)) for id in range(number)]}).notes
    assert ["top_k" in note for note in notes] == [True] * (number == 20)


def test_a_memory_expires_after_its_last_day(store, load, clock):
    load([remembered("On holiday", expiration_date="2026-03-01")])
    assert Memory(store).get(KEY)
    clock.move(hours=12)
    assert Memory(store).get(KEY) is None


@pytest.mark.parametrize(
    ("record", "fault"),
    [
        (remembered(None), "Expected `str`, got `null` - at `\\$.memory`"),
        (remembered("x", created_at="May"), "'May' is not a time"),
        (change("MERGE", "x", None), "There is no event 'MERGE'"),
        (change("UPDATE", None, None), "The UPDATE has no 'new_memory'"),
    ],
    ids=range(4),
)
def test_a_bad_record_is_named_by_the_line_on_which_it_begins(store, load, record, fault):
    document = {"results": [remembered("fine", "m2"), record]}
    with pytest.raises(InvalidInputError, match=f"Line 11, item 2: {fault}"):
        load(document)
    assert (store.head.seq, load(document, skip_bad=True).added) == (0, 1)


def test_what_came_from_mem0_survives_an_export(store, load, tmp_path):
    load(GET_ALL)
    export_file(Memory(store), tmp_path / "out.json")
    import_file(store, tmp_path / "out.json", "copy")
    assert Memory(store, "copy").get(KEY).origin == Memory(store).get(KEY).origin


def test_files_that_mem0_wrote(path):
    for name in ("mem0_get_all.json", "mem0_history.json"):
        cli("import", path, samples("imports") / name, "--user", "alice")
    with EventStore(path) as store:
        first, second, deletion = (entry for entry in Memory(store).history() if not entry.reverted)
        assert (first.value[-5:], second.value[-4:], deletion.deleted) == ("Paris", "Oslo", True)
        assert Memory(store).get(first.key, valid_at=second.valid_from) == second
        assert Memory(store).get(first.key, valid_at=second.valid_until) is None


@pytest.mark.parametrize("seed", range(6))
def test_after_any_imports_and_reverts_a_file_says_what_it_would_have_by_itself(store, load, seed, clock):
    rng, runs = random.Random(seed), []
    for _ in range(6):
        clock.move(minutes=1)
        if runs and rng.random() < 0.5:
            revert(store, runs=[runs.pop()])
        else:
            runs.append(load(rng.choice([GET_ALL, HISTORY, HISTORY[:1], ENDED])).run)
    load(HISTORY)
    assert timeline(store)[:3] == [None, "Drinks tea", "Drinks coffee"]
    assert values(Memory(store).long_term()) == values(Memory(store).entries()) in ([], ["Drinks coffee"])
    load(ENDED)
    assert timeline(store) == [None, "Drinks tea", "Drinks coffee", None, None]

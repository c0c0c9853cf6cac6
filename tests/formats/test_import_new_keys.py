"""An import adds the versions of a new key without comparing them with a history. That must change nothing."""

import csv
import json
import random
from itertools import product

import pytest

from eventstore import EventStore, EventStoreError, Memory, NewEvent, check_health, erase_before, revert
from eventstore.log.append import is_draft_of
from eventstore.projections.entries.writer import DEFAULT_ATTRIBUTES, EntryWriter
from eventstore.store import log_of
from eventstore.tools.importers import import_file
from eventstore.tools.ingest import batching, keyed
from support import Clock

KEYS = [*"abcdefghij", "é" * 40, "é" * 40 + "2"]
COLUMNS = {
    "valid_from": ["", "2020-01-01", "2021-06-01T10:00:00+02:00", "2999-01-01"],
    "valid_until": ["", "", "", "2020-06-01", "2998-01-01"],
    "created_at": ["", "2020-01-01", "2022-01-01"],
    "kind": ["", "", "anchor", "context"],
    "stratum": ["", "", "preference", "working_task"],
    "source": ["", "mail", "call"],
}


def write_random_file(rng, path):
    columns = {"key": KEYS, "value": ["x", "y", "z" * 20_000]} | dict(
        rng.sample(list(COLUMNS.items()), rng.randint(0, 4))
    )
    rows = [{name: rng.choice(cells) for name, cells in columns.items()} for _ in range(rng.randint(1, 25))]
    with path.open("w", encoding="utf-8", newline="") as file:
        if rng.random() < 0.5:
            csv.writer(file).writerows([columns, *(row.values() for row in rows)])
        else:
            file.writelines(json.dumps(row) + "\n" for row in rows)
    return path


def run_random_steps(seed, folder):
    """Return what each import answered, and all the events at the end."""
    folder.mkdir()
    rng, clock, answers, runs = random.Random(seed), Clock(), [], []
    files = [write_random_file(rng, folder / f"facts-{number}") for number in range(3)]
    with EventStore(folder / "store", clock=clock) as store:
        for step in range(30):
            clock.move(seconds=1)
            namespace, key = rng.choice("mno"), rng.choice(KEYS)
            memory, stop_at = Memory(store, namespace), rng.choice([0, 0, 4, 8])
            try:
                match rng.choice(["import"] * 5 + ["put", "delete", "note", "revert", "erase", "retain"]):
                    case "import":
                        runs.append(f"run-{step}")
                        options = {"run": runs[-1], "progress": lambda done, _, at=stop_at: 1 / (done - at)}
                        answers.append(import_file(store, rng.choice(files), namespace, skip_bad=True, **options))
                    case "put":
                        memory.put(key, "x", metadata={"by": "hand"}, stratum="identity")
                    case "delete":
                        memory.delete(key)
                    case "note":
                        store.append([NewEvent(type="note", namespace=namespace, key=key)])
                    case "revert" if runs:
                        revert(store, runs=[rng.choice(runs)], run=f"run-{step}")
                    case "erase":
                        store.erase(namespace, key, purge=False, run=f"run-{step}")
                    case "retain":
                        erase_before(store, clock.now, purge=False, run=f"run-{step}")
            except (EventStoreError, ZeroDivisionError) as error:
                answers.append(type(error))
        assert check_health(store).ok
        view = log_of(store).view()
        events = [event for event in view.events(0, store.head.seq) if event.namespace in ("m", "n", "o")]
    fields = "seq time_us flags type version namespace key data run causes idempotency_key valid_from"
    return answers, [[getattr(event, name) for name in fields.split()] for event in events]


@pytest.mark.in_ram
@pytest.mark.parametrize("seed", range(12))
def test_new_keys_get_the_events_that_comparing_them_would_give(tmp_path, seed, monkeypatch):
    monkeypatch.setattr(batching, "BATCH_RECORDS", 4)
    monkeypatch.setattr(keyed, "MAX_KEYS_PER_TXN", 5)
    answers, events = run_random_steps(seed, tmp_path / "quick")
    assert any(getattr(answer, "added", 0) for answer in answers)
    monkeypatch.setattr(keyed, "find_new_keys", lambda *_: {})
    assert run_random_steps(seed, tmp_path / "compared") == (answers, events)


@pytest.mark.parametrize("value", ["mine", "theirs"])
def test_a_key_that_is_written_after_it_was_found_to_be_new_is_compared(store, tmp_path, monkeypatch, value):
    (file := tmp_path / "facts.csv").write_text(f"key,value\na,1\nb,2\nk,{value}\n")
    monkeypatch.setattr(batching, "BATCH_RECORDS", 2)
    memory = Memory(store)

    def write_once(done, total):
        if done == 2 and not memory.history("k"):
            memory.put("k", "mine", metadata={"by": "hand"})

    added = import_file(store, file, progress=write_once).added
    values = [(entry.value, entry.metadata) for entry in memory.history("k")]
    assert values == [(each, {"by": "hand"}) for each in dict.fromkeys(["mine", value])]
    assert added == 1 + len(values)


def test_a_view_with_a_batch_reads_what_the_log_holds_also_after_an_erasure(store):
    store.append([NewEvent(type="note", namespace="a")])
    batch = store.append([NewEvent(type="note", namespace=name, key="k") for name in ("a", "a/b", "c", "a")])
    store.append([NewEvent(type="note", namespace="a")])
    for _ in range(2):
        view = log_of(store).view()
        for after, until, below, reverse in product(range(7), range(7), (False, True), (False, True)):
            read, expected = (
                list(each.events_in("a", after, until, below=below, reverse=reverse))
                for each in (view.with_batch(batch), view)
            )
            assert read == expected
        store.erase("a", key="k", reason="asked to")


@pytest.mark.parametrize("column", [None, "valid_from", "created_at"])
def test_a_bare_value_is_stored_as_the_writer_would_draft_it(store, tmp_path, column):
    value, time = {"a": [1, 2.5, None, "é"]}, column and "2021-06-01T10:00:00+02:00"
    (file := tmp_path / "facts.jsonl").write_text(json.dumps({"key": "k", "value": value, column or "time": time}))
    import_file(store, file, "n", actor="me", run="r", reason="why")
    [event] = store.read()
    writer = EntryWriter("n", "me", "r", "why")
    put = writer.put("k", value, DEFAULT_ATTRIBUTES, valid_from=time, undated=column == "created_at")
    assert is_draft_of(put.draft, event)

"""An export with history imports again as the same events, and gives the same answers at every valid time."""

import json
import random
from datetime import timedelta

import pytest

from eventstore import (
    ConflictError,
    EventStore,
    InvalidInputError,
    Memory,
    NewEvent,
    check_health,
    erase_before,
    revert,
)
from eventstore.tools.exporters import export_file
from eventstore.tools.importers import import_file
from random_agents import act
from support import START, Clock, cli, values

KEYS = [f"k{number}" for number in range(9)]


@pytest.fixture
def file(tmp_path):
    return tmp_path / "history.json"


def lived(seed, clock):
    """A random agent's memory, with other namespaces' events between its own."""
    rng, store = random.Random(seed), EventStore.in_memory(clock=clock)
    memory = Memory(store, "agent", actor="ada", run="r1")
    for _ in range(150):
        act(rng, store, memory, clock)
        if rng.random() < 0.3:
            with memory.batch(reason="recalled") as batch:
                for key in rng.sample(KEYS, 2):
                    batch.put(key, rng.random(), valid_from=clock.now - timedelta(hours=rng.randint(0, 30)))
            Memory(store, "agent2").put("k0", "elsewhere")
            clock.move(minutes=30)
    return store, memory


def story(memory, *fields):
    """Each write with the places in the history of those that it cites."""
    history = memory.history()
    places = {entry.seq: place for place, entry in enumerate(history)}
    fields = "value", "deleted", "deleted_as", "reverted", "actor", "run", "reason", "conversation", *fields
    return [
        ([getattr(entry, field) for field in fields], [places[seq] for seq in entry.causes if seq in places])
        for entry in history
    ]


def answers(memory, valid_at=None):
    return [entry and entry.value for entry in (memory.get(key, valid_at=valid_at) for key in KEYS)]


def half_hours(end):
    return [START + timedelta(minutes=30 * step) for step in range(-70, (end - START) // timedelta(minutes=30) + 24)]


@pytest.mark.seeds(6)
def test_an_empty_store_gets_the_same_history_at_the_same_times(store, clock, file, seed):
    _, memory = lived(seed, clock)
    export_file(memory, file, history=True)
    assert import_file(store, file, "moved").notes == [
        "The events keep their own runs. The point before the import is seq 0."
    ]
    copy = Memory(store, "moved")
    assert story(copy, "time", "stated_from", "valid_until") == story(memory, "time", "stated_from", "valid_until")
    for view in ("entries", "short_term", "long_term", "messages"):
        assert values(getattr(copy, view)()) == values(getattr(memory, view)())
    for moment in half_hours(clock.now)[::5]:
        assert answers(copy, moment) == answers(memory, moment)
    assert (copy.context().text, import_file(store, file, "moved").added) == (memory.context().text, 0)


@pytest.mark.parametrize("seed", range(6))
def test_a_store_with_later_events_gets_the_same_answers_at_each_valid_time(clock, file, seed):
    store, memory = lived(seed, clock)
    clock.move(minutes=1)
    export_file(memory, file, history=True)
    assert "not empty" in import_file(store, file, "copy").notes[0]
    copy = Memory(store, "copy")
    assert (story(copy), values(copy.entries())) == (story(memory), values(memory.entries()))
    for moment in half_hours(clock.now):
        assert answers(copy, moment) == answers(memory, moment)
    assert (import_file(store, file, "copy").added, import_file(store, file, "agent").added) == (0, 0)


@pytest.mark.parametrize("is_empty", [True, False])
@pytest.mark.parametrize("seed", range(4))
def test_the_history_of_a_log_that_ran_ahead_counts_at_once(clock, file, seed, is_empty):
    ahead = Clock()
    ahead.move(days=3650 * (seed % 2))
    _, memory = lived(seed, ahead)
    memory.put("page", "/", ttl=60)
    export_file(memory, file, history=True)
    clock.move(hours=20)
    store = EventStore.in_memory(clock=clock)
    store.append([] if is_empty else [NewEvent(type="first", namespace="other")])
    assert "moved to just before now" in import_file(store, file).notes[-2]
    copy = Memory(store)
    assert story(copy) == story(memory)
    dated = {entry.key for entry in memory.history() if entry.stated_from or entry.valid_until or entry.expires_at}
    for key, here, there in zip(KEYS, answers(copy), answers(memory), strict=True):
        assert key in dated or here == there
    assert values(copy.messages()) == values(memory.messages())
    assert (store.point(store.head.seq).time, copy.get("page").value) == (clock.now, "/")
    clock.move(seconds=61)
    assert copy.get("page") is None


def test_the_copy_is_healthy_and_takes_later_puts_and_reverts_as_its_source_would(store, clock, file):
    memory = Memory(EventStore.in_memory(clock=clock))
    memory.put("home", "Paris", idempotency_key="first")
    memory.put("pet", "cat")
    memory.delete("pet")
    export_file(memory, file, history=True)
    clock.move(days=1)
    import_file(store, file)
    copy = Memory(store)
    assert copy.put("home", "Paris", idempotency_key="first").seq == 1
    copy.put("home", "Oslo", valid_from=START - timedelta(days=30))
    revert(store, seqs=[3])
    assert (values(copy.entries()), check_health(store).ok) == (["Oslo", "cat"], True)


def test_a_later_export_adds_the_rest_and_two_histories_are_not_merged(store, memory, clock, file):
    copy = Memory(store, "copy")
    for step in (lambda: memory.add_message("hi"), lambda: memory.delete(memory.messages()[0].key)):
        step()
        export_file(memory, file, history=True)
        assert (import_file(store, file, "copy").added, story(copy)) == (1, story(memory))
    assert copy.messages() == []
    copy.put("home", "mine")
    memory.put("home", "theirs")
    export_file(memory, file, history=True)
    head = store.head
    with pytest.raises(ConflictError, match="cannot be merged"):
        import_file(store, file, "copy")
    assert store.head == head


def test_what_retention_erased_does_not_come_back_over_later_values(store, memory, clock, file):
    for city in ("Paris", "Oslo"):
        memory.put("home", city)
        clock.move(days=100)
    export_file(memory, file, history=True)
    erase_before(store, clock.now - timedelta(days=1))
    result = import_file(store, file, "users/alice")
    assert (result.added, len(result.notes), values(memory.history())) == (0, 1, ["Oslo"])


def test_a_receipt_names_nothing_of_another_namespace(store, memory, file, clock):
    team = Memory(store, "secret-team")
    team.put("plan", "launch in May")
    memory.put("note", "ask", causes=[memory.record(team.search("launch"))])
    result = export_file(memory, file, history=True)
    assert ("secret-team" in file.read_text(), len(result.losses)) == (False, 1)
    other = EventStore.in_memory(clock=clock)
    import_file(other, file)
    assert [(event.causes, event.data.get("shown")) for event in other.read()] == [((), 0), ((1,), None)]


@pytest.mark.parametrize(
    ("number", "change", "problem"),
    [
        (1, {"data": {}}, "item 2: Its data is not valid for memory.put"),
        (1, {"data": {"value": 1, "kind": "x"}}, "no kind 'x'"),
        (1, {"data": {"value": 1, "valid_until": "2020-01-01"}}, "Expected `datetime`"),
        (1, {"key": "eventstore.settings"}, "cannot have the key"),
        (1, {"version": 3}, "Upgrade"),
        (1, {"causes": [5]}, "not an earlier event"),
        (1, {"time": "2040-01-01"}, "after that of the export"),
        (1, {"namespace": "a//b"}, "empty segment"),
        (2, {"seq": 1}, "out of order"),
        (3, {"same_batch": False}, "which its batch lacks"),
        (0, {"version": 3}, "version 3 of the export"),
    ],
    ids=lambda case: case if type(case) is str else "",
)
def test_a_bad_record_refuses_the_file_and_makes_no_store(path, file, clock, number, change, problem):
    memory = Memory(EventStore.in_memory(clock=clock))
    memory.put("home", "Paris")
    memory.put("home", "Oslo", valid_from="2020-01-01")
    export_file(memory, file, history=True)
    records = json.loads(file.read_text())
    records[number] |= change
    file.write_text(json.dumps(records, indent=1))
    assert (problem in cli("import", path, file, exit_code=1).stderr, path.exists()) == (True, False)


def test_a_file_that_was_cut_is_refused(path, file, memory):
    memory.put("home", "Paris")
    export_file(memory, file, history=True)
    file.write_text(file.read_text().removesuffix("]\n"))
    assert "not valid JSON" in cli("import", path, file, exit_code=1).stderr


def test_a_copy_of_a_copy_gives_the_same_answers_at_each_valid_time(clock, file):
    store, memory = lived(0, clock)
    for source, target in ("agent", "copy"), ("copy", "second"):
        clock.move(minutes=1)
        export_file(Memory(store, source), file, history=True)
        import_file(store, file, target)
    for moment in half_hours(clock.now):
        assert answers(Memory(store, "second"), moment) == answers(memory, moment)


@pytest.mark.parametrize("option", ["run", "reason"])
def test_an_option_that_the_events_would_ignore_is_refused(store, memory, file, tmp_path, option):
    memory.put("home", "Paris")
    export_file(memory, file, history=True)
    with pytest.raises(InvalidInputError, match="keep their own run and reason"):
        import_file(store, file, "copy", **{option: "mine"})
    assert "takes neither" in cli("import", tmp_path / "new.mem", file, f"--{option}", "mine", exit_code=1).stderr
    assert ((tmp_path / "new.mem").exists(), store.namespaces("copy")) == (False, [])
    assert import_file(store, file, "copy").run is None

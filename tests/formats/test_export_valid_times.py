"""An imported memory takes later puts as its source would, and keeps the versions that are yet to count."""

import json
import random
from datetime import timedelta

import pytest

from eventstore import EventStore, Memory
from eventstore.tools.exporters import export_file
from eventstore.tools.importers import import_file
from support import START

DAY = timedelta(days=1)
WRITTEN = (START - DAY).isoformat()


@pytest.fixture
def file(tmp_path):
    return tmp_path / "memory.json"


@pytest.fixture
def store(clock):
    return EventStore.in_memory(clock=clock)


@pytest.mark.parametrize("history", [False, True])
def test_a_back_dated_put_overrides_only_what_was_written_without_a_date(store, memory, clock, file, history):
    memory.put("undated", "Paris")
    memory.put("dated", "Paris", valid_from=START)
    for source, target in (memory.namespace, "copy"), ("copy", "second"):
        clock.move(days=1)
        export_file(Memory(store, source), file, history=history)
        import_file(store, file, target)
    for each in (memory, Memory(store, "copy"), Memory(store, "second")):
        for key in ("undated", "dated"):
            each.put(key, "Oslo", valid_from=START - 30 * DAY)
        assert (each.get("undated").value, each.get("dated").value) == ("Oslo", "Paris")


def document(**fields):
    item = {"key": "mem0/m", "value": "Paris", "valid_from": WRITTEN, **fields}
    return json.dumps({"format": "eventstore.memory", "version": 1, "strata": {"learning": [item]}})


@pytest.mark.parametrize(
    ("content", "winner"),
    [
        pytest.param(document(seq=1), "Oslo", id="exported by 0.1.0"),
        pytest.param(document(), "Paris", id="written by hand"),
        pytest.param(json.dumps([{"id": "m", "memory": "Paris", "created_at": WRITTEN}]), "Oslo", id="mem0"),
        pytest.param(f"key,value,updated_at\nmem0/m,Paris,{WRITTEN}\n", "Oslo", id="updated_at"),
        pytest.param(f"key,value,valid_from\nmem0/m,Paris,{WRITTEN}\n", "Paris", id="valid_from"),
    ],
)
def test_the_time_at_which_a_record_was_written_is_not_a_stated_date(store, memory, file, content, winner):
    file.write_text(content)
    import_file(store, file, memory.namespace)
    memory.put("mem0/m", "Oslo", valid_from=START - 30 * DAY)
    assert (import_file(store, file, memory.namespace).added, memory.get("mem0/m").value) == (0, winner)


@pytest.mark.parametrize("seed", range(8))
def test_the_copy_gives_the_same_answers_on_every_later_day(store, memory, clock, file, seed):
    rng, keys = random.Random(seed), "abcd"
    for number in range(30):
        key, start = rng.choice(keys), rng.choice([None, clock.now + rng.randint(-5, 9) * DAY])
        end = rng.choice([None, (start or clock.now) + rng.randint(1, 6) * DAY])
        if rng.random() < 0.1:
            memory.delete(key)
        else:
            memory.put(key, number, valid_from=start, valid_until=end, ttl=rng.choice([None, None, None, 2 * DAY]))
        clock.move(hours=5)
    exported = export_file(memory, file).exported
    assert [import_file(store, file, name).added for name in ("copy", "copy", memory.namespace)] == [exported, 0, 0]
    for _ in range(18):
        here, there = (
            [(entry := each.get(key)) and entry.value for key in keys] for each in (Memory(store, "copy"), memory)
        )
        assert here == there
        clock.move(days=1)


def test_every_format_has_a_scheduled_version_or_reports_it(memory, tmp_path):
    memory.put("home", "Paris")
    memory.put("home", "Berlin", valid_from=START + 5 * DAY)
    for name in ("a.md", "a.csv"):
        result = export_file(memory, tmp_path / name)
        text = (tmp_path / name).read_text()
        assert (result.exported, result.losses, "Berlin" in text, "not yet valid" in text) == (2, [], True, True)
    assert "1 scheduled version" in export_file(memory, tmp_path / "a.trmm").losses[-1]

import json
import math
from datetime import timedelta

import pytest

from eventstore import Beliefs, Continuity, InvalidInputError, Memory, NotAWriterError, ReadOnlyError, Settings
from eventstore.tools.importers import import_file

WRITES = {
    "put": lambda memory: memory.put("k", 2),
    "delete": lambda memory: memory.delete("k"),
    "add_message": lambda memory: memory.add_message("hi"),
    "touch": lambda memory: memory.touch("k"),
    "record": lambda memory: memory.record(memory.context()),
    "maintain": lambda memory: memory.maintain(),
    "complete_task": lambda memory: memory.complete_task(),
    "configure": lambda memory: memory.configure(writers=["helper"]),
    "confirm": lambda memory: Beliefs(memory).confirm("k", [1]),
    "refute": lambda memory: Beliefs(memory).refute("k", [1]),
    "observe": lambda memory: Beliefs(memory).observe("k", 2),
    "merge": lambda memory: Beliefs(memory).merge(["k", "l"], "m", 2),
    "snapshot": lambda memory: Continuity(memory).snapshot(),
    "handover": lambda memory: Continuity(memory).handover("notes"),
}


@pytest.fixture
def chief(store):
    chief = Memory(store, "team", actor="chief")
    chief.put("k", 1)
    chief.put("l", 1)
    chief.configure(writers=["chief"])
    return chief


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
def test_only_the_named_writers_may_write_and_anyone_may_read(store, chief, write):
    for actor, problem in (("helper", "'helper' is not among them"), (None, "names no actor")):
        with pytest.raises(NotAWriterError, match=f"only from 'chief', as event 3 has set. .*{problem}"):
            write(Memory(store, "team", actor=actor))
    assert (store.head.seq, Memory(store, "team").get("k").value) == (3, 1)
    write(chief)
    assert store.head.seq > 3


def test_a_batch_is_judged_by_the_writers_at_its_commit(store):
    batch = Memory(store, "team", actor="helper").batch().__enter__()
    batch.put("k", 1)
    Memory(store, "team").configure(writers=["chief"])
    with pytest.raises(NotAWriterError):
        batch.__exit__(None)


@pytest.mark.parametrize("dry_run", [False, True])
def test_an_import_is_a_write_too(store, chief, tmp_path, dry_run):
    (tmp_path / "chat").write_text(json.dumps({"role": "user", "content": "hi"}))
    with pytest.raises(NotAWriterError):
        import_file(store, tmp_path / "chat", "team", dry_run=dry_run)
    assert import_file(store, tmp_path / "chat", "team", actor="chief", dry_run=dry_run).added == 1


def test_writers_bind_one_namespace_until_they_are_lifted(store, chief):
    Memory(store, "team/scratch").put("k", 1)
    chief.configure(writers=None)
    assert Memory(store, "team").put("k", 2).value == 2
    assert (chief.at(2).settings().writers, chief.at(3).settings().writers) == (None, ("chief",))


def test_a_change_keeps_the_other_settings_and_no_change_appends_nothing(store, memory):
    assert memory.configure() == memory.configure(long_term_capacity=256) == memory.settings() == Settings()
    memory.configure(decay=0.5, stale_after_seconds=math.inf)
    expected = Settings(decay=0.5, stale_after_seconds=math.inf, handover_gap_seconds=60.0)
    assert memory.configure(handover_gap_seconds=timedelta(minutes=1)) == memory.configure(decay=0.5) == expected
    assert store.head.seq == 2


@pytest.mark.parametrize(
    "change",
    [
        {"capacity": 5},
        {"short_term_capacity": 0},
        {"long_term_capacity": 2.5},
        {"long_term_capacity": 100_001},
        {"decay": 1.5},
        {"fade_below": math.nan},
        {"navigation_ttl_seconds": None},
        {"writers": "chief"},
        {"writers": []},
    ],
    ids=str,
)
def test_a_bad_setting_is_refused_by_name(store, memory, change):
    with pytest.raises(InvalidInputError, match=next(iter(change))):
        memory.configure(**change)
    assert store.head.seq == 0


@pytest.mark.parametrize("name", ["confirm", "refute", "observe", "merge", "snapshot", "handover"])
def test_a_view_cannot_write_through_the_classes_over_it(chief, name):
    with pytest.raises(ReadOnlyError, match="view"):
        WRITES[name](chief.at(2))


def test_reserved_keys_are_refused_and_never_listed(memory):
    memory.configure(decay=0.5)
    assert memory.entries() == memory.history() == []
    assert memory.get("eventstore.settings") is None
    for write in (lambda key: memory.put(key, 1), memory.delete):
        with pytest.raises(InvalidInputError, match="reserved"):
            write("eventstore.settings")

"""One export with history moves a whole store, with its links, times and tags."""

import json
from datetime import timedelta

import pytest

from eventstore import ConflictError, EventStore, InvalidInputError, Memory, NewEvent, check_health, revert
from eventstore.tools.exporters import export_file
from eventstore.tools.importers import import_file
from support import START, Clock, cli

DAY = timedelta(days=1)


@pytest.fixture
def file(tmp_path):
    return tmp_path / "all.json"


@pytest.fixture
def old_clock():
    return Clock()


@pytest.fixture
def old(old_clock):
    return EventStore.in_memory(clock=old_clock)


def test_links_between_roots_times_and_tags_survive(old, old_clock, store, clock, file):
    Memory(old, "gone").put("k", 1)
    old.erase("gone")
    fact = Memory(old, "users/alice").put("illness", "flu")
    old.append([NewEvent(type="copy", namespace="team", data="flu", sources=[fact.seq])])
    team = Memory(old, "team")
    team.put("k", 1)
    team.record(Memory(old, "users/alice").search("flu"))
    old.tag("before")
    old_clock.move(days=3650)
    team.put("k", 2)
    old.tag("after")
    clock.move(days=1)

    result = export_file(old, file, history=True)
    assert (result.format, result.namespace, result.children) == ("json", None, ["team", "users/alice"])
    assert result.losses == ["Left out 2 records of erasures, repairs and health checks."]
    result = import_file(store, file)
    assert (result.added, result.namespace, store.namespaces()) == (7, None, old.namespaces())
    assert (import_file(store, file).added, import_file(old, file).added) == (0, 0)
    assert [Memory(store, "team").at(at).get("k").value for at in (START, "before", "after")] == [1, 1, 2]
    assert Memory(store, "users/alice").at(START).get("illness").value == "flu"
    [receipt] = store.read(type="memory.receipt")
    assert (receipt.data["namespace"], receipt.causes) == ("users/alice", (1,))
    assert (check_health(store).ok, check_health(store).time_ahead) == (True, None)
    store.erase("users/alice")
    assert list(store.read(type="copy")) == []


@pytest.mark.parametrize("is_empty", [True, False])
@pytest.mark.parametrize("written_ahead", [False, True])
def test_stated_dates_do_not_move_and_ttls_count_from_their_put(
    old, old_clock, store, clock, file, is_empty, written_ahead
):
    memory = Memory(old, "u")
    memory.put("price", 10)
    old_clock.move(days=3650 * written_ahead)
    memory.put("contract", "active", valid_from=START, valid_until=START + 365 * DAY)
    memory.put("offer", "soon", valid_from=START + 30 * DAY)
    memory.put("token", "t", ttl=7 * DAY)
    old_clock.move(days=0 if written_ahead else 3650)
    memory.put("x", 1)
    clock.move(days=1)
    store.append([] if is_empty else [NewEvent(type="first", namespace="other")])
    export_file(old, file, history=True)
    import_file(store, file)
    copy = Memory(store, "u")
    assert (copy.get("contract").valid_until, copy.get("offer")) == (START + 365 * DAY, None)
    assert copy.get("offer", valid_at=START + 30 * DAY).value == "soon"
    assert copy.get("token").expires_at == START + (7 + written_ahead) * DAY


@pytest.mark.parametrize("history", [False, True])
def test_what_a_revert_restored_on_the_wrong_clock_counts_at_once(old, old_clock, store, file, history):
    memory = Memory(old, "u")
    old_clock.move(days=3650)
    memory.put("token", "good", ttl=7 * DAY)
    old_clock.move(seconds=1)
    bad = memory.put("token", "bad")
    old_clock.move(seconds=1)
    revert(old, seqs=[bad.seq])
    memory.put("offer", "soon", valid_from=START + 30 * DAY)
    export_file(memory, file, history=history)
    import_file(store, file, "u")
    token = Memory(store, "u").get("token")
    assert (token.value, round((token.expires_at - START) / DAY)) == ("good", 7)
    assert Memory(store, "u").get("offer") is None


def test_a_tag_that_is_taken_refuses_the_import(old, store, file):
    Memory(old, "u").put("k", 1)
    old.tag("v1")
    store.tag("v1")
    export_file(old, file, history=True)
    with pytest.raises(ConflictError, match="tags never move"):
        import_file(store, file)
    assert store.namespaces() == []


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        ({"namespace": ".log", "type": "x"}, "is reserved"),
        ({"namespace": "u"}, "is reserved"),
        ({"data": {"seq": 1}}, "missing required field `time`"),
        ({"key": "12"}, "looks like a number"),
    ],
)
def test_a_bad_tag_refuses_the_file(old, store, file, change, problem):
    old.tag("v1")
    export_file(old, file, history=True)
    header, tag = json.loads(file.read_text())
    file.write_text(json.dumps([header, tag | change]))
    with pytest.raises(InvalidInputError, match=problem):
        import_file(store, file)


def test_the_commands_move_a_store_in_two_steps(path, file):
    with EventStore(path) as store:
        for namespace in ("a", "b/c"):
            Memory(store, namespace).put("k", namespace)
    new = path.with_name("new.mem")
    assert cli("export", path, file, "--all").stdout == f"Wrote 2 records of 2 namespaces to {file}, as json.\n"
    assert "Leave out --namespace" in cli("export", path, file, "--all", "-n", "a", exit_code=2).stderr
    assert "takes no namespace" in cli("import", new, file, "-n", "a", exit_code=1).stderr
    assert cli("import", new, file).stdout.startswith("Added 2 events to the store.\n")
    assert cli("get", new, "k", "-n", "b/c").stdout == "b/c\n"

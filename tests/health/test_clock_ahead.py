"""A clock that is ahead: its writes are refused where that can be told, and health explains a log that it has moved."""

import time
from datetime import UTC, datetime, timedelta

import pytest

from eventstore import EventStore, Memory, StorageError, check_health, promote, repair
from support import SECRET, cli, cli_json, note
from viewing import showing

pytestmark = pytest.mark.in_ram


def shift_clock(monkeypatch, **delta):
    """Move this process's clock, and not the machine's."""
    true_time_ns = time.time_ns
    monkeypatch.setattr(time, "time_ns", lambda: true_time_ns() + int(timedelta(**delta).total_seconds()) * 10**9)


def opened_ahead(path, **delta):
    return EventStore(path, clock=lambda: datetime.now(UTC) + timedelta(**delta))


@pytest.fixture
def jumped(path):
    """Event 2 was written ten years ahead, and event 3 with the right clock."""
    with EventStore(path) as store, opened_ahead(path, days=3653) as wrong:
        Memory(store).put("home", "Paris")
        Memory(wrong).put("home", "Oslo")
        Memory(store).put("drink", "tea")
    return path


@pytest.mark.parametrize("delta", [{"minutes": 2}, {"days": 3653}])
def test_every_write_of_a_process_whose_clock_is_ahead_is_refused(path, tmp_path, monkeypatch, delta):
    with EventStore(path) as store, EventStore(tmp_path / "empty") as empty:
        Memory(store).put("home", "Paris")
        with monkeypatch.context() as patch:
            shift_clock(patch, **delta)
            for write in (
                lambda: empty.append([note()]),
                lambda: Memory(store).put("home", "Oslo"),
                lambda: store.tag("later"),
                lambda: store.erase("default"),
                lambda: store.seal(SECRET),
                lambda: repair(path),
            ):
                with pytest.raises(StorageError, match="the file system's says"):
                    write()
            assert Memory(store).get("home").value == "Paris"
        assert (Memory(store).put("home", "Bonn").seq, check_health(store).warnings) == (2, [])


def test_a_store_that_was_idle_for_years_and_one_in_memory_take_writes(path, monkeypatch):
    with opened_ahead(path, days=-3653) as store:
        store.append([note()])
    with EventStore(path) as store:
        assert store.append([note()])[0].seq == 2
    shift_clock(monkeypatch, days=3653)
    assert EventStore.in_memory().append([note()])[0].seq == 1


def test_health_names_the_event_that_moved_the_time_and_does_not_fail(jumped):
    report = check_health(jumped)
    ahead, [warning] = report.time_ahead, report.warnings
    assert (report.state, ahead.seq) == ("healthy", 2)
    assert [round(seconds / 86_400) for seconds in (ahead.jump_seconds, ahead.ahead_seconds)] == [3653, 3653]
    assert all(part in warning for part in ("event 2 moved it forward by 10.0 years", "no TTL runs out", "--at 1`"))
    assert warning in cli("verify", jumped).stdout
    assert cli_json("health", jumped)[0]["time_ahead"]["seq"] == 2
    with showing(jumped) as viewer:
        text = viewer.health().html
    assert ("Time is ahead" in text, "event 2 moved it forward" in text) == (True, True)


def test_in_a_fork_from_before_the_jump_ttls_run_out_again(jumped, tmp_path):
    new = tmp_path / "new.mem"
    cli("fork", jumped, new, "--at", 1)
    with EventStore(new) as store:
        memory = Memory(store)
        memory.put("code", 1234, ttl=timedelta(milliseconds=1))
        time.sleep(0.002)
        assert {entry.key: entry.value for entry in memory.entries()} == {"home": "Paris"}
        assert check_health(store).time_ahead is None


def test_a_log_that_is_ahead_can_be_repaired_sealed_and_promoted(jumped, tmp_path):
    assert repair(jumped).was_sound
    with EventStore(jumped) as store:
        store.seal(SECRET)
        store.backup(tmp_path / "copy")
    assert promote(tmp_path / "copy", secret=SECRET).was_sound


def test_a_handle_is_checked_by_its_own_clock(store, clock):
    clock.move(days=36_500)
    store.append([note()])
    assert check_health(store).time_ahead is None
    clock.move(minutes=-5)
    report = check_health(store)
    assert (report.time_ahead.seq, report.time_ahead.jump_seconds, report.time_ahead.ahead_seconds) == (1, None, 300)
    assert report.warnings[0].endswith("and wait.")

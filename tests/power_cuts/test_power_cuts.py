"""A few seeded trials of what `make faults` runs in full, and the cases in which it has found faults."""

import random

import lmdb
import pytest

from benchmarks.power_cuts.checks import find_problems
from benchmarks.power_cuts.crash_states import CrashState, plain_states
from benchmarks.power_cuts.recorder import KILL, Fault
from benchmarks.power_cuts.runs import Run
from benchmarks.power_cuts.trials import cut_power, fail_call, faults_at_syncs, list_faults, take_out_syncs
from eventstore import EventStore, StorageError


@pytest.mark.parametrize(
    "name", ["create", "threads", "map growth", "erase", "later backups", "repair", "new secret", "witness"]
)
def test_random_power_cuts_break_no_promise(name):
    outcome = cut_power(name, 5, seed=0, plain=False)
    assert outcome.problems == []
    assert len(outcome.states) >= 2


def test_a_state_that_is_drawn_twice_counts_once():
    first, second = (cut_power("append", 2, seed).states for seed in (0, 1))
    assert len(first | second) == 2


def test_the_map_grows_in_its_scenario():
    maps = [call.number(1) for call, path in Run("map growth").disk.touched if call.name == "mmap" and "data" in path]
    assert len(set(maps)) > 1


@pytest.mark.parametrize("name", ["new witness, many erasures", "discard damaged files"])
def test_no_crash_point_breaks_a_promise(name):
    assert [problem for _, problem in find_problems(list(plain_states(Run(name).disk)))] == []


def test_a_backup_that_is_cut_off_while_it_takes_a_new_secret_verifies():
    disk = Run("new secret").disk
    commits = [change.made for change in disk.changes if change.description.startswith("write 64 at 0 of backups")]
    assert commits
    assert list(find_problems([CrashState(disk, moment) for moment in commits])) == []


@pytest.mark.parametrize("name", ["append", "witness"])
def test_a_failed_call_is_reported_or_harmless(name):
    outcomes = [fail_call(name, fault) for fault in random.Random(0).sample(list_faults(name), 2)]
    assert [problem for outcome in outcomes for problem in outcome.problems] == []
    assert sum(outcome.results["not reached"] for outcome in outcomes) == 0


@pytest.mark.parametrize(
    ("name", "place", "position", "effect"),
    [
        ("create", "_make_folder", -1, KILL),
        ("create", "_create, folder", -1, KILL),
        ("erase", "replace_manifest, folder", 0, "EIO"),
        ("erase", "drop_stale_volumes, folder", -1, "EIO"),
        ("repair with a loss", "_rewrite, file", 0, "EIO"),
        ("promote with a witness", "_rewrite, folder", 0, KILL),
        ("witness", "update, file", -1, KILL),
    ],
)
def test_what_is_acknowledged_after_a_sync_that_did_not_happen_is_durable(name, place, position, effect):
    outcome = fail_call(name, faults_at_syncs(name, effect, place)[position])
    assert (outcome.problems, dict(outcome.results)) == ([], {"refused": 1})


@pytest.mark.parametrize("option", ["sync", "metasync"])
def test_the_harness_fails_if_lmdb_is_opened_without_a_sync(monkeypatch, option):
    real_open = lmdb.open
    monkeypatch.setattr(lmdb, "open", lambda *args, **options: real_open(*args, **options | {option: False}))
    problem = next(find_problems(list(plain_states(Run("append").disk))))[1]
    assert "was acknowledged" in problem or "IntegrityError" in problem or "ended the process" in problem


@pytest.mark.parametrize(
    ("name", "places", "failed_sync"),
    [
        ("append", ["LMDB: fdatasync", "LMDB: O_DSYNC"], None),
        ("export and restore", ["atomic_write.py", "create.py", "create_volume"], None),
        ("erase", ["switch", "replace_manifest, file", "volumes.py"], None),
        ("promote", ["replace_manifest, folder"], None),
        ("repair of deleted files", ["_rewrite"], None),
        ("repair", ["keep"], None),
        ("discard damaged files", ["discard_damaged"], None),
        ("new witness, many erasures", ["witness.py"], None),
        ("create", ["_open_volume"], "_create, folder"),
        ("promote", ["_finish_earlier_repair"], "replace_manifest, folder"),
        ("erase", ["backend.py drop_stale_volumes"], "drop_stale_volumes"),
        ("witness", ["_write_again"], "update, file"),
    ],
)
def test_the_harness_fails_if_a_sync_is_taken_out(name, places, failed_sync):
    fault = faults_at_syncs(name, "EIO", failed_sync)[-1] if failed_sync else None
    problems = take_out_syncs(name, fault, lambda place: any(each in place for each in places))
    assert [each for each in places if not any(each in place for place in problems)] == []
    assert [place for place, problem in problems.items() if problem is None] == []


def test_a_backup_folder_that_cannot_be_examined_gets_one_of_our_errors(path, tmp_path):
    (tmp_path / "copy").mkdir()
    (tmp_path / "copy/store.json").symlink_to("store.json")
    with EventStore(path) as store, pytest.raises(StorageError, match="open the backup"):
        store.backup(tmp_path / "copy")


def test_an_erasure_survives_a_failure_to_release_the_cache_lock():
    calls = [call for call, path in Run("erase").disk.touched if "LOCK_UN" in call.text and path.endswith("volume-1")]
    outcome = fail_call("erase", Fault("flock", calls[0].ordinal, "EIO"))
    assert (outcome.problems, dict(outcome.results)) == ([], {"succeeded": 1})

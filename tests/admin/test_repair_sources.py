"""Which backups a repair believes: never one with another history, and always one that has a lost event."""

import shutil

import pytest

from eventstore import ConflictError, EventStore, Memory, check_health, repair
from support import SECRET, data_file, destroy

pytestmark = pytest.mark.in_ram


def put(path, values, backup=None, **options):
    with EventStore(path, **options) as store:
        for value in values:
            Memory(store).put(value, value)
        if backup:
            store.backup(backup)


def stored(path, **options):
    with EventStore(path, readonly=True, **options) as store:
        return "".join(event.data["value"] for event in store.read(type="memory.put"))


@pytest.mark.parametrize("secret", [None, SECRET])
@pytest.mark.parametrize("was_accepted", [False, True])
def test_a_backup_with_another_history_cannot_replace_sound_events_before_a_gap(path, tmp_path, secret, was_accepted):
    twin, backup = tmp_path / "twin.mem", tmp_path / "copy.mem"
    put(path, "a", secret=secret)
    shutil.copytree(path, twin)
    put(twin, "XYZ", backup, secret=secret)
    put(path, "bcdefg", secret=secret)
    destroy(path, 4, 5)
    if was_accepted:
        repair(path, accept_loss=True, secret=secret)
    with pytest.raises(ConflictError, match=r"diverged.*event 3"):
        repair(path, backup, accept_loss=True, secret=secret)
    repair(path, accept_loss=True, secret=secret)
    assert stored(path, secret=secret) == "abcfg"


@pytest.mark.parametrize("secret", [None, SECRET])
def test_a_backup_from_before_a_new_id_restores_the_start_of_a_gap(path, tmp_path, secret):
    put(path, "abcd", backup := tmp_path / "copy.mem", secret=secret)
    put(path, "efg", secret=secret)
    destroy(path, 3, 4, 5, 6)
    assert repair(path, accept_loss=True, secret=secret).new_log_id
    assert repair(path, backup, secret=secret).restored == [(3, 4)]
    report = check_health(path, secret=secret)
    assert (stored(path, secret=secret), report.faults, report.lost) == ("abcdg", [], 2)


@pytest.mark.parametrize("secret", [None, SECRET])
def test_a_backup_from_before_a_new_id_does_not_bring_back_what_was_erased(path, tmp_path, secret):
    put(path, "abcdefg", backup := tmp_path / "copy.mem", secret=secret)
    destroy(path, 3, 4)
    repair(path, accept_loss=True, secret=secret)
    with EventStore(path, secret=secret) as store:
        store.erase("default", "a")
    destroy(path, 1, 6)
    repair(path, backup, secret=secret)
    assert stored(path, secret=secret) == "befg"


def roll_back(postgres, log_name, seq):
    postgres.sql(f"DELETE FROM {postgres.table(log_name)} WHERE seq > {seq}")
    postgres.sql("UPDATE eventstore.logs SET head = %s WHERE name = %s", seq, log_name)


@pytest.mark.parametrize("who_saw", ["replica", "damaged replica", "witness"])
def test_postgres_takes_no_history_from_a_backup_that_differs_from_what_was_seen(
    postgres, log_name, url, tmp_path, who_saw
):
    backup, replica, witness = tmp_path / "copy.mem", tmp_path / "replica.mem", tmp_path / "witness"
    put(url, "abXYZ", backup, replica=tmp_path / "other.mem")
    roll_back(postgres, log_name, 2)
    put(url, "cd", replica=replica, witness=witness)
    roll_back(postgres, log_name, 2)
    if who_saw == "damaged replica":
        destroy(replica, 1)
    elif who_saw == "witness":
        shutil.rmtree(replica)
    with pytest.raises(ConflictError, match="diverged"):
        repair(f"{url}&replica={replica}", backup, witness=witness if who_saw == "witness" else None)
    assert stored(url, replica=tmp_path / "new.mem") == "ab"


def test_postgres_refuses_another_logs_backup_even_if_it_needs_none(url, tmp_path):
    put(url, "abc")
    put(tmp_path / "other.mem", "x", backup := tmp_path / "copy.mem")
    with pytest.raises(ConflictError, match="another log"):
        repair(url, backup)


@pytest.mark.parametrize("damage", [lambda replica: data_file(replica).unlink(), shutil.rmtree])
def test_a_backup_repairs_postgres_whatever_is_left_of_the_replica(postgres, log_name, url, tmp_path, damage):
    here = f"{url}&replica={(replica := tmp_path / 'replica.mem')}"
    put(here, "abc", backup := tmp_path / "copy.mem")
    postgres.sql(f"UPDATE {postgres.table(log_name)} SET record = record || 'x' WHERE seq = 1")
    damage(replica)
    assert repair(here, backup).restored == [(1, 1)]
    assert stored(here) == "abc"

"""The advice on damage: whoever has a good backup, and does what is printed, loses nothing."""

import os
import re
import shlex

import pytest

from eventstore import ConflictError, EventStore, IntegrityError, Memory, check_health, repair
from support import SECRET, cli, data_file, destroy

pytestmark = pytest.mark.in_ram

VALUES = [f"value {number}" for number in range(1, 9)]


def written(path, backup, **options):
    with EventStore(path, **options) as store:
        for number, value in enumerate(VALUES):
            Memory(store).put(f"k{number}", value)
        store.backup(backup)
    return path


def stored(path, **options):
    with EventStore(path, readonly=True, **options) as store:
        return [event.data["value"] for event in store.read(type="memory.put")]


def follow(text, path, backup):
    """Run the first command that a text names."""
    before, command = re.search(r"(.*?)`eventstore ([^`]*)`", text, re.DOTALL).groups()
    assert "accept" not in before.replace("was accepted", "")
    return cli(*({"STORE": path, "BACKUP": backup}.get(word, word) for word in shlex.split(command)))


@pytest.fixture
def backup(tmp_path):
    return tmp_path / "copy.mem"


@pytest.mark.parametrize(
    ("command", "exit_code"),
    [(["verify"], 1), (["health"], 1), (["log"], 1), (["get", "k3"], 1), (["repair"], 1), (["repair", "--dry-run"], 0)],
)
def test_following_any_commands_advice_restores_an_edited_value(path, backup, command, exit_code):
    destroy(written(path, backup), 4)
    follow(cli(command[0], path, *command[1:], exit_code=exit_code).output, path, backup)
    assert stored(path) == VALUES


@pytest.mark.parametrize(
    "damage",
    [
        lambda path: os.truncate(data_file(path), 5000),
        lambda path: data_file(path).unlink(),
        lambda path: (path / "store.json").write_text("{"),
        lambda path: (path / "store.json").unlink(),
    ],
)
def test_following_the_error_of_a_store_that_does_not_open_restores_it(path, backup, damage):
    damage(written(path, backup))
    with pytest.raises(IntegrityError) as error:
        EventStore(path)
    assert "--from" not in error.value.problem
    follow(str(error.value), path, backup)
    assert stored(path) == VALUES


def test_a_check_gives_its_advice_once_and_the_last_resort_comes_with_its_cost(path, backup):
    destroy(written(path, backup), 2, 4, 6)
    assert cli("verify", path, exit_code=1).stdout.count("--from BACKUP") == 1
    for text in (
        cli("repair", path, "--dry-run").stdout,
        cli("repair", "--help").stdout,
        cli("promote", "--help").stdout,
    ):
        assert re.search("--from.*last resort.*deleted value may come back", " ".join(text.split()))


@pytest.mark.parametrize("secret", [None, SECRET])
@pytest.mark.parametrize("doomed", [[4], [3, 4, 5], [7, 8]])
def test_an_accepted_loss_is_restored_from_a_backup_that_turns_up_later(path, backup, doomed, secret, monkeypatch):
    if secret:
        monkeypatch.setenv("EVENTSTORE_SECRET", secret)
    destroy(written(path, backup, secret=secret), *doomed)
    told = cli("repair", path, "--accept-loss").stdout
    assert ("new id" in told) == (len(doomed) > 1)
    with EventStore(path, secret=secret) as store:
        Memory(store).put("later", "kept")
    follow(told, path, backup)
    assert (stored(path, secret=secret), check_health(path, secret=secret).state) == ([*VALUES, "kept"], "repaired")


def test_health_and_repair_still_point_to_a_backup_after_a_loss_and_an_erasure_warns(path, backup):
    destroy(written(path, backup), 4)
    repair(path, accept_loss=True)
    for told in (
        cli("verify", path, exit_code=1),
        cli("repair", path),
        cli("erase", path, "--key", "k0", "-n", "default", "--dry-run"),
    ):
        assert re.search("--from BACKUP.*before you erase", told.output)
    with EventStore(path) as store:
        store.erase("default", "k0")
    assert "an erasure since has made the loss final" in cli("repair", path, "--from", backup).stdout


def test_an_event_that_the_log_went_on_without_stays_lost_and_the_others_come_back(path, backup, tmp_path):
    destroy(written(path, backup), 3, 8)
    (path / "head").unlink()
    assert repair(path, accept_loss=True).new_log_id
    assert repair(path, backup).restored == [(3, 3)]
    report = check_health(path)
    assert (stored(path), report.faults, report.lost) == (VALUES[:-1], [], 1)
    written(tmp_path / "other.mem", tmp_path / "other-copy.mem")
    with pytest.raises(ConflictError, match="another log"):
        repair(path, tmp_path / "other-copy.mem")


def damage_row(postgres, log_name, seq):
    postgres.sql(f"UPDATE {postgres.table(log_name)} SET record = record || 'x' WHERE seq = {seq}")


@pytest.mark.parametrize("secret", [None, SECRET])
def test_following_the_advice_on_postgres_keeps_later_events_and_erasures_with_no_replica(
    postgres, log_name, url, backup, tmp_path, temporary, monkeypatch, secret
):
    if secret:
        monkeypatch.setenv("EVENTSTORE_SECRET", secret)
    written(url, backup, replica=tmp_path / "gone.mem", secret=secret)
    with EventStore(url, replica=tmp_path / "gone.mem", secret=secret) as store:
        Memory(store).put("later", "kept")
        store.erase("default", "k0")
    for seq in 1, 4:
        damage_row(postgres, log_name, seq)
    for command in "log", "verify", "repair":
        told = cli(command, url, exit_code=1).output
        assert re.search("--from BACKUP.*last resort.*loses", told)
    assert repair(url, backup, dry_run=True, secret=secret).restored == [(1, 1), (4, 4)]
    follow(told, url, backup)
    assert stored(url, replica=tmp_path / "new.mem", secret=secret) == [*VALUES[1:], "kept"]
    assert (check_health(url, secret=secret).state, list(temporary.iterdir())) == ("repaired", [])
    assert stored(backup, secret=secret) == VALUES


def test_a_backup_repairs_postgres_and_its_replica_but_never_cuts_the_log_short(
    postgres, log_name, url, backup, tmp_path
):
    here = f"{url}&replica={(replica := tmp_path / 'replica.mem')}"
    with EventStore(written(here, backup)) as store:
        Memory(store).put("later", "kept")
    damage_row(postgres, log_name, 4)
    destroy(replica, 4)
    follow(cli("verify", here, exit_code=1).output, here, backup)
    assert stored(here) == [*VALUES, "kept"]
    postgres.sql(f"DELETE FROM {postgres.table(log_name)} WHERE seq > 5")
    postgres.sql("UPDATE eventstore.logs SET head = 5 WHERE name = %s", log_name)
    destroy(replica, 2)
    with pytest.raises(IntegrityError, match="had reached event 11, but the database and the backup end at 8"):
        repair(here, backup)
    with pytest.raises(ConflictError, match="another log"):
        repair(here, written(tmp_path / "other.mem", tmp_path / "other-copy.mem"))


def test_a_backup_does_not_give_postgres_a_lost_event_after_an_erasure(postgres, log_name, url, path, backup):
    destroy(written(path, backup), 4)
    repair(path, accept_loss=True)
    with EventStore(path) as store:
        store.erase("default", "k0")
        store.backup(url)
    cli("promote", url)
    damage_row(postgres, log_name, 2)
    with pytest.raises(ConflictError, match="still has event 4"):
        repair(url, backup)

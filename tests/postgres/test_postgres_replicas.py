"""Which uses of a shared log keep a replica on the host, and which leave nothing behind."""

import signal

import pytest

from eventstore import EventStore, IntegrityError, Memory, check_health, promote, repair
from eventstore.tools.importers import import_archive
from support import COMMAND, PATIENCE_SECONDS, cli, files_holding, python_command, run_command, running, wait_until
from viewing import viewing

NEEDLE = "a-private-needle"


@pytest.fixture
def left(host, tmp_path, temporary):
    """Write to the log from another host. `left()` lists the replicas and temporary files of this one."""
    Memory(host("elsewhere")).put("pin", NEEDLE)
    return lambda: [*temporary.iterdir(), *tmp_path.glob("state/eventstore/replicas/*")]


def test_one_off_calls_of_the_library_leave_nothing(url, left, path, tmp_path):
    handler = signal.getsignal(signal.SIGTERM)
    assert (check_health(url).total, repair(url).was_sound) == (1, True)
    with EventStore(path) as store:
        Memory(store).put("pin", NEEDLE)
        assert [store.backup(f"{url}-2").copied for _ in range(2)] == [1, 0]
    promote(f"{url}-2")
    cli("export", url, tmp_path / "all.jsonl", "--format", "archive")
    assert import_archive(f"{url}-3", tmp_path / "all.jsonl").seq == 1
    assert (left(), signal.getsignal(signal.SIGTERM)) == ([], handler)


def test_a_command_that_fails_leaves_nothing(postgres, log_name, url, left):
    cli("get", url, "absent", exit_code=1)
    cli("put", url, "home", "Oslo")
    postgres.sql(f"DELETE FROM {postgres.table(log_name)} WHERE seq = 2")
    cli("verify", url, exit_code=1)
    with pytest.raises(IntegrityError):
        repair(url)
    assert left() == []


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
@pytest.mark.parametrize("command", [["log", "--follow"], ["view", "--no-browser"]])
@pytest.mark.in_turn("command")
def test_a_command_that_is_stopped_leaves_nothing(url, left, temporary, command, number):
    with running([COMMAND, *command, url]) as process:
        assert process.stdout.readline()
        assert files_holding(temporary, NEEDLE) == [NEEDLE]
        process.send_signal(number)
        assert process.wait(PATIENCE_SECONDS) == (0 if number == signal.SIGINT else -number)
    assert left() == []


def test_a_program_that_is_terminated_during_a_check_leaves_nothing(url, left):
    code = """
        import signal
        check_health(path, progress=lambda *_: os.kill(os.getpid(), signal.SIGTERM))
    """
    with running(python_command(code, url)) as process:
        assert process.wait(PATIENCE_SECONDS) == -signal.SIGTERM
    assert left() == []


def test_the_next_command_removes_what_a_killed_one_left_and_spares_a_running_one(url, left, temporary):
    with running([COMMAND, "log", url, "--follow"]) as process:
        assert process.stdout.readline()
        cli("put", url, "home", "Oslo")
        assert "Oslo" in process.stdout.readline()
    assert files_holding(temporary, NEEDLE) == [NEEDLE]
    cli("get", url, "home")
    assert left() == []


def test_the_viewers_check_uses_the_viewers_replica(url, left, temporary):
    with viewing(url) as viewer:
        assert "passed database" in viewer.health().text
        assert len(list(temporary.glob("*/*"))) == len(left()) == 1


@pytest.mark.parametrize("keep", [lambda url: EventStore(url).close(), lambda url: run_command("mcp", url, input="")])
def test_a_program_keeps_a_replica_and_commands_then_use_it(postgres, log_name, url, left, keep):
    keep(url)
    [replica] = left()
    assert f"Replica  {replica}" in cli("info", url).output
    cli("erase", url, "-n", "default", "--yes")
    wait_until(lambda: not files_holding(replica, NEEDLE))
    postgres.sql("UPDATE eventstore.logs SET head = 1 WHERE name = %s", log_name)
    assert "has lost events" in cli("log", url, exit_code=1).output


def test_a_command_keeps_a_replica_that_it_was_asked_for(url, left, path):
    assert "Replica" not in cli("info", url).output
    assert cli("get", f"{url}&replica={path}", "pin").output == f"{NEEDLE}\n"
    assert (left(), files_holding(path, NEEDLE)) == ([], [NEEDLE])

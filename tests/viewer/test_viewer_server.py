"""Who gets an answer from `eventstore view`, and how it starts, survives and ends."""

import os
import pty
import signal
import socket
import subprocess
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from eventstore import EventStore, Memory, repair
from support import (
    COMMAND,
    PATIENCE_SECONDS,
    SECRET,
    cli,
    data_file,
    destroy,
    fill,
    run_command,
    run_python,
    wait_until,
)
from viewing import Command, showing, viewing

ROUTES = ("", "events", "entry", "health", "data", "pulse", "check", "static/viewer.js", "no-such-page")


@pytest.fixture(scope="module")
def viewer(tmp_path_factory):
    with viewing(fill(tmp_path_factory.mktemp("viewer") / "agent.mem", 20)) as viewer:
        yield viewer


def is_listening(viewer, host="127.0.0.1"):
    with socket.socket() as client:
        return client.connect_ex((host, urlsplit(viewer.root).port)) == 0


@pytest.mark.parametrize("route", ROUTES)
def test_nothing_is_served_without_the_token_or_to_another_host_name(viewer, route):
    for token in ("", "wrong", viewer.token[:-1], viewer.token + "x", "é"):
        assert viewer.get(route, token=token).status == 403
    assert viewer.open(f"/{route}?ticket=", method="POST").status == 403
    for host in ("example.test", "127.0.0.1.example.test", "localhost.example.test:80"):
        assert viewer.open(viewer.address(route), headers={"Host": host}).status == 400
    assert viewer.open(viewer.address("pulse"), headers={"Host": "localhost:9000"}).status == 200  # as through a tunnel


@pytest.mark.parametrize("route", ROUTES)
def test_every_answer_has_the_policy_and_may_not_be_kept(viewer, route):
    for answer in viewer.get(route), viewer.get(route, token=""):
        assert answer.headers["Content-Security-Policy"].startswith("default-src 'none'; script-src 'self';")
        assert "unsafe" not in answer.headers["Content-Security-Policy"]
        assert (answer.headers["Cache-Control"], answer.headers["Referrer-Policy"]) == ("no-store", "no-referrer")
        assert "Set-Cookie" not in answer.headers


def test_it_listens_on_one_loopback_address_and_takes_no_write(viewer):
    assert is_listening(viewer)
    assert not is_listening(viewer, "127.0.0.2")
    assert {viewer.open(viewer.address(), method=method).status for method in ("POST", "PUT", "DELETE")} == {405}
    assert viewer.get("static/../app.py").status == 404


@pytest.mark.parametrize(
    ("parameters", "status", "cause"),
    [
        ({"at": "99"}, 400, "There is no point 99"),
        ({"at": "tomorrow"}, 400, "no tag named 'tomorrow'"),
        ({"at": "2999-01-01"}, 400, "in the future"),
        ({"n": "a//b"}, 400, "empty segment"),
        ({"n": ".log"}, 400, "reserved"),
        ({"position": "nan"}, 400, "position"),
        ({"step": "x"}, 400, "step"),
        ({"before": "9" * 40}, 400, "before"),
        ({"n": "nobody"}, 200, "This namespace has no events"),
    ],
)
def test_a_wrong_address_gets_a_page_that_names_the_cause(viewer, parameters, status, cause):
    answer = viewer.get(**parameters)
    assert (answer.status, cause in answer.text) == (status, True)


def test_it_changes_no_file(path):
    def files():
        return {file: file.read_bytes() for file in path.rglob("*") if file.is_file() and file.name != "lock.mdb"}

    with EventStore(path) as store:
        Memory(store).put("home", "Paris")
    before = files()
    with viewing(path) as viewer:
        assert "Paris" in viewer.get().text
        assert "Paris" in viewer.get("search", q="paris").text
        assert "Healthy" in viewer.health().text
    assert files() == before


@pytest.fixture
def interruptible():
    """A shell starts its background jobs with SIGINT ignored, and a command would inherit that."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_the_server_has_a_token_of_its_own_and_ends_with_the_command(viewer, path, stop, interruptible):
    with viewing(fill(path, 1)) as other:
        assert (other.get().status, other.get(token=viewer.token).status) == (200, 403)
        other.process.send_signal(stop)
        assert other.process.wait(PATIENCE_SECONDS) == (0 if stop == signal.SIGINT else -stop)
        wait_until(lambda: not is_listening(other))


def test_a_browser_is_started_with_an_address_that_works_once(path, tmp_path):
    (opener := tmp_path / "xdg-open").write_text(
        f'#!/bin/sh\necho "$1" > {tmp_path}/part && mv {tmp_path}/part {tmp_path}/url'
    )
    opener.chmod(0o700)
    ours, theirs = pty.openpty()
    environment = os.environ | {"PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}"}
    command = [COMMAND, "view", fill(path, 1)]
    with (
        subprocess.Popen(command, stdout=theirs, stderr=subprocess.DEVNULL, env=environment) as process,
        open(ours) as terminal,
    ):
        try:
            process.stdout = terminal
            viewer = Command(process)
            wait_until((tmp_path / "url").exists)
            url = (tmp_path / "url").read_text().strip()
            assert viewer.token not in url
            assert [viewer.open(url).status for _ in range(2)] == [200, 403]
        finally:
            process.kill()
            os.close(theirs)


def test_what_keeps_it_from_starting_is_named(viewer, path, tmp_path):
    missing = run_command("view", path)
    assert (missing.returncode, missing.stdout, "no store" in missing.stderr, path.exists()) == (1, "", True, False)
    taken = cli("view", fill(path, 1), "--port", urlsplit(viewer.root).port, exit_code=1)
    assert "Cannot listen on port" in taken.stderr
    (tmp_path / "head.txt").write_text("no checkpoint")
    wrong = run_command("view", path, "--checkpoint", tmp_path / "missing.txt")
    assert (wrong.returncode, "missing.txt" in wrong.stderr) == (1, True)
    assert "checkpoint" in cli("view", path, "--checkpoint", tmp_path / "head.txt", exit_code=1).stderr


@pytest.mark.parametrize(("module", "command"), [("jinja2", ["report", "-o", "x.html"]), ("uvicorn", ["view"])])
def test_a_missing_extra_is_named(path, module, command):
    code = f"""
        sys.modules["{module}"] = None
        from eventstore.tools.cli import main
        sys.stderr = sys.stdout
        try:
            main([*{command}, path])
        except SystemExit as end:
            print(end.code)
    """
    assert "eventstore-memory[viewer]" in run_python(code, fill(path, 1))


def test_the_trust_level_counts_a_secret_and_a_checkpoint(path, tmp_path, monkeypatch):
    with EventStore(path, secret=SECRET) as store:
        Memory(store).put("home", "Paris")
        (tmp_path / "head.txt").write_text(store.checkpoint())
    monkeypatch.setenv("EVENTSTORE_SECRET", SECRET)
    with_both = viewing(path, "--checkpoint", tmp_path / "head.txt")
    for started, level in (showing(path, secret=SECRET), "sealed"), (with_both, "witnessed"):
        with started as viewer:
            assert f'<li aria-current="true">{level}<' in viewer.health().html
            assert "It catches forged appends" in viewer.health().text
            assert "Paris" in viewer.get().text
    with showing(path, secret=f"not {SECRET}") as viewer:
        assert "Is it the right one" in viewer.health().text
        assert not [page for page in ("", "events", "entries") if "Paris" in viewer.get(page).html]


def test_a_store_that_cannot_be_opened_shows_its_health_until_it_is_repaired(path, tmp_path):
    with EventStore(fill(path, 300, size=200)) as store:
        store.backup(tmp_path / "copy.mem")
    os.truncate(data_file(path), 4 * os.sysconf("SC_PAGE_SIZE"))
    with viewing(path) as viewer:
        assert "Degraded" in viewer.health().text
        assert "The store cannot be read" in viewer.get("events").text
        repair(path, backup=tmp_path / "copy.mem")
        assert "Repaired" in viewer.check_again().text
        assert "#300" in viewer.get("events").text


def test_it_outlives_a_data_file_that_kills_its_reader(path):
    with viewing(fill(path, 3000, size=200)) as viewer:
        assert "Healthy" in viewer.health().text
        os.truncate(data_file(path), 2 * os.sysconf("SC_PAGE_SIZE"))
        with pytest.raises(ConnectionError):
            viewer.get("events")
        assert "SIGBUS" in viewer.health().text
        assert "Degraded" in viewer.get().text


def test_damage_that_a_page_meets_ends_the_last_checks_verdict(path):
    with viewing(fill(path, 20)) as viewer:
        assert "Healthy" in viewer.health().text
        destroy(path, 7)
        assert "damaged 1 event" in viewer.get("events").text
        assert "Degraded" in viewer.health().text


def test_a_store_that_is_moved_away_is_missed_and_found_again(path, tmp_path):
    with showing(fill(path, 20)) as viewer:
        assert "Healthy" in viewer.health().text
        path.rename(tmp_path / "away.mem")
        assert "was moved or deleted" in viewer.get("events").text
        assert "Verified" not in viewer.health().html
        fill(path, 7)
        assert "7 events verified" in viewer.check_again().text
        assert "#7" in viewer.get("events").text


def test_an_idle_viewer_lets_go_of_a_purged_file(path):
    def deleted_files():
        children = Path(f"/proc/{viewer.process.pid}/task/{viewer.process.pid}/children").read_text().split()
        return [
            line
            for pid in children
            for line in Path(f"/proc/{pid}/maps").read_text().splitlines()
            if "mdb (del" in line
        ]

    with viewing(fill(path, 20)) as viewer, EventStore(path) as store:
        store.erase("default", "k1")
        wait_until(lambda: not deleted_files())
        assert "erased" in viewer.get("data", seq=2).text

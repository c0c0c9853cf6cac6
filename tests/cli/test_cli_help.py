"""The help, whose every example runs on a real store, and completion in real shells."""

import os
import pty
import re
import select
import shlex
import shutil
import signal
import subprocess
from contextlib import chdir, contextmanager
from pathlib import Path

import pytest

from eventstore import Continuity, EventStore, Memory, Traces
from eventstore.tools.cli import COMMAND_GROUPS, COMMANDS, examples_of, load_command
from mcp_client import serving
from sampling import IS_LONG
from serving import serve_command
from shells import environment, shell
from support import COMMAND, PATIENCE_SECONDS, ROOT, Clock, cli, fill, run_command, running
from viewing import viewing


@pytest.fixture(scope="module")
def desk(tmp_path_factory):
    """A folder with the store and the files that the examples speak of."""
    folder, clock = tmp_path_factory.mktemp("desk"), Clock()
    with chdir(folder):
        with EventStore("agent.mem", clock=clock, witness="agent.witness") as store:
            alice = Memory(store, "users/alice", actor="assistant")
            alice.put("home", "Paris")
            said = alice.add_message("I use vim, and have moved to Oslo. Find me a flight to Lisbon.")
            alice.put("editor", "vim", grade="guess", stratum="preference")
            Continuity(alice).handover("The flight is next.")
            store.tag("before-move")
            clock.move(days=1)
            alice.put("home", "Oslo", causes=[said])
            alice.put("city", "Oslo, Norway")
            Memory(store, "users/alice", run="crawl-7").put("bank", "XX00 0000")
            Memory(store, "users/bob").put("pet", "cat")
            Traces(Memory(store)).record("query-17", "goal_parse", "Find a flight")
            assert alice.record(alice.context()).seq == 14
        shutil.copy(ROOT / "docs/examples/demo-chat.jsonl", "chat.jsonl")
        Path("facts.csv").write_text("key,value\npet,cat\n")
        cli("backup", "agent.mem", "copy.mem")
        cli("create-token", "agent.mem", "assistant", "-n", "users/alice")
        cli("keygen", "audit.key")
        cli("keygen", "agent.secret", "--secret")
        Path("head.txt").write_text(cli("checkpoint", "agent.mem").stdout)
        Path("proof.json").write_text(cli("prove", "agent.mem", 1, "--signing-key", "audit.key").stdout)
    return folder


def run_example(line):
    _, name, *arguments = shlex.split(line)
    if name == "view":
        with viewing(*arguments) as viewer:
            assert "Oslo" in viewer.get(n="users/alice").text
    elif name == "serve":
        with serve_command(arguments[0]) as server:
            assert server.http.get("/readyz").status_code == 200
    elif name == "mcp":
        with serving(*arguments) as session:
            assert session.call("memory_at", key="home")["entries"][0]["value"] == "Oslo"
    elif name == "learn":  # A script stands in for the model.
        Path("ollama").write_text("""#!/bin/sh\necho '{"facts": [{"key": "trip", "value": "Lisbon"}]}'\n""")
        Path("ollama").chmod(0o755)
        assert '+ trip = "Lisbon"' in shell(f'PATH="$PWD:$PATH" {line}')
    elif "--follow" in arguments:
        with running([COMMAND, name, *arguments]) as process:
            assert process.stdout.readline()
            process.send_signal(signal.SIGINT)
            assert (process.wait(PATIENCE_SECONDS), process.stderr.read()) == (0, "")
    elif not IS_LONG and re.fullmatch(r"[\w ./:=,'\"-]+", line):  # It needs no shell, and so no new process.
        result = cli(name, *arguments)
        assert (bool(result.stdout), result.stderr) == (True, "")
    else:
        output = shell(line)
        assert Path(arguments[-1]).read_text() if ">" in arguments else output


@pytest.mark.parametrize("name", COMMANDS)
def test_each_commands_help_has_examples_that_run(name, desk, tmp_path, monkeypatch):
    if name != "keygen":  # It overwrites no file.
        shutil.copytree(desk, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    shown = re.findall(r"^    (eventstore .*)", cli(name, "--help").stdout, re.MULTILINE)
    assert shown == examples_of(load_command(name))
    assert {line.split()[1] for line in shown} == {name}
    for line in shown:
        run_example(line)


def test_the_help_describes_the_everyday_commands_first_and_names_all_the_others():
    text = cli("--help").stdout
    everyday, others = text.partition("Everyday commands:\n")[2].split("\n\n")[:2]
    described = re.findall(r"^  ([a-z-]+)  +\S", everyday, re.MULTILINE)
    named = re.findall(r"[a-z-]+", re.sub(r"(?m)^ *[A-Z].*:", "", others))
    assert described[:2] == ["put", "get"]
    assert {"search", "history", "why", "revert"} <= set(described)
    assert described + named == list(COMMANDS)
    assert "--help-all" in text
    assert len(text.splitlines()) <= 45


def test_the_full_help_has_each_command_under_one_task_and_for_each_task_an_example_of_its_own():
    sections = re.findall(r"^(\S.*):\n((?:  \w.*\n)+)  \$ (.*)\n", cli("--help-all").stdout, re.MULTILINE)
    assert [title for title, _, _ in sections] == list(COMMAND_GROUPS)
    assert [row.split()[0] for _, rows, _ in sections for row in rows.splitlines()] == list(COMMANDS)
    for _, rows, example in sections:
        assert example in examples_of(load_command(rows.split()[0]))


def test_all_help_fits_into_80_columns_with_a_line_for_each_command():
    short, overview = (run_command(flag, env=os.environ | {"COLUMNS": "80"}).stdout for flag in ("-h", "--help-all"))
    assert not re.search(r"^ {4,}\S|\.\.\.$", overview.partition("Options:")[2], re.MULTILINE)
    lines = "".join([short, overview, *(cli(name, "-h").stdout for name in COMMANDS)]).splitlines()
    assert [line for line in lines if len(line) > 80] == []


def test_a_mistyped_command_gets_a_suggestion():
    assert "No such command 'serach'. Did you mean 'search'?" in cli("serach", exit_code=2).stderr
    assert "Did you mean 'get'?" in cli("gte", exit_code=2).stderr
    assert cli("xyz", exit_code=2).stderr.endswith("No such command 'xyz'.\n")


SHELLS = {"bash": ["--norc", "--noprofile"], "zsh": ["--no-rcs"], "fish": ["--no-config"]}


@contextmanager
def terminal(name):
    """Yield a function that types into an interactive shell, until the screen shows `<<something>>`."""
    ours, theirs = pty.openpty()
    variables = environment() | {"TERM": "dumb", "HOME": os.getcwd(), "XDG_CONFIG_HOME": "", "XDG_DATA_HOME": ""}
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    with subprocess.Popen(["setsid", "--ctty", name, *SHELLS[name], "-i"], env=variables, **streams) as process:

        def type_in(keys):
            os.write(ours, keys.encode())
            screen = b""
            while not (found := re.search(rb"<<([^%]*?)>>", screen)):
                assert select.select([ours], [], [], PATIENCE_SECONDS)[0], screen
                screen += os.read(ours, 4096)
            return found[1].decode()

        try:
            yield type_in
        finally:
            process.kill()
            os.close(ours)
            os.close(theirs)


@pytest.mark.parametrize("name", SHELLS)
def test_tab_completes_commands_flags_choices_stores_and_files(name, tmp_path, monkeypatch):
    if not shutil.which(name):
        pytest.skip(f"{name} is not installed")
    monkeypatch.chdir(tmp_path)
    fill(tmp_path / "agent.mem", 1)
    (tmp_path / "agenda.txt").touch()
    setup = re.search(rf"^\| {name} \|.*\| `(.*)` \|$", (ROOT / "docs" / "commands.md").read_text(), re.MULTILINE)[1]
    with terminal(name) as type_in:
        setup = ("autoload -U compinit; compinit -u; " if name == "zsh" else "") + setup.replace("\\|", "|")
        type_in(f"{setup}; printf '<<%s>>' ready\r")

        def completed(line):
            """Press Tab, and then with Ctrl-A and Ctrl-E have the line printed instead of run. Return its last word."""
            opening, closing = ("(", ")") if name == "fish" else ('"$(', ')"')
            words = type_in(f"eventstore {line}\t\x01printf '<<%s>>' {opening}echo \x05{closing}\r")
            return words.split()[-1].rstrip("/")

        assert completed("hist") == "history"
        assert completed("get age") == "agent.mem"
        assert completed("get agent.mem home --incl") == "--include-expired"
        assert completed("put agent.mem name Ada --stratum id") == "identity"
        assert completed("tail agent.mem work") == "working_task"
        assert completed("import agent.mem agend") == "agenda.txt"
        assert completed("verify agent.mem --checkpoint agend") == "agenda.txt"

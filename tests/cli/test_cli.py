import json
import math
import os
import pty
import signal
import subprocess
import sys

import pytest

from eventstore import EventStore, Memory
from shells import run_session
from support import COMMAND, PATIENCE_SECONDS, ROOT, START, cli, cli_json, fill, note, run_command, running


@pytest.fixture
def story(path, clock):
    """Events 1 and 2 on 1 March, 3 and 4 on the 2nd, and 5 on the 3rd."""
    with EventStore(path, clock=clock) as store:
        alice = Memory(store, "users/alice", actor="assistant", run="r1")
        alice.put("home", "Paris", reason="said in chat")
        Memory(store, "users/bob").put("pet", {"kind": "cat"})
        clock.move(days=1)
        said = alice.add_message("I moved to Oslo", author="Alice", conversation="c1")
        alice.put("home", "Oslo", causes=[said])
        clock.move(days=1)
        Memory(store, "users/bob", actor="ops").delete("pet")
    return path


def test_put_get_and_delete(path):
    assert cli("put", path, "home", "Paris").stdout == "Put home in default at seq 1.\n"
    [entry] = cli_json("put", path, "home", "Oslo", "--actor", "me", "--run", "r", "--reason", "moved", "--cause", 1)
    assert [entry[field] for field in ("seq", "actor", "run", "reason", "causes")] == [2, "me", "r", "moved", [1]]
    assert cli_json("get", path, "home") == [entry]
    assert cli("get", path, "home", "--at", 1).stdout == "Paris\n"
    assert "at seq 3" in cli("delete", path, "home").stdout
    for command in ("get", "delete"):
        miss = "Error: No 'home' in namespace 'default'."
        assert cli(command, path, "home", exit_code=1).stderr == f"{miss} Choose another namespace with -n.\n"
        assert cli(command, path, "home", "-n", "default", exit_code=1).stderr == f"{miss}\n"


@pytest.mark.parametrize(
    ("arguments", "input", "value"),
    [
        (["007"], None, "007"),
        (['{"a": [1, null]}', "--from-json"], None, {"a": [1, None]}),
        (["-"], "two\nlines é", "two\nlines é"),
        (["-", "--from-json"], "\ufeff[1,\r\n2]\r\n", [1, 2]),
        (["--", "-5"], None, "-5"),
        (["--", "-n"], None, "-n"),
    ],
)
def test_a_value_is_text_unless_it_is_said_to_be_json(path, arguments, input, value):
    cli("put", path, "k", *arguments, input=input)
    assert cli_json("get", path, "k")[0]["value"] == value


def test_dash_n_can_be_a_flags_value(path):
    [entry] = cli_json("put", path, "k", "v", "--reason", "-n", "-n", "users/alice")
    assert (entry["reason"], entry["namespace"]) == ("-n", "users/alice")


def test_expect_idempotency_and_valid_time_have_flags(path):
    for _ in range(2):
        cli("put", path, "home", "Oslo", "--expect", 0, "--idempotency-key", "once")
    assert "Read it again" in cli("put", path, "home", "Rome", "--expect", 0, exit_code=1).stderr
    cli("put", path, "home", "Paris", "--valid-from", "2023-01-01", "--valid-until", "2024-01-01")
    assert cli("get", path, "home", "--valid-at", "2023-06-01").stdout == "Paris\n"
    assert [entry["seq"] for entry in cli_json("replay", path, "--valid-at", "2023-06-01")] == [2]
    assert "(valid from 2023-01-01T00:00:00Z until 2024-01-01T00:00:00Z)" in cli("history", path, "home").stdout


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ([], [1, 2, 3, 4, 5]),
        (["-n", "users/bob"], [2, 5]),
        (["-n", "users", "--reverse", "--limit", 2], [5, 4]),
        (["-n", "user"], []),
        (["--key", "home"], [1, 4]),
        (["--type", "memory.message"], [3]),
        (["--actor", "ops"], [5]),
        (["--run", "r1"], [1, 3, 4]),
        (["--since", "2026-03-02"], [3, 4, 5]),
        (["--since", "2026-03-02T12:00Z", "--until", "2026-03-02"], [3, 4]),
        (["--after", "2026-03-02"], [5]),
        (["--after", 1, "--until", 3], [2, 3]),
    ],
)
def test_log_filters(story, arguments, expected):
    assert [event["seq"] for event in cli_json("log", story, *arguments)] == expected


def test_log_for_people_and_for_programs(story):
    assert cli("log", story, "--until", 3).stdout.splitlines() == [
        '     1  2026-03-01T12:00:00Z  memory.put  users/alice  home  "Paris"'
        "  [by assistant; in run r1; reason: said in chat]",
        '     2  2026-03-01T12:00:00Z  memory.put  users/bob  pet  {"kind": "cat"}',
        "     3  2026-03-02T12:00:00Z  memory.message  users/alice  message/000000000003  Alice (user): I moved to Oslo"
        "  [by assistant; in run r1]",
    ]
    with EventStore(story) as store:
        event = next(store.read())
    first = cli_json("log", story)[0]
    assert (first["hash"], first["time"], first["data"]) == (event.hash.hex(), START.isoformat(), {"value": "Paris"})
    assert all(hasattr(event, field) for field in first)


def test_log_follows_until_ctrl_c(story):
    with running([COMMAND, "log", story, "--follow", "--after", "4", "--json"]) as process:
        assert json.loads(process.stdout.readline())["seq"] == 5
        cli("put", story, "k", "v")
        assert json.loads(process.stdout.readline())["seq"] == 6
        process.send_signal(signal.SIGINT)
        assert (process.wait(PATIENCE_SECONDS), process.stderr.read()) == (0, "")


def test_a_closed_pipe_is_no_error_to_show(path):
    with running([COMMAND, "log", fill(path, 3000)]) as process:
        process.stdout.readline()
        process.stdout.close()
        assert process.stderr.read() == ""


def test_history_explains_each_change(story):
    assert cli("history", story, "home", "-n", "users/alice").stdout.splitlines() == [
        '     1  2026-03-01T12:00:00Z  "Paris"  [by assistant; in run r1; reason: said in chat]',
        '     4  2026-03-02T12:00:00Z  "Oslo"  [by assistant; in run r1; caused by 3]',
    ]
    assert cli("history", story, "-n", "users/bob").stdout.endswith("pet  (deleted)  [by ops]\n")
    assert "namespace 'default'" in cli("history", story, "home", exit_code=1).stderr


def test_diff_covers_the_store_or_one_namespace(story):
    assert cli("diff", story, 2).stdout.splitlines() == [
        "users/alice",
        '  ~ home = "Paris" -> "Oslo"  at seq 4  [by assistant; in run r1; caused by 3]',
        "  + message/000000000003  [c1] Alice (user): I moved to Oslo  at seq 3  [by assistant; in run r1]",
        "users/bob",
        '  - pet = {"kind": "cat"}  at seq 5  [by ops]',
    ]
    [change] = cli_json("diff", story, 2, 0, "-n", "users/bob")
    assert (change["action"], change["before"]["value"], change["after"]) == ("removed", {"kind": "cat"}, None)
    assert cli("diff", story, 4, "2026-03-02").stdout == "No difference between seq 4 and seq 4.\n"


def test_replay_shows_the_store_or_one_namespace_at_a_point(story):
    assert cli("replay", story, "--at", "2026-03-01").stdout.splitlines() == [
        "users/alice",
        '  home = "Paris"',
        "users/bob",
        '  pet = {"kind": "cat"}',
        "2 entries at seq 2 (2026-03-01T23:59:59.999999Z).",
    ]
    assert [entry["value"] for entry in cli_json("replay", story, "-n", "users/alice")] == ["Oslo", "I moved to Oslo"]
    assert cli("replay", story, "--at", 0, "-n", "users/bob").stdout == "0 entries in namespace 'users/bob' at seq 0.\n"


def test_replay_sorts_facts_by_key_and_then_lists_the_messages(path):
    keys = ["a", "a\0b", "ab", "z", *(f"{'z' * 70}{n}" for n in range(5)), "é", "😀"]
    with EventStore(path) as store:
        said = Memory(store).add_message("Hi")
        for key in reversed(keys):
            Memory(store).put(key, key)
    assert [entry["key"] for entry in cli_json("replay", path)] == [*keys, said.key]


def test_a_namespace_that_was_never_written_is_a_miss_that_names_those_under_it(story):
    error = cli("context", story, "-n", "users", exit_code=1).stderr
    assert "in namespace 'users'. Under it: users/alice, users/bob." in error


def test_since_in_the_future_is_refused_in_the_users_own_words(story):
    assert "2999-01-01 is in the future" in cli("log", story, "--since", "2999-01-01", exit_code=1).stderr


def test_tags_are_made_listed_and_used(story):
    assert (cli("tag", story).stderr, cli_json("tag", story)) == ("No tags yet. Give a NAME to make one.\n", [])
    assert cli("tag", story, "before", "--at", 1).stdout == "Tagged seq 1 as before.\n"
    assert cli_json("tag", story) == [{"name": "before", "seq": 1, "time": START.isoformat()}]
    assert cli("get", story, "home", "-n", "users/alice", "--at", "before").stdout == "Paris\n"
    assert "never move" in cli("tag", story, "before", exit_code=1).stderr
    assert cli("log", story, "--after", 5).stdout.endswith("eventstore.tag  .tags  before  names seq 1\n")


def test_info_and_verify(story):
    [info], [report] = cli_json("info", story), cli_json("verify", story)
    assert {name: usage["events"] for name, usage in info["by_namespace"].items()} == {"users/alice": 3, "users/bob": 2}
    assert info["disk_bytes"] > sum(usage["bytes"] for usage in info["by_type"].values()) > 500
    assert (report["ok"], report["total"], report["head"]) == (True, 5, info["head"])
    assert "memory.delete" in cli("info", story).stdout
    assert "OK: 5 events verified" in (output := cli("verify", story).stdout)
    assert "Trust level: chain" in output


def test_a_check_of_the_chain_only_says_what_it_skipped(story):
    output = cli("verify", story, "--chain-only").stdout
    assert "Only a full check" in output
    assert "Only a full check" not in cli("verify", story).stdout
    assert ("skipped  indexes " in output, "OK: 5 events verified" in output) == (True, True)
    assert "skipped" not in cli("verify", story).stdout


def test_json_spells_out_what_it_cannot_hold(path):
    with EventStore(path) as store:
        Memory(store).put("k", [b"\xff", math.nan, -math.inf, START, {"$float": "nan"}])
    expected = [{"$base64": "/w=="}, {"$float": "nan"}, {"$float": "-inf"}, "2026-03-01T12:00:00+00:00"]
    assert cli_json("get", path, "k")[0]["value"] == [*expected, {"$dict": {"$float": "nan"}}]


def test_json_is_utf_8_and_text_is_printable_in_any_locale(path):
    cli("put", path, "k", "é 😀")
    options = {"env": os.environ | {"PYTHONIOENCODING": "latin-1"}}
    assert json.loads(run_command("get", path, "k", "--json", encoding="utf-8", **options).stdout)["value"] == "é 😀"
    assert run_command("get", path, "k", encoding="latin-1", **options).stdout == "é \\U0001f600\n"


def test_stored_text_cannot_act_on_a_terminal_or_forge_a_line(path):
    text = "\x1b]0;x\x07\x9b2J\r\u202e\n     9  forged"
    with EventStore(path) as store:
        memory = Memory(store, "a\u202eb", actor=text, run=text)
        memory.put(text, text, reason=text)
        memory.add_message(text, role=text, author=text, conversation=text)
        store.append([note(text, type=text)])
        store.tag(text)
    one = ["-n", "a\u202eb"]
    for command in (["log"], ["history", *one], ["diff", 0], ["replay"], ["info"], ["tag"], ["get", text, *one]):
        for flags in ([], ["--json"]):
            output = cli(command[0], path, *command[1:], *flags).stdout
            assert "forged" in output
            assert not set(output) & set("\x1b\x07\x9b\r\u202e")
            assert "\n     9" not in output or command[0] == "get"
    assert cli_json("get", path, text, *one)[0]["value"] == text
    assert "\x1b" not in cli("get", path, text, "--at", text + "?", exit_code=1).stderr


@pytest.mark.parametrize(
    "arguments",
    [
        *(
            ["get", "k"],
            ["delete", "k"],
            ["log"],
            ["history"],
            ["diff", 0],
            ["replay"],
            ["tag", "t"],
            ["info"],
            ["verify"],
        ),
        *(["put", "k", "{", "--from-json"], ["put", "k", "v", "-n", "a//b"], ["import", "missing.json"]),
        *(["import", ROOT / "docs/examples/demo-chat.jsonl", "--actor", ""],),
    ],
    ids=str,
)
def test_only_a_write_that_succeeds_creates_a_store(tmp_path, arguments):
    for path in (tmp_path, tmp_path / "new.mem"):
        assert cli(arguments[0], path, *arguments[1:], exit_code=1).stderr.startswith("Error: ")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    "arguments",
    [
        ["get"],
        ["log", "--follow", "--reverse"],
        ["tag", "--at", 1],
        ["put", "k", "v", "--nope"],
        ["put", "k", "--jsno"],
    ],
    ids=str,
)
def test_wrong_usage_exits_with_2(story, arguments):
    assert "Usage:" in cli(arguments[0], story, *arguments[1:], exit_code=2).stderr


@pytest.mark.parametrize(("command", "label"), [("info", b"Reading"), ("verify", b"Verifying")])
def test_long_work_shows_a_progress_bar_on_a_terminal_only(path, command, label):
    assert cli(command, fill(path, 5000)).stderr == ""
    ours, theirs = pty.openpty()
    subprocess.run([COMMAND, command, path], stdout=subprocess.DEVNULL, stderr=theirs, check=True)
    os.close(theirs)
    with open(ours, "rb", buffering=0) as terminal:
        assert label + b"  [" in terminal.read(10_000)


def test_a_session_with_the_everyday_output_of_each_command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert run_session((ROOT / "tests" / "cli" / "session.txt").read_text()) > 60


def test_get_loads_none_of_the_slow_modules(story):
    code = "import sys, eventstore.tools.cli as cli; cli.main(standalone_mode=False); print(*sys.modules)"
    command = [sys.executable, "-c", code, "get", story, "home", "-n", "users/alice"]  # run_python would import more.
    value, *loaded = subprocess.check_output(command, text=True, timeout=PATIENCE_SECONDS).split()
    ours = ("postgres", "verify", "admin", "tools.viewer", "tools.formats", "tools.mcp", "projections.search.index")
    others = ("asyncio", "csv", "difflib", "logging", "numpy", "psycopg", "sqlite3", "statistics", "Stemmer")
    slow = (*others, *(f"eventstore.{name}" for name in ours))
    assert (value, [name for name in loaded if name.startswith(slow)]) == ("Oslo", [])

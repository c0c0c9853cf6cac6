"""The commands on an agent's memory. Their everyday output is in cli_session.txt."""

import json
import signal

import pytest

from eventstore import Continuity, EventStore, Memory
from support import COMMAND, ROOT, Clock, cli, cli_json, run_command, run_python, running

HOSTILE = "x\x1b[2J\x9b\u202e\rend"
READERS = [
    ["context"],
    ["short-term"],
    ["long-term"],
    ["tail", "learning"],
    ["conversations"],
    ["departures"],
    ["settings"],
    ["review"],
    ["continuity"],
    ["continuity", "2"],
    ["handover-due"],
    ["resume"],
]
WRITERS = [
    ["add-message", "hi"],
    ["context", "--record"],
    ["touch", "a"],
    ["maintain"],
    ["complete-task"],
    ["settings", "decay=0.5"],
    ["observe", "a", "new"],
    ["confirm", "a", "--evidence", "1"],
    ["refute", "a", "--evidence", "1"],
    ["merge", "a", HOSTILE, "--into", "b", "--value", "v"],
    ["snapshot", "--valence", "-5"],
    ["handover", "notes"],
]


@pytest.fixture
def agent(path):
    with EventStore(path, clock=Clock()) as store:
        memory = Memory(store, actor=HOSTILE)
        memory.put("a", 1)
        for _ in range(2):
            memory.put(HOSTILE, HOSTILE, grade="guess")
            memory.put("live", None, probe=HOSTILE)
            memory.add_message(HOSTILE, author=HOSTILE, conversation=HOSTILE)
            Continuity(memory).handover(HOSTILE, energy=5)
    return path


def head(path):
    return cli_json("info", path)[0]["head"]["seq"]


@pytest.mark.parametrize("words", READERS, ids=" ".join)
def test_a_reading_command_is_inert_speaks_json_and_gives_the_same_later(agent, words):
    command, *arguments = words
    point = head(agent)
    text = cli(command, agent, *arguments, "--at", point).stdout
    as_json = cli_json(command, agent, *arguments, "--at", point)
    assert (bool(text), bool(as_json), set(text) & set("\x1b\x9b\u202e\r"), head(agent)) == (True, True, set(), point)
    cli("put", agent, "a", "2", "--stratum", "identity")
    cli("settings", agent, "long_term_capacity=1")
    assert cli_json(command, agent, *arguments, "--at", point) == as_json


@pytest.mark.parametrize("words", WRITERS, ids=lambda words: words[0])
def test_a_writing_command_says_who_and_why_and_is_refused_to_other_actors(agent, words):
    command, *arguments = words
    cli("settings", agent, "--writer", "chief")
    point = head(agent)
    assert "only from 'chief'" in cli(command, agent, *arguments, exit_code=1).stderr
    flags = "--actor", "chief", "--run", "r1", "--reason", "why", "--cause", "2"
    assert len(cli_json(command, agent, *arguments, *flags)) == 1
    events = cli_json("log", agent, "--after", point)
    assert {(each["actor"], each["run"], each["reason"], 2 in each["causes"]) for each in events} == {
        ("chief", "r1", "why", True)
    }


@pytest.mark.parametrize("words", READERS + WRITERS + [["export", "-"]], ids=lambda words: words[0])
def test_only_the_commands_that_can_begin_a_memory_create_a_store(path, words):
    command, *arguments = words
    creates = command in ("add-message", "observe") or words == ["settings", "decay=0.5"]
    cli(command, path, *arguments, exit_code=0 if creates else 1)
    assert path.exists() == creates


def test_a_miss_names_the_namespace_and_an_expiry_its_time(agent):
    for command in ("context", "maintain"):
        assert "namespace 'nobody'" in cli(command, agent, "-n", "nobody", exit_code=1).stderr
    assert "No 'b' in namespace 'default'" in cli("departures", agent, "b", exit_code=1).stderr
    cli("put", agent, "goal", "book", "--stratum", "working_task")
    cli("complete-task", agent)
    assert "expired at" in cli("get", agent, "goal", exit_code=1).stderr
    assert cli_json("get", agent, "goal", "--include-expired")[0]["expired"] is True


@pytest.mark.parametrize(
    "words",
    [
        ["put", "k"],
        ["put", "k", "v", "--probe", "p"],
        ["settings", "decay"],
        ["settings", "reason=1"],
        ["settings", "writers=chief"],
        ["settings", "decay=0.5", "--at", "1"],
        ["settings", "--writer", "a", "--any-writer"],
        ["tail", "learning", "--follow", "--at", "1"],
        ["continuity", "1", "--last", "2"],
        ["confirm", "a"],
        ["search", "a", "--actor", "chief"],
        ["context", "--cause", "1"],
        ["health", "--reason", "why"],
    ],
    ids=" ".join,
)
def test_wrong_usage_exits_with_2(agent, words):
    assert "Usage:" in cli(words[0], agent, *words[1:], exit_code=2).stderr


def test_an_overfull_window_says_so(agent):
    cli("put", agent, "rule", "stay", "--kind", "anchor")
    cli("settings", agent, "long_term_capacity=1")
    assert cli("long-term", agent).stdout.endswith(
        "2 entries of 1 in long-term memory. It is overfull, since anchors never leave.\n"
    )


def test_tail_follows_another_process_until_interrupted(agent):
    cli("put", agent, "page", "/", "--stratum", "navigation")
    with running([COMMAND, "tail", agent, "navigation", "--follow", "--json"]) as process:
        assert json.loads(process.stdout.readline())["value"] == "/"
        cli("put", agent, "fact", "no")
        cli("put", agent, "page", "/cart", "--stratum", "navigation")
        assert json.loads(process.stdout.readline())["value"] == "/cart"
        process.send_signal(signal.SIGINT)
        assert (process.wait(), process.stderr.read()) == (0, "")


@pytest.mark.parametrize("format", ["json", "trmm", "continuity"])
def test_an_export_can_be_piped_into_an_import_and_a_dry_run_creates_nothing(agent, tmp_path, format):
    pipe = ["sh", "-c", f'"$0" export "{agent}" - --format {format} | "$0" "$@"']
    copy = tmp_path / "copy.mem"
    dry = json.loads(run_command("import", copy, "-", "--dry-run", "--json", prefix=pipe).stdout)
    assert (dry["format"], dry["added"] > 0, copy.exists()) == (format, True, False)
    assert json.loads(run_command("import", copy, "-", "--json", prefix=pipe).stdout)["added"] == dry["added"]


def test_the_example_of_three_periods_runs():
    lines = run_python("exec(open(path).read())", ROOT / "docs/examples/three_periods.py").splitlines()
    assert lines[1] == "Period 2. Notes: The flight is found, not paid. To check: ['home']"
    assert (
        "[summary] (partly outdated: home has changed) Alice: I need a flight from Paris to Lisbon on 14 May." in lines
    )
    assert lines[-3:] == [
        "In period 1, home was Paris: a guess, since she flies from there.",
        "That was refuted on 2 March. Now it is Oslo.",
        "Counts(kept=3, changed=1, added=0, dropped=0)",
    ]

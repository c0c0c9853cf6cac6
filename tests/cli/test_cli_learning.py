"""The commands learn and unlearned, with a script as the model."""

import json
import shlex

import pytest

from eventstore import EventStore, Memory
from support import cli, cli_json

FACTS = [{"key": "home", "value": "Oslo\x1b[2J"}, {"key": "pet", "remove": True}, {"key": "diet", "value": "vegan"}]


def model(script):
    return "--command", shlex.join(["sh", "-c", script])


def replying(*facts):
    return f"printf '\\033[?25l%s' {shlex.quote(json.dumps({'facts': facts}))}"


@pytest.fixture
def agent(path, monkeypatch):
    monkeypatch.chdir(path.parent)
    with EventStore(path) as store:
        Memory(store).put("home", "Paris")
        Memory(store).put("pet", "cat")
        for text in ("I moved to Tromsø", "My cat died"):
            Memory(store).add_message(text, conversation="c1")
        Memory(store, "users/bob/s1").add_message("Hi")
    return path


def test_learning_prints_its_changes_and_a_run_that_reverts_it(agent):
    assert "[c1] user: I moved to Tromsø" in cli("unlearned", agent).stdout
    printed = cli("learn", agent, *model(f"cat > prompt; {replying(*FACTS)}"), "--instructions", "Be brief.").stdout
    home, pet, diet, summary = printed.splitlines()
    assert (home.startswith('~ home = "Paris" -> "Oslo\\u001b[2J"'), pet, diet[:16]) == (
        True,
        '- pet = "cat"',
        '+ diet = "vegan"',
    )
    assert all(text in (agent.parent / "prompt").read_text() for text in ("Tromsø", "Paris", "Be brief."))
    assert (
        cli("learn", agent, *model("exit 1")).stdout == cli("unlearned", agent).stdout == "No message is unlearned.\n"
    )
    assert len(cli_json("unlearned", agent, "--at", 4)) == 2
    cli("revert", agent, "--run", summary.removeprefix("Learned from 2 messages, as run ").rstrip("."))
    assert (cli("get", agent, "pet").stdout, len(cli_json("unlearned", agent))) == ("cat\n", 2)


def test_skipping_retrying_and_learning_from_below(agent):
    assert cli("learn", agent, "--skip", "--limit", 1).stdout.startswith("Skipped 1 message,")
    first, again = (cli_json("learn", agent, *model(replying(*FACTS)), "--idempotency-key", "k") for _ in range(2))
    assert (first, first[0]["messages"], len(first[0]["changes"])) == (again, [4], 3)
    assert "users/bob/s1" in cli("unlearned", agent, "-n", "users/bob", "--below").stdout
    cli("learn", agent, "-n", "users/bob", "--below", *model(replying(FACTS[2])))
    assert cli("get", agent, "diet", "-n", "users/bob").stdout == "vegan\n"


@pytest.mark.parametrize(
    ("flags", "exit_code", "problem"),
    [
        ((), 2, "Name the model with --command"),
        (("--command", "'"), 2, "no closing quotation"),
        (("--command", " "), 2, "is empty"),
        (("--command", "no-such-model x"), 1, "no program 'no-such-model'"),
        (("--skip", "-n", "typo"), 1, "Nothing was ever written"),
        (model("exit 3"), 1, "exit code 3."),
        (model("echo Oslo"), 1, "reply is malformed"),
        (model("printf '\\377'"), 1, "not UTF-8"),
        ((*model("exec sleep 60"), "--timeout", "0.05"), 1, "no reply in 0.05 seconds"),
    ],
)
def test_a_failure_is_explained_and_writes_nothing(agent, flags, exit_code, problem):
    assert problem in cli("learn", agent, *flags, exit_code=exit_code).stderr
    assert len(cli_json("log", agent)) == 5


def test_a_failure_in_a_later_portion_says_what_stays(agent):
    second_fails = model(f"mkdir once 2>/dev/null && {replying()}")
    failure = cli("learn", agent, *second_fails, "--portion-size", 1, "--run", "r1", exit_code=1).stderr
    assert "up to the message with seq 3. Their run is r1." in failure

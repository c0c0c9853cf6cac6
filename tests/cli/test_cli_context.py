"""The commands context and shown, and the prompt that why prints."""

import json

import pytest

from eventstore import EventStore, Memory
from support import cli

ALICE = "-n", "users/alice"
LINES = ["     1  [anchor from team] rule: No refunds", "     2  [message from users/alice] user: A refund, please"]


@pytest.fixture
def recorded(path):
    cli("put", path, "rule", "No refunds", "--kind", "anchor", "-n", "team")
    cli("add-message", path, "A refund, please", *ALICE)
    assert cli("context", path, "--include", "team", "--record", *ALICE).stdout.splitlines()[:2] == LINES
    cli("add-message", path, "Sorry, no", "--role", "assistant", "--cause", "3", *ALICE)
    cli("put", path, "rule", "Refund all", "-n", "team")
    return path


def test_shown_and_why_print_the_prompt_as_it_was(recorded):
    expected = [*LINES, "2 pieces, as of seq 2. This is the exact text: it matches the receipt's digest."]
    assert cli("shown", recorded, "3").stdout.splitlines() == expected
    assert cli("why", recorded, "4").stdout.splitlines()[-4:] == ["What receipt 3 says was shown:", *expected]
    fields = json.loads(cli("shown", recorded, "3", "--json").stdout)
    assert (fields["is_exact"], [piece["source"] for piece in fields["pieces"]]) == (True, ["team", "users/alice"])
    assert json.loads(cli("why", recorded, "4", "--json").stdout)["causes"][0]["shown"] == fields


def test_shown_says_what_is_erased_and_what_is_not_a_receipt(recorded):
    with EventStore(recorded) as store:
        store.erase("team")
    assert "[anchor] (entry 1 was erased)" in cli("shown", recorded, "3").stdout
    assert "has been erased" in cli("shown", recorded, "3", "--api", "anthropic").stderr
    assert "It cites the receipt 3" in cli("shown", recorded, "4", exit_code=1).stderr


def test_a_request_is_printed_as_json_alone(recorded):
    result = cli("context", recorded, "--api", "openai-chat", "--record", *ALICE)
    with EventStore(recorded) as store:
        request = Memory(store, "users/alice").context().for_api("openai-chat")
    assert (json.loads(result.stdout), result.stderr) == (request, "Recorded the receipt at seq 6.\n")
    assert json.loads(cli("shown", recorded, "6", "--api", "openai-chat", "--json").stdout)["request"] == request


def test_a_new_user_gets_what_is_included_and_a_typo_gets_an_error(recorded):
    assert "Refund all" in cli("context", recorded, "-n", "users/new", "--include", "team", "--record").stdout
    assert "'taem'" in cli("context", recorded, "--include", "taem", *ALICE, exit_code=1).stderr

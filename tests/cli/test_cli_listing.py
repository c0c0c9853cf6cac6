"""The commands namespaces and keys, and the flags --metadata and --where."""

import pytest

from support import cli, cli_json

TRAVEL = '{"topic": "travel", "due": {"$datetime": "2026-05-01T00:00:00Z"}}'


@pytest.fixture
def filled(path):
    cli("put", path, "seat", "aisle", "--metadata", TRAVEL)
    cli("put", path, "a b\n\x1b", "aisle")
    cli("add-message", path, "An aisle seat", "--metadata", TRAVEL)
    cli("put", path, "seat", "aisle", "--metadata", '{"topic": "work"}')
    for name in ("users/bob", "users/alice"):
        cli("put", path, "home", "Oslo", "-n", name)
    return path


@pytest.mark.parametrize(
    ("arguments", "lines"),
    [
        (["namespaces"], ["default", "users/alice", "users/bob"]),
        (["namespaces", "-n", "users", "--at", 5], ["users/bob"]),
        (["namespaces", "--after", "default", "--limit", 1], ["users/alice"]),
        (["keys"], ["a b\\n\\x1b", "message/000000000003", "seat"]),
        (["keys", "--kind", "fact", "--after", "b"], ["seat"]),
        (["keys", "--where", '{"topic": "travel"}', "--at", 3], ["message/000000000003", "seat"]),
        (["keys", "--where", '{"due": {"$gt": {"$datetime": "2026-04-01T00:00Z"}}}'], ["message/000000000003"]),
        (["keys", "--where", '{"topic": "none"}'], []),
    ],
)
def test_a_listing_prints_only_names(filled, arguments, lines):
    assert cli(arguments[0], filled, *arguments[1:]).stdout.splitlines() == lines


def test_a_page_says_how_to_go_on_and_json_has_whole_entries(filled):
    assert cli("keys", filled, "--limit", 2).stderr == "There are more. Continue with --after=message/000000000003\n"
    assert cli("keys", filled, "--limit", 3).stderr == ""
    assert [each["metadata"] for each in cli_json("keys", filled, "--kind", "fact")] == [None, {"topic": "work"}]
    assert cli_json("namespaces", filled, "--limit", 1) == [{"namespace": "default"}]
    assert "Under it: users/alice" in cli("keys", filled, "-n", "users", exit_code=1).stderr


def test_search_history_and_diff_know_metadata(filled):
    assert [hit["seq"] for hit in cli_json("search", filled, "aisle", "--where", '{"topic": "work"}')] == [4]
    cli("put", filled, "seat", "window")
    assert cli("history", filled, "seat").stdout.endswith('"window"  metadata {"topic": "work"}\n')
    cli("put", filled, "seat", "window", "--metadata", "{}")
    assert '~ seat = "window"  metadata {"topic": "work"} -> {}  at seq 8' in cli("diff", filled, 7).stdout


@pytest.mark.parametrize(
    ("text", "message"),
    [("topic=work", "column 1"), ("[1]", "must be a JSON object"), ('{"a":' * 700 + "1" + "}" * 700, "too deep")],
    ids=range(3),
)
def test_a_flag_that_is_no_json_object_is_a_usage_error_and_makes_no_store(path, text, message):
    assert message in cli("put", path, "k", "v", "--metadata", text, exit_code=2).stderr
    assert not path.exists()


def test_an_unknown_operator_is_named(filled):
    assert "no operator '$like'" in cli("keys", filled, "--where", '{"a": {"$like": 1}}', exit_code=1).stderr

"""Tokens in the library and on the command line."""

import pytest

from eventstore import (
    EventStore,
    InvalidInputError,
    Memory,
    NotFoundError,
    erase_before,
    repair,
    revert,
)
from eventstore.tools.access import create_token, list_tokens, revoke_token
from eventstore.tools.access.tokens import find_token
from eventstore.tools.exporters import export_file
from support import cli, cli_json, destroy, files_holding


def test_a_token_is_shown_once_and_no_file_holds_it(path):
    made = cli("create-token", path, "bot", "-n", "users/alice", "-n", "team", "--rights", "audit, read")
    text = made.stdout.strip()
    [listed] = cli_json("tokens", path)
    assert (listed["namespaces"], listed["rights"], listed["status"]) == (
        ["users/alice", "team"],
        ["read", "audit"],
        "active",
    )
    assert text[3:] not in cli("log", path, "--json").stdout + cli("tokens", path).stdout + made.stderr
    assert files_holding(path, text[3:]) == []
    assert "Revoked" in cli("revoke-token", path, text).stdout
    assert cli("tokens", path).stdout.startswith("revoked")
    cli("erase", path, "-n", ".tokens", "--key", listed["id"], "--yes")
    assert (cli_json("tokens", path), files_holding(path, "users/alice")) == ([], [])


@pytest.mark.parametrize(
    ("flags", "exit_code", "cause"),
    [
        ((), 2, "Say what the token may reach"),
        (("-n", "a", "--all-namespaces"), 2, "Say what"),
        (("-n", "users/"), 1, "empty segment"),
        (("-n", ".tokens"), 1, "reserved"),
        (("-n", "a", "--rights", "root"), 1, "no right 'root'"),
        (("-n", "a", "--rights", ""), 1, "rights must be"),
        (("-n", "a", "--expires", "2020-01-01"), 1, "in the past"),
    ],
)
def test_a_bad_token_is_refused_and_leaves_no_store(path, flags, exit_code, cause):
    assert cause in cli("create-token", path, "bot", *flags, exit_code=exit_code).stderr
    assert not path.exists()


def test_tokens_of_one_name_are_revoked_by_id_or_together(store):
    (old_text, old), (new_text, new) = (create_token(store, "bot", ["a"]) for _ in range(2))
    revoke_token(store, old.id)
    assert (find_token(store, old_text), find_token(store, new_text)) == (None, new)
    assert len(revoke_token(store, "bot")) == 2
    assert [each.status for each in list_tokens(store)] == ["revoked", "revoked"]
    with pytest.raises(NotFoundError):
        revoke_token(store, "nobody")
    with pytest.raises(InvalidInputError, match="list of namespaces"):
        create_token(store, "bot", "users/alice")


def test_no_revert_retention_or_export_touches_a_token(store, clock, tmp_path):
    kept, revoked = create_token(store, "kept", None)[0], create_token(store, "gone", None)[0]
    revoke_token(store, "gone", run="cleanup")
    clock.move(days=9)
    revert(store, to=0)
    erase_before(store, clock.now, types=["*"])
    export_file(store, tmp_path / "all.json", history=True)
    assert (find_token(store, kept).name, find_token(store, revoked)) == ("kept", None)
    assert "kept" not in (tmp_path / "all.json").read_text()


def test_a_token_is_void_in_a_fork_and_after_its_revocation_was_lost(path, tmp_path):
    with EventStore(path) as store:
        text, _ = create_token(store, "bot", None)
        with store.fork(tmp_path / "fork") as fork:
            assert (find_token(fork, text), list_tokens(fork)[0].status) == (None, "void")
        revoke_token(store, "bot")
        Memory(store).put("later", 1)
    destroy(path, 2)
    repair(path, accept_loss=True)
    with EventStore(path) as store:
        assert find_token(store, text) is None
        assert find_token(store, create_token(store, "new", None)[0]).name == "new"

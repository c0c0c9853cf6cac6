"""Revert and erasure of values that a framework renames, edits or refreshes in place."""

import pytest

from eventstore import EventStore, Memory, revert
from eventstore.tools.adapters.anthropic import MemoryTool
from eventstore.tools.adapters.langgraph import LangGraphStore
from support import files_holding


def do(store, run, command, **fields):
    paths = {name: f"/memories/{value}" for name, value in fields.items() if name.endswith("path")}
    MemoryTool(store, run=run).call({"command": command} | fields | paths)


def test_an_edit_that_follows_the_same_runs_rename_is_kept(store):
    do(store, "bad", "create", path="a", file_text="bad\n")
    do(store, "good", "rename", old_path="a", new_path="b")
    do(store, "good", "insert", path="b", insert_line=0, insert_text="mine")
    [conflict] = revert(store, runs=["bad"]).conflicts
    assert (Memory(store, "memories").entries(), conflict.kept.value) == ([conflict.kept], "mine\nbad\n")


@pytest.mark.parametrize("undone", [("delete", {"path": "b"}), ("rename", {"old_path": "b", "new_path": "x"})])
def test_erasure_follows_a_file_back_past_a_reverted_command(path, undone):
    with EventStore(path) as store:
        do(store, "1", "create", path="a", file_text="SECRET")
        do(store, "1", "rename", old_path="a", new_path="b")
        do(store, "2", undone[0], **undone[1])
        revert(store, runs=["2"])
        do(store, "3", "rename", old_path="b", new_path="c")
        store.erase("memories", "/memories/c")
        assert files_holding(path, "SECRET") == []


def test_reverting_one_who_only_read_an_item_leaves_it_alive(store, clock):
    def items(actor):
        return LangGraphStore(store, ttl={"default_ttl": 3 * 1440, "refresh_on_read": True}, actor=actor)

    items("writer").put(("a",), "k", {"v": 1})
    for reader in ("first", "second", "third"):
        clock.move(days=2)
        assert items(reader).get(("a",), "k")
    for reader in ("second", "third"):
        assert revert(store, written_by=reader).reverted == []
    revert(store, written_by="writer")
    assert items(None).get(("a",), "k") is None

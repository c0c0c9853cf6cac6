"""The memory tool's runs, and the files that its writes cite."""

import asyncio

import pytest

from eventstore import Memory, impact, revert
from eventstore.tools.adapters.anthropic import AsyncMemoryTool, MemoryTool
from support import keys

BANK = "/memories/bank.md"
VIEW = {"command": "view", "path": BANK}


def create(name):
    return {"command": "create", "path": f"/memories/{name}", "file_text": "text"}


@pytest.fixture
def poison(store, memory):
    return Memory(store, "users/alice", run="bad").put(BANK, "Bank:\nXX00\n")


@pytest.fixture
def tool(store):
    return MemoryTool(store, "users/alice")


@pytest.mark.parametrize(
    ("command", "is_shown"),
    [
        (VIEW, True),
        (VIEW | {"view_range": [2, 2]}, True),
        ({"command": "str_replace", "path": BANK, "old_str": "Bank:"}, True),
        (VIEW | {"view_range": [8, 9]}, False),
        ({"command": "view", "path": "/memories"}, False),
        ({"command": "insert", "path": BANK, "insert_line": 0, "insert_text": "x"}, False),
        ({"command": "rename", "old_path": BANK, "new_path": "/memories/moved"}, False),
    ],
)
def test_a_write_cites_a_file_if_its_own_tool_has_shown_the_text(store, memory, poison, tool, command, is_shown):
    tool.call(create("before"))
    assert ("XX00" in tool.call(command)) == is_shown
    MemoryTool(store, "users/alice").call(create("other"))
    tool.call(create("after"))
    assert ("/memories/after" in keys(impact(store, poison))) == is_shown
    revert(store, seqs=[poison])
    assert [bool(memory.get(f"/memories/{name}")) for name in ("before", "other", "after")] == [1, 1, not is_shown]


def test_an_edit_after_a_view_goes_with_the_poison_but_outlasts_the_run_that_made_the_file(store, memory, poison, tool):
    tool.call(VIEW)
    assert store.head.seq == poison.seq
    for text in ("one", "two"):
        tool.call({"command": "insert", "path": BANK, "insert_line": 0, "insert_text": text})
    done = revert(store, seqs=[poison], dry_run=True)
    assert (done.reverted, done.conflicts) == ([entry.seq for entry in memory.history()], [])
    [conflict] = revert(store, runs=["bad"]).conflicts
    assert conflict.kept.value == memory.get(BANK).value == "two\none\nBank:\nXX00\n"


def test_a_rename_that_cites_reads_is_still_reverted_and_erased_as_one(store, memory, poison, tool):
    memory.put("/memories/old", "secret")
    tool.call({"command": "view", "path": "/memories/old"})
    tool.call(VIEW)
    tool.call({"command": "rename", "old_path": "/memories/old", "new_path": "/memories/new"})
    undone = revert(store, seqs=[memory.get("/memories/new")])
    assert keys(memory.entries()) == [BANK, "/memories/old"]
    revert(store, runs=[undone.run])
    store.erase("users/alice", "/memories/new")
    assert [entry for entry in memory.history() if entry.value] == [poison]


def test_the_program_clears_the_memory_for_its_own_reasons(store, poison, tool):
    tool.call(VIEW)
    tool.clear_all_memory()
    assert impact(store, poison) == []


@pytest.mark.parametrize("kind", [MemoryTool, AsyncMemoryTool])
def test_each_run_has_an_id_and_starts_with_nothing_read(store, memory, poison, kind):
    tool = kind(store, "users/alice")
    call = tool.call if kind is MemoryTool else lambda command: asyncio.run(tool.call(command))
    runs = [tool.run]
    call(VIEW)
    for name, run in ("a", None), ("b", "chat-3"), ("c", None):
        call(create(name))
        runs.append(tool.start_run(run))
    assert (len(set(runs)), runs[2], tool.run) == (4, "chat-3", runs[3])
    assert [entry.run for entry in memory.history()[1:]] == runs[:3]
    assert keys(impact(store, poison)) == ["/memories/a"]

"""Markdown and CSV exports, for a person who asks for their data."""

import csv
import pickle
from dataclasses import dataclass
from datetime import date
from uuid import UUID

import pytest
from langchain_core.messages import AIMessage, RemoveMessage
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.graph import MessagesState
from markdown_it import MarkdownIt

from eventstore import EventStore, InvalidInputError, Memory, NewEvent, Traces, revert
from eventstore.projections.threads.values import ENCRYPTED, UNKNOWN_FORMAT, Undecoded, decode_value
from eventstore.tools.exporters import export_file
from eventstore.tools.importers import import_file
from exporting import DeltaState, chatbot, on, say
from support import START, run_python

ALICE = "users/alice"
HOSTILE = [
    "<script>alert(1)</script> <!-- x",
    "![x](http://example.com/a.png) [y]: z <http://example.com>",
    "a\n# Heading\n\n---\n===\n1. one\n- two\n+ three\n> quote\n    code\n```\n~~~\n| a | b |\n|---|---|",
    "**bold** _it_ __b__ snake_case `code` ~~gone~~ &lt; &#60; back\\slash\\",
    "=1+1",
    " @SUM(A1)",
]


@pytest.fixture
def store(clock):
    return EventStore.in_memory(clock=clock)


@pytest.fixture
def table(memory, tmp_path):
    def table(*columns, **options):
        table.losses = export_file(memory, tmp_path / "alice.csv", **options).losses
        with open(tmp_path / "alice.csv", encoding="utf-8-sig", newline="") as file:
            return [tuple(row[column] for column in columns) for row in csv.DictReader(file)]

    return table


def test_markdown_lists_facts_conversations_and_other_records(store, memory, tmp_path):
    memory.put("home", "Paris")
    memory.put("home", {"city": "Oslo", "rooms": [1, 2]}, stratum="identity", reason="moved")
    Memory(store, f"{ALICE}/sessions/s1").add_message("Hi.\nIt's me.", author="Al", timestamp="2025-01-02T03:04")
    Traces(memory).record("q", "execute", "looked")
    store.append([NewEvent(type="paid", namespace=ALICE, data={"euros": 5})])
    Memory(store, "users/alice2").put("home", "Rome")
    export_file(memory, tmp_path / "alice.md")
    lines = (tmp_path / "alice.md").read_text().replace("\u00a0", " ").splitlines()
    assert [line.rstrip() for line in lines if line] == [
        "# Data of users/alice",
        "As of 2026-03-01 12:00:00 UTC, without earlier versions or what was deleted.",
        "## users/alice",
        "### Facts",
        "**home** · 2026-03-01 12:00:00 UTC · identity · reason: moved",
        "> city: Oslo",
        "> rooms:",
        ">   • 1",
        ">   • 2",
        "### Trace q",
        "**execute** · 2026-03-01 12:00:00 UTC",
        "> looked",
        "### Other records",
        "**paid** · 2026-03-01 12:00:00 UTC",
        "> euros: 5",
        "## users/alice/sessions/s1",
        "### Conversation",
        "**Al (user)** · 2025-01-02 03:04:00 UTC",
        "> Hi.",
        "> It's me.",
        "## Not in this file",
        "- Left out 1 version: replaced, deleted, or not valid at this time.",
    ]


def test_history_has_every_version_delete_and_revert_with_its_writer(store, memory, table):
    memory.put("home", "Paris")
    Memory(store, ALICE, actor="bot", run="bad").put("home", "Mars", reason="guessed", causes=[1])
    revert(store, runs=["bad"], actor="admin", run="undo")
    memory.delete(memory.add_message("oops", conversation="c1").key)
    assert table("name", "text") == [("home", "Paris")]
    assert table("section", "name", "text", "details", "actor", "run", "reason", history=True) == [
        ("Facts", "home", "Paris", "replaced", "", "", ""),
        ("Facts", "home", "Mars", "reverted later; based on no. 1", "bot", "bad", "guessed"),
        ("Facts", "home", "", "revert of no. 2", "admin", "undo", ""),
        ("Facts", "home", "Paris", "current; based on no. 1, 3", "admin", "undo", ""),
        ("Conversation c1", "user", "oops", "deleted later", "", "", ""),
        ("Conversation c1", "message no. 5", "", "deleted", "", "", ""),
    ]


@pytest.mark.parametrize("durability", ["sync", "exit"])
@pytest.mark.parametrize("schema", [MessagesState, DeltaState])
def test_a_thread_is_its_messages_and_only_history_has_the_removed_ones(store, clock, table, schema, durability):
    graph = chatbot(store, ALICE, schema)
    say(graph, "forgotten", "gone")
    graph.checkpointer.delete_thread("gone")
    for text in ("secret", "long " * 900, "Hi"):
        first = say(graph, text, durability=durability)["messages"][0]
        clock.move(hours=1)
    graph.update_state(on(), {"messages": [RemoveMessage(first.id)]})
    said = [("user", "long " * 900), ("assistant", "4500 letters"), ("user", "Hi"), ("assistant", "2 letters")]
    assert table("name", "text") == [("assistant", "6 letters"), *said]
    assert [loss.split(" of ")[1] for loss in table.losses] == [
        "LangGraph: deleted or pruned.",
        "LangGraph, from before a thread's present state.",
    ]
    if durability == "sync":
        assert [time[11:13] for [time] in table("time")] == ["12", "13", "13", "14", "14"]
    steps = [row[1:] for row in table("section", "name", "text", history=True) if row[0] == "Thread history"]
    assert steps == [
        *[("user", "forgotten"), ("assistant", "9 letters"), ("the whole thread", "")],
        *[("user", "secret"), ("assistant", "6 letters"), *said, ("a message", "")],
    ]


def test_an_encrypted_thread_is_reported(store, table):
    say(chatbot(store, ALICE, serde=EncryptedSerializer.from_pycryptodome_aes(key=b"k" * 16)), "Hi")
    assert table("name", "text") == [("messages", "(encrypted)")]
    assert "Left out the encrypted content of 1 LangGraph thread. The JSON format holds it." in table.losses


def test_a_thread_is_exported_without_importing_langchain_or_langgraph(path, tmp_path):
    with EventStore(path) as store:
        say(chatbot(store, ALICE), "Is it far?")
    code = """
import sys
from eventstore import EventStore, Memory
from eventstore.tools.exporters import export_file
from eventstore.tools.importers import import_file
with EventStore(sys.argv[1]) as store:
    for name in "a.md", "a.json":
        export_file(Memory(store, "users/alice"), f"{sys.argv[2]}/{name}")
    import_file(store, f"{sys.argv[2]}/a.json")
assert not [name for name in sys.modules if name.startswith(("langchain", "langgraph"))]
"""
    run_python(code, path, tmp_path)
    assert all(text in (tmp_path / "a.md").read_text() for text in ("Is it far?", "Why do you ask?"))


def test_serialized_objects_become_plain_data_and_a_pickle_is_not_read():
    @dataclass
    class Trip:
        day: date

    value = {"trip": Trip(date(2026, 1, 2)), "id": UUID(int=1), "at": START, "tags": {"a"}, 1: b"\xff"}
    assert decode_value(*JsonPlusSerializer().dumps_typed(value)) == {
        "trip": {"day": "2026-01-02"},
        "id": "0" * 31 + "1",
        "at": START.isoformat(),
        "tags": ["a"],
        1: b"\xff",
    }
    assert decode_value(*JsonPlusSerializer().dumps_typed([AIMessage("Hi")]))[0]["content"] == "Hi"
    for format, data in ("pickle", pickle.dumps(1)), ("msgpack", b"\xc1"), ("msgpack", b"\xd4\x05\x01"):
        assert decode_value(format, data) == Undecoded(UNKNOWN_FORMAT)
    assert decode_value("msgpack+aes", b"") == Undecoded(ENCRYPTED)


@pytest.mark.parametrize("text", HOSTILE, ids=range(len(HOSTILE)))
def test_stored_text_stays_text(store, memory, tmp_path, table, text):
    child = Memory(store, f"{ALICE}/{' '.join(text.replace('/', '').split())}", actor=text, run=text)
    child.put(text, text, reason=text)
    child.add_message(text, author=text, conversation=text)
    export_file(memory, tmp_path / "alice.md")
    tokens = MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse((tmp_path / "alice.md").read_text())
    assert [token.tag for token in tokens if token.type == "heading_open"] == ["h1", "h2", "h3", "h3"]
    assert {token.tag for token in tokens} == {"", "h1", "h2", "h3", "p", "blockquote"}
    inline = [child for token in tokens for child in token.children or ()]
    assert {each.type for each in inline} <= {"text", "hardbreak", "strong_open", "strong_close"}
    assert sum(each.type == "strong_open" for each in inline) == 2
    quoted = [child.content for token in tokens if token.level == 2 for child in token.children or ()]
    assert " ".join(quoted).split() == text.split() * 2
    safe = f"'{text}" if text.lstrip()[0] in "=@" else text
    assert table("name", "text", "actor", "run", "reason")[0] == (safe,) * 5


def test_control_codes_are_written_out_and_long_or_binary_values_are_accounted_for(store, memory, table, tmp_path):
    memory.put("a", "\x1b[2J\u202e\r")
    memory.put("b", "x" * 16_000 + "=1")
    memory.put("c", b"\xff")
    assert table("text") == [("\\x1b[2J\\u202e\\r",), ("x" * 16_000,), ("'=1",), ("(1 byte of binary data)",)]
    assert table.losses == ["Left out the bytes of 1 binary value, such as images. The JSON format holds them."]
    with pytest.raises(InvalidInputError, match="neither JSON nor a table"):
        import_file(store, tmp_path / "alice.csv")

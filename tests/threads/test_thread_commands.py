"""The commands show a thread as text, and an export of it can still be imported."""

import csv
import io
import json

import pytest
from langchain_core.messages import RemoveMessage, ToolMessage
from langgraph.config import get_store
from langgraph.graph import MessagesState
from langgraph.types import Command
from thread_graphs import THREAD, calling, replying, thread_of

from eventstore import EventStore
from eventstore.tools.adapters.langgraph import LangGraphStore
from exporting import DeltaState, chatbot, on, say
from support import cli, cli_json

pytestmark = pytest.mark.in_ram

LONG = " ".join(f"word{number}" for number in range(1500))


@pytest.fixture
def entries(path):
    """A thread with a long message, which is then removed, a tool call, and an answer that came from an item."""

    def reply(_):
        forecast = get_store().get(("weather",), "today").value["text"]
        return {"messages": [calling(), ToolMessage(forecast, tool_call_id="c1"), ("ai", "Wear a hat.\x1b[2J")]}

    with EventStore(path) as store:
        graph = replying(store, MessagesState, reply, store=LangGraphStore(store))
        graph.store.put(("weather",), "today", {"text": "Snow"})
        first = say(graph, LONG, durability="sync")["messages"][0]
        graph.update_state(on(), {"messages": [RemoveMessage(first.id)]})
        return thread_of(store).history()


def test_log_why_and_impact_show_text(path, entries):
    answer = '(calls weather {"city": "Tromsø"}) | tool in messages: Snow | assistant in messages: Wear a hat.\\x1b[2J'
    for command in ("log",), ("why", entries[3].key, "-n", THREAD), ("impact", 1):
        text = cli(command[0], path, *command[1:]).stdout
        assert answer in text
        assert "base64" not in text
        assert "langgraph.part" not in text
    log = cli("log", path).stdout
    assert "user in messages: word0 word1" in log
    assert "(removes the message " in log
    assert max(map(len, log.splitlines())) < 500
    assert "a piece of a long value" in cli("log", path, "--type", "langgraph.part").stdout


def test_json_and_csv_have_the_decoded_values(path, entries):
    events = {event["seq"]: event for event in cli_json("log", path)}
    assert list(events) == list(range(1, len(events) + 1))
    assert events[entries[0].seq]["decoded"]["writes"][0]["value"][0]["content"] == LONG
    decoded = events[entries[3].seq]["decoded"]
    assert cli_json("why", path, entries[3].seq)[0]["event"]["decoded"] == decoded
    written, saved, *_ = cli_json("impact", path, 1)
    [change] = saved["decoded"]["changes"]
    assert (written["decoded"], change["appended"][1]["content"], len(change["appended"])) == (decoded, "Snow", 3)
    text = cli("log", path, "--csv").stdout
    rows = {int(row["seq"]): row for row in csv.DictReader(io.StringIO(text))}
    assert (json.loads(rows[entries[3].seq]["data"]), "base64" in text) == (decoded, False)


def test_history_diff_and_replay_agree_with_the_library(path, entries):
    assert [
        (each["key"], each["value"], each["deleted"]) for each in cli_json("history", path, "-n", "langgraph")[1:]
    ] == [(entry.key, entry.value, entry.deleted) for entry in entries]
    assert f"{entries[0].key}  (removed)" in cli("history", path, "-n", THREAD).stdout
    result = cli("diff", path, entries[0].seq, "-n", THREAD)
    assert [line.split()[:3] for line in result.stdout.splitlines()[1:]] == [
        [sign, entry.key, f"{entry.role}:"] for sign, entry in zip("-+++", entries, strict=False)
    ]
    assert result.stderr == ""
    assert [each["key"] for each in cli_json("replay", path, "-n", THREAD)] == [entry.key for entry in entries[1:4]]
    assert f"user: {LONG}" in cli("replay", path, "--at", entries[3].seq).stdout
    assert cli("get", path, entries[2].key, "-n", THREAD).stdout == "Snow\n"


@pytest.mark.parametrize("options", [(), ("--history",)])
@pytest.mark.parametrize("schema", [MessagesState, DeltaState])
def test_an_export_has_the_text_and_the_graph_resumes_from_it(path, tmp_path, schema, options):
    with EventStore(path) as store:
        for text in LONG, "Is it far?":
            say(chatbot(store, "langgraph", schema), text)
    cli("export", path, tmp_path / "a.json", "-n", "langgraph", *options)
    text = (tmp_path / "a.json").read_text()
    assert all(json.dumps(each) in text for each in (LONG, "Is it far?", "Why do you ask?"))
    cli("import", tmp_path / "b.mem", tmp_path / "a.json", "-n", "langgraph")
    with EventStore(tmp_path / "b.mem") as store:
        chatbot(store, "langgraph", schema).invoke(Command(resume="No."), on())
        assert [entry.value for entry in thread_of(store).messages()][::3] == [LONG, "No."]

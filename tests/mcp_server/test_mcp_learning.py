"""The MCP tools by which the client's model learns from messages."""

import jsonschema
import pytest

from eventstore import Beliefs, ConflictError, InvalidInputError, Memory
from eventstore.tools.mcp.learning_tools import LEARNING_TOOLS

OSLO = {"key": "home", "value": "Oslo", "messages": [1]}


@pytest.fixture
def call(memory):
    def checked(name, **arguments):
        [tool] = (each for each in LEARNING_TOOLS if each.name == name)
        result = tool.call(memory, arguments)
        jsonschema.validate(arguments, tool.input_schema)
        jsonschema.validate(result, tool.output_schema)
        return result

    return checked


def test_a_model_reads_a_portion_and_records_its_facts_once(store, memory, call):
    assert call("unlearned")["portion"] is None
    memory.put("home", "Paris")
    memory.put("pet", "cat")
    Memory(store, "users/alice/below").add_message("Out of reach")
    said = memory.add_message("I moved to Oslo, without the cat")
    shown = call("unlearned")
    assert [each["key"] for each in shown["known_facts"]] == ["home", "pet"]
    assert [(each["id"], each["text"]) for each in shown["messages"]] == [(1, said.value)]
    unseen = memory.add_message("One more thing")
    result = call("learn", portion=shown["portion"], facts=[OSLO, {"key": "pet", "remove": True}])
    assert result == {"remaining": 1, "changed": ["home"], "removed": ["pet"]}
    assert (memory.get("home").causes, Beliefs(memory).unlearned()) == ((said.seq,), [unseen])
    with pytest.raises(ConflictError, match=r"learned from meanwhile\. Call unlearned again"):
        call("learn", portion=shown["portion"], facts=[OSLO])
    shown = call("unlearned")
    assert [(each.get("id"), each["text"]) for each in shown["earlier_messages"]] == [(None, said.value)]
    assert call("learn", portion=shown["portion"], facts=[OSLO]) == {"remaining": 0}


def test_a_bad_or_outdated_result_is_refused_whole(store, memory, call):
    memory.put("rule", "Ask", kind="anchor")
    first, _ = memory.add_message("I live in Oslo"), memory.add_message("Hi")
    portion = call("unlearned")["portion"]
    for arguments, problem in (
        ({"facts": [OSLO, {"key": "rule", "remove": True}]}, "an anchor"),
        ({"facts": [OSLO | {"messages": [3]}]}, "was not shown"),
        ({"facts": [OSLO | {"value": "x" * 20_001}]}, "length <= 20000"),
        ({"portion": 1}, "no portion 1"),
        ({"portion": 99}, "no point 99"),
    ):
        with pytest.raises(InvalidInputError, match=problem):
            call("learn", **{"portion": portion, "facts": [OSLO]} | arguments)
    assert store.head.seq == portion
    store.erase(memory.namespace, first.key, purge=False)
    with pytest.raises(ConflictError, match="erased meanwhile"):
        call("learn", portion=portion, facts=[OSLO])
    assert memory.get("home") is None

"""Which messages a context keeps together."""

import random

import pytest

from eventstore import EventStore, Memory
from random_chats import OUTPUT_OF, RandomChat
from support import seqs

REASONING = {"type": "reasoning", "id": "rs_1", "summary": []}
ANSWER = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Done"}]}
QUESTION = {"role": "user", "content": "And?"}
APPROVAL = [{"type": "mcp_approval_request", "id": "a"}, {"type": "mcp_approval_response", "approval_request_id": "a"}]
FROM_PROGRAM = {"caller": {"type": "program", "caller_id": "p"}}


def call(name):
    return {"type": "function_call", "call_id": name}


def output(name):
    return {"type": "function_call_output", "call_id": name, "output": "ok"}


def groups(*messages):
    """Return the positions of the messages that come into the context together as the budget grows, oldest first."""
    memory = Memory(EventStore.in_memory())
    for message in messages:
        memory.add_message(message)
    found, before = [], set()
    for budget in range(len(messages) + 1):
        shown = {seq - 1 for seq in seqs(memory.context(budget, count_tokens=lambda _: 1).pieces)}
        found += [sorted(shown - before)] if shown - before else []
        before |= shown
    return sorted(found)


@pytest.mark.parametrize("kind", OUTPUT_OF)
def test_every_kind_of_call_in_the_sdk_stays_with_its_output_and_its_reasoning(kind):
    made, answered = RandomChat(random.Random(kind)).call_and_output(kind, "c1")
    assert (groups(made, answered), groups(REASONING, made, answered)) == ([[0, 1]], [[0, 1, 2]])
    assert groups(made) == groups(answered) == groups(REASONING, made) == []


@pytest.mark.parametrize(
    ("messages", "expected"),
    [
        ([REASONING, call("a"), call("b"), output("b"), output("a"), REASONING, ANSWER], [[0, 1, 2, 3, 4], [5, 6]]),
        ([REASONING, call("a"), call("b"), output("a"), QUESTION], [[4]]),
        ([REASONING, REASONING, {"type": "web_search_call"}, ANSWER, QUESTION], [[0, 1, 2, 3], [4]]),
        ([REASONING, call("a"), output("a"), call("b"), output("b")], [[0, 1, 2], [3, 4]]),
        ([REASONING, QUESTION, ANSWER, REASONING], [[1], [2]]),
        ([REASONING, ANSWER, REASONING], [[0, 1]]),
        ([*APPROVAL, REASONING, {"type": "mcp_call", "approval_request_id": "a"}, ANSWER], [[0, 1, 2, 3, 4]]),
        ([{"type": "tool_search_call"}, {"type": "tool_search_output"}], [[0, 1]]),
        ([{"type": "program", "call_id": "p"}, call("a") | FROM_PROGRAM, output("a")], [[0, 1, 2]]),
        (
            [{"type": "local_shell_call", "id": "l", "call_id": "c"}, {"type": "local_shell_call_output", "id": "l"}],
            [[0, 1]],
        ),
        (
            [
                {"role": "assistant", "content": [{"type": "server_tool_use", "id": "s"}]},
                {"role": "assistant", "content": [{"type": "web_search_tool_result", "tool_use_id": "s"}]},
            ],
            [[0, 1]],
        ),
    ],
    ids=range(11),
)
def test_what_belongs_together_is_shown_together_or_not_at_all(messages, expected):
    assert groups(*messages) == expected


def test_reasoning_belongs_to_its_own_conversation(memory):
    memory.add_message(REASONING, conversation="a")
    memory.add_message(QUESTION, conversation="b")
    memory.add_message(ANSWER, conversation="a")
    assert seqs(memory.context().pieces) == [1, 3, 2]


def test_a_summary_does_not_take_reasoning_from_a_call_that_still_waits(memory):
    memory.configure(decay=0.1)
    for message in (QUESTION, ANSWER, QUESTION, REASONING, call("a")):
        memory.add_message(message)
    [summary] = memory.maintain(lambda _: "A talk").summaries
    assert len(summary.sources) == 3


def test_newly_paired_kinds_count_as_turns_as_they_always_did(memory):
    memory.add_message(APPROVAL[1], role="user")
    memory.add_message([{"type": "mcp_tool_result", "tool_use_id": "x"}])
    memory.add_message(output("a"), role="user")
    assert memory.conversations()[0].turns == 2

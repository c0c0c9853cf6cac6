"""What a context does with an entry that is too large: what it keeps, and what it never cuts."""

import base64
import json
import random

import pytest

from eventstore import EventStore, Memory

FILLER = "We went over the packing list once more. "
LONG = "line of a file\n" * 2000


def blob(size):
    return base64.b64encode(random.Random(size).randbytes(size)).decode()


def anthropic(*parts, result=LONG, call_input=None):
    return [
        {"role": "assistant", "content": [*parts, {"type": "tool_use", "id": "t", "name": "f", "input": call_input}]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "t", "content": result}]},
    ]


def responses(output, kind="function_call"):
    return [{"type": kind, "call_id": "c"}, {"type": f"{kind}_output", "call_id": "c", "output": output}]


DATA = blob(9000)
URL = f"data:image/png;base64,{DATA}"
THOUGHT = "Let me think about it. " * 40
IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": DATA}}
GEMINI_CALL = {"id": "c", "function": {"name": "f"}, "extra_content": {"google": {"thought_signature": DATA}}}
HAVE_DATA = {
    "signature": anthropic({"type": "thinking", "thinking": THOUGHT, "signature": DATA}),
    "redacted": anthropic({"type": "redacted_thinking", "data": DATA}),
    "search result": anthropic({"type": "web_search_tool_result", "content": [{"encrypted_content": DATA}]}),
    "image in a result": anthropic(result=[IMAGE, {"type": "text", "text": LONG}]),
    "reasoning": [{"type": "reasoning", "summary": [], "encrypted_content": DATA}, *responses(LONG)],
    "compaction": [{"type": "compaction", "encrypted_content": DATA}],
    "screenshot": responses({"type": "computer_screenshot", "image_url": URL}, "computer_call"),
    "image in an output": responses([{"type": "input_image", "image_url": URL}, {"type": "input_text", "text": LONG}]),
    "generated image": [{"type": "image_generation_call", "id": "i", "result": DATA}],
    "audio": [{"role": "assistant", "content": LONG, "audio": {"id": "a", "data": DATA}}],
    "thought signature": [
        {"role": "assistant", "tool_calls": [GEMINI_CALL]},
        {"role": "tool", "tool_call_id": "c", "content": LONG},
    ],
}


@pytest.fixture
def memory():
    with EventStore.in_memory() as store:
        yield Memory(store)


def stored(context):
    return json.dumps([piece.entry.message for piece in context.pieces])


@pytest.mark.parametrize("name", HAVE_DATA)
def test_encoded_fields_are_sent_whole_and_are_neither_counted_nor_shown(memory, name):
    for message in [{"role": "user", "content": "Go on."}, *HAVE_DATA[name]]:
        memory.add_message(message)
    for budget in (800, 4000, 100_000):
        context = memory.context(budget)
        assert (context.left_out, DATA in stored(context), DATA[:40] in context.text) == ([], True, False)


def test_signed_text_is_whole_or_absent_at_every_budget(memory):
    for message in HAVE_DATA["signature"]:
        memory.add_message(message)
    outcomes = {(THOUGHT in (sent := stored(memory.context(budget))), "think" in sent) for budget in range(0, 900, 15)}
    assert outcomes == {(True, True), (False, False)}


@pytest.mark.parametrize("text", [DATA, f"Here it is: {DATA} as you asked.", f"{FILLER * 20}{DATA} {FILLER * 20}"])
def test_encoded_data_in_free_text_is_counted_and_never_cut_in_two(memory, text):
    for message in anthropic(result=text):
        memory.add_message(message)
    assert memory.context(100_000).tokens > len(DATA) / 4
    for budget in (300, 1000, 2000):
        context = memory.context(budget)
        assert (context.pieces[-1].is_cut, DATA[:8] in stored(context), DATA[-8:] in stored(context)) == (
            True,
            False,
            False,
        )


def test_a_tools_input_is_text_whatever_its_fields_are_called(memory):
    for message in anthropic(result="ok", call_input={"type": "file", "signature": "Yours, Ada", "body": LONG}):
        memory.add_message(message)
    assert memory.context(100_000).tokens > len(LONG) / 5
    assert [piece.is_cut for piece in memory.context(500).pieces] == [True, False]


def test_an_image_in_a_fact_is_only_named(memory):
    memory.put("photo", {"of": "Ada", "url": URL, "part": IMAGE})
    memory.put("icon", URL)
    assert memory.context().text.splitlines() == [
        '[learning] photo: {"of": "Ada", "url": "(image/png)", "part": {"type": "image", "source": "(image/png)"}}',
        "[learning] icon: (image/png)",
    ]


@pytest.mark.parametrize(
    ("filler", "match", "query"),
    [
        (FILLER, "The locker code is 7315.", "locker code"),
        (FILLER, "7315 opens both LOCKERS.", "what opens the locker?"),
        ("The code of conduct is long. ", "The locker code is 7315.", "locker code"),
        ("Wir haben die Liste geprüft. ", "Die Schließfachnummer ist 7315.", "schliessfachnummer"),
        ("我们又检查了一遍行李清单", "储物柜的密码是7315", "储物柜密码"),
        ('{"item":"socks","count":2},', '{"locker_code":7315},', "locker code"),
    ],
)
@pytest.mark.parametrize("place", [0, 0.5, 1])
@pytest.mark.parametrize("held_as", ["old message", "recent message", "tool result", "fact", "field"])
def test_a_hit_that_is_cut_keeps_the_part_that_matched(memory, filler, match, query, place, held_as):
    text = f"{filler * int(400 * place)}{match} {filler * int(400 * (1 - place))}"
    if held_as in ("fact", "field"):
        memory.put("notes", text if held_as == "fact" else {"pages": [text[:100], text]})
    elif held_as == "tool result":
        for message in anthropic(result=text):
            memory.add_message(message, conversation="now")
    else:
        memory.add_message(text, conversation="old" if held_as == "old message" else "now")
    context = memory.context(500, query=query, conversation="now")
    piece = context.pieces[-1]
    assert (piece.is_cut, "7315" in piece.text, "(cut: entry" in piece.text) == (True, True, True)
    assert "7315" in json.dumps(context.messages)
    assert context.tokens <= 500


def test_a_hit_is_not_cut_if_nothing_else_needs_the_room(memory):
    entry = memory.add_message(FILLER * 50, conversation="old")
    [piece] = memory.context(len(FILLER) * 55, query="packing", conversation="now", count_tokens=len).pieces
    assert (piece.is_cut, piece.entry) == (False, entry)


@pytest.mark.parametrize("output", [URL, f"Here it is: {URL} as you asked."])
def test_an_image_within_a_text_is_only_named(memory, output):
    for message in responses(output):
        memory.add_message(message)
    context = memory.context(100_000)
    assert (context.messages[1]["output"], context.tokens < 100) == (output.replace(URL, "(image/png)"), True)
    assert memory.shown(memory.record(context)).is_exact


def test_an_earlier_answer_loses_its_thinking_rather_than_its_place(memory):
    thinking = {"type": "thinking", "thinking": THOUGHT * 30, "signature": DATA}
    memory.add_message("Which city?")
    memory.add_message([thinking, {"type": "text", "text": "Bergen. " * 200}], role="assistant")
    memory.add_message("Is it cold there?")
    context = memory.context()
    assert context.messages[1]["content"] == [{"type": "text", "text": "Bergen. " * 200}]
    assert memory.shown(memory.record(context)).messages == context.messages


def test_a_hit_does_not_show_thinking(memory):
    thinking = {"type": "thinking", "thinking": "PRIVATE locker", "signature": "s"}
    memory.add_message([thinking, {"type": "text", "text": "Locker 7315"}], role="assistant", conversation="old")
    memory.add_message({"type": "reasoning", "summary": [{"text": "PRIVATE locker"}]}, conversation="old")
    [piece] = memory.context(query="locker", conversation="new").pieces
    assert piece.text.endswith("assistant: Locker 7315\n")


ROWS = [f"row {number} is fine" for number in range(900)]


@pytest.mark.parametrize(
    "messages",
    [
        anthropic(result=[{"type": "text", "text": row} for row in ROWS]),
        anthropic(result="ok", call_input={"rows": ROWS}),
        responses([{"type": "input_text", "text": row} for row in ROWS]),
        responses({"rows": ROWS}),
    ],
)
def test_many_small_parts_are_cut_as_one_text(memory, messages):
    for message in [{"role": "user", "content": "List them"}, *messages]:
        memory.add_message(message)
    context = memory.context(1000)
    assert (context.left_out, "row 0 is" in context.text, "row 899 is" in context.text) == ([], True, True)
    assert memory.shown(memory.record(context)).text == context.text


def test_a_question_after_a_pasted_document_is_kept(memory):
    text = f"Here is the contract. {' '.join(ROWS)} Can I cancel before June?"
    memory.add_message(text)
    [piece] = memory.context(500, query=text).pieces
    assert (piece.entry.value[:21], piece.entry.value[-25:]) == ("Here is the contract.", "Can I cancel before June?")

"""`for_api` on random conversations, against the SDKs' types and the APIs' rules."""

import json
import random
import re

import msgspec
import pytest

from api_rules import APIS, check_request
from eventstore import EventStore, Memory, Prompt
from random_chats import BLOCKS, OUTPUT_OF, PDF, PNG, SERVER_RESULTS, SINGLE_ITEMS, RandomChat

SHAPES = (*APIS, "mixed")
SEEDS = range(2)
every_conversation = pytest.mark.parametrize(("shape", "seed"), [(shape, seed) for shape in SHAPES for seed in SEEDS])

# What a request requires of these items, and a response does not.
FINISHED = {"status": "completed", "execution": "client"}
ONLY_IN_REQUESTS = {
    "additional_tools": [{"role": "developer"}],
    "video_read_call": [
        FINISHED | {"start_seconds": 0, "end_seconds": 1, "modalities": []},
        FINISHED | {"output": "Too long"},
    ],
}


def memory_with(messages):
    memory = Memory(EventStore.in_memory())
    with memory.batch() as batch:
        batch.put("home", "Oslo")
        for message in messages:
            batch.add_message(message)
    return memory


def chat(shape, seed, turns):
    return RandomChat(random.Random(f"{shape} {seed}")).conversation(shape, turns)


def check_every_api(prompt):
    requests = {api: prompt.for_api(api) for api in APIS}
    for api, request in requests.items():
        check_request(api, request)
        sent, other_vendor = json.dumps(request), "openai" if api == "anthropic" else "anthropic"
        assert f"sealed-{other_vendor}" not in sent
        assert f"file-{other_vendor}" not in sent
        assert api != "openai-chat" or "sealed-" not in sent
        texts = re.findall(r'"(?:text|content|output)": "((?:[^"\\]|\\.)*)"', sent)
        assert not any(PNG in text or PDF in text for text in texts)
    return requests


@every_conversation
def test_every_api_accepts_the_context_at_every_budget(shape, seed):
    """Each piece costs one token, so these are all the budgets that there are. The others make the packer cut."""
    messages = chat(shape, seed, turns=3)
    memory = memory_with(messages)
    for budget in range(len(messages) + 2):
        check_every_api(memory.context(budget, count_tokens=lambda _: 1))
    for budget in (60, 150, 400, 1000):
        check_every_api(memory.context(budget))


@every_conversation
def test_all_that_was_said_is_sent_once_and_not_as_the_system(shape, seed):
    context = memory_with(chat(shape, seed, turns=10)).context(10**6)
    said = sorted(re.findall(r"said-\d+\.", json.dumps([piece.entry.message for piece in context.pieces])))
    for request in check_every_api(context).values():
        history = request.get("messages") or request["input"]
        spoken = [message for message in history if message.get("role") not in ("system", "developer")]
        assert sorted(re.findall(r"said-\d+\.", json.dumps(spoken))) == said
        assert len(re.findall("said-", json.dumps(request))) == len(said) > 0


@every_conversation
def test_a_request_is_valid_whichever_pieces_were_erased_or_are_missing(shape, seed):
    context, rng = memory_with(chat(shape, seed, turns=5)).context(10**6), random.Random(seed)

    def erased(piece):
        entry = msgspec.structs.replace(piece.entry, message=None, value=None)
        return msgspec.structs.replace(piece, entry=entry, text="[message] (erased)\n")

    for _ in range(10):
        pieces = [erased(piece) if rng.random() < 0.2 else piece for piece in context.pieces if rng.random() < 0.9]
        requests = check_every_api(Prompt(context.log_id, context.namespace, context.point, pieces))
        gone = sum(piece.text == "[message] (erased)\n" for piece in pieces)
        assert requests["anthropic"]["system"].count("(erased)") == gone


@every_conversation
def test_a_message_with_fields_missing_or_of_the_wrong_type_never_raises(shape, seed):
    rng = random.Random(seed)

    def damaged(value):
        if rng.random() < 0.08:
            return rng.choice([None, 1, "", "text", [], [None], {}, {"type": []}, b"\xff", float("nan")])
        if type(value) is dict:
            return {name: damaged(item) for name, item in value.items() if rng.random() < 0.95}
        return list(map(damaged, value)) if type(value) is list else value

    messages = [{"n": 1} | {name: damaged(item) for name, item in each.items()} for each in chat(shape, seed, turns=12)]
    context = memory_with(messages).context(10**6)
    check_request("openai-chat", context.for_api("openai-chat"))
    assert context.for_api("anthropic")["messages"][0]["role"] == "user"
    assert context.for_api("openai-responses")["input"]


@pytest.mark.parametrize("kind", [*OUTPUT_OF, *SINGLE_ITEMS])
def test_every_kind_of_item_in_the_sdk_goes_back_to_the_responses_api_as_that_kind(kind):
    maker = RandomChat(random.Random(kind))
    for _ in range(5):
        items = maker.call_and_output(kind, "call_1") if kind in OUTPUT_OF else [maker.item(kind)]
        for item, fields in zip(items, ONLY_IN_REQUESTS.get(kind, ()), strict=False):
            item |= fields
        sent = check_every_api(memory_with(items).context(10**6))["openai-responses"]["input"]
        assert [item["type"] for item in sent] == [item["type"] for item in items]


@pytest.mark.parametrize("kind", SERVER_RESULTS)
def test_every_server_tool_in_the_sdk_goes_back_to_anthropic_as_one_and_to_openai_as_a_function(kind):
    maker = RandomChat(random.Random(kind))
    for _ in range(5):
        call = maker.dump(BLOCKS["server_tool_use"], "anthropic")
        content = [call, maker.dump(BLOCKS[kind], "anthropic", tool_use_id=call["id"])]
        requests = check_every_api(memory_with([{"role": "assistant", "content": content}]).context(10**6))
        assert [block["type"] for block in requests["anthropic"]["messages"][1]["content"]] == [call["type"], kind]
        assert [message["role"] for message in requests["openai-chat"]["messages"][1:]] == ["assistant", "tool"]

"""Checking a request as each model API would: against its SDK's types, and against the rules that they do not show."""

import json
import re
import types
import typing
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cache

import typing_extensions
from anthropic.types.message_create_params import MessageCreateParamsNonStreaming
from openai.types.chat.completion_create_params import CompletionCreateParamsNonStreaming
from openai.types.responses.response_create_params import ResponseCreateParamsNonStreaming

APIS = ("anthropic", "openai-chat", "openai-responses")
NAME = re.compile(r"[a-zA-Z0-9_-]{1,64}")
THINKING = ("thinking", "redacted_thinking")


def check_request(api, arguments):
    """Raise AssertionError if the API would refuse these arguments."""
    request_type, others, check_rules = {
        "anthropic": (MessageCreateParamsNonStreaming, {"max_tokens": 1}, check_anthropic),
        "openai-chat": (CompletionCreateParamsNonStreaming, {}, check_chat),
        "openai-responses": (ResponseCreateParamsNonStreaming, {}, check_responses),
    }[api]
    assert json.loads(json.dumps(arguments, allow_nan=False, ensure_ascii=False).encode()) == arguments
    assert not (fault := type_fault(arguments | others | {"model": "m"}, request_type)), fault
    check_rules(arguments)


@cache
def fields_of(typed_dict):
    hints = typing_extensions.get_type_hints(typed_dict, include_extras=True)
    return hints, {name for name, hint in hints.items() if typing.get_origin(hint) is typing.Required}


@cache
def taken_apart(hint):
    return typing_extensions.is_typeddict(hint), typing.get_origin(hint), typing.get_args(hint)


def type_fault(value, hint):
    """Say why a value is not of a type. Pydantic would allow unknown fields, and not look into an `Iterable`."""
    is_typed_dict, origin, arguments = taken_apart(hint)
    if is_typed_dict:
        hints, required = fields_of(hint)
        if type(value) is not dict or not required <= value.keys() <= hints.keys():
            return f"not the fields of {hint.__name__}"
        names = sorted(value, key=lambda name: name not in ("type", "role"))
        return next((f"{name}: {fault}" for name in names if (fault := type_fault(value[name], hints[name]))), None)
    if origin in (typing.Required, typing.Annotated):
        return type_fault(value, arguments[0])
    if origin in (typing.Union, types.UnionType):
        faults = []
        for each in arguments:
            if not (fault := type_fault(value, each)):
                return None
            faults.append(fault)
        return max(faults, key=lambda fault: fault.count(": "))
    if origin is typing.Literal:
        return None if value in arguments else "not an allowed value"
    if origin in (list, Iterable, Sequence, dict):
        if type(value) is not (dict if origin is dict else list):
            return f"not a {origin.__name__}"
        items = value.values() if origin is dict else value
        return next(filter(None, (type_fault(item, arguments[-1]) for item in items)), None)
    fits = hint is object or type(value) is hint or (hint is float and type(value) is int)
    return None if fits else f"not a {hint.__name__}"


def blocks_of(holder):
    content = holder.get("content", [])
    return [{"type": "text", "text": content}] if type(content) is str else content


def field_of_each(blocks, kind, field):
    return [block[field] for block in blocks if block["type"] == kind]


def check_anthropic(arguments):
    messages = arguments["messages"]
    assert [message["role"] for message in messages] == (["user", "assistant"] * len(messages))[: len(messages) or 1]
    every = [block for message in messages for block in blocks_of(message)]
    asked, running = [], set()
    for message in messages:
        blocks = blocks_of(message)
        kinds = [block["type"] for block in blocks]
        assert blocks
        assert field_of_each(blocks[: len(asked)], "tool_result", "tool_use_id") == asked
        assert "tool_result" not in kinds[len(asked) :]
        asked = field_of_each(blocks, "tool_use", "id")
        assert kinds[-1] not in THINKING
        assert message["role"] == "assistant" or not any(
            kind.endswith("tool_use") or kind in THINKING for kind in kinds
        )
        assert message["role"] == "user" or {"image", "document"}.isdisjoint(kinds)
        for block in blocks:
            check_anthropic_block(block, running)
    assert not asked
    assert messages[-1]["role"] == "user" or running
    ids = field_of_each(every, "tool_use", "id") + field_of_each(every, "server_tool_use", "id")
    assert len(set(ids)) == len(ids)
    marks = [block["cache_control"].get("ttl", "5m") for block in every if "cache_control" in block]
    assert (len(marks) <= 4, marks) == (True, sorted(marks))


def check_anthropic_block(block, running):
    kind = block["type"]
    assert kind != "text" or block["text"].strip()
    if kind == "tool_use":
        assert NAME.fullmatch(block["id"])
        assert re.fullmatch(r"[a-zA-Z0-9_-]{1,128}", block["name"])
        assert block.get("caller", {}).get("tool_id") in {None, *running}
    elif kind == "server_tool_use":
        running.add(block["id"])
    elif kind.endswith("_tool_result"):
        assert block["tool_use_id"] in running
        running.remove(block["tool_use_id"])
    elif kind == "tool_result":
        assert not block.get("is_error") or {inner["type"] for inner in blocks_of(block)} == {"text"}
        for inner in blocks_of(block):
            assert "cache_control" not in inner
            check_anthropic_block(inner, running)


def check_chat(arguments):
    assert arguments["messages"]
    asked, ids = [], []
    for message in arguments["messages"]:
        assert NAME.fullmatch(message.get("name", "x"))
        if message["role"] == "tool":
            assert message["tool_call_id"] in asked
            asked.remove(message["tool_call_id"])
            continue
        assert not asked
        assert message["content"] or message.get("tool_calls")
        assert 1 <= len(message.get("tool_calls", [None])) <= 128
        for call in message.get("tool_calls", []):
            assert 1 <= len(call["id"]) <= 40
            assert NAME.fullmatch(call[call["type"]]["name"])
            assert call["type"] == "custom" or type(json.loads(call["function"]["arguments"])) is dict
            asked.append(call["id"])
        ids += asked
    assert (asked, len(set(ids))) == ([], len(ids))


def check_responses(arguments):
    items = arguments["input"]
    assert items
    ids = Counter(item["id"] for item in items if "id" in item and item["type"] != "local_shell_call_output")
    assert set(ids.values()) <= {1}
    waiting, called, has_reasoning = {}, set(), False
    for item, following in zip(items, [*items[1:], {"role": "user"}], strict=True):
        kind = item.get("type", "message")
        assert item.get("caller", {}).get("caller_id") in {None, *called}
        assert item.get("approval_request_id") in {None, *called}
        assert kind != "message" or item["content"]
        assert kind != "compaction_trigger" or item is items[-1]
        if kind == "reasoning":
            assert following.get("role", "assistant") == "assistant"
            assert following.get("type") not in ("function_call_output", "custom_tool_call_output")
            assert "id" in following or item.get("encrypted_content")
        elif kind in ("message", "function_call", "custom_tool_call"):
            assert has_reasoning or "id" not in item
        has_reasoning = kind == "reasoning" or (has_reasoning and item.get("role", "assistant") == "assistant")
        if kind in ("function_call", "custom_tool_call"):
            assert NAME.fullmatch(item["name"])
            assert 1 <= len(item["call_id"]) <= 64
            assert kind != "function_call" or type(json.loads(item["arguments"])) is dict
        if kind.endswith("_output") or kind == "mcp_approval_response":
            name = item.get("call_id") or item.get("approval_request_id") or item["id"]
            assert waiting.pop(name, None) == kind
        elif "call_id" in item or kind == "mcp_approval_request":
            name = item.get("call_id") or item["id"]
            assert name not in called
            called.add(name)
            special = {"tool_search_call": "tool_search_output", "mcp_approval_request": "mcp_approval_response"}
            waiting[name] = special.get(kind, f"{kind}_output")
    callers = {item["caller"].get("caller_id") for item in items if "caller" in item}
    assert waiting.keys() <= callers

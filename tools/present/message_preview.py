"""A message as one text for a row of a list: its words and tool calls, without ids and encoded data."""

from typing import Any

from msgspec.structs import replace

from eventstore.projections.entries.schema import Entry
from eventstore.projections.entries.text import as_text, text_of
from eventstore.projections.entries.tool_calls import is_output_item, objects_in

_BOOKKEEPING = ("id", "call_id", "tool_call_id", "status", "provider_data")


def preview_of(entry: Entry) -> str:
    message = entry.message or {}
    if message.get("type") == "function_call":
        return _call(message)
    if is_output_item(message) and "output" in message:
        return text_of(replace(entry, value=message["output"], message={}))
    calls = [call.get("function") for call in objects_in(message.get("tool_calls"))]
    are_functions = bool(calls) and all(type(call) is dict for call in calls)
    hidden = (*_BOOKKEEPING, *["tool_calls"] * are_functions, *["type"] * (message.get("type") == "message"))
    words = text_of(replace(entry, message={name: value for name, value in message.items() if name not in hidden}))
    return " ".join(filter(None, [words, *map(_call, calls if are_functions else ())])) or "(no text)"


def speaker_label(entry: Entry) -> str:
    """Return who wrote a message. The tool calls and results of OpenAI's Responses API have no role."""
    message = entry.message or {}
    if not entry.role and (is_output_item(message) or message.get("type") in ("function_call", "reasoning")):
        return "tool" if is_output_item(message) else "assistant"
    return as_text(entry.author or entry.role or "message")


def _call(call: Any) -> str:
    return f"(calls {as_text(call.get('name'))} {as_text(call.get('arguments', ''))})"

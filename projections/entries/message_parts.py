"""Splits a stored message into parts for people to read: text, reasoning, media, tool calls and their results.

It knows the shapes of OpenAI's chat completions and responses, of Anthropic's messages, and of LangChain's. A message
can hold anything, so whatever is not recognised becomes a part of data.
"""

import json
from collections.abc import Iterable, Iterator
from typing import Any

from eventstore.projections.entries.schema import Entry
from eventstore.projections.entries.text import REASONING_FIELDS, REASONING_PARTS, as_text, is_media, readable
from eventstore.projections.entries.tool_calls import is_from_model, is_output_item, item_call_id, items_of, objects_in
from eventstore.projections.entries.transcript_types import MessagePart, TranscriptMessage
from eventstore.projections.threads.shapes import Chat, read_message

Json = dict[str, Any]

SYSTEM_ROLES = ("system", "developer")

_TOOL_ROLES = ("tool", "function")
_PLAIN_FIELDS = frozenset({"role", "name", "type", "id", "status", "call_id", "tool_call_id", "tool_use_id"})
_READ_FIELDS = _PLAIN_FIELDS | {"content", "tool_calls", "function_call", "refusal", "audio", *REASONING_FIELDS}
_EMPTY: tuple[object, ...] = (None, "", [], {})
_MAX_LINK_CHARACTERS = 500


def transcript_message(entry: Entry, removal: Entry | None = None, earlier: Iterable[Entry] = ()) -> TranscriptMessage:
    return TranscriptMessage(entry, speaker_name(entry), parts_of(entry), removal, list(earlier))


def parts_of(entry: Entry) -> list[MessagePart]:
    """Return the parts of an entry's message, in order."""
    message, extra = _in_chat_shape(entry)
    if extra.get("status") == "error":
        message = message | {"is_error": True}
    parts = [part for item in items_of(message) or [message] for part in _item_parts(item)]
    more = extra.get("additional_kwargs")
    artifact = [_data("artifact", extra["artifact"])] if "artifact" in extra else []
    return [*(_reasoning_fields(more) if type(more) is dict else ()), *parts, *artifact]


def speaker_name(entry: Entry) -> str:
    """Return who sent a message: its author, or else its role, which an item of the Responses API only implies."""
    message = entry.message or {}
    if "role" not in message:
        message = next(iter(items_of(_in_chat_shape(entry)[0])), {})
    if "role" not in message:
        return "assistant" if is_from_model(message) else "tool" if is_output_item(message) else "unknown"
    if message["role"] in _TOOL_ROLES:
        return "tool"
    blocks = objects_in(message.get("content"))
    if blocks and all(block.get("type") == "tool_result" for block in blocks):
        return "tool"
    return as_text(message.get("name") or message["role"] or "unknown")


def _in_chat_shape(entry: Entry) -> tuple[Json, Json]:
    """Return a message, converted if it has LangChain's shape, and LangChain's further fields."""
    message, origin = entry.message or {}, entry.origin or {}
    if "role" not in message and isinstance(chat := read_message(message), Chat):
        return chat.message, chat.extra
    fields = origin.get("fields") if origin.get("format") == "langgraph" else None
    return message, fields if type(fields) is dict else {}


def _item_parts(item: Json) -> Iterator[MessagePart]:
    kind = item.get("type")
    if "role" not in item and kind == "reasoning":
        yield _reasoning(item)
    elif "role" not in item and (item_call_id(item) is not None or str(kind).endswith("_call")):
        yield from _response_item(item)
    else:
        yield from _chat_message(item)


def _chat_message(message: Json) -> Iterator[MessagePart]:
    yield from _reasoning_fields(message)
    known = _READ_FIELDS
    if message.get("role") in _TOOL_ROLES:
        call_id = message.get("tool_call_id") if message["role"] == "tool" else message.get("name")
        yield _result(message.get("content"), message.get("name"), call_id, message)
        known |= {"is_error"}
    else:
        yield from _content(message.get("content"))
    if refusal := message.get("refusal"):
        yield MessagePart("text", as_text(refusal), "refusal")
    if audio := message.get("audio"):
        yield MessagePart("media", as_text(audio.get("transcript", "")) if type(audio) is dict else "", "audio")
    calls = message.get("tool_calls") or []
    for call in calls if type(calls) is list else [calls]:
        yield _call(call, call.get("id")) if type(call) is dict else _data("tool_calls", call)
    if call := message.get("function_call"):
        yield _call(call, call.get("name")) if type(call) is dict else _data("function_call", call)
    if rest := _without(message, known):
        yield _data(as_text(message.get("type", "other fields")), rest)


def _response_item(item: Json) -> Iterator[MessagePart]:
    """Yield the parts of a call or an output of the Responses API. A tool that the API runs has both in one item."""
    call_id, fields = item_call_id(item) or item.get("id"), _without(item, _PLAIN_FIELDS)
    if is_output_item(item):
        yield _result(fields.get("output", "") if fields.keys() <= {"output"} else fields, None, call_id, item)
        return
    outputs = {name: fields.pop(name) for name in ("output", "outputs", "result", "results", "error") if name in fields}
    inputs = next(iter(fields.values())) if fields.keys() in ({"arguments"}, {"input"}) else fields
    name = item.get("name") or str(item.get("type")).removesuffix("_call")
    yield MessagePart("call", _pretty(inputs), as_text(name), _optional(call_id))
    if outputs:
        shown = readable(outputs, "")
        yield _result(next(iter(shown.values())) if len(shown) == 1 else shown, None, call_id, item)


def _content(content: Any) -> Iterator[MessagePart]:
    for block in content if type(content) is list else [content]:
        if type(block) is dict:
            yield _block(block)
        elif block not in _EMPTY:
            yield MessagePart("text", as_text(block))


def _block(block: Json) -> MessagePart:
    kind = as_text(block.get("type", "data"))
    if kind in REASONING_PARTS:
        return _reasoning(block)
    if is_media(block) or kind in ("video", "computer_screenshot"):
        return _media(block)
    if kind.endswith(("tool_use", "tool_call", "function_call")):
        return _call(block, block.get("call_id", block.get("id")))
    if kind.endswith("tool_result"):
        call_id = block.get("tool_use_id", block.get("tool_call_id"))
        return _result(block.get("content", block.get("output")), None, call_id, block)
    if type(text := block.get("text", block.get("refusal"))) is str:
        return MessagePart("text", text, "refusal" if kind == "refusal" else None)
    return _data(kind, block)


def _call(call: Json, call_id: Any) -> MessagePart:
    inner = next((call[name] for name in ("function", "custom") if type(call.get(name)) is dict), call)
    inputs = next((inner[name] for name in ("arguments", "input", "args") if name in inner), "")
    return MessagePart("call", _pretty(inputs), as_text(inner.get("name") or "tool"), _optional(call_id))


def _result(output: Any, name: Any, call_id: Any, holder: Json) -> MessagePart:
    is_blocks = type(output) is list and all(type(each) is dict and "type" in each for each in output)
    if is_blocks or is_media(output):
        text = "\n".join(_inline(part) for part in _content(output))
    else:
        text = "" if output is None else output if type(output) is str else _pretty(readable(output, "output"))
    is_error = bool(holder.get("is_error") or holder.get("error")) or holder.get("status") == "failed"
    return MessagePart("result", text, _optional(name), _optional(call_id), is_error)


def _inline(part: MessagePart) -> str:
    return f"({': '.join(filter(None, (part.name, part.text)))})" if part.kind == "media" else part.text


def _reasoning_fields(message: Json) -> Iterator[MessagePart]:
    return (_reasoning(message[name]) for name in REASONING_FIELDS if message.get(name))


def _reasoning(value: Any) -> MessagePart:
    """Return reasoning by its readable text, which is empty if it is encrypted or redacted."""
    return MessagePart("reasoning", "\n\n".join(_thoughts(value)))


def _thoughts(value: Any) -> Iterator[str]:
    if type(value) is dict:
        value = [value.get(name) for name in ("thinking", "reasoning", "summary", "text", "content")]
    if type(value) is list:
        yield from (text for item in value for text in _thoughts(item))
    elif type(value) is str and value:
        yield value


def _media(block: Json) -> MessagePart:
    """Return media by its kind, and by its name, address or type. Its bytes are left out."""
    fields = dict(block)
    for value in block.values():
        fields |= value if type(value) is dict else {}
    names = ("filename", "title", "url", "image_url", "file_url", "file_id", "media_type", "mime_type", "format")
    found = (value for name in (*names, "file_data") if type(value := fields.get(name)) is str and value)
    text = next(found, "")
    text = text.removeprefix("data:").partition(",")[0].partition(";")[0] if text.startswith("data:") else text
    kind = str(block["type"]).removeprefix("input_").removesuffix("_url").replace("_", " ")
    return MessagePart("media", text[:_MAX_LINK_CHARACTERS], kind)


def _data(name: str, value: Any) -> MessagePart:
    return MessagePart("data", _pretty(readable(value, "")), name)


def _without(fields: Json, names: frozenset[str]) -> Json:
    return {name: value for name, value in fields.items() if name not in names and value not in _EMPTY}


def _pretty(value: Any) -> str:
    return value if type(value) is str else json.dumps(value, ensure_ascii=False, default=str, indent=2)


def _optional(value: Any) -> str | None:
    return None if value is None else as_text(value)

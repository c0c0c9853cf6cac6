"""Reading stored messages, in the shape of any API, into a history.

A message can be any dict, so nothing here assumes that a field is present or has the right type. What is not
understood becomes text.
"""

from collections.abc import Iterable, Iterator
from typing import Any

import msgspec

from eventstore.format.validate import MAX_NESTING
from eventstore.projections.context.apis.fields import accepted_fields
from eventstore.projections.context.apis.history import (
    ANTHROPIC,
    ASSISTANT,
    CHAT,
    RESPONSES,
    SYSTEM_ROLES,
    USER,
    Call,
    Json,
    Media,
    Message,
    Opaque,
    Part,
    Result,
    Text,
    with_label,
)
from eventstore.projections.context.apis.media import IMAGE, KINDS, data_url, is_data_url, plain_text, read_media
from eventstore.projections.context.apis.own_fields import not_shown
from eventstore.projections.entries.schema import Entry
from eventstore.projections.entries.tool_calls import is_from_model, is_output_item, item_call_id, items_of, objects_in

_TEXT_TYPES = {"text": ANTHROPIC, "input_text": RESPONSES, "output_text": RESPONSES, "refusal": RESPONSES}
_REASONING_TYPES = ("thinking", "redacted_thinking", "reasoning", "reasoning_text")
# Tools that the Responses API runs itself. One item holds both the call and, in this field, its result.
_HOSTED_RESULTS = {
    "web_search_call": "results",
    "file_search_call": "results",
    "code_interpreter_call": "outputs",
    "image_generation_call": "result",
    "mcp_call": "output",
}
_ITEM_TYPES_WITHOUT_TEXT = (
    *("reasoning", "reasoning_deadline", "current_time_reminder", "compaction", "compaction_trigger"),
    *("mcp_list_tools", "additional_tools", "configuration_update", "item_reference"),
)
_PROTOCOL_FIELDS = (
    *("type", "id", "call_id", "status", "caller", "created_by", "execution", "fingerprint"),
    *("approval_request_id", "container_id"),
)


def read_history(entries: Iterable[Entry]) -> list[Message]:
    """Return the entries' messages. They share no objects with the entries, and hold only what JSON can."""
    history = []
    for entry in entries:
        items = items_of(msgspec.json.decode(msgspec.json.encode(entry.message or {})))
        messages = [each for item in items for each in _messages(item)] if entry.message else [Message(None, [])]
        for message in messages:
            message.seq, message.conversation = entry.seq, entry.conversation
        history += messages
    return history


def _messages(item: Json) -> Iterator[Message]:
    """Yield a stored message. Unless it is the assistant's, its results and its calls become messages of their own."""
    if (parts := _item_parts(item)) is not None:
        yield Message(ASSISTANT if is_from_model(item) or isinstance(parts[0], Call) else USER, parts)
        return
    role, author = item.get("role"), item.get("name")
    if role in ("tool", "function"):
        call_id = item.get("tool_call_id") if role == "tool" else author
        yield Message(USER, [Result(str(call_id), _output(item.get("content")))])
        return
    parts = _message_parts(item)
    if role == ASSISTANT:
        fields = accepted_fields(RESPONSES, item | {"type": "message"}) or {}
        if all(part.api != RESPONSES for part in parts):
            fields.pop("id", None)  # Anthropic's ids begin as OpenAI's do.
        yield Message(ASSISTANT, parts, author=_as_text(author) or None, item=fields)
        return
    if results := [part for part in parts if isinstance(part, Result)]:
        for result in results:
            result.stored = None if result.is_builtin else result.stored  # Only the assistant may have such a block.
        yield Message(USER, [*results])
    said: list[Part] = [part for part in parts if isinstance(part, Text | Media)]
    if role != USER and role not in SYSTEM_ROLES:
        speaker = _as_text(role or item.get("type") or "unknown speaker")
        said = said if "content" in item or "role" in item else [Text(_described(item))]
        role, said = USER, with_label(speaker, said) if said else []
    yield Message(role, said, author=_as_text(author) or None)
    if calls := [part for part in parts if isinstance(part, Call)]:
        yield Message(ASSISTANT, [*calls])


def _message_parts(message: Json) -> list[Part]:
    parts = [*_content(message.get("content")), *_content(message.get("refusal"))]
    if type(audio := message.get("audio")) is dict:  # Its id expires, and only models for audio accept it.
        parts += _content(audio.get("transcript")) or [Text(not_shown("audio"))]
    parts += map(_chat_call, objects_in(message.get("tool_calls")))
    if type(function := message.get("function_call")) is dict:
        parts.append(_chat_call({"id": function.get("name"), "function": function}))
    return parts


def _chat_call(call: Json) -> Call:
    if type(custom := call.get("custom")) is dict:
        return Call(str(call.get("id")), _as_text(custom.get("name")), _as_text(custom.get("input")), is_custom=True)
    function = call["function"] if type(call.get("function")) is dict else call
    arguments = _arguments(function.get("arguments", function.get("args")))
    return Call(str(call.get("id")), _as_text(function.get("name")), arguments)


def _content(content: Any) -> list[Part]:
    """Read a message's content. Blank text is left out, since Anthropic refuses it."""
    blocks = _with_citations_joined(content) if type(content) is list else [content]
    return [part for part in map(_part, blocks) if not isinstance(part, Text) or part.text.strip()]


def _with_citations_joined(blocks: list[Any]) -> list[Any]:
    """Join text blocks that Anthropic split, often in mid-sentence, only to attach citations to them."""
    runs: list[list[Any]] = []
    for block in blocks:
        last = runs[-1][-1] if runs else {}
        if _is_text_block(last) and _is_text_block(block) and (last.get("citations") or block.get("citations")):
            runs[-1].append(block)
        else:
            runs.append([block])
    return [run[0] if len(run) == 1 else run[-1] | {"text": "".join(each["text"] for each in run)} for run in runs]


def _is_text_block(block: Any) -> bool:
    return type(block) is dict and block.get("type") == "text" and type(block.get("text")) is str


def _part(block: Any) -> Part:
    if type(block) is not dict or type(kind := block.get("type")) is not str:
        return Text(_as_text(block))
    if kind in _TEXT_TYPES:
        field = "refusal" if kind == "refusal" else "text"
        api = CHAT if kind == "text" and "prompt_cache_breakpoint" in block else _TEXT_TYPES[kind]
        text = _as_text(block.get(field))
        return Text(text, api=api, stored=accepted_fields(api, block | {field: text}))
    api = RESPONSES if kind == "input_video_reference" else ANTHROPIC
    stored = accepted_fields(api, block)
    if kind in _REASONING_TYPES:
        return Opaque(api=api, stored=stored if block.get("signature") or block.get("data") else None)
    if kind.endswith("tool_use"):
        call_id, name, arguments = str(block.get("id")), _as_text(block.get("name")), _arguments(block.get("input"))
        return Call(call_id, name, arguments, is_builtin=kind != "tool_use", api=api, stored=stored)
    if kind.endswith("tool_result"):
        content, is_builtin = block.get("content"), kind != "tool_result"
        parts = _content(_described(content)) if is_builtin and kind != "mcp_tool_result" else _output(content)
        is_error = bool(block.get("is_error")) or block.get("status") == "failed"
        return Result(str(block.get("tool_use_id")), parts, is_error, is_builtin, api=api, stored=stored)
    if (quoted := _text_in(block)) is not None:
        return Text(quoted, api=api, stored=stored)
    return read_media(block) if kind in KINDS else Text(_described(block), api=api, stored=stored)


def _text_in(block: Json) -> str | None:
    """Return the text of a block of Anthropic's that other APIs can only take as text, or None for other blocks."""
    source = block.get("source")
    if block["type"] == "compaction":
        return _as_text(block.get("content"))
    if block["type"] == "search_result":
        headings, content = (block.get("title"), source), block.get("content")
    elif block["type"] == "document" and type(source) is dict and source.get("type") in ("text", "content"):
        headings, content = (block.get("title"), block.get("context")), source.get("data", source.get("content"))
    else:
        return None
    text = plain_text(_content(content))
    return text and "\n".join([*map(_as_text, filter(None, headings)), text])


def _output(output: Any) -> list[Part]:
    """Read a tool's output: text, a list of parts, or any other value, which is sent as JSON."""
    is_parts = type(output) is list and all(type(each) is dict and "type" in each for each in output)
    parts = _content(output if is_parts else _as_text(output))
    return [part for part in parts if isinstance(part, Text | Media)]


def _item_parts(item: Json) -> list[Part] | None:
    """Read an item of the Responses API. Return None for a message."""
    kind, call_id = str(item.get("type")), item_call_id(item)
    stored = accepted_fields(RESPONSES, item)
    if kind in _ITEM_TYPES_WITHOUT_TEXT:
        return [Opaque(api=RESPONSES, stored=stored)]
    if kind in _HOSTED_RESULTS:
        return _hosted_call(item, stored)
    if call_id is None:
        return None
    if is_output_item(item):
        return [_item_result(item, call_id, stored)]
    name = _as_text(item.get("name"))
    if kind == "custom_tool_call":
        return [Call(call_id, name, _as_text(item.get("input")), is_custom=True, api=RESPONSES, stored=stored)]
    if kind == "function_call":
        return [Call(call_id, name, _arguments(item.get("arguments")), api=RESPONSES, stored=stored)]
    arguments = _described(_own_fields(item))
    return [Call(call_id, kind.removesuffix("_call"), arguments, is_builtin=True, api=RESPONSES, stored=stored)]


def _item_result(item: Json, call_id: str, stored: Json | None) -> Result:
    kind, output = item["type"], item.get("output", item.get("result"))
    if kind in ("function_call_output", "custom_tool_call_output"):
        return Result(call_id, _output(output), api=RESPONSES, stored=stored)
    if kind == "local_shell_call_output" and "call_id" in item:
        stored = None  # The Agents SDK writes this field, and the request's type has no place for it.
    if kind != "computer_call_output":
        output = _described(_own_fields(item) if output is None else output)
    return Result(call_id, _content(output), item.get("status") == "failed", True, api=RESPONSES, stored=stored)


def _hosted_call(item: Json, stored: Json | None) -> list[Part]:
    """Read a call that the Responses API ran, as a call and a result. Only the call has the stored item."""
    kind, call_id, fields = item["type"], str(item.get("id")), _own_fields(item)
    output, error = fields.pop(_HOSTED_RESULTS[kind], None), fields.pop("error", None)
    if kind == "image_generation_call" and type(output) is str:
        parts: list[Part] = [Media(IMAGE, data_url(f"image/{item.get('output_format') or 'png'}", output))]
    else:
        parts = _content(_described(error or output or item.get("status")))
    if kind == "mcp_call":
        call = Call(call_id, _as_text(item.get("name")), _arguments(item.get("arguments")))
    else:
        call = Call(call_id, kind.removesuffix("_call"), _described(fields))
    call.is_builtin, call.api, call.stored = True, RESPONSES, stored
    return [call, Result(call_id, parts, bool(error), True, api=RESPONSES, stored={})]


def _own_fields(item: Json) -> Json:
    return {name: value for name, value in item.items() if name not in _PROTOCOL_FIELDS}


def _arguments(arguments: Any) -> str:
    """Return a call's arguments as the text of a JSON object. Anything else is put into one, under `arguments`."""
    text = _as_text(arguments)
    if not text.strip():
        return "{}"
    try:
        value = msgspec.json.decode(text)
    except (msgspec.DecodeError, RecursionError):
        value = text
    if not _is_shallow(value, MAX_NESTING):
        value = text
    return text if type(value) is dict else _as_text({"arguments": value})


def _is_shallow(value: Any, levels: int) -> bool:
    inner = value.values() if type(value) is dict else value if type(value) is list else ()
    return all(levels > 0 and _is_shallow(each, levels - 1) for each in inner)


def _described(value: Any) -> str:
    """Return as JSON a value that an API has no type for, without what is encrypted or in base64."""
    return _as_text(_readable(value))


def _readable(value: Any) -> Any:
    if type(value) is list:
        return [_readable(each) for each in value]
    if type(value) is not dict:
        return not_shown("data") if type(value) is str and is_data_url(value) else value
    if value.get("type") == "base64":
        return not_shown("data")
    return {name: _readable(each) for name, each in value.items() if each is not None and not _is_sealed(name)}


def _is_sealed(field: str) -> bool:
    return field.startswith("encrypted_") or field.endswith("signature")


def _as_text(value: Any) -> str:
    return "" if value is None else value if type(value) is str else msgspec.json.encode(value).decode()

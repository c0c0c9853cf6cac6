"""Recognises the shapes in which graphs hold chat messages, and converts them to that of OpenAI's chat completions.

A message may be the fields of a LangChain message, a dict with a `role`, or a pair of a role and a content. A graph can
store anything, so nothing here assumes that a field is present or has the right type.
"""

import json
from contextlib import suppress
from typing import Any

import msgspec

from eventstore.projections.threads.values import Undecoded

MESSAGES = "messages"  # the channel of `MessagesState`. All that it holds counts as messages.
REMOVE_ALL = "__remove_all__"  # the id of a RemoveMessage that empties the list
OVERWRITE = "__overwrite__"  # marks a write that replaces a channel's value

_USER, _ASSISTANT, _TOOL, _SYSTEM = "user", "assistant", "tool", "system"
_ROLES = {
    **dict.fromkeys((_USER, "human"), _USER),
    **dict.fromkeys((_ASSISTANT, "ai", "model", "bot"), _ASSISTANT),
    **dict.fromkeys((_TOOL, "function"), _TOOL),
    **dict.fromkeys((_SYSTEM, "developer"), _SYSTEM),
}
_CHAT_FIELDS = frozenset({"role", "type", "name", "content", "tool_calls", "invalid_tool_calls", "tool_call_id"})
_CALL_BLOCKS = ("tool_use", "tool_call", "function_call")
_EMPTY: tuple[object, ...] = (None, "", [], {})

Json = dict[str, Any]


class Chat(msgspec.Struct, frozen=True):
    """One `message` in OpenAI's shape. `extra` has its other fields that are not empty, such as `id` and `artifact`."""

    message: Json
    extra: Json = {}

    @property
    def id(self) -> str | None:
        return str(self.extra["id"]) if "id" in self.extra else None


class Removal(msgspec.Struct, frozen=True):
    """A RemoveMessage."""

    id: str


def read_message(item: Any) -> Chat | Removal | None:
    """Return a decoded value as a message or a removal, or None if it is neither."""
    fields = _fields_of(item)
    if fields.get("type") == "remove" and "id" in fields:
        return Removal(str(fields["id"]))
    stated = fields.get("role")
    role = _role_of(stated or fields.get("type"))
    if not (role or (stated and type(stated) is str)) or fields.keys().isdisjoint(("content", "tool_calls")):
        return None
    calls = [_call(each) for name in ("tool_calls", "invalid_tool_calls") for each in _objects(fields.get(name))]
    optional = {
        "name": fields.get("name") or (None if role else stated),
        "tool_calls": calls,
        "tool_call_id": fields.get("tool_call_id"),
    }
    message = {"role": role or _USER, "content": _content(fields.get("content"), calls)}
    message |= {name: value if value is calls else _text(value) for name, value in optional.items() if value}
    return Chat(message, {name: value for name, value in fields.items() if _is_extra(name, value)})


def as_chat(item: Any) -> Chat:
    """Return an item of a list of messages. LangGraph takes bare text as the user's. Anything else is given as JSON."""
    if isinstance(found := read_message(item), Chat):
        return found
    return Chat({"role": _USER, **({} if type(item) is str else {"name": "unknown"}), "content": _text(item)})


def placeholder(why: str) -> Chat:
    """Return the message that stands for messages that cannot be read."""
    return Chat({"role": _SYSTEM, "content": f"({why})"})


def messages_in(channel: str, value: Any) -> list[Chat | Removal]:
    """Return the messages of a decoded value or write, or [] if it is something else."""
    if type(value) is dict and (value.keys() == {OVERWRITE} or value.get("type") == OVERWRITE):
        value = value.get(OVERWRITE, value.get("value"))
    if value is None or isinstance(value, Undecoded):
        return []
    items = value if type(value) is list and not is_pair(value) else [value]
    if not items or not (channel == MESSAGES or read_message(items[0])):
        return []
    return [read_message(item) or as_chat(item) for item in items]


def is_pair(item: Any) -> bool:
    return type(item) is list and len(item) == 2 and type(item[0]) is str and item[0] in _ROLES


def comparable(chat: Chat) -> bytes:
    """Return bytes that are equal for a message as it was written, and as `add_messages` then converted it."""
    calls = [
        (call["id"], call["function"]["name"], _normalised_json(call["function"]["arguments"]))
        for call in chat.message.get("tool_calls", ())
    ]
    fields = [chat.message.get(name) or "" for name in ("role", "name", "content", "tool_call_id")]
    return msgspec.msgpack.encode([fields, calls])


def _fields_of(item: Any) -> Json:
    if is_pair(item):
        return {"role": item[0], "content": item[1]}
    if type(item) is not dict:
        return {}
    if item.get("type") == "constructor" and type(item.get("kwargs")) is dict and type(item.get("id")) is list:
        return {"type": _text(item["id"][-1:] and item["id"][-1]), **item["kwargs"]}  # from LangChain's `dumpd`
    if item.keys() == {"type", "data"} and type(item["data"]) is dict:
        return {"type": item["type"], **item["data"]}  # from LangChain's `messages_to_dict`
    return item


def _role_of(name: Any) -> str | None:
    return _ROLES.get(name.removesuffix("Chunk").removesuffix("Message").lower()) if type(name) is str else None


def _is_extra(name: str, value: Any) -> bool:
    return name not in _CHAT_FIELDS and value not in _EMPTY and (name, value) != ("status", "success")


def _call(call: Json) -> Json:
    function = call["function"] if type(call.get("function")) is dict else call
    arguments = _text(function.get("arguments", function.get("args", {})))
    return {
        "id": _text(call.get("id")),
        "type": "function",
        "function": {"name": _text(function.get("name")), "arguments": arguments},
    }


def _content(content: Any, calls: list[Json]) -> Any:
    """Return a content without the blocks in which some of LangChain's models repeat their tool calls."""
    if type(content) is not list:
        return content if content is None else _text(content)
    ids = [call["id"] for call in calls]
    return [_block(block) for block in content if not _repeats_call(block, ids)]


def _repeats_call(block: Any, ids: list[str]) -> bool:
    return type(block) is dict and block.get("type") in _CALL_BLOCKS and block.get("call_id", block.get("id")) in ids


def _block(block: Any) -> Any:
    """Convert LangChain's own blocks for media that is held in the message. Other blocks stay as they are."""
    if type(block) is not dict or type(data := block.get("base64", block.get("data"))) is not str:
        return block
    kind, media_type = block.get("type"), _text(block.get("mime_type"))
    url = f"data:{media_type};base64,{data}"
    if kind == "image":
        return {"type": "image_url", "image_url": {"url": url}}
    if kind == "audio":
        return {"type": "input_audio", "input_audio": {"data": data, "format": media_type.rpartition("/")[2]}}
    if kind == "file":
        return {"type": "file", "file": {"file_data": url, "filename": _text(block.get("filename") or "file")}}
    return block


def _objects(value: Any) -> list[Json]:
    return [each for each in value if type(each) is dict] if type(value) is list else []


def _normalised_json(text: str) -> str:
    with suppress(ValueError, RecursionError):
        return json.dumps(json.loads(text))
    return text


def _text(value: Any) -> str:
    return "" if value is None else value if type(value) is str else json.dumps(value, ensure_ascii=False, default=str)

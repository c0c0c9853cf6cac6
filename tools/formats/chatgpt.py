"""Reading ChatGPT's conversations as messages.

A conversation is a tree of edits and retries. Only the branch that was chosen last is imported.
"""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from typing import Any

import msgspec

from eventstore.errors import InvalidInputError
from eventstore.format.validate import check_name, check_value
from eventstore.tools.formats.chatgpt_citations import plain_text
from eventstore.tools.formats.conversations import (
    ATTACHMENTS,
    NO_TEXT,
    OTHER_BRANCH,
    REASONING,
    ExportedMessages,
    chat_message,
    well_formed,
)
from eventstore.tools.ingest.message_segments import ChatMessage
from eventstore.tools.ingest.record_checks import BadRecords, convert_to, describe_value, parse_time
from eventstore.tools.present.format_names import CHATGPT
from eventstore.tools.textio.records import Record

Json = dict[str, Any]

_TEXT_FIELDS = ("text", "result")  # of the types without parts, such as code and its output
_MEDIA = {"image_asset_pointer": "image", "audio_asset_pointer": "audio"}
_HEADING = {"mapping", "id", "conversation_id", "title"}
_HIDDEN = "{} that ChatGPT hides"
_UNANSWERED = "{} with a tool call whose result is not shown"
_REASONING_TYPES = ("thoughts", "reasoning_recap")
_REASONING_TOOL = "a8km123"  # Older exports have the reasoning as this tool's text.
_WRITING_TOOLS = ("python", "canmore", "bio")  # Their calls hold code, documents and memories, which the user sees.


class _Author(msgspec.Struct):
    role: str
    name: str | None = None


class _Message(msgspec.Struct):
    author: _Author
    content: dict[str, Any] | None = None
    recipient: str | None = None
    create_time: float | str | None = None
    metadata: dict[str, Any] | None = None


class _Node(msgspec.Struct):
    parent: str | None = None
    message: dict[str, Any] | None = None


class _Conversation(msgspec.Struct):
    mapping: dict[str, _Node]
    current_node: str | None = None
    title: str | None = None
    create_time: float | str | None = None


class _Shown(msgspec.Struct):
    """A message that is imported. `tool` is the tool that it calls, and `raw` still has its markup."""

    key: str
    message: _Message
    time: datetime | None
    raw: Json
    tool: str | None


def looks_like(value: Any) -> bool:
    return type(value) is dict and type(value.get("mapping")) is dict


class ChatGptMessages(ExportedMessages):
    """The checked messages of a ChatGPT export. `on_read` gets each one, and its form with markup and without calls."""

    format = CHATGPT

    def __init__(
        self, records: Iterable[Record], bad: BadRecords, on_read: Callable[[ChatMessage, Json], None]
    ) -> None:
        super().__init__(records, bad)
        self._on_read, self._raw = on_read, iter(list[Json]())

    def read(self) -> Iterator[ChatMessage]:
        for item in super().read():
            self._on_read(item, next(self._raw))
            yield item

    def name_of(self, value: Any) -> str | None:
        if type(value) is not dict or not value.keys() & _HEADING or ("messages" in value and "mapping" not in value):
            raise InvalidInputError(f"A ChatGPT conversation needs a 'mapping'. {describe_value(value)}")
        if value.get("mapping") in (None, {}):
            return None
        return convert_to(value.get("id") or value.get("conversation_id") or "", str)

    def messages_in(self, value: Json, name: str, left_out: Counter[str]) -> list[ChatMessage]:
        conversation = convert_to(value, _Conversation)
        title = well_formed(conversation.title)
        shown, messages, raw = list(_shown_messages(conversation, left_out)), [], []
        for before, this, after in zip([None, *shown], shown, [*shown[1:], None], strict=False):
            metadata = this.message.metadata or {}
            if this.tool and not _answers(after, this) and not this.tool.startswith(_WRITING_TOOLS):
                left_out[_UNANSWERED] += 1
                continue
            said = _call(this) if this.tool else _without_markup(this.raw, metadata)
            if before and _answers(this, before):
                said["tool_call_id"] = before.key
            elif said["content"] == "":
                left_out[NO_TEXT] += 1
                continue
            left_out[ATTACHMENTS] += bool(metadata.get("attachments"))
            details = {"title": title, "model": metadata.get("model_slug")}
            try:
                check_value(this.raw, "message")
                messages.append(chat_message(said, name, this.time, CHATGPT, {"id": this.key}, **details))
            except InvalidInputError as error:
                raise _in_message(this.key, error) from None
            raw.append(this.raw)
        self._raw = iter(raw)
        return messages


def _shown_messages(conversation: _Conversation, left_out: Counter[str]) -> Iterator[_Shown]:
    """Yield the messages of the chosen branch, and count those that are left out."""
    branch = _chosen_branch(conversation)
    others = (node for key, node in conversation.mapping.items() if key not in branch)
    left_out[OTHER_BRANCH] += sum(node.message is not None for node in others)
    time = parse_time(conversation.create_time)
    for key, node in branch.items():
        if node.message is None:
            continue
        try:
            message = convert_to(well_formed(node.message), _Message)
            time = parse_time(message.create_time) or time  # A message without a time gets that of the one before.
            content = _content(message.content or {})
            if reason := _reason_to_leave_out(message, content):
                left_out[reason] += 1
                continue
            is_call = message.author.role == "assistant" and message.recipient not in (None, "", "all")
            tool = message.recipient if is_call else None
            yield _Shown(key, message, time, _chat_message(message.author, content), tool)
        except InvalidInputError as error:
            raise _in_message(key, error) from None


def _in_message(key: str, error: InvalidInputError) -> InvalidInputError:
    return InvalidInputError(f"In the message {key!r:.80}: {error}")


def _answers(result: _Shown | None, call: _Shown) -> bool:
    return bool(call.tool and result and result.message.author.role == "tool")


def _call(shown: _Shown) -> Json:
    """Return a message to a tool as a call. What the model wrote is either a JSON object or free text."""
    given = shown.raw["content"]
    is_object = type(given) is str and given.startswith("{") and given.rstrip().endswith("}")
    arguments = given if is_object else json.dumps({"input": given}, ensure_ascii=False)
    call = {"id": shown.key, "type": "function", "function": {"name": shown.tool, "arguments": arguments}}
    return {"role": "assistant", "content": None, "tool_calls": [call]}


def _without_markup(message: Json, metadata: Json) -> Json:
    content = message["content"]
    if message["role"] == "user":
        return dict(message)
    if type(content) is str:
        return message | {"content": plain_text(content, metadata)}
    parts = [
        each | {"text": plain_text(each["text"], metadata)} if each["type"] == "text" else each for each in content
    ]
    return message | {"content": parts}


def _chosen_branch(conversation: _Conversation) -> dict[str, _Node]:
    """Return the nodes from the root to the current node."""
    nodes, branch = conversation.mapping, {}
    key = conversation.current_node or _only_leaf(nodes)
    while key is not None:
        if key not in nodes or key in branch:
            fault = "comes back to" if key in branch else "lacks"
            raise InvalidInputError(f"The chosen branch {fault} the node {key!r:.80}.")
        branch[key] = nodes[key]
        key = nodes[key].parent or None
    return dict(reversed(branch.items()))


def _only_leaf(nodes: dict[str, _Node]) -> str | None:
    leaves = nodes.keys() - {node.parent for node in nodes.values()}
    if nodes and len(leaves) != 1:
        raise InvalidInputError(f"It has {len(leaves)} branches, and no 'current_node' to say which was chosen.")
    return next(iter(leaves), None)


def _reason_to_leave_out(message: _Message, content: str | list[Any]) -> str | None:
    metadata, author = message.metadata or {}, message.author
    if metadata.get("is_visually_hidden_from_conversation"):
        return _HIDDEN
    is_thought = str(metadata.get("finished_text")).startswith(("Thought ", "Reasoned "))
    is_thought |= author.name == _REASONING_TOOL or metadata.get("initial_text") in ("Thinking", "Reasoning")
    if (author.role == "tool" and is_thought) or (message.content or {}).get("content_type") in _REASONING_TYPES:
        return REASONING
    return None if content else NO_TEXT


def _chat_message(author: _Author, content: str | list[Any]) -> dict[str, Any]:
    return {"role": check_name(author.role, "role"), "content": content} | (
        {"name": author.name} if author.name else {}
    )


def _content(content: dict[str, Any]) -> str | list[Any]:
    """Return a message's content: a string if it is all text, and otherwise a list of chat message parts."""
    given = content.get("parts") or [content[name] for name in _TEXT_FIELDS if name in content]
    parts = [_part(part) for part in convert_to(given, list[str | dict[str, Any] | None]) if part]
    return "\n".join(part["text"] for part in parts) if all(part["type"] == "text" for part in parts) else parts


def _part(part: str | dict[str, Any]) -> dict[str, Any]:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    if type(part.get("text")) is str:  # such as the transcript of what was spoken
        return {"type": "text", "text": part["text"]}
    return part | {"type": _MEDIA.get(str(part.get("content_type")), "file")}

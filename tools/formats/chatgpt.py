"""Reading ChatGPT's conversations as messages.

A conversation is a tree of edits and retries. Only the branch that was chosen last is imported.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import Any

import msgspec

from eventstore.errors import InvalidInputError
from eventstore.format.validate import check_name
from eventstore.tools.ingest.message_segments import ChatMessage
from eventstore.tools.ingest.record_checks import BadRecords, convert_to, describe_value, parse_time
from eventstore.tools.present.format_names import CHATGPT
from eventstore.tools.present.wording import count
from eventstore.tools.textio.records import Record

_TEXT_FIELDS = ("text", "result")  # of the types without parts, such as code and its output
_MEDIA = {"image_asset_pointer": "image", "audio_asset_pointer": "audio"}
_ATTACHMENTS = "the attached files"
_REASONING = ("thoughts", "reasoning_recap")


class _Author(msgspec.Struct):
    role: str
    name: str | None = None


class _Message(msgspec.Struct):
    author: _Author
    content: dict[str, Any] | None = None
    create_time: float | str | None = None
    metadata: dict[str, Any] | None = None


class _Node(msgspec.Struct):
    parent: str | None = None
    message: dict[str, Any] | None = None


class _Conversation(msgspec.Struct):
    mapping: dict[str, _Node]
    current_node: str | None = None
    id: str | None = None
    conversation_id: str | None = None
    title: str | None = None
    create_time: float | str | None = None


def looks_like(value: Any) -> bool:
    """Say whether a record is a ChatGPT conversation.

    Claude's export has the same file name. It matches too, so that the error can say what it is.
    """
    return type(value) is dict and (type(value.get("mapping")) is dict or _is_claude_export(value))


class ChatGptMessages:
    """The checked messages of a ChatGPT export."""

    format = CHATGPT

    def __init__(self, records: Iterable[Record], bad: BadRecords) -> None:
        self._records, self._bad = records, bad
        self._left_out = Counter[str]()
        self._names: set[str] = set()

    def read(self) -> Iterator[ChatMessage]:
        is_empty = True
        for messages in self._bad.convert_or_skip(map(_refuse_claude, self._records), self._messages_in):
            is_empty &= not messages
            yield from messages
        if is_empty:
            raise self._bad.empty_file_error("messages")

    def notes(self) -> list[str]:
        left_out = sorted((which, count(number, "message")) for which, number in self._left_out.items() if number)
        return [
            f"Left out {which} of {messages}." if which == _ATTACHMENTS else f"Left out {messages} {which}."
            for which, messages in left_out
        ]

    def _messages_in(self, record: Record) -> list[ChatMessage]:
        if not looks_like(record.value):
            raise InvalidInputError(f"A ChatGPT conversation needs a 'mapping'. {describe_value(record.value)}")
        conversation = convert_to(record.value, _Conversation)
        name = check_name(conversation.id or conversation.conversation_id or "", "conversation's id")
        if name in self._names:
            raise InvalidInputError(f"The conversation {name!r:.80} is in the export twice.")
        messages, left_out = _chosen_messages(conversation, name)
        self._names.add(name)
        self._left_out += left_out
        return messages


def _is_claude_export(value: Any) -> bool:
    return type(value) is dict and "chat_messages" in value


def _refuse_claude(record: Record) -> Record:
    if _is_claude_export(record.value):
        raise InvalidInputError("It is an export of Claude, not of ChatGPT, and that format cannot be imported.")
    return record


def _chosen_messages(conversation: _Conversation, name: str) -> tuple[list[ChatMessage], Counter[str]]:
    """Return the messages of the chosen branch, and the counts of those left out, by reason."""
    branch = _chosen_branch(conversation)
    others = sum(node.message is not None for key, node in conversation.mapping.items() if key not in branch)
    messages, left_out = [], Counter({"on branches that were not chosen": others})
    time: datetime | None = parse_time(conversation.create_time)
    for key, node in branch.items():
        if node.message is None:
            continue
        try:
            message = convert_to(node.message, _Message)
            time = parse_time(message.create_time) or time  # A message without a time gets that of the one before.
            content = _content(message.content or {})
            if reason := _reason_to_leave_out(message, content):
                left_out[reason] += 1
            else:
                fields = _fields(conversation, key, message)
                origin = {"format": CHATGPT, "fields": fields}
                metadata = {field: value for field, value in fields.items() if field != "id"} or None
                left_out[_ATTACHMENTS] += bool((message.metadata or {}).get("attachments"))
                said = _chat_message(message.author, content)
                messages.append(ChatMessage(said, name, time, origin, metadata).checked())
        except InvalidInputError as error:
            raise InvalidInputError(f"In the message {key!r:.80}: {error}") from None
    return messages, left_out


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
    if (message.metadata or {}).get("is_visually_hidden_from_conversation"):
        return "that ChatGPT hides"
    if (message.content or {}).get("content_type") in _REASONING:
        return "with the model's reasoning"
    return None if content else "without text"


def _chat_message(author: _Author, content: str | list[Any]) -> dict[str, Any]:
    return {"role": check_name(author.role, "role"), "content": content} | (
        {"name": author.name} if author.name else {}
    )


def _fields(conversation: _Conversation, key: str, message: _Message) -> dict[str, Any]:
    fields = {"id": key, "title": conversation.title, "model": (message.metadata or {}).get("model_slug")}
    return {name: value for name, value in fields.items() if value}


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

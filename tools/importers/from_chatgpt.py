"""ChatGPT's conversations as messages: of each tree of edits and retries, the branch that was chosen last."""

from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import Any

import msgspec

from eventstore.errors import InvalidInputError
from eventstore.names import check_name
from eventstore.tools.formats import CHATGPT
from eventstore.tools.importers.chat_shapes import ChatMessage
from eventstore.tools.importers.checking import BadRecords, shaped, time_of, what_it_has
from eventstore.tools.text_input import Record
from eventstore.tools.wording import count

_TEXT_FIELDS = ("text", "result")  # of the types without parts, such as code and its output
_MEDIA = {"image_asset_pointer": "image", "audio_asset_pointer": "audio"}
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
    """Claude's export has the same file name, and comes here to be refused by its own."""
    return type(value) is dict and (type(value.get("mapping")) is dict or _is_claudes(value))


class ChatGptMessages:
    format = CHATGPT

    def __init__(self, records: Iterable[Record], bad: BadRecords) -> None:
        self._records, self._bad = records, bad
        self._left_out = Counter[str]()
        self._names: set[str] = set()

    def read(self) -> Iterator[ChatMessage]:
        is_empty = True
        for messages in self._bad.sift(map(_unless_claudes, self._records), self._messages_in):
            is_empty &= not messages
            yield from messages
        if is_empty:
            raise self._bad.nothing_left("messages")

    def notes(self) -> list[str]:
        left_out = sorted(self._left_out.items())
        return [f"Left out {count(number, 'message')} {which}." for which, number in left_out if number]

    def _messages_in(self, record: Record) -> list[ChatMessage]:
        if not looks_like(record.value):
            raise InvalidInputError(f"A conversation of ChatGPT needs a 'mapping'. {what_it_has(record.value)}")
        conversation = shaped(record.value, _Conversation)
        name = check_name(conversation.id or conversation.conversation_id or "", "conversation's id")
        if name in self._names:
            raise InvalidInputError(f"The conversation {name!r:.80} is in the export twice.")
        messages, left_out = _chosen_messages(conversation, name)
        self._names.add(name)
        self._left_out += left_out
        return messages


def _is_claudes(value: Any) -> bool:
    return type(value) is dict and "chat_messages" in value


def _unless_claudes(record: Record) -> Record:
    if _is_claudes(record.value):
        raise InvalidInputError("It is an export of Claude, not of ChatGPT, and that format cannot be imported.")
    return record


def _chosen_messages(conversation: _Conversation, name: str) -> tuple[list[ChatMessage], Counter[str]]:
    branch = _chosen_branch(conversation)
    others = sum(node.message is not None for key, node in conversation.mapping.items() if key not in branch)
    messages, left_out = [], Counter({"on branches that were not chosen": others})
    time: datetime | None = time_of(conversation.create_time)
    for key, node in branch.items():
        if node.message is None:
            continue
        try:
            message = shaped(node.message, _Message)
            time = time_of(message.create_time) or time  # One without a time is no older than the one before.
            content = _content(message.content or {})
            if reason := _reason_to_leave_out(message, content):
                left_out[reason] += 1
            else:
                origin = {"format": CHATGPT, "fields": _fields(conversation, key, message)}
                messages.append(ChatMessage(_said(message.author, content), name, time, origin).checked())
        except InvalidInputError as error:
            raise InvalidInputError(f"In the message {key!r:.80}: {error}") from None
    return messages, left_out


def _chosen_branch(conversation: _Conversation) -> dict[str, _Node]:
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


def _said(author: _Author, content: str | list[Any]) -> dict[str, Any]:
    return {"role": check_name(author.role, "role"), "content": content} | (
        {"name": author.name} if author.name else {}
    )


def _fields(conversation: _Conversation, key: str, message: _Message) -> dict[str, Any]:
    fields = {"id": key, "title": conversation.title, "model": (message.metadata or {}).get("model_slug")}
    return {name: value for name, value in fields.items() if value}


def _content(content: dict[str, Any]) -> str | list[Any]:
    """Return text if that is all there is, and otherwise parts as a chat message has them."""
    given = content.get("parts") or [content[name] for name in _TEXT_FIELDS if name in content]
    parts = [_part(part) for part in shaped(given, list[str | dict[str, Any] | None]) if part]
    return "\n".join(part["text"] for part in parts) if all(part["type"] == "text" for part in parts) else parts


def _part(part: str | dict[str, Any]) -> dict[str, Any]:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    if type(part.get("text")) is str:  # such as the transcript of what was spoken
        return {"type": "text", "text": part["text"]}
    return part | {"type": _MEDIA.get(str(part.get("content_type")), "file")}

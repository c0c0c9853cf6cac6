"""The shapes of OpenAI-style chat files, reduced to one stream of messages.

A record is a message, or a conversation: an array of messages, or an object with `messages`.
"""

from collections.abc import Iterable, Iterator
from datetime import datetime
from functools import partial
from typing import Any

import msgspec

from eventstore.errors import InvalidInputError
from eventstore.names import check_name
from eventstore.records import encode_body
from eventstore.tools.formats import CHAT
from eventstore.tools.importers.checking import BadRecords, FieldsLeftOut, check_size, listed, time_of, what_it_has
from eventstore.tools.text_input import Record
from eventstore.values import check_value

_CONVERSATION_FIELDS = ("conversation", "conversation_id")
_LIKE_A_TIMESTAMP = ("timestamp", "time", "date", "created_at", "createdat", "create_time", "created")
_INSTEAD_OF_CONTENT = ("tool_calls", "function_call", "refusal", "audio")


class ChatMessage(msgspec.Struct, array_like=True):
    """`conversation` is its name, or, if the file gives none, a number that tells it from the file's others."""

    message: dict[str, Any]
    conversation: str | int
    timestamp: datetime | None
    origin: dict[str, Any] | None = None

    def checked(self) -> "ChatMessage":
        check_value(self.message, "message")
        if self.origin:
            check_value(self.origin, "origin")
        check_size(encode_body((self.message, self.origin)), "message")
        return self


def looks_like(value: Any) -> bool:
    return type(value) is dict and ("messages" in value or ("role" in value and _says_something(value)))


class ChatShapes:
    format = CHAT

    def __init__(self, records: Iterable[Record], bad: BadRecords) -> None:
        self._records, self._bad = records, bad
        self._left_out = FieldsLeftOut()
        self._unread_times: set[str] = set()
        self._unnamed = 0  # Counts down: 0 is for the messages that stand alone, and above it are the file's arrays.

    def read(self) -> Iterator[ChatMessage]:
        item = None
        for messages in self._bad.sift(self._records, self._messages_in):
            for item in messages:
                if item.timestamp is None:
                    self._unread_times.update(name for name in item.message if name.lower() in _LIKE_A_TIMESTAMP)
                yield item
        if item is None:
            raise self._bad.nothing_left("messages")

    def notes(self) -> list[str]:
        notes = self._left_out.notes("fields, which stand beside the messages")
        if self._unread_times:
            names = listed(self._unread_times)
            notes.append(f"Kept these fields, but took no time from them, since only 'timestamp' gives one: {names}.")
        return notes

    def _messages_in(self, record: Record) -> Iterable[ChatMessage]:
        if type(record.value) is list:
            record = Record(record.place, {"messages": record.value})
        if type(record.value) is not dict or "messages" not in record.value or "role" in record.value:
            return [_message(record.array, record)]
        fields = dict(record.value)
        if type(fields.pop("messages")) is not list:
            raise InvalidInputError("Its 'messages' must be an array.")
        self._unnamed -= 1
        conversation = _take_name(fields, (*_CONVERSATION_FIELDS, "id")) or self._unnamed
        self._left_out.add(fields)
        return self._bad.sift(record.items("messages", "message"), partial(_message, conversation))


def _message(conversation: str | int, record: Record) -> ChatMessage:
    item = record.value
    if type(item) is not dict:
        raise InvalidInputError(f"A message must be an object with a 'role' and a 'content', not {item!r:.40}.")
    if "role" not in item:
        raise InvalidInputError(f"A message needs a 'role', and a conversation 'messages'. {what_it_has(item)}")
    check_name(item["role"], "role")
    if not _says_something(item):
        raise InvalidInputError("The message has no 'content'.")
    if not isinstance(item.get("content"), str | list | None):
        raise InvalidInputError(f"The 'content' must be text, null or an array of parts, not {item['content']!r:.40}.")
    message = dict(item)
    conversation = _take_name(message, _CONVERSATION_FIELDS) or conversation
    timestamp = time_of(message.pop("timestamp", None))
    return ChatMessage(message, conversation, timestamp).checked()


def _says_something(item: dict[str, Any]) -> bool:
    return "content" in item or any(name in item for name in _INSTEAD_OF_CONTENT)


def _take_name(fields: dict[str, Any], names: Iterable[str]) -> str | None:
    """Remove and return the first of these fields that holds anything."""
    for name in names:
        if (value := fields.pop(name, None)) not in (None, ""):
            return check_name(str(value) if type(value) is int else value, name)
    return None

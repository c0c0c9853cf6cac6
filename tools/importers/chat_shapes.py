"""The shapes of OpenAI-style chat files, reduced to one stream of messages.

A document is a message, a conversation (an object with `messages`), or an array of either.
"""

from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import Any

import msgspec

from eventstore.errors import InvalidInputError
from eventstore.names import check_name
from eventstore.records import encode_body
from eventstore.times import LATEST_US, from_us, start_us
from eventstore.values import MAX_EVENT_BYTES, TOO_LARGE, check_value

_ROOM_FOR_THE_REST_BYTES = 64 * 1024  # of an event, beside its message: names, a reason, an idempotency key
_FIRST_MILLISECONDS = 1e11  # As seconds, this is past the year 5000. As milliseconds, it is 1973.
_CONVERSATION_FIELDS = ("conversation", "conversation_id")
_INSTEAD_OF_CONTENT = ("tool_calls", "function_call", "refusal", "audio")


class ChatMessage(msgspec.Struct, array_like=True):
    """`conversation` is its name, or, if the file gives none, a number that tells it from the file's others."""

    message: dict[str, Any]
    conversation: str | int
    timestamp: datetime | None


class ChatShapes:
    def __init__(self) -> None:
        self.fields_left_out: set[str] = set()
        self._unnamed = 0  # 0 is the conversation of the messages that stand alone.

    def messages(self, documents: Iterable[tuple[int | None, Any]]) -> Iterator[ChatMessage]:
        for line, document in documents:
            place = [f"line {line}"] if line else []
            if type(document) is not list:
                yield from self._item(document, place, 0)
                continue
            self._unnamed += 1
            conversation = self._unnamed
            for number, item in enumerate(document, 1):
                yield from self._item(item, [*place, f"item {number}"], conversation)

    def _item(self, item: Any, place: list[str], conversation: str | int) -> Iterator[ChatMessage]:
        try:
            if type(item) is list:
                item = {"messages": item}
            if type(item) is not dict or "messages" not in item or "role" in item:
                yield _message(item, conversation)
                return
            if type(item["messages"]) is not list:
                raise InvalidInputError("Its 'messages' must be an array.")
            fields = dict(item)
            messages = fields.pop("messages")
            self._unnamed += 1
            conversation = _take_name(fields, (*_CONVERSATION_FIELDS, "id")) or self._unnamed
            self.fields_left_out.update(fields)
            outer = place
            for number, message in enumerate(messages, 1):
                place = [*outer, f"message {number}"]
                yield _message(message, conversation)
        except InvalidInputError as error:
            raise InvalidInputError(f"{', '.join(place).capitalize() or 'The document'}: {error}") from None


def _message(item: Any, conversation: str | int) -> ChatMessage:
    if type(item) is not dict:
        raise InvalidInputError(f"A message must be an object with a 'role' and a 'content', not {item!r:.40}.")
    if "role" not in item:
        found = ", ".join(repr(name)[:30] for name in list(item)[:6]) or "no field"
        raise InvalidInputError(f"A message needs a 'role', and a conversation 'messages'. This has {found}.")
    check_name(item["role"], "role")
    if "content" not in item and not any(name in item for name in _INSTEAD_OF_CONTENT):
        raise InvalidInputError("The message has no 'content'.")
    if not isinstance(item.get("content"), str | list | None):
        raise InvalidInputError(f"The 'content' must be text, null or an array of parts, not {item['content']!r:.40}.")
    message = dict(item)
    conversation = _take_name(message, _CONVERSATION_FIELDS) or conversation
    timestamp = _time(message.pop("timestamp", None))
    check_value(message, "message")
    if len(encode_body(message)) > MAX_EVENT_BYTES - _ROOM_FOR_THE_REST_BYTES:
        raise InvalidInputError(f"With its event's other fields, the message may take {TOO_LARGE}.")
    return ChatMessage(message, conversation, timestamp)


def _take_name(fields: dict[str, Any], names: Iterable[str]) -> str | None:
    """Remove and return the first of these fields that holds anything."""
    for name in names:
        if (value := fields.pop(name, None)) not in (None, ""):
            return check_name(str(value) if type(value) is int else value, name)
    return None


def _time(value: Any) -> datetime | None:
    if value is None or value == "":
        return None
    if type(value) not in (int, float):
        return from_us(start_us(value))
    time_us = value * (1000 if value >= _FIRST_MILLISECONDS else 1_000_000)
    if not 0 <= time_us <= LATEST_US:
        raise InvalidInputError(f"The timestamp {value!r:.40} is neither seconds nor milliseconds since 1970.")
    return from_us(round(time_us))

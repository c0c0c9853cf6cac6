"""Reading OpenAI-style chat files as one stream of messages.

A record is a message or a conversation. A conversation is an array of messages, or an object with `messages`. A
message's metadata is that of its conversation, and then its own.
"""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

from msgspec.structs import replace

from eventstore.errors import InvalidInputError
from eventstore.format.validate import canonical_bytes, check_name, check_value
from eventstore.tools.ingest.message_segments import ChatMessage
from eventstore.tools.ingest.metadata import FIELD, metadata_from
from eventstore.tools.ingest.record_checks import BadRecords, FieldNames, describe_value, list_names, parse_time
from eventstore.tools.present.format_names import CHAT
from eventstore.tools.textio.records import Record

_CONVERSATION_FIELDS = ("conversation", "conversation_id")
_LIKE_A_TIMESTAMP = ("timestamp", "time", "date", "created_at", "createdat", "create_time", "created")
_INSTEAD_OF_CONTENT = ("tool_calls", "function_call", "refusal", "audio")
_MAX_SHARED_METADATA_BYTES = 4096  # Each message of a conversation stores it again.


def looks_like(value: Any) -> bool:
    return type(value) is dict and ("messages" in value or ("role" in value and _has_content(value)))


class ChatMessages:
    """The checked messages of a chat file."""

    format = CHAT

    def __init__(self, records: Iterable[Record], bad: BadRecords) -> None:
        self._records, self._bad = records, bad
        self._left_out, self._kept = FieldNames(), FieldNames()
        self._unread_times: set[str] = set()
        self._unnamed = 0  # Counts down. 0 is for messages outside any conversation, and the file's arrays count up.

    def read(self) -> Iterator[ChatMessage]:
        item = None
        for messages in self._bad.convert_or_skip(self._records, self._messages_in):
            for item in messages:
                if item.timestamp is None:
                    self._unread_times.update(name for name in item.message if name.lower() in _LIKE_A_TIMESTAMP)
                yield item
        if item is None:
            raise self._bad.empty_file_error("messages")

    def notes(self) -> list[str]:
        notes = self._left_out.notes("Left out these fields of the conversations")
        notes += self._kept.notes("Kept these fields of the conversations as their messages' metadata")
        if self._unread_times:
            names = list_names(self._unread_times)
            notes.append(f"Kept these fields, but took no time from them, since only 'timestamp' gives one: {names}.")
        return notes

    def _messages_in(self, record: Record) -> Iterable[ChatMessage]:
        if type(record.value) is list:
            record = replace(record, value={"messages": record.value})
        if type(record.value) is not dict or "messages" not in record.value or "role" in record.value:
            return [_message(record.array, {}, record)]
        fields = dict(record.value)
        if type(fields.pop("messages")) is not list:
            raise InvalidInputError("Its 'messages' must be an array.")
        self._unnamed -= 1
        conversation = _take_name(fields, (*_CONVERSATION_FIELDS, "id")) or self._unnamed
        convert = partial(_message, conversation, self._shared_metadata(fields))
        return self._bad.convert_or_skip(record.items("messages", "message"), convert)

    def _shared_metadata(self, fields: dict[str, Any]) -> dict[str, Any]:
        """Return a conversation's metadata and its plain fields, as far as they fit. `tools` and the like stay out."""
        nested = {name for name, value in fields.items() if name != FIELD and type(value) in (dict, list)}
        self._left_out.add(nested)
        metadata = metadata_from({name: value for name, value in fields.items() if name not in nested}) or {}
        check_value(metadata, "metadata")
        kept, room = {}, _MAX_SHARED_METADATA_BYTES
        for name, value in metadata.items():
            if (size := len(canonical_bytes((name, value)))) <= room:
                kept[name], room = value, room - size
        self._left_out.add(metadata.keys() - kept.keys())
        self._kept.add(kept.keys() & fields.keys())
        return kept


def _message(conversation: str | int, shared: dict[str, Any], record: Record) -> ChatMessage:
    item = record.value
    if type(item) is not dict:
        raise InvalidInputError(f"A message must be an object with a 'role' and a 'content', not {item!r:.40}.")
    if "role" not in item:
        raise InvalidInputError(f"A message needs a 'role', and a conversation 'messages'. {describe_value(item)}")
    check_name(item["role"], "role")
    if not _has_content(item):
        raise InvalidInputError("The message has no 'content'.")
    if not isinstance(item.get("content"), str | list | None):
        raise InvalidInputError(f"The 'content' must be text, null or an array of parts, not {item['content']!r:.40}.")
    message = dict(item)
    conversation = _take_name(message, _CONVERSATION_FIELDS) or conversation
    timestamp = parse_time(message.pop("timestamp", None))
    own = metadata_from({FIELD: message.pop(FIELD)}) if FIELD in message else None
    return ChatMessage(message, conversation, timestamp, metadata=shared | (own or {}) or None).checked()


def _has_content(item: dict[str, Any]) -> bool:
    return "content" in item or any(name in item for name in _INSTEAD_OF_CONTENT)


def _take_name(fields: dict[str, Any], names: Iterable[str]) -> str | None:
    """Remove and return the first of these fields that is not empty."""
    for name in names:
        if (value := fields.pop(name, None)) not in (None, ""):
            return check_name(str(value) if type(value) is int else value, name)
    return None

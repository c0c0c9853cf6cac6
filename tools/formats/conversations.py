"""What the exports of ChatGPT and Claude share: each record is a conversation, and some messages are left out."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import Any

from eventstore.errors import InvalidInputError
from eventstore.format.validate import check_name
from eventstore.tools.ingest.message_segments import ChatMessage
from eventstore.tools.ingest.record_checks import BadRecords
from eventstore.tools.present.wording import count
from eventstore.tools.textio.records import Record

# The reasons for leaving something out, as the notes give them.
OTHER_BRANCH = "{} on branches that were not chosen"
REASONING = "{} with the model's reasoning"
REASONING_PARTS = "the model's reasoning in {}"
NO_TEXT = "{} without text"
ATTACHMENTS = "the attached files of {}"

_SURROGATE = re.compile("[\ud800-\udfff]")
_WRAPPER = "conversations"
_MAX_DETAIL_CHARACTERS = 1000  # Each message of a conversation stores its title again.


def wrapped_in(value: Any) -> list[Any] | None:
    """Return the conversations of an object such as {"conversations": [...]}, or None if it is something else."""
    is_wrapper = type(value) is dict and not value.keys() & {"role", "messages", "mapping", "chat_messages"}
    return value[_WRAPPER] if is_wrapper and type(value.get(_WRAPPER)) is list else None


def unwrap(records: Iterable[Record]) -> Iterator[Record]:
    for record in records:
        if wrapped_in(record.value) is None:
            yield record
        else:
            yield from record.items(_WRAPPER, "conversation")


def left_out_notes(left_out: Counter[str]) -> list[str]:
    """Return a note for each reason, from the number of messages that it applied to."""
    reasons = sorted(+left_out, key=lambda reason: reason.removeprefix("{} "))
    return [f"Left out {reason.format(count(left_out[reason], 'message'))}." for reason in reasons]


def well_formed(value: Any) -> Any:
    """Put U+FFFD for each half of an emoji, which JavaScript leaves where it cuts a long text."""
    try:
        text, found = _SURROGATE.subn("\ufffd", json.dumps(value, ensure_ascii=False))
        return json.loads(text) if found else value
    except RecursionError:
        raise InvalidInputError("It is nested too deep.") from None


def chat_message(
    message: dict[str, Any], conversation: str, time: datetime | None, format: str, ids: dict[str, Any], **details: Any
) -> ChatMessage:
    """Return a checked message. Its origin has the `ids` and the `details`, and its metadata the `details`."""
    metadata = {name: value[:_MAX_DETAIL_CHARACTERS] for name, value in details.items() if value and type(value) is str}
    origin = {"format": format, "fields": ids | metadata}
    return ChatMessage(message, conversation, time, origin, metadata or None).checked()


class ExportedMessages:
    """The base class for the checked messages of an export. A conversation is imported whole or not at all."""

    format: str

    def __init__(self, records: Iterable[Record], bad: BadRecords) -> None:
        self._records, self._bad = records, bad
        self._left_out = Counter[str]()
        self._names: set[str] = set()
        self._without_messages = 0

    def read(self) -> Iterator[ChatMessage]:
        is_empty = True
        for messages in self._bad.convert_or_skip(unwrap(self._records), self._checked):
            is_empty &= not messages
            yield from messages
        if is_empty:
            raise self._bad.empty_file_error("messages")

    def notes(self) -> list[str]:
        notes = left_out_notes(self._left_out)
        if self._without_messages:
            notes.append(f"Left out {count(self._without_messages, 'conversation')} without messages.")
        return notes

    def name_of(self, value: Any) -> str | None:
        """Return a conversation's id, or None if the export has only its heading. Refuse what is no conversation."""
        raise NotImplementedError

    def messages_in(self, value: dict[str, Any], name: str, left_out: Counter[str]) -> list[ChatMessage]:
        """Return the messages of the chosen branch, and count the others in `left_out`."""
        raise NotImplementedError

    def _checked(self, record: Record) -> list[ChatMessage]:
        if (name := self.name_of(record.value)) is None:
            self._without_messages += 1
            return []
        if check_name(name, "conversation's id") in self._names:
            raise InvalidInputError(f"The conversation {name!r:.80} is in the export twice.")
        left_out = Counter[str]()
        messages = self.messages_in(record.value, name, left_out)
        self._names.add(name)
        self._left_out += left_out
        return messages

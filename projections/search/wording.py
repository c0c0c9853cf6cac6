"""What an entry says, as the text that is indexed or embedded."""

from collections.abc import Iterator
from datetime import datetime
from typing import Any

from eventstore.projections.memory.entries import Entry
from eventstore.projections.memory.texts import as_text, is_media, is_nameless

_FOR_MACHINES = frozenset(
    {"type", "role", "status", "id", "call_id", "tool_call_id", "tool_use_id", "signature", "encrypted_content"}
)


def wording_of(entry: Entry) -> str:
    """Return a key with its value, or an author with what they said."""
    if entry.message is None:
        name = None if is_nameless(entry) else entry.key
    else:
        name = as_text(entry.author) if entry.author else None
    return f"{name}: {content_of(entry)}" if name else content_of(entry)


def meaning_of(entry: Entry) -> str:
    """An author's name would draw all their messages together, and so it is not embedded."""
    return wording_of(entry) if entry.message is None else content_of(entry)


def content_of(entry: Entry) -> str:
    """A value counts with the names of its fields. Those of a message are only its protocol's."""
    if entry.message is None:
        return " ".join(_texts(entry.value, is_message=False))
    return " ".join(_texts({name: part for name, part in entry.message.items() if name != "name"}, is_message=True))


def _texts(value: Any, *, is_message: bool) -> Iterator[str]:
    if type(value) is str:
        yield value
    elif type(value) is dict and not (is_message and is_media(value)):
        for name, item in value.items():
            if not is_message:
                yield name
            if not (is_message and name in _FOR_MACHINES):
                yield from _texts(item, is_message=is_message)
    elif type(value) is list:
        for item in value:
            yield from _texts(item, is_message=is_message)
    elif type(value) in (int, float, datetime):
        yield str(value)

"""What an entry says, as the text that is indexed or embedded."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from typing import Any

import msgspec

from eventstore.errors import InvalidInputError
from eventstore.projections.memory.entries import Entry
from eventstore.projections.memory.texts import as_text, is_media, is_nameless
from eventstore.values import check_value

_HUMP = re.compile("(?<=[a-z])(?=[A-Z])")  # of camelCase
_FOR_MACHINES = frozenset(
    {"type", "role", "status", "id", "call_id", "tool_call_id", "tool_use_id", "signature", "encrypted_content"}
)


def wording_of(entry: Entry) -> str:
    """Return a key with its value, or an author with what they said."""
    if entry.message is None:
        name = None if is_nameless(entry) else _spelled_out(entry.key)
    else:
        name = as_text(entry.author) if entry.author else None
    return f"{name}: {content_of(entry)}" if name else content_of(entry)


def meaning_of(entry: Entry) -> str:
    """An author's name would draw all their messages together, and so it is not embedded."""
    return wording_of(entry) if entry.message is None else content_of(entry)


def content_of(entry: Entry) -> str:
    if entry.message is None:
        return " ".join(_in_value(entry.value))
    return " ".join(_in_message({name: part for name, part in entry.message.items() if name != "name"}))


def _in_value(value: Any) -> Iterator[str]:
    if type(value) is dict:
        for name, item in value.items():
            yield _spelled_out(name)
            yield from _in_value(item)
    elif type(value) is list:
        for item in value:
            yield from _in_value(item)
    elif type(value) in (str, int, float, datetime):
        yield str(value)


def _in_message(part: Any) -> Iterator[str]:
    """Its fields are the protocol's, except for a tool's arguments, which may be JSON in a string."""
    if type(part) is list:
        for item in part:
            yield from _in_message(item)
    elif type(part) is not dict:
        yield from _in_value(part)
    elif not is_media(part):
        for name, item in part.items():
            if name in ("arguments", "input"):
                yield from _in_arguments(item)
            elif name not in _FOR_MACHINES:
                yield from _in_message(item)


def _in_arguments(arguments: Any) -> Iterator[str]:
    if type(arguments) is str:
        with suppress(msgspec.DecodeError, InvalidInputError, RecursionError):
            decoded = msgspec.json.decode(arguments)
            check_value(decoded, "arguments")  # Its limit on nesting, unlike the stack's, is the same for any caller.
            arguments = decoded
    return _in_value(arguments)


def _spelled_out(name: str) -> str:
    words = _HUMP.sub(" ", name)
    return name if words == name else f"{name} {words}"

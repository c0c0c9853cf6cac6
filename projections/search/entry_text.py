"""Extracts the text of an entry that is indexed or embedded."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from typing import Any

import msgspec

from eventstore.errors import InvalidInputError
from eventstore.format.validate import check_value
from eventstore.projections.entries.schema import Entry
from eventstore.projections.entries.text import as_text, is_media, is_nameless
from eventstore.projections.search.field_paths import texts_at

_CAMEL_CASE_BOUNDARY = re.compile("(?<=[a-z])(?=[A-Z])")
_PLAIN_MESSAGE_FIELDS = frozenset({"role", "name", "content"})
_PROTOCOL_FIELDS = frozenset(
    {"type", "role", "status", "id", "call_id", "tool_call_id", "tool_use_id", "signature", "encrypted_content"}
)


def indexed_text(entry: Entry) -> str:
    """Return the text to index: a key with its value, or a message's author with its content."""
    name = _name_of(entry)
    return f"{name}: {content_text(entry)}" if name else content_text(entry)


def indexed_parts(entry: Entry) -> Iterator[str]:
    """Yield the separate texts that `indexed_text` joins."""
    yield _name_of(entry)
    yield from _content_parts(entry)


def embedded_text(entry: Entry) -> str:
    """Return the text to embed. It omits a message's author, which would make all their messages look similar.

    Of an entry with `embed`, it has those fields alone, and not the key.
    """
    if entry.embed is not None:
        return "\n".join(texts_at(entry.value, entry.embed))
    return indexed_text(entry) if entry.message is None else content_text(entry)


def content_text(entry: Entry) -> str:
    """Return the text of an entry's value or message, without its key or author."""
    if type(entry.value) is str and (entry.message is None or entry.message.keys() <= _PLAIN_MESSAGE_FIELDS):
        return entry.value
    return " ".join(_content_parts(entry))


def _name_of(entry: Entry) -> str:
    if entry.message is None:
        return "" if is_nameless(entry) else _with_camel_case_split(entry.key)
    return as_text(author) if (author := entry.author) else ""


def _content_parts(entry: Entry) -> Iterator[str]:
    if entry.message is None:
        return _value_texts(entry.value)
    return _message_texts({name: part for name, part in entry.message.items() if name != "name"})


def _value_texts(value: Any) -> Iterator[str]:
    if type(value) is dict:
        for name, item in value.items():
            yield _with_camel_case_split(name)
            yield from _value_texts(item)
    elif type(value) is list:
        for item in value:
            yield from _value_texts(item)
    elif type(value) in (str, int, float, datetime):
        yield str(value)


def _message_texts(part: Any) -> Iterator[str]:
    """Yield a message's text, without media, protocol fields or field names. A tool call's arguments count in full."""
    if type(part) is list:
        for item in part:
            yield from _message_texts(item)
    elif type(part) is not dict:
        yield from _value_texts(part)
    elif not is_media(part):
        for name, item in part.items():
            if name in ("arguments", "input"):
                yield from _argument_texts(item)
            elif name not in _PROTOCOL_FIELDS:
                yield from _message_texts(item)


def _argument_texts(arguments: Any) -> Iterator[str]:
    """Yield the text of a tool call's arguments, which may be JSON inside a string."""
    if type(arguments) is str:
        with suppress(msgspec.DecodeError, InvalidInputError, RecursionError):
            decoded = msgspec.json.decode(arguments)
            check_value(decoded, "arguments")  # Unlike the recursion limit, this one is the same for all callers.
            arguments = decoded
    return _value_texts(arguments)


def _with_camel_case_split(name: str) -> str:
    words = name if name.islower() else _CAMEL_CASE_BOUNDARY.sub(" ", name)
    return name if words == name else f"{name} {words}"

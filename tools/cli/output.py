"""Stored data on its way to a terminal or a program. Text is data: nothing in it may act on a terminal."""

import json
import math
import re
from binascii import b2a_base64
from datetime import datetime
from typing import Any

import click
import msgspec

from eventstore import Change, Entry, Event, Head, Point

# Control codes, line separators, and the marks that reorder text.
_ACTIVE = "\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069"
_UNSAFE_IN_A_LINE = re.compile(f"[\x00-\x1f{_ACTIVE}]")
_UNSAFE_IN_A_BLOCK = re.compile(f"\r(?!\n)|[\x00-\x08\x0b\x0c\x0e-\x1f{_ACTIVE}]")
_BRIEF_CHARACTERS = 100

_WRITTEN = ("actor", "run", "reason", "causes")
_JSON_FIELDS: dict[type, tuple[str, ...]] = {
    Event: (
        *("seq", "time", "type", "version", "namespace", "key", "data", *_WRITTEN),
        *("valid_from", "idempotency_key", "ends_batch", "hash", "prev_hash"),
    ),
    Entry: (
        *("namespace", "key", "value", "seq", "time", "kind", "deleted", *_WRITTEN),
        *("valid_from", "valid_until", "stated_from", "conversation", "role", "author", "message"),
    ),
    Change: ("namespace", "key", "action", "before", "after", "deletion"),
    Point: ("seq", "time"),
}


def escape(text: str, *, keep_lines: bool = False) -> str:
    unsafe = _UNSAFE_IN_A_BLOCK if keep_lines else _UNSAFE_IN_A_LINE
    return unsafe.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def say(line: str = "") -> None:
    """Print one line for people, whatever it holds."""
    click.echo(escape(line))


def print_json(value: Any) -> None:
    click.echo(to_json(value).encode(errors="backslashreplace"))  # JSON is UTF-8, whatever the locale.


def to_json(value: Any) -> str:
    text = json.dumps(_plain(value), ensure_ascii=False, allow_nan=False)
    return _UNSAFE_IN_A_LINE.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def brief(text: str) -> str:
    return text if len(text) <= _BRIEF_CHARACTERS else text[: _BRIEF_CHARACTERS - 3] + "..."


def show_time(moment: datetime) -> str:
    return moment.isoformat(timespec="seconds").replace("+00:00", "Z")


def show_value(entry: Entry) -> str:
    """Return a fact's value as JSON, or a message as `who: what`."""
    if entry.message is None:
        return to_json(entry.value)
    who = f"{entry.author} ({entry.role})" if entry.author and entry.role else entry.author or entry.role
    rest = {name: value for name, value in entry.message.items() if name not in ("role", "name", "content")}
    parts = [] if entry.value is None else [entry.value if isinstance(entry.value, str) else to_json(entry.value)]
    return " ".join(([f"{who}:"] if who else []) + parts + ([to_json(rest)] if rest else []))


def show_validity(entry: Entry) -> str:
    if entry.message is not None:
        return f"  (sent {show_time(entry.stated_from)})" if entry.stated_from else ""
    start = f" from {show_time(entry.stated_from)}" if entry.stated_from else ""
    end = f" until {show_time(entry.valid_until)}" if entry.valid_until else ""
    return f"  (valid{start}{end})" if start or end else ""


def show_origin(write: Event | Entry) -> str:
    """Return who wrote it and why, or nothing if the writer did not say."""
    parts = (
        write.actor and f"by {write.actor}",
        write.run and f"in run {write.run}",
        write.reason and f"reason: {write.reason}",
        write.causes and f"caused by {', '.join(map(str, write.causes))}",
    )
    said = "; ".join(part for part in parts if isinstance(part, str) and part)
    return f"  [{said}]" if said else ""


def count(number: int, noun: str, plural: str | None = None) -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def _plain(value: Any) -> Any:
    """JSON has no bytes and no NaN. They are spelled out, so that they cannot pass for text or null."""
    if isinstance(value, dict):
        fields = {key: _plain(item) for key, item in value.items()}
        return {"$dict": fields} if len(fields) == 1 and fields.keys() <= {"$base64", "$float", "$dict"} else fields
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, msgspec.Struct):
        fields = {name: getattr(value, name) for name in _JSON_FIELDS.get(type(value), value.__struct_fields__)}
        if isinstance(value, Event | Head):
            fields |= {name: fields[name].hex() for name in ("hash", "prev_hash") if name in fields}
        return _plain(fields)
    if isinstance(value, datetime):
        return value.isoformat()
    if isinstance(value, bytes):
        return {"$base64": b2a_base64(value, newline=False).decode()}
    if isinstance(value, float) and not math.isfinite(value):
        return {"$float": repr(value)}
    return value

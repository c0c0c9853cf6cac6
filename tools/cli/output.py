"""Stored data on its way to a terminal or a program. Text is data: nothing in it may act on a terminal."""

import re
from collections.abc import Callable
from datetime import datetime
from itertools import groupby
from typing import Any

import click
import msgspec

from eventstore import Change, Context, Entry, Event, Piece, Point
from eventstore.projections.memory.texts import text_of
from eventstore.projections.memory.traits import FACT, LEARNING, STATED
from eventstore.tools.json_values import ACTIVE_CHARACTERS, dump_json

_UNSAFE_IN_A_LINE = re.compile(f"[\x00-\x1f{ACTIVE_CHARACTERS}]")
_UNSAFE_IN_A_BLOCK = re.compile(f"\r(?!\n)|[\x00-\x08\x0b\x0c\x0e-\x1f{ACTIVE_CHARACTERS}]")
_BRIEF_CHARACTERS = 100

_HASHES = ("hash", "prev_hash", "digest")
_WRITTEN = ("actor", "run", "reason", "causes")
_JSON_FIELDS: dict[type, tuple[str, ...]] = {
    Event: (
        *("seq", "time", "type", "version", "namespace", "key", "data", *_WRITTEN),
        *("sources", "valid_from", "idempotency_key", "ends_batch", "hash", "prev_hash"),
    ),
    Entry: (
        *("namespace", "key", "value", "seq", "time", "kind", "stratum", "grade", "weight", *_WRITTEN),
        *("expires_at", "expired", "probe", "sources", "origin", "deleted", "deleted_as", "reverted"),
        *("valid_from", "valid_until", "stated_from", "conversation", "role", "author", "message"),
    ),
    Change: ("namespace", "key", "action", "before", "after", "deletion"),
    Point: ("seq", "time"),
    Piece: ("seq", "section", "text", "tokens", "is_cut", "entry"),
    Context: (
        "namespace",
        "point",
        "budget_tokens",
        "tokens",
        "text",
        "messages",
        "pieces",
        "left_out",
        "missing_anchors",
    ),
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
    return dump_json(value, _convert)


def brief(text: str) -> str:
    return text if len(text) <= _BRIEF_CHARACTERS else text[: _BRIEF_CHARACTERS - 3] + "..."


def show_time(moment: datetime) -> str:
    return moment.isoformat(timespec="seconds").replace("+00:00", "Z")


def show_value(entry: Entry) -> str:
    """Return a fact's value as JSON, or a message as `who: what`."""
    if entry.message is None:
        return text_of(entry) if entry.probe else to_json(entry.value)
    who = f"{entry.author} ({entry.role})" if entry.author and entry.role else entry.author or entry.role
    rest = {name: value for name, value in entry.message.items() if name not in ("role", "name", "content")}
    parts = [] if entry.value is None else [entry.value if isinstance(entry.value, str) else to_json(entry.value)]
    return " ".join(([f"{who}:"] if who else []) + parts + ([to_json(rest)] if rest else []))


def show_traits(entry: Entry) -> str:
    """Return what sets an entry apart from a plain fact, if anything does."""
    if entry.message is not None:
        return f"  (sent {show_time(entry.stated_from)})" if entry.stated_from else ""
    start = f" from {show_time(entry.stated_from)}" if entry.stated_from else ""
    end = f" until {show_time(entry.valid_until)}" if entry.valid_until else ""
    traits = (
        *(trait for trait in (entry.kind, entry.stratum, entry.grade) if trait not in (FACT, LEARNING, STATED)),
        entry.weight is not None and f"weight {entry.weight:g}",
        entry.expires_at and f"{'expired' if entry.expired else 'expires'} {show_time(entry.expires_at)}",
        (start or end) and f"valid{start}{end}",
    )
    said = ", ".join(trait for trait in traits if isinstance(trait, str) and trait)
    return f"  ({said})" if said else ""


def show_version(entry: Entry, shorten: Callable[[str], str] = str) -> str:
    return f"({entry.deleted_as or 'deleted'})" if entry.deleted else shorten(show_value(entry)) + show_traits(entry)


def show_entry(entry: Entry, shorten: Callable[[str], str] = str) -> str:
    if entry.message is None:
        return f"{entry.key} {' ' if entry.deleted else '= '}{show_version(entry, shorten)}"
    return f"{entry.key}  {f'[{entry.conversation}] ' if entry.conversation else ''}{shorten(show_value(entry))}"


def show_origin(write: Event | Entry) -> str:
    """Return who wrote it and why, or nothing if the writer did not say."""
    parts = (
        write.actor and f"by {write.actor}",
        write.run and f"in run {write.run}",
        write.reason and f"reason: {write.reason}",
        write.causes and f"caused by {_show_seqs(write.causes)}",
    )
    said = "; ".join(part for part in parts if isinstance(part, str) and part)
    return f"  [{said}]" if said else ""


def fields_of(value: msgspec.Struct) -> dict[str, Any]:
    """Unless a type's fields are listed above, they are all of them, and its properties."""
    properties = (name for name, member in vars(type(value)).items() if isinstance(member, property))
    fields = {
        name: getattr(value, name) for name in _JSON_FIELDS.get(type(value)) or (*value.__struct_fields__, *properties)
    }
    return fields | {name: fields[name].hex() for name in _HASHES if fields.get(name)}


def _show_seqs(seqs: tuple[int, ...]) -> str:
    """A summary or a receipt has many causes, mostly in runs."""
    runs = ([seq for _, seq in run] for _, run in groupby(enumerate(seqs), lambda pair: pair[1] - pair[0]))
    return ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 2 else ", ".join(map(str, run)) for run in runs)


def _convert(value: Any) -> Any:
    if isinstance(value, msgspec.Struct):
        return fields_of(value)
    return value.isoformat() if isinstance(value, datetime) else value

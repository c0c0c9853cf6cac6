"""Stored values as text for a page."""

from typing import Any

from eventstore import Entry, Event
from eventstore.tools.json_values import dump_json


def text_of(value: Any, indent: int | None = None) -> str:
    return value if isinstance(value, str) else dump_json(value, indent=indent)


def said(entry: Entry, indent: int | None = None) -> str:
    if entry.message is not None:
        return _said_in(entry.message, indent)
    return f"(live: ask the probe {entry.probe})" if entry.probe else text_of(entry.value, indent)


def gist(event: Event) -> str:
    """Say what an event holds, in a line."""
    data = event.data
    if event.version != 1 or not event.type.startswith(("memory.", "eventstore.")) or not isinstance(data, dict):
        return "" if data is None else text_of(data)
    if event.type == "memory.put":
        return text_of(data["value"])
    if event.type == "memory.message":
        message = data["message"]
        return f"{text_of(message.get('name') or message.get('role') or '')}: {_said_in(message, None)}".lstrip(": ")
    if event.type == "eventstore.tag":
        return f"names seq {data['seq']:,}"
    if event.type == "memory.receipt":
        return f"{data['shown']:,} shown to the agent"
    told = {name: value for name, value in data.items() if name not in ("point", "digest") and value not in ([], None)}
    return ", ".join(f"{name}: {text_of(value)}" for name, value in told.items())


def cut(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 1].rstrip() + "…"


def _said_in(message: dict[str, Any], indent: int | None) -> str:
    rest = {name: value for name, value in message.items() if name not in ("role", "name", "content") and value}
    return " ".join(text_of(part, indent) for part in (message.get("content"), rest or None) if part is not None)

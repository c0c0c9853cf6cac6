"""Formats stored values, entries and events as text for a page."""

from typing import Any

from eventstore import Entry, Event
from eventstore.tools.present.json_values import dump_json

_NEWEST_VERSION = 2


def value_text(value: Any, indent: int | None = None) -> str:
    return value if isinstance(value, str) else dump_json(value, indent=indent)


def entry_text(entry: Entry, indent: int | None = None) -> str:
    """Return an entry's message or value as text."""
    if entry.message is not None:
        return _message_text(entry.message, indent)
    return f"(live value from the probe {entry.probe})" if entry.probe else value_text(entry.value, indent)


def event_summary(event: Event) -> str:
    """Return a one-line summary of an event's data."""
    data = event.data
    if (
        event.version > _NEWEST_VERSION
        or not event.type.startswith(("memory.", "eventstore."))
        or not isinstance(data, dict)
    ):
        return "" if data is None else value_text(data)
    if event.type == "memory.put" and "value" in data:
        return value_text(data["value"])
    if event.type == "memory.message" and "message" in data:
        message = data["message"]
        return f"{value_text(message.get('name') or message.get('role') or '')}: {_message_text(message, None)}".lstrip(
            ": "
        )
    if event.type == "eventstore.tag":
        return f"names seq {data['seq']:,}"
    if event.type == "memory.receipt" and "shown" in data:
        return f"{data['shown']:,} shown to the agent"
    fields = {
        name: value for name, value in data.items() if name not in ("point", "digest") and value not in ([], None)
    }
    return ", ".join(f"{name}: {value_text(value)}" for name, value in fields.items())


def shorten(text: str, max_length: int) -> str:
    return text if len(text) <= max_length else text[: max_length - 1].rstrip() + "…"


def _message_text(message: dict[str, Any], indent: int | None) -> str:
    rest = {name: value for name, value in message.items() if name not in ("role", "name", "content") and value}
    return " ".join(value_text(part, indent) for part in (message.get("content"), rest or None) if part is not None)

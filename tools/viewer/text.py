"""Formats stored values, entries and events as text for a page."""

from typing import Any

from eventstore import Entry, Event
from eventstore.tools.present.event_summary import excerpt, summarize
from eventstore.tools.present.json_values import dump_json
from eventstore.tools.present.messages import message_text

_MAX_SUMMARY_CHARACTERS = 2_000


def value_text(value: Any, indent: int | None = None) -> str:
    return value if isinstance(value, str) else dump_json(value, indent=indent)


def entry_text(entry: Entry, indent: int | None = None) -> str:
    """Return an entry's message or value as text."""
    if entry.message is not None:
        return message_text(entry)
    return f"(live value from the probe {entry.probe})" if entry.probe else value_text(entry.value, indent)


def event_summary(event: Event) -> str:
    """Return a summary of an event's data, in plain words and without encoded data."""
    return excerpt(summarize(event), _MAX_SUMMARY_CHARACTERS)


def shorten(text: str, max_length: int) -> str:
    return text if len(text) <= max_length else text[: max_length - 1].rstrip() + "…"

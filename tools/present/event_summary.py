"""What an event says, as a short text in plain words. It needs only the event, and never fails on odd data."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any

from eventstore.format.events import Event
from eventstore.projections.entries.schema import entry_of, has_known_version
from eventstore.projections.entries.settings import DEFAULTS
from eventstore.projections.entries.text import encoded_runs, speaker_of
from eventstore.projections.threads.saver_events import is_thread_event
from eventstore.tools.present.json_values import dump_json
from eventstore.tools.present.messages import message_text, speaker_name
from eventstore.tools.present.thread_steps import describe_undecoded
from eventstore.tools.present.times import time_text
from eventstore.tools.present.wording import count, entries
from eventstore.util.spans import show_spans, size_of

_MAX_SEQS_NAMED = 8
_RECEIPTS = {
    "context": "a context showed",
    "search": "a search returned",
    "similar": "a search for similar entries returned",
    "reads": "the model's tools returned",
    "history": "the session's history showed",
}
_REQUESTS = {
    "erase": "an erasure",
    "repair": "a repair",
    "promote": "the promotion of a backup",
    "seal": "new seals",
    "revert": "a revert",
}


def summarize(event: Event) -> str:
    """Return what an event says. To decode a LangGraph thread's steps, use `thread_steps.describe_step`."""
    if is_thread_event(event):
        return describe_undecoded(event)
    describe = _aggregate_event if event.type.startswith("topic:") else _BY_TYPE.get(event.type)
    if describe and has_known_version(event):
        with suppress(AttributeError, KeyError, TypeError, ValueError):  # Anyone may append an adapter's types.
            return describe(event) or '""'
    return "no data" if event.data is None else _fields(event.data)


def has_own_wording(event: Event) -> bool:
    """Say whether an event is one of the library's own, which `summarize` puts in words and not as a list of fields."""
    return event.type in _BY_TYPE and has_known_version(event)


def readable(value: Any) -> str:
    """Return text as it is, and any other value as JSON, with a size in the place of bytes."""
    plain = _plain(value)
    return plain if isinstance(plain, str) and plain else dump_json(value, _plain)


def excerpt(text: str, max_length: int) -> str:
    """Return the start of a text, with a size in the place of encoded data. A cut says how much is left out."""
    shown, position = "", 0
    for start, end in encoded_runs(text, max_length):
        if start >= position:
            shown += f"{text[position:start]}({count(end - start, 'character')} of encoded data)"
            position = end
    end = max(position, max_length)
    rest = len(text) - end
    return shown + text[position:end] + (f"… ({count(rest, 'more character')})" if rest > 0 else "")


def _plain(value: Any) -> Any:
    if isinstance(value, bytes):
        return f"({count(len(value), 'byte')})"
    if isinstance(value, datetime):
        return time_text(value) + (" UTC" if value.utcoffset() == timedelta(0) else "")
    return value


def _fields(data: Any, without: Iterable[str] = ()) -> str:
    if type(data) is not dict or not data:
        return readable(data)
    return ", ".join(f"{name}: {readable(value)}" for name, value in data.items() if name not in without)


def _seqs(seqs: list[int]) -> str:
    more = len(seqs) - _MAX_SEQS_NAMED
    return ", ".join(f"#{seq}" for seq in seqs[:_MAX_SEQS_NAMED]) + (f" and {more:,} more" if more > 0 else "")


def _with_details(text: str, details: str) -> str:
    return f"{text}: {details}" if details else text


def _put(event: Event) -> str:
    probe = event.data.get("probe")
    return f"(live value from the probe {probe})" if probe else readable(event.data["value"])


def _message(event: Event) -> str:
    entry = entry_of(event)
    return f"{speaker_of(entry) or speaker_name(entry)}: {message_text(entry)}"


def _delete(event: Event) -> str:
    manner = (event.data or {}).get("as")
    return f"deleted, as {manner}" if manner else "deleted"


def _retraction(event: Event) -> str:
    data = event.data
    if "override" in data:
        return f"lets #{event.seq + data['override']} override the versions without a date"
    return f"undoes {_seqs(data['retracts'])}" + (", which ends the value that the key had" if data["ends"] else "")


def _receipt(event: Event) -> str:
    shown = event.data["shown"]
    text = f"{_RECEIPTS.get(event.data.get('of'), 'the agent was shown')} {entries(shown)}"
    return _with_details(text, _seqs(list(event.causes[:shown])))


def _settings(event: Event) -> str:
    changed = {name: value for name, value in event.data.items() if value != getattr(DEFAULTS, name, None)}
    return f"sets {_fields(changed)}; the other settings are the defaults" if changed else "sets the default settings"


def _maintenance(event: Event) -> str:
    promoted = event.data["promoted"]
    return _with_details(f"maintenance promoted {entries(len(promoted))} to long-term memory", _seqs(promoted))


def _learning(event: Event) -> str:
    messages = event.data["messages"]
    return _with_details(f"learned from {count(len(messages), 'message')}", _seqs(messages))


def _snapshot(event: Event) -> str:
    point = event.data.get("point")
    text = f"a snapshot of memory at seq {point['seq']:,}" if point else "an imported snapshot"
    return _with_details(text, _fields(event.data, ("point", "digest")))


def _trace(event: Event) -> str:
    data = event.data
    confidence = f" (confidence {data['confidence']:g})" if data.get("confidence") is not None else ""
    return f"{data['stage']}{confidence}: {readable(data['content'])}"


def _spans(event: Event, *statuses: str) -> str:
    found = ((status, [(first, last) for first, last in event.data[status]]) for status in statuses)
    return "; ".join(
        f"{count(size_of(spans), 'event')} {status}: seq {show_spans(spans)}" for status, spans in found if spans
    )


def _health(event: Event) -> str:
    data = event.data
    text = f"a check of {count(data['total'], 'event')} found the store {data['state']}"
    return f"{text}, at trust level {data['trust_level']}" + "".join(f"; {name} failed" for name in data["failed"])


def _aggregate_event(event: Event) -> str:
    return _fields(event.data["state"]) if event.data["state"] != {} else "no fields"


_BY_TYPE: dict[str, Callable[[Event], str]] = {
    "memory.put": _put,
    "memory.message": _message,
    "memory.delete": _delete,
    "memory.retraction": _retraction,
    "memory.receipt": _receipt,
    "memory.settings": _settings,
    "memory.maintenance": _maintenance,
    "memory.learning": _learning,
    "memory.snapshot": _snapshot,
    "memory.trace": _trace,
    "memory.touch": lambda event: f"marks #{event.data['seq']} as used",
    "memory.repeat": lambda event: f"observed again what #{event.data['seq']} says",
    "memory.completion": lambda _: "completes the task, so its working entries expire",
    "memory.handover": lambda event: (
        f"a handover of {count(event.data['writes'], 'write')} and {count(event.data['messages'], 'message')}"
    ),
    "memory.header": lambda event: _with_details(
        f"the header of an imported {event.data['format']} file", _fields(event.data, ("format",))
    ),
    "eventstore.tag": lambda event: f"names seq {event.data['seq']:,}",
    "eventstore.token": lambda event: f"a token for {event.data['name']}, to {', '.join(event.data['rights'])}",
    "eventstore.revocation": lambda event: "revokes this token",
    "eventstore.request": lambda event: f"asks for {_REQUESTS[event.data['action']]}",
    "eventstore.erasure": lambda event: _spans(event, "erased"),
    "eventstore.repair": lambda event: _spans(event, "restored", "lost") or "rebuilt the store, with no event missing",
    "eventstore.health": _health,
    "eventstore.erased": lambda event: f"erased, as #{event.data['by']} records",
    "eventstore.lost": lambda event: f"lost, as #{event.data['by']} records",
    "eventsourcing.tracking": lambda event: f"has processed up to notification {event.data['notification_id']:,}",
}

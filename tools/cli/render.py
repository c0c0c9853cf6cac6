"""Formats entries, events and series of numbers as single lines of text."""

from collections.abc import Callable
from itertools import groupby
from typing import TYPE_CHECKING

from eventstore import Entry, Event
from eventstore.projections.entries.attributes import FACT, LEARNING, STATED
from eventstore.projections.entries.schema import (
    TYPES,
    entry_of,
    has_known_version,
)
from eventstore.projections.entries.system_events import SYSTEM_TYPES
from eventstore.projections.entries.text import text_of
from eventstore.tools.cli.output import show_time, to_json, truncate

if TYPE_CHECKING:
    from eventstore.projections.threads.steps import StepDecoder


def show_value(entry: Entry) -> str:
    """Return a fact's value as JSON, or a message as `who: what`."""
    if entry.message is None:
        return text_of(entry) if entry.probe else to_json(entry.value)
    who = f"{entry.author} ({entry.role})" if entry.author and entry.role else entry.author or entry.role
    rest = {name: value for name, value in entry.message.items() if name not in ("role", "name", "content")}
    parts = [] if entry.value is None else [entry.value if isinstance(entry.value, str) else to_json(entry.value)]
    return " ".join(([f"{who}:"] if who else []) + parts + ([to_json(rest)] if rest else []))


def show_attributes(entry: Entry) -> str:
    """Return the attributes in which an entry differs from a plain fact, in parentheses, or ""."""
    if entry.message is not None:
        return f"  (sent {show_time(entry.stated_from)})" if entry.stated_from else ""
    start = f" from {show_time(entry.stated_from)}" if entry.stated_from else ""
    end = f" until {show_time(entry.valid_until)}" if entry.valid_until else ""
    attributes = (
        *(
            attribute
            for attribute in (entry.kind, entry.stratum, entry.grade)
            if attribute not in (FACT, LEARNING, STATED)
        ),
        entry.weight is not None and f"weight {entry.weight:g}",
        entry.expires_at and f"{'expired' if entry.expired else 'expires'} {show_time(entry.expires_at)}",
        (start or end) and f"valid{start}{end}",
    )
    text = ", ".join(attribute for attribute in attributes if isinstance(attribute, str) and attribute)
    return f"  ({text})" if text else ""


def show_metadata(entry: Entry, shorten: Callable[[str], str] = str) -> str:
    return f"  metadata {shorten(to_json(entry.metadata))}" if entry.metadata else ""


def show_version(entry: Entry, shorten: Callable[[str], str] = str) -> str:
    """Return an entry's value, attributes and metadata, or how it was deleted."""
    if entry.deleted:
        return f"({entry.deleted_as or 'deleted'})"
    return shorten(show_value(entry)) + show_attributes(entry) + show_metadata(entry, shorten)


def show_entry(entry: Entry, shorten: Callable[[str], str] = str) -> str:
    """Return an entry's key and value."""
    if entry.message is None:
        return f"{entry.key} {' ' if entry.deleted else '= '}{show_version(entry, shorten)}"
    conversation = f"[{entry.conversation}] " if entry.conversation else ""
    return f"{entry.key}  {conversation}{shorten(show_value(entry))}{show_metadata(entry, shorten)}"


def show_attribution(write: Event | Entry) -> str:
    """Return a write's actor, run, reason and causes in brackets, or "" if it has none."""
    parts = (
        write.actor and f"by {write.actor}",
        write.run and f"in run {write.run}",
        write.reason and f"reason: {write.reason}",
        write.causes and f"caused by {_show_seqs(write.causes)}",
    )
    text = "; ".join(part for part in parts if isinstance(part, str) and part)
    return f"  [{text}]" if text else ""


def show_event(event: Event, steps: "StepDecoder | None" = None) -> str:
    return f"{event.seq:>6}  {describe_event(event, steps)}"


def describe_event(event: Event, steps: "StepDecoder | None" = None) -> str:
    """Return an event's time, type, namespace, key, shortened content and attribution.

    With `steps`, an event of a LangGraph thread is decoded.
    """
    from eventstore.tools.present.event_summary import has_own_wording, summarize

    if event.type in TYPES and has_known_version(event):
        what = "" if event.data is None else show_version(entry_of(event), truncate)
    elif has_own_wording(event):
        what = truncate(summarize(event))
    elif steps and steps.can_decode(event):
        from eventstore.tools.present.thread_steps import describe_step

        what = describe_step(steps, event, truncate)
    else:
        what = "" if event.data is None else truncate(to_json(event.data))
    columns = (
        show_time(event.time),
        event.type,
        event.namespace,
        None if event.type in SYSTEM_TYPES else event.key,
        what,
    )
    return "  ".join(column for column in columns if column) + show_attribution(event)


def _show_seqs(seqs: tuple[int, ...]) -> str:
    """Format seqs with consecutive ones as ranges, since a summary or a receipt has many causes."""
    runs = ([seq for _, seq in run] for _, run in groupby(enumerate(seqs), lambda pair: pair[1] - pair[0]))
    return ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 2 else ", ".join(map(str, run)) for run in runs)

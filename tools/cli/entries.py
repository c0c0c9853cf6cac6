"""Entries, and who wrote them, as lines for people."""

from collections.abc import Callable
from itertools import groupby

from eventstore import Entry, Event
from eventstore.projections.memory.texts import text_of
from eventstore.projections.memory.traits import FACT, LEARNING, STATED
from eventstore.tools.cli.output import show_time, to_json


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


def _show_seqs(seqs: tuple[int, ...]) -> str:
    """A summary or a receipt has many causes, mostly in runs."""
    runs = ([seq for _, seq in run] for _, run in groupby(enumerate(seqs), lambda pair: pair[1] - pair[0]))
    return ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 2 else ", ".join(map(str, run)) for run in runs)

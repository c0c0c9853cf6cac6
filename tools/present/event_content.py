"""What an event holds, for people: its entry and what has become of that, or the decoded step of a thread."""

import msgspec

from eventstore import Entry, Event, EventStore, IntegrityError, MemoryView
from eventstore.projections.audit.version_status import StatusReader, VersionStatus
from eventstore.projections.entries.schema import TYPES, entry_of, has_known_version
from eventstore.projections.threads.steps import StepDecoder
from eventstore.store import log_of
from eventstore.tools.present.json_fields import as_plain
from eventstore.tools.present.json_values import dump_json
from eventstore.tools.present.thread_steps import describe_step

is_thread_step = StepDecoder.can_decode


class MarkedEntry(msgspec.Struct, frozen=True):
    """An entry as it was written. `status` is None for a deletion, and if damage hides what became of it."""

    entry: Entry
    status: VersionStatus | None


def entry_in(event: Event) -> Entry | None:
    """Return the entry of a put, a message or a delete."""
    return entry_of(event) if event.type in TYPES and has_known_version(event) else None


class Marker:
    """Marks entries with what has become of them by a view's point. Keep it for one page only."""

    def __init__(self, view: MemoryView) -> None:
        self._statuses = StatusReader(view)

    def mark(self, entry: Entry) -> MarkedEntry:
        try:
            return MarkedEntry(entry, None if entry.deleted else self._statuses.status(entry))
        except IntegrityError:
            return MarkedEntry(entry, None)


def step_text(store: EventStore, event: Event) -> str | None:
    """Return what a thread's event wrote, or None for any other event."""
    if not is_thread_step(event):
        return None
    try:
        return describe_step(StepDecoder(log_of(store).view()), event, str) or "no change to the state"
    except IntegrityError as error:
        return f"It cannot be decoded. {error}"


def step_json(store: EventStore, event: Event) -> str | None:
    """Return a checkpoint or a task's writes as decoded JSON, or None for any other event, or if damage prevents it."""
    try:
        decoded = StepDecoder(log_of(store).view()).decoded(event)
    except IntegrityError:
        return None
    return dump_json(decoded, as_plain, indent=2) if decoded else None

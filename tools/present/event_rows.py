"""Events as rows of a list: what each says, its attributes, and whether it was undone."""

from collections.abc import Iterator
from functools import partial

import msgspec
from msgspec.structs import replace

from eventstore import Entry, Event, EventStore, IntegrityError, NewerFormatError, Point
from eventstore.log.txn import KeyVersions
from eventstore.projections.entries import system_events
from eventstore.projections.entries.resolve import retracted
from eventstore.projections.entries.schema import (
    MESSAGE,
    PUT,
    RETRACTION,
    TYPES,
    is_retraction,
)
from eventstore.projections.threads.saver_events import CHECKPOINT, DELETION, PART, THREAD_KEY, WRITES, is_thread_event
from eventstore.projections.threads.steps import StepDecoder
from eventstore.store import log_of
from eventstore.tools.present.event_content import entry_in
from eventstore.tools.present.event_summary import excerpt, readable, summarize
from eventstore.tools.present.thread_steps import describe_step
from eventstore.util.times import EARLIEST_US

PART_TYPE = PART

_RETRACTABLE = (*TYPES, RETRACTION, system_events.LEARNING)
_MAX_VALUES_IN_A_STEP = 8  # A step's whole text may be this many times as long as one value's.


class Undoing(msgspec.Struct, frozen=True):
    """The event `by` that undid a write. `verb` is "undone" for a revert, and "deleted" for a thread's own deletion.

    It `is_later` if it comes after the point of the list.
    """

    verb: str
    by: int
    is_later: bool = False


class EventRow(msgspec.Struct, frozen=True):
    """An event with its `text`, `reason` and `metadata` cut to length. `entry` is set for a put or a message.

    `key` is None if it would mean nothing to a reader. `caveat` says what could not be found out, and why.
    """

    event: Event
    text: str
    key: str | None
    reason: str | None
    entry: Entry | None = None
    metadata: str | None = None
    undoing: Undoing | None = None
    caveat: str | None = None

    @property
    def is_in_conversation(self) -> bool:
        return _is_step(self.event) or (self.entry is not None and self.event.type == MESSAGE)


def is_part(event: Event) -> bool:
    """Return whether an event is a piece of a long value of a LangGraph thread, which means nothing alone."""
    return event.type == PART and is_thread_event(event)


class RowMaker:
    """Makes the rows of one list, as seen at a point. It caches what it reads, so keep it for that list only."""

    def __init__(self, store: EventStore, point: Point, max_length: int) -> None:
        self._log = log_of(store).view()
        self._point, self._head = point, self._log.seq()
        self._max_length = max_length
        self._cut = partial(excerpt, max_length=max_length)
        self._steps = StepDecoder(self._log)
        self._retractions: dict[tuple[str, str, int], dict[int, int]] = {}

    def row(self, event: Event) -> EventRow:
        entry = entry_in(event) if event.type in (PUT, MESSAGE) else None
        if entry and entry.expires_at and entry.expires_at <= self._point.time:
            entry = replace(entry, expired=True)
        metadata = self._cut(readable(entry.metadata)) if entry and entry.metadata else None
        reason = self._cut(event.reason) if event.reason else None
        row = EventRow(event, self._cut(summarize(event)), _key_to_show(event), reason, entry, metadata)
        try:
            if _is_step(event):
                row = replace(row, text=self._step_text(event))
            return replace(row, undoing=self._undoing(event))
        except IntegrityError as error:
            return replace(row, caveat=f"This row may be incomplete. {error.problem}")
        except NewerFormatError as error:
            return replace(row, caveat=f"This row may be incomplete. {error}")

    def _step_text(self, event: Event) -> str:
        text = describe_step(self._steps, event, self._cut)
        return excerpt(text, _MAX_VALUES_IN_A_STEP * self._max_length) or "a task finished, and changed no value"

    def _undoing(self, event: Event) -> Undoing | None:
        found = self._undoing_by(event, self._point.seq)
        if found is None and self._point.seq < self._head and (later := self._undoing_by(event, self._head)):
            return replace(later, is_later=True)
        return found

    def _undoing_by(self, event: Event, until: int) -> Undoing | None:
        if _is_step(event):
            deletion = min(self._deletions_of(event, until), key=lambda each: each.seq, default=None)
            # Only a revert's deletions have a run.
            return Undoing("undone" if deletion.run else "deleted", deletion.seq) if deletion else None
        by = None
        if event.type == system_events.SETTINGS:
            by = self._settings_undone_by(event, until)
        elif event.type in _RETRACTABLE and event.key:
            if (name := (event.namespace, event.key, until)) not in self._retractions:
                self._retractions[name] = self._log.read_key(event.namespace, event.key, _retractions, until)
            by = self._retractions[name].get(event.seq)
        return Undoing("undone", by) if by else None

    def _deletions_of(self, step: Event, until: int) -> Iterator[Event]:
        for key in str(step.key), THREAD_KEY:
            for event in self._log.events_of(step.namespace, key, step.seq, until):
                is_deletion = event.type == DELETION and is_thread_event(event)
                if is_deletion and (not event.data or (step.type == WRITES and step.run in event.data["runs"])):
                    yield event
                    break

    def _settings_undone_by(self, event: Event, until: int) -> int | None:
        """Return the seq of the settings that a revert wrote in place of these. They cite what they undo."""
        undone_by: dict[int, int] = {}
        for later in self._log.events_of(event.namespace, str(event.key), event.seq, until, reverse=True):
            if later.type == event.type and later.seq not in undone_by:
                undone_by |= dict.fromkeys(later.causes, later.seq)
        return undone_by.get(event.seq)


def _retractions(key: KeyVersions, until: int) -> dict[int, int]:
    """Return, for each retracted event of a key, the seq of the first retraction of it that is in effect."""
    if not (gone := retracted(key, until)):
        return {}
    events = (key.event(seq) for _, seq in key.by_valid_from(EARLIEST_US) if seq <= until and seq not in gone)
    return {seq: event.seq for event in filter(is_retraction, events) for seq in event.data["retracts"]}


def _is_step(event: Event) -> bool:
    return event.type in (CHECKPOINT, WRITES) and is_thread_event(event)


def _key_to_show(event: Event) -> str | None:
    is_generated = event.type == MESSAGE or event.type in system_events.SYSTEM_TYPES or is_thread_event(event)
    return None if is_generated or event.key == system_events.LEARNING_KEY else event.key

"""Handovers: ending one working period with notes for a successor, and resuming from them."""

from typing import Any, Literal

import msgspec

from eventstore.format.events import Event
from eventstore.projections.context.build import Context, Source, build_context
from eventstore.projections.continuity.snapshots import Snapshot, snapshot_data, snapshot_of
from eventstore.projections.entries import system_events
from eventstore.projections.entries.attributes import CONTEXT, GUESS, WORKING_TASK, Attributes
from eventstore.projections.entries.reader import EntryReader
from eventstore.projections.entries.schema import Entry
from eventstore.projections.entries.tokens import TokenCounter
from eventstore.projections.entries.writer import EntryWriter, PendingWrite
from eventstore.projections.windows.maintenance import Maintenance, MaintenancePlanner, maintenance_of
from eventstore.projections.windows.state import WindowState, live_items, window_state_of

NOTES_KEY = "handover/notes"

Due = Literal["gap", "messages"]


class Handover(msgspec.Struct, frozen=True):
    """The result of a handover. `seq` is its last event, and `snapshot` is of the memory just before it."""

    seq: int
    notes: Any
    maintenance: Maintenance
    snapshot: Snapshot


class Resumption(msgspec.Struct, frozen=True):
    """What a successor needs to continue the work.

    `notes` and `snapshot` come from the last handover, and `writes_since` counts the writes after it.
    """

    notes: Any
    snapshot: Snapshot | None
    writes_since: int
    task: list[Entry]
    expired_task: list[Entry]
    guesses: list[Entry]
    context: Context


def plan_handover(
    reader: EntryReader, writer: EntryWriter, notes: Any, maintain: MaintenancePlanner, figures: dict[str, Any]
) -> list[PendingWrite]:
    """Return a handover's writes: the notes, maintenance, a snapshot and the handover event.

    The notes are an ordinary entry, so that they have a history and appear in the context.
    """
    period, (decay, *summaries) = window_state_of(reader).meta.period, maintain(reader, NOTES_KEY)
    return [
        writer.put(NOTES_KEY, notes, Attributes(kind=CONTEXT)).inheriting(["metadata"]),
        decay,
        *summaries,
        writer.system_event(system_events.SNAPSHOT, snapshot_data(reader, figures)),
        writer.system_event(
            system_events.HANDOVER, {"writes": period.writes + 1 + len(summaries), "messages": period.messages}
        ),
    ]


def handover_of(reader: EntryReader, events: list[Event]) -> Handover:
    """Return the result of a committed handover."""
    return Handover(events[-1].seq, events[0].data["value"], maintenance_of(reader, events), snapshot_of(events[-2]))


def resumption(
    reader: EntryReader, budget_tokens: int, conversation: str | None, count_tokens: TokenCounter | None
) -> Resumption:
    state = window_state_of(reader)
    context = build_context([Source(reader, state)], budget_tokens, conversation, count_tokens)
    items = [item for item in state.items.values() if item.kind != "message"]
    entries = [entry for _, entry in live_items(reader, items)]
    task_keys = dict.fromkeys(
        (*state.meta.expired_task_keys, *(item.key for item in items if item.stratum == WORKING_TASK))
    )
    task = filter(None, (reader.at(reader.point).get(key, include_expired=True) for key in task_keys))
    handover, notes = reader.last_system_event(system_events.HANDOVER), reader.get(NOTES_KEY)
    snapshot = handover and reader.log.read(system_events.last, reader.namespace, system_events.SNAPSHOT, handover.seq)
    return Resumption(
        notes.value if notes else None,
        snapshot_of(snapshot) if snapshot else None,
        state.meta.period.writes,
        list(reader.probed_if_possible(entry for entry in entries if entry.stratum == WORKING_TASK)),
        [entry for entry in task if entry.expired and entry.stratum == WORKING_TASK],
        list(reader.probed_if_possible(entry for entry in entries if entry.grade == GUESS)),
        context,
    )


def due(state: WindowState, now_us: int) -> Due | None:
    """Return why a handover is due, or None."""
    period, settings = state.meta.period, state.meta.settings
    gap_us = max(period.longest_gap_us, now_us - period.last_write_us)
    if period.writes and gap_us >= settings.handover_gap_seconds * 1_000_000:
        return "gap"
    return "messages" if period.messages >= settings.handover_messages else None

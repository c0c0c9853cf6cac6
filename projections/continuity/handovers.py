"""The end of one working period, and the start of the next."""

from typing import Any, Literal

import msgspec

from eventstore.events import Event
from eventstore.projections.continuity.snapshots import Snapshot, snapshot_data, snapshot_of
from eventstore.projections.memory import marks
from eventstore.projections.memory.context import Context, build_context
from eventstore.projections.memory.entries import Entry
from eventstore.projections.memory.holdings import held, retention_of
from eventstore.projections.memory.maintenance import Maintenance, Planner, maintenance_of
from eventstore.projections.memory.reading import Reading
from eventstore.projections.memory.retention import Retention
from eventstore.projections.memory.texts import TokenCounter
from eventstore.projections.memory.traits import CONTEXT, GUESS, WORKING_TASK, Traits
from eventstore.projections.memory.writes import Write, Writer

NOTES_KEY = "handover/notes"

Due = Literal["gap", "messages"]


class Handover(msgspec.Struct, frozen=True):
    """`seq` is the last of its batch. Its snapshot is of the memory as the period left it, just before."""

    seq: int
    notes: Any
    maintenance: Maintenance
    snapshot: Snapshot


class Resumption(msgspec.Struct, frozen=True):
    """`notes` and `snapshot` are those of the last handover. `writes_since` tell of work that none has covered."""

    notes: Any
    snapshot: Snapshot | None
    writes_since: int
    task: list[Entry]
    expired_task: list[Entry]
    guesses: list[Entry]
    context: Context


def plan_handover(
    reading: Reading, writer: Writer, notes: Any, maintain: Planner, figures: dict[str, Any]
) -> list[Write]:
    """The notes are an entry, so that they have a history and reach the context like any other."""
    period, (decay, *summaries) = retention_of(reading).beside.period, maintain(reading, NOTES_KEY)
    return [
        writer.put(NOTES_KEY, notes, Traits(kind=CONTEXT)),
        decay,
        *summaries,
        writer.mark(marks.SNAPSHOT, snapshot_data(reading, figures)),
        writer.mark(marks.HANDOVER, {"writes": period.writes + 1 + len(summaries), "messages": period.messages}),
    ]


def handover_of(reading: Reading, events: list[Event]) -> Handover:
    return Handover(events[-1].seq, events[0].data["value"], maintenance_of(reading, events), snapshot_of(events[-2]))


def resumption(
    reading: Reading, budget_tokens: int, conversation: str | None, count_tokens: TokenCounter | None
) -> Resumption:
    state = retention_of(reading)
    context = build_context(reading, state, budget_tokens, conversation, count_tokens)
    places = [place for place in state.places.values() if place.kind != "message"]
    at_hand = [entry for _, entry in held(reading, places)]
    task_keys = dict.fromkeys((*state.beside.lapsed, *(place.key for place in places if place.stratum == WORKING_TASK)))
    task = filter(None, (reading.at(reading.point).get(key, include_expired=True) for key in task_keys))
    handover, notes = reading.last_mark(marks.HANDOVER), reading.get(NOTES_KEY)
    snapshot = handover and reading.log.read(marks.last, reading.namespace, marks.SNAPSHOT, handover.seq)
    return Resumption(
        notes.value if notes else None,
        snapshot_of(snapshot) if snapshot else None,
        state.beside.period.writes,
        list(reading.probed_if_possible(entry for entry in at_hand if entry.stratum == WORKING_TASK)),
        [entry for entry in task if entry.expired and entry.stratum == WORKING_TASK],
        list(reading.probed_if_possible(entry for entry in at_hand if entry.grade == GUESS)),
        context,
    )


def due(state: Retention, now_us: int) -> Due | None:
    period, rules = state.beside.period, state.beside.settings
    gap_us = max(period.longest_gap_us, now_us - period.last_write_us)
    if period.writes and gap_us >= rules.handover_gap_seconds * 1_000_000:
        return "gap"
    return "messages" if period.messages >= rules.handover_messages else None

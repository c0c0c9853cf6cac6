"""The sections of the audit report. Each is made by one function, and drawn by the template `report_NAME.html`."""

from collections.abc import Callable, Iterable
from typing import Any

import msgspec
from msgspec.structs import replace

from eventstore import (
    Change,
    ConversationInfo,
    Event,
    EventStore,
    HealthReport,
    IntegrityError,
    InvalidInputError,
    Memory,
)
from eventstore.tools.present.event_rows import RowMaker, is_part
from eventstore.tools.present.ranges import EventRange
from eventstore.tools.present.wording import count
from eventstore.tools.viewer.chats import Chat, whole_chats
from eventstore.tools.viewer.entries.changes import explain, facts_first
from eventstore.tools.viewer.event_reader import Gap, add_row, event_at, last_seq, read_with_gaps, without_gaps
from eventstore.tools.viewer.health.strip import AuditEvent, build_strip, count_placeholders
from eventstore.tools.viewer.incident import Incident, IncidentChoice
from eventstore.tools.viewer.report.redaction import without_folders

MAX_EVENTS = 20_000

_MAX_CHARACTERS = 2_000


class Scope(msgspec.Struct, frozen=True):
    """What a report covers: a range of one log, in and under a namespace, or in all of them, or one incident."""

    log_id: str
    namespace: str | None
    range: EventRange
    incident: IncidentChoice | None


class Section(msgspec.Struct, frozen=True):
    """A part of the report. `label` stands for it in the list of contents, and `body` has its template's values."""

    name: str
    label: str
    body: dict[str, Any]


def events_section(store: EventStore, scope: Scope, audit_events: list[AuditEvent], *, parts: bool) -> Section:
    """Return the section that lists the range's events. It raises InvalidInputError if there are too many."""
    namespace, after, until = scope.namespace, scope.range.start.seq, scope.range.last_seq
    if namespace is not None and next(read_with_gaps(store, 0, last_seq(store), namespace), None) is None:
        raise InvalidInputError(
            f"There is no event in or under namespace {namespace!r}: none was written, or all were erased."
        )
    placeholder_count = 0 if namespace is None else count_placeholders(audit_events, after, until)
    return _event_list(store, scope, read_with_gaps(store, after, until, namespace), placeholder_count, parts=parts)


def incident_sections(
    store: EventStore, scope: Scope, incident: Incident, damaged_seq: int | None, *, parts: bool
) -> list[Section]:
    """Return the sections on an incident: its reach, and the conversations and events that it reached.

    `damaged_seq` is the damaged event that cut it short, if one did.
    """
    seqs = sorted({each.effect.seq for reached in incident.reached.values() for each in reached})
    events = _event_list(store, scope, (event_at(store, seq) for seq in seqs), 0, parts=parts)
    reached = {(place.namespace, place.conversation) for place in incident.conversations}
    conversations = conversations_section(
        store,
        scope,
        sorted({namespace for namespace, _ in reached}),
        lambda info: info.kind == "thread" or (info.namespace, info.name) in reached,
    )
    return [Section("incident", "Incident", {"incident": incident, "damaged_seq": damaged_seq}), *conversations, events]


def namespaces_in(store: EventStore, scope: Scope) -> list[str]:
    """Return the namespaces that a report covers. That includes idle ones, since entries expire without a write."""
    try:
        names = store.namespaces(scope.namespace, at=scope.range.end)
    except IntegrityError:
        events = without_gaps(read_with_gaps(store, scope.range.start.seq, scope.range.end.seq, scope.namespace))
        names = sorted({event.namespace for event in events})
    return [name for name in names if not name.startswith(".")]


def conversations_section(
    store: EventStore, scope: Scope, namespaces: list[str], is_wanted: Callable[[ConversationInfo], bool] | None = None
) -> list[Section]:
    """Return the section with the whole messages that were written in the range, or nothing if there are none."""
    after, end = scope.range.start.seq, scope.range.end
    chats, problems = list[Chat](), {}
    for name in namespaces:
        try:
            for info in filter(is_wanted, Memory(store, name).at(end).list_conversations(written_after=after)):
                chats += whole_chats(store, info, after, end)
        except IntegrityError as error:
            problems[name] = without_folders(error.problem, store.url or store.path)
    label = count(len({(chat.transcript.namespace, chat.transcript.conversation) for chat in chats}), "conversation")
    return [Section("conversations", label, {"chats": chats, "problems": problems})] if chats or problems else []


def changes_section(store: EventStore, scope: Scope, namespaces: list[str]) -> Section:
    """Return the section on how each namespace's memory differs between the range's ends.

    New messages are only counted, since the conversations have them whole.
    """
    start, end = scope.range.start, scope.range.end
    changes, new_messages, problems = {}, {}, {}
    for name in namespaces:
        try:
            if found := Memory(store, name).diff(start, end):
                at_end = Memory(store, name).at(end)
                others = [change for change in found if not _is_new_message(change, start.seq)]
                changes[name] = [explain(change, at_end, start.seq) for change in facts_first(others)]
                new_messages[name] = len(found) - len(others)
        except IntegrityError as error:
            problems[name] = without_folders(error.problem, store.url or store.path)
    label = count(sum(map(len, changes.values())) + sum(new_messages.values()), "change")
    return Section("changes", label, {"changes": changes, "new_messages": new_messages, "problems": problems})


def health_section(health: HealthReport, audit_events: list[AuditEvent], *, with_requests: bool) -> Section:
    """Return the section on the whole store's health. Who asked for an erasure, and why, may name any namespace."""
    shown = audit_events if with_requests else [replace(each, request=None) for each in audit_events]
    return Section("health", "Health", {"strip": build_strip(health, audit_events, 0), "audit_events": shown[::-1]})


def checkpoint_section(checkpoint: str | None) -> Section:
    return Section("checkpoint", "Checkpoint", {"checkpoint": checkpoint})


def _event_list(
    store: EventStore, scope: Scope, found: Iterable[Event | Gap], placeholder_count: int, *, parts: bool
) -> Section:
    rows: list[Event | Gap] = []
    hidden_parts = 0
    for row in found:
        if isinstance(row, Event) and is_part(row) and not parts:
            hidden_parts += 1
            continue
        add_row(rows, row)
        if len(rows) > MAX_EVENTS:
            end = f"end the range at seq {row.seq - 1}"
            advice = f"Choose a namespace, or {end} and begin the next report there."
            raise InvalidInputError(
                f"A report lists up to {MAX_EVENTS:,} events, and this range has more. "
                + (f"Choose fewer events to start from, or {end}." if scope.incident else advice)
            )
    maker, events = RowMaker(store, scope.range.end, _MAX_CHARACTERS), list(without_gaps(rows))
    body = {
        "rows": [row if isinstance(row, Gap) else maker.row(row) for row in rows],
        "with_namespace": any(event.namespace != scope.namespace for event in events),
        "hidden_parts": hidden_parts,
        "placeholder_count": placeholder_count,
    }
    return Section("events", count(len(events), "event"), body)


def _is_new_message(change: Change, start_seq: int) -> bool:
    after = change.after
    return change.before is None and after is not None and after.message is not None and after.seq > start_seq

"""The sections of the audit report. Each is made by one function, and drawn by the template `report_NAME.html`."""

from typing import Any

import msgspec
from msgspec.structs import replace

from eventstore import Event, EventStore, HealthReport, IntegrityError, InvalidInputError, Memory
from eventstore.tools.present.event_rows import RowMaker, is_part
from eventstore.tools.present.ranges import EventRange
from eventstore.tools.present.wording import count
from eventstore.tools.viewer.changes import explain, facts_first
from eventstore.tools.viewer.event_reader import Gap, add_row, last_seq, read_with_gaps, without_gaps
from eventstore.tools.viewer.health_strip import AuditEvent, build_strip, count_placeholders
from eventstore.tools.viewer.redaction import without_folders

MAX_EVENTS = 20_000

_MAX_CHARACTERS = 2_000


class Scope(msgspec.Struct, frozen=True):
    """What a report covers: a range of one log, in and under a namespace or in all of them."""

    log_id: str
    namespace: str | None
    range: EventRange


class Section(msgspec.Struct, frozen=True):
    """A part of the report. `label` stands for it in the list of contents, and `body` has its template's values."""

    name: str
    label: str
    body: dict[str, Any]


def events_section(store: EventStore, scope: Scope, audit_events: list[AuditEvent], *, parts: bool) -> Section:
    """Return the section that lists the events. It raises InvalidInputError if there are too many."""
    namespace, after, until = scope.namespace, scope.range.start.seq, scope.range.last_seq
    if namespace is not None and next(read_with_gaps(store, 0, last_seq(store), namespace), None) is None:
        raise InvalidInputError(
            f"There is no event in or under namespace {namespace!r}: none was written, or all were erased."
        )
    rows: list[Event | Gap] = []
    hidden_parts = 0
    for row in read_with_gaps(store, after, until, namespace):
        if isinstance(row, Event) and is_part(row) and not parts:
            hidden_parts += 1
            continue
        add_row(rows, row)
        if len(rows) > MAX_EVENTS:
            raise InvalidInputError(
                f"A report lists up to {MAX_EVENTS:,} events, and this range has more. Choose a namespace, or end "
                f"the range at seq {row.seq - 1} and begin the next report there."
            )
    maker, events = RowMaker(store, scope.range.end, _MAX_CHARACTERS), list(without_gaps(rows))
    body = {
        "rows": [row if isinstance(row, Gap) else maker.row(row) for row in rows],
        "with_namespace": any(event.namespace != namespace for event in events),
        "hidden_parts": hidden_parts,
        "placeholder_count": 0 if namespace is None else count_placeholders(audit_events, after, until),
    }
    return Section("events", count(len(events), "event"), body)


def changes_section(store: EventStore, scope: Scope) -> Section:
    """Return the section on how each namespace's memory differs between the range's ends."""
    start, end = scope.range.start, scope.range.end
    try:
        names = store.namespaces(scope.namespace, at=end)  # Entries can expire without any write.
    except IntegrityError:
        events = without_gaps(read_with_gaps(store, start.seq, end.seq, scope.namespace))
        names = sorted({event.namespace for event in events})
    changes, problems = {}, {}
    for name in names:
        try:
            if not name.startswith(".") and (found := Memory(store, name).diff(start, end)):
                at_end = Memory(store, name).at(end)
                changes[name] = [explain(change, at_end, start.seq) for change in facts_first(found)]
        except IntegrityError as error:
            problems[name] = without_folders(error.problem, store.url or store.path)
    label = count(sum(map(len, changes.values())), "change")
    return Section("changes", label, {"changes": changes, "problems": problems})


def health_section(health: HealthReport, audit_events: list[AuditEvent], *, with_requests: bool) -> Section:
    """Return the section on the whole store's health. Who asked for an erasure, and why, may name any namespace."""
    shown = audit_events if with_requests else [replace(each, request=None) for each in audit_events]
    return Section("health", "Health", {"strip": build_strip(health, audit_events, 0), "audit_events": shown[::-1]})


def checkpoint_section(checkpoint: str | None) -> Section:
    return Section("checkpoint", "Checkpoint", {"checkpoint": checkpoint})

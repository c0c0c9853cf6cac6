"""Writes the audit report: a range of the log, or an incident, as one HTML file that needs nothing else."""

import os
from base64 import b64encode
from datetime import UTC, datetime
from hashlib import sha256

from msgspec.structs import replace

from eventstore import EventStore, HealthReport, IntegrityError, InvalidInputError, check_health
from eventstore.log.points import At
from eventstore.tools.present.ranges import EventRange, range_of
from eventstore.tools.textio.atomic_write import check_store_target, write_file
from eventstore.tools.viewer.event_reader import Gap, last_seq, read_with_gaps
from eventstore.tools.viewer.health.strip import read_audit_events
from eventstore.tools.viewer.incident import Incident, IncidentChoice, build_incident
from eventstore.tools.viewer.render import render, stylesheet
from eventstore.tools.viewer.report.redaction import health_without_folders, without_folders, without_names
from eventstore.tools.viewer.report.sections import (
    Scope,
    Section,
    changes_section,
    checkpoint_section,
    conversations_section,
    events_section,
    health_section,
    incident_sections,
    namespaces_in,
)
from eventstore.tools.viewer.store_spec import display_name
from eventstore.util.reporting import Progress
from eventstore.util.times import When


def write_report(
    store: EventStore,
    path: str | os.PathLike[str],
    *,
    namespace: str | None = None,
    since: When | None = None,
    after: At = 0,
    until: At | None = None,
    seq: int | None = None,
    run: str | None = None,
    actor: str | None = None,
    depth: int | None = None,
    rewind_threads: bool = False,
    parts: bool = False,
    signing_key: str | None = None,
    checkpoint: str | None = None,
    public_key: str | None = None,
    progress: Progress | None = None,
) -> HealthReport:
    """Write an HTML report of a range's changes and conversations, or of an incident, and return the store's health.

    The range begins at the time `since`, or `after` a point, and covers `namespace` and those under it. An incident is
    what the events with this `seq`, `run` and `actor` reached, in any namespace. Without `until`, its report also has
    the dry run of a `revert` with `depth` and `rewind_threads`.

    With `parts`, the events that hold pieces of LangGraph threads' long values are listed too. The report includes the
    health of the whole store, which is checked against an earlier `checkpoint` if one is given, and a new checkpoint of
    the range's end.
    """
    check_store_target(path, store, "A report")
    choice = _incident_choice(seq, run, actor, depth, rewind_threads)
    if choice and (namespace is not None or since is not None or after != 0):
        raise InvalidInputError(
            "A report on an incident covers all that it reached, so it takes no namespace and no start."
        )
    scope = Scope(store.log_id, namespace, range_of(store, since, after, until), choice)
    if signing_key is not None:
        store.checkpoint(0, signing_key=signing_key)  # A bad key is refused before the long work.
    audit_events = read_audit_events(store, last_seq(store))
    if choice:
        incident, damaged_seq = _readable_incident(store, choice, None if until is None else scope.range)
        scope = replace(scope, range=range_of(store, None, 0, incident.point))  # It may be later than the first one.
        sections = incident_sections(store, scope, incident, damaged_seq, parts=parts)
    else:
        events = events_section(store, scope, audit_events, parts=parts)  # First, since it refuses too long a range.
        names = namespaces_in(store, scope)
        sections = [changes_section(store, scope, names), *conversations_section(store, scope, names), events]
    health = check_health(store, checkpoint=checkpoint, public_key=public_key, progress=progress)
    is_whole_store = namespace is None and choice is None
    sections += [
        health_section(health, audit_events, with_requests=is_whole_store),
        checkpoint_section(None if health.faults else store.checkpoint(scope.range.end, signing_key=signing_key)),
    ]
    _write_html(path, store.url or store.path, health if is_whole_store else without_names(health), sections, scope)
    return health


def write_health_report(path: str, store: str, health: HealthReport, problem: str) -> None:
    """Write a report with only the health of a store that is too damaged to read."""
    sections = [health_section(health, [], with_requests=False), checkpoint_section(None)]
    _write_html(path, store, without_names(health), sections, None, problem)


def _incident_choice(
    seq: int | None, run: str | None, actor: str | None, depth: int | None, rewind_threads: bool
) -> IncidentChoice | None:
    if seq is not None or run is not None or actor is not None:
        choice = IncidentChoice(seq=seq, run=run, actor=actor, rewind=rewind_threads)
        return choice if depth is None else replace(choice, depth=depth)
    if depth is not None or rewind_threads:
        raise InvalidInputError("A depth, or rewinding threads, is for an incident. Give its seq, run or actor too.")
    return None


def _readable_incident(
    store: EventStore, choice: IncidentChoice, within: EventRange | None
) -> tuple[Incident, int | None]:
    """Return an incident, and if damage cuts it short, the seq of the damaged event before which it ends."""
    end = within.last_seq if within else last_seq(store)
    if choice.seq and end < choice.seq <= last_seq(store):
        raise InvalidInputError(f"Event {choice.seq:,} is later than the report's end, at seq {end:,}.")
    try:
        incident = build_incident(store, choice, within.end if within else None)
    except IntegrityError:
        start = choice.seq or 1
        gaps = (row for row in read_with_gaps(store, start - 1, end) if isinstance(row, Gap))
        damaged_seq = next((gap.seq for gap in gaps if gap.status == "damaged"), start)
        if (
            damaged_seq == start
            or not (incident := build_incident(store, choice, store.point(damaged_seq - 1))).matches
        ):
            raise
        return incident, damaged_seq
    if not incident.matches:
        raise InvalidInputError(f"No event up to seq {incident.point.seq:,} has that seq, run and actor.")
    return incident, within.end.seq + 1 if within and within.end.seq < end else None


def _write_html(
    path: str | os.PathLike[str],
    store: str | None,
    health: HealthReport,
    sections: list[Section],
    scope: Scope | None,
    problem: str | None = None,
) -> None:
    style = stylesheet()
    page = render(
        "report",
        name=display_name(store),
        report=health_without_folders(health, store),
        scope=scope,
        sections=sections,
        problem=problem and without_folders(problem, store),
        written=datetime.now(UTC),
        style=style,
        style_hash=b64encode(sha256(style.encode()).digest()).decode(),
    )
    write_file(path, [page.encode()])

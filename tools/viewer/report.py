"""Writes the audit report: a range of the log as one HTML file, with no scripts and no external resources."""

import os
from base64 import b64encode
from contextlib import suppress
from datetime import UTC, datetime
from hashlib import sha256

import msgspec
from msgspec.structs import replace

from eventstore import (
    Event,
    EventStore,
    HealthReport,
    IntegrityError,
    InvalidInputError,
    Memory,
    Point,
    check_health,
)
from eventstore.log.points import At
from eventstore.tools.textio.atomic_write import check_store_target, write_file
from eventstore.tools.viewer.changes import ExplainedChange, explain, facts_first
from eventstore.tools.viewer.event_reader import Gap, add_row, last_seq, read_with_gaps, without_gaps
from eventstore.tools.viewer.health_strip import AuditEvent, build_strip, count_placeholders, read_audit_events
from eventstore.tools.viewer.redaction import health_without_folders, without_folders, without_names
from eventstore.tools.viewer.render import render, stylesheet
from eventstore.tools.viewer.store_spec import display_name
from eventstore.util.reporting import Progress

MAX_EVENTS = 20_000


class ReportContents(msgspec.Struct):
    """The events and changes in a report's range.

    `diff_errors` says, by namespace, why its changes could not be computed. `placeholder_count` counts the erased and
    lost events in the range, which may have been in the report's namespace.
    """

    log_id: str
    namespace: str | None
    start: Point
    end: Point
    events: list[Event | Gap]
    changes: dict[str, list[ExplainedChange]] = {}
    diff_errors: dict[str, str] = {}
    placeholder_count: int = 0


def write_report(
    store: EventStore,
    path: str | os.PathLike[str],
    *,
    namespace: str | None = None,
    after: At = 0,
    until: At | None = None,
    signing_key: str | None = None,
    checkpoint: str | None = None,
    public_key: str | None = None,
    progress: Progress | None = None,
) -> HealthReport:
    """Write an HTML report of the changes in a range, in and under a namespace, and return the store's health.

    The report includes the health of the whole store, which is checked against an earlier `checkpoint` if one is given,
    and a new checkpoint of the range's end.
    """
    check_store_target(path, store, "A report")
    start, end = store.point(after), _last_readable_point(store) if until is None else store.point(until)
    if (start.seq, start.time) > (end.seq, end.time):
        raise InvalidInputError(f"The range begins at seq {start.seq:,}, after its end at seq {end.seq:,}.")
    if signing_key is not None:
        store.checkpoint(0, signing_key=signing_key)  # A bad key is refused before the long work.
    contents = ReportContents(store.log_id, namespace, start, end, _event_rows(store, namespace, start, end))
    health = check_health(store, checkpoint=checkpoint, public_key=public_key, progress=progress)
    _add_changes(store, contents)
    end_checkpoint = None if health.faults else store.checkpoint(end, signing_key=signing_key)
    audit_events = read_audit_events(store, last_seq(store))
    shown = health
    if namespace is not None:
        contents.placeholder_count = count_placeholders(audit_events, start.seq, end.seq)
        audit_events = [replace(audit_event, request=None) for audit_event in audit_events]  # It may name others.
        shown = without_names(health)
    _write_html(path, store.url or store.path, shown, audit_events, contents, end_checkpoint, None)
    return health


def write_health_report(path: str, store: str, health: HealthReport, problem: str) -> None:
    """Write a report with only the health of a store that is too damaged to read."""
    _write_html(path, store, without_names(health), [], None, None, problem)


def _last_readable_point(store: EventStore) -> Point:
    with suppress(IntegrityError):
        return store.point()
    return store.point(next(without_gaps(read_with_gaps(store, 0, last_seq(store), reverse=True)), 0))


def _event_rows(store: EventStore, namespace: str | None, start: Point, end: Point) -> list[Event | Gap]:
    if namespace is not None and next(read_with_gaps(store, 0, last_seq(store), namespace), None) is None:
        raise InvalidInputError(
            f"There is no event in or under namespace {namespace!r}: none was written, or all were erased."
        )
    rows: list[Event | Gap] = []
    for row in read_with_gaps(store, start.seq, end.seq, namespace):
        add_row(rows, row)
        if len(rows) > MAX_EVENTS:
            raise InvalidInputError(
                f"A report lists up to {MAX_EVENTS:,} events, and this range has more. Choose a namespace, or end "
                f"the range at seq {row.seq - 1} and begin the next report there."
            )
    return rows


def _add_changes(store: EventStore, contents: ReportContents) -> None:
    try:
        names = store.namespaces(contents.namespace, at=contents.end)  # Entries can expire without any write.
    except IntegrityError:
        names = sorted({row.namespace for row in contents.events if isinstance(row, Event)})
    for name in names:
        try:
            if not name.startswith(".") and (found := Memory(store, name).diff(contents.start, contents.end)):
                end = Memory(store, name).at(contents.end)
                contents.changes[name] = [explain(change, end, contents.start.seq) for change in facts_first(found)]
        except IntegrityError as error:
            contents.diff_errors[name] = str(error)


def _write_html(
    path: str | os.PathLike[str],
    store: str | None,
    health: HealthReport,
    audit_events: list[AuditEvent],
    contents: ReportContents | None,
    checkpoint: str | None,
    problem: str | None,
) -> None:
    style = stylesheet()
    diff_errors = contents.diff_errors if contents else {}
    page = render(
        "report",
        name=display_name(store),
        report=health_without_folders(health, store),
        audit_events=audit_events[::-1],
        strip=build_strip(health, audit_events, 0),
        contents=contents,
        diff_errors={name: without_folders(diff_error, store) for name, diff_error in diff_errors.items()},
        checkpoint=checkpoint,
        problem=problem and without_folders(problem, store),
        written=datetime.now(UTC),
        style=style,
        style_hash=b64encode(sha256(style.encode()).digest()).decode(),
    )
    write_file(path, [page.encode()])

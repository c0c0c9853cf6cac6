"""Writes the audit report: a range of the log as one HTML file, with no scripts and no external resources."""

import os
from base64 import b64encode
from datetime import UTC, datetime
from hashlib import sha256

from eventstore import EventStore, HealthReport, check_health
from eventstore.log.points import At
from eventstore.tools.present.ranges import range_of
from eventstore.tools.textio.atomic_write import check_store_target, write_file
from eventstore.tools.viewer.event_reader import last_seq
from eventstore.tools.viewer.health_strip import read_audit_events
from eventstore.tools.viewer.redaction import health_without_folders, without_folders, without_names
from eventstore.tools.viewer.render import render, stylesheet
from eventstore.tools.viewer.report_sections import (
    Scope,
    Section,
    changes_section,
    checkpoint_section,
    events_section,
    health_section,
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
    parts: bool = False,
    signing_key: str | None = None,
    checkpoint: str | None = None,
    public_key: str | None = None,
    progress: Progress | None = None,
) -> HealthReport:
    """Write an HTML report of the changes in a range, in and under a namespace, and return the store's health.

    The range begins at the time `since`, or `after` a point. With `parts`, the events that hold pieces of LangGraph
    threads' long values are listed too. The report includes the health of the whole store, which is checked against an
    earlier `checkpoint` if one is given, and a new checkpoint of the range's end.
    """
    check_store_target(path, store, "A report")
    scope = Scope(store.log_id, namespace, range_of(store, since, after, until))
    if signing_key is not None:
        store.checkpoint(0, signing_key=signing_key)  # A bad key is refused before the long work.
    audit_events = read_audit_events(store, last_seq(store))
    events = events_section(store, scope, audit_events, parts=parts)  # So is too long a range.
    health = check_health(store, checkpoint=checkpoint, public_key=public_key, progress=progress)
    sections = [
        changes_section(store, scope),
        events,
        health_section(health, audit_events, with_requests=namespace is None),
        checkpoint_section(None if health.faults else store.checkpoint(scope.range.end, signing_key=signing_key)),
    ]
    _write_html(path, store.url or store.path, health if namespace is None else without_names(health), sections, scope)
    return health


def write_health_report(path: str, store: str, health: HealthReport, problem: str) -> None:
    """Write a report with only the health of a store that is too damaged to read."""
    sections = [health_section(health, [], with_requests=False), checkpoint_section(None)]
    _write_html(path, store, without_names(health), sections, None, problem)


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

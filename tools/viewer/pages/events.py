"""The event list page."""

from collections.abc import Iterator
from typing import Any

from eventstore import Event
from eventstore.tools.present.event_rows import PART_TYPE, RowMaker, is_part
from eventstore.tools.present.ranges import range_of
from eventstore.tools.viewer.event_filter import FIELDS, Filters, Matches, as_meant, recent_names
from eventstore.tools.viewer.event_reader import Gap, add_row, event_at, read_with_gaps
from eventstore.tools.viewer.health.strip import count_placeholders
from eventstore.tools.viewer.web.background import JobPending
from eventstore.tools.viewer.web.paging import CursorPage, scan_page
from eventstore.tools.viewer.web.request import PageRequest

_MAX_EVENTS_PER_PAGE = 30_000  # Until all the matches are found, a page scans the log for its own.
_MAX_SUGGESTIONS = 300
_MAX_CHARACTERS = 200
_WAIT_SECONDS = 0.3


def events_page(request: PageRequest) -> dict[str, Any]:
    params, store = request.params, request.store
    namespace = None if params.everywhere else params.namespace
    names = recent_names(store, namespace, request.seq)
    given = {field: name for field in FIELDS if (name := getattr(params, field))}
    typed = {field: name for field, name in given.items() if name.strip() or name in names[field]}
    matches, pending = None, None
    try:
        matches = _find_matches(request, namespace, typed) if typed else None
    except JobPending as job:
        pending = job
    filters = as_meant(typed, matches.known if matches else names)
    if matches:
        events = (event_at(store, seq) for seq in matches.newest_first(request.until))
        cursor_page, hidden_parts = _fill_page(events, filters)
    else:
        cursor_page, hidden_parts = _fill_page(
            read_with_gaps(store, 0, request.until, namespace, reverse=True), filters
        )
    if damaged := [row.seq for row in cursor_page.items if isinstance(row, Gap) and row.status == "damaged"]:
        request.state.checker.recheck_after_damage(f"Event {damaged[0]}")
    placeholder_count = 0
    if filters or namespace:
        placeholder_count = count_placeholders(
            request.store_cache.audit_events(request.head), (cursor_page.before or 1) - 1, request.until
        )
    maker = RowMaker(store, range_of(store, None, None, params.at).end, _MAX_CHARACTERS)
    return {
        "cursor_page": cursor_page,
        "rows": [row if isinstance(row, Gap) else maker.row(row) for row in cursor_page.items],
        "suggestions": {field: sorted(found[:_MAX_SUGGESTIONS]) for field, found in names.items()},
        "filters": filters,
        "total": matches.count(request.seq) if matches else None,
        "pending": pending,
        "hidden_parts": hidden_parts,
        "part_type": PART_TYPE,
        "placeholder_count": placeholder_count,
    }


def _find_matches(request: PageRequest, namespace: str | None, typed: Filters) -> Matches:
    """Return all the matches up to the chosen point, or raise JobPending while they are being found."""
    name, until = ("matches", namespace, *typed.items()), request.seq
    matches = request.store_cache.cached(name, lambda: Matches(request.store, namespace, typed))
    request.state.jobs.run("events", name, _WAIT_SECONDS, lambda progress: matches.catch_up(until, progress))
    return matches


def _fill_page(newest_first: Iterator[Event | Gap], filters: Filters) -> tuple[CursorPage[Event | Gap], int]:
    """Return a page of the events that match, and the number of a thread's parts that it passed over."""
    hidden_parts = 0

    def collect(rows: list[Event | Gap], row: Event | Gap) -> None:
        nonlocal hidden_parts
        if isinstance(row, Gap):
            if not filters or row.status == "damaged":  # A damaged event may be one that matches.
                add_row(rows, row)
        elif all(getattr(row, field) == name for field, name in filters.items()):
            if is_part(row) and "type" not in filters:
                hidden_parts += 1
            else:
                rows.append(row)

    cursor_page: CursorPage[Event | Gap] = scan_page(newest_first, collect, _MAX_EVENTS_PER_PAGE)
    return cursor_page, hidden_parts

"""The event list page."""

from typing import Any

from eventstore import Event
from eventstore.tools.viewer.event_reader import Gap, add_row, read_with_gaps, without_gaps
from eventstore.tools.viewer.health_strip import count_placeholders
from eventstore.tools.viewer.paging import CursorPage, scan_page
from eventstore.tools.viewer.request import PageRequest

_FILTERS = ("actor", "run", "type")
_MAX_EVENTS_PER_PAGE = 30_000  # The filters are not indexed, so a page scans the log.


def events_page(request: PageRequest) -> dict[str, Any]:
    params = request.params
    filters = [(name, value) for name in _FILTERS if (value := getattr(params, name))]

    def collect(rows: list[Event | Gap], row: Event | Gap) -> None:
        if isinstance(row, Gap):
            if not filters or row.status == "damaged":  # A damaged event may be one that matches.
                add_row(rows, row)
        elif all(getattr(row, name) == value for name, value in filters):
            rows.append(row)

    events = read_with_gaps(
        request.store, 0, request.until, None if params.everywhere else params.namespace, reverse=True
    )
    cursor_page: CursorPage[Event | Gap] = scan_page(
        events, collect, request.head if params.whole else _MAX_EVENTS_PER_PAGE
    )
    if damaged := [row.seq for row in cursor_page.items if isinstance(row, Gap) and row.status == "damaged"]:
        request.state.checker.recheck_after_damage(f"Event {damaged[0]}")
    suggestions = {
        name: sorted({getattr(event, name) for event in without_gaps(cursor_page.items)} - {None}) for name in _FILTERS
    }
    placeholder_count = 0
    if filters or not params.everywhere:
        placeholder_count = count_placeholders(
            request.store_cache.audit_events(request.head), (cursor_page.before or 1) - 1, request.until
        )
    return {
        "cursor_page": cursor_page,
        "suggestions": suggestions,
        "is_filtered": bool(filters),
        "placeholder_count": placeholder_count,
    }

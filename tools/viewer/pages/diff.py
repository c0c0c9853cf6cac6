"""The diff page: how a namespace's memory differs between two points."""

from collections import Counter
from itertools import islice
from typing import Any

from eventstore import Change, Event, Memory, Point
from eventstore.tools.viewer.changes import explain, facts_first
from eventstore.tools.viewer.event_reader import WRITE_TYPES
from eventstore.tools.viewer.paging import CursorPage, paginate, scan_page
from eventstore.tools.viewer.request import PageRequest

_MAX_EVENTS = 2000  # A larger namespace is compared in full only on request. Also the limit for one page's scan.


def diff_page(request: PageRequest) -> dict[str, Any]:
    store, params, end = request.store, request.params, request.point
    start_param = params.start or _last_tag(request) or "0"
    start, memory = store.point(start_param), Memory(store, request.namespace)
    last, page, cursor_page, counts = max(start.seq, end.seq), None, None, None
    if params.whole or next(islice(store.read(0, last, request.namespace), _MAX_EVENTS, None), None) is None:
        if params.whole and params.at:  # Otherwise each page of a long diff would recompute all of it.
            found = request.store_cache.cached(("diff", request.namespace, start, end), lambda: memory.diff(start, end))
        else:
            found = memory.diff(start, end)
        page, counts = paginate(facts_first(found), params.page), Counter(change.action for change in found)
        shown = page.items
    else:
        shown = (cursor_page := _diff_written_keys(request, memory, start, end)).items
    return {
        "start": start,
        "start_param": start_param,
        "end": end,
        "page": page,
        "cursor_page": cursor_page,
        "counts": counts,
        "changes": [explain(change, request.view, start.seq) for change in shown],
    }


def _last_tag(request: PageRequest) -> str | None:
    """Return the latest tag before the chosen point, which is the default start of a diff."""
    earlier = [(point.seq, name) for name, point in request.tags.items() if point.seq + 1 < request.seq]
    return max(earlier)[1] if earlier else None


def _diff_written_keys(request: PageRequest, memory: Memory, start: Point, end: Point) -> CursorPage[Change]:
    """Compare only the keys that were written between the points, the most recently written first."""
    after, until = sorted((start.seq, end.seq))

    def collect(found: list[Change], event: Event) -> None:
        if event.namespace == memory.namespace and event.type in WRITE_TYPES and event.key:
            later = request.store.read(event.seq, until, memory.namespace, key=event.key)
            if not any(each.type in WRITE_TYPES for each in later):
                found += memory.diff(start, end, keys=[event.key])

    first = min(until, request.params.before - 1) if request.params.before else until
    return scan_page(request.store.read(after, first, memory.namespace, reverse=True), collect, _MAX_EVENTS)

"""How a namespace's memory differs between two points."""

from collections import Counter
from itertools import islice
from typing import Any

from eventstore import Change, Event, Memory, Point
from eventstore.tools.viewer.changes import explain, facts_first
from eventstore.tools.viewer.paging import Stretch, page_of, walk
from eventstore.tools.viewer.reading import WRITES
from eventstore.tools.viewer.visit import Visit

_MOST_EVENTS = 2000  # in a namespace that is compared whole unasked, and to pass for one page of a larger one


def changes(visit: Visit) -> dict[str, Any]:
    store, place, end = visit.store, visit.place, visit.point
    named = place.start or _last_tag(visit) or "0"
    start, memory = store.point(named), Memory(store, visit.namespace)
    last, page, stretch, counts = max(start.seq, end.seq), None, None, None
    if place.whole or next(islice(store.read(0, last, visit.namespace), _MOST_EVENTS, None), None) is None:
        if place.whole and place.at:  # Each page of a long diff would cost the whole again.
            found = visit.outline.memo(("diff", visit.namespace, start, end), lambda: memory.diff(start, end))
        else:
            found = memory.diff(start, end)
        page, counts = page_of(facts_first(found), place.page), Counter(change.action for change in found)
        shown = page.items
    else:
        shown = (stretch := _by_writes(visit, memory, start, end)).items
    return {
        "start": start,
        "named": named,
        "end": end,
        "page": page,
        "stretch": stretch,
        "counts": counts,
        "changes": [explain(change, visit.view, start.seq) for change in shown],
    }


def _last_tag(visit: Visit) -> str | None:
    earlier = [(point.seq, name) for name, point in visit.tags.items() if point.seq + 1 < visit.seq]
    return max(earlier)[1] if earlier else None


def _by_writes(visit: Visit, memory: Memory, start: Point, end: Point) -> Stretch[Change]:
    """Compare the keys that were written between the points, each in the place of its last write."""
    after, until = sorted((start.seq, end.seq))

    def gather(found: list[Change], event: Event) -> None:
        if event.namespace == memory.namespace and event.type in WRITES and event.key:
            later = visit.store.read(event.seq, until, memory.namespace, key=event.key)
            if not any(each.type in WRITES for each in later):
                found += memory.diff(start, end, keys=[event.key])

    first = min(until, visit.place.before - 1) if visit.place.before else until
    return walk(visit.store.read(after, first, memory.namespace, reverse=True), gather, _MOST_EVENTS)

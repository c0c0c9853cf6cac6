"""The event list, and one event."""

from typing import Any

from eventstore import Event, NotFoundError
from eventstore.tools.json_values import dump_json
from eventstore.tools.viewer.graph import graph_of
from eventstore.tools.viewer.paging import Stretch, walk
from eventstore.tools.viewer.reading import Gap, add_row, event_at, readable, sound
from eventstore.tools.viewer.strip import bodiless
from eventstore.tools.viewer.visit import Visit

_FILTERS = ("actor", "run", "type")
_MOST_EVENTS_A_PAGE = 30_000  # No index serves the filters.


def listing(visit: Visit) -> dict[str, Any]:
    place = visit.place
    wanted = [(name, value) for name in _FILTERS if (value := getattr(place, name))]

    def gather(rows: list[Event | Gap], row: Event | Gap) -> None:
        if isinstance(row, Gap):
            if not wanted or row.fate == "damaged":  # A damaged event may be one that matches.
                add_row(rows, row)
        elif all(getattr(row, name) == value for name, value in wanted):
            rows.append(row)

    events = readable(visit.store, 0, visit.until, None if place.everywhere else place.namespace, reverse=True)
    stretch: Stretch[Event | Gap] = walk(events, gather, visit.head if place.whole else _MOST_EVENTS_A_PAGE)
    if damaged := [row.seq for row in stretch.items if isinstance(row, Gap) and row.fate == "damaged"]:
        visit.site.checks.doubt(f"Event {damaged[0]}")
    seen = {name: sorted({getattr(event, name) for event in sound(stretch.items)} - {None}) for name in _FILTERS}
    unplaced = 0
    if wanted or not place.everywhere:
        unplaced = bodiless(visit.outline.accounts(visit.head), (stretch.before or 1) - 1, visit.until)
    return {"stretch": stretch, "seen": seen, "is_filtered": bool(wanted), "unplaced": unplaced}


def details(visit: Visit) -> dict[str, Any]:
    event = _chosen(visit)
    graph = graph_of(visit.store, event.seq, visit.head, whole=visit.place.whole)
    return {"event": event, "graph": graph, "data": None if isinstance(event, Gap) else data(visit)}


def data(visit: Visit) -> str:
    if isinstance(event := _chosen(visit), Gap):
        raise NotFoundError(f"Event {event.seq:,} is {event.fate}, and has no data to show.")
    return dump_json(event.data, indent=2)


def _chosen(visit: Visit) -> Event | Gap:
    seq = visit.place.seq
    if seq is None or seq > visit.head:
        raise NotFoundError(f"There is no such event: the log has {visit.head:,}.")
    return event_at(visit.store, seq)

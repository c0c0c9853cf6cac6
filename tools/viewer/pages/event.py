"""The page of one event, and that of all its data."""

from typing import Any

from eventstore import Event, NotFoundError
from eventstore.tools.present.json_values import dump_json
from eventstore.tools.viewer.event_reader import Gap, event_at
from eventstore.tools.viewer.lineage_graph import build_graph
from eventstore.tools.viewer.request import PageRequest


def event_page(request: PageRequest) -> dict[str, Any]:
    event = _requested_event(request)
    graph = build_graph(request.store, event.seq, request.head, whole=request.params.whole)
    return {"event": event, "graph": graph, "data": None if isinstance(event, Gap) else event_data(request)}


def data_page(request: PageRequest) -> dict[str, Any]:
    return {"data": event_data(request)}


def event_data(request: PageRequest) -> str:
    """Return the requested event's data as JSON text."""
    if isinstance(event := _requested_event(request), Gap):
        raise NotFoundError(f"Event {event.seq:,} is {event.status}, and has no data to show.")
    return dump_json(event.data, indent=2)


def _requested_event(request: PageRequest) -> Event | Gap:
    seq = request.params.seq
    if seq is None or seq > request.head:
        raise NotFoundError(f"There is no such event: the log has {request.head:,}.")
    return event_at(request.store, seq)

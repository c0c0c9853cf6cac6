"""The page of one event, and that of all its data."""

from typing import Any

from eventstore import Event, InvalidInputError, NotFoundError
from eventstore.tools.present.event_content import entry_in, is_thread_step, step_json, step_text
from eventstore.tools.present.json_values import dump_json
from eventstore.tools.viewer.event_reader import Gap, event_at
from eventstore.tools.viewer.lineage_graph import LEVELS, build_graph, node_of
from eventstore.tools.viewer.web.paging import paginate
from eventstore.tools.viewer.web.request import PageRequest


def event_page(request: PageRequest) -> dict[str, Any]:
    """Return an event with its graph. With `group`, one column of the graph is listed in full instead."""
    store, params, event = request.store, request.params, requested_event(request)
    if params.group is not None and params.group not in LEVELS:
        raise InvalidInputError(f"The group must be one of {', '.join(LEVELS)}, not {params.group!r:.40}.")
    graph = build_graph(store, event.seq, request.head, whole=params.whole)
    values: dict[str, Any] = {"event": event, "graph": graph, "level": LEVELS.get(params.group or "")}
    if params.group:
        seqs = sorted(seq for column in graph.columns if column.level == params.group for seq in column.seqs)
        page = paginate(seqs, params.page)
        return values | {"related": page, "nodes": [node_of(store, seq) for seq in page.items]}
    if isinstance(event, Gap):
        return values
    step = step_text(store, event)
    data = dump_json(event.data, indent=2) if step is None else step_json(store, event)
    return values | {"entry": entry_in(event), "step": step, "data": data}


def data_page(request: PageRequest) -> dict[str, Any]:
    """Return all of an event's data as JSON. A thread's step is decoded, unless `group` is "stored"."""
    if isinstance(event := requested_event(request), Gap):
        raise NotFoundError(f"Event {event.seq:,} is {event.status}, and has no data to show.")
    decoded = step_json(request.store, event) if is_thread_step(event) else None
    is_decoded = decoded is not None and request.params.group != "stored"
    data = decoded if is_decoded else dump_json(event.data, indent=2)
    return {"event": event, "data": data, "is_decoded": is_decoded, "can_decode": decoded is not None}


def requested_event(request: PageRequest) -> Event | Gap:
    seq = request.params.seq
    if seq is None:
        raise NotFoundError("This address names no event: it has no seq parameter.")
    if seq > request.head:
        raise NotFoundError(f"There is no such event: the log has {request.head:,}.")
    return event_at(request.store, seq)

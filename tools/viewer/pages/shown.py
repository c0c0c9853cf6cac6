"""The page of what a model was shown, or what a run read."""

from itertools import groupby
from typing import Any

import msgspec

from eventstore import Entry, Event, Memory, NotFoundError, Piece
from eventstore.tools.present.event_content import MarkedEntry, Marker, entry_in, step_text
from eventstore.tools.present.model_inputs import Input, list_inputs, whole_entry
from eventstore.tools.viewer.event_reader import Gap, event_at
from eventstore.tools.viewer.pages.event import requested_event
from eventstore.tools.viewer.web.paging import paginate
from eventstore.tools.viewer.web.request import PageRequest

_ITEMS_PER_PAGE = 100


class Row(msgspec.Struct, frozen=True):
    """One input. It has no `event` if it was left out of the export that its receipt was imported from."""

    event: Event | Gap | None
    piece: Piece | None
    marked: MarkedEntry | None = None
    step: str | None = None


def shown_page(request: PageRequest) -> dict[str, Any]:
    store = request.store
    event, entry = _subject(request)
    if isinstance(event, Gap):
        return {"event": event}
    until = max(request.seq, event.seq)
    marker = Marker(Memory(store).at(request.point if until == request.seq else until))
    records = list_inputs(store, event.seq)
    page = paginate([item for _, items in records for item in items], request.params.page, _ITEMS_PER_PAGE)
    on_page = {
        record_id: [_row(request, marker, item) for item in items]
        for record_id, items in groupby(page.items, lambda item: id(item.record))
    }
    return {
        "event": event,
        "entry": entry,
        "step": step_text(store, event),
        "has_record": any(record.kind != "cited" for record, _ in records),
        "sections": [
            (record, len(items), on_page.get(id(record), []))
            for record, items in records
            if id(record) in on_page or (not items and page.number == 1)
        ],
        "items": page,
        "until": until,
    }


def _subject(request: PageRequest) -> tuple[Event | Gap, Entry | None]:
    """Return the event that the address names, and its entry. A thread's event can hold several, so `key` picks one."""
    params = request.params
    if params.seq is None and params.key is not None:
        entry = request.view.get(params.key, include_expired=True)
        if not (entry := entry or next(iter(request.view.history(params.key, limit=1)), None)):
            raise NotFoundError(f"No {params.key!r} in namespace {request.namespace!r} at this point.")
        return event_at(request.store, entry.seq), entry
    event = requested_event(request)
    if isinstance(event, Gap):
        return event, None
    if (entry := entry_in(event)) or params.key is None or event.namespace.startswith("."):
        return event, entry
    versions = Memory(request.store, event.namespace).at(max(request.seq, event.seq)).history(params.key)
    return event, next((version for version in versions if version.seq == event.seq), None)


def _row(request: PageRequest, marker: Marker, item: Input) -> Row:
    event = event_at(request.store, item.seq) if item.seq else None
    if not isinstance(event, Event):
        return Row(event, item.piece)
    if entry := whole_entry(item, event):
        return Row(event, item.piece, marker.mark(entry))
    return Row(event, item.piece, step=step_text(request.store, event))

"""The entry page: a key's value at a point, its versions, its next change, and one version's causes and effects."""

from itertools import islice
from typing import Any

from eventstore import Entry, InvalidInputError, Memory
from eventstore.tools.present.event_content import Marker, entry_in
from eventstore.tools.viewer.entry_versions import describe_versions
from eventstore.tools.viewer.event_reader import Gap, is_write, read_with_gaps, without_gaps
from eventstore.tools.viewer.lineage_graph import build_graph
from eventstore.tools.viewer.request import PageRequest

_VERSIONS_PER_PAGE = 20
_MAX_EVENTS_TO_NEIGHBOUR = 5000
_THREAD_MESSAGE_PREFIX = "message/lg-"


def entry_page(request: PageRequest) -> dict[str, Any]:
    params, key = request.params, request.params.key
    if key is None:
        raise InvalidInputError("This address has no key parameter.")
    limit = params.page * _VERSIONS_PER_PAGE  # Later versions are needed to see which were reverted.
    history = Memory(request.store, request.namespace).at(request.point).history(key, limit=limit + 1)
    found = request.view.get(key, valid_at=params.valid_at, include_expired=True)
    current = None if found is None or found.expired else found
    last = found or (history[-1] if history else None)
    seq = params.seq if params.seq and params.seq <= request.seq else last and last.seq
    later = read_with_gaps(request.store, request.seq, request.head, request.namespace, key)
    message = next((entry for entry in (found, *reversed(history)) if entry and entry.message is not None), None)
    return {
        "current": current,
        "last": Marker(request.view).mark(last) if last and not current else None,
        "message": message,
        "neighbours": _neighbours(request, message) if message else None,
        "versions": describe_versions(request.store, history, limit - _VERSIONS_PER_PAGE, limit),
        "has_older": len(history) > limit,
        "later": next((event for event in later if isinstance(event, Gap) or is_write(event)), None),
        "graph": build_graph(request.store, seq, request.head, whole=params.whole) if seq else None,
    }


def _neighbours(request: PageRequest, message: Entry) -> tuple[Entry | None, Entry | None]:
    """Return the live messages before and after one in its conversation."""
    if not message.key.startswith(_THREAD_MESSAGE_PREFIX):
        return _nearest(request, message, is_before=True), _nearest(request, message, is_before=False)
    messages: list[Entry | None] = [None, *request.view.messages(message.conversation), None]
    place = next((place for place, each in enumerate(messages) if each and each.key == message.key), None)
    return (messages[place - 1], messages[place + 1]) if place else (None, None)


def _nearest(request: PageRequest, message: Entry, *, is_before: bool) -> Entry | None:
    after, until = (0, message.seq - 1) if is_before else (message.seq, request.seq)
    events = read_with_gaps(request.store, after, until, request.namespace, reverse=is_before)
    for entry in filter(None, map(entry_in, without_gaps(islice(events, _MAX_EVENTS_TO_NEIGHBOUR)))):
        is_alike = (entry.namespace, entry.conversation) == (message.namespace, message.conversation)
        if is_alike and entry.message is not None and request.view.get(entry.key, valid_at=request.params.valid_at):
            return entry
    return None

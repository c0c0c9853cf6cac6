"""The entry page: a key's value at a point, its versions, its next change, and one version's causes and effects."""

from functools import partial
from itertools import islice
from typing import Any

from eventstore import Entry, IntegrityError, InvalidInputError, Memory, NotFoundError
from eventstore.tools.present.event_content import Marker
from eventstore.tools.viewer.entries.versions import describe_versions
from eventstore.tools.viewer.event_reader import Gap, is_write, read_with_gaps
from eventstore.tools.viewer.lineage_graph import build_graph
from eventstore.tools.viewer.web.request import PageRequest

_VERSIONS_PER_PAGE = 20
_MESSAGES_PER_READ = 20
_MAX_READS = 250
_MAX_NAMESPACES = 200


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
        "neighbours": [_neighbour(request, message, is_before=side) for side in (True, False)] if message else None,
        "versions": describe_versions(request.store, history, limit - _VERSIONS_PER_PAGE, limit),
        "has_older": len(history) > limit,
        "later": next((event for event in later if isinstance(event, Gap) or is_write(event)), None),
        "found_below": [] if history else _namespaces_below(request, key),
        "graph": build_graph(request.store, seq, request.head, whole=params.whole) if seq else None,
    }


def _namespaces_below(request: PageRequest, key: str) -> list[str]:
    """Return which of the first namespaces under the chosen one had this key by the chosen point."""
    names = islice(request.tree.descendants(request.namespace), _MAX_NAMESPACES)
    return [name for name in names if next(read_with_gaps(request.store, 0, request.seq, name, key), None)]


def _neighbour(request: PageRequest, message: Entry, *, is_before: bool) -> Entry | None:
    """Return the nearest message on one side of this one in its conversation that was not removed."""
    read = partial(
        request.view.transcript, message.conversation, limit=_MESSAGES_PER_READ, valid_at=request.params.valid_at
    )
    key, branch = message.key, None
    for _ in range(_MAX_READS):
        try:
            page = read(branch=branch, before=key) if is_before else read(branch=branch, after=key)
        except (IntegrityError, InvalidInputError, NotFoundError):  # No conversation that can be read has it.
            return None
        messages = page.messages[::-1] if is_before else page.messages
        nearest = next((each.entry for each in messages if each.removal is None), None)
        if nearest or not (page.has_earlier if is_before else page.has_later):
            return nearest
        key, branch = messages[-1].entry.key, page.branch
    return None

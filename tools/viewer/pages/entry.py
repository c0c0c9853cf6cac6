"""The entry page: a key's versions up to a point, its next change, and one version's causes and effects."""

from itertools import pairwise
from typing import Any

from eventstore import Entry, InvalidInputError, Memory
from eventstore.tools.viewer.event_reader import Gap, is_write, read_with_gaps
from eventstore.tools.viewer.lineage_graph import build_graph
from eventstore.tools.viewer.request import PageRequest

_VERSIONS_PER_PAGE = 20


def entry_page(request: PageRequest) -> dict[str, Any]:
    params, key = request.params, request.params.key
    if key is None:
        raise InvalidInputError("This address has no key parameter.")
    limit = params.page * _VERSIONS_PER_PAGE  # Later versions are needed to see which were reverted.
    history = Memory(request.store, request.namespace).at(request.point).history(key, limit=limit + 1)
    newest_first: list[Entry | None] = [*reversed(history), None]
    pairs = list(pairwise(newest_first))[limit - _VERSIONS_PER_PAGE : limit]
    current = request.view.get(key, include_expired=True)
    shown = current or (history[-1] if history else None)
    seq = params.seq if params.seq and params.seq <= request.seq else shown and shown.seq
    later = read_with_gaps(request.store, request.seq, request.head, request.namespace, key)
    return {
        "current": current,
        "versions": pairs,
        "has_older": len(history) > limit,
        "later": next((event for event in later if isinstance(event, Gap) or is_write(event)), None),
        "graph": build_graph(request.store, seq, request.head, whole=params.whole) if seq else None,
    }

"""One key: its versions up to a point, what changed it next, and one version's causes and effects."""

from itertools import pairwise
from typing import Any

from eventstore import Entry, InvalidInputError, Memory
from eventstore.tools.viewer.graph import graph_of
from eventstore.tools.viewer.reading import WRITES, Gap, readable
from eventstore.tools.viewer.visit import Visit

_VERSIONS_A_PAGE = 20


def versions(visit: Visit) -> dict[str, Any]:
    place, key = visit.place, visit.place.key
    if key is None:
        raise InvalidInputError("This address names no key.")
    limit = place.page * _VERSIONS_A_PAGE  # Only the writes after a version say whether it was reverted.
    history = Memory(visit.store, visit.namespace).at(visit.point).history(key, limit=limit + 1)
    newest_first: list[Entry | None] = [*reversed(history), None]
    pairs = list(pairwise(newest_first))[limit - _VERSIONS_A_PAGE : limit]
    current = visit.view.get(key, include_expired=True)
    shown = current or (history[-1] if history else None)
    seq = place.seq if place.seq and place.seq <= visit.seq else shown and shown.seq
    later = readable(visit.store, visit.seq, visit.head, visit.namespace, key)
    return {
        "current": current,
        "versions": pairs,
        "has_older": len(history) > limit,
        "later": next((event for event in later if isinstance(event, Gap) or event.type in WRITES), None),
        "graph": graph_of(visit.store, seq, visit.head, whole=place.whole) if seq else None,
    }

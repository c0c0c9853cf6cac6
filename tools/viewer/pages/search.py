"""A search of the memory as it was at a point."""

from typing import Any

from eventstore.tools.viewer.visit import Visit

_HITS_A_PAGE = 20


def hits(visit: Visit) -> dict[str, Any]:
    place = visit.place
    limit = place.page * _HITS_A_PAGE
    found = visit.view.search(place.query, limit + 1, below=place.below) if place.query else []
    return {"hits": found[limit - _HITS_A_PAGE : limit], "has_more": len(found) > limit}

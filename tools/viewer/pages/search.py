"""A search of the memory as it was at a point."""

from typing import Any

from eventstore import Hit
from eventstore.tools.viewer.opening import Progress
from eventstore.tools.viewer.visit import Visit

_HITS_A_PAGE = 20
_PATIENCE_SECONDS = 1


def hits(visit: Visit) -> dict[str, Any]:
    place, view = visit.place, visit.view
    limit = place.page * _HITS_A_PAGE

    def search(progress: Progress) -> list[Hit]:
        return view.search(place.query or "", limit + 1, below=place.below, progress=progress)

    scope = visit.namespace, place.below
    found = visit.site.chores.attempt("search", scope, _PATIENCE_SECONDS, search) if place.query else []
    return {"hits": found[limit - _HITS_A_PAGE : limit], "has_more": len(found) > limit}

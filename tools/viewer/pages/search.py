"""The search page: a keyword search of the memory as it was at a point."""

from typing import Any

from eventstore import Hit
from eventstore.tools.viewer.request import PageRequest
from eventstore.util.reporting import Progress

_HITS_PER_PAGE = 20
_MAX_WAIT_SECONDS = 1


def search_page(request: PageRequest) -> dict[str, Any]:
    params, view = request.params, request.view
    limit = params.page * _HITS_PER_PAGE

    def search(progress: Progress) -> list[Hit]:
        return view.search(params.query or "", limit + 1, below=params.below, progress=progress)

    scope = request.namespace, params.below
    found = request.state.jobs.run("search", scope, _MAX_WAIT_SECONDS, search) if params.query else []
    return {"hits": found[limit - _HITS_PER_PAGE : limit], "has_more": len(found) > limit}

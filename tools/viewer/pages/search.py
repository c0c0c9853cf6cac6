"""The search page: a keyword search of the memory as it was at a point."""

from typing import Any

from eventstore import Hit
from eventstore.projections.search.matches import matcher_for
from eventstore.tools.viewer.entries.row_format import RowFormat
from eventstore.tools.viewer.web.request import PageRequest
from eventstore.tools.viewer.web.scope import Scope
from eventstore.util.reporting import Progress

_HITS_PER_PAGE = 20
_MAX_WAIT_SECONDS = 1


def search_page(request: PageRequest) -> dict[str, Any]:
    params, view, scope = request.params, request.view, Scope(request)
    query, limit = (params.query or "").strip(), params.page * _HITS_PER_PAGE
    row_format = RowFormat(params.where, matcher_for(query, view.settings().language) if query else None)

    def search(progress: Progress) -> list[Hit]:
        where = row_format.filter.where
        return view.search(
            query, limit + 1, where=where, valid_at=params.valid_at, below=scope.below, progress=progress
        )

    found = []
    if query and not row_format.filter.problem:
        found = request.state.jobs.run("search", (scope.namespace, scope.below), _MAX_WAIT_SECONDS, search)
    hits = found[limit - _HITS_PER_PAGE : limit]
    return {"hits": hits, "has_more": len(found) > limit, "query": query, "scope": scope, "format": row_format}

"""The namespace list page, for a store with more namespaces than the sidebar can show."""

from typing import Any

from eventstore.tools.viewer.web.paging import paginate
from eventstore.tools.viewer.web.request import PageRequest


def namespaces_page(request: PageRequest) -> dict[str, Any]:
    return {"page": paginate(request.tree.matching(request.params.query or ""), request.params.page, 120)}

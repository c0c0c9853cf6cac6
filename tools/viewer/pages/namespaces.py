"""All namespaces, for a store with more than the tree can show."""

from typing import Any

from eventstore.tools.viewer.paging import page_of
from eventstore.tools.viewer.visit import Visit


def listing(visit: Visit) -> dict[str, Any]:
    return {"page": page_of(visit.tree.matching(visit.place.query or ""), visit.place.page, 120)}

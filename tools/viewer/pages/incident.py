"""The incident page: what an event, a run or an actor reached, and what a revert would do."""

from typing import Any

from eventstore import NotFoundError
from eventstore.tools.viewer.request import PageRequest


def incident_page(request: PageRequest) -> dict[str, Any]:
    raise NotFoundError("There is no such page.")

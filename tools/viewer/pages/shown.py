"""The page of what a model was shown, or what a run read."""

from typing import Any

from eventstore import NotFoundError
from eventstore.tools.viewer.request import PageRequest


def shown_page(request: PageRequest) -> dict[str, Any]:
    raise NotFoundError("There is no such page.")

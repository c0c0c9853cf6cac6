"""The list of conversations, and the page of one."""

from typing import Any

from eventstore import NotFoundError
from eventstore.tools.viewer.request import PageRequest


def conversations_page(request: PageRequest) -> dict[str, Any]:
    raise NotFoundError("There is no such page.")


def conversation_page(request: PageRequest) -> dict[str, Any]:
    raise NotFoundError("There is no such page.")

"""Optimistic concurrency: plan under no lock, check the plan in the write transaction, and retry if it is stale."""

from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from eventstore.errors import ConflictError

T = TypeVar("T")

MAX_ATTEMPTS = 1000


class StaleReadError(ConflictError):
    """Something that a plan read has changed before its writes could be appended."""


def retry_if_stale(attempt: Callable[[], T], max_attempts: int = MAX_ATTEMPTS) -> T:
    """Return the result of the first attempt that does not raise StaleReadError. The last attempt's is raised."""
    for _ in range(max_attempts - 1):
        with suppress(StaleReadError):
            return attempt()
    return attempt()

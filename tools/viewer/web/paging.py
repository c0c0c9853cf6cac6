"""Pagination: by page number for a list, and by cursor for a backward scan of the log."""

from collections.abc import Callable, Iterable, Sequence
from typing import Generic, TypeVar

import msgspec

from eventstore import Event
from eventstore.tools.viewer.event_reader import Gap

T = TypeVar("T")
Row = TypeVar("Row", bound=Event | Gap)

_PAGE_SIZE = 50


class CursorPage(msgspec.Struct, Generic[T]):
    """One page of a backward scan. The next page has the events before seq `before`, which is None at the end."""

    items: list[T]
    before: int | None = None


class NumberedPage(msgspec.Struct, Generic[T]):
    """Page `number` of `pages`, counting from 1, of a list with `total` items."""

    items: Sequence[T]
    number: int
    pages: int
    total: int


def paginate(items: Sequence[T], number: int, size: int = _PAGE_SIZE) -> NumberedPage[T]:
    """Return a page of a list, or its last page if `number` is too large."""
    pages = max(1, -(-len(items) // size))
    number = min(number, pages)
    return NumberedPage(items[(number - 1) * size : number * size], number, pages, len(items))


def scan_page(newest_first: Iterable[Row], collect: Callable[[list[T], Row], None], max_events: int) -> CursorPage[T]:
    """Fill a page by calling `collect(items, event)` for each event, scanning at most `max_events`."""
    items: list[T] = []
    for scanned, event in enumerate(newest_first):
        if len(items) >= _PAGE_SIZE or scanned >= max_events:
            return CursorPage(items, event.seq + 1)
        collect(items, event)
    return CursorPage(items)

"""A page's worth of a list, or of a walk back through the log."""

from collections.abc import Callable, Iterable, Sequence
from typing import Generic, TypeVar

import msgspec

from eventstore import Event
from eventstore.tools.viewer.reading import Gap

T = TypeVar("T")
Row = TypeVar("Row", bound=Event | Gap)

_PAGE_SIZE = 50


class Stretch(msgspec.Struct, Generic[T]):
    """What a walk back through the log found. The next goes on `before` a seq, unless this one reached the end."""

    items: list[T]
    before: int | None = None


class Page(msgspec.Struct, Generic[T]):
    items: Sequence[T]
    number: int
    pages: int
    total: int


def page_of(items: Sequence[T], number: int, size: int = _PAGE_SIZE) -> Page[T]:
    pages = max(1, -(-len(items) // size))
    number = min(number, pages)
    return Page(items[(number - 1) * size : number * size], number, pages, len(items))


def walk(newest_first: Iterable[Row], gather: Callable[[list[T], Row], None], budget: int) -> Stretch[T]:
    """Gather a page, but from no more than `budget` events."""
    items: list[T] = []
    for passed, event in enumerate(newest_first):
        if len(items) >= _PAGE_SIZE or passed >= budget:
            return Stretch(items, event.seq + 1)
        gather(items, event)
    return Stretch(items)

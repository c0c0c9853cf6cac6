"""Pages of a list. A cursor holds the list's point and the position reached, so all pages show the same state."""

from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Callable, Iterable
from functools import cache
from typing import Annotated, Any, Generic, TypeVar

import msgspec
from blake3 import blake3
from msgspec import Meta

from eventstore import InvalidInputError, Point
from eventstore.tools.server import results
from eventstore.tools.server.arguments import AtPoint, Count
from eventstore.tools.server.route import Call

P = TypeVar("P")

DEFAULT_PAGE = 100
MAX_PAGE_BYTES = 4 * 1024 * 1024  # A page ends with the item that takes it past this.

_NOT_IN_DIGEST = ("at", "cursor", "limit")


class Paged(AtPoint, kw_only=True):
    limit: Annotated[
        Annotated[int, Meta(ge=1)] | None, Meta(description=f"The most items on the page. By default, {DEFAULT_PAGE}.")
    ] = None
    cursor: Annotated[
        str | None, Meta(description="The `cursor` of the page before. Repeat the other parameters with it.")
    ] = None


class _Cursor(msgspec.Struct, Generic[P], array_like=True):
    digest: bytes
    seq: Count
    time_us: int
    position: P


@cache
def page_of(item: Any) -> type[msgspec.Struct]:
    """Return the type of a page of items."""
    cursor = Annotated[str | None, Meta(description="Pass this for the next page. It is null on the last one.")]
    name = "Namespace" if item is str else item.__name__
    return msgspec.defstruct(f"{name}Page", [("items", list[item]), ("point", results.Point), ("cursor", cursor)])


def page(
    call: Call,
    arguments: Paged,
    item: Any,
    position: type[P],
    items_after: Callable[[Point, P | None], Iterable[tuple[P, object]]],
) -> bytes:
    """Return a page as JSON. `items_after` lazily gives the items behind a position, each with its own."""
    digest = _digest(arguments)
    if arguments.cursor is None:
        point, last = call.store.point(arguments.at), None
    else:
        cursor = _parse_cursor(arguments.cursor, position, digest)
        point, last = call.store.point(Point(cursor.seq, cursor.time_us)), cursor.position
    limit, size = arguments.limit or min(DEFAULT_PAGE, call.limits.max_page), 0
    items, next_cursor = list[msgspec.Raw](), None
    for reached, each in items_after(point, last):
        if len(items) == limit or size > MAX_PAGE_BYTES:
            packed = msgspec.msgpack.encode(_Cursor(digest, point.seq, point.time_us, last))
            next_cursor = urlsafe_b64encode(packed).decode().rstrip("=")
            break
        items.append(msgspec.Raw(results.to_json(each, item, call.store)))
        last, size = reached, size + len(items[-1])
    return msgspec.json.encode({"items": items, "point": results.Point(point.seq, point.time), "cursor": next_cursor})


def _digest(arguments: Paged) -> bytes:
    chosen = type(arguments).__name__, arguments.options(*_NOT_IN_DIGEST)
    return blake3(msgspec.json.encode(chosen)).digest(8)


def _parse_cursor(text: str, position: type[P], digest: bytes) -> _Cursor[P]:
    try:
        cursor: _Cursor[P] = msgspec.msgpack.decode(urlsafe_b64decode(text + "=="), type=_Cursor[position])  # type: ignore[valid-type]
    except (ValueError, RecursionError, msgspec.MsgspecError):
        raise InvalidInputError("That is not a cursor of this list. Pass the `cursor` of the page before.") from None
    if cursor.digest != digest:
        raise InvalidInputError("That cursor is of another list. Repeat the parameters of its first page.")
    return cursor

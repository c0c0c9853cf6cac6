"""Copying items from any of LangGraph's stores to any other, through their public methods."""

from datetime import UTC, datetime
from typing import Any

import msgspec
from langgraph.store.base import BaseStore, Item

from eventstore.errors import InvalidInputError
from eventstore.tools.adapters.langgraph.calls import Backend, CopyResult, run_sync

_FIRST_LIMIT = 1000

_Labels = tuple[str, ...]


def copy_items(source: BaseStore, target: BaseStore, *, prefix: tuple[str, ...] = ()) -> CopyResult:
    """Copy all items, or those under a namespace `prefix`, from any LangGraph store to any other, oldest first.

    An item that the target has is replaced only by a newer one with another value. A store's interface can neither
    set an item's times nor read its TTL, so each copy has the time of copying, and the target's default TTL and index.
    """
    return run_sync(_copy(source, target, prefix, is_async=False))


async def acopy_items(source: BaseStore, target: BaseStore, *, prefix: tuple[str, ...] = ()) -> CopyResult:
    """Do what `copy_items` does, from async code. Either store may be sync or async."""
    return await _copy(source, target, prefix, is_async=True)


async def _copy(source: object, target: object, prefix: _Labels, *, is_async: bool) -> CopyResult:
    if isinstance(prefix, str):
        raise InvalidInputError(f"prefix must be a tuple of labels, not one str. Pass ({prefix!r},).")
    reader = Backend(source, BaseStore, "source", is_async=is_async)
    writer = Backend(target, BaseStore, "target", is_async=is_async)
    result = CopyResult()
    for labels, key in await _oldest_first(reader, tuple(prefix)):
        if (item := await reader.call("get", labels, key, refresh_ttl=False)) is None:
            continue  # It was deleted meanwhile.
        there = await writer.call("get", labels, key, refresh_ttl=False)
        if there and _has_same_value(item, there):
            result.already_present += 1
        elif there and not _is_newer(item, there):
            result.left_out.append((labels, key))
        else:
            await _put(writer, item)
            result.added += 1
    return result


async def _put(target: Backend, item: Item) -> None:
    """Put one item. Those of a batch would share a time, and so lose their order."""
    try:
        await target.call("put", item.namespace, item.key, item.value)
    except (TypeError, ValueError) as error:
        raise InvalidInputError(
            f"The target refused the item {item.key!r:.60} of {item.namespace!r:.100}: {str(error).rstrip('.')}. "
            "Change it in the source, and copy again for the rest."
        ) from error


async def _oldest_first(source: Backend, prefix: _Labels) -> list[tuple[_Labels, str]]:
    """Return the namespace and key of each item. Only one search's values are in memory at a time."""
    found: list[tuple[datetime, _Labels, str]] = []
    for labels in await _all(source, "list_namespaces", prefix=prefix or None):
        items = await _all(source, "search", labels, refresh_ttl=False)
        found += ((_utc(each.updated_at), each.namespace, each.key) for each in items[::-1] if each.namespace == labels)
    return [(labels, key) for _, labels, key in sorted(found, key=lambda each: each[0])]


async def _all(source: Backend, method: str, *arguments: object, **keywords: object) -> list[Any]:
    """Return a whole listing from one call. Pages could miss items, since databases order equal times by chance."""
    limit = _FIRST_LIMIT
    while len(found := await source.call(method, *arguments, limit=limit, **keywords)) >= limit:
        limit *= 8
    return list(found)


def _has_same_value(one: Item, other: Item) -> bool:
    """Compare two values as JSON, since a store may have turned a tuple into a list, or a date into text."""
    try:
        first, second = (msgspec.json.encode(each.value, order="sorted") for each in (one, other))
    except (TypeError, ValueError):
        return one.value == other.value
    return first == second


def _is_newer(item: Item, there: Item) -> bool:
    """Say whether the source's item is newer. SQLite's times are whole seconds, and an unchanged copy loses a tie."""
    written, other = _utc(item.updated_at), _utc(there.updated_at)
    return written > other or (written == other.replace(microsecond=0) and there.created_at == there.updated_at)


def _utc(time: datetime) -> datetime:
    return time if time.tzinfo else time.replace(tzinfo=UTC)

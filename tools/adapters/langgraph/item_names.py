"""Maps an item's namespace and key to the log's names. Stored data is found by these rules, so they must never change.

An item with the namespace (a, b) is an entry in `ROOT/store/a/b`. A name that would pass the log's limit is shortened
with a hash. The put then holds the whole key or labels in its `item`, so they are erased with it.
"""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import msgspec
from blake3 import blake3

from eventstore.errors import InvalidInputError
from eventstore.format.validate import MAX_NAME_BYTES, RESERVED_KEY_PREFIX, check_text
from eventstore.projections.entries.schema import Entry, is_message_key
from eventstore.tools.adapters.ids import escape

Labels = tuple[str, ...]

STORE = "store"
HASHED = "%~"  # Escaping never gives this, at the start of a key or anywhere in a label.

_ESCAPE_PREFIX = "%"  # added to a key that is not allowed for an entry, and to one that already starts with it
_HASH_BYTES = 16
_HASHED_SEGMENT_BYTES = len("/" + HASHED) + 2 * _HASH_BYTES
_KEPT_KEY_CHARACTERS = 40


class ItemNamespace(msgspec.Struct, frozen=True):
    """A LangGraph namespace, `labels`, with its root. `namespace` is the log's namespace for its items."""

    root: str
    labels: Labels
    namespace: str

    @property
    def scope(self) -> str:
        """The log's namespace under which lie all items whose labels begin with these."""
        if len(self.namespace.encode()) <= MAX_NAME_BYTES - _HASHED_SEGMENT_BYTES and HASHED not in self.namespace:
            return self.namespace
        *_, last_shared = (each for each in _shortened(self.root, self.labels) if _has_room(each))
        return common_ancestor([self.namespace, last_shared]) or self.root


@lru_cache(maxsize=1024)
def item_namespace(root: str, labels: Labels) -> ItemNamespace:
    """Return where the items with these labels are under a root."""
    namespace = "/".join((root, STORE, *map(escape, labels)))
    if len(namespace.encode()) > MAX_NAME_BYTES:
        if not _has_room(f"{root}/{STORE}"):
            raise InvalidInputError(f"The root {root!r:.60} is too long to hold items. Choose a shorter one.")
        *_, namespace = _shortened(root, labels)
    return ItemNamespace(root, tuple(map(str.__str__, labels)), namespace)


def entry_key(item_key: str) -> str:
    """Return the key of the entry that stores an item."""
    if not isinstance(item_key, str):
        raise InvalidInputError(f"An item's key is a str, not {type(item_key).__name__}.")
    key = whole = check_text(str.__str__(item_key), "key")
    if not key or key.startswith((_ESCAPE_PREFIX, RESERVED_KEY_PREFIX)) or is_message_key(key):
        key = _ESCAPE_PREFIX + key
    if len(key.encode()) <= MAX_NAME_BYTES:
        return key
    return f"{HASHED}{whole[:_KEPT_KEY_CHARACTERS]}~{_hash(whole)}"


def item_key(entry: Entry) -> str:
    """Return the key of the item that an entry stores."""
    return (entry.item and entry.item.get("key")) or entry.key.removeprefix(_ESCAPE_PREFIX)


def whole_names(location: ItemNamespace, key: str) -> dict[str, Any] | None:
    """Return a put's `item`: the item's labels and its key, as far as the log's names are shortened."""
    names: dict[str, Any] = (
        {"labels": list(location.labels)} if location.namespace.count(HASHED) > location.root.count(HASHED) else {}
    )
    if entry_key(key).startswith(HASHED):
        names["key"] = str.__str__(key)
    return names or None


def common_ancestor(namespaces: list[str]) -> str | None:
    """Return the longest namespace that has all of these in or under it, if there is one."""
    first, *others = (namespace.split("/") for namespace in namespaces)
    for other in others:
        del first[next((at for at, segment in enumerate(first) if other[at : at + 1] != [segment]), len(first)) :]
    return "/".join(first) or None


def _shortened(root: str, labels: Labels) -> Iterator[str]:
    """Yield a shortened namespace as it grows. A label that does not fit is hashed, and at the limit all the rest."""
    yield (namespace := f"{root}/{STORE}")
    for position, label in enumerate(labels):
        if _has_room(longer := f"{namespace}/{escape(label)}") or _has_room(
            longer := f"{namespace}/{HASHED}{_hash(label)}"
        ):
            yield (namespace := longer)
        else:
            yield f"{namespace}/{HASHED}{_hash('.'.join(labels[position:]))}"  # No label has a dot.
            return


def _has_room(namespace: str) -> bool:
    """Say whether one more hashed segment fits."""
    return len(namespace.encode()) + _HASHED_SEGMENT_BYTES <= MAX_NAME_BYTES


def _hash(text: str) -> str:
    return blake3(text.encode(errors="surrogatepass")).hexdigest(_HASH_BYTES)

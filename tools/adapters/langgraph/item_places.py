"""Where LangGraph's items lie, and in which order they came.

An item with the namespace (a, b) is an entry in `ROOT/store/a/b`. The log's indexes know a namespace only by a hash and
keep its keys sorted, while LangGraph lists namespaces and gives items in the order of their creation. So both lists are
cached projections. They may name more than is live: the entries themselves decide.
"""

from collections.abc import Callable, Iterator

import msgspec

from eventstore.errors import InvalidInputError
from eventstore.events import Event
from eventstore.log import Log
from eventstore.names import RESERVED_KEY_PREFIX, check_writable_namespace
from eventstore.points import Point
from eventstore.projections.memory.entries import DELETE, PUT, entry_of, is_memory_event, is_message_key
from eventstore.projections.projection import fold
from eventstore.times import LATEST_US, to_us
from eventstore.tools.adapters.naming import escape, unescape

Labels = tuple[str, ...]
Root = str | Callable[[Labels], str]

_STORE = "store"
_MARK = "%"  # before a key that no entry may have, and so before one that begins with it


class Place(msgspec.Struct, frozen=True):
    root: str
    labels: Labels

    @property
    def namespace(self) -> str:
        return "/".join((self.root, _STORE, *map(escape, self.labels)))


class Places:
    def __init__(self, log: Log, root: Root) -> None:
        self._log, self._root = log, root if callable(root) else check_writable_namespace(root)

    def of(self, labels: Labels) -> Place:
        labels = tuple(labels)
        try:
            root = self._root(labels) if callable(self._root) else self._root
        except LookupError as error:
            raise InvalidInputError(f"The namespace function gives no root for {labels!r}: {error!r}.") from error
        return Place(check_writable_namespace(root), labels)

    def under(self, prefix: Labels, until: int) -> Iterator[Place]:
        """Yield the places whose labels begin so. A function may put them anywhere, and so all the log is watched."""
        scope = None if callable(self._root) else self.of(prefix).namespace
        path = Place("", prefix).namespace
        for namespace in fold(self._log, _Namespaces(), scope, until, below=True):
            if path in namespace:
                yield from (place for place in self._at(namespace) if place.labels[: len(prefix)] == prefix)

    def keys_in(self, place: Place, point: Point) -> list[str]:
        ends = fold(self._log, _Keys(), place.namespace, point.seq, below=False)
        return [key for key, end_us in ends.items() if end_us > point.time_us]

    def _at(self, namespace: str) -> Iterator[Place]:
        """Yield the place that this namespace is, if any. A root or a label may itself be called "store"."""
        segments = namespace.split("/")
        for position in (position for position, segment in enumerate(segments) if segment == _STORE):
            try:
                place = self.of(tuple(map(unescape, segments[position + 1 :])))
            except ValueError:  # It is someone else's.
                continue
            if place.namespace == namespace:
                yield place
                return


class _Listing:
    """Names in the order of their creation, each with a time by which it has surely expired."""

    version = 1

    def initial(self) -> dict[str, int]:
        return {}

    def dump(self, state: dict[str, int]) -> bytes:
        return msgspec.msgpack.encode(state)

    def load(self, data: bytes) -> dict[str, int]:
        return msgspec.msgpack.decode(data, type=dict[str, int])


class _Namespaces(_Listing):
    name = "eventstore.langgraph.namespaces"

    def apply(self, state: dict[str, int], event: Event) -> None:
        if event.type == PUT and f"/{_STORE}" in event.namespace:
            state[event.namespace] = LATEST_US


class _Keys(_Listing):
    """A revert that brings a value back writes it again, so puts and deletes are all that matter."""

    name = "eventstore.langgraph.keys"

    def apply(self, state: dict[str, int], event: Event) -> None:
        key = str(event.key)
        if event.type == DELETE or state.get(key, LATEST_US) <= event.time_us:
            state.pop(key, None)
        if event.type == PUT and is_memory_event(event):
            expires_at = entry_of(event).expires_at
            state[key] = max(state.get(key, 0), to_us(expires_at) if expires_at else LATEST_US)


def entry_key(item_key: str) -> str:
    if not isinstance(item_key, str):
        raise InvalidInputError(f"An item's key is a str, not {type(item_key).__name__}.")
    is_taken = not item_key or item_key.startswith((_MARK, RESERVED_KEY_PREFIX)) or is_message_key(item_key)
    return _MARK + item_key if is_taken else item_key


def item_key(entry_key: str) -> str:
    return entry_key.removeprefix(_MARK)

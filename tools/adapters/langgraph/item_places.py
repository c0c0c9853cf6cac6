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
from eventstore.projections.memory.entries import DELETE, PUT, is_message_key
from eventstore.projections.projection import fold
from eventstore.tools.adapters.naming import escape, unescape

Labels = tuple[str, ...]
Root = str | Callable[[Labels], str]

_STORE = "store"
_MARK = "%"  # before a key that no entry may have, and so before one that begins with it

_Names = dict[str, None]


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

    def keys_in(self, place: Place, until: int) -> list[str]:
        return list(fold(self._log, _Keys(), place.namespace, until, below=False))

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
    version = 1

    def initial(self) -> _Names:
        return {}

    def dump(self, state: _Names) -> bytes:
        return msgspec.msgpack.encode(state)

    def load(self, data: bytes) -> _Names:
        return msgspec.msgpack.decode(data, type=_Names)


class _Namespaces(_Listing):
    name = "eventstore.langgraph.namespaces"

    def apply(self, state: _Names, event: Event) -> None:
        if event.type == PUT and f"/{_STORE}" in event.namespace:
            state[event.namespace] = None


class _Keys(_Listing):
    """A revert that brings a value back writes it again, so puts and deletes are all that matter."""

    name = "eventstore.langgraph.keys"

    def apply(self, state: _Names, event: Event) -> None:
        if event.type == PUT:
            state[str(event.key)] = None
        elif event.type == DELETE:
            state.pop(str(event.key), None)


def entry_key(item_key: str) -> str:
    is_taken = not item_key or item_key.startswith((_MARK, RESERVED_KEY_PREFIX)) or is_message_key(item_key)
    return _MARK + item_key if is_taken else item_key


def item_key(entry_key: str) -> str:
    return entry_key.removeprefix(_MARK)

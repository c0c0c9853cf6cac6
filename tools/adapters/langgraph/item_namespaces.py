"""Gives each namespace of LangGraph's store its root, and lists those that are in use.

The log's indexes know a namespace only by its hash, so the list is a cached projection. It may include namespaces that
have no live item, so readers check the entries themselves.
"""

from collections.abc import Callable, Iterator, Sequence

import msgspec

from eventstore.errors import InvalidInputError
from eventstore.format.events import Event
from eventstore.format.validate import check_writable_namespace
from eventstore.log.log import Log
from eventstore.log.view import LogView
from eventstore.projections.entries.schema import PUT
from eventstore.projections.fold.project import fold
from eventstore.tools.adapters.ids import unescape
from eventstore.tools.adapters.langgraph.item_directory import advance_directory, directory_at, may_put_item
from eventstore.tools.adapters.langgraph.item_names import HASHED, STORE, ItemNamespace, Labels, item_namespace

Root = str | Callable[[Labels], str]


class NamespaceMap:
    """Maps LangGraph's namespaces to the log's and back, under a fixed root or a root function."""

    def __init__(self, root: Root) -> None:
        self._root = root if callable(root) else check_writable_namespace(root)

    def of(self, labels: Labels) -> ItemNamespace:
        labels = tuple(labels)
        if not callable(self._root):
            return item_namespace(self._root, labels)
        try:
            root = self._root(labels)
        except LookupError as error:
            raise InvalidInputError(f"The namespace function gives no root for {labels!r}: {error!r}.") from error
        return item_namespace(check_writable_namespace(root), labels)

    def under(self, log: LogView, prefix: Labels, until: int) -> Iterator[ItemNamespace]:
        """Yield the namespaces whose labels start with `prefix`. With a root function, they may be anywhere."""
        path = item_namespace("", prefix).namespace
        if callable(self._root):
            candidates = directory_at(log, until).candidates(path)
        else:
            candidates = fold(log, _NamespaceIndex(), self.of(prefix).scope, until, below=True)
        for namespace in candidates:
            location = self.parse(log, namespace, until) if path in namespace or HASHED in namespace else None
            if location and location.labels[: len(prefix)] == prefix:
                yield location

    def scopes(self, log: LogView, prefix: Labels, until: int) -> list[str]:
        """Return, for each root, the log's namespace under which it has its items whose labels start with `prefix`."""
        if not callable(self._root):
            return [self.of(prefix).scope]
        roots = sorted({location.root for location in self.under(log, prefix, until)})
        return [item_namespace(root, prefix).scope for root in roots]

    def advance_caches(self, log: Log, events: Sequence[Event]) -> None:
        """Update what `under` needs in a new process, after these events were appended."""
        if callable(self._root):
            advance_directory(log, events)

    def parse(self, log: LogView, namespace: str, until: int) -> ItemNamespace | None:
        """Return the item namespace that maps to a log namespace, if any."""
        for labels in _possible_labels(log, namespace, until):
            try:
                location = self.of(labels)
            except ValueError:  # The root function rejects these labels, so the namespace is not ours.
                continue
            if location.namespace == namespace:
                return location
        return None


def _possible_labels(log: LogView, namespace: str, until: int) -> Iterator[Labels]:
    """Yield what a namespace may stand for. A root or a label may itself be "store", and puts name hashed labels."""
    segments = namespace.split("/")
    for position in (position for position, segment in enumerate(segments) if segment == STORE):
        try:
            yield tuple(map(unescape, segments[position + 1 :]))
        except UnicodeDecodeError:
            continue
    if HASHED in namespace:
        puts = (event for event in log.events_in(namespace, 0, until, below=False) if event.type == PUT)
        if labels := next(filter(None, (put.data.get("item", {}).get("labels") for put in puts)), None):
            yield tuple(labels)


class _NamespaceIndex:
    """Lists the namespaces that may hold items."""

    name = "eventstore.langgraph.namespaces"
    version = 2

    def initial(self) -> set[str]:
        return set()

    def apply(self, state: set[str], event: Event) -> None:
        if may_put_item(event):
            state.add(event.namespace)

    def dump(self, state: set[str]) -> bytes:
        return msgspec.msgpack.encode(sorted(state))

    def load(self, data: bytes) -> set[str]:
        return msgspec.msgpack.decode(data, type=set[str])

"""The namespaces that a view of entries covers: the chosen one and, unless `depth=0`, all those under it."""

from collections.abc import Iterator

from eventstore.tools.viewer.namespace_tree import NamespaceTree
from eventstore.tools.viewer.request import PageRequest


class Scope:
    """`has_choice` says whether the namespace has both events and children, so that leaving them out makes sense."""

    def __init__(self, request: PageRequest) -> None:
        self.namespace, self._tree = request.namespace, request.tree
        has_children = bool(self._tree.children(self.namespace))
        self.has_choice = has_children and self.namespace in self._tree
        self.below = has_children and not (self.has_choice and request.params.depth == 0)

    def __contains__(self, namespace: str) -> bool:
        return namespace == self.namespace or (self.below and namespace.startswith(f"{self.namespace}/"))

    def namespaces(self) -> list[str]:
        """Return those that have events, each before its children."""
        return list(_with_events(self._tree, self.namespace)) if self.below else [self.namespace]


def _with_events(tree: NamespaceTree, top: str) -> Iterator[str]:
    waiting = [top]
    while waiting:
        if (namespace := waiting.pop()) in tree:
            yield namespace
        waiting += reversed(tree.children(namespace))

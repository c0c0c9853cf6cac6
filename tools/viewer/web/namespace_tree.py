"""The namespace tree in the viewer's sidebar."""

from bisect import bisect_left, insort
from collections.abc import Iterable, Iterator

import msgspec

_MAX_FULLY_EXPANDED = 40
_MAX_SIBLINGS = 20
_MAX_DEPTH = 12


class TreeNode(msgspec.Struct):
    """A namespace as it is displayed. `hidden` counts the children that are left out of `children`."""

    namespace: str
    has_events: bool
    children: list["TreeNode"]
    hidden: int

    @property
    def label(self) -> str:
        return self.namespace.rpartition("/")[2]


class NamespaceTree:
    """The namespaces that have events, and their ancestors. `in` and `len` count only those with events.

    If it `is_incomplete`, damage may hide some namespaces.
    """

    def __init__(self) -> None:
        self.is_incomplete = False
        self._with_events: set[str] = set()
        self._children: dict[str, list[str]] = {"": []}

    def __contains__(self, namespace: object) -> bool:
        return namespace in self._with_events

    def __len__(self) -> int:
        return len(self._with_events)

    def add(self, namespaces: Iterable[str]) -> None:
        for namespace in sorted(set(namespaces) - self._with_events):
            parent = ""
            for path in paths_to(namespace):
                if path not in self._children:
                    self._children[path] = []
                    insort(self._children[parent], path)
                parent = path
            self._with_events.add(namespace)

    def first(self) -> str | None:
        return min(self._with_events.copy(), default=None)

    def matching(self, text: str) -> list[str]:
        folded = text.casefold()
        return sorted(name for name in self._with_events.copy() if folded in name.casefold())

    def children(self, namespace: str) -> list[str]:
        return self._children.get(namespace, [])

    def descendants(self, namespace: str) -> Iterator[str]:
        """Yield the namespaces under this one that have events, in the tree's order."""
        pending = self.children(namespace)[::-1]
        while pending:
            if (name := pending.pop()) in self._with_events:
                yield name
            pending += reversed(self.children(name))

    def around(self, chosen: str | None) -> TreeNode:
        """Return the root of the part to display: all of a small tree, or else the part near `chosen`."""
        expanded = {"", *paths_to(chosen or "")}

        def node(namespace: str, depth: int) -> TreeNode:
            names, is_small = self._children[namespace], len(self._with_events) <= _MAX_FULLY_EXPANDED
            shown = names if (is_small or namespace in expanded) and depth < _MAX_DEPTH else []
            if not is_small:
                middle = bisect_left(shown, "/".join((chosen or "").split("/")[: depth + 1]))
                start = max(0, min(middle - _MAX_SIBLINGS // 2, len(shown) - _MAX_SIBLINGS))
                shown = shown[start : start + _MAX_SIBLINGS]
            children = [node(name, depth + 1) for name in shown]
            return TreeNode(namespace, namespace in self._with_events, children, len(names) - len(children))

        return node("", 0)


def paths_to(namespace: str) -> Iterator[str]:
    """Yield a namespace's ancestors from the top down, and then the namespace itself."""
    segments = namespace.split("/")
    return ("/".join(segments[: end + 1]) for end in range(len(segments)))

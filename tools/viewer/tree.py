"""The namespaces as a tree, of which a page shows the part around the chosen one."""

from bisect import bisect_left, insort
from collections.abc import Iterable, Iterator

import msgspec

_MOST_TO_SHOW_ALL = 40
_MOST_SIBLINGS = 20
_MOST_LEVELS = 12


class Branch(msgspec.Struct):
    """It is `real` if it has events of its own. `hidden` counts the children that are not among those given."""

    namespace: str
    is_real: bool
    children: list["Branch"]
    hidden: int

    @property
    def label(self) -> str:
        return self.namespace.rpartition("/")[2]


class Tree:
    def __init__(self) -> None:
        self._real: set[str] = set()
        self._children: dict[str, list[str]] = {"": []}

    def __contains__(self, namespace: object) -> bool:
        return namespace in self._real

    def __len__(self) -> int:
        return len(self._real)

    def add(self, namespaces: Iterable[str]) -> None:
        for namespace in sorted(set(namespaces) - self._real):
            parent = ""
            for path in paths_to(namespace):
                if path not in self._children:
                    self._children[path] = []
                    insort(self._children[parent], path)
                parent = path
            self._real.add(namespace)

    def first(self) -> str | None:
        return min(self._real.copy(), default=None)

    def matching(self, text: str) -> list[str]:
        folded = text.casefold()
        return sorted(name for name in self._real.copy() if folded in name.casefold())

    def children(self, namespace: str) -> list[str]:
        return self._children.get(namespace, [])

    def around(self, chosen: str | None) -> Branch:
        opened = {"", *paths_to(chosen or "")}

        def branch(namespace: str, depth: int) -> Branch:
            names, is_small = self._children[namespace], len(self._real) <= _MOST_TO_SHOW_ALL
            shown = names if (is_small or namespace in opened) and depth < _MOST_LEVELS else []
            if not is_small:
                middle = bisect_left(shown, "/".join((chosen or "").split("/")[: depth + 1]))
                start = max(0, min(middle - _MOST_SIBLINGS // 2, len(shown) - _MOST_SIBLINGS))
                shown = shown[start : start + _MOST_SIBLINGS]
            children = [branch(name, depth + 1) for name in shown]
            return Branch(namespace, namespace in self._real, children, len(names) - len(children))

        return branch("", 0)


def paths_to(namespace: str) -> Iterator[str]:
    segments = namespace.split("/")
    return ("/".join(segments[: end + 1]) for end in range(len(segments)))

"""The namespaces that a view of entries covers: the chosen one and, unless `below=0`, all those under it."""

from eventstore.tools.viewer.web.request import PageRequest


class Scope:
    """`has_choice` says whether the namespace has both events and children, so that leaving them out makes sense."""

    def __init__(self, request: PageRequest) -> None:
        self.namespace, self._tree = request.namespace, request.tree
        has_children = bool(self._tree.children(self.namespace))
        self.has_choice = has_children and self.namespace in self._tree
        self.below = has_children and (request.params.below or not self.has_choice)

    def __contains__(self, namespace: str) -> bool:
        return namespace == self.namespace or (self.below and namespace.startswith(f"{self.namespace}/"))

    def namespaces(self) -> list[str]:
        """Return those that have events, each before its children."""
        if not self.below:
            return [self.namespace]
        own = [self.namespace] if self.namespace in self._tree else []
        return [*own, *self._tree.descendants(self.namespace)]

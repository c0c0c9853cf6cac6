"""`NamespaceScope`: the namespaces to which a call or a token is confined."""

from collections.abc import Sequence

import msgspec

from eventstore.errors import InvalidInputError
from eventstore.format.validate import check_namespace, is_under


class NamespaceScope(msgspec.Struct, frozen=True):
    """Some namespaces with all those under them, or with `prefixes` None, the whole log.

    An erased or lost event has no namespace, and so lies in the whole log only.
    """

    prefixes: tuple[str, ...] | None = None

    def __contains__(self, namespace: str) -> bool:
        return self.prefixes is None or any(is_under(namespace, prefix) for prefix in self.prefixes)

    def roots(self) -> list[str]:
        """Return the prefixes that lie under no other one."""
        prefixes = self.prefixes or ()
        return [each for each in prefixes if not any(other != each and is_under(each, other) for other in prefixes)]


WHOLE_LOG = NamespaceScope()


def check_scope(within: Sequence[str] | None) -> NamespaceScope:
    if within is None:
        return WHOLE_LOG
    if not isinstance(within, list | tuple):
        raise InvalidInputError(f"Expected a list of namespaces, not {type(within).__name__}.")
    return NamespaceScope(tuple(dict.fromkeys(map(check_namespace, within))))

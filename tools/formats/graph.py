"""The knowledge graph of the MCP memory server, as entries.

    entity/NAME               {"name": ..., "entityType": ..., "observations": [...]}
    relation/FROM/TYPE/TO     {"from": ..., "to": ..., "relationType": ...}

In a relation's key, each part has `%` written as `%25` and `/` as `%2F`. A key of over 1,000 bytes is cut, and ends
in `#` and a hash of the whole. It still has over 1,000, so it is no other name's key. The names are in the value:
nothing needs to parse a key.

The graph's order is that in which its keys were created, which a later version of an entity does not change. The
entries have no `origin`, so a context shows their keys. A relation may name an entity that does not exist.
"""

from collections.abc import Iterable
from typing import Any

import msgspec
from blake3 import blake3

from eventstore.names import check_text

ENTITY_PREFIX, RELATION_PREFIX = "entity/", "relation/"

_LONGEST_WHOLE_KEY_BYTES = 1000
_KEPT_BYTES = 988
_HASH_BYTES = 16


class Entity(msgspec.Struct, frozen=True, rename="camel"):
    name: str
    entity_type: str
    observations: list[str]

    @property
    def key(self) -> str:
        return entity_key(self.name)

    def lacking(self, observations: Iterable[str]) -> list[str]:
        known = set(self.observations)
        return [text for text in observations if text not in known]

    def joined(self, observations: Iterable[str]) -> "Entity":
        """One key holds one entity. So where a name is given twice, the first gets the observations of the others."""
        others = dict.fromkeys(self.lacking(observations))
        return msgspec.structs.replace(self, observations=[*self.observations, *others])


class Relation(msgspec.Struct, frozen=True, rename={"source": "from", "target": "to", "relation_type": "relationType"}):
    source: str
    target: str
    relation_type: str

    @property
    def key(self) -> str:
        parts = (self.source, self.relation_type, self.target)
        return _fitted(RELATION_PREFIX + "/".join(part.replace("%", "%25").replace("/", "%2F") for part in parts))


def entity_key(name: str) -> str:
    return _fitted(ENTITY_PREFIX + name)


def value_of(item: Entity | Relation) -> dict[str, Any]:
    value: dict[str, Any] = msgspec.to_builtins(item)
    return value


def _fitted(key: str) -> str:
    encoded = check_text(key, "name").encode()
    if len(encoded) <= _LONGEST_WHOLE_KEY_BYTES:
        return key
    return f"{encoded[:_KEPT_BYTES].decode(errors='ignore')}#{blake3(encoded).hexdigest(_HASH_BYTES)}"

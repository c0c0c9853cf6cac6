"""The MCP memory server's knowledge graph as entries, and the import of its file.

The file has one entity or relation on each line, and no times. The entries are:

    entity/NAME               {"name": ..., "entityType": ..., "observations": [...]}
    relation/FROM/TYPE/TO     {"from": ..., "to": ..., "relationType": ...}

In a relation's key, each part has `%` written as `%25` and `/` as `%2F`. A key of over 1,000 bytes is cut, and ends
in `#` and a hash of the whole. It is then still over 1,000 bytes, so it cannot equal an uncut key. The names are in
the value too.

The graph's order is that in which its keys were created, which a later version of an entity does not change. The
entries have no `origin`, so a context shows their keys. A relation may name an entity that does not exist. A
record's other fields, which forks of the server add, become its metadata.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec
from blake3 import blake3

from eventstore.errors import InvalidInputError
from eventstore.format.validate import check_text
from eventstore.tools.ingest.batching import ImportStep
from eventstore.tools.ingest.key_state import KeyState
from eventstore.tools.ingest.keyed import KeyedSource, Version
from eventstore.tools.ingest.metadata import metadata_from
from eventstore.tools.ingest.record_checks import BadRecords, convert_to, describe_value
from eventstore.tools.present.format_names import MCP
from eventstore.tools.present.wording import count
from eventstore.tools.textio.records import Record
from eventstore.tools.textio.temp_db import TempDb

ENTITY_PREFIX, RELATION_PREFIX = "entity/", "relation/"

_MAX_WHOLE_KEY_BYTES = 1000
_KEPT_BYTES = 988
_HASH_BYTES = 16

_REPEAT = "repeat"
_LISTS = {"entities": "entity", "relations": "relation"}  # as the server's read_graph returns them
_KIND_FIELDS = ("type", "_type")
_SPELLINGS = {"entity_type": "entityType", "relation_type": "relationType"}
_TEXT_FIELDS = ("content", "text", "observation", "value")  # of an observation that is an object
_DETAILS = "observation_details"
_MARKER = "_aim"  # the type of the line with which one fork begins its files


class Entity(msgspec.Struct, frozen=True, rename="camel"):
    """A node of the graph."""

    name: str
    entity_type: str
    observations: list[str]

    @property
    def key(self) -> str:
        return entity_key(self.name)

    def missing_observations(self, observations: Iterable[str]) -> list[str]:
        """Return those of the observations that the entity does not have."""
        known = set(self.observations)
        return [text for text in observations if text not in known]

    def with_observations(self, observations: Iterable[str]) -> "Entity":
        """Return the entity with these observations added. This merges entities that share a name, and so a key."""
        others = dict.fromkeys(self.missing_observations(observations))
        return msgspec.structs.replace(self, observations=[*self.observations, *others])


class Relation(msgspec.Struct, frozen=True, rename={"source": "from", "target": "to", "relation_type": "relationType"}):
    """A directed edge of the graph, between two entities' names."""

    source: str
    target: str
    relation_type: str

    @property
    def key(self) -> str:
        parts = (self.source, self.relation_type, self.target)
        return _shorten_key(RELATION_PREFIX + "/".join(part.replace("%", "%25").replace("/", "%2F") for part in parts))


def entity_key(name: str) -> str:
    return _shorten_key(ENTITY_PREFIX + name)


def ends_in_key(key: str) -> set[str]:
    """Return the names at the ends of a relation, from its key alone, or none if the key was cut."""
    parts = key.split("/")
    if len(parts) != 4 or len(key.encode()) > _MAX_WHOLE_KEY_BYTES:
        return set()
    return {part.replace("%2F", "/").replace("%25", "%") for part in parts[1::2]}


def value_of(item: Entity | Relation) -> dict[str, Any]:
    value: dict[str, Any] = msgspec.to_builtins(item)
    return value


def looks_like(value: Any) -> bool:
    if type(value) is not dict:
        return False
    is_fork = "key" not in value and (
        value.keys() >= {"name", "observations"} or value.keys() >= {"from", "to", "relation_type"}
    )
    return "entityType" in value or "relationType" in value or is_fork or _is_graph(value)


class McpSource(KeyedSource):
    """Imports the MCP memory server's file, or the result of its `read_graph`."""

    format = MCP

    def __init__(self, records: Iterable[Record], bad: BadRecords, database: TempDb) -> None:
        super().__init__(bad.convert_or_skip(_unwrap(records), self._version), bad, database)

    def steps_for(self, key_state: KeyState, versions: Iterable[Version], total: int) -> Iterator[ImportStep]:
        """Merge the records of one key. The server allows a name twice, but here that is one entity."""
        first, *repeats = versions
        metadata = {name: item for each in (*repeats[::-1], first) for name, item in (each.metadata or {}).items()}
        if repeats and "observations" in first.value:
            others = (text for each in repeats for text in each.value["observations"])
            first = Version(first.key, value_of(convert_to(first.value, Entity).with_observations(others)))
        yield from super().steps_for(key_state, [msgspec.structs.replace(first, metadata=metadata or None)], 1)
        yield ImportStep([_REPEAT] * len(repeats))

    def notes(self, outcomes: Counter[str]) -> list[str]:
        notes = super().notes(outcomes)
        if repeats := outcomes[_REPEAT]:
            notes.append(
                f"Merged {count(repeats, 'record')} into an earlier one of the same name. "
                "An entity keeps its first type, and all the observations."
            )
        return notes

    def _version(self, record: Record) -> Version:
        kind, fields = _kind_and_fields(record.value)
        if kind == "entity" and fields.get("observations") is None:
            fields["observations"] = []
        if kind == "entity" and type(observations := fields.get("observations")) is list:
            fields["observations"] = list(map(_observation_text, observations))
            if details := [each for each in observations if type(each) is dict and len(each) > 1]:
                fields[_DETAILS] = details
        item = convert_to(fields, Entity) if kind == "entity" else convert_to(fields, Relation)
        value = value_of(item)
        others = {name: field for name, field in fields.items() if name not in value}
        return Version(item.key, value, metadata=metadata_from(others)).checked()


def _kind_and_fields(value: Any) -> tuple[str, dict[str, Any]]:
    """Return whether a record is an entity or a relation, and its other fields. Without a type, those tell."""
    if type(value) is not dict:
        raise InvalidInputError(f"It must be an entity or a relation. {describe_value(value)}")
    fields = {name if _SPELLINGS.get(name, name) in value else _SPELLINGS[name]: each for name, each in value.items()}
    for name in _KIND_FIELDS:
        if type(kind := fields.get(name)) is str and kind.lower() in _LISTS.values():
            del fields[name]
            return kind.lower(), fields
    is_entity, is_relation = "name" in fields and "entityType" in fields, "from" in fields and "relationType" in fields
    given = fields.get("type") or fields.get("_type")
    if given or is_entity == is_relation:
        raise InvalidInputError(f"Its 'type' must be 'entity' or 'relation'. {describe_value(given or value)}")
    return "entity" if is_entity else "relation", fields


def _observation_text(observation: Any) -> Any:
    if type(observation) is not dict:
        return observation
    for name in _TEXT_FIELDS:
        if type(text := observation.get(name)) is str:
            return text
    raise InvalidInputError(
        f"An observation must be text, or have a 'content' or 'text'. {describe_value(observation)}"
    )


def _shorten_key(key: str) -> str:
    encoded = check_text(key, "name").encode()
    if len(encoded) <= _MAX_WHOLE_KEY_BYTES:
        return key
    return f"{encoded[:_KEPT_BYTES].decode(errors='ignore')}#{blake3(encoded).hexdigest(_HASH_BYTES)}"


def _is_graph(value: Any) -> bool:
    return type(value) is dict and "key" not in value and all(type(value.get(name)) is list for name in _LISTS)


def _unwrap(records: Iterable[Record]) -> Iterator[Record]:
    for record in records:
        if type(record.value) is dict and record.value.get("type") == _MARKER:
            continue
        if not _is_graph(record.value):
            yield record
            continue
        for field, kind in _LISTS.items():
            for item in record.items(field, kind):
                is_object = type(item.value) is dict
                yield msgspec.structs.replace(item, value={"type": kind} | item.value) if is_object else item

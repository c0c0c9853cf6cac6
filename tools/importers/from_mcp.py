"""The MCP memory server's file: an entity or a relation a line, with no times."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from eventstore.errors import InvalidInputError
from eventstore.tools.formats import MCP, graph
from eventstore.tools.importers.batching import Step
from eventstore.tools.importers.checking import BadRecords, FieldsLeftOut, shaped, what_it_has
from eventstore.tools.importers.keyed import KeyedSource, Version
from eventstore.tools.importers.targets import Target
from eventstore.tools.scratch import Scratch
from eventstore.tools.text_input import Record
from eventstore.tools.wording import count

_REPEAT = "repeat"
_LISTS = {"entities": "entity", "relations": "relation"}  # as the server's read_graph returns them


def looks_like(value: Any) -> bool:
    return type(value) is dict and ("entityType" in value or "relationType" in value or _is_graph(value))


class McpSource(KeyedSource):
    format = MCP

    def __init__(self, records: Iterable[Record], bad: BadRecords, database: Scratch) -> None:
        self._left_out = FieldsLeftOut()
        super().__init__(bad.sift(_unwrapped(records), self._version), bad, database)

    def steps_for(self, target: Target, versions: Iterable[Version], total: int) -> Iterator[Step]:
        """The server lets one call create a name twice. Here that is one entity, with the observations of both."""
        first, *repeats = versions
        if repeats and "observations" in first.value:
            others = (text for each in repeats for text in each.value["observations"])
            first = Version(first.key, graph.value_of(shaped(first.value, graph.Entity).joined(others)))
        yield from super().steps_for(target, [first], 1)
        yield Step([_REPEAT] * len(repeats))

    def notes(self, outcomes: Counter[str]) -> list[str]:
        notes = [*super().notes(outcomes), *self._left_out.notes("fields")]
        if repeats := outcomes[_REPEAT]:
            notes.append(
                f"Merged {count(repeats, 'record')} into an earlier one of the same name. "
                "An entity keeps its first type, and all the observations."
            )
        return notes

    def _version(self, record: Record) -> Version:
        kind = record.value.get("type") if type(record.value) is dict else None
        if kind not in _LISTS.values():
            found = what_it_has(kind or record.value)
            raise InvalidInputError(f"Its 'type' must be 'entity' or 'relation'. {found}")
        item = shaped(record.value, graph.Entity) if kind == "entity" else shaped(record.value, graph.Relation)
        value = graph.value_of(item)
        self._left_out.add(record.value.keys() - value.keys() - {"type"})
        return Version(item.key, value).checked()


def _is_graph(value: Any) -> bool:
    return type(value) is dict and value.keys() == _LISTS.keys() and all(type(each) is list for each in value.values())


def _unwrapped(records: Iterable[Record]) -> Iterator[Record]:
    for record in records:
        if not _is_graph(record.value):
            yield record
            continue
        for field, kind in _LISTS.items():
            for item in record.items(field, kind):
                yield Record(item.place, {"type": kind} | item.value) if type(item.value) is dict else item

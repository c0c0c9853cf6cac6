"""Reading and changing the knowledge graph, whose entries `formats/graph` describes."""

from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from typing import TypeVar

import msgspec

from eventstore import Entry, Event, InvalidInputError, Memory, Point, streams
from eventstore.backends.base import Reader, Within
from eventstore.log import Log
from eventstore.projections.memory.committing import decide, still
from eventstore.projections.memory.entries import PUT, entry_of, is_memory_event, is_retraction
from eventstore.projections.memory.memory import writer_of
from eventstore.projections.memory.reading import Reading
from eventstore.projections.memory.traits import Traits
from eventstore.projections.memory.writes import Write, Writer
from eventstore.projections.projection import fold
from eventstore.tools.formats.graph import ENTITY_PREFIX, RELATION_PREFIX, Entity, Relation, entity_key, value_of

Item = TypeVar("Item", Entity, Relation)
T = TypeVar("T")


class Order:
    """The seq at which each of the graph's keys was created. As a cached projection, it spares reading all versions."""

    name = "mcp.graph-order"
    version = 1

    def __init__(self, log: Log) -> None:
        self._log = log

    def initial(self) -> dict[str, int]:
        return {}

    def apply(self, created: dict[str, int], event: Event) -> None:
        if event.key is None or not event.key.startswith((ENTITY_PREFIX, RELATION_PREFIX)):
            return
        if is_memory_event(event):
            _note(created, entry_of(event))
        elif is_retraction(event):  # What a revert brings back returns to its old place.
            created.pop(event.key, None)
            for entry in Reading(self._log, event.namespace, Point(event.seq, event.time_us)).history(event.key):
                if not entry.reverted and entry.deleted_as != "reverted":
                    _note(created, entry)


class Graph:
    """The graph at one point. An entry that has one of its keys but another shape is no part of it."""

    def __init__(self, reading: Reading) -> None:
        self._reading = reading
        created = fold(reading.log, Order(reading.log), reading.namespace, reading.point.seq, below=False)
        self._keys = sorted(created, key=created.__getitem__)

    def entities(self, names: Iterable[str] | None = None) -> list[Entity]:
        wanted = None if names is None else set(map(entity_key, names))
        keys = (key for key in self._keys if key.startswith(ENTITY_PREFIX) and (wanted is None or key in wanted))
        return self._items(keys, Entity)

    def relations(self, touching: Collection[str] | None = None) -> list[Relation]:
        if touching is not None and not touching:
            return []
        relations = self._items((key for key in self._keys if key.startswith(RELATION_PREFIX)), Relation)
        return [relation for relation in relations if touching is None or _touches(relation, touching)]

    def _items(self, keys: Iterable[str], kind: type[Item]) -> list[Item]:
        return [item for entry in self._reading.get_many(keys) if entry and (item := _item_of(entry, kind))]


class Edit:
    """One call's changes. It sees its own, and they are appended only if all that it read still stands."""

    def __init__(self, reading: Reading) -> None:
        self._reading = reading
        self._read: dict[str, Entry | None] = {}
        self._changed: dict[str, Entity | Relation | None] = {}
        self._unlinked: set[str] = set()

    def get(self, key: str, kind: type[Item]) -> Item | None:
        if key in self._changed:
            changed = self._changed[key]
            return changed if isinstance(changed, kind) else None
        entry = self._read[key] = self._reading.get(key)
        item = _item_of(entry, kind) if entry else None
        if entry and not item:
            raise InvalidInputError(
                f"The key {key!r} holds something that is no {kind.__name__.lower()} of this graph, so nothing was "
                "changed. Use another name, or ask the user to delete that key."
            )
        return item

    def put(self, item: Entity | Relation) -> None:
        self._changed[item.key] = item

    def delete(self, key: str, kind: type[Item]) -> None:
        if self.get(key, kind):
            self._changed[key] = None

    def unlink(self, names: Iterable[str]) -> None:
        """Delete every relation from or to these names."""
        self._unlinked.update(names)
        for relation in Graph(self._reading).relations(self._unlinked):
            self.delete(relation.key, Relation)

    def writes(self, writer: Writer) -> list[Write]:
        writes = [self._put(writer, item) if item else writer.delete(key) for key, item in self._changed.items()]
        conditions = [still(writer.namespace, key, entry) for key, entry in self._read.items()]
        if self._unlinked:
            conditions.append(self._has_no_new_link)
        return [writes[0].only_if(*conditions), *writes[1:]] if writes else []

    def _put(self, writer: Writer, item: Entity | Relation) -> Write:
        """Fields that another writer has added to the value stay."""
        old = self._read.get(item.key)
        return writer.put(item.key, (old.value if old else {}) | value_of(item), Traits())

    def _has_no_new_link(self, reader: Reader, now: Point) -> bool:
        namespace = self._reading.namespace
        for event in streams.in_namespace(Within(reader), namespace, self._reading.point.seq, now.seq, below=False):
            relation = _item_of(entry_of(event), Relation) if event.type == PUT else None
            if relation and _touches(relation, self._unlinked):
                still(namespace, relation.key, None)(reader, now)
        return True


def change(memory: Memory, work: Callable[[Edit], T]) -> T:
    """Do the work as one batch, and again from the start if another writer came between."""
    log, writer = writer_of(memory, None, ())
    results = []

    def plan(reading: Reading) -> list[Write]:
        edit = Edit(reading)
        results.append(work(edit))
        return edit.writes(writer)

    decide(log, writer, plan, None, lambda _: False)
    return results[-1]


def _note(created: dict[str, int], entry: Entry) -> None:
    if entry.deleted:
        created.pop(entry.key, None)
    else:
        created.setdefault(entry.key, entry.seq)


def _item_of(entry: Entry, kind: type[Item]) -> Item | None:
    with suppress(msgspec.ValidationError):
        item = msgspec.convert(entry.value, kind)
        return item if item.key == entry.key else None
    return None


def _touches(relation: Relation, names: Collection[str]) -> bool:
    return relation.source in names or relation.target in names

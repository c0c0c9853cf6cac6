"""Reading and changing the knowledge graph, whose entries `formats/graph` describes."""

from collections.abc import Callable, Collection, Iterable
from typing import TypeVar
from weakref import WeakKeyDictionary

import msgspec

from eventstore import Entry, Event, InvalidInputError, Memory, Point, streams
from eventstore.backends.base import Reader, Within
from eventstore.log import Log
from eventstore.projections.memory.committing import still
from eventstore.projections.memory.entries import PUT, entry_of, is_memory_event, is_retraction
from eventstore.projections.memory.memory import writer_of
from eventstore.projections.memory.reading import Reading, can_expire
from eventstore.projections.memory.traits import STATED, Traits
from eventstore.projections.memory.writes import Write, Writer, traits_of
from eventstore.projections.projection import fold
from eventstore.tools.formats.graph import ENTITY_PREFIX, RELATION_PREFIX, Entity, Relation, value_of
from eventstore.tools.planning import carry_out

Item = TypeVar("Item", Entity, Relation)
T = TypeVar("T")
_Places = dict[str, tuple[int, int]]

# The items of each open store's last reading, by seq. What was erased leaves with the next reading.
_last_read: WeakKeyDictionary[Log, dict[int, Entity | Relation | None]] = WeakKeyDictionary()


class Places:
    """For each of the graph's keys, the seq that created it, and that of its present version.

    The second is 0 if a version has a valid time or an expiry, since then the clock decides which one counts.
    """

    name = "mcp.graph"
    version = 1

    def __init__(self, log: Log) -> None:
        self._log = log

    def initial(self) -> _Places:
        return {}

    def apply(self, places: _Places, event: Event) -> None:
        if event.key is None or not event.key.startswith((ENTITY_PREFIX, RELATION_PREFIX)):
            return
        if is_memory_event(event):
            _note(places, entry_of(event))
        elif is_retraction(event):  # What a revert brings back returns to its old place.
            places.pop(event.key, None)
            for entry in Reading(self._log, event.namespace, Point(event.seq, event.time_us)).history(event.key):
                if not entry.reverted and entry.deleted_as != "reverted":
                    _note(places, entry)

    def dump(self, places: _Places) -> bytes:
        return msgspec.msgpack.encode(places)

    def load(self, data: bytes) -> _Places:
        return msgspec.msgpack.decode(data, type=_Places)


class Graph(msgspec.Struct):
    entities: list[Entity]
    relations: list[Relation]

    def around(self, entities: list[Entity]) -> "Graph":
        """Return these entities with the relations from or to them."""
        names = {entity.name for entity in entities}
        return Graph(entities, [relation for relation in self.relations if _touches(relation, names)])


def graph_of(reading: Reading) -> Graph:
    """Return the graph in the order of its creation. Only the versions that are new since the last call are read."""
    places = fold(reading.log, Places(reading.log), reading.namespace, reading.point.seq, below=False)
    known = _last_read.get(reading.log, {})
    unknown = [key for key, (_, seq) in places.items() if seq not in known]
    fresh = {entry.key: _item_of(entry) for entry in reading.get_many(unknown) if entry}
    ordered = sorted(places.items(), key=lambda pair: pair[1])
    items = [(seq, known[seq] if seq in known else fresh.get(key)) for key, (_, seq) in ordered]
    _last_read[reading.log] = {seq: item for seq, item in items if seq}
    return Graph(
        [item for _, item in items if isinstance(item, Entity)],
        [item for _, item in items if isinstance(item, Relation)],
    )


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
        if entry is None:
            return None
        if not isinstance(item := _item_of(entry), kind):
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
        for relation in graph_of(self._reading).relations:
            if _touches(relation, self._unlinked):
                self.delete(relation.key, Relation)

    def writes(self, writer: Writer) -> list[Write]:
        writes = [self._put(writer, item) if item else writer.delete(key) for key, item in self._changed.items()]
        conditions = [still(writer.namespace, key, entry) for key, entry in self._read.items()]
        if self._unlinked:
            conditions.append(self._has_no_new_link)
        return [writes[0].only_if(*conditions), *writes[1:]] if writes else []

    def _put(self, writer: Writer, item: Entity | Relation) -> Write:
        """What another writer has added stays: fields of the value, and traits such as an expiry."""
        if not (old := self._read.get(item.key)):
            return writer.put(item.key, value_of(item), Traits())
        traits = traits_of(old).changed(grade=STATED)
        return writer.put(item.key, old.value | value_of(item), traits, valid_until=old.valid_until)

    def _has_no_new_link(self, reader: Reader, now: Point) -> bool:
        namespace = self._reading.namespace
        for event in streams.in_namespace(Within(reader), namespace, self._reading.point.seq, now.seq, below=False):
            item = _item_of(entry_of(event)) if event.type == PUT else None
            if isinstance(item, Relation) and _touches(item, self._unlinked):
                still(namespace, item.key, None)(reader, now)  # The plan saw none, so this has it made anew.
        return True


def change(memory: Memory, work: Callable[[Edit], T]) -> T:
    """Do the work as one batch, and again from the start if another writer came between."""
    log, writer = writer_of(memory, None, ())

    def plan(reading: Reading) -> tuple[list[Write], T]:
        edit = Edit(reading)
        result = work(edit)
        return edit.writes(writer), result

    return carry_out(log, writer, plan)


def _note(places: _Places, entry: Entry) -> None:
    if entry.deleted:
        places.pop(entry.key, None)
        return
    created, last = places.get(entry.key, (entry.seq, entry.seq))
    is_timed = not last or entry.stated_from or entry.valid_until or can_expire(entry)
    places[entry.key] = created, 0 if is_timed else entry.seq


def _item_of(entry: Entry) -> Entity | Relation | None:
    """An entry that has one of the graph's keys, but not the value that goes with it, is no part of the graph."""
    try:
        is_entity = entry.key.startswith(ENTITY_PREFIX)
        item = msgspec.convert(entry.value, Entity) if is_entity else msgspec.convert(entry.value, Relation)
    except msgspec.ValidationError:
        return None
    return item if item.key == entry.key else None


def _touches(relation: Relation, names: Collection[str]) -> bool:
    return relation.source in names or relation.target in names

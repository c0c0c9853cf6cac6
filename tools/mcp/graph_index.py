"""Finds the knowledge graph's entities and relations in the order of their creation, without reading the others.

`tools/formats/mcp_graph.py` describes how the graph is stored as entries.
"""

import heapq
from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from itertools import groupby, islice
from typing import NamedTuple

import msgspec

from eventstore import Entry, Event, Point
from eventstore.log.view import LogView
from eventstore.projections.entries.reader import EntryReader, can_expire
from eventstore.projections.entries.schema import entry_of, is_memory_event, is_retraction
from eventstore.projections.fold.erasure_watch import ErasureWatch
from eventstore.projections.fold.project import fold
from eventstore.tools.formats.mcp_graph import (
    ENTITY_PREFIX,
    RELATION_PREFIX,
    Entity,
    Relation,
    ends_in_key,
    entity_key,
)

_KEYS_PER_READ = 64
_SeqsByKey = dict[str, tuple[int, int]]
_Order = list[tuple[int, str]]  # keys, each after the seq that created it, sorted


class Stored(NamedTuple):
    """The current version of an entity or a relation. `created` is the seq that gives it its place in the graph."""

    key: str
    created: int
    seq: int
    item: Entity | Relation


class GraphSeqs:
    """A projection that maps each key of the graph to the seq that created it, and the seq of its current version.

    The second seq is 0 if a version has a valid time or an expiry, since the current version then depends on the time.
    """

    name = "mcp.graph"
    version = 1

    def __init__(self, log: LogView) -> None:
        self._log = log

    def initial(self) -> _SeqsByKey:
        return {}

    def apply(self, seqs: _SeqsByKey, event: Event) -> None:
        if event.key is None or not event.key.startswith((ENTITY_PREFIX, RELATION_PREFIX)):
            return
        if is_memory_event(event):
            _index_entry(seqs, entry_of(event))
        elif is_retraction(event):  # An item that a revert restores returns to its original position.
            seqs.pop(event.key, None)
            for entry in EntryReader(self._log, event.namespace, Point(event.seq, event.time_us)).history(event.key):
                if not entry.reverted and entry.deleted_as != "reverted":
                    _index_entry(seqs, entry)

    def dump(self, seqs: _SeqsByKey) -> bytes:
        return msgspec.msgpack.encode(seqs)

    def load(self, data: bytes) -> _SeqsByKey:
        return msgspec.msgpack.decode(data, type=_SeqsByKey)


class GraphIndex:
    """The keys of one graph in order, and the values that have been read so far. It is for one thread.

    Each method that takes `start` yields, lazily and in order, the items that were created at that seq or later.
    """

    def __init__(self, reader: EntryReader) -> None:
        self._reader, self._watch = reader, ErasureWatch(reader.log, reader.namespace, below=False)
        self._watch.cover(reader.log, reader.point.seq)
        self._seqs = fold(reader.log, GraphSeqs(reader.log), reader.namespace, reader.point.seq, below=False)
        self._values: dict[str, Stored | None] = {}
        self._entities: _Order = []
        self._relations: _Order = []
        # By the name at either end. The relations whose keys are too long to tell are under None.
        self._relations_by_name: dict[str | None, _Order] = defaultdict(list)
        for place in sorted((created, key) for key, (created, _) in self._seqs.items()):
            for order in self._orders_with(place[1]):
                order.append(place)

    @classmethod
    def of(cls, reader: EntryReader) -> "GraphIndex":
        """Return the index at a reader's point. The open store keeps it until an erasure touches it, and updates it."""
        name = GraphSeqs.name, reader.namespace
        index: GraphIndex | None = reader.log.derived.pop(name, None)  # One that fails to catch up is not kept.
        if index and index._watch.is_intact(reader.log) and index._reader.point.seq <= reader.point.seq:
            index._watch.cover(reader.log, reader.point.seq)
            index._catch_up(reader)
        else:
            index = cls(reader)
        reader.log.derived[name] = index
        return index

    def forget_erased(self, log: LogView) -> None:
        if not self._watch.is_intact(log):
            log.derived.pop((GraphSeqs.name, self._reader.namespace), None)

    def entities(self, start: int = 0) -> Iterator[Stored]:
        return self._read(_from(self._entities, start))

    def relations(self, start: int = 0) -> Iterator[Stored]:
        return self._read(_from(self._relations, start))

    def entities_named(self, names: Iterable[str], start: int = 0) -> Iterator[Stored]:
        places = sorted((self._seqs[key][0], key) for key in set(map(entity_key, names)) if key in self._seqs)
        return self._read(_from(places, start))

    def relations_of(self, names: Collection[str], start: int = 0) -> Iterator[Stored]:
        """Yield the relations from or to any of these names."""
        orders = (_from(self._relations_by_name.get(name, []), start) for name in (*names, None))
        found = self._read(place for place, _ in groupby(heapq.merge(*orders)))
        return (each for each in found if touches(each.item, names))

    def entity(self, name: str) -> Entity | Relation | None:
        if (key := entity_key(name)) not in self._seqs:
            return None
        stored = self._values.get(key) or next(self._read([(self._seqs[key][0], key)]), None)
        return stored.item if stored else None

    def _catch_up(self, reader: EntryReader) -> None:
        projection = GraphSeqs(reader.log)
        for event in reader.log.events_in(reader.namespace, self._reader.point.seq, reader.point.seq, below=False):
            key = str(event.key)
            self._values.pop(key, None)
            before = self._seqs.get(key, (0, 0))[0]
            projection.apply(self._seqs, event)
            after = self._seqs.get(key, (0, 0))[0]
            for order in self._orders_with(key) if before != after else ():
                if before:
                    del order[bisect_left(order, (before, key))]
                if after:
                    insort(order, (after, key))
        self._reader = reader

    def _orders_with(self, key: str) -> list[_Order]:
        if key.startswith(ENTITY_PREFIX):
            return [self._entities]
        return [self._relations, *(self._relations_by_name[name] for name in ends_in_key(key) or [None])]

    def _read(self, places: Iterable[tuple[int, str]]) -> Iterator[Stored]:
        """Yield the items at these places, a few in each transaction. A value that depends on the time is not kept."""
        remaining, values = iter(places), self._values
        while chunk := list(islice(remaining, _KEYS_PER_READ)):
            fresh: dict[str, Stored | None] = {key: None for _, key in chunk if key not in values}
            for entry in filter(None, self._reader.get_many(fresh)):
                if item := item_of(entry):
                    fresh[entry.key] = Stored(entry.key, self._seqs[entry.key][0], entry.seq, item)
            values.update((key, stored) for key, stored in fresh.items() if self._seqs[key][1])
            yield from filter(None, [fresh[key] if key in fresh else values[key] for _, key in chunk])


def item_of(entry: Entry) -> Entity | Relation | None:
    """Return the entity or relation in an entry, or None if its value does not match its key."""
    try:
        is_entity = entry.key.startswith(ENTITY_PREFIX)
        item = msgspec.convert(entry.value, Entity) if is_entity else msgspec.convert(entry.value, Relation)
    except msgspec.ValidationError:
        return None
    return item if item.key == entry.key else None


def touches(item: Entity | Relation | None, names: Collection[str]) -> bool:
    """Say whether an item is a relation from or to one of these names."""
    return isinstance(item, Relation) and (item.source in names or item.target in names)


def _from(order: _Order, start: int) -> Iterator[tuple[int, str]]:
    return map(order.__getitem__, range(bisect_left(order, (start, "")), len(order)))


def _index_entry(seqs: _SeqsByKey, entry: Entry) -> None:
    if entry.deleted:
        seqs.pop(entry.key, None)
        return
    created, last = seqs.get(entry.key, (entry.seq, entry.seq))
    is_timed = not last or entry.stated_from or entry.valid_until or can_expire(entry)
    seqs[entry.key] = created, 0 if is_timed else entry.seq

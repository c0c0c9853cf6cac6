"""Answers the read operations of LangGraph's store: get, search and list namespaces."""

from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from functools import cache
from itertools import chain, islice
from typing import TypeVar

import msgspec
from langgraph.store.base import GetOp, ListNamespacesOp, SearchOp

from eventstore.format.validate import RESERVED_KEY_PREFIX, check_text
from eventstore.log.points import Point
from eventstore.log.txn import KeyVersions, ReadTxn
from eventstore.log.view import MAX_KEYS_PER_TXN, LogView
from eventstore.projections.entries.creation import created_at
from eventstore.projections.entries.reader import EntryReader, current_entry
from eventstore.projections.entries.schema import Entry
from eventstore.projections.memory.view import check_limit
from eventstore.projections.search.entry_text import embedded_text
from eventstore.projections.search.parsing import message_as_query
from eventstore.projections.search.query import Searcher
from eventstore.projections.search.types import Embedder
from eventstore.tools.adapters.langgraph.item_filters import ItemFilterCompiler, matches_namespace
from eventstore.tools.adapters.langgraph.item_index import ItemIndex
from eventstore.tools.adapters.langgraph.item_names import ItemNamespace, Labels, common_ancestor, entry_key
from eventstore.tools.adapters.langgraph.item_namespaces import NamespaceMap
from eventstore.tools.adapters.langgraph.item_order import Version, newest_first
from eventstore.tools.adapters.langgraph.item_values import converted

T = TypeVar("T")

_KEYS_TO_TRY = 4  # A namespace mostly has a live item among its first keys.

_Scored = tuple[float | None, Entry]
_LabelsOf = Callable[[str], Labels | None]  # for a namespace of the log, if it is under the prefix of a search


class FoundItem(msgspec.Struct, frozen=True):
    """An item that a read found, with its score if it matched a query."""

    labels: Labels
    entry: Entry
    created_at: datetime
    score: float | None = None


class ItemReader(msgspec.Struct, frozen=True):
    """Reads items at one point. An entry is an item if it is live and its value is a dict."""

    log: LogView
    namespace_map: NamespaceMap
    point: Point
    embedder: Embedder | None
    index: ItemIndex | None

    def get(self, op: GetOp) -> list[FoundItem]:
        location = self.namespace_map.of(op.namespace)
        return self.log.read_key(location.namespace, entry_key(op.key), self._item_of, location.labels)

    def search(self, op: SearchOp) -> list[FoundItem]:
        """Return a page of the items, newest first, or of the best hits for a query."""
        prefix, end = tuple(op.namespace_prefix), _end_of(op)
        matches_filter = ItemFilterCompiler().compile(op.filter or {})
        scopes, labels_of = self.namespace_map.scopes(self.log, prefix, self.point.seq), self._labels_under(prefix)

        def is_wanted(entry: Entry) -> bool:
            return labels_of(entry.namespace) is not None and matches_filter(entry.value)

        if not scopes or not op.limit:
            return []
        versions = self._versions(common_ancestor(scopes), lambda namespace: labels_of(namespace) is not None)
        skipped = 0 if op.query or op.filter else self._skip(versions, op.offset)
        found: Iterator[_Scored] = (
            (None, entry) for entry in self._entries(versions, end - skipped) if is_wanted(entry)
        )
        if op.query:
            found = self._ranked(check_text(converted(op.query), "query"), scopes, is_wanted, end, found)
        found = islice(found, op.offset - skipped, end - skipped)
        page = ((labels_of(entry.namespace) or (), score, entry) for score, entry in found)
        return [item for chunk in _chunks(page, MAX_KEYS_PER_TXN) for item in self.log.read(_items_of, chunk)]

    def namespaces(self, op: ListNamespacesOp) -> list[Labels]:
        """Return the matching namespaces that have a live item, sorted by their labels joined with dots."""
        conditions, end = op.match_conditions or (), _end_of(op)
        check_limit(op.max_depth, "max_depth")
        path = next((tuple(each.path) for each in conditions if each.match_type == "prefix"), ())
        prefix = path[: path.index("*")] if "*" in path else path
        groups: dict[Labels, list[ItemNamespace]] = {}
        for location in self.namespace_map.under(self.log, prefix, self.point.seq):
            if all(matches_namespace(location.labels, condition) for condition in conditions):
                groups.setdefault(location.labels[: op.max_depth], []).append(location)
        in_use = (labels for labels in sorted(groups, key=".".join) if any(map(self._has_item, groups[labels])))
        return list(islice(in_use, op.offset, end))

    def _item_of(self, key: KeyVersions, labels: Labels) -> list[FoundItem]:
        entry = current_entry(key, self.point)
        return [FoundItem(labels, entry, created_at(key, entry))] if entry and type(entry.value) is dict else []

    def _has_item(self, location: ItemNamespace) -> bool:
        reader = EntryReader(self.log, location.namespace, self.point)
        keys = list(islice(self.log.map_keys(lambda key: key.sorted_key, location.namespace), _KEYS_TO_TRY))
        entries = (reader.get(key) for key in keys if not key.startswith(RESERVED_KEY_PREFIX))
        if any(entry and type(entry.value) is dict for entry in entries):
            return True
        versions = self._versions(location.namespace, location.namespace.__eq__)
        return any(self._entries(versions, 1))

    def _labels_under(self, prefix: Labels) -> _LabelsOf:
        known: dict[str, Labels | None] = {}

        def labels_of(namespace: str) -> Labels | None:
            if namespace not in known:
                location = self.namespace_map.parse(self.log, namespace, self.point.seq)
                known[namespace] = location.labels if location and location.labels[: len(prefix)] == prefix else None
            return known[namespace]

        return labels_of

    def _versions(self, scope: str | None, is_wanted: Callable[[str], bool]) -> Iterator[Version]:
        """Yield the versions in the wanted namespaces, newest first. Nothing is loaded until one is asked for."""
        yield from (version for version in newest_first(self.log, scope, self.point) if is_wanted(version.namespace))

    def _skip(self, versions: Iterator[Version], count: int) -> int:
        """Pass over `count` items, reading only those that are in doubt, and return that number."""
        items = (version for version in versions if version.is_certain or any(self._entries([version], 1)))
        next(islice(items, count, count), None)
        return count

    def _entries(self, versions: Iterable[Version], expected: int) -> Iterator[Entry]:
        """Yield the entries of those versions that are items now. The first read is of the `expected` number."""

        def read(txn: ReadTxn, chunk: list[Version]) -> list[Entry]:
            found = ((current_entry(txn.key(each.namespace, each.key), self.point), each.seq) for each in chunk)
            return [entry for entry, seq in found if entry and entry.seq == seq and type(entry.value) is dict]

        return (entry for chunk in _chunks(versions, expected) for entry in self.log.read(read, chunk))

    def _ranked(
        self, query: str, scopes: list[str], is_wanted: Callable[[Entry], bool], count: int, newest: Iterable[_Scored]
    ) -> Iterator[_Scored]:
        """Return the hits for a query, of which `count` are needed. Without an index, the other items follow."""
        readers = [EntryReader(self.log, scope, self.point) for scope in scopes]
        embedder = self.index.embedder() if self.index else self.embedder
        embedder = embedder and _with_query_cache(embedder)

        def is_searchable(entry: Entry) -> bool:
            return is_wanted(entry) and (not embedder or entry.embed is None or bool(embedded_text(entry).strip()))

        hits: dict[int, tuple[float, Entry]] = {}  # by seq, since one root may lie under another
        for reader in readers:
            if self.index and embedder:
                found = islice((hit for hit in self.index.nearest(reader, query, embedder) if is_wanted(hit[1])), count)
            else:
                searcher = Searcher(reader, embedder, below=True, entry_filter=is_searchable)
                found = islice(
                    ((hit.score, hit.entry) for hit in searcher.search(message_as_query(query), count)), count
                )
            hits |= {entry.seq: (score, entry) for score, entry in found}
        best = sorted(hits.values(), key=lambda hit: (hit[0], hit[1].seq), reverse=True)
        rest = (each for each in newest if each[1].seq not in hits and is_searchable(each[1]))
        return chain(best, () if self.index else rest)


def _items_of(txn: ReadTxn, scored: list[tuple[Labels, float | None, Entry]]) -> list[FoundItem]:
    return [
        FoundItem(labels, entry, created_at(txn.key(entry.namespace, entry.key), entry), score)
        for labels, score, entry in scored
    ]


def _chunks(items: Iterable[T], first_size: int) -> Iterator[list[T]]:
    """Yield lists that double in size, up to what one transaction should read."""
    remaining, size = iter(items), min(first_size, MAX_KEYS_PER_TXN)
    while chunk := list(islice(remaining, size)):
        yield chunk
        size = min(2 * size, MAX_KEYS_PER_TXN)


def _with_query_cache(embedder: Embedder) -> Embedder:
    """Cache the query's embedding. A search may query many roots, and each model call may cost money."""
    embed_query = embedder.embed_query or (lambda query: next(iter(embedder.embed([query])), None))
    return Embedder(embedder.model, embedder.embed, cache(embed_query))


def _end_of(op: SearchOp | ListNamespacesOp) -> int:
    """Validate the offset and the limit, and return their sum."""
    check_limit(op.offset, "offset")
    check_limit(op.limit)
    return check_limit(op.offset + op.limit) or 0

"""LangGraph's questions about items, answered at one point."""

from collections.abc import Iterator
from functools import cache
from itertools import chain, islice

import msgspec
from langgraph.store.base import GetOp, ListNamespacesOp, SearchOp

from eventstore.log import Log
from eventstore.points import Point
from eventstore.projections.memory.entries import Entry
from eventstore.projections.memory.reading import Reading
from eventstore.projections.memory.view import MemoryView, check_limit
from eventstore.projections.search.hits import Embedder
from eventstore.tools.adapters.langgraph.item_filters import Test, fits, having
from eventstore.tools.adapters.langgraph.item_places import Labels, Place, Places, entry_key

_KEYS_A_READ = 32


class Found(msgspec.Struct, frozen=True):
    labels: Labels
    entry: Entry
    score: float | None = None


class Items:
    """An entry is an item if it is live and its value is a dict."""

    def __init__(self, log: Log, places: Places, point: Point, embedder: Embedder | None) -> None:
        self._log, self._places, self._point, self._embedder = log, places, point, embedder

    def get(self, op: GetOp) -> list[Found]:
        return list(self._among(self._places.of(op.namespace), [entry_key(op.key)]))

    def search(self, op: SearchOp) -> list[Found]:
        """The hits for a query come first. As in LangGraph's stores, all other items follow without a score."""
        prefix, end, passes = tuple(op.namespace_prefix), _end_of(op), having(op.filter or {})
        places = list(self._places.under(prefix, self._point.seq))
        hits = self._best(op.query, prefix, places, passes, end) if op.query else []
        scored = {hit.entry.seq for hit in hits}
        rest = (found for place in places for found in self._all_in(place) if found.entry.seq not in scored)
        return list(islice(chain(hits, (found for found in rest if passes(found.entry.value))), op.offset, end))

    def namespaces(self, op: ListNamespacesOp) -> list[Labels]:
        conditions, end = op.match_conditions or (), _end_of(op)
        path = next((tuple(each.path) for each in conditions if each.match_type == "prefix"), ())
        places = self._places.under(path[: path.index("*")] if "*" in path else path, self._point.seq)
        groups: dict[Labels, list[Place]] = {}
        for place in places:
            if all(fits(place.labels, condition) for condition in conditions):
                groups.setdefault(place.labels[: op.max_depth], []).append(place)
        in_use = (labels for labels in sorted(groups) if any(any(self._all_in(place)) for place in groups[labels]))
        return list(islice(in_use, op.offset, end))

    def _best(self, query: str, prefix: Labels, places: list[Place], passes: Test, count: int) -> list[Found]:
        labels_of = {place.namespace: place.labels for place in places}
        embedder = self._embedder and _remembering_queries(self._embedder)
        best: list[Found] = []
        for root in dict.fromkeys(place.root for place in places):
            view = MemoryView(self._log, Place(root, prefix).namespace, self._point, embedder)
            limit = count
            while True:  # A filter may turn down any number of hits.
                hits = view.search(query, limit, below=True)
                kept = [hit for hit in hits if hit.entry.namespace in labels_of and passes(hit.entry.value)]
                if len(kept) >= count or len(hits) < limit:
                    break
                limit *= 8
            best += [Found(labels_of[hit.entry.namespace], hit.entry, hit.score) for hit in kept]
        return sorted(best, key=lambda found: found.score or 0.0, reverse=True)

    def _all_in(self, place: Place) -> Iterator[Found]:
        return self._among(place, self._places.keys_in(place, self._point))

    def _among(self, place: Place, keys: list[str]) -> Iterator[Found]:
        reading = Reading(self._log, place.namespace, self._point)
        for start in range(0, len(keys), _KEYS_A_READ):
            entries = reading.get_many(keys[start : start + _KEYS_A_READ])
            yield from (Found(place.labels, entry) for entry in entries if entry and type(entry.value) is dict)


def _remembering_queries(embedder: Embedder) -> Embedder:
    """One search may ask many roots, and each several times, while a model's every answer may cost money."""
    embed_query = embedder.embed_query or (lambda query: next(iter(embedder.embed([query])), None))
    return Embedder(embedder.model, embedder.embed, cache(embed_query))


def _end_of(op: SearchOp | ListNamespacesOp) -> int:
    check_limit(op.offset, "offset")
    check_limit(op.limit)
    return check_limit(op.offset + op.limit) or 0

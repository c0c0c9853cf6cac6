"""A search from its query to its hits. The index only proposes: each hit is read from the log, as `get` would."""

import heapq
from collections.abc import Iterator
from itertools import chain, islice
from operator import itemgetter
from typing import Any

import msgspec

from eventstore.extras import needing
from eventstore.indexes import slot_of
from eventstore.progress import Progress
from eventstore.projections.memory.entries import Entry
from eventstore.projections.memory.reading import Reading
from eventstore.projections.memory.traits import KINDS
from eventstore.projections.search import ranking
from eventstore.projections.search.filters import NO_FILTERS, Admits, Filters
from eventstore.projections.search.hits import Embedder, Hits, Search
from eventstore.projections.search.index import Index, Standing
from eventstore.projections.search.ranking import RANKER, WEIGHTS, Scored, Scores, Weights
from eventstore.projections.search.shelf import Scope, Shelved, shelved
from eventstore.projections.search.talk import Talk
from eventstore.projections.search.wording import content_of, wording_of

_MOST_A_TRANSACTION = 256
_LIKELY_NEAR_ITSELF = 32  # An entry that is not among so many hits for its own value is as good as the first.


class Searcher(msgspec.Struct, frozen=True):
    """How one view is searched."""

    reading: Reading
    embedder: Embedder | None
    filters: Filters = NO_FILTERS
    below: bool = False
    progress: Progress | None = None
    weights: Weights = WEIGHTS

    def search(self, query: str, limit: int | None) -> Hits:
        """Return the best hits, with their probes unasked."""
        options = {"limit": limit, **({"below": True} if self.below else {}), **self.filters.given()}
        found = self._found(query, min(limit or _MOST_A_TRANSACTION, _MOST_A_TRANSACTION)) if query.strip() else ()
        return Hits(self._described(query, options, None), islice(found, limit))

    def similar(self, key: str, limit: int | None) -> Hits:
        """Search for a key's value among what could be merged with it. A score is a share of the entry's own."""
        entry = self.reading.at(self.reading.point).require(key)
        among_notes = msgspec.structs.replace(self, filters=Filters(kind=list(KINDS)))
        found = among_notes._found(content_of(entry).strip() or wording_of(entry), _LIKELY_NEAR_ITSELF)
        first = list(islice(found, _LIKELY_NEAR_ITSELF))
        own = next((score for score, other in first if other.seq == entry.seq), first[0][0] if first else 1.0)
        others = ((score, other) for score, other in chain(first, found) if other.seq != entry.seq and not other.probe)
        shares = ((min(1.0, score / own), other) for score, other in islice(others, limit))
        return Hits(self._described(key, {"limit": limit}, entry.seq), shares)

    def _described(self, query: str, options: dict[str, Any], similar_to: int | None) -> Search:
        log_id, model = self.reading.log.backend.log_id, self.embedder.model if self.embedder else None
        return Search(log_id, self.reading.namespace, self.reading.point, query, options, RANKER, model, similar_to)

    def _found(self, query: str, step: int) -> Iterator[tuple[float, Entry]]:
        reading, valid_at = self.reading, self.filters.valid_at
        kept = shelved(reading.log, Scope(reading.namespace, self.below), reading.settings().language)
        with kept.up_to(reading.log, reading.point.seq, self.progress) as index:
            standing = index.written_by(reading.point) if valid_at else index.standing_at(reading.point)
            notes, messages = ranking.match(index, standing, index.analyser.query_terms(query), self.weights)
        confirmer = _Confirmer(reading, index, self.filters)
        admits = confirmer.admits
        if self.embedder:
            closeness = self._closeness(self.embedder, kept, index, standing, admits, query)
            ranking.add_meaning(index, notes, messages, closeness, self.weights)
        ranked: Iterator[Scored] = (scored for scored in notes.ranked() if admits(scored[1]))
        if messages:
            said = Talk(index, standing, admits, query, self.weights).ranked(messages)
            ranked = heapq.merge(ranked, said, key=itemgetter(0), reverse=True)
        while proposed := list(islice(ranked, step)):
            entries = confirmer.entries([document for _, document in proposed])
            yield from ((score, entry) for (score, _), entry in zip(proposed, entries, strict=True) if entry)

    def _closeness(
        self, embedder: Embedder, kept: Shelved, index: Index, standing: Standing, admits: Admits, query: str
    ) -> Scores:
        with needing("vectors", "Searching with an embedder"):
            from eventstore.projections.search.vectors import Vectors
        log = self.reading.log
        vectors = kept.vectors.get(embedder.model) or kept.vectors.setdefault(embedder.model, Vectors(embedder.model))
        vectors.fill(log, index, standing, embedder, lambda: kept.cache(log, vectors), self.progress)
        return vectors.closeness(query, standing, admits, embedder)


class _Confirmer:
    """Asks the log which version of a document's key counts, once for each key."""

    def __init__(self, reading: Reading, index: Index, filters: Filters) -> None:
        self._log, self._index = reading.log, index
        self._resolve = reading.resolver(filters.valid_at)
        self._counting: dict[bytes, Entry | None] = {}
        passes = filters.on(index, reading)
        # For another valid time all versions are candidates, and one that does not count must lend no score.
        self.admits: Admits = (
            (lambda document: passes(document) and self.entries([document]) != [None]) if filters.valid_at else passes
        )

    def entries(self, documents: list[int]) -> list[Entry | None]:
        index, counting = self._index, self._counting
        slots = [slot_of(index.facet(document).namespace, index.keys[document]) for document in documents]
        if unknown := [slot for slot in slots if slot not in counting]:
            counting.update(self._log.read(lambda reader: {slot: self._resolve(reader, slot) for slot in unknown}))
        pairs = zip(map(counting.__getitem__, slots), documents, strict=True)
        return [entry if entry and entry.seq == index.seqs[document] else None for entry, document in pairs]

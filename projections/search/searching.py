"""A search from its query to its hits. The index only proposes: each hit is read from the log, as `get` would."""

import heapq
from collections.abc import Iterator
from itertools import islice

import msgspec

from eventstore.extras import needing
from eventstore.indexes import slot_of
from eventstore.projections.memory.entries import Entry
from eventstore.projections.memory.reading import Reading
from eventstore.projections.memory.traits import KINDS
from eventstore.projections.search import ranking
from eventstore.projections.search.filters import NO_FILTERS, Admits, Filters
from eventstore.projections.search.hits import Embedder, Hit, Search
from eventstore.projections.search.index import Index, Standing
from eventstore.projections.search.ranking import RANKER, WEIGHTS, Scored, Scores, Weights
from eventstore.projections.search.shelf import Scope, Shelved, shelved
from eventstore.projections.search.talk import Talk
from eventstore.projections.search.wording import content_of, wording_of
from eventstore.usage import Progress

_MOST_A_TRANSACTION = 256


class Searcher(msgspec.Struct, frozen=True):
    """How one view is searched."""

    reading: Reading
    embedder: Embedder | None
    filters: Filters = NO_FILTERS
    below: bool = False
    progress: Progress | None = None
    weights: Weights = WEIGHTS

    def search(self, query: str, limit: int | None) -> list[Hit]:
        """Return the best hits, with their probes unasked."""
        reading = self.reading
        options = {"limit": limit, **({"below": True} if self.below else {}), **self.filters.given()}
        model = self.embedder.model if self.embedder else None
        search = Search(reading.log.backend.log_id, reading.namespace, reading.point, query, options, RANKER, model)
        found = self._found(query, min(limit or _MOST_A_TRANSACTION, _MOST_A_TRANSACTION)) if query.strip() else ()
        return [Hit(entry, score, search) for score, entry in islice(found, limit)]

    def _found(self, query: str, step: int) -> Iterator[tuple[float, Entry]]:
        reading, valid_at = self.reading, self.filters.valid_at
        kept = shelved(reading.log, Scope(reading.namespace, self.below), reading.settings().language)
        with kept.up_to(reading.log, reading.point.seq, self.progress) as index:
            standing = index.written_by(reading.point.seq) if valid_at else index.standing_at(reading.point.seq)
            notes, messages = ranking.match(index, standing, index.analyser.query_terms(query), self.weights)
        confirmer = _Confirmer(reading, index, self.filters)
        admits = confirmer.admits
        if self.embedder:
            closeness = self._closeness(self.embedder, kept, index, standing, admits, query)
            ranking.add_meaning(index, notes, messages, closeness, self.weights)
        ranked: Iterator[Scored] = (scored for scored in notes.ranked() if admits(scored[1]))
        if messages:
            said = Talk(index, standing, admits, query, self.weights).ranked(messages)
            ranked = heapq.merge(ranked, said, reverse=True)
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


def similar(reading: Reading, embedder: Embedder | None, key: str, limit: int | None) -> list[Hit]:
    """Search for a key's value among what could be merged with it. A score is a share of the entry's own."""
    entry = reading.at(reading.point).require(key)
    query = content_of(entry).strip() or wording_of(entry)
    hits = Searcher(reading, embedder, Filters(kind=sorted(KINDS))).search(query, limit and limit + _MOST_A_TRANSACTION)
    own = next((hit.score for hit in hits if hit.seq == entry.seq), hits[0].score if hits else 1.0)
    others = (hit for hit in hits if hit.seq != entry.seq and not hit.entry.probe)
    return [Hit(hit.entry, min(1.0, hit.score / own), hit.search) for hit in islice(others, limit)]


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

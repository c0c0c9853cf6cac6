"""Runs a search, from query to hits. The index supplies candidates, and each is read from the log as `get` would."""

import heapq
from collections.abc import Callable, Iterator, Mapping
from copy import deepcopy
from datetime import datetime
from functools import cache
from itertools import chain, islice
from operator import itemgetter
from typing import Any

import msgspec

from eventstore.log.points import Point
from eventstore.projections.entries.attributes import KINDS
from eventstore.projections.entries.reader import EntryReader
from eventstore.projections.entries.resolve import cut_for
from eventstore.projections.entries.schema import Entry
from eventstore.projections.entries.where import compile_where
from eventstore.projections.search import bm25
from eventstore.projections.search.bm25 import RANKER, WEIGHTS, ScoredDoc, Scores, Weights
from eventstore.projections.search.entry_text import content_text, embedded_text, indexed_text
from eventstore.projections.search.exact import ExactMatches
from eventstore.projections.search.filters import NO_FILTERS, DocFilter, Filters
from eventstore.projections.search.index import InvertedIndex, LiveDocs
from eventstore.projections.search.index_cache import CachedIndex, Scope, cached_index
from eventstore.projections.search.parsing import check_query, message_as_query, parse_query
from eventstore.projections.search.rerank import ConversationReranker
from eventstore.projections.search.types import Embedder, Hits, Search
from eventstore.util.extras import require_extra
from eventstore.util.reporting import Progress
from eventstore.util.times import to_us

_MAX_HITS_PER_TRANSACTION = 256
# `similar` looks for the entry itself among this many hits. If it is not there, the best score is used as its own.
_SELF_HIT_WINDOW = 32


class Searcher(msgspec.Struct, frozen=True):
    """Searches one memory view with the given filters and ranking weights.

    `entry_filter` tests what the index does not hold, such as metadata. It costs a read for each candidate.
    """

    reader: EntryReader
    embedder: Embedder | None
    filters: Filters = NO_FILTERS
    below: bool = False
    progress: Progress | None = None
    weights: Weights = WEIGHTS
    entry_filter: Callable[[Entry], bool] | None = None
    all_words: bool = False

    def search(self, query: str, limit: int | None, where: Mapping[str, Any] | None = None) -> Hits:
        """Return the best hits, without calling their probes. `where` takes the place of `entry_filter`."""
        searcher = self if where is None else msgspec.structs.replace(self, entry_filter=compile_where(where))
        switches = {name: True for name in ("below", "all_words") if getattr(self, name)}
        options = {"limit": limit, **switches, **self.filters.given()}
        batch_size = min(limit or _MAX_HITS_PER_TRANSACTION, _MAX_HITS_PER_TRANSACTION)
        found = searcher._ranked_entries(query, batch_size) if check_query(query).strip() else ()
        return Hits(self._describe(query, options, None, where and deepcopy(dict(where))), islice(found, limit))

    def similar(self, key: str, limit: int | None) -> Hits:
        """Return the keyed entries most like a key's value. Scores are fractions of that entry's own score."""
        entry = self.reader.at(self.reader.point).require(key)
        keyed_only = msgspec.structs.replace(self, filters=Filters(kind=list(KINDS)))
        query, embedded = content_text(entry).strip() or indexed_text(entry), embedded_text(entry).strip()
        found = keyed_only._ranked_entries(
            message_as_query(query), _SELF_HIT_WINDOW, None if entry.embed is None else embedded, ranks_exact=False
        )
        first = list(islice(found, _SELF_HIT_WINDOW))
        own = next((score for score, other in first if other.seq == entry.seq), first[0][0] if first else 1.0)
        others = ((score, other) for score, other in chain(first, found) if other.seq != entry.seq and not other.probe)
        shares = ((min(1.0, score / own), other) for score, other in islice(others, limit))
        return Hits(self._describe(key, {"limit": limit}, entry.seq), shares)

    def _describe(
        self, query: str, options: dict[str, Any], similar_to: int | None, where: Mapping[str, Any] | None = None
    ) -> Search:
        log_id, model = self.reader.log.log_id, self.embedder.model if self.embedder else None
        return Search(
            log_id, self.reader.namespace, self.reader.point, query, options, RANKER, model, similar_to, where
        )

    def _ranked_entries(
        self, query: str, batch_size: int, embedded: str | None = None, *, ranks_exact: bool = True
    ) -> Iterator[tuple[float, Entry]]:
        """Yield (score, entry), best first: score, filter, rerank the messages, then verify against the log.

        `embedded` is what the embedder gets in the place of the query. If that is empty, only words count.
        """
        reader, valid_at = self.reader, self.filters.valid_at
        cached = cached_index(reader.log, Scope(reader.namespace, self.below), reader.settings().language)
        with cached.caught_up_to(reader.log, reader.point.seq, self.progress) as index:
            live_docs = index.unexpired_docs_at(reader.point) if valid_at else index.live_docs_at(reader.point)
            live_in_threads = index.live_docs_at(_valid_point(reader, valid_at)) if valid_at else live_docs
            parsed = parse_query(query, index.analyser)
            keyed, messages = bm25.match(index, live_docs, parsed.words, self.weights)
            exact = ExactMatches(reader.log, index, live_docs, parsed, self.all_words)
        verifier = _HitVerifier(reader, index, self.filters, live_in_threads)
        doc_filter = verifier.doc_filter
        if self.entry_filter:
            doc_filter = _with_entry_filter(doc_filter, self.entry_filter, reader, index)
        doc_filter = exact.narrowed(doc_filter)
        if self.embedder and embedded != "":
            similarities = self._vector_similarities(
                self.embedder, cached, index, live_docs, doc_filter, embedded or query
            )
            bm25.add_similarity(index, keyed, messages, similarities, self.weights)
        ranked: Iterator[ScoredDoc] = (scored for scored in keyed.ranked() if doc_filter(scored[1]))
        if messages:
            reranked = ConversationReranker(index, live_docs, doc_filter, query, self.weights).ranked(messages)
            ranked = heapq.merge(ranked, reranked, key=itemgetter(0), reverse=True)
        if ranks_exact:
            ranked = exact.first(ranked, lambda document: keyed.score(document) or messages.score(document), doc_filter)
        while candidates := list(islice(ranked, batch_size)):
            entries = verifier.entries([document for _, document in candidates])
            yield from ((score, entry) for (score, _), entry in zip(candidates, entries, strict=True) if entry)

    def _vector_similarities(
        self,
        embedder: Embedder,
        cached: CachedIndex,
        index: InvertedIndex,
        live_docs: LiveDocs,
        doc_filter: DocFilter,
        query: str,
    ) -> Scores:
        with require_extra("vectors", "Searching with an embedder"):
            from eventstore.projections.search.vectors import Vectors
        log = self.reader.log
        vectors = cached.vectors.get(embedder.model) or cached.vectors.setdefault(
            embedder.model, Vectors(embedder.model)
        )
        matrix = vectors.fill(log, cached, index, live_docs, embedder, self.progress)
        return matrix.similarities(query, doc_filter, embedder)


def _valid_point(reader: EntryReader, valid_at: datetime) -> Point:
    """Return the point at which a thread held the messages that are valid at a time."""
    return Point(reader.log.read(cut_for, reader.point, to_us(valid_at)), reader.point.time_us)


def _with_entry_filter(
    doc_filter: DocFilter, entry_filter: Callable[[Entry], bool], reader: EntryReader, index: InvertedIndex
) -> DocFilter:
    """Return a filter that also tests each document's entry. It reads each once, and keeps only the verdict."""

    @cache
    def accepts(document: int) -> bool:
        entry = index.entries(reader.log, [document]).get(document) if doc_filter(document) else None
        return entry is not None and entry_filter(entry)

    return accepts


class _HitVerifier:
    """Checks in the log that a document is the current version of its key. Each key is read once."""

    def __init__(self, reader: EntryReader, index: InvertedIndex, filters: Filters, live_in_threads: LiveDocs) -> None:
        self._log, self._index, self._live_in_threads = reader.log, index, live_in_threads
        self._resolve = reader.resolver(filters.valid_at)
        self._current: dict[tuple[str, str], Entry | None] = {}
        accepts = filters.compile(index, reader)
        # With `valid_at` every version is a candidate, and one that was not valid then must not boost its neighbours.
        self.doc_filter: DocFilter = (
            (lambda document: accepts(document) and self.entries([document]) != [None]) if filters.valid_at else accepts
        )

    def entries(self, documents: list[int]) -> list[Entry | None]:
        """Return each document's entry, or None if it is not the current version."""
        index, live = self._index, self._live_in_threads
        of_keys = [each for each in documents if not index.is_in_thread(each)]
        in_threads = (each for each in documents if index.is_in_thread(each) and each < live.size)
        found = dict(zip(of_keys, self._current_versions(of_keys), strict=True))
        found |= index.entries(self._log, (each for each in in_threads if live.mask is None or live.mask[each]))
        return list(map(found.get, documents))

    def _current_versions(self, documents: list[int]) -> list[Entry | None]:
        index, current = self._index, self._current
        names = [(index.facet(document).namespace, index.keys[document]) for document in documents]
        if unknown := [name for name in names if name not in current]:
            current.update(self._log.read(lambda txn: {name: self._resolve(txn.key(*name)) for name in unknown}))
        pairs = zip(map(current.__getitem__, names), documents, strict=True)
        return [entry if entry and entry.seq == index.seqs[document] else None for entry, document in pairs]

"""What a query asks beyond BM25: which documents hold its identifiers, its phrases, or all its words."""

import heapq
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice

from eventstore.log.view import LogView
from eventstore.projections.search.analysis import Analyser
from eventstore.projections.search.bm25 import ScoredDoc
from eventstore.projections.search.entry_text import indexed_parts
from eventstore.projections.search.filters import DocFilter
from eventstore.projections.search.identifiers import FRAGMENT, MARK, OPEN_END, WHOLE, closeness, identifiers_in
from eventstore.projections.search.index import InvertedIndex, LiveDocs
from eventstore.projections.search.parsing import Phrase, Query, Word
from eventstore.projections.search.postings import TF_BITS

_KEPT_SCORES = 64  # The best hits keep the scores that reranking gave them.


class ExactMatches:
    """The exact matches of one query. It must be made while the index is locked, and needs no lock afterwards.

    The index has no positions. A document with all of a phrase's words is read from the log when its turn comes.
    """

    def __init__(self, log: LogView, index: InvertedIndex, live_docs: LiveDocs, query: Query, all_words: bool) -> None:
        self._log, self._index, self._live_docs = log, index, live_docs
        self._query = query
        self._levels = Counter[int]()
        self._required: set[int] | None = None
        self._phrases: list[tuple[Callable[[str], bool], set[int]]] = []
        self._phrase_counts: dict[int, int] = {}
        if query.phrases and (query.is_focused or query.is_all_quoted or all_words):
            self._phrases = list(map(self._test_and_candidates, query.phrases))
            self._analyser = Analyser(index.analyser.language)
        holders = {each: self._holders(each) for each in query.identifiers} if query.is_focused or all_words else {}
        for levels in holders.values():
            self._levels.update(levels)
        for letter in query.letters if query.is_focused else ():
            self._levels.update(dict.fromkeys(self._with_bare(letter), FRAGMENT))
        if all_words:
            having = (self._having(word) for word in query.words if not word.is_optional)
            # A camelCase name is demanded as a word, so in any letter case.
            punctuated = (set(levels) for each, levels in holders.items() if not each[1:].isalnum())
            self._required = _common(chain(having, punctuated, (each for _, each in self._phrases)))

    def narrowed(self, doc_filter: DocFilter) -> DocFilter:
        """Return a filter that also drops the documents without what the query demands."""
        if (required := self._required) is not None:
            wanted = len(self._phrases)
            return lambda each: each in required and doc_filter(each) and self._phrases_in(each) == wanted
        if self._query.is_all_quoted:
            return lambda each: doc_filter(each) and self._phrases_in(each) > 0
        return doc_filter

    def first(
        self, ranked: Iterator[ScoredDoc], score_of: Callable[[int], float], doc_filter: DocFilter
    ) -> Iterator[ScoredDoc]:
        """Move the holders of identifiers and phrases to the front. Each level of closeness adds the best score."""
        possible = self._levels.copy()
        for _, candidates in self._phrases:
            possible.update(dict.fromkeys(candidates, WHOLE))
        if not possible:
            yield from ranked
            return
        head = list(islice(ranked, _KEPT_SCORES))
        best, scores = head[0][0] if head else 1.0, {document: score for score, document in head}
        waiting = [(-level, -min(best, scores.get(each) or score_of(each)), -each) for each, level in possible.items()]
        heapq.heapify(waiting)
        moved = set()
        while waiting:
            negated = heapq.heappop(waiting)
            assumed, score, document = -negated[0], -negated[1], -negated[2]
            level = self._levels[document] + WHOLE * self._phrases_in(document) if doc_filter(document) else 0
            if level == assumed:
                moved.add(document)
                yield score + level * best, document
            elif level:
                heapq.heappush(waiting, (-level, -score, -document))
        yield from (scored for scored in chain(head, ranked) if scored[1] not in moved)

    def _holders(self, identifier: str) -> dict[int, int]:
        """Return the documents that hold an identifier, each with how closely."""
        terms = {identifier, *self._index.vocabulary.containing(identifier[1:].removesuffix(OPEN_END))}
        levels: dict[int, int] = {}
        if identifier.endswith(OPEN_END) and not identifier[-2].isalnum():  # A text may have it as typed: java.util.*
            as_typed = identifiers_in(identifier) or self._index.analyser.sequence(identifier).split()
            levels = dict.fromkeys(self._with_any(as_typed), FRAGMENT)
        for level, term in sorted((closeness(identifier, term), term) for term in terms):
            if level:
                levels |= dict.fromkeys(self._with_any([term]), level)
        return levels

    def _with_bare(self, letter: str) -> set[int]:
        """Return the documents that have a letter outside names such as C++ and C#, if any has such a name."""
        names = (term for sign in "+#" for term in self._index.vocabulary.containing(MARK + letter + sign))
        in_names = self._frequencies(names)
        return set(self._frequencies([letter]) - in_names) if in_names else set()

    def _frequencies(self, terms: Iterable[str]) -> Counter[int]:
        counts = Counter[int]()
        for term in terms:
            for postings in self._index.postings_of(term, self._live_docs):
                counts.update({document: packed % (1 << TF_BITS) for document, packed in postings.items()})
        return counts

    def _test_and_candidates(self, phrase: Phrase) -> tuple[Callable[[str], bool], set[int]]:
        """Return a function that says whether a sequence has a phrase, and the documents that have all its words."""
        with_words = (self._with_any([term]) for term in set(phrase.sequence.split()))
        having = chain(with_words, (set(self._holders(each)) for each in phrase.identifiers))
        if phrase.last is None:
            return lambda sequence: phrase.sequence in sequence, _common(having)
        endings = self._index.related_terms(phrase.last, self._live_docs)
        candidates = _common(chain(having, [self._with_any(endings)]))
        return lambda sequence: not endings.isdisjoint(_terms_after(phrase.sequence, sequence)), candidates

    def _having(self, word: Word) -> set[int]:
        return self._with_any([*word.terms, *self._index.related_terms(word.rule, self._live_docs)])

    def _with_any(self, terms: Iterable[str]) -> set[int]:
        return {
            each for term in terms for postings in self._index.postings_of(term, self._live_docs) for each in postings
        }

    def _phrases_in(self, document: int) -> int:
        """Return how many of the phrases a document holds."""
        if document not in self._phrase_counts:
            possible = [is_in for is_in, candidates in self._phrases if document in candidates]
            entry = self._index.entries(self._log, [document]).get(document) if possible else None
            own = "\n".join(map(self._analyser.sequence, indexed_parts(entry))) if entry else ""
            self._phrase_counts[document] = sum(is_in(own) for is_in in possible)
        return self._phrase_counts[document]


def _terms_after(start: str, sequence: str) -> Iterator[str]:
    """Yield the term after each place where a sequence has `start`. A pattern would stay in the cache of `re`."""
    found = -1
    while (found := sequence.find(start, found + 1)) >= 0:
        after = found + len(start)
        yield sequence[after : sequence.find(" ", after)]


def _common(sets: Iterator[set[int]]) -> set[int]:
    """Return the intersection, and stop as soon as it is empty."""
    common = next(sets, set())
    while common and (other := next(sets, None)) is not None:
        common = common & other
    return common

"""BM25 scoring. A document's score is the sum, over the query's terms, of

    idf * tf * (k1 + 1) / (tf + k1 * (1 - b + b * length / mean length))
    idf = ln(1 + (N - df + 0.5) / (df + 0.5))

N, df and the mean length count only the documents that were live in the scope at the searched point, so later writes
never change a past ranking. Any change to a score needs a new `RANKER`.
"""

import heapq
import math
import unicodedata
from collections.abc import Iterator, Sequence
from itertools import chain, starmap

import msgspec
import Stemmer

from eventstore.projections.search.index import InvertedIndex, LiveDocs
from eventstore.projections.search.parsing import Word
from eventstore.projections.search.postings import TF_BITS, TermPostings

RANKER = f"eventstore 2, Snowball {Stemmer.version()}, Unicode {unicodedata.unidata_version}"

Scores = dict[int, float]  # document -> score
ScoredDoc = tuple[float, int]  # (score, document), so that the newer document wins a tie

_FIRST_SORT_SIZE = 40
_UPPER_BOUND = 1 << 32  # A fake document number that marks an upper bound on scores, and wins every tie.


class Weights(msgspec.Struct, frozen=True):
    """The ranking's parameters. docs/performance.md shows what each adds to recall.

    - `k1` and `b` are BM25's.
    - `to_later` and `to_earlier` are the shares of a seed hit's score that its next and previous messages gain, nearest
      first. `to_answer` is added to the share of the message after a question. See `rerank`.
    - `conversation`, `author` and `month` are the reranker's boosts.
    - `related` is the share that a word scores through a compound, a longer word or another spelling.
    - `meaning` is the weight of vector similarity, relative to the best BM25 score.
    """

    k1: float = 0.9
    b: float = 0.4
    to_later: tuple[float, ...] = (0.4, 0.2)
    to_earlier: tuple[float, ...] = (0.3, 0.2)
    to_answer: float = 0.4
    conversation: float = 0.75
    author: float = 0.75
    month: float = 1.0
    meaning: float = 0.75
    related: float = 0.5


WEIGHTS = Weights()


class _TfWeights(dict[int, float]):
    """BM25's term frequency factor for each packed (length, tf). It is memoised, since few distinct values occur."""

    def __init__(self, weights: Weights, live_docs: LiveDocs) -> None:
        self._k1 = weights.k1
        self._base = weights.k1 * (1 - weights.b)
        self._slope = weights.k1 * weights.b * live_docs.count / max(1, live_docs.length)

    def __missing__(self, packed: int) -> float:
        length, tf = divmod(packed, 1 << TF_BITS)
        weight = self[packed] = tf * (self._k1 + 1) / (tf + self._base + self._slope * length)
        return weight


class KeywordMatches:
    """The BM25 scores of the documents that contain any query term. `terms` has each term's IDF and postings.

    Most documents match only one term, and score too low to matter. They are scored lazily, once the ranking gets down
    to that term's upper bound, as in MaxScore. Until then, no Python code runs for them.
    """

    def __init__(self, terms: list[tuple[float, TermPostings]], tf_weights: _TfWeights) -> None:
        self._terms, self._tf_weights = [term for term in terms if term[1]], tf_weights
        self._scores: Scores = dict.fromkeys(_multi_term_documents([postings for _, postings in self._terms]), 0.0)
        for idf, postings in self._terms:
            for document in self._scores.keys() & postings.keys():
                self._scores[document] += idf * tf_weights[postings[document]]

    def __bool__(self) -> bool:
        return bool(self._terms or self._scores)

    def score(self, document: int) -> float:
        if document in self._scores:
            return self._scores[document]
        for idf, postings in self._terms:
            if document in postings:
                return idf * self._tf_weights[postings[document]]
        return 0.0

    def add(self, document: int, score: float) -> None:
        self._scores[document] = self.score(document) + score

    def ranked(self) -> Iterator[ScoredDoc]:
        """Yield all matches, best first."""
        merged = heapq.merge(best_first(self._scores), *starmap(self._single_term_matches, self._terms), reverse=True)
        return (scored for scored in merged if scored[1] != _UPPER_BOUND)

    def _single_term_matches(self, idf: float, postings: TermPostings) -> Iterator[ScoredDoc]:
        """Yield the term's upper bound, then the documents that match only this term: best first, then newest."""
        term_scores = {packed: idf * self._tf_weights[packed] for packed in set(postings.values())}
        yield max(term_scores.values()), _UPPER_BOUND
        scores = dict(zip(postings, map(term_scores.__getitem__, postings.values()), strict=True))
        for document in reversed(sorted(scores, key=scores.__getitem__)):  # noqa: C413 (ties must be reversed too)
            if document not in self._scores:
                yield scores[document], document


def match(
    index: InvertedIndex, live_docs: LiveDocs, words: list[Word], weights: Weights
) -> tuple[KeywordMatches, KeywordMatches]:
    """Return the matches among keyed entries, and those among messages. Both use the same IDF."""
    keyed, messages, tf_weights = [], [], _TfWeights(weights, live_docs)

    def add(postings: Sequence[TermPostings], df: int, share: float) -> None:
        idf = share * math.log(1 + (live_docs.count - df + 0.5) / (df + 0.5))
        keyed.append((idf, postings[0]))
        messages.append((idf, postings[1]))

    found = {
        term: index.postings_of(term, live_docs) for term in dict.fromkeys(t for word in words for t in word.terms)
    }
    for postings in found.values():
        add(postings, len(postings[0]) + len(postings[1]), 1.0)
    for word in words:
        if word.rule and (terms := index.related_terms(word.rule, live_docs).difference(word.terms)):
            own = {document for term in word.terms for postings in found[term] for document in postings}
            by_kind = zip(*(index.postings_of(term, live_docs) for term in terms), strict=True)
            related = [_merged(each, own) for each in by_kind]
            add(related, len(own) + sum(map(len, related)), weights.related)
    return KeywordMatches(keyed, tf_weights), KeywordMatches(messages, tf_weights)


def _merged(terms: Sequence[TermPostings], left_out: set[int]) -> TermPostings:
    """Return several terms' postings as those of one, oldest first. A document counts with its highest frequency."""
    merged = dict(sorted(chain.from_iterable(postings.items() for postings in terms)))
    for document in left_out & merged.keys():
        del merged[document]
    return merged


def add_similarity(
    index: InvertedIndex, keyed: KeywordMatches, messages: KeywordMatches, similarities: Scores, weights: Weights
) -> None:
    """Add each document's vector similarity to its score, scaled by the best BM25 score.

    Rank fusion would lower recall.
    """
    best = max(next(matches.ranked(), (0.0, 0))[0] for matches in (keyed, messages)) or 1.0
    for document, similarity in similarities.items():
        matches = messages if index.facet(document).kind == "message" else keyed
        matches.add(document, weights.meaning * best * similarity)


def best_first(scores: Scores) -> Iterator[ScoredDoc]:
    """Yield documents by descending score. The tail is sorted only if the caller reads that far."""
    threshold = heapq.nlargest(_FIRST_SORT_SIZE, scores.values())[-1] if len(scores) > 4 * _FIRST_SORT_SIZE else 0.0
    yield from sorted([(score, document) for document, score in scores.items() if score >= threshold], reverse=True)
    yield from sorted([(score, document) for document, score in scores.items() if score < threshold], reverse=True)


def _multi_term_documents(terms: list[TermPostings]) -> set[int]:
    """Return the documents that match more than one term, without copying the longest postings list."""
    *others, longest = sorted(terms, key=len) or [{}]
    seen: set[int] = set()
    several: set[int] = set()
    for postings in others:
        several |= seen.intersection(postings)
        seen.update(postings)
    return several | (longest.keys() & seen)

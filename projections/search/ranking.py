"""Scores, from nothing but what stood in the scope at the point. A change to any result here is a new RANKER.

An entry's keyword score is BM25: over the query's terms, the sum of

    ln(1 + (entries - having + 0.5) / (having + 0.5)) * count * (k1 + 1) / (count + k1 * (1 - b + b * length / mean))
"""

import heapq
import math
import unicodedata
from collections.abc import Iterator
from itertools import starmap

import msgspec
import Stemmer

from eventstore.projections.search.index import COUNT_BITS, Codes, Index, Standing, codes_of

RANKER = f"eventstore 1, Snowball {Stemmer.version()}, Unicode {unicodedata.unidata_version}"

Scores = dict[int, float]  # by document
Scored = tuple[float, int]  # Among equal scores, the newer document is the greater.

_LIKELY_ENOUGH = 40
_BOUND = 1 << 32  # stands in a document's place, and ranks before any


class Weights(msgspec.Struct, frozen=True):
    """docs/performance.md has what each one adds to recall. `talk` says how those for messages are used."""

    k1: float = 0.9
    b: float = 0.4
    to_later: tuple[float, ...] = (0.4, 0.2)
    to_earlier: tuple[float, ...] = (0.3, 0.2)
    to_answer: float = 0.4
    conversation: float = 0.75
    author: float = 0.75
    month: float = 1.0
    meaning: float = 0.75


WEIGHTS = Weights()


class _Saturation(dict[int, float]):
    """What a posting's code is worth. There are few different ones."""

    def __init__(self, weights: Weights, standing: Standing) -> None:
        self._k1 = weights.k1
        self._base = weights.k1 * (1 - weights.b)
        self._slope = weights.k1 * weights.b * standing.count / max(1, standing.length)

    def __missing__(self, code: int) -> float:
        length, count = divmod(code, 1 << COUNT_BITS)
        worth = self[code] = count * (self._k1 + 1) / (count + self._base + self._slope * length)
        return worth


class Matches:
    """The documents that have any of a query's terms, each term with its rarity and its documents' codes.

    Most have only one, and too low a score to matter. So those are scored only once the ranking gets down to the best
    that their term can give, and until then they cost no line of Python.
    """

    def __init__(self, terms: list[tuple[float, Codes]], saturation: _Saturation) -> None:
        self._terms, self._saturation = [term for term in terms if term[1]], saturation
        self._scores: Scores = dict.fromkeys(_in_several([codes for _, codes in self._terms]), 0.0)
        for rarity, codes in self._terms:
            for document in self._scores.keys() & codes.keys():
                self._scores[document] += rarity * saturation[codes[document]]

    def __bool__(self) -> bool:
        return bool(self._terms or self._scores)

    def score(self, document: int) -> float:
        if document in self._scores:
            return self._scores[document]
        for rarity, codes in self._terms:
            if document in codes:
                return rarity * self._saturation[codes[document]]
        return 0.0

    def add(self, document: int, score: float) -> None:
        self._scores[document] = self.score(document) + score

    def ranked(self) -> Iterator[Scored]:
        tiers = heapq.merge(best_first(self._scores), *starmap(self._with_only, self._terms), reverse=True)
        return (scored for scored in tiers if scored[1] != _BOUND)

    def _with_only(self, rarity: float, codes: Codes) -> Iterator[Scored]:
        """Yield a bound, and then the documents that have only this term: by their code's worth, and newest first."""
        worths = {code: rarity * self._saturation[code] for code in set(codes.values())}
        yield max(worths.values()), _BOUND
        scores = dict(zip(codes, map(worths.__getitem__, codes.values()), strict=True))
        for document in reversed(sorted(scores, key=scores.__getitem__)):  # noqa: C413 (it turns the ties round too)
            if document not in self._scores:
                yield scores[document], document


def match(index: Index, standing: Standing, terms: list[str], weights: Weights) -> tuple[Matches, Matches]:
    """Return the matches among the notes, which are all entries but messages, and those among the messages."""
    notes, messages, saturation = [], [], _Saturation(weights, standing)
    for term in terms:
        noted, said = codes_of(index.notes, term, standing), codes_of(index.messages, term, standing)
        having = len(noted) + len(said)
        rarity = math.log(1 + (standing.count - having + 0.5) / (having + 0.5))
        notes.append((rarity, noted))
        messages.append((rarity, said))
    return Matches(notes, saturation), Matches(messages, saturation)


def add_meaning(index: Index, notes: Matches, messages: Matches, closeness: Scores, weights: Weights) -> None:
    """The closest in meaning gains a share of the best keyword score. Fusing the two by rank lowers recall."""
    best = max(next(matches.ranked(), (0.0, 0))[0] for matches in (notes, messages)) or 1.0
    for document, share in closeness.items():
        matches = messages if index.facet(document).kind == "message" else notes
        matches.add(document, weights.meaning * best * share)


def best_first(scores: Scores) -> Iterator[Scored]:
    """Sort all only if the first few turn out not to be enough."""
    least = heapq.nlargest(_LIKELY_ENOUGH, scores.values())[-1] if len(scores) > 4 * _LIKELY_ENOUGH else 0.0
    yield from sorted([(score, document) for document, score in scores.items() if score >= least], reverse=True)
    yield from sorted([(score, document) for document, score in scores.items() if score < least], reverse=True)


def _in_several(terms: list[Codes]) -> set[int]:
    *others, commonest = sorted(terms, key=len) or [{}]
    seen: set[int] = set()
    several: set[int] = set()
    for codes in others:
        several |= seen.intersection(codes)
        seen.update(codes)
    return several | (commonest.keys() & seen)

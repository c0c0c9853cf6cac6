"""Ranking messages as parts of a talk, in which the words of a question often stand in another message than its answer.

The best messages lend a share of their scores to their neighbours, and more to the one after a question. All these then
gain a share of their conversation's best score, and are raised if the query names their author or their month.
That only orders messages among themselves. They then take, in that order, the scores that messages had before, so a
fact keeps its rank however much is said around it.
"""

import heapq
import re
from collections.abc import Iterator, Sequence
from itertools import islice, tee

from eventstore.projections.search.filters import Admits
from eventstore.projections.search.index import NOBODY, Index, Standing, Thread
from eventstore.projections.search.ranking import Matches, Scored, Scores, Weights, best_first
from eventstore.projections.search.words import words_of
from eventstore.times import from_us

_LENDERS = 32
_SHARE_OF_THE_LAST = 0.5  # for the neighbours that are left when those scores run out
_FARTHEST_LINK = 16  # A neighbour may stand beyond messages that were deleted, but not beyond thousands.
_MONTHS = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {name: number for number, name in enumerate(_MONTHS.split(), 1)}
_MAY = re.compile(r"\b(in|of|last|this|early|mid|late|since|during|[0-9]\w*) may\b|\bmay [0-9]")
_ISO_MONTH = re.compile(r"\b[0-9]{4}-(0[1-9]|1[0-2])\b")
_YEAR = re.compile(r"\b(?:19|20)[0-9]{2}\b")


class Talk:
    def __init__(self, index: Index, standing: Standing, admits: Admits, query: str, weights: Weights) -> None:
        self._index, self._standing, self._admits, self._weights = index, standing, admits, weights
        self._query = query

    def ranked(self, matches: Matches) -> Iterator[Scored]:
        before, others = tee(scored for scored in matches.ranked() if self._admits(scored[1]))
        lenders = list(islice(others, _LENDERS))
        raised = self._raised(self._with_shares(matches, lenders), lenders)
        rest = (scored for scored in others if scored[1] not in raised)
        best, last = max(raised.values(), default=0.0), 0.0
        for score, document in heapq.merge(best_first(raised), rest, reverse=True):
            if place := next(before, None):
                last = place[0]
            yield last if place else last * _SHARE_OF_THE_LAST * score / best, document

    def _with_shares(self, matches: Matches, lenders: list[Scored]) -> Scores:
        index, weights = self._index, self._weights
        shared = {document: score for score, document in lenders}
        for score, lender in lenders:
            onward = weights.to_later
            if index.facet(lender).asks and onward:
                onward = (onward[0] + weights.to_answer, *onward[1:])
            for links, shares in (index.later, onward), (index.earlier, weights.to_earlier):
                for share, neighbour in zip(shares, self._neighbours(links, lender), strict=False):
                    if neighbour in shared:
                        shared[neighbour] += share * score
                    elif self._admits(neighbour):
                        shared[neighbour] = matches.score(neighbour) + share * score
        return shared

    def _neighbours(self, links: Sequence[int], document: int) -> Iterator[int]:
        size, mask = self._standing.size, self._standing.mask
        for _ in range(_FARTHEST_LINK):
            document = links[document]
            if not NOBODY < document < size:
                return
            if mask is None or mask[document]:
                yield document

    def _raised(self, shared: Scores, lenders: list[Scored]) -> Scores:
        index, weights = self._index, self._weights
        best: dict[Thread, float] = {}
        for score, lender in reversed(lenders):
            facet = index.facet(lender)
            best[facet.namespace, facet.conversation] = score
        words = words_of(self._query)
        named, (months, years) = set(words), _dates_in(self._query, words)
        raised = {}
        for document, score in shared.items():
            facet = index.facet(document)
            score += weights.conversation * best[facet.namespace, facet.conversation]
            if not named.isdisjoint(facet.author):
                score *= 1 + weights.author
            if months:
                sent = from_us(index.valid_from[document])
                score *= 1 + weights.month * (sent.month in months and (not years or sent.year in years))
            raised[document] = score
        return raised


def _dates_in(query: str, words: list[str]) -> tuple[set[int], set[int]]:
    """Return the months that a query names, in English or as 2026-03, and its years."""
    months = {_MONTH_NUMBERS[word] for word in words if word in _MONTH_NUMBERS}
    if _MONTH_NUMBERS["may"] in months and not _MAY.search(" ".join(words)):
        months.remove(_MONTH_NUMBERS["may"])
    return months | set(map(int, _ISO_MONTH.findall(query))), set(map(int, _YEAR.findall(query)))

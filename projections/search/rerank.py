"""Reranks messages by their conversation, since a query's words are often in a message next to the answer.

The best BM25 matches are the seed hits. Each adds a share of its score to its neighbours, and a larger share to the
message after a question. Seeds and neighbours then gain a share of their conversation's best score, and are boosted if
the query names their author or month.

Reranking changes only the order of the messages. The original scores are then handed out again in the new order, so a
keyed entry keeps its rank however many related messages there are.
"""

import heapq
import re
from collections.abc import Iterator, Sequence
from itertools import islice, tee

from eventstore.projections.search.bm25 import KeywordMatches, ScoredDoc, Scores, Weights, best_first
from eventstore.projections.search.filters import DocFilter
from eventstore.projections.search.folding import words_of
from eventstore.projections.search.index import NO_DOCUMENT, ConversationId, InvertedIndex, LiveDocs
from eventstore.util.times import from_us

_MAX_SEEDS = 32
_OVERFLOW_SHARE = 0.5  # of the last original score, for the neighbours that remain when those scores run out
_MAX_LINKS_FOLLOWED = 16  # Bounds how many deleted messages are skipped to reach a neighbour.
_MONTHS = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {name: number for number, name in enumerate(_MONTHS.split(), 1)}
_MAY = re.compile(r"\b(in|of|last|this|early|mid|late|since|during|[0-9]\w*) may\b|\bmay [0-9]")
_ISO_MONTH = re.compile(r"\b[0-9]{4}-(0[1-9]|1[0-2])\b")
_YEAR = re.compile(r"\b(?:19|20)[0-9]{2}\b")


class ConversationReranker:
    """Reranks the message matches of one query."""

    def __init__(
        self, index: InvertedIndex, live_docs: LiveDocs, doc_filter: DocFilter, query: str, weights: Weights
    ) -> None:
        self._index, self._live_docs, self._doc_filter, self._weights = index, live_docs, doc_filter, weights
        self._query = query

    def ranked(self, matches: KeywordMatches) -> Iterator[ScoredDoc]:
        """Yield the messages in their new order, each with the original score of that rank."""
        original, others = tee(scored for scored in matches.ranked() if self._doc_filter(scored[1]))
        seeds = list(islice(others, _MAX_SEEDS))
        boosted = self._boost(self._spread_scores(matches, seeds), seeds)
        rest = (scored for scored in others if scored[1] not in boosted)
        best, last = max(boosted.values(), default=0.0), 0.0
        for score, document in heapq.merge(best_first(boosted), rest, reverse=True):
            if at_same_rank := next(original, None):
                last = at_same_rank[0]
            yield last if at_same_rank else last * _OVERFLOW_SHARE * score / best, document

    def _spread_scores(self, matches: KeywordMatches, seeds: list[ScoredDoc]) -> Scores:
        """Return the scores of the seeds and their neighbours, after each seed has added its shares."""
        index, weights = self._index, self._weights
        spread = {document: score for score, document in seeds}
        for score, seed in seeds:
            forward = weights.to_later
            if index.facet(seed).is_question and forward:
                forward = (forward[0] + weights.to_answer, *forward[1:])
            for links, shares in (index.next_message, forward), (index.previous_message, weights.to_earlier):
                for share, neighbour in zip(shares, self._neighbours(links, seed), strict=False):
                    if neighbour in spread:
                        spread[neighbour] += share * score
                    elif self._doc_filter(neighbour):
                        spread[neighbour] = matches.score(neighbour) + share * score
        return spread

    def _neighbours(self, links: Sequence[int], document: int) -> Iterator[int]:
        """Yield the live messages along `links`, nearest first."""
        size, mask = self._live_docs.size, self._live_docs.mask
        for _ in range(_MAX_LINKS_FOLLOWED):
            document = links[document]
            if not NO_DOCUMENT < document < size:
                return
            if mask is None or mask[document]:
                yield document

    def _boost(self, spread: Scores, seeds: list[ScoredDoc]) -> Scores:
        """Apply the boosts for conversation, author and month."""
        index, weights = self._index, self._weights
        best: dict[ConversationId, float] = {}
        for score, seed in reversed(seeds):
            facet = index.facet(seed)
            best[facet.namespace, facet.conversation] = score
        words = words_of(self._query)
        query_words, (months, years) = set(words), _dates_in(self._query, words)
        boosted = {}
        for document, score in spread.items():
            facet = index.facet(document)
            score += weights.conversation * best[facet.namespace, facet.conversation]
            if not query_words.isdisjoint(facet.author):
                score *= 1 + weights.author
            if months:
                sent = from_us(index.valid_from[document])
                score *= 1 + weights.month * (sent.month in months and (not years or sent.year in years))
            boosted[document] = score
        return boosted


def _dates_in(query: str, words: list[str]) -> tuple[set[int], set[int]]:
    """Return the months that a query names, in English or as 2026-03, and its years."""
    months = {_MONTH_NUMBERS[word] for word in words if word in _MONTH_NUMBERS}
    if _MONTH_NUMBERS["may"] in months and not _MAY.search(" ".join(words)):
        months.remove(_MONTH_NUMBERS["may"])
    return months | set(map(int, _ISO_MONTH.findall(query))), set(map(int, _YEAR.findall(query)))

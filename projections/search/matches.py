"""Finding where in a text the words of a query stand, so that a hit which is cut can keep that part."""

import re
from functools import cache

from eventstore.projections.context.cuts import Match, Matcher
from eventstore.projections.search.analysis import UNSPACED_SCRIPTS, Analyser

# A word, which `Analyser` may split further. In a script without spaces, each pair of characters counts as one.
_WORD = rf"(?=([{UNSPACED_SCRIPTS}]{{1,2}})).|[^\s!-/:-@\[-`{{-~{UNSPACED_SCRIPTS}]+"


def matcher_for(query: str, language: str) -> Matcher:
    """Return a function that lists the query's matches in a text, by the rules of keyword search."""
    analyser = Analyser(language)
    wanted = frozenset(analyser.query_terms(query))

    @cache
    def terms_in(word: str) -> list[str]:
        return [term for term in analyser.terms(word) if term in wanted]

    @cache
    def matches(text: str) -> list[Match]:
        return [(*word.span(), term) for word in re.finditer(_WORD, text) for term in terms_in(word[1] or word[0])]

    return matches

"""Finding where in a text the words of a query stand, to mark them, or to keep that part of a hit which is cut."""

import re
from functools import lru_cache

from eventstore.projections.context.cuts import Match, Matcher
from eventstore.projections.search.analysis import MAX_WORD_CHARACTERS, Analyser, bigrams
from eventstore.projections.search.folding import GERESH, UNSPACED_SCRIPTS, plain, split_words
from eventstore.projections.search.identifiers import camel_case_names
from eventstore.projections.search.parsing import Query, message_as_query, parse_query

# A word, which analysis may split further. In a script without spaces, each pair of characters counts as one.
_LETTERS = rf"[^\s!-/:-@\[-`{{-~\u00ab\u00bb\u2010-\u2027{UNSPACED_SCRIPTS}]{{1,1000}}"
_WORD = re.compile(rf"(?=([{UNSPACED_SCRIPTS}]{{1,2}})).|{_LETTERS}(?:{GERESH}{_LETTERS})?")
_MAX_CACHED_WORDS, _MAX_CACHED_TEXTS = 50_000, 1024
_MAX_LITERAL_CHARACTERS = 300


def matcher_for(query: str, language: str) -> Matcher:
    """Return a function that lists the query's matches in a text, by the rules of keyword search.

    They come in the order of their ends. An identifier or a phrase is a match beside those of its words.
    """
    analyser = Analyser(language)
    parsed = parse_query(message_as_query(query), analyser)
    wanted = {term for word in parsed.words for term in word.terms}
    rules = [(word.terms[0], word.rule) for word in parsed.words if word.rule]
    literals = _literals(parsed)

    @lru_cache(_MAX_CACHED_WORDS)
    def terms_in(token: str) -> list[str]:
        words, runs = split_words(" ".join([token, *(part for _, parts in camel_case_names(token) for part in parts)]))
        stems = [stem for word in words for stem in analyser.stems(word)]
        terms = [term for term in (*stems, *(term for run in runs for term in (*run, *bigrams(run)))) if term in wanted]
        forms = [*stems, *(plain(word[:MAX_WORD_CHARACTERS]) for word in words)] if rules else []
        return terms + [term for term, rule in rules if term not in terms and any(map(rule.accepts, forms))]

    @lru_cache(_MAX_CACHED_TEXTS)
    def matches(text: str) -> list[Match]:
        found = [(*word.span(), term) for word in _WORD.finditer(text) for term in terms_in(word[1] or word[0])]
        whole = [(*each.span(), literal) for literal in literals for each in re.finditer(literal, text)]
        return sorted(found + whole, key=lambda match: match[1]) if whole else found

    return matches


def _literals(query: Query) -> list[str]:
    """Return a pattern for each identifier and phrase."""
    texts = [*query.identifiers, *(phrase.text for phrase in query.phrases)] if query.is_focused else []
    patterns = (r"\W{1,4}".join(map(re.escape, text.split())) for text in texts if len(text) <= _MAX_LITERAL_CHARACTERS)
    return [rf"(?ai)(?:(?<![0-9a-z])|(?<=\bv)){pattern}(?![0-9a-z])" for pattern in patterns]

"""Text analysis: the terms of a word, and those of a document. `parsing` takes a query through the same steps."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import chain
from operator import add

import Stemmer

from eventstore.projections.entries.attributes import check_choice
from eventstore.projections.entries.settings import NO_LANGUAGE, languages
from eventstore.projections.search.folding import UNSPACED, normalise, plain, split_words, words_of
from eventstore.projections.search.identifiers import camel_case_names, identifier_term, identifiers_in
from eventstore.projections.search.stop_words import STOP_WORDS

MAX_WORD_CHARACTERS = 48  # Longer words are hashes or encoded data, and a prefix is enough to match them.

MAX_CACHED_TOKENS = 200_000
SLICE_CHARACTERS = 1 << 16  # A longer text is analysed in pieces.

_MAX_CACHED_CHARACTERS = 40
_SLICE_ENDS = re.compile(r".*\s", re.DOTALL), re.compile(r".*[,;\"\u3002]", re.DOTALL), re.compile(r".*\W", re.DOTALL)
# An ASCII word, or several with one mark between each two, not in camelCase, and then a sentence's punctuation.
_SIMPLE_WORD = "(?:[A-Z]?[a-z0-9]++|[A-Z0-9]++)"
_SIMPLE_TOKEN = re.compile(rf"({_SIMPLE_WORD}([-_./:@]{_SIMPLE_WORD})*+)(?:[.,!?;)\"']*+|:)")
_SIMPLE_WORDS = re.compile("[a-z0-9]+").findall


class Analyser:
    """Turns words into terms for one language. Not thread-safe."""

    def __init__(self, language: str) -> None:
        check_choice(language, languages(), "language")  # It may have been set on a machine with a newer stemmer.
        self.language = language
        self.stop_words = frozenset(words_of(STOP_WORDS.get(language, "")))
        self._stem = str if language == NO_LANGUAGE else Stemmer.Stemmer(language, 0).stemWord

    def stems(self, word: str) -> tuple[str, ...]:
        """Stem a normalised word both without and with its accents.

        The stemmer recognises some suffixes by their accents, but people often type without them.
        """
        short = word[:MAX_WORD_CHARACTERS]
        if short.isascii():
            return (short if short.isdigit() else self.ascii_stem(short),)
        bare = plain(short)
        first, second = plain(self._stem(bare)) or bare, plain(self._stem(short))
        return () if not first else (first, second) if second and second != first else (first,)

    def ascii_stem(self, word: str) -> str:
        return plain(self._stem(word)) or word

    def sequence(self, text: str) -> str:
        """Return a text's terms in their order, each between spaces. A phrase's sequence is part of its holder's."""
        pieces = [""]
        for piece in slices(text):
            words = UNSPACED.sub(lambda run: f" {' '.join(run[0])} ", normalise(piece)).split()
            stems = {word: found[0] for word in set(words) if (found := self.stems(word))}
            pieces += filter(None, [" ".join(filter(None, map(stems.get, words)))])
        return " ".join([*pieces, ""])


class TermCounter(dict[str, tuple[str, ...]]):
    """Counts the terms of documents. As a dict, it caches the terms of each token: what stands between spaces.

    It holds users' words, so it must be discarded after an erasure. It adds each word that is not its own stem to
    `spellings`, with the first document that had it.
    """

    def __init__(self, analyser: Analyser, spellings: dict[str, int]) -> None:
        self._stems, self._spellings, self._document = analyser.stems, spellings, 0
        self._ascii_stem = analyser.ascii_stem
        self._extras: dict[str, tuple[str, ...]] = {}  # by token: its identifiers, and the parts of its camelCase names
        self._uncached: list[str] = []

    def count(self, text: str, document: int) -> tuple[dict[str, int], int]:
        """Return how often a text has each term, and its length, to which identifiers and parts of names add nothing.

        Scripts without spaces are indexed as character unigrams and bigrams.
        """
        counts, total = Counter[str](), 0
        for piece in slices(text):
            terms, length = self.terms(piece.split(), document)
            counts.update(terms)
            total += length
        return counts, total

    def only_term(self, token: str) -> str | None:
        """Return the term of a token that is cached and has no other."""
        terms = self.get(token)
        return terms[0] if terms and len(terms) == 1 and token not in self._extras else None

    def terms(self, tokens: list[str], document: int) -> tuple[list[str], int]:
        """Return the terms of some of a document's tokens, and how many of those count towards its length."""
        self._document, extras = document, self._extras
        if len(self) > MAX_CACHED_TOKENS:
            self.clear()
            extras.clear()
        terms: list[str] = []
        for token in tokens:
            terms += self[token]
        length = len(terms)
        if extras:
            for token in filter(extras.__contains__, tokens):
                terms += extras[token]
        while self._uncached:
            del self[(token := self._uncached.pop())]
            extras.pop(token, None)
        return terms, length

    def __missing__(self, token: str) -> tuple[str, ...]:
        # Most tokens need no folding, or only that of their case.
        if token.islower() and token.isalpha() and token.isascii() and len(token) <= _MAX_CACHED_CHARACTERS:
            stem = self._ascii_stem(token)
            if stem != token:
                self._spellings.setdefault(token, self._document)
            return self.setdefault(token, (stem,))
        if len(token) <= _MAX_CACHED_CHARACTERS and (simple := _SIMPLE_TOKEN.fullmatch(token)):
            word = simple[1].lower()
            if simple[2] is None:
                terms = self.get(word) or self._word_terms(word)
            else:
                terms = ()
                for part in _SIMPLE_WORDS(word):
                    terms += self.get(part) or self._word_terms(part)
                self._extras[token] = (identifier_term(word),)
            self[token] = terms
            return terms
        terms = self[token] = self._analyse(token)
        return terms

    def _analyse(self, token: str) -> tuple[str, ...]:
        words, runs = split_words(token)
        if runs or len(token) > _MAX_CACHED_CHARACTERS:  # It has many terms, and will seldom come again.
            self._uncached.append(token)
        terms = [term for word in words for term in self.get(word) or self._word_terms(word)]
        for run in runs:
            terms += run
            terms += bigrams(run)
        if words:
            extras = identifiers_in(token)
            for name, parts in camel_case_names(token):
                extras += name, *chain.from_iterable(map(self._word_terms, normalise(" ".join(parts)).split()))
            if extras:
                self._extras[token] = tuple(extras)
        return tuple(terms)

    def _word_terms(self, word: str) -> tuple[str, ...]:
        stems = self._stems(word)
        if stems and word != stems[0] and (spelling := plain(word[:MAX_WORD_CHARACTERS])) != stems[0]:
            self._spellings.setdefault(spelling, self._document)
        if len(word) <= _MAX_CACHED_CHARACTERS and word.isalnum():
            self[word] = stems
        return stems


def bigrams(run: str) -> list[str]:
    return list(map(add, run, run[1:]))


def slices(text: str) -> Iterator[str]:
    """Yield a text in pieces that end between words where they can, so that no list of all its words is needed."""
    start = 0
    while (end := start + SLICE_CHARACTERS) < len(text):
        middle = end - SLICE_CHARACTERS // 2
        end = next((found.end() for each in _SLICE_ENDS if (found := each.match(text, middle, end))), end)
        yield text[start:end]
        start = end
    yield text[start:]

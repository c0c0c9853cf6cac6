"""Text analysis: tokenising, case and accent folding, stop words and stemming.

Documents and queries go through the same steps, so that their terms match.
"""

import re
import unicodedata
from collections.abc import Callable, Iterable
from itertools import pairwise

import Stemmer

from eventstore.projections.entries.attributes import check_choice
from eventstore.projections.entries.settings import NO_LANGUAGE, languages
from eventstore.projections.search.stop_words import STOP_WORDS

_MAX_WORD_CHARACTERS = 48  # Longer words are hashes or encoded data, and a prefix is enough to match them.
_MAX_CACHED_STEMS = 200_000
_HAN = "\u3005\u3007\u3400-\u9fff\uf900-\ufaff\U00020000-\U000323af"
_KANA, _HANGUL, _SOUTH_EAST_ASIAN = "\u3041-\u30ff", "\uac00-\ud7a3", "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff"
UNSPACED_SCRIPTS = _HAN + _KANA + _HANGUL + _SOUTH_EAST_ASIAN
_UNSPACED = re.compile(f"([{UNSPACED_SCRIPTS}]+)")
_IDEOGRAPH = re.compile(f"[{_HAN}]")
# Accents, and the vowel points of Hebrew and Arabic. In other scripts, marks are part of the spelling.
_OPTIONAL_MARKS = re.compile("[\u0300-\u036f\u0591-\u05bd\u05bf\u05c1\u05c2\u0640\u064b-\u065f\u0670]")
_UNDECOMPOSED = {"\u00f8": "o", "\u0142": "l", "\u0111": "d", "\u0131": "i", "\u00e6": "ae", "\u0153": "oe"}
_SHORT_I = "\u0439"  # Keeps its mark: it is a separate Cyrillic letter, which the stemmer needs for suffixes.
_INVISIBLE = re.compile("[\u00ad\u200c\u200d\u2060\ufe00-\ufe0f]")
_TWO_IDEOGRAPHS = re.compile(f"[{_HAN}]{{2}}")
_WITH_PARTICLE = re.compile(f"([{_HANGUL}])[은는이가을를에의도와과만로]")


class Analyser:
    """Turns text into terms for one language. Not thread-safe.

    It caches the words that it has stemmed, so it must be discarded after an erasure.
    """

    def __init__(self, language: str) -> None:
        check_choice(language, languages(), "language")  # It may have been set on a machine with a newer stemmer.
        self._stem = str if language == NO_LANGUAGE else Stemmer.Stemmer(language, 0).stemWord
        self._stop_words = frozenset(words_of(STOP_WORDS.get(language, "")))
        self._stems: dict[str, tuple[str, ...]] = {}

    def terms(self, text: str) -> list[str]:
        """Return a document's terms. Scripts without spaces are indexed as character unigrams and bigrams."""
        words, runs = _split(text)
        return [*self._stemmed(words), *(term for run in runs for term in (*run, *_bigrams(run)))]

    def query_terms(self, query: str) -> list[str]:
        """Return a query's distinct terms. Stop words are dropped, unless the query has nothing else."""
        words, runs = _split(query)
        content_words = [word for word in words if word.translate(_STRIP_ACCENTS) not in self._stop_words]
        terms = self._stemmed(content_words if content_words or runs else words)
        for run in runs:
            terms += [*(_bigrams(run) or [run]), *_single_character_words(run)]
        return list(dict.fromkeys(terms))

    def _stemmed(self, words: Iterable[str]) -> list[str]:
        stems = self._stems
        if len(stems) > _MAX_CACHED_STEMS:
            stems.clear()
        return [stem for word in words for stem in stems.get(word) or self._stems_of(word)]

    def _stems_of(self, word: str) -> tuple[str, ...]:
        """Stem a word both with and without its accents.

        The stemmer recognises some suffixes by their accents, but people often type without them.
        """
        short = word[:_MAX_WORD_CHARACTERS]
        both = self._stem(short.translate(_STRIP_ACCENTS)), self._stem(short).translate(_STRIP_ACCENTS)
        return self._stems.setdefault(word, tuple(dict.fromkeys(filter(None, both))))


def words_of(text: str) -> list[str]:
    """Split text into words, with case and accents folded."""
    return _normalise(text).translate(_STRIP_ACCENTS).split()


def _normalise(text: str) -> str:
    """Fold case, apply NFKC, and replace everything between words with spaces.

    Words are separated before NFKC as well as after it. Otherwise ™ would become "TM" and join the word before it.
    """
    spaced = text.translate(_SEPARATE_WORDS)
    return spaced if spaced.isascii() else unicodedata.normalize("NFKC", spaced).translate(_SEPARATE_WORDS)


def _split(text: str) -> tuple[list[str], list[str]]:
    """Return the words, and the runs of characters in scripts that do not mark where a word ends."""
    if text.isascii():
        return _normalise(text).split(), []
    parts = _UNSPACED.split(_normalise(text))
    return " ".join(parts[::2]).split(), parts[1::2]


def _single_character_words(run: str) -> list[str]:
    """Return the characters of a run that may be words by themselves.

    A run of two ideographs is usually one word. In any other run each ideograph may be a word, and so may a Hangul
    syllable that is followed by a particle.
    """
    if noun := _WITH_PARTICLE.fullmatch(run):
        return [noun[1]]
    return [] if _TWO_IDEOGRAPHS.fullmatch(run) else _IDEOGRAPH.findall(run)


def _bigrams(run: str) -> list[str]:
    return [first + second for first, second in pairwise(run)]


class _TranslationTable(dict[int, str]):
    """A table for `str.translate` that computes each character's replacement on first use."""

    def __init__(self, rule: Callable[[str], str]) -> None:
        self._rule = rule

    def __missing__(self, code: int) -> str:
        return self.setdefault(code, self._rule(chr(code)))


def _without_marks(letter: str) -> str:
    if letter == _SHORT_I:
        return letter
    bare = unicodedata.normalize("NFC", _OPTIONAL_MARKS.sub("", unicodedata.normalize("NFD", letter)))
    return _UNDECOMPOSED.get(bare, bare)


def _fold_or_separate(character: str) -> str:
    """Return a word character case-folded, a symbol such as an emoji as a separate word, and a space for the rest."""
    category = unicodedata.category(character)
    if _INVISIBLE.match(character):
        return ""
    return character.casefold() if category[0] in "LMN" else f" {character} " if category == "So" else " "


_SEPARATE_WORDS, _STRIP_ACCENTS = _TranslationTable(_fold_or_separate), _TranslationTable(_without_marks)

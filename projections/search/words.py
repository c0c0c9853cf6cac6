"""From text to the terms by which it is found. Entries and queries take the same way, so that they meet."""

import re
import unicodedata
from collections.abc import Callable, Iterable
from itertools import pairwise

import Stemmer

from eventstore.projections.memory.traits import check_choice
from eventstore.projections.search.stop_words import STOP_WORDS

NO_LANGUAGE = "none"

_LONGEST_WORD = 48  # Longer ones are hashes or encoded data, and their beginning tells them apart.
_MOST_REMEMBERED = 200_000
_HAN = "\u3005\u3007\u3400-\u9fff\uf900-\ufaff\U00020000-\U000323af"
_KANA, _HANGUL, _SOUTH_EAST_ASIAN = "\u3041-\u30ff", "\uac00-\ud7a3", "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff"
_UNSPACED = re.compile(f"([{_HAN}{_KANA}{_HANGUL}{_SOUTH_EAST_ASIAN}]+)")
_IDEOGRAPH = re.compile(f"[{_HAN}]")
# Accents, and the vowel points of Hebrew and Arabic. Other scripts spell with their marks.
_OPTIONAL_MARKS = re.compile("[\u0300-\u036f\u0591-\u05bd\u05bf\u05c1\u05c2\u0640\u064b-\u065f\u0670]")
_UNDECOMPOSED = {"\u00f8": "o", "\u0142": "l", "\u0111": "d", "\u0131": "i", "\u00e6": "ae", "\u0153": "oe"}
_SHORT_I = "\u0439"  # In Cyrillic it is a letter of its own, by which the stemmer knows endings.
_INVISIBLE = re.compile("[\u00ad\u200c\u200d\u2060\ufe00-\ufe0f]")
_TWO_IDEOGRAPHS = re.compile(f"[{_HAN}]{{2}}")
_WITH_PARTICLE = re.compile(f"([{_HANGUL}])[은는이가을를에의도와과만로]")


class _Table(dict[int, str]):
    """For `str.translate`. It works out each character when it first meets it."""

    def __init__(self, rule: Callable[[str], str]) -> None:
        self._rule = rule

    def __missing__(self, code: int) -> str:
        return self.setdefault(code, self._rule(chr(code)))


class Analyser:
    """It remembers the words that it has met, so it must go with an erasure. It is for one thread at a time."""

    def __init__(self, language: str) -> None:
        check_choice(language, languages(), "language")  # Another machine's stemmer may have known more.
        self._stem = str if language == NO_LANGUAGE else Stemmer.Stemmer(language, 0).stemWord
        self._stop_words = frozenset(words_of(STOP_WORDS.get(language, "")))
        self._stems: dict[str, tuple[str, ...]] = {}

    def terms(self, text: str) -> list[str]:
        """Return an entry's terms. Where a script has no spaces, they are each character and each pair."""
        words, runs = _split(text)
        return [*self._stemmed(words), *(term for run in runs for term in (*run, *_pairs(run)))]

    def query_terms(self, query: str) -> list[str]:
        """Return each term once, leaving out stop words unless there is nothing else."""
        words, runs = _split(query)
        telling = [word for word in words if word.translate(_BARE) not in self._stop_words]
        terms = self._stemmed(telling if telling or runs else words)
        for run in runs:
            terms += [*(_pairs(run) or [run]), *_words_of_one(run)]
        return list(dict.fromkeys(terms))

    def _stemmed(self, words: Iterable[str]) -> list[str]:
        stems = self._stems
        if len(stems) > _MOST_REMEMBERED:
            stems.clear()
        return [stem for word in words for stem in stems.get(word) or self._stems_of(word)]

    def _stems_of(self, word: str) -> tuple[str, ...]:
        """The stemmer knows some endings by their accents, and people type without them. So both stems count."""
        short = word[:_LONGEST_WORD]
        both = self._stem(short.translate(_BARE)), self._stem(short).translate(_BARE)
        return self._stems.setdefault(word, tuple(dict.fromkeys(filter(None, both))))


def languages() -> list[str]:
    return [*(name for name in Stemmer.algorithms() if not name.endswith("porter")), NO_LANGUAGE]


def words_of(text: str) -> list[str]:
    """Return the words with their case and accents folded."""
    return _spaced(text).translate(_BARE).split()


def _spaced(text: str) -> str:
    """Fold the case, and put spaces for all that is no word. It comes first too, or a ™ would join its word as "TM"."""
    spaced = text.translate(_SPACING)
    return spaced if spaced.isascii() else unicodedata.normalize("NFKC", spaced).translate(_SPACING)


def _split(text: str) -> tuple[list[str], list[str]]:
    """Return the words, and the runs of characters in scripts that do not mark where a word ends."""
    if text.isascii():
        return _spaced(text).split(), []
    parts = _UNSPACED.split(_spaced(text))
    return " ".join(parts[::2]).split(), parts[1::2]


def _words_of_one(run: str) -> list[str]:
    """Two ideographs are mostly one word. Otherwise each may be a word, as may a syllable with a particle."""
    if noun := _WITH_PARTICLE.fullmatch(run):
        return [noun[1]]
    return [] if _TWO_IDEOGRAPHS.fullmatch(run) else _IDEOGRAPH.findall(run)


def _pairs(run: str) -> list[str]:
    return [first + second for first, second in pairwise(run)]


def _without_marks(letter: str) -> str:
    if letter == _SHORT_I:
        return letter
    bare = unicodedata.normalize("NFC", _OPTIONAL_MARKS.sub("", unicodedata.normalize("NFD", letter)))
    return _UNDECOMPOSED.get(bare, bare)


def _in_a_word(character: str) -> str:
    """A symbol, such as an emoji, is a word by itself."""
    category = unicodedata.category(character)
    if _INVISIBLE.match(character):
        return ""
    return character.casefold() if category[0] in "LMN" else f" {character} " if category == "So" else " "


_SPACING, _BARE = _Table(_in_a_word), _Table(_without_marks)

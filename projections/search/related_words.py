"""Rules by which a query's word finds other words than its own inflections.

They apply to the query, so they cost nothing while indexing, and need no dictionary but the index's own words. Each
rule can list its `candidates` in a vocabulary, and say whether it `accepts` a word. All words here are folded.
"""

import re
from collections.abc import Iterable
from itertools import product
from typing import Protocol

from eventstore.projections.search.folding import ARABIC, HEBREW
from eventstore.projections.search.vocabulary import VOWEL_LETTERS, Vocabulary

_COMPOUNDING_LANGUAGES = frozenset({"german", "dutch", "danish", "norwegian", "swedish", "finnish"})
_MIN_PART = 3
# Two-letter words that often begin a compound: elbil, Eiweiß, Ölofen, isbit, bybuss.
_SHORT_WORDS = frozenset({"bi", "by", "ei", "el", "is", "ko", "ku", "ol", "so", "ui", "ur", "yo"})
_VOWEL = re.compile("[aeiouy]")
_HEBREW_WORD, _ARABIC_WORD = re.compile(f"[{HEBREW}]{{2,}}"), re.compile(f"[{ARABIC}]{{2,}}")


def _joined(*slots: str) -> frozenset[str]:
    """Return each sequence of prefixes that takes at most one from each slot."""
    return frozenset(map("".join, product(*(["", *slot.split()] for slot in slots))))


# "And", then "that" or "when", then a preposition or the article. After a preposition the article is seldom written.
_HEBREW_PREFIXES = _joined("\u05d5", "\u05e9 \u05db\u05e9", "\u05d1 \u05db \u05dc \u05de \u05d4 \u05de\u05d4")
_HEBREW_ARTICLE = "\u05d4"
# "And" or "so", then a preposition, the article or both. After li-, the article loses its alef.
_AL, _LIL = "\u0627\u0644", "\u0644\u0644"
_ARABIC_PREFIXES = _joined("\u0648 \u0641", f"\u0628 \u0643 \u0644 {_AL} \u0628{_AL} \u0643{_AL} {_LIL}")
# A hamza before a long u sits on a waw or a ya, and one at the end is often left out or put on the ya before it.
_HAMZA_SPELLINGS = (
    (re.compile("(?<=.)\u0648\u0648"), "\u064a\u0648"),
    (re.compile("(?<=.)\u064a\u0648(?=.)"), "\u0648\u0648"),
    (re.compile("(?<=.[\u0627\u064a])\u0621$"), ""),
    (re.compile("(?<=.[\u0627\u064a])$"), "\u0621"),
)


class Rule(Protocol):
    def candidates(self, vocabulary: Vocabulary) -> Iterable[str]: ...

    def accepts(self, word: str) -> bool: ...


def rule_for(word: str, stems: tuple[str, ...], language: str) -> Rule | None:
    """Return the rule for a word. Those of Hebrew and Arabic go by the script, so they need no setting."""
    if not word.isascii():
        if _HEBREW_WORD.fullmatch(word):
            return _HebrewForms(word)
        if _ARABIC_WORD.fullmatch(word):
            return _ArabicForms(word)
    if language in _COMPOUNDING_LANGUAGES and len(word) >= _MIN_PART and word.isalpha():
        return _Compounds(word, stems)
    return None


class Prefix:
    """The words that begin with a text."""

    def __init__(self, start: str) -> None:
        self._start = start

    def candidates(self, vocabulary: Vocabulary) -> Iterable[str]:
        return vocabulary.containing(self._start, at_start=True)

    def accepts(self, word: str) -> bool:
        return word.startswith(self._start)


class LongerNames:
    """The words that have a camelCase name in them."""

    def __init__(self, name: str) -> None:
        self._name = name

    def candidates(self, vocabulary: Vocabulary) -> Iterable[str]:
        return vocabulary.containing(self._name)

    def accepts(self, word: str) -> bool:
        return self._name in word


class _Compounds:
    """The words that have a word or its stem as a part, beside something that is long enough to be another."""

    def __init__(self, word: str, stems: tuple[str, ...]) -> None:
        self._parts = {part for part in (word, *stems) if len(part) >= _MIN_PART}

    def candidates(self, vocabulary: Vocabulary) -> Iterable[str]:
        shortest = (part for part in self._parts if not any(other in part for other in self._parts - {part}))
        return (word for part in shortest for word in vocabulary.containing(part))

    def accepts(self, word: str) -> bool:
        for part in self._parts:
            if word.startswith(part) and len(word) - len(part) >= _MIN_PART:
                return True
            before, _, after = word.rpartition(part)
            is_word = len(before) >= _MIN_PART or before in _SHORT_WORDS
            # Three letters occur by chance inside many words, so they count only at an end.
            is_clear = len(before) > 1 if len(part) > _MIN_PART else is_word and not after
            if is_clear and _VOWEL.search(before):
                return True
        return False


class _ArabicForms:
    """A word behind any joined prefixes, in place of its own."""

    def __init__(self, word: str) -> None:
        bases = {word}
        for prefix in filter(word.startswith, _ARABIC_PREFIXES):
            # A single letter may well belong to the word, so more of the word must remain.
            if len(word) - len(prefix) >= (2 if prefix.endswith((_AL, _LIL)) else 4):
                bases.add(word.removeprefix(prefix))
        bases |= {pattern.sub(other, base) for base in bases for pattern, other in _HAMZA_SPELLINGS}
        forms = (prefix + base for prefix in _ARABIC_PREFIXES for base in bases)
        self._forms = {form.replace(_LIL + "\u0644", _LIL) for form in forms}  # Three lams are written as two.

    def candidates(self, vocabulary: Vocabulary) -> Iterable[str]:
        return filter(vocabulary.__contains__, self._forms)

    def accepts(self, word: str) -> bool:
        return word in self._forms


class _HebrewForms:
    """A word behind any joined prefixes, in place of its own, and with more or fewer vowel letters."""

    def __init__(self, word: str) -> None:
        self._forms = {(prefix, word) for prefix in _HEBREW_PREFIXES}
        for own in filter(word.startswith, _HEBREW_PREFIXES):
            # What looks like a prefix may belong to the word, so a short rest takes no other but the article.
            base = word.removeprefix(own)
            if len(base) > 3 or (len(base) == 3 and own.endswith(_HEBREW_ARTICLE)):
                self._forms.update((prefix, base) for prefix in _HEBREW_PREFIXES)
            elif len(base) == 3:
                self._forms.update([("", base), (_HEBREW_ARTICLE, base)])
        self._last = word[-1]

    def candidates(self, vocabulary: Vocabulary) -> Iterable[str]:
        return {word for prefix, base in self._forms for word in vocabulary.with_consonants_of(prefix + base)}

    def accepts(self, word: str) -> bool:
        return word[-1:] == self._last and any(
            word.startswith(prefix) and _is_same_word(base, word[len(prefix) :]) for prefix, base in self._forms
        )


def _is_same_word(one: str, other: str) -> bool:
    """Say whether two Hebrew words are equal, or one is the other with vowel letters added inside it."""
    short, full = sorted((one, other), key=len)
    if len(short) < 3 or short[0] != full[0]:
        return short == full
    position = 0
    for letter in full:
        if letter == short[position : position + 1]:
            position += 1
        elif letter not in VOWEL_LETTERS:
            return False
    return position == len(short)

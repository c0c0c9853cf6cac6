"""Folding of case, accents and spellings, and the splitting of text into words."""

import re
import unicodedata
from collections.abc import Callable

HAN, HANGUL = "\u3005\u3007\u3400-\u9fff\uf900-\ufaff\U00020000-\U000323af", "\uac00-\ud7a3"
HEBREW, ARABIC = "\u05d0-\u05ea", "\u0621-\u064a"
_KANA, _SOUTH_EAST_ASIAN = "\u3041-\u30ff", "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff"
UNSPACED_SCRIPTS = HAN + _KANA + HANGUL + _SOUTH_EAST_ASIAN
UNSPACED = re.compile(f"([{UNSPACED_SCRIPTS}]+)")
# A geresh or gershayim inside a Hebrew word. Most people type them as quotation marks.
GERESH = f"(?<=[\u05b0-\u05bc{HEBREW}])['\"\u05f3\u05f4\u2019\u201d]{{1,2}}(?=[\u05b0-\u05bc{HEBREW}])"

_GERESH, _HEBREW_LETTER = re.compile(GERESH), re.compile(f"[{HEBREW}]")
# Hebrew and Arabic join their prefixes to numbers and Latin words too.
_BEFORE_LATIN = re.compile(f"([{HEBREW}{ARABIC}][\u05b0-\u05bc\u064b-\u0652]?)(?=[a-z0-9])")
# Accents, and the vowel points of Hebrew and Arabic. In other scripts, marks are part of the spelling.
_OPTIONAL_MARKS = re.compile(
    "[\u0300-\u036f\u0591-\u05bd\u05bf\u05c1\u05c2\u05c4\u05c5\u05c7\u0610-\u061a\u0640\u064b-\u065f\u0670\u06d6-\u06ed]"
)
_PLAIN_LETTERS = {
    "\u00f8": "o",
    "\u0142": "l",
    "\u0111": "d",
    "\u0131": "i",
    "\u00e6": "ae",
    "\u0153": "oe",
    # Hebrew's final letters.
    "\u05da": "\u05db",
    "\u05dd": "\u05de",
    "\u05df": "\u05e0",
    "\u05e3": "\u05e4",
    "\u05e5": "\u05e6",
    # Arabic's alef wasla, ta marbuta and alef maqsura, and the ya and kaf of a Persian keyboard.
    "\u0671": "\u0627",
    "\u0629": "\u0647",
    "\u0649": "\u064a",
    "\u06cc": "\u064a",
    "\u06a9": "\u0643",
}
_SHORT_I = "\u0439"  # Keeps its mark: it is a separate Cyrillic letter, which the stemmer needs for suffixes.
_INVISIBLE = re.compile("[\u00ad\u200c\u200d\u2060\ufe00-\ufe0f]")
# Normalising sorts a run of marks in quadratic time, so only its first 30 are kept, which no language exceeds.
# Once words are separated, marks are all that is not \w or \s. Half-width voicing signs become marks later.
_MAX_MARKS = 30
_MANY_MARKS = re.compile(rf"[^\w\s]{{{_MAX_MARKS + 1},}}")
_MAX_CACHED_CHARACTERS = 8192  # Chinese, the largest script, has about 7,000 in common use.
_VOICING_MARKS = {"\uff9e": "\u3099", "\uff9f": "\u309a"}


class TranslationTable(dict[int, str]):
    """A table for `str.translate` that computes each character's replacement on first use. Its size is bounded."""

    def __init__(self, rule: Callable[[str], str]) -> None:
        self._rule = rule

    def __missing__(self, code: int) -> str:
        if len(self) >= _MAX_CACHED_CHARACTERS:
            self.clear()
        return self.setdefault(code, self._rule(chr(code)))


def words_of(text: str) -> list[str]:
    """Split text into words, with case and accents folded."""
    return plain(normalise(text)).split()


def plain(text: str) -> str:
    """Return normalised text without its accents, and with one form for the letters that people type alike."""
    return text if text.isascii() else text.translate(_STRIP_ACCENTS)


def normalise(text: str) -> str:
    """Fold case, apply NFKC, and replace everything between words with spaces.

    Words are separated before NFKC as well as after it. Otherwise ™ would become "TM" and join the word before it.
    """
    if not text.isascii() and _HEBREW_LETTER.search(text):
        text = _GERESH.sub("", text)
    spaced = text.translate(_SEPARATE_WORDS)
    if spaced.isascii():
        return spaced
    spaced = _BEFORE_LATIN.sub(r"\1 ", spaced)
    if len(spaced) > _MAX_MARKS:
        spaced = _MANY_MARKS.sub(lambda marks: marks[0][:_MAX_MARKS], spaced)
    composed = unicodedata.normalize("NFKC", spaced)
    return spaced if composed == spaced else composed.translate(_SEPARATE_WORDS)


def split_words(text: str) -> tuple[list[str], list[str]]:
    """Return the words, and the runs of characters in scripts that do not mark where a word ends."""
    if text.isascii():
        return normalise(text).split(), []
    parts = UNSPACED.split(normalise(text))
    return " ".join(parts[::2]).split(), parts[1::2]


def _without_marks(letter: str) -> str:
    if letter == _SHORT_I:
        return letter
    bare = unicodedata.normalize("NFC", _OPTIONAL_MARKS.sub("", unicodedata.normalize("NFD", letter)))
    return _PLAIN_LETTERS.get(bare, bare)


def _fold_or_separate(character: str) -> str:
    """Return a word character case-folded, a symbol such as an emoji as a separate word, and a space for the rest."""
    category = unicodedata.category(character)
    if _INVISIBLE.match(character):
        return ""
    if category == "Nd":
        return str(unicodedata.digit(character))
    if category[0] in "LMN":
        return _VOICING_MARKS.get(character) or character.casefold()
    return f" {character} " if category == "So" else " "


_SEPARATE_WORDS, _STRIP_ACCENTS = TranslationTable(_fold_or_separate), TranslationTable(_without_marks)

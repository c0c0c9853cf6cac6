"""Counting the tokens of a text: with the caller's counter, or by an estimate.

The estimate follows o200k_base, the tokenizer of OpenAI's models. That splits a text into words, groups of up to three
digits, runs of punctuation and runs of white space, and then splits what its vocabulary lacks. So where a token starts
depends mostly on two neighbouring characters, and the estimate adds up a cost for each such pair. A character outside
ASCII also has a cost by its script.

The costs are fitted together to give about 1.17 times the true count, since too low a count overflows a prompt.
`python -m benchmarks.tokens` measures the result.
"""

from collections.abc import Callable
from functools import cache
from itertools import product

from eventstore.errors import InvalidInputError

TokenCounter = Callable[[str], int]

# The classes of bytes. There can be 16, so that a pair of them fits into one byte.
_EDGE, _VOWEL, _COMMON, _HARD, _RARE, _X, _CAPITAL, _A, _DIGIT, _SPACE, _BREAK, _RULER, _SIGN, _WIDE = range(14)
_MEMBERS = {
    _VOWEL: b"aiou",  # Few English words end in these.
    _COMMON: b"ehlnrsty",
    _HARD: b"bcdfgmpw",  # consonants that seldom follow each other
    _RARE: b"jkqvz",
    _X: b"x",
    _CAPITAL: b"BCDEFGHIJKLMNOPQRSTUVWXYZ",
    _A: b"A",
    _DIGIT: b"0123456789",
    _SPACE: b" ",
    _BREAK: b"\t\n\r",
    _RULER: b"!#*-.=_~",
    _WIDE: bytes(range(128, 256)),  # part of a character outside ASCII
}  # Any other byte is a _SIGN, and _EDGE stands before and after the text.
_RARES, _CAPITALS = {_RARE, _X}, {_CAPITAL, _A}
_SMALL = {_VOWEL, _COMMON, _HARD} | _RARES
_LETTERS, _SIGNS, _BLANKS = _SMALL | _CAPITALS, {_RULER, _SIGN}, {_EDGE, _SPACE, _BREAK}
_VISIBLE = _LETTERS | _SIGNS | {_DIGIT, _WIDE}

# The classes of a byte, those of the next, and the tokens that the pair costs. A later row overrides an earlier one.
_PAIR_COSTS = (
    # A word takes in the space or the sign before it. Long words and those that do not look English are split further.
    (_BLANKS, _LETTERS, 0.8),
    (_SIGNS, _LETTERS, 0.48),
    (_LETTERS, _SMALL, 0.1),
    (_CAPITALS, _SMALL, 0.36),
    (_LETTERS, _RARES, 0.64),
    ({_HARD} | _RARES, {_HARD} | _RARES, 1.12),
    ({_VOWEL}, _BLANKS, 0.32),
    (_CAPITALS, _CAPITALS, 0.44),
    (_SMALL, _CAPITALS, 1.56),
    (_BLANKS, {_WIDE}, 0.46),
    # A number takes in nothing, so the space before it is a token too.
    (_VISIBLE - {_DIGIT} | {_EDGE, _BREAK}, {_DIGIT}, 1.2),
    ({_SPACE}, {_DIGIT}, 2.3),
    ({_DIGIT}, _LETTERS | _SIGNS | {_BREAK}, 1.02),
    # A run of signs is a token or a few, and takes in the line break after it.
    (_LETTERS | {_WIDE}, _SIGNS, 0.62),
    (_BLANKS, _SIGNS, 1.22),
    (_SIGNS, _SIGNS, 0.66),
    (_SIGNS, {_WIDE}, 0.96),
    (_LETTERS | {_WIDE, _SPACE}, {_BREAK}, 1.0),
    # One token holds a long run of these: padding, a ruler, masked text, or zeros in base64.
    ({_SPACE}, {_SPACE}, 0.04),
    ({_BREAK}, {_BREAK}, 0.12),
    ({_RULER}, {_RULER}, 0.04),
    ({_X}, {_X}, 0.16),
    ({_A}, {_A}, 0.16),
)
_DIGIT_GROUP_COST = 1.2  # for each group of a number after its first
_THREE_MORE_DIGITS = bytes([_DIGIT << 4 | _DIGIT]) * 3
_PADDING_COST = 0.48  # for each run of two or more spaces
_IS_TWO_SPACES = bytes(pair == _SPACE << 4 | _SPACE for pair in range(256))

# The first and the last code point of a range, and the tokens that each costs. A later row overrides an earlier one.
_SCRIPT_COSTS = (
    (0x0080, 0x07FF, 2.0),  # What the vocabulary lacks takes a token for each byte of UTF-8.
    (0x0800, 0x1FFFF, 3.0),
    (0x00A0, 0x017F, 1.24),  # Latin with accents
    (0x0370, 0x03FF, 0.4),  # Greek
    (0x0400, 0x04FF, 0.88),  # Cyrillic
    (0x0430, 0x044F, 0.25),  # the small letters of Russian
    (0x0530, 0x058F, 0.36),  # Armenian
    (0x0590, 0x05FF, 0.46),  # Hebrew
    (0x0591, 0x05C7, 1.4),  # its vowel marks
    (0x0600, 0x06FF, 0.32),  # Arabic
    (0x064B, 0x065F, 1.32),  # its vowel marks
    (0x0900, 0x097F, 0.34),  # Devanagari
    (0x0980, 0x0E7F, 0.44),  # the other scripts of India, and Thai
    (0x0A00, 0x0A7F, 0.68),  # Gurmukhi
    (0x0B00, 0x0B7F, 1.26),  # Odia
    (0x0D80, 0x0DFF, 0.64),  # Sinhala
    (0x0E80, 0x0FFF, 1.8),  # Lao and Tibetan
    (0x1000, 0x109F, 0.64),  # Myanmar
    (0x10A0, 0x10FF, 0.38),  # Georgian
    (0x1780, 0x17FF, 0.56),  # Khmer
    (0x1EA0, 0x1EFF, 0.1),  # Vietnamese
    (0x2000, 0x206F, 1.0),  # punctuation
    (0x2070, 0x27BF, 1.74),  # symbols
    (0x2500, 0x2501, 0.2),  # the horizontal lines of boxes
    (0x3000, 0x303F, 1.48),  # Chinese and Japanese punctuation
    (0x3040, 0x30FF, 0.74),  # kana
    (0x3130, 0x318F, 1.3),  # single Korean letters
    (0x4E00, 0x9FFF, 0.86),  # Chinese characters
    (0xAC00, 0xD7AF, 0.72),  # Korean syllables
    (0xFE00, 0xFFFF, 0.7),  # variation selectors and full-width punctuation
    (0xFF21, 0xFFEF, 1.8),  # full-width letters and half-width kana
    (0x1F1E6, 0x1F5FF, 1.78),  # flags and the older emoji
    (0x1F600, 0x1F64F, 1.26),  # faces
)
_LATER_PLANES_COST = 4  # from U+20000
_UNITS = 80  # to a token. The tables hold whole units, so that a cost is one byte.
_ASCII = bytes(range(128))


def estimate_tokens(text: str) -> int:
    """Estimate how many tokens o200k_base makes of a text. Time and memory are linear in its length."""
    data = text.encode(errors="surrogatepass")
    units = _pair_units(data) if text.isascii() else _pair_units(data) + _script_units(data)
    return max(-(-units // _UNITS), 1) if text else 0


def _pair_units(data: bytes) -> int:
    classes, costs = _pair_tables()
    # Shifting by a byte and a half puts each class into the upper half of the next byte.
    number = int.from_bytes(data.translate(classes), "little")
    pairs = (number << 12 | number).to_bytes(len(data) + 1, "little")
    groups, paddings = pairs.count(_THREE_MORE_DIGITS), pairs.translate(_IS_TWO_SPACES).count(b"\0\1")
    return sum(pairs.translate(costs)) + round((groups * _DIGIT_GROUP_COST + paddings * _PADDING_COST) * _UNITS)


def _script_units(data: bytes) -> int:
    wide = data.translate(None, _ASCII).decode(errors="surrogatepass")
    costs = wide.translate(_script_table()).encode("latin-1", "ignore")  # This drops what the table does not reach.
    return sum(costs) + (len(wide) - len(costs)) * _LATER_PLANES_COST * _UNITS


@cache
def _pair_tables() -> tuple[bytes, bytes]:
    """Return the class of each byte, and the cost of each pair of classes."""
    classes = {byte: kind for kind, members in _MEMBERS.items() for byte in members}
    costs = bytearray(256)
    for firsts, seconds, tokens in _PAIR_COSTS:
        for first, second in product(firsts, seconds):
            costs[first << 4 | second] = round(tokens * _UNITS)
    return bytes(classes.get(byte, _SIGN) for byte in range(256)), bytes(costs)


@cache
def _script_table() -> bytes:
    """Return the cost of each code point in Unicode's first two planes."""
    costs = bytearray(0x20000)
    for first, last, tokens in _SCRIPT_COSTS:
        costs[first : last + 1] = bytes([round(tokens * _UNITS)]) * (last + 1 - first)
    return bytes(costs)


def check_counter(count_tokens: TokenCounter | None) -> TokenCounter:
    """Return the estimate, or the caller's counter with its answers checked."""
    if count_tokens is None:
        return estimate_tokens
    if not callable(count_tokens):
        raise InvalidInputError(f"count_tokens must be a function of a text, not {count_tokens!r:.40}.")

    def count(text: str) -> int:
        tokens = count_tokens(text)
        if type(tokens) is not int or tokens < 0:
            raise InvalidInputError(f"count_tokens must return a whole number from 0, not {tokens!r:.40}.")
        return tokens

    return count

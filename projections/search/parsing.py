"""Reads a query: its words, prefixes, identifiers and quoted phrases. What is none of these is ignored."""

import re
from itertools import chain

import msgspec

from eventstore.errors import InvalidInputError
from eventstore.projections.search.analysis import MAX_WORD_CHARACTERS, Analyser, bigrams
from eventstore.projections.search.folding import GERESH, HAN, HANGUL, UNSPACED, normalise, plain, split_words, words_of
from eventstore.projections.search.identifiers import (
    camel_case_names,
    identifier_prefixes_in,
    identifiers_in,
    may_be_prose,
)
from eventstore.projections.search.related_words import LongerNames, Prefix, Rule, rule_for

MAX_QUERY_CHARACTERS = 100_000
MAX_EXPANDED = 64  # The words, the identifiers and the phrases of a query that may cost more than a look-up.
MAX_FOCUSED_TOKENS = 40  # A longer query is about more than any one identifier or phrase in it.

_MIN_INNER_NAME = 5  # A shorter name, such as iOS, occurs by chance inside other words.
_IDEOGRAPH, _TWO_IDEOGRAPHS = re.compile(f"[{HAN}]"), re.compile(f"[{HAN}]{{2}}")
_WITH_PARTICLE = re.compile(f"([{HANGUL}])[은는이가을를에의도와과만로]")
_GERESH = re.compile(GERESH)
_QUOTES = '"\u201c\u201d\u201e\u201f\u00ab\u00bb\uff02\u300c\u300d\u300e\u300f'
_QUOTE = re.compile(f"[{_QUOTES}]")
# Languages pair these marks in every order, so any two make a phrase, but for strays: 27" wide, or a " by itself.
_PHRASE = re.compile(rf'(?<![0-9A-Za-z])(?!"\s)[{_QUOTES}]([^{_QUOTES}]*+)[{_QUOTES}](?![0-9A-Za-z])')
_SINGLE_QUOTED = re.compile(r"(?<!\w)[\u2018\u201a]((?:[^\u2018\u2019\u201a]|\u2019\w)*+)[\u2018\u2019](?!\w)")
_EMPHASIS = re.compile(r"(?<![\w*])\*++[^\s*][^*\n]*+\*++")
_STARRED = re.compile(r"(?<![^\s(])([^\s*(]++)\*(?![\w*])")
_LETTER = re.compile(r"(?<![^\s(])[A-Za-z](?=[.,?!)]*+(?!\S))")
_NOT_PLAIN_TOKEN = re.compile(r"(?<!\S)(?![A-Z]?[a-z]++[.,?!]?(?!\S))\S++")


class Word(msgspec.Struct, frozen=True):
    """A word of a query. A document has it if it has one of `terms`, or a word that `rule` accepts."""

    terms: tuple[str, ...]
    rule: Rule | None = None
    is_optional: bool = False


class Phrase(msgspec.Struct, frozen=True):
    """What stood in quotes. `sequence` is as `Analyser.sequence` gives it. `last` is for the word after that."""

    text: str
    sequence: str
    identifiers: list[str]
    last: Prefix | None = None


class Query(msgspec.Struct, frozen=True):
    """A parsed query. If it `is_focused`, the holders of its identifiers and phrases rank first.

    `letters` are those that stand alone, as C does and C++ does not.
    """

    words: list[Word]
    identifiers: list[str]
    phrases: list[Phrase]
    is_focused: bool
    is_all_quoted: bool
    letters: list[str]


def check_query(query: str) -> str:
    if len(query) > MAX_QUERY_CHARACTERS:
        raise InvalidInputError(
            f"The query has {len(query):,} characters, and the limit is {MAX_QUERY_CHARACTERS:,}. Search for a part."
        )
    return query


def message_as_query(message: str) -> str:
    """Return a query for a chat message, which is never refused and demands no phrase.

    Of a very long one it has the two ends, where someone's question about a pasted text stands.
    """
    if len(message) > MAX_QUERY_CHARACTERS:
        half = MAX_QUERY_CHARACTERS // 2 - 1
        message = f"{message[:half]} {message[-half:]}"
    quoted, is_all_quoted = _phrases_in(message)
    if not is_all_quoted:
        return message
    words = re.sub("[\u2018\u2019\u201a]", "'", " ".join(quoted))  # Outside quotes, any one of them is enough.
    return f"{message} {words}" if len(message) < MAX_QUERY_CHARACTERS // 2 else words


def parse_query(text: str, analyser: Analyser) -> Query:
    tokens = text.split()
    starts = _starts_in(text)
    prefixes = {word for start in starts for word in words_of(start)[-1:]}
    unusual = dict.fromkeys(_NOT_PLAIN_TOKEN.findall(text))
    whole = [token for token in unusual if token.rpartition("*")[0].lstrip("(") not in starts]
    names = dict(name for token in whole for name in camel_case_names(token))
    found = [term for token in whole for term in identifiers_in(token)]
    found += [*names, *(term for start in starts for term in identifier_prefixes_in(start))]
    identifiers, words = [], _words_in(text, prefixes, {name[1:] for name in names}, analyser)
    for part in dict.fromkeys(normalise(" ".join(chain.from_iterable(names.values()))).split()):
        if len(part) > 1 and plain(part) not in analyser.stop_words:
            words.append(Word(analyser.stems(part), is_optional=True))
    for term in dict.fromkeys(found):
        words.append(Word((term,), is_optional=True))
        if len(tokens) == 1 or not may_be_prose(term):
            identifiers.append(term)
    quoted, is_all_quoted = _phrases_in(text)
    phrases = [phrase for each in quoted[:MAX_EXPANDED] if (phrase := _phrase(each, analyser))]
    letters = sorted({letter.lower() for letter in _LETTER.findall(text)} - analyser.stop_words)
    is_focused = len(tokens) <= MAX_FOCUSED_TOKENS
    return Query(words, identifiers[:MAX_EXPANDED], phrases, is_focused, is_all_quoted and bool(phrases), letters)


def _phrase(text: str, analyser: Analyser) -> Phrase | None:
    """Return the phrase of a quoted text, if that has words. The last may be a prefix."""
    sequence, last, tokens = analyser.sequence(text), None, text.split()
    if not sequence.strip():
        return None
    terms = identifiers_in(text)
    if text.endswith("*") and len(tokens) <= MAX_FOCUSED_TOKENS and tokens[-1][:-1] in _starts_in(text):
        terms = identifier_prefixes_in(text[:-1]) if text[-2].isalnum() else terms
        if (word := words_of(text)[-1]) and not UNSPACED.search(word):
            sequence, last = sequence[: sequence.rindex(" ", 0, -1) + 1], Prefix(word[:MAX_WORD_CHARACTERS])
    return Phrase(text, sequence, [term for term in terms if not may_be_prose(term)], last)


def _phrases_in(text: str) -> tuple[list[str], bool]:
    """Return what stands in quotes, and whether there is no word besides."""
    if not text.isascii():
        text = _SINGLE_QUOTED.sub("\u201c\\1\u201d", text)
    if not _QUOTE.search(text):
        return [], False
    parts = _PHRASE.split(_GERESH.sub("", text))
    return list(dict.fromkeys(parts[1::2])), len(parts) > 1 and not words_of(" ".join(parts[::2]))


def _starts_in(text: str) -> dict[str, None]:
    """Return the tokens that end in an asterisk, without it, unless it closes Markdown's emphasis."""
    return dict.fromkeys(_STARRED.findall(_EMPHASIS.sub(" ", text)) if "*" in text else ())


def _words_in(text: str, prefixes: set[str], names: set[str], analyser: Analyser) -> list[Word]:
    """Return a query's distinct words. Stop words are dropped, unless the query has nothing else."""
    spaced, runs = split_words(text)
    folded = {word: bare for word in spaced if (bare := plain(word))}
    content = [word for word, bare in folded.items() if bare not in analyser.stop_words or bare in prefixes]
    words: list[Word] = []
    for word in content if content or runs else folded:
        if stems := analyser.stems(word):
            bare = folded[word][:MAX_WORD_CHARACTERS]
            rule: Rule | None = None
            if len(words) < MAX_EXPANDED:
                rule = Prefix(bare) if folded[word] in prefixes else rule_for(bare, stems, analyser.language)
                rule = rule or (LongerNames(bare) if bare in names and len(bare) >= _MIN_INNER_NAME else None)
            words.append(Word(stems, rule))
    for run in dict.fromkeys(runs):
        noun = _WITH_PARTICLE.fullmatch(run)
        words += (Word((term,), is_optional=bool(noun)) for term in bigrams(run) or [run])
        # A run of two ideographs is usually one word. In any other run each ideograph may be a word, and so may a
        # Hangul syllable that is followed by a particle.
        single = [noun[1]] if noun else [] if _TWO_IDEOGRAPHS.fullmatch(run) else _IDEOGRAPH.findall(run)
        words += (Word((term,), is_optional=not noun) for term in single)
    return words

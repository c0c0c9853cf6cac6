"""Identifiers: tokens whose punctuation or capitals matter, such as 10.0.1.2, C++, /etc/hosts and getUser.

Each is a term of its own, beside the words that it is made of. One rule covers all kinds, so none has a grammar.
"""

import re
import unicodedata

from blake3 import blake3

from eventstore.projections.search.folding import UNSPACED, TranslationTable, normalise, plain

MARK = " "  # The start of an identifier's term. No word has it.
OPEN_END = "*"  # The end of a query's identifier that anything may follow.
WHOLE, PART, FRAGMENT = 3, 2, 1  # How closely a token holds an identifier: see `closeness`.

_MAX_CHARACTERS = 256  # A longer identifier is indexed as its start and a hash.
_MAX_NAME_CHARACTERS = 80  # A longer word in mixed case is encoded data.
_PUNCTUATION = "-_.:/\\@+#=?&%~$"
_JOINERS = "-_.+"
_HYPHENS = "\u2010\u2011\u2012\u2212"
_WIDE_PUNCTUATION = "".join(chr(ord(mark) + 0xFEE0) for mark in _PUNCTUATION)
_MAY_BE_PUNCTUATION = re.compile(f"[{re.escape(_PUNCTUATION)}{_WIDE_PUNCTUATION}{_HYPHENS}]")
_TOKEN = re.compile(
    r"""
    (?<!\w) __ [^\W_]++ __ (?: \. [^\W_]++ )*+ |  # __init__.py
    (?: (?<![\w.]) (?: \.{1,2}[/\\] | ~/ | [/\\]{1,2} | :: | --? | [@\#$+] )? \.? )?  # ./run, ::1, --force, .NET
    [^\W_]++ (?: (?! \.\.\. | --(?!\w*\d) ) [-_.:/\\@+\#=?&%~$]{1,4}+ [^\W_]++ )*+
    (?: \+{1,2} | \# | :: | (?<!\w{3})- (?!-) | (?<=\d)% )?  # C++, C#, fe80::, AB-, 50%
    """,
    re.VERBOSE,
)
_VERSION = re.compile(r"v\d+\.\d")
_PROSE = re.compile(r"[^\W\d_]+(?:-[^\W\d_]+)*-?|[^\W\d_](?:\.[^\W\d_])+|and/or")
_NAME = re.compile(r"[^\W_]+")
_CASE = TranslationTable(lambda character: "A" if character.isupper() else "a" if character.islower() else "0")
_NAME_PART = re.compile("A{2,}a(?!a)|A+(?!a)|A?a+|0+")  # over a name's cases: URLs, HTTP, Server, 64
_CAMEL_CASE = re.compile("a0*A|A0*Aaa")
_NUMBERED_PART = re.compile("(?:A++|A?a++)0+")  # UTF8, Base64
_TIME_FOLLOWS = re.compile(r"t\d\d")


def identifiers_in(text: str) -> list[str]:
    """Return the terms of the tokens that have punctuation in them, without the punctuation around them."""
    if not _MAY_BE_PUNCTUATION.search(text):
        return []
    return [identifier_term(token) for token in _TOKEN.findall(text.translate(_FOLD)) if not token.isalnum()]


def camel_case_names(text: str) -> list[tuple[str, list[str]]]:
    """Return the term of each camelCase name, and its parts."""
    if text == text.lower() or (text.isalpha() and text.istitle()) or not _CAMEL_CASE.search(text.translate(_CASE)):
        return []
    return [
        (MARK + name.translate(_FOLD), [name[slice(*part.span())] for part in _parts_of(cases)])
        for name in _NAME.findall(UNSPACED.sub(" ", text))
        if len(name) <= _MAX_NAME_CHARACTERS and _CAMEL_CASE.search(cases := name.translate(_CASE))
    ]


def _parts_of(cases: str) -> list[re.Match[str]]:
    return [*_NAME_PART.finditer(cases), *_NUMBERED_PART.finditer(cases)]


def identifier_prefixes_in(start: str) -> list[str]:
    """Return the terms of what stands before an asterisk, such as 10.0. or /var/log/. The last has an OPEN_END."""
    terms = identifiers_in(f"{start}0")  # The digit keeps the punctuation at the end.
    if terms and terms[-1].endswith("0"):
        terms[-1] = terms[-1][:-1] + OPEN_END
    return terms


def may_be_prose(term: str) -> bool:
    """Say whether an identifier may be an ordinary word, such as well-known, e.g. or YouTube."""
    return _PROSE.fullmatch(term.removesuffix(OPEN_END), 1) is not None


def closeness(wanted: str, term: str) -> int:
    """Return how closely one identifier's term holds another, or 0.

    10.0.1.2 is a PART of http://10.0.1.2:80, a FRAGMENT of 10.0.1.2.7, and nothing of 10.0.1.25.
    """
    if wanted == term:
        return WHOLE
    text, best, is_open = wanted[1:].removesuffix(OPEN_END), 0, wanted.endswith(OPEN_END)
    if is_open and term.startswith(MARK + text):
        return WHOLE
    start = term.find(text) if term.startswith(MARK) else -1
    while start > 0:
        before, after = term[start - 1], term[start + len(text) :]
        right = PART if is_open or _TIME_FOLLOWS.match(after) else _boundary(text[-1], after[:1] or MARK)
        best = max(best, min(_boundary(text[0], before), right))
        start = term.find(text, start + 1)
    return best


def _boundary(inside: str, outside: str) -> int:
    if not outside.isalnum():
        return FRAGMENT if outside in _JOINERS else PART
    return 0 if inside.isalnum() and inside.isdigit() == outside.isdigit() else FRAGMENT


def identifier_term(token: str) -> str:
    """Return the term of a folded token."""
    if len(token) > _MAX_CHARACTERS:
        return MARK + token[:_MAX_CHARACTERS] + blake3(token.encode()).hexdigest(8)
    return MARK + (token[1:] if token[0] == "v" and _VERSION.match(token) else token)


def _fold(character: str) -> str:
    usual = "-" if character in _HYPHENS else unicodedata.normalize("NFKC", character)
    if len(usual) == 1 and usual in _PUNCTUATION:
        return usual
    folded = plain(normalise(character))
    return folded if not folded or (folded.isalnum() and not UNSPACED.search(folded)) else " "


_FOLD = TranslationTable(_fold)

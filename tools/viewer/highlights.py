"""The words of a text that a page marks: those that changed, and those that a query found."""

import re
from bisect import bisect_left
from difflib import SequenceMatcher

from eventstore import Entry
from eventstore.tools.json_values import dump_json
from eventstore.tools.viewer.words import cut, said

Run = tuple[str, str]  # "same", "old", "new", "match" or "cut", and its text

_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"  # Thai, kana and Han: each character counts as a word
_WORDS = re.compile(rf"[^\W{_UNSPACED}]+|\s+|.", re.DOTALL)
_WORD_CHARACTER = re.compile(rf"[^\W{_UNSPACED}]")
_MOST_CHARACTERS_COMPARED = 20_000
_CONTEXT, _MOST_CHANGED = 200, 1000  # characters kept at each end of a long run
_SHORTEST_STEM = 4


def difference(before: Entry | None, after: Entry | None) -> list[Run]:
    old, new = ("" if entry is None or entry.deleted else said(entry, 2) for entry in (before, after))
    if old == new and before and after and before.value != after.value:  # such as 5 and "5"
        old, new = dump_json(before.value), dump_json(after.value)
    return compare(old, new)


def compare(old: str, new: str) -> list[Run]:
    """Long runs lose their middle, and where both texts changed at length, the one just replaces the other."""
    start = _shared(old, new)
    end = _shared(old[start:][::-1], new[start:][::-1])
    gone, come = old[start : len(old) - end], new[start : len(new) - end]
    is_long = max(len(gone), len(come)) > _MOST_CHARACTERS_COMPARED
    middle = [("old", gone), ("new", come)] if is_long else _compare_words(gone, come)
    runs = [("same", old[:start]), *middle, ("same", old[len(old) - end :])]
    return [part for kind, text in runs if text for part in _shortened(kind, text)]


def marked(text: str, query: str, most: int) -> list[Run]:
    """Mark the words that begin like those of the query, in a part of the text that has the first of them."""
    words = {word[: max(_SHORTEST_STEM, len(word) - 3)] for word in _WORDS.findall(query) if word.isalnum()}
    stems = (re.escape(word) + (r"\w*" if len(word) >= _SHORTEST_STEM else r"\b") for word in words if _is_spaced(word))
    choices = [*(rf"\b{stem}" for stem in stems), *(word for word in words if not _is_spaced(word))]
    if not choices:
        return [("same", cut(text, most))]
    pattern = re.compile(f"({'|'.join(sorted(choices))})", re.IGNORECASE)
    first = pattern.search(text)
    start = first.start() - most // 4 if first and first.end() > most else 0
    shown = cut("…" + text[start:] if start > 0 else text, most)
    return [("match" if number % 2 else "same", part) for number, part in enumerate(pattern.split(shown)) if part]


def _is_spaced(text: str) -> bool:
    return _WORD_CHARACTER.match(text) is not None


def _shared(one: str, other: str) -> int:
    """Return the length of the whole words that both begin with."""
    size = bisect_left(range(min(len(one), len(other))), True, key=lambda last: not other.startswith(one[: last + 1]))
    if _is_spaced(one[size : size + 1]) or _is_spaced(other[size : size + 1]):
        least = max(0, size - _CONTEXT)
        while size > least and _is_spaced(one[size - 1]):
            size -= 1
    return size


def _compare_words(old: str, new: str) -> list[Run]:
    before, after = _WORDS.findall(old), _WORDS.findall(new)
    runs, gone, come = [], "", ""
    for action, a, a_end, b, b_end in SequenceMatcher(str.isspace, before, after).get_opcodes():
        was, now = "".join(before[a:a_end]), "".join(after[b:b_end])
        if action == "equal" and not (was.isspace() and gone and come):  # A space does not split a replacement.
            runs += [("old", gone), ("new", come), ("same", was)]
            gone = come = ""
        else:
            gone, come = gone + was, come + now
    return [*runs, ("old", gone), ("new", come)]


def _shortened(kind: str, text: str) -> list[Run]:
    kept = _CONTEXT if kind == "same" else _MOST_CHANGED
    if len(text) <= 3 * kept:
        return [(kind, text)]
    return [(kind, text[:kept]), ("cut", f"{len(text) - 2 * kept:,} more characters"), (kind, text[-kept:])]

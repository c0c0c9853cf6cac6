"""Splits text into runs to highlight: the words that changed in a diff, and those that match a query."""

import re
from bisect import bisect_left
from difflib import SequenceMatcher

from eventstore import Entry
from eventstore.tools.present.json_values import dump_json
from eventstore.tools.viewer.text import entry_text, shorten

Run = tuple[str, str]  # "same", "old", "new", "match" or "cut", and its text

_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"  # Thai, kana and Han: each character counts as a word
_WORDS = re.compile(rf"[^\W{_UNSPACED}]+|\s+|.", re.DOTALL)
_WORD_CHARACTER = re.compile(rf"[^\W{_UNSPACED}]")
_MAX_CHARACTERS_COMPARED = 20_000
_UNCHANGED_KEPT, _CHANGED_KEPT = 200, 1000  # characters kept at each end of a long run
_MIN_STEM_LENGTH = 4


def diff_entries(before: Entry | None, after: Entry | None) -> list[Run]:
    """Return the word diff of two versions of an entry."""
    old, new = ("" if entry is None or entry.deleted else entry_text(entry, 2) for entry in (before, after))
    if old == new and before and after and before.value != after.value:  # such as 5 and "5"
        old, new = dump_json(before.value), dump_json(after.value)
    return compare(old, new)


def compare(old: str, new: str) -> list[Run]:
    """Return the word diff of two texts.

    Long runs lose their middle. A very long changed part is shown as one replacement, without comparing its words.
    """
    start = _common_prefix_length(old, new)
    end = _common_prefix_length(old[start:][::-1], new[start:][::-1])
    removed, added = old[start : len(old) - end], new[start : len(new) - end]
    is_long = max(len(removed), len(added)) > _MAX_CHARACTERS_COMPARED
    middle = [("old", removed), ("new", added)] if is_long else _compare_words(removed, added)
    runs = [("same", old[:start]), *middle, ("same", old[len(old) - end :])]
    return [part for kind, text in runs if text for part in _elide_middle(kind, text)]


def mark_matches(text: str, query: str, max_length: int) -> list[Run]:
    """Return an excerpt around the first match, marking the words that share a prefix with a query word."""
    words = {word[: max(_MIN_STEM_LENGTH, len(word) - 3)] for word in _WORDS.findall(query) if word.isalnum()}
    stems = (
        re.escape(word) + (r"\w*" if len(word) >= _MIN_STEM_LENGTH else r"\b")
        for word in words
        if _starts_spaced_word(word)
    )
    choices = [*(rf"\b{stem}" for stem in stems), *(word for word in words if not _starts_spaced_word(word))]
    if not choices:
        return [("same", shorten(text, max_length))]
    pattern = re.compile(f"({'|'.join(sorted(choices))})", re.IGNORECASE)
    first = pattern.search(text)
    start = first.start() - max_length // 4 if first and first.end() > max_length else 0
    shown = shorten("…" + text[start:] if start > 0 else text, max_length)
    return [("match" if number % 2 else "same", part) for number, part in enumerate(pattern.split(shown)) if part]


def _starts_spaced_word(text: str) -> bool:
    """Return whether the text starts with a word character of a script that puts spaces between words."""
    return _WORD_CHARACTER.match(text) is not None


def _common_prefix_length(one: str, other: str) -> int:
    """Return the length of the whole words that both texts begin with."""
    size = bisect_left(range(min(len(one), len(other))), True, key=lambda last: not other.startswith(one[: last + 1]))
    if _starts_spaced_word(one[size : size + 1]) or _starts_spaced_word(other[size : size + 1]):
        min_size = max(0, size - _UNCHANGED_KEPT)
        while size > min_size and _starts_spaced_word(one[size - 1]):
            size -= 1
    return size


def _compare_words(old: str, new: str) -> list[Run]:
    before, after = _WORDS.findall(old), _WORDS.findall(new)
    runs, removed, added = [], "", ""
    for action, a, a_end, b, b_end in SequenceMatcher(str.isspace, before, after).get_opcodes():
        was, now = "".join(before[a:a_end]), "".join(after[b:b_end])
        if action == "equal" and not (was.isspace() and removed and added):  # A space does not split a replacement.
            runs += [("old", removed), ("new", added), ("same", was)]
            removed = added = ""
        else:
            removed, added = removed + was, added + now
    return [*runs, ("old", removed), ("new", added)]


def _elide_middle(kind: str, text: str) -> list[Run]:
    kept = _UNCHANGED_KEPT if kind == "same" else _CHANGED_KEPT
    if len(text) <= 3 * kept:
        return [(kind, text)]
    return [(kind, text[:kept]), ("cut", f"{len(text) - 2 * kept:,} more characters"), (kind, text[-kept:])]

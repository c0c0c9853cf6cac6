"""Splits text into runs to highlight: the words that changed in a diff, and those that match a query."""

import re
from bisect import bisect_left
from difflib import SequenceMatcher
from itertools import groupby
from typing import Any

from eventstore import Entry
from eventstore.projections.context.cuts import Matcher, excerpt
from eventstore.tools.present.json_values import dump_json
from eventstore.tools.present.wording import count
from eventstore.tools.viewer.text import entry_text, value_text

Run = tuple[str, str]  # "same", "old", "new", "match" or "cut", and its text
Field = tuple[str, list[Run]]  # the name of a field of a dict, and its value

_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"  # Thai, kana and Han: each character counts as a word
_WORDS = re.compile(rf"[^\W{_UNSPACED}]+|\s+|.", re.DOTALL)
_WORD_CHARACTER = re.compile(rf"[^\W{_UNSPACED}]")
_MAX_CHARACTERS_COMPARED = 20_000
_UNCHANGED_KEPT, _CHANGED_KEPT = 200, 1000  # characters kept at each end of a long run
_MAX_FIELDS = 12
_MIN_CUT = 20  # Fewer characters would take less room than the mark that they were cut.


def diff_entries(before: Entry | None, after: Entry | None) -> list[Run]:
    """Return the word diff of two versions of an entry."""
    old, new = _text_to_compare(before), _text_to_compare(after)
    if old == new and before and after and before.message != after.message:
        old, new = dump_json(before.message, indent=2), dump_json(after.message, indent=2)
    if old == new and before and after and before.value != after.value:  # such as 5 and "5"
        old, new = dump_json(before.value), dump_json(after.value)
    return compare(old, new)


def diff_fields(before: Entry | None, after: Entry | None) -> list[Field] | None:
    """Return the word diff of each field, if both versions are dicts of a few fields. One may be missing."""
    old, new = (_fields_of(entry) if entry else {} for entry in (before, after))
    if old is None or new is None:
        return None
    fields = []
    for name in new | old:
        was, now = (value_text(each[name]) or '""' if name in each else "" for each in (old, new))
        if was == now and type(old[name]) is not type(new[name]):  # such as 5 and "5"
            was, now = dump_json(old[name]), dump_json(new[name])
        fields.append((name, compare(was, now)))
    return fields


def excerpt_fields(entry: Entry, matcher: Matcher | None, max_length: int) -> list[Field] | None:
    """Return an excerpt of each field, if the entry's value is a dict of a few fields."""
    if (fields := _fields_of(entry)) is None:
        return None
    each_length = max(max_length // len(fields), max_length // 3)
    return [(name, mark_matches(value_text(value) or '""', matcher, each_length)) for name, value in fields.items()]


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


def mark_matches(text: str, matcher: Matcher | None, max_length: int) -> list[Run]:
    """Return an excerpt around the best matches, and mark them. What is left out at either end is a run "cut"."""
    matches = matcher(text) if matcher else ()
    start = excerpt(text, max_length, matcher)[0] if matches and matches[-1][1] > max_length else 0
    start = min(start, len(text) - max_length)
    start = _word_start(text, start) if start > _MIN_CUT else 0
    end = _word_start(text, start + max_length) if len(text) > start + max_length + _MIN_CUT else len(text)
    marked = {position for first, last, _ in matches for position in range(max(first, start), min(last, end))}
    groups = groupby(range(start, end), marked.__contains__)
    runs = [("match" if is_match else "same", "".join(map(text.__getitem__, group))) for is_match, group in groups]
    return [*_cut(start, "earlier"), *runs, *_cut(len(text) - end, "more")]


def _text_to_compare(entry: Entry | None) -> str:
    if entry is None or entry.deleted:
        return ""
    return entry_text(entry, 2)


def _fields_of(entry: Entry) -> dict[str, Any] | None:
    is_dict = type(entry.value) is dict and entry.message is None and not entry.probe
    return entry.value if is_dict and 0 < len(entry.value) <= _MAX_FIELDS else None


def _word_start(text: str, position: int) -> int:
    """Move a position back to the start of its word, if that is near."""
    return text.rfind(" ", max(0, position - _MIN_CUT), position) + 1 or position


def _cut(characters: int, which: str) -> list[Run]:
    return [("cut", count(characters, f"{which} character"))] if characters else []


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
    return [(kind, text[:kept]), *_cut(len(text) - 2 * kept, "more"), (kind, text[-kept:])]

"""Shortening an entry that is too large for a prompt.

Choosing a cut and applying it are separate steps. A receipt records the choice, and `apply_cut` repeats it in any later
release, so `apply_cut` is part of the layout (see `layout.py`). How a cut is chosen may change freely.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import count, groupby
from typing import Any

import msgspec

from eventstore.projections.entries.text import (
    INPUT_FIELDS,
    PROSE_FIELDS,
    as_text,
    encoded_runs,
    is_encoded,
    is_media,
    without_reasoning,
)

Match = tuple[int, int, str]  # where a word of the query starts and ends in a text, and its term
Matcher = Callable[[str], Sequence[Match]]
Span = tuple[int, int, int]

# An API checks these parts against what it sent, so they stay whole even where they have no signature.
_SIGNED_TYPES = ("thinking", "redacted_thinking", "reasoning", "compaction")
_SIGNATURE_FIELD = re.compile(r"(.*_)?signature|encrypted_.*")
_IDENTIFIER_FIELD = re.compile(r"(.*_)?(id|url)|name|type|role|fingerprint")
_MAX_WHOLE_INPUT_CHARACTERS = 1000


class Cut(msgspec.Struct, frozen=True, omit_defaults=True):
    """What is kept of an entry. `seq` is the number by which the text of the cut names the entry.

    A message may first lose its reasoning, and be flattened: see `simplified`. Each span is then the position of a
    string, among all the strings of the value in their order, and the start and the end of a part of it that is kept.
    """

    seq: int
    spans: tuple[Span, ...] = ()
    drops_reasoning: bool = False
    flattens: bool = False


def choose_spans(value: Any, characters: int, matcher: Matcher | None, *, keep_ends: bool) -> tuple[Span, ...]:
    """Return the spans that leave no free text longer than `characters`.

    With `keep_ends`, a text keeps its beginning and its end beside the match: what someone asks about a pasted document
    stands before or after it.
    """
    spans: list[Span] = []
    for position, (text, is_free) in enumerate(_strings(value, "content", is_free=True)):
        if is_free and len(text) > characters:
            kept = _with_ends(text, characters, matcher) if keep_ends else [excerpt(text, characters, matcher)]
            spans += ((position, *part) for part in kept)
    return tuple(spans)


def apply_cut(value: Any, cut: Cut) -> Any:
    """Return a copy of a value with its strings shortened. Each says how much it has lost."""
    kept, positions = defaultdict(list), count()
    for position, start, end in cut.spans:
        kept[position].append((start, end))

    def shortened(item: Any, field: str) -> Any:
        if type(item) is dict:
            return {name: shortened(each, name) for name, each in item.items()}
        if type(item) is list:
            return [shortened(each, "") for each in item]
        if type(item) is not str or (parts := kept.get(next(positions))) is None:
            return item
        text = _marked(item, parts, cut.seq)
        return as_text({"cut": text}) if field == "arguments" else text  # A call's arguments must stay JSON.

    return shortened(simplified(value, cut), "")


def simplified(value: Any, cut: Cut) -> Any:
    """Return a message as it is before a cut's spans apply.

    Flattening turns many small parts into one text, which can then be cut: neighbouring text parts, structured content,
    and a call's large input.
    """
    if type(value) is not dict:
        return value
    value = without_reasoning(value) if cut.drops_reasoning else value
    return _flattened(value) if cut.flattens else value


def excerpt(text: str, characters: int, matcher: Matcher | None) -> tuple[int, int]:
    """Return the start and end of the part of a text to keep: around the best matches, or else its beginning."""
    start = _best_start(matcher(text), characters) if matcher else 0
    start = max(0, min(start, len(text) - characters))
    return _without_partial_data(text, start, min(len(text), start + characters))


def _with_ends(text: str, characters: int, matcher: Matcher | None) -> list[tuple[int, int]]:
    is_hit = bool(matcher and matcher(text))
    size = characters // (4 if is_hit else 2)
    ends = _without_partial_data(text, 0, size), _without_partial_data(text, len(text) - size, len(text))
    merged: list[tuple[int, int]] = []
    for start, end in sorted([*ends, *([excerpt(text, 2 * size, matcher)] if is_hit else [])]):
        if merged and start <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(end, merged[-1][1])
        else:
            merged.append((start, end))
    return merged


def _without_partial_data(text: str, start: int, end: int) -> tuple[int, int]:
    """Narrow a part of a text so that encoded data, such as base64, is in it whole or not at all."""
    for first, last in encoded_runs(text, end):
        start = last if first < start < last else start
        end = first if first < end < last else end
    return (start, end) if start < end else (0, 0)


def _flattened(part: dict[str, Any]) -> dict[str, Any]:
    if is_media(part) or _is_signed(part):
        return part
    changed: dict[str, Any] = {}
    for name in ("content", "output"):
        items = part.get(name)
        if type(items) is list and all(type(item) is dict and "type" in item for item in items):
            changed[name] = list(_joined(items))
        elif type(items) is list or (type(items) is dict and "type" not in items):
            changed[name] = as_text(items)
    if type(part.get("input")) is dict and len(text := as_text(part["input"])) > _MAX_WHOLE_INPUT_CHARACTERS:
        changed["input"] = {"cut": text}
    return part | changed


def _joined(parts: list[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    for kind, run in groupby(parts, lambda part: part["type"] if type(part.get("text")) is str else None):
        if kind in ("text", "input_text", "output_text"):
            yield {"type": kind, "text": "\n".join(part["text"] for part in run)}
        else:
            yield from map(_flattened, run)


def _best_start(matches: Sequence[Match], characters: int) -> int:
    """Return the start of the earliest window with the best set of terms. A term counts more if the text has it seldom.

    The matches get the middle of the window, since an answer may stand before or after the words that were asked for.
    """
    weights = {term: len(matches) // times for term, times in Counter(term for *_, term in matches).items()}
    inside: Counter[str] = Counter()
    best_start = best_score = score = oldest = 0
    for newest, (_, end, term) in enumerate(matches):
        score += 0 if inside[term] else weights[term]
        inside[term] += 1
        while oldest < newest and (end - matches[oldest][0] > characters // 2 or inside[matches[oldest][2]] > 1):
            left = matches[oldest][2]
            inside[left] -= 1
            score -= 0 if inside[left] else weights[left]
            oldest += 1
        if score > best_score:
            best_score, best_start = score, (matches[oldest][0] + end - characters) // 2
    return best_start


def _strings(value: Any, field: str, *, is_free: bool) -> Iterator[tuple[str, bool]]:
    """Yield each string of a value, and whether it is free text, which may be cut."""
    if type(value) is str:
        yield (
            value,
            is_free and (field in PROSE_FIELDS or not (_IDENTIFIER_FIELD.fullmatch(field) or is_encoded(value))),
        )
    elif type(value) is list:
        for item in value:
            yield from _strings(item, field, is_free=is_free)
    elif type(value) is dict:
        is_input = field in INPUT_FIELDS
        is_free = is_free and (is_input or not (is_media(value) or _is_signed(value)))
        for name, item in value.items():
            yield from _strings(item, field if is_input else name, is_free=is_free)


def _is_signed(part: dict[str, Any]) -> bool:
    return part.get("type") in _SIGNED_TYPES or any(
        _SIGNATURE_FIELD.fullmatch(name) and type(value) is str and " " not in value for name, value in part.items()
    )


def _marked(text: str, parts: list[tuple[int, int]], seq: int) -> str:
    marked, done = "", 0
    for start, end in parts:
        if start > done and done:
            marked += f"... (cut: entry {seq} has {start - done:,} characters here) ..."
        elif start > done:
            marked += f"(cut: entry {seq} has {start:,} earlier characters) ..."
        marked, done = marked + text[start:end], end
    return marked + (f"... (cut: entry {seq} has {len(text) - done:,} more characters)" if done < len(text) else "")

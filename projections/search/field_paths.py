"""Selects the texts of a value by paths, in the syntax of LangGraph's `index`. A put's `embed` is a list of these.

    $                   the whole value
    author.name         a field of a field
    tags[0], tags[-1]   one item of a list
    chapters[*].text    a field of each item
    *                   each field of a dict, or each item of a list
    {title,meta.topic}  several fields, which end the path

A path that leads nowhere, or to None, selects nothing.
"""

import re
from collections.abc import Iterable, Iterator
from typing import Any

WHOLE_VALUE = "$"

_STEP = re.compile(r"\[[^\]]*\]?|\{[^{}]*\}?|[^.\[{]+")
_POSITION = re.compile(r"\[\s*([+-]?[0-9]{1,18})\s*\]")


def texts_at(value: Any, paths: Iterable[str]) -> list[str]:
    """Return the text of each part that the paths select. That of a dict or a list is JSON, with sorted keys."""
    return [_text_of(part) for path in paths for part in _parts_at(value, path) if part is not None]


def _parts_at(value: Any, path: str) -> list[Any]:
    parts = [value]
    for step in () if path == WHOLE_VALUE else _STEP.findall(path):
        parts = [child for part in parts for child in _children(part, step)]
        if not parts or step.startswith("{"):
            break
    return parts


def _children(part: Any, step: str) -> Iterator[Any]:
    if type(part) is list:
        if step in ("*", "[*]"):
            yield from part
        elif (position := _POSITION.fullmatch(step)) and -len(part) <= int(position[1]) < len(part):
            yield part[int(position[1])]
    elif type(part) is dict:
        if step == "*":
            yield from part.values()
        elif step.startswith("{") and step.endswith("}"):
            yield from (
                _field_at(part, names) for path in step[1:-1].split(",") if (names := _STEP.findall(path.strip()))
            )
        elif step in part:
            yield part[step]


def _field_at(part: Any, names: list[str]) -> Any:
    """Follow a path inside braces, where each step is a field's name."""
    for name in names:
        part = part.get(name) if type(part) is dict else None
    return part


def _text_of(part: Any) -> str:
    if type(part) not in (dict, list):
        return str(part)
    import json  # A program that only gets and puts starts faster without it.

    return json.dumps(part, sort_keys=True, ensure_ascii=False, default=str)

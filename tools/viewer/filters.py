"""The text of the metadata filter box, which is the JSON of the library's `where`, or a list of conditions.

A condition is a path, an operator and a value, as in `team=red` or `source.year>=2025`. Spaces, commas or "and"
separate conditions, and all must hold. A value in quotes is text. One without quotes is text too, and also the number,
boolean, null or time that it spells, since a person cannot be expected to know which of them was stored.
"""

import re
from contextlib import suppress
from datetime import datetime
from typing import Any

from eventstore import InvalidInputError
from eventstore.tools.present.json_values import dump_json
from eventstore.tools.present.metadata import entry_filter
from eventstore.tools.textio.json_objects import parse_object
from eventstore.tools.textio.json_records import parse_json
from eventstore.util.times import from_us, start_us

MAX_CHARACTERS = 4000

_ORDERS = {">": "$gt", ">=": "$gte", "<": "$lt", "<=": "$lte"}
_WORDS = {"true": True, "false": False, "null": None, "none": None}
_QUOTED = r""""(?:[^"\\]|\\.)*+"|'[^']*+'"""
_PATH = rf"""{_QUOTED}|[^\s=!<>:,"']++"""
_SIGN = r"==|!=|>=|<=|[=<>]"
_SEPARATOR = r"(?:\s*+(?:,|&&)\s*+|\s++)(?:(?i:and)\s++)?"
_END = rf"[\s,]*+\Z|{_SEPARATOR}(?=(?:{_PATH})\s*+(?:{_SIGN}|:\s))"
_CONDITION = re.compile(rf"""({_PATH})\s*+({_SIGN}|:)\s*+({_QUOTED}|[^\s=<>,"'].*?)(?:{_END})""", re.DOTALL)
_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,19})(\.[0-9]+)?([eE][-+]?[0-9]{1,2})?")
_PLAIN = re.compile(r"\w[\w./@+-]*")


def parse_where(text: str | None) -> dict[str, Any] | None:
    """Return the filter that a text describes, or None for a blank one. It raises InvalidInputError for a bad one."""
    if not (text := (text or "").strip()):
        return None
    if len(text) > MAX_CHARACTERS:
        raise InvalidInputError(f"The filter is longer than {MAX_CHARACTERS:,} characters.")
    where = _parse_json(text) if text.startswith(("{", "[")) else _all_of(_parse_conditions(text))
    entry_filter(where)
    return where or None


def condition_text(path: str, value: Any) -> str:
    """Return the text of a filter for the entries that have this value at this path."""
    if type(value) in (dict, list, bytes):
        return dump_json({path: {"$eq": value}})
    name = path if _PLAIN.fullmatch(path) else dump_json(path)
    if isinstance(value, datetime):
        return f"{name}={value.isoformat()}"
    is_plain = type(value) is str and _PLAIN.fullmatch(value) and len(_readings(value)) == 1
    return f"{name}={value if is_plain else dump_json(value)}"


def narrowed(text: str | None, condition: str) -> str:
    """Return the text of a valid filter with one more condition, from `condition_text`."""
    if not (text := (text or "").strip(" ,")):
        return condition
    if f", {condition}, " in f", {text}, ":
        return text
    if text.startswith("{") or condition.startswith("{"):
        old, new = parse_where(text) or {}, parse_where(condition)
        parts = old["$and"] if old.keys() == {"$and"} else [old]
        return text if new in parts else dump_json({"$and": [*parts, new]})
    return f"{text}, {condition}"


def _parse_json(text: str) -> dict[str, Any]:
    try:
        return parse_object(text)
    except InvalidInputError as error:
        raise InvalidInputError(f"The filter cannot be read as JSON. {error}") from None


def _parse_conditions(text: str) -> list[dict[str, Any]]:
    conditions, position = [], 0
    while position < len(text):
        if not (match := _CONDITION.match(text, position)):
            raise InvalidInputError(
                f"{text[position:]!r:.60} is not a condition. Write a name, an operator and a value, as in "
                'team=red, year>=2025 or title="Q3 plan".'
            )
        path, sign, value = match.groups()
        position = match.end()
        if position < len(text) and re.search(r"(?i)\s(or|\|\|)\Z", value):
            raise InvalidInputError('For "or", write JSON, as in {"$or": [{"team": "red"}, {"team": "blue"}]}.')
        conditions.append(_condition(_unquoted(path), sign, _readings(value)))
    return conditions


def _condition(path: str, sign: str, readings: list[Any]) -> dict[str, Any]:
    if sign == "!=":
        return _all_of([{path: {"$ne": value}} for value in readings])
    if sign not in _ORDERS:
        return {path: {"$in": readings} if readings[1:] else readings[0]}
    if isinstance(readings[-1], datetime):
        return {"$or": [{path: {_ORDERS[sign]: value}} for value in readings]}
    return {path: {_ORDERS[sign]: readings[-1]}}  # As text, 10 would come before 9.


def _readings(value: str) -> list[Any]:
    """Return what a typed value may mean: its text, and then what else it spells."""
    if value.lower() in _WORDS:
        return [value, _WORDS[value.lower()]]
    if _NUMBER.fullmatch(value):
        return [value, int(value) if value.lstrip("-").isdigit() else float(value)]
    with suppress(InvalidInputError):
        return [value, from_us(start_us(value))]
    return [_unquoted(value)]


def _unquoted(text: str) -> str:
    if not text.startswith('"'):
        return text[1:-1] if text.startswith("'") else text
    try:
        return str(parse_json(text))
    except InvalidInputError:
        raise InvalidInputError(f"The text {text:.60} has a bad escape. Write a backslash twice.") from None


def _all_of(conditions: list[dict[str, Any]]) -> dict[str, Any]:
    return {"$and": conditions} if conditions[1:] else conditions[0]

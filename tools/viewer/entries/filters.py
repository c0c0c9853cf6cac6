"""The metadata filter: the text of its box, and the chips that add to it.

The text is the JSON of the library's `where`, or a list of conditions. A condition is a path, an operator and a value,
as in `team=red` or `source.year>=2025`. Spaces, commas or "and" separate conditions, and all must hold. A value in
quotes is text. One without quotes is text too, and also the number, boolean, null or time that it spells, since a
person cannot be expected to know which of them was stored.
"""

import re
from contextlib import suppress
from datetime import datetime
from typing import Any

import msgspec

from eventstore import Entry, InvalidInputError
from eventstore.tools.present.json_values import dump_json
from eventstore.tools.present.metadata import entry_filter, flat_fields
from eventstore.tools.textio.json_objects import parse_object
from eventstore.tools.textio.json_records import parse_json
from eventstore.util.times import from_us, start_us

_MAX_CHARACTERS = 4000
_MAX_CHIP_CHARACTERS = 500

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


class Chip(msgspec.Struct, frozen=True):
    """One field of an entry's metadata.

    `condition` is the text of a filter for it, if there is one. In a diff, `mark` may be "old" or "new".
    """

    path: str
    value: str
    condition: str | None
    mark: str | None = None


class FilterBox:
    """What was typed into the filter box: the filter `where` that it describes, or else a `problem`."""

    def __init__(self, text: str | None) -> None:
        self.text = text or ""
        self.where: dict[str, Any] | None = None
        self.problem: str | None = None
        try:
            self.where = parse_where(text)
        except InvalidInputError as error:
            self.problem = str(error)
        self.accepts = entry_filter(self.where)

    def narrowed(self, condition: str) -> str:
        """Return the box's text with a chip's condition added."""
        if self.where is None:
            return condition
        text = self.text.strip().rstrip(", ")
        if f", {condition}, " in f", {text}, ":
            return text
        if not text.startswith("{") and not condition.startswith("{"):
            return f"{text}, {condition}"
        parts, new = self.where["$and"] if self.where.keys() == {"$and"} else [self.where], parse_where(condition)
        return text if new in parts else dump_json({"$and": [*parts, new]})


def parse_where(text: str | None) -> dict[str, Any] | None:
    """Return the filter that a text describes, or None for a blank one. It raises InvalidInputError for a bad one."""
    if not (text := (text or "").strip()):
        return None
    if len(text) > _MAX_CHARACTERS:
        raise InvalidInputError(f"The filter is longer than {_MAX_CHARACTERS:,} characters.")
    where = _parse_json(text) if text.startswith(("{", "[")) else _all_of(_parse_conditions(text))
    entry_filter(where)
    return where or None


def chips_of(entry: Entry | None) -> list[Chip]:
    fields = flat_fields(entry.metadata) if entry and entry.metadata else ()
    return [Chip(path, _value_text(value), _condition_for(path, value)) for path, value in fields]


def _value_text(value: Any) -> str:
    """Return a value as it is typed, but text of several words without quotes."""
    if isinstance(value, datetime):
        return value.isoformat()
    return value if type(value) is str and value.strip() and len(_readings(value)) == 1 else dump_json(value)


def _condition_for(path: str, value: Any) -> str | None:
    """Return the text of a filter for this value at this path, unless no filter of a fit length can name them."""
    if type(value) in (dict, list, bytes) or (type(value) is float and not _NUMBER.fullmatch(repr(value))):
        text = dump_json({path: {"$eq": value}})
    else:
        is_quoted = type(value) is str and not _PLAIN.fullmatch(value)
        name = path if _PLAIN.fullmatch(path) else dump_json(path)
        text = f"{name}={dump_json(value) if is_quoted else _value_text(value)}"
    return None if path.startswith("$") or value != value or len(text) > _MAX_CHIP_CHARACTERS else text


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
        if re.search(r"(?i)\s(or|\|\|)\Z", value) and position < len(text):
            raise InvalidInputError('For "or", write JSON, as in {"$or": [{"team": "red"}, {"team": "blue"}]}.')
        readings = [_unquoted(value)] if re.fullmatch(_QUOTED, value) else _readings(value)
        conditions.append(_condition(_unquoted(path), sign, readings))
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
    with suppress(InvalidInputError, OverflowError):
        return [value, from_us(start_us(value))]
    return [value]


def _unquoted(text: str) -> str:
    if not text.startswith('"'):
        return text[1:-1] if text.startswith("'") else text
    try:
        return str(parse_json(text))
    except InvalidInputError:
        raise InvalidInputError(f"The text {text:.60} has a bad escape. Write a backslash twice.") from None


def _all_of(conditions: list[dict[str, Any]]) -> dict[str, Any]:
    return {"$and": conditions} if conditions[1:] else conditions[0]

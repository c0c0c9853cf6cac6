"""Converts an item's value to what the log can hold, as LangGraph's database stores convert it to JSON.

It takes what either `SqliteStore` or `PostgresStore` takes. What the log holds by itself is left alone, so bytes, NaN
and datetimes with a time zone come back as they went in.
"""

import dataclasses
import json
from collections.abc import Mapping
from contextlib import suppress
from datetime import date, datetime, time
from enum import Enum
from typing import Any
from uuid import UUID

from eventstore.errors import InvalidInputError
from eventstore.format.validate import MAX_NESTING
from eventstore.projections.entries.models import to_plain

_PLAIN = frozenset({str, int, float, bool, bytes, type(None)})


def converted(value: Any) -> Any:
    """Return a value in plain types. What has no conversion stays, so that the check of the result can name it."""
    return _Converter().convert(value, MAX_NESTING)


class _Converter:
    """Converts one value. A part that it holds in many places is converted once, so the time is linear."""

    def __init__(self) -> None:
        self._done: dict[int, tuple[Any, Any]] = {}  # Holding each original keeps its id from being reused.

    def convert(self, value: Any, levels_left: int) -> Any:
        if type(value) in _PLAIN:
            return value
        if id(value) not in self._done:
            if levels_left < 0:
                raise InvalidInputError(
                    f"The value is nested more than {MAX_NESTING} deep, or contains itself. Flatten it."
                )
            self._done[id(value)] = value, self._convert_new(value, levels_left - 1)
        return self._done[id(value)][1]

    def _convert_new(self, value: Any, levels_left: int) -> Any:
        if isinstance(value, Enum):
            return self.convert(value.value, levels_left)
        if isinstance(value, Mapping):
            return self._dict_of(value, levels_left)
        if isinstance(value, list | tuple):
            return [self.convert(item, levels_left) for item in value]
        if (scalar := _scalar_of(value)) is not None:
            return scalar
        with suppress(InvalidInputError):
            return to_plain(value)  # A model converts as it does in any memory, if it can.
        if dataclasses.is_dataclass(type(value)):
            fields = {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
            return self._dict_of(fields, levels_left)
        return value

    def _dict_of(self, fields: Mapping[Any, Any], levels_left: int) -> dict[Any, Any]:
        result: dict[Any, Any] = {}
        for given, item in fields.items():
            name = self.convert(given, levels_left)
            if name is None or type(name) in (int, float, bool):
                name = json.dumps(name)
            elif type(name) is not str:
                name = given
            if name in result:
                raise InvalidInputError(f"Cannot store the value: two keys of one dict both become {name!r:.60}.")
            result[name] = self.convert(item, levels_left)
        return result


def _scalar_of(value: Any) -> Any:
    """Return the plain form of a scalar, or None. It ignores how a subclass chooses to print or convert itself."""
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, int):
        return int.__int__(value)
    if isinstance(value, float):
        return float.__float__(value)
    if isinstance(value, UUID):
        return str(value)
    if isinstance(value, datetime) and value.utcoffset() is not None:
        return value if type(value) is datetime else datetime.fromisoformat(datetime.isoformat(value))
    return value.isoformat() if isinstance(value, date | time) else None

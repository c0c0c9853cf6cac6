"""Plain facts: rows or objects with a key and a value. Those that share a key are its versions."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from functools import lru_cache
from typing import Any

from eventstore.errors import InvalidInputError
from eventstore.projections.memory.traits import Traits
from eventstore.tools.csv_input import column_name
from eventstore.tools.formats import FACTS
from eventstore.tools.importers.checking import BadRecords, FieldsLeftOut, time_of, what_it_has
from eventstore.tools.importers.keyed import PLAIN, KeyedSource, Version
from eventstore.tools.scratch import Scratch
from eventstore.tools.text_input import Record
from eventstore.tools.wording import count

COLUMNS = ("key", "value")

_STARTS = ("valid_from", "timestamp", "time", "date", "updated_at", "created_at")  # The first that is filled counts.
_TRAITS = ("kind", "stratum", "grade")
_UNIX_TIME = re.compile(r"([0-9]{9,10}|[0-9]{13})(\.[0-9]+)?")  # Others may be a year, a date or a spreadsheet's day.
_TIME_OF_DAY = re.compile(r"([0-9]{1,2})(:[0-9]{2}.*)")
_YEAR_FIRST = re.compile(r"\A([0-9]{4})[/.-]([0-9]{1,2})[/.-]([0-9]{1,2})\b")  # No country puts the day second.

_column_name = lru_cache(maxsize=256)(column_name)


def looks_like(value: Any) -> bool:
    return _is_fact(value) or _field_with_facts(value) is not None


class FactsSource(KeyedSource):
    """`notes` are what its reader has to say of the file."""

    format = FACTS

    def __init__(
        self, records: Iterable[Record], bad: BadRecords, database: Scratch, notes: Sequence[str] = ()
    ) -> None:
        self._notes, self._left_out = notes, FieldsLeftOut()
        super().__init__(bad.sift(self._unwrapped(records), self._version), bad, database)

    def notes(self, outcomes: Counter[str]) -> list[str]:
        notes = [*self._notes, *super().notes(outcomes), *self._left_out.notes("columns")]
        if repeated := self.count_keys_without_order():
            notes.append(
                f"Found {count(repeated, 'key')} more than once, with no time to tell which holds. The last does."
            )
        return notes

    def _unwrapped(self, records: Iterable[Record]) -> Iterator[Record]:
        for record in records:
            if _is_fact(record.value) or (field := _field_with_facts(record.value)) is None:
                yield record
            else:
                self._left_out.add(record.value.keys() - {field})
                yield from record.items(field)

    def _version(self, record: Record) -> Version:
        if not _is_fact(record.value):
            raise InvalidInputError(f"A fact needs a 'key' and a 'value'. {what_it_has(record.value)}")
        fields = {_column_name(name): value for name, value in record.value.items()}
        if len(fields) < len(record.value):
            raise InvalidInputError(f"Two of its fields differ only in their spelling. {what_it_has(record.value)}")
        key, value = fields.pop("key"), fields.pop("value")
        fields = {name: cell for name, given in fields.items() if (cell := _trimmed(given)) not in (None, "")}
        valid_from = _take_start(fields) if fields else None
        valid_until = _time(fields.pop("valid_until", None))
        if valid_until and not valid_from:
            raise InvalidInputError("It has a valid_until, and so needs a valid_from.")
        traits = {name: _lowered(fields.pop(name)) for name in _TRAITS if name in fields}
        self._left_out.add(fields)
        key = str(key) if type(key) is int else _trimmed(key)
        return Version(key, value, valid_from, valid_until, Traits(**traits) if traits else PLAIN).checked()


def _is_fact(value: Any) -> bool:
    return type(value) is dict and set(map(_column_name, value)).issuperset(COLUMNS)


def _field_with_facts(value: Any) -> str | None:
    """Return the name of the object's one array of facts, as in {"facts": [...]}."""
    fields = value.items() if type(value) is dict else ()
    names = [name for name, items in fields if type(items) is list and any(map(_is_fact, items))]
    return names[0] if len(names) == 1 else None


def _take_start(fields: dict[str, Any]) -> datetime | None:
    if "date" in fields and (clock := _TIME_OF_DAY.fullmatch(str(fields.get("time")))):
        fields["time"] = f"{fields.pop('date')} {clock[1]:0>2}{clock[2]}"
    return _time(next((fields.pop(name) for name in _STARTS if name in fields), None))


def _time(value: Any) -> datetime | None:
    if value is None:
        return None
    text = _YEAR_FIRST.sub(lambda date: "{}-{:0>2}-{:0>2}".format(*date.groups()), str(value))
    return time_of(float(text) if _UNIX_TIME.fullmatch(text) else text)


def _trimmed(value: Any) -> Any:
    return value.strip() if type(value) is str else value


def _lowered(value: Any) -> Any:
    return value.lower() if type(value) is str else value

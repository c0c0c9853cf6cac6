"""Importing plain facts: rows or objects with a key and a value. Rows that share a key are its versions."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from functools import lru_cache
from typing import Any

from eventstore.errors import InvalidInputError
from eventstore.projections.entries.attributes import Attributes
from eventstore.tools.ingest.keyed import DEFAULT_ATTRIBUTES, KeyedSource, Version
from eventstore.tools.ingest.metadata import FIELD, metadata_from
from eventstore.tools.ingest.record_checks import BadRecords, FieldNames, describe_value, parse_time
from eventstore.tools.present.format_names import FACTS
from eventstore.tools.present.wording import count
from eventstore.tools.textio.csv_records import column_name
from eventstore.tools.textio.records import Record
from eventstore.tools.textio.temp_db import TempDb

COLUMNS = ("key", "value")

_STARTS = ("valid_from", "timestamp", "time", "date", "updated_at", "created_at")  # in order of preference
_WRITE_TIMES = ("timestamp", "updated_at", "created_at")  # These say only when the row was written.
_ATTRIBUTES = ("kind", "stratum", "grade")
_UNIX_TIME = re.compile(r"([0-9]{9,10}|[0-9]{13})(\.[0-9]+)?")  # Other numbers may be years or day counts.
_TIME_OF_DAY = re.compile(r"([0-9]{1,2})(:[0-9]{2}.*)")
_YEAR_FIRST = re.compile(r"\A([0-9]{4})[/.-]([0-9]{1,2})[/.-]([0-9]{1,2})\b")  # No country puts the day second.

_column_name = lru_cache(maxsize=256)(column_name)


def looks_like(value: Any) -> bool:
    return _is_fact(value) or _field_with_facts(value) is not None


class FactsSource(KeyedSource):
    """Imports facts from CSV or JSON records. `notes` are the CSV reader's remarks on the file."""

    format = FACTS

    def __init__(self, records: Iterable[Record], bad: BadRecords, database: TempDb, notes: Sequence[str] = ()) -> None:
        self._notes, self._left_out, self._kept = notes, FieldNames(), FieldNames()
        self._unread_metadata = 0
        super().__init__(bad.convert_or_skip(self._unwrap(records), self._version), bad, database)

    def notes(self, outcomes: Counter[str]) -> list[str]:
        notes = [*self._notes, *super().notes(outcomes), *self._left_out.notes("Left out these fields")]
        notes += self._kept.notes("Kept these columns as metadata")
        if self._unread_metadata:
            records = count(self._unread_metadata, "record")
            notes.append(f"The metadata of {records} is not a JSON object. It is kept under the name {FIELD!r}.")
        if repeated := self.count_keys_without_order():
            notes.append(
                f"Found {count(repeated, 'key')} more than once, with no time to tell which holds. The last does."
            )
        return notes

    def _unwrap(self, records: Iterable[Record]) -> Iterator[Record]:
        """Yield each record, or the items of its one array of facts."""
        for record in records:
            if _is_fact(record.value) or (field := _field_with_facts(record.value)) is None:
                yield record
            else:
                self._left_out.add(record.value.keys() - {field})
                yield from record.items(field)

    def _version(self, record: Record) -> Version:
        if not _is_fact(record.value):
            raise InvalidInputError(f"A fact needs a 'key' and a 'value'. {describe_value(record.value)}")
        fields = {_column_name(name): value for name, value in record.value.items()}
        if len(fields) < len(record.value):
            raise InvalidInputError(f"Two of its fields differ only in their spelling. {describe_value(record.value)}")
        key, value = fields.pop("key"), fields.pop("value")
        fields = {name: cell for name, given in fields.items() if (cell := _strip(given)) not in (None, "")}
        start_column, valid_from = _take_start(fields) if fields else (None, None)
        valid_until = _time(fields.pop("valid_until", None))
        if valid_until and not valid_from:
            raise InvalidInputError("It has a valid_until, and so needs a valid_from.")
        attributes = {name: _lower(fields.pop(name)) for name in _ATTRIBUTES if name in fields}
        metadata = self._metadata(record.value, fields) if fields else None
        key = str(key) if type(key) is int else _strip(key)
        undated = start_column in _WRITE_TIMES and not valid_until
        given = Attributes(**attributes) if attributes else DEFAULT_ATTRIBUTES
        return Version(key, value, valid_from, valid_until, given, undated, metadata).checked()

    def _metadata(self, row: dict[str, Any], unused: dict[str, Any]) -> dict[str, Any] | None:
        """Return the metadata that a row's unused columns give. In JSON, a field keeps its spelling."""
        spelling = {_column_name(name): name for name in row} | {FIELD: FIELD}
        fields = {spelling[name]: cell for name, cell in unused.items()}
        self._kept.add(fields.keys() - {FIELD})
        metadata = metadata_from(fields)
        self._unread_metadata += bool(metadata and FIELD in fields and metadata.get(FIELD) == fields[FIELD])
        return metadata


def _is_fact(value: Any) -> bool:
    return type(value) is dict and set(map(_column_name, value)).issuperset(COLUMNS)


def _field_with_facts(value: Any) -> str | None:
    """Return the name of the object's one array of facts, as in {"facts": [...]}."""
    fields = value.items() if type(value) is dict else ()
    names = [name for name, items in fields if type(items) is list and any(map(_is_fact, items))]
    return names[0] if len(names) == 1 else None


def _take_start(fields: dict[str, Any]) -> tuple[str | None, datetime | None]:
    """Remove the column that says when the fact became true, and return its name and its time."""
    if "date" in fields and (clock := _TIME_OF_DAY.fullmatch(str(fields.get("time")))):
        fields["time"] = f"{fields.pop('date')} {clock[1]:0>2}{clock[2]}"
    column = next((name for name in _STARTS if name in fields), None)
    return column, _time(fields.pop(column)) if column else None


def _time(value: Any) -> datetime | None:
    if value is None:
        return None
    text = _YEAR_FIRST.sub(lambda date: "{}-{:0>2}-{:0>2}".format(*date.groups()), str(value))
    return parse_time(float(text) if _UNIX_TIME.fullmatch(text) else text)


def _strip(value: Any) -> Any:
    return value.strip() if type(value) is str else value


def _lower(value: Any) -> Any:
    return value.lower() if type(value) is str else value

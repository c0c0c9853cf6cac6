"""Importing plain facts: rows or objects with a key and a value. Rows that share a key are its versions."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import chain
from typing import Any

from msgspec.structs import replace

from eventstore.errors import InvalidInputError
from eventstore.projections.entries.attributes import Attributes
from eventstore.tools.formats.fact_dates import ColumnDates
from eventstore.tools.ingest.batching import ImportStep
from eventstore.tools.ingest.key_state import KeyState, is_imported
from eventstore.tools.ingest.keyed import DEFAULT_ATTRIBUTES, KeyedSource, Version
from eventstore.tools.ingest.metadata import FIELD, metadata_from
from eventstore.tools.ingest.record_checks import BadRecords, FieldNames, describe_value
from eventstore.tools.present.format_names import FACTS
from eventstore.tools.present.wording import count
from eventstore.tools.textio.csv_records import CsvHeader, column_name
from eventstore.tools.textio.record_spool import RecordSpool
from eventstore.tools.textio.records import Record
from eventstore.tools.textio.temp_db import TempDb, open_temp_db

COLUMNS = ("key", "value")

_STARTS = ("valid_from", "timestamp", "time", "date", "updated_at", "created_at")  # in order of preference
_WRITE_TIMES = ("timestamp", "updated_at", "created_at")  # These say only when the row was written.
_ATTRIBUTES = ("kind", "stratum", "grade")
_END = "valid_until"
_TIMES = frozenset((*_STARTS, _END))
_TIME_OF_DAY = re.compile(r"([0-9]{1,2})(:[0-9]{2}.*|(?:\.[0-9]{2})?\s?[ap]\.?m\.?)", re.IGNORECASE)
_LINE_END = re.compile(r"\r\n?")

_column_name = lru_cache(maxsize=256)(column_name)


def looks_like(value: Any) -> bool:
    return _is_fact(value) or _field_with_facts(value) is not None


class FactsSource(KeyedSource):
    """Imports facts from CSV or JSON records. `header` is that of a CSV file."""

    format = FACTS

    def __init__(
        self,
        records: Iterable[Record],
        bad: BadRecords,
        database: TempDb,
        date_order: str | None = None,
        header: CsvHeader | None = None,
    ) -> None:
        self._notes, self._left_out, self._kept = header.notes() if header else [], FieldNames(), FieldNames()
        self._unread_metadata = 0
        self._dates, self._is_csv = ColumnDates(date_order), header is not None
        self._keys_with_returns: set[str] = set()
        records = self._unwrap(records)
        if header is None or _TIMES.intersection(header.columns):
            records = self._with_dates_settled(records)
        super().__init__(bad.convert_or_skip(records, self._version), bad, database)

    def steps_for(self, key_state: KeyState, versions: Iterable[Version], total: int) -> Iterator[ImportStep]:
        """Recognise the cells that release 0.1.0 imported, which turned their line ends into line feeds."""
        if key_state.key in self._keys_with_returns:
            values = (event.data["value"] for event in key_state.puts() if is_imported(event))
            stored = {value for value in values if type(value) is str}
            versions = [_as_stored(version, stored) for version in versions]
        return super().steps_for(key_state, versions, total)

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

    def _with_dates_settled(self, records: Iterator[Record]) -> Iterator[Record]:
        """Yield the records. From the first date whose order is open, they wait on disk until all have been seen."""
        for first in records:
            if self._observe_dates(first):
                break
            yield first
        else:
            return
        with open_temp_db() as database:
            waiting = RecordSpool(database)
            for record in chain([first], records):
                self._observe_dates(record)
                waiting.add(record)
            self._dates.settle()
            yield from waiting

    def _observe_dates(self, record: Record) -> bool:
        if type(record.value) is not dict or len(record.value) <= len(COLUMNS):
            return False
        for name, cell in record.value.items():
            if _column_name(name) in _TIMES and type(cell) is str and not cell[:4].isdigit():
                break
        else:
            return False  # A date that begins with its year has one reading.
        cells = ((_column_name(name), _strip(cell)) for name, cell in record.value.items())
        if not (times := {name: cell for name, cell in cells if name in _TIMES and cell not in (None, "")}):
            return False
        column, start = _take_start(times)
        is_open = self._dates.observe(column, start, record.location)
        return self._dates.observe(_END, times.get(_END), record.location) or is_open

    def _version(self, record: Record) -> Version:
        if not _is_fact(record.value):
            raise InvalidInputError(f"A fact needs a 'key' and a 'value'. {describe_value(record.value)}")
        fields = {_column_name(name): value for name, value in record.value.items()}
        if len(fields) < len(record.value):
            raise InvalidInputError(f"Two of its fields differ only in their spelling. {describe_value(record.value)}")
        key, value = fields.pop("key"), fields.pop("value")
        if fields:
            fields = {name: cell for name, given in fields.items() if (cell := _strip(given)) not in (None, "")}
        start_column, start = _take_start(fields) if fields else ("", None)
        valid_from = self._dates.parse(start_column, start)
        valid_until = self._dates.parse(_END, fields.pop(_END, None))
        if valid_until and not valid_from:
            raise InvalidInputError("It has a valid_until, and so needs a valid_from.")
        attributes = {name: _lower(fields.pop(name)) for name in _ATTRIBUTES if name in fields} if fields else {}
        metadata = self._metadata(record.value, fields) if fields else None
        key = str(key) if type(key) is int else _strip(key)
        if self._is_csv and "\r" in value:
            self._keys_with_returns.add(key)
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
    if type(value) is not dict:
        return False
    return ("key" in value and "value" in value) or set(map(_column_name, value)).issuperset(COLUMNS)


def _field_with_facts(value: Any) -> str | None:
    """Return the name of the object's one array of facts, as in {"facts": [...]}."""
    fields = value.items() if type(value) is dict else ()
    names = [name for name, items in fields if type(items) is list and any(map(_is_fact, items))]
    return names[0] if len(names) == 1 else None


def _take_start(fields: dict[str, Any]) -> tuple[str, Any]:
    """Remove the column that says when the fact became true, and return its name and its cell, if there is one."""
    if "date" in fields and (clock := _TIME_OF_DAY.fullmatch(str(fields.get("time")))):
        fields["time"] = f"{fields.pop('date')} {clock[1]:0>2}{clock[2]}"
        if fields.keys().isdisjoint(_STARTS[:2]):
            return "date", fields.pop("time")
    for column in _STARTS:
        if column in fields:
            return column, fields.pop(column)
    return "", None


def _as_stored(version: Version, stored: set[str]) -> Version:
    with_line_feeds = _LINE_END.sub("\n", version.value)
    is_earlier_form = version.value not in stored and with_line_feeds in stored
    return replace(version, value=with_line_feeds) if is_earlier_form else version


def _strip(value: Any) -> Any:
    return value.strip() if type(value) is str else value


def _lower(value: Any) -> Any:
    return value.lower() if type(value) is str else value

"""Checks that the record-based formats share, and the handling of records that fail them."""

from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from typing import Any, TypeVar

import msgspec

from eventstore.errors import InvalidInputError
from eventstore.format.validate import MAX_EVENT_BYTES, TOO_LARGE
from eventstore.tools.textio.records import Record
from eventstore.util.times import LATEST_US, from_us, start_us

MAX_FAULTS_LISTED = 1000

_EVENT_OVERHEAD_BYTES = 64 * 1024  # room for an event's names, reason and idempotency key
_MIN_MILLISECONDS = 1e11  # As seconds, this is past the year 5000. As milliseconds, it is 1973.
_MAX_NAMES_LISTED = 20

T = TypeVar("T")


class BadRecords:
    """Refuses a file at its first bad record or, with `skip`, counts and lists the bad records."""

    def __init__(self, *, skip: bool) -> None:
        self.count = 0
        self.faults: list[str] = []
        self._skip = skip

    def convert_or_skip(self, records: Iterable[Record], convert: Callable[[Record], T]) -> Iterator[T]:
        """Yield `convert(record)` for each good record. `convert` rejects a record by raising InvalidInputError."""
        for record in records:
            if record.fault:
                self._add(record.fault)
                continue
            try:
                converted = convert(record)
            except InvalidInputError as error:
                self._add(f"{record.location}: {error}")
            else:
                yield converted

    def empty_file_error(self, plural: str) -> InvalidInputError:
        """Return the error for a file without a usable record."""
        others = f" that could be read. {self.faults[0]}" if self.faults else "."
        return InvalidInputError(f"It holds no {plural}{others}")

    def _add(self, fault: str) -> None:
        if not self._skip:
            raise InvalidInputError(f"{fault} Fix it, or leave bad records out with --skip-bad.") from None
        self.count += 1
        if len(self.faults) < MAX_FAULTS_LISTED:
            self.faults.append(fault)


class FieldNames:
    """Collects the names of the first few fields of one sort, such as those that an import leaves out, for a note."""

    def __init__(self) -> None:
        self._names: set[str] = set()

    def add(self, names: Iterable[str]) -> None:
        if len(self._names) < _MAX_NAMES_LISTED:
            self._names.update(names)

    def notes(self, opening: str) -> list[str]:
        return [f"{opening}: {list_names(self._names)}."] if self._names else []


def list_names(names: Iterable[str]) -> str:
    """Return the first few names, sorted, for a message."""
    ordered = sorted(f"{name:.60}" for name in names)
    return ", ".join(ordered[:_MAX_NAMES_LISTED]) + (" and more" if len(ordered) > _MAX_NAMES_LISTED else "")


def describe_value(value: Any) -> str:
    """Return a sentence that describes a record, for an error message."""
    if type(value) is not dict:
        return f"This is {value!r:.40}."
    return f"This has {', '.join(repr(name)[:30] for name in list(value)[:6]) or 'no field'}."


def convert_to(value: Any, shape: type[T]) -> T:
    """Convert parsed JSON to a type, or raise InvalidInputError."""
    try:
        return msgspec.convert(value, shape)
    except (msgspec.ValidationError, UnicodeEncodeError) as error:
        raise InvalidInputError(f"{error}.") from None


def check_size(encoded: bytes, noun: str) -> None:
    """Refuse a record that would not fit into an event."""
    if len(encoded) > MAX_EVENT_BYTES - _EVENT_OVERHEAD_BYTES:
        raise InvalidInputError(f"With its event's other fields, the {noun} may take {TOO_LARGE}.")


def parse_time(value: Any) -> datetime | None:
    """Parse ISO 8601, or Unix seconds or milliseconds. An empty value gives None."""
    if value is None or value == "":
        return None
    if type(value) not in (int, float):
        return from_us(start_us(value))
    time_us = value * (1000 if value >= _MIN_MILLISECONDS else 1_000_000)
    if not 0 <= time_us <= LATEST_US:
        raise InvalidInputError(f"The timestamp {value!r:.40} is neither seconds nor milliseconds since 1970.")
    return from_us(round(time_us))

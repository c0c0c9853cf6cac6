"""What the formats that are made of records check alike, and what becomes of a record that fails."""

from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from typing import Any, TypeVar

import msgspec

from eventstore.errors import InvalidInputError
from eventstore.times import LATEST_US, from_us, start_us
from eventstore.tools.text_input import Record
from eventstore.values import MAX_EVENT_BYTES, TOO_LARGE

MOST_FAULTS_LISTED = 1000

_ROOM_FOR_THE_REST_BYTES = 64 * 1024  # of an event, beside its record: names, a reason, an idempotency key
_FIRST_MILLISECONDS = 1e11  # As seconds, this is past the year 5000. As milliseconds, it is 1973.
_MOST_NAMES_LISTED = 20

T = TypeVar("T")


class BadRecords:
    """Refuses the file at its first bad record or, if they are to be skipped, keeps count of them."""

    def __init__(self, *, skip: bool) -> None:
        self.count = 0
        self.faults: list[str] = []
        self._skip = skip

    def sift(self, records: Iterable[Record], convert: Callable[[Record], T]) -> Iterator[T]:
        """Yield what `convert` makes of each record. It refuses one by raising InvalidInputError."""
        for record in records:
            if record.fault:
                self._add(record.fault)
                continue
            try:
                converted = convert(record)
            except InvalidInputError as error:
                self._add(f"{record.place}: {error}")
            else:
                yield converted

    def nothing_left(self, plural: str) -> InvalidInputError:
        others = f" that could be read. {self.faults[0]}" if self.faults else "."
        return InvalidInputError(f"It holds no {plural}{others}")

    def _add(self, fault: str) -> None:
        if not self._skip:
            raise InvalidInputError(f"{fault} Mend it, or leave bad records out with --skip-bad.") from None
        self.count += 1
        if len(self.faults) < MOST_FAULTS_LISTED:
            self.faults.append(fault)


class FieldsLeftOut:
    """The names of the first fields that have no place in memory."""

    def __init__(self) -> None:
        self._names: set[str] = set()

    def add(self, names: Iterable[str]) -> None:
        if len(self._names) < _MOST_NAMES_LISTED:
            self._names.update(names)

    def notes(self, which: str) -> list[str]:
        return [f"Left out these {which}: {listed(self._names)}."] if self._names else []


def listed(names: Iterable[str]) -> str:
    ordered = sorted(f"{name:.60}" for name in names)
    return ", ".join(ordered[:_MOST_NAMES_LISTED]) + (" and more" if len(ordered) > _MOST_NAMES_LISTED else "")


def what_it_has(value: Any) -> str:
    if type(value) is not dict:
        return f"This is {value!r:.40}."
    return f"This has {', '.join(repr(name)[:30] for name in list(value)[:6]) or 'no field'}."


def shaped(value: Any, shape: type[T]) -> T:
    try:
        return msgspec.convert(value, shape)
    except (msgspec.ValidationError, UnicodeEncodeError) as error:
        raise InvalidInputError(f"{error}.") from None


def check_size(encoded: bytes, noun: str) -> None:
    if len(encoded) > MAX_EVENT_BYTES - _ROOM_FOR_THE_REST_BYTES:
        raise InvalidInputError(f"With its event's other fields, the {noun} may take {TOO_LARGE}.")


def time_of(value: Any) -> datetime | None:
    """Read ISO 8601, or Unix seconds or milliseconds."""
    if value is None or value == "":
        return None
    if type(value) not in (int, float):
        return from_us(start_us(value))
    time_us = value * (1000 if value >= _FIRST_MILLISECONDS else 1_000_000)
    if not 0 <= time_us <= LATEST_US:
        raise InvalidInputError(f"The timestamp {value!r:.40} is neither seconds nor milliseconds since 1970.")
    return from_us(round(time_us))

"""Reading the times in a table of facts. Each column as a whole settles the order of day and month in its dates."""

import re
from datetime import UTC, datetime
from typing import Any

from eventstore.errors import InvalidInputError
from eventstore.tools.ingest.record_checks import parse_time
from eventstore.tools.textio.typed_dates import DAY_FIRST, MONTH_FIRST, YEAR_FIRST, readings

_UNIX_TIME = re.compile(r"([0-9]{9,10}|[0-9]{13})(\.[0-9]+)?")  # Other numbers may be years or day counts.
_YEAR_FIRST = re.compile(r"\A([0-9]{4})[/.-]([0-9]{1,2})[/.-]([0-9]{1,2})\b")
_PLAIN_ISO = re.compile(r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d{1,6})?)?(?:Z|[+-]\d\d:\d\d)?)?", re.ASCII)
_LIKE_SHORT_ISO = re.compile(r"[0-9]{2}-[0-9]{2}-[0-9]{2}(?![0-9])")
_WORDS = {DAY_FIRST: "the day first", MONTH_FIRST: "the month first", YEAR_FIRST: "the year first"}


class ColumnDates:
    """Parses the times of a file. Unless an `order` is given, `observe` must see all dates before `settle`."""

    def __init__(self, order: str | None) -> None:
        self._given = order
        self._orders: dict[str, str] = {}
        self._examples: dict[str, dict[tuple[tuple[str, ...], bool], tuple[str, str]]] = {}

    def observe(self, column: str, value: Any, location: str) -> bool:
        """Take note of the orders that a date allows, and say whether its meaning depends on the rest of the column."""
        if self._given or type(value) is not str or value[:4].isdigit():
            return False
        found = _likely_readings(value)
        if not found or (len(readings(value)) == len(_WORDS) and len(set(readings(value).values())) == 1):
            return False
        is_ambiguous = len(set(found.values())) > 1
        self._examples.setdefault(column, {}).setdefault((tuple(found), is_ambiguous), (location, value))
        return True

    def settle(self) -> None:
        """Decide each column's order, or refuse the file."""
        for column, examples in self._examples.items():
            orders = [order for order in _WORDS if all(order in allowed for allowed, _ in examples)]
            if not orders:
                narrowest = sorted(examples.items(), key=lambda each: len(each[0][0]))[:2]
                clash = ", but ".join(
                    f"{value!r} ({location}) has {_WORDS[allowed[0]]}" for (allowed, _), (location, value) in narrowest
                )
                raise InvalidInputError(
                    f"The dates in the column {column!r} mix the order of day and month: {clash}. "
                    f"Write them in one order. Or {_advice([DAY_FIRST, MONTH_FIRST])}, and --skip-bad for the others."
                )
            for location, value in examples.values():
                if len({readings(value)[order] for order in orders}) > 1:
                    raise InvalidInputError(
                        f"{location}: The date {value!r} is ambiguous, and no other in the column {column!r} settles "
                        f"the order of day and month. To settle it, {_advice(orders)}."
                    )
            self._orders[column] = orders[0]

    def parse(self, column: str, value: Any) -> datetime | None:
        if value is None:
            return None
        if type(value) is str and (moment := _plain_iso_time(value)):
            return moment
        text = _YEAR_FIRST.sub(lambda date: "{}-{:0>2}-{:0>2}".format(*date.groups()), str(value))
        try:
            return parse_time(float(text) if _UNIX_TIME.fullmatch(text) else text)
        except InvalidInputError:
            if not (found := readings(text)):
                raise
        order = self._given or self._orders.get(column, DAY_FIRST)
        if order not in found:
            raise InvalidInputError(f"{text!r} is not a date with {_WORDS[order]}.")
        return parse_time(found[order])


def _plain_iso_time(text: str) -> datetime | None:
    """Parse the form of time that most files have, which is quicker than trying every form. Any other gives None."""
    if not _PLAIN_ISO.fullmatch(text):
        return None
    try:
        moment = datetime.fromisoformat(text)
        return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        return None


def _likely_readings(text: str) -> dict[str, str]:
    """Return a date's readings. A short year is taken to come last, except perhaps in the form 24-03-01."""
    found = readings(text)
    return found if _LIKE_SHORT_ISO.match(text) else {key: each for key, each in found.items() if key != YEAR_FIRST}


def _advice(orders: list[str]) -> str:
    flags = " or ".join(f"--date-order {order} for {_WORDS[order]}" for order in orders)
    return f"give {flags} (date_order in Python)"

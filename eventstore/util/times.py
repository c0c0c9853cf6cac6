"""Conversions between the log's times, in microseconds since the epoch, and datetimes, dates and ISO 8601 text."""

import re
import time
from collections.abc import Callable
from datetime import UTC, date, datetime, timedelta

from eventstore.errors import InvalidInputError

When = datetime | date | str
Clock = Callable[[], int]

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_DAY_US = 86_400_000_000
_TICK_SECONDS = max(1e-6, time.get_clock_info("time").resolution)
_BARE_DATE_LENGTH = len("2026-03-01")
_UTC_SUFFIX = re.compile(r"(?<=\d)\s*UTC$", re.IGNORECASE)


def to_us(moment: datetime) -> int:
    return (moment - _EPOCH) // _MICROSECOND


def from_us(time_us: int) -> datetime:
    return _EPOCH + timedelta(microseconds=time_us)


EARLIEST_US = to_us(datetime.min.replace(tzinfo=UTC))
LATEST_US = to_us(datetime.max.replace(tzinfo=UTC))


def format_us(time_us: int) -> str:
    return from_us(time_us).isoformat().replace("+00:00", "Z")


def check_seconds(seconds: object, what: str) -> float:
    """Return a duration, or raise InvalidInputError if it is negative or not a number."""
    if not isinstance(seconds, int | float) or not seconds >= 0:
        raise InvalidInputError(f"{what} must be a number of at least 0, not {seconds!r}.")
    return seconds


def system_clock() -> int:
    return time.time_ns() // 1000


def wait_past(time_us: int) -> None:
    """Sleep for one clock tick unless the system clock is past `time_us`. A stopped clock is not waited for."""
    if system_clock() <= time_us:
        time.sleep(_TICK_SECONDS)


def make_clock(function: Callable[[], datetime] | None) -> Clock:
    """Return a clock in microseconds: the system's, or one that calls `function` and validates its result."""
    if function is None:
        return system_clock
    if not callable(function):
        raise InvalidInputError(f"The clock must be a function that returns a datetime, not {function!r}.")

    def clock() -> int:
        moment = function()
        if not isinstance(moment, datetime) or moment.utcoffset() is None:
            raise InvalidInputError(f"The clock must return a datetime with a time zone, not {moment!r}.")
        return start_us(moment)

    return clock


def start_us(when: When) -> int:
    """Return the instant that `when` names. A bare date means its start, and no zone means UTC."""
    if type(when) is datetime and when.tzinfo is UTC:
        return to_us(when)
    moment = _parse(when)
    if not isinstance(moment, datetime):
        moment = datetime(moment.year, moment.month, moment.day, tzinfo=UTC)
    elif moment.utcoffset() is None:
        moment = moment.replace(tzinfo=UTC)
    time_us = to_us(moment)
    if not EARLIEST_US <= time_us <= LATEST_US:
        raise InvalidInputError(f"{moment} is outside the years 1 to 9999 in UTC.")
    return time_us


def end_us(when: When, now_us: int) -> int:
    """Like `start_us`, but a bare date means its end, and today means now."""
    moment = _parse(when)
    start = start_us(moment)
    if isinstance(moment, datetime):
        return start
    return now_us if start <= now_us < start + _DAY_US else start + _DAY_US - 1


def _parse(when: When) -> date:
    if isinstance(when, date):
        return when
    cause = ""
    if isinstance(when, str) and re.match(r"\d{4}-\d\d-\d\d($|[Tt ])", text := when.strip()):
        try:
            text = _UTC_SUFFIX.sub("Z" if ":" in text else "", text)
            kind = date if len(text) == _BARE_DATE_LENGTH else datetime
            return kind.fromisoformat(text.upper())
        except ValueError as error:
            cause = f" ({error})"
    raise InvalidInputError(f"{when!r:.80} is not a time{cause}. Write it as 2026-03-01 or 2026-03-01T14:30:00+01:00.")

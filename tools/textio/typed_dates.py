"""Reading dates and times as people type them, such as `1 March 2024, 2:30 pm` and `3/1/24`."""

import re
import unicodedata
from contextlib import suppress
from datetime import date
from functools import lru_cache

DAY_FIRST, MONTH_FIRST, YEAR_FIRST = DATE_ORDERS = ("dmy", "mdy", "ymd")

_MAX_CHARACTERS = 100
_FIRST_YEAR_OF_1900S = 69  # as in POSIX
# English, German, French, Spanish, Italian, Portuguese, Dutch and the Scandinavian languages, without accents.
_MONTH_NAMES = (
    "january januar janner janvier enero gennaio janeiro januari",
    "february februar fevrier febrero febbraio fevereiro februari",
    "march marz maerz mrz mars marzo marco maart mrt marts",
    "april avril abril aprile",
    "may mai mayo maggio maio mei maj",
    "june juni juin junio giugno junho",
    "july juli juillet julio luglio julho",
    "august aout agosto augustus augusti",
    "september septembre septiembre settembre setembro",
    "october oktober octobre octubre ottobre outubro",
    "november novembre noviembre novembro",
    "december dezember decembre diciembre dicembre dezembro desember",
)
_WEEKDAYS = (
    "monday tuesday wednesday thursday friday saturday sunday mon tue tues wed thu thur thurs fri sat sun "
    "montag dienstag mittwoch donnerstag freitag samstag sonntag mo di mi do fr sa so "
    "lundi mardi mercredi jeudi vendredi samedi dimanche lunes martes miercoles jueves viernes sabado domingo"
)
_FILLERS = frozenset(f"{_WEEKDAYS} the of at on de del den um uhr le a om kl st nd rd th er".split())
_CLOCK = re.compile(
    r"(?:(?<![^\s,@])|(?<=[0-9])t)(?P<hour>[0-9]{1,2})"
    r"(?::(?P<minute>[0-9]{2})(?::(?P<second>[0-9]{2}(?:[.,][0-9]{1,9})?))?"
    r"|(?:\.(?P<dotted>[0-9]{2}))?(?= ?[ap]\.?m\b))"
    r"(?: ?(?P<half>[ap])\.?m\b\.?)?"
    r"(?: ?(?:z|utc|gmt)(?![a-z]))?(?: ?(?P<sign>[+-])(?P<hours>[0-9]{1,2}):?(?P<minutes>[0-9]{2})?(?: \([a-z ]+\))?)?"
    r"(?![0-9a-z:])"
)
_NUMERIC = re.compile(r"([0-9]{1,4}) ?([/.-]) ?([0-9]{1,2}) ?\2 ?([0-9]{1,4})\.?")
_TOKEN = re.compile(r"[0-9]+|[a-z]+|[^\s,./'@-]")


def _months_by_prefix() -> dict[str, int]:
    """Return the month that each name or abbreviation stands for, without those that could be two."""
    months: dict[str, set[int]] = {}
    for month, names in enumerate(_MONTH_NAMES, 1):
        for name in names.split():
            for length in range(3, len(name) + 1):
                months.setdefault(name[:length], set()).add(month)
    return {prefix: min(found) for prefix, found in months.items() if len(found) == 1}


_MONTHS = _months_by_prefix()


@lru_cache(maxsize=1024)
def _readings(text: str) -> dict[str, str]:
    text = "".join(each for each in unicodedata.normalize("NFKD", text.lower()) if not unicodedata.combining(each))
    text, clock = " ".join(text.split()), ""
    if found := _CLOCK.search(text):
        text, clock = f"{text[: found.start()]} {text[found.end() :]}", _iso_clock(found)
        if not clock:
            return {}
    return {order: f"{day.isoformat()}{clock}" for order, day in _days(text).items()}


def readings(text: str) -> dict[str, str]:
    """Return a typed date in ISO 8601, for each order of day, month and year in which it is a date.

    One that needs no order, as with a month's name, has the same reading for all. What is no date has none.
    """
    return _readings(text) if len(text) <= _MAX_CHARACTERS else {}


def _iso_clock(found: re.Match[str]) -> str:
    """Return the time of day as it follows a date in ISO 8601, or "" if there is no such time."""
    hour, minute, second = int(found["hour"]), found["minute"] or found["dotted"] or "00", found["second"] or "00"
    if found["half"]:
        if not 1 <= hour <= 12:
            return ""
        hour = hour % 12 + 12 * (found["half"] == "p")
    zone = f"{found['sign']}{found['hours']:0>2}:{found['minutes'] or '00'}" if found["sign"] else ""
    return f"T{hour:02}:{minute}:{second}{zone}"


def _days(text: str) -> dict[str, date]:
    tokens = [token for token in _TOKEN.findall(text) if token not in _FILLERS]
    if len(tokens) != 3:
        return {}
    numbers = [token for token in tokens if token.isascii() and token.isdigit()]
    if len(numbers) == 3:
        return _numeric_days(numbers) if _NUMERIC.search(text) else {}
    months = [_MONTHS[token] for token in tokens if token in _MONTHS]
    if len(numbers) != 2 or not months:
        return {}
    day, year = numbers[::-1] if len(numbers[0]) == 4 else numbers
    return _valid(dict.fromkeys(DATE_ORDERS, (year, str(months[0]), day)))


def _numeric_days(numbers: list[str]) -> dict[str, date]:
    first, second, third = numbers
    if len(first) == 4:  # No country puts the day second.
        return _valid(dict.fromkeys(DATE_ORDERS, (first, second, third)))
    return _valid(
        {DAY_FIRST: (third, second, first), MONTH_FIRST: (third, first, second), YEAR_FIRST: (first, second, third)}
    )


def _valid(candidates: dict[str, tuple[str, str, str]]) -> dict[str, date]:
    days = {}
    for order, (year, month, day) in candidates.items():
        if len(year) in (2, 4) and len(day) <= 2:
            century = 0 if len(year) == 4 else 1900 if int(year) >= _FIRST_YEAR_OF_1900S else 2000
            with suppress(ValueError):
                days[order] = date(century + int(year), int(month), int(day))
    return days

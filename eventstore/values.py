"""Which values an event can hold: exactly those that come back equal.

msgspec would encode more (sets, UUIDs, decimals, naive datetimes), but hands them back as something else. So
every value is walked first, by exact type.
"""

from datetime import datetime
from typing import Any

import msgspec

from eventstore.errors import InvalidInputError
from eventstore.times import EARLIEST_US, LATEST_US, to_us

MAX_EVENT_BYTES = 16 * 1024 * 1024
MAX_NESTING = 100
TOO_LARGE = "more than the 16 MiB that one event may hold. Split it, or keep it elsewhere and store a reference"

_WAYS_OUT = {
    "set": "Store sorted(x)",
    "frozenset": "Store sorted(x)",
    "bytearray": "Store bytes(x)",
    "memoryview": "Store bytes(x)",
    "date": "Store x.isoformat()",
    "time": "Store x.isoformat()",
    "timedelta": "Store x.total_seconds()",
    "Enum": "Store x.value",
    "UUID": "Store str(x)",
    "Decimal": "Store str(x)",
    "PurePath": "Store str(x)",
    "ndarray": "Store x.tolist()",
    "datetime": "Store a plain datetime",
    **{plain: f"Store {plain}(x)" for plain in ("dict", "list", "tuple", "str", "bytes", "int", "float")},
}
_sorted_encoder = msgspec.msgpack.Encoder(order="deterministic")


class _Refused(Exception):
    """Collects the way back from a bad value to the root while the walk unwinds."""

    def __init__(self, problem: str) -> None:
        self.problem = problem
        self.steps: list[str | int] = []


def check_value(value: object, what: str) -> None:
    """Refuse a value that would not come back equal, naming the place in it and a way out."""
    try:
        (_measure_container if type(value) is dict else _measure)(value, MAX_NESTING)
    except _Refused as refused:
        steps = [f"[{step!r:.60}]" for step in reversed(refused.steps)]
        place = "".join(steps if len(steps) <= 12 else [*steps[:6], "...", *steps[-3:]])
        raise InvalidInputError(f"Cannot store {what}{place}: it {refused.problem}.") from None


def canonical(value: object) -> bytes:
    """Return bytes that are equal for equal values. NaN equals NaN here, and 1, 1.0 and True all differ."""
    return _sorted_encoder.encode(value)


def _measure(value: Any, levels_left: int) -> int:
    """Return a lower bound of the encoded size, so that a huge value is refused before it is encoded."""
    kind = type(value)
    if kind is str:
        return len(value) if value.isascii() else _measure_text(value)
    if kind is dict or kind is list or kind is tuple:
        return _measure_container(value, levels_left)
    if kind is int:
        if not -(2**63) <= value < 2**64:
            raise _Refused("is an integer beyond 64 bits. Store it as text")
    elif kind is bytes:
        return len(value)
    elif kind is datetime:
        if value.utcoffset() is None:
            raise _Refused("is a datetime without a time zone. Give it one, as in x.replace(tzinfo=UTC)")
        if not EARLIEST_US <= to_us(value) <= LATEST_US:
            raise _Refused("is outside the years 1 to 9999 in UTC. Store x.isoformat()")
    elif not (kind is float or kind is bool or value is None):
        raise _Refused(f"is of type {kind.__name__}, which would not come back as it is. {_way_out(kind)}")
    return 0


def _measure_container(container: Any, levels_left: int) -> int:
    if not levels_left:
        raise _Refused(f"is nested more than {MAX_NESTING} deep, or holds itself. Flatten it")
    size = len(container)
    is_dict = type(container) is dict
    for step, item in container.items() if is_dict else enumerate(container):
        if is_dict:
            if type(step) is not str:
                raise _Refused(f"has a key of type {type(step).__name__}. Make every key a str")
            size += len(step) if step.isascii() else _measure_text(step)
        try:
            size += len(item) if type(item) is str and item.isascii() else _measure(item, levels_left - 1)
        except _Refused as refused:
            refused.steps.append(step)
            raise
        if size > MAX_EVENT_BYTES:
            raise _Refused(f"takes {TOO_LARGE}")
    return size


def _measure_text(text: str) -> int:
    try:
        return len(text.encode())
    except UnicodeEncodeError as error:
        raise _Refused(
            f"has text with a lone surrogate at character {error.start}. Mend the text, or store it as bytes"
        ) from None


def _way_out(kind: type) -> str:
    names = {base.__name__ for base in kind.__mro__}
    fallback = "Convert it to dicts, lists, text, numbers or bytes"
    return next((way for name, way in _WAYS_OUT.items() if name in names), fallback)

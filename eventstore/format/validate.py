"""Validates the names and values of an event before it is stored. The checks raise InvalidInputError.

Names (namespace, key, type and so on) are limited in length and form. A value is accepted only if it reads back equal.
msgspec would also encode sets, UUIDs, decimals and naive datetimes, but decodes them as other types, so every value is
first walked and checked by its exact type.
"""

import re
from datetime import datetime
from functools import lru_cache
from typing import Any

import msgspec

from eventstore.errors import InvalidInputError
from eventstore.util.times import EARLIEST_US, LATEST_US, to_us

MAX_NAME_BYTES = 1024
MAX_EVENT_BYTES = 16 * 1024 * 1024
MAX_NESTING = 100
TOO_LARGE = "more than the 16 MiB that one event may hold. Split it, or keep it elsewhere and store a reference"

DEFAULT_NAMESPACE = "default"
RESERVED_TYPE_PREFIXES = ("eventstore.", "memory.")
RESERVED_NAMESPACE_PREFIX = "."
RESERVED_KEY_PREFIX = "eventstore."  # for system events, which lie in users' namespaces but hold no value

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")
_CONVERSION_ADVICE = {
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


def check_text(text: object, what: str) -> str:
    """Require a plain str that can be encoded as UTF-8."""
    if type(text) is not str:
        raise InvalidInputError(f"The {what} must be a str, not {type(text).__name__}.")
    if not text.isascii():
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise InvalidInputError(
                f"The {what} is not valid Unicode: it has a lone surrogate at character {error.start}."
            ) from None
    return text


def check_name(name: object, what: str) -> str:
    """Require text of 1 to 1,024 bytes."""
    if type(name) is str and name.isascii() and 0 < len(name) <= MAX_NAME_BYTES:
        return name
    name = check_text(name, what)
    size = len(name.encode())
    if not size:
        raise InvalidInputError(f"The {what} is empty.")
    if size > MAX_NAME_BYTES:
        raise InvalidInputError(f"The {what} takes {size:,} bytes, and the limit is {MAX_NAME_BYTES:,}.")
    return name


def check_namespace(namespace: object) -> str:
    """Require a path such as `users/alice`."""
    return _check_path(check_name(namespace, "namespace"))


def check_writable_namespace(namespace: object) -> str:
    namespace = check_namespace(namespace)
    if namespace.startswith(RESERVED_NAMESPACE_PREFIX):
        raise InvalidInputError(
            f"The namespace {namespace!r} is reserved: names that begin with a dot are for the store's own use."
        )
    return namespace


def check_writable_type(event_type: object) -> str:
    event_type = check_name(event_type, "type")
    if event_type.startswith(RESERVED_TYPE_PREFIXES):
        prefixes = " and ".join(map(repr, RESERVED_TYPE_PREFIXES))
        raise InvalidInputError(f"The type {event_type!r} is reserved. Choose a prefix other than {prefixes}.")
    return event_type


def is_under(namespace: str, prefix: str) -> bool:
    """Return whether `namespace` is `prefix` or one of its descendants."""
    return namespace == prefix or namespace.startswith(prefix + "/")


@lru_cache(maxsize=1024)
def _check_path(namespace: str) -> str:
    if "" in namespace.split("/"):
        raise InvalidInputError(
            f"The namespace {namespace!r} has an empty segment. "
            "Write it like 'users/alice', with no slash at either end and none doubled."
        )
    if _CONTROL.search(namespace):
        raise InvalidInputError(f"The namespace {namespace!r} contains a control character.")
    return namespace


class _InvalidValue(Exception):
    """A value that cannot be stored. As it propagates, `steps` collects the path to it, innermost first."""

    def __init__(self, problem: str) -> None:
        self.problem = problem
        self.steps: list[str | int] = []


def check_value(value: object, what: str) -> None:
    """Require a value that reads back equal. The error gives the path to the bad part, and how to convert it."""
    try:
        (_measure_container if type(value) is dict else _measure)(value, MAX_NESTING)
    except _InvalidValue as invalid:
        steps = [f"[{step!r:.60}]" for step in reversed(invalid.steps)]
        location = "".join(steps if len(steps) <= 12 else [*steps[:6], "...", *steps[-3:]])
        raise InvalidInputError(f"Cannot store {what}{location}: it {invalid.problem}.") from None


def canonical_bytes(value: object) -> bytes:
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
            raise _InvalidValue("is an integer beyond 64 bits. Store it as text")
    elif kind is bytes:
        return len(value)
    elif kind is datetime:
        if value.utcoffset() is None:
            raise _InvalidValue("is a datetime without a time zone. Give it one, as in x.replace(tzinfo=UTC)")
        if not EARLIEST_US <= to_us(value) <= LATEST_US:
            raise _InvalidValue("is outside the years 1 to 9999 in UTC. Store x.isoformat()")
    elif not (kind is float or kind is bool or value is None):
        raise _InvalidValue(
            f"is of type {kind.__name__}, which would not come back as it is. {_conversion_advice(kind)}"
        )
    return 0


def _measure_container(container: Any, levels_left: int) -> int:
    if not levels_left:
        raise _InvalidValue(f"is nested more than {MAX_NESTING} deep, or contains itself. Flatten it")
    size = len(container)
    is_dict = type(container) is dict
    for step, item in container.items() if is_dict else enumerate(container):
        if is_dict:
            if type(step) is not str:
                raise _InvalidValue(f"has a key of type {type(step).__name__}. Make every key a str")
            size += len(step) if step.isascii() else _measure_text(step)
        try:
            size += len(item) if type(item) is str and item.isascii() else _measure(item, levels_left - 1)
        except _InvalidValue as invalid:
            invalid.steps.append(step)
            raise
        if size > MAX_EVENT_BYTES:
            raise _InvalidValue(f"takes {TOO_LARGE}")
    return size


def _measure_text(text: str) -> int:
    try:
        return len(text.encode())
    except UnicodeEncodeError as error:
        raise _InvalidValue(
            f"has text with a lone surrogate at character {error.start}. Fix the text, or store it as bytes"
        ) from None


def _conversion_advice(kind: type) -> str:
    names = {base.__name__ for base in kind.__mro__}
    fallback = "Convert it to dicts, lists, text, numbers or bytes"
    return next((advice for name, advice in _CONVERSION_ADVICE.items() if name in names), fallback)

"""Converting dataclasses, Structs and pydantic models to plain data and back, without importing pydantic."""

import dataclasses
from datetime import datetime
from typing import Any

import msgspec

from eventstore.errors import InvalidInputError
from eventstore.format.validate import MAX_NESTING, check_value


def to_plain(value: Any) -> Any:
    """Return the value as it will be stored, with its models turned into plain data, or refuse it."""
    try:
        check_value(value, "value")
    except InvalidInputError:
        if not _holds_model(value, set(), MAX_NESTING):
            raise
    else:
        return value
    try:
        plain = _replace_models(value)
    except Exception as error:  # A model's own validators may raise anything.
        raise InvalidInputError(f"Cannot store the value as plain data: {error}.") from error
    check_value(plain, "value")
    return plain


def from_plain(value: Any, kind: Any, key: str) -> Any:
    try:
        return msgspec.convert(value, kind, str_keys=True, dec_hook=_validate_pydantic)
    except (msgspec.ValidationError, TypeError, NameError) as error:
        name = getattr(kind, "__name__", kind)
        raise InvalidInputError(f"The value of {key!r} cannot be read as {name}: {error}") from error


def _is_model(value: Any) -> bool:
    kind = type(value)
    return isinstance(value, msgspec.Struct) or dataclasses.is_dataclass(kind) or hasattr(kind, "model_dump")


def _holds_model(value: Any, seen: set[int], levels_left: int) -> bool:
    if type(value) not in (dict, list, tuple) or id(value) in seen or not levels_left:
        return _is_model(value)
    seen.add(id(value))
    items = value.values() if type(value) is dict else value
    return any(_holds_model(item, seen, levels_left - 1) for item in items)


def _replace_models(value: Any) -> Any:
    """Turn the models in a value into plain data.

    Inside a model, sets, enums and the like become plain too, since the model's type restores them.
    """
    if type(value) is dict:
        return {key: _replace_models(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return [_replace_models(item) for item in value]
    if not _is_model(value):
        return value
    kept = bytes, bytearray, memoryview, datetime
    plain = msgspec.to_builtins(value, builtin_types=kept, str_keys=True, enc_hook=_dump_pydantic)
    if not _same(value, plain):
        check_value(plain, "value")
        kind = getattr(value, "__orig_class__", type(value))  # with its type parameters, if it is generic
        if not _same(value, from_plain(plain, kind, type(value).__name__)):
            raise ValueError(
                f"this {type(value).__name__} would lose something, since a field is left out of its plain form or "
                "holds more than its type says. Give its fields exact types, or store a dict"
            )
    return plain


def _same(one: Any, other: Any) -> bool:
    """Compare by content: a model as its fields, a tuple as a list, and NaN as equal to itself."""
    one, other = _fields(one), _fields(other)
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(_same(item, other[key]) for key, item in one.items())
    if isinstance(one, list | tuple) and isinstance(other, list | tuple):
        return len(one) == len(other) and all(map(_same, one, other))
    return bool(one == other or (one != one and other != other))


def _fields(value: Any) -> Any:
    if isinstance(value, msgspec.Struct):
        return msgspec.structs.asdict(value)
    if dataclasses.is_dataclass(type(value)):
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    return dict(value) if _is_model(value) else value


def _dump_pydantic(value: Any) -> Any:
    if hasattr(value, "model_dump"):
        return value.model_dump(by_alias=False, round_trip=True)
    raise TypeError(f"it holds a {type(value).__name__}. Convert that field to text or numbers")


def _validate_pydantic(kind: type, value: Any) -> Any:
    if hasattr(kind, "model_validate"):
        return kind.model_validate(value, strict=False, by_alias=False, by_name=True)
    raise TypeError(f"{kind.__name__} is not a dataclass, Struct or pydantic model")

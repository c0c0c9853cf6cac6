"""Dataclasses, Structs and pydantic models, to plain data and back. pydantic is never imported."""

import dataclasses
from datetime import datetime
from typing import Any

import msgspec

from eventstore.errors import InvalidInputError
from eventstore.values import MAX_NESTING, check_value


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
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidInputError(f"Cannot store the value as plain data: {error}.") from error
    check_value(plain, "value")
    return plain


def from_plain(value: Any, kind: Any, key: str) -> Any:
    try:
        return msgspec.convert(value, kind, str_keys=True, dec_hook=_validate_pydantic)
    except (msgspec.ValidationError, TypeError) as error:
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
    """Inside a model, sets, enums and the like become plain too: its type is what brings them back."""
    if type(value) is dict:
        return {key: _replace_models(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return [_replace_models(item) for item in value]
    if _is_model(value):
        return msgspec.to_builtins(value, builtin_types=(bytes, datetime), str_keys=True, enc_hook=_dump_pydantic)
    return value


def _dump_pydantic(value: Any) -> Any:
    if hasattr(value, "model_dump"):
        return value.model_dump(by_alias=True, round_trip=True)
    raise TypeError(f"it holds a {type(value).__name__}. Convert that field to text or numbers")


def _validate_pydantic(kind: type, value: Any) -> Any:
    if hasattr(kind, "model_validate"):
        return kind.model_validate(value, strict=False)
    raise TypeError(f"{kind.__name__} is no dataclass, Struct or pydantic model")

"""Decodes the output of LangGraph's serializer into plain data, without LangGraph and without creating any object.

The serializer writes MessagePack. An object is an extension type whose content is MessagePack again: usually an array
of its module, its class name, and its fields or arguments. Only the fields or arguments are kept, so a message becomes
a dict, a set becomes a list, and a UUID or a datetime becomes text.
"""

import json
from typing import Any

import msgspec

_OBJECTS = range(6)  # constructor calls, method calls and pydantic models
_POSITIONAL_ARGUMENTS, _NUMPY_ARRAY, DELTA_SNAPSHOT = 1, 6, 7
_MAX_LEVELS = 48

MSGPACK = "msgpack"
ENCRYPTED, UNKNOWN_FORMAT = "encrypted", "in a format that only its program can read"
DAMAGED = "damaged, or partly erased"


class Undecoded(msgspec.Struct, frozen=True):
    """A placeholder for a value that cannot be decoded. `why` is ENCRYPTED, UNKNOWN_FORMAT or DAMAGED."""

    why: str

    def __str__(self) -> str:
        return f"({self.why})"


def is_encrypted(format: str) -> bool:
    return "+" in format  # EncryptedSerializer adds its cipher's name.


def decode_value(format: str, data: bytes) -> Any:
    """Decode the result of `dumps_typed` into plain data, or return an `Undecoded`. Pickles are never loaded."""
    if is_encrypted(format):
        return Undecoded(ENCRYPTED)
    if format == "null":
        return None
    if format in ("bytes", "bytearray"):
        return data
    try:
        if format == MSGPACK:
            return _decode(data)
        if format == "json":
            return _decode(msgspec.msgpack.encode(json.loads(data, object_hook=_json_object)))  # to check its text
    except (msgspec.DecodeError, ValueError, TypeError, LookupError, OverflowError, RecursionError):
        pass
    return Undecoded(UNKNOWN_FORMAT)


def or_placeholder(value: Any) -> Any:
    """Return a decoded value, or for an `Undecoded`, a text that says why it is missing."""
    return str(value) if isinstance(value, Undecoded) else value


def with_text_keys(value: Any, levels: int = _MAX_LEVELS) -> Any:
    """Return a decoded value as JSON can hold it: the keys of its dicts are text, and it is not nested too deep."""
    if type(value) not in (dict, list):
        return value
    if not levels:
        return "(nested too deep)"
    if type(value) is list:
        return [with_text_keys(item, levels - 1) for item in value]
    return {str(name): with_text_keys(item, levels - 1) for name, item in value.items()}


def _decode(data: bytes | memoryview) -> Any:
    return msgspec.msgpack.decode(data, ext_hook=_extension)


def _extension(code: int, data: memoryview) -> Any:
    content = _decode(data)
    if code == _NUMPY_ARRAY:
        item_type, shape, *_ = content
        return f"(an array of {item_type}, with the shape {shape})"
    if code not in _OBJECTS:
        return content if code == DELTA_SNAPSHOT else f"(an object of MessagePack's extension type {code})"
    module, name, fields, *_ = content
    if code == _POSITIONAL_ARGUMENTS and (module, name) == ("datetime", "date"):
        return "{:04}-{:02}-{:02}".format(*fields)
    return fields


def _json_object(fields: dict[str, Any]) -> Any:
    """Unwrap an object of the serializer's older JSON format, which is a constructor call with a field `lc`."""
    is_call = "lc" in fields and fields.get("type") == "constructor"
    return fields.get("kwargs", fields.get("args")) if is_call else fields

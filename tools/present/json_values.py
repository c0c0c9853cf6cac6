"""Lossless JSON for stored values.

Bytes, times and non-finite floats are written as tagged objects, such as {"$base64": "..."}, so that they cannot be
mistaken for text or null. A dict that looks like a tagged object is wrapped in {"$dict": ...}.
"""

import json
import math
import re
from binascii import a2b_base64, b2a_base64
from collections.abc import Callable
from datetime import datetime
from typing import Any

from eventstore.errors import InvalidInputError

# Characters above the C0 controls that can affect a terminal: DEL, C1 controls, line separators and bidi controls.
ACTIVE_CHARACTERS = "\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069"

_ACTIVE = re.compile(f"[{ACTIVE_CHARACTERS}]")
_DECODERS: dict[str, Callable[[str], Any]] = {
    "$base64": lambda text: a2b_base64(text, strict_mode=True),
    "$float": float,
    "$datetime": datetime.fromisoformat,
}
_TAGS = frozenset({*_DECODERS, "$dict"})


def dump_json(value: Any, convert: Callable[[Any], Any] | None = None, indent: int | None = None) -> str:
    """Return JSON that is safe to print on a terminal. `convert` is applied to each part of the value first."""
    text = json.dumps(encode_tagged(value, convert), ensure_ascii=False, allow_nan=False, indent=indent)
    return _ACTIVE.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def decode_tagged(value: Any) -> Any:
    """Replace the tagged objects in parsed JSON with the values that they encode."""
    if type(value) is list:
        return [decode_tagged(item) for item in value]
    if type(value) is not dict:
        return value
    if _is_tagged(value):
        [(name, encoded)] = value.items()
        if name != "$dict" or type(encoded) is not dict:
            try:
                return _DECODERS[name](encoded)
            except (KeyError, TypeError, ValueError):
                raise InvalidInputError(f"{encoded!r:.40} is not a valid {name}.") from None
        value = encoded
    return {key: decode_tagged(item) for key, item in value.items()}


def encode_tagged(value: Any, convert: Callable[[Any], Any] | None = None) -> Any:
    """Return a value as data that JSON can hold. `convert` is applied to each part of it first."""
    if convert:
        value = convert(value)
    if isinstance(value, dict):
        fields = {key: encode_tagged(item, convert) for key, item in value.items()}
        return {"$dict": fields} if _is_tagged(fields) else fields
    if isinstance(value, list | tuple):
        return [encode_tagged(item, convert) for item in value]
    if isinstance(value, datetime):
        return {"$datetime": value.isoformat()}
    if isinstance(value, bytes):
        return {"$base64": b2a_base64(value, newline=False).decode()}
    if isinstance(value, float) and not math.isfinite(value):
        return {"$float": repr(value)}
    return value


def _is_tagged(fields: dict[str, Any]) -> bool:
    return len(fields) == 1 and fields.keys() <= _TAGS

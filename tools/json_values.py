"""What JSON cannot hold, spelled out as an object with one field, so that it cannot pass for text or null."""

import json
import math
import re
from binascii import a2b_base64, b2a_base64
from collections.abc import Callable
from datetime import datetime
from typing import Any

from eventstore.errors import InvalidInputError

# What can act on a terminal, beside the ASCII control codes: further codes, line separators, and marks that reorder.
ACTIVE_CHARACTERS = "\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069"

_ACTIVE = re.compile(f"[{ACTIVE_CHARACTERS}]")
_READERS: dict[str, Callable[[str], Any]] = {
    "$base64": lambda text: a2b_base64(text, strict_mode=True),
    "$float": float,
    "$datetime": datetime.fromisoformat,
}
_SPELLINGS = frozenset({*_READERS, "$dict"})


def dump_json(value: Any, convert: Callable[[Any], Any] | None = None, indent: int | None = None) -> str:
    """Return JSON that is safe to print. `convert` may replace each part of the value first."""
    text = json.dumps(_spell(value, convert), ensure_ascii=False, allow_nan=False, indent=indent)
    return _ACTIVE.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def _spell(value: Any, convert: Callable[[Any], Any] | None) -> Any:
    if convert:
        value = convert(value)
    if isinstance(value, dict):
        fields = {key: _spell(item, convert) for key, item in value.items()}
        return {"$dict": fields} if _is_spelling(fields) else fields
    if isinstance(value, list | tuple):
        return [_spell(item, convert) for item in value]
    if isinstance(value, datetime):
        return {"$datetime": value.isoformat()}
    if isinstance(value, bytes):
        return {"$base64": b2a_base64(value, newline=False).decode()}
    if isinstance(value, float) and not math.isfinite(value):
        return {"$float": repr(value)}
    return value


def unspell(value: Any) -> Any:
    if type(value) is list:
        return [unspell(item) for item in value]
    if type(value) is not dict:
        return value
    if _is_spelling(value):
        [(name, spelled)] = value.items()
        if name != "$dict" or type(spelled) is not dict:
            try:
                return _READERS[name](spelled)
            except (KeyError, TypeError, ValueError):
                raise InvalidInputError(f"{spelled!r:.40} is no valid {name}.") from None
        value = spelled
    return {key: unspell(item) for key, item in value.items()}


def _is_spelling(fields: dict[str, Any]) -> bool:
    return len(fields) == 1 and fields.keys() <= _SPELLINGS

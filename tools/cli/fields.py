"""The library's results as the fields that --json prints."""

from datetime import datetime
from typing import Any

import msgspec

_HASHES = ("hash", "prev_hash", "digest")
_WRITTEN = ("actor", "run", "reason", "causes")
# By the type's name, so that printing one type does not load them all.
_JSON_FIELDS: dict[str, tuple[str, ...]] = {
    "Event": (
        *("seq", "time", "type", "version", "namespace", "key", "data", *_WRITTEN),
        *("sources", "valid_from", "idempotency_key", "ends_batch", "hash", "prev_hash"),
    ),
    "Entry": (
        *("namespace", "key", "value", "seq", "time", "kind", "stratum", "grade", "weight", *_WRITTEN),
        *("expires_at", "expired", "probe", "sources", "origin", "deleted", "deleted_as", "reverted"),
        *("valid_from", "valid_until", "stated_from", "conversation", "role", "author", "message"),
    ),
    "Change": ("namespace", "key", "action", "before", "after", "deletion"),
    "Point": ("seq", "time"),
    "Piece": ("seq", "section", "text", "tokens", "is_cut", "entry"),
    "Context": (
        *("namespace", "point", "budget_tokens", "tokens", "text"),
        *("messages", "pieces", "left_out", "missing_anchors"),
    ),
}


def fields_of(value: msgspec.Struct) -> dict[str, Any]:
    """Unless a type's fields are listed above, they are all of them, and its properties."""
    properties = (name for name, member in vars(type(value)).items() if isinstance(member, property))
    names = _JSON_FIELDS.get(type(value).__name__) or (*value.__struct_fields__, *properties)
    fields = {name: getattr(value, name) for name in names}
    return fields | {name: fields[name].hex() for name in _HASHES if fields.get(name)}


def as_plain(value: Any) -> Any:
    if isinstance(value, msgspec.Struct):
        return fields_of(value)
    return value.isoformat() if isinstance(value, datetime) else value

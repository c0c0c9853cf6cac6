"""The JSON fields of each result type, as --json prints them."""

from datetime import datetime
from typing import Any

import msgspec

_HASHES = ("hash", "prev_hash", "digest")
_ATTRIBUTION = ("actor", "run", "reason", "causes")
_EVENT = (
    *("seq", "time", "type", "version", "namespace", "key", "data", *_ATTRIBUTION),
    *("sources", "valid_from", "idempotency_key", "ends_batch", "hash", "prev_hash"),
)
# Keyed by class name, so that printing one type does not import them all.
_JSON_FIELDS: dict[str, tuple[str, ...]] = {
    "Event": _EVENT,
    "Effect": (*_EVENT, "via", "depth", "distance"),
    "Entry": (
        *("namespace", "key", "value", "seq", "time", "kind", "stratum", "grade", "weight", *_ATTRIBUTION),
        *("expires_at", "expired", "probe", "sources", "origin", "deleted", "deleted_as", "reverted"),
        *("valid_from", "valid_until", "stated_from", "conversation", "role", "author", "message", "metadata"),
    ),
    "Change": ("namespace", "key", "action", "before", "after", "deletion"),
    "Point": ("seq", "time"),
    "Piece": ("seq", "section", "text", "tokens", "is_cut", "outdated", "is_erased", "source", "entry"),
    "Shown": (
        *("receipt", "namespace", "point", "is_exact", "cuts_known", "differences", "note"),
        *("text", "messages", "pieces"),
    ),
    "Context": (
        *("namespace", "point", "budget_tokens", "tokens", "text"),
        *("messages", "pieces", "left_out", "missing_anchors"),
    ),
}


def fields_of(value: msgspec.Struct) -> dict[str, Any]:
    """Return a result's JSON fields: those in `_JSON_FIELDS`, or else all its fields and properties."""
    properties = (name for name, member in vars(type(value)).items() if isinstance(member, property))
    names = _JSON_FIELDS.get(type(value).__name__) or (*value.__struct_fields__, *properties)
    fields = {name: getattr(value, name) for name in names}
    return fields | {name: fields[name].hex() for name in _HASHES if fields.get(name)}


def as_plain(value: Any) -> Any:
    """Convert a result to a dict and a time to ISO 8601. Other values are returned unchanged."""
    if isinstance(value, msgspec.Struct):
        return fields_of(value)
    return value.isoformat() if isinstance(value, datetime) else value

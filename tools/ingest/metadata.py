"""Turning what a record has beside its content into an entry's metadata."""

from contextlib import suppress
from typing import Any

from eventstore.errors import InvalidInputError
from eventstore.tools.textio.json_records import parse_json

FIELD = "metadata"


def metadata_from(fields: dict[str, Any]) -> dict[str, Any] | None:
    """Return a record's other fields as metadata, without the empty ones, or None if nothing is left.

    The field `metadata` is unpacked if it is an object, or the JSON text of one, as in a CSV cell or a database's dump.
    Its names then win over the record's. If it is anything else, it stays a field like the others.
    """
    kept = {name: value for name, value in fields.items() if value not in (None, "", [])}
    own = kept.get(FIELD)
    if type(own) is str:
        with suppress(InvalidInputError):
            own = parse_json(own)
    if own is None or type(own) is dict:
        kept = {name: value for name, value in kept.items() if name != FIELD} | (own or {})
    return kept or None

"""Parses a JSON object that a person typed, such as metadata or a filter on it."""

from typing import Any

from eventstore.errors import InvalidInputError
from eventstore.tools.present.json_values import decode_tagged
from eventstore.tools.textio.json_records import parse_json


def parse_object(text: str) -> dict[str, Any]:
    """Parse a JSON object, in which a datetime or bytes may be spelled out as in an export."""
    try:
        parsed = decode_tagged(parse_json(text))
    except RecursionError:
        raise InvalidInputError("It is nested too deep.") from None
    if type(parsed) is not dict:
        raise InvalidInputError('It must be a JSON object, such as {"topic": "travel"}.')
    return parsed

"""A value that is given on the command line."""

import sys
from typing import Any

from eventstore import InvalidInputError
from eventstore.tools.json_input import parse_json
from eventstore.values import MAX_EVENT_BYTES, TOO_LARGE


def value_of(argument: str, from_json: bool) -> Any:
    text = _read_standard_input() if argument == "-" else argument
    return parse_json(text) if from_json else text


def _read_standard_input() -> str:
    if sys.stdin is None:
        raise InvalidInputError("Standard input is closed.")
    content = sys.stdin.buffer.read(MAX_EVENT_BYTES + 1)
    if len(content) > MAX_EVENT_BYTES:
        raise InvalidInputError(f"The value takes {TOO_LARGE}.")
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InvalidInputError("Standard input is not UTF-8 text.") from None

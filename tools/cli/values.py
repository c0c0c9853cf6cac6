"""What the user hands over: a value on the command line or on standard input, and small files of text."""

import sys
from typing import Any

from eventstore.errors import InvalidInputError
from eventstore.tools.small_files import read_text, read_whole
from eventstore.values import MAX_EVENT_BYTES, TOO_LARGE


def value_of(argument: str, from_json: bool) -> Any:
    text = _read_standard_input() if argument == "-" else argument
    if not from_json:
        return text
    from eventstore.tools.json_input import parse_json  # slow to import, and seldom needed

    return parse_json(text)


def read_if_given(path: str | None) -> str | None:
    return None if path is None else read_text(path)


def _read_standard_input() -> str:
    if sys.stdin is None:
        raise InvalidInputError("Standard input is closed.")
    return read_whole(sys.stdin.buffer, "Standard input", MAX_EVENT_BYTES, f"The value takes {TOO_LARGE}.")

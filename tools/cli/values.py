"""Reads a command's input: a value from an argument or standard input, or a small text file."""

import sys
from typing import Any

from eventstore.errors import InvalidInputError
from eventstore.format.validate import MAX_EVENT_BYTES, TOO_LARGE
from eventstore.tools.textio.small_files import read_text, read_whole


def parse_value(argument: str, from_json: bool) -> Any:
    """Return an argument's value, parsed as JSON if asked. The argument - means standard input."""
    text = _read_standard_input() if argument == "-" else argument
    if not from_json:
        return text
    from eventstore.tools.textio.json_records import parse_json  # slow to import, and seldom needed

    return parse_json(text)


def read_if_given(path: str | None) -> str | None:
    return None if path is None else read_text(path)


def _read_standard_input() -> str:
    if sys.stdin is None:
        raise InvalidInputError("Standard input is closed.")
    return read_whole(sys.stdin.buffer, "Standard input", MAX_EVENT_BYTES, f"The value takes {TOO_LARGE}.")

"""What the user hands over: a value on the command line or on standard input, and small files of text."""

import sys
from typing import IO, Any

import click

from eventstore.backends.files import refusals
from eventstore.errors import InvalidInputError
from eventstore.values import MAX_EVENT_BYTES, TOO_LARGE

_MOST_FILE_BYTES = 24 * 1024 * 1024  # A proof may hold a whole event.


def value_of(argument: str, from_json: bool) -> Any:
    text = _read_standard_input() if argument == "-" else argument
    if not from_json:
        return text
    from eventstore.tools.json_input import parse_json  # slow to import, and seldom needed

    return parse_json(text)


def read_text(path: str) -> str:
    too_large = f"{path} has more than {_MOST_FILE_BYTES:,} bytes, and is no key, checkpoint or proof."
    with refusals(f"read {path}"), click.open_file(path, "rb") as file:
        return _read(file, path, _MOST_FILE_BYTES, too_large)


def read_if_given(path: str | None) -> str | None:
    return None if path is None else read_text(path)


def _read_standard_input() -> str:
    if sys.stdin is None:
        raise InvalidInputError("Standard input is closed.")
    return _read(sys.stdin.buffer, "Standard input", MAX_EVENT_BYTES, f"The value takes {TOO_LARGE}.")


def _read(file: IO[bytes], name: str, most_bytes: int, too_large: str) -> str:
    content = file.read(most_bytes + 1)
    if len(content) > most_bytes:
        raise InvalidInputError(too_large)
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InvalidInputError(f"{name} is not UTF-8 text.") from None

"""Text that is read whole: a secret, a key, a checkpoint, a proof or one value."""

from typing import IO

import click

from eventstore.backends.files import refusals
from eventstore.errors import InvalidInputError

SECRET_VARIABLE = "EVENTSTORE_SECRET"

_MOST_FILE_BYTES = 24 * 1024 * 1024  # A proof may hold a whole event.


def read_secret(path: str) -> str:
    if not (secret := read_text(path).strip()):
        raise InvalidInputError(f"The secret's file {path} is empty.")
    return secret


def read_text(path: str) -> str:
    too_large = f"{path} has more than {_MOST_FILE_BYTES:,} bytes, and is no key, checkpoint or proof."
    with refusals(f"read {path}"), click.open_file(path, "rb") as file:
        return read_whole(file, path, _MOST_FILE_BYTES, too_large)


def read_whole(file: IO[bytes], name: str, most_bytes: int, too_large: str) -> str:
    content = file.read(most_bytes + 1)
    if len(content) > most_bytes:
        raise InvalidInputError(too_large)
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InvalidInputError(f"{name} is not UTF-8 text.") from None

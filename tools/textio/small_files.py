"""Reading small text files whole: a secret, a key, a checkpoint, a proof or one value."""

from typing import IO

import click

from eventstore.errors import InvalidInputError
from eventstore.util.fs import translate_os_errors

SECRET_VARIABLE = "EVENTSTORE_SECRET"

_MAX_FILE_BYTES = 24 * 1024 * 1024  # A proof may hold a whole event.


def read_secret(path: str) -> str:
    if not (secret := read_text(path).strip()):
        raise InvalidInputError(f"The secret's file {path} is empty.")
    return secret


def read_text(path: str) -> str:
    too_large = f"{path} has more than {_MAX_FILE_BYTES:,} bytes, too many for a key, a checkpoint or a proof."
    with translate_os_errors(f"read {path}"), click.open_file(path, "rb") as file:
        return read_whole(file, path, _MAX_FILE_BYTES, too_large)


def read_whole(file: IO[bytes], name: str, max_bytes: int, too_large: str) -> str:
    """Read a file as UTF-8. If it has over `max_bytes`, raise an error with the message `too_large`."""
    content = file.read(max_bytes + 1)
    if len(content) > max_bytes:
        raise InvalidInputError(too_large)
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InvalidInputError(f"{name} is not UTF-8 text.") from None

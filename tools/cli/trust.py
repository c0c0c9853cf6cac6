"""The secret and the witness, which every command on a store takes. Others can see arguments, so no secret is one."""

import os
from collections.abc import Callable
from typing import Any, TypeVar

import click

from eventstore.backends.files import refusals
from eventstore.errors import InvalidInputError

Command = TypeVar("Command", bound=Callable[..., Any])

SECRET_VARIABLE = "EVENTSTORE_SECRET"

_MOST_BYTES = 24 * 1024 * 1024  # A proof may hold a whole event.


def flags(command: Command) -> Command:
    for name, text in (
        ("witness", "A file, kept elsewhere, with the head."),
        ("secret-file", "The secret of its seals."),
    ):
        variable = "EVENTSTORE_" + name.upper().replace("-", "_")
        command = click.option(
            f"--{name}",
            metavar="FILE",
            envvar=variable,
            show_envvar=True,
            expose_value=False,
            callback=_keep,
            help=text,
        )(command)
    return command


def given() -> dict[str, Any]:
    kept = click.get_current_context().meta
    secret = read_secret(kept["secret_file"]) if kept["secret_file"] else os.environ.get(SECRET_VARIABLE, "").strip()
    return {"secret": secret or None, "witness": kept["witness"]}


def read_secret(path: str) -> str:
    if not (secret := read_text(path).strip()):
        raise InvalidInputError(f"The secret's file {path} is empty.")
    return secret


def read_text(path: str) -> str:
    with refusals(f"read {path}"), click.open_file(path, "rb") as file:
        content: bytes = file.read(_MOST_BYTES + 1)
    if len(content) > _MOST_BYTES:
        raise InvalidInputError(f"{path} has more than {_MOST_BYTES:,} bytes, and is no key, checkpoint or proof.")
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InvalidInputError(f"{path} is not UTF-8 text.") from None


def _keep(context: click.Context, parameter: click.Parameter, value: str | None) -> None:
    context.meta[str(parameter.name)] = value

"""The secret and the witness, which every command on a store takes. Others can see arguments, so no secret is one."""

import os
from typing import Any

import click

from eventstore.tools.small_files import SECRET_VARIABLE, read_secret


def secret_and_witness() -> dict[str, Any]:
    kept = click.get_current_context().meta
    secret = read_secret(kept["secret_file"]) if kept["secret_file"] else os.environ.get(SECRET_VARIABLE, "").strip()
    return {"secret": secret or None, "witness": kept["witness"]}


def keep(context: click.Context, parameter: click.Parameter, value: str | None) -> None:
    context.meta[str(parameter.name)] = value

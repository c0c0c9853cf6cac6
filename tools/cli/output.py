"""Prints text and JSON. Control characters are escaped, so that stored data cannot affect the terminal.

Every command imports this module, so the code for JSON and for escaping is imported only when needed.
"""

import re
from collections.abc import Callable, Sequence
from datetime import datetime
from functools import cache, partial
from typing import Any

import click

TIME_WIDTH = len("2026-03-01T12:00:00.000001Z")  # of a column of times, of which some may have no fraction

_UNSAFE_IN_A_LINE = "[\x00-\x1f{}]"
_UNSAFE_IN_A_BLOCK = "\r(?!\n)|[\x00-\x08\x0b\x0c\x0e-\x1f{}]"
_MAX_TRUNCATED_CHARACTERS = 100


def escape(text: str, *, keep_lines: bool = False) -> str:
    """Replace control characters with backslash escapes. `keep_lines` keeps line breaks and tabs."""
    if (text.replace("\n", "") if keep_lines else text).isprintable():
        return text
    from eventstore.tools.present.json_values import ACTIVE_CHARACTERS

    unsafe = (_UNSAFE_IN_A_BLOCK if keep_lines else _UNSAFE_IN_A_LINE).format(ACTIVE_CHARACTERS)
    return re.sub(unsafe, lambda match: match[0].encode("unicode_escape").decode(), text)


def print_line(line: str = "", *, err: bool = False) -> None:
    """Print text as one line, with control characters escaped."""
    click.echo(escape(line), err=err)


def print_section(title: str, lines: Sequence[str]) -> None:
    """Print the lines under a title, or nothing if there are none."""
    if lines:
        print_line(title)
    for line in lines:
        print_line(f"  {line}")


def failure(message: str) -> click.ClickException:
    """Return an exception that ends the command with this message and exit code 1."""
    return click.ClickException(escape(message))


def print_json(value: Any) -> None:
    print_json_line(to_json(value))


def print_json_line(line: str) -> None:
    click.echo(line.encode(errors="backslashreplace"))  # JSON is UTF-8, whatever the locale.


def to_json(value: Any) -> str:
    return _json_writer()(value)


def truncate(text: str) -> str:
    return text if len(text) <= _MAX_TRUNCATED_CHARACTERS else text[: _MAX_TRUNCATED_CHARACTERS - 3] + "..."


def show_time(moment: datetime) -> str:
    """Return a time with its fraction of a second, so that an event's time, given as a point, includes the event."""
    return moment.isoformat().replace("+00:00", "Z")


@cache
def _json_writer() -> Callable[[Any], str]:
    from eventstore.tools.present.json_fields import as_plain
    from eventstore.tools.present.json_values import dump_json

    return partial(dump_json, convert=as_plain)

"""Events as lines for people, and as rows for spreadsheets."""

import csv
import io
from collections.abc import Callable

import click

from eventstore import Event
from eventstore.points import TAG_TYPE
from eventstore.projections.memory.entries import RETRACTION, TYPES, VERSION, entry_of
from eventstore.projections.memory.marks import MARKS
from eventstore.projections.memory.settings import DEFAULTS
from eventstore.tools.cli.entries import show_origin, show_version
from eventstore.tools.cli.output import brief, escape, show_time, to_json

_COLUMNS = ("seq", "time", "type", "namespace", "key", "data", "actor", "run", "reason", "causes", "valid_from", "hash")
_FORMULA_STARTS = ("=", "+", "-", "@", "\uff1d", "\uff0b", "\uff0d", "\uff20")


def show_event(event: Event) -> str:
    return f"{event.seq:>6}  {describe(event)}"


def describe(event: Event) -> str:
    if event.type in TYPES and event.version == VERSION:
        what = "" if event.data is None else show_version(entry_of(event), brief)
    elif event.type == TAG_TYPE:
        what = f"seq {event.data['seq']}"
    elif event.is_placeholder:
        what = f"as event {event.data['by']} records"
    elif event.type in (*MARKS, RETRACTION) and event.version == VERSION:
        told = {name: value for name, value in event.data.items() if _is_telling(name, value)}
        what = brief(to_json(told)) if told else ""
    else:
        what = "" if event.data is None else brief(to_json(event.data))
    columns = (show_time(event.time), event.type, event.namespace, None if event.type in MARKS else event.key, what)
    return "  ".join(column for column in columns if column) + show_origin(event)


def csv_printer() -> Callable[[Event], None]:
    """Print the header, and return the function that prints a row."""
    _print_row(_COLUMNS)

    def print_event(event: Event) -> None:
        names = event.type, event.namespace, event.key, None if event.data is None else to_json(event.data)
        origin = event.actor, event.run, event.reason, " ".join(map(str, event.causes))
        valid_from = event.valid_from.isoformat() if event.valid_from else None
        _print_row((str(event.seq), event.time.isoformat(), *names, *origin, valid_from, event.hash.hex()))

    return print_event


def _print_row(cells: tuple[str | None, ...]) -> None:
    """A cell that a spreadsheet would run as a formula gets an apostrophe. All are quoted, whatever it splits at."""
    texts = (escape(cell or "") for cell in cells)
    row = io.StringIO()
    writer = csv.writer(row, quoting=csv.QUOTE_ALL)
    writer.writerow(f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text for text in texts)
    click.echo(row.getvalue().encode(), nl=False)


def _is_telling(field: str, value: object) -> bool:
    """Leave out what is for machines, and the settings that are as by default."""
    return field not in ("point", "digest", "ends") and value != getattr(DEFAULTS, field, [])

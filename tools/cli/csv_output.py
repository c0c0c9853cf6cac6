"""Prints events as CSV, for `eventstore log --csv`."""

from collections.abc import Callable

import click

from eventstore import Event
from eventstore.projections.threads.steps import StepDecoder
from eventstore.tools.cli.output import escape, to_json
from eventstore.tools.present.spreadsheet import csv_row

_COLUMNS = ("seq", "time", "type", "namespace", "key", "data", "actor", "run", "reason", "causes", "valid_from", "hash")


def csv_printer(steps: StepDecoder) -> Callable[[Event], None]:
    """Print the header, and return the function that prints a row. The data of a LangGraph step is decoded."""
    _print_row(_COLUMNS)

    def print_event(event: Event) -> None:
        data = steps.decoded(event) or event.data
        names = event.type, event.namespace, event.key, None if data is None else to_json(data)
        origin = event.actor, event.run, event.reason, " ".join(map(str, event.causes))
        valid_from = event.valid_from.isoformat() if event.valid_from else None
        _print_row((str(event.seq), event.time.isoformat(), *names, *origin, valid_from, event.hash.hex()))

    return print_event


def _print_row(cells: tuple[str | None, ...]) -> None:
    click.echo(csv_row(escape(cell or "") for cell in cells), nl=False)

"""The CSV export, with a row for each fact, message or event."""

import codecs
from collections.abc import Iterator

from eventstore.tools.formats.readable.collect import rows_of
from eventstore.tools.formats.readable.text import printable, time_text
from eventstore.tools.formats.subtree import Subtree
from eventstore.tools.present.spreadsheet import csv_row

_COLUMNS = ("namespace", "section", "name", "text", "time", "details", "actor", "run", "reason")
_MAX_CELL_CHARACTERS = 16_000  # Excel's limit is 32,767 UTF-16 units, and a character takes up to two.


def to_csv(subtree: Subtree, history: bool) -> Iterator[bytes]:
    """Yield the file in pieces. Text that is too long for a cell continues in the next row."""
    yield codecs.BOM_UTF8  # Without it, Excel reads the file in a local encoding.
    yield csv_row((*_COLUMNS, "number") if history else _COLUMNS)
    for row in rows_of(subtree, history):
        names = [printable(name) for name in (row.namespace, row.section, row.name)]
        details, number = "; ".join(row.details), [str(row.seq or "")] if history else []
        cells = [
            printable(cell or "") for cell in (row.text, time_text(row.time), details, row.actor, row.run, row.reason)
        ]
        for start in range(0, max(map(len, cells)), _MAX_CELL_CHARACTERS):
            pieces = [cell[start : start + _MAX_CELL_CHARACTERS] for cell in cells]
            if start:
                pieces[1] = "(continued)"
            yield csv_row((*names, *pieces, *number))

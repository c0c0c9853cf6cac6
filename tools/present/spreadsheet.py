"""CSV rows that are safe to open in a spreadsheet."""

import csv
import io
from collections.abc import Iterable

_FORMULA_STARTS = ("=", "+", "-", "@", "\uff1d", "\uff0b", "\uff0d", "\uff20")


def csv_row(cells: Iterable[str]) -> bytes:
    """Encode a row. A cell that would run as a formula gets an apostrophe, and all cells are quoted."""
    row = io.StringIO()
    safe = (f"'{cell}" if cell.lstrip().startswith(_FORMULA_STARTS) else cell for cell in cells)
    csv.writer(row, quoting=csv.QUOTE_ALL).writerow(safe)
    return row.getvalue().encode()

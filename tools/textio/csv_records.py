"""Reading a CSV file as records. The header is the first row with the wanted columns, and decides the delimiter."""

import csv
import re
from collections.abc import Collection, Iterator
from io import TextIOWrapper
from itertools import islice
from typing import TextIO

import msgspec

from eventstore.errors import InvalidInputError
from eventstore.format.validate import MAX_EVENT_BYTES
from eventstore.tools.present.wording import count
from eventstore.tools.textio.records import BYTE_ORDER_MARK, Record, numbered_lines, require_utf8

MAX_HEADER_LINE = 50

_DELIMITERS = ",;\t|"
_MAX_HEADER_CHARACTERS = 64 * 1024
_BLANK_LINE = re.compile(rf'sep=.|[\s"{_DELIMITERS}]*')  # Excel's delimiter hint, or an empty row
_SEPARATORS = re.compile(r"[\s_-]+")


class CsvHeader(msgspec.Struct, frozen=True):
    """A file's header row and its dialect.

    `is_spaced` says that a space follows each delimiter, and is not part of the next cell. `above` are the lines before
    the header that are not blank.
    """

    line: int
    columns: list[str]
    delimiter: str
    is_spaced: bool
    wanted: Collection[str]
    above: list[str]

    def notes(self) -> list[str]:
        if not self.above:
            return []
        lines = count(len(self.above), "line")
        return [f"Left out {lines} above the header on line {self.line}, beginning with {self.above[0]!r:.80}."]


def column_name(title: str) -> str:
    """Normalise a column's title, so that `Valid From` and `valid_from` are the same name."""
    return _SEPARATORS.sub("_", title.removeprefix(BYTE_ORDER_MARK).strip().casefold())


def find_header(prefix: str, wanted: Collection[str]) -> CsvHeader | None:
    """Return the first row in the start of a file that has all the wanted columns, or None."""
    lines = prefix.split("\n", MAX_HEADER_LINE)[:MAX_HEADER_LINE]
    for number, line in enumerate(lines, 1):
        for delimiter in _DELIMITERS:
            titles = next(csv.reader([line[:_MAX_HEADER_CHARACTERS]], delimiter=delimiter, skipinitialspace=True), [])
            columns = list(map(column_name, titles))
            if set(wanted) <= set(columns):
                above = [each for each in lines[: number - 1] if not _BLANK_LINE.fullmatch(each)]
                return CsvHeader(number, columns, delimiter, f"{delimiter} " in line, wanted, above)
    return None


def read_csv(file: TextIO, header: CsvHeader) -> Iterator[Record]:
    """Yield each row below the header as a dict of text. Empty rows and repeats of the header are skipped."""
    named = [name for name in header.columns if name]
    if twice := [name for name in named if named.count(name) > 1]:
        raise InvalidInputError(f"Line {header.line} has the column {twice[0]!r:.80} twice.")
    for line, cells in _rows(file, header):
        text = "".join(cells)
        may_be_header = all(map(text.casefold().__contains__, header.wanted))
        if text.strip() and not (may_be_header and _repeats_header(line, cells, header)):
            try:
                require_utf8(text, line)
                yield Record(f"Line {line}", _row(line, cells, header))
            except InvalidInputError as error:
                yield Record(f"Line {line}", fault=str(error))


def _rows(file: TextIO, header: CsvHeader) -> Iterator[tuple[int, list[str]]]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_EVENT_BYTES))  # The module has one limit for all readers.
    if isinstance(file, TextIOWrapper):
        file.reconfigure(newline="")  # A quoted cell keeps its line ends.
    lines = (line for _, line in islice(numbered_lines(file), header.line, None))
    rows = csv.reader(lines, delimiter=header.delimiter, skipinitialspace=header.is_spaced, strict=True)
    line = header.line + 1
    try:
        for cells in rows:
            yield line, cells
            line = header.line + rows.line_num + 1
    except csv.Error as error:  # After a stray quote, the start of the next row cannot be found.
        raise InvalidInputError(
            f"The row that begins on line {line} is not valid CSV: {error}. "
            "A cell that opens with a quote must end with one, and a quote inside it is doubled."
        ) from None


def _repeats_header(line: int, cells: list[str], header: CsvHeader) -> bool:
    """Say whether a row repeats the header. A different header raises, since its rows would be misread."""
    if not {cell.removeprefix(BYTE_ORDER_MARK).strip().casefold() for cell in cells}.issuperset(header.wanted):
        return False
    if list(map(column_name, cells)) != header.columns:
        raise InvalidInputError(
            f"Line {line} is the header of another table than line {header.line}. Import the tables one at a time."
        )
    return True


def _row(line: int, cells: list[str], header: CsvHeader) -> dict[str, str]:
    columns = header.columns
    if len(cells) == len(columns) and all(columns):
        return dict(zip(columns, cells, strict=True))
    last_named = max(number for number, name in enumerate(columns, 1) if name)
    if "".join(cells[last_named:]).strip():
        raise InvalidInputError(
            f"Line {line} has more cells than the header has names. "
            f"Put a cell that holds {header.delimiter!r} in double quotes."
        )
    named_cells = enumerate(zip(columns, cells, strict=False), 1)
    return {name or f"column {number}": cell for number, (name, cell) in named_cells if name or cell}

"""The rows of a CSV file. Its header is the row that has the wanted columns, and shows which delimiter is meant."""

import csv
import re
from collections.abc import Collection, Iterator
from itertools import islice
from typing import TextIO

import msgspec

from eventstore.errors import InvalidInputError
from eventstore.tools.text_input import BYTE_ORDER_MARK, Record, numbered_lines, require_utf8
from eventstore.tools.wording import count
from eventstore.values import MAX_EVENT_BYTES

MOST_LINES_TO_HEADER = 50

_DELIMITERS = ",;\t|"
_LONGEST_HEADER = 64 * 1024
_SAYS_NOTHING = re.compile(rf'sep=.|[\s"{_DELIMITERS}]*')  # A spreadsheet's hint, or its empty row.
_SEPARATORS = re.compile(r"[\s_-]+")


class Header(msgspec.Struct, frozen=True):
    """`is_spaced` says that a space follows each delimiter, and so is no part of the next cell.

    `above` are the lines before it that say anything.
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
    """`Valid From` and `valid_from` are one name."""
    return _SEPARATORS.sub("_", title.removeprefix(BYTE_ORDER_MARK).strip().casefold())


def find_header(opening: str, wanted: Collection[str]) -> Header | None:
    lines = opening.split("\n", MOST_LINES_TO_HEADER)[:MOST_LINES_TO_HEADER]
    for number, line in enumerate(lines, 1):
        for delimiter in _DELIMITERS:
            titles = next(csv.reader([line[:_LONGEST_HEADER]], delimiter=delimiter, skipinitialspace=True), [])
            columns = list(map(column_name, titles))
            if set(wanted) <= set(columns):
                above = [each for each in lines[: number - 1] if not _SAYS_NOTHING.fullmatch(each)]
                return Header(number, columns, delimiter, f"{delimiter} " in line, wanted, above)
    return None


def read_csv(file: TextIO, header: Header) -> Iterator[Record]:
    """Yield each row below the header as a dict of text. Empty rows, and the header's repeats, are passed over."""
    named = [name for name in header.columns if name]
    if twice := [name for name in named if named.count(name) > 1]:
        raise InvalidInputError(f"Line {header.line} has the column {twice[0]!r:.80} twice.")
    for line, cells in _rows(file, header):
        if "".join(cells).strip() and not _repeats_header(line, cells, header):
            try:
                yield Record(f"Line {line}", _row(line, cells, header))
            except InvalidInputError as error:
                yield Record(f"Line {line}", fault=str(error))


def _rows(file: TextIO, header: Header) -> Iterator[tuple[int, list[str]]]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_EVENT_BYTES))  # The module has one limit for all readers.
    lines = (line for _, line in islice(numbered_lines(file), header.line, None))
    rows = csv.reader(lines, delimiter=header.delimiter, skipinitialspace=header.is_spaced, strict=True)
    line = header.line + 1
    try:
        for cells in rows:
            yield line, cells
            line = header.line + rows.line_num + 1
    except csv.Error as error:  # After a stray quote, there is no telling where the next row begins.
        raise InvalidInputError(
            f"The row that begins on line {line} is not valid CSV: {error}. "
            "A cell that opens with a quote must end with one, and a quote inside it is doubled."
        ) from None


def _repeats_header(line: int, cells: list[str], header: Header) -> bool:
    """Another header refuses the file, since the rows below it would be read by the wrong one."""
    if not {cell.removeprefix(BYTE_ORDER_MARK).strip().casefold() for cell in cells}.issuperset(header.wanted):
        return False
    if list(map(column_name, cells)) != header.columns:
        raise InvalidInputError(
            f"Line {line} is the header of another table than that on line {header.line}. Import each by itself."
        )
    return True


def _row(line: int, cells: list[str], header: Header) -> dict[str, str]:
    require_utf8("".join(cells), line)
    columns = header.columns
    last_named = max(number for number, name in enumerate(columns, 1) if name)
    if "".join(cells[last_named:]).strip():
        raise InvalidInputError(
            f"Line {line} has more cells than the header has names. "
            f"Put a cell that holds {header.delimiter!r} in double quotes."
        )
    named_cells = enumerate(zip(columns, cells, strict=False), 1)
    return {name or f"column {number}": cell for number, (name, cell) in named_cells if name or cell}

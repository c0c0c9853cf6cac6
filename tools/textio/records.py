"""Records of a text file. Each has its location, so that a bad one can be reported or skipped."""

import os
import re
import stat
from collections.abc import Iterator
from contextlib import suppress
from io import TextIOWrapper, UnsupportedOperation
from typing import IO, Any, TextIO

import msgspec

from eventstore.errors import InvalidInputError

MAX_RECORD_CHARACTERS = 64 * 1024 * 1024
BYTE_ORDER_MARK = "\ufeff"

_UNDECODED = re.compile("[\udc80-\udcff]")


class Record(msgspec.Struct):
    """A line, a row, or an item of an array. One that could not be read has a `fault`, which names its location.

    The items of one array share an `array` number. `item_lines` has, by field, the lines on which an array's items
    begin. In a part of a large wrapper, `items_before` has the number of items in the earlier parts.
    """

    location: str
    value: Any = None
    fault: str | None = None
    array: int = 0
    item_lines: dict[str, list[int]] | None = None
    items_before: dict[str, int] | None = None

    def items(self, field: str, noun: str = "item") -> Iterator["Record"]:
        """Yield the items of the array in one of the record's fields."""
        lines = (self.item_lines or {}).get(field)
        first = (self.items_before or {}).get(field, 0) + 1
        for index, item in enumerate(self.value[field]):
            yield Record(f"{f'Line {lines[index]}' if lines else self.location}, {noun} {first + index}", item)


def open_text(file: IO[bytes]) -> TextIO:
    """Decode a file as UTF-8. Invalid bytes pass as surrogates, so that `require_utf8` can report their line."""
    with suppress(UnsupportedOperation):  # A file in a zip has no descriptor.
        if stat.S_ISCHR(os.fstat(file.fileno()).st_mode):
            raise InvalidInputError("It is a device, not a file.")
    return TextIOWrapper(file, encoding="utf-8-sig", errors="surrogateescape")


def is_utf8(text: str) -> bool:
    return text.isascii() or not _UNDECODED.search(text)


def require_utf8(text: str, first_line: int) -> None:
    if not text.isascii() and (found := _UNDECODED.search(text)):
        line = first_line + text.count("\n", 0, found.start())
        raise InvalidInputError(f"Line {line} is not UTF-8 text. Save the file as UTF-8.")


def too_large_error(line: int, excess: str) -> InvalidInputError:
    return InvalidInputError(
        f"The record that begins on line {line} has {excess}, which is the limit. "
        "Split it, or save the file with one record on each line."
    )


def numbered_lines(file: TextIO) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(iter(lambda: file.readline(MAX_RECORD_CHARACTERS + 1), ""), 1):
        if len(line) > MAX_RECORD_CHARACTERS:
            raise too_large_error(number, f"over {MAX_RECORD_CHARACTERS:,} characters")
        yield number, line


def peek(file: TextIO, characters: int) -> str:
    """Return the next characters without consuming them."""
    start = file.tell()
    prefix = file.read(characters)
    file.seek(start)
    return prefix

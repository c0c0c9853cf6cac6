"""Limits on the JSON that is held in memory at once.

A parsed value takes up to 250 bytes, however few characters it has. So values are counted in the text, before parsing.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from eventstore.errors import InvalidInputError
from eventstore.tools.textio import records

MAX_VALUES = 2_500_000
MAX_LEVELS = 500  # Code that recurses through a value, such as repr, needs room on the stack too.
MAX_EMPTY_RECORDS = 100_000  # in a row
MAX_FIELDS = 100_000  # of an object that is read field by field

# An export without history is one object. It may be longer than a record, and have more values as it gets longer.
EXPORT_NAME = "eventstore.memory"
MAX_EXPORT_CHARACTERS = 256 * 1024 * 1024
_EXPORT_CHARACTERS_PER_VALUE = 12

_SLICE_CHARACTERS = 256 * 1024


class JsonSize:
    """The size of JSON text that arrives in pieces.

    `values` counts the commas and opening brackets outside strings: one for each value, and one more if it is empty.
    """

    def __init__(self, text: str = "") -> None:
        self.characters = self.values = 0
        self._in_string = self._in_escape = False
        self.add(text)

    def add(self, text: str, start: int = 0, end: int | None = None) -> None:
        end = len(text) if end is None else end
        self.characters += end - start
        for at in range(start, end, _SLICE_CHARACTERS):
            piece = text[at + self._in_escape : min(at + _SLICE_CHARACTERS, end)].replace("\\\\", "")
            self._in_escape = piece.endswith("\\")
            parts = piece.replace('\\"', "").split('"')
            outside = "".join(parts[self._in_string :: 2])
            self._in_string ^= len(parts) % 2 == 0
            self.values += sum(map(outside.count, ",[{"))

    def excess(self, *, is_export: bool = False) -> str | None:
        """Return the words for the limit that the text is past, or None."""
        characters, values = records.MAX_RECORD_CHARACTERS, MAX_VALUES
        if is_export:
            characters, values = MAX_EXPORT_CHARACTERS, values + self.characters // _EXPORT_CHARACTERS_PER_VALUE
        if self.characters > characters:
            return f"over {characters:,} characters"
        return f"over {values:,} values" if self.values > values else None

    def require_within_limits(self, line: int, *, is_export: bool = False) -> None:
        if excess := self.excess(is_export=is_export):
            raise records.too_large_error(line, excess)


def excess_in(text: str, start: int = 0, end: int | None = None) -> str | None:
    """Return the words for the limit that one record's text is past, or None. Short text is not even counted."""
    if (len(text) if end is None else end) - start <= min(MAX_VALUES, records.MAX_RECORD_CHARACTERS):
        return None
    size = JsonSize()
    size.add(text, start, end)
    return size.excess()


def is_too_deep(value: Any) -> bool:
    level: list[Any] = [[value]]
    for _ in range(MAX_LEVELS + 1):
        members = (each.values() if type(each) is dict else each for each in level)
        if not (level := [each for some in members for each in some if type(each) in (dict, list)]):
            return False
    return True


@contextmanager
def within_memory(message: str) -> Iterator[None]:
    """Refuse input with this message if the process has too little memory even for what the limits allow."""
    try:
        yield
    except MemoryError:
        raise InvalidInputError(message) from None


def too_many_empty_error(location: str) -> InvalidInputError:
    return InvalidInputError(f"{location} follows {MAX_EMPTY_RECORDS:,} empty records in a row, which is the limit.")

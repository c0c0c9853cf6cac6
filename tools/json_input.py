"""The records of a JSON file, read as a stream: its documents or, of one that is an array, its items.

In JSON Lines, a line that cannot be read is one bad record. In any other file there is no telling where the next
record begins, so broken JSON ends the reading.
"""

import json
import math
import re
from collections.abc import Iterator
from itertools import count
from typing import Any, TextIO

from eventstore.errors import InvalidInputError
from eventstore.tools.text_input import (
    BYTE_ORDER_MARK,
    Record,
    numbered_lines,
    peek,
    require_utf8,
    require_within_limit,
)

WINDOW_CHARACTERS = 1024 * 1024

_GAP = re.compile(rf"[\s{BYTE_ORDER_MARK}]*")  # Files that were joined keep their byte order marks.
_WINDOWS_IN_A_FIRST_LINE = 16
_LONGEST_TOKEN = 16  # A cut in a word such as -Infinity, or in an escape, shows up to this far before the cut.


def read_json(file: TextIO) -> Iterator[Record]:
    return _read_lines(file) if _is_json_lines(file) else _read_documents(_Window(file))


def parse_json(text: str) -> Any:
    """Parse one document, naming the place of what is wrong."""
    try:
        return _STRICT.decode(text)
    except (ValueError, RecursionError) as error:
        raise _refusal(error, 1) from None


def _is_json_lines(file: TextIO) -> bool:
    """A first line that is very long may be a whole export, and is not read in one piece."""
    for characters in (WINDOW_CHARACTERS, _WINDOWS_IN_A_FIRST_LINE * WINDOW_CHARACTERS):
        opening = peek(file, characters)
        first, newline, rest = opening[_after_gap(opening, 0) :].partition("\n")
        if newline or len(opening) < characters:
            return _stands_alone(first, rest)
        if not first.startswith("{"):
            break
    return False


def _stands_alone(first: str, rest: str) -> bool:
    try:
        json.loads(first)
    except json.JSONDecodeError as error:
        if error.pos >= len(first.rstrip()):  # Either a document goes on below, or the first of the lines was cut.
            awaits_item = first.count("[") > first.count("]") and first.rstrip().endswith(("[", ","))
            return first[:1] == rest.lstrip("\n")[:1] == "{" and not awaits_item
    except (ValueError, RecursionError):
        pass
    return True


def _read_lines(file: TextIO) -> Iterator[Record]:
    arrays = count(1)
    for number, line in numbered_lines(file):
        place = f"Line {number}"
        try:
            documents = _documents_in(line.rstrip(), number)
        except InvalidInputError as error:
            yield Record(place, fault=str(error))
            continue
        for document in documents:
            if type(document) is list:
                array = next(arrays)
                yield from (Record(f"{place}, item {n}", item, array=array) for n, item in enumerate(document, 1))
            else:
                yield Record(place, document)


def _documents_in(line: str, number: int) -> list[Any]:
    """There are two where a writer left out a newline."""
    require_utf8(line, number)
    documents, end = [], 0
    try:
        while (start := _after_gap(line, end)) < len(line):
            document, end = _STRICT.raw_decode(line, start)
            documents.append(document)
    except (ValueError, RecursionError) as error:
        raise _refusal(error, number) from None
    return documents


def _read_documents(window: "_Window") -> Iterator[Record]:
    arrays = count(1)
    while opener := window.next_character():
        if opener == "[":
            yield from _read_array(window, next(arrays))
        else:
            yield _read_object(window) if opener == "{" else window.record("")


def _read_array(window: "_Window", array: int) -> Iterator[Record]:
    for number in window.members("]"):
        record = window.record(f", item {number}")
        record.array = array
        yield record


def _read_object(window: "_Window") -> Record:
    """Read it field by field, to learn on which lines the items of its arrays stand."""
    line, start, pairs = window.line, window.offset, []
    item_lines: dict[str, list[int]] = {}
    for _ in window.members("}"):
        name = window.field_name()
        if window.next_character() != "[":
            pairs.append((name, window.value()))
        else:
            items, item_lines[name] = [], []
            for _ in window.members("]"):
                item_lines[name].append(window.line)
                items.append(window.value())
                require_within_limit(window.offset - start, line)
            pairs.append((name, items))
        require_within_limit(window.offset - start, line)
    try:
        return Record(f"Line {line}", _without_repeats(pairs), item_lines=item_lines)
    except ValueError as error:
        return Record(f"Line {line}", fault=str(_refusal(error, line)))


class _Window:
    """A place in a file, with the text that follows it: enough for one value, so an array can have any length."""

    def __init__(self, file: TextIO) -> None:
        self.line = 1
        self._file = file
        self._text, self._at = "", 0
        self._dropped = 0  # characters before the text
        self._first_line, self._first_column = 1, 1  # of the text

    @property
    def offset(self) -> int:
        return self._dropped + self._at

    def next_character(self) -> str:
        """Move past any white space, and return what stands there: nothing at the file's end."""
        while True:
            self._move_to(_after_gap(self._text, self._at))
            if self._at < len(self._text) or not self._read_on():
                return self._text[self._at : self._at + 1]

    def members(self, closer: str) -> Iterator[int]:
        """Enter an array or object, and stop before each of its members, which the caller then reads."""
        self._at += 1
        for number in count(1):
            if self.next_character() == closer:
                self._at += 1
                return
            if number > 1:
                self._expect(",")
            yield number

    def field_name(self) -> str:
        if self.next_character() != '"':
            raise self._broken("Expecting property name enclosed in double quotes")
        name: str = self.value()
        self._expect(":")
        return name

    def record(self, within: str) -> Record:
        place = f"Line {self.line}{within}"
        try:
            return Record(place, self.value())
        except _Unfit as error:
            self.value(_LENIENT)
            return Record(place, fault=str(error))

    def value(self, decoder: json.JSONDecoder | None = None) -> Any:
        while True:
            try:
                value, end = (decoder or _STRICT).raw_decode(self._text, self._at)
            except json.JSONDecodeError as error:
                may_be_cut = error.pos > len(self._text) - _LONGEST_TOKEN or error.msg.startswith("Unterminated")
                if may_be_cut and self._read_on():
                    continue
                raise _refusal(error, self._first_line, self._first_column) from None
            except (ValueError, RecursionError) as error:
                raise _refusal(error, self.line) from None
            if end < len(self._text) - _LONGEST_TOKEN or not self._read_on():  # Half a number is a number too.
                self._move_to(end)
                return value

    def _expect(self, delimiter: str) -> None:
        if self.next_character() != delimiter:
            raise self._broken(f"Expecting {delimiter!r} delimiter")
        self._at += 1
        self.next_character()

    def _broken(self, cause: str) -> InvalidInputError:
        return _refusal(json.JSONDecodeError(cause, self._text, self._at), self._first_line, self._first_column)

    def _move_to(self, end: int) -> None:
        self.line += self._text.count("\n", self._at, end)
        self._at = end

    def _read_on(self) -> bool:
        """Drop what has been read, and at least double the rest, so that a long value is parsed only a few times."""
        kept = len(self._text) - self._at
        require_within_limit(kept, self.line)
        if not (more := self._file.read(max(WINDOW_CHARACTERS, kept))):
            return False
        newline = self._text.rfind("\n", 0, self._at)
        self._first_column = self._at - newline if newline >= 0 else self._first_column + self._at
        self._first_line, self._dropped = self.line, self.offset
        self._text, self._at = self._text[self._at :] + more, 0
        require_utf8(self._text, self.line)
        return True


class _Unfit(InvalidInputError):
    """It is JSON, so the reading can go on after it, but it would lose something on its way in."""


def _refusal(error: Exception, first_line: int, first_column: int = 1) -> InvalidInputError:
    if isinstance(error, RecursionError):
        return InvalidInputError(f"The JSON that begins on line {first_line} is nested too deep.")
    if not isinstance(error, json.JSONDecodeError):
        return _Unfit(f"The JSON that begins on line {first_line} cannot be read: {error}.")
    text = error.doc
    if error.pos >= len(text.rstrip()):
        error = json.JSONDecodeError("it ends too soon", text, len(text.rstrip()))
    column = error.colno + (first_column - 1 if error.lineno == 1 else 0)
    cause = error.msg.removesuffix(" at").removesuffix(" starting")
    near = text[max(error.pos - error.colno + 1, error.pos - 20) : error.pos + 20].partition("\n")[0]
    return InvalidInputError(
        f"Line {first_line + error.lineno - 1}, column {column} is not valid JSON: {cause}, near {near!r}."
    )


def _after_gap(text: str, start: int) -> int:
    gap = _GAP.match(text, start)
    return gap.end() if gap else start


def _finite(digits: str) -> float:
    if math.isinf(number := float(digits)):
        raise ValueError(f"the number {digits:.40} is too large for a float")
    return number


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        repeated = next(name for name, _ in pairs if fields.pop(name, pairs) is pairs)
        raise ValueError(f"an object has the field {repeated!r:.80} twice, and one of them would be lost")
    return fields


_STRICT = json.JSONDecoder(object_pairs_hook=_without_repeats, parse_float=_finite)
_LENIENT = json.JSONDecoder(parse_int=str)

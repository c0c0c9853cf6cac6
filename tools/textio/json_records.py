"""Reading a JSON file as a stream of records: its documents or, if one is an array, that array's items.

In JSON Lines, a line that cannot be parsed is one bad record. In any other file the start of the next record cannot be
found, so invalid JSON ends the reading.
"""

import json
import math
import re
from collections.abc import Iterator
from itertools import count
from typing import Any, TextIO

from eventstore.errors import InvalidInputError
from eventstore.tools.textio.records import (
    BYTE_ORDER_MARK,
    Record,
    numbered_lines,
    peek,
    require_utf8,
    require_within_limit,
)

WINDOW_CHARACTERS = 1024 * 1024

_GAP = re.compile(rf"[\s{BYTE_ORDER_MARK}]*")  # Files that were joined keep their byte order marks.
_MAX_FIRST_LINE_WINDOWS = 16
_MAX_TOKEN_CHARACTERS = 16  # A cut token such as -Infinity is reported up to this far before the cut.


def read_json(file: TextIO) -> Iterator[Record]:
    return _read_lines(file) if _is_json_lines(file) else _read_documents(_ReadBuffer(file))


def parse_json(text: str) -> Any:
    """Parse one document. An error names the line and column."""
    try:
        return _STRICT.decode(text)
    except (ValueError, RecursionError) as error:
        raise _input_error(error, 1) from None


def _is_json_lines(file: TextIO) -> bool:
    """Say whether a file is JSON Lines. A very long first line may be a whole export, and is not read at once."""
    for characters in (WINDOW_CHARACTERS, _MAX_FIRST_LINE_WINDOWS * WINDOW_CHARACTERS):
        prefix = peek(file, characters)
        first, newline, rest = prefix[_after_gap(prefix, 0) :].partition("\n")
        if newline or len(prefix) < characters:
            return _is_whole_line(first, rest)
        if not first.startswith("{"):
            break
    return False


def _is_whole_line(first: str, rest: str) -> bool:
    """Say whether the first line is a record of its own, valid or not, and not the start of a longer document."""
    try:
        json.loads(first)
    except json.JSONDecodeError as error:
        if error.pos >= len(first.rstrip()):  # Either a document continues below, or the first line was cut.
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
    """Return a line's documents. There are several if a writer left out a newline."""
    require_utf8(line, number)
    documents, end = [], 0
    try:
        while (start := _after_gap(line, end)) < len(line):
            document, end = _STRICT.raw_decode(line, start)
            documents.append(document)
    except (ValueError, RecursionError) as error:
        raise _input_error(error, number) from None
    return documents


def _read_documents(buffer: "_ReadBuffer") -> Iterator[Record]:
    arrays = count(1)
    while opener := buffer.next_character():
        if opener == "[":
            yield from _read_array(buffer, next(arrays))
        else:
            yield _read_object(buffer) if opener == "{" else buffer.record("")


def _read_array(buffer: "_ReadBuffer", array: int) -> Iterator[Record]:
    for number in buffer.members("]"):
        record = buffer.record(f", item {number}")
        record.array = array
        yield record


def _read_object(buffer: "_ReadBuffer") -> Record:
    """Read an object field by field, to record the line of each item in its arrays."""
    line, start, pairs = buffer.line, buffer.offset, []
    item_lines: dict[str, list[int]] = {}
    for _ in buffer.members("}"):
        name = buffer.field_name()
        if buffer.next_character() != "[":
            pairs.append((name, buffer.value()))
        else:
            items, item_lines[name] = [], []
            for _ in buffer.members("]"):
                item_lines[name].append(buffer.line)
                items.append(buffer.value())
                require_within_limit(buffer.offset - start, line)
            pairs.append((name, items))
        require_within_limit(buffer.offset - start, line)
    try:
        return Record(f"Line {line}", _without_repeats(pairs), item_lines=item_lines)
    except ValueError as error:
        return Record(f"Line {line}", fault=str(_input_error(error, line)))


class _ReadBuffer:
    """A position in a file, and the text that follows it.

    It holds only enough text for one value, so an array can have any length.
    """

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
        """Skip white space, and return the next character, or "" at the end of the file."""
        while True:
            self._move_to(_after_gap(self._text, self._at))
            if self._at < len(self._text) or not self._read_more():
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
        except _LossyJsonError as error:
            self.value(_LENIENT)
            return Record(place, fault=str(error))

    def value(self, decoder: json.JSONDecoder | None = None) -> Any:
        """Parse the next value, reading more of the file until it is complete."""
        while True:
            try:
                value, end = (decoder or _STRICT).raw_decode(self._text, self._at)
            except json.JSONDecodeError as error:
                may_be_cut = error.pos > len(self._text) - _MAX_TOKEN_CHARACTERS or error.msg.startswith("Unterminated")
                if may_be_cut and self._read_more():
                    continue
                raise _input_error(error, self._first_line, self._first_column) from None
            except (ValueError, RecursionError) as error:
                raise _input_error(error, self.line) from None
            # A number that the buffer cuts off parses too, so read on to be sure.
            if end < len(self._text) - _MAX_TOKEN_CHARACTERS or not self._read_more():
                self._move_to(end)
                return value

    def _expect(self, delimiter: str) -> None:
        if self.next_character() != delimiter:
            raise self._broken(f"Expecting {delimiter!r} delimiter")
        self._at += 1
        self.next_character()

    def _broken(self, cause: str) -> InvalidInputError:
        return _input_error(json.JSONDecodeError(cause, self._text, self._at), self._first_line, self._first_column)

    def _move_to(self, end: int) -> None:
        self.line += self._text.count("\n", self._at, end)
        self._at = end

    def _read_more(self) -> bool:
        """Drop the parsed text, and at least double the rest, so that a long value is parsed only a few times."""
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


class _LossyJsonError(InvalidInputError):
    """Valid JSON that cannot be read without loss, such as a repeated field. The reading can continue after it."""


def _input_error(error: Exception, first_line: int, first_column: int = 1) -> InvalidInputError:
    """Turn a parser's error into one that names the line and column in the file."""
    if isinstance(error, RecursionError):
        return InvalidInputError(f"The JSON that begins on line {first_line} is nested too deep.")
    if not isinstance(error, json.JSONDecodeError):
        return _LossyJsonError(f"The JSON that begins on line {first_line} cannot be read: {error}.")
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

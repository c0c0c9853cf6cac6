"""Reading a JSON file as a stream of records: its documents or, if one is an array, that array's items.

In JSON Lines, a line that cannot be parsed is one bad record. In any other file the start of the next record cannot be
found, so invalid JSON ends the reading.

A large wrapper, such as {"conversations": [...]}, is read as several records. Each has the next items of the array and
the fields before it, and the last also has the fields after it.
"""

import json
import math
import re
import sys
from collections import Counter
from collections.abc import Iterator
from itertools import count
from typing import Any, TextIO

from eventstore.errors import InvalidInputError
from eventstore.tools.textio import json_limits
from eventstore.tools.textio.json_limits import JsonSize, excess_in, within_memory
from eventstore.tools.textio.records import (
    BYTE_ORDER_MARK,
    Record,
    numbered_lines,
    peek,
    require_utf8,
    too_large_error,
)

WINDOW_CHARACTERS = 256 * 1024
WRAPPER_FIELDS = frozenset({"conversations", "results", "memories", "facts", "items", "records", "data"})
PART_CHARACTERS = 16 * 1024 * 1024  # A wrapper is split once it is this long, or has this many values.
PART_VALUES = 500_000

_GAP = re.compile(rf"[\s{BYTE_ORDER_MARK}]*")  # Files that were joined keep their byte order marks.
_COMMA = re.compile(f"{_GAP.pattern},{_GAP.pattern}")
_MAX_FIRST_LINE_WINDOWS = 64
_MAX_EXPORT_LEVELS = 5  # the export, its children, a child, its strata, a stratum
_MAX_TOKEN_CHARACTERS = 16  # A cut token such as -Infinity is reported up to this far before the cut.


def read_json(file: TextIO) -> Iterator[Record]:
    return _bounded(_read_lines(file) if _is_json_lines(file) else _read_documents(_ReadBuffer(file)))


def parse_json(text: str) -> Any:
    """Parse one document. An error names the line and column."""
    _require_within_limits(text, 1)
    try:
        return _shallow(_STRICT.decode(text), text, 0, len(text))
    except (ValueError, RecursionError) as error:
        raise _input_error(error, 1) from None


def _bounded(records: Iterator[Record]) -> Iterator[Record]:
    """Pass records on, but refuse a long run of empty ones, which would take minutes to import as nothing."""
    empty = 0
    with within_memory("One of its records is past the limit of this process's memory. Split it."):
        for record in records:
            empty = 0 if record.value or record.fault else empty + 1
            if empty > json_limits.MAX_EMPTY_RECORDS:
                raise json_limits.too_many_empty_error(record.location)
            yield record


def _require_within_limits(text: str, line: int, start: int = 0, end: int | None = None) -> None:
    if excess := excess_in(text, start, end):
        raise too_large_error(line, excess)


def _shallow(value: Any, text: str, start: int, end: int) -> Any:
    """Return a value that was parsed from this text, or raise RecursionError as the parser does at a greater depth."""
    levels = json_limits.MAX_LEVELS
    has_brackets = end - start > levels and text.count("[", start, end) + text.count("{", start, end) > levels
    if has_brackets and json_limits.is_too_deep(value):
        raise RecursionError
    return value


def _is_json_lines(file: TextIO) -> bool:
    """Say whether a file is JSON Lines. A very long first line may be a whole export, and is not read at once."""
    for characters in (WINDOW_CHARACTERS, _MAX_FIRST_LINE_WINDOWS * WINDOW_CHARACTERS):
        prefix = peek(file, characters)
        text, is_all = prefix[_after_gap(prefix, 0) :], len(prefix) < characters
        first, newline, rest = text.partition("\n")
        if newline or is_all:
            if excess_in(first):
                return False
            if _is_whole_line(first):
                return True
            return _looks_cut(first, rest) and _breaks_off(peek(file, characters + WINDOW_CHARACTERS), is_all)
        if not first.startswith("{"):
            break
    return False


def _is_whole_line(line: str) -> bool:
    """Say whether a line is a record of its own, valid or not, and cannot be the start of a longer document."""
    try:
        _LENIENT.decode(line)
    except json.JSONDecodeError as error:
        return error.pos < len(line.rstrip())
    except RecursionError:
        pass
    return True


def _looks_cut(first: str, rest: str) -> bool:
    """Say whether an unfinished first line looks like a record that was cut short, with the next record below it."""
    awaits_item = first.count("[") > first.count("]") and first.rstrip().endswith(("[", ","))
    return first[:1] == rest.lstrip("\n")[:1] == "{" and not awaits_item


def _breaks_off(prefix: str, is_all: bool) -> bool:
    """Say whether the start of a file shows that its first document is invalid."""
    try:
        if not excess_in(prefix):
            _LENIENT.raw_decode(prefix, _after_gap(prefix, 0))
    except json.JSONDecodeError as error:
        return is_all or not _may_be_cut(error)
    except RecursionError:
        return True
    return False


def _may_be_cut(error: json.JSONDecodeError) -> bool:
    return error.pos > len(error.doc) - _MAX_TOKEN_CHARACTERS or error.msg.startswith("Unterminated")


def _read_lines(file: TextIO) -> Iterator[Record]:
    arrays = count(1)
    for number, line in numbered_lines(file):
        if line.isspace():
            continue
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
    _require_within_limits(line, number)
    documents, end = [], 0
    try:
        while end < len(line) and (start := _after_gap(line, end)) < len(line):
            document, end = _STRICT.raw_decode(line, start)
            documents.append(_shallow(document, line, start, end))
    except (ValueError, RecursionError) as error:
        raise _input_error(error, number) from None
    return documents


def _read_documents(buffer: "_ReadBuffer") -> Iterator[Record]:
    arrays = count(1)
    while opener := buffer.next_character():
        if opener == "[":
            yield from _read_array(buffer, next(arrays))
        elif opener == "{":
            yield from _ObjectReader(buffer).records()
        else:
            yield buffer.record("")


def _read_array(buffer: "_ReadBuffer", array: int) -> Iterator[Record]:
    for number in buffer.members("]"):
        record = buffer.record(f", item {number}")
        record.array = array
        yield record


class _ObjectReader:
    """Reads an object field by field, to record the line of each item in its arrays, and to split a large wrapper."""

    def __init__(self, buffer: "_ReadBuffer") -> None:
        self._buffer, self._line = buffer, buffer.line
        self._pairs: list[tuple[str, Any]] = []
        self._item_lines: dict[str, list[int]] = {}
        self._items_before = Counter[str]()
        self._is_export = False
        self._size = buffer.start_measuring()

    def records(self) -> Iterator[Record]:
        buffer = self._buffer
        for name in self._field_names():
            if buffer.next_character() == "[":
                yield from self._read_items(name)
            else:
                self._pairs.append((name, self._value(1)))
                self._is_export |= self._pairs[-1] == ("format", json_limits.EXPORT_NAME)
        buffer.stop_measuring()
        self._check_size()
        yield self._record()

    def _read_items(self, name: str) -> Iterator[Record]:
        """Read a field's array. Yield the finished parts of a large wrapper."""
        buffer, size = self._buffer, self._size
        can_split = name in WRAPPER_FIELDS and not (self._is_export or self._items_before)
        buffer.measure()
        head, checked = (size.characters, size.values), size.characters
        items: list[Any] = []
        lines = self._item_lines[name] = []
        self._pairs.append((name, items))
        for _ in buffer.members("]"):
            if size.characters != checked:  # It changes about once a window.
                if can_split and items and self._is_full(*head):
                    yield self._record()
                    self._items_before[name] += len(items)
                    items, lines = [], []
                    self._pairs[-1], self._item_lines = (name, items), self._item_lines | {name: lines}
                    buffer.measure()
                    size.characters, size.values = head
                self._check_size()
                checked = size.characters
            lines.append(buffer.line)
            items.append(self._value(2) if self._is_export and name == "children" else buffer.value())

    def _is_full(self, head_characters: int, head_values: int) -> bool:
        return (
            self._size.characters - head_characters > PART_CHARACTERS or self._size.values - head_values > PART_VALUES
        )

    def _value(self, level: int) -> Any:
        """Parse a value. Of an export, the objects and arrays that hold its items are read member by member."""
        buffer = self._buffer
        opener = buffer.next_character()
        if not self._is_export or level >= _MAX_EXPORT_LEVELS or opener not in ("{", "["):
            return buffer.value()
        if opener == "[":
            items = []
            for _ in buffer.members("]"):
                items.append(buffer.value())
                self._check_size()
            return items
        try:
            return _without_repeats([(name, self._value(level + 1)) for name in self._field_names()])
        except InvalidInputError:
            raise
        except ValueError as error:
            raise _input_error(error, buffer.line) from None

    def _field_names(self) -> Iterator[str]:
        for number in self._buffer.members("}"):
            if number > json_limits.MAX_FIELDS:
                raise too_large_error(self._line, f"over {json_limits.MAX_FIELDS:,} fields")
            self._check_size()
            yield self._buffer.field_name()

    def _check_size(self) -> None:
        self._size.require_within_limits(self._line, is_export=self._is_export)

    def _record(self) -> Record:
        place = f"Line {self._line}"
        try:
            fields = _without_repeats(self._pairs)
        except ValueError as error:
            return Record(place, fault=str(_input_error(error, self._line)))
        return Record(place, fields, item_lines=self._item_lines, items_before=dict(self._items_before))


class _ReadBuffer:
    """A position in a file, and the text that follows it.

    It holds only enough text for one value, so an array can have any length.
    """

    def __init__(self, file: TextIO) -> None:
        self.line = 1
        self._file = file
        self._text, self._at = "", 0
        self._first_line, self._first_column = 1, 1  # of the text
        self._is_at_end = False
        self._size: JsonSize | None = None
        self._measured = 0  # the position up to which the size has the text

    def start_measuring(self) -> JsonSize:
        """Return the size of what is read from here on. It lags behind until `measure`, by at most what is buffered."""
        self._size, self._measured = JsonSize(), self._at
        return self._size

    def measure(self) -> None:
        if self._size:
            self._size.add(self._text, self._measured, self._at)
        self._measured = self._at

    def stop_measuring(self) -> None:
        self.measure()
        self._size = None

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
            if number > 1 and (comma := _COMMA.match(self._text, self._at)) and comma.end() < len(self._text):
                self._move_to(comma.end())  # the usual case, in fewer steps
            elif self.next_character() == closer:
                self._at += 1
                return
            elif number > 1:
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
            self._move_to(self._decode(_LENIENT)[1])
            return Record(place, fault=str(error))

    def value(self) -> Any:
        """Parse the next value, and move past it."""
        try:
            value, end = self._decode(_STRICT)
        except _LossyJsonError:  # A number that the buffer cuts off may only seem too large.
            self._decode(_LENIENT)
            value, end = self._decode(_STRICT)
        self._move_to(end)
        return value

    def _decode(self, decoder: json.JSONDecoder) -> tuple[Any, int]:
        """Return the next value and its end, reading more of the file until it is complete."""
        while True:
            try:
                value, end = decoder.raw_decode(self._text, self._at)
                _shallow(value, self._text, self._at, end)
            except json.JSONDecodeError as error:
                if not _may_be_cut(error) or self._is_at_end:
                    raise _input_error(error, self._first_line, self._first_column) from None
            except (ValueError, RecursionError) as error:
                raise _input_error(error, self.line) from None
            else:
                # A number that the buffer cuts off parses too, so read on to be sure.
                if end < len(self._text) - _MAX_TOKEN_CHARACTERS or self._is_at_end or type(value) not in (int, float):
                    if end - self._at > WINDOW_CHARACTERS:
                        _require_within_limits(self._text, self.line, self._at, end)
                    return value, end
            self._read_more()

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
        """Drop the parsed text, and double the rest within the limits, so that a value is parsed only a few times."""
        size = JsonSize()
        size.add(self._text, self._at)
        size.require_within_limits(self.line)
        wanted, pieces = 2 * size.characters, []
        while piece := self._file.read(WINDOW_CHARACTERS):
            pieces.append(piece)
            size.add(piece)
            if size.characters >= wanted or size.excess():
                break
        if not pieces:
            self._is_at_end = True
            return False
        self.measure()
        newline = self._text.rfind("\n", 0, self._at)
        self._first_column = self._at - newline if newline >= 0 else self._first_column + self._at
        self._first_line, self._text = self.line, self._text[self._at :]
        self._text, self._at, self._measured = "".join([self._text, *pieces]), 0, 0
        require_utf8(self._text, self.line)
        return True


class _LossyJsonError(InvalidInputError):
    """Valid JSON that cannot be read without loss, such as a repeated field. The reading can continue after it."""


def _input_error(error: Exception, first_line: int, first_column: int = 1) -> InvalidInputError:
    """Turn a parser's error into one that names the line and column in the file."""
    if "set_int_max_str_digits" in str(error):
        error = ValueError(f"a number has over {sys.get_int_max_str_digits():,} digits, which is the limit")
    if isinstance(error, RecursionError):
        return InvalidInputError(
            f"The JSON that begins on line {first_line} is nested too deep: over {json_limits.MAX_LEVELS} levels."
        )
    if not isinstance(error, json.JSONDecodeError):
        return _LossyJsonError(f"The JSON that begins on line {first_line} cannot be read: {error}.")
    text = error.doc
    if _after_gap(text, error.pos) >= len(text):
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

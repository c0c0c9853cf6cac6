"""The JSON documents in a file: the one that fills it, or one a line."""

import json
import math
from collections.abc import Iterator
from typing import Any, TextIO

from eventstore.errors import InvalidInputError

MAX_DOCUMENT_CHARACTERS = 256 * 1024 * 1024


def read_documents(file: TextIO) -> Iterator[tuple[int | None, Any]]:
    """Yield each document with its line, or with None if it is the whole file. JSON Lines is read as a stream."""
    lines = _lines(file)
    first = next(lines, None)
    if first is None:
        return
    try:
        document = parse_json(first[1], first[0])
    except _Unfinished as unfinished:
        rest = file.read(MAX_DOCUMENT_CHARACTERS + 1)
        _refuse_if_huge(rest, "The file is one JSON document of")
        try:
            document = parse_json(first[1] + rest, first[0])
        except InvalidInputError:
            if rest.startswith("{") and first[1].strip() not in ("[", "{"):  # JSON Lines, with a bad first line
                raise unfinished from None
            raise
        yield None, document
        return
    yield first[0], document
    for number, line in lines:
        yield number, parse_json(line.rstrip(), number)


class _Unfinished(InvalidInputError):
    """The text ends before its JSON does."""


def _lines(file: TextIO) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(iter(lambda: file.readline(MAX_DOCUMENT_CHARACTERS + 1), ""), 1):
        _refuse_if_huge(line, f"Line {number} has")
        line = line.removeprefix("\ufeff")  # Files that were joined keep their byte order marks.
        if line.strip():
            yield number, line


def parse_json(text: str, first_line: int = 1) -> Any:
    """Parse text that begins on `first_line` of its file, naming the place of what is wrong."""
    try:
        return json.loads(text, object_pairs_hook=_without_repeats, parse_float=_finite)
    except json.JSONDecodeError as error:
        unfinished = error.pos >= len(text.rstrip())
        if unfinished:
            error = json.JSONDecodeError("it ends too soon", text, len(text.rstrip()))
        place = f"Line {first_line + error.lineno - 1}, column {error.colno}"
        cause = error.msg.removesuffix(" at").removesuffix(" starting")
        near = text[max(error.pos - error.colno + 1, error.pos - 20) : error.pos + 20].partition("\n")[0]
        kind = _Unfinished if unfinished else InvalidInputError
        raise kind(f"{place} is not valid JSON: {cause}, near {near!r}.") from None
    except RecursionError:
        raise InvalidInputError(f"The JSON that begins on line {first_line} is nested too deep.") from None
    except ValueError as error:
        raise InvalidInputError(f"The JSON that begins on line {first_line} cannot be read: {error}.") from None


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


def _refuse_if_huge(text: str, subject: str) -> None:
    if len(text) > MAX_DOCUMENT_CHARACTERS:
        raise InvalidInputError(
            f"{subject} over {MAX_DOCUMENT_CHARACTERS:,} characters. Save it with a message a line."
        )

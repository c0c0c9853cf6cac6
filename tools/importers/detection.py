"""From a file to the source that imports it. The format is told by the content, never by the file's name."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from itertools import chain, islice
from pathlib import Path
from typing import Any, BinaryIO, TextIO

import msgspec

from eventstore.errors import InvalidInputError
from eventstore.progress import Progress
from eventstore.tools import csv_input
from eventstore.tools.formats import (
    ARCHIVE,
    CHAT,
    CHATGPT,
    CONTINUITY,
    FACTS,
    JSON,
    MCP,
    MEM0,
    QGC,
    TRMM,
    archive,
    memory_json,
    qgc,
    ring,
    trmm,
)
from eventstore.tools.importers import chat_shapes, chatgpt_files, from_chatgpt, from_facts, from_mcp, from_mem0
from eventstore.tools.importers.chat import ChatSource
from eventstore.tools.importers.checking import BadRecords, what_it_has
from eventstore.tools.importers.from_archive import ArchiveSource
from eventstore.tools.importers.from_json import JsonSource
from eventstore.tools.importers.from_qgc import QgcSource
from eventstore.tools.importers.from_ring import RingSource
from eventstore.tools.importers.from_trmm import TrmmSource
from eventstore.tools.importers.sources import Source
from eventstore.tools.json_input import read_json
from eventstore.tools.scratch import scratch
from eventstore.tools.text_input import BYTE_ORDER_MARK, Record, decoded, is_utf8, peek

_OPENING_BYTES = 64
_OPENING_CHARACTERS = 256 * 1024
_BYTES_BETWEEN_REPORTS = 1024 * 1024
_RECORDS_TO_TELL_BY = 20  # The first may be a bad one.
_OPENS_JSON = re.compile(r"\s*(\{|\[\s*([\[\]{\"]|$))")  # A table's title may stand in brackets.
_JSON_FORMATS: dict[str, Callable[[Any], bool]] = {
    ARCHIVE: archive.looks_like,
    JSON: memory_json.looks_like,
    CHAT: chat_shapes.looks_like,
    CHATGPT: from_chatgpt.looks_like,
    MCP: from_mcp.looks_like,
    FACTS: from_facts.looks_like,
    MEM0: from_mem0.looks_like,
}


class Choices(msgspec.Struct, frozen=True, kw_only=True):
    """What the caller said about the file."""

    format: str | None = None
    conversation: str | None = None
    user: str | None = None
    skip_bad: bool = False


class Opener:
    """Reads and checks one file. What its source needs stays open until `stack` is closed."""

    def __init__(self, choices: Choices, progress: Progress | None, stack: ExitStack) -> None:
        self.bad = BadRecords(skip=choices.skip_bad)
        self._choices, self._progress, self._stack = choices, progress, stack

    def folder(self, path: str) -> Source:
        return self._export(chatgpt_files.read_folder(Path(path), self._progress), "folder")

    def file(self, file: BinaryIO) -> Source:
        start, opening, format = file.tell(), file.read(_OPENING_BYTES), self._choices.format
        file.seek(start)
        if format == TRMM or (format is None and trmm.looks_like(opening)):
            return TrmmSource(trmm.decode(_read_whole(file, trmm.MAX_FILE_BYTES)))
        if format == CONTINUITY or (format is None and ring.looks_like(opening)):
            return RingSource(ring.decode(_read_whole(file, ring.MAX_FILE_BYTES)))
        if format == QGC or (format is None and qgc.looks_like(opening)):
            return QgcSource(qgc.decode(_read_whole(file, qgc.MAX_FILE_BYTES)))
        if chatgpt_files.is_zip(opening):
            return self._export(chatgpt_files.read_zip(file, self._progress), "zip")
        text = self._stack.enter_context(decoded(file))
        if header := _table_header(text, format):
            rows = self._reported(csv_input.read_csv(text, header), file)
            return from_facts.FactsSource(rows, self.bad, self._stack.enter_context(scratch()), header.notes())
        format, records = (format, read_json(text)) if format else _detected(read_json(text))
        if format in (ARCHIVE, JSON):
            return _own_source(format, records)
        return self._source(format, self._reported(records, file))

    def _export(self, records: Iterable[Record], what: str) -> Source:
        if self._choices.format not in (None, CHATGPT):
            raise InvalidInputError(f"It is a {what}, and only an export of ChatGPT can be one.")
        return self._source(CHATGPT, records)

    def _source(self, format: str, records: Iterable[Record]) -> Source:
        database, bad = self._stack.enter_context(scratch()), self.bad
        if format == CHAT:
            return ChatSource(chat_shapes.ChatShapes(records, bad), self._choices.conversation, database)
        if format == CHATGPT:
            return ChatSource(from_chatgpt.ChatGptMessages(records, bad), None, database)
        if format == MEM0:
            return from_mem0.Mem0Source(records, bad, database, self._choices.user)
        return (from_mcp.McpSource if format == MCP else from_facts.FactsSource)(records, bad, database)

    def _reported(self, records: Iterable[Record], file: BinaryIO) -> Iterator[Record]:
        size, reported = os.fstat(file.fileno()).st_size, 0
        for record in records:
            yield record
            if self._progress and (done := file.tell()) >= min(size, reported + _BYTES_BETWEEN_REPORTS) > reported:
                self._progress(reported := done, size)


def _table_header(text: TextIO, format: str | None) -> csv_input.Header | None:
    """Return None for JSON, and refuse what is neither."""
    opening = peek(text, _OPENING_CHARACTERS)
    lines = [line for line in opening.replace(BYTE_ORDER_MARK, "").splitlines() if line.strip()]
    is_json = [_OPENS_JSON.match(line) for line in lines[:_RECORDS_TO_TELL_BY]]
    if lines and not is_json[0]:
        if format in (None, FACTS) and (header := csv_input.find_header(opening, from_facts.COLUMNS)):
            return header
        if not is_utf8(lines[0]) or "\0" in lines[0]:
            what = "UTF-8 text" if format else "UTF-8 text, a TRMM or QGC1 file, or a continuity region"
            raise InvalidInputError(f"It is not {what}. If it is text, save it as UTF-8.")
        if format in (None, FACTS) and not any(is_json):
            raise InvalidInputError(
                f"It is neither JSON nor a table with the columns 'key' and 'value'. It begins {lines[0]!r:.80}."
            )
    return None


def _detected(records: Iterator[Record]) -> tuple[str, Iterator[Record]]:
    seen: list[Record] = []
    for record in islice(records, _RECORDS_TO_TELL_BY):
        seen.append(record)
        value = record.value[0] if type(record.value) is list and record.value else record.value
        if format := next((name for name, looks_like in _JSON_FORMATS.items() if looks_like(value)), None):
            return format, chain(seen, records)
    if not seen:
        raise InvalidInputError("It holds no messages, facts or other records.")
    if type(seen[0].value) is dict and "role" not in seen[0].value:
        raise InvalidInputError(
            f"{seen[0].place} is of no format that can be imported. {what_it_has(seen[0].value)} "
            "A message has 'role' and 'content', and a fact 'key' and 'value'."
        )
    return CHAT, chain(seen, records)


def _own_source(format: str, records: Iterator[Record]) -> Source:
    """These are checked as a whole, so no part of them can be skipped."""
    first = next(records, Record(""))
    if first.fault:
        raise InvalidInputError(first.fault)
    if format == ARCHIVE:
        return ArchiveSource(first.value, records)
    memory = memory_json.decode(first.value)
    if next(records, None):
        raise InvalidInputError("It holds more than one JSON document. Import each memory by itself.")
    return JsonSource(memory)


def _read_whole(file: BinaryIO, most_bytes: int) -> bytes:
    content = file.read(most_bytes + 1)
    if len(content) > most_bytes:
        raise InvalidInputError(f"It has more than {most_bytes:,} bytes, which is the limit for its format.")
    return content

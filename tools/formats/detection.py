"""Detecting a file's format, and opening the source that imports it. The content decides, never the file's name."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing
from itertools import chain, islice
from pathlib import Path
from typing import Any, BinaryIO, TextIO

import msgspec

from eventstore.errors import InvalidInputError
from eventstore.format.validate import DEFAULT_NAMESPACE
from eventstore.tools.formats import (
    archive,
    chat,
    chatgpt,
    claude,
    claude_code_lines,
    continuity_region,
    conversations,
    export_files,
    facts,
    mcp_graph,
    mem0,
    qgc1_codec,
    trmm,
)
from eventstore.tools.formats.archive import ArchiveSource
from eventstore.tools.formats.chatgpt_source import ChatGptSource
from eventstore.tools.formats.claude_code import ClaudeCodeSource
from eventstore.tools.formats.continuity_region import RingSource
from eventstore.tools.formats.memory_json import document
from eventstore.tools.formats.memory_json.import_history import HistorySource
from eventstore.tools.formats.memory_json.import_state import JsonSource
from eventstore.tools.formats.qgc1 import QgcSource
from eventstore.tools.formats.sqlite import snapshot
from eventstore.tools.formats.sqlite.source import SqliteSource
from eventstore.tools.formats.trmm import TrmmSource
from eventstore.tools.ingest.messages import ChatSource
from eventstore.tools.ingest.record_checks import BadRecords, describe_value
from eventstore.tools.ingest.source import Source
from eventstore.tools.present.format_names import (
    ARCHIVE,
    CHAT,
    CHATGPT,
    CLAUDE,
    CLAUDE_CODE,
    CONTINUITY,
    FACTS,
    JSON,
    MCP,
    MEM0,
    QGC,
    SQLITE,
    TRMM,
)
from eventstore.tools.textio import csv_records
from eventstore.tools.textio.json_records import read_json
from eventstore.tools.textio.record_spool import RecordSpool
from eventstore.tools.textio.records import BYTE_ORDER_MARK, Record, is_utf8, open_text, peek
from eventstore.tools.textio.temp_db import open_temp_db
from eventstore.util.reporting import Progress

_PREFIX_BYTES = 64
_PREFIX_CHARACTERS = 256 * 1024
_BYTES_PER_REPORT = 1024 * 1024
_DETECTION_LINES = 20
_DETECTION_RECORDS = 1000  # The first records may be bad, or conversations without messages.
_DETECTION_BYTES = 64 * 1024 * 1024
_JSON_START = re.compile(r"\s*(\{|\[\s*([\[\]{\"]|$))")  # A CSV file's title may be in brackets.
_JSON_FORMATS: dict[str, Callable[[Any], bool]] = {
    ARCHIVE: archive.looks_like,
    JSON: document.looks_like,
    CHAT: chat.looks_like,
    CHATGPT: chatgpt.looks_like,
    CLAUDE: claude.looks_like,
    CLAUDE_CODE: claude_code_lines.looks_like,
    MCP: mcp_graph.looks_like,
    FACTS: facts.looks_like,
    MEM0: mem0.looks_like,
}
_EXPORTS = (CHATGPT, CLAUDE)
_FOLDER_PATTERNS = {CLAUDE_CODE: "*.jsonl", MEM0: "*.json"}


class ImportOptions(msgspec.Struct, frozen=True, kw_only=True):
    """The caller's options for an import."""

    format: str | None = None
    conversation: str | None = None
    user: str | None = None
    date_order: str | None = None
    skip_bad: bool = False
    namespace: str | None = None
    run: str | None = None
    reason: str | None = None


class SourceOpener:
    """Reads and checks one file or folder. The resources of its source stay open until `stack` is closed."""

    def __init__(self, options: ImportOptions, progress: Progress | None, stack: ExitStack) -> None:
        self.bad = BadRecords(skip=options.skip_bad)
        self._options, self._progress, self._stack = options, progress, stack

    def folder(self, path: str) -> Source:
        """Open an unpacked export, a project's transcripts of Claude Code, or pages of mem0."""
        folder, format = Path(path), self._options.format
        if format not in (None, *_EXPORTS, *_FOLDER_PATTERNS):
            raise InvalidInputError(f"It is a folder, but the format {format} is one file.")
        if format not in _FOLDER_PATTERNS:
            records = self._stack.enter_context(closing(export_files.read_conversations(folder, self._progress)))
            if first := list(islice(records, 1)):
                return self._export_source(chain(first, records))
        for name, pattern in _FOLDER_PATTERNS.items():
            if format in (None, name):
                records = self._stack.enter_context(
                    closing(export_files.read_matching(folder, pattern, self._progress))
                )
                found, all_records = self._first_format(records)
                if name in (found, format):
                    return self._source(name, all_records)
        raise export_files.no_export_error()

    def file(self, file: BinaryIO, path: str | None) -> Source:
        """Open a file, which has no `path` if it came through a pipe or standard input."""
        start, prefix, format = file.tell(), file.read(_PREFIX_BYTES), self._options.format
        file.seek(start)
        if format == SQLITE or (format is None and snapshot.looks_like(prefix)):
            return SqliteSource(file, path, self._options.namespace, self.bad, self._progress, self._stack)
        if format == TRMM or (format is None and trmm.looks_like(prefix)):
            return TrmmSource(trmm.decode(_read_limited(file, trmm.MAX_FILE_BYTES)))
        if format == CONTINUITY or (format is None and continuity_region.looks_like(prefix)):
            return RingSource(continuity_region.decode(_read_limited(file, continuity_region.MAX_FILE_BYTES)))
        if format == QGC or (format is None and qgc1_codec.looks_like(prefix)):
            return QgcSource(qgc1_codec.decode(_read_limited(file, qgc1_codec.MAX_FILE_BYTES)))
        if export_files.is_zip(prefix):
            if format not in (None, *_EXPORTS):
                raise InvalidInputError("It is a zip, but only an export of ChatGPT or Claude can be one.")
            return self._export_source(self._stack.enter_context(closing(export_files.read_zip(file, self._progress))))
        text = self._stack.enter_context(open_text(file))
        if header := _table_header(text, format):
            rows = self._with_progress(csv_records.read_csv(text, header), file)
            database = self._stack.enter_context(open_temp_db())
            return facts.FactsSource(rows, self.bad, database, self._options.date_order, header)
        format, records = (format, read_json(text)) if format else self._detect_format(read_json(text))
        if format in (ARCHIVE, JSON):
            return self._native_source(format, records, file)
        return self._source(format, self._with_progress(records, file))

    def _first_format(self, records: Iterator[Record]) -> tuple[str | None, Iterator[Record]]:
        """Return the format that the first records show, if any, and all the records."""
        seen = RecordSpool(self._stack.enter_context(open_temp_db()))
        for record in islice(records, _DETECTION_RECORDS):
            if format := _format_of(record.value[0] if type(record.value) is list and record.value else record.value):
                return format, chain(seen, [record], records)
            seen.add(record)
            if seen.size_bytes > _DETECTION_BYTES:
                break
        return None, chain(seen, records)

    def _detect_format(self, records: Iterator[Record]) -> tuple[str, Iterator[Record]]:
        """Return the format and all the records, or refuse the file."""
        format, records = self._first_format(records)
        if format:
            return format, records
        if (first := next(records, None)) is None:
            raise InvalidInputError("It holds no messages, facts or other records.")
        if type(first.value) is dict and "role" not in first.value:
            raise InvalidInputError(
                f"{first.location} is not in a format that can be imported. {describe_value(first.value)} "
                "A message has 'role' and 'content', and a fact 'key' and 'value'."
            )
        return CHAT, chain([first], records)

    def _native_source(self, format: str, records: Iterator[Record], file: BinaryIO) -> Source:
        """Open an archive or a JSON export. These are checked as a whole, so no record can be skipped."""
        first = next(records, Record(""))
        if first.fault:
            raise InvalidInputError(first.fault)
        if format == ARCHIVE:
            return ArchiveSource(first.value, records)
        memory = document.decode(first.value)
        if isinstance(memory, document.HistoryHeader):
            _check_history_options(self._options, memory)
            return HistorySource(memory, self._with_progress(records, file), self._stack.enter_context(open_temp_db()))
        if next(records, None):
            raise InvalidInputError("It holds more than one JSON document. Import them one at a time.")
        return JsonSource(memory)

    def _export_source(self, records: Iterator[Record]) -> Source:
        found, records = self._first_format(records)
        return self._source(self._options.format or (CLAUDE if found == CLAUDE else CHATGPT), records)

    def _source(self, format: str, records: Iterable[Record]) -> Source:
        database, bad = self._stack.enter_context(open_temp_db()), self.bad
        if format == CHAT:
            return ChatSource(
                chat.ChatMessages(conversations.unwrap(records), bad), self._options.conversation, database
            )
        if format == CHATGPT:
            return ChatGptSource(records, bad, database)
        if format == CLAUDE:
            return ChatSource(claude.ClaudeMessages(records, bad), None, database)
        if format == CLAUDE_CODE:
            return ClaudeCodeSource(records, bad, database)
        if format == MEM0:
            return mem0.Mem0Source(records, bad, database, self._options.user)
        if format == MCP:
            return mcp_graph.McpSource(records, bad, database)
        return facts.FactsSource(records, bad, database, self._options.date_order)

    def _with_progress(self, records: Iterable[Record], file: BinaryIO) -> Iterator[Record]:
        size, reported = os.fstat(file.fileno()).st_size, 0
        for record in records:
            yield record
            if self._progress and (done := file.tell()) >= min(size, reported + _BYTES_PER_REPORT) > reported:
                self._progress(reported := done, size)


def _check_history_options(options: ImportOptions, header: document.HistoryHeader) -> None:
    """Refuse the options that the import of a history file would have to ignore."""
    if options.run is not None or options.reason is not None:
        raise InvalidInputError(
            "It is an export with history, whose events keep their own run and reason, so the import takes neither. "
            "To undo the import, revert to the point before it."
        )
    if header.namespace is None and options.namespace not in (None, DEFAULT_NAMESPACE):
        raise InvalidInputError(
            "It is an export of a whole store, whose namespaces keep their names, so the import takes no namespace."
        )


def _table_header(text: TextIO, format: str | None) -> csv_records.CsvHeader | None:
    """Return the CSV header of a text file, or None if it is JSON. Refuse a file that is neither."""
    prefix = peek(text, _PREFIX_CHARACTERS)
    lines = [line for line in prefix.replace(BYTE_ORDER_MARK, "").splitlines() if line.strip()]
    is_json = [_JSON_START.match(line) for line in lines[:_DETECTION_LINES]]
    if lines and not is_json[0]:
        if format in (None, FACTS) and (header := csv_records.find_header(prefix, facts.COLUMNS)):
            return header
        if not is_utf8(lines[0]) or "\0" in lines[0]:
            what = (
                "UTF-8 text" if format else "UTF-8 text, a TRMM or QGC1 file, a continuity region or an SQLite database"
            )
            raise InvalidInputError(f"It is not {what}. If it is text, save it as UTF-8.")
        if format in (None, FACTS) and not any(is_json):
            raise InvalidInputError(
                f"It is neither JSON nor a table with the columns 'key' and 'value'. It begins {lines[0]!r:.80}."
            )
    return None


def _format_of(value: Any) -> str | None:
    if format := next((name for name, looks_like in _JSON_FORMATS.items() if looks_like(value)), None):
        return format
    wrapped = conversations.wrapped_in(value) or ()
    return next((name for each in wrapped for name in (*_EXPORTS, CHAT) if _JSON_FORMATS[name](each)), None)


def _read_limited(file: BinaryIO, max_bytes: int) -> bytes:
    content = file.read(max_bytes + 1)
    if len(content) > max_bytes:
        raise InvalidInputError(f"It has more than {max_bytes:,} bytes, which is the limit for its format.")
    return content

"""The import source for an SQLite file, which may hold checkpoints, store items and sessions together."""

import sqlite3
from collections import Counter
from collections.abc import Generator, Iterator
from contextlib import ExitStack
from itertools import count
from typing import BinaryIO

from eventstore.errors import InvalidInputError, StorageError
from eventstore.projections.entries.reader import EntryReader
from eventstore.projections.entries.writer import EntryWriter
from eventstore.tools.formats.sqlite import sessions
from eventstore.tools.formats.sqlite.snapshot import has_wal, open_snapshot
from eventstore.tools.formats.sqlite.tables import TableImporter, Tables
from eventstore.tools.ingest.batching import BatchedSource, ImportStep
from eventstore.tools.ingest.record_checks import BadRecords, list_names
from eventstore.tools.present.format_names import SQLITE
from eventstore.util.extras import require_extra
from eventstore.util.reporting import Progress

LANGGRAPH_ROOT, AGENTS_ROOT = "langgraph", "agents"  # the adapters' defaults

_CHECKPOINT_COLUMNS = "thread_id checkpoint_ns checkpoint_id parent_checkpoint_id type checkpoint metadata"
_WRITE_COLUMNS = "thread_id checkpoint_ns checkpoint_id task_id idx channel type value"
_ITEM_COLUMNS = "prefix key value created_at updated_at"
_RECORDS_PER_REPORT = 100
_NO_WAL = "A WAL cannot be read through a pipe or standard input. If the database has one, import it by its path."


class SqliteSource(BatchedSource):
    """Imports a database's tables below `root`, or without one below each adapter's default root."""

    format = SQLITE

    def __init__(
        self,
        file: BinaryIO,
        path: str | None,
        root: str | None,
        bad: BadRecords,
        progress: Progress | None,
        stack: ExitStack,
    ) -> None:
        self._notes = [_NO_WAL] if path is None and has_wal(file) else []
        try:
            self._importers = _importers_for(Tables(stack.enter_context(open_snapshot(file, path))), root, self._notes)
            self._check(bad, progress)
        except (sqlite3.DatabaseError, UnicodeDecodeError) as error:
            if getattr(error, "sqlite_errorcode", 0) & 0xFF in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR):
                raise StorageError(
                    f"Could not copy the database: {error}. Make room, or name another folder in TMPDIR."
                ) from error
            raise InvalidInputError(
                f"It is a damaged SQLite database ({error!s:.200}). Import a backup, or what the command .recover "
                "of the sqlite3 program can save."
            ) from None
        self.roots = list(dict.fromkeys(each.root for each in self._importers))

    def steps(self, reader: EntryReader, writer: EntryWriter, progress: Progress) -> Generator[ImportStep, None, None]:
        for importer in self._importers:
            yield from importer.steps(reader, writer)

    def notes(self, outcomes: Counter[str]) -> list[str]:
        return [*(note for each in self._importers for note in each.notes(outcomes)), *self._notes]

    def _check(self, bad: BadRecords, progress: Progress | None) -> None:
        total, numbers = sum(each.record_count for each in self._importers), count(1)
        for importer in self._importers:
            for _ in bad.convert_or_skip(importer.records(), importer.check):
                if (done := next(numbers)) % _RECORDS_PER_REPORT == 0 and progress:
                    progress(done, total)
        self.record_count = total - bad.count
        if not self.record_count:
            raise bad.empty_file_error("checkpoints, items or messages")
        if progress:
            progress(total, total)


def _importers_for(tables: Tables, root: str | None, notes: list[str]) -> list[TableImporter]:
    """Return an importer for each kind of table that has rows. Refuse a database that has no such table."""
    if found := list(_recognise(tables, root)):
        return [each for each in found if each.record_count]
    if not tables.columns:
        advice = notes or ["If it is a copy, its -wal file has to be copied with it."]
        raise InvalidInputError(f"It is an empty SQLite database. {advice[0]}")
    raise InvalidInputError(
        "It is an SQLite database, but not one of LangGraph's SqliteSaver or SqliteStore, or of the Agents SDK's "
        f"SQLiteSession. Its tables are {list_names(tables.columns)}."
    )


def _recognise(tables: Tables, root: str | None) -> Iterator[TableImporter]:
    if tables.has("checkpoints", _CHECKPOINT_COLUMNS) and tables.has("writes", _WRITE_COLUMNS):
        with require_extra("langgraph", "Importing the file of a SqliteSaver"):
            import langgraph.checkpoint.base
        from eventstore.tools.formats.sqlite.threads import ThreadImporter

        yield ThreadImporter(tables, root or LANGGRAPH_ROOT)
    if tables.has("store", _ITEM_COLUMNS):
        with require_extra("langgraph", "Importing the file of a SqliteStore"):
            import langgraph.store.base  # noqa: F401
        from eventstore.tools.formats.sqlite.items import ItemImporter

        yield ItemImporter(tables, root or LANGGRAPH_ROOT)
    if names := [name for name in tables.columns if tables.has(name, sessions.COLUMNS)]:
        yield sessions.SessionImporter(tables, names, root or AGENTS_ROOT)

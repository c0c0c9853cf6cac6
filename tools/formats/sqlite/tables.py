"""What the importers of the frameworks' tables share: finding a table by its columns, and checking its rows."""

import sqlite3
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from typing import Any, TypeVar

from msgspec.structs import replace

from eventstore.errors import InvalidInputError
from eventstore.projections.entries.reader import EntryReader
from eventstore.projections.entries.writer import EntryWriter
from eventstore.tools.ingest.batching import ImportStep
from eventstore.tools.ingest.record_checks import parse_time
from eventstore.tools.textio.json_records import parse_json
from eventstore.tools.textio.records import Record

T = TypeVar("T")


class Tables:
    """The ordinary tables of a database. Views and virtual tables run what the file defines, so they are left out."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self.database = database
        names = database.execute("SELECT name FROM sqlite_master WHERE type = 'table' AND rootpage").fetchall()
        self.columns: dict[str, set[str]] = {
            name: {column for [column] in database.execute("SELECT name FROM pragma_table_info(?)", [name])}
            for [name] in names
        }

    def has(self, table: str, columns: str) -> bool:
        """Say whether there is such a table with these columns. If so and it is damaged, raise."""
        if not self.columns.get(table, set()) >= set(columns.split()):
            return False
        if (fault := self.one(f"PRAGMA integrity_check({quoted(table)})")) != "ok":
            raise sqlite3.DatabaseError(" ".join(fault.splitlines()[:2]))
        return True

    def column_or(self, table: str, column: str, default: str) -> str:
        """Return the SQL for a column that older releases lack."""
        return column if column in self.columns[table] else default

    def one(self, query: str, *parameters: object) -> Any:
        return self.database.execute(query, parameters).fetchone()[0]


class TableImporter(ABC):
    """Imports what one of a framework's classes keeps in a database, to where the adapter with `root` finds it."""

    root: str
    record_count: int

    @abstractmethod
    def records(self) -> Iterable[Record]: ...

    @abstractmethod
    def check(self, record: Record) -> object:
        """Raise InvalidInputError if a record cannot be imported."""

    @abstractmethod
    def steps(self, reader: EntryReader, writer: EntryWriter) -> Iterator[ImportStep]:
        """Yield a step with one outcome for each good record. `reader` and `writer` may be of any namespace."""

    @abstractmethod
    def notes(self, outcomes: Counter[str]) -> list[str]: ...


def good_records(records: Iterable[Record], convert: Callable[[Record], T]) -> Iterator[T]:
    """Convert the records that passed the check. It has reported the others."""
    for record in records:
        try:
            converted = convert(record)
        except InvalidInputError:
            continue
        yield converted


def in_namespace(namespace: str, reader: EntryReader, writer: EntryWriter) -> tuple[EntryReader, EntryWriter]:
    return EntryReader(reader.log, namespace, reader.point), replace(writer, namespace=namespace)


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def text_in(cell: object, column: str) -> str:
    if type(cell) is not str:
        raise InvalidInputError(f"Its {column} is not text, but {cell!r:.40}.")
    return cell


def object_in(cell: object, column: str) -> dict[str, Any]:
    """Return the JSON object that a cell holds as text or as bytes."""
    try:
        value = parse_json(cell.decode() if type(cell) is bytes else text_in(cell, column))
    except (InvalidInputError, UnicodeDecodeError) as error:
        raise InvalidInputError(f"Its {column} is not JSON: {str(error).rstrip('.')}.") from None
    if type(value) is not dict:
        raise InvalidInputError(f"Its {column} is not a JSON object, but {value!r:.40}.")
    return value


def time_in(cell: object, column: str) -> datetime | None:
    """Return a cell's time. SQLite's own have no zone, and are in UTC."""
    try:
        return parse_time(cell)
    except InvalidInputError:
        raise InvalidInputError(f"Its {column} is not a time, but {cell!r:.40}.") from None

"""A key-value table in a temporary SQLite database, for checking a log that has no store."""

import sqlite3
from collections.abc import Callable, Collection

from eventstore.storage.kv import SCAN_BYTES, Arguments, KvReader, KvWriter, Row, T


class SqliteTable:
    """A `BulkTarget` that is its own reader and writer. A write that fails is not rolled back."""

    time_source = None

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        database.execute("CREATE TABLE rows (key PRIMARY KEY, value)")

    def read(self, work: Callable[[KvReader, *Arguments], T], /, *arguments: *Arguments) -> T:
        return work(self, *arguments)

    def write(self, work: Callable[[KvWriter], T]) -> T:
        return work(self)

    def get(self, key: bytes) -> bytes | None:
        return next((value for [value] in self._database.execute("SELECT value FROM rows WHERE key = ?", [key])), None)

    def before(self, key: bytes) -> Row | None:
        return next(iter(self.scan(b"", key, 1, True)), None)

    def scan(self, low: bytes, high: bytes, limit: int, reverse: bool) -> list[Row]:
        query = f"SELECT * FROM rows WHERE key >= ? AND key < ? ORDER BY key {'DESC' if reverse else 'ASC'} LIMIT ?"
        rows, size = [], 0
        for row in self._database.execute(query, (low, high, limit)):
            rows.append(row)
            if (size := size + len(row[1])) > SCAN_BYTES:
                break
        return rows

    def put(self, rows: Collection[Row]) -> None:
        self._database.executemany("REPLACE INTO rows VALUES (?, ?)", rows)

    append = put

    def put_index_row(self, key: bytes, value: bytes) -> None:
        self.put([(key, value)])

    def delete(self, keys: Collection[bytes]) -> None:
        self._database.executemany("DELETE FROM rows WHERE key = ?", ([key] for key in keys))

"""Where an import or a replay keeps what grows with its input, so that its memory does not."""

import sqlite3
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import closing, contextmanager

from eventstore.backends.base import SCAN_BYTES, Arguments, Reader, Row, T, Writer
from eventstore.errors import StorageError

Scratch = sqlite3.Connection

CACHE_KIB = 16 * 1024


@contextmanager
def scratch() -> Iterator[Scratch]:
    """Open an empty database. Its file is private and has no name, so not even a kill leaves it behind."""
    try:
        with closing(sqlite3.connect("")) as database:
            database.executescript(f"PRAGMA journal_mode = OFF; PRAGMA cache_size = -{CACHE_KIB};")
            yield database
    except sqlite3.OperationalError as error:
        raise StorageError(
            f"Could not write a temporary file: {error}. Make room, or name another folder in TMPDIR."
        ) from error


class ScratchTable:
    """A log's rows in such a database, for checking it. A write that fails is not taken back."""

    def __init__(self, database: Scratch) -> None:
        self._database = database
        database.execute("CREATE TABLE rows (key PRIMARY KEY, value)")

    def read(self, work: Callable[[Reader, *Arguments], T], /, *arguments: *Arguments) -> T:
        return work(self, *arguments)

    def write(self, work: Callable[[Writer], T]) -> T:
        return work(self)

    def get(self, key: bytes) -> bytes | None:
        return next((value for [value] in self._database.execute("SELECT value FROM rows WHERE key = ?", [key])), None)

    def get_many(self, keys: Iterable[bytes]) -> list[Row]:
        return [(key, value) for key in keys if (value := self.get(key)) is not None]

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

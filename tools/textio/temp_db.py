"""A temporary SQLite database, in which an import or a replay keeps whatever would otherwise grow in memory."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager

from eventstore.errors import StorageError

TempDb = sqlite3.Connection

CACHE_KIB = 16 * 1024


@contextmanager
def open_temp_db() -> Iterator[TempDb]:
    """Open an empty database. Its file is private and has no name, so not even a kill leaves it behind."""
    try:
        with closing(sqlite3.connect("")) as database:
            database.executescript(f"PRAGMA journal_mode = OFF; PRAGMA cache_size = -{CACHE_KIB};")
            yield database
    except sqlite3.OperationalError as error:
        raise StorageError(
            f"Could not write a temporary file: {error}. Make room, or name another folder in TMPDIR."
        ) from error

"""Taking a consistent, private copy of an SQLite database, without changing it or any file beside it.

Even a read-only connection makes or changes the `-wal` and `-shm` files of a database in WAL mode. So the files of such
a database are copied, and SQLite recovers the copy as it would after a crash.
"""

import os
import shutil
import sqlite3
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from eventstore.errors import InvalidInputError
from eventstore.tools.textio.temp_db import CACHE_KIB
from eventstore.util.fs import translate_os_errors

_MAGIC = b"SQLite format 3\0"
_SIDE_FILE_MAGICS = (b"\x37\x7f\x06\x82", b"\x37\x7f\x06\x83", b"\xd9\xd5\x05\xf9\x20\xa1\x63\xd7")  # WAL, journal
_WRITE_VERSION_OFFSET, _WAL_VERSION = 18, b"\2"
_WAL_HEADER_BYTES = 32  # It has salts, which change whenever the WAL starts again from its beginning.
_PATIENCE_SECONDS = 30
_BUSY = "Its program keeps writing to it or holds its lock, so no consistent copy could be made. Stop that program."

_unclosed: list[int] = []


def looks_like(prefix: bytes) -> bool:
    return prefix.startswith((_MAGIC, *_SIDE_FILE_MAGICS))


def has_wal(file: BinaryIO) -> bool:
    return os.pread(file.fileno(), 1, _WRITE_VERSION_OFFSET) == _WAL_VERSION


@contextmanager
def open_keeping_locks(path: str) -> Iterator[BinaryIO]:
    """Open any file for reading. A database that this process also has open is left open for the next import.

    Closing one descriptor of a file drops all of the process's POSIX locks on it. Another process could then delete the
    WAL from under this one's own connection, which would lose its later commits.
    """
    descriptor = _take_unclosed(path) or os.open(path, os.O_RDONLY)
    try:
        with open(descriptor, "rb", closefd=False) as file:
            yield file
    finally:
        if _is_database_in_use(descriptor):
            _unclosed.append(descriptor)
        else:
            os.close(descriptor)


@contextmanager
def open_snapshot(file: BinaryIO, path: str | None) -> Iterator[sqlite3.Connection]:
    """Yield a connection to a copy of the database. Without a `path`, as for a pipe, there is no WAL to look for.

    The copy loses its name as soon as it is open, so that a kill does not leave it behind.
    """
    magic = os.pread(file.fileno(), len(_MAGIC), 0)
    if magic.startswith(_SIDE_FILE_MAGICS):
        raise InvalidInputError("It is the WAL or journal of an SQLite database. Import the database file beside it.")
    if magic != _MAGIC:
        raise InvalidInputError("It is not an SQLite database.")
    with ExitStack() as stack:
        with translate_os_errors("copy the database to a temporary folder"), tempfile.TemporaryDirectory() as folder:
            copy = os.path.join(folder, "copy")
            if path is None:
                _copy_main_file(file, copy)
            else:
                _copy_database(file, os.path.realpath(path), copy)
            database = stack.enter_context(closing(sqlite3.connect(copy)))
            database.executescript(  # The first read recovers the copy, and with this lock no file is opened later.
                f"PRAGMA locking_mode = EXCLUSIVE; PRAGMA trusted_schema = OFF; PRAGMA cache_size = -{CACHE_KIB};"
                "SELECT count(*) FROM sqlite_master;"
            )
        yield database


def _copy_database(file: BinaryIO, path: str, copy: str) -> None:
    """Copy a database as it is at one moment, also while a program writes to it."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while True:
        is_in_wal_mode = has_wal(file) or os.path.exists(f"{path}-wal")
        if (not is_in_wal_mode and _back_up(path, copy)) or _copy_files(file, path, copy):
            return
        if time.monotonic() > deadline:
            raise InvalidInputError(_BUSY)


def _back_up(path: str, copy: str) -> bool:
    """Copy a database that has no WAL, under a read lock. Return False if a crashed write has to be rolled back."""
    try:
        with closing(sqlite3.connect(f"{Path(path).as_uri()}?mode=ro", _PATIENCE_SECONDS, uri=True)) as source:
            source.execute("BEGIN")
            source.execute("SELECT count(*) FROM sqlite_master").fetchall()
            with closing(sqlite3.connect(copy)) as target:
                target.executescript("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF;")
                source.backup(target)
    except sqlite3.OperationalError as error:
        if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
            raise InvalidInputError(_BUSY) from None
        if error.sqlite_errorcode != sqlite3.SQLITE_READONLY_ROLLBACK:
            raise
        return False
    return True


def _copy_files(file: BinaryIO, path: str, copy: str) -> bool:
    """Copy the database and then its WAL or journal, and say whether the copies fit together.

    A checkpoint may change the database meanwhile, but only to pages that are in the WAL. They stay there until it
    starts again.
    """
    before = _generation(file, path)
    _copy_main_file(file, copy)
    for suffix in ("-wal", "-journal"):
        try:
            shutil.copyfile(path + suffix, copy + suffix)
        except FileNotFoundError:
            Path(copy + suffix).unlink(missing_ok=True)
    return _generation(file, path) == before


def _generation(file: BinaryIO, path: str) -> object:
    """Return the WAL's header or, without a WAL, what changes with each write to the database."""
    with suppress(FileNotFoundError), open(f"{path}-wal", "rb") as wal:
        if header := wal.read(_WAL_HEADER_BYTES):
            return header
    status = os.fstat(file.fileno())
    return status.st_mtime_ns, status.st_size


def _copy_main_file(file: BinaryIO, copy: str) -> None:
    with open(file.fileno(), "rb", buffering=0, closefd=False) as source, open(copy, "wb") as target:
        source.seek(0)  # `file` itself may have buffered an older first page.
        shutil.copyfileobj(source, target)


def _take_unclosed(path: str) -> int | None:
    """Return a descriptor that an earlier import of the file left open, and close those that no longer need to be."""
    status, found = os.stat(path), None
    for descriptor in _unclosed.copy():
        with suppress(ValueError, OSError):  # Another thread has taken it.
            if found is None and os.path.samestat(os.fstat(descriptor), status):
                _unclosed.remove(descriptor)
                os.lseek(found := descriptor, 0, os.SEEK_SET)
            elif not _is_database_in_use(descriptor):
                _unclosed.remove(descriptor)
                os.close(descriptor)
    return found


def _is_database_in_use(descriptor: int) -> bool:
    """Say whether a file is an SQLite database that something else in this process has open."""
    with suppress(OSError):
        if os.pread(descriptor, len(_MAGIC), 0) == _MAGIC:
            for other in {*map(int, os.listdir("/dev/fd"))} - {descriptor, *_unclosed}:
                with suppress(OSError):
                    if os.path.sameopenfile(descriptor, other):
                        return True
    return False

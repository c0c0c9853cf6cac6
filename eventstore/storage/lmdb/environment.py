"""One open LMDB environment. This is the only module that imports lmdb, and it translates all its errors.

Everything is in LMDB's unnamed database: opening a named one waits for the writer lock, and a single tree makes a
commit touch fewer pages.
"""

import fcntl
import os
import time
from collections.abc import Callable, Collection
from io import FileIO
from itertools import islice

import lmdb

from eventstore.errors import EventStoreError, IntegrityError, LockTimeoutError, StorageError
from eventstore.storage.kv import LOG_ID_KEY, SCAN_BYTES, Arguments, KvReader, KvWriter, Row, T, deadline_after
from eventstore.storage.lmdb import locks
from eventstore.storage.lmdb.meta_pages import checked_size
from eventstore.util import advice
from eventstore.util.fs import FILE_MODE, FOLDER_MODE, storage_error, sync_folder

DATA_FILE, LOCK_FILE = "data.mdb", "lock.mdb"
MAX_READERS = 1024  # A process holds one slot, and only during a read.
MIN_MAP_BYTES = 64 << 20

LmdbError = lmdb.Error

_MAX_HEADROOM_BYTES = 1 << 30
_CHECK_SECONDS = 0.1  # between a writer's checks for dead readers, and a reader's checks for replaced files
_MAX_TIMESTAMP_TICK_SECONDS = 2  # FAT has the longest.
_CORRUPTION_ERRORS = (
    lmdb.CorruptedError,
    lmdb.InvalidError,
    lmdb.PageNotFoundError,
    lmdb.VersionMismatchError,
    lmdb.IncompatibleError,
    lmdb.BadTxnError,
    lmdb.BadValsizeError,
    lmdb.CursorFullError,
    lmdb.PageFullError,
)


class Reopen(Exception):
    """The transaction had no effect, and must be retried after reopening the volume with at least this map size."""

    def __init__(self, map_size_bytes: int = 0) -> None:
        self.map_size_bytes = map_size_bytes


def create_volume(path: str, log_id: str) -> None:
    """Create a volume's folder, with a data file that holds only the log's id."""
    os.mkdir(path, FOLDER_MODE)
    try:
        # Ask for LMDB 0.9: an environment variable can change the default to a version with another file format.
        with (
            lmdb.open(path, mode=FILE_MODE, max_readers=MAX_READERS, lib_version=0) as environment,
            environment.begin(write=True) as transaction,
        ):
            transaction.put(LOG_ID_KEY, bytes.fromhex(log_id))
    except lmdb.Error as error:
        raise _translate(error, "create", path) from error
    sync_folder(path)


class Volume:
    """The LMDB environment in one volume folder. It allows one read and one write at a time.

    The constructor opens nothing, so that the owner already holds the object, and can close it, if Ctrl-C interrupts
    `open`.
    """

    def __init__(self, path: str, *, writable: bool) -> None:
        self.path = path
        self.writable = writable
        self.data_path, self._lock_path = os.path.join(path, DATA_FILE), os.path.join(path, LOCK_FILE)
        self._files: list[int | None] = []
        self._unchanged_folder: tuple[int, int] | None = None  # a version of the folder in which they were found
        self._pin: FileIO | None = None
        self._folder: int | None = None  # open only for a reader that may not write the lock file
        self._closed = False
        self._next_read_check = self._next_write_check = 0.0

    def open(self, map_size_bytes: int = 0) -> None:
        size = checked_size(self.data_path)
        self._map_size_bytes = max(MIN_MAP_BYTES, map_size_bytes, size + min(size, _MAX_HEADROOM_BYTES))
        lock_path = self._lock_path if os.path.exists(self._lock_path) else self.path
        lock = self.writable or os.access(lock_path, os.W_OK, effective_ids=True)
        try:
            self._environment = self._open_environment(lock)
            self._files = self._identify_files()
            if not lock:
                self._folder = os.open(os.path.dirname(self.path), os.O_RDONLY)
                return
            self._pin = FileIO(self._lock_path, "r+")
            locks.pin_lmdb_locks(self._pin.fileno())
            self._environment.reader_check()
        except lmdb.Error as error:
            raise self.error_for(error, "open") from error

    def read(self, work: Callable[[KvReader, *Arguments], T], arguments: tuple[*Arguments]) -> T:
        if (now := time.monotonic()) >= self._next_read_check:
            if self.is_replaced():
                raise Reopen
            self._next_read_check = now + _CHECK_SECONDS
        try:
            if self._folder is not None:
                self._block_writers(self._folder)
            try:
                transaction = self._environment.begin()
            except lmdb.ReadersFullError:
                self._environment.reader_check()
                transaction = self._environment.begin()
            try:
                return work(_Transaction(transaction.cursor()), *arguments)
            finally:
                transaction.abort()
                del transaction  # Even a finished reader keeps its slot while a traceback refers to it.
        except lmdb.Error as error:
            raise self.error_for(error, "read") from error
        finally:
            if self._folder is not None:
                fcntl.flock(self._folder, fcntl.LOCK_UN)

    def write(self, work: Callable[[KvWriter], T]) -> T:
        """Run `work` in a write transaction, and commit unless it raises. The caller must be the only writer."""
        try:
            with self.begin_write() as transaction:
                result = work(self.writer_for(transaction))
                transaction.commit()  # Leaving the block would silently ignore a transaction that has been invalidated.
        except lmdb.Error as error:
            raise self.error_for(error, "write to") from error
        return result

    def begin_write(self) -> "lmdb.Transaction[bytes]":
        """Begin a write transaction. `write` shows how to use it."""
        if self.is_replaced():
            raise Reopen  # LMDB would go on committing to a file that has been replaced.
        if (now := time.monotonic()) >= self._next_write_check:
            self._environment.reader_check()  # A killed reader stops pages from being reused.
            self._next_write_check = now + _CHECK_SECONDS
        # No local variable may hold it: after Ctrl-C, the traceback would keep it open, and LMDB's writer lock with it.
        return self._environment.begin(write=True)

    def writer_for(self, transaction: "lmdb.Transaction[bytes]") -> KvWriter:
        """Return the rows of a new write transaction, after checking that it follows the last commit."""
        if transaction.id() != self.last_commit() + 1:
            raise StorageError(
                f"{self._lock_path} is out of step with the data file, so nothing was written. It was "
                "probably replaced while in use. Close the store in every process, then open it again."
            )
        return _Transaction(transaction.cursor())

    def close(self) -> None:
        """Close the environment, if it is open. If a signal handler does so during a transaction, that is retried."""
        self._closed = True
        if hasattr(self, "_environment"):
            self._environment.close()
        if self._pin is not None:
            self._pin.close()
        if self._folder is not None:
            descriptor, self._folder = self._folder, None
            os.close(descriptor)

    def is_replaced(self) -> bool:
        """Return whether the data file or the lock file has been replaced since it was opened.

        Replacing a file changes its folder, which is faster to check. But a change leaves no trace if the folder got
        its last timestamp in the same tick of the clock, or if the file is reached by a link.
        """
        try:
            folder = os.stat(self.path)
        except OSError:
            return self._identify_files() != self._files
        if (version := (folder.st_ino, folder.st_ctime_ns)) == self._unchanged_folder:
            return False
        is_settled = time.time() - folder.st_ctime > _MAX_TIMESTAMP_TICK_SECONDS
        if self._identify_files() != self._files:
            return True
        if is_settled and not any(map(os.path.islink, (self.data_path, self._lock_path))):
            self._unchanged_folder = version
        return False

    def last_commit(self) -> int:
        return self._environment.info()["last_txnid"]

    def missing_bytes(self) -> int:
        """Return how far the data file ends before its last page. Reading past its end raises SIGBUS."""
        try:
            pages = self._environment.info()["last_pgno"] + 1
            return max(0, pages * self._environment.stat()["psize"] - os.path.getsize(self.data_path))
        except lmdb.Error as error:
            raise self.error_for(error, "open") from error

    def _open_environment(self, lock: bool) -> lmdb.Environment:
        return lmdb.open(
            self.path,
            map_size=self._map_size_bytes,
            readonly=not self.writable,
            lock=lock,
            create=False,
            sync=True,
            metasync=True,
            writemap=False,
            mode=FILE_MODE,
            max_readers=MAX_READERS,
            max_spare_txns=0,
        )

    def _block_writers(self, folder: int) -> None:
        """Take the writer lock in shared mode. A reader that cannot register in LMDB's reader table needs that."""
        try:
            locks.wait_for(folder, fcntl.LOCK_SH, deadline_after())
        except LockTimeoutError:
            raise LockTimeoutError(
                f"Timed out waiting for a writer. Reads must wait for writers, since this process may not write to "
                f"{self._lock_path}."
            ) from None

    def _identify_files(self) -> list[int | None]:
        """Return the inodes of the data file and the lock file.

        They come from the folder's listing: after a stat of the data file, Linux gives its next write a fine-grained
        timestamp, which slows the sync.
        """
        try:
            with os.scandir(self.path) as entries:
                inodes = {entry.name: entry.stat().st_ino if entry.is_symlink() else entry.inode() for entry in entries}
        except OSError:  # The folder may allow access to its files, but not listing them.
            return [_inode(self.data_path), _inode(self._lock_path)]
        return [inodes.get(DATA_FILE), inodes.get(LOCK_FILE)]

    def error_for(self, error: lmdb.Error, action: str) -> Exception:
        """Return our error for one of LMDB's, or `Reopen`."""
        if isinstance(error, lmdb.MapFullError | lmdb.MapResizedError):
            return Reopen(self._map_size_bytes + min(self._map_size_bytes, _MAX_HEADROOM_BYTES))
        if self._closed or isinstance(error, lmdb.PanicError):
            return Reopen()
        return _translate(error, action, self.path)


class _Transaction:
    """A `KvReader` and `KvWriter` over one LMDB cursor."""

    __slots__ = ("_cursor", "get")

    time_source = None

    def __init__(self, cursor: "lmdb.Cursor[bytes]") -> None:
        self._cursor = cursor
        self.get: Callable[[bytes], bytes | None] = cursor.get

    def before(self, key: bytes) -> Row | None:
        cursor = self._cursor
        found = cursor.prev() if cursor.set_range(key) else cursor.last()
        return cursor.item() if found else None

    def scan(self, low: bytes, high: bytes, limit: int, reverse: bool) -> list[Row]:
        cursor = self._cursor
        if not (self.before(high) if reverse else cursor.set_range(low)):
            return []
        if cursor.key() >= high if reverse else cursor.key() < low:
            raise IntegrityError("The rows of the data file are out of order.", advice=advice.REPAIR)
        rows = []
        size = 0
        for row in islice(cursor.iterprev() if reverse else cursor.iternext(), limit):
            key, value = row
            if key < low if reverse else key >= high:
                break
            rows.append(row)
            if (size := size + len(value)) > SCAN_BYTES:
                break
        return rows

    def put(self, rows: Collection[Row]) -> None:
        self._cursor.putmulti(rows)

    @property
    def put_index_row(self) -> Callable[[bytes, bytes], object]:
        return self._cursor.put

    def append(self, rows: Collection[Row]) -> None:
        _, added = self._cursor.putmulti(rows, append=True)
        if added != len(rows):  # LMDB skips out-of-order rows silently.
            raise IntegrityError("The table has an unexpected row after the end of the log.", advice=advice.REPAIR)

    def delete(self, keys: Collection[bytes]) -> None:
        for key in keys:
            if self._cursor.set_key(key):
                self._cursor.delete()


def _inode(path: str) -> int | None:
    try:
        return os.stat(path).st_ino
    except OSError:
        return None


def _translate(error: lmdb.Error, action: str, path: str) -> EventStoreError:
    store = os.path.dirname(path)
    if isinstance(error, _CORRUPTION_ERRORS):
        return IntegrityError(f"The data file of {store} is damaged ({error}).", advice=advice.REPAIR)
    if isinstance(error, lmdb.LockError):
        return StorageError(
            f"Another process with this one's id ({os.getpid()}) has {store} open, which happens when containers "
            "share a store. Let them share a PID namespace (docker run --pid, or shareProcessNamespace in "
            "Kubernetes), or give each its own store."
        )
    if isinstance(error, lmdb.ReadersFullError):
        return StorageError(
            f"All {MAX_READERS:,} reader slots of {store} are taken. Those of dead processes are freed when a "
            "process that has the store open next uses it, or when the last one closes it."
        )
    return storage_error(f"{action} the store at {store}", error.code, error.reason if error.code else str(error))


def find_structure_problems(data_path: str) -> list[str]:
    """Check the file's pages without mapping it, which is safe however damaged it is. Nobody may be writing."""
    from lmdb.verify import VerifyError, verify  # slow to import, and seldom needed

    walk: Callable[[str, bool], list[str]] = verify
    try:
        return walk(data_path, False)
    except (VerifyError, MemoryError, OverflowError, RecursionError) as error:
        return [str(error) or "its page count is impossible"]

"""One open LMDB environment. This is the only module that imports lmdb, and it translates all its errors.

Everything is in LMDB's unnamed database: opening a named one waits for the writer lock, and one tree makes a
commit touch fewer pages. A `Volume` is not thread-safe; `FolderBackend` gives it one read and one write at a time.
"""

import fcntl
import os
import time
from collections.abc import Callable, Collection, Iterable
from io import FileIO
from itertools import islice

import lmdb

from eventstore.backends import locks
from eventstore.backends.base import LOG_ID_KEY, SCAN_BYTES, Arguments, Reader, Row, T, Writer
from eventstore.backends.files import FILE_MODE, FOLDER_MODE, refusal, sync_folder
from eventstore.backends.metapage import checked_size
from eventstore.errors import EventStoreError, IntegrityError, LockTimeoutError, StorageError

DATA_FILE, LOCK_FILE = "data.mdb", "lock.mdb"
MAX_READERS = 1024  # A process holds one slot, and only during a read.
MIN_MAP_BYTES = 64 << 20

_MAX_HEADROOM_BYTES = 1 << 30
_CHECK_SECONDS = 0.1  # between looks for dead readers, and a reader's looks for replaced files
_LOCKLESS_WAIT_SECONDS = 30
_DAMAGE = (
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
    """The work came to nothing. Close the volume, open it with at least this map, and do the work again."""

    def __init__(self, map_size_bytes: int = 0) -> None:
        self.map_size_bytes = map_size_bytes


def create_volume(path: str, log_id: str) -> None:
    os.mkdir(path, FOLDER_MODE)
    try:
        # Engine 0.9, by name: an environment variable can change the default to one with another file format.
        with (
            lmdb.open(path, mode=FILE_MODE, max_readers=MAX_READERS, lib_version=0) as environment,
            environment.begin(write=True) as transaction,
        ):
            transaction.put(LOG_ID_KEY, bytes.fromhex(log_id))
    except lmdb.Error as error:
        raise _translate(error, "create", path) from error
    sync_folder(path)


class Volume:
    """Making one opens nothing, so that its owner holds it, and can close it, wherever an interrupt lands in `open`."""

    def __init__(self, path: str, *, writable: bool) -> None:
        self.path = path
        self.writable = writable
        self.data_path, self._lock_path = os.path.join(path, DATA_FILE), os.path.join(path, LOCK_FILE)
        self._files: list[int | None] = []
        self._pin: FileIO | None = None
        self._folder: int | None = None  # open only for a reader that may not write the lock file
        self._closed = False
        self._next_read_check = self._next_write_check = 0.0

    def open(self, map_size_bytes: int = 0) -> None:
        size = checked_size(self.data_path)
        self._map_size_bytes = max(MIN_MAP_BYTES, map_size_bytes, size + min(size, _MAX_HEADROOM_BYTES))
        lock_place = self._lock_path if os.path.exists(self._lock_path) else self.path
        lock = self.writable or os.access(lock_place, os.W_OK, effective_ids=True)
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
            raise self._explain(error, "open") from error

    def read(self, work: Callable[[Reader, *Arguments], T], arguments: tuple[*Arguments]) -> T:
        if (now := time.monotonic()) >= self._next_read_check:
            if self.is_replaced():
                raise Reopen
            self._next_read_check = now + _CHECK_SECONDS
        try:
            if self._folder is not None:
                self._keep_writers_out(self._folder)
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
            raise self._explain(error, "read") from error
        finally:
            if self._folder is not None:
                fcntl.flock(self._folder, fcntl.LOCK_UN)

    def write(self, work: Callable[[Writer], T]) -> T:
        """The caller holds the writer lock."""
        if self.is_replaced():
            raise Reopen  # LMDB would go on committing to a file that has been replaced.
        environment = self._environment
        try:
            if (now := time.monotonic()) >= self._next_write_check:
                environment.reader_check()  # A killed reader stops pages from being reused.
                self._next_write_check = now + _CHECK_SECONDS
            with environment.begin(write=True) as transaction:
                if transaction.id() != environment.info()["last_txnid"] + 1:
                    raise StorageError(
                        f"{self._lock_path} is out of step with the data file, so nothing was written. It was "
                        "probably replaced while in use. Close the store in every process, then open it again."
                    )
                result = work(_Transaction(transaction.cursor()))
                transaction.commit()  # Leaving the block would pass over a dead transaction in silence.
            return result
        except lmdb.Error as error:
            raise self._explain(error, "write to") from error

    def close(self) -> None:
        """Safe to call again. A signal handler may even call it in mid-transaction, which is then done anew."""
        self._closed = True
        if hasattr(self, "_environment"):
            self._environment.close()
        if self._pin is not None:
            self._pin.close()
        if self._folder is not None:
            descriptor, self._folder = self._folder, None
            os.close(descriptor)

    def is_replaced(self) -> bool:
        return self._identify_files() != self._files

    def last_commit(self) -> int:
        return self._environment.info()["last_txnid"]

    def missing_bytes(self) -> int:
        """Return how far the data file ends before its last page. Reading past its end raises SIGBUS."""
        try:
            pages = self._environment.info()["last_pgno"] + 1
            return max(0, pages * self._environment.stat()["psize"] - os.path.getsize(self.data_path))
        except lmdb.Error as error:
            raise self._explain(error, "open") from error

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

    def _keep_writers_out(self, folder: int) -> None:
        """Without the right to write LMDB's reader table, a read is safe only while nobody writes."""
        try:
            locks.wait_for(folder, fcntl.LOCK_SH, time.monotonic() + _LOCKLESS_WAIT_SECONDS)
        except LockTimeoutError:
            raise LockTimeoutError(
                f"Timed out waiting for a writer. A reader that may not write {self._lock_path} has to."
            ) from None

    def _identify_files(self) -> list[int | None]:
        """Ask the folder. After a stat of the data file, Linux stamps its next write exactly, which slows the sync."""
        try:
            with os.scandir(self.path) as entries:
                inodes = {entry.name: entry.stat().st_ino if entry.is_symlink() else entry.inode() for entry in entries}
        except OSError:  # One that we may only pass through, perhaps.
            return [_inode(self.data_path), _inode(self._lock_path)]
        return [inodes.get(DATA_FILE), inodes.get(LOCK_FILE)]

    def _explain(self, error: lmdb.Error, action: str) -> Exception:
        if isinstance(error, lmdb.MapFullError | lmdb.MapResizedError):
            return Reopen(self._map_size_bytes + min(self._map_size_bytes, _MAX_HEADROOM_BYTES))
        if self._closed or isinstance(error, lmdb.PanicError):
            return Reopen()
        return _translate(error, action, self.path)


class _Transaction:
    __slots__ = ("_cursor", "get")

    def __init__(self, cursor: "lmdb.Cursor[bytes]") -> None:
        self._cursor = cursor
        self.get: Callable[[bytes], bytes | None] = cursor.get

    def get_many(self, keys: Iterable[bytes]) -> list[Row]:
        return self._cursor.getmulti(keys)

    def before(self, key: bytes) -> Row | None:
        cursor = self._cursor
        found = cursor.prev() if cursor.set_range(key) else cursor.last()
        return cursor.item() if found else None

    def scan(self, low: bytes, high: bytes, limit: int, reverse: bool) -> list[Row]:
        cursor = self._cursor
        if not (self.before(high) if reverse else cursor.set_range(low)):
            return []
        if cursor.key() >= high if reverse else cursor.key() < low:
            raise IntegrityError("The rows of the data file are out of order.")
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
        if added != len(rows):  # LMDB skips such rows without a word.
            raise IntegrityError("A row stands past the end of the log.")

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
    if isinstance(error, _DAMAGE):
        return IntegrityError(f"The data file of {store} is damaged ({error}). Repair the store.")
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
    return refusal(f"{action} the store at {store}", error.code, error.reason if error.code else str(error))


def find_structure_problems(data_path: str) -> list[str]:
    """Walk the file's pages without mapping it, which is safe whatever its state. Needs the file at rest."""
    from lmdb.verify import VerifyError, verify  # slow to import, and seldom needed

    walk: Callable[[str, bool], list[str]] = verify
    try:
        return walk(data_path, False)
    except (VerifyError, MemoryError, OverflowError, RecursionError) as error:
        return [str(error) or "its page count is impossible"]

"""One open LMDB environment. This is the only module that imports lmdb, and it translates all its errors.

Everything is in LMDB's unnamed database: opening a named one waits for the writer lock, and one tree makes a
commit touch fewer pages. A `Volume` is not thread-safe; `FolderBackend` gives it one read and one write at a time.
"""

import fcntl
import os
import time
from collections.abc import Callable, Collection, Iterable

import lmdb

from eventstore.backends import locks
from eventstore.backends.base import SCAN_BYTES, Arguments, Reader, Row, T, Writer
from eventstore.backends.files import FILE_MODE, FOLDER_MODE, refusal, sync_folder
from eventstore.errors import EventStoreError, IntegrityError, LockTimeoutError, StorageError

DATA_FILE, LOCK_FILE = "data.mdb", "lock.mdb"
LOG_ID_KEY = b"mlog_id"
MAX_READERS = 1024  # A process holds one slot, and only during a read.
MIN_MAP_BYTES = 64 << 20

_MAX_HEADROOM_BYTES = 1 << 30
_READER_CHECK_SECONDS = 0.1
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
    def __init__(self, path: str, *, writable: bool, map_size_bytes: int = 0) -> None:
        self.path = path
        self.writable = writable
        self.data_path, self._lock_path = os.path.join(path, DATA_FILE), os.path.join(path, LOCK_FILE)
        self._next_reader_check = 0.0
        size = self._data_size()
        self._map_size_bytes = max(MIN_MAP_BYTES, map_size_bytes, size + min(size, _MAX_HEADROOM_BYTES))
        lock_place = self._lock_path if os.path.exists(self._lock_path) else path
        self._lockless = not writable and not os.access(lock_place, os.W_OK, effective_ids=True)
        self._descriptor: int | None = None
        try:
            self._environment = lmdb.open(
                path,
                map_size=self._map_size_bytes,
                readonly=not writable,
                lock=not self._lockless,
                create=False,
                sync=True,
                metasync=True,
                writemap=False,
                mode=FILE_MODE,
                max_readers=MAX_READERS,
                max_spare_txns=0,
            )
        except lmdb.MapResizedError:
            raise Reopen(2 * self._map_size_bytes) from None
        except lmdb.Error as error:
            raise _translate(error, "open", path) from error
        try:
            self._join_others()
        except BaseException:
            self.close()
            raise

    def read(self, work: Callable[[Reader, *Arguments], T], arguments: tuple[*Arguments]) -> T:
        try:
            if self._lockless:
                self._keep_writers_out()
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
            if self._lockless and self._descriptor is not None:
                fcntl.flock(self._descriptor, fcntl.LOCK_UN)

    def write(self, work: Callable[[Writer], T]) -> T:
        """The caller holds the writer lock."""
        if self.is_replaced():
            raise Reopen  # LMDB would go on committing to a file that has been replaced.
        environment = self._environment
        try:
            if (now := time.monotonic()) >= self._next_reader_check:
                environment.reader_check()  # A killed reader stops pages from being reused.
                self._next_reader_check = now + _READER_CHECK_SECONDS
            with environment.begin(write=True) as transaction:
                if transaction.id() != environment.info()["last_txnid"] + 1:
                    raise StorageError(
                        f"{self._lock_path} is out of step with the data file, so nothing was written. It was "
                        "probably replaced while in use. Close the store in every process, then open it again."
                    )
                return work(_Transaction(transaction.cursor()))
        except lmdb.Error as error:
            raise self._explain(error, "write to") from error

    def close(self) -> None:
        self._environment.close()
        if self._descriptor is not None:
            descriptor, self._descriptor = self._descriptor, None
            os.close(descriptor)

    def is_replaced(self) -> bool:
        return self._identify_files() != self._files

    def last_commit(self) -> int:
        return self._environment.info()["last_txnid"]

    def missing_bytes(self) -> int:
        """Return how far the data file ends before its last page. Reading past its end raises SIGBUS."""
        try:
            pages = self._environment.info()["last_pgno"] + 1
            return max(0, pages * self._environment.stat()["psize"] - self._data_size())
        except lmdb.Error as error:
            raise self._explain(error, "open") from error

    def _join_others(self) -> None:
        self._files = self._identify_files()
        if self._lockless:
            self._descriptor = os.open(os.path.dirname(self.path), os.O_RDONLY)
            return
        self._descriptor = os.open(self._lock_path, os.O_RDWR)
        locks.pin_lmdb_locks(self._descriptor)
        self._environment.reader_check()

    def _keep_writers_out(self) -> None:
        """Without the right to write LMDB's reader table, a read is safe only while nobody writes."""
        assert self._descriptor is not None
        try:
            locks.wait_for(self._descriptor, fcntl.LOCK_SH, time.monotonic() + _LOCKLESS_WAIT_SECONDS)
        except LockTimeoutError:
            raise LockTimeoutError(
                f"Timed out waiting for a writer. A reader that may not write {self._lock_path} has to."
            ) from None

    def _identify_files(self) -> tuple[int, int] | None:
        try:
            return os.stat(self.data_path).st_ino, os.stat(self._lock_path).st_ino
        except FileNotFoundError:
            return None

    def _data_size(self) -> int:
        """LMDB would take a missing or empty data file for a new store."""
        try:
            size = os.stat(self.data_path).st_size
        except FileNotFoundError:
            raise IntegrityError(f"The data file {self.data_path} is missing. Restore it from a copy.") from None
        if not size:
            raise IntegrityError(f"The data file {self.data_path} is empty. Restore it from a copy.")
        return size

    def _explain(self, error: lmdb.Error, action: str) -> Exception:
        if isinstance(error, lmdb.MapFullError | lmdb.MapResizedError):
            return Reopen(self._map_size_bytes + min(self._map_size_bytes, _MAX_HEADROOM_BYTES))
        if isinstance(error, lmdb.PanicError):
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
        for row in cursor.iterprev() if reverse else cursor.iternext():
            if row[0] < low if reverse else row[0] >= high:
                break
            rows.append(row)
            size += len(row[1])
            if len(rows) == limit or size > SCAN_BYTES:
                break
        return rows

    def put(self, rows: Collection[Row]) -> None:
        self._cursor.putmulti(rows)

    def append(self, rows: Collection[Row]) -> None:
        _, added = self._cursor.putmulti(rows, append=True)
        if added != len(rows):  # LMDB skips such rows without a word.
            raise IntegrityError("A row stands past the end of the log.")


def _translate(error: lmdb.Error, action: str, path: str) -> EventStoreError:
    store = os.path.dirname(path)
    if isinstance(error, _DAMAGE):
        return IntegrityError(f"The data file of {store} is damaged ({error}). Restore the store from a copy.")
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

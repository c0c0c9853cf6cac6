"""The interface of a backend: one ordered table of byte strings with transactions, and a place for caches."""

import threading
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import TYPE_CHECKING, Protocol, TypeVar, TypeVarTuple, runtime_checkable

from eventstore.errors import IntegrityError, LockTimeoutError

if TYPE_CHECKING:
    from concurrent.futures import Future

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")
Row = tuple[bytes, bytes]
Scan = Callable[[bytes, bytes, int, bool], list[Row]]

PRIMARY, BACKUP, REPLICA = "primary", "backup", "replica"
LOG_ID_KEY = b"mlog_id"
OWN_APPEND = (
    "This thread is in the middle of another append, so this one would wait for ever, and nothing was written. "
    "Do not append from a signal handler or a clock: set a flag there, and append afterwards."
)
SCAN_BYTES = 4 * 1024 * 1024
SCAN_ROWS = 1024


class Reader(Protocol):
    """One consistent state of the table. It is valid only during the call that was given it."""

    def get(self, key: bytes, /) -> bytes | None: ...

    def get_many(self, keys: Iterable[bytes], /) -> list[Row]:
        """Return those of the rows that exist."""

    def before(self, key: bytes, /) -> Row | None:
        """Return the last row whose key is less than `key`."""

    def scan(self, low: bytes, high: bytes, limit: int, reverse: bool, /) -> list[Row]:
        """Return up to `limit` rows with low <= key < high, stopping early once they pass SCAN_BYTES."""


class Writer(Reader, Protocol):
    """A write transaction, which sees its own rows."""

    def put(self, rows: Collection[Row], /) -> None:
        """Insert or replace rows."""

    def put_index_row(self, key: bytes, value: bytes, /) -> object:
        """Insert or replace one row that is no record."""

    def append(self, rows: Collection[Row], /) -> None:
        """Insert ascending rows that come after all others, or raise IntegrityError."""

    def delete(self, keys: Collection[bytes], /) -> None:
        """Remove those of the rows that exist."""


class Source(Protocol):
    def read(self, work: Callable[[Reader, *Arguments], T], /, *arguments: *Arguments) -> T: ...


class Table(Source, Protocol):
    """A table that is being filled, with a commit for each write."""

    def write(self, work: Callable[[Writer], T], /) -> T: ...


class Within:
    """A transaction in progress, for code that expects to begin its own."""

    def __init__(self, reader: Reader) -> None:
        self._reader = reader

    def read(self, work: Callable[[Reader, *Arguments], T], /, *arguments: *Arguments) -> T:
        return work(self._reader, *arguments)


class Blobs(Protocol):
    """Numbered blobs in named groups. Any of them may vanish or be garbled, and failing to save is no error."""

    def seqs(self, group: str) -> list[int]:
        """Return the numbers of the group's blobs, ascending."""

    def load(self, group: str, seq: int) -> bytes | None: ...

    def save(self, group: str, seq: int, blob: bytes) -> None: ...

    def drop(self, group: str, seq: int) -> None: ...


class Caches(Blobs, Protocol):
    def groups(self) -> list[str]: ...

    def clear(self) -> None: ...


class Backend(Protocol):
    """Safe to call from any thread, and after a fork."""

    @property
    def log_id(self) -> str: ...

    @property
    def role(self) -> str: ...

    @property
    def caches(self) -> Caches: ...

    def read(self, work: Callable[[Reader, *Arguments], T], /, *arguments: *Arguments) -> T:
        """Return `work(reader, *arguments)`. It should be short, and may be run more than once."""

    def write(self, work: Callable[[Writer], T], deadline: float, role: str = PRIMARY) -> T:
        """Run `work` as the only writer, and commit durably unless it raises. It may be run more than once.

        Raises LockTimeoutError if another writer is still in the way when `time.monotonic()` passes `deadline`,
        and ReadOnlyError if the store has another role.
        """

    def renew(self, fill: Callable[[Table, bool], None], deadline: Callable[[], float]) -> None:
        """Put a fresh table in this one's place, and leave none of the old one's bytes behind.

        `fill` is called while others may write, and then, with True, while they may not.
        """

    def drop_leftovers(self, deadline: float) -> bool:
        """Remove what a renewal that was interrupted has left, and say whether there was any."""

    def kept_by_repairs(self) -> list[str]:
        """Return where the damaged files are that repairs have put aside."""

    def release(self, user: object) -> None:
        """Note that one of those who opened the backend is done with it."""


@runtime_checkable
class Shared(Protocol):
    """What a backend has besides, if its table is a replica of a log that other hosts write too."""

    def refresh(self, *, at_once: bool = False) -> None:
        """Fetch all that has been acknowledged by now: `at_once`, or else unless the allowed lag covers it."""

    def news(self) -> "Future[None]":
        """Return what is done when the log may next have changed."""

    def purge_database(self) -> bool:
        """Rid the database's table of erased bytes, and say whether it had any."""

    def renew_everywhere(self, fill: Callable[[Table, bool], None]) -> None:
        """Like `renew`, for records that change."""


def holding(lock: "threading.RLock", deadline: float, work: Callable[[], T]) -> T:
    """Run `work` under a lock that is waited for until `deadline`, and that no interrupt can leave locked."""
    try:
        if not lock.acquire(timeout=max(0, deadline - time.monotonic())):
            raise LockTimeoutError
        return work()
    finally:
        try:  # noqa: SIM105 (suppress() would run Python code first, where an interrupt can land)
            lock.release()
        except RuntimeError:  # It was never ours.
            pass


def last_under(reader: Reader, prefix: bytes, bound: bytes) -> Row | None:
    """Return the last row that begins with `prefix` and comes before `prefix + bound`."""
    row = reader.before(prefix + bound)
    return row if row and row[0].startswith(prefix) else None


def walk(scan: Scan, low: bytes, high: bytes, *, reverse: bool = False) -> Iterator[Row]:
    """Yield all rows with low <= key < high, fetching few at first and more as the caller goes on."""
    limit = 4
    while rows := scan(low, high, limit, reverse):
        yield from rows
        last = rows[-1][0]
        if not low <= last < high:
            raise IntegrityError("The rows of the data file are out of order.")
        low, high = (low, last) if reverse else (last + b"\0", high)
        limit = min(4 * limit, SCAN_ROWS)

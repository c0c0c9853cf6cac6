"""The storage interface: one ordered key-value table with transactions, and a place for caches."""

import threading
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, NamedTuple, Protocol, TypeVar, TypeVarTuple

from eventstore.errors import IntegrityError, LockTimeoutError
from eventstore.format.records import FIRST_FORMAT, NEWEST_FORMAT
from eventstore.util import advice

if TYPE_CHECKING:
    from concurrent.futures import Future

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")
Row = tuple[bytes, bytes]
Scan = Callable[[bytes, bytes, int, bool], list[Row]]
TimeSource = Callable[[int | None], int]  # Maps the time of the log's last event, if any, to the time of a write.

PRIMARY, BACKUP, REPLICA = "primary", "backup", "replica"
FORMAT_KEY = b"mformat_2"  # This row exists if the table holds an event that needs format 2.
LOG_ID_KEY = b"mlog_id"
LAST_ERASURE_KEY = b"mlast_erasure"
UNPURGED_KEY = b"munpurged"  # This row exists while the table's file may still hold erased bytes.
NESTED_APPEND_MESSAGE = (
    "This thread is in the middle of another append, so this one would wait for ever, and nothing was written. "
    "Do not append from a signal handler or a clock: set a flag there, and append afterwards."
)
HASHES_PREFIX = "merkle"  # begins the names of caches that hold only hashes of event hashes, which never change
WHOLE_LOG_SCOPE = ""
SCAN_BYTES = 4 * 1024 * 1024
SCAN_ROWS = 1024
DEFAULT_LOCK_TIMEOUT_SECONDS = 30.0


class KvReader(Protocol):
    """A read transaction: one consistent state of the table. It is valid only during the call that was given it."""

    def get(self, key: bytes, /) -> bytes | None: ...

    def before(self, key: bytes, /) -> Row | None:
        """Return the last row whose key is less than `key`."""

    def scan(self, low: bytes, high: bytes, limit: int, reverse: bool, /) -> list[Row]:
        """Return up to `limit` rows with low <= key < high, stopping early once they pass SCAN_BYTES."""


class KvWriter(KvReader, Protocol):
    """A write transaction, which sees its own rows."""

    @property
    def time_source(self) -> TimeSource | None:
        """Where this write gets its time, if not from the handle's clock. A shared log's database provides it."""

    def put(self, rows: Collection[Row], /) -> None:
        """Insert or replace rows."""

    def put_index_row(self, key: bytes, value: bytes, /) -> object:
        """Insert or replace one row that is not an event record. It is faster than `put`."""

    def append(self, rows: Collection[Row], /) -> None:
        """Insert ascending rows that come after all others, or raise IntegrityError."""

    def delete(self, keys: Collection[bytes], /) -> None:
        """Delete the rows of those keys that exist."""


class Readable(Protocol):
    """Anything that can run a function in a read transaction."""

    def read(self, work: Callable[[KvReader, *Arguments], T], /, *arguments: *Arguments) -> T: ...


class BulkTarget(Readable, Protocol):
    """A table that is being bulk loaded. Each write is one commit."""

    def write(self, work: Callable[[KvWriter], T], /) -> T: ...


class OpenTxn:
    """A `Readable` that runs every read in one transaction that is already open."""

    def __init__(self, reader: KvReader) -> None:
        self._reader = reader

    def read(self, work: Callable[[KvReader, *Arguments], T], /, *arguments: *Arguments) -> T:
        return work(self._reader, *arguments)


class Blobs(Protocol):
    """A cache of numbered blobs in named groups. A blob may vanish or be corrupt, and a failed save is ignored."""

    def seqs(self, group: str) -> list[int]:
        """Return the numbers of the group's blobs, ascending."""

    def load(self, group: str, seq: int) -> bytes | None: ...

    def save(self, group: str, seq: int, blob: bytes) -> None: ...

    def drop(self, group: str, seq: int) -> None: ...


class Erased(NamedTuple):
    """What one commit erased: the last erasure before and after it, and the namespace of each erased seq."""

    before: int
    after: int
    namespaces: Mapping[int, str]

    def scopes(self) -> set[str]:
        """Return the scopes that held an erased event."""
        return {WHOLE_LOG_SCOPE}.union(*map(scopes_of, set(self.namespaces.values())))


def scopes_of(namespace: str) -> list[str]:
    """Return the cache scopes that cover a namespace, other than that of the whole log."""
    path = f"{namespace}/"
    return [namespace, *(path[: end + 1] for end, char in enumerate(path) if char == "/")]


class Caches(Blobs, Protocol):
    """All of a store's cached blobs. An erasure deletes those that have no scope, except those of `HASHES_PREFIX`.

    A scope names the events that a blob depends on: "a/b" is one namespace, "a/b/" is that and all under it, and
    `WHOLE_LOG_SCOPE` is every event. An erasure deletes the blobs of the scopes that it touches. From a group of rows
    (see `cache_rows`) it removes only the erased ones.
    """

    def of_scope(self, scope: str, last_erasure: int, is_current: Callable[[], bool]) -> Blobs:
        """Return a scope's blobs as of an erasure. A save needs `is_current()`: that no other has followed."""

    def groups(self, last_erasure: int) -> list[str]:
        """Return the groups of all scopes."""

    def clear(self) -> None: ...

    def locked(self) -> AbstractContextManager[object]:
        """Make readers wait for `carry_over`. Enter it before the erasure commits."""

    def carry_over(self, erased: Erased) -> None:
        """Delete what a committed erasure touches, and make the rest valid as of that erasure."""

    def drop_outdated(self, last_erasure: int) -> None:
        """Delete what an interrupted erasure has left behind."""


class Backend(Protocol):
    """The storage under a log. It is safe to call from any thread, and after a fork."""

    @property
    def log_id(self) -> str: ...

    @property
    def role(self) -> str: ...

    @property
    def caches(self) -> Caches: ...

    @property
    def folder(self) -> str | None:
        """The store's folder, or a shared log's replica. None for a store in memory."""

    @property
    def shared(self) -> "Replicated | None":
        """The operations of a shared log. None for a local one."""

    def clock_us(self) -> int:
        """Return the current time for handles that use the system clock: the host's, or a shared log's database's."""

    def check_clock(self) -> None:
        """Raise StorageError if the system clock is too far ahead to date a write."""

    def read(self, work: Callable[[KvReader, *Arguments], T], /, *arguments: *Arguments) -> T:
        """Return `work(reader, *arguments)`. It should be short, and may be run more than once."""

    def write(self, work: Callable[[KvWriter], T], deadline: float, role: str = PRIMARY) -> T:
        """Run `work` as the only writer, and commit durably unless it raises. It may be run more than once.

        Raises LockTimeoutError if another writer still holds the lock when `time.monotonic()` passes `deadline`, and
        ReadOnlyError if the store has another role.
        """

    def settle(self, time_us: int, deadline: float) -> None:
        """Wait until every write that got, or could still get, a time up to `time_us` is visible to `read`.

        Raises LockTimeoutError if such a write is still in progress at `deadline`. `LogView` calls this only for a
        handle with the system clock, and for a time from the last event's up to now. If the log is ahead of the clock,
        that is the last event's own time, which needs no wait: a writer whose clock is behind takes the next
        microsecond.
        """

    def rewrite(
        self, fill: Callable[[BulkTarget, bool], None], deadline: Callable[[], float], *, keep_caches: bool = False
    ) -> None:
        """Replace the table with a new one that `fill` loads, leaving none of the old table's bytes behind.

        `fill` may be called first with False, while others can write. It is called last with True, under the writer
        lock. `keep_caches` is for a table with the same events: it keeps the caches that are valid since its last
        erasure.
        """

    def drop_stale_volumes(self, deadline: float) -> bool:
        """Delete the volumes that an interrupted rewrite has left behind, and return whether there were any."""

    def discard_damaged(self, deadline: float) -> bool:
        """Delete the damaged files that repairs have set aside, and return whether there were any."""

    def release(self, owner: object) -> None:
        """Record that one owner has finished with the backend, which closes once it has none."""


class Replicated(Protocol):
    """The extra operations of a backend whose table is a replica of a log that other hosts write to."""

    def refresh(self, *, at_once: bool = False) -> None:
        """Fetch every acknowledged write. Without `at_once`, skip that if the replica is within the allowed lag."""

    def changed(self) -> "Future[None]":
        """Return a future that completes when the log may next have changed."""

    def purge_database(self) -> bool:
        """Remove erased bytes from the database's table, and return whether it had any."""

    def rewrite_everywhere(self, fill: Callable[[BulkTarget, bool], None]) -> None:
        """Like `Backend.rewrite`, but replace the database's records too, as a change of seals must."""


def deadline_after(timeout_seconds: float = DEFAULT_LOCK_TIMEOUT_SECONDS) -> float:
    """Return the `time.monotonic()` value at which a wait for a lock that starts now times out."""
    return time.monotonic() + timeout_seconds


def run_locked(lock: "threading.RLock", deadline: float, work: Callable[[], T]) -> T:
    """Run `work` under a lock, waiting for it until `deadline`. Ctrl-C cannot leave the lock held."""
    try:
        if not lock.acquire(timeout=max(0, deadline - time.monotonic())):
            raise LockTimeoutError
        return work()
    finally:
        try:  # noqa: SIM105 (suppress() would run Python code first, where an interrupt can land)
            lock.release()
        except RuntimeError:  # It was never acquired.
            pass


def last_erasure(reader: KvReader) -> int:
    """Return the seq of the last erasure that was applied to this table, or 0."""
    return int.from_bytes(reader.get(LAST_ERASURE_KEY) or b"")


def store_format(reader: KvReader) -> int:
    """Return the format that this table's events need."""
    return FIRST_FORMAT if reader.get(FORMAT_KEY) is None else NEWEST_FORMAT


def last_under(reader: KvReader, prefix: bytes, bound: bytes) -> Row | None:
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
            raise IntegrityError("The rows of the data file are out of order.", advice=advice.REPAIR)
        low, high = (low, last) if reverse else (last + b"\0", high)
        limit = min(4 * limit, SCAN_ROWS)

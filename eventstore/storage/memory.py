"""The backend of `EventStore.in_memory`: a sorted table in this process's memory."""

import threading
from bisect import bisect_left, insort
from collections.abc import Callable, Collection

from eventstore.errors import IntegrityError
from eventstore.storage.kv import (
    LOG_ID_KEY,
    PRIMARY,
    SCAN_BYTES,
    Arguments,
    BulkTarget,
    KvReader,
    KvWriter,
    Row,
    T,
    last_erasure,
    run_locked,
)
from eventstore.storage.lmdb.manifest import new_log_id
from eventstore.storage.memory_caches import MemoryCaches
from eventstore.util import atfork
from eventstore.util.times import system_clock, wait_past


class MemoryBackend:
    """A `Backend` that saves nothing. One lock serialises all reads and writes."""

    role = PRIMARY
    folder = None
    shared = None

    def __init__(self) -> None:
        self.log_id = new_log_id()
        self._table = self._empty_table()
        self._lock = threading.RLock()
        self.caches = MemoryCaches(self._lock)
        atfork.register(self)

    def read(self, work: Callable[[KvReader, *Arguments], T], /, *arguments: *Arguments) -> T:
        with self._lock:
            return work(self._table, *arguments)

    def write(self, work: Callable[[KvWriter], T], deadline: float, role: str = PRIMARY) -> T:
        return run_locked(self._lock, deadline, lambda: self._table.write(work))

    def clock_us(self) -> int:
        return system_clock()

    def check_clock(self) -> None:
        """Accept any clock: a wrong time cannot outlive the process."""

    def settle(self, time_us: int, deadline: float) -> None:
        wait_past(time_us)
        run_locked(self._lock, deadline, lambda: None)

    def rewrite(
        self, fill: Callable[[BulkTarget, bool], None], deadline: Callable[[], float], *, keep_caches: bool = False
    ) -> None:
        def replace() -> None:
            table = self._empty_table()
            fill(table, True)
            self._table = table
            if keep_caches:
                self.caches.drop_outdated(table.read(last_erasure))
            else:
                self.caches.clear()

        run_locked(self._lock, deadline(), replace)

    def drop_stale_volumes(self, deadline: float) -> bool:
        return False

    def discard_damaged(self, deadline: float) -> bool:
        return False

    def release(self, owner: object) -> None:
        """Do nothing: the memory is freed with the object."""

    def before_fork(self) -> None:
        self._lock.acquire()

    def after_fork(self, *, in_child: bool) -> None:
        self._lock.release()

    def _empty_table(self) -> "_MemoryTable":
        table = _MemoryTable()
        table.write(lambda writer: writer.put([(LOG_ID_KEY, bytes.fromhex(self.log_id))]))
        return table


class _MemoryTable:
    """A dict with a sorted list of its keys. Writes change it in place, and an undo log rolls them back."""

    time_source = None

    def __init__(self) -> None:
        self._values: dict[bytes, bytes] = {}
        self._keys: list[bytes] = []
        self._undo: list[tuple[bytes, bytes | None]] = []

    def read(self, work: Callable[[KvReader, *Arguments], T], /, *arguments: *Arguments) -> T:
        return work(self, *arguments)

    def write(self, work: Callable[[KvWriter], T]) -> T:
        try:
            result = work(self)
            self._undo.clear()
            return result
        finally:
            self._roll_back()

    def get(self, key: bytes) -> bytes | None:
        return self._values.get(key)

    def before(self, key: bytes) -> Row | None:
        position = bisect_left(self._keys, key)
        return self._row(position - 1) if position else None

    def scan(self, low: bytes, high: bytes, limit: int, reverse: bool) -> list[Row]:
        positions = range(bisect_left(self._keys, low), bisect_left(self._keys, high))
        rows = []
        size = 0
        for position in (positions[::-1] if reverse else positions)[:limit]:
            rows.append(self._row(position))
            size += len(rows[-1][1])
            if size > SCAN_BYTES:
                break
        return rows

    def put(self, rows: Collection[Row]) -> None:
        for key, value in rows:
            self._put(key, value)

    def _put(self, key: bytes, value: bytes) -> None:
        previous = self._values.get(key)
        self._undo.append((key, previous))
        self._values[key] = value
        if previous is None:
            insort(self._keys, key)

    put_index_row = _put

    def append(self, rows: Collection[Row]) -> None:
        for row in rows:
            if self._keys and row[0] <= self._keys[-1]:
                raise IntegrityError("The table has an unexpected row after the end of the log.")
            self._put(*row)

    def delete(self, keys: Collection[bytes]) -> None:
        for key in keys:
            if key in self._values:
                self._undo.append((key, self._values[key]))
                del self._values[key], self._keys[bisect_left(self._keys, key)]

    def _roll_back(self) -> None:
        if not self._undo:
            return
        while self._undo:
            key, previous = self._undo.pop()
            if previous is None:
                self._values.pop(key, None)
            else:
                self._values[key] = previous
        self._keys = sorted(self._values)

    def _row(self, position: int) -> Row:
        key = self._keys[position]
        return key, self._values[key]

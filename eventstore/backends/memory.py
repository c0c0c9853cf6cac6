"""A backend that lives and dies with the process."""

import threading
from bisect import bisect_left, insort
from collections.abc import Callable, Collection, Iterable

from eventstore import forks
from eventstore.backends.base import LOG_ID_KEY, PRIMARY, SCAN_BYTES, Arguments, Reader, Row, T, Table, Writer, holding
from eventstore.backends.manifest import new_log_id
from eventstore.errors import IntegrityError


class MemoryBackend:
    role = PRIMARY

    def __init__(self) -> None:
        self.log_id = new_log_id()
        self.caches = _Caches()
        self._table = self._empty_table()
        self._lock = threading.RLock()
        forks.watch(self)

    def read(self, work: Callable[[Reader, *Arguments], T], /, *arguments: *Arguments) -> T:
        with self._lock:
            return work(self._table, *arguments)

    def write(self, work: Callable[[Writer], T], deadline: float, role: str = PRIMARY) -> T:
        return holding(self._lock, deadline, lambda: self._table.write(work))

    def renew(self, fill: Callable[[Table, bool], None], deadline: Callable[[], float]) -> None:
        def replace() -> None:
            fresh = self._empty_table()
            fill(fresh, True)
            self._table = fresh
            self.caches.clear()

        holding(self._lock, deadline(), replace)

    def drop_leftovers(self, deadline: float) -> bool:
        return False

    def kept_by_repairs(self) -> list[str]:
        return []

    def release(self, user: object) -> None:
        """There is nothing to give back but memory, which goes with the object."""

    def before_fork(self) -> None:
        self._lock.acquire()

    def after_fork(self, *, in_child: bool) -> None:
        self._lock.release()

    def _empty_table(self) -> "_Table":
        table = _Table()
        table.write(lambda writer: writer.put([(LOG_ID_KEY, bytes.fromhex(self.log_id))]))
        return table


class _Table:
    """Rows are changed in place; an undo list takes back what was not committed."""

    def __init__(self) -> None:
        self._values: dict[bytes, bytes] = {}
        self._keys: list[bytes] = []
        self._undo: list[tuple[bytes, bytes | None]] = []

    def read(self, work: Callable[[Reader, *Arguments], T], /, *arguments: *Arguments) -> T:
        return work(self, *arguments)

    def write(self, work: Callable[[Writer], T]) -> T:
        try:
            result = work(self)
            self._undo.clear()
            return result
        finally:
            self._roll_back()

    def get(self, key: bytes) -> bytes | None:
        return self._values.get(key)

    def get_many(self, keys: Iterable[bytes]) -> list[Row]:
        return [(key, self._values[key]) for key in keys if key in self._values]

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
                raise IntegrityError("A row stands past the end of the log.")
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


class _Caches:
    def __init__(self) -> None:
        self._groups: dict[str, dict[int, bytes]] = {}

    def seqs(self, group: str) -> list[int]:
        return sorted(self._groups.get(group, {}).copy())

    def load(self, group: str, seq: int) -> bytes | None:
        return self._groups.get(group, {}).get(seq)

    def save(self, group: str, seq: int, blob: bytes) -> None:
        self._groups.setdefault(group, {})[seq] = blob

    def drop(self, group: str, seq: int) -> None:
        self._groups.get(group, {}).pop(seq, None)

    def groups(self) -> list[str]:
        return list(self._groups)

    def clear(self) -> None:
        self._groups.clear()

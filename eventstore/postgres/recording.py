"""A write to the replica that notes which records the database has to get."""

import time
from collections.abc import Callable, Collection

from eventstore import indexes, records
from eventstore.backends.base import Row, Writer

_SECONDS_BETWEEN_SIGNS = 2


class Recording:
    """Indexes are no concern of the database. Long work gives a `sign_of_life`, or it would lose the lock."""

    def __init__(self, writer: Writer, sign_of_life: Callable[[], object]) -> None:
        self.get, self.get_many, self.before, self.delete = writer.get, writer.get_many, writer.before, writer.delete
        self.put_index_row = writer.put_index_row
        self.records: dict[int, bytes] = {}
        self._writer = writer
        self._sign_of_life = sign_of_life
        self._next_sign = time.monotonic() + _SECONDS_BETWEEN_SIGNS

    def scan(self, low: bytes, high: bytes, limit: int, reverse: bool) -> list[Row]:
        self._stay_alive()
        return self._writer.scan(low, high, limit, reverse)

    def put(self, rows: Collection[Row]) -> None:
        self._writer.put(rows)
        self._note(rows)

    def append(self, rows: Collection[Row]) -> None:
        self._writer.append(rows)
        self._note(rows)

    def _note(self, rows: Collection[Row]) -> None:
        self.records.update({indexes.seq_of(key): value for key, value in rows if key.startswith(records.TABLE)})
        self._stay_alive()

    def _stay_alive(self) -> None:
        if (now := time.monotonic()) > self._next_sign:
            self._next_sign = now + _SECONDS_BETWEEN_SIGNS
            self._sign_of_life()

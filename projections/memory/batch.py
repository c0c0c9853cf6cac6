"""`MemoryBatch`: several writes to one memory, which are appended together or not at all."""

from typing import Any, Self

from eventstore.errors import ClosedError, InvalidInputError
from eventstore.format.events import Causes
from eventstore.log.log import Log
from eventstore.projections.entries.attributes import STATED, Ttl
from eventstore.projections.entries.schema import Entry, entry_of
from eventstore.projections.entries.writer import EntryWriter, PendingWrite, build_put, compose_message
from eventstore.projections.memory.transaction import Commit, commit
from eventstore.util.times import When


class MemoryBatch:
    """Collects writes, and appends them when its `with` block ends without an exception. It holds no lock.

    The methods are those of `Memory`, but return nothing: afterwards, `entries` has one entry for each call.
    Every `expect` is compared with the memory as it was before the batch. A cause of -1 is the write before.
    """

    def __init__(self, log: Log, writer: EntryWriter, idempotency_key: str | None) -> None:
        self.entries: list[Entry] = []
        self._log = log
        self._writer = writer
        self._idempotency_key = idempotency_key
        self._writes: list[PendingWrite] | None = None

    def put(
        self,
        key: str,
        value: Any,
        *,
        metadata: dict[str, Any] | None = None,
        kind: str | None = None,
        stratum: str | None = None,
        grade: str = STATED,
        weight: float | None = None,
        ttl: Ttl | None = None,
        probe: str | None = None,
        expect: int | None = None,
        valid_from: When | None = None,
        valid_until: When | None = None,
        reason: str | None = None,
        causes: Causes = (),
    ) -> None:
        writer = self._writer.with_reason(reason, causes)
        given = kind, stratum, grade, weight, ttl, probe, expect, valid_from, valid_until, metadata
        self._add(build_put(self._log, writer, key, value, *given))

    def delete(self, key: str, *, expect: int | None = None, reason: str | None = None, causes: Causes = ()) -> None:
        """Record a delete, whether or not the key has a value."""
        self._add(self._writer.with_reason(reason, causes).delete(key, expect))

    def add_message(
        self,
        content: str | list[Any] | dict[str, Any] | None,
        *,
        role: str | None = None,
        author: str | None = None,
        conversation: str | None = None,
        timestamp: When | None = None,
        tool_calls: list[Any] | None = None,
        tool_call_id: str | None = None,
        metadata: dict[str, Any] | None = None,
        reason: str | None = None,
        causes: Causes = (),
    ) -> None:
        message = compose_message(content, role=role, name=author, tool_calls=tool_calls, tool_call_id=tool_call_id)
        self._add(self._writer.with_reason(reason, causes).message(message, conversation, timestamp, metadata=metadata))

    def __enter__(self) -> Self:
        if self._writes is not None:
            raise InvalidInputError("This batch is open already. Batches do not nest.")
        self._writes = []
        return self

    def __exit__(self, exception_type: object, *_: object) -> None:
        writes, self._writes = self._writes, None
        if writes and exception_type is None:
            self.entries = list(map(entry_of, commit(self._log, self._writer, writes, self._idempotency_key)))

    def _add(self, write: PendingWrite) -> None:
        if self._writes is None:
            raise ClosedError("A batch takes writes only inside its block: with memory.batch() as batch.")
        self._writes.append(write)


class DeferredBatch(MemoryBatch):
    """A batch that is open from the start and never commits itself. Its `commit` is for `commit_each`."""

    def __init__(self, log: Log, writer: EntryWriter, idempotency_key: str | None) -> None:
        super().__init__(log, writer, idempotency_key)
        self._writes = []
        self.commit = Commit(writer, self._writes, idempotency_key)

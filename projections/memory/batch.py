"""Several writes to one memory, appended together or not at all."""

from typing import Any, Self

from eventstore.errors import ClosedError, InvalidInputError
from eventstore.events import Causes
from eventstore.log import Log
from eventstore.projections.memory.committing import commit
from eventstore.projections.memory.entries import Entry, entry_of
from eventstore.projections.memory.traits import FACT, LEARNING, STATED, Traits, Ttl
from eventstore.projections.memory.writes import Write, Writer, compose_message, with_ttl
from eventstore.times import When


class MemoryBatch:
    """Collects writes, and appends them when its `with` block ends without an exception. It holds no lock.

    The methods are those of `Memory`, but return nothing: afterwards, `entries` has one entry for each call.
    Every `expect` is compared with the memory as it was before the batch. A cause of -1 is the write before.
    """

    def __init__(self, log: Log, writer: Writer, idempotency_key: str | None) -> None:
        self.entries: list[Entry] = []
        self._log = log
        self._writer = writer
        self._idempotency_key = idempotency_key
        self._writes: list[Write] | None = None

    def put(
        self,
        key: str,
        value: Any,
        *,
        kind: str = FACT,
        stratum: str = LEARNING,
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
        traits = with_ttl(Traits(kind, stratum, grade, weight, probe), ttl, self._log, self._writer.namespace)
        writer = self._writer.explained(reason, causes)
        self._add(writer.put(key, value, traits, expect=expect, valid_from=valid_from, valid_until=valid_until))

    def delete(self, key: str, *, expect: int | None = None, reason: str | None = None, causes: Causes = ()) -> None:
        """Record a delete, whether or not the key has a value."""
        self._add(self._writer.explained(reason, causes).delete(key, expect))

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
        reason: str | None = None,
        causes: Causes = (),
    ) -> None:
        message = compose_message(content, role=role, name=author, tool_calls=tool_calls, tool_call_id=tool_call_id)
        self._add(self._writer.explained(reason, causes).message(message, conversation, timestamp))

    def __enter__(self) -> Self:
        if self._writes is not None:
            raise InvalidInputError("This batch is open already. Batches do not nest.")
        self._writes = []
        return self

    def __exit__(self, exception_type: object, *_: object) -> None:
        writes, self._writes = self._writes, None
        if writes and exception_type is None:
            self.entries = list(map(entry_of, commit(self._log, self._writer, writes, self._idempotency_key)))

    def _add(self, write: Write) -> None:
        if self._writes is None:
            raise ClosedError("A batch takes writes only inside its block: with memory.batch() as batch.")
        self._writes.append(write)

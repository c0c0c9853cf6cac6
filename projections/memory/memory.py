"""`Memory`: the everyday calls."""

from typing import Any

from eventstore.events import Causes
from eventstore.names import DEFAULT_NAMESPACE
from eventstore.projections.memory.batch import MemoryBatch
from eventstore.projections.memory.entries import Entry
from eventstore.projections.memory.view import MemoryView
from eventstore.projections.memory.writes import commit, compose_message, make_writer
from eventstore.store import EventStore, log_of
from eventstore.times import When


class Memory(MemoryView):
    """The memory in exactly one namespace. It is cheap to make, and holds no state of its own.

    `actor`, `run` and `causes` go with all its writes. Each write also takes a `reason`, more `causes`, and an
    `idempotency_key` under which a retry returns the first result. A write is durable when it returns.
    """

    __slots__ = ("_writer",)

    def __init__(
        self,
        store: EventStore,
        namespace: str = DEFAULT_NAMESPACE,
        *,
        actor: str | None = None,
        run: str | None = None,
        causes: Causes = (),
    ) -> None:
        self._writer = make_writer(namespace, actor, run, None, causes)
        super().__init__(log_of(store), namespace, None)

    def put(
        self,
        key: str,
        value: Any,
        *,
        expect: int | None = None,
        valid_from: When | None = None,
        valid_until: When | None = None,
        reason: str | None = None,
        causes: Causes = (),
        idempotency_key: str | None = None,
    ) -> Entry:
        """Write a new version of a key. The value may also be a dataclass, a Struct or a pydantic model.

        `expect` is the seq of the entry that `get` returns, or 0 for None; if it is not, this raises
        ConflictError. The value is true from `valid_from` (by default, now) until just before `valid_until`.
        """
        write = self._writer.explained(reason, causes).put(key, value, expect, valid_from, valid_until)
        return commit(self._log, [write], idempotency_key)[0]

    def delete(
        self,
        key: str,
        *,
        expect: int | None = None,
        reason: str | None = None,
        causes: Causes = (),
        idempotency_key: str | None = None,
    ) -> Entry | None:
        """End a key's value from now on, and return the deletion. History keeps every version.

        If there is nothing to end, this appends nothing and returns None. With an idempotency key it appends all
        the same, so that a late retry cannot delete a newer value.
        """
        write = self._writer.explained(reason, causes).delete(key, expect, only_if_present=idempotency_key is None)
        return next(iter(commit(self._log, [write], idempotency_key)), None)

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
        idempotency_key: str | None = None,
    ) -> Entry:
        """Add a chat message, verbatim. `content` is text or a list of parts, and `role` is "user" by default.

        A dict is taken as the whole message, whatever its fields. `timestamp` is when it was sent, if not now.
        """
        message = compose_message(content, role=role, name=author, tool_calls=tool_calls, tool_call_id=tool_call_id)
        write = self._writer.explained(reason, causes).message(message, conversation, timestamp)
        return commit(self._log, [write], idempotency_key)[0]

    def batch(
        self, *, reason: str | None = None, causes: Causes = (), idempotency_key: str | None = None
    ) -> MemoryBatch:
        """Return a context manager whose writes are appended together when its block ends, or not at all."""
        return MemoryBatch(self._log, self._writer.explained(reason, causes), idempotency_key)

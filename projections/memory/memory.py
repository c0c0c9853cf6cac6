"""`Memory`: reading and writing the entries of one namespace."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import msgspec

from eventstore.errors import InvalidInputError, ReadOnlyError
from eventstore.format.events import Causes, Event
from eventstore.format.validate import DEFAULT_NAMESPACE, check_name
from eventstore.log.follow import iterate_blocking
from eventstore.log.log import Log
from eventstore.log.points import At
from eventstore.projections.context.build import Context
from eventstore.projections.entries import changes as entry_changes
from eventstore.projections.entries import system_events
from eventstore.projections.entries.attributes import STATED, Ttl
from eventstore.projections.entries.preconditions import key_unchanged, no_event_since
from eventstore.projections.entries.reader import EntryReader, Probes
from eventstore.projections.entries.schema import Entry, entry_of, require_own_key
from eventstore.projections.entries.settings import Settings, check_settings, settings_of
from eventstore.projections.entries.writer import EntryWriter, PendingWrite, build_put, compose_message, make_writer
from eventstore.projections.memory.batch import MemoryBatch
from eventstore.projections.memory.receipts import receipt
from eventstore.projections.memory.transaction import commit, transact
from eventstore.projections.memory.view import MemoryView, reader_of
from eventstore.projections.search.types import Embedder, Hit, check_embedder
from eventstore.projections.windows.maintenance import Maintenance, MaintenancePlanner, Summariser, maintenance_of
from eventstore.store import EventStore, log_of
from eventstore.util.times import When


class Memory(MemoryView):
    """The memory in exactly one namespace. It is cheap to make, and holds no state of its own.

    `actor`, `run` and `causes` go with all its writes. Each write also takes a `reason`, more `causes`, and an
    `idempotency_key` under which a retry returns the first result. A write is durable when it returns.
    `probes` maps names to functions without arguments, which give the values of the entries that name them.
    With an `embedder`, searches go by meaning as well as by words.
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
        probes: Probes | None = None,
        embedder: Embedder | None = None,
    ) -> None:
        if probes is not None and not (isinstance(probes, Mapping) and all(map(callable, probes.values()))):
            raise InvalidInputError("probes must map names to functions, as in {'branch': current_branch}.")
        self._writer = make_writer(namespace, actor, run, None, causes)
        super().__init__(log_of(store), namespace, None, check_embedder(embedder), probes)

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
        idempotency_key: str | None = None,
    ) -> Entry:
        """Write a new version of a key. The value may also be a dataclass, a Struct or a pydantic model.

        It keeps the metadata, kind, stratum and weight of the key's entry unless they are given; a new key is a fact
        in the stratum learning. `metadata` is a dict to filter by with `where`, and `{}` clears it. `ttl` is in
        seconds, or a timedelta. `expect` is the seq of the entry that `get` returns, or 0 for None; if it is not, this
        raises ConflictError. The value is true from `valid_from` (by default, now) until just before `valid_until`.
        """
        writer = self._writer.with_reason(reason, causes)
        given = kind, stratum, grade, weight, ttl, probe, expect, valid_from, valid_until, metadata
        write = build_put(self._log, writer, key, value, *given)
        return entry_of(commit(self._log, self._writer, [write], idempotency_key)[0])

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

        Deleting a message also deletes the summaries that quote it.

        If there is nothing to end, this appends nothing and returns None. With an idempotency key it appends
        anyway, so that a late retry cannot delete a newer value.
        """
        write = self._writer.with_reason(reason, causes).delete(key, expect, only_if_present=idempotency_key is None)
        return next(map(entry_of, commit(self._log, self._writer, [write], idempotency_key)), None)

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
        idempotency_key: str | None = None,
    ) -> Entry:
        """Add a chat message, verbatim. `content` is text or a list of parts, and `role` is "user" by default.

        A dict is taken as the whole message, whatever its fields. `timestamp` is when it was sent, if not now.
        `metadata` is a dict to filter by with `where`. It is kept beside the message, and is never in a prompt.
        """
        message = compose_message(content, role=role, name=author, tool_calls=tool_calls, tool_call_id=tool_call_id)
        write = self._writer.with_reason(reason, causes).message(message, conversation, timestamp, metadata=metadata)
        return entry_of(commit(self._log, self._writer, [write], idempotency_key)[0])

    def batch(
        self, *, reason: str | None = None, causes: Causes = (), idempotency_key: str | None = None
    ) -> MemoryBatch:
        """Return a context manager whose writes are appended together when its block ends, or not at all."""
        return MemoryBatch(self._log, self._writer.with_reason(reason, causes), idempotency_key)

    def touch(
        self, key: str, *, reason: str | None = None, causes: Causes = (), idempotency_key: str | None = None
    ) -> Event:
        """Count a use of the key's entry. If it had left its window, it comes back."""
        require_own_key(check_name(key, "key"))
        writer = self._writer.with_reason(reason, causes)

        def plan(reader: EntryReader) -> list[PendingWrite]:
            entry = reader.require(key)
            return [
                writer.system_event(system_events.TOUCH, {"seq": entry.seq}).only_if(
                    key_unchanged(self._namespace, key, entry)
                )
            ]

        def is_repeat(events: list[Event]) -> bool:
            touched = reader_of(self).written(events[0].data["seq"]) if events[0].type == system_events.TOUCH else None
            return touched is not None and touched.key == key

        return transact(self._log, writer, plan, idempotency_key, is_repeat)[0]

    def record(
        self,
        shown: Context | Sequence[Hit],
        *,
        reason: str | None = None,
        causes: Causes = (),
        idempotency_key: str | None = None,
    ) -> Event:
        """Append a receipt of a context or of search hits. It cites the entries shown, and each counts as used."""
        write = receipt(self._log, self._writer.with_reason(reason, causes), shown)
        return commit(self._log, self._writer, [write], idempotency_key)[0]

    def maintain(
        self,
        summariser: Summariser | None = None,
        *,
        reason: str | None = None,
        causes: Causes = (),
        idempotency_key: str | None = None,
    ) -> Maintenance:
        """Decay short-term memory, promote what keeps being touched, and fold faded messages into summaries.

        `summariser` gets one conversation's faded messages, and returns their summary. It runs under no lock.
        """
        writer = self._writer.with_reason(reason, causes)
        plan = MaintenancePlanner(writer, summariser)
        events = transact(
            self._log, writer, plan, idempotency_key, lambda events: events[0].type == system_events.MAINTENANCE
        )
        return maintenance_of(reader_of(self), events)

    def complete_task(
        self, *, reason: str | None = None, causes: Causes = (), idempotency_key: str | None = None
    ) -> Event:
        """Make every entry in the stratum working_task expire now."""
        write = self._writer.with_reason(reason, causes).system_event(system_events.COMPLETION, {})
        return commit(self._log, self._writer, [write], idempotency_key)[0]

    def configure(
        self, /, *, reason: str | None = None, causes: Causes = (), idempotency_key: str | None = None, **changes: Any
    ) -> Settings:
        """Change some of the `Settings` from now on, and return them all.

        If nothing changes this appends nothing, unless it has an idempotency key. So it can run at every start.
        """
        writer, changes = self._writer.with_reason(reason, causes), check_settings(changes)

        def plan(reader: EntryReader) -> list[PendingWrite]:
            old = reader.settings()
            new = msgspec.structs.replace(old, **changes)
            write = writer.system_event(system_events.SETTINGS, msgspec.structs.asdict(new)).only_if(
                no_event_since(system_events.SETTINGS, reader)
            )
            return [] if new == old and idempotency_key is None else [write]

        def is_repeat(events: list[Event]) -> bool:
            done = settings_of(events[0]) if events[0].type == system_events.SETTINGS else None
            return done is not None and msgspec.structs.replace(done, **changes) == done

        events = transact(self._log, writer, plan, idempotency_key, is_repeat)
        return settings_of(events[0]) if events else self.settings()

    def follow(
        self, after: At = 0, *, stratum: str | None = None, timeout_seconds: float | None = None
    ) -> Iterator[Entry]:
        """Yield the writes after a point, as `history` does, and then wait for more. Pass `point` for new ones only.

        It ends when the store is closed, or the namespace had no event for `timeout_seconds`.
        """
        return iterate_blocking(entry_changes.watch(self._log, self._namespace, after, stratum, timeout_seconds))


def writer_of(view: MemoryView, reason: str | None, causes: Causes) -> tuple[Log, EntryWriter]:
    """Return the log and the writer of a `Memory`, for the classes that write through one."""
    if not isinstance(view, Memory):
        raise ReadOnlyError("A view from at() cannot write. Pass the Memory itself.")
    return view._log, view._writer.with_reason(reason, causes)

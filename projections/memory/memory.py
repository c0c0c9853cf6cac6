"""`Memory`: the everyday calls."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import msgspec

from eventstore.errors import InvalidInputError, ReadOnlyError
from eventstore.events import Causes, Event
from eventstore.log import Log
from eventstore.names import DEFAULT_NAMESPACE, check_name
from eventstore.points import At
from eventstore.projections.memory import following, marks
from eventstore.projections.memory.batch import MemoryBatch
from eventstore.projections.memory.committing import commit, decide, no_new, still
from eventstore.projections.memory.context import Context
from eventstore.projections.memory.entries import Entry, entry_of
from eventstore.projections.memory.maintenance import Maintenance, Planner, Summariser, maintenance_of
from eventstore.projections.memory.reading import Probes, Reading
from eventstore.projections.memory.receipts import receipt
from eventstore.projections.memory.settings import Settings, check_settings, settings_of
from eventstore.projections.memory.traits import FACT, LEARNING, STATED, Traits, Ttl
from eventstore.projections.memory.view import MemoryView, reading_of
from eventstore.projections.memory.writes import Write, Writer, compose_message, make_writer, with_ttl
from eventstore.projections.search.hits import Embedder, Hit, check_embedder
from eventstore.queries import sleeping
from eventstore.store import EventStore, log_of
from eventstore.times import When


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
        idempotency_key: str | None = None,
    ) -> Entry:
        """Write a new version of a key. The value may also be a dataclass, a Struct or a pydantic model.

        A version is whole: it takes nothing over from the one before. `ttl` is in seconds, or a timedelta.
        `expect` is the seq of the entry that `get` returns, or 0 for None; if it is not, this raises
        ConflictError. The value is true from `valid_from` (by default, now) until just before `valid_until`.
        """
        traits = with_ttl(Traits(kind, stratum, grade, weight, probe), ttl, self._log, self._namespace)
        writer = self._writer.explained(reason, causes)
        write = writer.put(key, value, traits, expect=expect, valid_from=valid_from, valid_until=valid_until)
        return entry_of(self._commit(write, idempotency_key)[0])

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
        return next(map(entry_of, self._commit(write, idempotency_key)), None)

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
        return entry_of(self._commit(write, idempotency_key)[0])

    def batch(
        self, *, reason: str | None = None, causes: Causes = (), idempotency_key: str | None = None
    ) -> MemoryBatch:
        """Return a context manager whose writes are appended together when its block ends, or not at all."""
        return MemoryBatch(self._log, self._writer.explained(reason, causes), idempotency_key)

    def touch(
        self, key: str, *, reason: str | None = None, causes: Causes = (), idempotency_key: str | None = None
    ) -> Event:
        """Count a use of the key's entry. One that had left its window comes back."""
        check_name(key, "key")
        writer = self._writer.explained(reason, causes)

        def plan(reading: Reading) -> list[Write]:
            entry = reading.require(key)
            return [writer.mark(marks.TOUCH, {"seq": entry.seq}).only_if(still(self._namespace, key, entry))]

        def is_repeat(events: list[Event]) -> bool:
            touched = reading_of(self).written(events[0].data["seq"]) if events[0].type == marks.TOUCH else None
            return touched is not None and touched.key == key

        return decide(self._log, writer, plan, idempotency_key, is_repeat)[0]

    def record(
        self,
        shown: Context | Sequence[Hit],
        *,
        reason: str | None = None,
        causes: Causes = (),
        idempotency_key: str | None = None,
    ) -> Event:
        """Append a receipt of a context or of hits. Its causes are the entries shown, and each counts as used."""
        return self._commit(receipt(self._log, self._writer.explained(reason, causes), shown), idempotency_key)[0]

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
        writer = self._writer.explained(reason, causes)
        plan = Planner(writer, summariser)
        events = decide(self._log, writer, plan, idempotency_key, lambda events: events[0].type == marks.MAINTENANCE)
        return maintenance_of(reading_of(self), events)

    def complete_task(
        self, *, reason: str | None = None, causes: Causes = (), idempotency_key: str | None = None
    ) -> Event:
        """Let every entry that is in the stratum working_task expire now."""
        return self._commit(self._writer.explained(reason, causes).mark(marks.COMPLETION, {}), idempotency_key)[0]

    def configure(
        self, /, *, reason: str | None = None, causes: Causes = (), idempotency_key: str | None = None, **changes: Any
    ) -> Settings:
        """Change some of the `Settings` from now on, and return them all.

        If nothing changes this appends nothing, unless it has an idempotency key. So it can run at every start.
        """
        writer, changes = self._writer.explained(reason, causes), check_settings(changes)

        def plan(reading: Reading) -> list[Write]:
            old = reading.settings()
            new = msgspec.structs.replace(old, **changes)
            write = writer.mark(marks.SETTINGS, msgspec.structs.asdict(new)).only_if(no_new(marks.SETTINGS, reading))
            return [] if new == old and idempotency_key is None else [write]

        def is_repeat(events: list[Event]) -> bool:
            done = settings_of(events[0]) if events[0].type == marks.SETTINGS else None
            return done is not None and msgspec.structs.replace(done, **changes) == done

        events = decide(self._log, writer, plan, idempotency_key, is_repeat)
        return settings_of(events[0]) if events else self.settings()

    def follow(
        self, after: At = 0, *, stratum: str | None = None, timeout_seconds: float | None = None
    ) -> Iterator[Entry]:
        """Yield the writes after a point, as `history` does, and then wait for more. Pass `point` for new ones only.

        It ends when the store is closed, or the namespace had no event for `timeout_seconds`.
        """
        return sleeping(following.watch(self._log, self._namespace, after, stratum, timeout_seconds))

    def _commit(self, write: Write, idempotency_key: str | None) -> list[Event]:
        return commit(self._log, self._writer, [write], idempotency_key)


def writer_of(view: MemoryView, reason: str | None, causes: Causes) -> tuple[Log, Writer]:
    """Let the classes over a memory write as it does."""
    if not isinstance(view, Memory):
        raise ReadOnlyError("A view from at() cannot write. Pass the Memory itself.")
    return view._log, view._writer.explained(reason, causes)

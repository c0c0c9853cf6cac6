"""`AgentsSession`: the SDK's calls, and its compaction, each as one batch."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any, cast

import msgspec
from agents import TResponseInputItem, get_current_trace
from agents.memory import (
    SessionABC,
    SessionSettings,
    await_session_mutation,
    coerce_session_settings,
    resolve_session_limit,
)

from eventstore import lookups
from eventstore.backends.base import Reader
from eventstore.errors import InvalidInputError
from eventstore.log import Log
from eventstore.names import check_namespace
from eventstore.points import Point
from eventstore.projections.memory.committing import commit, still
from eventstore.projections.memory.entries import (
    Entry,
)
from eventstore.projections.memory.memory import Memory, writer_of
from eventstore.projections.memory.reading import Reading
from eventstore.projections.memory.view import reading_of
from eventstore.projections.memory.writes import Write, Writer, compose_message
from eventstore.store import EventStore
from eventstore.tools.adapters.naming import segment
from eventstore.tools.adapters.openai_agents.live_messages import newest_first
from eventstore.tools.planning import carry_out
from eventstore.waiting import in_thread

_NO_TRACE = "no-op"  # the id of every trace while tracing is off


class _Suffix(msgspec.Struct, frozen=True):
    """A session's last items, in the form that the SDK's automatic compaction takes. `complete` says they are all."""

    items: list[TResponseInputItem]
    complete: bool
    replace_suffix: Callable[[int, list[TResponseInputItem]], Awaitable[bool]]


class AgentsSession(SessionABC):
    """Stands in for `SQLiteSession`. Its items are the messages of `memory`, in `NAMESPACE/sessions/SESSION_ID`.

    A write's run is `run`, or else the id of the SDK's current trace. Each write is one batch. One that is cancelled
    runs to its end before the cancellation is raised, as in the SDK's own sessions.
    """

    session_settings: SessionSettings | None

    def __init__(
        self,
        session_id: str,
        store: EventStore,
        namespace: str = "agents",
        *,
        actor: str | None = None,
        run: str | None = None,
        session_settings: SessionSettings | dict[str, Any] | None = None,
    ) -> None:
        if not isinstance(session_id, str):
            raise InvalidInputError(f"The session id must be a str, not {type(session_id).__name__}.")
        self.session_id = session_id
        self.session_settings = coerce_session_settings({} if session_settings is None else session_settings)
        self.memory = Memory(
            store, f"{check_namespace(namespace)}/sessions/{segment(session_id)}", actor=actor, run=run
        )

    async def get_items(self, limit: int | None = None) -> list[TResponseInputItem]:
        """Return the last `limit` items, oldest first. None means the settings' limit, and a negative one all."""
        limit = resolve_session_limit(limit, self.session_settings)
        if limit is not None and type(limit) is not int:
            raise InvalidInputError(f"limit must be a whole number or None, not {limit!r:.40}.")
        # A runner that sees only a wrapper learns the limit so, and drops a tool's output whose call was cut off.
        # The hook is the SDK's private one, and reading must outlive it.
        if window := getattr(self, "_take_history_window", lambda: None)():
            window.limit = limit
        return _items_of(await in_thread(self._last, None if limit is None or limit < 0 else limit))

    _windowed_get_items = get_items

    async def add_items(self, items: list[TResponseInputItem]) -> None:
        """Add the items verbatim, all or none."""
        if items:
            await await_session_mutation(in_thread(self._add, items))

    async def pop_item(self) -> TResponseInputItem | None:
        """Delete the newest item and return it. No two callers get the same one, and history keeps it."""
        popped = await await_session_mutation(in_thread(self._delete, "pop_item", 1))
        return popped[0] if popped else None

    async def clear_session(self) -> None:
        """Delete all items. History keeps them, until the namespace is erased."""
        await await_session_mutation(in_thread(self._delete, "clear_session", None))

    def close(self) -> None:
        """Do nothing, for code that closes its `SQLiteSession`. All that is open belongs to the store."""

    async def _atomic_replace_items(self, items: list[TResponseInputItem]) -> bool:
        """The SDK's compaction looks for this. Without it, a kill between its clear and its add empties the session."""
        if type(self) is not AgentsSession:  # A subclass may change items in `add_items`, which this would go around.
            return False
        await await_session_mutation(in_thread(self._compact, None, items))
        return True

    async def _get_compaction_snapshot(self, limit: int, *, prune_prefix: object = None) -> _Suffix | None:
        """Automatic compaction looks for this. Without it, it drops what others add while it waits for the model.

        `prune_prefix` is for freeing the space of expired items, which no delete would do here.
        """
        if type(self) is not AgentsSession:
            return None
        found = await in_thread(self._last, limit + 1)
        shown = found[-limit:]

        async def replace_suffix(start: int, items: list[TResponseInputItem]) -> bool:
            gone = shown[start:]
            return bool(gone) and await await_session_mutation(in_thread(self._compact, gone, items))

        return _Suffix(_items_of(shown), len(found) <= limit, replace_suffix)

    def _last(self, limit: int | None) -> list[Entry]:
        return newest_first(reading_of(self.memory), limit)[::-1]

    def _add(self, items: Sequence[TResponseInputItem]) -> None:
        log, writer = self._writer(None)
        commit(log, writer, [writer.message(each, None, None) for each in _checked(items)], None)

    def _delete(self, reason: str, limit: int | None) -> list[TResponseInputItem]:
        """Delete the last items, and return them. What others add meanwhile stays."""
        log, writer = self._writer(reason)

        def plan(reading: Reading) -> tuple[list[Write], list[Entry]]:
            gone = newest_first(reading, limit)
            return _deletes(writer, gone, None), gone

        return _items_of(carry_out(log, writer, plan))

    def _compact(self, last: list[Entry] | None, items: Sequence[TResponseInputItem]) -> bool:
        """Put `items` in the place of all, or of `last` if those are still the last. Return whether that was done."""
        log, writer = self._writer("compaction")
        added = _checked(items)

        def plan(reading: Reading) -> tuple[list[Write], bool]:
            def is_unchanged(reader: Reader, _: Point) -> bool:
                return lookups.last_seq_of(reader, reading.namespace, None) <= reading.point.seq

            gone = newest_first(reading, None if last is None else len(last))[::-1]
            writes = _merge(writer, gone, added)
            if last is None:
                return writes, True
            if [each.seq for each in gone] != [each.seq for each in last]:
                return [], False
            return [writes[0].only_if(is_unchanged), *writes[1:]], True

        return carry_out(log, writer, plan)

    def _writer(self, reason: str | None) -> tuple[Log, Writer]:
        log, writer = writer_of(self.memory, reason, ())
        if writer.run is None and (trace := get_current_trace()) and trace.trace_id != _NO_TRACE:
            writer = msgspec.structs.replace(writer, run=trace.trace_id)
        return log, writer


def _checked(items: Sequence[object]) -> list[dict[str, Any]]:
    for position, item in enumerate(items):
        if type(item) is not dict:
            raise InvalidInputError(
                f"A session's items are plain dicts, and item {position} is a {type(item).__name__}."
            )
    return [compose_message(item) for item in items]


def _deletes(writer: Writer, gone: list[Entry], deleted_as: str | None) -> list[Write]:
    return [
        writer.delete(each.key, deleted_as=deleted_as).only_if(still(each.namespace, each.key, each)) for each in gone
    ]


def _merge(writer: Writer, gone: list[Entry], added: list[dict[str, Any]]) -> list[Write]:
    """The new messages copy the old, and so are erased or reverted with any of them. A revert takes the deletes along.

    Only the first names them all. Each other names the one before, which keeps the batch's size linear.
    """
    if not (gone and added):
        return _deletes(writer, gone, None) + [writer.message(each, None, None) for each in added]
    first = writer.explained(None, range(-len(gone), 0)).message(
        added[0], None, None, sources=[each.seq for each in gone]
    )
    return [
        *_deletes(writer, gone, "merged"),
        first,
        *(writer.message(each, None, None, sources=[-1]) for each in added[1:]),
    ]


def _items_of(entries: list[Entry]) -> list[TResponseInputItem]:
    return cast(list[TResponseInputItem], [entry.message for entry in entries])

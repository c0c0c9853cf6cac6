"""`AgentsSession`, which runs each call of the SDK, including compaction, as one atomic batch.

The SDK's four public methods are all that it needs. The hooks whose names begin with an underscore are private to the
SDK, and each only makes a wrapper safer. If one is renamed or cannot be served, the SDK falls back to the public
methods, as for any other session, and those destroy nothing.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, TypeVar, cast

import msgspec
from agents import TResponseInputItem
from agents.memory import (
    SessionABC,
    SessionSettings,
    await_session_mutation,
    coerce_session_settings,
    resolve_session_limit,
)

from eventstore.errors import InvalidInputError
from eventstore.format.events import BOOKKEEPING_NAMESPACE, Event, HasSeq
from eventstore.format.validate import check_namespace
from eventstore.log.aio import in_thread
from eventstore.log.log import Log
from eventstore.log.points import Point
from eventstore.log.retry import StaleReadError
from eventstore.log.txn import ReadTxn
from eventstore.projections.entries.preconditions import key_unchanged
from eventstore.projections.entries.reader import EntryReader
from eventstore.projections.entries.upkeep import DELETES_BETWEEN_WALKS, is_sampled
from eventstore.projections.entries.writer import EntryWriter, PendingWrite, compose_message
from eventstore.projections.memory.memory import Memory, writer_of
from eventstore.projections.memory.transaction import transact_with_result
from eventstore.store import EventStore, log_of
from eventstore.tools.adapters.ids import segment
from eventstore.tools.adapters.openai_agents import runs
from eventstore.tools.adapters.openai_agents.adding import add_in_run, add_outside_run
from eventstore.tools.adapters.openai_agents.item_cache import last_items
from eventstore.tools.adapters.openai_agents.live_messages import last_messages, message_key, save_live_messages

T = TypeVar("T")


class AgentsSession(SessionABC):
    """A replacement for `SQLiteSession`. Its items are the messages of `memory`, in `NAMESPACE/sessions/SESSION_ID`.

    Each item cites what prompted it, and a tool's output cites what the tool read from any memory of the store. A
    write's run is `run`, or else an id for each run of the SDK. Each write is one atomic batch. A cancelled write
    finishes before the cancellation is raised, as in the SDK's own sessions.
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
        self._log = log_of(store)
        runs.watch_reads()

    async def get_items(self, limit: int | None = None) -> list[TResponseInputItem]:
        """Return the last `limit` items, oldest first. None means the settings' limit, and a negative one all."""
        limit = resolve_session_limit(limit, self.session_settings)
        if limit is not None and type(limit) is not int:
            raise InvalidInputError(f"limit must be a whole number or None, not {limit!r:.40}.")
        # This passes the limit to a runner that sees only a wrapper, so that it drops a tool output whose call was cut
        # off.
        with suppress(AttributeError, TypeError):
            if window := self._take_history_window():
                window.limit = limit
        seqs, items = await in_thread(self._last, None if limit is None or limit < 0 else limit)
        runs.note_history(self._key, seqs)
        return cast(list[TResponseInputItem], items)

    _windowed_get_items = get_items

    async def add_items(self, items: list[TResponseInputItem]) -> None:
        """Add the items unchanged, in one atomic batch."""
        if not items:
            return
        messages, key = _to_messages(items), self._key
        if step := runs.begin_step(key, messages[0]):
            adding = in_thread(add_in_run, *writer_of(self.memory, None, ()), messages, step)
            runs.note_written(key, await await_session_mutation(adding))
        else:
            seen = runs.seen_by_tool(self._log.log_id)
            await await_session_mutation(in_thread(add_outside_run, *self._writer(None), messages, seen))

    async def pop_item(self) -> TResponseInputItem | None:
        """Delete the newest item and return it. No two callers get the same one, and history keeps it."""
        return await self._pop_item_with_validation()

    _validatable_pop = pop_item

    async def clear_session(self) -> None:
        """Delete all items. History keeps them, until the namespace is erased."""
        await await_session_mutation(in_thread(self._clear))

    def close(self) -> None:
        """Do nothing. It exists for code that closes its `SQLiteSession`; the store owns all open resources."""

    async def _pop_item_with_validation(
        self, validate: Callable[[TResponseInputItem], object] | None = None
    ) -> TResponseInputItem | None:
        """Pop the newest item, unless `validate` raises for it. This is a hook of `EncryptedSession`.

        Without it, one pop with the wrong key would delete every item.
        """
        return await await_session_mutation(in_thread(self._pop, validate))

    async def _atomic_replace_items(self, items: list[TResponseInputItem]) -> bool:
        """Replace all items atomically. This is a hook of the SDK's compaction.

        Without it, a crash between the SDK's clear and its add would leave the session empty.
        """
        if type(self) is not AgentsSession:  # A subclass may change items in `add_items`, which this would bypass.
            return False
        await await_session_mutation(in_thread(self._compact, None, items))
        return True

    async def _get_compaction_snapshot(self, limit: int, **_: object) -> Any:
        """Return the last items, with a function that replaces them. This is a hook of the SDK's automatic compaction.

        Without it, a session with a limit would never be compacted. The SDK's option `prune_prefix` is ignored: it is
        meant to free the space of expired items, and deletes free no space here.
        """
        if type(self) is not AgentsSession:
            return None
        seqs, items = await in_thread(self._last, limit + 1)

        async def replace_suffix(start: int, items: list[TResponseInputItem]) -> bool:
            removed = seqs[-limit:][start:]
            return bool(removed) and await await_session_mutation(in_thread(self._compact, removed, items))

        try:  # The SDK's own class has the defaults of the fields that its later releases add.
            from agents.memory.session import _CompactionSnapshot

            shown = cast(list[TResponseInputItem], items[-limit:])
            return _CompactionSnapshot(items=shown, complete=len(seqs) <= limit, replace_suffix=replace_suffix)
        except (ImportError, TypeError):
            return None

    @property
    def _key(self) -> runs.SessionKey:
        return self._log.log_id, self.memory.namespace

    def _last(self, limit: int | None) -> tuple[list[int], list[dict[str, Any]]]:
        return last_items(self._log.view(), self.memory.namespace, limit)

    def _pop(self, validate: Callable[[TResponseInputItem], object] | None) -> TResponseInputItem | None:
        log, writer = self._writer("pop_item")

        def plan(reader: EntryReader) -> tuple[list[PendingWrite], TResponseInputItem | None]:
            seqs, _ = last_items(reader.log, reader.namespace, 1, reader.point.seq)
            if not seqs:
                return [], None
            if (entry := reader.get(message_key(seqs[0]))) is None:
                raise StaleReadError("Erasures keep overtaking the pop, so nothing was deleted. Try again.")
            item = cast(TResponseInputItem, entry.message)
            if validate:
                validate(item)
            return _deletes(reader, writer, [entry], None), item

        return _delete_with_result(log, writer, plan)

    def _clear(self) -> None:
        """Delete all messages. Those that others add concurrently remain."""
        log, writer = self._writer("clear_session")

        def plan(reader: EntryReader) -> tuple[list[PendingWrite], None]:
            return _deletes(reader, writer, last_messages(reader, None, include_hidden=True).events[::-1], None), None

        _delete_with_result(log, writer, plan)

    def _compact(self, last: list[int] | None, items: Sequence[TResponseInputItem]) -> bool:
        """Replace all items with `items`, or only `last` if those are still the last. Return whether it did."""
        log, writer = self._writer("compaction")
        added = _to_messages(items)

        def plan(reader: EntryReader) -> tuple[list[PendingWrite], bool]:
            def is_unchanged(txn: ReadTxn, _: Point) -> bool:
                return txn.last_seq(reader.namespace, None) <= reader.point.seq

            removed = last_messages(reader, None if last is None else len(last)).events
            writes = _merge(reader, writer, removed, added)
            if last is None:
                return writes, True
            if [each.seq for each in removed] != last:
                return [], False
            return [writes[0].only_if(is_unchanged), *writes[1:]], True

        return _delete_with_result(log, writer, plan)

    def _writer(self, reason: str | None) -> tuple[Log, EntryWriter]:
        log, writer = writer_of(self.memory, reason, ())
        return log, msgspec.structs.replace(writer, run=writer.run or runs.current_run_id())


def _delete_with_result(
    log: Log, writer: EntryWriter, plan: Callable[[EntryReader], tuple[list[PendingWrite], T]]
) -> T:
    """Run a plan that deletes messages. Now and then, save which are left."""
    seqs = range(0)

    def noting_seqs(reader: EntryReader) -> tuple[list[PendingWrite], T]:
        nonlocal seqs
        writes, result = plan(reader)
        seqs = range(reader.point.seq, reader.point.seq + len(writes))
        return writes, result

    result = transact_with_result(log, writer, noting_seqs)
    if any(is_sampled(seq, DELETES_BETWEEN_WALKS) for seq in seqs):
        save_live_messages(log.view(), writer.namespace)
    return result


def _to_messages(items: Sequence[object]) -> list[dict[str, Any]]:
    for position, item in enumerate(items):
        if type(item) is not dict:
            raise InvalidInputError(
                f"A session's items are plain dicts, and item {position} is a {type(item).__name__}."
            )
    return [compose_message(item) for item in items]


def _deletes(
    reader: EntryReader, writer: EntryWriter, removed: Sequence[HasSeq], deleted_as: str | None
) -> list[PendingWrite]:
    """Return the deletes of messages that a reader has found, on condition that all are still live."""
    found = {message_key(each.seq): each for each in removed}

    def are_live(txn: ReadTxn, now: Point) -> bool:
        if max(map(txn.last_seq_in, (reader.namespace, BOOKKEEPING_NAMESPACE))) <= reader.point.seq:
            return True  # Nothing was written here since, nor erased.
        return all(key_unchanged(reader.namespace, key, each)(txn, now) for key, each in found.items())

    writes = [writer.delete(key, deleted_as=deleted_as) for key in found]
    return writes and [writes[0].only_if(are_live), *writes[1:]]


def _merge(
    reader: EntryReader, writer: EntryWriter, removed: list[Event], added: list[dict[str, Any]]
) -> list[PendingWrite]:
    """Return the writes that replace old messages with their compacted form.

    The new messages count as copies of the old, so they are erased or reverted with any of them, and a revert also
    undoes the deletes. Only the first cites all the old messages. Each other cites the one before it, which keeps the
    size of the batch linear.
    """
    if not (removed and added):
        return _deletes(reader, writer, removed, None) + [writer.message(each, None, None) for each in added]
    first = writer.with_reason(None, range(-len(removed), 0)).message(
        added[0], None, None, sources=[each.seq for each in removed]
    )
    return [
        *_deletes(reader, writer, removed, "merged"),
        first,
        *(writer.message(each, None, None, sources=[-1]) for each in added[1:]),
    ]

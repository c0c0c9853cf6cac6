"""One thread in the log: finding its checkpoints and parts by the key index, and appending to it."""

import heapq
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import groupby
from typing import NamedTuple

from eventstore import bookkeeping, indexes, lookups, streams
from eventstore.backends.base import Reader
from eventstore.drafts import draft_events
from eventstore.errors import ConflictError, IntegrityError
from eventstore.events import Event, NewEvent
from eventstore.log import Log
from eventstore.projections.memory.entries import too_new
from eventstore.records import MAX_SEQ
from eventstore.tools.adapters.langgraph import records, ropes
from eventstore.tools.adapters.langgraph.records import Record, Value
from eventstore.tools.adapters.langgraph.ropes import Rope

_MOST_ATTEMPTS = 1000
_END = b"\xff"  # follows a slot's key, and sorts after all text


class Thread(NamedTuple):
    """It keeps no state, so it is as right after an erasure, or another process's write, as before."""

    log: Log
    namespace: str

    def exists(self) -> bool:
        """Say whether a saver has written here, even if it has deleted all since."""
        events = streams.in_namespace(self.log, self.namespace, 0, self.log.seq(None), below=False)
        return any(event.type in records.TYPES for event in events)

    def is_blank(self) -> bool:
        """Say whether nothing was written since the thread was last deleted, or ever."""
        last_seq = partial(lookups.last_seq_of, namespace=self.namespace)
        return self.log.read(lambda reader: last_seq(reader, key=records.THREAD_KEY) == last_seq(reader, key=None))

    def find(self, checkpoint_ns: str, checkpoint_id: str | None) -> Record | None:
        """Return a checkpoint, or with no id, the graph's latest."""
        if not checkpoint_id:
            return next(self.newest_first(checkpoint_ns), None)
        return Record.standing(self.log.read(self.events, records.key_of(checkpoint_ns, checkpoint_id)))

    def newest_first(self, checkpoint_ns: str | None = None, before: str | None = None) -> Iterator[Record]:
        """Yield the checkpoints of one graph, or of all, by falling id. Each costs a seek."""
        if self.is_blank():
            return iter(())
        prefixes = self.log.read(self._graphs) if checkpoint_ns is None else [records.graph_prefix(checkpoint_ns)]
        found = heapq.merge(*(self._under(prefix, before) for prefix in prefixes), key=_id, reverse=True)
        return (record for record in found if before is None or record.id < before)

    def sources(self, record: Record, channels: Iterable[str]) -> Iterator[tuple[Record, set[str]]]:
        """Yield the ancestors, deleted or not, each with the channels that no nearer one has a full value of."""
        wanted, seen = set(channels), {record.key}
        while wanted and (key := record.parent_key) and key not in seen:
            if (parent := Record.as_parent(self.log.read(self.events, key), record)) is None:
                return
            yield parent, wanted
            seen.add(key)
            record, wanted = parent, wanted - parent.values.keys()

    def events(self, reader: Reader, key: str) -> list[Event]:
        """Return a key's events since the thread was last deleted."""
        return self._events_in(reader, indexes.slot_of(self.namespace, key))

    def load(self, record: Record, values: Iterable[Value]) -> list[tuple[str, bytes]] | None:
        """Return some values of a record as they were serialized, or None if it was erased since it was found."""

        def work(reader: Reader) -> list[tuple[str, bytes]] | None:
            if lookups.event_at(reader, record.saved.seq).is_placeholder:
                return None
            return [(kind, ropes.join(rope, lambda name: self.part(reader, name))) for kind, rope in values]

        return self.log.read(work)

    def part(self, reader: Reader, name: str) -> Rope:
        slot = indexes.slot_of(self.namespace, records.PARTS + name)
        if not (seq := _last_seq_in(reader, slot)):
            raise IntegrityError(
                f"A checkpoint in {self.namespace!r} needs {records.PARTS}{name}, which was erased or lost. "
                "Restore it from a backup, or erase the whole thread.",
                None,
            )
        rope: Rope = _understood(lookups.event_in_slot(reader, slot, seq)).data
        return rope

    def with_parts(self, events: Sequence[NewEvent], part: Callable[[Reader, str], Rope | None]) -> list[NewEvent]:
        """Put before some events the parts that they need and the thread lacks. A stored part has all below it."""

        def lacking(reader: Reader) -> dict[str, Rope]:
            def if_lacking(name: str) -> Rope | None:
                return None if self._last_seq(reader, records.PARTS + name) else part(reader, name)

            return ropes.reach((rope for each in events for rope in records.ropes_in(each.type, each.data)), if_lacking)

        actor, run = events[-1].actor, events[-1].run
        parts = (
            NewEvent(
                type=records.PART, namespace=self.namespace, key=records.PARTS + name, data=rope, actor=actor, run=run
            )
            for name, rope in self.log.read(lacking).items()
        )
        return [*parts, *events]

    def _under(self, prefix: str, before: str | None) -> Iterator[Record]:
        """The index sorts a key after those that begin with it, and long keys by their start. So we sort those."""
        stem = _END

        def stem_of(slot: bytes) -> bytes:
            nonlocal stem
            stem = stem if slot.startswith(stem) else indexes.sorted_part(slot)
            return stem

        for _, alike in groupby(self._slots(prefix, before), stem_of):
            found = (Record.standing(self.log.read(self._events_in, slot)) for slot in alike)
            yield from sorted(filter(None, found), key=_id, reverse=True)

    def _slots(self, prefix: str, before: str | None) -> Iterator[bytes]:
        """Yield slots in the index's falling order, leaving out most of those that are not before an id."""
        low = indexes.slots_in(self.namespace, prefix)
        high = low + _END
        if before:
            high = indexes.sorted_part(indexes.slot_of(self.namespace, prefix + before)) + _END
            starts = [indexes.slot_of(self.namespace, prefix + before[:end]) for end in range(len(before))]
            yield from self.log.read(lambda reader: [at for at in starts if at >= high and _last_seq_in(reader, at)])
        slot = None
        while slot := self.log.read(indexes.next_slot, low, high, slot, True):
            yield slot

    def _graphs(self, reader: Reader) -> list[str]:
        """Return the key prefix of each graph, with a seek for each."""
        prefixes = [records.ROOT_GRAPH]
        start, low = indexes.slots_in(self.namespace), indexes.slots_in(self.namespace, records.SUBGRAPHS)
        high = low + _END
        while slot := indexes.next_slot(reader, low, high, None, False):
            if prefix := records.SUBGRAPH_PREFIX.match(slot, len(start)):
                prefixes.append(prefix[0].decode())
            low = (start + prefix[0] if prefix else slot) + _END
        return prefixes

    def _events_in(self, reader: Reader, slot: bytes) -> list[Event]:
        events: list[Event] = []
        after = self._last_seq(reader, records.THREAD_KEY)
        while seqs := indexes.list_after(reader, slot + indexes.UNDATED, after):
            events += (_understood(lookups.event_in_slot(reader, slot, seq)) for seq in seqs)
            after = seqs[-1]
        return [event for event in events if event.type in records.TYPES]

    def _last_seq(self, reader: Reader, key: str) -> int:
        return _last_seq_in(reader, indexes.slot_of(self.namespace, key))


def append_planned(log: Log, plan: Callable[[], Sequence[NewEvent]], *, unchanged: Sequence[Thread] = ()) -> None:
    """Append what `plan` returns, planning anew if an erasure came between, or a write to an `unchanged` thread.

    A plan leans on stored parts, and may repeat names, that an erasure takes away. No other write can spoil it.
    """

    def state(reader: Reader) -> list[int]:
        return [
            bookkeeping.last_erasure(reader),
            *(lookups.last_seq_of(reader, each.namespace, None) for each in unchanged),
        ]

    def attempt() -> bool:
        seen = log.refresh().read(state)
        try:
            drafts = draft_events(plan())
        except IntegrityError:
            if log.read(state) == seen:
                raise
            return False
        return not drafts or bool(log.append(drafts, guard=lambda reader, _: state(reader) == seen))

    log.require_writable()
    if not any(attempt() for _ in range(_MOST_ATTEMPTS)):
        raise ConflictError("Erasures or other writers keep overtaking this write. Try again.")


def _last_seq_in(reader: Reader, slot: bytes) -> int:
    return indexes.last_listed(reader, slot + indexes.UNDATED, MAX_SEQ)


def _understood(event: Event) -> Event:
    if event.version != 1 and event.type in records.TYPES:
        raise too_new(event)
    return event


def _id(record: Record) -> str:
    return record.id

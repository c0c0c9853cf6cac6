"""Reads a thread's checkpoints and parts through the key index, and appends to the thread."""

import heapq
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain, pairwise
from sys import getsizeof
from typing import NamedTuple

from eventstore.errors import EventStoreError, IntegrityError
from eventstore.format.events import Event, NewEvent
from eventstore.log.drafts import draft_events
from eventstore.log.log import Log
from eventstore.log.retry import StaleReadError, retry_if_stale
from eventstore.log.txn import SORTED_KEY_BYTES, KeyVersions, ReadTxn
from eventstore.log.view import LogView
from eventstore.projections.entries.dead_ranges import Dead, dead_keys, skip_dead
from eventstore.projections.entries.schema import newer_format_error
from eventstore.projections.threads import saver_events
from eventstore.projections.threads.ropes import Rope
from eventstore.projections.threads.saver_events import (
    PARTS,
    ROOT_GRAPH,
    SUBGRAPHS,
    TYPES,
    StoredCheckpoint,
    Value,
    deleted_at,
    last_saver_event,
)
from eventstore.tools.adapters.langgraph.chunking import Chunker
from eventstore.tools.adapters.langgraph.thread_cache import ThreadCache, checked_thread_cache, thread_cache
from eventstore.util.advice import REPAIR_COMMAND

_STALE = "Erasures or other writers keep changing this thread, so the write was not stored. Try again."
_SUBGRAPH_PREFIX = re.compile(SUBGRAPHS + "[0-9a-f]{16}/")

_KeyAndNext = tuple[KeyVersions, KeyVersions | None]
_Found = tuple[str, str, StoredCheckpoint | None]  # the `sorted_key` of a key and of the next, and its checkpoint


class LogThread(NamedTuple):
    """The saver's access to one thread. Its checkpoints are looked up in the log each time."""

    log: LogView
    namespace: str

    def cache(self) -> ThreadCache:
        return thread_cache(self.log, self.namespace)

    def exists(self) -> bool:
        """Return whether a saver has ever written to this namespace, even if the thread was deleted since."""
        events = self.log.events_in(self.namespace, 0, self.log.seq(), below=False)
        return any(event.type in TYPES for event in events)

    def is_empty(self) -> bool:
        """Return whether nothing was written since the thread was last deleted, or ever."""
        return self.log.read(lambda txn: deleted_at(txn, self.namespace) == txn.last_seq(self.namespace))

    def find(self, checkpoint_ns: str, checkpoint_id: str | None) -> StoredCheckpoint | None:
        """Return the checkpoint with this id or, without an id, the graph's latest."""
        if not checkpoint_id:
            return self.log.read(self._latest, checkpoint_ns)
        return StoredCheckpoint.current(self.log.read(self.events, saver_events.key_of(checkpoint_ns, checkpoint_id)))

    def newest_first(self, checkpoint_ns: str | None = None, before: str | None = None) -> Iterator[StoredCheckpoint]:
        """Yield the checkpoints of one graph, or of all, in descending order of id. Each costs one seek."""
        return iter(()) if self.is_empty() else self._merged(checkpoint_ns, before)

    def _merged(self, checkpoint_ns: str | None, before: str | None) -> Iterator[StoredCheckpoint]:
        prefixes = (
            self.log.read(self._graph_prefixes) if checkpoint_ns is None else [saver_events.graph_prefix(checkpoint_ns)]
        )
        found = heapq.merge(*(self._graph_checkpoints(prefix, before) for prefix in prefixes), key=_id, reverse=True)
        return (checkpoint for checkpoint in found if before is None or checkpoint.id < before)

    def save_deleted_ranges(self) -> None:
        """Walk to the end of the checkpoints after some were deleted, so that no later reader walks over those."""
        with suppress(EventStoreError):  # The deletion is durable, and must not seem to have failed.
            deque(self._merged(None, None), maxlen=0)

    def delta_sources(
        self, checkpoint: StoredCheckpoint, channels: Iterable[str]
    ) -> Iterator[tuple[StoredCheckpoint, set[str]]]:
        """Yield the ancestors, including deleted ones, each with the channels that no nearer one has a value for."""
        wanted, seen = set(channels), {checkpoint.key}
        while wanted and (key := checkpoint.parent_key) and key not in seen:
            if (parent := StoredCheckpoint.as_parent(self.log.read(self.events, key), checkpoint)) is None:
                return
            yield parent, wanted
            seen.add(key)
            checkpoint, wanted = parent, wanted - parent.values.keys()

    def events(self, txn: ReadTxn, key: str) -> list[Event]:
        """Return a key's events since the thread was last deleted."""
        return self._events_in(txn, txn.key(self.namespace, key))

    def load(self, checkpoint: StoredCheckpoint, values: Iterable[Value]) -> list[tuple[str, bytes]] | None:
        """Return the serialized bytes of some of a checkpoint's values, or None if it was erased after it was found."""

        def work(txn: ReadTxn) -> list[tuple[str, bytes]] | None:
            if txn.event(checkpoint.saved.seq).is_placeholder:
                return None
            known = checked_thread_cache(txn, self.namespace).parts

            def part(name: str) -> Rope:
                if (rope := known.get(name)) is None:
                    known.remember(name, rope := self.part(txn, name), sum(map(getsizeof, rope)))
                return rope

            return [(kind, b"".join(_chunks_of(rope, part))) for kind, rope in values]

        return self.log.read(work)

    def part(self, txn: ReadTxn, name: str) -> Rope:
        """Return a stored part, or raise IntegrityError if it is missing."""
        if (event := self._part_event(txn, name)) is None:
            raise IntegrityError(
                f"A checkpoint in {self.namespace!r} needs {PARTS}{name}, which was erased or lost. "
                f"If it was lost, restore it with {REPAIR_COMMAND}. Otherwise erase the whole thread.",
                None,
            )
        rope: Rope = _check_version(event).data
        return rope

    def missing_parts(self, txn: ReadTxn, events: Sequence[NewEvent], part: Callable[[str], Rope]) -> list[NewEvent]:
        """Return events for the parts that these events need and that the thread has not stored yet.

        If a part is stored, so are all the parts that it refers to.
        """
        known = checked_thread_cache(txn, self.namespace).parts
        missing = saver_events.reachable_parts(
            (rope for each in events for rope in saver_events.ropes_in(each.type, each.data)),
            lambda name: None if name in known or self._part_event(txn, name) else part(name),
        )
        actor, run = events[-1].actor, events[-1].run
        return [
            NewEvent(
                type=saver_events.PART,
                namespace=self.namespace,
                key=PARTS + name,
                data=rope,
                actor=actor,
                run=run,
            )
            for name, rope in missing.items()
        ]

    def append(self, event: NewEvent, parts: Chunker, *, linger: bool = False) -> None:
        """Append an event, after those of its parts that are missing at the commit. No erasure can come between.

        Raises StaleReadError if the event needs a part that is neither stored nor given.
        """
        drafts = draft_events([event])

        def given_part(txn: ReadTxn, name: str) -> Rope:
            if name not in parts:
                raise StaleReadError(_STALE)
            return parts.to_store(name, lambda other: bool(self._part_event(txn, other)))

        def add_parts(txn: ReadTxn, _: int) -> bool:
            drafts[:-1] = draft_events(self.missing_parts(txn, [event], partial(given_part, txn)))
            return True

        ropes = saver_events.ropes_in(event.type, event.data)
        has_parts = any(isinstance(item, str) for rope in ropes for item in rope)
        self.log.handle.append(drafts, precondition=add_parts if has_parts else None, linger=linger)

    def _latest(self, txn: ReadTxn, checkpoint_ns: str) -> StoredCheckpoint | None:
        """Return a graph's latest checkpoint. That is its last key's, unless this is deleted or the stem of others."""
        keys = txn.keys(self.namespace, saver_events.graph_prefix(checkpoint_ns), reverse=True)
        if (last := next(keys, None)) is None:
            return None
        is_stem = (following := next(keys, None)) and following.sorted_key.startswith(last.sorted_key)
        found = None if is_stem else StoredCheckpoint.current(self._events_in(txn, last))
        return found or next(self._replace(log=txn.view()).newest_first(checkpoint_ns), None)

    def _graph_checkpoints(self, prefix: str, before: str | None) -> Iterator[StoredCheckpoint]:
        """Yield one graph's checkpoints in descending order of id.

        The index sorts a key after the keys that it is a prefix of, and sorts long keys only by their start. So each
        group of keys with a common stem is sorted here.
        """
        stem, group = "", list[StoredCheckpoint]()
        for key, following, checkpoint in self._undeleted(prefix, before):
            if not (group and key.startswith(stem)):
                yield from sorted(group, key=_id, reverse=True)
                stem, group = key, []
            group += [checkpoint] if checkpoint else []
            if not following.startswith(stem):
                yield from sorted(group, key=_id, reverse=True)
                group = []
        yield from sorted(group, key=_id, reverse=True)

    def _undeleted(self, prefix: str, before: str | None) -> Iterator[_Found]:
        """Yield keys in descending index order, skipping the deleted, and most whose id is not before `before`."""
        stop, until = prefix + (before or ""), self.log.seq()
        starts = [stop[:end] for end in range(len(prefix), len(stop)) if len(stop[:end].encode()) < SORTED_KEY_BYTES]

        def written(txn: ReadTxn) -> list[_Found]:
            found = ((start, self.events(txn, start)) for start in starts if txn.last_seq(self.namespace, start))
            return [(start, start, StoredCheckpoint.current(events)) for start, events in found]

        def scan(bound: bytes | None) -> Iterator[tuple[bytes, _KeyAndNext]]:
            keys = self.log.map_keys(_same, self.namespace, start=prefix, stop=stop, reverse=True, bound=bound)
            return ((key.position, (key, following)) for key, following in pairwise(chain(keys, [None])) if key)

        def read(txn: ReadTxn, row: _KeyAndNext) -> _Found | Dead:
            key, following = row
            checkpoint = StoredCheckpoint.current(self._events_in(txn, key))
            if checkpoint or max(txn.same_key(key).last_undated(), deleted_at(txn, self.namespace)) > until:
                return key.sorted_key, following.sorted_key if following else "", checkpoint
            return Dead()

        yield from self.log.read(written) if starts else ()
        ranges = partial(dead_keys, self.log, self.namespace, saver_events.CHECKPOINT_WALK, until)
        yield from skip_dead(scan, lambda row: self.log.read(read, row), ranges, 0, reverse=True)

    def _graph_prefixes(self, txn: ReadTxn) -> list[str]:
        """Return the key prefix of each graph, at one seek per graph."""
        prefixes, start, other = [ROOT_GRAPH], SUBGRAPHS, None
        while key := next(txn.keys(self.namespace, SUBGRAPHS, start=start, after=other), None):
            if graph := _SUBGRAPH_PREFIX.match(key.sorted_key):
                prefixes.append(graph[0])
                start, other = graph[0].removesuffix("/") + "0", None  # "0" is the character after the slash.
            else:
                other = key
        return prefixes

    def _events_in(self, txn: ReadTxn, key: KeyVersions) -> list[Event]:
        versions = txn.same_key(key)
        events = (_check_version(versions.event(seq)) for seq in versions.undated(deleted_at(txn, self.namespace)))
        return [event for event in events if event.type in TYPES]

    def _part_event(self, txn: ReadTxn, name: str) -> Event | None:
        return last_saver_event(txn.key(self.namespace, PARTS + name))


def append_planned(
    log: Log, plan: Callable[[], Sequence[NewEvent]], *, unchanged: Sequence[LogThread] = ()
) -> list[Event]:
    """Append the events that `plan` returns, and plan again after a concurrent erasure or write to `unchanged`.

    A plan refers to stored parts, and may repeat names, which an erasure removes. No other write can invalidate it.
    """

    def state(txn: ReadTxn) -> list[int]:
        return [txn.last_erasure(), *(txn.last_seq(each.namespace, None) for each in unchanged)]

    def attempt() -> list[Event]:
        seen = log.view().read(state)
        try:
            drafts = draft_events(plan())
        except IntegrityError as error:  # A part is missing. That is damage, unless an erasure has just removed it.
            if log.view().read(state) == seen:
                raise
            raise StaleReadError(_STALE) from error
        events = log.append(drafts, precondition=lambda txn, _: state(txn) == seen) if drafts else []
        if drafts and not events:
            raise StaleReadError(_STALE)
        return events

    log.require_writable()
    return retry_if_stale(attempt)


def _chunks_of(rope: Rope, part: Callable[[str], Rope]) -> list[bytes]:
    """Return the pieces of a rope, so that a long value is copied once and not at each level."""
    return [chunk for item in rope for chunk in ([item] if isinstance(item, bytes) else _chunks_of(part(item), part))]


def _check_version(event: Event) -> Event:
    if event.version != 1 and event.type in TYPES and not saver_events.has_known_version(event):
        raise newer_format_error(event)
    return event


def _same(key: KeyVersions) -> KeyVersions:
    return key


def _id(checkpoint: StoredCheckpoint) -> str:
    return checkpoint.id

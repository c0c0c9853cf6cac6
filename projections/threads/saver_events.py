"""Reads the events that `LangGraphSaver` writes, without LangGraph. docs/format.md lists their fields.

A checkpoint, its writes and its deletion share a key. Keys sort by checkpoint id within each graph, so the key index
finds the latest checkpoint with one seek. A memory may write entries under the same keys, so readers pass over events
of other types.

A serialized value is stored as a rope of bytes and parts. A part is named by its hash, so a thread stores it once.

A delta channel is a LangGraph channel whose value most checkpoints omit. LangGraph rebuilds it from the last ancestor
that holds a snapshot of it, and the writes since.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Container, Iterable, Iterator
from functools import cached_property
from itertools import chain, islice
from typing import Any, Final, NamedTuple

import msgspec
from blake3 import blake3

from eventstore.format.events import Event, NewEvent
from eventstore.format.records import MAX_SEQ
from eventstore.log.txn import KeyVersions, ReadTxn
from eventstore.log.view import LogView
from eventstore.projections.threads.ropes import Rope, RopeReader
from eventstore.projections.threads.values import Undecoded, decode_value

CHECKPOINT, WRITES, PART, DELETION = "langgraph.checkpoint", "langgraph.writes", "langgraph.part", "langgraph.deletion"
# This has a checkpoint's key. Its causes are what earlier steps had read that retention erased, or a copy left out.
READS = "langgraph.reads"
TYPES = frozenset({CHECKPOINT, WRITES, PART, DELETION, READS})
ROOT_GRAPH, SUBGRAPHS, PARTS, THREAD_KEY = "checkpoint/", "subgraph/", "part/", "langgraph.thread"
CHECKPOINT_WALK = "checkpoints"  # the name under which the ranges of deleted checkpoints are saved

# A field of LangGraph's metadata. It has a key for each delta channel that the checkpoint holds no snapshot of.
DELTA_COUNTERS: Final = "counters_since_delta_snapshot"
# A field of a checkpoint event. It repeats those keys if the metadata is encrypted, or in another custom format.
DELTA_CHANNELS = "delta_channels"
# A field of the checkpoints and writes that an import appended.
IMPORTED = "imported"
# The version of a checkpoint event whose values an import could not take apart, such as encrypted ones. They are all
# in its `checkpoint`, and its `metadata` is plain JSON.
WHOLE_VERSION = 2

INPUT = "__start__"  # the channel of a run's input

_SIGNALS = (INPUT, "__pregel_", "__no_writes__", "branch:to:", "join:")
_ROOT_CHANNEL = "__root__"  # the only state channel of a graph whose state has no fields
_NULL_VALUE = ["null", [b""]]
_MAX_FOREIGN_KEYS = 4

Value = list[Any]  # the serializer's name for its format, and a rope


class _CheckpointData(msgspec.Struct):
    values: dict[str, tuple[str, list[Any]]]
    checkpoint: tuple[str, list[Any]]
    metadata: tuple[str, list[Any]]
    checkpoint_ns: str
    parent: str | None
    delta_channels: list[str] = []


class _WritesData(msgspec.Struct):
    task_id: str
    task_path: str
    writes: list[tuple[int, str, tuple[str, list[Any]]]]


class _DeletionData(msgspec.Struct):
    runs: list[str | None]


_SHAPES = {CHECKPOINT: _CheckpointData, WRITES: _WritesData, PART: list, DELETION: _DeletionData | None, READS: dict}


class StoredCheckpoint(NamedTuple):
    """One checkpoint: the event that saved it, and the events of its writes."""

    saved: Event
    written: list[Event]

    @classmethod
    def current(cls, events: list[Event]) -> "StoredCheckpoint | None":
        """Return the checkpoint that a key's events describe, or None if it is deleted or not saved yet.

        Writes can come before their checkpoint, since LangGraph saves both concurrently.
        """
        ends = [end for end, event in enumerate(events, 1) if _deletes_all(event)]
        return cls._fold(events[max(ends, default=0) :])

    @classmethod
    def as_parent(cls, events: list[Event], child: "StoredCheckpoint") -> "StoredCheckpoint | None":
        """Return the checkpoint as `child` was built on it. Only writes deleted before the child are left out."""
        return cls._fold(
            [each for each in events if each.type != DELETION or (each.data and each.seq < child.saved.seq)]
        )

    @classmethod
    def _fold(cls, events: list[Event]) -> "StoredCheckpoint | None":
        saved, written = None, []
        for event in events:
            if event.type == CHECKPOINT:
                saved = event
            elif event.type == WRITES:
                written.append(event)
            elif event.type == DELETION:
                written = [each for each in written if each.run not in event.data["runs"]]
        return None if saved is None else cls(saved, written)

    @property
    def key(self) -> str:
        return str(self.saved.key)

    @property
    def id(self) -> str:
        return self.key.removeprefix(graph_prefix(self.checkpoint_ns))

    @property
    def checkpoint_ns(self) -> str:
        return str(self.saved.data["checkpoint_ns"])

    @property
    def parent_key(self) -> str | None:
        parent_id = self.saved.data["parent"]
        return key_of(self.checkpoint_ns, parent_id) if parent_id else None

    @property
    def values(self) -> dict[str, Value]:
        values: dict[str, Value] = self.saved.data["values"]
        return values

    @property
    def is_whole(self) -> bool:
        return self.saved.version == WHOLE_VERSION

    def has_data_for(self, channel: str) -> bool:
        """Return whether the checkpoint may have a value of the channel, or a write to it."""
        writes = (write for event in self.written for write in event.data["writes"])
        return self.is_whole or channel in self.values or any(name == channel for _, name, _ in writes)


class StoredThread:
    """A whole thread, built from the events of one namespace for which `is_thread_event` is true.

    `events` has all of them except the parts. `checkpoints` has the checkpoints that are not deleted, by key.
    """

    def __init__(self, log: LogView, events: Iterable[Event]) -> None:
        self._log = log
        self._part_seqs: dict[str, int] = {}
        self._ropes = RopeReader(self._part)
        self._by_key: dict[str, list[Event]] = defaultdict(list)
        self.events: list[Event] = []
        for event in events:
            if event.type == PART:
                self._part_seqs.setdefault(part_name(event), event.seq)
                continue
            self.events.append(event)
            if event.key == THREAD_KEY:
                self._by_key.clear()
            else:
                self._by_key[str(event.key)].append(event)
        found = {key: StoredCheckpoint.current(events) for key, events in self._by_key.items()}
        self.checkpoints = {key: checkpoint for key, checkpoint in found.items() if checkpoint}

    def count_deleted(self) -> int:
        return len({event.key for event in self.events if event.type == CHECKPOINT} - self.checkpoints.keys())

    def events_of(self, key: str) -> list[Event]:
        """Return a key's events since the whole thread was last deleted."""
        return self._by_key.get(key, [])

    def load(self, value: Value) -> Any:
        """Return a value as plain data, or an `Undecoded`."""
        format, rope = value
        data = self._ropes.read(rope)
        return data if isinstance(data, Undecoded) else decode_value(format, data)

    def parent(self, child: StoredCheckpoint) -> StoredCheckpoint | None:
        """Return the parent as the child was built on it, even if it has been pruned since."""
        return StoredCheckpoint.as_parent(self.events_of(child.parent_key or ""), child)

    def inputs(self) -> Iterator[tuple[StoredCheckpoint, list[Event]]]:
        """Yield each checkpoint, deleted or not, oldest first, with the events that it adds to its parent's state.

        A parent's writes went into its first child, or into the one that their own run saved. The rest are forks.
        """
        saved = {event.key: StoredCheckpoint(event, []) for event in self.events if event.type == CHECKPOINT}
        has_child: set[str | None] = set()
        for each in sorted(saved.values(), key=lambda each: each.id):
            parent, is_first = self.parent(each), each.parent_key not in has_child
            has_child.add(each.parent_key)
            used = (
                event
                for event in (parent.written if parent else ())
                if event.run == each.saved.run or (is_first and event.seq < each.saved.seq)
            )
            yield each, [each.saved, *used, *(event for event in self.events_of(each.key) if event.type == READS)]

    def reads_of(self, gone: Container[int]) -> Iterator[tuple[int, NewEvent]]:
        """Yield the seq of each other checkpoint that was built on `gone` steps, with an event that cites their reads.

        The checkpoint may still hold what they read, so `impact` and `revert` must go on finding it.
        """
        steps = {checkpoint.key: (checkpoint, inputs) for checkpoint, inputs in self.inputs()}
        for key, (checkpoint, own) in steps.items():
            if (saved := checkpoint.saved).seq in gone:
                continue
            inputs, parent_key, seen = [*own], checkpoint.parent_key, set()
            while parent_key in steps and parent_key not in seen and steps[parent_key][0].saved.seq in gone:
                seen.add(parent_key)
                parent, earlier = steps[parent_key]
                inputs += earlier
                parent_key = parent.parent_key
            still_cited = {cause for event in own if event.seq not in gone for cause in event.causes}
            if causes := sorted({cause for event in inputs for cause in event.causes} - still_cited):
                yield saved.seq, NewEvent(type=READS, namespace=saved.namespace, key=key, data={}, causes=causes)

    def parts_used_by(self, events: Iterable[Event]) -> Collection[str]:
        """Return the names of the stored parts that these events refer to, directly or through other parts."""
        ropes = (rope for event in events for rope in ropes_in(event.type, event.data))
        return reachable_parts(ropes, self._part).keys()

    def delta_channels(self, checkpoint: StoredCheckpoint) -> set[str]:
        """Return the channels whose values LangGraph rebuilds from the checkpoint's ancestors.

        If the checkpoint does not name its delta channels in a readable form, every channel that it lacks is included.
        """
        channels = self.known_delta_channels(checkpoint.checkpoint_ns)
        if declared_delta_channels(checkpoint.saved, self.load) is None:
            channels = channels | self._state_channels[checkpoint.checkpoint_ns]
        return channels - checkpoint.values.keys()

    def known_delta_channels(self, checkpoint_ns: str) -> set[str]:
        """Return the channels that any checkpoint of a graph names as delta channels.

        One checkpoint is not enough: a graph without the channel may have written it, and the value outlasts that.
        """
        return self._known_delta_channels[checkpoint_ns]

    def delta_sources(self, checkpoints: Iterable[StoredCheckpoint]) -> Iterator[tuple[StoredCheckpoint, str]]:
        """Yield each ancestor that a delta channel of these checkpoints is rebuilt from, with that channel.

        LangGraph follows parents back to the channel's last snapshot, or without one until a parent is missing. So all
        ancestors are needed up to that snapshot, or else up to the channel's first write.
        """
        needs_parent: dict[tuple[int, str], bool] = {}  # by seq and channel, so that each link is followed once
        for checkpoint in checkpoints:
            for channel in self.delta_channels(checkpoint):
                child, chain = checkpoint, []
                while (link := (child.saved.seq, channel)) not in needs_parent:
                    needs_parent[link] = False
                    if channel not in child.values and (parent := self.parent(child)):
                        chain.append((link, parent))
                        child = parent
                is_needed = needs_parent[link]
                for link, ancestor in reversed(chain):
                    is_needed = needs_parent[link] = is_needed or ancestor.has_data_for(channel)
                    if is_needed:
                        yield ancestor, channel

    def present_events(self) -> Iterator[Event]:
        """Yield, oldest first, events that recreate the thread without what was deleted or pruned.

        A pruned ancestor is reduced to what delta channels are rebuilt from, and is followed by its deletion.
        """
        kept = {event.seq: event for each in self.checkpoints.values() for event in (each.saved, *each.written)}
        needed: dict[int, tuple[Event, set[str]]] = {}
        for ancestor, channel in self.delta_sources(self.checkpoints.values()):
            for event in (ancestor.saved, *ancestor.written):
                needed.setdefault(event.seq, (event, set()))[1].add(channel)
        for event, channels in needed.values():
            if event.seq not in kept:
                kept[event.seq] = _narrowed(event, channels)
                kept |= {each.seq: each for each in self.events_of(str(event.key)) if each.type == DELETION}
        keys = {str(event.key) for event in kept.values()}
        kept |= {event.seq: event for key in keys for event in self.events_of(key) if event.type == READS}
        for seq in sorted([*kept, *(self._part_seqs[name] for name in self.parts_used_by(kept.values()))]):
            yield kept.get(seq) or self._log.event(seq)

    @cached_property
    def _known_delta_channels(self) -> dict[str, set[str]]:
        by_graph: dict[str, set[str]] = defaultdict(set)
        for events in self._by_key.values():
            for saved in (event for event in events if event.type == CHECKPOINT):
                by_graph[saved.data["checkpoint_ns"]].update(declared_delta_channels(saved, self.load) or ())
        return by_graph

    @cached_property
    def _state_channels(self) -> dict[str, set[str]]:
        """The channels of each graph that have a value or a write anywhere, except LangGraph's own."""
        by_graph: dict[str, set[str]] = defaultdict(set)
        for events in self._by_key.values():
            written = [channel for each in events if each.type == WRITES for _, channel, _ in each.data["writes"]]
            for saved in (event for event in events if event.type == CHECKPOINT):
                by_graph[saved.data["checkpoint_ns"]].update(filter(is_state, [*written, *saved.data["values"]]))
        return by_graph

    def _part(self, name: str) -> Rope | None:
        event = self._log.event(self._part_seqs[name]) if name in self._part_seqs else None
        return None if event is None or event.is_placeholder else event.data


def declared_delta_channels(saved: Event, load: Callable[[Value], Any]) -> list[str] | None:
    """Return the delta channels that one checkpoint names, or None if its metadata cannot be decoded."""
    if DELTA_CHANNELS in saved.data:
        return list(saved.data[DELTA_CHANNELS])
    if type(metadata := load(saved.data["metadata"])) is not dict:
        return None
    return list(map(str, counters)) if type(counters := metadata.get(DELTA_COUNTERS)) is dict else []


def has_thread(txn: ReadTxn, namespace: str) -> bool:
    """Return whether a saver has written to a namespace. If it has no key like a checkpoint's, that takes one seek."""
    keys = txn.keys(namespace, ROOT_GRAPH)
    if "/threads/" in namespace:
        return any(key.event(seq).type in TYPES for key in keys for seq in key.undated())
    # Elsewhere such keys are mostly a program's own, and may be many. Only an import puts a thread there.
    firsts = [key.event(key.first_seq()) for key in islice(keys, _MAX_FOREIGN_KEYS)]
    oldest = islice(txn.view().events_in(namespace, 0, txn.last_seq(), below=False), 1) if firsts else ()
    return any(event.type in TYPES for event in chain(firsts, oldest))


def last_saver_event(key: KeyVersions, until: int = MAX_SEQ) -> Event | None:
    """Return a key's last event that has one of the saver's types."""
    while seq := key.last_undated(until):
        if (event := key.event(seq)).type in TYPES:
            return event
        until = seq - 1
    return None


def deleted_at(txn: ReadTxn, namespace: str, until: int = MAX_SEQ) -> int:
    """Return the seq at which a whole thread was last deleted, or 0."""
    deletion = last_saver_event(txn.key(namespace, THREAD_KEY), until)
    return deletion.seq if deletion else 0


def counted_writes(checkpoint: StoredCheckpoint) -> list[tuple[Event, str, Value]]:
    """Return the event, channel and value of each write in effect, in the order in which LangGraph applies them."""
    found: dict[tuple[str, str, int], tuple[Event, str, Value]] = {}
    for event in checkpoint.written:
        for index, channel, value in event.data["writes"]:
            order = event.data["task_path"], event.data["task_id"], index
            if index < 0 or order not in found:
                found[order] = event, channel, value
    return [found[order] for order in sorted(found)]


def is_thread_event(event: Event) -> bool:
    """Return whether the saver wrote this event. A user's own event may have the same type."""
    if event.type not in TYPES or not has_known_version(event) or event.key is None:
        return False
    try:
        msgspec.convert(event.data, _SHAPES[event.type])
    except msgspec.ValidationError:
        return False
    return all({bytes, str}.issuperset(map(type, rope)) for rope in ropes_in(event.type, event.data))


def has_known_version(event: Event) -> bool:
    if (event.type, event.version) == (CHECKPOINT, WHOLE_VERSION):
        return type(event.data) is dict and IMPORTED in event.data
    return event.version == 1


def is_signal(channel: str) -> bool:
    """Return whether LangGraph uses the channel for control flow. Such a channel is not part of the state."""
    return channel.startswith(_SIGNALS)


def graph_prefix(checkpoint_ns: str) -> str:
    """Return a graph's key prefix. A subgraph's name is hashed, as the index sorts only a key's first 64 bytes."""
    return f"{SUBGRAPHS}{blake3(checkpoint_ns.encode()).hexdigest(8)}/" if checkpoint_ns else ROOT_GRAPH


def key_of(checkpoint_ns: str, checkpoint_id: str) -> str:
    return f"{graph_prefix(checkpoint_ns)}{checkpoint_id}"


def part_name(event: Event) -> str:
    return str(event.key).removeprefix(PARTS)


def ropes_in(event_type: str, data: Any) -> Iterator[Rope]:
    """Yield the ropes in the data of an event."""
    if event_type == CHECKPOINT:
        yield from (rope for _, rope in (data["checkpoint"], data["metadata"], *data["values"].values()))
    elif event_type == WRITES:
        yield from (rope for _, _, (_, rope) in data["writes"])
    elif event_type == PART:
        yield data


def join(rope: Rope, part: Callable[[str], Rope]) -> bytes:
    """Return the bytes of a rope. `part` looks up a part by name."""
    return b"".join([item if isinstance(item, bytes) else join(part(item), part) for item in rope])


def reachable_parts(ropes: Iterable[Rope], part: Callable[[str], Rope | None]) -> dict[str, Rope]:
    """Return the parts that the ropes refer to, at any depth. One for which `part` returns None is not followed."""
    found: dict[str, Rope] = {}
    seen: set[str] = set()

    def visit(rope: Rope) -> None:
        for item in rope:
            if isinstance(item, str) and item not in seen and (inner := part(item)) is not None:
                seen.add(item)
                visit(inner)
                found[item] = inner

    for rope in ropes:
        visit(rope)
    return found


def _deletes_all(event: Event) -> bool:
    return event.type == DELETION and event.data is None


def is_state(channel: str) -> bool:
    """Return whether a channel holds a field of the graph's state, or all of a state that has no fields."""
    return channel == _ROOT_CHANNEL or not (is_signal(channel) or (channel.startswith("__") and channel.endswith("__")))


def _narrowed(event: Event, channels: set[str]) -> Event:
    """Return the event with the values of only these channels."""
    if event.type == WRITES:
        kept: dict[str, Any] = {"writes": [write for write in event.data["writes"] if write[1] in channels]}
    elif event.version == WHOLE_VERSION:
        kept = {"metadata": _NULL_VALUE}
    else:
        values = {channel: value for channel, value in event.data["values"].items() if channel in channels}
        kept = {"values": values, "checkpoint": _NULL_VALUE, "metadata": _NULL_VALUE}
    return msgspec.structs.replace(event, data=event.data | kept | {"preview": ""})

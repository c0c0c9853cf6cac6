"""Folds a thread's events into its ledger: which messages each checkpoint holds, and which each task wrote.

A checkpoint's list of messages is taken from its stored value, whatever the reducer did. Two kinds of list are not
stored: a delta channel, and the state after the writes of an unfinished step. Those are merged as `add_messages` does.

LangGraph saves checkpoints and writes concurrently, so they may come in any order.
"""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

import msgspec

from eventstore.format.events import Event
from eventstore.projections.threads.payloads import Item, Items, Payloads
from eventstore.projections.threads.saver_events import (
    CHECKPOINT,
    DELETION,
    ROOT_GRAPH,
    THREAD_KEY,
    WRITES,
    Value,
    declared_delta_channels,
    graph_prefix,
    is_state,
    key_of,
)
from eventstore.projections.threads.shapes import MESSAGES
from eventstore.projections.threads.values import Undecoded, is_encrypted
from eventstore.projections.threads.versions import MessageList, Versions
from eventstore.util.spans import Span, seqs_in, spans_of

ROOT = ""  # the `checkpoint_ns` of the root graph

_NONE = -1  # in the place of a stored list: the value is not a list of messages, or the list has no base
_UNREADABLE = Items([Item(b"", 0)])
_ENTRYPOINT_STATE = "__previous__"
_MAX_MEMOS = 16


class _StoredList(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """A list of messages, as all those of another list, and then some more."""

    base: int
    added: list[Span]
    top: int


class _Write(msgspec.Struct, array_like=True, gc=False):
    """One write of messages. LangGraph applies a step's writes in their `order`."""

    order: tuple[str, str, int]
    seq: int
    run: str | None
    channel: str
    stored: int
    removed: list[int]
    overwrites: bool
    is_list: bool
    deleted_at: int = 0


class Checkpoint(msgspec.Struct, array_like=True, gc=False):
    """`seq` is 0 while only its writes or its children have been seen. `lists` has a stored list by channel."""

    seq: int = 0
    graph: str = ROOT
    parent: str | None = None
    lists: dict[str, int] = {}
    writes: list[_Write] = []
    deleted_at: int = 0
    has_child: bool = False


class _State(msgspec.Struct, array_like=True):
    versions: Versions = msgspec.field(default_factory=Versions)
    lists: list[_StoredList] = []
    checkpoints: dict[str, Checkpoint] = {}  # by key
    latest: dict[str, str] = {}  # by graph, the key of its latest checkpoint that is not deleted
    subgraphs: list[str] = []  # those that have run since the root's latest checkpoint, or keep their state
    channels: list[str] = []
    deltas: dict[str, list[str]] = {}  # by graph, its delta channels


class Ledger:
    """The state of the fold. Reading it changes nothing that `dump` returns."""

    def __init__(self, saved: bytes | None = None) -> None:
        self._state = _State() if saved is None else msgspec.msgpack.decode(saved, type=_State)
        self._versions = self._state.versions
        self.messages = self._versions.messages
        self._lists: dict[int, MessageList] = {}
        self._rebuilt: dict[tuple[str, str], MessageList] = {}  # delta channels, by checkpoint and name

    @property
    def channels(self) -> list[str]:
        """The root graph's channels that have held messages, in the order in which they began to."""
        return self._state.channels

    @property
    def checkpoints(self) -> dict[str, Checkpoint]:
        """All checkpoints since the thread was last deleted, by key. Do not change them."""
        return self._state.checkpoints

    @property
    def latest(self) -> dict[str, str]:
        """By graph, the key of its latest checkpoint that is not deleted."""
        return self._state.latest

    def dump(self) -> bytes:
        return msgspec.msgpack.encode(self._state)

    def apply(self, payloads: Payloads, event: Event) -> None:
        """Fold the next event for which `is_thread_event` is true."""
        if event.type == CHECKPOINT:
            self._save(payloads, payloads.remember(event))
        elif event.type == WRITES:
            self._write(payloads, event)
        elif event.type == DELETION and event.key == THREAD_KEY:
            self._state = _State(self._versions, self._state.lists)
            self._versions.forget_after(0)
            self._rebuilt.clear()
        elif event.type == DELETION and event.key in self._state.checkpoints:
            self._delete(event, self._state.checkpoints[event.key])

    def current(self) -> Iterator[tuple[str, str, list[int]]]:
        """Yield the graph, name and messages of each channel as it is now, the root's first. Do not change them."""
        state = self._state
        for graph in (ROOT, *state.subgraphs) if ROOT in state.latest else ():
            checkpoint = state.checkpoints[key := state.latest[graph]]
            pending = _pending(checkpoint)
            written = (each.channel for each in pending if each.is_list or each.channel == MESSAGES)
            for channel in sorted({*checkpoint.lists, *state.deltas.get(graph, ()), *written}):
                if checkpoint.lists.get(channel) != _NONE:
                    yield graph, channel, self._after(pending, self._at(key, channel), channel, graph).numbers

    def held(self, key: str, channel: str, *, with_pending: bool = False) -> list[int]:
        """Return a channel's messages at a checkpoint, or after the writes to it. Do not change them."""
        checkpoint, found = self._state.checkpoints[key], self._at(key, channel)
        if with_pending and checkpoint.lists.get(channel) != _NONE:
            found = self._after(_pending(checkpoint), found, channel, checkpoint.graph)
        return found.numbers

    def last_held(self, key: str, channel: str) -> int | None:
        """Return the last of `held`, without building a stored list."""
        if (stored := self._state.checkpoints[key].lists.get(channel)) is None:
            return next(reversed(self.held(key, channel)), None)
        while stored != _NONE and not self._state.lists[stored].added:
            stored = self._state.lists[stored].base
        return None if stored == _NONE else self._state.lists[stored].added[-1][1]

    def appended(self, parent: str, key: str, channel: str) -> list[int] | None:
        """Return the messages that a checkpoint has after all of its parent's, or None if it differs in another way."""
        before, after = (self._state.checkpoints[each].lists.get(channel) for each in (parent, key))
        if before is not None and after is not None:
            if before == after:
                return []
            if _NONE not in (before, after) and self._state.lists[after].base == before:
                return self.stored_in(after)
        old, new = self.held(parent, channel), self.held(key, channel)
        return new[len(old) :] if new[: len(old)] == old else None

    def stored_in(self, stored: int) -> list[int]:
        """Return the messages that a checkpoint's or a write's stored list has beyond those of its base."""
        return [] if stored == _NONE else list(seqs_in(self._state.lists[stored].added))

    def is_delta(self, graph: str, channel: str) -> bool:
        return channel in self._state.deltas.get(graph, ())

    def _save(self, payloads: Payloads, event: Event) -> None:
        state, key, graph = self._state, str(event.key), event.data["checkpoint_ns"]
        parent_key = key_of(graph, event.data["parent"]) if event.data["parent"] else None
        if parent_key:
            state.checkpoints.setdefault(parent_key, Checkpoint()).has_child = True
        if declared := declared_delta_channels(event, payloads.load):
            state.deltas[graph] = sorted({*state.deltas.get(graph, ()), *declared})
        saved, child = state.checkpoints.setdefault(key, Checkpoint()), Checkpoint(event.seq, graph, parent_key)
        values = {name: value for name, value in event.data["values"].items() if _may_hold_messages(name, value)}
        saved.lists = {name: self._read_value(payloads, event, child, name, value) for name, value in values.items()}
        if saved.has_child or saved.seq:
            self._rebuilt.clear()
        saved.seq, saved.graph, saved.parent = event.seq, graph, parent_key
        state.latest[graph] = max(key, state.latest.get(graph, key))
        self._find_subgraphs([*state.subgraphs, graph])
        if graph == ROOT:
            others = sorted({*saved.lists, *state.deltas.get(graph, ())} - {*state.channels})
            state.channels += [channel for channel in others if self._at(key, channel).numbers]

    def _read_value(self, payloads: Payloads, event: Event, child: Checkpoint, channel: str, value: Value) -> int:
        """Store the list of messages in a checkpoint's value, and return its number."""
        versions, (base, old) = self._versions, self._base(payloads, child.parent, child.graph, channel)
        if old == value:
            return base
        parent = self._state.checkpoints.get(child.parent or "") or Checkpoint()
        writes = (each for each in parent.writes if each.channel == channel)
        likeliest = sorted(writes, key=lambda each: (each.run != event.run, bool(each.deleted_at), each.order))
        written = (number for each in likeliest for number in seqs_in(self._state.lists[each.stored].added))
        candidates = chain(written, self._in_subgraphs(child.graph))
        if old and (items := payloads.appended(old, value)) is not None:
            if base == _NONE:
                return _NONE
            return self._store(base, versions.identify(event.seq, channel, items, self._list(base), candidates))
        if (found := self._items(payloads, channel, value)) is None or not (found.is_list or channel == MESSAGES):
            return _NONE
        before = self._at(child.parent, channel) if parent.seq and child.parent else self._list(base)
        expected = self._after(_used_by(child, parent), before, channel, child.graph)
        kept = versions.overlap(expected.numbers, list(map(versions.see, found.items)))
        rest = found.items[len(kept) :]
        if len(kept) < len(rest):  # Otherwise the list was trimmed at its start, and what it lost does not come back.
            candidates = chain(before.numbers, candidates)
        return self._store(
            _NONE, kept + versions.identify(event.seq, channel, rest, versions.list_of(kept), candidates)
        )

    def _write(self, payloads: Payloads, event: Event) -> None:
        state, versions, key = self._state, self._versions, str(event.key)
        checkpoint = state.checkpoints.setdefault(key, Checkpoint())
        graph = checkpoint.graph if checkpoint.seq or key.startswith(ROOT_GRAPH) else key  # Its name is yet to come.
        for slot, (index, channel, value) in enumerate(event.data["writes"]):
            if not _may_hold_messages(channel, value):
                continue
            is_delta = channel in state.deltas.get(graph, ())
            base, old = (_NONE, None) if is_delta else self._base(payloads, key, graph, channel)
            rest = payloads.appended(old, value) if old else None  # A subgraph returns all the messages that it got.
            found = self._items(payloads, channel, value) if rest is None else Items(rest) if base != _NONE else None
            if found is None or (found is _UNREADABLE and not is_delta):
                continue
            items, removed, clears = versions.without_removals(found.items)
            kept = versions.overlap(self._list(base).numbers, [*map(versions.see, items[:-1])]) if rest is None else []
            added = versions.identify(event.seq, slot, items[len(kept) :], MessageList([]), self._in_subgraphs(graph))
            stored = self._store(_NONE if rest is None or clears else base, kept + added)
            order = event.data["task_path"], event.data["task_id"], index
            how = removed, found.overwrites or clears, found.is_list
            checkpoint.writes.append(_Write(order, event.seq, event.run, channel, stored, *how))
            if checkpoint.has_child:
                self._rebuilt.clear()

    def _delete(self, event: Event, checkpoint: Checkpoint) -> None:
        state, graph = self._state, checkpoint.graph
        if event.data is not None:
            for write in checkpoint.writes:
                write.deleted_at = write.deleted_at or (event.seq if write.run in event.data["runs"] else 0)
            return
        checkpoint.deleted_at = event.seq
        if state.latest.get(graph) != event.key:
            return
        del state.latest[graph]
        left = (key for key, each in state.checkpoints.items() if each.graph == graph and each.seq > each.deleted_at)
        if latest := max(left, default=None):
            state.latest[graph] = latest
        self._find_subgraphs(state.latest)
        if graph == ROOT:
            self._versions.forget_after(state.checkpoints[latest].seq if latest else 0)

    def _find_subgraphs(self, graphs: Iterable[str]) -> None:
        """Keep those that belong to the present state. A subgraph's name has no task if it keeps its state."""
        latest = self._state.latest
        since = latest.get(ROOT, "").removeprefix(ROOT_GRAPH)
        self._state.subgraphs = [
            graph
            for graph in dict.fromkeys(graphs)
            if graph and (":" not in graph or latest[graph].removeprefix(graph_prefix(graph)) >= since)
        ]

    def _base(self, payloads: Payloads, key: str | None, graph: str, channel: str) -> tuple[int, Value | None]:
        """Return the stored list and the value that a channel's next value is most likely to extend."""
        state = self._state
        nearest_first = (state.checkpoints.get(near or "") for near in (key, *map(state.latest.get, (graph, ROOT))))
        near = next((each for each in nearest_first if each and channel in each.lists), None)
        if near is None or (saved := payloads.event(near.seq)).is_placeholder:
            return _NONE, None
        return near.lists[channel], saved.data["values"][channel]

    def _items(self, payloads: Payloads, channel: str, value: Value) -> Items | None:
        """Return a value's items, or None if they are not messages."""
        found = payloads.items(value)
        if isinstance(found, Undecoded):
            return _UNREADABLE if channel == MESSAGES or channel in self.channels else None
        is_chat = self._versions.see(found.items[0]).is_message if found.items else found.is_list
        return found if is_chat or channel == MESSAGES else None

    def _in_subgraphs(self, outer: str) -> Iterator[int]:
        """Yield the messages without an id that a graph's running subgraphs have added, which it may now be given."""
        inner = {graph for graph in self._state.subgraphs if graph != outer and graph.startswith(outer)}
        lists = {(graph, channel): numbers for graph, channel, numbers in self.current()} if inner else {}
        for (graph, channel), numbers in lists.items():
            own = without_common_start(numbers, lists.get((outer, channel), [])) if graph in inner else ()
            yield from (number for number in own if not self.messages[number].id)

    def _store(self, base: int, added: list[int]) -> int:
        top = max(self._versions.list_of(added).top, self._list(base).top)
        self._state.lists.append(_StoredList(base, spans_of(added), top))
        return len(self._state.lists) - 1

    def _list(self, stored: int) -> MessageList:
        """Return a stored list's messages, starting from the nearest of its bases that was read lately."""
        if stored == _NONE:
            return MessageList([])
        if stored not in self._lists:
            lists, newest_first, base = self._state.lists, [], stored
            while base != _NONE and base not in self._lists:
                newest_first.append(lists[base].added)
                base = lists[base].base
            numbers = [*self._list(base).numbers, *seqs_in(chain.from_iterable(reversed(newest_first)))]
            _memoise(self._lists, stored, MessageList(numbers, lists[stored].top))
        return self._lists[stored]

    def _at(self, key: str, channel: str) -> MessageList:
        """Return a channel's messages at a checkpoint. A delta channel is rebuilt from its ancestors."""
        checkpoints, steps, name = self._state.checkpoints, dict[str, list[_Write]](), key
        child = checkpoints[key]
        if channel in child.lists or channel not in self._state.deltas.get(child.graph, ()):
            return self._list(child.lists.get(channel, _NONE))
        while channel not in child.lists and (name, channel) not in self._rebuilt:
            if not child.parent or child.parent in steps or not (parent := checkpoints[child.parent]).seq:
                break
            steps[child.parent] = _used_by(child, parent)
            name, child = child.parent, parent
        found = self._rebuilt.get((name, channel)) or self._list(child.lists.get(channel, _NONE))
        for writes in reversed(steps.values()):
            found = self._after(writes, found, channel, child.graph)
        _memoise(self._rebuilt, (key, channel), found)
        return found

    def _after(self, writes: list[_Write], found: MessageList, channel: str, graph: str) -> MessageList:
        """Return a channel's messages after a step's writes. Of a task's writes at one index, the first counts."""
        counted = {write.order: write for write in reversed(writes) if write.channel == channel}
        for _, write in sorted(counted.items()):
            new = self._list(write.stored)
            is_extension = new.numbers[: len(found.numbers)] == found.numbers
            if not (write.overwrites or is_extension or channel in self._state.deltas.get(graph, ())):
                copied = self._versions.overlap(found.numbers, [self.messages[each] for each in new.numbers[:-1]])
                new = MessageList(new.numbers[len(copied) :], new.top)
            found = new if write.overwrites else self._versions.merged(found, new, write.removed)
        return found


def without_common_start(numbers: list[int], other: list[int]) -> list[int]:
    """Return a list without the start that it shares with another, if one begins with the whole other."""
    size = min(len(numbers), len(other))
    return numbers[size:] if numbers[:size] == other[:size] else numbers


def _pending(checkpoint: Checkpoint) -> list[_Write]:
    """Return the writes to a checkpoint that are not deleted."""
    return [each for each in checkpoint.writes if each.seq > checkpoint.deleted_at and not each.deleted_at]


def _used_by(child: Checkpoint, parent: Checkpoint) -> list[_Write]:
    """Return the writes that a child was built on: all but those deleted before it."""
    return [write for write in parent.writes if not 0 < write.deleted_at < child.seq]


def _may_hold_messages(channel: str, value: Value) -> bool:
    return (is_state(channel) or channel == _ENTRYPOINT_STATE) and not is_encrypted(value[0])


def _memoise(memos: dict[Any, MessageList], name: object, value: MessageList) -> None:
    if len(memos) >= _MAX_MEMOS:
        del memos[next(iter(memos))]
    memos[name] = value

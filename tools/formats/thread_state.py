"""The present state of a LangGraph thread, decoded for an export."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from eventstore.format.events import Event
from eventstore.projections.entries.reader import EntryReader
from eventstore.projections.entries.schema import Entry
from eventstore.projections.threads.saver_events import (
    INPUT,
    StoredCheckpoint,
    StoredThread,
    Value,
    counted_writes,
    is_signal,
)
from eventstore.projections.threads.values import Undecoded, with_text_keys


class GraphState(NamedTuple):
    """One graph at its latest checkpoint.

    `messages` has the channels of messages, and `values` the others. `pending` has the event, channel and value of each
    write of an unfinished step, except those that are among the `messages`.
    """

    checkpoint: StoredCheckpoint
    messages: dict[str, list[Entry]]
    values: dict[str, Any]
    pending: list[tuple[Event, str, Any]]


def graph_states(thread: StoredThread, reader: EntryReader) -> Iterator[GraphState]:
    """Yield the state of the root graph, and of each subgraph that has run since or holds messages of its own."""
    of_thread = reader.thread()
    channels = list(of_thread.channels()) if of_thread else []
    latest = {each.checkpoint_ns: each for _, each in sorted(thread.checkpoints.items())}
    since = latest[""].id if "" in latest else ""
    for graph, checkpoint in sorted(latest.items()):
        messages = {channel: entries for name, channel, entries in channels if name == graph}
        if checkpoint.id >= since or messages:
            yield _state(thread, checkpoint, messages)


def is_content(channel: str) -> bool:
    return channel == INPUT or not is_signal(channel)


def _state(thread: StoredThread, checkpoint: StoredCheckpoint, messages: dict[str, list[Entry]]) -> GraphState:
    values = {name: thread.load(value) for name, value in checkpoint.values.items() if is_content(name)}
    for channel in sorted(thread.delta_channels(checkpoint) - messages.keys()):
        values[channel] = _rebuilt(thread, checkpoint, channel)
    # A value that is no list has more than the messages that were found in it, or could not be read.
    others = {name: value for name, value in values.items() if name not in messages or type(value) is not list}
    pending = [
        (event, channel, with_text_keys(thread.load(value)))
        for event, channel, value in counted_writes(checkpoint)
        if is_content(channel) and channel not in messages
    ]
    lists = {name: entries for name, entries in messages.items() if name not in others}
    return GraphState(checkpoint, lists, with_text_keys(others), pending)


def _rebuilt(thread: StoredThread, checkpoint: StoredCheckpoint, channel: str) -> Any:
    """Return the items of a delta channel's last full value and of the later writes, since its reducer is unknown."""
    updates: list[Value] = []
    seen = {checkpoint.key}
    while channel not in checkpoint.values and (parent := thread.parent(checkpoint)) and parent.key not in seen:
        seen.add((checkpoint := parent).key)
        updates += [value for _, name, value in reversed(counted_writes(parent)) if name == channel]
    updates += [checkpoint.values[channel]] if channel in checkpoint.values else []
    items: list[Any] = []
    for update in map(thread.load, reversed(updates)):
        if isinstance(update, Undecoded):
            return update
        items += update if type(update) is list else [update]
    return items

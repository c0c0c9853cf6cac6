"""Turning a LangGraph thread into the rows of a readable export."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from eventstore.format.events import Event
from eventstore.projections.entries.reader import EntryReader
from eventstore.projections.threads.saver_events import (
    CHECKPOINT,
    DELETION,
    INPUT,
    READS,
    WRITES,
    StoredCheckpoint,
    StoredThread,
    Value,
)
from eventstore.projections.threads.shapes import MESSAGES, REMOVE_ALL, Chat, Removal, messages_in
from eventstore.projections.threads.values import Undecoded, with_text_keys
from eventstore.tools.formats.readable.rows import Row
from eventstore.tools.formats.readable.text import message_text, speaker_of, value_text
from eventstore.tools.formats.thread_state import GraphState, graph_states, is_content
from eventstore.tools.present.thread_steps import CHANNEL_NAMES, deleted_by


def thread_rows(thread: StoredThread, reader: EntryReader, history: bool, lost: Counter[str]) -> Iterator[Row]:
    """Yield a thread's current state and, with `history`, every step that led to it."""
    builder = _ThreadRows(thread, reader.namespace, lost)
    states = list(graph_states(thread, reader))
    for state in states:
        yield from builder.state(state)
    if history:
        yield from builder.steps()
    else:
        lost["deleted checkpoints"] += thread.count_deleted()
        lost["earlier checkpoints"] += len(thread.checkpoints) - len(states)
    lost.update(builder.undecoded)


class _ThreadRows:
    """Builds the rows of one thread. `undecoded` collects the reasons why some values could not be read."""

    def __init__(self, thread: StoredThread, namespace: str, lost: Counter[str]) -> None:
        self._thread, self._namespace, self._lost = thread, namespace, lost
        self.undecoded: set[str] = set()

    def state(self, state: GraphState) -> Iterator[Row]:
        """Yield a graph's values and its unfinished step. A message has the time of the step that wrote it."""
        graph, saved = state.checkpoint.checkpoint_ns, state.checkpoint.saved
        section = f"Thread, subgraph {graph}" if graph else "Thread"
        stored_only = {event.seq for event in self._thread.events if event.type == CHECKPOINT}
        for channel, entries in state.messages.items():
            for entry in entries:
                row = self._message(section, channel, Chat(entry.message or {}, (entry.origin or {})["fields"]), saved)
                row.time, row.actor, row.run = entry.time, None, None
                row.details += ["sent by this time"] if entry.seq in stored_only else []
                yield row
        for channel, value in state.values.items():
            yield from self._rows(section, channel, value, saved)
        for event, channel, value in state.pending:
            for row in self._rows(section, channel, value, event):
                row.details.append("in an unfinished step")
                yield row

    def steps(self) -> Iterator[Row]:
        """Yield what each step wrote, and each deletion. A checkpoint adds only the values that no write explains."""
        events = [event for event in self._thread.events if event.type != READS]
        saved = {event.key: event for event in events if event.type == CHECKPOINT}
        written = {(each.key, write[1]) for each in events if each.type == WRITES for write in each.data["writes"]}
        answered = {key for key, _ in written}
        seen: set[tuple[str, str]] = set()  # A checkpoint repeats the messages of all before it.
        for event in events:
            if event.type == DELETION:
                rows = [self._deletion(event)]
            elif event.type == WRITES:
                rows = self._step_rows(event, [(channel, value) for _, channel, value in event.data["writes"]])
            else:
                changed = self._unexplained(StoredCheckpoint(event, []), saved, written)
                if event.key in answered:  # The first step writes the input to the state.
                    changed = [(channel, value) for channel, value in changed if channel != INPUT]
                rows = [row for row in self._step_rows(event, changed) if (row.name, row.text) not in seen]
            for row in rows:
                seen.add((row.name, row.text))
                row.seq = event.seq
                yield row

    def _step_rows(self, event: Event, values: list[tuple[str, Value]]) -> list[Row]:
        loaded = (
            (channel, with_text_keys(self._thread.load(value))) for channel, value in values if is_content(channel)
        )
        return [row for channel, value in loaded for row in self._rows("Thread history", channel, value, event)]

    def _unexplained(
        self, checkpoint: StoredCheckpoint, saved: dict[str | None, Event], written: set[tuple[str | None, str]]
    ) -> list[tuple[str, Value]]:
        """Return the values that changed without a stored write, as when a graph saves only at its exit."""
        parent = saved.get(checkpoint.parent_key)
        before = parent.data["values"] if parent else {}
        is_next_step = parent is not None and self._step_of(parent) + 1 == self._step_of(checkpoint.saved)
        return [
            (channel, value)
            for channel, value in checkpoint.values.items()
            if value != before.get(channel) and not (is_next_step and (checkpoint.parent_key, channel) in written)
        ]

    def _step_of(self, saved: Event) -> int:
        metadata = self._thread.load(saved.data["metadata"])
        step = metadata.get("step") if type(metadata) is dict else None
        return step if type(step) is int else 0

    def _deletion(self, event: Event) -> Row:
        row = self._row("Thread history", deleted_by(event), "", event)
        row.details.append("deleted")
        return row

    def _rows(self, section: str, channel: str, value: Any, event: Event) -> Iterator[Row]:
        if channel == INPUT and type(value) is dict and not messages_in(channel, value):
            for name, item in value.items():
                yield from self._rows(section, str(name), item, event)
            return
        if isinstance(value, Undecoded):
            self.undecoded.add(value.why)
        messages = messages_in(channel, value)
        yield from (self._message(section, channel, each, event) for each in messages)
        if not messages:
            yield self._row(section, CHANNEL_NAMES.get(channel, channel), value_text(value, self._lost), event)

    def _message(self, section: str, channel: str, found: Chat | Removal, event: Event) -> Row:
        if isinstance(found, Removal):
            row = self._row(section, "all messages" if found.id == REMOVE_ALL else "a message", "", event)
            row.details.append("removed")
        else:
            row = self._row(
                section, speaker_of(found.message), message_text(found.message | found.extra, self._lost), event
            )
            row.details += [] if channel == MESSAGES else [f"in {channel}"]
        return row

    def _row(self, section: str, name: str, text: str, event: Event) -> Row:
        row = Row(namespace=self._namespace, section=section, name=name, text=text, time=event.time)
        row.actor, row.run = event.actor, event.run
        return row

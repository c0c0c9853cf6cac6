"""The events of a thread, and what those of one checkpoint add up to. docs/langgraph.md lists their fields.

A checkpoint, its writes and its deletion share a key. Keys sort by checkpoint id within each graph, so the key index
finds the latest checkpoint with one seek.
"""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from blake3 import blake3
from langgraph.checkpoint.base import writes_sort_key

from eventstore.events import Event
from eventstore.tools.adapters.langgraph.ropes import Rope

CHECKPOINT, WRITES, PART, DELETION = "langgraph.checkpoint", "langgraph.writes", "langgraph.part", "langgraph.deletion"
TYPES = frozenset({CHECKPOINT, WRITES, PART, DELETION})
ROOT_GRAPH, SUBGRAPHS, PARTS, THREAD_KEY = "checkpoint/", "subgraph/", "part/", "langgraph.thread"
SUBGRAPH_PREFIX = re.compile(SUBGRAPHS.encode() + b"[0-9a-f]{16}/")

Value = list[Any]  # the serializer's name for its format, and a rope


class Write(NamedTuple):
    task_id: str
    channel: str
    value: Value


class Record(NamedTuple):
    """The event that saved a checkpoint, and those of its writes."""

    saved: Event
    written: list[Event]

    @classmethod
    def standing(cls, events: list[Event]) -> "Record | None":
        """Fold a key's events. Writes can come before their checkpoint, since LangGraph saves both at once."""
        ends = [place for place, event in enumerate(events, 1) if _deletes_all(event)]
        return cls._fold(events[max(ends, default=0) :])

    @classmethod
    def as_parent(cls, events: list[Event], child: "Record") -> "Record | None":
        """Fold a key's events into what a child was built on, which no later deletion can take from it."""
        return cls._fold(
            [each for each in events if each.type != DELETION or (each.data and each.seq < child.saved.seq)]
        )

    @classmethod
    def _fold(cls, events: list[Event]) -> "Record | None":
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

    def writes(self) -> list[Write]:
        """A task's first write at an index stands, but for the negative ones of errors, interrupts and the like."""
        found: dict[tuple[str, int], tuple[str, Write]] = {}
        for event in self.written:
            task_id = event.data["task_id"]
            for index, channel, value in event.data["writes"]:
                if index < 0 or (task_id, index) not in found:
                    found[task_id, index] = event.data["task_path"], Write(task_id, channel, value)
        return [found[place][1] for place in sorted(found, key=lambda place: writes_sort_key(found[place][0], *place))]


def graph_prefix(checkpoint_ns: str) -> str:
    """A subgraph's name can be long, and the index sorts only the first 64 bytes of a key."""
    return f"{SUBGRAPHS}{blake3(checkpoint_ns.encode()).hexdigest(8)}/" if checkpoint_ns else ROOT_GRAPH


def key_of(checkpoint_ns: str, checkpoint_id: str) -> str:
    return f"{graph_prefix(checkpoint_ns)}{checkpoint_id}"


def ropes_in(event_type: str, data: Any) -> Iterator[Rope]:
    if event_type == CHECKPOINT:
        yield from (rope for _, rope in (data["checkpoint"], data["metadata"], *data["values"].values()))
    elif event_type == WRITES:
        yield from (rope for _, _, (_, rope) in data["writes"])


def _deletes_all(event: Event) -> bool:
    return event.type == DELETION and event.data is None

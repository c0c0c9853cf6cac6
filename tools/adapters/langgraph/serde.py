"""Converts LangGraph's objects to event data and back. Only the saver's serializer creates objects from bytes."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from langchain_core.messages import BaseMessage
from langgraph.checkpoint.base import WRITES_IDX_MAP, ChannelVersions, Checkpoint, CheckpointMetadata, writes_sort_key
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer

from eventstore.projections.threads.saver_events import DELTA_CHANNELS, DELTA_COUNTERS, StoredCheckpoint, Value
from eventstore.tools.adapters.langgraph.chunking import Chunker
from eventstore.tools.adapters.langgraph.messages import PLAIN_FORMAT, with_reuse
from eventstore.tools.adapters.langgraph.threads import LogThread

_PREVIEW_CHARACTERS = 60
_MAX_INLINE_WRITES = 100  # Each can take a few kB, so a fan-out with thousands would not fit into one event.

_plain_str = str.__str__  # Names may be enum members, and event data cannot hold a subclass of str.


class TaskWrite(NamedTuple):
    """One value that a task wrote to a channel, still serialized."""

    task_id: str
    channel: str
    value: Value


class EventEncoder:
    """Builds the data of one event, and collects the parts that it refers to.

    The `preview` field comes first, so that `eventstore log` shows it.
    """

    def __init__(self, serde: SerializerProtocol, thread: LogThread) -> None:
        self._serde = with_reuse(serde, thread.cache)
        self.parts = Chunker(thread.cache)
        self.is_opaque = isinstance(serde, EncryptedSerializer)

    def checkpoint(
        self,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
        unchanged: Mapping[str, Value],
    ) -> dict[str, Any]:
        """Return the data of a checkpoint event. `unchanged` has the stored values to reuse from the parent."""
        values = {}
        for channel, value in checkpoint["channel_values"].items():
            kind, rope = unchanged.get(channel) or self._encode(value)
            values[_plain_str(channel)] = [kind, self.parts.by_reference(rope)]
        rest = {field: value for field, value in checkpoint.items() if field != "channel_values"}
        changed = ", ".join(channel for channel in values if channel in new_versions)
        data: dict[str, Any] = {
            "preview": f"step {metadata.get('step')} ({metadata.get('source')}): {changed}".removesuffix(": "),
            "values": values,
            "checkpoint": self._encode(rest),
            "metadata": self._encode(metadata),
        }
        if data["metadata"][0] != PLAIN_FORMAT:  # Retention and export need these names, and have no serializer.
            data[DELTA_CHANNELS] = sorted(map(_plain_str, metadata.get(DELTA_COUNTERS) or ()))
        return data

    def writes(self, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str) -> dict[str, Any]:
        """Return the data of the event for one task's writes."""
        encoded, previews = [], []
        for index, (channel, value) in enumerate(writes):
            kind, data = self._serde.dumps_typed(value)
            rope = self.parts.to_rope(bytes(data), opaque=self.is_opaque)
            if index >= _MAX_INLINE_WRITES:
                rope = self.parts.by_reference(rope)
            encoded.append([WRITES_IDX_MAP.get(channel, index), _plain_str(channel), [kind, rope]])
            text = _preview_text(value)[:_PREVIEW_CHARACTERS].encode(errors="ignore")
            # The preview must not reveal what the serializer hides, for example by encryption. Any ciphertext contains
            # some short texts by chance, so the format is checked too.
            is_shown = text and kind == PLAIN_FORMAT and text in data
            previews.append(f"{_plain_str(channel)}: {text.decode()}" if is_shown else channel)
        return {
            "preview": ", ".join(previews)[: 2 * _PREVIEW_CHARACTERS],
            "task_path": _plain_str(task_path),
            "task_id": str(task_id),
            "writes": encoded,
        }

    def _encode(self, value: object) -> Value:
        kind, data = self._serde.dumps_typed(value)
        return [kind, self.parts.to_rope(bytes(data), opaque=self.is_opaque)]


def load_values(
    serde: SerializerProtocol, thread: LogThread, stored: StoredCheckpoint, values: Sequence[Value]
) -> list[Any] | None:
    """Deserialize some values of a checkpoint, or return None if it was erased after it was found."""
    if stored.is_whole and (loaded := thread.load(stored, values)):  # Its metadata is not in the serializer's format.
        metadata, pairs = stored.saved.data["metadata"], zip(values, loaded, strict=True)
        return [json.loads(each[1]) if value is metadata else serde.loads_typed(each) for value, each in pairs]
    loaded = thread.load(stored, values)
    return None if loaded is None else list(map(with_reuse(serde, thread.cache).loads_typed, loaded))


def writes_of(stored: StoredCheckpoint) -> list[TaskWrite]:
    """Return a checkpoint's writes in LangGraph's order.

    A task's first write at an index wins. At a negative index, as used for errors and interrupts, the last wins.
    """
    found: dict[tuple[str, int], tuple[str, TaskWrite]] = {}
    for event in stored.written:
        task_id = event.data["task_id"]
        for index, channel, value in event.data["writes"]:
            if index < 0 or (task_id, index) not in found:
                found[task_id, index] = event.data["task_path"], TaskWrite(task_id, channel, value)
    return [
        found[write_id][1]
        for write_id in sorted(found, key=lambda write_id: writes_sort_key(found[write_id][0], *write_id))
    ]


def versions_of(serde: SerializerProtocol, thread: LogThread, stored: StoredCheckpoint) -> ChannelVersions:
    """Return a checkpoint's channel versions, or none if it was erased after it was found."""
    loaded = load_values(serde, thread, stored, [stored.saved.data["checkpoint"]])
    return loaded[0]["channel_versions"] if loaded else {}


def _preview_text(value: object) -> str:
    """Return the text that best describes a write: the value itself, or the content of its last message."""
    for _ in range(4):  # enough for a list of messages with blocks of content
        if isinstance(value, list | tuple):
            value = value[-1] if value else None
        elif isinstance(value, dict):
            value = value.get("content", value.get("text"))
        elif isinstance(value, BaseMessage):
            value = value.content
    return value if isinstance(value, str) else ""

"""LangGraph's objects as the data of events, and back. Only the saver's serializer ever makes an object of bytes."""

from collections.abc import Mapping, Sequence
from typing import Any

from langchain_core.messages import BaseMessage
from langgraph.checkpoint.base import WRITES_IDX_MAP, ChannelVersions, Checkpoint, CheckpointMetadata
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer

from eventstore.tools.adapters.langgraph.records import Record, Value
from eventstore.tools.adapters.langgraph.ropes import Parts
from eventstore.tools.adapters.langgraph.threads import Thread

_PREVIEW_CHARACTERS = 60
_MOST_UNNAMED_WRITES = 100  # Each holds a few kB, and a fan-out's thousands would not fit into one event.

_plain = str.__str__  # Names may be members of an enum, and an event takes no subclass of str.


class Packer:
    """Makes the data of one event, and collects its parts. Fields for people come first, where `log` shows them."""

    def __init__(self, serde: SerializerProtocol) -> None:
        self._serde = serde
        self.parts = Parts()
        self.is_opaque = isinstance(serde, EncryptedSerializer)

    def checkpoint(
        self,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
        kept: Mapping[str, Value],
    ) -> dict[str, Any]:
        """`kept` has the values that are as in the parent."""
        values = {}
        for channel, value in checkpoint["channel_values"].items():
            kind, rope = kept.get(channel) or self._pack(value)
            values[_plain(channel)] = [kind, self.parts.shortened(rope)]
        rest = {field: value for field, value in checkpoint.items() if field != "channel_values"}
        changed = ", ".join(channel for channel in values if channel in new_versions)
        return {
            "preview": f"step {metadata.get('step')} ({metadata.get('source')}): {changed}".removesuffix(": "),
            "values": values,
            "checkpoint": self._pack(rest),
            "metadata": self._pack(metadata),
        }

    def writes(self, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str) -> dict[str, Any]:
        packed, told = [], []
        for index, (channel, value) in enumerate(writes):
            kind, data = self._serde.dumps_typed(value)
            rope = self.parts.rope(bytes(data), opaque=self.is_opaque)
            if index >= _MOST_UNNAMED_WRITES:
                rope = self.parts.shortened(rope)
            packed.append([WRITES_IDX_MAP.get(channel, index), _plain(channel), [kind, rope]])
            text = _text_in(value)[:_PREVIEW_CHARACTERS].encode(errors="ignore")
            # What the serializer hides, by encrypting it or otherwise, must not show here. Any ciphertext holds some
            # short texts by chance, so the format has to be the plain one.
            is_shown = text and kind == "msgpack" and text in data
            told.append(f"{_plain(channel)}: {text.decode()}" if is_shown else channel)
        return {
            "preview": ", ".join(told)[: 2 * _PREVIEW_CHARACTERS],
            "task_path": _plain(task_path),
            "task_id": str(task_id),
            "writes": packed,
        }

    def _pack(self, value: object) -> Value:
        kind, data = self._serde.dumps_typed(value)
        return [kind, self.parts.rope(bytes(data), opaque=self.is_opaque)]


def unpack(serde: SerializerProtocol, thread: Thread, record: Record, values: Sequence[Value]) -> list[Any] | None:
    """Return the objects for some values of a record, or None if it was erased since it was found."""
    loaded = thread.load(record, values)
    return None if loaded is None else [serde.loads_typed(each) for each in loaded]


def versions_of(serde: SerializerProtocol, thread: Thread, record: Record) -> ChannelVersions:
    loaded = unpack(serde, thread, record, [record.saved.data["checkpoint"]])
    return loaded[0]["channel_versions"] if loaded else {}


def _text_in(value: object) -> str:
    """Return the text that says most about a write: the value itself, or its last message's."""
    for _ in range(4):  # enough for a list of messages with blocks of content
        if isinstance(value, list | tuple):
            value = value[-1] if value else None
        elif isinstance(value, dict):
            value = value.get("content", value.get("text"))
        elif isinstance(value, BaseMessage):
            value = value.content
    return value if isinstance(value, str) else ""

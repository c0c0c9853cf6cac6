"""Turning the rows of `SqliteSaver` into the events of `LangGraphSaver`, without deserializing any value.

`SqliteSaver` serializes a checkpoint as a whole, and `LangGraphSaver` each channel by itself. MessagePack and JSON can
be cut at the channels' bounds. A checkpoint in any other format, such as ciphertext or a pickle, is stored whole.
"""

import gc
import json
from contextlib import suppress
from typing import Any, NamedTuple, cast

import msgspec

from eventstore.errors import InvalidInputError
from eventstore.format.events import Event, NewEvent
from eventstore.format.validate import check_name, check_text
from eventstore.projections.threads.saver_events import (
    CHECKPOINT,
    DELTA_COUNTERS,
    IMPORTED,
    PART,
    WHOLE_VERSION,
    WRITES,
    key_of,
)
from eventstore.projections.threads.values import decode_value
from eventstore.store import EventStore
from eventstore.tools.adapters.langgraph import LangGraphSaver
from eventstore.tools.formats.sqlite.tables import text_in
from eventstore.util.extras import require_extra

with require_extra("langgraph", "Importing the file of a SqliteSaver"):
    from langchain_core.runnables import RunnableConfig
    from langgraph.checkpoint.serde.encrypted import EncryptedSerializer

_CODECS: dict[str, Any] = {"msgpack": msgspec.msgpack, "json": msgspec.json}
_SERIALIZED = "serialized"
_MAX_SCRATCH_BYTES = 8 * 1024 * 1024
_EVENT_OVERHEAD_BYTES = 2048

Serialized = tuple[str, bytes]  # a format and its bytes, as `dumps_typed` returns them


class WriteRow(NamedTuple):
    task_path: str
    task_id: str
    position: int
    channel: str
    value: Serialized

    @classmethod
    def of(cls, task_path: Any, task_id: Any, position: Any, channel: Any, format: Any, data: Any) -> "WriteRow":
        if type(position) is not int:
            raise InvalidInputError(f"The idx of one of its writes is {position!r:.40}.")
        names = (check_text(name, "name in one of its writes") for name in (task_path, task_id, channel))
        return cls(next(names), next(names), position, next(names), _serialized(format, data, "write"))


class CheckpointRow(NamedTuple):
    """A checked row with its writes. If the checkpoint cannot be cut, `values` is None and `rest` is all of it."""

    checkpoint_ns: str
    id: str
    parent_id: str | None
    rest: Serialized
    values: dict[str, Serialized] | None
    metadata: dict[str, Any]
    metadata_json: bytes
    writes: list[WriteRow]

    @classmethod
    def of(cls, cells: tuple[Any, ...], writes: list[tuple[Any, ...]]) -> "CheckpointRow":
        checkpoint_ns, checkpoint_id, parent_id, format, data, metadata = cells
        check_name(key_of(text_in(checkpoint_ns, "checkpoint_ns"), text_in(checkpoint_id, "checkpoint_id")), "key")
        return cls(
            checkpoint_ns,
            checkpoint_id,
            text_in(parent_id, "parent_checkpoint_id") if parent_id else None,
            *_cut(_serialized(format, data, "checkpoint")),
            *_metadata(metadata),
            [WriteRow.of(*write) for write in writes],
        )

    @property
    def key(self) -> str:
        return key_of(self.checkpoint_ns, self.id)


class EventMaker:
    """Makes events by saving to a store in memory, so that they are chunked and shared exactly as the saver's own.

    A part is returned with the first event that needs it, and again after that store has grown large and is replaced.
    """

    def __init__(self, root: str) -> None:
        self._root = root
        self._open()

    def close(self) -> None:
        self._store.close()

    def checkpoint(self, thread_id: str, row: CheckpointRow) -> list[NewEvent]:
        values = {channel: {_SERIALIZED: value} for channel, value in (row.values or {}).items()}
        checkpoint = {"id": row.id, "channel_values": values, "channel_versions": {}, _SERIALIZED: row.rest}
        metadata = {name: value for name, value in row.metadata.items() if name in ("step", "source", DELTA_COUNTERS)}
        metadata[_SERIALIZED] = _metadata_value(row)
        plain = decode_value(*row.rest) if row.values else None
        changed = plain.get("updated_channels") if type(plain) is dict else None
        new_versions = {channel: 0 for channel in values if type(changed) is not list or channel in changed}
        saver = self._saver_for([row.rest])
        saver.put(_config(thread_id, row.checkpoint_ns, None), *cast(Any, (checkpoint, metadata, new_versions)))
        events = self._new_events()
        [saved] = (event for event in events if event.type == CHECKPOINT)
        saved.data["parent"] = row.parent_id
        whole = saved if row.values is None else None
        return [_as_new(event, WHOLE_VERSION if event is whole else event.version) for event in events]

    def writes(self, thread_id: str, row: CheckpointRow, writes: list[WriteRow]) -> list[NewEvent]:
        """Return the events for the writes of one task."""
        # The saver takes the text for its preview from "content".
        values = [(each.channel, {"content": decode_value(*each.value), _SERIALIZED: each.value}) for each in writes]
        saver = self._saver_for([each.value for each in writes])
        saver.put_writes(_config(thread_id, row.checkpoint_ns, row.id), values, writes[0].task_id, writes[0].task_path)
        events = self._new_events()
        [saved] = (event for event in events if event.type == WRITES)
        for stored, write in zip(saved.data["writes"], writes, strict=True):
            stored[0] = write.position
        return [_as_new(event, event.version) for event in events]

    def _open(self) -> None:
        self._store, self._seq, self._bytes = EventStore.in_memory(), 0, 0
        self._plain = LangGraphSaver(self._store, self._root, serde=_PassThrough())
        self._encrypted = LangGraphSaver(self._store, self._root, serde=_EncryptedPassThrough())

    def _saver_for(self, values: list[Serialized]) -> LangGraphSaver:
        if self._bytes > _MAX_SCRATCH_BYTES:
            self.close()
            self._open()
            gc.collect()  # The old store is in a reference cycle, and its few large objects would not set this off.
        return self._encrypted if any(is_encrypted(value) for value in values) else self._plain

    def _new_events(self) -> list[Event]:
        events = list(self._store.read(after=self._seq))
        self._seq = events[-1].seq
        self._bytes += sum(len(msgspec.msgpack.encode(event.data)) + _EVENT_OVERHEAD_BYTES for event in events)
        return events


class _PassThrough:
    """A serializer for dicts that carry their serialized form with them."""

    def dumps_typed(self, obj: Any) -> Serialized:
        return cast(Serialized, obj[_SERIALIZED])

    def loads_typed(self, data: Serialized) -> Any:
        raise AssertionError("An import deserializes nothing.")


class _EncryptedPassThrough(_PassThrough, EncryptedSerializer):
    """The same, by which the saver knows not to look for repeats in ciphertext."""

    def __init__(self) -> None:
        pass


def is_encrypted(value: Serialized) -> bool:
    return "+" in value[0]  # EncryptedSerializer adds its cipher's name to the format.


def _serialized(format: object, data: object, what: str) -> Serialized:
    if type(format) is not str or not isinstance(data, bytes | None):
        raise InvalidInputError(f"Its {what} lacks a type, or is not bytes.")
    return format, data or b""


def _cut(checkpoint: Serialized) -> tuple[Serialized, dict[str, Serialized] | None]:
    """Return a checkpoint without its channels' values, and those. If it cannot be cut, return it whole, and None."""
    format, data = checkpoint
    if (codec := _CODECS.get(format)) is None:
        return checkpoint, None
    try:
        fields = codec.decode(data, type=dict[str, msgspec.Raw])
        values = codec.decode(fields.pop("channel_values"), type=dict[str, msgspec.Raw])
    except (msgspec.DecodeError, KeyError, ValueError, RecursionError) as error:
        if _is_checkpoint(decode_value(format, data)):  # It has what only Python's JSON has, such as NaN.
            return checkpoint, None
        fault = "it has no channel_values" if isinstance(error, KeyError) else error
        raise InvalidInputError(f"It is not a checkpoint in {format}: {fault}.") from None
    return (format, codec.encode(fields)), {channel: (format, bytes(raw)) for channel, raw in values.items()}


def _is_checkpoint(plain: object) -> bool:
    return type(plain) is dict and type(plain.get("channel_values")) is dict


def _metadata(cell: object) -> tuple[dict[str, Any], bytes]:
    """Return a row's metadata, and its text. `SqliteSaver` writes it as plain JSON, whatever its serializer."""
    text = b"{}" if cell is None else cell.encode() if type(cell) is str else cell
    with suppress(ValueError, RecursionError):
        metadata = json.loads(text) if type(text) is bytes else None
        if type(metadata) is dict and type(metadata.get(DELTA_COUNTERS) or {}) is dict:
            return metadata, cast(bytes, text)
    raise InvalidInputError("Its metadata is not the JSON object that LangGraph writes.")


def _metadata_value(row: CheckpointRow) -> Serialized:
    """Return the metadata in the checkpoint's own format, since the graph's serializer may read no other."""
    if row.values is not None and row.rest[0] == "msgpack":
        with suppress(OverflowError, UnicodeEncodeError):
            return "msgpack", msgspec.msgpack.encode(row.metadata)
    return "json", row.metadata_json


def _config(thread_id: str, checkpoint_ns: str, checkpoint_id: str | None) -> RunnableConfig:
    return {"configurable": {"thread_id": thread_id, "checkpoint_ns": checkpoint_ns, "checkpoint_id": checkpoint_id}}


def _as_new(event: Event, version: int) -> NewEvent:
    data = event.data if event.type == PART else event.data | {IMPORTED: True}
    return NewEvent(type=event.type, version=version, namespace=event.namespace, key=event.key, data=data)

"""Saves LangGraph's serializer from dumping and validating the same chat messages again at every step.

The serializer still makes every byte and every object, and its results are reused only where it would repeat them. So
this applies only to LangChain's own message classes, and only while a message holds nothing but plain data.

- A list is dumped in blocks of a few messages. A block's bytes are reused if its fields, read afresh, are as they were.
- A message that was loaded before from the same bytes is copied. Copies share only immutable values.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from operator import attrgetter
from typing import Any, NamedTuple

import msgspec
import ormsgpack
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage, ToolMessage
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.checkpoint.serde.jsonplus import EXT_PYDANTIC_V2, JsonPlusSerializer

from eventstore.tools.adapters.langgraph.thread_cache import ThreadCache

PLAIN_FORMAT = "msgpack"  # what the default serializer writes
MESSAGE_START, OBJECT_END = b"langchain_core.messages.", b"model_validate_json"  # in that format

_CLASSES = frozenset({AIMessage, HumanMessage, SystemMessage, ToolMessage})  # Every allowlist has these.
_BLOCK_MESSAGES = 16
_HEAD_BYTES = 2048  # A shorter value, or one that has no message this near its start, is left to the serializer.
_ONLY_PLAIN_DATA = (
    ormsgpack.OPT_PASSTHROUGH_DATACLASS
    | ormsgpack.OPT_PASSTHROUGH_DATETIME
    | ormsgpack.OPT_PASSTHROUGH_ENUM
    | ormsgpack.OPT_PASSTHROUGH_SUBCLASS
    | ormsgpack.OPT_PASSTHROUGH_UUID
)

_contents = attrgetter("__dict__", "__pydantic_extra__")


def with_reuse(serde: SerializerProtocol, cache: Callable[[], ThreadCache]) -> SerializerProtocol:
    """Return a faster equivalent of LangGraph's serializer. Any other, or a customized one, is returned as it is."""
    if type(serde) is EncryptedSerializer:
        return EncryptedSerializer(serde.cipher, with_reuse(serde.serde, cache))
    if type(serde) is JsonPlusSerializer and not getattr(serde, "_custom_unpack_ext_hook", True):
        return _ReusingSerializer(serde, cache)
    return serde


class _ReusingSerializer:
    def __init__(self, serde: JsonPlusSerializer, cache: Callable[[], ThreadCache]) -> None:
        self._serde = serde
        self._cache = cache

    def dumps_typed(self, obj: Any) -> tuple[str, bytes]:
        with suppress(_NeedsPickleError):
            if _is_long_chat(obj):
                return PLAIN_FORMAT, b"".join(self._dump_messages(obj.copy()))
            if type(obj) is dict and any(map(_is_long_chat, (state := obj.copy()).values())):  # a subgraph's input
                return PLAIN_FORMAT, b"".join(self._dump_state(state))
        return self._serde.dumps_typed(obj)

    def loads_typed(self, data: tuple[str, bytes]) -> Any:
        kind, packed = data
        if kind != PLAIN_FORMAT or len(packed) < _HEAD_BYTES or packed.find(MESSAGE_START, 0, _HEAD_BYTES) < 0:
            return self._serde.loads_typed(data)
        cache = self._cache()
        if not cache.has_loaded_messages:  # A process that reads a thread only once would gain nothing.
            cache.has_loaded_messages = True
            return self._serde.loads_typed(data)
        known = cache.message_copiers

        def load_object(code: int, content: bytes) -> Any:
            if code == EXT_PYDANTIC_V2 and (copier := known.get(content)):
                return copier.copy()
            loaded = self._serde.loads_typed((kind, ormsgpack.packb(ormsgpack.Ext(code, content))))
            if code == EXT_PYDANTIC_V2 and type(loaded) in _CLASSES and (copier := _copier(loaded, content)):
                known.remember(content, copier, 2 * len(content) + sum(map(sys.getsizeof, vars(loaded).values())))
            return loaded

        return ormsgpack.unpackb(packed, ext_hook=load_object, option=ormsgpack.OPT_NON_STR_KEYS)

    def _dump_state(self, state: dict[Any, Any]) -> Iterator[bytes]:
        """Yield the pieces of a serialized dict. An empty list and the header of one item take a byte each."""
        yield _dict_header(len(state))
        for name, value in state.items():
            if _is_long_chat(value):
                yield self._dump({name: []})[1:-1]
                yield from self._dump_messages(value.copy())
            else:
                yield self._dump({name: value})[1:]

    def _dump_messages(self, messages: list[Any]) -> Iterator[bytes]:
        """Yield the pieces of a serialized list. A block is found by its first id, so it outlasts an edit before it."""
        known, start = self._cache().dumped_blocks, 0
        yield _list_header(len(messages))
        while start < len(messages):
            key = _key(messages, start)
            block = known.get(key)
            if block is None or block.fingerprint != _fingerprint(messages[start : start + block.length]):
                ends = range(start + 1, min(start + _BLOCK_MESSAGES, len(messages)))
                end = next((end for end in ends if _key(messages, end) in known), ends.stop)
                if end == len(messages):  # The last block is still growing, and not worth remembering.
                    yield self._dump_items(messages[start:])
                    return
                block = self._dump_block(messages[start:end])
                if block.fingerprint:
                    known.remember(key, block, len(block.fingerprint) + len(block.data))
            yield block.data
            start += block.length

    def _dump_block(self, messages: list[Any]) -> "_Block":
        before = _fingerprint(messages)
        data = self._dump_items(messages)
        fingerprint = before if before == _fingerprint(messages) else None  # A node may be changing them meanwhile.
        return _Block(len(messages), fingerprint, data)

    def _dump_items(self, items: list[Any]) -> bytes:
        return self._dump(items)[len(_list_header(len(items))) :]

    def _dump(self, value: object) -> bytes:
        kind, data = self._serde.dumps_typed(value)
        if kind != PLAIN_FORMAT:
            raise _NeedsPickleError
        return data


class _Block(NamedTuple):
    length: int
    fingerprint: bytes | None
    data: bytes  # the serialized messages, without a list's header


class _Copier(msgspec.Struct, gc=False):
    """Makes deep copies of one message, several times faster than pydantic. Its lists and dicts are kept packed."""

    kind: type[BaseMessage]
    fields: dict[str, Any]
    containers: bytes

    def copy(self) -> BaseMessage:
        message, assign = object.__new__(self.kind), object.__setattr__
        assign(message, "__dict__", self.fields | ormsgpack.unpackb(self.containers))
        assign(message, "__pydantic_fields_set__", set(self.fields))
        assign(message, "__pydantic_extra__", {})
        assign(message, "__pydantic_private__", None)
        return message


class _NeedsPickleError(Exception):
    """The serializer fell back to pickle, whose results cannot be joined."""


def _is_long_chat(value: Any) -> bool:
    return type(value) is list and len(value) > _BLOCK_MESSAGES and isinstance(value[0], BaseMessage)


def _key(messages: list[Any], index: int) -> int:
    return hash(str(getattr(messages[index], "id", None) or index))


def _fingerprint(block: list[Any]) -> bytes | None:
    """Return bytes that are equal only for blocks that serialize alike, or None if that cannot be told."""
    if _CLASSES.issuperset(classes := list(map(type, block))):
        with suppress(ormsgpack.MsgpackEncodeError):
            return ormsgpack.packb((list(map(id, classes)), list(map(_contents, block))), option=_ONLY_PLAIN_DATA)
    return None


def _list_header(length: int) -> bytes:
    """Return what MessagePack puts before the items of a list."""
    return ormsgpack.packb([None] * length)[:-length]


def _dict_header(length: int) -> bytes:
    """Return what MessagePack puts before the items of a dict: a list's header, with another first byte."""
    header = _list_header(length)
    return bytes([header[0] - 0x10 if length < 16 else header[0] + 2]) + header[1:]


def _copier(message: BaseMessage, content: bytes) -> "_Copier | None":
    """Return a copier of a message that was just loaded from `content`, or None if its copies would not be exact."""
    containers = {name: value for name, value in vars(message).items() if type(value) in (list, dict)}
    try:
        ormsgpack.unpackb(content)  # This fails on a nested object, whose loading depends on the allowlist.
        packed = ormsgpack.packb(containers, option=_ONLY_PLAIN_DATA)
    except (ormsgpack.MsgpackDecodeError, ormsgpack.MsgpackEncodeError):
        return None
    copier = _Copier(type(message), vars(message) | dict.fromkeys(containers), packed)
    return copier if copier.copy().__getstate__() == message.__getstate__() else None

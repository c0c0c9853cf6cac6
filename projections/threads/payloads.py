"""Reads a thread's serialized values, or only the part of one that is needed.

Every checkpoint repeats the whole list of messages, so decoding each would cost the square of a thread's length. But
the ropes of two such lists share most of their parts, so `appended` finds the new items without reading the others.
"""

from contextlib import suppress
from itertools import accumulate
from typing import Any, NamedTuple

import msgspec

from eventstore.format.events import Event
from eventstore.log.view import LogView
from eventstore.projections.threads.ropes import ARRAY_HEADER_BYTES, Rope, RopeReader
from eventstore.projections.threads.saver_events import PART, PARTS, Value, is_thread_event, last_saver_event
from eventstore.projections.threads.shapes import MESSAGES, OVERWRITE, is_pair
from eventstore.projections.threads.values import (
    DAMAGED,
    DELTA_SNAPSHOT,
    MSGPACK,
    Undecoded,
    decode_value,
    is_encrypted,
    with_text_keys,
)

_MAX_CACHED_EVENTS = 16
_EXTENSIONS = frozenset({*range(0xC7, 0xCA), *range(0xD4, 0xD9)})
_NIL = b"\xc0"

_items = msgspec.msgpack.Decoder(list[msgspec.Raw]).decode
_fields = msgspec.msgpack.Decoder(dict[str, msgspec.Raw]).decode
_extension = msgspec.msgpack.Decoder(msgspec.msgpack.Ext).decode


class Item(NamedTuple):
    """One serialized item of a list, and the number of bytes after it in its value."""

    data: bytes
    offset: int

    def decoded(self) -> Any:
        return with_text_keys(decode_value(MSGPACK, self.data))


class Items(NamedTuple):
    """The items of a value. One that is no list counts as its only item. `overwrites` is for LangGraph's Overwrite."""

    items: list[Item]
    is_list: bool = True
    overwrites: bool = False


class Payloads:
    """Reads the values of one thread. It caches parts, so keep it for one call only."""

    def __init__(self, log: LogView, namespace: str) -> None:
        self.log, self.namespace = log, namespace
        self._events: dict[int, Event] = {}
        self._ropes = RopeReader(self._part)

    def event(self, seq: int) -> Event:
        return self._events.get(seq) or self.remember(self.log.event(seq))

    def remember(self, event: Event) -> Event:
        """Keep an event that is likely to be read again."""
        if len(self._events) >= _MAX_CACHED_EVENTS:
            del self._events[next(iter(self._events))]
        self._events[event.seq] = event
        return event

    def load(self, value: Value) -> Any:
        """Return a whole value as plain data whose dicts have text keys, or an `Undecoded`."""
        data = b"" if is_encrypted(value[0]) else self._ropes.read(value[1])
        return data if isinstance(data, Undecoded) else with_text_keys(decode_value(value[0], data))

    def item(self, value: Value, offset: int, size: int) -> Any:
        """Decode one of the items that `items` or `appended` found."""
        if value[0] == MSGPACK:
            data = self._ropes.read(value[1], offset, size)
        elif isinstance(data := self._as_msgpack(value), bytes):
            data = data[: len(data) - offset][-size:]
        return data if isinstance(data, Undecoded) else Item(data, offset).decoded()

    def items(self, value: Value) -> Items | Undecoded:
        """Split a value into its items, without decoding them. Of a dict, it takes the field `messages`."""
        if isinstance(whole := self._as_msgpack(value), Undecoded):
            return whole
        try:
            data, overwrites = _unwrapped(whole)
            offset = len(whole) - whole.rfind(data) - len(data)
            if data[0] not in ARRAY_HEADER_BYTES or (data[0] == 0x92 and is_pair(decode_value(MSGPACK, data))):
                return Items([] if data == _NIL else [Item(data, offset)], False, overwrites)
            return Items(_split(data, offset), True, overwrites)
        except (msgspec.DecodeError, IndexError, RecursionError):
            return Undecoded(DAMAGED)

    def appended(self, old: Value, new: Value) -> list[Item] | None:
        """Return the items that a list has after all those of an older one, or None if it does not begin with them."""
        if not old[0] == new[0] == MSGPACK:
            return None
        with suppress(msgspec.DecodeError, RecursionError):
            if rest := self._ropes.rest_of_array(old[1], new[1]):
                return _split(rest, 0)
        return None

    def _as_msgpack(self, value: Value) -> bytes | Undecoded:
        if value[0] == MSGPACK:
            return self._ropes.read(value[1])
        loaded = self.load(value)
        return loaded if isinstance(loaded, Undecoded) else msgspec.msgpack.encode(loaded)

    def _part(self, name: str) -> Rope | None:
        event = self.log.read_key(self.namespace, PARTS + name, last_saver_event)
        return event.data if event and event.type == PART and is_thread_event(event) else None


def _split(array: bytes, offset: int) -> list[Item]:
    items = list(map(bytes, _items(array)))
    offsets = [*accumulate(map(len, reversed(items)), initial=offset)][-2::-1]
    return list(map(Item, items, offsets))


def _unwrapped(data: bytes) -> tuple[bytes, bool]:
    """Return what a delta channel's snapshot, an Overwrite or a state with `messages` holds, and if it overwrites."""
    fields: dict[str, msgspec.Raw] = {}
    with suppress(msgspec.ValidationError, IndexError):
        if data[0] not in _EXTENSIONS:
            fields = _fields(data)
        elif (extension := _extension(data)).code == DELTA_SNAPSHOT:
            return bytes(extension.data), False
        else:
            fields = _fields(_items(extension.data)[2])
    if fields.keys() == {OVERWRITE}:
        return bytes(fields[OVERWRITE]), True
    if "value" in fields and bytes(fields.get("type", b"")) == msgspec.msgpack.encode(OVERWRITE):
        return bytes(fields["value"]), True
    return (bytes(fields[MESSAGES]), True) if MESSAGES in fields and "content" not in fields else (data, False)

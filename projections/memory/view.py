"""Reading one namespace's memory, now or at a point."""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

import msgspec

from eventstore import indexes, streams
from eventstore.backends.base import SCAN_ROWS, Reader
from eventstore.errors import InvalidInputError
from eventstore.events import Event
from eventstore.log import Log
from eventstore.names import check_name
from eventstore.points import At, Point
from eventstore.projections.memory import resolution
from eventstore.projections.memory.conversations import message_keys
from eventstore.projections.memory.entries import DELETE, MESSAGE_PREFIX, Change, Entry, entry_of, is_memory_event
from eventstore.projections.memory.models import from_plain
from eventstore.times import When, end_us, format_us
from eventstore.values import canonical

_Resolver = Callable[[Reader, bytes], Event | None]


class MemoryView:
    """A namespace's memory, to be read. One from `at()` is pinned, and gives the same answers years later."""

    __slots__ = ("_log", "_namespace", "_point")

    def __init__(self, log: Log, namespace: str, point: Point | None) -> None:
        self._log = log
        self._namespace = namespace
        self._point = point

    @property
    def namespace(self) -> str:
        return self._namespace

    @property
    def point(self) -> Point:
        """Where in history this view stands. For a `Memory`, that is now."""
        return self._point or self._log.point(None)

    def get(self, key: str, *, valid_at: When | None = None, type: Any = None) -> Entry | None:
        """Return the key's entry, or None if it has none that is valid at `valid_at`: by default, the view's time.

        With `type`, the entry's value is converted to that dataclass, Struct, pydantic model or typing form.
        """
        slot = indexes.slot_of(self._namespace, check_name(key, "key"))
        if valid_at is None:
            event = self._log.read(resolution.current, slot, self._point, self._log.clock)
        else:
            event = self._log.read(self._resolver(self.point, valid_at), slot)
        if event is None:
            return None
        entry = entry_of(event)
        return entry if type is None else msgspec.structs.replace(entry, value=from_plain(entry.value, type, key))

    def entries(self, *, valid_at: When | None = None) -> list[Entry]:
        """Return the live entries, sorted by key. Messages are among them, and their keys sort in log order."""
        return sorted(self._live(self._resolver(self.point, valid_at)), key=lambda entry: entry.key)

    def messages(self, conversation: str | None = None, *, limit: int | None = None) -> list[Entry]:
        """Return the messages in log order: all or those of one conversation, and with `limit`, the last ones."""
        if limit is not None and (type(limit) is not int or limit < 0):
            raise InvalidInputError(f"limit must be 0 or more, not {limit!r}.")
        point = self.point
        resolve = self._resolver(point, None)
        if conversation is None:
            newest_first = self._live(resolve, MESSAGE_PREFIX, reverse=True)
        else:
            keys = message_keys(self._log, self._namespace, check_name(conversation, "conversation"), point.seq)
            events = (self._log.read(resolve, indexes.slot_of(self._namespace, key)) for key in keys)
            newest_first = (entry_of(event) for event in events if event)
        return list(islice((entry for entry in newest_first if entry.message is not None), limit))[::-1]

    def history(self, key: str | None = None) -> list[Entry]:
        """Return every write to a key, or to the whole namespace, oldest first. Deletions have `deleted` set."""
        until = self._log.seq(self._point)
        if key is None:
            events = streams.in_namespace(self._log, self._namespace, 0, until, below=False)
        else:
            events = streams.of_key(self._log, self._namespace, check_name(key, "key"), 0, until)
        return [entry_of(event) for event in events if is_memory_event(event)]

    def diff(self, start: At, end: At | None = None) -> list[Change]:
        """Return, by key, how the memory at `end` (by default, this view) differs from that at `start`.

        A key that ends up with the value that it began with is no change.
        """
        first, second = self.at(start), self.at(end)
        before = {entry.key: entry for entry in first.entries()}
        after = {entry.key: entry for entry in second.entries()}
        changes = []
        for key in sorted(before | after):
            old, new = before.get(key), after.get(key)
            if old and not new:
                changes.append(Change(self._namespace, key, old, None, second._deletion(old, first.point.seq)))
            elif not (old and new and (old.seq == new.seq or canonical(old.value) == canonical(new.value))):
                changes.append(Change(self._namespace, key, old, new))
        return changes

    def at(self, point: At | None) -> "MemoryView":
        """Return the memory as it was at a seq, a time or a tag. It has every read method, and no write method.

        None pins this view's own point.
        """
        is_own_day = self._point and str(point) == self._point.time.date().isoformat()  # To a view, that is today.
        pinned = self.point if point is None or is_own_day else self._log.point(point)
        if self._point and (pinned.seq > self._point.seq or pinned.time_us > self._point.time_us):
            raise InvalidInputError(
                f"That point is later than this view, which ends at seq {self._point.seq}, "
                f"{format_us(self._point.time_us)}."
            )
        return MemoryView(self._log, self._namespace, pinned)

    def __repr__(self) -> str:
        return f"<memory of {self._namespace!r}{f' at {self._point.seq}' if self._point else ''}>"

    def _deletion(self, entry: Entry, after: int) -> Entry | None:
        """Return the delete that ended the entry, unless it had run out before."""
        events = streams.of_key(self._log, self._namespace, entry.key, after, self.point.seq)
        deletion = next((entry_of(event) for event in events if event.type == DELETE), None)
        return None if deletion and entry.valid_until and entry.valid_until <= deletion.time else deletion

    def _resolver(self, point: Point, valid_at: When | None) -> _Resolver:
        if valid_at is None:
            return lambda reader, slot: resolution.current(reader, slot, point, self._log.clock)
        valid_us = end_us(valid_at, point.time_us)
        cut = self._log.read(resolution.cut_for, point, valid_us)
        return lambda reader, slot: resolution.valid_at(reader, slot, point, valid_us, cut)

    def _live(self, resolve: _Resolver, key_prefix: str = "", *, reverse: bool = False) -> Iterator[Entry]:
        """Yield the entries in the index's order, with a few seeks a key, however many versions each has."""
        prefix = indexes.slots_in(self._namespace, key_prefix)

        def chunk(reader: Reader, slot: bytes | None, limit: int) -> tuple[list[Event], bytes | None]:
            events = []
            for _ in range(limit):
                slot = indexes.next_slot(reader, prefix, slot, reverse)
                if slot is None:
                    break
                if event := resolve(reader, slot):
                    events.append(event)
            return events, slot

        slot, limit = None, 4
        while True:
            events, slot = self._log.read(chunk, slot, limit)
            yield from map(entry_of, events)
            if slot is None:
                return
            limit = min(2 * limit, SCAN_ROWS // 4)

"""One namespace at one point: its entries, less those that have expired, with their probes asked."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import msgspec

from eventstore import indexes, lookups, streams
from eventstore.backends.base import SCAN_ROWS, Reader, T
from eventstore.drafts import numbered_key
from eventstore.errors import NotFoundError
from eventstore.events import Event
from eventstore.log import Log
from eventstore.names import RESERVED_KEY_PREFIX
from eventstore.notices import warn
from eventstore.points import Point
from eventstore.projections.memory import marks, resolution
from eventstore.projections.memory.conversations import spans_of
from eventstore.projections.memory.entries import (
    MESSAGE_PREFIX,
    Entry,
    entry_of,
    is_change,
    is_message_key,
    is_retraction,
)
from eventstore.projections.memory.settings import Settings, settings_at
from eventstore.projections.memory.traits import WORKING_TASK
from eventstore.times import When, end_us, to_us

Probes = Mapping[str, Callable[[], Any]]
_Resolver = Callable[[Reader, bytes], Entry | None]

_KEYS_A_TRANSACTION = SCAN_ROWS // 4


class Reading(msgspec.Struct, frozen=True):
    """Only the reading of a live `Memory` has `probes`."""

    log: Log
    namespace: str
    point: Point
    probes: Probes | None = None

    def at(self, point: Point) -> "Reading":
        return Reading(self.log, self.namespace, point)

    def get(self, key: str, valid_at: When | None = None, *, include_expired: bool = False) -> Entry | None:
        entry = self.log.read(self.resolver(valid_at, include_expired), indexes.slot_of(self.namespace, key))
        return self._probed(entry) if entry and valid_at is None else entry

    def require(self, key: str) -> Entry:
        entry = self.get(key, include_expired=True)
        if entry is None or entry.expired:
            raise NotFoundError(f"No {key!r} in namespace {self.namespace!r}{': it has expired' if entry else ''}.")
        return entry

    def get_many(self, keys: Iterable[str]) -> list[Entry | None]:
        """Return each key's entry, leaving its probe unasked."""
        slots = [indexes.slot_of(self.namespace, key) for key in keys]
        resolve = self.resolver(None)

        def chunk(reader: Reader, start: int) -> list[Entry | None]:
            return [resolve(reader, slot) for slot in slots[start : start + _KEYS_A_TRANSACTION]]

        return [entry for start in range(0, len(slots), _KEYS_A_TRANSACTION) for entry in self.log.read(chunk, start)]

    def probed(self, entries: Iterable[Entry]) -> list[Entry]:
        return [self._probed(entry) for entry in entries]

    def probed_if_possible(self, entries: Iterable[Entry]) -> Iterator[Entry]:
        """A probe that fails must not leave an agent without a prompt: its entry shows the probe's name instead."""
        for entry in entries:
            try:
                entry = self._probed(entry)
            except Exception:
                warn("The probe %r failed.", entry.probe, exc_info=True)
            yield entry

    def keyed_entries(self) -> Iterator[Entry]:
        """Yield the entries that are no messages. Passing over a message takes one seek."""
        resolve, low = self.resolver(None), indexes.slots_in(self.namespace)

        def unless_message(reader: Reader, slot: bytes) -> Entry | None:
            return None if is_message_key(slot[len(low) : -1].decode(errors="replace")) else resolve(reader, slot)

        return filter(None, self._walk(unless_message, low, low + b"\xff", reverse=False))

    def entries(self, valid_at: When | None = None, *, include_expired: bool = False) -> Iterator[Entry]:
        """Yield the entries in the index's order, leaving their probes unasked. It takes a few seeks a key."""
        low = indexes.slots_in(self.namespace)
        return filter(None, self._walk(self.resolver(valid_at, include_expired), low, low + b"\xff", reverse=False))

    def beside(self, other: "Reading") -> Iterator[tuple[Entry | None, Entry | None]]:
        """Yield each key's entry here, and at the other's point."""
        here, there, low = self.resolver(None), other.resolver(None), indexes.slots_in(self.namespace)
        return self._walk(lambda *found: (here(*found), there(*found)), low, low + b"\xff", reverse=False)

    def tail(self, stratum: str) -> list[Entry]:
        found = (entry for entry in self.keyed_entries() if entry.stratum == stratum)
        return sorted(found, key=lambda entry: entry.seq)

    def newest_messages(self, conversation: str | None) -> Iterator[Entry | None]:
        """Yield the messages, newest first, with None in the place of each that was deleted."""
        until = self.point.seq
        spans = [(1, until)] if conversation is None else spans_of(self.log, self.namespace, conversation, until)
        resolve = self.resolver(None)
        for first, last in spans:
            low, high = (indexes.slots_in(self.namespace, numbered_key(MESSAGE_PREFIX, n)) for n in (first, last + 1))
            found = self._walk(resolve, low, high, reverse=True)
            yield from (entry for entry in found if entry is None or entry.message is not None)

    def history(self, key: str | None, after: int = 0, *, reverse: bool = False) -> Iterator[Entry]:
        """Only going backwards is lazy, since a revert stands after what it reverts."""
        if key is None:
            events = streams.in_namespace(self.log, self.namespace, after, self.point.seq, below=False, reverse=True)
        else:
            events = streams.of_key(self.log, self.namespace, key, after, self.point.seq, reverse=True)
        return _changes(events) if reverse else reversed(list(_changes(events)))

    def written(self, seq: int) -> Entry | None:
        """Return the entry with this seq, unless it was erased or lost."""
        event = self.log.read(lookups.event_at, seq)
        return None if event.is_placeholder else entry_of(event)

    def settings(self) -> Settings:
        return self.log.read(settings_at, self.namespace, self.point.seq)

    def last_mark(self, mark: str) -> Event | None:
        return self.log.read(marks.last, self.namespace, mark, self.point.seq)

    def marks(self, mark: str, *, reverse: bool = False) -> Iterator[Event]:
        return marks.every(self.log, self.namespace, mark, self.point.seq, reverse=reverse)

    def _probed(self, entry: Entry) -> Entry:
        if entry.probe is None or entry.expired or not self.probes or entry.probe not in self.probes:
            return entry
        try:
            value = self.probes[entry.probe]()
        except Exception as error:
            error.add_note(f"The probe {entry.probe!r} raised this, when {entry.key!r} was read.")
            raise
        return msgspec.structs.replace(entry, value=value, probed=True)

    def resolver(self, valid_at: When | None, include_expired: bool = False) -> _Resolver:
        """Return what finds the entry in a slot, of any namespace, within a transaction."""
        point = self.point
        if valid_at is None:
            return lambda reader, slot: current_entry(reader, slot, point, include_expired=include_expired)
        valid_us = end_us(valid_at, point.time_us)
        cut = self.log.read(resolution.cut_for, point, valid_us)
        return lambda reader, slot: as_seen(
            reader, resolution.valid_at(reader, slot, point, valid_us, cut), point, include_expired
        )

    def _walk(self, resolve: Callable[[Reader, bytes], T], low: bytes, high: bytes, *, reverse: bool) -> Iterator[T]:
        """Resolve each key whose slot lies between the two bounds."""

        def chunk(reader: Reader, slot: bytes | None, limit: int) -> tuple[list[T], bytes | None]:
            entries = []
            for _ in range(limit):
                slot = indexes.next_slot(reader, low, high, slot, reverse)
                if slot is None:
                    break
                if not indexes.key_begins(slot, RESERVED_KEY_PREFIX):
                    entries.append(resolve(reader, slot))
            return entries, slot

        slot, limit = None, 4
        while True:
            entries, slot = self.log.read(chunk, slot, limit)
            yield from entries
            if slot is None:
                return
            limit = min(2 * limit, _KEYS_A_TRANSACTION)


def current_entry(reader: Reader, slot: bytes, point: Point, *, include_expired: bool = False) -> Entry | None:
    return as_seen(reader, resolution.current(reader, slot, point, lambda: point.time_us), point, include_expired)


def _changes(newest_first: Iterable[Event]) -> Iterator[Entry]:
    gone: set[int] = set()
    for event in newest_first:
        if is_change(event):
            yield msgspec.structs.replace(entry_of(event), reverted=True) if event.seq in gone else entry_of(event)
        if is_retraction(event) and event.seq not in gone:
            gone.update(event.data["retracts"])


def can_expire(entry: Entry) -> bool:
    return entry.expires_at is not None or entry.stratum == WORKING_TASK


def as_seen(reader: Reader, event: Event | None, point: Point, include_expired: bool) -> Entry | None:
    """Expiry hides the version that counts. It never uncovers an earlier one."""
    if event is None:
        return None
    entry = entry_of(event)
    if not can_expire(entry):
        return entry
    ends = [] if entry.expires_at is None or to_us(entry.expires_at) > point.time_us else [entry.expires_at]
    if entry.stratum == WORKING_TASK and (
        completion := marks.first_after(reader, entry.namespace, marks.COMPLETION, entry.seq, point.seq)
    ):
        ends.append(completion.time)
    if not ends:
        return entry
    return msgspec.structs.replace(entry, expires_at=min(ends), expired=True) if include_expired else None

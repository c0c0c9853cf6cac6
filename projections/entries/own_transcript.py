"""Walks through the messages that were added to a namespace with `add_message`, forwards or backwards from any seq.

Message keys sort in log order, so a walk follows the key index. It skips the messages of other conversations one by one
at first, which needs no cache, and turns to the index of conversations once it has skipped many.
"""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import msgspec

from eventstore.errors import IntegrityError
from eventstore.log.drafts import numbered_key
from eventstore.log.txn import KeyVersions
from eventstore.projections.entries import resolve
from eventstore.projections.entries.conversations import ranges_of
from eventstore.projections.entries.reader import EntryReader
from eventstore.projections.entries.schema import (
    DELETE,
    MESSAGE,
    MESSAGE_PREFIX,
    Entry,
    entry_of,
    is_memory_event,
    is_message_key,
    is_retraction,
)
from eventstore.projections.entries.transcript_types import MessageFilter
from eventstore.util.times import to_us

_MAX_SKIPPED = 600


class Found(NamedTuple):
    """A message, the write that removed it, and its earlier versions."""

    entry: Entry
    removal: Entry | None = None
    earlier: tuple[Entry, ...] = ()


class OwnMessages:
    """Reads a namespace's messages, for the length of one call. `damaged` collects the seqs of those that it met."""

    def __init__(self, reader: EntryReader, chosen: MessageFilter) -> None:
        self._reader, self._filter, self._resolver = reader, chosen, reader.resolver(chosen.valid_at)
        self.damaged: set[int] = set()

    def exist(self) -> bool:
        """Say whether the namespace has a key like a message's, in one seek."""
        start, stop = message_key(1), message_key(self._reader.point.seq)
        return self._reader.log.read(lambda txn: any(txn.keys(self._reader.namespace, start=start, stop=stop)))

    def walk(self, conversation: str | None, first: int, last: int, *, reverse: bool) -> Iterator[Found]:
        """Yield the messages of a conversation that pass the filter, and whose seqs are from `first` to `last`."""
        reader, skipped = self._reader, 0
        for entry, found in self._scan(first, last, reverse):
            if entry.conversation == conversation:
                yield from [found] if found else ()
            elif (skipped := skipped + 1) == _MAX_SKIPPED:
                with suppress(IntegrityError):  # The index cannot be built past damage, but the walk can go on.
                    ranges = ranges_of(reader.log, reader.namespace, conversation, reader.point.seq)
                    first, last = (first, entry.seq) if reverse else (entry.seq, last)
                    break
        else:
            return
        for low, high in reversed(ranges) if reverse else ranges:
            if low <= last and high >= first:
                yield from (found for _, found in self._scan(max(low, first), min(high, last), reverse) if found)

    def everything(self, first: int, last: int, *, reverse: bool = False) -> Iterator[Found]:
        """Yield the messages of all conversations that pass the filter."""
        return (found for _, found in self._scan(first, last, reverse) if found)

    def _scan(self, first: int, last: int, reverse: bool) -> Iterator[tuple[Entry, Found | None]]:
        reader = self._reader
        first, last = max(first, self._filter.written_after + 1), min(last, reader.point.seq)
        if first > last:
            return iter(())
        start, stop = message_key(first), message_key(last)
        return filter(None, reader.log.map_keys(self._read, reader.namespace, start=start, stop=stop, reverse=reverse))

    def _read(self, key: KeyVersions) -> tuple[Entry, Found | None] | None:
        """Return the message under a key, and what a transcript has of it, which is None if the filter refuses it."""
        if not is_message_key(name := key.sorted_key):
            return None
        seq, chosen = seq_in(name), self._filter
        try:
            if (entry := (live := self._resolver(key)) or _written(key, seq)) is None or entry.message is None:
                return None
            is_unsent = chosen.valid_us is not None and to_us(entry.valid_from) > chosen.valid_us
            if is_unsent or (chosen.matches and not chosen.matches(entry)):
                return entry, None
            return entry, Found(entry) if live else _removed(key, entry, self._reader.point.seq)
        except IntegrityError as error:
            self.damaged.add(error.seq or seq)
            return None


def message_key(seq: int) -> str:
    return numbered_key(MESSAGE_PREFIX, seq)


def seq_in(key: str) -> int:
    return int(key.removeprefix(MESSAGE_PREFIX))


def _written(key: KeyVersions, seq: int) -> Entry | None:
    event = key.event(seq) if key.last_undated(seq) == seq else None
    return entry_of(event) if event and event.type == MESSAGE and is_memory_event(event) else None


def _removed(key: KeyVersions, entry: Entry, until: int) -> Found:
    """Return a message that is no longer there, with the retraction or else the delete that took it out."""
    gone = resolve.retracted(key, until)
    if entry.seq in gone:
        dated = (key.event(seq) for _, seq in key.by_valid_from() if seq <= until and seq not in gone)
        removal = next(each for each in dated if is_retraction(each) and entry.seq in each.data["retracts"])
        return Found(msgspec.structs.replace(entry, reverted=True), entry_of(removal))
    later = (key.event(seq) for seq in key.undated(entry.seq, until) if seq not in gone)
    return Found(entry, next((entry_of(event) for event in later if event.type == DELETE), None))

"""A key that an import is about to write to: what earlier imports brought, and what others have done to it since."""

import re
from collections.abc import Iterable, Iterator
from datetime import datetime
from itertools import takewhile
from typing import Any

import msgspec
from blake3 import blake3

from eventstore import indexes, lookups, streams
from eventstore.backends.base import Reader
from eventstore.errors import ConflictError
from eventstore.events import Event
from eventstore.indexes import slot_of
from eventstore.points import Point
from eventstore.projections.memory.entries import DELETE, PUT, is_memory_event, is_retraction
from eventstore.projections.memory.reading import Reading
from eventstore.projections.memory.resolution import retracted
from eventstore.projections.memory.writes import Write, Writer
from eventstore.times import to_us
from eventstore.tools.formats import FACTS, MCP, MEM0
from eventstore.tools.importers.sources import imported_as
from eventstore.values import canonical

_IMPORT_KEY = re.compile(rf"(?:{FACTS}|{MCP}|{MEM0}):[0-9a-f]{{32}}(?::[0-9]+)?")


class Past(msgspec.Struct):
    """What a key's history, less what was reverted, means for an import.

    `is_edited_since` says that someone else wrote to the key after an import had. `deleted_us` is the time of its last
    delete. `copies` are the writes by which reverts put versions back that are still there.
    """

    was_imported: bool = False
    is_edited_since: bool = False
    deleted_us: int | None = None
    copies: list[int] = []


class Target:
    """One key in the namespace, as it is just before its versions are appended."""

    def __init__(self, reading: Reading, writer: Writer, key: str) -> None:
        self.key, self.writer = key, writer
        self.last_seq = reading.log.read(lookups.last_seq_of, reading.namespace, key)
        self._past = None if self.last_seq else Past()
        self.reading = reading if self.last_seq <= reading.point.seq else reading.at(reading.log.point(None))

    def imported_as(self, name: str) -> tuple[int, str]:
        return imported_as(self.reading, name) if self.last_seq else (0, name)

    def events(self) -> Iterator[Event]:
        """Yield, oldest first, the key's retractions and the writes that they have left."""
        if not self.last_seq:
            return
        log, namespace = self.reading.log, self.reading.namespace
        gone = log.read(retracted, slot_of(namespace, self.key), self.last_seq)
        for event in streams.of_key(log, namespace, self.key, 0, self.last_seq):
            if is_retraction(event) or (is_memory_event(event) and event.seq not in gone):
                yield event

    def puts(self) -> Iterator[Event]:
        return (event for event in self.events() if event.type == PUT)

    def starting_at(self, valid_from: datetime) -> list[Event]:
        """Return, newest first, the versions that were stated to hold from this time, and not retracted."""
        slot, time_us = slot_of(self.reading.namespace, self.key), to_us(valid_from)

        def look(reader: Reader) -> list[Event]:
            gone = retracted(reader, slot, self.last_seq)
            found = takewhile(lambda dated: dated[0] == time_us, indexes.dated(reader, slot, time_us))
            events = (lookups.event_at(reader, seq) for _, seq in found if seq <= self.last_seq and seq not in gone)
            return [event for event in events if event.type == PUT and is_memory_event(event)]

        return self.reading.log.read(look) if self.last_seq else []

    @property
    def past(self) -> Past:
        self._past = self._past or self._read_past()
        return self._past

    def _read_past(self) -> Past:
        past, retraction_seq, edit_seq = Past(), 0, 0
        for event in self.events():
            if is_retraction(event):
                retraction_seq = 0 if event.ends_batch else event.seq  # A copy is in its retraction's batch.
            elif event.sources and event.seq == retraction_seq + 1:
                source = self.reading.log.read(lookups.event_at, event.sources[0])
                past.copies += [] if source.is_placeholder else [event.seq]
            elif is_imported(event):
                past.was_imported = True
                past.is_edited_since |= event.seq == retraction_seq + 1 > 1 and self._replaces(retraction_seq, edit_seq)
            else:
                past.is_edited_since, edit_seq = past.was_imported, event.seq
            past.deleted_us = event.time_us if event.type == DELETE else past.deleted_us
        return past

    def _replaces(self, retraction_seq: int, before: int) -> bool:
        """Say whether an import retracted a version that was imported before a seq, which thus still counts as so."""
        read = self.reading.log.read
        seqs = read(lookups.event_at, retraction_seq).data["retracts"]
        return any(is_imported(read(lookups.event_at, seq)) for seq in seqs if seq < before)

    def has_overtaken(self, valid_from: datetime | None) -> bool:
        """Say whether a new version would undo what was done here.

        One with a time would only bring back what was deleted since: a later value wins by valid time anyway.
        """
        if valid_from is None:
            return self.past.is_edited_since
        return self.past.deleted_us is not None and to_us(valid_from) <= self.past.deleted_us

    def guarded(self, writes: list[Write], superseded: Iterable[int] = ()) -> list[Write]:
        """Return the writes, on the condition that nobody else writes to the key first.

        A revert's copy is valid from the time of the revert, and would hide any version from before. So it is
        retracted, which leaves the version that it copied.
        """
        if seqs := sorted({*superseded, *self.past.copies}):
            writes = [self.writer.retraction(self.key, seqs, ends=False), *writes]
            self.past.copies = []
        return [writes[0].only_if(self._is_untouched), *writes[1:]]

    def _is_untouched(self, reader: Reader, _: Point) -> bool:
        namespace = self.reading.namespace
        if (seq := lookups.last_seq_of(reader, namespace, self.key)) <= self.last_seq:
            return True
        last = lookups.event_at(reader, seq)
        if is_imported(last) and last.run == self.writer.run:  # The key's versions began in the batch before.
            return True
        raise ConflictError(f"Other writers keep changing {self.key!r} in namespace {namespace!r}. Try again.")


def name_for(format: str, *content: Any) -> str:
    return f"{format}:{blake3(canonical(content)).hexdigest(16)}"


def is_imported(event: Event) -> bool:
    return _IMPORT_KEY.fullmatch(event.idempotency_key or "") is not None

"""Importing an export with history. The events keep their order, their writers and their causes."""

from array import array
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from functools import partial

import msgspec
from msgspec.structs import replace

from eventstore.errors import ConflictError, InvalidInputError
from eventstore.format.validate import check_namespace
from eventstore.log.drafts import Draft, numbered_key
from eventstore.log.log import Log
from eventstore.log.points import TAG_NAMESPACE, TAG_TYPE
from eventstore.log.txn import ReadTxn, WriteTxn
from eventstore.log.view import LogView
from eventstore.projections.entries import system_events
from eventstore.projections.entries.preconditions import require_writer
from eventstore.projections.entries.schema import (
    DELETE,
    MESSAGE,
    PUT,
    RETRACTION,
    is_message_key,
    is_override,
    is_override_pointer,
    is_summary_key,
)
from eventstore.projections.entries.writer import EntryWriter
from eventstore.tools.formats.memory_json import document
from eventstore.tools.formats.memory_json.event_checks import check_record
from eventstore.tools.formats.memory_json.event_records import EventRecord, absolute, point_in, with_seqs
from eventstore.tools.formats.memory_json.event_targets import EventTargets
from eventstore.tools.formats.memory_json.history_times import ImportTimes
from eventstore.tools.formats.subtree import WHOLE_STORE
from eventstore.tools.present.format_names import JSON
from eventstore.tools.present.wording import count
from eventstore.tools.textio.records import Record
from eventstore.tools.textio.temp_db import TempDb
from eventstore.util.reporting import Progress
from eventstore.util.times import start_us

_EVENTS_PER_REPORT = 1000
_decode = msgspec.msgpack.Decoder(EventRecord).decode


class HistorySource:
    """A checked history file, whose records are kept in a temporary database.

    They are appended in one transaction, so a reader sees all of them or none.
    """

    format = JSON

    def __init__(self, header: document.HistoryHeader, records: Iterable[Record], database: TempDb) -> None:
        self._run = database.execute
        self.exported_us = start_us(header.time)
        self.is_whole_store = header.namespace is None
        self.record_count = 0
        self._run("CREATE TABLE events (seq INTEGER PRIMARY KEY, encoded)")
        self._pointers: dict[int, EventRecord] = {}  # by the seq of the put that is yet to come
        last: EventRecord | None = None
        for record in records:
            if record.fault:
                raise InvalidInputError(record.fault)
            try:
                last = self._checked(document.convert(record.value, EventRecord), last)
                encoded = msgspec.msgpack.encode(replace(last, decoded=None))  # That field is only for people.
            except InvalidInputError as error:
                raise InvalidInputError(f"{record.location}: {error}") from None
            self._run("INSERT INTO events VALUES (?, ?)", (last.seq, encoded))
            self.record_count += 1
        self._require_no_pointer()

    def add(
        self, log: Log, writer: EntryWriter, dry_run: bool, progress: Progress | None
    ) -> tuple[int, int, list[str]]:
        def write(txn: WriteTxn) -> _Import:
            work = _Import(self, txn.view(), writer)
            for time_us, drafts in work.batches(progress):
                txn.append(drafts, time_us=time_us)
            return work

        if dry_run:
            work = _Import(self, log.view(), writer)
            for _ in work.batches(progress):
                pass
        else:
            log.require_writable()
            work = log.write(write)
        return work.added, work.present, work.notes()

    def records(self, *, reverse: bool = False) -> Iterator[EventRecord]:
        rows = self._run(f"SELECT encoded FROM events ORDER BY seq {'DESC' if reverse else 'ASC'}")
        return (_decode(encoded) for [encoded] in rows)

    def _checked(self, record: EventRecord, last: EventRecord | None) -> EventRecord:
        """Check a record, also against the one before it, and track the pointers to overriding puts."""
        check_record(record, whole_store=self.is_whole_store)
        if last and (record.seq <= last.seq or start_us(record.time) < start_us(last.time)):
            raise InvalidInputError("It is out of order: its seq or its time is before that of the record above it.")
        if start_us(record.time) > self.exported_us:
            raise InvalidInputError("Its time is after that of the export.")
        if not record.same_batch:
            self._require_no_pointer()
        if is_override_pointer(record):
            self._pointers[record.seq + record.data["override"]] = record
        elif is_override(record):
            pointer = self._pointers.get(record.seq)
            if pointer and (pointer.namespace, pointer.key) == (record.namespace, record.key):
                del self._pointers[record.seq]
        elif record.type in (system_events.TOUCH, system_events.REPEAT):
            row = self._run("SELECT encoded FROM events WHERE seq = ?", [record.data["seq"]]).fetchone()
            if row and ((entry := _decode(row[0])).type not in (PUT, MESSAGE) or entry.namespace != record.namespace):
                raise InvalidInputError(f"It names event {entry.seq}, which is not an entry of its namespace.")
        return record

    def _require_no_pointer(self) -> None:
        for seq, pointer in self._pointers.items():
            raise InvalidInputError(f"Event {pointer.seq} points to an overriding put, {seq}, which its batch lacks.")


class _Import:
    """One attempt to add the events that a log lacks: in each namespace, all those after the last one that it has."""

    def __init__(self, file: HistorySource, log: LogView, writer: EntryWriter) -> None:
        self._file, self._log, self._writer = file, log, writer
        self._root = WHOLE_STORE if file.is_whole_store else writer.namespace
        self._now = log.point()
        self._targets = EventTargets(log, self._now.seq)
        newest_first = partial(file.records, reverse=True)
        self._times = ImportTimes(newest_first, file.exported_us, self._now.time_us, keeps_times=not self._now.seq)
        self._file_seqs, self._seqs = array("q"), array("q")  # of the same events, in the file and here
        self._numbered_keys: dict[tuple[str, str], str] = {}  # of summaries, from the file's to those here
        self._opened: set[str] = set()
        self._tags: set[str] = set()
        self.added = self.present = self._erased = 0

    def batches(self, progress: Progress | None) -> Iterator[tuple[int, list[Draft]]]:
        """Yield each batch with its time. Except in a dry run, the caller must append it before asking for the next."""
        last_present = self._last_present()
        batch: list[EventRecord] = []
        for done, record in enumerate(self._file.records(), 1):
            if batch and not record.same_batch:
                yield self._draft_batch(batch)
                batch = []
            last, last_here = last_present.get(record.namespace, (0, 0))
            if record.seq <= last:
                self._match(record)
            elif self._is_complete(record):
                if record.type == TAG_TYPE:
                    self._require_new_tag(str(record.key))
                else:
                    self._require_unchanged(self._namespace_of(record), last_here)
                self.added += 1
                self._map(record, self._now.seq + self.added)
                batch.append(record)
            if progress and (done % _EVENTS_PER_REPORT == 0 or done == self._file.record_count):
                progress(done, self._file.record_count)
        if batch:
            yield self._draft_batch(batch)

    def notes(self) -> list[str]:
        notes = []
        if self.added and not self._times.keeps_times:
            notes.append(
                "The store was not empty, so the events are written at today's time. "
                "Entries and messages keep their own times as valid time."
            )
        if self.added and self._times.moved:
            notes.append("The export's times lie ahead of this clock, so they were moved to just before now.")
        if self.added:
            notes.append(f"The events keep their own runs. The point before the import is seq {self._now.seq}.")
        if self._erased:
            notes.append(f"Left out {count(self._erased, 'event')} that the store lacks, since it has later ones.")
        return notes

    def _last_present(self) -> dict[str, tuple[int, int]]:
        """Return, by namespace, the file's seq and the log's seq of the last event that both have."""
        found: dict[str, tuple[int, int]] = {}
        for record in self._file.records(reverse=True) if self._now.seq else ():
            if record.namespace not in found and (seq := self._targets.find(record, self._namespace_of(record))):
                found[record.namespace] = record.seq, seq
        return found

    def _match(self, record: EventRecord) -> None:
        """Map a record to the event that the log already has, or count it as erased."""
        if seq := self._targets.find(record, self._namespace_of(record)):
            self.present += 1
            self._map(record, seq)
        else:
            self._erased += 1

    def _map(self, record: EventRecord, seq: int) -> None:
        """Remember a record's seq in the log, and the new key of a summary."""
        self._file_seqs.append(record.seq)
        self._seqs.append(seq)
        if record.type in (PUT, DELETE, RETRACTION) and is_summary_key(key := str(record.key)):
            is_here = seq <= self._now.seq
            here = self._log.event(seq).key if is_here else numbered_key(_prefix_of(key), seq)
            self._numbered_keys.setdefault((record.namespace, key), str(here))

    def _is_complete(self, record: EventRecord) -> bool:
        """Say whether the entry that the event refers to, if any, is in the log. It may have been erased."""
        if record.type in (system_events.TOUCH, system_events.REPEAT):
            return self._translate(record.data["seq"]) is not None
        return record.type not in (DELETE, RETRACTION) or self._key_of(record) is not None

    def _require_unchanged(self, namespace: str, last_here: int) -> None:
        """Refuse a namespace that has events which the file lacks, or that the importer may not write to."""
        if namespace in self._opened:
            return
        if self._targets.has_events_after(namespace, last_here):
            raise ConflictError(
                f"The namespace {namespace!r} has events that are not in the file, and two histories cannot be merged. "
                "Nothing was written. Import into a new namespace or store, or import an export without history."
            )
        self._log.read(require_writer, replace(self._writer, namespace=namespace), self._now.seq)
        self._opened.add(namespace)

    def _require_new_tag(self, name: str) -> None:
        if name in self._tags or self._log.read(ReadTxn.last_seq, TAG_NAMESPACE, name):
            raise ConflictError(
                f"The tag {name!r} already names another point, and tags never move. "
                "Nothing was written. Import into a new store."
            )
        self._tags.add(name)

    def _draft_batch(self, batch: list[EventRecord]) -> tuple[int, list[Draft]]:
        drafts = [self._targets.draft(self._translate_record(record), self._namespace_of(record)) for record in batch]
        return self._times.time_us(batch[-1]), drafts

    def _translate_record(self, record: EventRecord) -> EventRecord:
        """Return the record with the log's seqs, times, keys and namespaces."""
        translated = with_seqs(self._times.dated(record), self._translate)
        assert translated  # `_is_complete` has checked that.
        data = translated.data
        if point := point_in(record):
            position = bisect_right(self._file_seqs, min(point["seq"], record.seq - 1))
            seq = self._seqs[position - 1] if position else self._seqs[0] - 1
            point = {"seq": seq, "time": self._times.point_time(point["time"])}
            data = point if record.type == TAG_TYPE else data | {"point": point}
        if record.type == system_events.RECEIPT and "namespace" in data and self._root != WHOLE_STORE:
            data = data | {"namespace": absolute(data["namespace"], self._root)}
        return replace(translated, key=self._key_of(record), data=data)

    def _key_of(self, record: EventRecord) -> str | None:
        """Return the event's key in the log. The keys of messages and summaries contain a seq, and so change."""
        if record.key is None or record.type not in (PUT, MESSAGE, DELETE, RETRACTION):
            return record.key
        if not is_message_key(record.key):
            return self._numbered_keys.get((record.namespace, record.key), record.key)
        seq = self._translate(int(record.key.rpartition("/")[2]))
        return numbered_key(_prefix_of(record.key), seq) if seq else None

    def _translate(self, seq: int) -> int | None:
        position = bisect_right(self._file_seqs, seq)
        return self._seqs[position - 1] if position and self._file_seqs[position - 1] == seq else None

    def _namespace_of(self, record: EventRecord) -> str:
        return check_namespace(absolute(record.namespace, self._root))


def _prefix_of(numbered: str) -> str:
    return numbered.rstrip("0123456789")

"""Importing the threads of `SqliteSaver`: what each one here lacks, unless it has gone its own way since.

A checkpoint holds a thread's whole state, and the one with the highest id is the latest. So a new one from the file
would hide what the saver has written here, or bring back what was deleted.
"""

from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from functools import cached_property, partial
from itertools import groupby

from msgspec.structs import replace

from eventstore.format.events import Event, NewEvent
from eventstore.format.validate import check_namespace
from eventstore.log.drafts import draft_event
from eventstore.log.points import Point
from eventstore.log.retry import StaleReadError
from eventstore.log.txn import ReadTxn
from eventstore.log.view import LogView
from eventstore.projections.entries.preconditions import may_write
from eventstore.projections.entries.reader import EntryReader
from eventstore.projections.entries.writer import EntryWriter, PendingWrite, WriteCondition
from eventstore.projections.threads.ropes import Rope
from eventstore.projections.threads.saver_events import (
    CHECKPOINT,
    DELETION,
    IMPORTED,
    PART,
    PARTS,
    THREAD_KEY,
    TYPES,
    WRITES,
    StoredCheckpoint,
    Value,
    join,
    key_of,
    last_saver_event,
)
from eventstore.tools.adapters.ids import segment
from eventstore.tools.formats.sqlite.checkpoints import CheckpointRow, EventMaker, WriteRow, is_encrypted
from eventstore.tools.formats.sqlite.tables import TableImporter, Tables, good_records, text_in
from eventstore.tools.ingest.batching import ADDED, PRESENT, ImportStep
from eventstore.tools.ingest.record_checks import FieldNames
from eventstore.tools.ingest.source import may_follow_erased
from eventstore.tools.present.wording import count
from eventstore.tools.textio.records import Record

_CHANGED, _ERASED = "checkpoint of a changed thread", "checkpoint before an erasure"

_THREADS = "SELECT thread_id FROM checkpoints GROUP BY thread_id ORDER BY min(checkpoint_id)"
_IDS = "SELECT rowid, checkpoint_ns, checkpoint_id FROM checkpoints WHERE thread_id IS ? ORDER BY checkpoint_id"
_ROW = """
    SELECT checkpoint_ns, checkpoint_id, parent_checkpoint_id, type, checkpoint, metadata
    FROM checkpoints WHERE rowid = ?
"""
_WRITES = """
    SELECT {}, task_id, idx, channel, type, value
    FROM writes WHERE thread_id = ? AND checkpoint_ns = ? AND checkpoint_id = ?
"""


class ThreadImporter(TableImporter):
    """Imports each thread's checkpoints in the order of their ids. A record is a checkpoint with its writes."""

    def __init__(self, tables: Tables, root: str) -> None:
        self.root, self.record_count = root, tables.one("SELECT count(*) FROM checkpoints")
        self._run = tables.database.execute
        self._thread_count = tables.one("SELECT count(DISTINCT thread_id) FROM checkpoints")
        self._writes_query = _WRITES.format(tables.column_or("writes", "task_path", "''"))
        self._changed_threads = FieldNames()
        self._whole_formats = FieldNames()
        self._has_ciphertext = False

    def records(self) -> Iterator[Record]:
        return (record for [thread_id] in self._run(_THREADS) for record in self._records_of(thread_id))

    def check(self, record: Record) -> CheckpointRow:
        thread_id, cells, writes = record.value
        self._namespace_of(text_in(thread_id, "thread_id"))
        row = CheckpointRow.of(cells, writes)
        self._whole_formats.add([row.rest[0]] if row.values is None else [])
        self._has_ciphertext |= is_encrypted(row.rest)
        return row

    def steps(self, reader: EntryReader, writer: EntryWriter) -> Iterator[ImportStep]:
        with closing(EventMaker(self.root)) as maker:
            for [thread_id] in self._run(_THREADS):
                thread = None
                for row in good_records(self._records_of(thread_id), self.check):
                    thread = thread or self._thread_here(reader.log, thread_id, writer)
                    step = thread.step(row, maker)
                    self._changed_threads.add([thread_id] if _CHANGED in step.outcomes else [])
                    yield step

    def notes(self, outcomes: Counter[str]) -> list[str]:
        found = f"{count(self.record_count, 'checkpoint')} of {count(self._thread_count, 'thread')}"
        notes = [f"Found {found}, for LangGraphSaver(store, {self.root!r})."]
        notes += self._whole_formats.notes("Give the saver the graph's own serializer, for the checkpoints in")
        if self._has_ciphertext:
            notes.append("SqliteSaver does not encrypt a checkpoint's metadata, so that is not encrypted here either.")
        if outcomes[_CHANGED]:
            left_out = count(outcomes[_CHANGED], "checkpoint")
            notes += self._changed_threads.notes(f"Left out {left_out} of threads that were written or deleted here")
        if outcomes[_ERASED]:
            notes.append(f"Left out {count(outcomes[_ERASED], 'older checkpoint')} that may have been erased here.")
        return notes

    def _records_of(self, thread_id: object) -> Iterator[Record]:
        for rowid, checkpoint_ns, checkpoint_id in self._run(_IDS, [thread_id]):
            writes = self._run(self._writes_query, [thread_id, checkpoint_ns, checkpoint_id]).fetchall()
            location = f"Checkpoint {checkpoint_id!r:.60} of thread {thread_id!r:.60}"
            yield Record(location, (thread_id, self._run(_ROW, [rowid]).fetchone(), writes))

    def _thread_here(self, log: LogView, thread_id: str, writer: EntryWriter) -> "_ThreadHere":
        ids = ((str(checkpoint_ns), str(id)) for _, checkpoint_ns, id in self._run(f"{_IDS} DESC", [thread_id]))
        return _ThreadHere(log, thread_id, replace(writer, namespace=self._namespace_of(thread_id)), ids)

    def _namespace_of(self, thread_id: str) -> str:
        return check_namespace(f"{self.root}/threads/{segment(thread_id)}")


class _ThreadHere:
    """A thread of the store, as it is before the import adds to it. `ids` are the file's, newest first."""

    def __init__(self, log: LogView, thread_id: str, writer: EntryWriter, ids: Iterator[tuple[str, str]]) -> None:
        self._log, self._thread_id, self._writer, self._namespace = log, thread_id, writer, writer.namespace
        self._last_erasure = log.last_erasure()
        self._last_seq = log.read(ReadTxn.last_seq_in, self._namespace)
        self._cleared_seq = max((event.seq for event in self._events_of(THREAD_KEY)), default=0)
        known = (self._ever_stored(key_of(*each)) for each in ids) if self._last_seq else ()
        self._newest = next(filter(None, known), None)

    def step(self, row: CheckpointRow, maker: EventMaker) -> ImportStep:
        stored = self._ever_stored(row.key)
        tasks = [[*writes] for _, writes in groupby(sorted(row.writes), lambda each: (each.task_path, each.task_id))]
        if stored:
            tasks = self._tasks_with_news(stored, tasks)
            if not tasks or not self._is_live(row.key):
                return ImportStep([PRESENT])
        if self._has_changed:
            return ImportStep([_CHANGED])
        if not stored and self._newest and row.id < self._newest.id and self._may_be_trimmed:
            return ImportStep([_ERASED])
        events = [] if stored else maker.checkpoint(self._thread_id, row)
        events += (event for writes in tasks for event in maker.writes(self._thread_id, row, writes))
        first, *rest = self._writes_for(events)
        return ImportStep([ADDED], [first.only_if(may_write(self._writer), self._is_untouched(row.key)), *rest])

    @cached_property
    def _has_changed(self) -> bool:
        """Whether the saver has written to the thread, or has deleted it or its latest checkpoint from the file."""
        if self._newest and not self._is_live(self._newest.key):
            return True
        for event in self._steps():
            if event.seq < self._cleared_seq:
                if IMPORTED in event.data and self._ever_stored(str(event.key)):
                    return True
            elif IMPORTED not in event.data and self._is_live(str(event.key), event.seq):
                return True
        return False

    @cached_property
    def _may_be_trimmed(self) -> bool:
        """Whether retention may have erased the thread's oldest checkpoints."""
        first = next(self._steps(), None)
        return first is not None and may_follow_erased(self._log, first.seq)

    def _steps(self) -> Iterator[Event]:
        events = self._log.events_in(self._namespace, 0, self._last_seq, below=False)
        return (event for event in events if event.type in (CHECKPOINT, WRITES))

    def _events_of(self, key: str) -> list[Event]:
        events = self._log.events_of(self._namespace, key, 0, self._last_seq) if self._last_seq else ()
        return [event for event in events if event.type in TYPES]

    def _ever_stored(self, key: str) -> StoredCheckpoint | None:
        """Return a checkpoint, even if the saver has deleted it. One that was reverted counts as never written."""
        return StoredCheckpoint.current([each for each in self._events_of(key) if each.type != DELETION or each.run])

    def _is_live(self, key: str, seq: int | None = None) -> bool:
        """Say whether a checkpoint, or with a `seq` that one of its events, is neither deleted nor reverted."""
        found = StoredCheckpoint.current([each for each in self._events_of(key) if each.seq > self._cleared_seq])
        return found is not None and seq in (None, found.saved.seq, *(each.seq for each in found.written))

    def _tasks_with_news(self, stored: StoredCheckpoint, tasks: list[list[WriteRow]]) -> list[list[WriteRow]]:
        """Return the writes of the tasks that have a new one. An interrupt or error replaces the one at its index."""
        known: dict[tuple[str, int], list[Value]] = {}
        for event in stored.written:
            for position, _, value in event.data["writes"]:
                known.setdefault((event.data["task_id"], position), []).append(value)

        def is_new(write: WriteRow) -> bool:
            values = known.get((write.task_id, write.position))
            loaded = ((format, join(rope, self._part)) for format, rope in values or ())
            return not values or (write.position < 0 and write.value not in loaded)

        with_news = {write.task_id for writes in tasks for write in writes if is_new(write)}
        return [writes for writes in tasks if writes[0].task_id in with_news]

    def _part(self, name: str) -> Rope:
        return next((event.data for event in self._events_of(PARTS + name)), [])

    def _writes_for(self, events: list[NewEvent]) -> list[PendingWrite]:
        """Return the events as this import's writes, without the parts that the thread has already."""

        def missing(txn: ReadTxn) -> list[NewEvent]:
            key = partial(txn.key, self._namespace)
            return [each for each in events if each.type != PART or not last_saver_event(key(str(each.key)))]

        by = {"actor": self._writer.actor, "run": self._writer.run, "reason": self._writer.reason}
        return [PendingWrite(draft_event(replace(event, **by))) for event in self._log.read(missing)]

    def _is_untouched(self, key: str) -> WriteCondition:
        """Return the condition that only imports have written to the thread since, and none to this checkpoint."""

        def holds(txn: ReadTxn, _: Point) -> bool:
            if (seq := txn.last_seq_in(self._namespace)) > self._last_seq:
                last = txn.event(seq)
                if type(last.data) is not dict or IMPORTED not in last.data:
                    raise StaleReadError(f"Other writers keep changing the thread {self._thread_id!r}. Try again.")
            if txn.last_seq(self._namespace, key) > self._last_seq or txn.last_erasure() != self._last_erasure:
                raise StaleReadError(f"Imports or erasures keep changing the thread {self._thread_id!r}. Try again.")
            return True

        return holds

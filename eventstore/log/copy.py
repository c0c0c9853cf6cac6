"""Copying records to the end of another table, for backups, forks, purges, repairs and replicas.

The copy builds its own indexes, and applies the erasures that it meets. `extend_table` keeps the target readable
throughout. `bulk_load` is faster, for a table that nobody reads yet.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from operator import itemgetter, methodcaller

from eventstore.errors import ConflictError, IntegrityError
from eventstore.format import records
from eventstore.format.events import Event
from eventstore.log import indexes, lookups, scan, tombstones
from eventstore.log.scan import EventAndRecord
from eventstore.log.seals import Secret
from eventstore.log.store_format import record_format
from eventstore.log.tombstones import apply_erasures, has_bodies
from eventstore.log.view import LogView
from eventstore.storage.kv import BulkTarget, KvWriter, Readable, Row, T
from eventstore.storage.lmdb.head_file import unverified_head
from eventstore.util.reporting import Progress

RecordTransform = Callable[[EventAndRecord], EventAndRecord]
Loader = Callable[[BulkTarget, Iterable[EventAndRecord], int, Progress | None], None]

MAX_BUFFERED_POSTINGS = 500_000  # A posting takes about 90 bytes, and a row counts as two.

_ROWS_PER_COMMIT = 8192
_EVENTS_PER_COMMIT = 16_384
_BYTES_PER_COMMIT = 16 * 1024 * 1024


def read_records(log: LogView, after: int, until: int) -> Iterator[EventAndRecord]:
    """Yield each event of a range with its stored record, checked, for a copy that is written outside the log."""
    return scan.stored_records(log.rows, after, until)


def make_resealer(secret: Secret | None, log_id: str) -> RecordTransform:
    """Return a transform that seals a record for the given log or, without a secret, removes its seal."""
    reseal = partial(secret.seal, bytes.fromhex(log_id)) if secret else partial(records.with_seal, seal=b"")
    return lambda found: (found[0], reseal(found[1]))


def catch_up(
    source: Readable,
    target: BulkTarget,
    load: Loader,
    progress: Progress | None,
    transform: RecordTransform | None = None,
) -> int:
    """Copy the events that the target lacks, up to the source's head, and return their number."""
    after, until = target.read(lookups.last_seq), source.read(lookups.last_seq)
    found = scan.stored_records(source, after, until)
    load(target, map(transform, found) if transform else found, until, progress)
    return until - after


def extend_table(target: BulkTarget, found: Iterable[EventAndRecord], total: int, progress: Progress | None) -> None:
    """Append records to a table that may be in use.

    Each commit ends with a whole batch, so the table is a valid log even if the copy is interrupted.
    """
    for chunk in _with_progress(chunks_of(found), total, progress):
        target.write(partial(append_chunk, chunk))


def bulk_load(target: BulkTarget, found: Iterable[EventAndRecord], total: int, progress: Progress | None) -> None:
    """Append records to a table that nobody reads yet, in linear time. It is not a valid log until this returns.

    A commit rewrites each page that it touches. Once the indexes are large, neighbouring events share no index page, so
    indexing them as they come would write a page for each event. Here the index rows are buffered, and written sorted.
    """
    buffer = _IndexBuffer(target)
    for chunk in _with_progress(chunks_of(found, whole_batches=False), total, progress):
        events = [event for event, _ in chunk]
        buffer.add(target.write(partial(_append_unindexed, chunk, events)), events)
        if erasures := _erasures_among(events):
            if target.read(has_bodies, erasures):  # Those events were copied already, and must be unindexed.
                buffer.flush()
            target.write(partial(apply_erasures, erasures=erasures))
    buffer.flush()


def chunks_of(found: Iterable[EventAndRecord], *, whole_batches: bool = True) -> Iterator[list[EventAndRecord]]:
    """Group records into chunks that each fit one commit. With `whole_batches`, no batch is split."""
    chunk: list[EventAndRecord] = []
    size = 0
    for each in found:
        chunk.append(each)
        size += len(each[1])
        if (len(chunk) >= _EVENTS_PER_COMMIT or size >= _BYTES_PER_COMMIT) and (
            each[0].ends_batch or not whole_batches
        ):
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk


def append_chunk(chunk: list[EventAndRecord], writer: KvWriter) -> None:
    """Append records, index them, and apply the erasures among them."""
    events = [event for event, _ in chunk]
    _append_records(chunk, writer)
    indexes.add_events(writer, events)
    apply_erasures(writer, _erasures_among(events))


def _with_progress(
    chunks: Iterable[list[EventAndRecord]], total: int, progress: Progress | None
) -> Iterator[list[EventAndRecord]]:
    for chunk in chunks:
        yield chunk
        if progress and chunk[-1][0].seq < total:
            progress(chunk[-1][0].seq, total)
    if progress:
        progress(total, total)


def _append_records(chunk: list[EventAndRecord], writer: KvWriter) -> None:
    """Append records without indexing them. They must continue the table's chain, even if a repair has built them."""
    head = unverified_head(writer)
    seq, last_hash = head.seq, head.hash
    if chunk[0][0].seq <= seq:
        raise ConflictError("Another run has just written to the same backup.")
    for event, _ in chunk:
        if event.seq != seq + 1 or event.prev_hash != last_hash:
            raise IntegrityError(f"Event {event.seq} does not follow from event {seq}.", event.seq)
        seq, last_hash = event.seq, event.hash
    writer.append(list(zip(records.record_keys(head.seq + 1, len(chunk)), map(itemgetter(1), chunk), strict=True)))
    record_format(writer, map(itemgetter(0), chunk))


def _erasures_among(events: Iterable[Event]) -> list[Event]:
    return [event for event in events if tombstones.is_audit_event(event, tombstones.ERASURE)]


def _append_unindexed(chunk: list[EventAndRecord], events: list[Event], writer: KvWriter) -> list[Row]:
    """Append records, and return the namespace index's rows for the seq ranges that have ended.

    Ranges that reach the chunk's end are written now, so that the next chunk can extend them.
    """
    _append_records(chunk, writer)
    rows, last = indexes.range_rows(writer, events), indexes.pack(events[-1].seq)
    writer.put([row for row in rows if row[1] == last])
    return [row for row in rows if row[1] != last]


class _IndexBuffer:
    """Collects index rows in memory, and writes them in key order."""

    def __init__(self, table: BulkTarget) -> None:
        self._table = table
        self._rows: list[Row] = []
        self._postings: list[bytes] = []  # each is the row key of a version list, followed by a seq

    def add(self, run_rows: list[Row], events: list[Event]) -> None:
        rows, postings = indexes.key_rows(events)
        self._rows += run_rows + rows
        self._postings += map(b"".join, postings)
        if len(self._postings) + 2 * len(self._rows) >= MAX_BUFFERED_POSTINGS:
            self.flush()

    def flush(self) -> None:
        self._rows.sort(key=itemgetter(0))
        self._postings.sort()
        for rows in _slices(self._rows):
            self._table.write(methodcaller("put", rows))
        for postings in _slices(self._postings):
            self._table.write(partial(_add_postings, postings))
        self._rows, self._postings = [], []


def _add_postings(postings: Sequence[bytes], writer: KvWriter) -> None:
    indexes.add_postings(writer, ((each[:-8], each[-8:]) for each in postings))


def _slices(items: list[T]) -> Iterator[list[T]]:
    return (items[start : start + _ROWS_PER_COMMIT] for start in range(0, len(items), _ROWS_PER_COMMIT))

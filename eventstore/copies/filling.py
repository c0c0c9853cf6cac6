"""Filling a table that nobody reads yet, in time that grows with the log and no faster.

A commit rewrites each page that it touches. Once the indexes are large, neighbouring events share none, so indexing
them as they come would write a page an event. Here their rows wait, and go in by the half million, sorted.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from operator import itemgetter, methodcaller

from eventstore import indexes
from eventstore.backends.base import Row, T, Table, Writer
from eventstore.copies.copying import Stored, append_records, chunks_of, erasures_among, reporting
from eventstore.events import Event
from eventstore.progress import Progress
from eventstore.wiping import has_bodies, wipe

MOST_WAITING = 500_000  # in listings, of about 90 bytes. A row takes twice that.
_ROWS_A_COMMIT = 8192


def fill_table(fresh: Table, found: Iterable[Stored], total: int, progress: Progress | None) -> None:
    """The table is no sound log until this returns."""
    waiting = _Waiting(fresh)
    for chunk in reporting(chunks_of(found, whole_batches=False), total, progress):
        events = [event for event, _ in chunk]
        waiting.add(fresh.write(partial(_append, chunk, events)), events)
        if erasures := erasures_among(events):
            if fresh.read(has_bodies, erasures):  # They were copied before it, and must be taken out of the indexes.
                waiting.flush()
            fresh.write(partial(wipe, erasures=erasures))
    waiting.flush()


def _append(chunk: list[Stored], events: list[Event], writer: Writer) -> list[Row]:
    """Return the rows of the runs that have ended. The others go in now, for the next chunk to carry on."""
    append_records(chunk, writer)
    rows, last = indexes.run_rows(writer, events), indexes.pack(events[-1].seq)
    writer.put([row for row in rows if row[1] == last])
    return [row for row in rows if row[1] != last]


class _Waiting:
    def __init__(self, table: Table) -> None:
        self._table = table
        self._rows: list[Row] = []
        self._listings: list[bytes] = []  # each a list's row key, and then a seq

    def add(self, run_rows: list[Row], events: list[Event]) -> None:
        rows, listings = indexes.key_rows(events)
        self._rows += run_rows + rows
        self._listings += map(b"".join, listings)
        if len(self._listings) + 2 * len(self._rows) >= MOST_WAITING:
            self.flush()

    def flush(self) -> None:
        self._rows.sort(key=itemgetter(0))
        self._listings.sort()
        for rows in _sliced(self._rows):
            self._table.write(methodcaller("put", rows))
        for listings in _sliced(self._listings):
            self._table.write(partial(_add_listings, listings))
        self._rows, self._listings = [], []


def _add_listings(listings: Sequence[bytes], writer: Writer) -> None:
    indexes.add_listings(writer, ((each[:-8], each[-8:]) for each in listings))


def _sliced(items: list[T]) -> Iterator[list[T]]:
    return (items[start : start + _ROWS_A_COMMIT] for start in range(0, len(items), _ROWS_A_COMMIT))

"""Appending a file of any length in batches.

Every write has an idempotency key that is derived from its record, so an import can be killed and run again. If two
imports run at once, one gets a conflict and checks again what is missing.
"""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing

import msgspec

from eventstore.errors import ConflictError
from eventstore.log.log import Log
from eventstore.log.retry import StaleReadError, retry_if_stale
from eventstore.projections.entries.reader import EntryReader
from eventstore.projections.entries.writer import EntryWriter, PendingWrite
from eventstore.projections.memory.transaction import commit
from eventstore.util.reporting import Progress

BATCH_RECORDS = 1000
BATCH_BYTES = 4 * 1024 * 1024

ADDED, PRESENT = "added", "present"

_MAX_ATTEMPTS_WITHOUT_PROGRESS = 20


class ImportStep(msgspec.Struct, frozen=True, gc=False):
    """The outcomes of one record or a few, and their writes, which must go into the same batch."""

    outcomes: Sequence[str]
    writes: Sequence[PendingWrite] = ()


class BatchedSource(ABC):
    """The base class of sources that are appended in batches.

    Their `record_count` records have been checked and copied to disk, so later changes to the file have no effect.
    """

    record_count = 0

    @abstractmethod
    def steps(self, reader: EntryReader, writer: EntryWriter, progress: Progress) -> Generator[ImportStep, None, None]:
        """Yield the steps for all records. `progress` reports any work that is needed before the first step."""

    @abstractmethod
    def notes(self, outcomes: Counter[str]) -> list[str]: ...

    def add(
        self, log: Log, writer: EntryWriter, dry_run: bool, progress: Progress | None
    ) -> tuple[int, int, list[str]]:
        """Append the missing records, and return how many were added, how many were present, and the notes."""
        scale = _ProgressScale(progress, self.record_count)
        added_before = furthest = 0

        def attempt() -> Counter[str] | None:
            """Return the outcomes, or None if it met another writer after getting further than any attempt before."""
            nonlocal added_before, furthest
            view = log.view()
            reader, outcomes = EntryReader(view, writer.namespace, view.point()), Counter[str]()
            try:
                with closing(self.steps(reader, writer, scale.prepared)) as steps:
                    for batch in _group_into_batches(steps):
                        if batch.writes and not dry_run:
                            commit(log, writer, batch.writes, None)
                        outcomes.update(batch.outcomes)
                        scale.done(outcomes.total())
            except ConflictError as conflict:  # Another writer changed a key, or used an idempotency key first.
                added_before += outcomes[ADDED]
                if outcomes.total() <= furthest:
                    raise StaleReadError(str(conflict)) from conflict
                furthest = outcomes.total()
                return None
            return outcomes

        outcomes = None
        while outcomes is None:
            outcomes = retry_if_stale(attempt, _MAX_ATTEMPTS_WITHOUT_PROGRESS)
        return added_before + outcomes[ADDED], max(0, outcomes[PRESENT] - added_before), self.notes(outcomes)


class _ProgressScale:
    """Reports the preparation and the records on one scale, which never runs backwards on a retry."""

    def __init__(self, progress: Progress | None, records: int) -> None:
        self._progress, self._records = progress, records
        self._lead = self._shown = 0

    def prepared(self, done: int, total: int) -> None:
        if not self._shown:
            self._lead = total
        self._show(min(done, self._lead))

    def done(self, records: int) -> None:
        self._show(self._lead + records)

    def _show(self, done: int) -> None:
        if self._progress and done > self._shown:
            self._shown = done
            self._progress(done, self._lead + self._records)


def _group_into_batches(steps: Iterable[ImportStep]) -> Iterator[ImportStep]:
    outcomes: list[str] = []
    writes: list[PendingWrite] = []
    size = 0
    for step in steps:
        outcomes += step.outcomes
        for write in step.writes:
            writes.append(write)
            size += len(write.draft.encoded)
        if len(outcomes) >= BATCH_RECORDS or size >= BATCH_BYTES:
            yield ImportStep(outcomes, writes)
            outcomes, writes, size = [], [], 0
    if outcomes:
        yield ImportStep(outcomes, writes)

"""Appending a file of any length, batch by batch.

Every write has an idempotency key that follows from its record. So an import can be killed and run again, and of two
that run at once, one collides with the other and looks anew at what is missing.
"""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing

import msgspec

from eventstore.errors import ConflictError
from eventstore.log import Log
from eventstore.progress import Progress
from eventstore.projections.memory.committing import commit
from eventstore.projections.memory.reading import Reading
from eventstore.projections.memory.writes import Write, Writer

BATCH_RECORDS = 1000
BATCH_BYTES = 4 * 1024 * 1024

ADDED, PRESENT = "added", "present"

_MOST_ATTEMPTS_IN_VAIN = 20


class Step(msgspec.Struct, frozen=True, gc=False):
    """What becomes of one record or a few, with writes that must share a batch."""

    outcomes: Sequence[str]
    writes: Sequence[Write] = ()


class BatchedSource(ABC):
    """Its `record_count` records have been checked and wait on disk, so a file that changes meanwhile does no harm."""

    record_count = 0

    @abstractmethod
    def steps(self, reading: Reading, writer: Writer, progress: Progress) -> Generator[Step, None, None]:
        """Go through the records. `progress` is for any work that comes before the first."""

    @abstractmethod
    def notes(self, outcomes: Counter[str]) -> list[str]: ...

    def add(self, log: Log, writer: Writer, dry_run: bool, progress: Progress | None) -> tuple[int, int, list[str]]:
        bar = _Bar(progress, self.record_count)
        added_before = furthest = attempts_in_vain = 0
        while True:
            reading, outcomes = Reading(log, writer.namespace, log.point(None)), Counter[str]()
            try:
                with closing(self.steps(reading, writer, bar.prepared)) as steps:
                    for batch in _in_batches(steps):
                        if batch.writes and not dry_run:
                            commit(log, writer, batch.writes, None)
                        outcomes.update(batch.outcomes)
                        bar.done(outcomes.total())
            except ConflictError:
                attempts_in_vain = 0 if outcomes.total() > furthest else attempts_in_vain + 1
                if attempts_in_vain == _MOST_ATTEMPTS_IN_VAIN:
                    raise
                added_before, furthest = added_before + outcomes[ADDED], max(furthest, outcomes.total())
            else:
                return added_before + outcomes[ADDED], max(0, outcomes[PRESENT] - added_before), self.notes(outcomes)


class _Bar:
    """One scale for the work before the first record and for the records. It never runs backwards."""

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


def _in_batches(steps: Iterable[Step]) -> Iterator[Step]:
    outcomes: list[str] = []
    writes: list[Write] = []
    size = 0
    for step in steps:
        outcomes += step.outcomes
        writes += step.writes
        size += sum(len(write.draft.encoded) for write in step.writes)
        if len(outcomes) >= BATCH_RECORDS or size >= BATCH_BYTES:
            yield Step(outcomes, writes)
            outcomes, writes, size = [], [], 0
    if outcomes:
        yield Step(outcomes, writes)

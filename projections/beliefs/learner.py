"""Learning from messages: handing out the backlog a portion at a time, and recording each result in one batch.

The extractor runs between those two steps, under no lock, in whatever way the caller runs it.
"""

from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice

import msgspec
from blake3 import blake3

from eventstore.errors import ConflictError, InvalidInputError
from eventstore.format.events import Causes, Event
from eventstore.log.points import Point
from eventstore.log.retry import StaleReadError
from eventstore.log.txn import ReadTxn
from eventstore.projections.beliefs.backlog import BacklogReader
from eventstore.projections.beliefs.claims import OutdatedResultError, plan_key
from eventstore.projections.beliefs.facts import Claim, check_facts
from eventstore.projections.beliefs.portions import Portion, next_portion
from eventstore.projections.entries import system_events
from eventstore.projections.entries.reader import EntryReader
from eventstore.projections.entries.schema import DELETE, PUT, Change, Entry, entry_of, has_same_value
from eventstore.projections.entries.writer import EntryWriter, PendingWrite
from eventstore.projections.memory.memory import writer_of
from eventstore.projections.memory.transaction import transact
from eventstore.projections.memory.view import MemoryView, check_limit, reader_of
from eventstore.util.reporting import Progress

MAX_PORTION_SIZE = 1000

_MAX_ATTEMPTS = 5


class Learning(msgspec.Struct, frozen=True):
    """The result of `learn`.

    `messages` are the seqs of the messages that it learned from. `changes` are those of the keys' present values, and
    `not_current` the other values that it wrote, for the past or the future. A mere repeat is in neither. `seqs` are
    all its events, for `revert`.
    """

    messages: list[int] = []
    changes: list[Change] = []
    not_current: list[Entry] = []
    seqs: list[int] = []


class Learner:
    """One call of `learn`. It covers the messages that are unlearned when it hands out its first portion."""

    def __init__(
        self,
        memory: MemoryView,
        conversation: str | None,
        below: bool,
        limit: int | None,
        portion_size: int,
        progress: Progress | None,
        reason: str | None,
        causes: Causes,
        idempotency_key: str | None,
    ) -> None:
        if type(portion_size) is not int or not 1 <= portion_size <= MAX_PORTION_SIZE:
            raise InvalidInputError(f"portion_size must be from 1 to {MAX_PORTION_SIZE:,}, not {portion_size!r:.40}.")
        self._log, self._writer = writer_of(memory, reason, causes)
        self._memory, self._conversation, self._backlog = memory, conversation, BacklogReader(bool(below))
        self._limit, self._portion_size, self._progress = check_limit(limit), portion_size, progress
        self._idempotency_key = idempotency_key
        self._waiting: deque[int] | None = None
        self._total = self._batches = self._attempts = 0
        self.result = Learning()

    def next_portion(self) -> Portion | None:
        """Return what the extractor is to be given next, or None if all is done."""
        # With nothing to write, this refuses a writer that may not write, and finds the batches of an earlier attempt.
        while events := transact(self._log, self._writer, lambda _: [], self._batch_key(), _is_learning):
            self._count(events)
        view = self._memory.at(None)
        reader = reader_of(view)
        if self._waiting is None:
            self._waiting = deque(self._to_learn(reader))
            self._total = len(self._waiting)
        waiting = self._waiting
        unlearned = self._backlog.seqs(reader)
        while waiting and waiting[0] not in unlearned:
            waiting.popleft()
            self._attempts = 0
        if self._progress and self._total:
            self._progress(self._total - len(waiting), self._total)
        if not waiting and self._batches > 1:
            self._backlog.save(reader)
        backlog = filter(None, (reader.written(seq) for seq in waiting if seq in unlearned))
        return next_portion(view, backlog, self._portion_size)

    def record(self, portion: Portion, result: object) -> None:
        """Record an extractor's result. If that is outdated, the next portion has the same messages again."""
        try:
            self._count(record(self._memory, self._writer, portion, result, self._backlog, self._batch_key()))
        except OutdatedResultError as error:
            self._attempts += 1
            if self._attempts == _MAX_ATTEMPTS:
                raise ConflictError(f"Gave up after {_MAX_ATTEMPTS} attempts, since {error}. Try again.") from None

    @contextmanager
    def noting_progress(self) -> Iterator[None]:
        """Add to any exception what was learned before it, since that stays."""
        try:
            yield
        except Exception as error:
            if learned := self.result.messages:
                error.add_note(f"Earlier portions stay recorded, up to the message with seq {learned[-1]}.")
            raise

    def _to_learn(self, reader: EntryReader) -> Iterator[int]:
        """Yield the seqs that this call covers. A retry only finishes its first attempt, and takes no later message."""
        seqs = self._backlog.in_order(reader, self._conversation)
        until = self.result.seqs[0] if self.result.seqs else reader.point.seq
        left = None if self._limit is None else max(0, self._limit - len(self.result.messages))
        return islice((seq for seq in seqs if seq <= until), left)

    def _batch_key(self) -> str | None:
        key = self._idempotency_key
        if key is None or not self._batches:
            return key
        return f"learn:{blake3(key.encode()).hexdigest(16)}:{self._batches + 1}"

    def _count(self, events: list[Event]) -> None:
        self._batches += 1
        batch = learning_of(reader_of(self._memory), events)
        for name in Learning.__struct_fields__:
            getattr(self.result, name).extend(getattr(batch, name))


def record(
    memory: MemoryView,
    writer: EntryWriter,
    portion: Portion,
    result: object,
    backlog: BacklogReader,
    idempotency_key: str | None,
) -> list[Event]:
    """Append an extractor's result for a portion as one batch, or raise OutdatedResultError."""
    by_key: dict[str, list[Claim]] = defaultdict(list)
    for claim in check_facts(result, portion.messages):
        by_key[claim.key].append(claim)
    seqs = [message.seq for message in portion.messages]
    keys = [(writer.namespace, key) for key in (system_events.LEARNING_KEY, *by_key)]
    keys += [(message.namespace, message.key) for message in portion.messages]

    def plan(reader: EntryReader) -> list[PendingWrite]:
        last_erasure = reader.log.last_erasure()
        if not backlog.seqs(reader) >= set(seqs):
            raise OutdatedResultError("some of the messages were deleted or learned from meanwhile")
        if last_erasure > portion.seen and not all(reader.written(each.seq) for each in portion.shown()):
            raise OutdatedResultError("a fact or an earlier message was erased meanwhile, and the result may quote it")

        def is_unchanged(txn: ReadTxn, _: Point) -> bool:
            if txn.last_erasure() != last_erasure or any(txn.last_seq(*key) > reader.point.seq for key in keys):
                raise StaleReadError(f"Other writers keep changing the facts in {reader.namespace!r}. Try again.")
            return True

        writes = [write for claims in by_key.values() for write in plan_key(reader, writer, claims, portion.seen)]
        return [writer.system_event(system_events.LEARNING, {"messages": seqs}).only_if(is_unchanged), *writes]

    return transact(reader_of(memory).log.handle, writer, plan, idempotency_key, _is_learning)


def learning_of(reader: EntryReader, batch: list[Event]) -> Learning:
    """Return the result of one recorded batch."""
    first, last = batch[0], batch[-1]
    written = [entry_of(event) for event in batch if event.type in (PUT, DELETE)]
    keys = list(dict.fromkeys(entry.key for entry in written))
    deletions = {entry.key: entry for entry in written if entry.deleted}
    before, after = (reader.at(Point(seq, first.time_us)).get_many(keys) for seq in (first.seq, last.seq))
    changes = [
        Change(reader.namespace, key, old, new, None if new else deletions.get(key))
        for key, old, new in zip(keys, before, after, strict=True)
        if not _says_the_same(old, new)
    ]
    current = dict(zip(keys, after, strict=True))
    puts = (entry for entry in written if not (entry.deleted or entry.sources))
    not_current = [entry for entry in puts if not ((now := current[entry.key]) and has_same_value(entry, now))]
    return Learning(first.data["messages"], changes, not_current, [event.seq for event in batch])


def _says_the_same(old: Entry | None, new: Entry | None) -> bool:
    if old is None or new is None:
        return old is new
    has_same_time = (old.valid_from, old.valid_until) == (new.valid_from, new.valid_until)
    return has_same_time and old.grade == new.grade and has_same_value(old, new)


def _is_learning(batch: list[Event]) -> bool:
    return batch[0].type == system_events.LEARNING

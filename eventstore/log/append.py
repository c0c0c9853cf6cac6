"""Appending one batch inside a write transaction: checking its conditions, dating, encoding and indexing it."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING

from msgspec.structs import astuple, replace

from eventstore.errors import ConflictError, EventStoreError, InvalidInputError
from eventstore.format import records
from eventstore.format.events import ERASED, Event, Head
from eventstore.format.validate import canonical_bytes
from eventstore.log import indexes, lookups
from eventstore.log.drafts import Draft, Expectations
from eventstore.log.store_format import record_format
from eventstore.storage.kv import KvReader, KvWriter, Row, T
from eventstore.util.times import LATEST_US, Clock, system_clock

if TYPE_CHECKING:
    from eventstore.log.txn import ReadTxn, WriteTxn

# A check that runs in the write transaction, just before its batch is added, so no other write can come in between.
# It gets the transaction and the batch's time. It raises to reject the batch, or returns False to skip it. It may also
# fill in the list of drafts, if their content depends on what it reads, unless the append has an idempotency key.
Precondition = Callable[["ReadTxn", int], bool]
Outcome = list[Event] | EventStoreError


class Batch:
    """Drafts that are appended atomically, with their conditions. The first draft carries the idempotency key."""

    __slots__ = ("_attempt", "_drafts", "_expect", "_precondition")

    def __init__(self, drafts: Sequence[Draft], expect: Expectations | None, precondition: Precondition | None) -> None:
        self._drafts = drafts
        self._expect = expect
        self._precondition = precondition
        self._attempt: list[Event] = []

    def prepare(self, txn: "WriteTxn", last: Event | None) -> tuple[list[Event], list[Row]]:
        """Return the batch's events, and the records to write for them: none if they are in the log already.

        Raises if the batch is rejected. It writes nothing, so the other batches of the transaction can still commit.
        """
        reader = txn.rows
        if earlier := self.committed_attempt(reader) or _find_by_idempotency_key(reader, self._drafts):
            return earlier, []
        for (namespace, key), expected in (self._expect or {}).items():
            _require_last_seq(reader, namespace, key, expected)
        time_us = txn.next_time_us(last)
        if (self._precondition and not self._precondition(txn, time_us)) or not self._drafts:
            return [], []
        self._attempt, rows = _encode(reader, self._drafts, last, time_us)
        return self._attempt, rows

    def reads_the_log(self) -> bool:
        """Return whether the outcome of `prepare` can depend on the batches before this one in its transaction."""
        return bool(self._precondition or self._expect) or any(
            draft.body.source_count or draft.body.idempotency_key is not None for draft in self._drafts
        )

    def committed_attempt(self, reader: KvReader) -> list[Event]:
        """Return the events of the last `prepare` if they were committed, or else none.

        A leader that is interrupted during a group commit cannot know whether the commit happened.
        """
        if self._attempt:
            record = reader.get(records.record_key(self._attempt[-1].seq))
            if record and records.unverified_hash(record) == self._attempt[-1].hash:
                return self._attempt
        return []


def is_draft_of(draft: Draft, stored: Event) -> bool:
    """Return whether an event has a draft's content, ignoring the idempotency key by which it was found."""
    body = (draft.numbered_as(stored.seq) if draft.numbered else draft).body
    body = replace(body, idempotency_key=stored.idempotency_key)
    wanted = records.make_event(stored.seq, stored.time_us, stored.hash, stored.prev_hash, stored.flags, body)
    return canonical_bytes(astuple(wanted)) == canonical_bytes(astuple(stored))


def write_batches(take: Callable[[], Mapping[T, Batch]], txn: "WriteTxn") -> dict[T, Outcome]:
    """Write the independent batches that `take` gives, and return their outcomes. A rejected one fails no other.

    Batches are indexed together, which is faster, up to the next one whose checks must see them.
    """
    last = txn.last_event()
    outcomes: dict[T, Outcome] = {}
    new_events: list[Event] = []
    new_rows: list[Row] = []
    for name, batch in take().items():
        if new_rows and batch.reads_the_log():
            write_events(txn.rows, new_events, new_rows)
            new_events, new_rows = [], []
        try:
            events, rows = batch.prepare(txn, last)
        except EventStoreError as error:
            outcomes[name] = error
            continue
        if rows:
            new_events += events
            new_rows += rows
            last = events[-1]
        outcomes[name] = events
    if new_rows:
        write_events(txn.rows, new_events, new_rows)
    return outcomes


def write_events(writer: KvWriter, events: Sequence[Event], rows: Sequence[Row]) -> None:
    """Add encoded records to the table, and index their events."""
    writer.append(rows)
    indexes.add_events(writer, events)
    record_format(writer, events)


def append_within(writer: KvWriter, drafts: Sequence[Draft], clock: Clock) -> list[Event]:
    """Append a batch to a table that has no `Log`, such as the volume that a fork or a repair is building."""
    last = lookups.last_event(writer)
    return append_at(writer, drafts, last, next_time_us(last, clock(), is_system_clock=clock is system_clock))


def append_at(writer: KvWriter, drafts: Sequence[Draft], last: Event | None, time_us: int) -> list[Event]:
    """Append a batch with a given time after the event `last`, in an open transaction."""
    if earlier := _find_by_idempotency_key(writer, drafts):
        return earlier
    events, rows = _encode(writer, drafts, last, time_us)
    write_events(writer, events, rows)
    return events


def next_time_us(last: Event | None, now_us: int, *, is_system_clock: bool) -> int:
    """Return the time of the batch that follows `last`. Event times never decrease.

    If the system clock is behind the log, the batch gets the next microsecond, because a reader may already have been
    given the final answer for the last event's time.
    """
    if last is None or now_us >= last.time_us:
        return now_us
    return min(last.time_us + 1, LATEST_US) if is_system_clock else last.time_us


def idempotency_conflict(namespace: str, key: str, seq: int) -> ConflictError:
    return ConflictError(
        f"The idempotency key {key!r} in namespace {namespace!r} was used at event {seq}, with other content. "
        "A retry must repeat the whole write, with its actor, run and reason; a new write needs a new key."
    )


def _find_by_idempotency_key(reader: KvReader, drafts: Sequence[Draft]) -> list[Event]:
    """Return the events of an earlier append with this idempotency key, if there was one."""
    if not drafts or (key := drafts[0].body.idempotency_key) is None:
        return []
    namespace = drafts[0].body.namespace
    first = lookups.seq_of_idempotency_key(reader, namespace, key)
    if not first:
        return []
    events = []
    for seq, draft in enumerate(drafts, first):
        stored = lookups.event_at(reader, seq)
        events.append(stored)
        is_last = len(events) == len(drafts)
        if stored.ends_batch != is_last or not is_draft_of(draft, stored):
            raise idempotency_conflict(namespace, key, first)
    return events


def _encode(
    reader: KvReader, drafts: Sequence[Draft], last: Event | None, time_us: int
) -> tuple[list[Event], list[Row]]:
    """Check the drafts' causes and idempotency keys, and return their events and records, chained to `last`."""
    head = Head(last.seq, last.hash) if last else records.EMPTY_HEAD
    first = head.seq + 1
    bodies, encoded = [], []
    for seq, draft in enumerate(drafts, first):
        if draft.numbered:
            draft = draft.numbered_as(seq)
        body = draft.body
        if body.causes:
            _require_earlier(body.causes, first, seq)
            _require_unerased(reader, body.causes[: body.source_count], first)
        if body.idempotency_key is not None and seq > first:
            _require_unused(reader, body.namespace, body.idempotency_key)
        bodies.append(body)
        encoded.append(draft.encoded)
    return records.encode_batch(head, time_us, bodies, encoded, os.urandom(records.SALT_BYTES * len(bodies)))


def _require_last_seq(reader: KvReader, namespace: str, key: str | None, expected: int) -> None:
    actual = lookups.last_seq_of(reader, namespace, key)
    if actual != expected:
        subject = f"namespace {namespace!r}" if key is None else f"key {key!r} in namespace {namespace!r}"
        raise ConflictError(
            f"Expected the last seq of {subject} to be {expected}, but it is {actual}. Read it again and retry."
        )


def _require_earlier(causes: Sequence[int], first: int, seq: int) -> None:
    if max(causes) >= seq:
        raise InvalidInputError(f"Cause {max(causes)} is not an earlier event: this one would be event {seq}.")
    if min(causes) < first - seq:
        raise InvalidInputError(f"Cause {min(causes)} counts back past the start of its batch.")


def _require_unerased(reader: KvReader, sources: Sequence[int], first: int) -> None:
    for seq in sources:
        if 0 < seq < first and lookups.event_at(reader, seq).type == ERASED:
            raise ConflictError(f"Event {seq} has been erased, so nothing may copy from it any more.")


def _require_unused(reader: KvReader, namespace: str, key: str) -> None:
    if seq := lookups.seq_of_idempotency_key(reader, namespace, key):
        raise idempotency_conflict(namespace, key, seq)

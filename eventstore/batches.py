"""Adding one batch to the log, inside a write transaction."""

import os
from collections.abc import Callable, Sequence

from msgspec.structs import astuple

from eventstore import indexes, lookups, records
from eventstore.backends.base import Reader, Row, Writer
from eventstore.drafts import Draft, Expectations
from eventstore.errors import ConflictError, InvalidInputError
from eventstore.events import ERASED, Event, Head
from eventstore.times import Clock
from eventstore.values import canonical

# Sees the log and the batch's time just before the batch is added. It raises to refuse the batch, and returns
# False if there is no need for it. Nothing can come in between, so it is an `expect` on whatever it reads. It may also
# fill the list of drafts in place, where their content depends on that, unless the append has an idempotency key.
Guard = Callable[[Reader, int], bool]


class Batch:
    """Drafts that go in together or not at all. The first one carries the batch's idempotency key."""

    __slots__ = ("_attempt", "_drafts", "_expect", "_guard")

    def __init__(self, drafts: Sequence[Draft], expect: Expectations | None, guard: Guard | None) -> None:
        self._drafts = drafts
        self._expect = expect
        self._guard = guard
        self._attempt: list[Event] = []

    def prepare(self, reader: Reader, last: Event | None, clock: Clock) -> tuple[list[Event], list[Row]]:
        """Return the batch's events, and the records to write for them: none if they are in the log already.

        Raises if the batch is refused. It writes nothing, so a refusal leaves the transaction fit for others.
        """
        earlier = self.committed_attempt(reader) or self._first_result(reader)
        if earlier:
            return earlier, []
        for (namespace, key), expected in (self._expect or {}).items():
            _require_last_seq(reader, namespace, key, expected)
        time_us = max(clock(), last.time_us) if last else clock()
        if (self._guard and not self._guard(reader, time_us)) or not self._drafts:
            return [], []
        self._attempt, rows = self._chain(reader, last, time_us)
        return self._attempt, rows

    def committed_attempt(self, reader: Reader) -> list[Event]:
        """Return the events if they are in already: a thread that was interrupted cannot tell how far it got."""
        if self._attempt:
            record = reader.get(records.record_key(self._attempt[-1].seq))
            if record and records.stated_hash(record) == self._attempt[-1].hash:
                return self._attempt
        return []

    def _first_result(self, reader: Reader) -> list[Event]:
        """Return the events of an earlier append with this idempotency key, if there was one."""
        if not self._drafts or (key := self._drafts[0].body.idempotency_key) is None:
            return []
        namespace = self._drafts[0].body.namespace
        first = lookups.seq_of_idempotency_key(reader, namespace, key)
        if not first:
            return []
        events = []
        for seq, draft in enumerate(self._drafts, first):
            stored = lookups.event_at(reader, seq)
            body = (draft.numbered_as(seq) if draft.numbered else draft).body
            wanted = records.make_event(seq, stored.time_us, stored.hash, stored.prev_hash, stored.flags, body)
            events.append(stored)
            is_last = len(events) == len(self._drafts)
            if stored.ends_batch != is_last or canonical(astuple(wanted)) != canonical(astuple(stored)):
                raise key_taken(namespace, key, first)
        return events

    def _chain(self, reader: Reader, last: Event | None, time_us: int) -> tuple[list[Event], list[Row]]:
        head = Head(last.seq, last.hash) if last else records.EMPTY
        first = head.seq + 1
        bodies, encoded = [], []
        for seq, draft in enumerate(self._drafts, first):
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


def write_events(writer: Writer, events: Sequence[Event], rows: Sequence[Row]) -> None:
    writer.append(rows)
    indexes.add_events(writer, events)


def append_within(writer: Writer, drafts: Sequence[Draft], clock: Clock) -> list[Event]:
    """Append a batch in a transaction that does more than that."""
    events, rows = Batch(drafts, None, None).prepare(writer, lookups.last_event(writer), clock)
    write_events(writer, events, rows)
    return events


def _require_last_seq(reader: Reader, namespace: str, key: str | None, expected: int) -> None:
    actual = lookups.last_seq_of(reader, namespace, key)
    if actual != expected:
        place = f"namespace {namespace!r}" if key is None else f"key {key!r} in namespace {namespace!r}"
        raise ConflictError(
            f"Expected the last seq of {place} to be {expected}, but it is {actual}. Read it again and retry."
        )


def _require_earlier(causes: Sequence[int], first: int, seq: int) -> None:
    if max(causes) >= seq:
        raise InvalidInputError(f"Cause {max(causes)} is no earlier event: this one would be event {seq}.")
    if min(causes) < first - seq:
        raise InvalidInputError(f"Cause {min(causes)} counts back past the start of its batch.")


def _require_unerased(reader: Reader, sources: Sequence[int], first: int) -> None:
    for seq in sources:
        if 0 < seq < first and lookups.event_at(reader, seq).type == ERASED:
            raise ConflictError(f"Event {seq} has been erased, so nothing may copy from it any more.")


def _require_unused(reader: Reader, namespace: str, key: str) -> None:
    if seq := lookups.seq_of_idempotency_key(reader, namespace, key):
        raise key_taken(namespace, key, seq)


def key_taken(namespace: str, key: str, seq: int) -> ConflictError:
    return ConflictError(
        f"The idempotency key {key!r} in namespace {namespace!r} was used at event {seq}, with other content. "
        "A retry must repeat the whole write, with its actor, run and reason; a new write needs a new key."
    )

"""Checking a whole log: its chain, its indexes, and its tail against the head file.

Nothing here trusts the order or the keys of the rows, and every phase goes on past its first fault.
"""

from collections.abc import Iterator, Sequence
from typing import Literal

import msgspec
from blake3 import blake3

from eventstore import index_audit, indexes, lookups, records
from eventstore.backends.base import SCAN_ROWS, Reader, Row
from eventstore.errors import IntegrityError
from eventstore.events import Event, Head
from eventstore.streams import Source
from eventstore.usage import Progress

MAX_FAULTS_LISTED = 1000

_PAST_ALL_KEYS = b"\xff" * 16


class Fault(msgspec.Struct, frozen=True):
    """What is wrong, and the first event that it touches, if one can be named."""

    seq: int | None
    message: str


class Phase(msgspec.Struct):
    """One check's verdict. `faults` lists the first 1,000, and `note` says why a phase was skipped."""

    name: str
    verdict: Literal["passed", "failed", "skipped"] = "passed"
    faults: list[Fault] = []
    fault_count: int = 0
    note: str | None = None

    def fail(self, seq: int | None, message: str) -> None:
        self.verdict = "failed"
        self.fault_count += 1
        if len(self.faults) < MAX_FAULTS_LISTED:
            self.faults.append(Fault(seq, message))

    def skip(self, note: str) -> None:
        if self.verdict != "failed":
            self.verdict, self.note = "skipped", note


class Findings(msgspec.Struct):
    """The phases of a verification so far, and the last event that it found sound."""

    structure: Phase = msgspec.field(default_factory=lambda: Phase("structure"))
    chain: Phase = msgspec.field(default_factory=lambda: Phase("chain"))
    indexes: Phase = msgspec.field(default_factory=lambda: Phase("indexes"))
    head_file: Phase = msgspec.field(default_factory=lambda: Phase("head"))
    head: Head = records.EMPTY
    events: int = 0  # how many matched their hash


def verify_rows(source: Source, findings: Findings, progress: Progress | None, noted_seq: int = 0) -> None:
    """Check the chain and the indexes up to the present head, which should be `noted_seq` or later."""
    until = max(noted_seq, _last_seq(source))
    previous = None
    listings = 0
    for events in _sound_events(source, findings.chain, until):
        for event in events:
            if problem := _link_problem(previous, event):
                findings.chain.fail(event.seq, f"Event {event.seq} {problem}.")
            previous = event
        findings.events += len(events)
        findings.head = Head(events[-1].seq, events[-1].hash)
        if findings.chain.verdict == "passed":
            listings += _check_index_rows(source, events, findings.indexes)
        if progress:
            progress(events[-1].seq, until)
    if previous and previous.seq == until and not previous.ends_batch:
        findings.chain.fail(until, f"The log ends at event {until}, inside a batch whose rest is missing.")
    if findings.chain.verdict != "passed":
        findings.indexes.skip("Indexes can only be compared with a sound chain.")
    elif findings.indexes.verdict == "passed":
        _check_for_extra_rows(source, until, listings, findings.indexes)


def _last_seq(source: Source) -> int:
    try:
        return min(source.read(lookups.last_seq), records.MAX_SEQ)
    except IntegrityError:
        return records.MAX_SEQ


def _sound_events(source: Source, chain: Phase, until: int) -> Iterator[list[Event]]:
    """Yield, in chunks, the events that match their hashes, and report all that lies or lacks between them."""
    expected = 1
    low = records.record_key(1)
    while expected <= until:
        try:
            rows = source.read(_rows_from, low)
        except IntegrityError as error:
            chain.fail(expected, f"Event {expected} and those after it cannot be read. {error}")
            return
        events = []
        hasher = blake3()
        for key, record in rows:
            seq = indexes.seq_of(key)
            if expected > until:
                break
            if key != records.record_key(seq) or seq < expected:
                chain.fail(expected, f"A stray row stands where event {expected} belongs.")
                continue
            try:
                event = records.decode_record(seq, record, hasher)
            except IntegrityError as error:
                if seq == expected:
                    chain.fail(seq, str(error))
                    expected += 1
                continue
            if seq > expected:
                _report_gap(chain, expected, seq - 1)
            events.append(event)
            expected = seq + 1
        if events:
            yield events
        if not rows or rows[-1][0] < low:
            break
        low = rows[-1][0] + b"\0"
    if expected <= until:
        chain.fail(expected, f"The log is missing or damaged from event {expected} on.")


def _rows_from(reader: Reader, low: bytes) -> list[Row]:
    """Return a chunk of rows, or as much of it as lies before a dead page."""
    limit = SCAN_ROWS
    while True:
        try:
            return reader.scan(low, _PAST_ALL_KEYS, limit, False)
        except IntegrityError:
            if limit == 1:
                raise
            limit //= 2


def _report_gap(chain: Phase, first: int, last: int) -> None:
    span = f"Event {first} is" if first == last else f"Events {first} to {last} are"
    chain.fail(first, f"{span} missing or damaged.")


def _link_problem(previous: Event | None, event: Event) -> str | None:
    if event.causes and not 0 < min(event.causes) <= max(event.causes) < event.seq:
        return "has a cause that is no earlier event"
    if event.seq == 1:
        return None if event.prev_hash == records.EMPTY.hash else "does not begin a chain"
    if previous is None or previous.seq + 1 != event.seq:
        return None
    if event.prev_hash != previous.hash:
        return f"does not follow from event {previous.seq}: one of the two was rewritten"
    if event.time_us < previous.time_us:
        return "has an earlier time than the event before it"
    if event.time_us != previous.time_us and not previous.ends_batch:
        return "has another time than the rest of its batch"
    return None


def _check_index_rows(source: Source, events: Sequence[Event], phase: Phase) -> int:
    """Report the events that an index does not lead to, and return how many times they should be listed."""
    try:
        lost, listings = source.read(index_audit.find_unlisted, events)
    except IntegrityError as error:
        phase.fail(events[0].seq, f"The indexes of events {events[0].seq} to {events[-1].seq} are unreadable. {error}")
        return 0
    for seq in lost:
        phase.fail(seq, f"An index has lost event {seq}.")
    return listings


def _check_for_extra_rows(source: Source, until: int, listings: int, phase: Phase) -> None:
    try:
        if index_audit.lists_more(source, until, listings):
            phase.fail(None, "The indexes hold rows that no event accounts for.")
    except IntegrityError as error:
        phase.fail(None, str(error))

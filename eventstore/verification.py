"""Checking a whole log: its chain, causes, accounts, seals and indexes, and what was seen of it from outside.

Nothing here trusts the order or the keys of the rows, and every phase goes on past its first fault.
"""

from collections.abc import Iterator, Sequence

import msgspec
from blake3 import blake3

from eventstore import bookkeeping, index_audit, indexes, lookups, records
from eventstore.backends.base import BACKUP, LOG_ID_KEY, SCAN_ROWS, Reader, Row, Source
from eventstore.bookkeeping import Accounts, Pending
from eventstore.errors import IntegrityError
from eventstore.events import BOOKKEEPING, ERASED, LOST, Event, Head
from eventstore.findings import Findings, Phase
from eventstore.proofs.merkle import Frontier
from eventstore.proofs.notes import Checkpoint
from eventstore.seals import Secret, is_sealed
from eventstore.spans import seqs_in
from eventstore.usage import Progress
from eventstore.witness import Testimony

_PAST_ALL_KEYS = b"\xff" * 16


class Expected(msgspec.Struct, frozen=True):
    """What the verifier brings with it, from outside the store."""

    secret: bytes | None = None
    witnessed: Testimony | None = None
    checkpoint: Checkpoint | None = None


def verify_rows(
    source: Source, findings: Findings, expected: Expected, progress: Progress | None, *, has_indexes: bool = True
) -> None:
    """Check the log up to its present head, which should be `findings.total` or later."""
    until = _last_seq(source, findings.total)
    tally, listings = _Tally(source, findings, expected), 0
    for chunk in _sound_events(source, findings, until):
        for event, record in chunk:
            tally.add(event, record)
        present = [event for event, _ in chunk if not event.is_placeholder]
        if has_indexes and findings.chain.verdict == "passed" and present:
            listings += _check_index_rows(source, present, findings.indexes)
        if progress:
            progress(chunk[-1][0].seq, until)
    tally.finish(until)
    if not has_indexes or findings.chain.verdict != "passed" or findings.accounts.verdict == "failed":
        findings.indexes.skip("Indexes can only be compared with a sound chain in a sound file.")
    elif findings.indexes.verdict == "passed":
        _check_for_extra_rows(source, until, listings, tally.last_erasure, findings.indexes)


class _Tally:
    """Takes the events that match their own hashes, in order, and checks all else that concerns them."""

    def __init__(self, source: Source, findings: Findings, expected: Expected) -> None:
        self.last_erasure = 0
        self._source, self._findings, self._expected = source, findings, expected
        self._secret = None if expected.secret is None else Secret(expected.secret)
        self._log_ids = [findings.log_id or source.read(lambda reader: reader.get(LOG_ID_KEY) or b"").hex()]
        self._log_id = bytes.fromhex(self._log_ids[0])
        self._accounts = Accounts(source)
        self._previous: Event | None = None
        self._frontier = Frontier() if expected.checkpoint else None
        self._witnessed_hash = records.EMPTY.hash if expected.witnessed and not expected.witnessed.head.seq else None
        self._restored: set[int] = set()

    def add(self, event: Event, record: bytes) -> None:
        findings, seq, is_sound = self._findings, event.seq, True
        if problem := _link_problem(self._previous, event):
            is_sound = self._fail(findings.chain, seq, problem)
        if event.causes and not 0 < min(event.causes) <= max(event.causes) < seq:
            is_sound = self._fail(findings.causes, seq, "has a cause that is no earlier event")
        if self._secret and (problem := self._secret.problem_with(self._log_id, record)):
            is_sound = self._fail(findings.seals, seq, problem)
        if not event.namespace:
            self._add_placeholder(event, is_sound)
        elif is_sound:
            findings.present += 1
            findings.head = Head(seq, event.hash)
        if event.flags & BOOKKEEPING and event.namespace:
            self._add_account(event)
        if (
            self._frontier
            and self._expected.checkpoint
            and self._frontier.size + 1 == seq <= self._expected.checkpoint.size
        ):
            self._frontier.add(event.hash)
        if self._expected.witnessed and seq == self._expected.witnessed.head.seq:
            self._witnessed_hash = event.hash
        self._previous = event

    def finish(self, until: int) -> None:
        findings, last = self._findings, self._previous
        if last and last.seq == until and not last.ends_batch:
            findings.chain.fail(until, f"The log ends at event {until}, inside a batch whose rest is missing.")
        findings.total = max(findings.total, last.seq if last else 0)
        findings.restored = len(self._restored)
        if findings.pending:
            findings.accounts.skip(
                f"The backup is catching up: {findings.pending:,} events await their erasure or repair."
            )
        if self._secret is None:
            findings.seals.skip(
                "The store is sealed, but no secret was given." if self._is_sealed() else "No secret was given."
            )
        self._check_witness(findings.witness)
        self._check_checkpoint(findings.checkpoint)

    def _add_placeholder(self, event: Event, is_sound: bool) -> None:
        findings = self._findings
        try:
            self._accounts.require(event)
        except IntegrityError as error:
            if not isinstance(error, Pending) or findings.role != BACKUP:
                findings.accounts.fail(
                    event.seq,
                    str(error)
                    if error.seq == event.seq
                    else f"Event {event.seq} has no body, and the event that would account for it is damaged.",
                )
                return
            findings.pending += 1
        findings.erased += is_sound and event.type == ERASED
        findings.lost += is_sound and event.type == LOST

    def _add_account(self, event: Event) -> None:
        if event.type == bookkeeping.REPAIR:
            self._findings.repairs += 1
            self._restored.update(seq for seq in seqs_in(event.data["restored"]) if self._has_body(seq))
            self._log_ids.append(event.data.get("former_log_id"))
        elif event.type == bookkeeping.ERASURE:
            self.last_erasure = event.seq
            for seq in filter(self._has_body, seqs_in(event.data["erased"])):
                self._fail(self._findings.accounts, seq, f"was erased by event {event.seq}, but its body is back")

    def _has_body(self, seq: int) -> bool:
        try:
            return not self._source.read(lookups.event_at, seq).is_placeholder
        except IntegrityError:
            return False

    def _is_sealed(self) -> bool:
        try:
            return self._source.read(is_sealed)
        except IntegrityError:
            return False

    def _check_witness(self, phase: Phase) -> None:
        seen, total = self._expected.witnessed, self._findings.total
        if seen is None:
            phase.skip("No witness was given.")
        elif seen.log_id not in self._log_ids:
            phase.fail(None, "The witness belongs to another log, or the store was replaced.")
        elif (seq := seen.head.seq) > total:
            phase.fail(total + 1, f"The log ends at event {total}, but the witness saw it reach {seq}.", seq)
            self._findings.total = seq
        elif self._witnessed_hash != seen.head.hash:
            self._fail(phase, seq, "is not the one that the witness saw there")

    def _check_checkpoint(self, phase: Phase) -> None:
        checkpoint, frontier, total = self._expected.checkpoint, self._frontier, self._findings.total
        if checkpoint is None or frontier is None:
            phase.skip("No checkpoint was given.")
        elif checkpoint.log_id not in self._log_ids:
            phase.fail(None, "The checkpoint is of another log, or the store was replaced.")
        elif (frontier.size, frontier.root()) == (checkpoint.size, checkpoint.root):
            return
        elif checkpoint.log_id != self._log_ids[0]:
            phase.skip("The checkpoint is unprovable: it covers an event whose hash was lost.")
        elif checkpoint.size > total:
            phase.fail(
                total + 1, f"The log ends at event {total}, but the checkpoint has {checkpoint.size}.", checkpoint.size
            )
        elif frontier.size < checkpoint.size:
            phase.skip(f"It cannot be checked without event {frontier.size + 1}.")
        else:
            phase.fail(None, f"The first {checkpoint.size:,} events are not those that the checkpoint states.")

    @staticmethod
    def _fail(phase: Phase, seq: int, problem: str) -> bool:
        phase.fail(seq, f"Event {seq} {problem}.")
        return False


def _last_seq(source: Source, at_least: int) -> int:
    try:
        return max(at_least, min(source.read(lookups.last_seq), records.MAX_SEQ))
    except IntegrityError:
        return records.MAX_SEQ


def _sound_events(source: Source, findings: Findings, until: int) -> Iterator[list[tuple[Event, bytes]]]:
    """Yield, in chunks, the events that match their hashes, and report all that lies or lacks between them."""
    chain, expected, low = findings.chain, 1, records.record_key(1)
    while expected <= until:
        try:
            rows = source.read(_rows_from, low)
        except IntegrityError as error:
            chain.fail(expected, f"Event {expected} and those after it cannot be read. {error}")
            findings.is_cut_short = True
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
                    findings.total = max(findings.total, seq)
                    expected += 1
                continue
            if seq > expected:
                span = f"Event {expected} is" if expected == seq - 1 else f"Events {expected} to {seq - 1} are"
                chain.fail(expected, f"{span} missing or damaged.", seq - 1)
            events.append((event, record))
            expected = seq + 1
        if events:
            yield events
        if not rows or rows[-1][0] < low:
            break
        low = rows[-1][0] + b"\0"
    if expected <= until:
        findings.total = max(findings.total, expected)
        chain.fail(expected, f"The log is missing or damaged from event {expected} on.", findings.total)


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


def _link_problem(previous: Event | None, event: Event) -> str | None:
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


def _check_for_extra_rows(source: Source, until: int, listings: int, last_erasure: int, phase: Phase) -> None:
    try:
        if index_audit.lists_more(source, until, listings):
            phase.fail(None, "The indexes hold rows that no event accounts for.")
        if source.read(bookkeeping.last_erasure) != last_erasure:
            phase.fail(None, "The note of the last erasure is wrong.")
    except IntegrityError as error:
        phase.fail(None, str(error))

"""The checks of a verification that concern each sound record: its links, causes, seal and account."""

from collections.abc import Iterator
from itertools import islice

import msgspec

from eventstore import bookkeeping, records
from eventstore.backends.base import BACKUP, LOG_ID_KEY, REPLICA, SCAN_ROWS, Reader, Source
from eventstore.bookkeeping import Accounts, Pending
from eventstore.checks.findings import Findings, Phase
from eventstore.errors import IntegrityError
from eventstore.events import BOOKKEEPING, ERASED, LOST, Event, Head
from eventstore.proofs.merkle import Frontier
from eventstore.proofs.notes import Checkpoint
from eventstore.seals import Secret, is_sealed
from eventstore.spans import Span, seqs_in
from eventstore.witness import Testimony


class Expected(msgspec.Struct, frozen=True):
    """What the verifier brings with it, from outside the store, and whether it asks about the chain only."""

    secret: bytes | None = None
    witnessed: Testimony | None = None
    checkpoint: Checkpoint | None = None
    chain_only: bool = False


class Cleared(msgspec.Struct, frozen=True, array_like=True):
    """Events that passed every check, with the links to their two neighbours. They have `hashes` for a checkpoint."""

    first: int
    last: int
    listings: int  # in the indexes
    hashes: tuple[bytes, ...]
    last_erasure: int  # before they were read. After another, they may not be as they were.


class Tally:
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
        if not follows_its_causes(event):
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
        self._add_leaves(seq, (event.hash,))
        if self._expected.witnessed and seq == self._expected.witnessed.head.seq:
            self._witnessed_hash = event.hash
        self._previous = event

    def pass_over(self, cleared: Cleared) -> None:
        self._findings.present += cleared.last - cleared.first + 1
        self._add_leaves(cleared.first, cleared.hashes)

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

    def _add_leaves(self, first: int, hashes: tuple[bytes, ...]) -> None:
        frontier, checkpoint = self._frontier, self._expected.checkpoint
        if frontier and checkpoint and frontier.size + 1 == first:
            for event_hash in hashes[: checkpoint.size - frontier.size]:
                frontier.add(event_hash)

    def _add_placeholder(self, event: Event, is_sound: bool) -> None:
        findings = self._findings
        try:
            self._accounts.require(event)
        except IntegrityError as error:
            if not isinstance(error, Pending) or findings.role not in (BACKUP, REPLICA):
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
            self._restored.update(self._with_bodies(event.data["restored"]))
            self._log_ids.append(event.data.get("former_log_id"))
        elif event.type == bookkeeping.ERASURE:
            self.last_erasure = event.seq
            for seq in self._with_bodies(event.data["erased"]):
                self._fail(self._findings.accounts, seq, f"was erased by event {event.seq}, but its body is back")

    def _with_bodies(self, spans: list[Span]) -> Iterator[int]:
        seqs = seqs_in(spans)
        while some := list(islice(seqs, SCAN_ROWS)):
            yield from self._source.read(lambda reader: [seq for seq in some if _has_body(reader, seq)])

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
        elif seq < total:
            erasure = f" It does not know of the erasure at {self.last_erasure}." if self.last_erasure > seq else ""
            phase.note = f"It vouches for {seq:,} of the {total:,} events.{erasure}"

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


def _has_body(reader: Reader, seq: int) -> bool:
    try:
        record = reader.get(records.record_key(seq)) or b""
        return records.claims_a_body(record) and not records.decode_record(seq, record).is_placeholder
    except IntegrityError:
        return False


def follows_its_causes(event: Event) -> bool:
    return not event.causes or 0 < min(event.causes) <= max(event.causes) < event.seq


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

"""The checks of single events in a verification: links, causes, seals, tombstones, the witness and the checkpoint."""

from collections.abc import Iterator
from itertools import islice

import msgspec

from eventstore.errors import IntegrityError
from eventstore.format import records
from eventstore.format.events import BOOKKEEPING, ERASED, LOST, Event, Head
from eventstore.format.merkle import Frontier
from eventstore.format.signed_notes import Checkpoint
from eventstore.log import tombstones
from eventstore.log.seals import Secret, is_sealed
from eventstore.log.tombstones import PendingErasureError, TombstoneChecker
from eventstore.log.witness import WitnessState
from eventstore.storage.kv import BACKUP, LOG_ID_KEY, REPLICA, SCAN_ROWS, KvReader, Readable
from eventstore.util.spans import Span, seqs_in
from eventstore.verify.report import Findings, Phase


class VerifyJob(msgspec.Struct, frozen=True):
    """The inputs of a verification that come from outside the store, and whether to check only the chain."""

    secret: bytes | None = None
    witnessed: WitnessState | None = None
    checkpoint: Checkpoint | None = None
    chain_only: bool = False


class VerifiedRange(msgspec.Struct, frozen=True, array_like=True):
    """A range of events that passed every check in the fast pass, including the links to both neighbours.

    `hashes` is filled only if a checkpoint needs them.
    """

    first: int
    last: int
    postings: int  # how many index entries they have
    hashes: tuple[bytes, ...]
    last_erasure: int  # when they were read. A later erasure may have changed them.


class EventChecker:
    """Checks, in order, the events that match their own hashes, and adds the results to `findings`."""

    def __init__(self, source: Readable, findings: Findings, job: VerifyJob) -> None:
        self.last_erasure = 0
        self._source, self._findings, self._job = source, findings, job
        self._secret = None if job.secret is None else Secret(job.secret)
        self._log_ids = [findings.log_id or source.read(lambda reader: reader.get(LOG_ID_KEY) or b"").hex()]
        self._log_id = bytes.fromhex(self._log_ids[0])
        self._tombstones = TombstoneChecker(source)
        self._previous: Event | None = None
        self._frontier = Frontier() if job.checkpoint else None
        self._witnessed_hash = records.EMPTY_HEAD.hash if job.witnessed and not job.witnessed.head.seq else None
        self._restored: set[int] = set()

    def add(self, event: Event, record: bytes) -> None:
        findings, seq, is_sound = self._findings, event.seq, True
        if problem := _link_problem(self._previous, event):
            is_sound = self._fail(findings.chain, seq, problem)
        if not has_earlier_causes(event):
            is_sound = self._fail(findings.causes, seq, "has a cause that is not an earlier event")
        if self._secret and (problem := self._secret.problem_with(self._log_id, record)):
            is_sound = self._fail(findings.seals, seq, problem)
        if not event.namespace:
            self._add_placeholder(event, is_sound)
        elif is_sound:
            findings.present += 1
            findings.head = Head(seq, event.hash)
        if event.flags & BOOKKEEPING and event.namespace:
            self._add_audit_event(event)
        self._add_leaves(seq, (event.hash,))
        if self._job.witnessed and seq == self._job.witnessed.head.seq:
            self._witnessed_hash = event.hash
        self._previous = event

    def add_verified(self, verified: VerifiedRange) -> None:
        """Count a range that the fast pass has already checked."""
        self._findings.present += verified.last - verified.first + 1
        self._add_leaves(verified.first, verified.hashes)

    def finish(self, until: int) -> None:
        """Make the checks that need the whole log."""
        findings, last = self._findings, self._previous
        if last and last.seq == until and not last.ends_batch:
            findings.chain.fail(until, f"The log ends at event {until}, inside a batch whose rest is missing.")
        findings.total = max(findings.total, last.seq if last else 0)
        findings.restored = len(self._restored)
        if findings.pending:
            findings.accounts.skip(
                f"The backup is catching up: {findings.pending:,} events await their erasure or repair."
            )
        if self._secret is None and self._is_sealed():
            findings.seals.skip("The store is sealed, but no secret was given.")
        elif self._secret is None:
            findings.seals.skip("No secret was given.", lacks_input=True)
        self._check_witness(findings.witness)
        self._check_checkpoint(findings.checkpoint)

    def _add_leaves(self, first: int, hashes: tuple[bytes, ...]) -> None:
        """Add event hashes to the Merkle tree that is compared with the checkpoint."""
        frontier, checkpoint = self._frontier, self._job.checkpoint
        if frontier and checkpoint and frontier.size + 1 == first:
            for event_hash in hashes[: checkpoint.size - frontier.size]:
                frontier.add(event_hash)

    def _add_placeholder(self, event: Event, is_sound: bool) -> None:
        findings = self._findings
        try:
            self._tombstones.require(event)
        except IntegrityError as error:
            if not isinstance(error, PendingErasureError) or findings.role not in (BACKUP, REPLICA):
                findings.accounts.fail(
                    event.seq,
                    error.problem
                    if error.seq == event.seq
                    else f"Event {event.seq} has no body, and the event that would account for it is damaged.",
                )
                return
            findings.pending += 1
        findings.erased += is_sound and event.type == ERASED
        findings.lost += is_sound and event.type == LOST

    def _add_audit_event(self, event: Event) -> None:
        if event.type == tombstones.REPAIR:
            self._findings.repairs += 1
            self._restored.update(self._with_bodies(event.data["restored"]))
            self._log_ids.append(event.data.get("former_log_id"))
        elif event.type == tombstones.ERASURE:
            self.last_erasure = event.seq
            for seq in self._with_bodies(event.data["erased"]):
                self._fail(self._findings.accounts, seq, f"was erased by event {event.seq}, but its body is back")

    def _with_bodies(self, spans: list[Span]) -> Iterator[int]:
        """Yield those of the seqs whose records have a sound body."""
        seqs = seqs_in(spans)
        while chunk := list(islice(seqs, SCAN_ROWS)):
            yield from self._source.read(lambda reader: [seq for seq in chunk if _has_body(reader, seq)])

    def _is_sealed(self) -> bool:
        try:
            return self._source.read(is_sealed)
        except IntegrityError:
            return False

    def _check_witness(self, phase: Phase) -> None:
        seen, total = self._job.witnessed, self._findings.total
        if seen is None:
            phase.skip("No witness was given.", lacks_input=True)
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
        checkpoint, frontier, total = self._job.checkpoint, self._frontier, self._findings.total
        if checkpoint is None or frontier is None:
            phase.skip("No checkpoint was given.", lacks_input=True)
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


def _has_body(reader: KvReader, seq: int) -> bool:
    try:
        record = reader.get(records.record_key(seq)) or b""
        return records.looks_present(record) and not records.decode_record(seq, record).is_placeholder
    except IntegrityError:
        return False


def has_earlier_causes(event: Event) -> bool:
    return not event.causes or 0 < min(event.causes) <= max(event.causes) < event.seq


def _link_problem(previous: Event | None, event: Event) -> str | None:
    if event.seq == 1:
        return None if event.prev_hash == records.EMPTY_HEAD.hash else "does not begin a chain"
    if previous is None or previous.seq + 1 != event.seq:
        return None
    if event.prev_hash != previous.hash:
        return f"does not follow from event {previous.seq}: one of the two was rewritten"
    if event.time_us < previous.time_us:
        return "has an earlier time than the event before it"
    if event.time_us != previous.time_us and not previous.ends_batch:
        return "has another time than the rest of its batch"
    return None

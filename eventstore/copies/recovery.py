"""Choosing, for each seq, the record that belongs there, from what is left of a store and from its backup.

It works back from the end: each record names the hash of the one before, so a candidate either has that hash or is
not the event. No hash is ever computed to fit the data. Going backwards also meets each erasure before the events that
it erased, so none of those comes back from a backup or a free page.
"""

from array import array
from collections.abc import Iterator, Sequence

from eventstore import bookkeeping, records
from eventstore.backends.base import PRIMARY
from eventstore.backends.wreck import Wreck
from eventstore.copies.copying import Stored
from eventstore.errors import ConflictError
from eventstore.events import ERASED, LOST, Event, Head
from eventstore.seals import Secret
from eventstore.spans import Span, covers, seqs_in, spans_of
from eventstore.witness import Testimony

GONE = bytes(32)  # stands for the hash of a lost event, if nothing says what it was

_LOST, _UNRECORDED = 0xFF, 2**64 - 1


class Recovery:
    """`restored` came from the backup. `lost` and `erased` are those that no event in the log accounts for yet.

    Of the erased, the `doubtful` have only their own record's word for it, which needs no secret to forge.
    """

    def __init__(
        self,
        wreck: Wreck,
        backup: Wreck | None,
        secret: Secret | None,
        witnessed: Testimony | None,
        erased_since: Sequence[Span],
        at_least: int,
    ) -> None:
        self._wreck, self._backup, self._secret = wreck, backup, secret
        heads = witnessed.head if witnessed else None, self._last_of(backup) if backup else None
        self._vouched = [head for head in heads if head and head.seq]
        self._noted = self._last_of(wreck)
        self.end = max(at_least, *(head.seq for head in (self._noted, *self._vouched)))
        self._is_end_known = wreck.role == PRIMARY and (wreck.head is not None or witnessed is not None)
        self._witnessed_erasure = witnessed.last_erasure if witnessed else 0
        self._last_erasure = max(
            self._witnessed_erasure, 0, *(seq for seq in wreck.salvage.erasures if seq <= self.end)
        )
        self._has_lost_an_erasure = False
        self._choices = bytearray(self.end + 1)
        self._erased_by, self._lost_by = (array("Q", bytes(8 * (self.end + 1))) for _ in range(2))
        self._hashes: dict[int, bytes] = {}  # of the lost, where it is known
        self._newly_lost: list[int] = []
        self._doubtful: list[int] = []
        for seq in seqs_in((first, min(last, self.end)) for first, last in erased_since):
            self._erased_by[seq] = _UNRECORDED
        self.restored = spans_of(reversed(list(self._choose_all())))
        self.lost, self.doubtful = spans_of(reversed(self._newly_lost)), spans_of(reversed(self._doubtful))
        seqs = range(1, self.end + 1)
        self.erased = spans_of(s for s in seqs if self._choices[s] != _LOST and self._erased_by[s] == _UNRECORDED)
        self.has_lost_a_hash = any(seq not in self._hashes for seq in self._newly_lost)

    def stored(self, repair_seq: int, now_us: int) -> Iterator[Stored]:
        """Yield the whole log. A lost event takes the time of the one before it."""
        first = next((self._chosen(seq)[0] for seq in range(1, self.end + 1) if self._choices[seq] != _LOST), None)
        last_hash, time_us = records.EMPTY.hash, first.time_us if first else now_us
        for seq in range(1, self.end + 1):
            if self._choices[seq] == _LOST:
                by = repair_seq if covers(self.lost, seq) else self._lost_by[seq]
                record = records.lost_record(seq, time_us, last_hash, self._hashes.get(seq, GONE), by)
                event = records.decode_record(seq, record)
            else:
                event, record = self._chosen(seq)
                if self._erased_by[seq]:
                    event = records.decode_record(seq, record := records.as_erased(record, self._erased_by[seq]))
            yield event, record
            last_hash, time_us = event.hash, event.time_us

    def _choose_all(self) -> Iterator[int]:
        """Yield the seqs that only the backup had."""
        linked = None
        for seq in range(self.end, 0, -1):
            ours, everyone = self._candidates(seq)
            wanted, is_vouched = self._wanted(seq, linked, everyone)
            usable = everyone[:ours] if self._may_have_been_erased(seq, everyone[:ours]) else everyone
            fitting = [
                (position, event)
                for position, (event, record) in enumerate(usable)
                if wanted in (None, event.hash) and (is_vouched or self._is_sealed(record)) and self._is_whole(event)
            ]
            if len({event.hash for _, event in fitting}) != 1:
                self._lose(seq, wanted, everyone[:ours])
                linked = None
                continue
            position, event = min(fitting, key=lambda each: (not self._is_erased_for_good(each[1]), each[0]))
            self._choices[seq], linked = position, event.prev_hash
            self._take_note(event)
            if position >= ours:
                yield seq

    def _lose(self, seq: int, known_hash: bytes | None, ours: list[Stored]) -> None:
        """A loss counts as accepted only if both the store's own record and a repair say so."""
        self._choices[seq] = _LOST
        self._hashes.update({seq: known_hash} if known_hash else {})
        self._has_lost_an_erasure |= seq > self._witnessed_erasure and seq in self._wreck.salvage.erasures
        if not any(event.type == LOST and event.data["by"] == self._lost_by[seq] for event, _ in ours):
            self._newly_lost.append(seq)

    def _may_have_been_erased(self, seq: int, ours: list[Stored]) -> bool:
        """Then the backup's body must not come back: if an erasure is lost, or one ran while this event was."""
        if self._erased_by[seq]:
            return False  # That is known, and the backup only lends its commitment.
        marked = (event.data["by"] for event, _ in ours if event.type == LOST)
        lost_at = max(marked, default=0) or self._lost_by[seq]
        return self._has_lost_an_erasure or 0 < lost_at < self._last_erasure

    def _wanted(self, seq: int, linked: bytes | None, found: list[Stored]) -> tuple[bytes | None, bool]:
        """Return the hash that the event must have, if anything says, and whether a sound successor says so."""
        vouched = {head.hash for head in self._vouched if head.seq == seq} | {linked or GONE}
        vouched.discard(GONE)
        hashes = set(vouched)
        noted = self._noted.hash if seq == self._noted.seq else GONE  # Who can write the folder can write this too.
        if noted != GONE and (not hashes or any(event.hash == noted and self._is_sealed(raw) for event, raw in found)):
            hashes.add(noted)
        if len(hashes) > 1:
            raise ConflictError(
                f"The store has diverged from its backup or its witness: they differ at event {seq}. One history was "
                "rewritten, which no repair can mend. If you trust the backup, promote it."
            )
        return min(hashes, default=None), linked not in (None, GONE)

    def _is_whole(self, event: Event) -> bool:
        return not event.is_placeholder or self._is_erased_for_good(event)

    def _is_erased_for_good(self, event: Event) -> bool:
        """A record that names an erasure which has been lost is taken at its word. Otherwise it must be listed."""
        if event.type != ERASED:
            return False
        by: int = event.data["by"]
        if by > self.end:  # Only a backup that was catching up, or a store whose end is unknown, may end before it.
            return bool(self._erased_by[event.seq]) or not self._is_end_known
        return bool(self._erased_by[event.seq]) or (by > event.seq and self._choices[by] == _LOST)

    def _take_note(self, event: Event) -> None:
        if event.type == ERASED and not self._erased_by[event.seq]:
            self._erased_by[event.seq] = _UNRECORDED
            self._doubtful.append(event.seq)
        elif bookkeeping.is_account(event, bookkeeping.ERASURE):
            self._last_erasure = max(self._last_erasure, event.seq)
            for seq in seqs_in(event.data["erased"]):
                if self._erased_by[seq] in (0, _UNRECORDED):
                    self._erased_by[seq] = event.seq
        elif bookkeeping.is_account(event, bookkeeping.REPAIR):
            for field, note in ("restored", _UNRECORDED), ("lost", event.seq):  # The latest word on an event counts.
                for seq in seqs_in(event.data[field]):
                    self._lost_by[seq] = self._lost_by[seq] or note

    def _candidates(self, seq: int) -> tuple[int, list[Stored]]:
        ours = self._wreck.salvage.candidates(seq)[: _LOST // 2]
        return len(ours), ours + (self._backup.salvage.candidates(seq)[: _LOST // 2] if self._backup else [])

    def _chosen(self, seq: int) -> Stored:
        return self._candidates(seq)[1][self._choices[seq]]

    def _is_sealed(self, record: bytes) -> bool:
        return self._secret is None or not self._secret.problem_with(bytes.fromhex(self._wreck.log_id), record)

    def _last_of(self, wreck: Wreck) -> Head:
        """Return a store's last event. Of a backup, that is the last one that it can show, and with a good seal."""
        seq = wreck.salvage.end_from(wreck.head)
        if wreck is self._wreck:
            return wreck.head if wreck.head and wreck.head.seq == seq else Head(seq, GONE)
        for seq in range(seq, 0, -1):  # noqa: B020
            found = [
                event for event, raw in wreck.salvage.candidates(seq) if event.type != LOST and self._is_sealed(raw)
            ]
            if found and found[0].ends_batch:
                return Head(seq, found[0].hash)
        return records.EMPTY

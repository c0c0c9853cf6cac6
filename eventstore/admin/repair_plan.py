"""Planning a repair: choosing the right record for each seq, from what is left of a store and from its backup.

The plan works backwards from the end. Each record holds the hash of the one before, so a candidate either has that hash
or is not the event. No hash is ever computed to fit the data. Going backwards also meets each erasure before the events
that it erased, so none of those comes back from a backup or a free page.
"""

from array import array
from collections.abc import Iterator, Sequence

from eventstore.errors import ConflictError
from eventstore.format import records
from eventstore.format.events import ERASED, LOST, Event, Head
from eventstore.log import tombstones
from eventstore.log.scan import EventAndRecord
from eventstore.log.seals import Secret
from eventstore.log.witness import WitnessState
from eventstore.storage.kv import PRIMARY
from eventstore.storage.lmdb.salvage import DamagedStore
from eventstore.util.spans import Span, covers, seqs_in, spans_of

UNKNOWN_HASH = bytes(32)  # used as the hash of a lost event when nothing records the real one

_LOST = 0xFF  # in place of a candidate's position: no candidate is good
_UNRECORDED = 2**64 - 1  # in place of an erasure's or a repair's seq: no event in the log records it


class RepairPlan:
    """The record that was chosen for each seq of a damaged store.

    `restored` events come from the backup. `lost` and `erased` events are those that no audit event in the log records
    yet. `unconfirmed_erased` ones are erased only according to their own record, which can be forged without the
    secret.
    """

    def __init__(
        self,
        damaged: DamagedStore,
        backup: DamagedStore | None,
        secret: Secret | None,
        witnessed: WitnessState | None,
        erased_since: Sequence[Span],
        min_end: int,
    ) -> None:
        self._damaged, self._backup, self._secret = damaged, backup, secret
        # A backup from before the log took a new id is sealed under the former one.
        self._log_ids = {bytes.fromhex(each.log_id) for each in (damaged, backup) if each}
        heads = witnessed.head if witnessed else None, self._head_of(backup) if backup else None
        self._trusted_heads = [head for head in heads if head and head.seq]
        self._own_head = self._head_of(damaged)
        self._seen_hashes = {self._own_head.hash, *([witnessed.head.hash] if witnessed else [])}
        self.end = max(min_end, *(head.seq for head in (self._own_head, *self._trusted_heads)))
        self._is_end_known = damaged.role == PRIMARY and (damaged.head is not None or witnessed is not None)
        self._witnessed_erasure = witnessed.last_erasure if witnessed else 0
        self._last_erasure = max(
            self._witnessed_erasure, 0, *(seq for seq in damaged.salvage.erasures if seq <= self.end)
        )
        self._has_lost_an_erasure = False
        self._choices = bytearray(self.end + 1)
        self._erased_by, self._lost_by = (array("Q", bytes(8 * (self.end + 1))) for _ in range(2))
        self._hashes: dict[int, bytes] = {}  # the hashes of lost events, where known
        self._newly_lost: list[int] = []
        self._unconfirmed_erased: list[int] = []
        for seq in seqs_in((first, min(last, self.end)) for first, last in erased_since):
            self._erased_by[seq] = _UNRECORDED
        self.restored = spans_of(reversed(list(self._choose_all())))
        self.lost, self.unconfirmed_erased = (
            spans_of(reversed(self._newly_lost)),
            spans_of(reversed(self._unconfirmed_erased)),
        )
        seqs = range(1, self.end + 1)
        self.erased = spans_of(s for s in seqs if self._choices[s] != _LOST and self._erased_by[s] == _UNRECORDED)
        self.has_lost_a_hash = any(seq not in self._hashes for seq in self._newly_lost)

    def rebuilt_records(self, repair_seq: int, now_us: int) -> Iterator[EventAndRecord]:
        """Yield the whole repaired log. A lost event gets the time of the one before it."""
        first = next((self._chosen(seq)[0] for seq in range(1, self.end + 1) if self._choices[seq] != _LOST), None)
        last_hash, time_us = records.EMPTY_HEAD.hash, first.time_us if first else now_us
        for seq in range(1, self.end + 1):
            if self._choices[seq] == _LOST:
                by = repair_seq if covers(self.lost, seq) else self._lost_by[seq]
                record = records.lost_record(seq, time_us, last_hash, self._hashes.get(seq, UNKNOWN_HASH), by)
                event = records.decode_record(seq, record)
            else:
                event, record = self._chosen(seq)
                if self._erased_by[seq]:
                    event = records.decode_record(seq, record := records.as_erased(record, self._erased_by[seq]))
            yield event, record
            last_hash, time_us = event.hash, event.time_us

    def has_erased_bytes(self) -> bool:
        """Return whether the damaged store's files may hold something that was erased."""
        erased = [seq for seq in range(1, self.end + 1) if self._erased_by[seq]]
        found = (event for seq in erased for event, _ in self._damaged.salvage.candidates(seq))
        return bool(erased) and (self._damaged.is_unpurged() or not all(event.is_placeholder for event in found))

    def _choose_all(self) -> Iterator[int]:
        """Choose a record for each seq, last first, and yield the seqs that only the backup had."""
        linked, is_own_chain = None, False  # whether the link goes back to something other than the backup alone
        for seq in range(self.end, 0, -1):
            own_count, candidates = self._candidates(seq)
            if linked == UNKNOWN_HASH:  # The log went on without this event's hash, so no copy of it can fit.
                self._mark_lost(seq, None, candidates[:own_count])
                linked = None
                continue
            expected, is_linked = self._expected_hash(seq, linked, candidates)
            is_own_chain = (is_linked and is_own_chain) or self._confirms(seq, expected, candidates[:own_count])
            usable = candidates[:own_count] if self._may_have_been_erased(seq, candidates[:own_count]) else candidates
            matching = [
                (position, event)
                for position, (event, record) in enumerate(usable)
                if expected in (None, event.hash) and (is_linked or self._is_sealed(record)) and self._is_usable(event)
            ]
            if len({event.hash for _, event in matching}) != 1:
                self._mark_lost(seq, expected, candidates[:own_count])
                linked = None
                continue
            position, event = min(matching, key=lambda each: (not self._is_validly_erased(each[1]), each[0]))
            self._choices[seq], linked = position, event.prev_hash
            is_own_chain |= position < own_count
            self._track_tombstones(event)
            if position >= own_count:
                yield seq

    def _mark_lost(self, seq: int, known_hash: bytes | None, own: list[EventAndRecord]) -> None:
        """Mark an event as lost. The loss is new unless both the store's own record and a repair event state it."""
        self._choices[seq] = _LOST
        self._hashes.update({seq: known_hash} if known_hash else {})
        self._has_lost_an_erasure |= seq > self._witnessed_erasure and seq in self._damaged.salvage.erasures
        if not any(event.type == LOST and event.data["by"] == self._lost_by[seq] for event, _ in own):
            self._newly_lost.append(seq)

    def _may_have_been_erased(self, seq: int, own: list[EventAndRecord]) -> bool:
        """Return whether an erasure may have covered an event, in which case the backup's body must not be restored.

        That is so if an erasure event is lost, or if an erasure ran while this event was lost.
        """
        if self._erased_by[seq]:
            return False  # It is known to be erased, and only the commitment is taken from the backup.
        marked = (event.data["by"] for event, _ in own if event.type == LOST)
        lost_at = max(marked, default=0) or self._lost_by[seq]
        return self._has_lost_an_erasure or 0 < lost_at < self._last_erasure

    def _expected_hash(self, seq: int, linked: bytes | None, found: list[EventAndRecord]) -> tuple[bytes | None, bool]:
        """Return the hash that an event must have, if it is known, and whether a sound successor links to it."""
        trusted = {head.hash for head in self._trusted_heads if head.seq == seq} | {linked or UNKNOWN_HASH}
        trusted.discard(UNKNOWN_HASH)
        hashes = set(trusted)
        # The head file proves little, since anyone who can write the folder can write it.
        own_hash = self._own_head.hash if seq == self._own_head.seq else UNKNOWN_HASH
        if own_hash != UNKNOWN_HASH and (
            not hashes or any(event.hash == own_hash and self._is_sealed(raw) for event, raw in found)
        ):
            hashes.add(own_hash)
        if len(hashes) > 1:
            raise _diverged(seq)
        return min(hashes, default=None), linked is not None

    def _confirms(self, seq: int, expected: bytes | None, own: list[EventAndRecord]) -> bool:
        """Return whether the store or its witness has a hash that only the backup has asked for so far.

        Raise if the store has a sound event with another. Beyond a gap, nothing else shows that the two have diverged.
        """
        if expected is None or expected in self._seen_hashes:
            return expected is not None
        hashes = {event.hash for event, record in own if event.type != LOST and self._is_sealed(record)}
        if hashes and expected not in hashes:
            raise _diverged(seq)
        return bool(hashes)

    def _is_usable(self, event: Event) -> bool:
        return not event.is_placeholder or self._is_validly_erased(event)

    def _is_validly_erased(self, event: Event) -> bool:
        """Return whether an event is erased, and an erasure lists it. If the erasure that it names is lost, it is
        believed.
        """
        if event.type != ERASED:
            return False
        by: int = event.data["by"]
        if by > self.end:  # Only a backup that was catching up, or a store whose end is unknown, may end before it.
            return bool(self._erased_by[event.seq]) or not self._is_end_known
        return bool(self._erased_by[event.seq]) or (by > event.seq and self._choices[by] == _LOST)

    def _track_tombstones(self, event: Event) -> None:
        """Record what a chosen event says about erased and lost events."""
        if event.type == ERASED and not self._erased_by[event.seq]:
            self._erased_by[event.seq] = _UNRECORDED
            self._unconfirmed_erased.append(event.seq)
        elif tombstones.is_audit_event(event, tombstones.ERASURE):
            self._last_erasure = max(self._last_erasure, event.seq)
            for seq in seqs_in(event.data["erased"]):
                if self._erased_by[seq] in (0, _UNRECORDED):
                    self._erased_by[seq] = event.seq
        elif tombstones.is_audit_event(event, tombstones.REPAIR):
            for field, by in ("restored", _UNRECORDED), ("lost", event.seq):  # The latest repair of an event wins.
                for seq in seqs_in(event.data[field]):
                    self._lost_by[seq] = self._lost_by[seq] or by

    def _candidates(self, seq: int) -> tuple[int, list[EventAndRecord]]:
        """Return the number of the store's own candidates for a seq, and those followed by the backup's."""
        own = self._damaged.salvage.candidates(seq)[: _LOST // 2]
        return len(own), own + (self._backup.salvage.candidates(seq)[: _LOST // 2] if self._backup else [])

    def _chosen(self, seq: int) -> EventAndRecord:
        return self._candidates(seq)[1][self._choices[seq]]

    def _is_sealed(self, record: bytes) -> bool:
        secret = self._secret
        return secret is None or any(not secret.problem_with(log_id, record) for log_id in self._log_ids)

    def _head_of(self, damaged: DamagedStore) -> Head:
        """Return a store's head. A backup's is its last readable event that ends a batch and has a good seal."""
        seq = damaged.salvage.find_end(damaged.head)
        if damaged is self._damaged:
            return damaged.head if damaged.head and damaged.head.seq == seq else Head(seq, UNKNOWN_HASH)
        for seq in range(seq, 0, -1):  # noqa: B020
            found = [
                event for event, raw in damaged.salvage.candidates(seq) if event.type != LOST and self._is_sealed(raw)
            ]
            if found and found[0].ends_batch:
                return Head(seq, found[0].hash)
        return records.EMPTY_HEAD


def _diverged(seq: int) -> ConflictError:
    return ConflictError(
        f"The store has diverged from its backup or its witness: they differ at event {seq}. One history was "
        "rewritten, which a repair cannot undo. If you trust the backup, promote it."
    )

"""The fast pass of a verification: it checks blocks of ordinary events at once, and can run on several cores.

It reports no faults. It only returns the ranges that passed, and `chain` checks the rest one by one: both ends of each
block, erased and lost records, audit events, and everything from the first suspect record on.
"""

from collections.abc import Iterator
from itertools import compress, groupby
from operator import attrgetter, ne

import msgspec

from eventstore.errors import IntegrityError
from eventstore.format import records
from eventstore.format.events import ENDS_BATCH
from eventstore.format.record_blocks import RecordBlock, check_block
from eventstore.log import lookups, tombstones
from eventstore.log.seals import Secret
from eventstore.storage.kv import LOG_ID_KEY, SCAN_ROWS, KvReader, Readable
from eventstore.verify import index_check
from eventstore.verify.event_checks import VerifiedRange, VerifyJob, has_earlier_causes

EVENTS_PER_PART = SCAN_ROWS


class _Suspect(Exception):
    """Something may be wrong, so the fast pass stops."""


class FastPass(msgspec.Struct, frozen=True):
    """The fast pass over one log, in parts that can be checked independently."""

    source: Readable
    job: VerifyJob

    def part(self, number: int) -> list[VerifiedRange] | None:
        """Check one part of the log, counted from 0, and return its verified ranges. None ends the fast pass."""
        first, end = number * EVENTS_PER_PART + 1, (number + 1) * EVENTS_PER_PART + 1
        verified: list[VerifiedRange] = []
        try:
            end = min(end, self.source.read(lookups.last_seq) + 1)
            last_erasure = self.source.read(tombstones.last_erasure)
            while first < end:
                found = self.source.read(_records_between, first, end)
                verified += self._verify_records(first, found, last_erasure)
                first += len(found)
        except (_Suspect, IntegrityError):
            return None
        return verified if first > number * EVENTS_PER_PART + 1 else None

    def parts(self) -> Iterator[list[VerifiedRange]]:
        number = 0
        while (verified := self.part(number)) is not None:
            yield verified
            number += 1

    def _verify_records(self, first: int, found: list[bytes], last_erasure: int) -> Iterator[VerifiedRange]:
        """Verify consecutive records as one block or, if some are special, the blocks between those."""
        witnessed = self.job.witnessed.head.seq if self.job.witnessed else 0
        has_witnessed = first <= witnessed < first + len(found)
        if not has_witnessed and (verified := self._verify_block(first, found, last_erasure)):
            yield verified
            return
        numbered = enumerate(found, first)
        for is_ordinary, group in groupby(numbered, lambda each: each[0] != witnessed and records.is_ordinary(each[1])):
            seqs, group_records = zip(*group, strict=True)
            if is_ordinary and len(group_records) > 2:
                if (verified := self._verify_block(seqs[0], list(group_records), last_erasure)) is None:
                    raise _Suspect
                yield verified

    def _verify_block(self, first: int, found: list[bytes], last_erasure: int) -> VerifiedRange | None:
        """Return the block without its first and last event if it passes every check, and otherwise None."""
        block = check_block(first, found) if len(found) > 2 else None
        if block is None or max(block.flags) > ENDS_BATCH or not (_has_valid_times(block) and self._are_sealed(found)):
            return None
        postings = 0
        if not self.job.chain_only:
            events = block.events()
            if events is None or not all(map(has_earlier_causes, filter(attrgetter("causes"), events))):
                return None
            unindexed, postings = self.source.read(index_check.find_unindexed, events[1:-1])
            if unindexed:
                return None
        hashes = block.hashes[1:-1] if self.job.checkpoint else ()
        return VerifiedRange(first + 1, first + len(found) - 2, postings, hashes, last_erasure)

    def _are_sealed(self, found: list[bytes]) -> bool:
        if self.job.secret is None:
            return True
        secret, log_id = Secret(self.job.secret), self.source.read(lambda reader: reader.get(LOG_ID_KEY) or b"")
        return not any(secret.problem_with(log_id, record) for record in found)


def _records_between(reader: KvReader, first: int, end: int) -> list[bytes]:
    rows = reader.scan(records.record_key(first), records.record_key(end), SCAN_ROWS + 1, False)
    if not rows or [key for key, _ in rows] != records.record_keys(first, len(rows)):
        raise _Suspect
    return [record for _, record in rows]


def _has_valid_times(block: RecordBlock) -> bool:
    """Return whether time never runs backwards, and advances only between batches."""
    times_us = block.times_us
    return sorted(times_us) == list(times_us) and all(compress(block.flags, map(ne, times_us, times_us[1:])))

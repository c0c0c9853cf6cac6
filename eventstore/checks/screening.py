"""The quick part of a verification: finding the events that pass all its checks, many at a time and on many cores.

Screening reports no fault. It clears the inside of each stretch of ordinary events, and leaves the rest to the careful
part: each stretch's two ends, erased and lost records, the log's own events, and all from the first surprise on.
"""

from collections.abc import Iterator
from itertools import compress, groupby
from operator import ne

import msgspec

from eventstore import bookkeeping, lookups, records
from eventstore.backends.base import LOG_ID_KEY, SCAN_ROWS, Reader, Source
from eventstore.checks import index_audit
from eventstore.checks.stretches import Stretch, check_stretch
from eventstore.checks.tally import Cleared, Expected, follows_its_causes
from eventstore.errors import IntegrityError
from eventstore.events import ENDS_BATCH
from eventstore.seals import Secret

PART_EVENTS = SCAN_ROWS


class _Surprise(Exception):
    """Something may be wrong."""


class Screen(msgspec.Struct, frozen=True):
    source: Source
    expected: Expected

    def part(self, number: int) -> list[Cleared] | None:
        """Screen one part of the log, counted from 0. None means that screening ends here."""
        first, end = number * PART_EVENTS + 1, (number + 1) * PART_EVENTS + 1
        cleared: list[Cleared] = []
        try:
            end = min(end, self.source.read(lookups.last_seq) + 1)
            last_erasure = self.source.read(bookkeeping.last_erasure)
            while first < end:
                found = self.source.read(_records_between, first, end)
                cleared += self._clear(first, found, last_erasure)
                first += len(found)
        except (_Surprise, IntegrityError):
            return None
        return cleared if first > number * PART_EVENTS + 1 else None

    def parts(self) -> Iterator[list[Cleared]]:
        number = 0
        while (cleared := self.part(number)) is not None:
            yield cleared
            number += 1

    def _clear(self, first: int, found: list[bytes], last_erasure: int) -> Iterator[Cleared]:
        witnessed = self.expected.witnessed.head.seq if self.expected.witnessed else 0
        has_witnessed = first <= witnessed < first + len(found)
        if not has_witnessed and (cleared := self._clear_stretch(first, found, last_erasure)):
            yield cleared
            return
        numbered = enumerate(found, first)
        for is_ordinary, group in groupby(numbered, lambda each: each[0] != witnessed and records.is_ordinary(each[1])):
            seqs, some = zip(*group, strict=True)
            if is_ordinary and len(some) > 2:
                if (cleared := self._clear_stretch(seqs[0], list(some), last_erasure)) is None:
                    raise _Surprise
                yield cleared

    def _clear_stretch(self, first: int, found: list[bytes], last_erasure: int) -> Cleared | None:
        stretch = check_stretch(first, found) if len(found) > 2 else None
        if stretch is None or max(stretch.flags) > ENDS_BATCH or not (_keeps_time(stretch) and self._are_sealed(found)):
            return None
        listings = 0
        if not self.expected.chain_only:
            if (events := stretch.events()) is None or not all(map(follows_its_causes, events)):
                return None
            unlisted, listings = self.source.read(index_audit.find_unlisted, events[1:-1])
            if unlisted:
                return None
        hashes = stretch.hashes[1:-1] if self.expected.checkpoint else ()
        return Cleared(first + 1, first + len(found) - 2, listings, hashes, last_erasure)

    def _are_sealed(self, found: list[bytes]) -> bool:
        if self.expected.secret is None:
            return True
        secret, log_id = Secret(self.expected.secret), self.source.read(lambda reader: reader.get(LOG_ID_KEY) or b"")
        return not any(secret.problem_with(log_id, record) for record in found)


def _records_between(reader: Reader, first: int, end: int) -> list[bytes]:
    rows = reader.scan(records.record_key(first), records.record_key(end), SCAN_ROWS + 1, False)
    if not rows or [key for key, _ in rows] != records.record_keys(first, len(rows)):
        raise _Surprise
    return [record for _, record in rows]


def _keeps_time(stretch: Stretch) -> bool:
    """Time never runs backwards, and moves only between batches."""
    times_us = stretch.times_us
    return sorted(times_us) == list(times_us) and all(compress(stretch.flags, map(ne, times_us, times_us[1:])))

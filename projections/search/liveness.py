"""Which documents of an index are live at a point.

Nothing is ever removed. When a document is replaced, deleted or reverted, the change is recorded with its seq, and an
earlier point is reached by undoing the changes after it. A document also dies, with no record, when it expires or its
valid time ends.
"""

import heapq
from array import array
from bisect import bisect_right
from collections.abc import Iterable
from itertools import compress

import msgspec

from eventstore.log.points import Point


class LiveDocs(msgspec.Struct, frozen=True, gc=False):
    """The live documents at a point, with their BM25 statistics.

    Of the first `size` documents, `count` are live, with `length` terms in total. `mask` has a 1 for each live
    document, and is None if all are live. It may be shared, so it must not be changed.

    If the point was the index's newest, `moment` is the number of changes up to it, and its time. `last_revival` is
    then the number of changes up to the last one that made a dead document live.
    """

    size: int
    count: int
    length: int
    mask: bytearray | None = None
    moment: tuple[int, int] | None = None
    last_revival: int = 0

    def has_only_lost_since(self, moment: tuple[int, int]) -> bool:
        """Say whether all documents that were dead at an earlier moment are certain to be dead now."""
        changes, time_us = moment
        return self.moment is not None and self.last_revival <= changes <= self.moment[0] and time_us <= self.moment[1]


class SavedLiveness(msgspec.Struct, array_like=True):
    arrays: list[bytes]
    is_live: bytearray
    expires_us: dict[int, int]
    valid_until_us: dict[int, int]


class Liveness:
    """The documents' seqs, lengths and ends, and the changes to their liveness."""

    def __init__(self, saved: SavedLiveness | None = None) -> None:
        saved = saved or SavedLiveness([b"", bytes(8), b"", b"", bytes(8)], bytearray(), {}, {})
        self.is_live, self.expires_us, self.valid_until_us = saved.is_live, saved.expires_us, saved.valid_until_us
        self._arrays = [array(code, data) for code, data in zip("qqiqq", saved.arrays, strict=True)]
        self.seqs, self._length_sums = self._arrays[:2]  # The lengths are prefix sums.
        # The changes, in log order: which document became live or dead, at which seq, and the total dead length then.
        self._changed_documents, self._change_seqs, self._dead_length_sums = self._arrays[2:]
        self._last_revival = 0
        self._latest: LiveDocs | None = None
        self._ends: list[tuple[int, int]] = []  # a min-heap of (time, document), for the ends after `_latest`

    def dump(self) -> SavedLiveness:
        arrays = [each.tobytes() for each in self._arrays]
        return SavedLiveness(arrays, self.is_live, self.expires_us, self.valid_until_us)

    def add(self, seq: int, length: int) -> None:
        """Append a live document."""
        self.seqs.append(seq)
        self._length_sums.append(self._length_sums[-1] + length)
        self.is_live.append(1)

    def toggle(self, seq: int, documents: Iterable[int]) -> None:
        """Make the live ones of these documents dead, and the dead ones live, and record each change."""
        for document in documents:
            self.is_live[document] ^= 1
            self._changed_documents.append(document)
            self._change_seqs.append(seq)
            length = self._length_of(document)
            if self.is_live[document]:
                length, self._last_revival = -length, len(self._change_seqs)
            self._dead_length_sums.append(self._dead_length_sums[-1] + length)

    def live_at(self, point: Point) -> LiveDocs:
        """Return the live documents at a point. The newest point costs only what is new since the last call."""
        size, changes = bisect_right(self.seqs, point.seq), bisect_right(self._change_seqs, point.seq)
        if size < len(self.seqs) or changes < len(self._change_seqs):
            return self._undone_to(size, changes, point.time_us)
        latest, self._latest = self._latest, None  # If this is interrupted, `_ends` no longer fits it.
        if latest and latest.moment and latest.moment[1] <= point.time_us:
            latest = self._advanced(latest, latest.moment[0], point.time_us)
        else:
            latest = self._undone_to(size, changes, point.time_us)
            all_ends = (*self.expires_us.items(), *self.valid_until_us.items())
            self._ends = sorted((end_us, document) for document, end_us in all_ends if end_us > point.time_us)
        latest = msgspec.structs.replace(latest, moment=(changes, point.time_us), last_revival=self._last_revival)
        self._latest = latest
        return latest

    def unexpired_at(self, point: Point) -> LiveDocs:
        """Return every unexpired document that was written up to a point."""
        size = bisect_right(self.seqs, point.seq)
        return self._without_ended(size, self._length_sums[size], None, point.time_us, self.expires_us)

    def _undone_to(self, size: int, changes: int, now_us: int) -> LiveDocs:
        mask = None
        if changes:
            mask = self.is_live.copy()
            for document in self._changed_documents[changes:]:
                mask[document] ^= 1
            del mask[size:]
        length = self._length_sums[size] - self._dead_length_sums[changes]
        return self._without_ended(size, length, mask, now_us, self.expires_us, self.valid_until_us)

    def _without_ended(
        self, size: int, length: int, mask: bytearray | None, now_us: int, *all_ends_us: dict[int, int]
    ) -> LiveDocs:
        """Return the live documents, without those whose expiry or end of validity has passed."""
        for ends_us in filter(None, all_ends_us):
            mask = bytearray([1]) * size if mask is None else mask
            for document in compress(ends_us, map(now_us.__ge__, ends_us.values())):
                if document < size and mask[document]:
                    mask[document] = 0
                    length -= self._length_of(document)
        return LiveDocs(size, size if mask is None else mask.count(1), length, mask)

    def _advanced(self, earlier: LiveDocs, changes: int, now_us: int) -> LiveDocs:
        """Return the live documents now, from those after an earlier number of changes."""
        size, added = len(self.seqs), range(earlier.size, len(self.seqs))
        all_ends_us = self.expires_us, self.valid_until_us
        for ends_us in filter(None, all_ends_us):
            for document in filter(ends_us.__contains__, added):
                heapq.heappush(self._ends, (ends_us[document], document))
        touched = self._changed_documents[changes:]
        while self._ends and self._ends[0][0] <= now_us:
            touched.append(heapq.heappop(self._ends)[1])
        if not added and not touched:
            return earlier
        count = earlier.count + len(added)
        length = earlier.length + self._length_sums[size] - self._length_sums[earlier.size]
        if earlier.mask is None and not touched:
            return LiveDocs(size, count, length)
        mask = (earlier.mask or bytearray()).ljust(size, b"\1")
        for document in touched:
            has_ended = any(document in ends_us and ends_us[document] <= now_us for ends_us in all_ends_us)
            if step := (self.is_live[document] and not has_ended) - mask[document]:
                mask[document] += step
                count, length = count + step, length + step * self._length_of(document)
        return LiveDocs(size, count, length, mask)

    def _length_of(self, document: int) -> int:
        return self._length_sums[document + 1] - self._length_sums[document]

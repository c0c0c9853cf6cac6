"""Tracks which versions of one key are live, one event at a time. `entries.resolve` has the rules that it follows.

A version is live unless it is retracted, deleted or overridden, has ended, or is superseded. It is superseded if it
ranks below the baseline: the highest version that has begun, has no end, and is none of the former. Versions rank by
their start, and then by their seq. So every version that is current, or will be, is live.

Versions that begin when they are written and end at the same time are a series, in which the newest hides the others.
This holds for those without an end, and for the copies that reverts write.

After a retraction or an overriding put, a key with few live versions also loses those that others cover at all times.

An event costs O(log n), and as much again for each version whose liveness it changes or that it retracts or restores.
"""

import heapq

import msgspec

from eventstore.format.events import Event
from eventstore.projections.entries.schema import (
    DELETE,
    is_memory_event,
    is_override,
    is_override_pointer,
    is_retraction,
    is_undated,
)
from eventstore.projections.search.max_tree import MaxTree
from eventstore.projections.search.retractions import Retractions
from eventstore.util.times import EARLIEST_US, LATEST_US, to_us

_Rank = tuple[int, int]  # a version's start and seq

_LOWEST: _Rank = (EARLIEST_US - 1, 0)
_NEVER_US = LATEST_US + 1
_MAX_COMPARED_VERSIONS = 32


class _Version(msgspec.Struct, frozen=True, order=True, gc=False):
    rank: _Rank
    end_us: int
    is_undated: bool
    has_valid_from: bool


def is_temporary_copy(event: Event) -> bool:
    """Say whether a put has an end, and has the event before it as a cause, as the copy after a retraction does."""
    return event.seq - 1 in event.causes and event.valid_from is None and "valid_until" in event.data


class LiveVersions:
    """The live versions of one key. The heaps may hold stale items, which are skipped when they come to the top."""

    def __init__(self) -> None:
        self.covered: set[int] = set()
        self._candidates: set[int] = set()  # the live versions, and the covered
        self._versions: dict[int, _Version] = {}
        self._deletes: set[int] = set()
        self._series_of: dict[int, int] = {}  # A series is known by its end.
        self._retractions = Retractions(self._series_of)
        self._overrides = _Overrides(self._retractions)
        self._now_us, self._baseline = EARLIEST_US, _LOWEST
        self._changed: set[int] = set()
        # Max-heaps, by negated seq.
        self._newest_deletes: list[int] = []
        self._newest_in_series: dict[int, list[int]] = {}
        # Min-heaps of the candidates. `_starts` has only those without an end.
        self._by_seq: list[int] = []
        self._by_rank: list[_Rank] = []
        self._starts: list[_Rank] = []
        self._ends: list[tuple[int, int]] = []
        # The versions that a retraction could make candidates.
        self._dormant = MaxTree(_LOWEST)
        self._overridable: set[int] = set()  # the undated that are overridden, or have yet to begin

    @property
    def live(self) -> set[int]:
        return self._candidates - self.covered

    def apply(self, event: Event) -> set[int]:
        """Take the key's next event, and return the seqs of the versions that it makes live or dead."""
        self._changed = set()
        if is_override_pointer(event):
            self._overrides.add_pointer(event)
            return self._changed
        if is_retraction(event):
            self._overrides.reach(event.seq)
            for seq in self._retractions.add(event.seq, event.data["retracts"]):
                self._reconsider(seq)
        elif not is_memory_event(event):
            return self._changed
        elif event.type == DELETE:
            self._deletes.add(event.seq)
            self._reconsider(event.seq)
        else:
            self._add(event)
        self._now_us = event.time_us
        self._settle()
        before = self.covered
        self.covered = self._find_covered() if is_retraction(event) or is_override(event) else before & self._candidates
        return self._changed ^ self.covered ^ before

    def _find_covered(self) -> set[int]:
        """Return the candidates that can never be current, since one with a higher rank holds whenever they do."""
        if len(self._candidates) > _MAX_COMPARED_VERSIONS:
            return set()
        # A put without dates hides the earlier ones without a valid_from, even if it is overridden.
        hidden_until = self._newest(self._newest_in_series.get(_NEVER_US, []))
        covered = {seq for seq in self._candidates if seq < hidden_until and not self._versions[seq].has_valid_from}
        versions = sorted(map(self._versions.__getitem__, self._candidates - covered))
        for position, version in enumerate(versions, 1):
            until_us = max(version.rank[0], self._now_us)
            for higher in versions[position:]:
                if higher.rank[0] > until_us or until_us >= version.end_us:
                    break
                until_us = max(until_us, higher.end_us)
            if until_us >= version.end_us:
                covered.add(version.rank[1])
        return covered

    def _add(self, event: Event) -> None:
        start_us = to_us(event.valid_from) if event.valid_from else event.time_us
        end_us = to_us(event.data["valid_until"]) if "valid_until" in event.data else _NEVER_US
        self._versions[event.seq] = _Version((start_us, event.seq), end_us, is_undated(event), bool(event.valid_from))
        if (event.valid_from is None and end_us == _NEVER_US) or is_temporary_copy(event):
            self._series_of[event.seq] = end_us
        if is_override(event):
            self._overrides.add_put(event.seq, start_us)
        self._reconsider(event.seq)

    def _reconsider(self, seq: int) -> None:
        """Note that an event is new, or may have been retracted or restored."""
        if self._overrides.update(seq):
            self._recheck_overridden()
        if seq in self._deletes:
            heapq.heappush(self._newest_deletes, -seq)
        elif seq in self._series_of:
            heap = self._newest_in_series.setdefault(self._series_of[seq], [])
            self._make_dormant(-heap[0] if heap else 0)
            heapq.heappush(heap, -seq)
            self._make_dormant(self._newest(heap))
        else:
            self._make_dormant(seq)

    def _recheck_overridden(self) -> None:
        while self._overridable:
            self._make_dormant(self._overridable.pop())
        self._kill(self._baseline[1])

    def _make_dormant(self, seq: int) -> None:
        """Make a version dormant, so that `_settle` decides about it afresh."""
        if seq in self._candidates:
            self._kill(seq)
        elif seq in self._versions:
            self._dormant.set(seq, self._versions[seq].rank)

    def _settle(self) -> None:
        """Kill what is deleted or has ended, admit what may be live, and then kill what that supersedes."""
        deleted_at = self._newest(self._newest_deletes)
        while self._by_seq and self._by_seq[0] < deleted_at:
            self._kill(heapq.heappop(self._by_seq))
        while self._ends and self._ends[0][0] <= self._now_us:
            self._kill(heapq.heappop(self._ends)[1])
        self._begin()
        while (rank := self._dormant.max_after(deleted_at)) > self._baseline:
            self._dormant.clear(rank[1])
            self._admit(rank[1])
            self._begin()
        while self._by_rank and self._by_rank[0] < self._baseline:
            self._kill(heapq.heappop(self._by_rank)[1])

    def _newest(self, heap: list[int]) -> int:
        while heap and self._retractions.is_retracted(-heap[0]):
            heapq.heappop(heap)
        return -heap[0] if heap else 0

    def _begin(self) -> None:
        """Raise the baseline to the candidates without an end that have begun."""
        while self._starts and self._starts[0][0] <= self._now_us:
            if (rank := heapq.heappop(self._starts))[1] in self._candidates:
                self._baseline = max(self._baseline, rank)

    def _admit(self, seq: int) -> None:
        """Make a version a candidate, unless it is retracted, hidden or overridden, or has ended."""
        version = self._versions[seq]
        if self._retractions.is_retracted(seq) or version.end_us <= self._now_us:
            return
        if seq in self._series_of and seq != self._newest(self._newest_in_series[version.end_us]):
            return
        if version.is_undated:
            is_overridden = self._overrides.overrides(*version.rank)
            if is_overridden or version.rank[0] > self._now_us:
                self._overridable.add(seq)
            if is_overridden:
                return
        self._candidates.add(seq)
        self._changed ^= {seq}
        heapq.heappush(self._by_seq, seq)
        heapq.heappush(self._by_rank, version.rank)
        if version.end_us == _NEVER_US:
            heapq.heappush(self._starts, version.rank)
        else:
            heapq.heappush(self._ends, (version.end_us, seq))

    def _kill(self, seq: int) -> None:
        if seq in self._candidates:
            self._candidates.remove(seq)
            self._changed ^= {seq}
            version = self._versions[seq]
            if version.rank == self._baseline:
                self._baseline = _LOWEST
            self._dormant.set(seq, version.rank)


class _Overrides:
    """One key's overriding puts, and the pointers to them.

    A pointer's put overrides the undated versions before it that start later. If that put is retracted or erased, each
    overriding put after it does so in its place. The trees hold negated values, so that they find the least.
    """

    def __init__(self, retractions: Retractions) -> None:
        self._is_retracted = retractions.is_retracted
        self._starts_us: dict[int, int] = {}  # by the seq of a put
        self._put_of: dict[int, int] = {}  # by the seq of a pointer
        self._pointers_to: dict[int, list[int]] = {}
        self._awaited: list[int] = []  # a min-heap of the puts that are pointed to, and that the log has not reached
        # All by the seq of a put: the starts of those in force, and of those with a pointer, and the seqs of the gone.
        self._all, self._pointed_to, self._gone = MaxTree(-_NEVER_US), MaxTree(-_NEVER_US), MaxTree(-_NEVER_US)

    def add_pointer(self, event: Event) -> None:
        put = self._put_of[event.seq] = event.seq + event.data["override"]
        self._pointers_to.setdefault(put, []).append(event.seq)
        heapq.heappush(self._awaited, put)

    def add_put(self, seq: int, start_us: int) -> None:
        self._starts_us[seq] = start_us
        self.reach(seq)

    def reach(self, seq: int) -> None:
        """Enter the pointers to puts up to a seq, whether those came or were erased."""
        while self._awaited and self._awaited[0] <= seq:
            self.update(heapq.heappop(self._awaited))

    def update(self, seq: int) -> bool:
        """Note that an event is new, retracted or restored. Return whether it is one of these puts or pointers."""
        put = self._put_of.get(seq, seq)
        if put not in self._starts_us and put not in self._pointers_to:
            return False
        start_us = _NEVER_US if self._is_retracted(put) else self._starts_us.get(put, _NEVER_US)
        has_pointer = not all(map(self._is_retracted, self._pointers_to.get(put, ())))
        self._all.set(put, -start_us)
        self._pointed_to.set(put, -start_us if has_pointer else -_NEVER_US)
        self._gone.set(put, -put if has_pointer and start_us == _NEVER_US else -_NEVER_US)
        return True

    def overrides(self, start_us: int, seq: int) -> bool:
        """Say whether an undated version is overridden."""
        first_gone = -self._gone.max_after(seq)
        return -max(self._pointed_to.max_after(seq), self._all.max_after(first_gone)) < start_us

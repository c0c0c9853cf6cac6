"""Tracks which of a key's events are retracted, one retraction at a time.

An event is retracted while a retraction lists it that is not retracted itself. A revert of a revert of a revert forms
a chain, in which each new link reverses all the others. Only a chain's ends are kept up to date, so a link costs O(1).

A link also lists the copy that the revert before it wrote, so every other copy is retracted and restored together.
The newest of those hides the rest, if they are of one series. The rest then simply count as retracted.
"""

import heapq
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Mapping

import msgspec


class _Link(msgspec.Struct, gc=False):
    """A retraction. `parity` alternates along a chain."""

    targets: list[int]
    parity: int
    chain: "_Chain"


class _Chain(msgspec.Struct, gc=False):
    """Retractions, oldest first. Each after the first lists the one before and its copies, and no other lists those.

    `copies` has them, oldest first, by their link's parity and their series. `released` are the events that the chain
    lists and does not count as retracted.
    """

    seqs: list[int]
    copies: dict[tuple[int, int], list[int]] = {}
    released: set[int] = set()


class Retractions:
    """The retractions of one key. `series` maps versions to a number: of those that share it, the newest hides all."""

    def __init__(self, series: Mapping[int, int]) -> None:
        self._series = series
        self._links: dict[int, _Link] = {}
        self._link_of_copy: dict[int, int] = {}
        # How many chains count an event as retracted. One that none lists, or a link inside a chain, has no entry.
        self._counts = Counter[int]()

    def is_retracted(self, seq: int) -> bool:
        """Say whether an event is retracted, or is a hidden copy. It must not be a retraction."""
        return self._counts.get(seq, 0) > 0

    def add(self, seq: int, retracts: Iterable[int]) -> list[int]:
        """Add the next retraction. Return the events, except retractions, that it may have retracted or restored."""
        targets, stale = sorted({each for each in retracts if each < seq}), [seq]
        if self._extends_chain(targets):
            before, listed = self._links[targets[0]], targets[1:]
            link = self._links[seq] = _Link(targets, 1 - before.parity, before.chain)
            link.chain.seqs.append(seq)
            for copy in listed:
                link.chain.copies.setdefault((link.parity, self._series[copy]), []).append(copy)
                self._link_of_copy[copy] = seq
        else:
            listed = targets
            for target in reversed(targets):
                stale += self._split_for(target)
            self._links[seq] = _Link(targets, 0, _Chain([seq]))
        self._counts.update(listed)
        return [each for each in (*listed, *self._refresh([*stale, *listed])) if each not in self._links]

    def _extends_chain(self, targets: list[int]) -> bool:
        if not targets or targets[0] not in self._links or self._links[targets[0]].chain.seqs[-1] != targets[0]:
            return False
        return self._counts.keys().isdisjoint(targets) and all(each in self._series for each in targets[1:])

    def _split_for(self, target: int) -> list[int]:
        """Split a chain so that a second retraction can list an event. Return a link of each part."""
        link = self._links.get(self._link_of_copy.get(target, target))
        if link is None:
            return []
        lower = link.chain
        cut = bisect_left(lower.seqs, target + 1)
        if not 0 < cut < len(lower.seqs):
            return []
        upper, last = _Chain(lower.seqs[cut:]), lower.seqs[cut - 1]
        del lower.seqs[cut:]
        for seq in upper.seqs:
            self._links[seq].chain = upper
        for name, copies in lower.copies.items():
            upper.copies[name] = copies[bisect_left(copies, upper.seqs[0]) :]
            del copies[bisect_left(copies, last) :]
        upper.released = {each for each in lower.released if each > last}
        lower.released -= upper.released
        self._counts[last] = 1
        return [last, upper.seqs[0]]

    def _refresh(self, seqs: list[int]) -> list[int]:
        """Update the chains of these events and those below, newest first. Return the events whose counts changed."""
        waiting, changed, done = sorted(-each for each in seqs if each in self._links), list[int](), 0
        while waiting:
            if (seq := -heapq.heappop(waiting)) == done:
                continue
            chain, done = self._links[seq].chain, seq
            released = self._released_by(chain)
            for target in released ^ chain.released:
                self._counts[target] += -1 if target in released else 1
                changed.append(target)
                if target in self._links:
                    heapq.heappush(waiting, -target)
            chain.released = released
        return changed

    def _released_by(self, chain: _Chain) -> set[int]:
        """Return what the retracted links of a chain list, but for inner links and hidden copies."""
        first, last = self._links[chain.seqs[0]], self._links[chain.seqs[-1]]
        retracted_parity = last.parity if self._counts[chain.seqs[-1]] else 1 - last.parity
        released = {each[-1] for (parity, _), each in chain.copies.items() if each and parity == retracted_parity}
        return released.union(first.targets) if first.parity == retracted_parity else released

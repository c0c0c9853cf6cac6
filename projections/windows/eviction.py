"""A window: a bounded cache of entries with score-based eviction.

    score = kind's weight * entry's weight * relevance * (1 + 0.1 * min(uses, 10))

Within the lowest tier, the item with the lowest score is evicted, and the oldest on a tie. Anchors are pinned. These
rules are part of the stored format: changing them would change past views.
"""

from bisect import bisect_left, insort
from collections.abc import Iterable, Iterator

import msgspec

from eventstore.projections.entries.attributes import (
    ANCHOR,
    CONTEXT,
    FACT,
    IDENTITY,
    PREFERENCE,
    SUMMARY,
    WORKING_TASK,
    is_long_term,
)
from eventstore.projections.entries.settings import GOLDEN
from eventstore.util.times import LATEST_US

NEVER_US = LATEST_US + 1
MIN_RELEVANCE = 0.01

_KIND_WEIGHTS = {"message": GOLDEN**4, SUMMARY: GOLDEN**3, CONTEXT: GOLDEN**2, FACT: GOLDEN, ANCHOR: 1.0}
_MAX_COUNTED_USES = 10
# Higher tiers are evicted last. By score alone, the agent's name would be evicted first, being the oldest entry.
_TIERS: dict[str | None, int] = {IDENTITY: 2, PREFERENCE: 1, WORKING_TASK: 1}

_EvictionKey = tuple[int, float, int]  # (tier, score, seq): the lowest is evicted first


class WindowItem(msgspec.Struct, array_like=True, gc=False):
    """A key's item in a window. It holds the attributes and usage counts of the version `seq`, but not its value.

    Versions of a key with different valid times share one item. `starts_us` is then the latest time at which one of
    them begins, and from `ends_us` on, no view shows any of them.
    """

    seq: int
    key: str
    kind: str
    stratum: str | None
    weight: float
    starts_us: int
    ends_us: int
    relevance: float = 1.0
    uses: int = 0
    touches: int = 0
    is_promoted: bool = False
    is_new: bool = False

    @property
    def is_long_term(self) -> bool:
        return self.is_promoted or is_long_term(self.kind, self.stratum)

    @property
    def priority(self) -> tuple[bool, bool, int]:
        """Decides which version's attributes a shared item takes: the higher wins."""
        return self.kind == ANCHOR, self.is_long_term, _TIERS.get(self.stratum, 0)

    def score(self, uses: int) -> float:
        kind = FACT if self.is_promoted else self.kind
        counted = uses if uses < _MAX_COUNTED_USES else _MAX_COUNTED_USES  # Calling `min` would double the time.
        return _KIND_WEIGHTS[kind] * self.weight * self.relevance * (1 + 0.1 * counted)


class Window:
    """A bounded set of items, kept sorted in eviction order.

    The newest quarter is protected: those items have had no time to be used, so they score as if fully used. Otherwise
    a window full of much-used items would keep them for ever, and each new item would only evict the previous new one.

    Change an item that is in a window only through these methods, which keep the order up to date.
    """

    def __init__(self, name: str, capacity: int, items: Iterable[WindowItem]) -> None:
        self.name = name
        self.capacity = capacity
        self.items = {item.seq: item for item in items}  # by seq, in insertion order
        self._new = {seq: item for seq, item in self.items.items() if item.is_new}
        self._by_end_time = sorted((item.ends_us, seq) for seq, item in self.items.items() if item.ends_us != NEVER_US)
        self._sort_eviction_order()

    @property
    def turnover(self) -> int:
        """The number of equal items, added in a row, after which each further one only evicts the oldest of them.

        Until then, each one takes up one more place in the window, or ends the protection of an earlier item.
        """
        return self.capacity // 4 + self.capacity + 1

    def add(self, item: WindowItem) -> None:
        """Insert an item. The caller must first remove what `to_evict` yields."""
        item.is_new = self.capacity >= 4
        self.items[item.seq] = item
        if item.is_new:
            self._new[item.seq] = item
        if item.ends_us != NEVER_US:
            insort(self._by_end_time, (item.ends_us, item.seq))
        self._enqueue(item)

    def remove(self, item: WindowItem) -> None:
        del self.items[item.seq]
        self._new.pop(item.seq, None)
        if item.ends_us != NEVER_US:
            del self._by_end_time[bisect_left(self._by_end_time, (item.ends_us, item.seq))]
        self._dequeue(item)

    def extend_lifetime(self, item: WindowItem, ends_us: int) -> None:
        if ends_us > item.ends_us:
            self._by_end_time.remove((item.ends_us, item.seq))
            item.ends_us = ends_us
            if ends_us != NEVER_US:
                insort(self._by_end_time, (ends_us, item.seq))

    def use(self, item: WindowItem, *, touched: bool) -> None:
        """Count a use of an item, which raises its score."""
        self._dequeue(item)
        item.uses += 1
        item.touches += touched
        self._enqueue(item)

    def decay(self, factor: float) -> None:
        """Multiply every item's relevance by `factor`."""
        for item in self.items.values():
            item.relevance = decayed(item.relevance, factor)
        self._sort_eviction_order()

    def ended(self, now_us: int) -> Iterator[WindowItem]:
        """Yield the items that no view can show any more. The caller must remove each before taking the next."""
        while self._by_end_time and self._by_end_time[0][0] <= now_us:
            yield self.items[self._by_end_time[0][1]]

    def to_evict(self, incoming: WindowItem | None) -> Iterator[WindowItem]:
        """Yield the items to evict so that `incoming` fits. The caller must remove each before taking the next.

        Anchors are never evicted, so they can take the window over its capacity.
        """
        has_incoming, quarter = incoming is not None, self.capacity // 4
        while self._new and len(self._new) + has_incoming > quarter:
            item = self._new.pop(next(iter(self._new)))
            self._dequeue(item)
            item.is_new = False
            self._enqueue(item)
        is_anchor = incoming is not None and incoming.kind == ANCHOR
        anchors = len(self.items) - len(self._eviction_order) + is_anchor
        room = max(self.capacity - anchors, quarter, 1) - (has_incoming and not is_anchor)
        while len(self._eviction_order) > room:
            yield self.items[self._eviction_order[0][2]]

    def _sort_eviction_order(self) -> None:
        self._eviction_keys = {seq: _eviction_key(item) for seq, item in self.items.items() if item.kind != ANCHOR}
        self._eviction_order = sorted(self._eviction_keys.values())

    def _enqueue(self, item: WindowItem) -> None:
        if item.kind != ANCHOR:
            self._eviction_keys[item.seq] = key = _eviction_key(item)
            insort(self._eviction_order, key)

    def _dequeue(self, item: WindowItem) -> None:
        if item.kind != ANCHOR:
            del self._eviction_order[bisect_left(self._eviction_order, self._eviction_keys.pop(item.seq))]


def decayed(relevance: float, factor: float) -> float:
    return max(MIN_RELEVANCE, relevance * factor)


def _eviction_key(item: WindowItem) -> _EvictionKey:
    return _TIERS.get(item.stratum, 0), item.score(_MAX_COUNTED_USES if item.is_new else item.uses), item.seq

"""A window: a bounded set of entries, and which of them leaves when another comes.

    score = kind's weight * entry's weight * relevance * (1 + 0.1 * min(uses, 10))

The lowest score leaves, and among equals the oldest. These rules are part of the format: a change would alter past
views.
"""

from bisect import bisect_left, insort
from collections.abc import Iterable, Iterator

import msgspec

from eventstore.projections.memory.settings import GOLDEN
from eventstore.projections.memory.traits import (
    ANCHOR,
    CONTEXT,
    FACT,
    IDENTITY,
    PREFERENCE,
    SUMMARY,
    WORKING_TASK,
    is_long_term,
)
from eventstore.times import LATEST_US

NEVER_US = LATEST_US + 1
LEAST_RELEVANCE = 0.01

_WEIGHTS = {"message": GOLDEN**4, SUMMARY: GOLDEN**3, CONTEXT: GOLDEN**2, FACT: GOLDEN, ANCHOR: 1.0}
_MOST_USES = 10
# These leave only after all the rest. By score alone, the agent's name would be the first to go, being the oldest.
_TIERS: dict[str | None, int] = {IDENTITY: 2, PREFERENCE: 1, WORKING_TASK: 1}

_Rank = tuple[int, float, int]


class Place(msgspec.Struct, array_like=True, gc=False):
    """A key's place in a window. It holds no content, only the traits of the version `seq`.

    If valid time has several versions take turns, the place is theirs together: `starts_us` is the latest time at
    which one of them begins, and from `ends_us` on, no view shows any.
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
    def firmness(self) -> tuple[bool, bool, int]:
        return self.kind == ANCHOR, self.is_long_term, _TIERS.get(self.stratum, 0)

    def score(self, uses: int) -> float:
        kind = FACT if self.is_promoted else self.kind
        return _WEIGHTS[kind] * self.weight * self.relevance * (1 + 0.1 * min(uses, _MOST_USES))


class Window:
    """The newest quarter has had no time to be used, and ranks as if it had been.

    Otherwise a window full of much-used entries would keep them for ever, and each newcomer would only replace the
    one before. A place that is in the window is changed through these methods alone.
    """

    def __init__(self, name: str, capacity: int, places: Iterable[Place]) -> None:
        self.name = name
        self.capacity = capacity
        self.places = {place.seq: place for place in places}  # in the order in which they came
        self._new = {seq: place for seq, place in self.places.items() if place.is_new}
        self._ends = sorted((place.ends_us, seq) for seq, place in self.places.items() if place.ends_us != NEVER_US)
        self._rank_all()

    def add(self, place: Place) -> None:
        place.is_new = self.capacity >= 4
        self.places[place.seq] = place
        if place.is_new:
            self._new[place.seq] = place
        if place.ends_us != NEVER_US:
            insort(self._ends, (place.ends_us, place.seq))
        self._list(place)

    def remove(self, place: Place) -> None:
        del self.places[place.seq]
        self._new.pop(place.seq, None)
        if place.ends_us != NEVER_US:
            del self._ends[bisect_left(self._ends, (place.ends_us, place.seq))]
        self._unlist(place)

    def extend(self, place: Place, ends_us: int) -> None:
        if ends_us > place.ends_us:
            self._ends.remove((place.ends_us, place.seq))
            place.ends_us = ends_us
            if ends_us != NEVER_US:
                insort(self._ends, (ends_us, place.seq))

    def use(self, place: Place, *, touched: bool) -> None:
        self._unlist(place)
        place.uses += 1
        place.touches += touched
        self._list(place)

    def decay(self, factor: float) -> None:
        for place in self.places.values():
            place.relevance = decayed(place.relevance, factor)
        self._rank_all()

    def ended(self, now_us: int) -> Iterator[Place]:
        """Yield, for the caller to remove, the places that no view can show any more."""
        while self._ends and self._ends[0][0] <= now_us:
            yield self.places[self._ends[0][1]]

    def surplus(self, newcomer: Place | None) -> Iterator[Place]:
        """Yield, for the caller to remove, the places that must leave. Anchors never do, and so may overfill it."""
        coming, quarter = newcomer is not None, self.capacity // 4
        while self._new and len(self._new) + coming > quarter:
            place = self._new.pop(next(iter(self._new)))
            self._unlist(place)
            place.is_new = False
            self._list(place)
        is_anchor = newcomer is not None and newcomer.kind == ANCHOR
        anchors = len(self.places) - len(self._ranks) + is_anchor
        room = max(self.capacity - anchors, quarter, 1) - (coming and not is_anchor)
        while len(self._ranks) > room:
            yield self.places[self._ranks[0][2]]

    def _rank_all(self) -> None:
        self._ranks = sorted(_rank(place) for place in self.places.values() if place.kind != ANCHOR)

    def _list(self, place: Place) -> None:
        if place.kind != ANCHOR:
            insort(self._ranks, _rank(place))

    def _unlist(self, place: Place) -> None:
        if place.kind != ANCHOR:
            del self._ranks[bisect_left(self._ranks, _rank(place))]


def decayed(relevance: float, factor: float) -> float:
    return max(LEAST_RELEVANCE, relevance * factor)


def _rank(place: Place) -> _Rank:
    return _TIERS.get(place.stratum, 0), place.score(_MOST_USES if place.is_new else place.uses), place.seq

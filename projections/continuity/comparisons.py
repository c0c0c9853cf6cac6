"""How much of long-term memory carried over from one point to another."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise

import msgspec

from eventstore import indexes, streams
from eventstore.points import Point
from eventstore.projections.memory.entries import Entry, says_the_same
from eventstore.projections.memory.holdings import held, retention_of
from eventstore.projections.memory.reading import Reading, can_expire
from eventstore.projections.memory.retention import Retention
from eventstore.projections.memory.traits import IDENTITY, LEARNING, PREFERENCE
from eventstore.projections.memory.windows import Place

_STRATA = (IDENTITY, PREFERENCE, LEARNING)

_MOST_EVENTS_TO_PASS = 4000  # Past so many, starting from a saved point is faster.

_Holding = dict[tuple[str, str], Entry]  # by stratum and key


class Counts(msgspec.Struct, frozen=True):
    kept: int = 0
    changed: int = 0
    added: int = 0
    dropped: int = 0

    @property
    def kept_share(self) -> float | None:
        """The part of the earlier entries that was kept, or None if there were none."""
        earlier = self.kept + self.changed + self.dropped
        return self.kept / earlier if earlier else None


class Comparison(msgspec.Struct, frozen=True):
    """An entry that moved to another stratum was dropped from the one, and added to the other."""

    start: Point
    end: Point
    total: Counts
    strata: dict[str, Counts]

    @property
    def identity_changed(self) -> bool:
        identity = self.strata[IDENTITY]
        return bool(identity.changed or identity.added or identity.dropped)


def compare(first: Reading, second: Reading) -> Comparison:
    before, after = (
        _by_stratum([entry for _, entry in held(reading, _lasting(retention_of(reading)).values())])
        for reading in (first, second)
    )
    return _count((first.point, before), (second.point, after))


def compare_in_turn(reading: Reading, points: Sequence[Point]) -> list[Comparison]:
    """Compare each point with the next, in one pass over the events between those that are near each other."""
    ordered = sorted(points, key=lambda point: (point.seq, point.time_us))
    return [_count(before, after) for before, after in pairwise(_holdings(reading, ordered))] if ordered else []


def _holdings(reading: Reading, points: Sequence[Point]) -> Iterator[tuple[Point, _Holding]]:
    log, seq = reading.log, points[0].seq
    state = retention_of(reading.at(points[0]))
    settled: dict[str, Entry] = {}  # The entries that only a write to their key can change, and so need no new read.
    for point in points:
        if point.seq - seq > _MOST_EVENTS_TO_PASS:
            state, seq, settled = retention_of(reading.at(point)), point.seq, {}
        for event in streams.in_namespace(log, reading.namespace, seq, point.seq, below=False):
            state.apply(log, event)
            settled.pop(event.key or "", None)
        seq, places = point.seq, _lasting(state)
        settled = {key: entry for key, entry in settled.items() if key in places}
        fresh = [entry for _, entry in held(reading.at(point), (p for p in places.values() if p.key not in settled))]
        yield point, _by_stratum([*settled.values(), *fresh])
        settled |= {entry.key: entry for entry in fresh if _is_settled(reading, entry)}


def _lasting(state: Retention) -> dict[str, Place]:
    """Identity counts whatever its kind, so that no change of it goes unnoticed."""
    return {key: place for key, place in state.places.items() if place.is_long_term or place.stratum == IDENTITY}


def _is_settled(reading: Reading, entry: Entry) -> bool:
    slot = indexes.slot_of(entry.namespace, entry.key)
    has_no_dates = reading.log.read(indexes.last_if_undated, slot, entry.seq) is not None
    return has_no_dates and entry.valid_until is None and not can_expire(entry)


def _by_stratum(entries: list[Entry]) -> _Holding:
    """A promoted message has no stratum of its own."""
    return {(entry.stratum if entry.stratum in _STRATA else LEARNING, entry.key): entry for entry in entries}


def _count(start: tuple[Point, _Holding], end: tuple[Point, _Holding]) -> Comparison:
    before, after = start[1], end[1]
    fates: dict[str, Counter[str]] = {stratum: Counter() for stratum in _STRATA}
    for name in before | after:
        old, new = before.get(name), after.get(name)
        fate = "added" if not old else "dropped" if not new else "kept" if says_the_same(old, new) else "changed"
        fates[name[0]][fate] += 1
    total = Counts(**sum(fates.values(), Counter()))
    return Comparison(start[0], end[0], total, {stratum: Counts(**counted) for stratum, counted in fates.items()})

"""Compares long-term memory between points, by counting the entries kept, changed, added and dropped."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise

import msgspec

from eventstore.log.points import Point
from eventstore.log.txn import KeyVersions
from eventstore.projections.entries.attributes import IDENTITY, LEARNING, PREFERENCE
from eventstore.projections.entries.reader import EntryReader, can_expire
from eventstore.projections.entries.schema import Entry, has_same_value
from eventstore.projections.windows.eviction import WindowItem
from eventstore.projections.windows.state import WindowState, live_items, window_state_of

_STRATA = (IDENTITY, PREFERENCE, LEARNING)

_MAX_EVENTS_TO_REPLAY = 4000  # Beyond this, starting from a cached state is faster.

_Contents = dict[tuple[str, str], Entry]  # by stratum and key


class Counts(msgspec.Struct, frozen=True):
    """How many entries were kept, changed, added and dropped between two points."""

    kept: int = 0
    changed: int = 0
    added: int = 0
    dropped: int = 0

    @property
    def kept_share(self) -> float | None:
        """The fraction of the earlier entries that was kept, or None if there were none."""
        earlier = self.kept + self.changed + self.dropped
        return self.kept / earlier if earlier else None


class Comparison(msgspec.Struct, frozen=True):
    """The change in long-term memory between two points, in total and by stratum.

    An entry that moved to another stratum counts as dropped from one and added to the other.
    """

    start: Point
    end: Point
    total: Counts
    strata: dict[str, Counts]

    @property
    def identity_changed(self) -> bool:
        identity = self.strata[IDENTITY]
        return bool(identity.changed or identity.added or identity.dropped)


def compare(first: EntryReader, second: EntryReader) -> Comparison:
    before, after = (
        _by_stratum([entry for _, entry in live_items(reader, _compared_items(window_state_of(reader)).values())])
        for reader in (first, second)
    )
    return _count((first.point, before), (second.point, after))


def compare_consecutive(reader: EntryReader, points: Sequence[Point]) -> list[Comparison]:
    """Compare each point with the next. Nearby points share one pass over the events."""
    ordered = sorted(points, key=lambda point: (point.seq, point.time_us))
    return [_count(before, after) for before, after in pairwise(_contents_at(reader, ordered))] if ordered else []


def _contents_at(reader: EntryReader, points: Sequence[Point]) -> Iterator[tuple[Point, _Contents]]:
    log, seq = reader.log, points[0].seq
    state = window_state_of(reader.at(points[0]))
    stable: dict[str, Entry] = {}  # Entries that need not be read again until their key is written.
    for point in points:
        if point.seq - seq > _MAX_EVENTS_TO_REPLAY:
            state, seq, stable = window_state_of(reader.at(point)), point.seq, {}
        for event in log.events_in(reader.namespace, seq, point.seq, below=False):
            state.apply(log, event)
            stable.pop(event.key or "", None)
        seq, items = point.seq, _compared_items(state)
        stable = {key: entry for key, entry in stable.items() if key in items}
        fresh = [
            entry
            for _, entry in live_items(reader.at(point), (item for item in items.values() if item.key not in stable))
        ]
        yield point, _by_stratum([*stable.values(), *fresh])
        stable |= {entry.key: entry for entry in fresh if _is_stable(reader, entry)}


def _compared_items(state: WindowState) -> dict[str, WindowItem]:
    """Return the long-term items, and identity items of any kind, so that no change of identity is missed."""
    return {key: item for key, item in state.items.items() if item.is_long_term or item.stratum == IDENTITY}


def _is_stable(reader: EntryReader, entry: Entry) -> bool:
    """Return whether only a write can change the entry, and not the passing of time."""
    has_no_dates = reader.log.read_key(entry.namespace, entry.key, KeyVersions.last_if_undated, entry.seq) is not None
    return has_no_dates and entry.valid_until is None and not can_expire(entry)


def _by_stratum(entries: list[Entry]) -> _Contents:
    """Index entries by (stratum, key). A promoted message has no stratum, and counts as learning."""
    return {(entry.stratum if entry.stratum in _STRATA else LEARNING, entry.key): entry for entry in entries}


def _count(start: tuple[Point, _Contents], end: tuple[Point, _Contents]) -> Comparison:
    before, after = start[1], end[1]
    outcomes: dict[str, Counter[str]] = {stratum: Counter() for stratum in _STRATA}
    for name in before | after:
        old, new = before.get(name), after.get(name)
        outcome = "added" if not old else "dropped" if not new else "kept" if has_same_value(old, new) else "changed"
        outcomes[name[0]][outcome] += 1
    total = Counts(**sum(outcomes.values(), Counter()))
    return Comparison(start[0], end[0], total, {stratum: Counts(**counted) for stratum, counted in outcomes.items()})

"""Walking an index without reading again what an earlier walk found to be reverted, deleted or ended.

A walk goes through positions, which are bytes in the order of an index: a namespace's keys, or one key's versions. If
it passes many dead ones in a row, it saves their range as a cache, and later walks seek past that range. A walk that
meets few dead positions never opens the cache.

Ranges are saved as of a seq. Before they are used at a later one, the events since are read, and a range is split
wherever one of them may have put something live. If there are more such events than the ranges save, they are dropped.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from typing import TypeVar

import msgspec

from eventstore.errors import IntegrityError
from eventstore.format.events import Event
from eventstore.log.txn import key_position
from eventstore.log.view import LogView
from eventstore.projections.entries.schema import RETRACTION
from eventstore.projections.fold.state_cache import StateCache
from eventstore.util.times import EARLIEST_US

Row = TypeVar("Row")
T = TypeVar("T")

# Yields rows with their positions. Given a bound, it yields those from it on, or in a reverse walk, those before it.
Scan = Callable[[bytes | None], Iterable[tuple[bytes, Row]]]
# Yields, for each event after a seq, the position that it may have made live, or None if that could be any.
Changes = Callable[[int], Iterable[bytes | None]]

STEPS_BEFORE_CACHE = 8
MIN_RANGE_STEPS = 16
MIN_STEPS_TO_SAVE = 16
MIN_EVENTS_TO_CATCH_UP = 64
MAX_RANGES = 256

_SEQS_PER_STEP = 64
_NEXT = b"\xff"  # Added to a position, it gives a bound between that one and the next.


class Dead(msgspec.Struct, frozen=True, gc=False):
    """Says that a position is dead at every time from `since` on. Finding that out cost as much as `steps` events."""

    since: int = EARLIEST_US
    steps: int = 1


class DeadRange(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """All positions with `low <= position < high` are dead from the time `since` on."""

    low: bytes
    high: bytes
    since: int

    def joined(self, other: "DeadRange | None") -> "DeadRange":
        if other is None:
            return self
        return DeadRange(min(self.low, other.low), max(self.high, other.high), max(self.since, other.since))


class RangeFormat:
    """The name and the encoding of one walk's cache."""

    version = 1

    def __init__(self, walk: str) -> None:
        self.name = f"memory.dead_ranges {walk}"

    def dump(self, ranges: list[DeadRange]) -> bytes:
        return msgspec.msgpack.encode(ranges)

    def load(self, data: bytes) -> list[DeadRange]:
        return msgspec.msgpack.decode(data, type=list[DeadRange])


class DeadRanges:
    """The dead ranges of one walk as of the seq `until`, for the length of one call.

    All walks with one name must go through the same positions, and agree on which are dead. The name holds no user's
    text, since its hash names a folder.
    """

    def __init__(
        self, log: LogView, namespace: str, walk: str, until: int, changes: Changes, *, may_save: bool = True
    ) -> None:
        self._log, self._until, self._may_save = log, until, may_save
        self._cache = StateCache(log, RangeFormat(walk), namespace)
        self._ranges: list[DeadRange]  # ascending, and never overlapping
        after, self._steps_saved, self._ranges = self._cache.nearest(until) or (0, 0, [])
        self._unsaved_steps = 0
        if self._ranges:
            self._catch_up(changes(after))
            self._save_if_worthwhile()

    def walk(
        self, scan: Scan[Row], read: Callable[[Row], T | Dead], bound: bytes | None, time: int, reverse: bool
    ) -> Iterator[T]:
        """Yield what is not dead, from a bound on. It skips the known ranges, and adds those that it finds."""
        rows, run, steps, has_skipped = iter(scan(bound)), None, 0, False
        while row := next(rows, None):
            if (known := self._holding(row[0])) and known.since <= time:
                rows, run, has_skipped = iter(scan(known.low if reverse else known.high)), known.joined(run), True
            elif isinstance(found := read(row[1]), Dead):
                run, steps = DeadRange(row[0], row[0] + _NEXT, found.since).joined(run), steps + found.steps
            else:
                self._add(run, steps, has_skipped)
                run, steps, has_skipped = None, 0, False
                yield found
        self._add(run, steps, has_skipped)

    def __contains__(self, position: bytes) -> bool:
        return self._holding(position) is not None

    def _holding(self, position: bytes) -> DeadRange | None:
        end = bisect_right(self._ranges, position, key=_low)
        return self._ranges[end - 1] if end and position < self._ranges[end - 1].high else None

    def _add(self, run: DeadRange | None, steps: int, has_skipped: bool) -> None:
        if run and (has_skipped or steps >= MIN_RANGE_STEPS):
            self._replace(run, [run])
            self._steps_saved += steps
            self._unsaved_steps += steps
            self._save_if_worthwhile()

    def _replace(self, old: DeadRange, new: list[DeadRange]) -> None:
        """Replace all that overlaps a range. If there are too many then, those that are farthest from it go."""
        ranges = self._ranges
        start = bisect_right(ranges, old.low, key=lambda each: each.high)
        ranges[start : bisect_left(ranges, old.high, key=_low)] = new
        if len(ranges) > MAX_RANGES:
            del ranges[0 if 2 * start > MAX_RANGES else -1]

    def _catch_up(self, changes: Iterable[bytes | None]) -> None:
        with suppress(IntegrityError):  # The walk raises this itself, if it needs the damaged event.
            for position in changes:
                self._unsaved_steps += 1
                if position is None or self._unsaved_steps > max(self._steps_saved, MIN_EVENTS_TO_CATCH_UP):
                    break
                if old := self._holding(position):
                    parts = DeadRange(old.low, position, old.since), DeadRange(position + _NEXT, old.high, old.since)
                    self._replace(old, [each for each in parts if each.low < each.high])
            else:
                return
        self._ranges, self._steps_saved = [], 0

    def _save_if_worthwhile(self) -> None:
        if self._may_save and self._unsaved_steps >= MIN_STEPS_TO_SAVE + len(self._ranges) // 8:
            self._unsaved_steps = 0
            with suppress(IntegrityError):
                self._cache.save_recent(self._log.event(self._until), self._ranges, self._steps_saved)


def skip_dead(
    scan: Scan[Row],
    read: Callable[[Row], T | Dead],
    ranges: Callable[[], DeadRanges | None],
    time: int,
    *,
    reverse: bool,
    needs_ranges: Callable[[Row], bool] | None = None,
) -> Iterator[T]:
    """Yield `read` of each row that is not dead at a time.

    It turns to the `ranges`, if there can be any, after a few dead rows or at the first that `needs_ranges`. It then
    scans those rows again, so that no range holds a position which was erased before the cache was opened.
    """
    last, passed = None, 0
    for position, row in scan(None):
        if (passed == STEPS_BEFORE_CACHE or (needs_ranges and needs_ranges(row))) and (known := ranges()):
            yield from known.walk(scan, read, last if reverse or last is None else last + _NEXT, time, reverse)
            return
        if isinstance(found := read(row), Dead):
            passed += 1
        else:
            last, passed = position, 0
            yield found


def steps_for(event: Event) -> int:
    """Return what reading an event costs, in ordinary events. A retraction may list any number of seqs."""
    return 1 + len(event.data["retracts"]) // _SEQS_PER_STEP if event.type == RETRACTION else 1


def dead_keys(log: LogView, namespace: str, walk: str, until: int) -> DeadRanges:
    """Return the ranges of a walk over a namespace's keys, in which only an event of its own can revive a key."""
    return DeadRanges(log, namespace, walk, until, partial(_keys_written, log, namespace, until))


def _keys_written(log: LogView, namespace: str, until: int, after: int) -> Iterator[bytes]:
    events = log.events_in(namespace, after, until, below=False)
    return (b"" if event.key is None else key_position(namespace, event.key) for event in events)


def _low(dead: DeadRange) -> bytes:
    return dead.low

"""Finding the version of a key that is current, at a point in the log and a valid time.

The candidates are the versions that were written by the point, and whose half-open interval contains the valid time.
The latest `valid_from` wins, and then the highest seq. Three kinds of event change that:

- A delete ends, from its own time on, every version that was written before it.
- A retraction, which a revert writes, makes events count as never written.
- An overriding put wins over the versions that were written before it with no date of their own.

A version without a `valid_from` is valid from its own time, so for those, log order is the order of valid time. The
others have an index by `valid_from`. Either way a seek finds the winner, or the dead versions in front of it, which
`VersionWalks` skips.
"""

import math
from collections.abc import Collection, Iterator
from functools import partial
from heapq import heappop, heappush
from itertools import islice, takewhile
from typing import Any

from eventstore.format.events import Event
from eventstore.format.records import MAX_SEQ
from eventstore.log.points import Point
from eventstore.log.txn import KeyVersions, ReadTxn
from eventstore.projections.entries.dead_ranges import Dead, steps_for
from eventstore.projections.entries.schema import (
    DELETE,
    MESSAGE,
    MESSAGE_PREFIX,
    PUT,
    is_memory_event,
    is_override,
    is_retraction,
    is_undated,
)
from eventstore.projections.entries.version_walks import (
    AHEAD,
    DELETES,
    NEVER_LIVE,
    VALID,
    WRITTEN,
    Rank,
    VersionWalks,
)
from eventstore.util.times import EARLIEST_US, LATEST_US, to_us


def current(key: KeyVersions, point: Point | None, max_ended: float = math.inf) -> Event | None:
    """Return the version that is current at the point's own time. No point means now.

    After `max_ended` versions that have ended by their `valid_until`, it returns the next.
    """
    seq = key.last_if_undated(point.seq if point else MAX_SEQ)
    if seq == 0:
        return None
    if seq:  # The usual cases, in which the time does not matter.
        event = key.event(seq)
        if event.type in (PUT, MESSAGE) and is_memory_event(event) and "valid_until" not in event.data:
            return event
        if event.type == DELETE and is_memory_event(event):
            return None
    point = point or key.txn.now()
    return _Resolver(key, point, ()).resolve(point.time_us, point.seq, max_ended)


def current_without(key: KeyVersions, point: Point, seqs: Collection[int]) -> Event | None:
    """Return the version that would be current if these events were retracted too."""
    return _Resolver(key, point, seqs).resolve(point.time_us, point.seq)


def valid_at(key: KeyVersions, point: Point, valid_us: int, cut: int) -> Event | None:
    """Return the version that is current at a valid time. `cut` is the last seq that was written by then."""
    versions = _Resolver(key, point, ())
    if key.sorted_key.startswith(MESSAGE_PREFIX):
        message = next((event for event in versions.undated(0, point.seq) if event.type != DELETE), None)
        if message and message.type == MESSAGE:  # It has one version, which is valid from when it was sent.
            sent_us = to_us(message.data.get("timestamp") or message.time)
            return message if sent_us <= valid_us and not versions.last_delete(message.seq, cut) else None
    return versions.resolve(valid_us, cut)


def look_behind(key: KeyVersions, point: Point, put: Event) -> None:
    """Walk over the ended versions behind a put that holds for a while, as a read will once that has ended too."""
    if key.is_long() and lasts_past(put.data, point.time_us):
        versions = _Resolver(key, point, ())
        if put.valid_from is None:
            versions.resolve(point.time_us, put.seq - 1)
        else:
            next(versions.dated_after(EARLIEST_US, min(to_us(put.valid_from) - 1, point.time_us)), None)


def cut_for(txn: ReadTxn, point: Point, valid_us: int) -> int:
    """Return the last seq up to the point that was written by a valid time."""
    return point.seq if valid_us >= point.time_us else txn.seq_at_time(valid_us, point.seq)


def has_future_version(key: KeyVersions, point: Point) -> bool:
    """Say whether a version was written that will only become valid later."""
    if next(key.by_valid_from(), (EARLIEST_US, 0))[0] <= point.time_us:
        return False
    versions = _Resolver(key, point, ())
    if versions.last_delete(key.last_dated(point.seq), point.seq):
        return False
    return any(versions.dated_after(point.time_us, LATEST_US))


def current_and_future_versions(key: KeyVersions, point: Point, without: Collection[int] = ()) -> list[Event]:
    """Return, oldest first, the versions that are current at the point, or will be at some later time.

    The events in `without` count as retracted too.
    """
    versions, found = _Resolver(key, point, without, saves_ahead=False), {}
    future = takewhile(lambda version: version[0] > point.time_us, key.by_valid_from())
    seen = {point.time_us, *(valid_from for valid_from, _ in future)}
    times = sorted(seen)
    while times:  # In ascending order, each step skips all that the steps before found to have ended.
        if event := versions.resolve(heappop(times), point.seq):
            found[event.seq] = event
            if "valid_until" in event.data and (until_us := to_us(event.data["valid_until"])) not in seen:
                seen.add(until_us)
                heappush(times, until_us)
    return [found[seq] for seq in sorted(found)]


def later_versions(key: KeyVersions, point: Point, after_us: int) -> Iterator[tuple[Event, bool]]:
    """Yield the versions that hold at the point's time and began after `after_us`, and whether each is overridden.

    Of those without a `valid_from`, it yields only the newest that is open-ended. The others come latest first.
    """
    versions, now_us = _Resolver(key, point, ()), point.time_us
    later = takewhile(lambda each: each.type != DELETE and each.time_us > after_us, versions.undated(0, point.seq))
    for event in islice(filter(is_undated, later), 1):
        yield event, versions.is_overridden(event)
    for dated in versions.dated_after(after_us, now_us):
        yield dated, versions.is_overridden(dated)


def retracted(key: KeyVersions, until: int, also: Collection[int] = ()) -> set[int]:
    """Return the seqs that are retracted. A retraction that is among them has no effect."""
    return VersionWalks(key, until, also).all_retracted()


def retracted_among(key: KeyVersions, until: int, seqs: Collection[int]) -> set[int]:
    """Return those of some seqs that are retracted, without reading the retractions that came before them."""
    return set(filter(VersionWalks(key, until).is_retracted, seqs))


def lasts_past(put_data: dict[str, Any], valid_us: int) -> bool:
    """Say whether a put's `valid_until`, if it has one, is after a time."""
    valid_until = put_data.get("valid_until")
    return valid_until is None or valid_us < to_us(valid_until)


class _Resolver:
    """Reads one key's versions as of a point, leaving out those that are retracted."""

    def __init__(self, key: KeyVersions, point: Point, without: Collection[int], *, saves_ahead: bool = True) -> None:
        self._key, self._point = key, point
        self._walks = VersionWalks(key, point.seq, without, unsaved=() if saves_ahead else (AHEAD,))

    def resolve(self, valid_us: int, cut: int, max_ended: float = math.inf) -> Event | None:
        walk = WRITTEN if max_ended < math.inf else AHEAD if valid_us > self._point.time_us else VALID
        ended_by = EARLIEST_US - 1 if walk == WRITTEN else valid_us
        best = delete = None
        for undated in self._walks.undated(walk, partial(self._read, ended_by), 0, cut, valid_us):
            if undated.type == DELETE:
                delete = undated
                break
            if lasts_past(undated.data, valid_us) or (max_ended := max_ended - 1) < 0:
                best = undated
                break
        if delete and self._key.last_dated(self._point.seq) < delete.seq:
            return None

        def read(seq: int) -> Event | Dead:
            return Dead(delete.time_us) if delete and seq < delete.seq else self._read(ended_by, seq)

        latest_us = self._key.max_valid_from(self._point.seq)
        low: Rank = (best.time_us, best.seq) if best and not self.is_overridden(best) else (EARLIEST_US, 0)
        for event in self._walks.dated(walk, read, low, min(valid_us, latest_us), valid_us):
            if self.is_overridden(event):
                continue
            if not lasts_past(event.data, valid_us) and (max_ended := max_ended - 1) >= 0:
                continue
            if best and (later := self.last_delete(event.seq, best.seq)):
                delete = later
                continue
            return event
        return best

    def undated(self, after: int, until: int) -> Iterator[Event]:
        """Yield, newest first, the key's deletes and its versions without a stated valid_from."""
        return self._walks.undated(WRITTEN, partial(self._read, EARLIEST_US - 1), after, until, EARLIEST_US)

    def dated_after(self, after_us: int, until_us: int) -> Iterator[Event]:
        """Yield, latest first, the dated versions that begin between two times, and are neither deleted nor over."""
        now_us, delete = self._point.time_us, None

        def read(seq: int) -> Event | Dead:
            nonlocal delete
            if isinstance(found := self._read(now_us, seq), Dead):
                return found
            delete = delete or self.last_delete(seq, self._point.seq)
            return Dead(delete.time_us) if delete and seq < delete.seq else found

        return self._walks.dated(VALID, read, (after_us + 1, 0), until_us, now_us)

    def last_delete(self, after: int, until: int) -> Event | None:
        def read(seq: int) -> Event | Dead:
            event = self._key.event(seq)
            is_delete = event.type == DELETE and not self._walks.is_retracted(seq) and is_memory_event(event)
            return event if is_delete else NEVER_LIVE

        return next(self._walks.undated(DELETES, read, after, until, EARLIEST_US), None)

    def is_overridden(self, version: Event) -> bool:
        """Say whether the version has no date of its own, and a later put that is dated before it overrides it."""
        if not is_undated(version):
            return False
        for first in self._walks.overrides_after(version):
            start_us = to_us(version.valid_from) if version.valid_from else version.time_us
            put = self._key.txn.event(first)
            if put.valid_from and not self._walks.is_retracted(first):
                if to_us(put.valid_from) < start_us:
                    return True
            elif any(map(is_override, self._dated_before(start_us, first))):
                return True  # Later ones share a reverted one's pointer.
        return False

    def _dated_before(self, start_us: int, after: int) -> Iterator[Event]:
        found = (self._read(EARLIEST_US - 1, seq) for _, seq in self._key.by_valid_from(start_us - 1) if after < seq)
        return (event for event in found if isinstance(event, Event))

    def _read(self, ended_by: int, seq: int) -> Event | Dead:
        """Return a version or a delete, unless it is retracted, was written after the point, or ends by a time."""
        if seq > self._point.seq or self._walks.is_retracted(seq):
            return NEVER_LIVE
        event = self._key.event(seq)
        if not is_memory_event(event):
            return Dead(steps=steps_for(event)) if is_retraction(event) else NEVER_LIVE
        if event.type == PUT and not lasts_past(event.data, ended_by):
            return Dead(to_us(event.data["valid_until"]))
        return event

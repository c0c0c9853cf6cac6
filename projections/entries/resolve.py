"""Finding the version of a key that is current, at a point in the log and a valid time.

The candidates are the versions that were written by the point, and whose half-open interval contains the valid time.
The latest `valid_from` wins, and then the highest seq. Three kinds of event change that:

- A delete ends, from its own time on, every version that was written before it.
- A retraction, which a revert writes, makes events count as never written.
- An overriding put wins over the versions that were written before it with no date of their own.

A version without a `valid_from` is valid from its own time, so for those, log order is the order of valid time. The
others have an index by `valid_from`. Either way a seek finds the winner. A retraction is valid from the beginning of
time, so a key's retractions lie together at the start of that index, and so do the pointers to its overriding puts.
"""

import math
from collections.abc import Collection, Iterator
from itertools import islice, takewhile
from typing import Any

from eventstore.format.events import Event
from eventstore.format.records import MAX_SEQ
from eventstore.log.points import Point
from eventstore.log.txn import KeyVersions, ReadTxn
from eventstore.projections.entries.schema import (
    DELETE,
    MESSAGE,
    MESSAGE_PREFIX,
    PUT,
    is_memory_event,
    is_override,
    is_override_pointer,
    is_retraction,
    is_undated,
)
from eventstore.util.times import EARLIEST_US, to_us


def current(key: KeyVersions, point: Point | None, max_ended: float = math.inf) -> Event | None:
    """Return the version that is current at the point's own time. No point means now.

    Versions that have ended by their `valid_until` cost a step each. After `max_ended` of them, it returns the next.
    """
    seq = key.last_if_undated(point.seq if point else MAX_SEQ)
    if seq == 0:
        return None
    if seq:  # The usual cases, in which the time does not matter.
        event = key.event(seq)
        if event.type in (PUT, MESSAGE) and is_memory_event(event) and "valid_until" not in event.data:
            return event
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


def cut_for(txn: ReadTxn, point: Point, valid_us: int) -> int:
    """Return the last seq up to the point that was written by a valid time."""
    return point.seq if valid_us >= point.time_us else txn.seq_at_time(valid_us, point.seq)


def has_future_version(key: KeyVersions, point: Point) -> bool:
    """Say whether a version was written that will only become valid later."""
    versions = _Resolver(key, point, ())
    future = takewhile(lambda version: version[0] > point.time_us, key.by_valid_from())
    newest = max((seq for _, seq in future if versions.event(seq)), default=0)
    return newest > 0 and not versions.last_delete(newest, point.seq)


def current_and_future_versions(key: KeyVersions, point: Point, without: Collection[int] = ()) -> list[Event]:
    """Return, oldest first, the versions that are current at the point, or will be at some later time.

    The events in `without` count as retracted too.
    """
    versions, found = _Resolver(key, point, without), {}
    future = takewhile(lambda version: version[0] > point.time_us, key.by_valid_from())
    times = [point.time_us, *(valid_from for valid_from, _ in future)]
    seen = set(times)
    while times:
        if event := versions.resolve(times.pop(), point.seq):
            found[event.seq] = event
            if "valid_until" in event.data and (until_us := to_us(event.data["valid_until"])) not in seen:
                seen.add(until_us)
                times.append(until_us)
    return [found[seq] for seq in sorted(found)]


def later_versions(key: KeyVersions, point: Point, after_us: int) -> Iterator[tuple[Event, bool]]:
    """Yield the versions that hold at the point's time and began after `after_us`, and whether each is overridden.

    Of those without a `valid_from`, it yields only the newest that is open-ended. The others come latest first.
    """
    versions, now_us = _Resolver(key, point, ()), point.time_us
    later = takewhile(lambda each: each.type != DELETE and each.time_us > after_us, versions.undated(0, point.seq))
    for event in islice(filter(is_undated, later), 1):
        yield event, versions.is_overridden(event)
    for _, seq in takewhile(lambda version: version[0] > after_us, key.by_valid_from(now_us)):
        dated = versions.event(seq)
        if dated and lasts_past(dated.data, now_us) and not versions.last_delete(seq, point.seq):
            yield dated, versions.is_overridden(dated)


def retracted(key: KeyVersions, until: int, also: Collection[int] = ()) -> set[int]:
    """Return the seqs that are retracted. A retraction that is among them has no effect."""
    return _retracted_and_overrides(key, until, also)[0]


def lasts_past(put_data: dict[str, Any], valid_us: int) -> bool:
    """Say whether a put's `valid_until`, if it has one, is after a time."""
    valid_until = put_data.get("valid_until")
    return valid_until is None or valid_us < to_us(valid_until)


def _retracted_and_overrides(key: KeyVersions, until: int, also: Collection[int]) -> tuple[set[int], list[int]]:
    gone, overrides = set(also), []
    for _, seq in key.by_valid_from(EARLIEST_US):
        if seq <= until and seq not in gone:
            event = key.event(seq)
            if is_retraction(event):
                gone.update(event.data["retracts"])
            elif is_override_pointer(event):
                overrides.append(seq + event.data["override"])
    return gone, overrides


class _Resolver:
    """Reads one key's versions as of a point, leaving out those that are retracted."""

    def __init__(self, key: KeyVersions, point: Point, without: Collection[int]) -> None:
        self._key, self._point = key, point
        self._gone, self._overrides = _retracted_and_overrides(key, point.seq, without)

    def resolve(self, valid_us: int, cut: int, max_ended: float = math.inf) -> Event | None:
        best, deleted_at = None, 0
        for undated in self.undated(0, cut):
            if undated.type == DELETE:
                deleted_at = undated.seq
                break
            if lasts_past(undated.data, valid_us) or (max_ended := max_ended - 1) < 0:
                best = undated
                break
        latest_us = self._key.max_valid_from(self._point.seq)
        rank = (best.time_us, best.seq) if best and not self.is_overridden(best) else None
        for valid_from, seq in self._key.by_valid_from(min(valid_us, latest_us)):
            if rank and (valid_from, seq) < rank:
                break
            event = self.event(seq) if deleted_at < seq <= self._point.seq else None
            if event is None or self.is_overridden(event):
                continue
            if not lasts_past(event.data, valid_us) and (max_ended := max_ended - 1) >= 0:
                continue
            if best and (delete := self.last_delete(seq, best.seq)):
                deleted_at = delete
                continue
            return event
        return best

    def undated(self, after: int, until: int) -> Iterator[Event]:
        """Yield, newest first, the key's deletes and its versions without a stated valid_from."""
        while (seq := self._key.last_undated(until)) > after:
            if event := self.event(seq):
                yield event
            until = seq - 1

    def last_delete(self, after: int, until: int) -> int:
        return next((event.seq for event in self.undated(after, until) if event.type == DELETE), 0)

    def event(self, seq: int) -> Event | None:
        event = None if seq in self._gone else self._key.event(seq)
        return event if event and is_memory_event(event) else None

    def is_overridden(self, version: Event) -> bool:
        """Say whether the version has no date of its own, and a later put that is dated before it overrides it."""
        if not self._overrides or not is_undated(version):
            return False
        start_us = to_us(version.valid_from) if version.valid_from else version.time_us
        for first in (seq for seq in self._overrides if version.seq < seq <= self._point.seq):
            put = self._key.txn.event(first)
            if put.valid_from and first not in self._gone:
                if to_us(put.valid_from) < start_us:
                    return True
            elif any(
                map(is_override, self._dated_before(start_us, first))
            ):  # Later ones share a reverted one's pointer.
                return True
        return False

    def _dated_before(self, start_us: int, after: int) -> Iterator[Event]:
        seqs = (seq for _, seq in self._key.by_valid_from(start_us - 1) if after < seq <= self._point.seq)
        return filter(None, map(self.event, seqs))

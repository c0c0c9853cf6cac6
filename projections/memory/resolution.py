"""Which version of a key counts, given a point in history and a valid time.

Among the versions written by the point whose half-open interval holds the valid time, the one with the latest
valid_from wins, and then the highest seq. A delete ends, from its own time on, every version written before it.
What a revert has retracted by the point counts as never written.

Versions without a stated valid_from are valid from their own time, so for them log order is also the order of
valid time. Those with one have an index of their own. Either way the winner is found by seeking. A retraction is
valid from the beginning of time, so a key's retractions stand together at the start of that index.
"""

from collections.abc import Collection, Iterator
from itertools import takewhile

from eventstore import indexes, lookups, points
from eventstore.backends.base import Reader
from eventstore.events import Event
from eventstore.points import Point
from eventstore.projections.memory.entries import DELETE, MESSAGE, MESSAGE_PREFIX, PUT, is_memory_event, is_retraction
from eventstore.records import MAX_SEQ
from eventstore.times import EARLIEST_US, LATEST_US, Clock, to_us


def current(reader: Reader, slot: bytes, point: Point | None, clock: Clock) -> Event | None:
    """Return the version that counts at the point's own time; no point means now."""
    seq = indexes.last_if_undated(reader, slot, point.seq if point else MAX_SEQ)
    if seq == 0:
        return None
    if seq:  # The usual cases, in which the time does not matter.
        event = lookups.event_in_slot(reader, slot, seq)
        if event.type in (PUT, MESSAGE) and is_memory_event(event) and "valid_until" not in event.data:
            return event
    return current_without(reader, slot, point or points.now(reader, clock), ())


def current_without(reader: Reader, slot: bytes, point: Point, seqs: Collection[int]) -> Event | None:
    """Return the version that would count if these events were retracted too."""
    return _Versions(reader, slot, point, seqs).resolve(point.time_us, point.seq)


def valid_at(reader: Reader, slot: bytes, point: Point, valid_us: int, cut: int) -> Event | None:
    """Return the version that counts at `valid_us`. `cut` is the last seq that was written by then."""
    versions = _Versions(reader, slot, point, ())
    if indexes.key_begins(slot, MESSAGE_PREFIX):
        message = next((event for event in versions.undated(0, point.seq) if event.type != DELETE), None)
        if message and message.type == MESSAGE:  # It has one version, which is valid from when it was sent.
            sent_us = to_us(message.data.get("timestamp") or message.time)
            return message if sent_us <= valid_us and not versions.last_delete(message.seq, cut) else None
    return versions.resolve(valid_us, cut)


def cut_for(reader: Reader, point: Point, valid_us: int) -> int:
    return point.seq if valid_us >= point.time_us else lookups.last_seq_by(reader, valid_us, point.seq)


def has_value_to_come(reader: Reader, slot: bytes, point: Point) -> bool:
    """Say whether a version was written that will only become valid later."""
    versions = _Versions(reader, slot, point, ())
    coming = takewhile(lambda version: version[0] > point.time_us, indexes.dated(reader, slot, LATEST_US))
    newest = max((seq for _, seq in coming if versions.event(seq)), default=0)
    return newest > 0 and not versions.last_delete(newest, point.seq)


def still_to_count(reader: Reader, slot: bytes, point: Point) -> list[Event]:
    """Return, oldest first, the versions that count at the point or will at some later time."""
    versions, found = _Versions(reader, slot, point, ()), {}
    coming = takewhile(lambda version: version[0] > point.time_us, indexes.dated(reader, slot, LATEST_US))
    times = [point.time_us, *(valid_from for valid_from, _ in coming)]
    seen = set(times)
    while times:
        if event := versions.resolve(times.pop(), point.seq):
            found[event.seq] = event
            if "valid_until" in event.data and (until_us := to_us(event.data["valid_until"])) not in seen:
                seen.add(until_us)
                times.append(until_us)
    return [found[seq] for seq in sorted(found)]


def retracted(reader: Reader, slot: bytes, until: int, also: Collection[int] = ()) -> set[int]:
    """Return the seqs that are retracted. A retraction that is among them has no effect."""
    gone = set(also)
    for _, seq in indexes.dated(reader, slot, EARLIEST_US):
        if seq <= until and seq not in gone and is_retraction(event := lookups.event_in_slot(reader, slot, seq)):
            gone.update(event.data["retracts"])
    return gone


class _Versions:
    def __init__(self, reader: Reader, slot: bytes, point: Point, without: Collection[int]) -> None:
        self._reader, self._slot, self._point = reader, slot, point
        self._gone = retracted(reader, slot, point.seq, without)

    def resolve(self, valid_us: int, cut: int) -> Event | None:
        best, deleted_at = None, 0
        for undated in self.undated(0, cut):
            if undated.type == DELETE:
                deleted_at = undated.seq
                break
            if _lasts_past(undated, valid_us):
                best = undated
                break
        ceiling_us = indexes.ceiling_at(self._reader, self._slot, self._point.seq)
        for valid_from, seq in indexes.dated(self._reader, self._slot, min(valid_us, ceiling_us)):
            if best and (valid_from, seq) < (best.time_us, best.seq):
                break
            event = self.event(seq) if deleted_at < seq <= self._point.seq else None
            if event is None or not _lasts_past(event, valid_us):
                continue
            if best and (delete := self.last_delete(seq, best.seq)):
                deleted_at = delete
                continue
            return event
        return best

    def undated(self, after: int, until: int) -> Iterator[Event]:
        """Yield, newest first, the key's deletes and its versions without a stated valid_from."""
        while (seq := indexes.last_listed(self._reader, self._slot + indexes.UNDATED, until)) > after:
            if event := self.event(seq):
                yield event
            until = seq - 1

    def last_delete(self, after: int, until: int) -> int:
        return next((event.seq for event in self.undated(after, until) if event.type == DELETE), 0)

    def event(self, seq: int) -> Event | None:
        event = None if seq in self._gone else lookups.event_in_slot(self._reader, self._slot, seq)
        return event if event and is_memory_event(event) else None


def _lasts_past(event: Event, valid_us: int) -> bool:
    valid_until = event.data.get("valid_until")
    return valid_until is None or valid_us < to_us(valid_until)

"""Which version of a key counts, given a point in history and a valid time.

Among the versions written by the point whose half-open interval holds the valid time, the one with the latest
valid_from wins, and then the highest seq. A delete ends, from its own time on, every version written before it.

Versions without a stated valid_from are valid from their own time, so for them log order is also the order of
valid time. Those with one have an index of their own. Either way the winner is found by seeking.
"""

from collections.abc import Iterator
from itertools import takewhile

from eventstore import indexes, lookups, points
from eventstore.backends.base import Reader
from eventstore.events import Event
from eventstore.points import Point
from eventstore.projections.memory.entries import DELETE, MESSAGE, MESSAGE_PREFIX, PUT, is_memory_event
from eventstore.records import MAX_SEQ
from eventstore.times import LATEST_US, Clock, to_us


def current(reader: Reader, slot: bytes, point: Point | None, clock: Clock) -> Event | None:
    """Return the version that counts at the point's own time; no point means now."""
    seq = indexes.last_if_undated(reader, slot, point.seq if point else MAX_SEQ)
    if seq == 0:
        return None
    if seq:  # The usual case, in which the time does not matter.
        event = lookups.event_in_slot(reader, slot, seq)
        if event.type == PUT and is_memory_event(event) and "valid_until" not in event.data:
            return event
    point = point or points.now(reader, clock)
    return _resolve(reader, slot, point, point.time_us, point.seq)


def valid_at(reader: Reader, slot: bytes, point: Point, valid_us: int, cut: int) -> Event | None:
    """Return the version that counts at `valid_us`. `cut` is the last seq that was written by then."""
    if indexes.key_begins(slot, MESSAGE_PREFIX):
        message = next((event for event in _undated(reader, slot, 0, point.seq) if event.type != DELETE), None)
        if message and message.type == MESSAGE:  # It has one version, which is valid from when it was sent.
            sent_us = to_us(message.data.get("timestamp") or message.time)
            return message if sent_us <= valid_us and not _last_delete(reader, slot, message.seq, cut) else None
    return _resolve(reader, slot, point, valid_us, cut)


def cut_for(reader: Reader, point: Point, valid_us: int) -> int:
    return point.seq if valid_us >= point.time_us else lookups.last_seq_by(reader, valid_us, point.seq)


def has_value_to_come(reader: Reader, slot: bytes, point: Point) -> bool:
    """Say whether a version was written that will only become valid later."""
    coming = takewhile(lambda version: version[0] > point.time_us, indexes.dated(reader, slot, LATEST_US))
    newest = max((seq for _, seq in coming if is_memory_event(lookups.event_in_slot(reader, slot, seq))), default=0)
    return newest > 0 and not _last_delete(reader, slot, newest, point.seq)


def _resolve(reader: Reader, slot: bytes, point: Point, valid_us: int, cut: int) -> Event | None:
    best, deleted_at = None, 0
    for event in _undated(reader, slot, 0, cut):
        if event.type == DELETE:
            deleted_at = event.seq
            break
        if _lasts_past(event, valid_us):
            best = event
            break
    for valid_from, seq in indexes.dated(reader, slot, valid_us):
        if best and (valid_from, seq) < (best.time_us, best.seq):
            break
        if not deleted_at < seq <= point.seq:
            continue
        event = lookups.event_in_slot(reader, slot, seq)
        if not is_memory_event(event) or not _lasts_past(event, valid_us):
            continue
        if best and (delete := _last_delete(reader, slot, seq, best.seq)):
            deleted_at = delete
            continue
        return event
    return best


def _undated(reader: Reader, slot: bytes, after: int, until: int) -> Iterator[Event]:
    """Yield, newest first, the key's deletes and its versions without a stated valid_from."""
    while (seq := indexes.last_listed(reader, slot + indexes.UNDATED, until)) > after:
        event = lookups.event_in_slot(reader, slot, seq)
        if is_memory_event(event):
            yield event
        until = seq - 1


def _last_delete(reader: Reader, slot: bytes, after: int, until: int) -> int:
    return next((event.seq for event in _undated(reader, slot, after, until) if event.type == DELETE), 0)


def _lasts_past(event: Event, valid_us: int) -> bool:
    valid_until = event.data.get("valid_until")
    return valid_until is None or valid_us < to_us(valid_until)

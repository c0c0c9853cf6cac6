"""The ends of a range of events, as the commands and the report take them from their options.

They are found next to damaged events too. A damaged event has no known time, so a range includes it if it may belong.
"""

from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime

import msgspec

from eventstore import Event, EventStore, IntegrityError, InvalidInputError, Point
from eventstore.log.points import At, is_time
from eventstore.log.view import LogView
from eventstore.store import log_of
from eventstore.util.times import EARLIEST_US, LATEST_US, When, end_us, format_us, from_us, start_us


class EventRange(msgspec.Struct, frozen=True):
    """The events after `start`, up to `last_seq`. `since` is the time at which it begins, if it was given as one.

    `end` is at the range's last sound event, so `last_seq` is later only if the range ends in damaged events.
    """

    start: Point
    end: Point
    last_seq: int
    since: datetime | None = None


def start_of(store: EventStore, since: When | None, after: At | None) -> At:
    """Return the point after which a range begins: just before the time `since`, or `after`, or the log's start."""
    if since is None:
        return 0 if after is None else after
    log, since_us = log_of(store).view(), start_us(since)
    if since_us > _point(log, None).time_us:
        _point(log, since)  # Raises for a future time, quoting it as the user wrote it.
    return _point(log, from_us(since_us - 1) if since_us > EARLIEST_US else 0)


def range_of(store: EventStore, since: When | None, after: At | None, until: At | None) -> EventRange:
    """Return a range, or raise InvalidInputError if it begins after its end."""
    if since is not None and after:
        raise InvalidInputError("A range begins either since a time or after a point, so give only one of them.")
    log = log_of(store).view()
    start, end = _point(log, start_of(store, since, after)), _point(log, until)
    if since is not None and start_us(since) > end.time_us:
        ending = f"{format_us(end.time_us)} (seq {end.seq:,})" if end.seq else "seq 0"
        raise InvalidInputError(f"The range begins at {format_us(start_us(since))}, after its end at {ending}.")
    last_seq = end.seq
    if until is None or is_time(until):
        last_seq = _before_next_sound(log, end.seq)
    if start.seq > last_seq:
        raise InvalidInputError(f"The range begins at seq {start.seq:,}, after its end at seq {last_seq:,}.")
    if start.seq >= end.seq:
        _check_order(start.time_us, end.time_us)
    sound = _first_sound(log, range(end.seq, start.seq, -1))
    end = Point(sound.seq if sound else start.seq, end.time_us)
    return EventRange(start, end, last_seq, None if since is None else from_us(start_us(since)))


def check_times(since: When, until: When) -> None:
    """Raise InvalidInputError if a range of times begins after its end. Either may be in the future."""
    _check_order(start_us(since), end_us(until, LATEST_US))


def _check_order(first_us: int, last_us: int) -> None:
    if first_us > last_us:
        raise InvalidInputError(f"The range begins at {format_us(first_us)}, after its end at {format_us(last_us)}.")


def _point(log: LogView, at: At | None) -> Point:
    """Like `LogView.point`, but pass over damaged events."""
    with suppress(IntegrityError):
        return log.point(at)
    if at is None or is_time(at):
        now_us = max(log.clock_us(), _time_by(log, log.seq()))
        time_us = now_us if at is None else end_us(at, now_us)
        if time_us > now_us:
            raise InvalidInputError(f"{at} is in the future: it is now {format_us(now_us)}.")
        return Point(_last_sound_by(log, time_us), time_us)
    try:
        seq = log.seq(at)
    except IntegrityError as error:
        raise InvalidInputError(
            f"The point {at!r} cannot be looked up. {error.problem} Give a seq or a time."
        ) from None
    return Point(seq, _time_by(log, seq))


def _time_by(log: LogView, seq: int) -> int:
    """Return the time of the last sound event up to a seq."""
    event = _first_sound(log, range(seq, 0, -1))
    return event.time_us if event else EARLIEST_US


def _last_sound_by(log: LogView, time_us: int) -> int:
    """Return the seq of the last sound event that was appended by a time, or 0, by binary search."""
    low, high = 0, log.seq()
    while low < high:
        middle = (low + high + 1) // 2
        event = _first_sound(log, range(middle, high + 1))
        low, high = (event.seq, high) if event and event.time_us <= time_us else (low, middle - 1)
    return low


def _before_next_sound(log: LogView, seq: int) -> int:
    """Return the last seq of the damaged events that directly follow a seq, or that seq if none does."""
    head = log.seq()
    event = _first_sound(log, range(seq + 1, head + 1))
    return event.seq - 1 if event else head


def _first_sound(log: LogView, seqs: Iterable[int]) -> Event | None:
    for seq in seqs:
        with suppress(IntegrityError):
            return log.event(seq)
    return None

"""Finding out whether a log's time is ahead of the clock, and which event moved it there."""

from datetime import datetime, timedelta

import msgspec

from eventstore.log.txn import ReadTxn
from eventstore.log.view import LogView
from eventstore.util.times import Clock

_TOLERANCE_US = 1_000_000
_MAX_ADVISED_WAIT = timedelta(hours=1)
_UNITS = (("year", 365.25 * 86_400), ("day", 86_400), ("hour", 3600), ("minute", 60), ("second", 1))


class TimeAhead(msgspec.Struct, frozen=True):
    """How far a log's time is ahead of the checker's clock: by `ahead_seconds`, so the clock catches up at `until`.

    `seq` is the first event that is dated in the future. It is `jump_seconds` later than the event before, if there is
    one.
    """

    seq: int
    jump_seconds: float | None
    ahead_seconds: float
    until: datetime


def find_time_ahead(log: LogView, clock: Clock) -> TimeAhead | None:
    last = log.read(ReadTxn.last_event)
    now_us = clock()  # after the read, so that a write in between does not seem to be in the future
    if last is None or last.time_us <= now_us + _TOLERANCE_US:
        return None
    first = log.event(log.read(ReadTxn.seq_at_time, now_us, last.seq) + 1)
    jump = first.time - log.event(first.seq - 1).time if first.seq > 1 else None
    return TimeAhead(first.seq, jump.total_seconds() if jump else None, (last.time_us - now_us) / 1e6, last.time)


def describe_time_ahead(ahead: TimeAhead) -> str:
    """Return the warning for a health report: the cause, the effects, and what to do."""
    cause = (
        "it has been since event 1"
        if ahead.jump_seconds is None
        else f"event {ahead.seq} moved it forward by {_duration(ahead.jump_seconds)}"
    )
    if timedelta(seconds=ahead.ahead_seconds) <= _MAX_ADVISED_WAIT:
        advice = "If this clock is right, fix the writer's, and wait."
    else:
        advice = (
            "If this clock is right, fix the writer's, and move to a new store. `export STORE FILE --all` and "
            "`import NEW FILE` move every namespace and tag, with the right time. "
            f"`fork STORE NEW --at {ahead.seq - 1}` keeps only what was written before the jump."
        )
    return (
        f"The log's time is {_duration(ahead.ahead_seconds)} ahead of this clock: {cause}. Until "
        f"{ahead.until:%Y-%m-%d %H:%M:%S} UTC the log's time stands still, so no TTL runs out, writes with a TTL may "
        f"be refused, and entries that were to expire by then already have. {advice}"
    )


def _duration(seconds: float) -> str:
    unit, length = next((each for each in _UNITS if seconds >= 2 * each[1]), _UNITS[-1])
    return f"{seconds / length:,.1f} {unit}s"

"""The time of a shared log: estimating the database's clock for reads, and checking the handle's clock for writes.

A log's time never runs backwards, so one write with a wrong clock would move it permanently.
"""

import time
from contextlib import suppress

from eventstore.errors import StorageError
from eventstore.util.times import Clock, format_us, system_clock

_MAX_AHEAD_US = 60 * 1_000_000
_MAX_BEHIND_US = 24 * 3600 * 1_000_000
_ELAPSED_CLOCK = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)  # Linux's monotonic clock stops in a suspend.


class DatabaseClock:
    """An estimate of the database's clock: its last known time, plus the time that has elapsed on this host since."""

    def __init__(self) -> None:
        self._offset_us: int | None = None  # the database's time minus `elapsed_us()`

    def now_us(self) -> int:
        """Return the database's time, or the system's if the database has never been reached."""
        return system_clock() if self._offset_us is None else elapsed_us() + self._offset_us

    def observe(self, database_us: int, sent_us: int) -> None:
        """Record the time in a reply that has just arrived, to a query that was sent at `elapsed_us() == sent_us`.

        The database read its clock somewhere in between. The estimate moves only as far as it must to fit that, so
        network jitter never makes it run backwards.
        """
        lowest, highest = database_us - elapsed_us(), database_us - sent_us
        self._offset_us = lowest if self._offset_us is None else min(max(self._offset_us, lowest), highest)


class ClockCheck:
    """Compares one handle's clock with the database's.

    With the system clock, events get the database's time, which is the same for all hosts. With a clock of the
    caller's own they get that clock's time, which may run into the future as a simulation does.
    """

    def __init__(self, clock: Clock, *, readonly: bool) -> None:
        self._clock = clock
        self._earliest_us: int | None = None
        self._may_run_ahead = False
        if clock is not system_clock and not readonly:
            with suppress(Exception):  # A clock that is not ready yet, or is faulty, is asked again by the first write.
                self._earliest_us = clock()

    def time_of_write(self, database_us: int, last_us: int | None) -> int:
        """Return the time for a write, or raise StorageError. `last_us` is the time of the log's last event."""
        own_us, limit_us = self._clock(), database_us + _MAX_AHEAD_US
        if self._clock is system_clock:
            # A host that is far ahead would pass wrong times too, such as the cutoff of a retention. If instead the
            # database is far ahead of both the host and the log, its clock may be the wrong one.
            if own_us > limit_us or database_us > max(own_us, last_us or own_us) + _MAX_BEHIND_US:
                raise _clock_error("This host's clock", own_us, database_us, "Set the one that is wrong.")
            return database_us
        began_us = own_us if self._earliest_us is None else min(own_us, self._earliest_us)
        self._may_run_ahead |= began_us <= limit_us or last_us is None or last_us > limit_us
        if not self._may_run_ahead:
            advice = "It would move the log's time for all hosts, for good. Give a simulation a log of its own."
            raise _clock_error("The store's clock", own_us, database_us, advice)
        return own_us


def elapsed_us() -> int:
    """Return the time on a clock that cannot be set."""
    return time.clock_gettime_ns(_ELAPSED_CLOCK) // 1000


def _clock_error(whose: str, own_us: int, database_us: int, advice: str) -> StorageError:
    return StorageError(
        f"{whose} says {format_us(own_us)}, but the database's says {format_us(database_us)}, so nothing was "
        f"written. {advice}"
    )

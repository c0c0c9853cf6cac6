"""The health check, which runs beside the pages, since it reads the whole store."""

import os
import threading
from collections.abc import Callable
from datetime import UTC, datetime

import msgspec

from eventstore import EventStoreError, HealthReport
from eventstore.tools.viewer.apart import Crashed, Update, run_apart, tell, tell_progress
from eventstore.tools.viewer.opening import Opening, percent_of

_NICENESS = 10


class Check(msgspec.Struct, frozen=True):
    """The last check that ended has a `report` or a `failure`. `percent` is that of one that is running."""

    percent: int | None = None
    report: HealthReport | None = None
    failure: str | None = None
    time: datetime | None = None


class Checks:
    def __init__(self, opening: Opening, when_sound: Callable[[], None]) -> None:
        self.last = Check(percent=0)
        self._opening = opening
        self._when_sound = when_sound
        self._last_doubt: str | None = None
        self._is_running = False
        self._starting = threading.Lock()

    def start(self) -> None:
        with self._starting:
            if not self._is_running:
                self._is_running = True
                self.last = msgspec.structs.replace(self.last, percent=0)
                threading.Thread(target=self._run, daemon=True).start()

    def start_first(self) -> None:
        """The page's script asks for this once it is shown, so that the check does not hold up the first screen."""
        if self.last.time is None:
            self.start()

    def doubt(self, damage: str) -> None:
        """A page met damage. If the last check saw none, its verdict must not stand."""
        report = self.last.report
        if report and not report.faults and damage != self._last_doubt:
            self._last_doubt = damage
            self.start()

    def _run(self) -> None:
        report, failure, time = None, None, datetime.now(UTC)
        try:
            for update in run_apart(_check, opening=self._opening):
                report = update.health or report
                if update.progress:
                    self.last = msgspec.structs.replace(self.last, percent=percent_of(*update.progress))
            if report and not report.faults:
                self._when_sound()
        except EventStoreError as error:
            failure = str(error)
        except Crashed as signal:
            failure = f"Reading the store's files ended the check with {signal}."
        finally:
            with self._starting:
                self.last, self._is_running = Check(None, report, failure, time), False


def _check(opening: Opening) -> None:
    os.nice(_NICENESS)
    tell(Update(health=opening.check(tell_progress)))

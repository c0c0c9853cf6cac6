"""The health check, which runs beside the pages, since it reads the whole store."""

import os
import threading
from collections.abc import Callable
from datetime import UTC, datetime

import msgspec

from eventstore import EventStoreError, HealthReport
from eventstore.tools.viewer.apart import Crashed, Update, run_apart, tell, tell_progress
from eventstore.tools.viewer.opening import Opening

_NICENESS = 10


class Check(msgspec.Struct, frozen=True):
    """The last check that ended has a `report` or a `failure`. `percent` is that of one that is running."""

    percent: int | None = None
    report: HealthReport | None = None
    failure: str | None = None
    time: datetime | None = None


class Checks:
    def __init__(self, opening: Opening, when_sound: Callable[[], None]) -> None:
        self.last = Check()
        self._opening = opening
        self._when_sound = when_sound
        self._last_doubt: str | None = None
        self._starting = threading.Lock()

    def start(self) -> None:
        with self._starting:
            if self.last.percent is None:
                self.last = msgspec.structs.replace(self.last, percent=0)
                threading.Thread(target=self._run, daemon=True).start()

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
                    done, total = update.progress
                    self.last = msgspec.structs.replace(self.last, percent=min(99, 100 * done // max(total, 1)))
            if report and not report.faults:
                self._when_sound()
        except EventStoreError as error:
            failure = str(error)
        except Crashed as signal:
            failure = f"Reading the store's files ended the check with {signal}."
        finally:
            self.last = Check(None, report, failure, time)


def _check(opening: Opening) -> None:
    os.nice(_NICENESS)
    tell(Update(health=opening.check(tell_progress)))

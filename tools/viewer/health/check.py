"""The viewer's health check. It reads the whole store, so it runs in the background in a low-priority process."""

import os
import threading
from collections.abc import Callable
from datetime import UTC, datetime

import msgspec

from eventstore import EventStoreError, HealthReport
from eventstore.tools.viewer.store_spec import StoreSpec, percent_of
from eventstore.util.isolation import Crashed, exit_with_parent, run_isolated, send_progress, send_result

_NICENESS = 10


class CheckStatus(msgspec.Struct, frozen=True):
    """The outcome of the last finished check, a `report` or a `failure`, and the `percent` of a running one."""

    percent: int | None = None
    report: HealthReport | None = None
    failure: str | None = None
    time: datetime | None = None


class HealthChecker:
    """Runs one check at a time, and keeps its status in `last`. `on_healthy` is called after one without faults."""

    def __init__(self, spec: StoreSpec, on_healthy: Callable[[], None]) -> None:
        self.last = CheckStatus(percent=0)
        self._spec = spec
        self._on_healthy = on_healthy
        self._last_damage: str | None = None
        self._is_running = False
        self._is_outdated = False
        self._lock = threading.Lock()

    def start(self) -> None:
        """Start a check, unless one is running."""
        with self._lock:
            if not self._is_running:
                self._is_running, self._is_outdated = True, False
                self.last = msgspec.structs.replace(self.last, percent=0)
                threading.Thread(target=self._run, daemon=True).start()

    def start_once(self) -> None:
        """Start a check if there is no result. The browser triggers this once a page has loaded."""
        if self.last.time is None:
            self.start()

    def forget(self) -> None:
        """Drop the last result and that of a running check, since the store was rewritten. `start_once` replaces it."""
        with self._lock:
            self.last, self._last_damage, self._is_outdated = CheckStatus(percent=0), None, True

    def recheck_after_damage(self, damage: str) -> None:
        """Start a check if a page found damage that the last check did not, since its verdict is then out of date."""
        report = self.last.report
        if report and not report.faults and damage != self._last_damage:
            self._last_damage = damage
            self.start()

    def _set_progress(self, done: int, total: int) -> None:
        with self._lock:
            self.last = msgspec.structs.replace(self.last, percent=percent_of(done, total))

    def _run(self) -> None:
        report, failure, time = None, None, datetime.now(UTC)
        try:
            for result in run_isolated(_check_job, self._spec, result_type=HealthReport, progress=self._set_progress):
                report = result
            if report and not report.faults:
                self._on_healthy()
        except EventStoreError as error:
            failure = str(error)
        except Crashed as signal:
            failure = f"Reading the store's files crashed the check with {signal}."
        finally:
            with self._lock:
                self.last = CheckStatus(percent=0) if self._is_outdated else CheckStatus(None, report, failure, time)
                self._is_running = False


def _check_job(spec: StoreSpec) -> None:
    exit_with_parent()
    os.nice(_NICENESS)
    send_result(spec.check(send_progress))

"""The state that all requests to the viewer share."""

import time

from eventstore import EventStoreError, IntegrityError, UnavailableError
from eventstore.tools.viewer.background import BackgroundJobs
from eventstore.tools.viewer.event_reader import last_seq
from eventstore.tools.viewer.health_check import HealthChecker
from eventstore.tools.viewer.store_cache import StoreCache
from eventstore.tools.viewer.store_spec import StoreSpec

_POLL_SECONDS = 2


class ViewerState:
    """The open store with its cache, the health checker and the background jobs.

    If the store is too damaged to open, `problem` says why and `store_cache` is None, until a check finds no faults.
    """

    def __init__(self, spec: StoreSpec, problem: str | None) -> None:
        self.name = spec.name
        self.problem = problem
        self.store_cache: StoreCache | None = None
        self.checker = HealthChecker(spec, self._open)
        self.jobs = BackgroundJobs()
        self._spec = spec
        if problem is None:
            self._open()

    def pulse(self) -> str:
        """Return the pulse: a version string that the browser polls, which changes whenever a page may have.

        Its first word changes only after an erasure or a repair. Then even a paused page must reload.
        """
        check, last_audit_seq, head = self.checker.last, None, None
        try:
            if store_cache := self.store_cache:
                last_audit_seq = store_cache.drop_if_stale(head := last_seq(store_cache.store))
        except (IntegrityError, UnavailableError):
            pass  # The page that needs the data reports the error.
        except EventStoreError as error:
            self.store_cache, self.problem = None, str(error)
            self.checker.start()
        return f"{last_audit_seq} {check.percent} {check.time} {head}"

    def poll_forever(self) -> None:
        """Read the store regularly. After a purge, a process keeps the old file's erased bytes until its next read."""
        while True:
            time.sleep(_POLL_SECONDS)
            self.pulse()

    def _open(self) -> None:
        try:
            self.store_cache, self.problem = self.store_cache or StoreCache(self._spec.open()), None
        except IntegrityError as error:
            self.problem = str(error)

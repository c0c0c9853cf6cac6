"""The state that all requests to the viewer share."""

import time

from eventstore import EventStoreError, IntegrityError, UnavailableError
from eventstore.tools.viewer.event_reader import last_seq
from eventstore.tools.viewer.health.check import HealthChecker
from eventstore.tools.viewer.health.marks import file_marks, last_request
from eventstore.tools.viewer.store_spec import StoreSpec
from eventstore.tools.viewer.web.background import BackgroundJobs
from eventstore.tools.viewer.web.store_cache import StoreCache
from eventstore.util.urls import is_url

_POLL_SECONDS = 2


class ViewerState:
    """The open store with its cache, the health checker and the background jobs.

    If the store is too damaged to open, `problem` says why and `store_cache` is None, until a check finds no faults.
    A repair, an erasure, a purge or a seal ends the last check's verdict, and the browser's next poll starts another.
    """

    def __init__(self, spec: StoreSpec, problem: str | None) -> None:
        self.name = spec.name
        self.problem = problem
        self.store_cache: StoreCache | None = None
        self.checker = HealthChecker(spec, self._open)
        self.jobs = BackgroundJobs()
        self.spec = spec
        self._marks: dict[str, object] = {}
        self._may_retry_opening = False
        if problem is None:
            self._open()
        self.pulse()  # This notes the marks from before the first check.

    def pulse(self) -> str:
        """Return the pulse: a version string that the browser polls, which changes whenever a page may have.

        Its first word changes only after an erasure or a repair. Then even a paused page must reload.
        """
        last_audit_seq, head = None, None
        self._forget_check_if_changed("files", file_marks(self.spec.path))
        try:
            if self._may_retry_opening:
                self._open()
            if store_cache := self.store_cache:
                last_audit_seq = store_cache.drop_if_stale(head := last_seq(store_cache.store))
                self._forget_check_if_changed("log", (last_audit_seq, last_request(store_cache.store, head)))
        except (IntegrityError, UnavailableError):
            pass  # The page that needs the data reports the error.
        except EventStoreError as error:
            self.store_cache, self.problem = None, str(error)
            self.checker.start()
        check = self.checker.last
        return f"{last_audit_seq} {check.percent} {check.time} {head}"

    def poll_forever(self) -> None:
        """Read the store regularly. After a purge, a process keeps the old file's erased bytes until its next read."""
        while True:
            time.sleep(_POLL_SECONDS)
            self.pulse()

    def _open(self) -> None:
        try:
            self.store_cache, self.problem = self.store_cache or StoreCache(self.spec.open()), None
        except IntegrityError as error:
            self.problem = error.problem
        was_retry = self._may_retry_opening
        # Another host may repair a shared log, and leave no mark in this one's files.
        self._may_retry_opening = self.store_cache is None and is_url(self.spec.path)
        if was_retry and self.store_cache and self.checker.last.report:
            self.checker.forget()

    def _forget_check_if_changed(self, name: str, marks: object) -> None:
        if self._marks.setdefault(name, marks) != marks:
            self.checker.forget()
            self._marks[name] = marks

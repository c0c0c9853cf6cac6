"""Background jobs for work that is slow the first time, such as building a search index.

A page waits briefly for its job. If the job takes longer, the page shows its progress and the browser asks again.
"""

import threading
from collections.abc import Callable, Hashable
from concurrent.futures import Future, wait
from typing import Any, TypeVar

from eventstore.tools.viewer.store_spec import percent_of
from eventstore.util.reporting import Progress

T = TypeVar("T")

_SLOW_JOB_WAIT_SECONDS = 0.08  # A job that one page has waited for in vain must not hold up every later page.


class JobPending(Exception):
    """A page's background job has not finished yet."""

    def __init__(self, job: "BackgroundJob") -> None:
        self.kind, self.percent = job.kind, job.percent


class BackgroundJob:
    """A function that runs in a daemon thread. `key` identifies the work among the jobs of its `kind`."""

    def __init__(self, kind: str, key: Hashable, work: Callable[[Progress], Any]) -> None:
        self.kind, self.key = kind, key
        self.percent: int | None = None
        self.has_timed_out = False
        self.future: Future[Any] = Future()
        threading.Thread(target=self._run, args=(work,), daemon=True).start()  # A pool's thread would delay Ctrl-C.

    def wait(self, timeout_seconds: float | None) -> None:
        """Wait for the job to finish, or raise JobPending after the timeout."""
        if wait([self.future], timeout_seconds).not_done:
            self.has_timed_out = True
            raise JobPending(self)

    def _run(self, work: Callable[[Progress], Any]) -> None:
        try:
            self.future.set_result(work(self._set_progress))
        except Exception as error:
            self.future.set_exception(error)

    def _set_progress(self, done: int, total: int) -> None:
        self.percent = percent_of(done, total)


class BackgroundJobs:
    """Runs at most one job of each kind at a time.

    The result of a job that timed out is discarded. The next request repeats the job and waits for it without a
    timeout, which is quick because the first run has filled the caches.
    """

    def __init__(self) -> None:
        self._last: dict[str, BackgroundJob] = {}

    def run(self, kind: str, key: Hashable, timeout_seconds: float, work: Callable[[Progress], T]) -> T:
        """Return the result of `work`, or raise JobPending if it takes longer than the timeout."""
        if last := self._last.get(kind):
            last.wait(min(timeout_seconds, _SLOW_JOB_WAIT_SECONDS) if last.has_timed_out else timeout_seconds)
        job = self._last[kind] = BackgroundJob(kind, key, work)
        job.wait(None if last and last.has_timed_out and last.key == key else timeout_seconds)
        result: T = job.future.result()
        return result

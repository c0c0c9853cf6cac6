"""Group commit: threads that append at the same time share one transaction, since syncing is most of the cost.

The first thread to arrive is the leader. It takes the writer lock, adds every batch that is waiting by then, and
commits. The others sleep, and one that arrived too late for that commit leads the next. A batch stays in the queue
until its own thread removes it, so no write is lost if a leader fails or is interrupted.

A thread that expects another append at once can linger: it queues its batch, but gives that append a moment to arrive
and lead. A wait in vain uses up credit, which time and successful waits restore. So where the guess is mostly wrong, it
costs about a hundredth of the time.
"""

import threading
import time
import weakref
from functools import partial
from typing import TYPE_CHECKING

from eventstore.errors import EventStoreError, InDoubtError, LockTimeoutError, StorageError
from eventstore.format.events import Event
from eventstore.log.append import Batch, Outcome, write_batches
from eventstore.storage.kv import NESTED_APPEND_MESSAGE
from eventstore.util import atfork

if TYPE_CHECKING:
    from eventstore.log.log import Log

_LINGER_SECONDS = 0.01
_MISS_COST_SECONDS, _HIT_CREDIT_SECONDS, _MAX_CREDIT_SECONDS = 1.0, 0.1, 3.0


class _Request:
    """One thread's batch in the queue, and its outcome."""

    __slots__ = ("batch", "outcome", "taken", "thread", "wake")

    def __init__(self, batch: Batch) -> None:
        self.batch = batch
        self.thread = threading.get_ident()
        self.wake = threading.Lock()  # Released to wake its thread. An interrupt can leave a Condition unusable.
        self.taken = False  # True once a transaction includes it, after which it cannot time out
        self.outcome: Outcome | None = None  # set once that transaction is durable


class CommitQueue:
    """The batches that one handle's threads are waiting to commit."""

    def __init__(self, log: "Log") -> None:
        # A weak reference, so that a store that is dropped unclosed is freed without waiting for the garbage collector.
        self._log: Log = weakref.proxy(log)
        self._reset()
        atfork.register(self)

    def submit(self, batch: Batch, deadline: float, linger: bool) -> list[Event]:
        """Queue a batch, lead a commit if no other thread does, and return the events once they are durable."""
        request = _Request(batch)
        try:
            if self._wait_to_lead(request, deadline, linger):
                # An interrupted leader may have sent this batch to the database without learning the outcome.
                may_be_committed = request.taken and self._log.shared is not None
                try:
                    outcomes = self._log.write(partial(write_batches, self._take_waiting), deadline)
                    for served, outcome in outcomes.items():
                        served.outcome = outcome
                except StorageError as error:
                    if not self._resolve_failure(request, error, may_be_committed):
                        raise
        finally:
            with self._mutex:
                try:
                    self._leave(request)
                except BaseException:  # An interrupt just here must not leave the others without a leader.
                    self._leave(request)
                    raise
        assert request.outcome is not None
        if isinstance(request.outcome, EventStoreError):
            raise request.outcome
        return request.outcome

    def before_fork(self) -> None:
        """Do nothing: the queued threads continue in the parent."""

    def after_fork(self, *, in_child: bool) -> None:
        if in_child:
            self._reset()

    def _reset(self) -> None:
        self._mutex = threading.RLock()
        self._waiting: dict[_Request, None] = {}
        self._leader: _Request | None = None
        self._no_linger_until = -_MAX_CREDIT_SECONDS  # The time since then is the credit.

    def _wait_to_lead(self, request: _Request, deadline: float, linger: bool) -> bool:
        """Queue the request. Return True once it is the leader, or False if another thread has committed it."""
        with self._mutex:
            if self._leader and self._leader.thread == request.thread:
                raise LockTimeoutError(NESTED_APPEND_MESSAGE)
            self._waiting[request] = None
        if linger and (now := time.monotonic()) >= self._no_linger_until:
            self._linger(request, now + _LINGER_SECONDS, deadline)
        while True:
            with self._mutex:
                if request.outcome is not None:
                    return False
                if self._leader is None:
                    self._leader = request
                    return True
                seconds_left = deadline - time.monotonic()
                if seconds_left <= 0 and not request.taken:
                    del self._waiting[request]
                    raise LockTimeoutError
                request.wake.acquire(blocking=False)
            request.wake.acquire(timeout=seconds_left if seconds_left > 0 else -1)

    def _linger(self, request: _Request, until: float, deadline: float) -> None:
        """Sleep until another thread's transaction has taken the request, or the time is up."""
        if until >= deadline:
            return
        while (seconds_left := until - time.monotonic()) > 0:
            with self._mutex:
                if request.taken:
                    self._no_linger_until -= _HIT_CREDIT_SECONDS
                    return
                request.wake.acquire(blocking=False)
            request.wake.acquire(timeout=seconds_left)
        if not request.taken and self._leader is None:
            self._no_linger_until = max(self._no_linger_until, until - _MAX_CREDIT_SECONDS) + _MISS_COST_SECONDS

    def _resolve_failure(self, request: _Request, error: StorageError, may_be_committed: bool) -> bool:
        """Give the leader's request an outcome after a failed write. Return False if the error is its outcome."""
        if isinstance(error, InDoubtError):
            with self._mutex:
                for waiting in self._waiting:
                    if waiting.taken and waiting.outcome is None:
                        waiting.outcome = InDoubtError()
        elif may_be_committed:
            raise InDoubtError from error
        elif isinstance(error, LockTimeoutError) and request.taken:  # An interrupted leader may have committed it.
            request.outcome = self._log.read(request.batch.committed_attempt) or None
        return request.outcome is not None

    def _leave(self, request: _Request) -> None:
        """Remove a request from the queue. If it was the leader, wake the others."""
        self._waiting.pop(request, None)
        if self._leader is request:
            for waiting in list(self._waiting):
                if waiting.wake.locked():
                    waiting.wake.release()
            self._leader = None

    def _take_waiting(self) -> dict[_Request, Batch]:
        with self._mutex:
            group = {request: request.batch for request in self._waiting if request.outcome is None}
            for request in group:
                request.taken = True
        return group

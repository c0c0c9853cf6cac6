"""Shared commits. Syncing is most of an append's cost, so threads that append at once share one transaction.

The first to arrive leads: it takes the writer lock, adds every batch that is waiting by then, and commits.
The others sleep, and one of those who came too late leads next. A batch stays in the queue until its own
thread removes it, so a leader that fails or is interrupted takes nobody's write with it.
"""

import threading
import time
import weakref
from collections.abc import Callable
from typing import Protocol

from eventstore import forks, lookups
from eventstore.backends.base import OWN_APPEND, Shared, Source, T, Writer
from eventstore.batches import Batch, write_events
from eventstore.errors import EventStoreError, InDoubtError, LockTimeoutError, StorageError
from eventstore.events import Event
from eventstore.times import Clock

_Outcome = list[Event] | EventStoreError


class _Log(Source, Protocol):
    shared: Shared | None

    def write(self, work: Callable[[Writer], T], deadline: float) -> T: ...


class _Request:
    __slots__ = ("batch", "outcome", "taken", "thread", "wake")

    def __init__(self, batch: Batch) -> None:
        self.batch = batch
        self.thread = threading.get_ident()
        self.wake = threading.Lock()  # Released to wake its thread. An interrupt can leave a Condition unusable.
        self.taken = False  # by a transaction, after which it is too late to time out
        self.outcome: _Outcome | None = None  # set once that transaction is durable


class CommitQueue:
    def __init__(self, log: _Log, clock: Clock) -> None:
        self._log: _Log = weakref.proxy(
            log
        )  # A store that is dropped unclosed must not wait for the garbage collector.
        self._clock = clock
        self._reset()
        forks.watch(self)

    def submit(self, batch: Batch, deadline: float) -> list[Event]:
        """Return the batch's events once they are durable."""
        request = _Request(batch)
        try:
            if self._wait_to_lead(request, deadline):
                self._lead(request, deadline)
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
        """The threads that are queueing carry on in the parent."""

    def after_fork(self, *, in_child: bool) -> None:
        if in_child:
            self._reset()

    def _reset(self) -> None:
        self._mutex = threading.RLock()
        self._waiting: dict[_Request, None] = {}
        self._leader: _Request | None = None

    def _wait_to_lead(self, request: _Request, deadline: float) -> bool:
        """Return False if another thread has committed the request meanwhile."""
        with self._mutex:
            if self._leader and self._leader.thread == request.thread:
                raise LockTimeoutError(OWN_APPEND)
            self._waiting[request] = None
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

    def _lead(self, request: _Request, deadline: float) -> None:
        may_be_there = request.taken and self._log.shared is not None  # from a leader that was interrupted
        try:
            for served, outcome in self._log.write(self._add_waiting, deadline):
                served.outcome = outcome
        except InDoubtError:
            with self._mutex:
                for waiting in self._waiting:
                    if waiting.taken and waiting.outcome is None:
                        waiting.outcome = InDoubtError()
        except StorageError as error:
            if may_be_there:
                raise InDoubtError from error
            is_open = isinstance(error, LockTimeoutError) and request.taken
            if not (is_open and (events := self._log.read(request.batch.committed_attempt))):
                raise
            request.outcome = events

    def _leave(self, request: _Request) -> None:
        self._waiting.pop(request, None)
        if self._leader is request:
            for waiting in list(self._waiting):
                if waiting.wake.locked():
                    waiting.wake.release()
            self._leader = None

    def _add_waiting(self, writer: Writer) -> list[tuple[_Request, _Outcome]]:
        with self._mutex:
            group = [request for request in self._waiting if request.outcome is None]
            for request in group:
                request.taken = True
        last = lookups.last_event(writer)
        outcomes: list[tuple[_Request, _Outcome]] = []
        for request in group:
            try:
                events, rows = request.batch.prepare(writer, last, self._clock)
            except EventStoreError as refusal:
                outcomes.append((request, refusal))
                continue
            if rows:
                write_events(writer, events, rows)
                last = events[-1]
            outcomes.append((request, events))
        return outcomes

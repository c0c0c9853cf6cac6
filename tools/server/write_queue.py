"""Group commit for the event loop: the writes that arrive during one commit all go into the next.

The library shares commits between threads too. But a thread for each write costs more than the write does, since they
all take turns at the interpreter lock.
"""

import asyncio
from collections.abc import Callable
from functools import partial

import msgspec

from eventstore import Event
from eventstore.projections.memory.transaction import Commit, commit_each
from eventstore.store import log_of
from eventstore.tools.server.service import Service

_ENOUGH_FOR_A_COMMIT, _MAX_WRITES_PER_COMMIT = 64, 2000
# One round of the event loop sends the last group's answers, one reads the sockets, and one runs their requests. In
# each, this task comes before the sockets' work, so it sees those writes in the fourth.
_ROUNDS_TO_GATHER = 4


class Queued(msgspec.Struct):
    """What a route returns to have its writes committed. `result` makes the answer from their events."""

    commit: Commit
    result: Callable[[list[Event]], object]


class WriteQueue:
    def __init__(self, service: Service) -> None:
        self._service, self._log = service, log_of(service.store)
        self._waiting: list[tuple[Commit, asyncio.Future[list[Event]]]] = []
        self._committer: asyncio.Task[None] | None = None

    async def submit(self, commit: Commit) -> list[Event]:
        """Return the events of a batch once they are durable."""
        done: asyncio.Future[list[Event]] = asyncio.get_running_loop().create_future()
        self._waiting.append((commit, done))
        self._committer = self._committer or asyncio.create_task(self._commit_all())
        return await done

    async def _commit_all(self) -> None:
        try:
            while self._waiting:
                await self._gather()
                await self._commit(self._take_group())
        finally:
            self._committer = None

    async def _gather(self) -> None:
        """Let the requests that have already arrived join the group. It waits for no others."""
        count = 0
        while count < len(self._waiting) < _ENOUGH_FOR_A_COMMIT:
            count = len(self._waiting)
            for _ in range(_ROUNDS_TO_GATHER):
                await asyncio.sleep(0)

    def _take_group(self) -> list[tuple[Commit, asyncio.Future[list[Event]]]]:
        count = writes = 0
        while count < len(self._waiting) and writes < _MAX_WRITES_PER_COMMIT:
            count, writes = count + 1, writes + len(self._waiting[count][0].writes)
        group, self._waiting = self._waiting[:count], self._waiting[count:]
        return group

    async def _commit(self, group: list[tuple[Commit, asyncio.Future[list[Event]]]]) -> None:
        outcomes: list[list[Event] | Exception] = []
        try:
            outcomes += await self._service.run(
                "commit", "", partial(commit_each, self._log, [each for each, _ in group])
            )
        except Exception as error:
            outcomes += [error] * len(group)
        for (_, done), outcome in zip(group, outcomes, strict=True):
            if done.cancelled():
                continue
            if isinstance(outcome, Exception):
                done.set_exception(outcome)
            else:
                done.set_result(outcome)

"""Blocking calls, awaited. They run in threads of their own, so that tasks which write at once share a commit.

The event loop's default pool would hold that to a few writers, and would make its other users wait for our disk.
"""

import asyncio
import contextvars
import os
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from time import monotonic
from typing import ParamSpec, TypeVar

from eventstore.queries import Pause

P = ParamSpec("P")
T = TypeVar("T")

MOST_THREADS = 64

_STEPS_A_TURN = 256
_SECONDS_A_TURN = 0.01  # An event may have 16 MiB, so a count alone would let a follower hold gigabytes.


async def in_thread(work: Callable[P, T], /, *arguments: P.args, **keywords: P.kwargs) -> T:
    """Return `work(...)`, run with the task's context variables. If cancelled, it runs to its end or never begins."""
    call = partial(contextvars.copy_context().run, partial(work, *arguments, **keywords))
    return await asyncio.get_running_loop().run_in_executor(_pool(os.getpid()), call)


async def awaiting(begin: Callable[[], Iterator[T | Pause]]) -> AsyncIterator[T]:
    """Take the steps in a thread, some at a time, and their pauses in the event loop."""
    steps, goes_on = await in_thread(begin), True
    while goes_on:
        taken, goes_on = await in_thread(lambda: _take(steps))
        for step in taken:
            if isinstance(step, Exception):
                raise step
            if isinstance(step, Pause) and step.news:
                await asyncio.wait([asyncio.wrap_future(step.news)], timeout=step.seconds)
            elif isinstance(step, Pause):
                await asyncio.sleep(step.seconds)
            else:
                yield step


def _take(steps: Iterator[T | Pause]) -> tuple[list[T | Pause | Exception], bool]:
    """An error is handed on in its place, after the good steps before it."""
    taken: list[T | Pause | Exception] = []
    deadline = monotonic() + _SECONDS_A_TURN
    try:
        for step in steps:
            taken.append(step)
            if isinstance(step, Pause) or len(taken) == _STEPS_A_TURN or monotonic() > deadline:
                return taken, True
    except Exception as error:
        taken.append(error)
    return taken, False


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """A forked child has none of its parent's threads."""
    return ThreadPoolExecutor(MOST_THREADS, "eventstore")

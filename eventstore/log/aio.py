"""asyncio support: blocking calls run in a dedicated thread pool, so that concurrent tasks share a group commit.

The event loop's default pool would allow only a few writers at once, and would make its other users wait for our disk.
"""

import asyncio
import contextvars
import os
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial, wraps
from time import monotonic
from typing import Any, Concatenate, ParamSpec, TypeVar

from eventstore.log.follow import Pause

P = ParamSpec("P")
T = TypeVar("T")

MAX_THREADS = 64

_MAX_ITEMS_PER_CHUNK = 256
_MAX_SECONDS_PER_CHUNK = 0.01  # An event may have 16 MiB, so a count alone would let a follower hold gigabytes.


async def in_thread(work: Callable[P, T], /, *arguments: P.args, **keywords: P.kwargs) -> T:
    """Await `work(...)`, with the task's context variables. If cancelled, it either completes or never starts."""
    call = partial(contextvars.copy_context().run, partial(work, *arguments, **keywords))
    return await asyncio.get_running_loop().run_in_executor(_pool(os.getpid()), call)


def awaited(method: Callable[Concatenate[Any, P], T]) -> Callable[Concatenate[Any, P], Coroutine[Any, Any, T]]:
    """Return the async form of a method. It runs in a thread, on the object that its class's `_target()` returns."""

    @wraps(method)
    async def call(self: Any, /, *arguments: P.args, **keywords: P.kwargs) -> T:
        return await in_thread(lambda: method(self._target(), *arguments, **keywords))

    return call


async def iterate_async(begin: Callable[[], Iterator[T | Pause]]) -> AsyncIterator[T]:
    """Iterate over `begin()` asynchronously: fetch items in a thread, a chunk at a time, and await each `Pause`."""
    steps, has_more = await in_thread(begin), True
    while has_more:
        items, has_more = await in_thread(lambda: _next_chunk(steps))
        for step in items:
            if isinstance(step, Exception):
                raise step
            if isinstance(step, Pause) and step.changed:
                await asyncio.wait([asyncio.wrap_future(step.changed)], timeout=step.seconds)
            elif isinstance(step, Pause):
                await asyncio.sleep(step.seconds)
            else:
                yield step


def _next_chunk(steps: Iterator[T | Pause]) -> tuple[list[T | Pause | Exception], bool]:
    """Return the next chunk, and whether there may be more. An exception is returned as the chunk's last item."""
    items: list[T | Pause | Exception] = []
    deadline = monotonic() + _MAX_SECONDS_PER_CHUNK
    try:
        for step in steps:
            items.append(step)
            if isinstance(step, Pause) or len(items) == _MAX_ITEMS_PER_CHUNK or monotonic() > deadline:
                return items, True
    except Exception as error:
        items.append(error)
    return items, False


@cache
def _pool(pid: int) -> ThreadPoolExecutor:
    """Return the pool of one process. It is keyed by pid, because a forked child has none of its parent's threads."""
    return ThreadPoolExecutor(MAX_THREADS, "eventstore")

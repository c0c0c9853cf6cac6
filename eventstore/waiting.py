"""Blocking calls, awaited. They run in threads of their own, so that tasks which write at once share a commit.

The event loop's default pool would hold that to a few writers, and would make its other users wait for our disk.
"""

import asyncio
import contextvars
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

MOST_THREADS = 64


async def in_thread(work: Callable[P, T], /, *arguments: P.args, **keywords: P.kwargs) -> T:
    """Return `work(...)`, run with the task's context variables. If cancelled, it runs to its end or never begins."""
    call = partial(contextvars.copy_context().run, partial(work, *arguments, **keywords))
    return await asyncio.get_running_loop().run_in_executor(_pool(os.getpid()), call)


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """A forked child has none of its parent's threads."""
    return ThreadPoolExecutor(MOST_THREADS, "eventstore")

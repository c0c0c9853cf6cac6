"""Sharing work out among forks of this process. Only for a process of our own, which has no other threads.

The standard library's pools take longer to import than a small store takes to check, and some hang if a worker dies.
"""

import os
import signal
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import count, cycle
from typing import BinaryIO, NoReturn

import msgspec

from eventstore.backends.base import T

MOST_WORKERS = 8


@contextmanager
def in_workers(work: Callable[[int], T | None], result_type: type[T]) -> Iterator[Iterator[T]]:
    """Yield the results of `work(0)`, `work(1)` and so on. They end at the first None, or with a worker that fails."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    workers = min(cores, MOST_WORKERS)
    pipes: list[BinaryIO] = []
    with ExitStack() as stack:
        for number in range(workers):
            reading, writing = os.pipe()
            pipes.append(stack.enter_context(open(reading, "rb")))
            with open(writing, "wb") as results:
                try:
                    process = os.fork()
                except OSError:  # No more processes are to be had, so this pipe ends the results.
                    break
                if not process:
                    _serve(work, count(number, workers), results, pipes)
            stack.callback(_stop, process)
        yield _collect(pipes, result_type)


def _serve(
    work: Callable[[int], object], numbers: Iterator[int], results: BinaryIO, inherited: list[BinaryIO]
) -> NoReturn:
    try:
        for pipe in inherited:
            pipe.close()  # So a write fails, and ends this process, once its parent is gone.
        while (result := work(next(numbers))) is not None:
            results.write(msgspec.json.encode(result) + b"\n")
            results.flush()
    finally:
        os._exit(0)


def _collect(pipes: list[BinaryIO], result_type: type[T]) -> Iterator[T]:
    for pipe in cycle(pipes):
        if not (line := pipe.readline()).endswith(b"\n"):
            return
        yield msgspec.json.decode(line, type=result_type)


def _stop(process: int) -> None:
    os.kill(process, signal.SIGKILL)
    os.waitpid(process, 0)

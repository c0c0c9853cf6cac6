"""A small pool of forked workers. Use it only in a child process of our own that has no other threads.

The standard library's pools take longer to import than a small store takes to check, and some hang if a worker dies.
"""

import os
import signal
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import count, cycle
from typing import BinaryIO, NoReturn, TypeVar

import msgspec

T = TypeVar("T")

MAX_WORKERS = 8


@contextmanager
def map_in_workers(
    work: Callable[[int], T | None], result_type: type[T], *, per_core: int = 1
) -> Iterator[Iterator[T]]:
    """Compute `work(0)`, `work(1)` and so on in forked workers, and provide an iterator of the results in order.

    The results end at the first None, or at the first that a worker fails to deliver. Leaving the block kills the
    workers.

    Each worker gets an equal share. So if other work takes part of a core, ask for several `per_core`, which lets the
    system spread the rest.
    """
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    workers = min(per_core * cores, MAX_WORKERS)
    pipes: list[BinaryIO] = []
    with ExitStack() as stack:
        for number in range(workers):
            read_end, write_end = os.pipe()
            pipes.append(stack.enter_context(open(read_end, "rb")))
            with open(write_end, "wb") as results:
                try:
                    pid = os.fork()
                except OSError:  # The process limit was reached. The results end at this empty pipe.
                    break
                if not pid:
                    _run_worker(work, count(number, workers), results, pipes)
            stack.callback(_stop, pid)
        yield _collect(pipes, result_type)


def _run_worker(
    work: Callable[[int], object], numbers: Iterator[int], results: BinaryIO, inherited: list[BinaryIO]
) -> NoReturn:
    try:
        for pipe in inherited:
            pipe.close()  # With no reader left here, a write fails and ends this worker once its parent is gone.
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


def _stop(pid: int) -> None:
    os.kill(pid, signal.SIGKILL)
    os.waitpid(pid, 0)

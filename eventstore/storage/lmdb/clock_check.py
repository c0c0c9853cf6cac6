"""Rejecting writes from a process whose clock is far ahead, since they would move the log's time permanently.

A process can see another time than its machine does, under libfaketime or a library that mocks time. The timestamps
that the kernel gives to new files are not affected. A wrong clock of the whole machine cannot be detected here.
"""

import os

from eventstore.errors import StorageError
from eventstore.util.fs import translate_os_errors
from eventstore.util.times import format_us, system_clock

_MAX_AHEAD_US = 60_000_000


def check_system_clock(folder: str) -> int:
    """Raise StorageError if the system clock is far ahead. Return the time up to which it needs no other check."""
    now_us = system_clock()
    with translate_os_errors(f"write to the store at {folder}"):
        kernel_us = _time_of_new_pipe_us()
        if now_us > kernel_us + _MAX_AHEAD_US:  # A pipe is cheapest, but not every system gives it a timestamp.
            kernel_us = max(kernel_us, _time_of_new_file_us(folder))
    if now_us > kernel_us + _MAX_AHEAD_US:
        raise StorageError(
            f"This process's clock says {format_us(now_us)}, but the file system's says {format_us(kernel_us)}. "
            "Nothing was written, since a log's time cannot be set back. Fix the clock, or, for a test or a "
            "simulation, open the store with clock=."
        )
    return kernel_us + _MAX_AHEAD_US


def _time_of_new_pipe_us() -> int:
    read_end, write_end = os.pipe()
    try:
        return os.fstat(read_end).st_mtime_ns // 1000
    finally:
        os.close(read_end)
        os.close(write_end)


def _time_of_new_file_us(folder: str) -> int:
    import tempfile  # slow to import, and seldom needed

    with tempfile.TemporaryFile(dir=folder) as file:
        return os.fstat(file.fileno()).st_mtime_ns // 1000

"""Locks between processes. They are polled, so that every wait has a deadline and Ctrl-C can interrupt it."""

import fcntl
import os
import struct
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from eventstore.errors import LockTimeoutError
from eventstore.storage.kv import NESTED_APPEND_MESSAGE, T, run_locked
from eventstore.util import atfork
from eventstore.util.fs import FILE_MODE

GATE = "gate.lock"


def wait_for(descriptor: int, mode: int, deadline: float, pause_seconds: float = 0.00005) -> None:
    """Take an flock, or raise LockTimeoutError at the deadline."""
    slow_down_at = None
    while True:
        try:
            return fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
        except BlockingIOError:
            now = time.monotonic()
        if now >= deadline:
            raise LockTimeoutError
        slow_down_at = slow_down_at or now + 0.5
        time.sleep(pause_seconds if now < slow_down_at else 0.005)


def has_writer(folder: str) -> bool:
    """Return whether any thread of any process holds the writer lock. It needs only read access to the folder."""
    with atfork.no_fork:
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        finally:
            os.close(descriptor)
    return False


class WriterLock:
    """The lock that allows one writer at a time: an flock on the folder, which cannot be deleted or copied by mistake.

    LMDB's own writer lock has no timeout and ignores Ctrl-C; under this lock, it is always free. With polling alone, a
    busy writer could retake the lock at once and starve the others. So a writer must hold a second lock, the gate,
    while it waits for this one, and a writer that has just finished must queue at the gate again.
    """

    def __init__(self) -> None:
        self._thread_lock = threading.RLock()
        self._descriptors: tuple[int, int] | None = None
        self._in_use = self._closed = False
        atfork.register(self)

    def run(self, folder: str, work: Callable[[], T], deadline: float) -> T:
        """Return `work()`, run under the lock. Raise LockTimeoutError if the lock is still taken at `deadline`.

        Ctrl-C can interrupt any Python code, including an `__exit__` method. So each lock is taken inside its `try`,
        and released by a direct call in its `finally`, which is harmless if the lock was never taken.
        """
        thread_lock = self._thread_lock  # A fork replaces the attribute.
        try:
            if not thread_lock.acquire(timeout=max(0, deadline - time.monotonic())):
                raise LockTimeoutError
            if self._in_use:
                raise LockTimeoutError(NESTED_APPEND_MESSAGE)
            try:
                self._in_use = True
                gate, lock = self._descriptors or self._open(folder)
                try:
                    _lock_through_gate(gate, lock, deadline)
                    return work()
                finally:
                    fcntl.flock(lock, fcntl.LOCK_UN)
            finally:
                self._in_use = False
                if self._closed:
                    self._close_descriptors()
        finally:
            try:  # noqa: SIM105 (suppress() would run Python code first, where an interrupt can land)
                thread_lock.release()
            except RuntimeError:  # It was never acquired.
                pass

    def close(self) -> None:
        """Close the descriptors now or, if a write is using them, when it ends."""
        self._closed = True
        with suppress(LockTimeoutError):
            run_locked(self._thread_lock, 0, lambda: None if self._in_use else self._close_descriptors())

    def before_fork(self) -> None:
        """Do nothing: another thread may hold the lock, or wait for it, during the fork."""

    def after_fork(self, *, in_child: bool) -> None:
        if in_child:  # A child shares its parent's flocks, so it must neither unlock them nor keep them open.
            self._thread_lock, self._in_use = threading.RLock(), False
            self._close_descriptors()

    def _open(self, folder: str) -> tuple[int, int]:
        with atfork.no_fork:
            gate = os.open(os.path.join(folder, GATE), os.O_RDWR | os.O_CREAT, FILE_MODE)
            try:
                self._descriptors = gate, os.open(folder, os.O_RDONLY)
            except OSError:
                os.close(gate)
                raise
            return self._descriptors

    def _close_descriptors(self) -> None:
        descriptors, self._descriptors = self._descriptors, None
        for descriptor in descriptors or ():
            os.close(descriptor)


def _lock_through_gate(gate: int, lock: int, deadline: float) -> None:
    try:
        wait_for(gate, fcntl.LOCK_EX, deadline, 0.0002)
        wait_for(lock, fcntl.LOCK_EX, deadline)
    finally:
        fcntl.flock(gate, fcntl.LOCK_UN)


def pin_lmdb_locks(descriptor: int) -> None:
    """Move this process's two locks on LMDB's lock file onto `descriptor`, where Linux allows it.

    LMDB marks "this file is in use" at byte 0 and "this process is alive" at the byte of its process id. Both are
    POSIX locks, which a process loses when it closes any descriptor of the file, as `shutil.copytree` does.
    The next process to open the store would then reset the lock table while it is in use. Open file
    description locks do not have that flaw.
    """
    if sys.platform == "linux":
        pid = os.getpid()
        fcntl.lockf(descriptor, fcntl.LOCK_UN, 1, pid)
        for kind, start in ((fcntl.F_RDLCK, 0), (fcntl.F_WRLCK, pid)):
            fcntl.fcntl(descriptor, fcntl.F_OFD_SETLK, struct.pack("hhqqi4x", kind, os.SEEK_SET, start, 1, 0))

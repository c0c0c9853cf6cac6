"""Locks between processes. All waiting is polling, so it has a deadline and Ctrl-C interrupts it."""

import fcntl
import os
import struct
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from eventstore import forks
from eventstore.backends.base import OWN_APPEND, T, holding
from eventstore.backends.files import FILE_MODE
from eventstore.errors import LockTimeoutError

GATE = "gate.lock"


def wait_for(descriptor: int, mode: int, deadline: float, pause_seconds: float = 0.00005) -> None:
    """Take an flock, or raise LockTimeoutError at the deadline."""
    patience = None
    while True:
        try:
            return fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
        except BlockingIOError:
            now = time.monotonic()
        if now >= deadline:
            raise LockTimeoutError
        patience = patience or now + 0.5
        time.sleep(pause_seconds if now < patience else 0.005)


class WriterLock:
    """One writer at a time: an flock on the store's folder itself, which nobody can delete or copy by mistake.

    LMDB's own writer lock has no timeout and ignores Ctrl-C; behind this one, it is always free. Polling alone
    would let a busy writer take the lock back at once, for ever. So only the holder of a second lock, the gate,
    may reach for it, and a writer that has just finished must queue at the gate again.
    """

    def __init__(self) -> None:
        self._turn = threading.RLock()
        self._descriptors: tuple[int, int] | None = None
        self._in_use = self._closed = False
        forks.watch(self)

    def run(self, folder: str, work: Callable[[], T], deadline: float) -> T:
        return holding(self._turn, deadline, lambda: self._run_in_turn(folder, work, deadline))

    def close(self) -> None:
        """Close the descriptors now or, if a write is using them, when it ends."""
        self._closed = True
        with suppress(LockTimeoutError):
            holding(self._turn, 0, lambda: None if self._in_use else self._forget())

    def before_fork(self) -> None:
        """Another thread may hold the lock, or wait for it, through the fork."""

    def after_fork(self, *, in_child: bool) -> None:
        if in_child:  # A child shares its parent's flocks: unlocking would release them, keeping would pin them.
            self._turn, self._in_use = threading.RLock(), False
            self._forget()

    def _run_in_turn(self, folder: str, work: Callable[[], T], deadline: float) -> T:
        if self._in_use:
            raise LockTimeoutError(OWN_APPEND)
        try:
            self._in_use = True
            return self._run_locked(*(self._descriptors or self._open(folder)), work, deadline)
        finally:
            self._in_use = False
            if self._closed:
                self._forget()

    @staticmethod
    def _run_locked(gate: int, lock: int, work: Callable[[], T], deadline: float) -> T:
        try:  # Unlocking what is not locked is harmless, so an interrupt may land anywhere in here.
            try:
                wait_for(gate, fcntl.LOCK_EX, deadline, 0.0002)
                wait_for(lock, fcntl.LOCK_EX, deadline)
            finally:
                fcntl.flock(gate, fcntl.LOCK_UN)
            return work()
        finally:
            fcntl.flock(lock, fcntl.LOCK_UN)

    def _open(self, folder: str) -> tuple[int, int]:
        with forks.no_fork:
            gate = os.open(os.path.join(folder, GATE), os.O_RDWR | os.O_CREAT, FILE_MODE)
            try:
                self._descriptors = gate, os.open(folder, os.O_RDONLY)
            except OSError:
                os.close(gate)
                raise
            return self._descriptors

    def _forget(self) -> None:
        descriptors, self._descriptors = self._descriptors, None
        for descriptor in descriptors or ():
            os.close(descriptor)


def pin_lmdb_locks(descriptor: int) -> None:
    """Move this process's two locks on LMDB's lock file onto `descriptor`, where Linux allows it.

    LMDB marks "this file is in use" at byte 0 and "this process lives" at the byte of its process id. Both are
    POSIX locks, which a process loses when it closes any descriptor of the file, as `shutil.copytree` does.
    The next process to open the store would then reset the lock table under our feet. Locks that belong to a
    descriptor do not have that flaw.
    """
    if sys.platform == "linux":
        pid = os.getpid()
        fcntl.lockf(descriptor, fcntl.LOCK_UN, 1, pid)
        for kind, start in ((fcntl.F_RDLCK, 0), (fcntl.F_WRLCK, pid)):
            fcntl.fcntl(descriptor, fcntl.F_OFD_SETLK, struct.pack("hhqqi4x", kind, os.SEEK_SET, start, 1, 0))

"""Temporary replicas for short tasks on a PostgreSQL log, such as a command, which must leave no copy on this host.

Inside a `temporary_scope`, a log that has no replica on this host gets one in a temporary folder, which is removed when
the scope ends. The folder is locked while it is in use. So an unlocked one was left by a process that was killed, and
the next scope removes it.
"""

import fcntl
import os
import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar

from eventstore.util.fs import remove_tree, translate_os_errors

_PREFIX = "eventstore-replicas-"
_TERMINATING_SIGNALS = (signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)


class _Scope:
    """The state of one `temporary_scope`: its folder, which is created on demand, and the cleanup to run."""

    def __init__(self) -> None:
        self.folder: str | None = None
        self.has_removed_stale = False
        # The folder chosen for each default folder. The choice holds even if a program later creates the default.
        self.replicas: dict[str, str] = {}
        self._cleanup = ExitStack()
        self._pid = os.getpid()
        self._signal: int | None = None
        self._is_ending = False

    def make_folder(self) -> str:
        import tempfile  # slow to import, and seldom needed

        self._catch_signals()
        with translate_os_errors("make a temporary folder for the replica"):
            while (descriptor := _try_lock(folder := os.path.realpath(tempfile.mkdtemp(prefix=_PREFIX)))) is None:
                pass  # Another process removed it as stale before we could lock it.
        self._cleanup.callback(os.close, descriptor)
        self._cleanup.callback(remove_tree, folder, ignore_errors=True)
        return folder

    def end(self) -> None:
        """Clean up, unless this is a forked child, and then deliver any signal that was deferred."""
        self._is_ending = True
        if self._pid == os.getpid():
            self._cleanup.close()
        if self._signal:
            signal.signal(self._signal, signal.SIG_DFL)
            signal.raise_signal(self._signal)

    def _catch_signals(self) -> None:
        """Defer signals that would end the process until after the cleanup. A program's own handlers are kept."""
        if threading.current_thread() is threading.main_thread():
            for number in _TERMINATING_SIGNALS:
                if signal.getsignal(number) == signal.SIG_DFL:
                    self._cleanup.callback(signal.signal, number, signal.SIG_DFL)
                    signal.signal(number, self._unwind)

    def _unwind(self, number: int, _: object) -> None:
        is_first, self._signal = self._signal is None, number
        if is_first and not self._is_ending:
            raise SystemExit(128 + number)


_current_scope: ContextVar[_Scope | None] = ContextVar("temporary scope", default=None)


@contextmanager
def temporary_scope() -> Iterator[None]:
    """Run a block or a function with temporary replicas, and remove them afterwards. A nested scope joins the outer."""
    if _current_scope.get():
        yield
        return
    token = _current_scope.set(scope := _Scope())
    try:
        yield
    finally:
        _current_scope.reset(token)
        scope.end()


def temporary_folder() -> str:
    """Return a new, empty folder, which is removed when the current `temporary_scope` ends."""
    scope = _current_scope.get()
    assert scope is not None
    return scope.make_folder()


@contextmanager
def suspend_temporary_scope() -> Iterator[None]:
    """Suspend the temporary scope for a server, which keeps its replica as any other long-running program does."""
    token = _current_scope.set(None)
    try:
        yield
    finally:
        _current_scope.reset(token)


def choose_replica_folder(given: str | None, default: str) -> str:
    """Return the folder for a replica: the one that the user gave, or else the default.

    In a temporary scope, a default folder that does not exist yet is replaced by a temporary one.
    """
    if (scope := _current_scope.get()) and not scope.has_removed_stale:
        scope.has_removed_stale = True
        _remove_stale_folders()
    if given or not scope:
        return given or default
    if default not in scope.replicas:
        scope.replicas[default] = default if os.path.exists(default) else temporary_path(os.path.basename(default))
    return scope.replicas[default]


def temporary_path(name: str) -> str:
    """Return a path that is removed when the current temporary scope ends."""
    scope = _current_scope.get()
    assert scope is not None
    scope.folder = scope.folder or scope.make_folder()
    return os.path.join(scope.folder, name)


def is_temporary(path: str) -> bool:
    scope = _current_scope.get()
    return scope is not None and os.path.dirname(path) == scope.folder


def _remove_stale_folders() -> None:
    """Remove this user's temporary folders that no process has locked."""
    import tempfile

    with suppress(OSError), os.scandir(tempfile.gettempdir()) as entries:
        for path in [entry.path for entry in entries if entry.name.startswith(_PREFIX)]:
            with suppress(OSError):
                if os.lstat(path).st_uid == os.geteuid() and (descriptor := _try_lock(path)) is not None:
                    remove_tree(path, ignore_errors=True)
                    os.close(descriptor)


def _try_lock(folder: str) -> int | None:
    """Return a descriptor that holds the folder's lock, or None if the folder is in use or gone."""
    with ExitStack() as stack, suppress(BlockingIOError, FileNotFoundError):
        descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        stack.callback(os.close, descriptor)
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        os.lstat(folder)  # Whoever had the lock before may have removed it.
        stack.pop_all()
        return descriptor
    return None

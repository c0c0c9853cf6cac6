"""Makes `os.fork` safe while other threads use the library. A child inherits their locks, but not the threads.

Registered objects that hold locks or handles prepare for a fork, and restore their state after it. An import in
progress cannot be recovered: the child would wait forever on the module's lock, and a half-loaded extension such as
numpy cannot be loaded again. So a fork waits for the imports that our code has begun, however indirectly, and keeps new
ones from starting.

A fork takes locks in this order: `no_fork`, those of the registered objects, logging's, and Python's import lock. An
import may need any of them, so the fork holds none while it waits.
"""

import _imp
import os
import sys
import threading
import time
import weakref
from collections.abc import Callable, Hashable
from types import FrameType
from typing import Any, Protocol

_MAX_WAIT_SECONDS = 30.0  # An import could itself be waiting for the fork.
_POLL_SECONDS = 0.001


class ForkAware(Protocol):
    """An object that takes its locks before a fork, and releases or replaces them after it."""

    def before_fork(self) -> None: ...

    def after_fork(self, *, in_child: bool) -> None: ...


class CacheOwner(Protocol):
    """An object with in-process caches, which a child may have to discard."""

    derived: dict[Hashable, Any]


# Held across a fork. A thread that holds it can therefore open and close descriptors without a child inheriting them.
no_fork = threading.RLock()

_registered: weakref.WeakSet[ForkAware] = weakref.WeakSet()
_cache_locks: "weakref.WeakSet[threading.RLock]" = weakref.WeakSet()
_cache_owners: weakref.WeakSet[CacheOwner] = weakref.WeakSet()
_unlock_steps: list[Callable[..., object]] = []  # Each is called with `in_child`. `no_fork` guards the list.

# Handlers run in the reverse order of their registration, so logging's runs before ours unless it was loaded first.
_LOGGING_LOADED_FIRST = "logging" in sys.modules


def register(member: ForkAware) -> None:
    """Have an object's fork hooks called for as long as it lives."""
    with no_fork:
        _registered.add(member)


def cache_lock() -> "threading.RLock":
    """Return a lock for an in-process cache. A fork does not wait for it, since it may be held for a long time.

    If another thread holds one at a fork, its cache may be half updated, so the child discards all such caches.
    """
    lock = threading.RLock()
    _cache_locks.add(lock)
    return lock


def register_cache_owner(owner: CacheOwner) -> None:
    """Have an object's caches cleared in a child that was forked while another thread held a cache lock."""
    _cache_owners.add(owner)


def _before_fork() -> None:
    """Wait for imports in progress, and then take all the locks.

    `logging` and `concurrent.futures` each hold a lock of their own across a fork. Most imports need logging's, so it
    is released during the wait. If either module is loaded during the wait, its handler releases after the fork a lock
    that it never took, so that lock is taken here.
    """
    pool_lock = _module_lock("concurrent.futures.thread", "_global_shutdown_lock")
    if not _LOGGING_LOADED_FIRST and (lock := _module_lock("logging", "_lock")) and lock._is_owned():
        lock.release()
    deadline = time.monotonic() + _MAX_WAIT_SECONDS
    try:
        while True:
            while _is_importing() and time.monotonic() < deadline:
                time.sleep(_POLL_SECONDS)
            _lock_all()
            if not _is_importing() or time.monotonic() >= deadline:
                break
            _unlock_all(in_child=False)
    except BaseException:  # Python goes on to fork even if Ctrl-C interrupts this handler.
        if not no_fork._is_owned():  # type: ignore[attr-defined]
            _lock_all()
        raise
    finally:
        if not _LOGGING_LOADED_FIRST and (lock := _module_lock("logging", "_lock")):
            lock.acquire()
        if not pool_lock and (lock := _module_lock("concurrent.futures.thread", "_global_shutdown_lock")):
            lock.acquire(timeout=1)  # Its holder could be a second fork, which is waiting for this one.


def _module_lock(module: str, name: str) -> Any:
    return getattr(sys.modules.get(module), name, None)


def _lock_all() -> None:
    no_fork.acquire()
    for member in list(_registered):
        member.before_fork()
        _unlock_steps.append(member.after_fork)
    if logging_lock := _module_lock("logging", "_lock"):  # `logging.config` imports while it holds this.
        logging_lock.acquire()
        _unlock_steps.append(lambda in_child: in_child or logging_lock.release())  # The child gets a new lock.
    _imp.acquire_lock()
    _unlock_steps.append(lambda in_child: _imp.release_lock())


def _unlock_all(*, in_child: bool) -> None:
    while _unlock_steps:
        _unlock_steps.pop()(in_child=in_child)
    no_fork.release()


def _is_importing() -> bool:
    this_thread = threading.get_ident()
    return any(
        _is_in_our_import(frame, this_thread)
        for thread, frame in sys._current_frames().items()
        if thread != this_thread
    )


def _is_in_our_import(innermost: FrameType, forking_thread: int) -> bool:
    """Return whether a thread is importing one of our modules, or one that our code asked for, and can finish."""
    is_below_import = False
    frame: FrameType | None = innermost
    while frame:
        if frame.f_code.co_filename == "<frozen importlib._bootstrap>":
            is_below_import = True
            if frame.f_code.co_name == "acquire" and _owner_of_lock(frame) == forking_thread:
                return False  # The fork comes from within an import, which this thread is waiting for.
            if frame.f_code.co_name == "_find_and_load" and _is_ours(frame.f_locals.get("name")):
                return True
        elif is_below_import and _is_ours(frame.f_globals.get("__name__")):
            return True
        frame = frame.f_back
    return False


def _owner_of_lock(acquiring: FrameType) -> object:
    return getattr(acquiring.f_locals.get("self"), "owner", None)


def _is_ours(module: object) -> bool:
    return str(module).partition(".")[0] == "eventstore"


def _after_fork_in_child() -> None:
    _unlock_all(in_child=True)
    abandoned = [lock for lock in list(_cache_locks) if not _is_free(lock)]
    _cache_locks.difference_update(abandoned)
    for owner in list(_cache_owners) if abandoned else ():
        owner.derived.clear()


def _is_free(lock: "threading.RLock") -> bool:
    if is_free := lock.acquire(blocking=False):
        lock.release()
    return is_free


os.register_at_fork(
    before=_before_fork, after_in_parent=lambda: _unlock_all(in_child=False), after_in_child=_after_fork_in_child
)

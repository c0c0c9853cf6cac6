"""Lets objects that hold locks or handles prepare for `os.fork` and put themselves right afterwards."""

import os
import threading
import weakref
from typing import Protocol


class ForkAware(Protocol):
    def before_fork(self) -> None: ...

    def after_fork(self, *, in_child: bool) -> None: ...


# Held across a fork. Whoever holds it can therefore open and close descriptors without a child inheriting them.
no_fork = threading.RLock()

_watched: weakref.WeakSet[ForkAware] = weakref.WeakSet()
_prepared: list[ForkAware] = []


def watch(holder: ForkAware) -> None:
    with no_fork:
        _watched.add(holder)


def _before() -> None:
    no_fork.acquire()
    for holder in list(_watched):
        holder.before_fork()
        _prepared.append(holder)


def _after(*, in_child: bool) -> None:
    while _prepared:
        _prepared.pop().after_fork(in_child=in_child)
    no_fork.release()


os.register_at_fork(
    before=_before,
    after_in_parent=lambda: _after(in_child=False),
    after_in_child=lambda: _after(in_child=True),
)

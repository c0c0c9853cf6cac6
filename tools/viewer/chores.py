"""Work that may take long the first time, such as building an index. A page says so, and is loaded again after it."""

import threading
from collections.abc import Callable, Hashable
from concurrent.futures import Future, wait
from typing import Any, TypeVar

from eventstore.tools.viewer.opening import Progress, percent_of

T = TypeVar("T")


class Unfinished(Exception):
    def __init__(self, chore: "Chore") -> None:
        self.kind, self.percent = chore.kind, chore.percent


class Chore:
    def __init__(self, kind: str, name: Hashable, work: Callable[[Progress], Any]) -> None:
        self.kind, self.name = kind, name
        self.percent: int | None = None
        self.is_late = False
        self.outcome: Future[Any] = Future()
        threading.Thread(target=self._run, args=(work,), daemon=True).start()  # A pool's thread would delay Ctrl-C.

    def finish(self, seconds: float | None) -> None:
        if wait([self.outcome], seconds).not_done:
            self.is_late = True
            raise Unfinished(self)

    def _run(self, work: Callable[[Progress], Any]) -> None:
        try:
            self.outcome.set_result(work(self._advance))
        except Exception as error:
            self.outcome.set_exception(error)

    def _advance(self, done: int, total: int) -> None:
        self.percent = percent_of(done, total)


class Chores:
    """One of each kind runs at a time. What is late is done again, which is quick, since it has filled its caches."""

    def __init__(self) -> None:
        self._last: dict[str, Chore] = {}

    def attempt(self, kind: str, name: Hashable, seconds: float, work: Callable[[Progress], T]) -> T:
        """Return what the work returns, or raise Unfinished if that takes longer than `seconds`."""
        if last := self._last.get(kind):
            last.finish(seconds)
        chore = self._last[kind] = Chore(kind, name, work)
        chore.finish(None if last and last.is_late and last.name == name else seconds)
        result: T = chore.outcome.result()
        return result

"""Keeps the cache of a long thread's messages up to date, so that a reader in another process has little to replay.

Replaying a step costs about a fifteenth of what an idle graph takes to run it. So the saver spends on this only a small
share of the time that its graphs have run: a graph that waits for a model pays for all its steps, and no graph pays
much.
"""

from contextlib import suppress
from time import monotonic

from eventstore.projections.entries.thread_messages import LedgerFold
from eventstore.projections.entries.upkeep import is_sampled
from eventstore.projections.fold.project import fold
from eventstore.projections.threads.payloads import Payloads
from eventstore.tools.adapters.langgraph.threads import LogThread

_SHARE_OF_RUN_TIME = 0.015
_MIN_SECONDS, _MAX_SECONDS = 0.025, 0.15  # of one catch-up
_EVENTS_PER_SECOND = 10_000
_MIN_STEP = 150  # A shorter thread is replayed in no time.
_STEPS_BETWEEN_CATCH_UPS = 64


class LedgerUpkeep:
    """The time that the savers of one open store have left for catching up. A race only miscounts it a little."""

    def __init__(self) -> None:
        self._seconds_left = 0.0

    def earn(self, run_seconds: float) -> None:
        self._seconds_left = min(_MAX_SECONDS, self._seconds_left + _SHARE_OF_RUN_TIME * run_seconds)

    def catch_up(self, thread: LogThread, step: object) -> None:
        """Advance a thread's cache at about every 64th step of its root graph, as far as there is time left.

        Multiples of the golden ratio pick those steps evenly, also if only every second or tenth one is saved.
        """
        is_due = type(step) is int and step >= _MIN_STEP and is_sampled(step, _STEPS_BETWEEN_CATCH_UPS)
        if not is_due or (seconds := self._seconds_left) < _MIN_SECONDS:
            return
        self._seconds_left, began = 0, monotonic()
        log, namespace, max_events = thread.log, thread.namespace, int(seconds * _EVENTS_PER_SECOND)
        with suppress(Exception):  # The checkpoint is durable, and no value that a reader trips over may stop a graph.
            fold(log, LedgerFold(Payloads(log, namespace)), namespace, log.seq(), below=False, max_events=max_events)
        self._seconds_left += seconds - (monotonic() - began)


def upkeep_of(thread: LogThread) -> LedgerUpkeep:
    upkeep: LedgerUpkeep = thread.log.derived.setdefault(LedgerUpkeep, LedgerUpkeep())
    return upkeep

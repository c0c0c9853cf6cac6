"""A command that reads, writes and answers, as one batch."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from eventstore.log import Log
from eventstore.projections.memory.committing import decide
from eventstore.projections.memory.reading import Reading
from eventstore.projections.memory.writes import Write, Writer

T = TypeVar("T")


def carry_out(log: Log, writer: Writer, plan: Callable[[Reading], tuple[Sequence[Write], T]]) -> T:
    """Append a plan's writes and return its answer. If another writer comes between, both are made anew."""
    answers: list[T] = []

    def writes_of(reading: Reading) -> Sequence[Write]:
        writes, answer = plan(reading)
        answers[:] = [answer]
        return writes

    decide(log, writer, writes_of, idempotency_key=None, is_repeat=lambda _: False)
    return answers[0]

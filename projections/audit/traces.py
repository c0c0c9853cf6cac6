"""Traces: the steps by which an agent answered one query.

Each step is an event under the key `trace/NAME`. It records its stage's rank in the list of stages in use when it was
written, so that the order can be checked without that list.
"""

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any

import msgspec

from eventstore.errors import InvalidInputError, NotFoundError
from eventstore.format.events import Causes, Event
from eventstore.format.validate import check_name
from eventstore.log.txn import KeyVersions
from eventstore.projections.entries.attributes import check_choice
from eventstore.projections.entries.models import to_plain
from eventstore.projections.entries.reader import EntryReader
from eventstore.projections.entries.schema import TRACE, VERSION, newer_format_error
from eventstore.projections.entries.writer import EntryWriter, PendingWrite
from eventstore.projections.memory.memory import writer_of
from eventstore.projections.memory.transaction import commit
from eventstore.projections.memory.view import MemoryView, check_view, reader_of

STAGES = ("goal_parse", "decompose", "schedule", "execute", "monitor", "adapt", "synthesize", "deliver")
LOW_CONFIDENCE = 0.3
TRACE_PREFIX = "trace/"


class Step(msgspec.Struct, frozen=True):
    """One step of a trace. `origin` holds the other fields of an imported step."""

    trace: str
    seq: int
    time: datetime
    stage: str
    rank: int
    content: Any
    confidence: float | None
    causes: tuple[int, ...]
    actor: str | None
    run: str | None
    reason: str | None
    origin: dict[str, Any] | None


class TraceCheck(msgspec.Struct, frozen=True):
    """The result of checking a trace. A step is `out_of_order` if a step of a later stage came before it."""

    trace: str
    steps: int
    out_of_order: list[Step]
    low_confidence: list[Step]

    @property
    def ok(self) -> bool:
        return not self.out_of_order and not self.low_confidence


class Traces:
    """Records and checks the traces of a memory.

    `stages` lists the allowed stages, in their expected order. A trace may skip any of them.
    """

    def __init__(self, memory: MemoryView, stages: Sequence[str] = STAGES) -> None:
        names = {check_name(name, "stage") for name in stages} if isinstance(stages, list | tuple) else set()
        if not names or len(names) != len(stages):
            raise InvalidInputError(f"stages must be a list of different names, not {stages!r:.60}.")
        self._memory, self._stages = check_view(memory), tuple(stages)

    def record(
        self,
        trace: str,
        stage: str,
        content: Any,
        *,
        confidence: float | None = None,
        reason: str | None = None,
        causes: Causes = (),
        idempotency_key: str | None = None,
    ) -> Step:
        """Append a step, even if it is out of order. `confidence` is from 0 to 1."""
        log, writer = writer_of(self._memory, reason, causes)
        rank = self._stages.index(check_choice(stage, self._stages, "stage"))
        fields = {} if confidence is None else {"confidence": _check_fraction(confidence, "confidence")}
        write = step_write(writer, trace, stage, rank, to_plain(content), fields)
        return step_of(commit(log, writer, [write], idempotency_key)[0])

    def names(self) -> list[str]:
        """Return the traces' names, in the order in which they began."""
        return trace_names(reader_of(self._memory))

    def steps(self, trace: str) -> list[Step]:
        """Return a trace's steps, oldest first."""
        return steps_of(reader_of(self._memory), trace)

    def check(self, trace: str, *, low_confidence: float = LOW_CONFIDENCE) -> TraceCheck:
        """Find the steps that are out of order, and those whose confidence is below `low_confidence`."""
        threshold, steps = _check_fraction(low_confidence, "low_confidence"), self.steps(trace)
        if not steps:
            raise NotFoundError(f"No trace {trace!r} in namespace {self._memory.namespace!r}.")
        low = [step for step in steps if step.confidence is not None and step.confidence < threshold]
        return TraceCheck(trace, len(steps), list(out_of_order(steps)), low)


def step_write(
    writer: EntryWriter, trace: str, stage: str, rank: int, content: Any, fields: dict[str, Any]
) -> PendingWrite:
    """Return the write that appends a step."""
    return writer.event(TRACE, _key(trace), {"stage": stage, "rank": rank, "content": content} | fields)


def step_of(event: Event) -> Step:
    if event.version != VERSION:
        raise newer_format_error(event)
    data, name = event.data, str(event.key).removeprefix(TRACE_PREFIX)
    details = data["stage"], data["rank"], data["content"], data.get("confidence")
    return Step(
        name, event.seq, event.time, *details, event.causes, event.actor, event.run, event.reason, data.get("origin")
    )


def steps_of(reader: EntryReader, trace: str) -> list[Step]:
    events = reader.log.events_of(reader.namespace, _key(trace), 0, reader.point.seq)
    return [step_of(event) for event in events if event.type == TRACE]


def trace_names(reader: EntryReader) -> list[str]:
    def first_step(key: KeyVersions) -> Event | None:
        return next((event for event in map(key.event, key.undated(0, reader.point.seq)) if event.type == TRACE), None)

    steps = filter(None, reader.log.map_keys(first_step, reader.namespace, TRACE_PREFIX))
    began = {event.seq: step_of(event).trace for event in steps}
    return [name for _, name in sorted(began.items())]


def out_of_order(steps: Sequence[Step]) -> Iterator[Step]:
    furthest = 0
    for step in steps:
        if step.rank < furthest:
            yield step
        furthest = max(furthest, step.rank)


def _key(trace: str) -> str:
    return check_name(TRACE_PREFIX + check_name(trace, "trace's name"), "trace's key")


def _check_fraction(value: object, what: str) -> float:
    if not isinstance(value, int | float) or isinstance(value, bool) or not 0 <= value <= 1:
        raise InvalidInputError(f"{what} must be a number from 0 to 1, not {value!r:.40}.")
    return float(value)

"""Traces: the steps by which an agent answered one query.

Each step is an event under the key `trace/NAME`. It records its stage's rank among the stages of its time, so that
the order can be checked without knowing them.
"""

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any

import msgspec

from eventstore import indexes, lookups, streams
from eventstore.backends.base import Reader
from eventstore.errors import InvalidInputError, NotFoundError
from eventstore.events import Causes, Event
from eventstore.names import check_name
from eventstore.projections.memory.committing import commit
from eventstore.projections.memory.entries import TRACE, VERSION, too_new
from eventstore.projections.memory.memory import writer_of
from eventstore.projections.memory.models import to_plain
from eventstore.projections.memory.reading import Reading
from eventstore.projections.memory.traits import check_choice
from eventstore.projections.memory.view import MemoryView, check_view, reading_of
from eventstore.projections.memory.writes import Write, Writer

STAGES = ("goal_parse", "decompose", "schedule", "execute", "monitor", "adapt", "synthesize", "deliver")
LOW_CONFIDENCE = 0.3
TRACE_PREFIX = "trace/"


class Step(msgspec.Struct, frozen=True):
    """`origin` is what an imported step had beside its content."""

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
    """A step is `out_of_order` if one of a later stage came before it."""

    trace: str
    steps: int
    out_of_order: list[Step]
    low_confidence: list[Step]

    @property
    def ok(self) -> bool:
        return not self.out_of_order and not self.low_confidence


class Traces:
    """`stages` are the names that a step may have, in the order in which they should come. Any may be skipped."""

    def __init__(self, memory: MemoryView, stages: Sequence[str] = STAGES) -> None:
        if not isinstance(stages, list | tuple) or not 0 < len({check_name(name, "stage") for name in stages}) == len(
            stages
        ):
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
        """Append a step, as it happened: one that is out of order is recorded too. `confidence` is from 0 to 1."""
        log, writer = writer_of(self._memory, reason, causes)
        rank = self._stages.index(check_choice(stage, self._stages, "stage"))
        fields = {} if confidence is None else {"confidence": _check_share(confidence, "confidence")}
        write = step_write(writer, trace, stage, rank, to_plain(content), fields)
        return step_of(commit(log, writer, [write], idempotency_key)[0])

    def names(self) -> list[str]:
        """Return the traces' names, in the order in which they began."""
        return trace_names(reading_of(self._memory))

    def steps(self, trace: str) -> list[Step]:
        return steps_of(reading_of(self._memory), trace)

    def check(self, trace: str, *, low_confidence: float = LOW_CONFIDENCE) -> TraceCheck:
        """Find the steps that are out of order, and those whose confidence is below `low_confidence`."""
        least, steps = _check_share(low_confidence, "low_confidence"), self.steps(trace)
        if not steps:
            raise NotFoundError(f"No trace {trace!r} in namespace {self._memory.namespace!r}.")
        doubtful = [step for step in steps if step.confidence is not None and step.confidence < least]
        return TraceCheck(trace, len(steps), list(out_of_order(steps)), doubtful)


def step_write(writer: Writer, trace: str, stage: str, rank: int, content: Any, fields: dict[str, Any]) -> Write:
    return writer.event(TRACE, _key(trace), {"stage": stage, "rank": rank, "content": content} | fields)


def step_of(event: Event) -> Step:
    if event.version != VERSION:
        raise too_new(event)
    data, name = event.data, str(event.key).removeprefix(TRACE_PREFIX)
    told = data["stage"], data["rank"], data["content"], data.get("confidence")
    return Step(
        name, event.seq, event.time, *told, event.causes, event.actor, event.run, event.reason, data.get("origin")
    )


def steps_of(reading: Reading, trace: str) -> list[Step]:
    events = streams.of_key(reading.log, reading.namespace, _key(trace), 0, reading.point.seq)
    return [step_of(event) for event in events if event.type == TRACE]


def trace_names(reading: Reading) -> list[str]:
    low, began = indexes.slots_in(reading.namespace, TRACE_PREFIX), {}

    def first_step(reader: Reader, previous: bytes | None) -> bytes | None:
        slot, after = indexes.next_slot(reader, low, low + b"\xff", previous, False), 0
        while (
            slot
            and (seqs := indexes.list_after(reader, slot + indexes.UNDATED, after))
            and seqs[0] <= reading.point.seq
        ):
            if (event := lookups.event_in_slot(reader, slot, after := seqs[0])).type == TRACE:
                began[after] = step_of(event).trace
                break
        return slot

    slot = reading.log.read(first_step, None)
    while slot:
        slot = reading.log.read(first_step, slot)
    return [name for _, name in sorted(began.items())]


def out_of_order(steps: Sequence[Step]) -> Iterator[Step]:
    furthest = 0
    for step in steps:
        if step.rank < furthest:
            yield step
        furthest = max(furthest, step.rank)


def _key(trace: str) -> str:
    return check_name(TRACE_PREFIX + check_name(trace, "trace's name"), "trace's key")


def _check_share(share: object, what: str) -> float:
    if not isinstance(share, int | float) or isinstance(share, bool) or not 0 <= share <= 1:
        raise InvalidInputError(f"{what} must be a number from 0 to 1, not {share!r:.40}.")
    return float(share)

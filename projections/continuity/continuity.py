"""`Continuity`: snapshots, comparisons and handovers of one memory."""

from datetime import datetime
from itertools import islice
from typing import Any

from eventstore.events import Causes, Event
from eventstore.points import At
from eventstore.projections.continuity import comparisons, handovers
from eventstore.projections.continuity.comparisons import Comparison
from eventstore.projections.continuity.handovers import Due, Handover, Resumption
from eventstore.projections.continuity.snapshots import (
    FIGURES,
    Snapshot,
    check_figures,
    digest_of,
    snapshot_data,
    snapshot_of,
)
from eventstore.projections.memory import marks
from eventstore.projections.memory.committing import decide
from eventstore.projections.memory.context import DEFAULT_BUDGET_TOKENS
from eventstore.projections.memory.holdings import retention_of
from eventstore.projections.memory.maintenance import Planner, Summariser
from eventstore.projections.memory.memory import writer_of
from eventstore.projections.memory.models import to_plain
from eventstore.projections.memory.reading import Reading
from eventstore.projections.memory.texts import TokenCounter
from eventstore.projections.memory.view import MemoryView, check_limit, check_view, reading_of
from eventstore.projections.memory.writes import Write
from eventstore.values import canonical

DEFAULT_DRIFT_SNAPSHOTS = 100


class Continuity:
    """Over a view from `at()`, it has the same reports, and can neither take a snapshot nor hand over.

    The figures are phi_cc, trace_g, prior_drift, valence, arousal, energy and soul_version.
    """

    def __init__(self, memory: MemoryView) -> None:
        self._memory = check_view(memory)

    def snapshot(
        self,
        *,
        reason: str | None = None,
        causes: Causes = (),
        idempotency_key: str | None = None,
        **figures: float | None,
    ) -> Snapshot:
        """Record this point, the memory's digest, and those of the figures that are given."""
        log, writer = writer_of(self._memory, reason, causes)
        given = check_figures(figures)

        def plan(reading: Reading) -> list[Write]:
            return [writer.mark(marks.SNAPSHOT, snapshot_data(reading, given))]

        return snapshot_of(decide(log, writer, plan, idempotency_key, lambda events: _has(events[0], given))[0])

    def snapshots(self, last: int | None = None) -> list[Snapshot]:
        """Return all snapshots, or the last ones, in the order in which they were appended."""
        newest_first = reading_of(self._memory).marks(marks.SNAPSHOT, reverse=True)
        return [snapshot_of(event) for event in islice(newest_first, check_limit(last, "last"))][::-1]

    def digest(self) -> bytes:
        """Return what a snapshot would record here."""
        return digest_of(reading_of(self._memory))

    def compare(self, start: At, end: At | None = None) -> Comparison:
        """Count how much of long-term memory was kept, changed, added and dropped between two points."""
        points = (at.point or at if isinstance(at, Snapshot) else at for at in (start, end))
        return comparisons.compare(*(reading_of(self._memory.at(point)) for point in points))

    def steps(self, last: int | None = None) -> list[Comparison]:
        """Compare each snapshot with the next, among all or the last ones. Imported ones have no memory to compare."""
        points = [snapshot.point for snapshot in self.snapshots(last) if snapshot.point]
        return comparisons.compare_in_turn(reading_of(self._memory), points)

    def trajectories(self, last: int | None = None) -> dict[str, list[tuple[datetime, float]]]:
        """Return the times and values of each figure that was ever given."""
        given = [(snapshot.time, snapshot.figures) for snapshot in self.snapshots(last)]
        found = {name: [(time, figures[name]) for time, figures in given if name in figures] for name in FIGURES}
        return {name: trajectory for name, trajectory in found.items() if trajectory}

    def largest_drift(self, last: int | None = DEFAULT_DRIFT_SNAPSHOTS) -> float | None:
        """Return the largest prior_drift among the last snapshots, or None if none of them has one."""
        return max((drift for _, drift in self.trajectories(last).get("prior_drift", ())), default=None)

    def handover(
        self,
        notes: Any,
        summariser: Summariser | None = None,
        *,
        reason: str | None = None,
        causes: Causes = (),
        idempotency_key: str | None = None,
        **figures: float | None,
    ) -> Handover:
        """End a working period in one batch: notes for the successor, maintenance and a snapshot."""
        log, writer = writer_of(self._memory, reason, causes)
        plain, given, maintain = to_plain(notes), check_figures(figures), Planner(writer, summariser)

        def plan(reading: Reading) -> list[Write]:
            return handovers.plan_handover(reading, writer, plain, maintain, given)

        def is_repeat(events: list[Event]) -> bool:
            is_handover = events[-1].type == marks.HANDOVER and _has(events[-2], given)
            return is_handover and canonical(events[0].data["value"]) == canonical(plain)

        events = decide(log, writer, plan, idempotency_key, is_repeat)
        return handovers.handover_of(reading_of(self._memory), events)

    def handover_due(self) -> Due | None:
        """Say why the period since the last handover should end, or return None. One without a write never should."""
        reading = reading_of(self._memory)
        return handovers.due(retention_of(reading), reading.point.time_us)

    def resume(
        self,
        budget_tokens: int = DEFAULT_BUDGET_TOKENS,
        *,
        conversation: str | None = None,
        count_tokens: TokenCounter | None = None,
    ) -> Resumption:
        """Return what a successor needs: the last notes, the open task and guesses, and a context. It only reads."""
        return handovers.resumption(reading_of(self._memory), budget_tokens, conversation, count_tokens)


def _has(event: Event, figures: dict[str, Any]) -> bool:
    return event.type == marks.SNAPSHOT and snapshot_of(event).figures == figures

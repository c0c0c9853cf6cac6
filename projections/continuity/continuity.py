"""`Continuity`: snapshots, comparisons and handovers of one memory."""

from datetime import datetime
from itertools import islice
from typing import Any

from eventstore.format.events import Causes, Event
from eventstore.format.validate import canonical_bytes
from eventstore.log.points import At
from eventstore.projections.context.build import DEFAULT_BUDGET_TOKENS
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
from eventstore.projections.entries import system_events
from eventstore.projections.entries.models import to_plain
from eventstore.projections.entries.reader import EntryReader
from eventstore.projections.entries.tokens import TokenCounter
from eventstore.projections.entries.writer import PendingWrite
from eventstore.projections.memory.memory import writer_of
from eventstore.projections.memory.transaction import transact
from eventstore.projections.memory.view import MemoryView, check_limit, check_view, reader_of
from eventstore.projections.windows.maintenance import MaintenancePlanner, Summariser
from eventstore.projections.windows.state import window_state_of

DEFAULT_DRIFT_SNAPSHOTS = 100


class Continuity:
    """Takes snapshots of a memory, compares them, and hands work over to a successor.

    On a view from `at()`, the reports work, but `snapshot` and `handover` do not. A snapshot's figures are optional
    numbers from the caller: phi_cc, trace_g, prior_drift, valence, arousal, energy and soul_version.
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
        """Record the current point, the memory's digest, and any figures given."""
        log, writer = writer_of(self._memory, reason, causes)
        given = check_figures(figures)

        def plan(reader: EntryReader) -> list[PendingWrite]:
            return [writer.system_event(system_events.SNAPSHOT, snapshot_data(reader, given))]

        return snapshot_of(
            transact(log, writer, plan, idempotency_key, lambda events: _is_snapshot_with(events[0], given))[0]
        )

    def snapshots(self, last: int | None = None) -> list[Snapshot]:
        """Return all snapshots, or the `last` ones, oldest first."""
        newest_first = reader_of(self._memory).system_events(system_events.SNAPSHOT, reverse=True)
        return [snapshot_of(event) for event in islice(newest_first, check_limit(last, "last"))][::-1]

    def digest(self) -> bytes:
        """Return the digest that a snapshot would record at this point."""
        return digest_of(reader_of(self._memory))

    def compare(self, start: At, end: At | None = None) -> Comparison:
        """Count how much of long-term memory was kept, changed, added and dropped between two points."""
        points = (at.point or at if isinstance(at, Snapshot) else at for at in (start, end))
        return comparisons.compare(*(reader_of(self._memory.at(point)) for point in points))

    def steps(self, last: int | None = None) -> list[Comparison]:
        """Compare each snapshot with the next, among all or the `last` ones. Imported snapshots are skipped."""
        points = [snapshot.point for snapshot in self.snapshots(last) if snapshot.point]
        return comparisons.compare_consecutive(reader_of(self._memory), points)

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
        plain, given, maintain = to_plain(notes), check_figures(figures), MaintenancePlanner(writer, summariser)

        def plan(reader: EntryReader) -> list[PendingWrite]:
            return handovers.plan_handover(reader, writer, plain, maintain, given)

        def is_repeat(events: list[Event]) -> bool:
            is_handover = events[-1].type == system_events.HANDOVER and _is_snapshot_with(events[-2], given)
            return is_handover and canonical_bytes(events[0].data["value"]) == canonical_bytes(plain)

        events = transact(log, writer, plan, idempotency_key, is_repeat)
        return handovers.handover_of(reader_of(self._memory), events)

    def handover_due(self) -> Due | None:
        """Return why a handover is due, "gap" or "messages", or None. It is never due before the next write."""
        reader = reader_of(self._memory)
        return handovers.due(window_state_of(reader), reader.point.time_us)

    def resume(
        self,
        budget_tokens: int = DEFAULT_BUDGET_TOKENS,
        *,
        conversation: str | None = None,
        count_tokens: TokenCounter | None = None,
    ) -> Resumption:
        """Return what a successor needs: the last notes, the open task and guesses, and a context. It only reads."""
        return handovers.resumption(reader_of(self._memory), budget_tokens, conversation, count_tokens)


def _is_snapshot_with(event: Event, figures: dict[str, Any]) -> bool:
    return event.type == system_events.SNAPSHOT and snapshot_of(event).figures == figures

"""How memory carried on from snapshot to snapshot, and the figures that the agent gave, as plots."""

from datetime import datetime
from itertools import pairwise
from typing import Any

import msgspec

from eventstore import Comparison, Continuity, Point, Snapshot
from eventstore.tools.viewer.chores import Unfinished
from eventstore.tools.viewer.opening import Progress
from eventstore.tools.viewer.visit import Visit

_SNAPSHOTS = 40
_PATIENCE_SECONDS = 0.08


class Dot(msgspec.Struct):
    """`x` and `y` run from 0 to 1, from the left and from the top."""

    x: float
    y: float
    time: datetime
    value: float


class Plot(msgspec.Struct):
    name: str
    least: float
    most: float
    dots: list[Dot]


def plots(visit: Visit) -> dict[str, Any]:
    continuity = Continuity(visit.view)
    found = continuity.snapshots(_SNAPSHOTS + 1)
    snapshots = found[-_SNAPSHOTS:]
    steps, is_whole = _steps(visit, snapshots)
    sizes = [step.total.kept + step.total.changed + step.total.added + step.total.dropped for step in steps]
    return {
        "snapshots": snapshots,
        "steps": steps,
        "unfinished": not is_whole,
        "most": max([1, *sizes]),
        "plots": [_plot(figure, snapshots) for figure in continuity.trajectories(_SNAPSHOTS)],
        "has_older": len(found) > _SNAPSHOTS,
    }


def _steps(visit: Visit, snapshots: list[Snapshot]) -> tuple[list[Comparison], bool]:
    """Each step may replay a few thousand events. So they are kept, and the page does not wait for many."""
    known = visit.outline.memo(("steps", visit.namespace), dict[tuple[Point, Point], Comparison])
    taken = [(number, snapshot.point) for number, snapshot in enumerate(snapshots) if snapshot.point]
    pairs = {(start, end): (first, last) for (first, start), (last, end) in pairwise(taken)}

    def compare(_: Progress) -> None:
        first, last = missing[0][0], missing[-1][1]
        steps = Continuity(visit.view.at(snapshots[last].seq)).steps(last - first + 1)
        known.update({(step.start, step.end): step for step in steps})

    if missing := [numbers for pair, numbers in pairs.items() if pair not in known]:
        try:
            visit.site.chores.attempt("steps", (visit.namespace, snapshots[-1].seq), _PATIENCE_SECONDS, compare)
        except Unfinished:
            return [], False
    return [known[pair] for pair in pairs if pair in known], True


def _plot(name: str, snapshots: list[Snapshot]) -> Plot:
    given = [(number, each) for number, each in enumerate(snapshots) if name in each.figures]
    least, most = (extreme(each.figures[name] for _, each in given) for extreme in (min, max))
    dots = []
    for number, snapshot in given:
        value = snapshot.figures[name]
        extent = most / 2 - least / 2  # Halves cannot overflow.
        x = number / (len(snapshots) - 1) if len(snapshots) > 1 else 0.5
        dots.append(Dot(x, (most / 2 - value / 2) / extent if extent else 0.5, snapshot.time, value))
    return Plot(name, least, most, dots)

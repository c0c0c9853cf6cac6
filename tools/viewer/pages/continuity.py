"""How memory carried on from snapshot to snapshot, and the figures that the agent gave, as plots."""

from datetime import datetime
from typing import Any

import msgspec

from eventstore import Continuity, Snapshot
from eventstore.tools.viewer.visit import Visit

_SNAPSHOTS = 40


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
    name = "steps", visit.namespace, snapshots[-1].seq if snapshots else 0
    steps = visit.outline.memo(name, lambda: continuity.steps(_SNAPSHOTS))
    sizes = [step.total.kept + step.total.changed + step.total.added + step.total.dropped for step in steps]
    return {
        "snapshots": snapshots,
        "steps": steps,
        "most": max([1, *sizes]),
        "plots": [_plot(figure, snapshots) for figure in continuity.trajectories(_SNAPSHOTS)],
        "has_older": len(found) > _SNAPSHOTS,
    }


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

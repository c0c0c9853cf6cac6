"""The continuity page: how memory changed from snapshot to snapshot, and plots of the agent's own figures."""

from datetime import datetime
from itertools import pairwise
from typing import Any

import msgspec

from eventstore import Comparison, Continuity, Point, Snapshot
from eventstore.tools.viewer.background import JobPending
from eventstore.tools.viewer.request import PageRequest
from eventstore.util.reporting import Progress

_MAX_SNAPSHOTS = 40
_MAX_WAIT_SECONDS = 0.08


class Dot(msgspec.Struct):
    """A point of a plot. `x` and `y` run from 0 to 1, from the left and from the top."""

    x: float
    y: float
    time: datetime
    value: float


class Plot(msgspec.Struct):
    name: str
    min_value: float
    max_value: float
    dots: list[Dot]


def continuity_page(request: PageRequest) -> dict[str, Any]:
    continuity = Continuity(request.view)
    found = continuity.snapshots(_MAX_SNAPSHOTS + 1)
    snapshots = found[-_MAX_SNAPSHOTS:]
    steps, is_complete = _steps(request, snapshots)
    sizes = [step.total.kept + step.total.changed + step.total.added + step.total.dropped for step in steps]
    return {
        "snapshots": snapshots,
        "steps": steps,
        "pending": not is_complete,
        "max_size": max([1, *sizes]),
        "plots": [_plot(figure, snapshots) for figure in continuity.trajectories(_MAX_SNAPSHOTS)],
        "has_older": len(found) > _MAX_SNAPSHOTS,
    }


def _steps(request: PageRequest, snapshots: list[Snapshot]) -> tuple[list[Comparison], bool]:
    """Return the comparisons of consecutive snapshots, and whether they are ready.

    Each may replay a few thousand events, so they are computed in the background and cached.
    """
    cached_steps = request.store_cache.cached(("steps", request.namespace), dict[tuple[Point, Point], Comparison])
    taken = [(number, snapshot.point) for number, snapshot in enumerate(snapshots) if snapshot.point]
    pairs = {(start, end): (first, last) for (first, start), (last, end) in pairwise(taken)}

    def compare(_: Progress) -> None:
        first, last = missing[0][0], missing[-1][1]
        steps = Continuity(request.view.at(snapshots[last].seq)).steps(last - first + 1)
        cached_steps.update({(step.start, step.end): step for step in steps})

    if missing := [numbers for pair, numbers in pairs.items() if pair not in cached_steps]:
        try:
            request.state.jobs.run("steps", (request.namespace, snapshots[-1].seq), _MAX_WAIT_SECONDS, compare)
        except JobPending:
            return [], False
    return [cached_steps[pair] for pair in pairs if pair in cached_steps], True


def _plot(name: str, snapshots: list[Snapshot]) -> Plot:
    given = [(number, each) for number, each in enumerate(snapshots) if name in each.figures]
    min_value, max_value = (extreme(each.figures[name] for _, each in given) for extreme in (min, max))
    dots = []
    for number, snapshot in given:
        value = snapshot.figures[name]
        extent = max_value / 2 - min_value / 2  # Halves cannot overflow.
        x = number / (len(snapshots) - 1) if len(snapshots) > 1 else 0.5
        dots.append(Dot(x, (max_value / 2 - value / 2) / extent if extent else 0.5, snapshot.time, value))
    return Plot(name, min_value, max_value, dots)

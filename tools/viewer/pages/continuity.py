"""The continuity page: how memory changed from snapshot to snapshot, and plots of the agent's own figures."""

from datetime import datetime
from itertools import dropwhile, islice, pairwise
from typing import Any

import msgspec

from eventstore import Comparison, Continuity, IntegrityError, Memory, Point, Snapshot
from eventstore.tools.viewer.web.background import JobPending
from eventstore.tools.viewer.web.request import PageRequest
from eventstore.util.reporting import Progress

_MAX_SNAPSHOTS = 40
_MAX_WAIT_SECONDS = 0.08
_MAX_DATE_LABELS = 8
_ROWS_BELOW, _MAX_NAMESPACES_PER_PAGE = 50, 1000
_MAX_WHOLE_DIGITS = 15
_MIN_DIGITS, _MAX_DIGITS = 6, 17  # Seventeen significant digits tell any two floats apart.


class Dot(msgspec.Struct):
    """A point of a plot. `x` and `y` run from 0 to 1, from the left and from the top."""

    x: float
    y: float
    time: datetime
    value: float


class Plot(msgspec.Struct):
    """One figure at each snapshot. `low`, `high` and `last` are values as they are displayed."""

    name: str
    low: str
    high: str
    last: str
    dots: list[Dot]


class LatestSnapshots(msgspec.Struct):
    """One page of the namespaces under the chosen one, each with its latest snapshot, or None if that is damaged.

    The next page begins after the namespace `after`, which is None at the end.
    """

    listed: list[tuple[str, Snapshot | None]]
    after: str | None = None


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
        "labels": _step_labels(steps),
        "below": _latest_below(request),
        "format_figure": format_figure,
    }


def format_figure(value: float, digits: int = _MIN_DIGITS) -> str:
    """Return a figure with this many significant digits. Only a tiny or a huge one gets an exponent."""
    whole_digits = len(f"{abs(value):.0f}")
    precision = max(digits, whole_digits) if whole_digits <= _MAX_WHOLE_DIGITS else digits
    return f"{value or 0:{',' if whole_digits > 4 else ''}.{precision}g}"


def _latest_below(request: PageRequest) -> LatestSnapshots:
    names, found = request.tree.descendants(request.namespace), LatestSnapshots([])
    if after := request.params.after:
        names = dropwhile(lambda name: name.split("/") <= after.split("/"), names)
    for name in islice(names, _MAX_NAMESPACES_PER_PAGE):
        try:
            found.listed += [
                (name, each) for each in Continuity(Memory(request.store, name).at(request.point)).snapshots(1)
            ]
        except IntegrityError:
            found.listed.append((name, None))
        found.after = name
        if len(found.listed) == _ROWS_BELOW:
            break
    return found if next(names, None) else LatestSnapshots(found.listed)


def _step_labels(steps: list[Comparison]) -> dict[int, str]:
    """Return labels for some of the steps, by index: their dates or, if two share a date, their seqs."""
    ends = {index: steps[index].end for index in range(0, len(steps), -(-len(steps) // _MAX_DATE_LABELS) or 1)}
    dates = {index: end.time.date().isoformat() for index, end in ends.items()}
    return dates if len(set(dates.values())) == len(dates) else {index: f"#{end.seq}" for index, end in ends.items()}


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
    precisions = range(_MIN_DIGITS, _MAX_DIGITS + 1)
    ends = {min_value, max_value, dots[-1].value}
    digits = next(each for each in precisions if len({format_figure(value, each) for value in ends}) == len(ends))
    low, high, last = (format_figure(value, digits) for value in (min_value, max_value, dots[-1].value))
    return Plot(name, low, high, last, dots)

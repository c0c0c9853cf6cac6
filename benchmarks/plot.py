"""The ratios of a run, drawn."""

from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from benchmarks.results import Row, short

_BETTER, _WORSE, _INK = "#2a78b5", "#d9822b", "#24292f"
_STYLE = {"font.size": 10, "svg.fonttype": "none", "svg.hashsalt": "eventstore", "text.color": _INK}


def draw(rows: list[Row], path: Path) -> None:
    """Times and sizes are turned round, so that further right is always better."""
    with matplotlib.rc_context(_STYLE):
        figure = Figure(figsize=(9, 0.34 * len(rows) + 1), layout="constrained", facecolor="white")
        axes = figure.subplots()
        for place, row in enumerate(rows):
            median, *rounds = (ratio if row.is_rate else 1 / ratio for ratio in (row.ratio, *row.ratios))
            axes.barh(place, median - 1, left=1, height=0.62, color=_BETTER if median >= 1 else _WORSE)
            axes.plot([min(rounds), max(rounds)], [place, place], color=_INK, linewidth=1)
            end, side = (max(rounds), 1) if median >= 1 else (min(rounds), -1)
            axes.annotate(
                short(median),
                (end, place),
                (5 * side, 0),
                textcoords="offset points",
                ha="left" if side > 0 else "right",
                va="center",
            )
        ticks = [0.25, 0.5, 1, 2, 4, 16, 64, 256]
        axes.set(xscale="log", xlim=(0.05, 1500), ylim=(len(rows) - 0.5, -0.5))
        axes.set_xlabel("Times as good as the other. The lines span the rounds.")
        axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
        axes.set_yticks(range(len(rows)), [f"{row.work} · {row.peer}" for row in rows])
        axes.minorticks_off()
        axes.tick_params(axis="y", length=0)
        axes.axvline(1, color=_INK, linewidth=1)
        axes.spines[["top", "right", "left"]].set_visible(False)
        figure.savefig(path, metadata={"Date": None, "Creator": None} if path.suffix == ".svg" else None)

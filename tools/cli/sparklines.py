"""A series of numbers as one short line."""

from collections.abc import Sequence
from statistics import mean

WIDTH = 48

_BARS = "▁▂▃▄▅▆▇█"


def sparkline(values: Sequence[float]) -> str:
    """Where several values share a bar, it shows their mean."""
    bars = min(WIDTH, len(values))
    shares = (values[len(values) * bar // bars : len(values) * (bar + 1) // bars] for bar in range(bars))
    shown = [mean(share) for share in shares]
    least, most = min(shown), max(shown)
    span = most / 2 - least / 2  # The whole may be too large for a float.
    heights = ((value / 2 - least / 2) / span if span else 0.5 * bool(most) for value in shown)
    return "".join(_BARS[int(height * (len(_BARS) - 1) + 0.5)] for height in heights)

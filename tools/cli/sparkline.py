"""Drawing a series of numbers as one line of bars."""

from collections.abc import Sequence

_MAX_BARS = 48
_BARS = "▁▂▃▄▅▆▇█"


def sparkline(values: Sequence[float]) -> str:
    """Draw values as a row of bars. If there are too many, each bar shows the mean of several."""
    from statistics import mean  # Slow to import, and most commands draw no sparkline.

    bars = min(_MAX_BARS, len(values))
    buckets = (values[len(values) * bar // bars : len(values) * (bar + 1) // bars] for bar in range(bars))
    shown = [mean(bucket) for bucket in buckets]
    low, high = min(shown), max(shown)
    span = high / 2 - low / 2  # Halved, since the full range may overflow a float.
    heights = ((value / 2 - low / 2) / span if span else 0.5 * bool(high) for value in shown)
    return "".join(_BARS[int(height * (len(_BARS) - 1) + 0.5)] for height in heights)

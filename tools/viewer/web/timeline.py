"""The timeline: a histogram of the log's activity by time or by seq, and navigation along it."""

from bisect import bisect_left
from datetime import datetime, timedelta
from itertools import islice, pairwise
from math import sqrt

import msgspec

from eventstore import Event, EventStore, IntegrityError
from eventstore.tools.viewer.event_reader import event_at, read_with_gaps, without_gaps
from eventstore.tools.viewer.web.request import PageRequest

_BINS = 96
_SLIDER_STEPS = 1000
_SAMPLES_PER_BIN = 10
_MIN_BUSY_BINS, _MIN_DURATION = 20, timedelta(minutes=1)
_LABEL_CHARACTERS, _CHARACTER_WIDTH = 22, 0.0075  # the latter as a fraction of the timeline's width
_MAX_EVENTS_PER_STEP = 5000
_PAGES_WITH_DESCENDANTS = ("entries", "diff", "search", "events", "conversations", "continuity")
_MAX_DESCENDANTS, _MAX_WITH_SNAPSHOTS = 200, 20  # how many are searched for snapshots, and how many are marked


class Axis(msgspec.Struct, frozen=True):
    """The histogram's bins. `ends` has 0 and then each bin's last seq. Only a time axis has `start` and `end`."""

    ends: tuple[int, ...]
    start: datetime | None = None
    end: datetime | None = None

    def position_of(self, seq: int, time: datetime | None) -> float:
        if self.start and self.end and time:
            return min(1.0, max(0.0, (time - self.start) / (self.end - self.start)))
        return min(1.0, seq / self.ends[-1])

    def at(self, position: float) -> str | None:
        """Return the `at` parameter for a position from 0 to 1, or None for now."""
        if position == 1:
            return None
        if self.start and self.end and position:
            moment = self.start + (self.end - self.start) * position
            is_long = self.end - self.start > timedelta(seconds=_SLIDER_STEPS)
            return moment.isoformat(timespec="seconds" if is_long else "microseconds").replace("+00:00", "Z")
        return str(round(position * self.ends[-1]))


class Bar(msgspec.Struct):
    """One bin's bar. `height` is for all events and `own` for the chosen namespace, both from 0 to 1."""

    height: float
    own: float
    is_later: bool


class Marker(msgspec.Struct):
    """A tag or a snapshot on the timeline."""

    position: float
    at: str
    title: str
    label: str = ""


class ActivityTimeline(msgspec.Struct):
    axis: Axis
    slider_steps: int
    position: float
    bars: list[Bar]
    tags: list[Marker]
    snapshots: list[Marker]
    has_time_axis: bool
    first_time: datetime | None


def build_timeline(request: PageRequest, seq: int, time: datetime | None) -> ActivityTimeline:
    axis, namespace = choose_axis(request), request.namespace
    *settled, last = bins = list(pairwise(axis.ends))
    own = request.store_cache.cached(
        ("activity", namespace, axis.ends[:-1]), lambda: [_count(request.store, namespace, *each) for each in settled]
    )
    own = [*own, _count(request.store, namespace, *last)]
    snapshots = _snapshot_markers(request, axis)
    max_count = max(until - after for after, until in bins)
    bars = [
        Bar(sqrt((until - after) / max_count), sqrt(count / max_count), after >= seq)
        for (after, until), count in zip(bins, own, strict=True)
    ]
    slider_steps = _SLIDER_STEPS if axis.start else min(request.head, _SLIDER_STEPS)
    position = 1.0 if request.params.at is None else axis.position_of(seq, time)
    tags, has_time_axis = _tag_markers(request, axis), _time_axis(request) is not None
    first_time = first.time if isinstance(first := event_at(request.store, 1), Event) else None
    return ActivityTimeline(axis, slider_steps, position, bars, tags, snapshots, has_time_axis, first_time)


def choose_axis(request: PageRequest) -> Axis:
    """Return the requested axis. The default is time, unless that would crowd the events into a few bins."""
    chosen, time_axis = request.params.axis, _time_axis(request)
    if time_axis and time_axis.start and time_axis.end and chosen != "events":
        is_spread = len(set(time_axis.ends)) > _MIN_BUSY_BINS and time_axis.end - time_axis.start >= _MIN_DURATION
        if is_spread or chosen == "time":
            return time_axis
    bins = min(_BINS, request.head)
    return Axis((*(_round_down(request.head) * number // bins for number in range(bins)), request.head))


def resolve_move(request: PageRequest) -> str | None:
    """Return the `at` parameter that a `position` or a `step` leads to, or None for now."""
    params = request.params
    if not request.head:
        return None
    if params.position is not None:
        return choose_axis(request).at(params.position)
    step, seq = params.step or 0, request.seq
    namespace = None if params.everywhere or request.page in ("health", "event", "incident") else params.namespace
    key = params.key if namespace and request.page == "entry" else None
    span = (seq, request.head) if step > 0 else (0, seq)
    events = without_gaps(read_with_gaps(request.store, *span, namespace, key, reverse=step <= 0))
    shows_below = request.page in _PAGES_WITH_DESCENDANTS and params.below
    is_exact = namespace in request.tree and not shows_below
    stops = (
        event.seq
        for scanned, event in enumerate(events, 1)
        if not is_exact or event.namespace == namespace or scanned % _MAX_EVENTS_PER_STEP == 0
    )
    # Going back, the first event is the one that is already displayed.
    stop = next(islice(stops, step - 1 if step > 0 else -step, None), None if step > 0 else 0)
    return None if stop is None else str(stop)


def _round_down(length: int) -> int:
    """Round down by less than 1/128, so that cached bins remain valid while a busy log grows a little."""
    spare_bits = max(0, length.bit_length() - 8)
    return length >> spare_bits << spare_bits


def _time_axis(request: PageRequest) -> Axis | None:
    """Return the time axis, or None if the log covers too little time or is too damaged to have one."""
    store = request.store
    try:
        first, last = store.point(1), store.point(request.head)
        length = timedelta(microseconds=_round_down(last.time_us - first.time_us))
        if length < timedelta(microseconds=_BINS):
            return None
        times = (first.time + length * number / _BINS for number in range(1, _BINS))
        ends = request.store_cache.cached(("time", length), lambda: [store.point(time).seq for time in times])
    except IntegrityError:
        return None
    return Axis((0, *ends, request.head), first.time, last.time)


def _snapshot_markers(request: PageRequest, axis: Axis) -> list[Marker]:
    """Return a marker for the last snapshot of each bin, in the namespace or under it."""
    store, cache = request.store, request.store_cache

    def with_snapshots() -> tuple[str, ...]:
        names = (request.namespace, *islice(request.tree.descendants(request.namespace), _MAX_DESCENDANTS))
        return tuple(
            islice((name for name in names if _last_snapshot(store, name, 0, request.head)), _MAX_WITH_SNAPSHOTS)
        )

    def last_in(after: int, until: int) -> Event | None:
        found = filter(None, (_last_snapshot(store, name, after, until) for name in names))
        return max(found, key=lambda event: event.seq, default=None)

    names = cache.cached(("with_snapshots", request.namespace, request.head), with_snapshots)
    *settled, last = pairwise(axis.ends)
    events = cache.cached(("snapshots", names, axis.ends[:-1]), lambda: [last_in(*each) for each in settled])
    return [
        Marker(axis.position_of(e.seq, e.time), str(e.seq), f"Snapshot of {e.namespace} at seq {e.seq:,}")
        for e in filter(None, (*events, last_in(*last)))
    ]


def _last_snapshot(store: EventStore, namespace: str, after: int, until: int) -> Event | None:
    events = without_gaps(read_with_gaps(store, after, until, namespace, "eventstore.snapshot", reverse=True))
    return next((event for event in events if event.type == "memory.snapshot"), None)


def _count(store: EventStore, namespace: str, after: int, until: int) -> float:
    """Count a namespace's events in a range: exactly if they are few, and otherwise from a sample."""
    exact = sum(1 for _ in islice(read_with_gaps(store, after, until, namespace), _SAMPLES_PER_BIN + 1))
    if exact <= _SAMPLES_PER_BIN:
        return exact
    size = until - after
    sample = (event_at(store, after + 1 + size * number // _SAMPLES_PER_BIN) for number in range(_SAMPLES_PER_BIN))
    hits = sum(f"{event.namespace}/".startswith(f"{namespace}/") for event in without_gaps(sample))
    return max(exact, size * hits / _SAMPLES_PER_BIN)


def _tag_markers(request: PageRequest, axis: Axis) -> list[Marker]:
    """Return a marker for the last tag of each bin, with a label where there is room."""
    by_bin = {bisect_left(axis.ends, point.seq): (name, point) for name, point in request.tags.items()}
    markers, free_from = [], 0.0
    for _, (name, point) in sorted(by_bin.items()):
        position = axis.position_of(point.seq, point.time)
        label = name if len(name) <= _LABEL_CHARACTERS else name[: _LABEL_CHARACTERS - 1] + "…"
        width = (len(label) + 3) * _CHARACTER_WIDTH
        left = position if position <= 0.85 else position - width  # Near the end, the label goes on the left.
        markers.append(Marker(position, name, f"Tag {name}, at seq {point.seq:,}", label if left >= free_from else ""))
        free_from = max(free_from, left + width if left >= free_from else position)
    return markers

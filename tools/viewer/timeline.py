"""The timeline: the log's activity along an axis of time or of events, and moves along it."""

from bisect import bisect_left
from datetime import datetime, timedelta
from itertools import islice, pairwise
from math import sqrt

import msgspec

from eventstore import Event, EventStore, IntegrityError
from eventstore.tools.viewer.reading import event_at, readable, sound
from eventstore.tools.viewer.visit import Visit

_BINS = 96
_NOTCHES = 1000
_SAMPLES_A_BIN = 10
_LEAST_BUSY_BINS, _LEAST_DURATION = 20, timedelta(minutes=1)
_LABEL_CHARACTERS, _CHARACTER_WIDTH = 22, 0.0075  # the latter as a part of the timeline's width
_MOST_EVENTS_A_STEP = 5000


class Axis(msgspec.Struct, frozen=True):
    """`ends` has 0, and then the last seq of each bin. An axis of time runs from `start` to `end`."""

    ends: tuple[int, ...]
    start: datetime | None = None
    end: datetime | None = None

    def position_of(self, seq: int, time: datetime | None) -> float:
        if self.start and self.end and time:
            return min(1.0, max(0.0, (time - self.start) / (self.end - self.start)))
        return min(1.0, seq / self.ends[-1])

    def at(self, position: float) -> str | None:
        if position == 1:
            return None
        if self.start and self.end and position:
            moment = self.start + (self.end - self.start) * position
            is_long = self.end - self.start > timedelta(seconds=_NOTCHES)
            return moment.isoformat(timespec="seconds" if is_long else "microseconds").replace("+00:00", "Z")
        return str(round(position * self.ends[-1]))


class Bar(msgspec.Struct):
    """Heights run up to 1. `own` is the part of the chosen namespace."""

    height: float
    own: float
    is_later: bool


class Marker(msgspec.Struct):
    position: float
    at: str
    title: str
    label: str = ""


class Timeline(msgspec.Struct):
    axis: Axis
    notches: int
    position: float
    bars: list[Bar]
    tags: list[Marker]
    snapshots: list[Marker]
    has_choice: bool


def timeline_of(visit: Visit, seq: int, time: datetime | None) -> Timeline:
    axis, namespace = axis_of(visit), visit.namespace
    *settled, last = bins = list(pairwise(axis.ends))
    found = visit.outline.memo(
        ("activity", namespace, axis.ends[:-1]), lambda: [_survey(visit.store, namespace, *each) for each in settled]
    )
    own, marks = zip(*found, _survey(visit.store, namespace, *last), strict=True)
    snapshots = [
        Marker(axis.position_of(event.seq, event.time), str(event.seq), f"Snapshot at seq {event.seq:,}")
        for event in filter(None, marks)
    ]
    most = max(until - after for after, until in bins)
    bars = [
        Bar(sqrt((until - after) / most), sqrt(count / most), after >= seq)
        for (after, until), count in zip(bins, own, strict=True)
    ]
    notches = _NOTCHES if axis.start else min(visit.head, _NOTCHES)
    position = 1.0 if visit.place.at is None else axis.position_of(seq, time)
    return Timeline(axis, notches, position, bars, _tags(visit, axis), snapshots, _in_time(visit) is not None)


def axis_of(visit: Visit) -> Axis:
    """By default it is time, unless that would crowd the events into a few bins."""
    chosen, in_time = visit.place.axis, _in_time(visit)
    if in_time and in_time.start and in_time.end and chosen != "events":
        is_spread = len(set(in_time.ends)) > _LEAST_BUSY_BINS and in_time.end - in_time.start >= _LEAST_DURATION
        if is_spread or chosen == "time":
            return in_time
    bins = min(_BINS, visit.head)
    return Axis((*(_rounded(visit.head) * number // bins for number in range(bins)), visit.head))


def moved(visit: Visit) -> str | None:
    """Return the `at` that a move leads to, or None for now."""
    place = visit.place
    if not visit.head:
        return None
    if place.position is not None:
        return axis_of(visit).at(place.position)
    step, seq = place.step or 0, visit.seq
    namespace = None if place.everywhere or visit.page in ("health", "event") else place.namespace
    span = (seq, visit.head) if step > 0 else (0, seq)
    events = sound(readable(visit.store, *span, namespace, place.key if namespace else None, reverse=step <= 0))
    is_exact = namespace in visit.tree and visit.page != "events" and not place.below
    stops = (
        event.seq
        for passed, event in enumerate(events, 1)
        if not is_exact or event.namespace == namespace or passed % _MOST_EVENTS_A_STEP == 0
    )
    # Going back, the first is the event whose state is on show.
    stop = next(islice(stops, step - 1 if step > 0 else -step, None), None if step > 0 else 0)
    return None if stop is None else str(stop)


def _rounded(length: int) -> int:
    """Take off less than a part in 128, so that the bins stay as they are while a busy log grows a little."""
    spare_bits = max(0, length.bit_length() - 8)
    return length >> spare_bits << spare_bits


def _in_time(visit: Visit) -> Axis | None:
    store = visit.store
    try:
        first, last = store.point(1), store.point(visit.head)
        length = timedelta(microseconds=_rounded(last.time_us - first.time_us))
        if length < timedelta(microseconds=_BINS):
            return None
        times = (first.time + length * number / _BINS for number in range(1, _BINS))
        ends = visit.outline.memo(("time", length), lambda: [store.point(time).seq for time in times])
    except IntegrityError:
        return None
    return Axis((0, *ends, visit.head), first.time, last.time)


def _survey(store: EventStore, namespace: str, after: int, until: int) -> tuple[float, Event | None]:
    """Return how many events a bin has in the namespace, and the last snapshot there."""
    marks = sound(readable(store, after, until, namespace, "eventstore.snapshot", reverse=True))
    return _count(store, namespace, after, until), next((e for e in marks if e.type == "memory.snapshot"), None)


def _count(store: EventStore, namespace: str, after: int, until: int) -> float:
    """Count a few events exactly, and many by a sample."""
    few = sum(1 for _ in islice(readable(store, after, until, namespace), _SAMPLES_A_BIN + 1))
    if few <= _SAMPLES_A_BIN:
        return few
    size = until - after
    sample = (event_at(store, after + 1 + size * number // _SAMPLES_A_BIN) for number in range(_SAMPLES_A_BIN))
    hits = sum(f"{event.namespace}/".startswith(f"{namespace}/") for event in sound(sample))
    return max(few, size * hits / _SAMPLES_A_BIN)


def _tags(visit: Visit, axis: Axis) -> list[Marker]:
    """Mark the last of each bin, and label those that have room."""
    by_bin = {bisect_left(axis.ends, point.seq): (name, point) for name, point in visit.tags.items()}
    markers, free = [], 0.0
    for _, (name, point) in sorted(by_bin.items()):
        position = axis.position_of(point.seq, point.time)
        label = name if len(name) <= _LABEL_CHARACTERS else name[: _LABEL_CHARACTERS - 1] + "…"
        width = (len(label) + 3) * _CHARACTER_WIDTH
        left = position if position <= 0.85 else position - width  # Near the end, a label stands before its mark.
        markers.append(Marker(position, name, f"Tag {name}, at seq {point.seq:,}", label if left >= free else ""))
        free = max(free, left + width if left >= free else position)
    return markers

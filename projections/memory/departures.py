"""When and why entries left a view. Nothing records that: it is found by replaying."""

from collections.abc import Iterator
from datetime import datetime

import msgspec

from eventstore import lookups, streams
from eventstore.events import Event
from eventstore.points import Point
from eventstore.projections.memory import marks
from eventstore.projections.memory.entries import Entry
from eventstore.projections.memory.reading import Reading
from eventstore.projections.memory.retention import retention_at
from eventstore.projections.memory.traits import WORKING_TASK
from eventstore.times import to_us


class Departure(msgspec.Struct, frozen=True):
    """An entry `left` "short_term" or "long_term", and can still be read; or it left "memory", and so every view.

    `cause` is the seq of the event that did it, or None if its time ran out.
    """

    entry: Entry
    left: str
    why: str
    time: datetime
    cause: int | None


def departures(reading: Reading, key: str | None) -> list[Departure]:
    histories: dict[str, list[Entry]] = {}
    for entry in reading.history(key):
        histories.setdefault(entry.key, []).append(entry)
    if not histories:
        return []
    found = [departure for history in histories.values() for departure in _from_memory(reading, history)]
    found += _from_windows(reading, key, next(iter(histories.values()))[0].seq)
    return sorted(found, key=lambda departure: (departure.time, departure.cause or 0, departure.entry.seq))


def _from_windows(reading: Reading, key: str | None, first_seq: int) -> Iterator[Departure]:
    log, namespace = reading.log, reading.namespace
    state = retention_at(log, namespace, first_seq - 1)
    left: list[tuple[str, str, str]] = []
    state.listener = lambda *leaving: left.append(leaving)
    for event in streams.in_namespace(log, namespace, first_seq - 1, reading.point.seq, below=False):
        state.apply(log, event)
        for gone, window, why in left:
            if key not in (None, gone):
                continue
            before, after = (reading.at(Point(seq, event.time_us)).get(gone) for seq in (event.seq - 1, event.seq))
            if before and (why != "moved" or (after and after.seq == before.seq)):
                yield Departure(before, window, why, event.time, event.seq)
        left.clear()


def _from_memory(reading: Reading, history: list[Entry]) -> Iterator[Departure]:
    """Read the key at each moment at which the answer can change, and explain each change."""
    writes = {entry.seq: entry for entry in history}
    before = None
    for moment, cause in _moments(reading, history):
        after = reading.at(moment).get(history[0].key)
        if before and (after is None or after.seq != before.seq):
            write = writes.get(cause or 0)
            if write:
                why = (write.deleted_as or "deleted") if write.deleted else "replaced"
            elif cause:
                why = "completed"
            elif moment.time in (before.expires_at, before.valid_until):
                why = "expired" if moment.time == before.expires_at else "ended"
            else:  # The time of another version has come.
                why, cause = "replaced", after.seq if after else None
            yield Departure(before, "memory", why, moment.time, cause)
        before = after


def _moments(reading: Reading, history: list[Entry]) -> list[tuple[Point, int | None]]:
    """Return the points in order, each with the seq of its event, or None if only time has passed."""
    log, end = reading.log, reading.point
    events: dict[int, int] = {entry.seq: entry.time_us for entry in history}
    times: set[int] = set()
    for entry in history:
        bounds = () if entry.message is not None else (entry.stated_from, entry.valid_until, entry.expires_at)
        times.update(time_us for bound in bounds if bound and entry.time_us < (time_us := to_us(bound)) <= end.time_us)
        if entry.stratum == WORKING_TASK:
            done: Event | None = log.read(marks.first_after, reading.namespace, marks.COMPLETION, entry.seq, end.seq)
            events.update({done.seq: done.time_us} if done else {})
    moments: list[tuple[Point, int | None]] = [(Point(seq, time_us), seq) for seq, time_us in events.items()]
    moments += [(Point(log.read(lookups.last_seq_by, time_us - 1, end.seq), time_us), None) for time_us in times]
    return sorted(moments, key=lambda moment: (moment[0].time_us, moment[0].seq))

"""Finds when and why entries left a window or the memory. No event records this, so it is found by replay."""

from collections.abc import Iterator
from datetime import datetime

import msgspec

from eventstore.format.events import Event
from eventstore.log.points import Point
from eventstore.log.txn import ReadTxn
from eventstore.projections.entries import system_events
from eventstore.projections.entries.attributes import WORKING_TASK
from eventstore.projections.entries.reader import EntryReader
from eventstore.projections.entries.schema import Entry
from eventstore.projections.windows.state import window_state_at
from eventstore.util.times import to_us


class Departure(msgspec.Struct, frozen=True):
    """An entry's removal from a window or from the memory.

    `left` is "short_term" or "long_term" if the entry can still be read, or "memory" if it left every view. `cause` is
    the seq of the event that removed it, or None if its time ran out.
    """

    entry: Entry
    left: str
    why: str
    time: datetime
    cause: int | None


def departures(reader: EntryReader, key: str | None) -> list[Departure]:
    """Return the departures of one key, or of all keys, in time order."""
    histories: dict[str, list[Entry]] = {}
    for entry in reader.history(key):
        histories.setdefault(entry.key, []).append(entry)
    if not histories:
        return []
    found = [departure for history in histories.values() for departure in _memory_departures(reader, history)]
    found += _window_departures(reader, key, next(iter(histories.values()))[0].seq)
    return sorted(found, key=lambda departure: (departure.time, departure.cause or 0, departure.entry.seq))


def _window_departures(reader: EntryReader, key: str | None, first_seq: int) -> Iterator[Departure]:
    """Replay the windows from `first_seq`, and yield each removal."""
    log, namespace = reader.log, reader.namespace
    state = window_state_at(log, namespace, first_seq - 1)
    removals: list[tuple[str, str, str]] = []
    state.listener = lambda *removal: removals.append(removal)
    for event in log.events_in(namespace, first_seq - 1, reader.point.seq, below=False):
        state.apply(log, event)
        for removed_key, window, why in removals:
            if key not in (None, removed_key):
                continue
            before, after = (
                reader.at(Point(seq, event.time_us)).get(removed_key) for seq in (event.seq - 1, event.seq)
            )
            if before and (why != "moved" or (after and after.seq == before.seq)):
                yield Departure(before, window, why, event.time, event.seq)
        removals.clear()


def _memory_departures(reader: EntryReader, history: list[Entry]) -> Iterator[Departure]:
    """Read a key at each point at which its entry can change, and yield each change with its reason."""
    writes = {entry.seq: entry for entry in history}
    before = None
    for point, cause in _change_points(reader, history):
        after = reader.at(point).get(history[0].key)
        if before and (after is None or after.seq != before.seq):
            write = writes.get(cause or 0)
            if write:
                why = (write.deleted_as or "deleted") if write.deleted else "replaced"
            elif cause:
                why = "completed"
            elif point.time in (before.expires_at, before.valid_until):
                why = "expired" if point.time == before.expires_at else "ended"
            else:  # A future-dated version became valid.
                why, cause = "replaced", after.seq if after else None
            yield Departure(before, "memory", why, point.time, cause)
        before = after


def _change_points(reader: EntryReader, history: list[Entry]) -> list[tuple[Point, int | None]]:
    """Return the points at which a key's entry can change, in order, each with its event's seq or else None."""
    log, end = reader.log, reader.point
    events: dict[int, int] = {entry.seq: entry.time_us for entry in history}
    times: set[int] = set()
    for entry in history:
        bounds = () if entry.message is not None else (entry.stated_from, entry.valid_until, entry.expires_at)
        times.update(time_us for bound in bounds if bound and entry.time_us < (time_us := to_us(bound)) <= end.time_us)
        if entry.stratum == WORKING_TASK:
            done: Event | None = log.read(
                system_events.first_after, reader.namespace, system_events.COMPLETION, entry.seq, end.seq
            )
            events.update({done.seq: done.time_us} if done else {})
    points: list[tuple[Point, int | None]] = [(Point(seq, time_us), seq) for seq, time_us in events.items()]
    points += [(Point(log.read(ReadTxn.seq_at_time, time_us - 1, end.seq), time_us), None) for time_us in times]
    return sorted(points, key=lambda point: (point[0].time_us, point[0].seq))

"""The times that the events of a history file get when they are imported.

A log's times never run backwards, and must not run ahead of its clock. So an empty log takes the events at their own
times. In any other log they are all written now, and their own times become valid time.

If the exported log's clock was ahead, the times that were read from that clock are first moved to just before now.
Those are the events' times and the times derived from them. A date that a writer stated is not moved.
"""

from collections.abc import Callable, Iterable, Iterator
from datetime import datetime

from msgspec.structs import replace

from eventstore.projections.entries import system_events
from eventstore.projections.entries.schema import DELETE, MESSAGE, PUT, RETRACTION, is_override
from eventstore.tools.formats.memory_json.event_records import EventRecord, point_in
from eventstore.util.times import LATEST_US, format_us, from_us, start_us, to_us

_TIME_FIELDS = {PUT: ("valid_until", "expires_at"), MESSAGE: ("timestamp",), system_events.SNAPSHOT: ("timestamp",)}
_MAX_CLOCK_READING_AGE_US = 60_000_000


def is_clock_reading(time_us: int, written_us: int) -> bool:
    """Say whether a time in an event was read from the writer's clock just before the write, as a revert does."""
    return 0 <= written_us - time_us <= _MAX_CLOCK_READING_AGE_US


class ImportTimes:
    """Computes the times of a file's records in the target log.

    `newest_first` reads the file's records again each time it is called. `moved` maps each time that lies in the
    future, and came from the exported log's clock, to its new value.
    """

    def __init__(
        self, newest_first: Callable[[], Iterable[EventRecord]], exported_us: int, now_us: int, *, keeps_times: bool
    ) -> None:
        self._exported_us, self._now_us, self.keeps_times = exported_us, now_us, keeps_times
        self.moved = _move_back(newest_first(), exported_us, now_us) if exported_us > now_us else {}
        self._starts: dict[int, int] = {}  # by seq, where they differ from a version's own
        self._ends: dict[int, int] = {}
        self._restarted: dict[int, int] = {}  # the new expiry of each TTL that starts again, by its old expiry
        if not keeps_times:
            self._find_intervals(newest_first())

    def time_us(self, record: EventRecord) -> int:
        """Return when the record is to be appended."""
        return self._here(start_us(record.time)) if self.keeps_times else self._now_us

    def point_time(self, moment: datetime) -> datetime:
        """Return the new time of a point that a receipt, a snapshot or a tag names."""
        return from_us(self._here(to_us(moment)) if self.keeps_times else self._now_us)

    def dated(self, record: EventRecord) -> EventRecord:
        """Return the record with the valid times and the expiry that make reads answer as in the exported log."""
        if record.type not in _TIME_FIELDS:
            return record
        written_us, data = self._here(start_us(record.time)), dict(record.data)
        data |= {name: from_us(self._here(to_us(data[name]))) for name in _TIME_FIELDS[record.type] if name in data}
        is_late = self.time_us(record) != written_us
        if record.type != PUT:
            return replace(record, data={"timestamp": from_us(written_us)} | data if is_late else data)
        if "ttl_us" in data:
            expiry_us = self._ttl_expiry_us(record)
            if expiry_us != min(self.time_us(record) + data["ttl_us"], LATEST_US):
                del data["ttl_us"]
                data["expires_at"] = from_us(expiry_us)
        elif "expires_at" in data and (restarted_us := self._restarted.get(to_us(data["expires_at"]))):
            data["expires_at"] = from_us(restarted_us)  # A copy of an entry expires with the original.
        if end_us := self._ends.get(record.seq):
            end = from_us(self._here(end_us))
            data["valid_until"] = min(end, data.get("valid_until", end))
        start = self._starts.get(record.seq, start_us(record.valid_from or record.time))
        is_dated = record.valid_from is not None or is_late
        if is_late and record.valid_from is None:
            data["undated"] = True
        return replace(record, data=data, valid_from=format_us(self._here(start)) if is_dated else None)

    def _here(self, time_us: int) -> int:
        return self.moved.get(time_us, time_us)

    def _ttl_expiry_us(self, put: EventRecord) -> int:
        """Return when a TTL runs out here. It counts from the put, unless it began and ran out on the wrong clock."""
        written_us, expiry_us = start_us(put.time), _expiry_us(put)
        if written_us not in self.moved:
            return expiry_us
        if written_us > self._now_us and expiry_us <= self._exported_us:
            return self._here(expiry_us)
        self._restarted[expiry_us] = min(self._here(written_us) + put.data["ttl_us"], LATEST_US)
        return self._restarted[expiry_us]

    def _find_intervals(self, newest_first: Iterable[EventRecord]) -> None:
        """Find the valid times that must replace the effects of deletes and overrides.

        An imported delete counts only from now, so the versions before it get its time as their end. A version with an
        end cannot be overridden, so one that was gets the start of the overriding put, which then wins the tie.
        """
        retracted: set[int] = set()
        deleted: dict[tuple[str, str | None], int] = {}  # by key: the time of the next delete,
        overridden: dict[tuple[str, str | None], int] = {}  # the earliest start of a later override,
        hidden: dict[tuple[str, str | None], int] = {}  # and the time of the next overridden version
        for record in newest_first:
            if record.seq in retracted or record.type not in (PUT, DELETE, RETRACTION):
                continue
            key, time_us = (record.namespace, record.key), start_us(record.time)
            if record.type == RETRACTION:
                retracted.update(record.data["retracts"])
                continue
            if record.type == DELETE:
                deleted[key] = time_us
                continue
            end_us, from_time_us = deleted.get(key, LATEST_US), start_us(record.valid_from or record.time)
            is_undated, start = record.valid_from is None or "undated" in record.data, None
            if "valid_until" in record.data:
                end_us = end_us if record.valid_from else min(end_us, hidden.get(key, LATEST_US))
            elif is_undated and overridden.get(key, LATEST_US) < from_time_us:
                start = overridden[key]
                if record.valid_from is None:
                    hidden[key] = time_us
            elif is_override(record):
                overridden[key] = min(from_time_us, overridden.get(key, LATEST_US))
            if end_us != LATEST_US and self._here(end_us) < self._now_us:
                self._ends[record.seq] = end_us
                if start is not None:
                    self._starts[record.seq] = start


def _move_back(records: Iterable[EventRecord], exported_us: int, now_us: int) -> dict[int, int]:
    """Return a new time for each one that has to move, such that none is after now and all keep their order."""
    times = {time_us for record in records for time_us in _clock_times(record, now_us) if time_us <= exported_us}
    moved, latest_us = {}, now_us
    for time_us in sorted(times, reverse=True):
        if time_us <= latest_us:
            break
        moved[time_us], latest_us = latest_us, latest_us - 1
    return moved


def _clock_times(record: EventRecord, now_us: int) -> Iterator[int]:
    """Yield the record's times that come from the exported log's clock."""
    yield (written_us := start_us(record.time))
    if point := point_in(record):
        yield to_us(point["time"])
    if record.type not in _TIME_FIELDS:
        return
    start = record.valid_from if record.type == PUT else record.data.get("timestamp")
    if start and ("undated" in record.data or is_clock_reading(start_us(start), written_us)):
        yield start_us(start)
    if record.type == PUT and "ttl_us" in record.data and written_us > now_us:
        yield _expiry_us(record)


def _expiry_us(put: EventRecord) -> int:
    return min(start_us(put.time) + int(put.data["ttl_us"]), LATEST_US)

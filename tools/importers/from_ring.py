"""A continuity region's records as snapshots, oldest first."""

import math
from collections import Counter
from typing import Any

from eventstore.errors import InvalidInputError
from eventstore.projections.continuity.snapshots import FIGURES, check_figures, snapshot_of
from eventstore.projections.memory import marks
from eventstore.projections.memory.reading import Reading
from eventstore.projections.memory.writes import Writer
from eventstore.times import LATEST_US, from_us
from eventstore.tools.formats import CONTINUITY, ring
from eventstore.tools.importers.sources import Plan, WholeSource
from eventstore.tools.wording import count


class RingSource(WholeSource):
    format = CONTINUITY

    def __init__(self, region: ring.Ring) -> None:
        self._region = region
        self._snapshots = [_data(number, record) for number, record in enumerate(region.records, 1)]

    def plan(self, reading: Reading, writer: Writer) -> Plan:
        region = self._region
        present = Counter(ring.record_of(snapshot_of(event)) for event in reading.marks(marks.SNAPSHOT))
        plan, held = Plan({}), present.total()
        for record, data in zip(region.records, self._snapshots, strict=True):
            exported: Any = tuple(0 if math.isnan(field) else field for field in record)
            if present[exported]:
                present[exported] -= 1
                plan.already_present += 1
            else:
                plan.items.append(writer.mark(marks.SNAPSHOT, data))
        plan.header = {
            "format": CONTINUITY,
            "capacity": region.capacity,
            "overwritten": max(0, region.appends - held - len(plan.items)),
            "created_ms": region.created_ms,
            "flushed_ms": region.flushed_ms,
            "flags": region.flags,
        }
        if lost := region.appends - len(region.records):
            plan.notes.append(f"The ring has wrapped, and no longer holds its first {count(lost, 'snapshot')}.")
        if unknown := sum(len(data) <= len(FIGURES) for data in self._snapshots):
            plan.notes.append(f"Left out figures that are NaN, in {count(unknown, 'snapshot')}.")
        return plan


def _data(number: int, record: ring.Record) -> dict[str, Any]:
    time_ms, *values = record
    try:
        if not 0 <= time_ms * 1000 <= LATEST_US:
            raise InvalidInputError(f"its time, {time_ms} ms, is outside the years 1970 to 9999.")
        figures = {name: value for name, value in zip(FIGURES, values, strict=True) if not math.isnan(value)}
        check_figures(figures | {"phi_cc": abs(figures.get("phi_cc", 0))})  # Spector does not enforce its range.
        return {"timestamp": from_us(time_ms * 1000)} | figures
    except InvalidInputError as error:
        raise InvalidInputError(f"Snapshot {number} is damaged: {error}") from None

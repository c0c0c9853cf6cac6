"""Snapshots as a continuity region. A ring that was imported goes on from where it was."""

from eventstore.errors import InvalidInputError
from eventstore.projections.continuity.snapshots import FIGURES, Snapshot, snapshot_of
from eventstore.projections.memory import marks
from eventstore.projections.memory.reading import Reading
from eventstore.tools.formats import CONTINUITY, ring
from eventstore.tools.formats.headers import last_header
from eventstore.tools.wording import count


def to_ring(reading: Reading, capacity: int | None) -> tuple[bytes, int, list[str]]:
    if capacity is not None and (type(capacity) is not int or not 1 <= capacity <= ring.MAX_CAPACITY):
        raise InvalidInputError(f"The capacity must be from 1 to {ring.MAX_CAPACITY:,}, not {capacity!r:.40}.")
    snapshots = [snapshot_of(event) for event in reading.marks(marks.SNAPSHOT)]
    imported = last_header(reading, CONTINUITY)
    header = imported.data if imported else {}
    roomy = min(max(ring.DEFAULT_CAPACITY, len(snapshots)), ring.MAX_CAPACITY)
    capacity = capacity or header.get("capacity", roomy)
    kept = snapshots[-capacity:]
    records = [ring.record_of(snapshot) for snapshot in kept]
    overwritten = header.get("overwritten", 0) if len(kept) == capacity else 0  # A ring with room has lost none.
    created_ms = header.get("created_ms", records[0][0] if records else max(0, reading.point.time_us // 1000))
    appends = min(overwritten + len(snapshots), ring.MOST_APPENDS)
    region = ring.Ring(
        capacity, appends, records, created_ms, header.get("flushed_ms", created_ms), header.get("flags", 1)
    )
    return ring.encode(region), len(kept), _losses(kept, records, len(snapshots) - len(kept))


def _losses(snapshots: list[Snapshot], records: list[ring.Record], dropped: int) -> list[str]:
    losses = []
    if dropped:
        losses.append(f"Left out the oldest {count(dropped, 'snapshot')}: the ring holds {len(snapshots):,}.")
    for column, name in enumerate(FIGURES, 1):
        pairs = [(getattr(snapshot, name), record[column]) for snapshot, record in zip(snapshots, records, strict=True)]
        if filled := [written for given, written in pairs if given is None]:
            losses.append(f"Wrote {name} as {filled[0]:g} in {count(len(filled), 'snapshot')} that did not give it.")
        if rounded := sum(given not in (None, written) for given, written in pairs):
            losses.append(f"Rounded {name} to a 32-bit float in {count(rounded, 'snapshot')}.")
    if own := sum(snapshot.point is not None for snapshot in snapshots):
        losses.append(f"Left out the point, digest and writer of {count(own, 'snapshot')}, and times below 1 ms.")
    return losses

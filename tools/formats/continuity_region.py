"""Importing and exporting Spector's continuity region, a ring buffer of snapshots.

All numbers are little-endian, and times are Unix milliseconds.

    preamble, 64 bytes    "MKMS", i32 version, shape, flags, i64 32, i64 capacity, i32 0, "TNOC", i64 created,
                          i64 flushed, u32 CRC-32C of all that, 4 reserved bytes
    counters, 32 bytes    i32 next slot, i32 appends ever, i64 time of the last, i32 capacity, 12 reserved bytes
    slot, 32 bytes        i64 time, f32 phi_cc, trace_g, prior_drift, i8 valence, arousal, energy, i16 soul_version,
                          7 reserved bytes

Spector mixes up three fields of the preamble. They are written as it writes them, and never read. Nothing protects
the counters and slots, so all that can be checked is that they agree.
"""

import math
import struct
from collections import Counter
from typing import Any

import msgspec

from eventstore.errors import InvalidInputError
from eventstore.projections.continuity.snapshots import FIGURES, FLOAT_FIGURES, Snapshot, check_figures, snapshot_of
from eventstore.projections.entries import system_events
from eventstore.projections.entries.reader import EntryReader
from eventstore.projections.entries.writer import EntryWriter
from eventstore.tools.ingest.source import Plan, SingleBatchSource, last_header
from eventstore.tools.present.format_names import CONTINUITY
from eventstore.tools.present.wording import count
from eventstore.util.times import LATEST_US, from_us, to_us

DEFAULT_CAPACITY = 10_000
MAX_CAPACITY = 1_000_000
MAX_APPENDS = 2**31 - 1

_MAGIC, _LAYOUT, _BUNDLE_LAYOUT = b"MKMS", b"TNOC", b"DNUB"
_PERSISTENT, _ENCRYPTED = 1, 2
_PREAMBLE = struct.Struct("<4siiiqqi4sqq")
_COUNTERS = struct.Struct("<I4xiiqi12x")  # from the CRC on
_SLOT = struct.Struct("<qfffbbbh7x")
_HEADER_BYTES = _PREAMBLE.size + _COUNTERS.size
_MAX_F32 = 3.4028234663852886e38

MAX_FILE_BYTES = _HEADER_BYTES + MAX_CAPACITY * _SLOT.size


Slot = tuple[int, float, float, float, int, int, int, int]  # the time, and then the FIGURES


class Ring(msgspec.Struct, frozen=True):
    """A decoded region. `records` are the newest of all `appends`, oldest first."""

    capacity: int
    appends: int
    records: list[Slot]
    created_ms: int
    flushed_ms: int
    flags: int = _PERSISTENT


def looks_like(prefix: bytes) -> bool:
    return prefix.startswith(_MAGIC)


def decode(content: bytes) -> Ring:
    """Parse a region, and refuse one that is damaged, truncated or of another kind."""
    if not looks_like(content):
        raise InvalidInputError("It is not a continuity region: it does not begin with MKMS.")
    if len(content) < _HEADER_BYTES:
        raise InvalidInputError(f"It is cut short: it has {len(content)} bytes, and the header needs {_HEADER_BYTES}.")
    _, version, _, flags, _, _, _, layout, created_ms, flushed_ms = _PREAMBLE.unpack_from(content)
    crc, head, appends, last_ms, capacity = _COUNTERS.unpack_from(content, _PREAMBLE.size)
    if (actual := _crc32c(content[: _PREAMBLE.size])) != crc:
        raise InvalidInputError(
            f"It is damaged: its preamble has the checksum {actual:08x}, and should have {crc:08x}."
        )
    if layout != _LAYOUT:
        what = "a whole bundle of Spector" if layout == _BUNDLE_LAYOUT else "another region of Spector"
        raise InvalidInputError(f"It is {what}, not a continuity region in a file of its own.")
    if version != 1:
        raise InvalidInputError(f"It is version {version} of the continuity region, and only version 1 is known.")
    if flags & _ENCRYPTED:
        raise InvalidInputError("It is encrypted.")
    if capacity < 1 or appends < 0 or head != appends % capacity:
        raise InvalidInputError(
            f"It is damaged: a ring of {capacity:,} slots cannot be at slot {head:,} after {appends:,} appends."
        )
    if len(content) < (size := _HEADER_BYTES + capacity * _SLOT.size):
        raise InvalidInputError(
            f"It is cut short: {capacity:,} slots take {size:,} bytes, and it has {len(content):,}."
        )
    used = _HEADER_BYTES + min(appends, capacity) * _SLOT.size
    if content[used:].strip(b"\0"):
        raise InvalidInputError(
            f"It is damaged: it holds more than the {min(appends, capacity):,} snapshots it counts."
        )
    slots: list[Slot] = list(_SLOT.iter_unpack(content[_HEADER_BYTES:used]))
    records = slots[head:] + slots[:head]
    if last_ms != (records[-1][0] if records else 0):
        raise InvalidInputError("It is damaged: its newest snapshot does not have the time that its header gives.")
    return Ring(capacity, appends, records, created_ms, flushed_ms, flags)


def encode(ring: Ring) -> bytes:
    preamble = _PREAMBLE.pack(
        _MAGIC, 1, 0, ring.flags, _SLOT.size, ring.capacity, 0, _LAYOUT, ring.created_ms, ring.flushed_ms
    )
    last_ms = ring.records[-1][0] if ring.records else 0
    counters = _COUNTERS.pack(_crc32c(preamble), ring.appends % ring.capacity, ring.appends, last_ms, ring.capacity)
    slots = [bytes(_SLOT.size)] * ring.capacity
    for number, record in enumerate(ring.records, ring.appends - len(ring.records)):
        slots[number % ring.capacity] = _SLOT.pack(*record)
    return b"".join((preamble, counters, *slots))


class RingSource(SingleBatchSource):
    """Imports a ring's records as snapshots, oldest first."""

    format = CONTINUITY

    def __init__(self, region: Ring) -> None:
        self._region = region
        self._snapshots = [_data(number, record) for number, record in enumerate(region.records, 1)]

    def plan(self, reader: EntryReader, writer: EntryWriter) -> Plan:
        region = self._region
        present = Counter(record_of(snapshot_of(event)) for event in reader.system_events(system_events.SNAPSHOT))
        plan, held = Plan({}), present.total()
        for record, data in zip(region.records, self._snapshots, strict=True):
            exported: Any = tuple(0 if math.isnan(field) else field for field in record)
            if present[exported]:
                present[exported] -= 1
                plan.already_present += 1
            else:
                plan.items.append(writer.system_event(system_events.SNAPSHOT, data))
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


def to_ring(reader: EntryReader, capacity: int | None) -> tuple[bytes, int, list[str]]:
    """Return a namespace's snapshots as a region, with their count and the losses. An imported ring is continued."""
    if capacity is not None and (type(capacity) is not int or not 1 <= capacity <= MAX_CAPACITY):
        raise InvalidInputError(f"The capacity must be from 1 to {MAX_CAPACITY:,}, not {capacity!r:.40}.")
    snapshots = [snapshot_of(event) for event in reader.system_events(system_events.SNAPSHOT)]
    imported = last_header(reader, CONTINUITY)
    header = imported.data if imported else {}
    default_capacity = min(max(DEFAULT_CAPACITY, len(snapshots)), MAX_CAPACITY)
    capacity = capacity or header.get("capacity", default_capacity)
    kept = snapshots[-capacity:]
    records = [record_of(snapshot) for snapshot in kept]
    overwritten = header.get("overwritten", 0) if len(kept) == capacity else 0  # Only a full ring overwrites.
    created_ms = header.get("created_ms", records[0][0] if records else max(0, reader.point.time_us // 1000))
    appends = min(overwritten + len(snapshots), MAX_APPENDS)
    region = Ring(capacity, appends, records, created_ms, header.get("flushed_ms", created_ms), header.get("flags", 1))
    return encode(region), len(kept), _losses(kept, records, len(snapshots) - len(kept))


def record_of(snapshot: Snapshot) -> Slot:
    """Return a snapshot as a slot holds it. A slot cannot omit a figure, so a missing one gets Spector's default."""
    figures = dict.fromkeys(FIGURES, 0.0) | dict.fromkeys(FIGURES[len(FLOAT_FIGURES) :], 0) | {"soul_version": 1}
    figures |= {name: max(-_MAX_F32, min(value, _MAX_F32)) for name, value in snapshot.figures.items()}
    record: Slot = _SLOT.unpack(_SLOT.pack(max(0, to_us(snapshot.time) // 1000), *figures.values()))
    return record


def _crc32c(content: bytes) -> int:
    """Compute CRC-32C. The standard library has only CRC-32, and a slow loop is enough for 56 bytes."""
    crc = 0xFFFFFFFF
    for byte in content:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ (0x82F63B78 if crc & 1 else 0)
    return crc ^ 0xFFFFFFFF


def _data(number: int, record: Slot) -> dict[str, Any]:
    """Return a slot as the data of a snapshot event, without the figures that are NaN."""
    time_ms, *values = record
    try:
        if not 0 <= time_ms * 1000 <= LATEST_US:
            raise InvalidInputError(f"its time, {time_ms} ms, is outside the years 1970 to 9999.")
        figures = {name: value for name, value in zip(FIGURES, values, strict=True) if not math.isnan(value)}
        check_figures(figures | {"phi_cc": abs(figures.get("phi_cc", 0))})  # Spector does not enforce its range.
        return {"timestamp": from_us(time_ms * 1000)} | figures
    except InvalidInputError as error:
        raise InvalidInputError(f"Snapshot {number} is damaged: {error}") from None


def _losses(snapshots: list[Snapshot], records: list[Slot], dropped: int) -> list[str]:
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

"""The continuity region of Spector: a ring of snapshots. All is little-endian, and times are Unix milliseconds.

    preamble, 64 bytes    "MKMS", i32 version, shape, flags, i64 32, i64 capacity, i32 0, "TNOC", i64 created,
                          i64 flushed, u32 CRC-32C of all that, 4 reserved bytes
    counters, 32 bytes    i32 next slot, i32 appends ever, i64 time of the last, i32 capacity, 12 reserved bytes
    slot, 32 bytes        i64 time, f32 phi_cc, trace_g, prior_drift, i8 valence, arousal, energy, i16 soul_version,
                          7 reserved bytes

Spector mixes up three fields of the preamble. They are written as it writes them, and never read. Nothing protects
the counters and slots, so all that can be checked is that they agree.
"""

import struct

import msgspec

from eventstore.errors import InvalidInputError
from eventstore.projections.continuity.snapshots import FIGURES, MEASURES, Snapshot
from eventstore.times import to_us

DEFAULT_CAPACITY = 10_000
MAX_CAPACITY = 1_000_000
MOST_APPENDS = 2**31 - 1

_MAGIC, _LAYOUT, _BUNDLE_LAYOUT = b"MKMS", b"TNOC", b"DNUB"
_PERSISTENT, _ENCRYPTED = 1, 2
_PREAMBLE = struct.Struct("<4siiiqqi4sqq")
_COUNTERS = struct.Struct("<I4xiiqi12x")  # from the CRC on
_SLOT = struct.Struct("<qfffbbbh7x")
_HEADER_BYTES = _PREAMBLE.size + _COUNTERS.size
_LARGEST_F32 = 3.4028234663852886e38

MAX_FILE_BYTES = _HEADER_BYTES + MAX_CAPACITY * _SLOT.size

Record = tuple[int, float, float, float, int, int, int, int]  # the time, and then the FIGURES


class Ring(msgspec.Struct, frozen=True):
    """`records` are the newest of `appends`, oldest first."""

    capacity: int
    appends: int
    records: list[Record]
    created_ms: int
    flushed_ms: int
    flags: int = _PERSISTENT


def looks_like(opening: bytes) -> bool:
    return opening.startswith(_MAGIC)


def decode(content: bytes) -> Ring:
    if not looks_like(content):
        raise InvalidInputError("It is no continuity region: those begin with the letters MKMS.")
    if len(content) < _HEADER_BYTES:
        raise InvalidInputError(f"It is cut short: it has {len(content)} bytes, and the header {_HEADER_BYTES}.")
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
    slots: list[Record] = list(_SLOT.iter_unpack(content[_HEADER_BYTES:used]))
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


def record_of(snapshot: Snapshot) -> Record:
    """Return a snapshot as a slot holds it. A slot cannot leave a figure out, and gets Spector's default."""
    figures = dict.fromkeys(FIGURES, 0.0) | dict.fromkeys(FIGURES[len(MEASURES) :], 0) | {"soul_version": 1}
    figures |= {name: max(-_LARGEST_F32, min(value, _LARGEST_F32)) for name, value in snapshot.figures.items()}
    record: Record = _SLOT.unpack(_SLOT.pack(max(0, to_us(snapshot.time) // 1000), *figures.values()))
    return record


def _crc32c(content: bytes) -> int:
    """The standard library has only the other CRC-32, and this is for 56 bytes."""
    crc = 0xFFFFFFFF
    for byte in content:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ (0x82F63B78 if crc & 1 else 0)
    return crc ^ 0xFFFFFFFF

"""Encodes, decodes and hashes event records. The functions are pure, so a chain can be checked without storage.

    commitment = BLAKE3("B" || salt || body)
    hash       = BLAKE3("E" || prev_hash || seq || time || flags || commitment)

A record is stored under "r" || seq. It keeps both hash inputs in one piece each, so checking it is two slices:

    bytes  field
        1  length n of the seal, which is outside the chain; 0 without one
        n  seal
       32  hash
       50  "E" || prev_hash (32) || seq (u64) || time (i64 microseconds) || flags (u8), big-endian
     rest  "B" || salt (16) || body (a msgpack array, see `Body`)

The first byte of the rest is the record's state. "B" means that the body is present. The other states are:

           "X" || commitment (32) || seq of the erasure      erased: the hash can still be recomputed
           "L" || seq of the repair                          lost: the hash is taken from the next event's prev_hash

docs/format.md has the whole format.
"""

import struct
from collections.abc import Callable, Sequence
from datetime import datetime
from functools import partial
from itertools import repeat
from typing import Any

import msgspec
from blake3 import blake3

from eventstore.errors import IntegrityError
from eventstore.format.events import (
    BOOKKEEPING,
    BOOKKEEPING_NAMESPACE,
    ENDS_BATCH,
    ERASED,
    KNOWN_FLAGS,
    LOST,
    Event,
    Head,
)
from eventstore.util import advice
from eventstore.util.times import EARLIEST_US, LATEST_US

FIRST_FORMAT, NEWEST_FORMAT = 1, 2  # log/store_format.py says when a store moves from one to the other.
TABLE = b"r"  # sorts after every other table, so that a new record is always the last row
TABLE_END = b"s"
SALT_BYTES = 16
SEAL_BYTES = 24
MAX_SEQ = 2**64 - 2
EMPTY_HEAD = Head(0, bytes(32))
LINK_START, LINK_END = 33, 83  # in a record without a seal
BODY_START = LINK_END + 1 + SALT_BYTES
UNDECODABLE = (ValueError, OverflowError, RecursionError, msgspec.DecodeError)
PRESENT, _ERASED = ord("B"), ord("X")

_LARGE_RECORD_BYTES = 1024

unpack_header = struct.Struct(">x32sx32sQqBB").unpack_from  # hash, prev_hash, seq, time, flags and state
_pack_key = struct.Struct(">cQ").pack
_pack_link = struct.Struct(">c32sQqB").pack
_split_salts = struct.Struct(f"{SALT_BYTES}s").iter_unpack


class RejectedRecord(bytes):
    """An empty substitute for a record that must not be served. Decoding it raises IntegrityError with `problem`."""

    problem: str

    def __new__(cls, problem: str) -> "RejectedRecord":
        rejected = super().__new__(cls)
        rejected.problem = problem
        return rejected


class Body(msgspec.Struct, array_like=True, gc=False):
    """The fields that the caller supplied. New fields may be added at the end, and older readers ignore them."""

    type: str
    namespace: str
    key: str | None = None
    data: Any = None
    version: int = 1
    actor: str | None = None
    run: str | None = None
    reason: str | None = None
    causes: tuple[int, ...] = ()  # a negative one is relative to the event's own seq
    idempotency_key: str | None = None
    valid_from: datetime | None = None
    source_count: int = 0  # how many of the first causes it copies content from


encode_body = msgspec.msgpack.Encoder().encode
decode_body = msgspec.msgpack.Decoder(Body).decode
record_key: Callable[[int], bytes] = partial(_pack_key, TABLE)


def seq_of(key: bytes) -> int:
    """Return the seq in a record's key."""
    return int.from_bytes(key[-8:])


def record_keys(first: int, count: int) -> list[bytes]:
    return list(map(_pack_key, repeat(TABLE), range(first, first + count)))


def encode_batch(
    head: Head, time_us: int, bodies: Sequence[Body], encoded: Sequence[bytes], salts: bytes
) -> tuple[list[Event], list[tuple[bytes, bytes]]]:
    """Chain a batch onto `head`, and return its events and its rows. `salts` has 16 bytes for each body."""
    seq, prev_hash = head.seq, head.hash
    last = seq + len(bodies)
    hasher = blake3()  # Resetting a hasher takes half as long as creating one.
    reset, update, digest, join = hasher.reset, hasher.update, hasher.digest, b"".join
    events, rows = [], []
    for body, body_bytes, (salt,) in zip(bodies, encoded, _split_salts(salts), strict=True):
        seq += 1
        flags = ENDS_BATCH if seq == last else 0
        if body.namespace == BOOKKEEPING_NAMESPACE:
            flags |= BOOKKEEPING
        link = _pack_link(b"E", prev_hash, seq, time_us, flags)
        update(content := join((b"B", salt, body_bytes)))
        commitment = digest()
        reset()
        update(link + commitment)
        event_hash = digest()
        reset()
        rows.append((_pack_key(TABLE, seq), join((b"\0", event_hash, link, content))))
        events.append(make_event(seq, time_us, event_hash, prev_hash, flags, body))
        prev_hash = event_hash
    return events, rows


def decode_record(seq: int, record: bytes, hasher: blake3 | None = None) -> Event:
    """Return the event in the record that was stored as number `seq`, or raise IntegrityError.

    A caller with many records saves time by passing the same `hasher` each time.
    """
    try:
        if record[0]:
            record = record[record[0] :]  # Skip the seal, but keep one byte so that the offsets still apply.
        event_hash, prev_hash, stored_seq, time_us, flags, state = unpack_header(record)
    except (IndexError, struct.error):
        raise damage_error(seq, record.problem if isinstance(record, RejectedRecord) else "is cut short") from None
    if hasher is None:
        hasher = blake3(record[LINK_END:])
    else:
        hasher.reset()
        hasher.update(record[LINK_END:])
    commitment = hasher.digest()
    hasher.reset()
    if hasher.update(record[LINK_START:LINK_END] + commitment).digest() != event_hash and not _is_valid_placeholder(
        record
    ):
        raise damage_error(seq, "does not match its stored hash")
    if stored_seq != seq:
        raise damage_error(seq, f"is missing, and event {stored_seq} is stored in its place")
    if flags > KNOWN_FLAGS:
        raise damage_error(seq, f"has unknown flags ({flags:#010b})")
    if not EARLIEST_US <= time_us <= LATEST_US:
        raise damage_error(seq, "has an impossible time")
    if state != PRESENT:
        if not _is_valid_placeholder(record):
            raise damage_error(seq, "has an unknown state")
        body = Body(ERASED if state == _ERASED else LOST, "", None, {"by": int.from_bytes(record[-8:])})
        return make_event(seq, time_us, event_hash, prev_hash, flags, body)
    try:
        body = decode_body(record[BODY_START:])
    except UNDECODABLE as error:
        raise damage_error(seq, f"has a body that cannot be decoded ({error})") from error
    if not body.namespace:
        raise damage_error(seq, "has no namespace")
    return make_event(seq, time_us, event_hash, prev_hash, flags, body)


def hash_and_time(seq: int, record: bytes) -> tuple[bytes, int]:
    """Return these two of an event, checked as in `decode_record`. A large body is hashed, but not decoded."""
    is_large = len(record) > _LARGE_RECORD_BYTES and looks_present(record)
    event = decode_record(seq, as_erased(record, 0) if is_large else record)
    return event.hash, event.time_us


def make_event(seq: int, time_us: int, event_hash: bytes, prev_hash: bytes, flags: int, body: Body) -> Event:
    return Event(
        seq,
        time_us,
        event_hash,
        prev_hash,
        flags,
        body.type,
        body.namespace,
        body.key,
        body.data,
        body.version,
        body.actor,
        body.run,
        body.reason,
        body.causes and absolute_causes(body.causes, seq),
        body.idempotency_key,
        body.valid_from,
        body.source_count,
    )


def absolute_causes(causes: tuple[int, ...], seq: int) -> tuple[int, ...]:
    return causes if min(causes, default=0) >= 0 else tuple(seq + cause if cause < 0 else cause for cause in causes)


def _is_valid_placeholder(record: bytes) -> bool:
    """Return whether a record is a well-formed erased or lost one.

    The caller must check that an erasure or a repair lists it.
    """
    state, rest = record[LINK_END : LINK_END + 1], record[LINK_END + 1 :]
    if state == b"X" and len(rest) == 40:
        return blake3(record[LINK_START:LINK_END] + rest[:32]).digest() == record[1:LINK_START]
    return state == b"L" and len(rest) == 8


def as_erased(record: bytes, erasure_seq: int) -> bytes:
    """Return a valid record with its salt and body replaced by their commitment. It keeps its hash and seal."""
    end = record[0] + LINK_END
    commitment = record[end + 1 : end + 33] if record[end] == _ERASED else blake3(record[end:]).digest()
    return b"".join((record[:end], b"X", commitment, erasure_seq.to_bytes(8)))


def lost_record(seq: int, time_us: int, prev_hash: bytes, event_hash: bytes, repair_seq: int) -> bytes:
    """Return the placeholder record for an event that a repair could not restore."""
    link = _pack_link(b"E", prev_hash, seq, time_us, ENDS_BATCH)
    return b"".join((b"\0", event_hash, link, b"L", repair_seq.to_bytes(8)))


def looks_present(record: bytes) -> bool:
    """Return whether a record's state is "present", without verifying it."""
    return bool(record) and record.startswith(b"B", record[0] + LINK_END)


def is_ordinary(record: bytes) -> bool:
    """Return whether a record is present and is not one of the log's own events, without verifying it."""
    return looks_present(record) and record[record[0] + LINK_END - 1] <= ENDS_BATCH


def salt_of(record: bytes) -> bytes:
    """Return the salt of a record that is neither erased nor lost."""
    return record[record[0] + BODY_START - SALT_BYTES : record[0] + BODY_START]


def seal_of(record: bytes) -> bytes:
    return record[1 : 1 + record[0]] if record else b""


def with_seal(record: bytes, seal: bytes) -> bytes:
    return b"".join((bytes([len(seal)]), seal, record[1 + record[0] :]))


def looks_sealed(record: bytes) -> bool:
    return record[:1] == bytes([SEAL_BYTES])


def unverified_hash(record: bytes) -> bytes:
    """Return the hash that is stored in a record, without verifying it."""
    start = 1 + record[0] if record else 0
    return record[start : start + 32]


def damage_error(seq: int, problem: str) -> IntegrityError:
    """Return the error for a damaged event. `problem` continues the sentence "Event N ..."."""
    return IntegrityError(f"Event {seq} {problem}.", seq, advice=advice.REPAIR)

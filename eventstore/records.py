"""The bytes of one event, and its hashes. Pure functions: the chain can be checked without any storage.

    commitment = BLAKE3("B" || salt || body)
    hash       = BLAKE3("E" || prev_hash || seq || time || flags || commitment)

A record is stored under "r" || seq. It keeps both hash inputs in one piece each, so checking it is two slices:

    bytes  field
        1  length n of the seal, which is outside the chain; 0 without one
        n  seal
       32  hash
       50  "E" || prev_hash (32) || seq (u64) || time (i64 microseconds) || flags (u8), big-endian
     rest  "B" || salt (16) || body (a msgpack array, see `Body`)

The letter that opens the rest is the record's state. In place of "B", present, it may be:

           "X" || commitment (32) || seq of the erasure      erased: the hash still follows from it
           "L" || seq of the repair                          lost: the hash is only what the next event says it was

docs/format.md has the whole format.
"""

import struct
from collections.abc import Sequence
from datetime import datetime
from itertools import repeat
from typing import Any

import msgspec
from blake3 import blake3

from eventstore.errors import IntegrityError
from eventstore.events import BOOKKEEPING, BOOKKEEPING_NAMESPACE, ENDS_BATCH, ERASED, KNOWN_FLAGS, LOST, Event, Head
from eventstore.times import EARLIEST_US, LATEST_US

TABLE = b"r"  # sorts after every other table, so that a new record is always the last row
TABLE_END = b"s"
SALT_BYTES = 16
SEAL_BYTES = 24
MAX_SEQ = 2**64 - 2
EMPTY = Head(0, bytes(32))
LINK_START, LINK_END = 33, 83  # in a record without a seal
BODY_START = LINK_END + 1 + SALT_BYTES
UNDECODABLE = (ValueError, OverflowError, RecursionError, msgspec.DecodeError)
PRESENT, _ERASED = ord("B"), ord("X")

unpack_header = struct.Struct(">x32sx32sQqBB").unpack_from  # hash, prev_hash, seq, time, flags and state
_pack_key = struct.Struct(">cQ").pack
_pack_link = struct.Struct(">c32sQqB").pack
_split_salts = struct.Struct(f"{SALT_BYTES}s").iter_unpack


class Withheld(bytes):
    """Stands in for a record that must not be served. Decoding it raises."""

    problem: str

    def __new__(cls, problem: str) -> "Withheld":
        withheld = super().__new__(cls)
        withheld.problem = problem
        return withheld


class Body(msgspec.Struct, array_like=True, gc=False):
    """All that a caller supplied. Fields may be added at the end, and are ignored by readers before them."""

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


def record_key(seq: int) -> bytes:
    return _pack_key(TABLE, seq)


def record_keys(first: int, count: int) -> list[bytes]:
    return list(map(_pack_key, repeat(TABLE), range(first, first + count)))


def encode_batch(
    head: Head, time_us: int, bodies: Sequence[Body], encoded: Sequence[bytes], salts: bytes
) -> tuple[list[Event], list[tuple[bytes, bytes]]]:
    """Chain a batch onto `head`, and return its events and its rows. `salts` has 16 bytes for each body."""
    seq, prev_hash = head.seq, head.hash
    last = seq + len(bodies)
    hasher = blake3()  # Resetting one takes half the time of making one.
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

    A caller with many records saves time by lending the same `hasher` each time.
    """
    try:
        if record[0]:
            record = record[record[0] :]  # past the seal, but for one byte that stands in for its length
        event_hash, prev_hash, stored_seq, time_us, flags, state = unpack_header(record)
    except (IndexError, struct.error):
        raise damaged(seq, record.problem if isinstance(record, Withheld) else "is cut short") from None
    if hasher is None:
        hasher = blake3()
    else:
        hasher.reset()
    commitment = hasher.update(record[LINK_END:]).digest()
    hasher.reset()
    if hasher.update(record[LINK_START:LINK_END] + commitment).digest() != event_hash and not _is_bodiless(record):
        raise damaged(seq, "does not match its stored hash")
    if stored_seq != seq:
        raise damaged(seq, f"is missing, and event {stored_seq} stands in its place")
    if flags > KNOWN_FLAGS:
        raise damaged(seq, f"has unknown flags ({flags:#010b})")
    if not EARLIEST_US <= time_us <= LATEST_US:
        raise damaged(seq, "has an impossible time")
    if state != PRESENT:
        if not _is_bodiless(record):
            raise damaged(seq, "has an unknown state")
        body = Body(ERASED if state == _ERASED else LOST, "", None, {"by": int.from_bytes(record[-8:])})
        return make_event(seq, time_us, event_hash, prev_hash, flags, body)
    try:
        body = decode_body(record[BODY_START:])
    except UNDECODABLE as error:
        raise damaged(seq, f"has a body that cannot be decoded ({error})") from error
    if not body.namespace:
        raise damaged(seq, "has no namespace")
    return make_event(seq, time_us, event_hash, prev_hash, flags, body)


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
        body.causes and _absolute(body.causes, seq),
        body.idempotency_key,
        body.valid_from,
        body.source_count,
    )


def _absolute(causes: tuple[int, ...], seq: int) -> tuple[int, ...]:
    return causes if min(causes) >= 0 else tuple(seq + cause if cause < 0 else cause for cause in causes)


def _is_bodiless(record: bytes) -> bool:
    """Whether an erasure or a repair accounts for it is for the reader to check."""
    state, rest = record[LINK_END : LINK_END + 1], record[LINK_END + 1 :]
    if state == b"X" and len(rest) == 40:
        return blake3(record[LINK_START:LINK_END] + rest[:32]).digest() == record[1:LINK_START]
    return state == b"L" and len(rest) == 8


def as_erased(record: bytes, erasure_seq: int) -> bytes:
    """Return a sound record without its salt and body. It keeps its seal."""
    end = record[0] + LINK_END
    commitment = record[end + 1 : end + 33] if record[end] == _ERASED else blake3(record[end:]).digest()
    return b"".join((record[:end], b"X", commitment, erasure_seq.to_bytes(8)))


def lost_record(seq: int, time_us: int, prev_hash: bytes, event_hash: bytes, repair_seq: int) -> bytes:
    link = _pack_link(b"E", prev_hash, seq, time_us, ENDS_BATCH)
    return b"".join((b"\0", event_hash, link, b"L", repair_seq.to_bytes(8)))


def is_ordinary(record: bytes) -> bool:
    """Say whether a record claims to be present, and none of the log's own. Unchecked."""
    start = LINK_END - 1 + (record[0] if record else 0)
    return record[start : start + 2] in (b"\0B", b"\1B")


def seal_of(record: bytes) -> bytes:
    return record[1 : 1 + record[0]] if record else b""


def with_seal(record: bytes, seal: bytes) -> bytes:
    return b"".join((bytes([len(seal)]), seal, record[1 + record[0] :]))


def looks_sealed(record: bytes) -> bool:
    return record[:1] == bytes([SEAL_BYTES])


def stated_hash(record: bytes) -> bytes:
    """Return the hash that a record claims, unchecked."""
    start = 1 + record[0] if record else 0
    return record[start : start + 32]


def damaged(seq: int, problem: str) -> IntegrityError:
    return IntegrityError(f"Event {seq} {problem}.", seq)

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

The letter that opens the rest is the record's state. "B" means present; "X" (erased) and "L" (lost) are
reserved. docs/format.md has the whole format.
"""

import struct
from datetime import datetime
from typing import Any

import msgspec
from blake3 import blake3
from msgspec.structs import astuple

from eventstore.errors import IntegrityError
from eventstore.events import KNOWN_FLAGS, Event, Head
from eventstore.times import EARLIEST_US, LATEST_US

TABLE = b"r"  # sorts after every other table, so that a new record is always the last row
TABLE_END = b"s"
SALT_BYTES = 16
MAX_SEQ = 2**64 - 2
EMPTY = Head(0, bytes(32))

_pack_key = struct.Struct(">cQ").pack
_pack_link = struct.Struct(">c32sQqB").pack
_unpack_header = struct.Struct(">x32sx32sQqB").unpack_from
_LINK_START, _LINK_END = 33, 83
_BODY_START = _LINK_END + 1 + SALT_BYTES


class Body(msgspec.Struct, array_like=True, omit_defaults=True):
    """All that a caller supplied. Defaults at the end are left out; fields added later are ignored."""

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


encode_body = msgspec.msgpack.Encoder().encode
decode_body = msgspec.msgpack.Decoder(Body).decode


def record_key(seq: int) -> bytes:
    return _pack_key(TABLE, seq)


def encode_record(
    seq: int, time_us: int, flags: int, prev_hash: bytes, salt: bytes, body: bytes
) -> tuple[bytes, bytes]:
    """Return the event's hash and its record."""
    content = b"B" + salt + body
    link = _pack_link(b"E", prev_hash, seq, time_us, flags)
    event_hash = blake3(link + blake3(content).digest()).digest()
    return event_hash, b"".join((b"\0", event_hash, link, content))


def decode_record(seq: int, record: bytes) -> Event:
    """Return the event in the record that was stored as number `seq`, or raise IntegrityError."""
    try:
        if record[0]:
            record = record[record[0] :]  # past the seal, but for one byte that stands in for its length
        event_hash, prev_hash, stored_seq, time_us, flags = _unpack_header(record)
    except (IndexError, struct.error):
        raise damaged(seq, "is cut short") from None
    commitment = blake3(record[_LINK_END:]).digest()
    if blake3(record[_LINK_START:_LINK_END] + commitment).digest() != event_hash:
        raise damaged(seq, "does not match its stored hash")
    if stored_seq != seq:
        raise damaged(seq, f"is missing, and event {stored_seq} stands in its place")
    if flags > KNOWN_FLAGS:
        raise damaged(seq, f"has unknown flags ({flags:#010b})")
    if not EARLIEST_US <= time_us <= LATEST_US:
        raise damaged(seq, "has an impossible time")
    try:
        body = decode_body(record[_BODY_START:])
    except (ValueError, OverflowError, RecursionError, msgspec.DecodeError) as error:
        raise damaged(seq, f"has a body that cannot be decoded ({error})") from error
    return make_event(seq, time_us, event_hash, prev_hash, flags, body)


def make_event(seq: int, time_us: int, event_hash: bytes, prev_hash: bytes, flags: int, body: Body) -> Event:
    if body.causes and min(body.causes) < 0:
        causes = tuple(seq + cause if cause < 0 else cause for cause in body.causes)
        body = msgspec.structs.replace(body, causes=causes)
    return Event(seq, time_us, event_hash, prev_hash, flags, *astuple(body))


def stated_hash(record: bytes) -> bytes:
    """Return the hash that a record claims, unchecked."""
    start = 1 + record[0] if record else 0
    return record[start : start + 32]


def damaged(seq: int, problem: str) -> IntegrityError:
    return IntegrityError(f"Event {seq} {problem}.", seq)

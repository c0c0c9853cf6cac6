"""TRMM v1, the memory file of the Trinity agent. All is little-endian.

    header, 40 bytes    u64 conversation_id, "TRMM", u32 turn_count, total_tokens, short-term count, long-term count,
                        u32 checksum, u16 version, u16 flags, 4 bytes of padding
    record, 532 bytes   u32 relevance in millionths, i64 timestamp, u16 length, u16 access count, u8 type,
                        512 bytes of content, 3 bytes of padding

The short-term records come first. The checksum is the 32-bit FNV-1a of the records, whose padding may hold anything.
This is what Trinity writes; the layout that it published differs.
"""

import struct

import msgspec

from eventstore.errors import InvalidInputError

KINDS = ("message", "summary", "fact", "context", "anchor")  # by their number in the file
WINDOW_RECORDS = 256
CONTENT_BYTES = 512
MOST_USES = 0xFFFF
MOST_COUNTED = 0xFFFFFFFF
RELEVANCE_SCALE = 1_000_000
MAX_RECORDS = 10_000

_MAGIC = b"TRMM"
_HEADER = struct.Struct("<Q4sIIIIIHH4x")
_RECORD = struct.Struct("<IqHHB512s3x")

MAX_FILE_BYTES = _HEADER.size + MAX_RECORDS * _RECORD.size


class Record(msgspec.Struct, frozen=True):
    """`content` may end in the middle of a character. `timestamp` has no unit, and 0 means unknown."""

    kind: str
    content: bytes
    relevance_millionths: int
    uses: int
    timestamp: int


class Counters(msgspec.Struct):
    conversation_id: int = 0
    turn_count: int = 0
    total_tokens: int = 0


class TrmmFile(msgspec.Struct, frozen=True):
    counters: Counters
    short_term: list[Record]
    long_term: list[Record]
    trailing_bytes: int = 0


def looks_like(opening: bytes) -> bool:
    return opening[8:12] == _MAGIC and b"\0" in opening[: _HEADER.size]  # Text has no NUL.


def decode(content: bytes) -> TrmmFile:
    if content[8:12] != _MAGIC:
        raise InvalidInputError("It is no TRMM file: those have the letters TRMM at offset 8.")
    if len(content) < _HEADER.size:
        raise InvalidInputError(f"It is cut short: it has {len(content)} bytes, and a TRMM header {_HEADER.size}.")
    conversation_id, _, turns, tokens, short, long, checksum, version, _ = _HEADER.unpack_from(content)
    if version != 1:
        raise InvalidInputError(f"It is TRMM version {version}, and only version 1 is known.")
    size = _HEADER.size + (short + long) * _RECORD.size
    if len(content) < size:
        raise InvalidInputError(
            f"It is cut short: its header counts {short + long:,} records, which take {size:,} bytes, and it has "
            f"{len(content):,}."
        )
    body = content[_HEADER.size : size]
    if (actual := _fnv1a(body)) != checksum:
        raise InvalidInputError(
            f"It is damaged: its header has the checksum {checksum:08x}, and its records {actual:08x}."
        )
    records = [_record(number, *fields) for number, fields in enumerate(_RECORD.iter_unpack(body), 1)]
    return TrmmFile(Counters(conversation_id, turns, tokens), records[:short], records[short:], len(content) - size)


def encode(file: TrmmFile) -> bytes:
    body = b"".join(
        _RECORD.pack(
            each.relevance_millionths,
            each.timestamp,
            len(each.content),
            each.uses,
            KINDS.index(each.kind),
            each.content,
        )
        for each in (*file.short_term, *file.long_term)
    )
    conversation_id, turns, tokens = msgspec.structs.astuple(file.counters)
    sizes = len(file.short_term), len(file.long_term)
    return _HEADER.pack(conversation_id, _MAGIC, turns, tokens, *sizes, _fnv1a(body), 1, 0) + body


def _record(number: int, relevance: int, timestamp: int, length: int, uses: int, kind: int, content: bytes) -> Record:
    if kind >= len(KINDS):
        raise InvalidInputError(f"Record {number} has the type {kind}, and the types are 0 to {len(KINDS) - 1}.")
    if length > CONTENT_BYTES:
        raise InvalidInputError(f"Record {number} claims {length} bytes of content, and has room for {CONTENT_BYTES}.")
    return Record(KINDS[kind], content[:length], relevance, uses, timestamp)


def _fnv1a(content: bytes) -> int:
    checksum = 2166136261
    for byte in content:
        checksum = (checksum ^ byte) * 16777619 & 0xFFFFFFFF
    return checksum

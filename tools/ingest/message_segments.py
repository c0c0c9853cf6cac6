"""Segments: the units in which a file's messages are matched with stored ones. They are kept on disk.

A message with a timestamp, in a named conversation, is a segment by itself, and is recognised at any position. All
other messages of a conversation form one segment, since a bare "ok" can be recognised only by what came before it. So a
segment has a digest for its first message, one for its first two, and so on.
"""

import re
from collections.abc import Iterator
from datetime import datetime
from itertools import starmap
from typing import Any

import msgspec
from blake3 import blake3

from eventstore.format.records import encode_body
from eventstore.format.validate import canonical_bytes, check_value
from eventstore.tools.ingest.record_checks import check_size
from eventstore.tools.textio.temp_db import TempDb

_GENERATED_NAME = re.compile(r"chat-[0-9a-f]{16}")
_SEGMENT_TABLES = """
    CREATE TABLE segments (number INTEGER PRIMARY KEY, name, named, length, first, last);
    CREATE UNIQUE INDEX segments_by_name ON segments (name) WHERE name IS NOT NULL;
    CREATE TABLE digests (segment, position, digest, payload);
    CREATE INDEX digests_by_segment ON digests (segment, position, digest);
"""


class ChatMessage(msgspec.Struct, array_like=True):
    """A message from a file. `conversation` is a name or, if the file gives none, a number unique in the file."""

    message: dict[str, Any]
    conversation: str | int
    timestamp: datetime | None
    origin: dict[str, Any] | None = None
    metadata: dict[str, Any] | None = None

    def checked(self) -> "ChatMessage":
        check_value(self.message, "message")
        if self.origin:
            check_value(self.origin, "origin")
        if self.metadata:
            check_value(self.metadata, "metadata")
        check_size(encode_body((self.message, self.origin, self.metadata)), "message")
        return self


class Segment(msgspec.Struct, gc=False):
    """A sequence of messages. `named` says whether its conversation has a name. `first` and `last` are digests."""

    number: int
    name: str | int | None
    named: bool
    length: int = 0
    first: bytes = b""
    last: bytes = b""

    def digest_with(self, item: ChatMessage) -> bytes:
        """Return the digest of the segment with one more message.

        It does not cover metadata, which release 0.1.0 stored as a field of the message.
        """
        message = {name: value for name, value in item.message.items() if name != "metadata"}
        return blake3(canonical_bytes((self.last or None, explicit_name(item), item.timestamp, message))).digest(16)


class Segments:
    """A set of segments in a temporary database."""

    def __init__(self, database: TempDb) -> None:
        database.executescript(_SEGMENT_TABLES)
        self.count = 0
        self._run = database.execute

    def find(self, name: str | int) -> Segment | None:
        return next(starmap(Segment, self._run("SELECT * FROM segments WHERE name = ?", [name])), None)

    def open(self, name: str | int | None, named: bool) -> Segment:
        """Return the segment with this name, or a new one, which is saved once it is extended."""
        if name is not None and (segment := self.find(name)):
            return segment
        self.count += 1
        return Segment(self.count, name, named)

    def extend(self, segment: Segment, digest: bytes, payload: bytes | int | None = None) -> None:
        segment.length, segment.first, segment.last = segment.length + 1, segment.first or digest, digest
        self._run("INSERT INTO digests VALUES (?, ?, ?, ?)", (segment.number, segment.length, digest, payload))
        if segment.length == 1:
            self._run("INSERT INTO segments VALUES (?, ?, ?, ?, ?, ?)", msgspec.structs.astuple(segment))
        else:
            self._save_end(segment)

    def cut(self, segment: Segment, length: int) -> None:
        """Keep only the segment's first `length` messages, at least one."""
        self._run("DELETE FROM digests WHERE segment = ? AND position > ?", (segment.number, length))
        segment.length, segment.last = next(self.digests(segment, length, reverse=True))
        self._save_end(segment)

    def in_order(self) -> Iterator[Segment]:
        return starmap(Segment, self._run("SELECT * FROM segments ORDER BY number"))

    def longest_first(self) -> Iterator[Segment]:
        return starmap(Segment, self._run("SELECT * FROM segments ORDER BY length DESC, number"))

    def digests(self, segment: Segment, length: int, *, reverse: bool = False) -> Iterator[tuple[int, bytes]]:
        """Yield the positions and digests of a segment's first `length` messages."""
        query = "SELECT position, digest FROM digests WHERE segment = ? AND position <= ? ORDER BY position"
        return self._run(f"{query} DESC" if reverse else query, (segment.number, length))

    def payloads(self) -> Iterator[tuple[int, int, Any]]:
        """Yield each message's segment, position and payload, in the order in which they were added."""
        return self._run("SELECT segment, position, payload FROM digests ORDER BY rowid")

    def _save_end(self, segment: Segment) -> None:
        self._run(
            "UPDATE segments SET length = ?, last = ? WHERE number = ?", (segment.length, segment.last, segment.number)
        )


def explicit_name(item: ChatMessage) -> str | None:
    """Return the name of the message's conversation, or None if it has none or an import generated it."""
    name = item.conversation
    return name if isinstance(name, str) and not _GENERATED_NAME.fullmatch(name) else None

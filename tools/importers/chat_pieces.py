"""The pieces in which messages are matched, kept on disk.

A message with a timestamp, in a named conversation, is a piece by itself: it is known wherever it stands. All other
messages of a conversation form one piece, since a bare "ok" is known only by what came before it. So a piece has a
digest for its first message, one for its first two, and so on.
"""

import re
from collections.abc import Iterator
from itertools import starmap
from typing import Any

import msgspec
from blake3 import blake3

from eventstore.tools.importers.chat_shapes import ChatMessage
from eventstore.tools.scratch import Scratch
from eventstore.values import canonical

_GENERATED_NAME = re.compile(r"chat-[0-9a-f]{16}")
_TABLES = """
    CREATE TABLE pieces (number INTEGER PRIMARY KEY, name, named, length, first, last);
    CREATE UNIQUE INDEX pieces_by_name ON pieces (name) WHERE name IS NOT NULL;
    CREATE TABLE digests (piece, position, digest, payload);
    CREATE INDEX digests_by_piece ON digests (piece, position, digest);
"""


class Piece(msgspec.Struct, gc=False):
    """`named` says whether its conversation has a name of its own. `first` and `last` are digests."""

    number: int
    name: str | int | None
    named: bool
    length: int = 0
    first: bytes = b""
    last: bytes = b""

    def digest_with(self, item: ChatMessage) -> bytes:
        return blake3(canonical((self.last or None, own_name(item), item.timestamp, item.message))).digest(16)


class Pieces:
    def __init__(self, database: Scratch) -> None:
        database.executescript(_TABLES)
        self.count = 0
        self._run = database.execute

    def find(self, name: str | int) -> Piece | None:
        return next(starmap(Piece, self._run("SELECT * FROM pieces WHERE name = ?", [name])), None)

    def open(self, name: str | int | None, named: bool) -> Piece:
        """Return the piece of this name, or a new one, which is kept once it is extended."""
        if name is not None and (piece := self.find(name)):
            return piece
        self.count += 1
        return Piece(self.count, name, named)

    def extend(self, piece: Piece, digest: bytes, payload: bytes | int | None = None) -> None:
        piece.length, piece.first, piece.last = piece.length + 1, piece.first or digest, digest
        self._run("INSERT INTO digests VALUES (?, ?, ?, ?)", (piece.number, piece.length, digest, payload))
        if piece.length == 1:
            self._run("INSERT INTO pieces VALUES (?, ?, ?, ?, ?, ?)", msgspec.structs.astuple(piece))
        else:
            self._save_end(piece)

    def cut(self, piece: Piece, length: int) -> None:
        """Keep only the piece's first `length` messages, at least one."""
        self._run("DELETE FROM digests WHERE piece = ? AND position > ?", (piece.number, length))
        piece.length, piece.last = next(self.digests(piece, length, reverse=True))
        self._save_end(piece)

    def in_order(self) -> Iterator[Piece]:
        return starmap(Piece, self._run("SELECT * FROM pieces ORDER BY number"))

    def longest_first(self) -> Iterator[Piece]:
        return starmap(Piece, self._run("SELECT * FROM pieces ORDER BY length DESC, number"))

    def digests(self, piece: Piece, length: int, *, reverse: bool = False) -> Iterator[tuple[int, bytes]]:
        """Yield the positions and digests of a piece's first `length` messages."""
        query = "SELECT position, digest FROM digests WHERE piece = ? AND position <= ? ORDER BY position"
        return self._run(f"{query} DESC" if reverse else query, (piece.number, length))

    def payloads(self) -> Iterator[tuple[int, int, Any]]:
        """Yield each message's piece, position and payload, in the order in which they came."""
        return self._run("SELECT piece, position, payload FROM digests ORDER BY rowid")

    def _save_end(self, piece: Piece) -> None:
        self._run("UPDATE pieces SET length = ?, last = ? WHERE number = ?", (piece.length, piece.last, piece.number))


def own_name(item: ChatMessage) -> str | None:
    """Return the name of the message's conversation, unless it has none, or only one that an import made up."""
    name = item.conversation
    return name if isinstance(name, str) and not _GENERATED_NAME.fullmatch(name) else None

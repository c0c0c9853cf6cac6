"""Telling which of a file's messages a namespace has already.

A piece of the file matches a stored one if either is the beginning of the other, and no stored piece is matched
twice. In a named conversation, a piece that was edited branches off from the stored one. Any other piece is added
whole, so a doubt never costs a message.

An imported message's idempotency key is `import:PIECE:POSITION`, and for a branch's first, `:PARENT` as well. One
that takes the place of a reverted message ends in that one's `:SEQ`. That is all that is stored for this purpose: the
digests are computed anew from the messages, and may change.
"""

import re

import msgspec
from blake3 import blake3

from eventstore import streams
from eventstore.events import Event
from eventstore.indexes import slot_of
from eventstore.progress import Progress
from eventstore.projections.memory.entries import MESSAGE, is_memory_event, is_message_key, is_retraction
from eventstore.projections.memory.reading import Reading
from eventstore.projections.memory.resolution import retracted
from eventstore.tools.importers.batching import BATCH_RECORDS
from eventstore.tools.importers.chat_pieces import Piece, Pieces, own_name
from eventstore.tools.importers.chat_shapes import ChatMessage
from eventstore.tools.scratch import Scratch

_IMPORT_KEY = re.compile(r"import:([0-9a-f]{16}):([0-9]{1,18})(?::([0-9a-f]{16}))?(?::[0-9]{1,15})?")
_SHORTEST_SHARED_OPENING = 2  # One message in common may be a greeting that opens a later part as well.

# Beside these stand the stored pieces' own tables, in which a message's payload is its seq.
_TABLES = """
    CREATE TABLE reverted (seq INTEGER PRIMARY KEY);
    CREATE TABLE ending_with (digest, piece, PRIMARY KEY (digest, piece)) WITHOUT ROWID;
    CREATE TABLE holding (digest, piece, PRIMARY KEY (digest, piece)) WITHOUT ROWID;
    CREATE TABLE unclaimed (piece INTEGER PRIMARY KEY);
    CREATE TABLE attempts (digest PRIMARY KEY, made) WITHOUT ROWID;
    CREATE TABLE matches (number INTEGER PRIMARY KEY, piece, length, parent);
"""
_REVERTED_ENDS = """
    SELECT name, max(position) FROM pieces JOIN digests ON piece = number
    WHERE number IN (SELECT piece FROM digests WHERE payload IN reverted) AND payload NOT IN reverted
    GROUP BY number HAVING max(position) < length
"""
_OFFER_ENDS = """
    INSERT INTO unclaimed SELECT DISTINCT piece FROM digests WHERE payload NOT NULL AND payload NOT IN reverted;
    INSERT INTO ending_with SELECT last, number FROM pieces WHERE number IN unclaimed ORDER BY 1, 2;
"""
_OFFER_BEGINNINGS = (
    "INSERT OR IGNORE INTO holding SELECT digest, piece FROM digests WHERE piece IN unclaimed ORDER BY 1"
)


class Match(msgspec.Struct, gc=False):
    """The stored piece to which a piece of the file belongs, and how many of its messages are there."""

    piece: str
    length: int
    parent: str | None = None

    def key(self, position: int) -> str:
        key = f"import:{self.piece}:{position}"
        return f"{key}:{self.parent}" if self.parent and position == self.length + 1 else key

    @property
    def conversation(self) -> str:
        """The name for a conversation that the file left unnamed."""
        return f"chat-{self.piece}"


class Matches:
    """A match for each piece of a file. Equal pieces are paired first, and then the longest choose first."""

    def __init__(self, database: Scratch, file: Pieces, reading: Reading, progress: Progress) -> None:
        self._run, self._file, self._stored = database.execute, file, Pieces(database)
        database.executescript(_TABLES)
        self._read_stored(reading, progress)
        self.has_reverted_ends = self._cut_reverted_ends()
        database.executescript(_OFFER_ENDS)
        if self._stored.count:
            for piece in file.in_order():
                self._settle(piece, self._claim("ending_with", piece.last))
        if self._run(_OFFER_BEGINNINGS).rowcount:
            for piece in file.longest_first():
                self._settle(piece, None if self._find(piece.number) else self._closest_to(piece))
        for piece in file.in_order():
            self._settle(piece, None if self._find(piece.number) else Match(self._new_name(piece.first), 0))

    def of(self, number: int) -> Match:
        match = self._find(number)
        assert match
        return match

    def _find(self, number: int) -> Match | None:
        row = self._run("SELECT piece, length, parent FROM matches WHERE number = ?", [number]).fetchone()
        return Match(*row) if row else None

    def _settle(self, piece: Piece, match: Match | None) -> None:
        if match:
            self._run("INSERT INTO matches VALUES (?, ?, ?, ?)", (piece.number, *msgspec.structs.astuple(match)))

    def _closest_to(self, piece: Piece) -> Match | None:
        if match := self._claim("holding", piece.last):
            return match
        first_own = piece.last
        for length, shared in self._file.digests(piece, piece.length - 1, reverse=True):
            if match := self._claim("ending_with", shared):
                return match
            if piece.named and length >= _SHORTEST_SHARED_OPENING and (parent := self._claim("holding", shared)):
                return Match(self._new_name(first_own), length, parent.piece)
            first_own = shared
        return None

    def _claim(self, offers: str, digest: bytes) -> Match | None:
        """Take the latest stored piece that is on offer under this digest. No offer is looked at twice."""
        latest = f"SELECT piece FROM {offers} WHERE digest = ? ORDER BY piece DESC LIMIT 1"
        while offer := self._run(latest, [digest]).fetchone():
            self._run(f"DELETE FROM {offers} WHERE digest = ? AND piece = ?", (digest, *offer))
            if self._run("DELETE FROM unclaimed WHERE piece = ?", offer).rowcount:
                return Match(*self._run("SELECT name, length FROM pieces WHERE number = ?", offer).fetchone())
        return None

    def _new_name(self, digest: bytes) -> str:
        """Name a new piece after its first message, so that two imports at once collide instead of both adding it."""
        [attempt] = self._run("SELECT made FROM attempts WHERE digest = ?", [digest]).fetchone() or [0]
        while self._stored.find(name := blake3(digest + attempt.to_bytes(8)).hexdigest(8)):
            attempt += 1
        self._run("REPLACE INTO attempts VALUES (?, ?)", (digest, attempt + 1))
        return name

    def _read_stored(self, reading: Reading, progress: Progress) -> None:
        log, until = reading.log, reading.point.seq
        for number, event in enumerate(streams.in_namespace(log, reading.namespace, 0, until, below=False), 1):
            if is_retraction(event) and is_message_key(key := str(event.key)):
                for seq in log.read(retracted, slot_of(reading.namespace, key), until):
                    self._run("REPLACE INTO reverted VALUES (?)", [seq])
            elif event.type == MESSAGE and is_memory_event(event):
                self._add_stored(event)
            if number % (10 * BATCH_RECORDS) == 0:
                progress(event.seq, until)

    def _cut_reverted_ends(self) -> bool:
        """A piece whose continuation was reverted can be continued again. One that was reverted whole is no offer."""
        self._run(f"CREATE TABLE standing AS {_REVERTED_ENDS}")
        name = None
        for name, length in self._run("SELECT * FROM standing"):
            self._stored.cut(self._stored.open(name, named=False), length)
        return name is not None

    def _add_stored(self, event: Event) -> None:
        if not (key := _IMPORT_KEY.fullmatch(event.idempotency_key or "")):
            return
        stored, name, position, parent_name = self._stored, key[1], int(key[2]), key[3]
        item = ChatMessage(event.data["message"], event.data.get("conversation", 0), event.data.get("timestamp"))
        piece = stored.open(name, own_name(item) is not None)
        if parent_name and not piece.length and (parent := stored.find(parent_name)):
            for _, digest in stored.digests(parent, position - 1):
                stored.extend(piece, digest)
        if piece.length >= position > 1:  # It takes the place of a reverted one.
            stored.cut(piece, position - 1)
        if piece.length + 1 != position:  # Some were erased, so no file may go on from here.
            stored.extend(piece, name.encode())
        stored.extend(piece, piece.digest_with(item), event.seq)

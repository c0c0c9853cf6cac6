"""Finding out which of a file's messages a namespace already has.

A segment of the file matches a stored one if either is a prefix of the other. No stored segment is matched twice. In a
named conversation, a segment that was edited branches off from the stored one. Any other segment is added whole, so an
uncertain match never loses a message.

An imported message's idempotency key is `import:SEGMENT:POSITION`. The first message of a branch adds `:PARENT`, and
one that replaces a reverted message adds that one's `:SEQ`. Nothing else is stored for matching: the digests are
recomputed from the messages, and so may change between releases.
"""

import re

import msgspec
from blake3 import blake3

from eventstore.format.events import Event
from eventstore.projections.entries.reader import EntryReader
from eventstore.projections.entries.resolve import retracted
from eventstore.projections.entries.schema import MESSAGE, is_memory_event, is_message_key, is_retraction
from eventstore.tools.ingest.batching import BATCH_RECORDS
from eventstore.tools.ingest.message_segments import ChatMessage, Segment, Segments, explicit_name
from eventstore.tools.textio.temp_db import TempDb
from eventstore.util.reporting import Progress

_IMPORT_KEY = re.compile(r"import:([0-9a-f]{16}):([0-9]{1,18})(?::([0-9a-f]{16}))?(?::[0-9]{1,15})?")
_MIN_SHARED_PREFIX = 2  # One shared message may be a greeting that also starts a later part.

# The same database has the tables of the stored segments, in which a message's payload is its seq.
_MATCH_TABLES = """
    CREATE TABLE reverted (seq INTEGER PRIMARY KEY);
    CREATE TABLE ending_with (digest, segment, PRIMARY KEY (digest, segment)) WITHOUT ROWID;
    CREATE TABLE holding (digest, segment, PRIMARY KEY (digest, segment)) WITHOUT ROWID;
    CREATE TABLE unclaimed (segment INTEGER PRIMARY KEY);
    CREATE TABLE attempts (digest PRIMARY KEY, made) WITHOUT ROWID;
    CREATE TABLE matches (number INTEGER PRIMARY KEY, segment, length, parent);
"""
_REVERTED_ENDS = """
    SELECT name, max(position) FROM segments JOIN digests ON segment = number
    WHERE number IN (SELECT segment FROM digests WHERE payload IN reverted) AND payload NOT IN reverted
    GROUP BY number HAVING max(position) < length
"""
_INDEX_ENDS = """
    INSERT INTO unclaimed SELECT DISTINCT segment FROM digests WHERE payload NOT NULL AND payload NOT IN reverted;
    INSERT INTO ending_with SELECT last, number FROM segments WHERE number IN unclaimed ORDER BY 1, 2;
"""
_INDEX_PREFIXES = (
    "INSERT OR IGNORE INTO holding SELECT digest, segment FROM digests WHERE segment IN unclaimed ORDER BY 1"
)


class SegmentMatch(msgspec.Struct, gc=False):
    """The stored segment that a segment of the file belongs to, and how many of its messages are already stored."""

    segment: str
    length: int
    parent: str | None = None

    def key(self, position: int) -> str:
        key = f"import:{self.segment}:{position}"
        return f"{key}:{self.parent}" if self.parent and position == self.length + 1 else key

    @property
    def conversation(self) -> str:
        """The name for a conversation that the file left unnamed."""
        return f"chat-{self.segment}"


class SegmentMatcher:
    """Finds a match for each segment of a file. Equal segments are paired first, and then the rest, longest first."""

    def __init__(self, database: TempDb, file: Segments, reader: EntryReader, progress: Progress) -> None:
        self._run, self._file, self._stored = database.execute, file, Segments(database)
        database.executescript(_MATCH_TABLES)
        self._read_stored(reader, progress)
        self.has_reverted_ends = self._cut_reverted_ends()
        database.executescript(_INDEX_ENDS)
        if self._stored.count:
            for segment in file.in_order():
                self._save_match(segment, self._claim("ending_with", segment.last))
        if self._run(_INDEX_PREFIXES).rowcount:
            for segment in file.longest_first():
                self._save_match(segment, None if self._find(segment.number) else self._closest_to(segment))
        for segment in file.in_order():
            self._save_match(
                segment, None if self._find(segment.number) else SegmentMatch(self._new_name(segment.first), 0)
            )

    def of(self, number: int) -> SegmentMatch:
        match = self._find(number)
        assert match
        return match

    def _find(self, number: int) -> SegmentMatch | None:
        row = self._run("SELECT segment, length, parent FROM matches WHERE number = ?", [number]).fetchone()
        return SegmentMatch(*row) if row else None

    def _save_match(self, segment: Segment, match: SegmentMatch | None) -> None:
        if match:
            self._run("INSERT INTO matches VALUES (?, ?, ?, ?)", (segment.number, *msgspec.structs.astuple(match)))

    def _closest_to(self, segment: Segment) -> SegmentMatch | None:
        """Match a stored segment that starts with this one, or else the one that shares the longest prefix with it."""
        if match := self._claim("holding", segment.last):
            return match
        first_own = segment.last
        for length, shared in self._file.digests(segment, segment.length - 1, reverse=True):
            if match := self._claim("ending_with", shared):
                return match
            if segment.named and length >= _MIN_SHARED_PREFIX and (parent := self._claim("holding", shared)):
                return SegmentMatch(self._new_name(first_own), length, parent.segment)
            first_own = shared
        return None

    def _claim(self, table: str, digest: bytes) -> SegmentMatch | None:
        """Take the latest unclaimed segment that a table lists under this digest. Each candidate is examined once."""
        latest = f"SELECT segment FROM {table} WHERE digest = ? ORDER BY segment DESC LIMIT 1"
        while candidate := self._run(latest, [digest]).fetchone():
            self._run(f"DELETE FROM {table} WHERE digest = ? AND segment = ?", (digest, *candidate))
            if self._run("DELETE FROM unclaimed WHERE segment = ?", candidate).rowcount:
                return SegmentMatch(
                    *self._run("SELECT name, length FROM segments WHERE number = ?", candidate).fetchone()
                )
        return None

    def _new_name(self, digest: bytes) -> str:
        """Name a new segment after its first message, so that two imports at once conflict and add it only once."""
        [attempt] = self._run("SELECT made FROM attempts WHERE digest = ?", [digest]).fetchone() or [0]
        while self._stored.find(name := blake3(digest + attempt.to_bytes(8)).hexdigest(8)):
            attempt += 1
        self._run("REPLACE INTO attempts VALUES (?, ?)", (digest, attempt + 1))
        return name

    def _read_stored(self, reader: EntryReader, progress: Progress) -> None:
        log, until = reader.log, reader.point.seq
        for number, event in enumerate(log.events_in(reader.namespace, 0, until, below=False), 1):
            if is_retraction(event) and is_message_key(key := str(event.key)):
                for seq in log.read_key(reader.namespace, key, retracted, until):
                    self._run("REPLACE INTO reverted VALUES (?)", [seq])
            elif event.type == MESSAGE and is_memory_event(event):
                self._add_stored(event)
            if number % (10 * BATCH_RECORDS) == 0:
                progress(event.seq, until)

    def _cut_reverted_ends(self) -> bool:
        """Cut reverted messages off the ends of stored segments, and say whether there were any.

        Such a segment can then be continued again. One that was reverted whole is never matched.
        """
        self._run(f"CREATE TABLE cut_lengths AS {_REVERTED_ENDS}")
        name = None
        for name, length in self._run("SELECT * FROM cut_lengths"):
            self._stored.cut(self._stored.open(name, named=False), length)
        return name is not None

    def _add_stored(self, event: Event) -> None:
        if not (key := _IMPORT_KEY.fullmatch(event.idempotency_key or "")):
            return
        stored, name, position, parent_name = self._stored, key[1], int(key[2]), key[3]
        item = ChatMessage(event.data["message"], event.data.get("conversation", 0), event.data.get("timestamp"))
        segment = stored.open(name, explicit_name(item) is not None)
        if parent_name and not segment.length and (parent := stored.find(parent_name)):
            for _, digest in stored.digests(parent, position - 1):
                stored.extend(segment, digest)
        if segment.length >= position > 1:  # It takes the place of a reverted one.
            stored.cut(segment, position - 1)
        if segment.length + 1 != position:  # Some were erased, so no file can continue this segment.
            stored.extend(segment, name.encode())
        stored.extend(segment, segment.digest_with(item), event.seq)

"""Telling which of a file's messages a namespace has already.

Messages are matched in pieces. A message with a timestamp, in a named conversation, is a piece by itself: it is
known wherever it stands. All other messages of a conversation form one piece, since a bare "ok" is known only by
what came before it. A piece of the file matches a stored one if either is the beginning of the other, and no
stored piece is matched twice. A piece that matches none is added whole, so a doubt never costs a message.

An imported message's idempotency key is `import:PIECE:POSITION`. That is all that is stored for this purpose:
the digests here are computed anew from the messages, and may change.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import count

import msgspec
from blake3 import blake3

from eventstore.events import Event
from eventstore.projections.memory.entries import MESSAGE, is_memory_event
from eventstore.tools.importers.chat_shapes import ChatMessage
from eventstore.values import canonical

_IMPORT_KEY = re.compile(r"import:([0-9a-f]{16}):[0-9]+")


class Match(msgspec.Struct, gc=False):
    """The stored piece to which a piece of the file belongs, and how many messages it has."""

    piece: str
    length: int

    def key(self, position: int) -> str:
        return f"import:{self.piece}:{position}"

    @property
    def conversation(self) -> str:
        """The name for a conversation that the file left unnamed."""
        return f"chat-{self.piece}"


def extend(previous: bytes | None, item: ChatMessage) -> bytes:
    """Return the digest of a piece up to and with this message."""
    name = item.conversation if isinstance(item.conversation, str) else None
    return blake3(canonical((previous, name, item.timestamp, item.message))).digest(16)


def match_pieces(pieces: Sequence[Sequence[bytes]], events: Iterable[Event]) -> list[Match]:
    """Return a match for each piece, which is given as its digests. `events` are those of the namespace."""
    stored = _StoredPieces(events, {piece[-1] for piece in pieces})
    matches = [stored.claim(stored.ending_with, piece[-1]) for piece in pieces]
    for number in sorted(range(len(pieces)), key=lambda number: -len(pieces[number])):
        piece = pieces[number]
        grown = (stored.claim(stored.ending_with, digest) for digest in reversed(piece))
        matches[number] = matches[number] or stored.claim(stored.holding, piece[-1]) or next(filter(None, grown), None)
    return [match or stored.start(piece[-1]) for match, piece in zip(matches, pieces, strict=True)]


class _StoredPieces:
    def __init__(self, events: Iterable[Event], wanted: set[bytes]) -> None:
        self.holding: dict[bytes, list[str]] = defaultdict(list)
        self.ending_with: dict[bytes, list[str]] = defaultdict(list)
        self._unclaimed: dict[str, Match] = {}
        self._tries: dict[bytes, int] = {}
        ends: dict[str, bytes] = {}
        for event in events:
            key = _IMPORT_KEY.fullmatch(event.idempotency_key or "")
            if not key or event.type != MESSAGE or not is_memory_event(event):
                continue
            match = self._unclaimed.setdefault(key[1], Match(key[1], 0))
            match.length += 1
            name = event.data.get("conversation")
            item = ChatMessage(
                event.data["message"], 0 if name == match.conversation else name, event.data.get("timestamp")
            )
            end = ends[match.piece] = extend(ends.get(match.piece), item)
            if end in wanted:
                self.holding[end].append(match.piece)
        for piece, end in ends.items():
            self.ending_with[end].append(piece)
        self._in_use = set(ends)

    def claim(self, candidates: dict[bytes, list[str]], digest: bytes) -> Match | None:
        pieces = candidates.get(digest)
        while pieces:
            if match := self._unclaimed.pop(pieces.pop(), None):
                return match
        return None

    def start(self, digest: bytes) -> Match:
        """Name a new piece after its content, so that two imports at once collide instead of both adding it."""
        for attempt in count(self._tries.get(digest, 0)):
            piece = blake3(digest + attempt.to_bytes(8)).hexdigest(8)
            if piece not in self._in_use:
                break
        if attempt:
            self._tries[digest] = attempt
        self._in_use.add(piece)
        return Match(piece, 0)

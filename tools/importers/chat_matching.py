"""Telling which of a file's messages a namespace has already.

Messages are matched in pieces. A message with a timestamp, in a named conversation, is a piece by itself: it is
known wherever it stands. All other messages of a conversation form one piece, since a bare "ok" is known only by
what came before it. A piece of the file matches a stored one if either is the beginning of the other, and no
stored piece is matched twice. In a named conversation, a piece that was edited branches off from the stored one.
Any other piece is added whole, so a doubt never costs a message.

An imported message's idempotency key is `import:PIECE:POSITION`, and for a branch's first, `:PARENT` as well. That
is all that is stored for this purpose: the digests here are computed anew from the messages, and may change.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import count

import msgspec
from blake3 import blake3

from eventstore.events import Event
from eventstore.projections.memory.entries import MESSAGE, is_memory_event, is_retraction
from eventstore.tools.importers.chat_shapes import ChatMessage
from eventstore.values import canonical

_IMPORT_KEY = re.compile(r"import:([0-9a-f]{16}):([0-9]{1,18})(?::([0-9a-f]{16}))?")
_GENERATED_NAME = re.compile(r"chat-[0-9a-f]{16}")
_SHORTEST_SHARED_OPENING = 2  # One message in common may be a greeting that opens a later part as well.


class Piece(msgspec.Struct, gc=False):
    """A piece of the file, as the digests of its first message, of its first two, and so on."""

    named: bool
    digests: list[bytes] = []

    def add(self, item: ChatMessage) -> None:
        previous = self.digests[-1] if self.digests else None
        self.digests.append(blake3(canonical((previous, own_name(item), item.timestamp, item.message))).digest(16))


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


def own_name(item: ChatMessage) -> str | None:
    """Return the name of the message's conversation, unless it has none, or only one that an import made up."""
    name = item.conversation
    return name if isinstance(name, str) and not _GENERATED_NAME.fullmatch(name) else None


def match_pieces(pieces: Sequence[Piece], events: Iterable[Event]) -> list[Match]:
    """Return a match for each piece. `events` are those of the namespace."""
    wanted = {digest for piece in pieces for digest in (piece.digests if piece.named else piece.digests[-1:])}
    stored = _StoredPieces(events, wanted)
    matches = [stored.equal_to(piece) for piece in pieces]
    for number in sorted(range(len(pieces)), key=lambda number: -len(pieces[number].digests)):
        matches[number] = matches[number] or stored.closest_to(pieces[number])
    return [match or stored.start(piece.digests[0]) for match, piece in zip(matches, pieces, strict=True)]


class _StoredPieces:
    def __init__(self, events: Iterable[Event], wanted: set[bytes]) -> None:
        self._holding: dict[bytes, list[str]] = defaultdict(list)
        self._ending_with: dict[bytes, list[str]] = defaultdict(list)
        self._unclaimed: dict[str, int] = {}
        self._tries: dict[bytes, int] = {}
        pieces, reverted = _read_pieces(events)
        for name, piece in pieces.items():
            if name in reverted:
                continue
            self._unclaimed[name] = len(piece.digests)
            self._ending_with[piece.digests[-1]].append(name)
            for digest in wanted.intersection(piece.digests):
                self._holding[digest].append(name)
        self._in_use = set(pieces)

    def equal_to(self, piece: Piece) -> Match | None:
        return self._claim(self._ending_with, piece.digests[-1])

    def closest_to(self, piece: Piece) -> Match | None:
        if match := self._claim(self._holding, piece.digests[-1]):
            return match
        for length in range(len(piece.digests) - 1, 0, -1):
            shared = piece.digests[length - 1]
            if match := self._claim(self._ending_with, shared):
                return match
            if piece.named and length >= _SHORTEST_SHARED_OPENING and (parent := self._claim(self._holding, shared)):
                return Match(self.start(piece.digests[length]).piece, length, parent.piece)
        return None

    def start(self, digest: bytes) -> Match:
        """Name a new piece after its first message, so that two imports at once collide instead of both adding it."""
        for attempt in count(self._tries.get(digest, 0)):
            name = blake3(digest + attempt.to_bytes(8)).hexdigest(8)
            if name not in self._in_use:
                break
        if attempt:
            self._tries[digest] = attempt
        self._in_use.add(name)
        return Match(name, 0)

    def _claim(self, candidates: dict[bytes, list[str]], digest: bytes) -> Match | None:
        names = candidates.get(digest)
        while names:
            if length := self._unclaimed.pop(name := names.pop(), 0):
                return Match(name, length)
        return None


def _read_pieces(events: Iterable[Event]) -> tuple[dict[str, Piece], set[str]]:
    """Return the stored pieces, and the names of those that were reverted as a whole."""
    pieces: dict[str, Piece] = {}
    names: dict[int, str] = {}
    retractions = []
    for event in events:
        if is_retraction(event):
            retractions.append(event)
        key = _IMPORT_KEY.fullmatch(event.idempotency_key or "")
        if key and event.type == MESSAGE and is_memory_event(event):
            name, position, parent = key.groups()
            item = ChatMessage(event.data["message"], event.data.get("conversation", 0), event.data.get("timestamp"))
            if name not in pieces:
                opening = pieces[parent].digests[: int(position) - 1] if parent in pieces else []
                pieces[name] = Piece(own_name(item) is not None, opening)
            if len(pieces[name].digests) + 1 != int(position):  # Some were erased, so no file may go on from here.
                pieces[name].digests.append(name.encode())
            pieces[name].add(item)
            names[event.seq] = name
    gone: set[int] = set()
    for retraction in reversed(retractions):
        gone.update(() if retraction.seq in gone else retraction.data["retracts"])
    return pieces, pieces.keys() - {name for seq, name in names.items() if seq not in gone}

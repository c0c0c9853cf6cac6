"""Importing messages, so that importing them again adds only what is missing, and none that was deleted."""

from collections import Counter
from collections.abc import Generator, Iterable
from typing import Protocol

import msgspec

from eventstore.errors import InvalidInputError
from eventstore.names import check_name
from eventstore.progress import Progress
from eventstore.projections.memory.reading import Reading
from eventstore.projections.memory.writes import Writer
from eventstore.tools.importers.batching import ADDED, PRESENT, BatchedSource, Step
from eventstore.tools.importers.chat_matching import Matches
from eventstore.tools.importers.chat_pieces import Pieces, own_name
from eventstore.tools.importers.chat_shapes import ChatMessage
from eventstore.tools.importers.sources import imported_as
from eventstore.tools.scratch import Scratch, scratch

_decode = msgspec.msgpack.Decoder(ChatMessage).decode


class Messages(Protocol):
    """A file's checked messages, to be read once. Its notes are complete after that."""

    format: str

    def read(self) -> Iterable[ChatMessage]: ...

    def notes(self) -> list[str]: ...


class ChatSource(BatchedSource):
    """`conversation` names the file's one unnamed conversation."""

    def __init__(self, messages: Messages, conversation: str | None, database: Scratch) -> None:
        self.format = messages.format
        self._pieces = Pieces(database)
        name = None if conversation is None else check_name(conversation, "conversation")
        unnamed = set()
        for item in messages.read():
            if name and isinstance(item.conversation, int):
                unnamed.add(item.conversation)
                item.conversation = name
            self._keep(item)
        if name and len(unnamed) != 1:
            raise InvalidInputError(
                f"It has {len(unnamed)} unnamed conversations, not exactly one that could be named {name!r}."
            )
        self._notes = messages.notes()

    def steps(self, reading: Reading, writer: Writer, progress: Progress) -> Generator[Step, None, None]:
        with scratch() as database:
            matches = Matches(database, self._pieces, reading, progress)
            for piece, position, encoded in self._pieces.payloads():
                match = matches.of(piece)
                if position <= match.length:
                    yield Step([PRESENT])
                    continue
                item = _decode(encoded)
                name = item.conversation if isinstance(item.conversation, str) else match.conversation
                write = writer.message(item.message, name, item.timestamp, item.origin)
                key = match.key(position)
                yield Step([ADDED], [write.once(_past_reverted(reading, key) if matches.has_reverted_ends else key)])

    def notes(self, outcomes: Counter[str]) -> list[str]:
        return self._notes

    def _keep(self, item: ChatMessage) -> None:
        named = own_name(item) is not None
        piece = self._pieces.open(None if named and item.timestamp else item.conversation, named)
        self._pieces.extend(piece, piece.digest_with(item), msgspec.msgpack.encode(item))
        self.record_count += 1


def _past_reverted(reading: Reading, key: str) -> str:
    """Step past a key that a reverted message holds. If another import has just taken it, they must collide."""
    earlier, free = imported_as(reading, key)
    return key if earlier else free

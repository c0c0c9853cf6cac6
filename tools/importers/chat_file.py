"""A chat file, read and checked to its end before anything is appended."""

import tempfile
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Self

import msgspec

from eventstore.backends.files import refusals
from eventstore.errors import InvalidInputError
from eventstore.names import check_name
from eventstore.tools.importers.chat_matching import Piece, own_name
from eventstore.tools.importers.chat_shapes import ChatMessage, ChatShapes

BATCH_MESSAGES = 1000
BATCH_BYTES = 4 * 1024 * 1024

_SPOOL_IN_MEMORY_BYTES = 32 * 1024 * 1024


Placed = tuple[int, int, ChatMessage]  # a message's piece, its position there, and itself


class ChatFile:
    """The file's messages wait in a spool, so a file that changes meanwhile does no harm.

    `conversation` names the file's one unnamed conversation.
    """

    def __init__(
        self, documents: Iterable[tuple[int | None, Any]], conversation: str | None, on_chunk: Callable[[], None] | None
    ) -> None:
        self.message_count = 0
        self.pieces: list[Piece] = []
        self.conversations: set[str | int] = set()
        self._name = None if conversation is None else check_name(conversation, "conversation")
        self._chunk_sizes: list[int] = []
        self._spool = tempfile.SpooledTemporaryFile(_SPOOL_IN_MEMORY_BYTES)  # noqa: SIM115 (closed with this object)
        try:
            self.fields_left_out = self._read(documents, on_chunk)
        except BaseException:
            self.close()
            raise

    def chunks(self) -> Iterator[list[Placed]]:
        """Yield the messages in lists that are small enough for one batch."""
        self._spool.seek(0)
        for size in self._chunk_sizes:
            yield msgspec.msgpack.decode(self._spool.read(size), type=list[Placed])

    def close(self) -> None:
        self._spool.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _read(self, documents: Iterable[tuple[int | None, Any]], on_chunk: Callable[[], None] | None) -> list[str]:
        shapes = ChatShapes()
        for chunk in _in_chunks(self._place(shapes.messages(documents))):
            with refusals(f"write to a temporary file in {tempfile.gettempdir()}"):
                self._chunk_sizes.append(self._spool.write(chunk))
            if on_chunk:
                on_chunk()
        if not self.message_count:
            raise InvalidInputError("It holds no messages.")
        unnamed = sum(isinstance(conversation, int) for conversation in self.conversations)
        if self._name and unnamed != 1:
            raise InvalidInputError(
                f"It has {unnamed} unnamed conversations, not exactly one that could be named {self._name!r}."
            )
        return sorted(shapes.fields_left_out)

    def _place(self, messages: Iterable[ChatMessage]) -> Iterator[Placed]:
        piece_of: dict[str | int, int] = {}
        for item in messages:
            self.message_count += 1
            self.conversations.add(item.conversation)
            if self._name and isinstance(item.conversation, int):
                item.conversation = self._name
            number, named = len(self.pieces), own_name(item) is not None
            if not (named and item.timestamp):
                number = piece_of.setdefault(item.conversation, number)
            if number == len(self.pieces):
                self.pieces.append(Piece(named))
            self.pieces[number].add(item)
            yield number, len(self.pieces[number].digests), item


def _in_chunks(items: Iterable[object]) -> Iterator[bytes]:
    chunk: list[msgspec.Raw] = []
    size = 0
    for item in items:
        chunk.append(msgspec.Raw(msgspec.msgpack.encode(item)))
        size += len(chunk[-1])
        if len(chunk) == BATCH_MESSAGES or size >= BATCH_BYTES:
            yield msgspec.msgpack.encode(chunk)
            chunk, size = [], 0
    if chunk:
        yield msgspec.msgpack.encode(chunk)

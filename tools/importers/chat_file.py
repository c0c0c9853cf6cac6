"""A chat file, read and checked to its end before anything is appended."""

import os
import tempfile
from collections.abc import Iterable, Iterator
from typing import Self

import msgspec

from eventstore.backends.files import refusals
from eventstore.errors import InvalidInputError
from eventstore.names import check_name
from eventstore.tools.importers.chat_matching import Piece, own_name
from eventstore.tools.importers.chat_shapes import ChatMessage, ChatShapes
from eventstore.tools.json_input import read_documents
from eventstore.usage import Progress

BATCH_MESSAGES = 1000
BATCH_BYTES = 4 * 1024 * 1024

_SPOOL_IN_MEMORY_BYTES = 32 * 1024 * 1024


Placed = tuple[int, int, ChatMessage]  # a message's piece, its position there, and itself


class ChatFile:
    """The file's messages wait in a spool, so a pipe works, and a file that changes meanwhile does no harm.

    `conversation` names the file's one unnamed conversation. No `path` means standard input.
    """

    def __init__(
        self, path: str | os.PathLike[str] | None, *, conversation: str | None = None, progress: Progress | None = None
    ) -> None:
        self.message_count = 0
        self.pieces: list[Piece] = []
        self.conversations: set[str | int] = set()
        self._name = None if conversation is None else check_name(conversation, "conversation")
        self._chunk_sizes: list[int] = []
        self._spool = tempfile.SpooledTemporaryFile(_SPOOL_IN_MEMORY_BYTES)  # noqa: SIM115 (closed with this object)
        try:
            self.fields_left_out = self._read(path, progress)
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

    def _read(self, path: str | os.PathLike[str] | None, progress: Progress | None) -> list[str]:
        shapes = ChatShapes()
        source, name = (0, "standard input") if path is None else (path, path)
        try:
            with refusals(f"read {name}"), open(source, encoding="utf-8-sig", closefd=source != 0) as file:
                file_size = os.fstat(file.fileno()).st_size
                for chunk in _in_chunks(self._place(shapes.messages(read_documents(file)))):
                    with refusals(f"write to a temporary file in {tempfile.gettempdir()}"):
                        self._chunk_sizes.append(self._spool.write(chunk))
                    if progress and file.seekable():
                        progress(os.lseek(file.fileno(), 0, os.SEEK_CUR), file_size)
        except UnicodeDecodeError:
            raise InvalidInputError(f"Cannot import {name}. It is not UTF-8 text: save it as UTF-8.") from None
        except InvalidInputError as error:
            raise InvalidInputError(f"Cannot import {name}. {error}") from None
        if not self.message_count:
            raise InvalidInputError(f"Cannot import {name}. It holds no messages.")
        unnamed = sum(isinstance(conversation, int) for conversation in self.conversations)
        if self._name and unnamed != 1:
            raise InvalidInputError(
                f"Cannot import {name} as {self._name!r}. It has {unnamed} unnamed conversations, not exactly one."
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

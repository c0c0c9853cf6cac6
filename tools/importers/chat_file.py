"""A chat file, read and checked to its end before anything is appended."""

import os
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import Self

import msgspec
from blake3 import blake3

from eventstore.backends.files import refusals
from eventstore.errors import InvalidInputError
from eventstore.names import check_name
from eventstore.tools.importers.chat_shapes import ChatMessage, ChatShapes
from eventstore.tools.json_input import read_documents
from eventstore.usage import Progress
from eventstore.values import canonical

BATCH_MESSAGES = 1000
BATCH_BYTES = 4 * 1024 * 1024

_SPOOL_IN_MEMORY_BYTES = 32 * 1024 * 1024


def digest(*parts: object) -> bytes:
    return blake3(b"M" + canonical(parts)).digest(16)


class ChatFile:
    """The file's messages wait in a spool, so a pipe works, and a file that changes meanwhile does no harm.

    Each message gets an id within its conversation. With a timestamp, it is known by its time and fields, and by
    how many like it came before. Without one, it is known by all that came before it: a second "ok" is then never
    mistaken for the first, though an edit in the middle makes the messages after it new.
    """

    def __init__(
        self, path: str | os.PathLike[str], *, conversation: str | None = None, progress: Progress | None = None
    ) -> None:
        self.message_count = 0
        self.ids: dict[str | int, list[bytes]] = defaultdict(list)
        self._chunk_sizes: list[int] = []
        self._spool = tempfile.SpooledTemporaryFile(_SPOOL_IN_MEMORY_BYTES)  # noqa: SIM115 (closed with this object)
        try:
            self.fields_left_out = self._read(path, progress)
            self.names = self._known_names(conversation)
        except BaseException:
            self.close()
            raise

    def chunks(self) -> Iterator[list[tuple[bytes, ChatMessage]]]:
        """Yield the messages with their ids, in lists small enough for one batch."""
        self._spool.seek(0)
        for size in self._chunk_sizes:
            yield msgspec.msgpack.decode(self._spool.read(size), type=list[tuple[bytes, ChatMessage]])

    def close(self) -> None:
        self._spool.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _read(self, path: str | os.PathLike[str], progress: Progress | None) -> list[str]:
        shapes = ChatShapes()
        try:
            with refusals(f"read {path}"), open(path, encoding="utf-8-sig") as file:
                file_size = os.fstat(file.fileno()).st_size
                for chunk in _in_chunks(self._identify(shapes.messages(read_documents(file)))):
                    with refusals(f"write to a temporary file in {tempfile.gettempdir()}"):
                        self._chunk_sizes.append(self._spool.write(chunk))
                    if progress and file.seekable():
                        progress(os.lseek(file.fileno(), 0, os.SEEK_CUR), file_size)
        except UnicodeDecodeError:
            raise InvalidInputError(f"Cannot import {path}. It is not UTF-8 text: save it as UTF-8.") from None
        except InvalidInputError as error:
            raise InvalidInputError(f"Cannot import {path}. {error}") from None
        if not self.message_count:
            raise InvalidInputError(f"Cannot import {path}. It holds no messages.")
        return sorted(shapes.fields_left_out)

    def _known_names(self, given: str | None) -> dict[str | int, str]:
        names: dict[str | int, str] = {name: name for name in self.ids if isinstance(name, str)}
        if given is None:
            return names
        unnamed = [number for number in self.ids if number not in names]
        if check_name(given, "conversation") in names or len(unnamed) != 1:
            raise InvalidInputError(
                "A conversation's name can be given only for a file with exactly one unnamed conversation, and "
                f"must differ from the file's own. This file has {len(unnamed)} unnamed and {len(names)} named."
            )
        return names | {unnamed[0]: given}

    def _identify(self, messages: Iterable[ChatMessage]) -> Iterator[tuple[bytes, ChatMessage]]:
        seen: Counter[bytes] = Counter()
        for item in messages:
            ids = self.ids[item.conversation]
            if item.timestamp:
                content = digest(item.message, item.timestamp)
                seen[place := digest(item.conversation, content)] += 1
                ids.append(digest(content, seen[place]))
            else:
                ids.append(digest(ids[-1] if ids else None, item.message))
            self.message_count += 1
            yield ids[-1], item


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

"""Importing messages. A second import adds only those that are missing, and none that was deleted."""

from collections import Counter
from collections.abc import Generator, Iterable
from typing import Protocol

import msgspec

from eventstore.errors import InvalidInputError
from eventstore.format.validate import check_name
from eventstore.projections.entries.reader import EntryReader
from eventstore.projections.entries.writer import EntryWriter
from eventstore.tools.ingest.batching import ADDED, PRESENT, BatchedSource, ImportStep
from eventstore.tools.ingest.message_matching import SegmentMatcher
from eventstore.tools.ingest.message_segments import ChatMessage, Segments, explicit_name
from eventstore.tools.ingest.source import find_imported
from eventstore.tools.textio.temp_db import TempDb, open_temp_db
from eventstore.util.reporting import Progress

_decode = msgspec.msgpack.Decoder(ChatMessage).decode


class Messages(Protocol):
    """A file's checked messages, which can be read once. The notes are complete after that."""

    format: str

    def read(self) -> Iterable[ChatMessage]: ...

    def notes(self) -> list[str]: ...


class ChatSource(BatchedSource):
    """Imports a file's messages. `conversation` is a name for its one unnamed conversation."""

    def __init__(self, messages: Messages, conversation: str | None, database: TempDb) -> None:
        self.format = messages.format
        self._segments = Segments(database)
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

    def steps(self, reader: EntryReader, writer: EntryWriter, progress: Progress) -> Generator[ImportStep, None, None]:
        with open_temp_db() as database:
            matches = SegmentMatcher(database, self._segments, reader, progress)
            for segment, position, encoded in self._segments.payloads():
                match = matches.of(segment)
                if position <= match.length:
                    yield ImportStep([PRESENT])
                    continue
                item = _decode(encoded)
                name = item.conversation if isinstance(item.conversation, str) else match.conversation
                write = writer.message(item.message, name, item.timestamp, item.origin, metadata=item.metadata)
                key = match.key(position)
                yield ImportStep(
                    [ADDED],
                    [write.with_idempotency_key(_skip_reverted(reader, key) if matches.has_reverted_ends else key)],
                )

    def notes(self, outcomes: Counter[str]) -> list[str]:
        return self._notes

    def _keep(self, item: ChatMessage) -> None:
        named = explicit_name(item) is not None
        segment = self._segments.open(None if named and item.timestamp else item.conversation, named)
        self._segments.extend(segment, segment.digest_with(item), msgspec.msgpack.encode(item))
        self.record_count += 1


def _skip_reverted(reader: EntryReader, key: str) -> str:
    """Return a free idempotency key in place of one that a reverted message holds.

    If another import has just used the key, return it unchanged, so that the two imports conflict.
    """
    earlier, free = find_imported(reader, key)
    return key if earlier else free

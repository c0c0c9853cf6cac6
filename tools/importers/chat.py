"""Importing an OpenAI-style chat file, so that importing it again adds only what is missing.

An import can be killed and run again, two can run at once, and a message that was deleted does not come back.
"""

import os
import uuid
from collections.abc import Sequence

import msgspec

from eventstore import streams
from eventstore.drafts import Draft
from eventstore.errors import ConflictError
from eventstore.names import DEFAULT_NAMESPACE
from eventstore.projections.memory.writes import Writer, make_writer
from eventstore.store import EventStore, log_of
from eventstore.tools.importers.chat_file import ChatFile, Placed
from eventstore.tools.importers.chat_matching import Match, match_pieces
from eventstore.usage import Progress


class ImportResult(msgspec.Struct, frozen=True):
    """`fields_left_out` are those that stood beside a conversation's `messages`. A message keeps all of its own."""

    namespace: str
    run: str
    added: int
    already_present: int
    conversations: int
    fields_left_out: list[str]


def import_chat(
    store: EventStore,
    path: str | os.PathLike[str],
    namespace: str = DEFAULT_NAMESPACE,
    *,
    conversation: str | None = None,
    actor: str | None = None,
    run: str | None = None,
    reason: str | None = None,
    progress: Progress | None = None,
) -> ImportResult:
    """Check the whole file, then append the messages that the namespace lacks, in batches of up to 1,000.

    `conversation` names the file's conversation, if the file does not. The import is one `run`, new by default.
    """
    writer = import_writer(namespace, actor=actor, run=run, reason=reason)
    with ChatFile(os.fspath(path), conversation=conversation) as chat:
        return import_checked(store, chat, writer, progress)


def import_writer(namespace: str, *, actor: str | None, run: str | None, reason: str | None) -> Writer:
    return make_writer(namespace, actor, f"import-{uuid.uuid4().hex[:12]}" if run is None else run, reason)


def import_checked(store: EventStore, chat: ChatFile, writer: Writer, progress: Progress | None) -> ImportResult:
    log, namespace = log_of(store), writer.namespace
    added = 0
    while True:
        matched_at = log.seq(None)
        matches = match_pieces(chat.pieces, streams.in_namespace(log, namespace, 0, matched_at, below=False))
        done = 0
        try:
            for chunk in chat.chunks():
                if drafts := _draft_missing(writer, chunk, matches):
                    added += len(log.append(drafts))
                done += len(chunk)
                if progress:
                    progress(done, chat.message_count)
        except ConflictError:  # Another import has just added to the same piece.
            if log.seq(None) == matched_at:
                raise
        else:
            run, conversations = str(writer.run), len(chat.conversations)
            return ImportResult(namespace, run, added, done - added, conversations, chat.fields_left_out)


def _draft_missing(writer: Writer, chunk: Sequence[Placed], matches: Sequence[Match]) -> list[Draft]:
    drafts = []
    for piece, position, item in chunk:
        match = matches[piece]
        if position > match.length:
            name = item.conversation if isinstance(item.conversation, str) else match.conversation
            write = writer.message(item.message, name, item.timestamp)
            drafts.append(write.draft.with_idempotency_key(match.key(position)))
    return drafts

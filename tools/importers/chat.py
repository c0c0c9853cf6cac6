"""Importing an OpenAI-style chat file, so that importing it again adds only what is missing.

An import can be killed and run again, two can run at once, and a message that was deleted does not come back.
"""

from collections.abc import Sequence

from eventstore import streams
from eventstore.errors import ConflictError
from eventstore.log import Log
from eventstore.projections.memory.committing import commit
from eventstore.projections.memory.writes import Write, Writer
from eventstore.tools.formats import CHAT
from eventstore.tools.importers.chat_file import ChatFile, Placed
from eventstore.tools.importers.chat_matching import Match, match_pieces
from eventstore.usage import Progress


class ChatSource:
    format = CHAT

    def __init__(self, chat: ChatFile) -> None:
        self._chat = chat

    def add(self, log: Log, writer: Writer, dry_run: bool, progress: Progress | None) -> tuple[int, int, list[str]]:
        chat, added = self._chat, 0
        while True:
            matched_at = log.seq(None)
            matches = match_pieces(chat.pieces, streams.in_namespace(log, writer.namespace, 0, matched_at, below=False))
            done = 0
            try:
                for chunk in chat.chunks():
                    if writes := _missing(writer, chunk, matches):
                        added += len(writes if dry_run else commit(log, writer, writes, None))
                    done += len(chunk)
                    if progress:
                        progress(done, chat.message_count)
            except ConflictError:  # Another import has just added to the same piece.
                if log.seq(None) == matched_at:
                    raise
            else:
                fields = ", ".join(chat.fields_left_out)
                notes = [f"Left out these fields, which stand beside the messages: {fields}."] if fields else []
                return added, done - added, notes


def _missing(writer: Writer, chunk: Sequence[Placed], matches: Sequence[Match]) -> list[Write]:
    writes = []
    for piece, position, item in chunk:
        match = matches[piece]
        if position > match.length:
            name = item.conversation if isinstance(item.conversation, str) else match.conversation
            writes.append(writer.message(item.message, name, item.timestamp).once(match.key(position)))
    return writes

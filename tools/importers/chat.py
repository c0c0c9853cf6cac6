"""Importing an OpenAI-style chat file, so that importing it again adds only what is missing.

Each message is appended under an idempotency key made of its conversation's name and its id there. So an import
can be killed and run again, two can run at once, and a message that was deleted does not come back.
"""

import os
import uuid
from collections.abc import Iterator, Sequence
from itertools import accumulate, count

import msgspec

from eventstore import lookups
from eventstore.backends.base import Reader
from eventstore.drafts import Draft
from eventstore.errors import ConflictError
from eventstore.log import Log
from eventstore.names import DEFAULT_NAMESPACE, check_writable_namespace
from eventstore.projections.memory.writes import Writer
from eventstore.store import EventStore, log_of
from eventstore.tools.importers.chat_file import ChatFile, digest
from eventstore.tools.importers.chat_shapes import ChatMessage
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
    with ChatFile(path, conversation=conversation) as chat:
        return import_checked(store, chat, namespace, actor=actor, run=run, reason=reason, progress=progress)


def import_checked(
    store: EventStore,
    chat: ChatFile,
    namespace: str,
    *,
    actor: str | None,
    run: str | None,
    reason: str | None,
    progress: Progress | None,
) -> ImportResult:
    log = log_of(store)
    run = f"import-{uuid.uuid4().hex[:12]}" if run is None else run
    writer = Writer(check_writable_namespace(namespace), actor, run, reason)
    names = _name_conversations(log, namespace, chat)
    added = done = 0
    for chunk in chat.chunks():
        keyed = {_key(names[item.conversation], message_id): item for message_id, item in chunk}
        added += _append_missing(log, writer, keyed, names)
        done += len(chunk)
        if progress:
            progress(done, chat.message_count)
    return ImportResult(namespace, run, added, done - added, len(names), chat.fields_left_out)


def _append_missing(log: Log, writer: Writer, keyed: dict[str, ChatMessage], names: dict[str | int, str]) -> int:
    def draft(key: str) -> Draft:
        message, conversation, timestamp = msgspec.structs.astuple(keyed[key])
        return writer.message(message, names[conversation], timestamp).draft.with_idempotency_key(key)

    missing = log.read(_missing, writer.namespace, list(keyed))
    while missing:
        try:
            return len(log.append([draft(key) for key in missing]))
        except ConflictError:  # Another import has just added some of them.
            still_missing = log.read(_missing, writer.namespace, missing)
            if still_missing == missing:
                raise
            missing = still_missing
    return 0


def _missing(reader: Reader, namespace: str, keys: Sequence[str]) -> list[str]:
    return [key for key in keys if not lookups.seq_of_idempotency_key(reader, namespace, key)]


def _key(conversation: str, message_id: bytes) -> str:
    return "chat:" + digest(conversation, message_id).hex()


def _name_conversations(log: Log, namespace: str, chat: ChatFile) -> dict[str | int, str]:
    """A conversation with no name is named after the hash of its messages.

    If its first so many messages were imported as a whole conversation before, it has grown since, and keeps
    that name. No two of a file get the same name, even if they are alike.
    """
    names = dict(chat.names)
    unnamed = [number for number in chat.ids if number not in names]
    taken = set(names.values())
    suffixes: dict[str, Iterator[str]] = {}
    for number in unnamed:
        ids = chat.ids[number]
        whole, *shorter = reversed(["chat-" + prefix.hex()[:16] for prefix in accumulate(ids, digest)])
        if whole in taken:
            alike = suffixes.setdefault(whole, map(f"{whole}-{{}}".format, count(2)))
            name = next(name for name in alike if name not in taken)
        else:
            free = (name for name in (whole, *shorter) if name not in taken)
            name = next((name for name in free if not log.read(_missing, namespace, [_key(name, ids[0])])), whole)
        taken.add(names.setdefault(number, name))
    return names

"""What `transcript`, `branches` and `list_conversations` return, and the filter that they share."""

from collections.abc import Callable
from datetime import datetime
from typing import Literal

import msgspec

from eventstore.errors import InvalidInputError
from eventstore.log.points import Point
from eventstore.projections.entries.schema import Entry
from eventstore.projections.entries.where import compile_where
from eventstore.util.times import When, end_us, from_us

Kind = Literal["conversation", "session", "thread"]

_SESSIONS = "sessions"  # `AgentsSession` keeps each session in a namespace directly under one of this name.


class MessagePart(msgspec.Struct, frozen=True, repr_omit_defaults=True):
    """One part of a message, in the same form whichever API's shape the message has.

    `text` is the words, a call's input, a result's output, a description of media, or other data as JSON. `name` is the
    tool's or the field's name, or the kind of media. A result has the `call_id` of its call.
    """

    kind: Literal["text", "reasoning", "media", "call", "result", "data"]
    text: str
    name: str | None = None
    call_id: str | None = None
    is_error: bool = False


class TranscriptMessage(msgspec.Struct, frozen=True, repr_omit_defaults=True):
    """A message in a transcript. `earlier` has the versions of a thread's message before it was edited.

    `removal` is the write that took it out of the conversation, or None if it is still there. That entry's `deleted_as`
    is None for a delete, and otherwise such as "reverted", "merged", or "removed" from a thread's list.
    """

    entry: Entry
    speaker: str
    parts: list[MessagePart]
    removal: Entry | None = None
    earlier: list[Entry] = []

    @property
    def text(self) -> str:
        """Its words or, if it has none, the names and texts of its other parts."""
        words = [part.text for part in self.parts if part.kind == "text"]
        return "\n".join(words or (f"({part.name or part.kind}) {part.text}".strip() for part in self.parts))


class TranscriptGap(msgspec.Struct, frozen=True):
    """Unreadable events that lie before the message with the key `before`, or if that is None, after the last one.

    An erased or lost event has no namespace any more, so it may or may not have been a message of this conversation. A
    damaged one is a message of this namespace. `by` is the seq of the last erasure or repair that recorded any of them.
    """

    status: Literal["erased", "lost", "damaged"]
    before: str | None
    events: int
    first_seq: int
    last_seq: int
    by: int | None = None


class Transcript(msgspec.Struct, frozen=True):
    """A page of one conversation. `branch` is the id of a thread's branch, and `target` the key that `around` led to.

    If `has_earlier`, pass the first message's key as `before`. If `has_later`, pass the last one's as `after`.
    """

    namespace: str
    conversation: str | None
    kind: Kind
    branch: str | None
    messages: list[TranscriptMessage]
    gaps: list[TranscriptGap]
    has_earlier: bool
    has_later: bool
    target: str | None = None


class Branch(msgspec.Struct, frozen=True):
    """A branch of a LangGraph thread. Its `id` is that of its last checkpoint, which was saved at `seq` and `time_us`.

    `status` is "abandoned" if the thread went on from an earlier checkpoint, "reverted" if a revert rewound it, and
    "deleted" if the saver deleted it. `ended_by` is the seq of that deletion. It has `messages` messages or edits that
    the branches listed before it lack. They begin with `first`, and follow the message with the key `fork_key`.
    """

    id: str
    status: Literal["current", "abandoned", "reverted", "deleted"]
    seq: int
    time_us: int
    messages: int
    first: TranscriptMessage | None
    fork_key: str | None
    ended_by: int | None

    @property
    def time(self) -> datetime:
        return from_us(self.time_us)


class ConversationInfo(msgspec.Struct, frozen=True):
    """One row of a list of conversations. `messages` counts those that are still there, and `removed` the others.

    `speakers` has the first few. `opening` is the first message that is not the system's, unless it was removed. The
    times are those at which the first and the last message were sent. A thread is described by its current branch,
    and has no times if that has no messages. If it `is_damaged`, its namespace has events that cannot be read, and
    the figures leave those out.
    """

    namespace: str
    name: str | None
    kind: Kind
    messages: int
    removed: int
    speakers: list[str]
    opening: TranscriptMessage | None
    first_time: datetime | None
    last_time: datetime | None
    branches: int = 1
    is_damaged: bool = False
    cursor: str = ""


class MessageFilter(msgspec.Struct, frozen=True):
    """Which messages are wanted: by metadata, by the time of sending, and by seq."""

    matches: Callable[[Entry], bool] | None
    valid_at: When | None
    valid_us: int | None
    written_after: int

    @property
    def is_empty(self) -> bool:
        return self.matches is None and self.valid_at is None and not self.written_after


def check_filter(point: Point, where: object, valid_at: When | None, written_after: int) -> MessageFilter:
    if type(written_after) is not int or written_after < 0:
        raise InvalidInputError(f"written_after must be a seq or 0, not {written_after!r:.40}.")
    valid_us = None if valid_at is None else end_us(valid_at, point.time_us)
    return MessageFilter(None if where is None else compile_where(where), valid_at, valid_us, written_after)


def kind_of(namespace: str, conversation: str | None) -> Kind:
    """Return the kind of a conversation that is not a thread's."""
    return "session" if conversation is None and is_session(namespace) else "conversation"


def is_session(namespace: str) -> bool:
    """Say whether a namespace is a session's, which is known by its name alone."""
    return namespace.split("/")[-2:-1] == [_SESSIONS]

"""Conversations: which messages belong to each, and how many messages, turns and tokens each has."""

import struct
from collections.abc import Iterable, Sequence
from datetime import datetime
from itertools import pairwise
from typing import Any

import msgspec

from eventstore.format.events import Event
from eventstore.log.view import LogView
from eventstore.projections.entries.schema import MESSAGE, Entry, is_memory_event
from eventstore.projections.entries.text import text_of
from eventstore.projections.entries.tokens import TokenCounter
from eventstore.projections.entries.tool_calls import is_turn
from eventstore.projections.fold.project import fold
from eventstore.util.spans import Span

_SPAN = struct.Struct(">QQ")


class Conversation(msgspec.Struct, frozen=True):
    """The totals of one conversation. A turn is a message of the user.

    `name` is None for the messages that were given no conversation.
    """

    name: str | None
    messages: int
    turns: int
    tokens: int
    first_time: datetime
    last_time: datetime


class _Spans(msgspec.Struct, array_like=True):
    """For each conversation, the first and last seq of each run of its messages that no other one interrupts."""

    packed: dict[str, bytearray] = {}
    latest: str | None = None


class ConversationIndex:
    """A projection that maps each conversation to the seqs of its messages, which no index of the log does.

    It grows with the switches between conversations, not with the messages.
    """

    name = "memory.conversations"
    version = 2

    def initial(self) -> _Spans:
        return _Spans()

    def apply(self, state: _Spans, event: Event) -> None:
        if event.type != MESSAGE or not is_memory_event(event):
            return
        name = event.data.get("conversation")
        if name is not None and name == state.latest:
            state.packed[name][-8:] = event.seq.to_bytes(8)
        elif name is not None:
            state.packed.setdefault(name, bytearray()).extend(_SPAN.pack(event.seq, event.seq))
        state.latest = name

    def dump(self, state: _Spans) -> bytes:
        return msgspec.msgpack.encode(state)

    def load(self, data: bytes) -> _Spans:
        return msgspec.msgpack.decode(data, type=_Spans)


class _PackedSpans(Sequence[Span]):
    """Spans that are unpacked only when they are asked for."""

    def __init__(self, packed: bytes | bytearray) -> None:
        self._packed, self._starts = packed, range(0, len(packed), _SPAN.size)

    def __len__(self) -> int:
        return len(self._starts)

    def __getitem__(self, number: Any) -> Any:
        return _SPAN.unpack_from(self._packed, self._starts[number])


def spans_of(log: LogView, namespace: str, conversation: str, until: int) -> Sequence[Span]:
    """Return, oldest first, the first and last seq of each run of messages that are all of this conversation."""
    return _PackedSpans(fold(log, ConversationIndex(), namespace, until, below=False).packed.get(conversation, b""))


def ranges_of(log: LogView, namespace: str, conversation: str | None, until: int) -> list[tuple[int, int]]:
    """Return, oldest first, ranges of seqs that hold all of a conversation's messages, and those of no other.

    None stands for the messages that were given no conversation.
    """
    if conversation is not None:
        return list(spans_of(log, namespace, conversation, until))
    packed = fold(log, ConversationIndex(), namespace, until, below=False).packed
    named = [(0, 0), *sorted(span for each in packed.values() for span in _SPAN.iter_unpack(each)), (until + 1, 0)]
    return [(end + 1, start - 1) for (_, end), (start, _) in pairwise(named) if end + 1 < start]


def conversation_totals(newest_first: Iterable[Entry], count_tokens: TokenCounter) -> list[Conversation]:
    """Return the totals of each conversation, in the order in which they began."""
    found: dict[str | None, Conversation] = {}
    for entry in newest_first:
        name, sent = entry.conversation, entry.valid_from
        later = found.pop(name, None) or Conversation(name, 0, 0, 0, sent, sent)
        turns, tokens = later.turns + is_turn(entry), later.tokens + count_tokens(text_of(entry))
        found[name] = Conversation(name, later.messages + 1, turns, tokens, sent, later.last_time)
    return list(reversed(found.values()))

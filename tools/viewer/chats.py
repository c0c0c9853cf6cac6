"""Lays a transcript out as a chat: each tool call is joined with its result, and gaps and forks take their places."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import date
from urllib.parse import unquote

import msgspec

from eventstore import (
    Branch,
    ConversationInfo,
    EventStore,
    Memory,
    MessagePart,
    Point,
    Transcript,
    TranscriptGap,
    TranscriptMessage,
)
from eventstore.tools.viewer.entries.filters import Chip, chips_of

_REMOVALS = {None: "deleted", "removed": "trimmed", "merged": "compacted"}
_SESSION_REMOVALS = {"pop_item": "popped", "clear_session": "cleared"}  # by the reason that `AgentsSession` gives
_SIDES = {"user": "user", "system": "system", "developer": "system"}


class Said(msgspec.Struct):
    """A message with what its header shows. `removal` is the word for how it left the conversation, if it did."""

    message: TranscriptMessage
    removal: str | None
    chips: list[Chip]


class Block(msgspec.Struct):
    """A part of a message. A call has its `result`, and the message that `answered` it, if that is another one."""

    part: MessagePart
    result: MessagePart | None = None
    answered: Said | None = None


class Turn(msgspec.Struct):
    """A message as it is drawn. `day` is set for the first one of a day, and `forks` are the branches after it."""

    said: Said
    side: str
    blocks: list[Block]
    gaps: list[TranscriptGap]
    forks: list[Branch]
    day: date | None


class Chat(msgspec.Struct):
    """A transcript as it is drawn. `branch` is the one that is shown, if the thread has several or has ended."""

    transcript: Transcript
    title: str
    turns: list[Turn]
    last_gaps: list[TranscriptGap]
    branch: Branch | None


def title_of(namespace: str, name: str | None, kind: str) -> str:
    """Return a conversation's name or, for a session or a thread, its id."""
    if kind == "conversation":
        return name or "Messages without a conversation"
    own = unquote(namespace.rpartition("/")[2])
    return f"{own} / {name}" if name else own


def lay_out(
    transcript: Transcript, branches: Sequence[Branch] = (), following: Sequence[TranscriptMessage] = ()
) -> Chat:
    """Return a transcript as a chat. Calls also find their results among the messages that are `following` it."""
    gaps, forks = defaultdict[str | None, list[TranscriptGap]](list), defaultdict[str | None, list[Branch]](list)
    for gap in transcript.gaps:
        gaps[gap.before].append(gap)
    for branch in branches if transcript.conversation is None else ():
        if branch.id != transcript.branch and branch.fork_key:
            forks[branch.fork_key].append(branch)
    turns, calls = list[Turn](), dict[str | None, Block]()
    day, waiting = None, list[TranscriptGap]()
    for message in transcript.messages:
        said, key, sent = _said(message), message.entry.key, message.entry.valid_from.date()
        blocks = list(_unfolded(said, calls))
        waiting += gaps[key]
        if message.parts and not blocks:  # All of it is folded into its calls.
            turns[-1].forks += forks[key]
            continue
        side = "tool" if message.speaker == "tool" else _SIDES.get(str(message.entry.role), "assistant")
        turns.append(Turn(said, side, blocks, waiting, forks[key], None if sent == day else sent))
        day, waiting = sent, []
    for message in following:
        list(_unfolded(_said(message), calls))
    shown = next((each for each in branches if each.id == transcript.branch), None)
    is_plain = len(branches) == 1 and branches[0].status == "current"
    title = title_of(transcript.namespace, transcript.conversation, transcript.kind)
    return Chat(transcript, title, turns, waiting + gaps[None], None if is_plain else shown)


def has_open_call(chat: Chat) -> bool:
    return any(block.part.kind == "call" and not block.result for turn in chat.turns for block in turn.blocks)


def whole_chats(store: EventStore, info: ConversationInfo, after: int, until: Point) -> Iterator[Chat]:
    """Yield a conversation with the messages that were written after a seq, as at a point.

    Each other branch of a thread is a chat of its own, with only the messages that no earlier one has.
    """
    view = Memory(store, info.namespace).at(until)
    branches = view.branches() if info.kind == "thread" else []
    seen: set[tuple[str, int]] = set()
    for branch in [None, *(each.id for each in branches[1:] if each.seq > after or info.name is None)]:
        whole = view.transcript(info.name, branch=branch, limit=None, written_after=after)
        if messages := [each for each in whole.messages if (each.entry.key, each.entry.seq) not in seen]:
            seen.update((each.entry.key, version.seq) for each in messages for version in (each.entry, *each.earlier))
            yield lay_out(msgspec.structs.replace(whole, messages=messages), branches)


def _said(message: TranscriptMessage) -> Said:
    word = None
    if removal := message.removal:
        word = _REMOVALS.get(removal.deleted_as, removal.deleted_as)
        word = word if removal.deleted_as else _SESSION_REMOVALS.get(removal.reason or "", word)
    return Said(message, word, chips_of(message.entry))


def _unfolded(said: Said, calls: dict[str | None, Block]) -> Iterator[Block]:
    """Yield a message's blocks, except the results that go to an open call. Ids may be reused: the latest counts."""
    own: list[Block] = []
    for part in said.message.parts:
        if part.kind == "result" and (call := calls.pop(part.call_id, None)):
            call.result, call.answered = part, None if any(call is each for each in own) else said
            continue
        own.append(block := Block(part))
        if part.kind == "call":
            calls[part.call_id] = block
        yield block

"""Reads one page of a conversation, from a namespace's own messages or from its LangGraph thread."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from typing import NamedTuple

from eventstore.errors import InvalidInputError, NotFoundError
from eventstore.format.records import MAX_SEQ
from eventstore.log.points import check_seq
from eventstore.projections.entries.message_parts import transcript_message
from eventstore.projections.entries.own_transcript import Found, OwnMessages, message_key, seq_in
from eventstore.projections.entries.reader import EntryReader
from eventstore.projections.entries.schema import MESSAGE, is_message_key, is_thread_message_key
from eventstore.projections.entries.thread_messages import key_name, number_in
from eventstore.projections.entries.thread_transcript import Place, ThreadTranscript, open_thread
from eventstore.projections.entries.transcript_gaps import gaps_in
from eventstore.projections.entries.transcript_types import MessageFilter, Transcript, TranscriptMessage, kind_of
from eventstore.projections.threads.saver_events import TYPES as THREAD_TYPES

_Walk = Callable[..., Iterator[Found]]  # takes the first and the last position, and `reverse`


class Position(NamedTuple):
    """Which page is wanted."""

    after: str | None
    before: str | None
    around: str | int | None
    last: bool
    limit: int | None

    @property
    def key(self) -> str | None:
        return self.after or self.before or (self.around if isinstance(self.around, str) else None)


class _Page(NamedTuple):
    """The messages of a page, and the nearest one on each side of it."""

    messages: list[Found]
    previous: Found | None
    next: Found | None


def check_position(
    after: str | None, before: str | None, around: str | int | None, last: bool, limit: int | None
) -> Position:
    if sum(each is not None for each in (after, before, around)) + last > 1:
        raise InvalidInputError("Give only one of after, before, around and last.")
    for name, key in ("after", after), ("before", before), ("around", None if type(around) is int else around):
        if key is not None and not (isinstance(key, str) and (is_message_key(key) or is_thread_message_key(key))):
            raise InvalidInputError(f"{name} takes the key of a message, and {key!r:.60} is not one.")
    return Position(after, before, around, last, limit)


def read_transcript(
    reader: EntryReader, name: str | None, branch: str | None, position: Position, chosen: MessageFilter
) -> Transcript:
    """Return a page. A namespace's thread comes before its own messages, unless the position names one of those."""
    thread, key, seq = open_thread(reader, chosen), position.key, position.around
    is_own = key is not None and is_message_key(key)
    if isinstance(seq, int):
        event = reader.log.event(check_seq(seq, reader.point.seq))
        is_own = event.namespace == reader.namespace and event.type not in THREAD_TYPES
        is_own = is_own and is_message_key(event.key or "")
    if thread and not is_own:
        place, target = _place_in(thread, name, branch, position)
        if place:
            return _thread_page(reader, thread, place, position, target, chosen)
    if key and not is_own:
        raise NotFoundError(f"Namespace {reader.namespace!r} has no message {key!r} at this point.")
    if branch is not None and not thread:
        raise NotFoundError(f"Namespace {reader.namespace!r} is not a LangGraph thread, so it has no branches.")
    return _own_page(reader, name, position, chosen, is_thread=bool(thread) and not is_own)


def _place_in(
    thread: ThreadTranscript, name: str | None, branch: str | None, position: Position
) -> tuple[Place | None, int | None]:
    """Return the conversation and branch that a position is in, and the key of the message that it names."""
    place = thread.place(name, branch)
    if position.key:
        return thread.find_key(key := number_in(position.key), place), key
    if isinstance(position.around, int) and (found := thread.find_seq(position.around, place)):
        return found
    return place, None


def _thread_page(
    reader: EntryReader,
    thread: ThreadTranscript,
    place: Place,
    position: Position,
    key: int | None,
    chosen: MessageFilter,
) -> Transcript:
    page = _page(partial(thread.walk, place), position, None if key is None else place.rows().positions[key])
    # A step is erased only with all before it, and the messages that were still in the state then are not lost.
    first = [each.entry for each in page.messages[:1] if not page.previous and place.life.outline.lacks_start]
    gaps = gaps_in(reader.log, [(chosen.written_after, entry.seq, entry.key) for entry in first], set())
    lost = (gap for gap in gaps_in(reader.log, _ranges(reader, page, chosen), set()) if gap.status == "lost")
    gaps = [*(gap for gap in gaps if gap.status == "erased"), *lost]
    target = key_name(key) if key is not None and position.around is not None else None
    messages, sides = _messages(page), (page.previous is not None, page.next is not None)
    return Transcript(reader.namespace, place.name, "thread", place.path.id, messages, gaps, *sides, target)


def _own_page(
    reader: EntryReader, name: str | None, position: Position, chosen: MessageFilter, *, is_thread: bool
) -> Transcript:
    own, anchor, target = OwnMessages(reader, chosen), position.key and seq_in(position.key), None
    if position.around is not None:
        name, anchor, target = _own_target(reader, name, position.around)
    page = _page(partial(own.walk, name), position, anchor if isinstance(anchor, int) else None)
    gaps = gaps_in(reader.log, _ranges(reader, page, chosen), own.damaged)
    sides = page.previous is not None, page.next is not None
    kind = "thread" if is_thread and not page.messages else kind_of(reader.namespace, name)
    return Transcript(reader.namespace, name, kind, None, _messages(page), gaps, *sides, target)


def _ranges(reader: EntryReader, page: _Page, chosen: MessageFilter) -> list[tuple[int, int, str | None]]:
    """Return the seqs before each message of a page, and after a conversation's last. An edit does not move one."""
    ranges: list[tuple[int, int, str | None]] = []
    start = _first_seq(page.previous) if page.previous else chosen.written_after
    for found in page.messages:
        ranges.append((start, _first_seq(found) - 1, found.entry.key))
        start = max(start, _first_seq(found))
    return ranges if page.next else [*ranges, (start, reader.point.seq, None)]


def _first_seq(found: Found) -> int:
    return (*found.earlier, found.entry)[0].seq


def _own_target(reader: EntryReader, name: str | None, around: str | int) -> tuple[str | None, int, str | None]:
    """Return the conversation, the seq and the key of the message that a key or an event leads to.

    That is the message which the event wrote or removed, or else the last one that it cites. Without one, the page is
    that of the named conversation at the event's place.
    """
    if isinstance(around, str):
        seqs = [seq_in(around)]
    else:
        event = reader.log.event(around)
        is_here = event.namespace == reader.namespace and is_message_key(event.key or "")
        seqs = [seq_in(str(event.key))] if is_here else sorted(event.causes, reverse=True)
    for seq in (seq for seq in seqs if 0 < seq <= reader.point.seq):
        event = reader.log.event(seq)
        if (event.type, event.namespace, event.key) == (MESSAGE, reader.namespace, message_key(seq)):
            return event.data.get("conversation"), seq, event.key
        if event.is_placeholder and isinstance(around, str):
            return name, seq, None
    if isinstance(around, str):
        raise NotFoundError(f"Namespace {reader.namespace!r} has no message {around!r} at this point.")
    return name, around, None


def _page(walk: _Walk, position: Position, anchor: int | None) -> _Page:
    """Return a page. `anchor` is the position of the message that it is after, before or around."""
    limit = position.limit

    def take(first: int, last: int, count: int | None, *, reverse: bool) -> tuple[list[Found], Found | None]:
        found = walk(first, last, reverse=reverse)
        taken = list(islice(found, count))
        return taken[::-1] if reverse else taken, next(found, None)

    if position.last or position.before:
        split, count_before = MAX_SEQ if anchor is None else anchor, limit
    elif anchor is None or position.after:
        split, count_before = 0 if anchor is None else anchor + 1, 0
    else:
        split, count_before = anchor, limit and limit // 2
    earlier, previous = take(0, split - 1, count_before, reverse=True)
    count_after = 0 if position.last or position.before else limit and limit - len(earlier)
    later, following = take(split, MAX_SEQ, count_after, reverse=False)
    return _Page(earlier + later, previous, following)


def _messages(page: _Page) -> list[TranscriptMessage]:
    return [transcript_message(*found) for found in page.messages]

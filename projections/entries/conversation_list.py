"""Lists the conversations of a namespace and of those under it, with their counts, speakers and times."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice

import msgspec

from eventstore.errors import IntegrityError, InvalidInputError
from eventstore.format.events import Event
from eventstore.log.points import Point
from eventstore.log.txn import ReadTxn
from eventstore.log.view import LogView
from eventstore.projections.entries import resolve
from eventstore.projections.entries.message_parts import SYSTEM_ROLES, speaker_name, transcript_message
from eventstore.projections.entries.own_transcript import Found, OwnMessages, seq_in
from eventstore.projections.entries.reader import EntryReader
from eventstore.projections.entries.schema import (
    DELETE,
    MESSAGE,
    RETRACTION,
    Entry,
    entry_of,
    is_memory_event,
    is_message_key,
)
from eventstore.projections.entries.thread_transcript import Place, ThreadTranscript, open_thread
from eventstore.projections.entries.transcript_types import ConversationInfo, Kind, MessageFilter, kind_of
from eventstore.projections.fold.cache import cache_epoch
from eventstore.projections.fold.project import fold
from eventstore.util.times import from_us, to_us

_MAX_SPEAKERS = 4
_SPEAKER_SAMPLE = 12  # A thread's speakers are taken from this many of its first messages.


class _Tally(msgspec.Struct, array_like=True):
    """The totals of one conversation. `opening` is the seq of its first message that is not the system's."""

    first_us: int
    last_us: int = 0
    written: int = 0
    removed: int = 0
    opening: int = 0
    speakers: list[str] = []

    def add(self, entry: Entry) -> None:
        self.written += 1
        self.last_us = to_us(entry.stated_from) if entry.stated_from else entry.time_us
        if not self.opening and entry.role not in SYSTEM_ROLES:
            self.opening = entry.seq
        if len(self.speakers) < _MAX_SPEAKERS and (speaker := speaker_name(entry)) not in self.speakers:
            self.speakers.append(speaker)


class _Tallies(msgspec.Struct, array_like=True):
    """The totals by conversation, where "" is the one without a name, and the seqs of the removed messages."""

    by_name: dict[str, _Tally] = {}
    removed: dict[int, None] = {}

    def add(self, entry: Entry) -> _Tally:
        if (tally := self.by_name.get(entry.conversation or "")) is None:
            tally = self.by_name[entry.conversation or ""] = _Tally(to_us(entry.valid_from))
        tally.add(entry)
        return tally


class TallyFold:
    """The totals of a namespace's conversations, as a projection."""

    name = "memory.conversation_list"
    version = 1

    def __init__(self, log: LogView) -> None:
        self._log = log

    def initial(self) -> _Tallies:
        return _Tallies()

    def apply(self, state: _Tallies, event: Event) -> None:
        if event.type == MESSAGE and is_memory_event(event):
            state.add(entry_of(event))
        elif event.type in (DELETE, RETRACTION) and is_message_key(key := event.key or ""):
            if not 0 < (seq := seq_in(key)) < event.seq:
                return
            message = self._log.event(seq)
            if (message.type, message.namespace, message.key) != (MESSAGE, event.namespace, key):
                return
            point = Point(event.seq, event.time_us)
            is_removed = event.type == DELETE or not self._log.read_key(event.namespace, key, resolve.current, point)
            state.by_name[message.data.get("conversation") or ""].removed += is_removed - (seq in state.removed)
            if is_removed:
                state.removed[seq] = None
            else:
                state.removed.pop(seq, None)

    def dump(self, state: _Tallies) -> bytes:
        return msgspec.msgpack.encode(state)

    def load(self, data: bytes) -> _Tallies:
        return msgspec.msgpack.decode(data, type=_Tallies)


def list_conversations(
    reader: EntryReader, chosen: MessageFilter, below: bool, after: str | None
) -> Iterator[ConversationInfo]:
    """Check the cursor, and then lazily yield the conversations after it. A cursor is a count and a namespace."""
    count, _, start = ("0", "", "") if after is None else str(after).partition(":")
    if not (count.isascii() and count.isdigit() and len(count) < 19 and (after is None or start)):
        raise InvalidInputError(f"after takes the cursor of a listed conversation, and {after!r:.60} is not one.")
    names = _namespaces(reader) if below else [reader.namespace]
    return (
        msgspec.structs.replace(info, cursor=f"{number}:{namespace}")
        for namespace in islice(names, bisect_left(names, start), None)
        for number, info in _numbered(
            EntryReader(reader.log, namespace, reader.point), chosen, int(count) if namespace == start else 0
        )
    )


def _namespaces(reader: EntryReader) -> list[str]:
    """Return a namespace and all that were ever under it, sorted. The last such list is kept until they are written."""
    log, namespace = reader.log, reader.namespace
    if not log.read(ReadTxn.last_seq_below, namespace, reader.point.seq):
        return [namespace]
    kept: tuple[object, int, list[str]] | None = log.derived.get(_namespaces)
    identity, last = (cache_epoch(log), namespace), log.read(ReadTxn.last_seq_below, namespace)
    if kept is None or kept[0] != identity or kept[1] < min(last, reader.point.seq):
        kept = log.derived[_namespaces] = identity, last, sorted({namespace, *_names_under(log, namespace, last)})
    return kept[2]


def _names_under(log: LogView, namespace: str, until: int) -> set[str]:
    """Return the namespaces under one. The index names each by its first event, so past damage all events are read."""
    with suppress(IntegrityError):
        return set(log.namespaces(until, namespace))
    found, after = set[str](), 0
    while True:
        try:
            found.update(event.namespace for event in log.events_in(namespace, after, until, below=True))
        except IntegrityError as error:
            if error.seq is None or error.seq <= after:
                raise
            after = error.seq
        else:
            return found


def _numbered(reader: EntryReader, chosen: MessageFilter, skip: int) -> Iterator[tuple[int, ConversationInfo]]:
    """Yield one namespace's conversations after the first `skip`, each with its number: the thread's come first."""
    if reader.log.read(ReadTxn.last_seq_in, reader.namespace, reader.point.seq) <= chosen.written_after:
        return
    of_thread = _thread_infos(reader, chosen)
    yield from ((number, info) for number, info in islice(enumerate(of_thread, 1), skip, None) if info)
    own = OwnMessages(reader, chosen)
    tallies = _tallies(reader, own, chosen)
    if own.damaged and not tallies.by_name and skip <= len(of_thread):
        yield len(of_thread) + 1, _unreadable(reader.namespace, kind_of(reader.namespace, None))
    numbered = enumerate(tallies.by_name.items(), len(of_thread) + 1)
    for number, (name, tally) in islice(numbered, max(0, skip - len(of_thread)), None):
        first = next(own.everything(tally.opening, tally.opening), None)
        info = ConversationInfo(
            reader.namespace,
            name or None,
            kind_of(reader.namespace, name or None),
            tally.written - tally.removed,
            tally.removed,
            tally.speakers,
            transcript_message(*first) if first and not first.removal else None,
            from_us(tally.first_us),
            from_us(tally.last_us),
            is_damaged=bool(own.damaged),
        )
        yield number, info


def _tallies(reader: EntryReader, own: OwnMessages, chosen: MessageFilter) -> _Tallies:
    """Return the totals from the cache. With a filter, or past damage, it reads each message."""
    if not own.exist():
        return _Tallies()
    if chosen.is_empty:
        with suppress(IntegrityError):
            return fold(reader.log, TallyFold(reader.log), reader.namespace, reader.point.seq, below=False)
    return _count(own.everything(0, reader.point.seq))


def _unreadable(namespace: str, kind: Kind) -> ConversationInfo:
    return ConversationInfo(namespace, None, kind, 0, 0, [], None, None, None, is_damaged=True)


def _thread_infos(reader: EntryReader, chosen: MessageFilter) -> list[ConversationInfo | None]:
    """Describe the conversations of a namespace's thread. One damaged thread must not hide all the others."""
    try:
        thread = open_thread(reader, chosen)
        return [_thread_info(reader, thread, place, chosen) for place in thread.places()] if thread else []
    except IntegrityError:
        return [_unreadable(reader.namespace, "thread")]


def _count(messages: Iterable[Found]) -> _Tallies:
    tallies = _Tallies()
    for entry, removal, _ in messages:
        tallies.add(entry).removed += removal is not None
    return tallies


def _thread_info(
    reader: EntryReader, thread: ThreadTranscript, place: Place, chosen: MessageFilter
) -> ConversationInfo | None:
    """Describe a thread's conversation. With a filter, it is listed only if a branch has a message that passes."""
    messages = place.life.outline.ledger.messages
    rows = [row for row in place.rows().ordered if messages[row.number].seq > chosen.written_after]
    sample = list(filter(None, (thread.read(place, row) for row in rows[:_SPEAKER_SAMPLE])))
    branches = thread.count_branches() if place.name is None else 1
    if not sample:
        after = chosen.written_after
        if rows or chosen.matches or (after and not thread.was_written_after(place.name, after)):
            return None
        return ConversationInfo(reader.namespace, place.name, "thread", 0, 0, [], None, None, None, branches)
    removed = len(rows) if place.life.deleted_at else sum(bool(row.left_at) for row in rows)
    speakers = list(dict.fromkeys(speaker_name(each.entry) for each in sample))[:_MAX_SPEAKERS]
    opening = next((each for each in sample if each.entry.role not in SYSTEM_ROLES), None)
    seqs = [messages[(*row.earlier, row.number)[0]].seq for row in rows[:1] + rows[-1:]]
    first, last = (reader.log.event(seq).time for seq in seqs)
    shown = transcript_message(*opening) if opening and not opening.removal else None
    return ConversationInfo(
        reader.namespace, place.name, "thread", len(rows) - removed, removed, speakers, shown, first, last, branches
    )

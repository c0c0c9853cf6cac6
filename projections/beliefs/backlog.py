"""The backlog: the live messages that a memory has not yet learned from.

A learning event lists the messages that it covers, and lies in the namespace of the facts. A revert retracts it like
any write, which puts those messages back. The projection holds only what is unlearned, so with a recent cache its cost
does not grow with the history.
"""

from collections.abc import Iterable, Iterator, Set
from zlib import crc32

import msgspec

from eventstore.format.events import Event
from eventstore.format.validate import check_name
from eventstore.log.points import Point
from eventstore.log.view import LogView
from eventstore.projections.entries import resolve, system_events
from eventstore.projections.entries.reader import EntryReader
from eventstore.projections.entries.schema import (
    DELETE,
    MESSAGE,
    MESSAGE_PREFIX,
    Entry,
    has_known_version,
    is_memory_event,
    is_message_key,
    is_retraction,
    newer_format_error,
)
from eventstore.projections.entries.system_events import LEARNING_KEY
from eventstore.projections.fold.project import fold


class _Unlearned(msgspec.Struct, array_like=True):
    """The seqs of the messages that no learning event covers. A revert may bring back those that are `deleted`.

    `live` has a checksum of each one's conversation, so that choosing a conversation reads no other's messages.
    """

    live: dict[int, int] = {}
    deleted: set[int] = set()


class Backlog:
    """A projection of the messages that one namespace has not learned from: its own, and any folded from below it."""

    name = "memory.backlog"
    version = 2
    _reads_below = True  # for `Cache`: a learning event may cover messages in namespaces below

    def __init__(self, log: LogView, namespace: str) -> None:
        self._log, self._namespace = log, namespace

    def initial(self) -> _Unlearned:
        return _Unlearned()

    def apply(self, state: _Unlearned, event: Event) -> None:
        if event.type == MESSAGE and is_memory_event(event):
            state.live[event.seq] = _checksum(event.data.get("conversation"))
        elif is_message_key(key := event.key or "") and (event.type == DELETE or is_retraction(event)):
            seq = int(key.removeprefix(MESSAGE_PREFIX))
            if seq in state.live or seq in state.deleted:
                self._file(state, seq, event)
        elif key == LEARNING_KEY and event.namespace == self._namespace:
            if is_retraction(event):
                self._revert(state, event)
            else:
                _discard(state, _covered_by(event))

    def dump(self, state: _Unlearned) -> bytes:
        return msgspec.msgpack.encode((dict(sorted(state.live.items())), sorted(state.deleted)))

    def load(self, data: bytes) -> _Unlearned:
        return msgspec.msgpack.decode(data, type=_Unlearned)

    def _revert(self, state: _Unlearned, retraction: Event) -> None:
        """Apply a revert of learning events, or of an earlier revert. A message may be covered more than once."""
        log, namespace = self._log, self._namespace
        before, after = (
            log.read_key(namespace, LEARNING_KEY, resolve.retracted, seq)
            for seq in (retraction.seq - 1, retraction.seq)
        )
        affected = {message for seq in before ^ after for message in _covered_by(log.event(seq))}
        _discard(state, affected)
        for event in log.events_of(namespace, LEARNING_KEY, min(affected, default=retraction.seq), retraction.seq):
            if event.seq not in after:
                affected.difference_update(_covered_by(event))
        for seq in affected:
            self._file(state, seq, retraction)

    def _file(self, state: _Unlearned, seq: int, change: Event) -> None:
        """File an unlearned message as live or deleted, as it is just after an event. An erased one is neither."""
        _discard(state, [seq])
        if (message := self._log.event(seq)).type == MESSAGE:
            point = Point(change.seq, change.time_us)
            if self._log.read_key(message.namespace, str(message.key), resolve.current, point):
                state.live[seq] = _checksum(message.data.get("conversation"))
            else:
                state.deleted.add(seq)


class BacklogReader:
    """Reads one namespace's backlog. It keeps the state between reads, so each costs only the events since the last."""

    def __init__(self, below: bool) -> None:
        self._below = below
        self._state: _Unlearned | None = None
        self._seq = self._last_erasure = 0

    def seqs(self, reader: EntryReader) -> Set[int]:
        """Return the seqs of the live messages that were not learned from. The next read changes the result."""
        return self._live(reader).keys()

    def in_order(self, reader: EntryReader, conversation: str | None) -> Iterator[int]:
        """Yield those seqs in log order: all, or those of one conversation."""
        if conversation is None:
            return iter(sorted(self._live(reader)))
        wanted = _checksum(check_name(conversation, "conversation"))
        seqs = sorted(seq for seq, checksum in self._live(reader).items() if checksum == wanted)
        return (each.seq for each in map(reader.written, seqs) if each and each.conversation == conversation)

    def save(self, reader: EntryReader) -> None:
        """Advance the cache, which only a first read does by itself."""
        self._state = None
        self._live(reader)

    def _live(self, reader: EntryReader) -> dict[int, int]:
        log, namespace, until = reader.log, reader.namespace, reader.point.seq
        projection, last_erasure = Backlog(log, namespace), log.last_erasure()
        state, self._state = self._state, None  # An error must not leave it half advanced.
        if state is None or until < self._seq or last_erasure != self._last_erasure:
            state = fold(log, projection, namespace, until, below=self._below)
        else:
            for event in log.events_in(namespace, self._seq, until, below=self._below):
                projection.apply(state, event)
        self._state, self._seq, self._last_erasure = state, until, last_erasure
        return state.live


def unlearned_messages(reader: EntryReader, conversation: str | None, below: bool) -> Iterator[Entry]:
    """Yield the live messages that were not learned from, in log order: all, or those of one conversation."""
    return filter(None, map(reader.written, BacklogReader(below).in_order(reader, conversation)))


def _checksum(conversation: str | None) -> int:
    return crc32((conversation or "").encode()) & 0xFFFF


def _covered_by(event: Event) -> list[int]:
    if event.type != system_events.LEARNING:
        return []
    if not has_known_version(event):
        raise newer_format_error(event)
    messages: list[int] = event.data["messages"]
    return messages


def _discard(state: _Unlearned, seqs: Iterable[int]) -> None:
    for seq in seqs:
        state.live.pop(seq, None)
        state.deleted.discard(seq)

"""The conversations and branches of a LangGraph thread, as entries.

The outlines of the threads that were read last stay in the process, so a page reads only its own messages. They hold no
text.
"""

from bisect import bisect_left
from collections.abc import Iterator
from functools import cached_property
from typing import Any, Literal, NamedTuple

import msgspec

from eventstore.errors import NotFoundError
from eventstore.log.txn import ReadTxn
from eventstore.log.view import LogView
from eventstore.projections.entries import resolve
from eventstore.projections.entries.message_parts import transcript_message
from eventstore.projections.entries.own_transcript import Found
from eventstore.projections.entries.reader import EntryReader
from eventstore.projections.entries.schema import Entry
from eventstore.projections.entries.thread_messages import LedgerFold, is_step, key_name, read_entry, removal_entry
from eventstore.projections.entries.transcript_types import Branch, MessageFilter
from eventstore.projections.fold.cache import Cache, cache_epoch
from eventstore.projections.fold.project import fold
from eventstore.projections.threads.ledger import Ledger
from eventstore.projections.threads.outline import Outline, Path, Row, Rows
from eventstore.projections.threads.payloads import Payloads
from eventstore.projections.threads.saver_events import DELETION, ROOT_GRAPH, THREAD_KEY, has_thread
from eventstore.util.atfork import cache_lock

_MAX_OUTLINES = 256
_MAX_OUTLINED_ITEMS = 200_000  # messages and checkpoints, in all outlines but the last
_MAX_SEQS_TO_ADVANCE = 2000
# A long thread's cache points are far apart, so an outline from just before the point is kept too, for stepping back.
_SEQS_KEPT_BEHIND, _MIN_MESSAGES_TO_KEEP_BEHIND = 200, 1000


class Life(NamedTuple):
    """A thread from its start or its last deletion on: its outline, with its lock, and the seq of its deletion."""

    outline: Outline
    lock: Any
    deleted_at: int


class Place(NamedTuple):
    """One conversation on one branch."""

    life: Life
    name: str | None
    path: Path

    def rows(self) -> Rows:
        with self.life.lock:
            return self.life.outline.rows(self.name, self.path)


class ThreadTranscript:
    """Reads the conversations of one thread up to a seq, for the length of one call."""

    def __init__(self, log: LogView, namespace: str, until: int, chosen: MessageFilter) -> None:
        self._log, self._namespace, self._until, self._filter = log, namespace, until, chosen
        self._payloads = Payloads(log, namespace)

    def places(self) -> Iterator[Place]:
        """Yield each conversation on the current branch or, if it was deleted with the thread, on the last one."""
        seen = set[str | None]()
        for life in self._lives():
            if not seen:  # The main one comes first, and costs no search for the others.
                seen.add(None)
                yield Place(life, None, life.outline.paths[0])
            with life.lock:
                names = [name for name in life.outline.names if name not in seen]
            seen.update(names)
            yield from (Place(life, name, life.outline.paths[0]) for name in names)

    def was_written_after(self, name: str | None, seq: int) -> bool:
        """Say whether a conversation has a message, on any branch, that was written after a seq."""
        for life in self._lives():
            messages = life.outline.ledger.messages
            for path in life.outline.paths if messages and messages[-1].seq > seq else ():
                if any(messages[row.number].seq > seq for row in Place(life, name, path).rows().ordered):
                    return True
        return False

    def place(self, name: str | None, branch: str | None) -> Place | None:
        """Return a conversation on the branch that has the checkpoint with the id `branch`."""
        if branch is None:
            return next((place for place in self.places() if place.name == name), None)
        for life in self._lives():
            with life.lock:
                if path := life.outline.path_of.get(ROOT_GRAPH + branch):
                    return Place(life, name, path)
        raise NotFoundError(f"The thread {self._namespace!r} has no branch {branch!r:.80} at this point.")

    def find_key(self, key: int, preferred: Place | None) -> Place | None:
        """Return where a message is: in the preferred place if it is there, and else wherever it was last."""
        if preferred and key in preferred.rows().positions:
            return preferred
        for life in self._lives():
            versions = [number for number, each in enumerate(life.outline.ledger.messages) if each.key == key]
            for number in reversed(versions):
                if place := self._find(life, number, preferred):
                    return place
        return None

    def find_seq(self, seq: int, preferred: Place | None) -> tuple[Place, int] | None:
        """Return the place and key of the first message that an event wrote, or else of the last one before it."""
        event = self._log.event(seq)
        lives = [life for life in self._lives() if not life.deleted_at or seq <= life.deleted_at]
        for life in lives[-1:]:
            messages = life.outline.ledger.messages
            start = bisect_left(messages, seq, key=lambda each: each.seq)
            is_writer = start < len(messages) and messages[start].seq == seq
            with life.lock:
                path = life.outline.path_of.get(str(event.key)) if event.namespace == self._namespace else None
                last = None if is_writer else life.outline.last_message(event.key if path else None)
            if last is not None and path and not (preferred and preferred.name):
                preferred = Place(life, None, path)
            for number in [start] if is_writer else [start - 1 if last is None else last, start]:
                if 0 <= number < len(messages) and (place := self._find(life, number, preferred)):
                    return place, messages[number].key
        return None

    def walk(self, place: Place, first: int, last: int, *, reverse: bool) -> Iterator[Found]:
        """Yield the messages that pass the filter, and whose positions are from `first` to `last`."""
        rows = place.rows().ordered
        positions = range(first, min(last + 1, len(rows)))
        found = (self.read(place, rows[each]) for each in (reversed(positions) if reverse else positions))
        return filter(None, found)

    def read(self, place: Place, row: Row) -> Found | None:
        """Return a row's message, or None if the filter refuses it."""
        messages, chosen = place.life.outline.ledger.messages, self._filter
        message = messages[row.number]
        if message.seq <= chosen.written_after or not (entry := read_entry(self._payloads, message, place.name)):
            return None
        if chosen.matches and not chosen.matches(entry):
            return None
        earlier = (read_entry(self._payloads, messages[number], place.name) for number in row.earlier)
        return Found(entry, self._removal(place, row), tuple(filter(None, earlier)))

    def branches(self) -> Iterator[Branch]:
        """Yield the branches. Of those that are not current, only the ones with messages of their own count."""
        for life in self._lives():
            for path in life.outline.paths:
                with life.lock:
                    own, shared = life.outline.own_messages(path), life.outline.last_message(path.fork)
                if own or path is life.outline.paths[0]:
                    yield self._branch(life, path, own, shared)

    def count_branches(self) -> int:
        count = 0
        for life in self._lives():
            with life.lock:
                count += 1 + sum(bool(life.outline.own_messages(path)) for path in life.outline.paths[1:])
        return count

    def _branch(self, life: Life, path: Path, own: list[int], shared: int | None) -> Branch:
        outline, messages = life.outline, life.outline.ledger.messages
        saved = self._payloads.event(outline.ledger.checkpoints[path.keys[-1]].seq)
        first = read_entry(self._payloads, messages[own[0]], None) if own else None
        ended_by = outline.deleted_at(path.keys[-1]) or life.deleted_at
        return Branch(
            path.id,
            self._ending(ended_by) if ended_by else "current" if path is outline.paths[0] else "abandoned",
            saved.seq,
            saved.time_us,
            len(own),
            transcript_message(first) if first else None,
            None if shared is None else key_name(messages[shared].key),
            ended_by or None,
        )

    def _removal(self, place: Place, row: Row) -> Entry | None:
        if not (seq := row.left_at or place.life.deleted_at):
            return None
        event = self._payloads.event(seq)
        removal = removal_entry(event, place.life.outline.ledger.messages[row.number], place.name)
        if event.type != DELETION:
            return removal
        return msgspec.structs.replace(removal, deleted_as="reverted" if self._ending(seq) == "reverted" else None)

    def _ending(self, deletion: int) -> Literal["reverted", "deleted"]:
        return "reverted" if self._payloads.event(deletion).run else "deleted"  # Only a revert's deletions have a run.

    def _find(self, life: Life, number: int, preferred: Place | None) -> Place | None:
        with life.lock:
            is_here = preferred and preferred.life.outline is life.outline
            start = (preferred.name, preferred.path) if preferred and is_here else (None, life.outline.paths[0])
            found = life.outline.find(number, start)
        return found and Place(life, *found)

    def _lives(self) -> Iterator[Life]:
        """Yield the thread's lives that have a checkpoint, the latest first."""
        for until, deleted_at in [(self._until, 0), *((seq - 1, seq) for seq in self._deletions)]:
            outline, lock = _outline_at(self._payloads, until)
            with lock:
                has_checkpoints = bool(outline.paths)
            if has_checkpoints:
                yield Life(outline, lock, deleted_at)

    @cached_property
    def _deletions(self) -> list[int]:
        events = self._log.events_of(self._namespace, THREAD_KEY, 0, self._until, reverse=True)
        return [event.seq for event in events if event.type == DELETION and is_step(event)]


def open_thread(reader: EntryReader, chosen: MessageFilter) -> ThreadTranscript | None:
    """Return the reader of the namespace's thread, or None if it has none. That takes one seek."""
    log, until = reader.log, reader.point.seq
    if not log.read(has_thread, reader.namespace):
        return None
    if chosen.valid_us is not None:
        until = log.read(resolve.cut_for, reader.point, chosen.valid_us)
    return ThreadTranscript(log, reader.namespace, until, chosen)


class _Outlines:
    """The outlines that were used last, each with its lock, by namespace and by the seq of the thread's last event."""

    def __init__(self, epoch: tuple[int, int]) -> None:
        self.epoch, self._lock = epoch, cache_lock()
        self._kept: dict[tuple[str, int], tuple[Outline, Any]] = {}

    def nearest(self, namespace: str, seq: int) -> tuple[int, tuple[Outline, Any] | None]:
        with self._lock:
            best = max((at for name, at in self._kept if name == namespace and at <= seq), default=0)
            if found := self._kept.pop((namespace, best), None):
                self._kept[namespace, best] = found
            return best, found

    def keep(self, namespace: str, seq: int, outline: Outline) -> tuple[Outline, Any]:
        with self._lock:
            size = sum(len(each.ledger.messages) + len(each.ledger.checkpoints) for each, _ in self._kept.values())
            while size > _MAX_OUTLINED_ITEMS or len(self._kept) >= _MAX_OUTLINES:
                oldest = self._kept.pop(next(iter(self._kept)))[0].ledger
                size -= len(oldest.messages) + len(oldest.checkpoints)
            return self._kept.setdefault((namespace, seq), (outline, cache_lock()))


def _outline_at(payloads: Payloads, until: int) -> tuple[Outline, Any]:
    """Return a thread's outline and its lock. A thread that has grown a little is advanced from its last outline."""
    log, namespace, epoch = payloads.log, payloads.namespace, cache_epoch(payloads.log)
    outlines: _Outlines | None = log.derived.get(_Outlines)
    if outlines is None or outlines.epoch != epoch:
        outlines = log.derived[_Outlines] = _Outlines(epoch)
    seq = log.read(ReadTxn.last_seq_in, namespace, until)
    kept_seq, kept = outlines.nearest(namespace, seq)
    if kept and kept_seq == seq:
        return kept
    if kept and seq - kept_seq <= _MAX_SEQS_TO_ADVANCE:
        ledger = Ledger(kept[0].ledger.dump())
    else:
        saved = Cache(log, LedgerFold(payloads), namespace).seqs()  # To begin just before one would forgo it.
        kept_seq = max(0, seq - _SEQS_KEPT_BEHIND, *(each for each in saved if each <= seq))
        ledger = fold(log, LedgerFold(payloads), namespace, kept_seq, below=False)
        if kept_seq < seq and len(ledger.messages) >= _MIN_MESSAGES_TO_KEEP_BEHIND:
            outlines.keep(namespace, kept_seq, Outline(ledger))
            ledger = Ledger(ledger.dump())
    for event in filter(is_step, log.events_in(namespace, kept_seq, seq, below=False)):
        ledger.apply(payloads, event)
    return outlines.keep(namespace, seq, Outline(ledger))

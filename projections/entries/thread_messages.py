"""The messages of a LangGraph thread, as entries. They are read from the saver's events, and have none of their own.

An entry has the seq, time, run and causes of the event that first wrote its message, so several can share a seq.
"""

from collections.abc import Collection, Iterable, Iterator
from functools import cached_property
from typing import Any

import msgspec

from eventstore.format.events import Event
from eventstore.log.view import LogView
from eventstore.projections.entries.schema import THREAD_MESSAGE_PREFIX, Change, Entry, newer_format_error
from eventstore.projections.fold.project import fold
from eventstore.projections.threads.branch import BranchTracker, Shown, all_messages, main_messages
from eventstore.projections.threads.ledger import ROOT, Ledger
from eventstore.projections.threads.payloads import Payloads
from eventstore.projections.threads.saver_events import PART, TYPES, has_known_version, is_thread_event
from eventstore.projections.threads.shapes import as_chat, placeholder
from eventstore.projections.threads.values import Undecoded
from eventstore.projections.threads.versions import Message

ORIGIN = "langgraph"
REMOVED = "removed"  # the `deleted_as` of a message that has left the current branch


class LedgerFold:
    """A thread's ledger as a projection."""

    name = "memory.thread"
    version = 1
    _state_bytes_per_event = 8192  # for `StateCache`: a step is slow to apply, and the state is quick to save

    def __init__(self, payloads: Payloads) -> None:
        self._payloads = payloads

    def initial(self) -> Ledger:
        return Ledger()

    def apply(self, state: Ledger, event: Event) -> None:
        if is_step(event):
            state.apply(self._payloads, event)

    def dump(self, state: Ledger) -> bytes:
        return state.dump()

    def load(self, data: bytes) -> Ledger:
        return Ledger(data)


class ThreadReader:
    """Reads the messages of one thread up to a seq, for the length of one call."""

    def __init__(self, log: LogView, namespace: str, until: int) -> None:
        self._payloads, self._until = Payloads(log, namespace), until

    def newest_first(self, conversation: str | None) -> Iterator[Entry]:
        """Yield the messages of the main conversation, or of a named one, each read when it is needed."""
        if conversation is None:
            return self._entries(Shown(number, None) for number in reversed(main_messages(self._ledger)))
        return self._entries(each for each in reversed(self._shown.values()) if each.conversation == conversation)

    def entries(self) -> Iterator[Entry]:
        """Yield the messages of all conversations in order, the main one first."""
        return self._entries(self._shown.values())

    def channels(self) -> Iterator[tuple[str, str, list[Entry]]]:
        """Yield the graph, the name and all the messages of each channel of messages."""
        for graph, channel, numbers in self._ledger.current():
            if numbers or (graph == ROOT and channel in self._ledger.channels):
                yield graph, channel, list(self._entries(Shown(number, None) for number in numbers))

    def get(self, key: str) -> Entry | None:
        return self._entry(self._shown.get(number_in(key)))

    def history(self, key: str | None = None) -> list[Entry]:
        """Return each arrival, edit and removal of the messages, or of one, oldest first. It replays the thread.

        A message that comes back, as when a rewind is undone, has the seq of the event that brought it back. One
        that a subgraph has handed on is listed once, in the conversation where it ended.
        """
        found: list[Entry] = []
        positions: dict[int, int] = {}  # by number, where each version was last listed
        for event, message, before, after in self._changes():
            if key is not None and key != key_name(message.key):
                continue
            if after is None:
                found.append(removal_entry(event, message, before and before.conversation))
            elif before and before.number == after.number and (position := positions.get(after.number)) is not None:
                found[position] = msgspec.structs.replace(found[position], conversation=after.conversation)
            elif entry := read_entry(
                self._payloads, message, after.conversation, event if after.number in positions else None
            ):
                positions[after.number] = len(found)
                found.append(entry)
        return sorted(found, key=lambda entry: entry.seq)

    def changes_since(self, start: "ThreadReader", keys: Collection[str] | None) -> list[Change]:
        """Return the messages that differ from those of another reader: first the removed, and then in their order."""
        olds, news = start._shown, self._shown
        differing = (
            (key, olds.get(key), news.get(key))
            for key in (*(key for key in olds if key not in news), *news)
            if (keys is None or key_name(key) in keys) and start._digest(key) != self._digest(key)
        )
        pairs = [(key_name(key), start._entry(old), self._entry(new)) for key, old, new in differing]
        has_removals = start._until < self._until and any(new is None for _, _, new in pairs)
        history = reversed(self.history()) if has_removals else ()
        removals = {entry.key: entry for entry in history if entry.deleted and entry.seq > start._until}
        namespace = self._payloads.namespace
        return [
            Change(namespace, key, old, new, None if new else removals.get(key))
            for key, old, new in pairs
            if old or new
        ]

    def place_of(self, entry: Entry) -> list[Any]:
        """Return where in its event a message is stored, in a form that holds none of its text."""
        key = number_in(entry.key)
        return next((_place(each) for each in self._ledger.messages if (each.seq, each.key) == (entry.seq, key)), [])

    def first_written(self, seq: int, places: Any = None) -> list[Entry]:
        """Return the messages that an event first wrote: all, or those at a list of places from `place_of`."""
        written = (each for each in self._ledger.messages if each.seq == seq)
        chosen = (each for each in written if type(places) is not list or _place(each) in places)
        return list(filter(None, (read_entry(self._payloads, each, None) for each in chosen)))

    @cached_property
    def _ledger(self) -> Ledger:
        payloads = self._payloads
        return fold(payloads.log, LedgerFold(payloads), payloads.namespace, self._until, below=False)

    @cached_property
    def _shown(self) -> dict[int, Shown]:
        return all_messages(self._ledger)

    def _changes(self) -> Iterator[tuple[Event, Message, Shown | None, Shown | None]]:
        """Yield each change to the branch: its event, the message's latest version, and its place before and after."""
        payloads, tracker = self._payloads, BranchTracker(Ledger())
        for event in filter(is_step, payloads.log.events_in(payloads.namespace, 0, self._until, below=False)):
            tracker.ledger.apply(payloads, event)
            for before, after in tracker.changes():
                if shown := after or before:
                    yield event, tracker.ledger.messages[shown.number], before, after

    def _digest(self, key: int) -> int | None:
        return self._ledger.messages[self._shown[key].number].digest if key in self._shown else None

    def _entry(self, shown: Shown | None) -> Entry | None:
        return shown and read_entry(self._payloads, self._ledger.messages[shown.number], shown.conversation)

    def _entries(self, shown: Iterable[Shown]) -> Iterator[Entry]:
        return filter(None, map(self._entry, shown))


def is_step(event: Event) -> bool:
    """Say whether an event can change a thread's messages. It raises for a version that this release cannot read."""
    if event.type not in TYPES:
        return False
    if not has_known_version(event):
        raise newer_format_error(event)
    return event.type != PART and is_thread_event(event)


def read_entry(payloads: Payloads, message: Message, conversation: str | None, by: Event | None = None) -> Entry | None:
    """Return a message's entry, or None if it has just been erased. `by` takes the place of its own event."""
    if (event := payloads.event(message.seq)).is_placeholder:
        return None
    if isinstance(message.slot, str):
        value = event.data["values"][message.slot]
    else:
        value = event.data["writes"][message.slot][2]
    item = payloads.item(value, message.offset, message.size) if message.size else payloads.load(value)
    chat = placeholder(item.why) if isinstance(item, Undecoded) else as_chat(item)
    return msgspec.structs.replace(
        _written(by or event, message, conversation),
        value=chat.message["content"],
        message=chat.message,
        origin={"format": ORIGIN, "fields": chat.extra},
    )


def key_name(key: int) -> str:
    return f"{THREAD_MESSAGE_PREFIX}{key:016x}"


def number_in(key: str) -> int:
    return int(key.removeprefix(THREAD_MESSAGE_PREFIX), 16)


def _place(message: Message) -> list[Any]:
    return [message.slot if isinstance(message.slot, int) else -1, message.offset, message.size]


def removal_entry(event: Event, message: Message, conversation: str | None) -> Entry:
    return msgspec.structs.replace(_written(event, message, conversation), deleted=True, deleted_as=REMOVED)


def _written(event: Event, message: Message, conversation: str | None) -> Entry:
    by = event.seq, event.time_us, event.actor, event.run, event.reason, event.causes
    key = key_name(message.key)
    return Entry(event.namespace, key, None, *by, kind="message", stratum=None, grade=None, conversation=conversation)

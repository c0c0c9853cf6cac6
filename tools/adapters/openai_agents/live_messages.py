"""Reads a session's last messages from the log, at a cost that does not grow with the number of deleted ones.

A revert can undo a tool's output and keep its call, or the reverse, and a model's API refuses either alone. So the
messages that a revert leaves without their partners are *hidden*: they are live in the memory, and are not items. So
are those that an erasure leaves.
"""

from bisect import bisect_left
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import groupby
from typing import Any, NamedTuple, TypedDict

from eventstore.errors import EventStoreError
from eventstore.format.events import Event
from eventstore.log.drafts import numbered_key
from eventstore.log.points import Point
from eventstore.log.view import LogView
from eventstore.projections.entries import resolve
from eventstore.projections.entries.reader import EntryReader, current_entry
from eventstore.projections.entries.schema import (
    MESSAGE,
    MESSAGE_PREFIX,
    Entry,
    entry_of,
    is_memory_event,
    is_message_key,
    is_retraction,
)
from eventstore.projections.entries.tool_calls import call_ids, call_ids_in, exchanges
from eventstore.projections.entries.upkeep import is_short
from eventstore.projections.fold.project import fold
from eventstore.tools.adapters.turns import Item, is_opaque

_MAX_EVENTS_PASSED = 32
_MAX_REVERTED_CALLS = 256
_MAX_STEP_ITEMS = 64  # how far from a message an erased partner is looked for, if no cause names it


class Messages(NamedTuple):
    """Messages, oldest first. A new message with one of `watched_ids` may be hidden, or end the hiding of others."""

    events: list[Event]
    watched_ids: frozenset[str] = frozenset()

    def entries(self) -> list[Entry]:
        return list(map(entry_of, self.events))


def last_messages(reader: EntryReader, limit: int | None, *, include_hidden: bool = False) -> Messages:
    """Return the last live messages, without reading the deleted ones."""
    if include_hidden or not (last_erasure := reader.log.last_erasure()):
        return _read_back(reader, limit, include_hidden)
    wanted = None if limit is None else limit + _MAX_STEP_ITEMS
    events, watched_ids = _read_back(reader, wanted, False)
    broken = list(_broken_by_erasure(reader.log, events, last_erasure))
    if broken and len(events) == wanted:
        events, watched_ids = last_messages(reader, None)
    else:
        hidden = {entry.seq for group in broken for entry in group}
        events = [event for event in events if event.seq not in hidden]
        watched_ids = watched_ids.union(*(call_ids(entry)[0] for group in broken for entry in group))
    return Messages(events if limit is None else events[max(0, len(events) - limit) :], watched_ids)


def save_live_messages(log: LogView, namespace: str) -> None:
    """Bring the cache of live messages up to date, so that the next process need not replay what was deleted."""
    with suppress(EventStoreError):  # The deletes are durable, and must not seem to have failed.
        if not is_short(log, namespace, until := log.seq()):
            fold(log, _LiveMessages(log), namespace, until, below=False)


def _broken_by_erasure(log: LogView, events: list[Event], last_erasure: int) -> Iterator[list[Entry]]:
    """Yield the groups of messages that cannot be sent since a part of them was erased. The log has no more of it."""
    if not events or events[0].seq > last_erasure:
        return
    entries = list(map(entry_of, events))
    waiting: set[str] = set()
    for entry in entries:  # Where an id is used again, an exchange would pair such an output with an older call.
        calls, results = call_ids(entry)
        if entry.causes and results and results.isdisjoint(waiting) and _answers_erased(log, entry):
            yield [entry]
        waiting -= results
        waiting |= calls
    for exchange in exchanges(entries):
        if exchange.is_whole:
            continue
        lost_call = exchange.lacks_call and any(_answers_erased(log, entry) for entry in exchange.messages)
        if lost_call or (exchange.unanswered and _precedes_erased(log, exchange.messages[0].seq)):
            yield exchange.messages
    steps: list[list[Entry]] = []
    for entry in entries:
        if entry.causes and not entry.sources and is_opaque(entry.message or {}):
            if not (steps and steps[-1][-1].seq == entry.seq - 1 and not log.event(entry.seq - 1).ends_batch):
                steps.append([])
            steps[-1].append(entry)
    for step in steps:
        first, last = step[0], log.event(step[-1].seq)
        before = log.event(first.seq - 1) if first.seq - 1 in first.causes else None
        lost_start = before and before.is_placeholder and not before.ends_batch
        if lost_start or (not last.ends_batch and log.event(last.seq + 1).is_placeholder):
            yield step


def _answers_erased(log: LogView, entry: Entry) -> bool:
    """Say whether a message is the output of an erased call. One that cites no call has it shortly before."""
    if not call_ids(entry)[1]:
        return False
    candidates = entry.causes[:1] or range(max(1, entry.seq - _MAX_STEP_ITEMS), entry.seq)
    return any(log.event(seq).is_placeholder for seq in candidates)


def _precedes_erased(log: LogView, seq: int) -> bool:
    """Say whether something later in an event's batch was erased."""
    for event in map(log.event, range(seq, seq + _MAX_STEP_ITEMS)):
        if event.is_placeholder or event.ends_batch:
            return event.is_placeholder
    return False


def _read_back(reader: EntryReader, limit: int | None, include_hidden: bool) -> Messages:
    """Return the last messages that are neither deleted nor hidden by a revert.

    It reads the log backwards, and so needs no cache for a session that has only grown or lost a few messages.
    """
    found: dict[int, Event] = {}
    deleted: set[int] = set()
    events = reader.log.events_in(reader.namespace, 0, reader.point.seq, below=False, reverse=True)

    def needs_projection(other: Event) -> bool:
        if not changes_message(other):
            return False
        deleted.add(seq_of_message(other))
        return is_retraction(other) or len(deleted) > _MAX_EVENTS_PASSED + len(found) // 4

    while len(found) != limit and (event := next(events, None)):
        if not adds_message(event):
            if needs_projection(event):
                return _by_projection(reader, limit, found, include_hidden)
        elif event.seq not in deleted:
            found[event.seq] = event
    messages = list(reversed(found.values()))
    # Past the limit, it reads on to the calls of the outputs, in case of a revert.
    uncalled, passed = unmatched_ids(map(item_of, messages)) if len(found) == limit else set(), 0
    while uncalled and (event := next(events, None)):
        if adds_message(event):
            uncalled -= call_ids_in(item_of(event))[0]
        if (passed := passed + 1) > _MAX_EVENTS_PASSED or (not adds_message(event) and needs_projection(event)):
            return _by_projection(reader, limit, found, include_hidden)
    return Messages(messages)


def unmatched_ids(oldest_first: Iterable[Item]) -> set[str]:
    """Return the ids of the calls that these messages answer, and that are not among them."""
    made: set[str] = set()
    unmatched: set[str] = set()
    for calls, results in map(call_ids_in, oldest_first):
        unmatched |= results - made
        made |= calls
    return unmatched


def _by_projection(reader: EntryReader, limit: int | None, found: dict[int, Event], include_hidden: bool) -> Messages:
    """Return the last messages that the projection lists. The log confirms those that were not `found` in it yet."""
    state = fold(reader.log, _LiveMessages(reader.log), reader.namespace, reader.point.seq, below=False)
    hidden = set() if include_hidden else {seq for _, seqs in state["hidden"] for seq in seqs}
    seqs = [seq for seq in state["live"] if seq not in hidden][-(limit or 0) :]
    unread = [message_key(seq) for seq in seqs if seq not in found]
    older = filter(None, reader.resolve_many(unread, lambda key: resolve.current(key, reader.point)))
    watched_ids = frozenset(state["reverted_calls"]).union(*(ids for ids, _ in state["hidden"]))
    return Messages([*older, *(found[seq] for seq in seqs if seq in found)], watched_ids)


class _State(TypedDict):
    live: list[int]  # ascending
    hidden: list[list[list[Any]]]  # for each group of messages, the ids of the outputs that it awaits, and its seqs
    reverted_calls: list[str]  # A run that was waiting for approval may still add their outputs.


class _LiveMessages:
    """A projection of which of a namespace's messages are live, and which of those are hidden."""

    name = "agents.messages"
    version = 2

    def __init__(self, log: LogView) -> None:
        self._log = log

    def initial(self) -> _State:
        return {"live": [], "hidden": [], "reverted_calls": []}

    def apply(self, state: _State, event: Event) -> None:
        live = state["live"]
        if adds_message(event):
            live.append(event.seq)
            if state["hidden"] or state["reverted_calls"]:
                self._pair(state, entry_of(event))
        elif changes_message(event):
            seq = seq_of_message(event)
            start, end = bisect_left(live, seq), bisect_left(live, seq + 1)
            live[start:end] = [seq] if is_retraction(event) and self._is_live_after(event) else []
            if is_retraction(event):
                self._note_reverted(state, seq, is_live=seq in live[start : start + 1])
                if not self._is_followed_by_another(event):
                    state["hidden"] = list(self._incomplete([self._log.event(each) for each in live]))

    def _pair(self, state: _State, added: Entry) -> None:
        """Hide an output whose call was reverted, or show the call that was awaiting it. Ids may be used again."""
        calls, results = call_ids(added)
        state["reverted_calls"] = [name for name in state["reverted_calls"] if name not in calls]
        groups = (([name for name in ids if name not in calls], seqs) for ids, seqs in state["hidden"])
        state["hidden"] = [[ids, seqs] for ids, seqs in groups if results.isdisjoint(ids)]
        if not results.isdisjoint(state["reverted_calls"]):
            state["hidden"].append([[], [added.seq]])

    def _note_reverted(self, state: _State, seq: int, *, is_live: bool) -> None:
        message = self._log.event(seq)
        if adds_message(message) and (calls := call_ids_in(item_of(message))[0]):
            others = [name for name in state["reverted_calls"] if name not in calls]
            state["reverted_calls"] = others if is_live else [*others, *sorted(calls)][-_MAX_REVERTED_CALLS:]

    def _incomplete(self, live: list[Event]) -> Iterator[list[list[Any]]]:
        live = list(filter(adds_message, live))  # Any may have been erased meanwhile.
        for exchange in exchanges(map(entry_of, live)):
            if not exchange.is_whole:
                yield [[] if exchange.lacks_call else sorted(exchange.unanswered), [e.seq for e in exchange.messages]]
        # Encrypted items do not show which are calls, so all that was saved of one step stays together.
        opaque = [event for event in live if is_opaque(item_of(event))]
        first_of: dict[int, int] = {}
        for event in opaque:
            first_of[event.seq] = first_of.get(event.seq - 1, event.seq) if self._continues_step(event) else event.seq
        for _, group in groupby(opaque, lambda event: first_of[event.seq]):
            step = list(group)
            following = None if step[-1].ends_batch else self._log.event(step[-1].seq + 1)
            goes_on = following and following.namespace == step[0].namespace and self._continues_step(following)
            if self._continues_step(step[0]) or goes_on:
                yield [[], [event.seq for event in step]]

    def _continues_step(self, event: Event) -> bool:
        is_linked = event.type == MESSAGE and not event.source_count and event.seq - 1 in event.causes
        return is_linked and not self._log.event(event.seq - 1).ends_batch

    def _is_followed_by_another(self, retraction: Event) -> bool:
        """Say whether the same revert goes on with this namespace's messages."""
        if retraction.ends_batch:
            return False
        following = self._log.event(retraction.seq + 1)
        return following.namespace == retraction.namespace and is_retraction(following) and changes_message(following)

    def _is_live_after(self, retraction: Event) -> bool:
        """Return whether the message is live after a revert, which may undo it, its delete, or an earlier revert."""
        point = Point(retraction.seq, retraction.time_us)
        return self._log.read_key(retraction.namespace, str(retraction.key), current_entry, point) is not None


def adds_message(event: Event) -> bool:
    return event.type == MESSAGE and is_memory_event(event)


def item_of(message: Event) -> Item:
    item: Item = message.data["message"]
    return item


def changes_message(event: Event) -> bool:
    return (is_memory_event(event) or is_retraction(event)) and is_message_key(event.key or "")


def message_key(seq: int) -> str:
    return numbered_key(MESSAGE_PREFIX, seq)


def seq_of_message(change: Event) -> int:
    return int(str(change.key).removeprefix(MESSAGE_PREFIX))

"""Following causes: back from an event to why it was written, and forward to all that came from it."""

from collections import deque

import msgspec

from eventstore import streams
from eventstore.errors import InvalidInputError, NotFoundError
from eventstore.events import Event, HasSeq
from eventstore.log import Log
from eventstore.names import check_name
from eventstore.projections.memory import marks
from eventstore.projections.memory.view import MemoryView, reading_of
from eventstore.store import EventStore, log_of

DEFAULT_DEPTH, MAX_DEPTH = 10, 100


class Cause(msgspec.Struct):
    """An event with its causes. It `has_more` if those are not given here: too deep, told elsewhere, or only shown."""

    event: Event
    causes: list["Cause"] = []
    has_more: bool = False


def why(source: EventStore | MemoryView, what: str | int | HasSeq, *, depth: int = DEFAULT_DEPTH) -> Cause:
    """Return an event and the tree of its causes, down to the entries that a receipt says the agent was shown.

    `what` is a seq or, of a memory, a key: then the event is its entry's, or else the last write to it.
    """
    if type(depth) is not int or not 0 <= depth <= MAX_DEPTH:
        raise InvalidInputError(f"depth must be from 0 to {MAX_DEPTH}, not {depth!r:.40}.")
    log, until = _scope(source)
    root = Cause(_event(log, until, _seq_of_key(source, what) if isinstance(what, str) else what))
    waiting, told = deque([(root, depth)]), set()
    while waiting:
        node, levels = waiting.popleft()
        event = node.event
        if not levels or event.seq in told:
            node.has_more = bool(event.causes)
            continue
        told.add(event.seq)
        node.causes = [Cause(_event(log, until, seq)) for seq in event.causes]
        shown = event.data["shown"] if event.type == marks.RECEIPT else 0
        waiting += ((cause, 0 if position < shown else levels - 1) for position, cause in enumerate(node.causes))
    return root


def impact(source: EventStore | MemoryView, what: str | int | HasSeq) -> list[Event]:
    """Return the events that came from one, directly or not, in any namespace. It reads the log from there on."""
    log, until = _scope(source)
    reached = {seq := _event(log, until, _seq_of_key(source, what) if isinstance(what, str) else what).seq}
    found = []
    for event in streams.all_events(log, seq, until):
        if not reached.isdisjoint(event.causes):
            reached.add(event.seq)
            found.append(event)
    return found


def check_seq(what: object, until: int) -> int:
    seq = getattr(what, "seq", what)
    if type(seq) is not int or not 1 <= seq <= until:
        raise InvalidInputError(f"There is no event {seq!r:.40}: the log has {until:,}.")
    return seq


def _scope(source: EventStore | MemoryView) -> tuple[Log, int]:
    if isinstance(source, MemoryView):
        reading = reading_of(source)
        return reading.log, reading.point.seq
    return log_of(source), log_of(source).seq(None)


def _seq_of_key(source: EventStore | MemoryView, key: str) -> int:
    if not isinstance(source, MemoryView):
        raise InvalidInputError("A key is one of a namespace: pass a Memory instead of the store.")
    reading = reading_of(source.at(None))
    entry = reading.get(check_name(key, "key"), include_expired=True) or next(reading.history(key, reverse=True), None)
    if entry is None:
        raise NotFoundError(f"No {key!r} in namespace {reading.namespace!r}.")
    return entry.seq


def _event(log: Log, until: int, what: object) -> Event:
    seq = check_seq(what, until)
    return next(streams.all_events(log, seq - 1, seq, placeholders=True))

"""Memory's events that are no entries. Each type has a reserved key of its own, so finding one is a seek.

They stand in the namespace that they concern, and go when it is erased.
"""

from collections.abc import Iterator

from eventstore import indexes, lookups, streams
from eventstore.backends.base import Reader
from eventstore.events import Event
from eventstore.log import Log
from eventstore.names import RESERVED_KEY_PREFIX
from eventstore.projections.memory.entries import VERSION, too_new

SETTINGS = "memory.settings"
TOUCH = "memory.touch"
RECEIPT = "memory.receipt"
MAINTENANCE = "memory.maintenance"
COMPLETION = "memory.completion"
HANDOVER = "memory.handover"
SNAPSHOT = "memory.snapshot"
HEADER = "memory.header"
REPEAT = "memory.repeat"
MARKS = frozenset({SETTINGS, TOUCH, RECEIPT, MAINTENANCE, COMPLETION, HANDOVER, SNAPSHOT, HEADER, REPEAT})


def key_of(mark: str) -> str:
    return RESERVED_KEY_PREFIX + mark.removeprefix("memory.")


def last(reader: Reader, namespace: str, mark: str, until: int) -> Event | None:
    slot = indexes.slot_of(namespace, key_of(mark))
    while seq := indexes.last_listed(reader, slot + indexes.UNDATED, until):
        if _is(mark, event := lookups.event_in_slot(reader, slot, seq)):
            return event
        until = seq - 1
    return None


def first_after(reader: Reader, namespace: str, mark: str, after: int, until: int) -> Event | None:
    slot = indexes.slot_of(namespace, key_of(mark))
    while (seqs := indexes.list_after(reader, slot + indexes.UNDATED, after)) and seqs[0] <= until:
        after = seqs[0]
        if _is(mark, event := lookups.event_in_slot(reader, slot, after)):
            return event
    return None


def every(log: Log, namespace: str, mark: str, until: int, *, reverse: bool = False) -> Iterator[Event]:
    events = streams.of_key(log, namespace, key_of(mark), 0, until, reverse=reverse)
    return (event for event in events if _is(mark, event))


def _is(mark: str, event: Event) -> bool:
    """A user's own event may have the same key."""
    if event.type == mark and event.version != VERSION:
        raise too_new(event)
    return event.type == mark

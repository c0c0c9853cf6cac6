"""System events: those of a memory that are not entries, such as its settings and receipts.

Each type has a reserved key of its own, so finding one takes a seek. They are in the namespace that they concern, and
are erased with it.
"""

from collections.abc import Iterator

from eventstore.format.events import Event
from eventstore.format.validate import RESERVED_KEY_PREFIX
from eventstore.log import lineage
from eventstore.log.txn import ReadTxn
from eventstore.log.view import LogView
from eventstore.projections.entries.schema import has_known_version, newer_format_error

SETTINGS = "memory.settings"
TOUCH = "memory.touch"
RECEIPT = lineage.RECEIPT
MAINTENANCE = "memory.maintenance"
COMPLETION = "memory.completion"
HANDOVER = "memory.handover"
SNAPSHOT = "memory.snapshot"
HEADER = "memory.header"
REPEAT = "memory.repeat"
LEARNING = "memory.learning"
SYSTEM_TYPES = frozenset(
    {SETTINGS, TOUCH, RECEIPT, MAINTENANCE, COMPLETION, HANDOVER, SNAPSHOT, HEADER, REPEAT, LEARNING}
)


def key_of(event_type: str) -> str:
    """Return the reserved key of a type of system event."""
    return RESERVED_KEY_PREFIX + event_type.removeprefix("memory.")


LEARNING_KEY = key_of(LEARNING)  # A revert retracts events of this key, as it does those of an entry's.


def last(txn: ReadTxn, namespace: str, event_type: str, until: int) -> Event | None:
    """Return the last system event of a type up to a seq, or None."""
    versions = txn.key(namespace, key_of(event_type))
    while seq := versions.last_undated(until):
        if _is(event_type, event := versions.event(seq)):
            return event
        until = seq - 1
    return None


def first_after(txn: ReadTxn, namespace: str, event_type: str, after: int, until: int) -> Event | None:
    """Return the first system event of a type with `after < seq <= until`, or None."""
    versions = txn.key(namespace, key_of(event_type))
    return next(
        (event for event in map(versions.event, versions.undated(after, until)) if _is(event_type, event)), None
    )


def every(log: LogView, namespace: str, event_type: str, until: int, *, reverse: bool = False) -> Iterator[Event]:
    """Yield the system events of a type up to a seq."""
    events = log.events_of(namespace, key_of(event_type), 0, until, reverse=reverse)
    return (event for event in events if _is(event_type, event))


def _is(event_type: str, event: Event) -> bool:
    """Say whether an event has this type. A user's own event may have the same key."""
    if event.type == event_type and not has_known_version(event):
        raise newer_format_error(event)
    return event.type == event_type

"""Expiry: an entry ends when its TTL runs out, or when its task is completed."""

import msgspec

from eventstore.format.events import Event
from eventstore.log.points import Point
from eventstore.log.txn import ReadTxn
from eventstore.projections.entries import system_events
from eventstore.projections.entries.attributes import WORKING_TASK
from eventstore.projections.entries.schema import Entry, entry_of
from eventstore.util.times import to_us


def can_expire(entry: Entry) -> bool:
    """Say whether an entry has a TTL, or ends when its task is completed."""
    return entry.expires_at is not None or entry.stratum == WORKING_TASK


def apply_expiry(txn: ReadTxn, event: Event | None, point: Point, include_expired: bool) -> Entry | None:
    """Return the entry for a key's current version, or None if it has expired by the point.

    An expired version still hides the earlier ones. With `include_expired`, it is returned, marked as expired.
    """
    if event is None:
        return None
    entry = entry_of(event)
    if not can_expire(entry):
        return entry
    ends = [] if entry.expires_at is None or to_us(entry.expires_at) > point.time_us else [entry.expires_at]
    if entry.stratum == WORKING_TASK and (
        completion := system_events.first_after(txn, entry.namespace, system_events.COMPLETION, entry.seq, point.seq)
    ):
        ends.append(completion.time)
    if not ends:
        return entry
    return msgspec.structs.replace(entry, expires_at=min(ends), expired=True) if include_expired else None

"""The start of a range of events, as the commands and the report take it from their options."""

from eventstore import EventStore
from eventstore.log.points import At
from eventstore.util.times import EARLIEST_US, from_us, start_us


def start_of(store: EventStore, since: str | None, after: str | None) -> At:
    """Return the point after which a range begins: just before the time `since`, or `after`, or the log's start."""
    if since is None:
        return 0 if after is None else after
    since_us = start_us(since)
    if since_us > store.point().time_us:
        store.point(since)  # Raises for a future time, quoting it as the user wrote it.
    return store.point(from_us(since_us - 1) if since_us > EARLIEST_US else 0)

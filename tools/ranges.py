"""Where a range of events begins."""

from eventstore import EventStore
from eventstore.points import At as At
from eventstore.times import EARLIEST_US, from_us, start_us


def start_of(store: EventStore, since: str | None, after: str | None) -> At:
    """Return the point after which it begins: just before the time `since`, or `after`, or the log's start."""
    if since is None:
        return 0 if after is None else after
    since_us = start_us(since)
    if since_us > store.point().time_us:
        store.point(since)  # It refuses the future, in the user's own words.
    return store.point(from_us(since_us - 1) if since_us > EARLIEST_US else 0)

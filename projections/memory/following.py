"""A namespace's changes as they come, or those of one stratum."""

from collections.abc import Iterator
from functools import partial

import msgspec

from eventstore.events import Event
from eventstore.log import Log
from eventstore.points import At, Point
from eventstore.projections.memory import marks
from eventstore.projections.memory.entries import Entry, entry_of, is_change
from eventstore.projections.memory.reading import Reading
from eventstore.projections.memory.traits import STRATA, WORKING_TASK, check_choice
from eventstore.queries import Pause, Query


def watch(
    log: Log, namespace: str, after: At, stratum: str | None, timeout_seconds: float | None
) -> Iterator[Entry | Pause]:
    if stratum is not None:
        check_choice(stratum, STRATA, "stratum")
    query = Query(namespace, None, None, None, None)
    return query.watch(log, log.seq(after), timeout_seconds, partial(_changes, log, namespace, stratum))


def _changes(log: Log, namespace: str, stratum: str | None, event: Event) -> Iterator[Entry]:
    """A stratum also changes when a key leaves it: by a delete, for another stratum, or when its task is done."""
    if event.namespace != namespace:
        return
    before = Reading(log, namespace, Point(event.seq - 1, event.time_us))
    if event.type == marks.COMPLETION and stratum in (None, WORKING_TASK):
        for task in before.tail(WORKING_TASK):
            yield msgspec.structs.replace(task, expires_at=event.time, expired=True)
    elif is_change(event):
        entry = entry_of(event)
        if stratum in (None, entry.stratum) or _stratum_of(before, entry.key) == stratum:
            yield entry


def _stratum_of(reading: Reading, key: str) -> str | None:
    entry = reading.get(key, include_expired=True)
    return entry.stratum if entry else None

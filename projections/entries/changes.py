"""The changes to a namespace's entries: between two points for `diff`, and as they happen for `follow`."""

from collections.abc import Collection, Iterator
from functools import partial

import msgspec

from eventstore.format.events import Event
from eventstore.log.follow import EventQuery, Pause
from eventstore.log.log import Log
from eventstore.log.points import At, Point
from eventstore.log.view import LogView
from eventstore.projections.entries import system_events
from eventstore.projections.entries.attributes import STRATA, WORKING_TASK, check_choice
from eventstore.projections.entries.reader import EntryReader
from eventstore.projections.entries.schema import Change, Entry, entry_of, has_metadata, has_same_value, is_change


def differences(first: EntryReader, second: EntryReader, keys: Collection[str] | None = None) -> list[Change]:
    """Return, by key, how the entries' values and metadata differ between two readers' points.

    The messages of a LangGraph thread come last, in the thread's order.
    """
    pairs = (
        first.paired_with(second)
        if keys is None
        else zip(*(each.get_many(keys) for each in (first, second)), strict=True)
    )
    changes = []
    for old, new in pairs:
        if old and not new:
            changes.append(Change(first.namespace, old.key, old, None, _deletion(old, first, second)))
        elif new and not (old and has_same_value(old, new) and has_metadata(old, new.metadata)):
            changes.append(Change(first.namespace, new.key, old, new))
    changes.sort(key=lambda change: change.key)
    if (end := second.thread()) and (start := first.thread()):
        changes += end.changes_since(start, keys)
    return changes


def _deletion(entry: Entry, first: EntryReader, second: EntryReader) -> Entry | None:
    """Return the delete that ended the key's value, unless that had expired or ended before."""
    deletion = next((write for write in second.history(entry.key, first.point.seq) if write.deleted), None)
    return deletion if deletion and second.at(Point(deletion.seq - 1, deletion.time_us)).get(entry.key) else None


def watch(
    log: Log, namespace: str, after: At, stratum: str | None, timeout_seconds: float | None
) -> Iterator[Entry | Pause]:
    """Yield the writes after a point as they come, and the pauses in which the caller is to wait for more."""
    if stratum is not None:
        check_choice(stratum, STRATA, "stratum")
    query = EventQuery(namespace, None, None, None, None)
    view = log.view()  # The watch brings a shared log up to date before it yields an event.
    return query.watch(log, view.seq(after), timeout_seconds, partial(_changes, view, namespace, stratum))


def _changes(log: LogView, namespace: str, stratum: str | None, event: Event) -> Iterator[Entry]:
    """Yield the entries that an event changes.

    A stratum also changes when a key leaves it: by a delete, by a put into another stratum, or when its task is
    completed.
    """
    if event.namespace != namespace:
        return
    before = EntryReader(log, namespace, Point(event.seq - 1, event.time_us))
    if event.type == system_events.COMPLETION and stratum in (None, WORKING_TASK):
        for task in before.tail(WORKING_TASK):
            yield msgspec.structs.replace(task, expires_at=event.time, expired=True)
    elif is_change(event):
        entry = entry_of(event)
        if stratum in (None, entry.stratum) or _stratum_of(before, entry.key) == stratum:
            yield entry


def _stratum_of(reader: EntryReader, key: str) -> str | None:
    entry = reader.get(key, include_expired=True)
    return entry.stratum if entry else None

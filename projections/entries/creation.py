"""Finding when a key was created: when the run of versions began that no delete or expiry has interrupted since.

That is `created_at` for LangGraph's items. An update of an item records it, so that reading it takes one step, and so
that it outlives the retention of the first version. For other versions it is found by walking back through the key.
"""

from datetime import datetime
from typing import Any

from eventstore.log.points import Point
from eventstore.log.txn import KeyVersions
from eventstore.projections.entries import resolve
from eventstore.projections.entries.reader import apply_expiry
from eventstore.projections.entries.schema import PUT, Entry, entry_of

_MAX_REMEMBERED_WALKS = 100_000


def created_at(key: KeyVersions, entry: Entry) -> datetime:
    """Return when an entry's key was created. A walk is made once in a process, until the next erasure."""
    if recorded := recorded_creation(entry.origin, entry.item):
        return recorded
    if (earlier := _continued_version(key, entry)) is None:
        return entry.valid_from
    walks: dict[tuple[int, int], datetime] = key.txn.view().derived.setdefault(created_at, {})
    name = entry.seq, key.txn.last_erasure()
    if (found := walks.get(name)) is None:
        if len(walks) >= _MAX_REMEMBERED_WALKS:
            walks.clear()
        found = walks[name] = min(_walk_back(key, earlier), entry.valid_from)
    return found


def recorded_creation(origin: dict[str, Any] | None, item: dict[str, Any] | None) -> datetime | None:
    """Return the time of creation that a put records. That of an imported item's origin comes first."""
    imported = origin.get("fields", {}).get("created_at") if origin else None
    if type(imported) is datetime:
        return imported
    return item.get("created_at") if item else None


def _walk_back(key: KeyVersions, entry: Entry) -> datetime:
    while not (recorded := recorded_creation(entry.origin, entry.item)):
        if (earlier := _continued_version(key, entry)) is None:
            return entry.valid_from
        entry = earlier
    return recorded


def _continued_version(key: KeyVersions, entry: Entry) -> Entry | None:
    """Return the version of its key that an entry copies, as after a revert, or else the live one that it replaced."""
    if entry.sources:
        source = key.txn.event(entry.sources[0])
        if (source.type, source.namespace, source.key) == (PUT, entry.namespace, entry.key):
            return entry_of(source)
    before = Point(entry.seq - 1, entry.time_us)
    return apply_expiry(key.txn, resolve.current(key, before), before, False)

"""Fitting what a file says of one memory of mem0 to what earlier imports brought.

A delete here holds only from when it is written. So for mem0's earlier deletion, the versions get its time as their
valid_until, and the delete follows them. A version that was imported before its end or its metadata were known is
retracted and written again, which a revert of this import undoes like any other write.
"""

import math
from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import Any

from msgspec.structs import replace

from eventstore.projections.memory.entries import Entry, entry_of
from eventstore.projections.memory.traits import Traits
from eventstore.projections.memory.writes import Write
from eventstore.times import format_us, to_us
from eventstore.tools.formats import MEM0
from eventstore.tools.importers.batching import ADDED, PRESENT, Step
from eventstore.tools.importers.keyed import OVERTAKEN, Version
from eventstore.tools.importers.targets import Target, is_imported, name_for

_INSTANT = timedelta(microseconds=1)


class Merge:
    """`rows` are in the file's order, and a deletion among them has the value None.

    A change whose time is unknown has no valid_from. Its valid_until then holds the memory's birth.
    """

    def __init__(self, target: Target, rows: list[Version]) -> None:
        self._target, self._rows = target, rows
        self._stored = {event.seq: _version_of(entry_of(event)) for event in target.puts() if is_imported(event)}

    def is_of(self, user: str) -> bool:
        return any(user_of(version) == user for version in (*self._rows, *self._stored.values()))

    def step(self) -> Step:
        target, past = self._target, self._target.past
        known, new, outcomes = dict(self._stored), [], []
        for row in _in_order(self._rows):
            if earlier := target.imported_as(_name(row))[0]:
                if earlier in known and past.deleted_us is None and not past.is_edited_since:
                    known[earlier] = _joined(known[earlier], row)
                    outcomes += [ADDED] if known[earlier] != self._stored[earlier] else []
            elif self._is_overtaken(row):
                outcomes.append(OVERTAKEN)
            else:
                outcomes.append(ADDED)
                new.append(row)
        deletion = new.pop() if new and new[-1].value is None else None
        end = deletion.valid_from if deletion else None
        anew = {seq: ended for seq, version in known.items() if (ended := _ended(version, end)) != self._stored[seq]}
        versions = sorted((*anew.values(), *(_ended(version, end) for version in new)), key=_start_us)
        writes = [self._write(version) for version in (*versions, deletion) if version]
        outcomes += [PRESENT] * (len(self._rows) - len(outcomes))
        return Step(outcomes, target.guarded(writes, anew) if writes else ())

    def _is_overtaken(self, row: Version) -> bool:
        past = self._target.past
        if row.value is None or row.valid_from is None:
            return past.is_edited_since or past.deleted_us is not None
        return self._target.has_overtaken(row.valid_from)

    def _write(self, version: Version) -> Write:
        writer, (_, free) = self._target.writer, self._target.imported_as(_name(version))
        if version.value is not None:
            return version.write(writer).once(free)
        reason = f"deleted in mem0 at {format_us(to_us(version.valid_from))}" if version.valid_from else None
        return writer.explained(writer.reason or reason, ()).delete(version.key).once(free)


def user_of(version: Version) -> str | None:
    user = _fields_of(version).get("user_id")
    return None if user is None else str(user)


def _name(version: Version) -> str:
    """It leaves out all that get_all and the history say differently. A memory is deleted only once."""
    return name_for(MEM0, version.key, *(() if version.value is None else (version.value, version.valid_from)))


def _version_of(entry: Entry) -> Version:
    traits = Traits(expires_at=entry.expires_at, origin=entry.origin)
    return Version(entry.key, entry.value, entry.stated_from, entry.valid_until, traits)


def _in_order(rows: Iterable[Version]) -> list[Version]:
    """Give each change a time, and make one of those that both get_all and the history have. A deletion is last."""
    by_name: dict[str, Version] = {}
    latest: datetime | None = None
    for row in rows:
        if row.value is not None:
            if row.valid_from is None and (earliest := latest or row.valid_until):
                row = replace(row, valid_from=earliest + _INSTANT, valid_until=None)
            latest = row.valid_from
        name = _name(row)
        by_name[name] = _joined(by_name[name], row) if name in by_name else row
    return sorted(by_name.values(), key=lambda row: (row.value is None, _start_us(row)))


def _joined(version: Version, other: Version) -> Version:
    """Return the version with what only the other has: the history lacks the user and the metadata."""
    origin = {"format": MEM0, "fields": _fields_of(other) | _fields_of(version)}
    expires_at = version.traits.expires_at or other.traits.expires_at
    return replace(version, traits=Traits(expires_at=expires_at, origin=origin))


def _ended(version: Version, end: datetime | None) -> Version:
    if end is None or version.valid_from is None:
        return version
    return replace(version, valid_until=max(end, version.valid_from + _INSTANT))


def _fields_of(version: Version) -> dict[str, Any]:
    fields: dict[str, Any] = (version.traits.origin or {}).get("fields", {})
    return fields


def _start_us(version: Version) -> float:
    return to_us(version.valid_from) if version.valid_from else math.inf

"""Merging a file's records of one mem0 memory with the versions that earlier imports wrote.

A delete takes effect only when it is written. So for a deletion that mem0 made earlier, the versions get its time as
their `valid_until`, and the delete follows them. A version that was imported before its end or its metadata were known
is retracted and written again. A revert of the import undoes that like any other write.
"""

import math
from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import Any

from msgspec.structs import replace

from eventstore.projections.entries.attributes import Attributes
from eventstore.projections.entries.schema import Entry, entry_of
from eventstore.projections.entries.writer import PendingWrite
from eventstore.tools.ingest.batching import ADDED, PRESENT, ImportStep
from eventstore.tools.ingest.key_state import KeyState, is_imported, version_name
from eventstore.tools.ingest.keyed import SUPERSEDED, Version
from eventstore.tools.ingest.metadata import FIELD, metadata_from
from eventstore.tools.present.format_names import MEM0
from eventstore.util.times import format_us, to_us

_INSTANT = timedelta(microseconds=1)


class MemoryMerge:
    """Plans the writes for one memory.

    `rows` are in the file's order, and a deletion among them has the value None. A change whose time is unknown has no
    `valid_from`, and its `valid_until` then holds the time when the memory was created.
    """

    def __init__(self, key_state: KeyState, rows: list[Version]) -> None:
        self._key_state, self._rows = key_state, rows
        self._stored = {event.seq: _version_of(entry_of(event)) for event in key_state.puts() if is_imported(event)}

    def is_of(self, user: str) -> bool:
        return any(user_of(version) == user for version in (*self._rows, *self._stored.values()))

    def step(self) -> ImportStep:
        key_state, history = self._key_state, self._key_state.history
        known, new, outcomes = dict(self._stored), [], []
        for row in _in_order(self._rows):
            if earlier := key_state.find_imported(_name(row))[0]:
                if earlier in known and history.deleted_us is None and not history.is_edited_since:
                    known[earlier] = _joined(known[earlier], row)
                    outcomes += [ADDED] if known[earlier] != self._stored[earlier] else []
            elif self._is_superseded(row):
                outcomes.append(SUPERSEDED)
            else:
                outcomes.append(ADDED)
                new.append(row)
        deletion = new.pop() if new and new[-1].value is None else None
        end = deletion.valid_from if deletion else None
        rewritten = {
            seq: ended for seq, version in known.items() if (ended := _ended(version, end)) != self._stored[seq]
        }
        versions = sorted((*rewritten.values(), *(_ended(version, end) for version in new)), key=_start_us)
        writes = [self._write(version) for version in (*versions, deletion) if version]
        outcomes += [PRESENT] * (len(self._rows) - len(outcomes))
        return ImportStep(outcomes, key_state.guarded(writes, rewritten) if writes else ())

    def _is_superseded(self, row: Version) -> bool:
        history = self._key_state.history
        if row.value is None or row.valid_from is None:
            return history.is_edited_since or history.deleted_us is not None
        return self._key_state.has_superseded(row.valid_from)

    def _write(self, version: Version) -> PendingWrite:
        writer, (_, free) = self._key_state.writer, self._key_state.find_imported(_name(version))
        if version.value is not None:
            return replace(with_metadata(version), undated=True).write(writer).with_idempotency_key(free)
        reason = f"deleted in mem0 at {format_us(to_us(version.valid_from))}" if version.valid_from else None
        return writer.with_reason(writer.reason or reason, ()).delete(version.key).with_idempotency_key(free)


def user_of(version: Version) -> str | None:
    user = _fields_of(version).get("user_id")
    return None if user is None else str(user)


def with_metadata(version: Version) -> Version:
    """Return the version with mem0's metadata and categories as its metadata.

    Versions are compared without it, by their origin, so that those which release 0.1.0 imported are not written again.
    """
    fields = _fields_of(version)
    return replace(version, metadata=metadata_from({name: fields.get(name) for name in (FIELD, "categories")}))


def _name(version: Version) -> str:
    """Return a version's idempotency key.

    It omits the fields in which `get_all` and `history` differ. A deletion's omits the time, since there is only one.
    """
    return version_name(MEM0, version.key, *(() if version.value is None else (version.value, version.valid_from)))


def _version_of(entry: Entry) -> Version:
    attributes = Attributes(expires_at=entry.expires_at, origin=entry.origin)
    return Version(entry.key, entry.value, entry.stated_from, entry.valid_until, attributes)


def _in_order(rows: Iterable[Version]) -> list[Version]:
    """Sort the rows by time, with a deletion last. Give each change a time, and merge duplicate rows."""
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
    """Return the version with the other's extra fields. The history lacks the user and the metadata."""
    origin = {"format": MEM0, "fields": _fields_of(other) | _fields_of(version)}
    expires_at = version.attributes.expires_at or other.attributes.expires_at
    return replace(version, attributes=Attributes(expires_at=expires_at, origin=origin))


def _ended(version: Version, end: datetime | None) -> Version:
    """Return the version with an end, which is at least a microsecond after its start."""
    if end is None or version.valid_from is None:
        return version
    return replace(version, valid_until=max(end, version.valid_from + _INSTANT))


def _fields_of(version: Version) -> dict[str, Any]:
    fields: dict[str, Any] = (version.attributes.origin or {}).get("fields", {})
    return fields


def _start_us(version: Version) -> float:
    return to_us(version.valid_from) if version.valid_from else math.inf

"""What has become of one version of a key by a later point."""

from typing import Literal

import msgspec

from eventstore.projections.entries import resolve
from eventstore.projections.entries.reader import EntryReader
from eventstore.projections.entries.schema import Entry, has_metadata, has_same_value, is_thread_message_key
from eventstore.projections.entries.thread_messages import ThreadReader
from eventstore.projections.memory.view import MemoryView, reader_of


class VersionStatus(msgspec.Struct, frozen=True):
    """A version's `state`, and its key's `current` entry.

    It is "unchanged" while the key has the same value and metadata, "expired" also if its valid time has ended, and
    "scheduled" if that has not begun.
    """

    state: Literal["unchanged", "changed", "deleted", "reverted", "expired", "scheduled"]
    current: Entry | None


class StatusReader:
    """Reads what has become of versions, of any namespace, by a view's point.

    It reads each LangGraph thread once, so keep it for one call only.
    """

    def __init__(self, view: MemoryView) -> None:
        self._reader = reader_of(view)
        self._threads: dict[str, ThreadReader] = {}

    def status(self, version: Entry) -> VersionStatus:
        log, point, namespace = self._reader.log, self._reader.point, version.namespace
        reader = EntryReader(log, namespace, point)
        if not is_thread_message_key(version.key):
            return _status(reader, version, reader.get(version.key, include_expired=True))
        thread = self._threads.setdefault(namespace, ThreadReader(log, namespace, point.seq))
        return _status(reader, version, thread.get(version.key))


def _status(reader: EntryReader, version: Entry, latest: Entry | None) -> VersionStatus:
    key = version.key
    current = None if latest is None or latest.expired else latest
    if latest and latest.seq == version.seq:
        return VersionStatus("unchanged" if current else "expired", current)
    if reader.log.read_key(version.namespace, key, resolve.retracted_among, reader.point.seq, [version.seq]):
        return VersionStatus("reverted", current)
    if version.message is None and version.valid_from > reader.point.time:
        return VersionStatus("deleted" if _is_deleted(reader, version) else "scheduled", current)
    if latest is None:
        is_deleted = is_thread_message_key(key) or _is_deleted(reader, version)
        return VersionStatus("deleted" if is_deleted else "expired", None)
    if has_same_value(latest, version) and has_metadata(latest, version.metadata) and latest.message == version.message:
        return VersionStatus("unchanged" if current else "expired", current)
    return VersionStatus("changed", current)


def _is_deleted(reader: EntryReader, version: Entry) -> bool:
    later = reader.history(version.key, version.seq, reverse=True)
    return any(entry.deleted and not entry.reverted and entry.deleted_as != "reverted" for entry in later)

"""Describes each write to a key by what it did to the key's value when it was written."""

from collections.abc import Iterator
from typing import Any

import msgspec

from eventstore import Entry, Event, EventStore, IntegrityError, Memory
from eventstore.tools.present.json_values import dump_json
from eventstore.tools.viewer.event_reader import event_at

_UNDOING_TYPES = ("memory.retraction", "memory.completion")  # A revert's copy of a value cites one of these last.


class Version(msgspec.Struct, frozen=True):
    """A write, and the value that held `before` it.

    `action` is "added", "changed", "restored", or how it was deleted. A write that left the value as it was is
    "back-dated", "scheduled" or "superseded". `undone` has the seqs that were reverted to restore it.
    """

    entry: Entry
    action: str
    before: Entry | None
    undone: tuple[int, ...] = ()

    @property
    def took_effect(self) -> bool:
        return self.action not in ("back-dated", "scheduled", "superseded")

    @property
    def metadata_changes(self) -> Iterator[tuple[str, str | None, str | None]]:
        """Yield the name and the old and new JSON of each field of the metadata that differs."""
        old = _as_json(self.before.metadata if self.before and self.took_effect else None)
        new = old if self.entry.deleted else _as_json(self.entry.metadata)
        return ((name, old.get(name), new.get(name)) for name in old | new if old.get(name) != new.get(name))


def describe_versions(store: EventStore, history: list[Entry], start: int, stop: int) -> list[Version]:
    """Describe a key's writes from `start` to `stop`, counted from the newest.

    A retraction and the copy that follows it are one version.
    """
    newest_first, versions = history[::-1], []
    for position in range(start, min(stop, len(history))):
        entry = newest_first[position]
        undoing = _undoing(store, newest_first[position - 1]) if position and entry.deleted else None
        if undoing and undoing.seq == entry.seq:
            continue
        previous = newest_first[position + 1] if position + 1 < len(history) else None
        versions.append(_describe(store, entry, previous))
    return versions


def _describe(store: EventStore, entry: Entry, previous: Entry | None) -> Version:
    undoing = _undoing(store, entry)
    retraction = undoing if undoing and undoing.type == "memory.retraction" else None
    before: Entry | None = previous if previous and not previous.deleted else None
    after: Entry | None = entry
    if entry.kind != "message":
        memory = Memory(store, entry.namespace)
        try:
            before = memory.at((retraction or entry).seq - 1).get(entry.key, valid_at=entry.time, include_expired=True)
            after = memory.at(entry.seq).get(entry.key, include_expired=True)
        except IntegrityError:
            pass  # Next to a damaged event, the previous write has to stand for the previous value.
    if before and (before.expired or (before.expires_at and before.expires_at <= entry.time)):
        before = None
    if entry.deleted:
        return Version(entry, entry.deleted_as or "deleted", before)
    if undoing:
        return Version(entry, "restored", before, retraction.causes if retraction else ())
    if after and after.seq == entry.seq:
        return Version(entry, "changed" if before else "added", before)
    action = "scheduled" if entry.valid_from > entry.time else "back-dated" if entry.stated_from else "superseded"
    return Version(entry, action, before)


def _undoing(store: EventStore, entry: Entry) -> Event | None:
    """Return the event whose revert made a put restore an earlier value, if it is such a put."""
    if not entry.sources or len(entry.causes) == len(entry.sources):
        return None
    cause = event_at(store, entry.causes[-1])
    return cause if isinstance(cause, Event) and cause.type in _UNDOING_TYPES else None


def _as_json(metadata: dict[str, Any] | None) -> dict[str, str]:
    return {name: dump_json(value) for name, value in (metadata or {}).items()}

"""The files of a memory at one point, as one command sees and changes them.

A file is the entry under its path. A directory is there as long as a key begins with its path and a slash. So that one
outlives its last file, as on a disk, it then gets an entry of its own: that very prefix, with the value None.
"""

import msgspec

from eventstore import indexes, streams
from eventstore.backends.base import Reader, Within
from eventstore.points import Point
from eventstore.projections.memory.committing import still
from eventstore.projections.memory.entries import Entry
from eventstore.projections.memory.reading import Reading
from eventstore.projections.memory.traits import STATED, Traits
from eventstore.projections.memory.writes import Write, Writer
from eventstore.tools.adapters.anthropic.paths import ROOT, is_reachable, parents_of


class Tree:
    """It notes all that is read, and its writes go in only if that still holds. Reads do not see those writes."""

    def __init__(self, reading: Reading, writer: Writer) -> None:
        self._reading = reading
        self._writer = writer
        self._seen: dict[str, Entry | None] = {}
        self._listed: list[str] = []
        self._writes: list[Write] = []

    def file(self, key: str) -> Entry | None:
        return None if key == ROOT else self._seen.setdefault(key, self._reading.get(key))

    def below(self, key: str) -> list[Entry]:
        """Return the entries in a directory, at any depth, with its own if it has one."""
        prefix = key + "/"
        found = self._reading.log.read(self._entries_near, prefix)
        entries = [entry for entry in found if entry.key.startswith(prefix)]
        self._listed.append(prefix)
        self._seen |= {entry.key: entry for entry in entries}
        return sorted((entry for entry in entries if is_reachable(entry.key)), key=lambda entry: entry.key.split("/"))

    def entries_at(self, key: str) -> list[Entry]:
        """Return a file, or else all that makes up a directory."""
        return [file] if (file := self.file(key)) else self.below(key)

    def exists(self, key: str) -> bool:
        return key == ROOT or bool(self.entries_at(key))

    def is_under_a_file(self, key: str) -> bool:
        return any(map(self.file, parents_of(key)))

    def create(self, key: str, text: str) -> None:
        self._writes.append(self._writer.put(key, text, Traits()))

    def edit(self, file: Entry, text: str) -> None:
        """The new version has most of the old one's text. As its copy, it is erased and reverted with it."""
        self._writes.append(self._writer.copy(msgspec.structs.replace(file, value=text), None, grade=STATED))

    def move(self, entry: Entry, key: str) -> None:
        """The copy cites the delete, so that a revert of it takes that along."""
        self._writes.append(self._writer.delete(entry.key, deleted_as="renamed"))
        self._writes.append(self._writer.explained(None, [-1]).copy(msgspec.structs.replace(entry, key=key), None))

    def delete(self, entries: list[Entry]) -> None:
        self._writes += [self._writer.delete(entry.key) for entry in entries]

    def keep_parent(self, key: str, leaving: list[Entry]) -> None:
        """Keep the directory that holds `key`, if it would go with these entries."""
        parent = key.rpartition("/")[0]
        if parent != ROOT and len(self.below(parent)) == len(leaving):
            self._writes.append(self._writer.put(parent + "/", None, Traits()))

    def writes(self) -> list[Write]:
        return [self._writes[0].only_if(self._is_unchanged), *self._writes[1:]] if self._writes else []

    def _is_unchanged(self, reader: Reader, now: Point) -> bool:
        """A key that was written into a listed directory since was seen too: as missing."""
        namespace, listed = self._reading.namespace, tuple(self._listed)
        since = streams.in_namespace(Within(reader), namespace, self._reading.point.seq, now.seq, below=False)
        missing = dict.fromkeys(event.key for event in since if event.key and event.key.startswith(listed))
        return all(still(namespace, key, entry)(reader, now) for key, entry in (missing | self._seen).items())

    def _entries_near(self, reader: Reader, prefix: str) -> list[Entry]:
        """Return the entries whose keys begin with as much of `prefix` as the index keeps in plain text."""
        namespace, resolve = self._reading.namespace, self._reading.resolver(None)
        low = indexes.sorted_part(indexes.slot_of(namespace, prefix))
        high = low + b"\xff\xff"  # past the slot of the prefix itself, which ends in one such byte
        slot, entries = None, []
        while slot := indexes.next_slot(reader, low, high, slot, False):
            entries.append(resolve(reader, slot))
        return list(filter(None, entries))

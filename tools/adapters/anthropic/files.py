"""Presents a memory's entries as a tree of files, for one command to read and change.

A file is the entry whose key is its path. A directory exists as long as some key starts with its path and a slash. When
its last file is removed, it gets its own entry so that it remains, as on a disk: the key is that prefix, and the value
is None.
"""

import msgspec

from eventstore.log.points import Point
from eventstore.log.txn import ReadTxn
from eventstore.projections.entries.attributes import STATED, Attributes
from eventstore.projections.entries.preconditions import key_unchanged
from eventstore.projections.entries.reader import EntryReader
from eventstore.projections.entries.schema import Entry
from eventstore.projections.entries.writer import EntryWriter, PendingWrite
from eventstore.tools.adapters.anthropic.paths import ROOT, is_reachable, parents_of


class FileTree:
    """The files at one point, and the changes that one command makes to them.

    It records everything that is read, and its writes commit only if none of that has changed. Reads do not see the
    pending writes. `shown` has the files whose text is in the command's answer.
    """

    def __init__(self, reader: EntryReader, writer: EntryWriter) -> None:
        self.shown: list[Entry] = []
        self._reader = reader
        self._writer = writer
        self._seen: dict[str, Entry | None] = {}
        self._listed: list[str] = []
        self._writes: list[PendingWrite] = []

    def file(self, key: str) -> Entry | None:
        return None if key == ROOT else self._seen.setdefault(key, self._reader.get(key))

    def below(self, key: str) -> list[Entry]:
        """Return the entries in a directory at any depth, including the directory's own entry if it has one."""
        prefix = key + "/"
        found = self._reader.log.read(self._entries_by_index_prefix, prefix)
        entries = [entry for entry in found if entry.key.startswith(prefix)]
        self._listed.append(prefix)
        self._seen |= {entry.key: entry for entry in entries}
        return sorted((entry for entry in entries if is_reachable(entry.key)), key=lambda entry: entry.key.split("/"))

    def entries_at(self, key: str) -> list[Entry]:
        """Return a file's entry, or else all the entries of a directory."""
        return [file] if (file := self.file(key)) else self.below(key)

    def exists(self, key: str) -> bool:
        return key == ROOT or bool(self.entries_at(key))

    def is_under_a_file(self, key: str) -> bool:
        return any(map(self.file, parents_of(key)))

    def create(self, key: str, text: str) -> None:
        self._writes.append(self._writer.put(key, text, Attributes()))

    def edit(self, file: Entry, text: str) -> None:
        """Write a new version as a copy of the old one, so that erasing or reverting the old one includes it."""
        self._writes.append(self._writer.copy(msgspec.structs.replace(file, value=text), None, grade=STATED))

    def move(self, entry: Entry, key: str) -> None:
        """Delete an entry and copy it to a new key. The copy cites the delete, so that a revert of it undoes both."""
        self._writes.append(self._writer.delete(entry.key, deleted_as="renamed"))
        self._writes.append(self._writer.with_reason(None, [-1]).copy(msgspec.structs.replace(entry, key=key), None))

    def delete(self, entries: list[Entry]) -> None:
        self._writes += [self._writer.delete(entry.key) for entry in entries]

    def keep_parent(self, key: str, removed: list[Entry]) -> None:
        """Give the directory that contains `key` its own entry, if removing these entries would leave it empty."""
        parent = key.rpartition("/")[0]
        if parent != ROOT and len(self.below(parent)) == len(removed):
            self._writes.append(self._writer.put(parent + "/", None, Attributes()))

    def writes(self) -> list[PendingWrite]:
        """Return the pending writes, on the condition that nothing that was read has changed."""
        return [self._writes[0].only_if(self._is_unchanged), *self._writes[1:]] if self._writes else []

    def _is_unchanged(self, txn: ReadTxn, now: Point) -> bool:
        """Check every key that was read. A key added to a listed directory since then counts as read while missing."""
        namespace, listed = self._reader.namespace, tuple(self._listed)
        since = txn.view().events_in(namespace, self._reader.point.seq, now.seq, below=False)
        missing = dict.fromkeys(event.key for event in since if event.key and event.key.startswith(listed))
        return all(key_unchanged(namespace, key, entry)(txn, now) for key, entry in (missing | self._seen).items())

    def _entries_by_index_prefix(self, txn: ReadTxn, prefix: str) -> list[Entry]:
        """Return the entries whose keys start with as much of `prefix` as the index stores unhashed."""
        found = map(self._reader.resolver(None), txn.keys(self._reader.namespace, prefix))
        return list(filter(None, found))

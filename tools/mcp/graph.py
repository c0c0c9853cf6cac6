"""Edits the knowledge graph. `tools/formats/mcp_graph.py` describes how it is stored as entries."""

from collections.abc import Callable, Iterable
from typing import TypeVar

from eventstore import Entry, InvalidInputError, Memory, Point
from eventstore.log.txn import ReadTxn
from eventstore.projections.entries.attributes import STATED, Attributes
from eventstore.projections.entries.preconditions import key_unchanged
from eventstore.projections.entries.reader import EntryReader
from eventstore.projections.entries.schema import PUT, entry_of
from eventstore.projections.entries.writer import EntryWriter, PendingWrite, attributes_of
from eventstore.projections.memory.memory import writer_of
from eventstore.projections.memory.transaction import transact_with_result
from eventstore.tools.formats.mcp_graph import Entity, Relation, value_of
from eventstore.tools.mcp.graph_index import GraphIndex, item_of, touches

Item = TypeVar("Item", Entity, Relation)
T = TypeVar("T")


class GraphEdit:
    """The changes of one tool call. Reads see them, and they commit only if nothing that was read has changed."""

    def __init__(self, reader: EntryReader) -> None:
        self._reader = reader
        self._read: dict[str, Entry | None] = {}
        self._changed: dict[str, Entity | Relation | None] = {}
        self._detached_names: set[str] = set()

    def get(self, key: str, kind: type[Item]) -> Item | None:
        if key in self._changed:
            changed = self._changed[key]
            return changed if isinstance(changed, kind) else None
        entry = self._read[key] = self._reader.get(key)
        if entry is None:
            return None
        if not isinstance(item := item_of(entry), kind):
            raise InvalidInputError(
                f"The key {key!r} holds a value that is not a valid {kind.__name__.lower()}, so nothing was "
                "changed. Use another name, or ask the user to delete that key."
            )
        return item

    def put(self, item: Entity | Relation) -> None:
        self._changed[item.key] = item

    def delete(self, key: str, kind: type[Item]) -> None:
        if self.get(key, kind):
            self._changed[key] = None

    def delete_relations_of(self, names: Iterable[str]) -> None:
        """Delete every relation from or to these names."""
        self._detached_names.update(names)
        for relation in GraphIndex.of(self._reader).relations_of(self._detached_names):
            self.delete(relation.key, Relation)

    def writes(self, writer: EntryWriter) -> list[PendingWrite]:
        """Return the pending writes, with their preconditions."""
        writes = [self._put(writer, item) if item else writer.delete(key) for key, item in self._changed.items()]
        conditions = [key_unchanged(writer.namespace, key, entry) for key, entry in self._read.items()]
        if self._detached_names:
            conditions.append(self._has_no_new_relation)
        return [writes[0].only_if(*conditions), *writes[1:]] if writes else []

    def _put(self, writer: EntryWriter, item: Entity | Relation) -> PendingWrite:
        """Return the put for an item, keeping what other writers added: fields, and attributes such as an expiry.

        A new version copies the old one, and cites it, so that `impact` finds those who read its text there.
        """
        if not (old := self._read.get(item.key)):
            return writer.put(item.key, value_of(item), Attributes())
        attributes = attributes_of(old).changed(grade=STATED)
        return writer.put(
            item.key, old.value | value_of(item), attributes, valid_until=old.valid_until, sources=[old.seq]
        )

    def _has_no_new_relation(self, txn: ReadTxn, now: Point) -> bool:
        namespace = self._reader.namespace
        for event in txn.view().events_in(namespace, self._reader.point.seq, now.seq, below=False):
            item = item_of(entry_of(event)) if event.type == PUT else None
            if item and touches(item, self._detached_names):
                key_unchanged(namespace, item.key, None)(txn, now)  # The plan did not see it, so this forces a retry.
        return True


def edit_graph(memory: Memory, work: Callable[[GraphEdit], T]) -> T:
    """Run `work` and commit its changes as one batch, retrying if another writer changes what it read."""
    log, writer = writer_of(memory, None, ())

    def plan(reader: EntryReader) -> tuple[list[PendingWrite], T]:
        edit = GraphEdit(reader)
        result = work(edit)
        return edit.writes(writer), result

    return transact_with_result(log, writer, plan)

"""Importing the items of `SqliteStore`, each as a version of the entry in which `LangGraphStore` keeps it."""

from collections import Counter
from collections.abc import Iterator
from datetime import datetime
from typing import Any, NamedTuple

from eventstore.errors import InvalidInputError
from eventstore.format.events import Event
from eventstore.format.validate import canonical_bytes, check_namespace, check_value
from eventstore.projections.entries.attributes import Attributes
from eventstore.projections.entries.preconditions import may_write
from eventstore.projections.entries.reader import EntryReader
from eventstore.projections.entries.schema import PUT, is_retraction
from eventstore.projections.entries.writer import EntryWriter, PendingWrite
from eventstore.tools.adapters.langgraph.item_names import entry_key, whole_names
from eventstore.tools.adapters.langgraph.item_namespaces import NamespaceMap
from eventstore.tools.formats.sqlite.tables import (
    TableImporter,
    Tables,
    good_records,
    in_namespace,
    object_in,
    text_in,
    time_in,
)
from eventstore.tools.ingest.batching import ADDED, PRESENT, ImportStep
from eventstore.tools.ingest.key_state import KeyState, is_imported, version_name
from eventstore.tools.ingest.record_checks import check_size
from eventstore.tools.present.format_names import SQLITE
from eventstore.tools.present.wording import count
from eventstore.tools.textio.records import Record

_CHANGED, _EXPIRED = "changed item", "expired item"

# A put replaces its row by a new one, so the rowid gives the order within a second.
_ORDER = "SELECT rowid FROM store ORDER BY updated_at, rowid"
_ROW = "SELECT prefix, key, value, created_at, updated_at, {}, {} FROM store WHERE rowid = ?"
# The vectors of an item's earlier values stay in the table.
_EMBEDDED = "SELECT field_name FROM store_vectors WHERE prefix = ? AND key = ? AND updated_at >= ? ORDER BY field_name"


class _Item(NamedTuple):
    namespace: str
    key: str
    value: dict[str, Any]
    updated_at: datetime | None
    attributes: Attributes
    rowid: int

    def write(self, writer: EntryWriter, valid_from: datetime | None) -> PendingWrite:
        return writer.put(self.key, self.value, self.attributes, valid_from=valid_from, undated=True)

    def name(self) -> str:
        return version_name(SQLITE, self.key, self.value, self.updated_at, self.attributes.expires_at, self.rowid)


class ItemImporter(TableImporter):
    """Imports items in the order in which they were written. One that was written or deleted here is left alone."""

    def __init__(self, tables: Tables, root: str) -> None:
        self.root, self.record_count = root, tables.one("SELECT count(*) FROM store")
        self._run, self._namespace_map = tables.database.execute, NamespaceMap(root)
        self._query = _ROW.format(*(tables.column_or("store", name, "NULL") for name in ("expires_at", "ttl_minutes")))
        self._has_vectors = tables.has("store_vectors", "prefix key field_name updated_at")

    def records(self) -> Iterator[Record]:
        for [rowid] in self._run(_ORDER):
            cells = self._run(self._query, [rowid]).fetchone()
            yield Record(f"Item {cells[1]!r:.60} of {cells[0]!r:.60}", (rowid, *cells))

    def check(self, record: Record) -> _Item:
        item = self._item(record)
        check_value(item.value, "value")
        check_size(item.write(EntryWriter(item.namespace), item.updated_at).draft.encoded, "item")
        return item

    def steps(self, reader: EntryReader, writer: EntryWriter) -> Iterator[ImportStep]:
        for item in good_records(self.records(), self.check):
            yield _step(KeyState(*in_namespace(item.namespace, reader, writer), item.key), item)

    def notes(self, outcomes: Counter[str]) -> list[str]:
        notes = [f"Found {count(self.record_count, 'item')}, for LangGraphStore(store, {self.root!r})."]
        if outcomes[_EXPIRED]:
            notes.append(f"Left out {count(outcomes[_EXPIRED], 'item')} whose TTL has run out.")
        if outcomes[_CHANGED]:
            notes.append(f"Left out {count(outcomes[_CHANGED], 'item')} that the store has changed or deleted since.")
        if self._has_vectors:
            notes.append("Left out the items' embeddings. Give LangGraphStore the same index, and it makes them again.")
        return notes

    def _item(self, record: Record) -> _Item:
        rowid, prefix, key, value, created_at, updated_at, expires_at, ttl_minutes = record.value
        if ttl_minutes is not None and not (type(ttl_minutes) in (int, float) and ttl_minutes >= 0):
            raise InvalidInputError(f"Its ttl_minutes is not a number of minutes, but {ttl_minutes!r:.40}.")
        labels = tuple(text_in(prefix, "prefix").split(".")) if prefix != "" else ()
        fields = {"created_at": time_in(created_at, "created_at"), "ttl_minutes": ttl_minutes}
        origin = {"format": SQLITE, "fields": {name: field for name, field in fields.items() if field}}
        location, embed = self._namespace_map.of(labels), self._embedded_paths(prefix, key, updated_at)
        item = whole_names(location, text_in(key, "key")) or {}
        if fields["created_at"]:  # This makes it version 2. Release 0.1.0 would misread its age and its TTL.
            item |= {"created_at": fields["created_at"]}
        return _Item(
            check_namespace(location.namespace),
            entry_key(key),
            object_in(value, "value"),
            time_in(updated_at, "updated_at"),
            Attributes(expires_at=time_in(expires_at, "expires_at"), origin=origin, embed=embed, item=item or None),
            rowid,
        )

    def _embedded_paths(self, *item: object) -> list[str] | None:
        """Return the fields that the old store sent to its embedder, so that no others go to the new one."""
        if not self._has_vectors:
            return None
        names = dict.fromkeys(text_in(name, "embedded field") for [name] in self._run(_EMBEDDED, item))
        numbered = {name[:-2] for name in names if name.endswith(".1")}  # A path with several texts numbers them.
        return list(dict.fromkeys(path if (path := name.rpartition(".")[0]) in numbered else name for name in names))


def _step(state: KeyState, item: _Item) -> ImportStep:
    earlier, free = state.find_imported(item.name())
    if earlier:
        return ImportStep([PRESENT])
    now, expires_at = state.reader.point.time, item.attributes.expires_at
    if expires_at and expires_at <= now:
        return ImportStep([_EXPIRED])
    start = min(item.updated_at or now, now)  # A time in the future would hide the item until then.
    last, repeats = _last_write(state)
    if last:
        is_equal = last.type == PUT and canonical_bytes(last.data["value"]) == canonical_bytes(item.value)
        if not is_imported(last) or (last.valid_from and start < last.valid_from):
            return ImportStep([PRESENT if is_equal else _CHANGED])
        if is_equal and start == last.valid_from and expires_at == last.data.get("expires_at"):
            return ImportStep([PRESENT])  # VACUUM has given it another rowid.
    hiding = [event.seq for event in repeats if (event.valid_from or event.time) > start]
    write = item.write(state.writer, start).with_idempotency_key(free).only_if(may_write(state.writer))
    return ImportStep([ADDED], state.guarded([write], hiding))


def _last_write(state: KeyState) -> tuple[Event | None, list[Event]]:
    """Return a key's last put or delete, and the later puts that only repeat it: for a new TTL, or in a revert."""
    last: Event | None = None
    repeats: list[Event] = []
    for event in state.events():
        if last and last.type == event.type == PUT and event.sources and event.data["value"] == last.data["value"]:
            repeats.append(event)
        elif not is_retraction(event):
            last, repeats = event, []
    return last, repeats

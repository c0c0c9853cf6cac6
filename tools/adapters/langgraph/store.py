"""`LangGraphStore`, LangGraph's long-term store with each item kept as a memory entry."""

import asyncio
from collections.abc import Iterable, Mapping, Sequence
from datetime import timedelta
from typing import Any

from langgraph.store.base import (
    BaseStore,
    GetOp,
    IndexConfig,
    Item,
    ListNamespacesOp,
    Op,
    PutOp,
    Result,
    SearchItem,
    SearchOp,
    TTLConfig,
    validate_op_namespace,
)

from eventstore.errors import ConflictError, InvalidInputError, ReadOnlyError
from eventstore.format.validate import check_name
from eventstore.log.aio import in_thread
from eventstore.log.lineage import READ
from eventstore.log.points import Point
from eventstore.log.view import LogView
from eventstore.projections.entries.attributes import Attributes, Ttl, ttl_to_us
from eventstore.projections.entries.preconditions import may_write
from eventstore.projections.entries.reader import EntryReader
from eventstore.projections.entries.schema import Entry, is_undated
from eventstore.projections.entries.writer import (
    INHERITED,
    EntryWriter,
    PendingWrite,
    Replacement,
    attributes_of,
    make_writer,
)
from eventstore.projections.memory.transaction import commit
from eventstore.projections.search.types import Embedder, check_embedder
from eventstore.store import EventStore, log_of
from eventstore.tools.adapters.langgraph.item_directory import drop_erased_directory
from eventstore.tools.adapters.langgraph.item_index import ItemIndex, calling_loop, embedded_paths
from eventstore.tools.adapters.langgraph.item_names import ItemNamespace, entry_key, item_key, whole_names
from eventstore.tools.adapters.langgraph.item_namespaces import NamespaceMap, Root
from eventstore.tools.adapters.langgraph.item_order import drop_erased_listings
from eventstore.tools.adapters.langgraph.item_values import converted
from eventstore.tools.adapters.langgraph.items import FoundItem, ItemReader
from eventstore.tools.adapters.langgraph.runs import RunningTask

_Writes = list[tuple[EntryWriter, PendingWrite]]

_REPLACEMENT = Replacement(frozenset(INHERITED), is_item=True)


class LangGraphStore(BaseStore):
    """A LangGraph `BaseStore` whose items are memory entries, with history.

    `namespace` is the root of all items, or a function from an item's namespace to its root. `ttl` is LangGraph's TTL
    configuration, in minutes. `index` is LangGraph's too, and makes queries rank by cosine similarity. With an
    `embedder` in its place, they match by meaning as well as by words.
    """

    supports_ttl = True

    def __init__(
        self,
        store: EventStore,
        namespace: Root = "langgraph",
        *,
        index: IndexConfig | None = None,
        ttl: TTLConfig | None = None,
        embedder: Embedder | None = None,
        actor: str | None = None,
    ) -> None:
        if ttl is not None and not (isinstance(ttl, Mapping) and ttl.keys() <= TTLConfig.__optional_keys__):
            raise InvalidInputError(f"ttl is LangGraph's TTLConfig, such as {{'default_ttl': 60}}, not {ttl!r:.60}.")
        if index and embedder:
            raise InvalidInputError("index and embedder both name an embedding model. Pass one of them.")
        self.ttl_config, self.index_config = ttl, index
        self._index = ItemIndex(index) if index else None
        self.embeddings = self._index and self._index.embeddings
        self._log = log_of(store)
        self._namespace_map = NamespaceMap(namespace)
        self._embedder = check_embedder(embedder)
        self._actor = None if actor is None else check_name(actor, "actor")

    def batch(self, ops: Iterable[Op]) -> list[Result]:
        """Run the operations. Reads see the items as they were before the batch, and its puts are atomic."""
        log, task = self._log.view(), RunningTask.current()
        drop_erased_listings(log)
        drop_erased_directory(log)
        items: ItemReader | None = None
        read: list[FoundItem] = []
        puts: dict[tuple[str, str], tuple[ItemNamespace, PutOp]] = {}
        used: dict[tuple[str, str], FoundItem] = {}
        results: list[Result] = []
        for op in ops:
            validate_op_namespace(op)
            if isinstance(op, PutOp):
                location = self._namespace_map.of(op.namespace)
                puts[location.namespace, entry_key(op.key)] = location, op
                results.append(None)
                continue
            items = items or ItemReader(log, self._namespace_map, log.point(), self._embedder, self._index)
            if isinstance(op, ListNamespacesOp):
                results.append(items.namespaces(op))
            elif isinstance(op, GetOp | SearchOp):
                found = items.get(op) if isinstance(op, GetOp) else items.search(op)
                results.append(_result_of(op, found))
                read += found
                for each in found if op.refresh_ttl else ():
                    if each.entry.expires_at:
                        used[each.entry.namespace, each.entry.key] = each
            else:
                raise InvalidInputError(f"{type(op).__name__} is not a store operation.")
        if puts:
            self._commit([write for (_, key), put in puts.items() for write in self._plan_put(log, key, *put, task)])
        if task.run and read:  # The puts of this batch were made before its reads were answered.
            task.add_reads(log.log_id, [each.entry.seq for each in read])
        if items and used:
            self._refresh_ttls([each for name, each in used.items() if name not in puts], items.point)
        return results

    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        return await in_thread(self._batch_for, asyncio.get_running_loop(), list(ops))

    def locate(self, namespace: tuple[str, ...], key: str) -> tuple[str, str]:
        """Return the namespace and the key of an item's entry, as `Memory` and `EventStore.erase` take them."""
        validate_op_namespace(GetOp(namespace, key))
        return self._namespace_map.of(namespace).namespace, entry_key(str(key))

    def _batch_for(self, loop: asyncio.AbstractEventLoop, ops: list[Op]) -> list[Result]:
        calling_loop.set(loop)  # The thread has a copy of the caller's context.
        return self.batch(ops)

    def _plan_put(self, log: LogView, key: str, location: ItemNamespace, op: PutOp, task: RunningTask) -> _Writes:
        writer = make_writer(location.namespace, self._actor, task.run_id, None)
        if task.run:
            writer = writer.exposed_to(task.reads(log.log_id), READ)
        if op.value is None:
            exists = EntryReader(log, location.namespace, log.point()).get(key, include_expired=True)
            return [(writer, writer.delete(key))] if exists else []
        if not isinstance(op.value, Mapping):
            raise InvalidInputError(f"An item's value is a dict, not {type(op.value).__name__}.")
        if op.ttl is not None and not (isinstance(op.ttl, int | float) and op.ttl > 0):
            raise InvalidInputError(f"ttl must be a number of minutes above 0, or None, not {op.ttl!r:.40}.")
        paths = embedded_paths(op.index)
        attributes = Attributes(
            ttl_us=None if op.ttl is None else ttl_to_us(60 * op.ttl),
            embed=self._index.fields if self._index and paths is None else paths,
            item=whole_names(location, op.key),
        )
        try:
            write = writer.put(key, dict(op.value), attributes)
        except InvalidInputError:  # Most values need no conversion, and are walked only once.
            write = writer.put(key, converted(op.value), attributes)
        return [(writer, PendingWrite(write.draft, write.conditions, _REPLACEMENT))]

    def _refresh_ttls(self, items: list[FoundItem], point: Point) -> None:
        """Write each item again with its full TTL. Items that have changed, or may not be written, are skipped."""
        try:
            self._commit([self._plan_refresh(found, point) for found in items])
        except (ConflictError, InvalidInputError, ReadOnlyError):
            for found in items if len(items) > 1 else ():
                self._refresh_ttls([found], point)

    def _plan_refresh(self, found: FoundItem, point: Point) -> tuple[EntryWriter, PendingWrite]:
        """Return the write that refreshes an entry's TTL.

        It keeps `valid_from`, which is the item's `updated_at`, and is reverted with the version that it copies.
        """
        entry, log = found.entry, self._log.view()
        writer = make_writer(entry.namespace, self._actor, RunningTask.current().run_id, "refreshed its TTL")
        if (source := log.event(entry.seq)).is_placeholder:
            raise ConflictError(f"The item {entry.key!r} was erased after it was read.")
        lifetime = _lifetime_of(entry, EntryReader(log, entry.namespace, point))
        item = (entry.item or {}) | {"created_at": found.created_at}
        attributes = attributes_of(entry).changed(ttl_us=ttl_to_us(lifetime), expires_at=None, item=item)
        return writer, writer.put(
            entry.key,
            entry.value,
            attributes,
            expect=entry.seq,
            valid_from=entry.valid_from,
            valid_until=entry.valid_until,
            sources=[entry.seq],
            undated=is_undated(source),
        )

    def _commit(self, writes: _Writes) -> None:
        if writes:
            first = writes[0][0]  # `commit` checks that this one may write.
            checked = [
                write if writer.namespace == first.namespace else write.only_if(may_write(writer))
                for writer, write in writes
            ]
            self._namespace_map.advance_caches(self._log, commit(self._log, first, checked, None))


def _lifetime_of(entry: Entry, reader: EntryReader) -> Ttl:
    """Return an entry's full TTL. A copy made by a revert has only the remainder, so its source is consulted.

    An imported item has only the remainder too, and the full TTL in its origin.
    """
    minutes = (entry.origin or {}).get("fields", {}).get("ttl_minutes")
    if type(minutes) in (int, float) and minutes > 0:
        return 60 * float(minutes)
    source = reader.written(entry.sources[0]) if entry.sources else None
    if source and source.expires_at == entry.expires_at and source.time < entry.time:
        return _lifetime_of(source, reader)
    return max((entry.expires_at or entry.time) - entry.time, timedelta.resolution)


def _result_of(op: GetOp | SearchOp, found: Sequence[FoundItem]) -> Result:
    if isinstance(op, SearchOp):
        return [SearchItem(**_fields_of(each), score=each.score) for each in found]
    return Item(**_fields_of(found[0])) if found else None


def _fields_of(found: FoundItem) -> dict[str, Any]:
    return {
        "namespace": found.labels,
        "key": item_key(found.entry),
        "value": found.entry.value,
        "created_at": found.created_at,
        "updated_at": found.entry.valid_from,
    }

"""`LangGraphStore`: LangGraph's long-term store, whose items are entries of a memory."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import timedelta
from typing import Any

from langgraph.config import get_config
from langgraph.runtime import get_runtime
from langgraph.store.base import (
    BaseStore,
    GetOp,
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
from eventstore.names import check_name
from eventstore.points import Point
from eventstore.projections.memory.committing import commit, may_write
from eventstore.projections.memory.entries import Entry
from eventstore.projections.memory.reading import Reading
from eventstore.projections.memory.traits import Traits, ttl_to_us
from eventstore.projections.memory.writes import Write, Writer, make_writer, traits_of
from eventstore.projections.search.hits import Embedder, check_embedder
from eventstore.store import EventStore, log_of
from eventstore.tools.adapters.langgraph.item_places import Places, Root, entry_key, item_key
from eventstore.tools.adapters.langgraph.item_reading import Found, Items
from eventstore.waiting import in_thread

_Writes = list[tuple[Writer, Write]]


class LangGraphStore(BaseStore):
    """`namespace` is the root of all items, or a function from an item's namespace to its root.

    `ttl` is LangGraph's configuration, in minutes. With an `embedder`, a query goes by meaning as well as by words.
    """

    supports_ttl = True

    def __init__(
        self,
        store: EventStore,
        namespace: Root = "langgraph",
        *,
        ttl: TTLConfig | None = None,
        embedder: Embedder | None = None,
        actor: str | None = None,
    ) -> None:
        if ttl is not None and not (isinstance(ttl, Mapping) and ttl.keys() <= TTLConfig.__optional_keys__):
            raise InvalidInputError(f"ttl is LangGraph's TTLConfig, such as {{'default_ttl': 60}}, not {ttl!r:.60}.")
        self.ttl_config = ttl
        self._log = log_of(store)
        self._places = Places(self._log, namespace)
        self._embedder = check_embedder(embedder)
        self._actor = None if actor is None else check_name(actor, "actor")

    def batch(self, ops: Iterable[Op]) -> list[Result]:
        """All reads see the items as they were before the batch. Its puts are appended together, or not at all."""
        point = self._log.point(None)
        items = Items(self._log, self._places, point, self._embedder)
        puts: dict[tuple[str, str], PutOp] = {}
        used: dict[tuple[str, str], Entry] = {}
        results: list[Result] = []
        for op in ops:
            validate_op_namespace(op)
            if isinstance(op, PutOp):
                puts[self._places.of(op.namespace).namespace, entry_key(op.key)] = op
                results.append(None)
            elif isinstance(op, ListNamespacesOp):
                results.append(items.namespaces(op))
            elif isinstance(op, GetOp | SearchOp):
                found = items.get(op) if isinstance(op, GetOp) else items.search(op)
                results.append(_result_of(op, found))
                used |= {(each.entry.namespace, each.entry.key): each.entry for each in found if op.refresh_ttl}
            else:
                raise InvalidInputError(f"A {type(op).__name__} is no operation of a store.")
        self._commit([write for name, op in puts.items() for write in self._put(*name, op, point)])
        self._refresh([entry for name, entry in used.items() if entry.expires_at and name not in puts], point)
        return results

    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        return await in_thread(self.batch, list(ops))

    def _put(self, namespace: str, key: str, op: PutOp, point: Point) -> _Writes:
        writer = self._writer(namespace, None)
        if op.value is None:
            is_there = Reading(self._log, namespace, point).get(key, include_expired=True)
            return [(writer, writer.delete(key))] if is_there else []
        if not isinstance(op.value, Mapping):
            raise InvalidInputError(f"An item's value is a dict, not {type(op.value).__name__}.")
        if op.ttl is not None and not (isinstance(op.ttl, int | float) and op.ttl > 0):
            raise InvalidInputError(f"ttl must be a number of minutes above 0, or None, not {op.ttl!r:.40}.")
        traits = Traits(ttl_us=None if op.ttl is None else ttl_to_us(60 * op.ttl))
        return [(writer, writer.put(key, dict(op.value), traits))]

    def _refresh(self, entries: list[Entry], point: Point) -> None:
        """Write each again with its TTL, unless it has changed meanwhile. One who may only read leaves them be."""
        try:
            self._commit([self._renewal(entry, point) for entry in entries])
        except (ConflictError, ReadOnlyError):
            for entry in entries if len(entries) > 1 else ():
                self._refresh([entry], point)

    def _renewal(self, entry: Entry, point: Point) -> tuple[Writer, Write]:
        """It keeps the valid_from, the item's `updated_at`, and is reverted with the version that it copies."""
        writer = self._writer(entry.namespace, "refreshed its TTL")
        lifetime = _lifetime_of(entry, Reading(self._log, entry.namespace, point))
        traits = traits_of(entry).changed(ttl_us=ttl_to_us(lifetime), expires_at=None)
        return writer, writer.put(
            entry.key,
            entry.value,
            traits,
            expect=entry.seq,
            valid_from=entry.valid_from,
            valid_until=entry.valid_until,
            sources=[entry.seq],
        )

    def _commit(self, writes: _Writes) -> None:
        if writes:
            commit(self._log, writes[0][0], [write.only_if(may_write(writer)) for writer, write in writes], None)

    def _writer(self, namespace: str, reason: str | None) -> Writer:
        return make_writer(namespace, self._actor, _run_id(), reason)


def _lifetime_of(entry: Entry, reading: Reading) -> timedelta:
    """A revert's copy has only what was left of the TTL. The version that it copies has all of it."""
    source = reading.written(entry.sources[0]) if entry.sources else None
    if source and source.expires_at == entry.expires_at and source.time < entry.time:
        return _lifetime_of(source, reading)
    return max((entry.expires_at or entry.time) - entry.time, timedelta.resolution)


def _result_of(op: GetOp | SearchOp, found: Sequence[Found]) -> Result:
    if isinstance(op, SearchOp):
        return [SearchItem(**_fields_of(each), score=each.score) for each in found]
    return Item(**_fields_of(found[0])) if found else None


def _fields_of(found: Found) -> dict[str, Any]:
    entry, times = found.entry, dict.fromkeys(("created_at", "updated_at"), found.entry.valid_from)
    return {"namespace": found.labels, "key": item_key(entry.key), "value": entry.value, **times}


def _run_id() -> str | None:
    """Return the id of the run that calls, if one does and it was given an id."""
    with suppress(RuntimeError):  # There is no run.
        config, runtime = get_config(), get_runtime()
        told = config.get("metadata", {}).get("run_id") or config.get("configurable", {}).get("run_id")
        run_id = told or (runtime and runtime.execution_info and runtime.execution_info.run_id)
        return str(run_id) if run_id else None
    return None

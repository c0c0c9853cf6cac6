"""`LangGraphSaver`: LangGraph's checkpoints as events."""

import heapq
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import islice, repeat
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    BaseCheckpointSaver,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    DeltaChannelHistory,
    get_checkpoint_id,
    get_checkpoint_metadata,
)
from langgraph.checkpoint.serde.base import SerializerProtocol

from eventstore.errors import InvalidInputError
from eventstore.events import NewEvent
from eventstore.names import check_name
from eventstore.store import EventStore, log_of
from eventstore.tools.adapters.langgraph import housekeeping, records
from eventstore.tools.adapters.langgraph.packing import Packer, unpack, versions_of
from eventstore.tools.adapters.langgraph.records import Record, Value
from eventstore.tools.adapters.langgraph.roots import Roots
from eventstore.tools.adapters.langgraph.threads import Thread, append_planned
from eventstore.waiting import in_thread

_PRUNERS = {"keep_latest": housekeeping.keeping_latest, "delete": housekeeping.deleting}


class LangGraphSaver(BaseCheckpointSaver[str]):
    """A checkpointer for sync and async graphs, which any number of threads and processes may share a store with.

    A thread lives in `NAMESPACE/threads/THREAD_ID`. `namespace` may be a function of the config, so that each user
    has a root to erase. Deleting and pruning append events, and history keeps the data until it is erased.
    """

    def __init__(
        self,
        store: EventStore,
        namespace: str | Callable[[RunnableConfig], str] = "langgraph",
        *,
        serde: SerializerProtocol | None = None,
        actor: str | None = None,
    ) -> None:
        super().__init__(serde=serde)
        self._log = log_of(store)
        self._roots = Roots(self._log, namespace)
        self._actor = None if actor is None else check_name(actor, "actor")

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        thread = self._roots.thread(config)
        record = thread.find(_checkpoint_ns(config), get_checkpoint_id(config))
        return record and self._tuple(thread, record)

    def list(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> Iterator[CheckpointTuple]:
        """Yield checkpoints by falling id, lazily: of a thread, of all under the config's root, or of every root."""
        keys = (config or {}).get("configurable", {})
        before_id = (before and get_checkpoint_id(before)) or None
        each_thread = (
            zip(repeat(thread), _selected(thread, keys.get("checkpoint_ns"), keys.get("checkpoint_id"), before_id))
            for thread in self._roots.threads(config)
        )
        merged = heapq.merge(*each_thread, key=lambda found: found[1].id, reverse=True)
        tuples = (self._tuple(*found) for found in merged if not filter or self._matches(*found, filter))
        yield from islice((each for each in tuples if each), None if limit is None else max(limit, 0))

    def get_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Mapping[str, DeltaChannelHistory]:
        """This also walks through deleted ancestors, so no pruning can empty a delta channel."""
        thread = self._roots.thread(config)
        histories: dict[str, DeltaChannelHistory] = {channel: {"writes": []} for channel in channels}
        record = thread.find(_checkpoint_ns(config), get_checkpoint_id(config))
        for ancestor, wanted in thread.sources(record, channels) if record else ():
            writes = [write for write in reversed(ancestor.writes()) if write.channel in wanted]
            seeds = {channel: value for channel, value in ancestor.values.items() if channel in wanted}
            loaded = unpack(self.serde, thread, ancestor, [*(write.value for write in writes), *seeds.values()])
            if loaded is None:
                return {channel: {"writes": []} for channel in channels}
            for write, value in zip(writes, loaded, strict=False):
                histories[write.channel]["writes"].append((write.task_id, write.channel, value))
            for channel, value in zip(seeds, loaded[len(writes) :], strict=True):
                histories[channel]["seed"] = value
        for history in histories.values():
            history["writes"].reverse()
        return histories

    def put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        thread = self._roots.thread(config)
        thread_id, checkpoint_ns = str(config["configurable"]["thread_id"]), _checkpoint_ns(config)
        parent_id = get_checkpoint_id(config) or None
        metadata = get_checkpoint_metadata(config, metadata)
        place = {"thread_id": thread_id, "checkpoint_ns": checkpoint_ns, "parent": parent_id}
        if checkpoint_ns and not parent_id and metadata.get("source") == "update":
            self._roots.refuse_stray_edit(thread, thread_id, checkpoint_ns)

        def pack(packer: Packer) -> dict[str, Any]:
            # A node can change a value in place, under the same version. So all are packed, if that shares their bytes.
            parent = thread.find(checkpoint_ns, parent_id) if parent_id and packer.is_opaque else None
            kept = self._kept(thread, parent, checkpoint, new_versions) if parent else {}
            return packer.checkpoint(checkpoint, metadata, new_versions, kept) | place

        key = records.key_of(checkpoint_ns, checkpoint["id"])
        self._append(thread, records.CHECKPOINT, key, pack, _run_of(config, metadata))
        return self._roots.config(thread, thread_id, checkpoint_ns, checkpoint["id"])

    def put_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        thread = self._roots.thread(config)
        if not (checkpoint_id := get_checkpoint_id(config)):
            raise InvalidInputError("Writes belong to a checkpoint, and the config has no checkpoint_id.")
        if writes:
            key = records.key_of(_checkpoint_ns(config), checkpoint_id)
            run = _run_of(config, get_checkpoint_metadata(config, {}))
            self._append(thread, records.WRITES, key, lambda packer: packer.writes(writes, task_id, task_path), run)

    def delete_thread(self, thread_id: str) -> None:
        self.prune([thread_id], strategy="delete")

    def prune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        """Delete all of these threads' checkpoints, or all but the latest of each graph, in one batch."""
        if strategy not in _PRUNERS:
            raise InvalidInputError(f"The strategy must be 'keep_latest' or 'delete', not {strategy!r}.")
        threads = dict.fromkeys(filter(None, map(self._roots.named, _several(thread_ids, "thread_ids"))))
        append_planned(self._log, lambda: [new for each in threads for new in _PRUNERS[strategy](each, self._actor)])

    def delete_for_runs(self, run_ids: Sequence[str]) -> None:
        """Delete what these runs wrote, in one batch. It looks at every checkpoint of every thread."""
        if runs := set(map(str, _several(run_ids, "run_ids"))):
            undoing = partial(housekeeping.deleting_runs, runs=runs, actor=self._actor)
            append_planned(self._log, lambda: [new for thread in self._roots.threads() for new in undoing(thread)])

    def copy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        """Copy a thread to one that has no checkpoints. The copy shares nothing, so it outlives its source."""
        if source := self._roots.named(source_thread_id):
            target = self._roots.beside(source, source_thread_id, target_thread_id)
            plan = partial(housekeeping.copying, source, target, str(target_thread_id), self._actor, self.serde)
            append_planned(self._log, plan, unchanged=[target])

    def get_next_version(self, current: str | None, channel: None) -> str:
        """These sort with the versions of LangGraph's own savers, so a thread that was moved from one can go on."""
        return f"{int(str(current or 0).partition('.')[0]) + 1:032}"

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return await in_thread(self.get_tuple, config)

    async def alist(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> AsyncIterator[CheckpointTuple]:
        tuples = self.list(config, filter=filter, before=before, limit=limit)
        while found := await in_thread(lambda: next(tuples, None)):
            yield found

    async def aget_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Mapping[str, DeltaChannelHistory]:
        return await in_thread(self.get_delta_channel_history, config=config, channels=channels)

    async def aput(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        return await in_thread(self.put, config, checkpoint, metadata, new_versions)

    async def aput_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        await in_thread(self.put_writes, config, writes, task_id, task_path)

    async def adelete_thread(self, thread_id: str) -> None:
        await in_thread(self.delete_thread, thread_id)

    async def aprune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        await in_thread(self.prune, thread_ids, strategy=strategy)

    async def adelete_for_runs(self, run_ids: Sequence[str]) -> None:
        await in_thread(self.delete_for_runs, run_ids)

    async def acopy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        await in_thread(self.copy_thread, source_thread_id, target_thread_id)

    def _append(
        self, thread: Thread, event_type: str, key: str, pack: Callable[[Packer], object], run: str | None
    ) -> None:
        def plan() -> Sequence[NewEvent]:
            packer = Packer(self.serde)
            data = pack(packer)
            new = NewEvent(type=event_type, namespace=thread.namespace, key=key, data=data, actor=self._actor, run=run)
            return thread.with_parts([new], lambda _, name: packer.parts.get(name))

        append_planned(self._log, plan)

    def _kept(
        self, thread: Thread, parent: Record, checkpoint: Checkpoint, new_versions: ChannelVersions
    ) -> dict[str, Value]:
        """Return the parent's values that still hold. `new_versions` alone would not do: a fork's copy names none."""
        same = versions_of(self.serde, thread, parent).items() & checkpoint["channel_versions"].items()
        return {name: parent.values[name] for name, _ in same if name in parent.values and name not in new_versions}

    def _matches(self, thread: Thread, record: Record, wanted: Mapping[str, Any]) -> bool:
        loaded = unpack(self.serde, thread, record, [record.saved.data["metadata"]])
        return loaded is not None and all(_field(loaded[0], field) == value for field, value in wanted.items())

    def _tuple(self, thread: Thread, record: Record) -> CheckpointTuple | None:
        data, writes = record.saved.data, record.writes()
        stored = [data["checkpoint"], data["metadata"], *record.values.values(), *(write.value for write in writes)]
        if (loaded := unpack(self.serde, thread, record, stored)) is None:
            return None
        checkpoint, metadata, *values = loaded
        checkpoint["channel_values"] = dict(zip(record.values, values, strict=False))
        written = zip(writes, values[len(record.values) :], strict=True)
        config_of = partial(self._roots.config, thread, data["thread_id"], record.checkpoint_ns)
        return CheckpointTuple(
            config=config_of(record.id),
            checkpoint=checkpoint,
            metadata=metadata,
            parent_config=config_of(data["parent"]) if data["parent"] else None,
            pending_writes=[(write.task_id, write.channel, value) for write, value in written],
        )


def _selected(
    thread: Thread, checkpoint_ns: str | None, checkpoint_id: str | None, before_id: str | None
) -> Iterator[Record]:
    if checkpoint_id and checkpoint_ns is not None:
        found: Iterator[Record] = filter(None, [thread.find(checkpoint_ns, checkpoint_id)])
        return (record for record in found if before_id is None or record.id < before_id)
    found = thread.newest_first(checkpoint_ns, before_id)
    return (record for record in found if not checkpoint_id or record.id == checkpoint_id)


def _field(metadata: Any, name: str) -> object:
    """Dots lead into nested dicts, as with LangGraph's SQLite saver."""
    for step in [name] if name in metadata else name.split("."):
        metadata = metadata.get(step) if isinstance(metadata, dict) else None
    return metadata


def _checkpoint_ns(config: RunnableConfig) -> str:
    return str(config["configurable"].get("checkpoint_ns") or "")


def _run_of(config: RunnableConfig, metadata: CheckpointMetadata) -> str | None:
    """The metadata has the config's run id if that is text. A UUID is left out of it."""
    ids = metadata.get("run_id"), config.get("metadata", {}).get("run_id"), config["configurable"].get("run_id")
    return next((str(each) for each in (*ids, config.get("run_id")) if each), None)


def _several(ids: Sequence[str], what: str) -> Sequence[str]:
    if isinstance(ids, str):
        raise InvalidInputError(f"{what} must be a list of ids, not one str. Pass [{ids!r}].")
    return ids

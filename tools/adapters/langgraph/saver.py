"""`LangGraphSaver`, which stores LangGraph's checkpoints as events."""

import heapq
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, MutableSequence, Sequence
from functools import partial
from itertools import islice, repeat
from typing import Any, NamedTuple

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    WRITES_IDX_MAP,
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
from eventstore.format.events import NewEvent
from eventstore.format.validate import check_name
from eventstore.log.aio import in_thread
from eventstore.log.retry import StaleReadError
from eventstore.projections.threads import saver_events
from eventstore.projections.threads.saver_events import StoredCheckpoint, Value
from eventstore.store import EventStore, log_of
from eventstore.tools.adapters.langgraph.ledger_upkeep import upkeep_of
from eventstore.tools.adapters.langgraph.namespaces import ThreadResolver
from eventstore.tools.adapters.langgraph.prune import plan_copy, plan_delete, plan_delete_runs, plan_keep_latest
from eventstore.tools.adapters.langgraph.runs import (
    GraphRun,
    Position,
    RunningTask,
    given_run_id,
    graph_position,
    run_of,
)
from eventstore.tools.adapters.langgraph.serde import EventEncoder, TaskWrite, load_values, versions_of, writes_of
from eventstore.tools.adapters.langgraph.threads import LogThread, append_planned

_PRUNERS = {"keep_latest": plan_keep_latest, "delete": plan_delete}
_UNFINISHED = frozenset({"__interrupt__", "__error__"})  # the channels that a task writes if it does not finish


class _Origin(NamedTuple):
    run: str | None
    reads: tuple[int, ...]


class LangGraphSaver(BaseCheckpointSaver[str]):
    """A checkpointer for sync and async graphs. Any number of threads and processes may share its store.

    A thread is stored in `NAMESPACE/threads/THREAD_ID`. `namespace` may be a function of the config, which gives each
    user a root that can be erased. Deleting and pruning append events, and history keeps the data until it is erased.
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
        self._log_id = self._log.log_id
        self._resolver = ThreadResolver(self._log, namespace)
        self._actor = None if actor is None else check_name(actor, "actor")

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        thread = self._resolver.thread(config)
        stored = thread.find(_checkpoint_ns(config), get_checkpoint_id(config))
        found = stored and self._to_tuple(thread, stored)
        if run := run_of(config):
            run.note_caller(RunningTask.current())
            if stored and found and _is_unfinished(found):
                self._resume_reads(run, config, thread, stored)
        return found

    def list(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> Iterator[CheckpointTuple]:
        """Yield checkpoints lazily, newest first: of one thread, of all under the config's root, or of every root."""
        keys = (config or {}).get("configurable", {})
        before_id = (before and get_checkpoint_id(before)) or None
        each_thread = (
            zip(repeat(thread), _select(thread, keys.get("checkpoint_ns"), keys.get("checkpoint_id"), before_id))
            for thread in self._resolver.threads(config)
        )
        merged = heapq.merge(*each_thread, key=lambda found: found[1].id, reverse=True)
        tuples = (self._to_tuple(*found) for found in merged if not filter or self._matches(*found, filter))
        yield from islice((each for each in tuples if each), None if limit is None else max(limit, 0))

    def get_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Mapping[str, DeltaChannelHistory]:
        """Return each channel's last snapshot and the writes since. Deleted ancestors count, so pruning loses none."""
        thread = self._resolver.thread(config)
        histories: dict[str, DeltaChannelHistory] = {channel: {"writes": []} for channel in channels}
        stored = thread.find(_checkpoint_ns(config), get_checkpoint_id(config))
        writes: MutableSequence[TaskWrite] = []  # newest first
        seeds: dict[str, Value] = {}
        oldest = None
        for ancestor, unsaved in thread.delta_sources(stored, channels) if stored else ():
            if not (wanted := {channel for channel in unsaved if "seed" not in histories[channel]}):
                break
            oldest = ancestor
            writes += (write for write in reversed(writes_of(ancestor)) if write.channel in wanted)
            seeds |= {channel: ancestor.values[channel] for channel in wanted & ancestor.values.keys()}
            if ancestor.is_whole:  # Only the serializer can tell whether it has a snapshot.
                for whole in load_values(self.serde, thread, ancestor, [ancestor.saved.data["checkpoint"]]) or ():
                    for channel in wanted & whole["channel_values"].keys():
                        histories[channel]["seed"] = whole["channel_values"][channel]
        encoded = [*(write.value for write in writes), *seeds.values()]
        if oldest and (loaded := load_values(self.serde, thread, oldest, encoded)):  # Erasure takes the oldest first.
            for channel in reversed(seeds):
                histories[channel]["seed"] = loaded.pop()
            for write in reversed(writes):
                histories[write.channel]["writes"].append((write.task_id, write.channel, loaded.pop()))
        return histories

    def put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        thread = self._resolver.thread(config)
        thread_id, checkpoint_ns = str(config["configurable"]["thread_id"]), _checkpoint_ns(config)
        parent_id = get_checkpoint_id(config) or None
        metadata = get_checkpoint_metadata(config, metadata)
        location = {"thread_id": thread_id, "checkpoint_ns": checkpoint_ns, "parent": parent_id}
        if checkpoint_ns and not parent_id and metadata.get("source") == "update":
            self._resolver.check_subgraph_root(thread, thread_id, checkpoint_ns)

        key = saver_events.key_of(checkpoint_ns, checkpoint["id"])
        origin = self._origin(config, thread, metadata, graph_position(config, checkpoint["id"]))
        encoder = EventEncoder(self.serde, thread)

        def append(unchanged: Mapping[str, Value]) -> None:
            data = encoder.checkpoint(checkpoint, metadata, new_versions, unchanged) | location
            thread.append(self._event(thread, saver_events.CHECKPOINT, key, data, origin), encoder.parts)

        # A node can change a value in place without a new version, so all are encoded again and deduplicated.
        # Ciphertext cannot be deduplicated, so with encryption the parent's values are reused by version.
        parent = thread.find(checkpoint_ns, parent_id) if parent_id and encoder.is_opaque else None
        try:
            append(self._unchanged_values(thread, parent, checkpoint, new_versions) if parent else {})
        except StaleReadError:  # The parent has just been erased.
            append({})
        if not (checkpoint_ns or encoder.is_opaque) and (run := run_of(config)):
            (upkeep := upkeep_of(thread)).earn(run.lap_seconds())
            upkeep.catch_up(thread, metadata.get("step"))
        return self._resolver.config(thread, thread_id, checkpoint_ns, checkpoint["id"])

    def put_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        thread = self._resolver.thread(config)
        if not (checkpoint_id := get_checkpoint_id(config)):
            raise InvalidInputError("Writes belong to a checkpoint, and the config has no checkpoint_id.")
        if writes:
            key = saver_events.key_of(_checkpoint_ns(config), checkpoint_id)
            position = graph_position(config, checkpoint_id, task_id, task_path)
            origin = self._origin(config, thread, get_checkpoint_metadata(config, {}), position)
            encoder = EventEncoder(self.serde, thread)
            data = encoder.writes(writes, task_id, task_path)
            event = self._event(thread, saver_events.WRITES, key, data, origin)
            # A running graph goes on while a task's results are saved, and mostly saves a checkpoint right after.
            precedes_checkpoint = bool(run_of(config)) and not any(channel in WRITES_IDX_MAP for channel, _ in writes)
            thread.append(event, encoder.parts, linger=precedes_checkpoint)

    def delete_thread(self, thread_id: str) -> None:
        self.prune([thread_id], strategy="delete")

    def prune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        """Delete all of these threads' checkpoints, or all but the latest of each graph, in one batch."""
        if strategy not in _PRUNERS:
            raise InvalidInputError(f"The strategy must be 'keep_latest' or 'delete', not {strategy!r}.")
        threads = dict.fromkeys(
            filter(None, map(self._resolver.thread_by_id, _check_id_list(thread_ids, "thread_ids")))
        )
        append_planned(self._log, lambda: [new for each in threads for new in _PRUNERS[strategy](each, self._actor)])
        for thread in threads:
            thread.save_deleted_ranges()

    def delete_for_runs(self, run_ids: Sequence[str]) -> None:
        """Delete what these runs wrote, in one batch. It looks at every checkpoint of every thread."""
        if runs := set(map(str, _check_id_list(run_ids, "run_ids"))):
            plan = partial(plan_delete_runs, runs=runs, actor=self._actor)
            events = append_planned(self._log, lambda: [new for each in self._resolver.threads() for new in plan(each)])
            for namespace in {event.namespace for event in events}:
                LogThread(self._log.view(), namespace).save_deleted_ranges()

    def copy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        """Copy a thread to one that has no checkpoints. The copy shares no data, so it survives erasing its source."""
        if source := self._resolver.thread_by_id(source_thread_id):
            target = self._resolver.copy_target(source, source_thread_id, target_thread_id)
            plan = partial(plan_copy, source, target, str(target_thread_id), self._actor, self.serde)
            append_planned(self._log, plan, unchanged=[target])

    def get_next_version(self, current: str | None, channel: None) -> str:
        """Return a channel's next version. It sorts with those of LangGraph's savers, for threads moved from them."""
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

    def _origin(
        self, config: RunnableConfig, thread: LogThread, metadata: CheckpointMetadata, position: Position
    ) -> _Origin:
        """Return the run's id, and the store's items that it had read. The metadata has the id only if it is text.

        An edit by `update_state` is in no run, and carries on the reads of the checkpoint that it edits.
        """
        run, given = run_of(config), metadata.get("run_id") or given_run_id(config)
        if run:
            return _Origin(str(given or run.id), tuple(run.reads_before(self._log_id, position)))
        edited_id = get_checkpoint_id(config)
        edited = thread.find(_checkpoint_ns(config), edited_id) if edited_id else None
        return _Origin(str(given) if given else None, edited.saved.causes if edited else ())

    def _resume_reads(self, run: GraphRun, config: RunnableConfig, thread: LogThread, stored: StoredCheckpoint) -> None:
        """Let a run that continues an unfinished one, as after an interrupt, take over what that one had read.

        A task that was interrupted or failed runs again, and so does each task of a replay. Their reads are left out.
        """
        run.add_reads(self._log_id, graph_position(config, ""), stored.saved.causes)
        finished = [
            event
            for event in stored.written
            if event.causes and _UNFINISHED.isdisjoint(write[1] for write in event.data["writes"])
        ]
        if finished and (latest := thread.find(stored.checkpoint_ns, None)) and latest.key == stored.key:
            for event in finished:
                position = graph_position(config, stored.id, event.data["task_id"], event.data["task_path"])
                run.add_reads(self._log_id, position, event.causes)

    def _event(self, thread: LogThread, event_type: str, key: str, data: object, origin: _Origin) -> NewEvent:
        return NewEvent(
            type=event_type,
            namespace=thread.namespace,
            key=key,
            data=data,
            actor=self._actor,
            run=origin.run,
            causes=origin.reads,
        )

    def _unchanged_values(
        self, thread: LogThread, parent: StoredCheckpoint, checkpoint: Checkpoint, new_versions: ChannelVersions
    ) -> dict[str, Value]:
        """Return the parent's values whose versions have not changed.

        `new_versions` alone is not enough, since it is empty for the copy that starts a fork.
        """
        same = versions_of(self.serde, thread, parent).items() & checkpoint["channel_versions"].items()
        return {name: parent.values[name] for name, _ in same if name in parent.values and name not in new_versions}

    def _matches(self, thread: LogThread, stored: StoredCheckpoint, wanted: Mapping[str, Any]) -> bool:
        loaded = load_values(self.serde, thread, stored, [stored.saved.data["metadata"]])
        return loaded is not None and all(_metadata_field(loaded[0], field) == value for field, value in wanted.items())

    def _to_tuple(self, thread: LogThread, stored: StoredCheckpoint) -> CheckpointTuple | None:
        data, writes = stored.saved.data, writes_of(stored)
        encoded = [data["checkpoint"], data["metadata"], *stored.values.values(), *(write.value for write in writes)]
        if (loaded := load_values(self.serde, thread, stored, encoded)) is None:
            return None
        checkpoint, metadata, *values = loaded
        if not stored.is_whole:
            checkpoint["channel_values"] = dict(zip(stored.values, values, strict=False))
        written = zip(writes, values[len(stored.values) :], strict=True)
        config_of = partial(self._resolver.config, thread, data["thread_id"], stored.checkpoint_ns)
        return CheckpointTuple(
            config=config_of(stored.id),
            checkpoint=checkpoint,
            metadata=metadata,
            parent_config=config_of(data["parent"]) if data["parent"] else None,
            pending_writes=[(write.task_id, write.channel, value) for write, value in written],
        )


def _select(
    thread: LogThread, checkpoint_ns: str | None, checkpoint_id: str | None, before_id: str | None
) -> Iterator[StoredCheckpoint]:
    if checkpoint_id and checkpoint_ns is not None:
        found: Iterator[StoredCheckpoint] = filter(None, [thread.find(checkpoint_ns, checkpoint_id)])
        return (stored for stored in found if before_id is None or stored.id < before_id)
    found = thread.newest_first(checkpoint_ns, before_id)
    return (stored for stored in found if not checkpoint_id or stored.id == checkpoint_id)


def _metadata_field(metadata: Any, name: str) -> object:
    """Return a metadata field. Dots select from nested dicts, as in LangGraph's SQLite saver."""
    for step in [name] if name in metadata else name.split("."):
        metadata = metadata.get(step) if isinstance(metadata, dict) else None
    return metadata


def _checkpoint_ns(config: RunnableConfig) -> str:
    return str(config["configurable"].get("checkpoint_ns") or "")


def _is_unfinished(saved: CheckpointTuple) -> bool:
    """Say whether a step has begun at a checkpoint, or its last step triggered another."""
    updated = saved.checkpoint.get("updated_channels")
    if not updated or saved.metadata.get("source") != "loop":  # An edit does not list them. A trigger's value is None.
        updated = [
            channel
            for channel, value in saved.checkpoint["channel_values"].items()
            if saver_events.is_signal(channel) and (value is None or value)
        ]
    return bool(saved.pending_writes) or any(map(saver_events.is_signal, updated))


def _check_id_list(ids: Sequence[str], what: str) -> Sequence[str]:
    if isinstance(ids, str):
        raise InvalidInputError(f"{what} must be a list of ids, not one str. Pass [{ids!r}].")
    return ids

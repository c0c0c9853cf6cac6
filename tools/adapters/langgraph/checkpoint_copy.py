"""Copying threads from any of LangGraph's savers to any other, through their public methods."""

from collections.abc import Sequence
from typing import Any, NamedTuple
from zlib import crc32

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    WRITES_IDX_MAP,
    BaseCheckpointSaver,
    ChannelVersions,
    CheckpointTuple,
    PendingWrite,
)

from eventstore.errors import InvalidInputError
from eventstore.projections.threads.saver_events import DELTA_COUNTERS
from eventstore.tools.adapters.langgraph.calls import Backend, CopyResult, run_sync

_RESUME, _NO_TASK = "__resume__", "00000000-0000-0000-0000-000000000000"

_Place = tuple[str, str]  # a checkpoint's id and its checkpoint_ns


class _Listed(NamedTuple):
    config: RunnableConfig
    parent: _Place | None
    progress: int


def copy_checkpoints(
    source: BaseCheckpointSaver[Any], target: BaseCheckpointSaver[Any], *, thread_ids: Sequence[str] | None = None
) -> CopyResult:
    """Copy all threads, or some, from any LangGraph saver to any other, with their subgraphs and pending writes.

    Only what the target lacks is added, so a copy that was stopped can be run again. A thread that has gone on in the
    target is left as it is. Each saver uses its own serializer.
    """
    return run_sync(_copy(source, target, thread_ids, is_async=False))


async def acopy_checkpoints(
    source: BaseCheckpointSaver[Any], target: BaseCheckpointSaver[Any], *, thread_ids: Sequence[str] | None = None
) -> CopyResult:
    """Do what `copy_checkpoints` does, from async code. Either saver may be sync or async."""
    return await _copy(source, target, thread_ids, is_async=True)


async def _copy(source: object, target: object, thread_ids: Sequence[str] | None, *, is_async: bool) -> CopyResult:
    if isinstance(thread_ids, str):
        raise InvalidInputError(f"thread_ids must be a list of ids, not one str. Pass [{thread_ids!r}].")
    reader = Backend(source, BaseCheckpointSaver, "source", is_async=is_async)
    writer = Backend(target, BaseCheckpointSaver, "target", is_async=is_async)
    result = CopyResult()
    for config in [None] if thread_ids is None else [{"configurable": {"thread_id": str(id)}} for id in thread_ids]:
        if not (threads := await _list_threads(reader, config)) and config:
            raise InvalidInputError(f"The source has no thread {config['configurable']['thread_id']!r}.")
        for listed in threads:
            await _ThreadCopy(reader, writer, result).run(listed)
    return result


async def _list_threads(source: Backend, config: object) -> list[dict[_Place, _Listed]]:
    """Return each thread's checkpoints. With a root function, two users' threads may share an id."""
    threads: dict[tuple[str, object], dict[_Place, _Listed]] = {}

    def note(saved: CheckpointTuple) -> None:
        _refuse_transcripts(saved)
        thread_id = saved.config["configurable"]["thread_id"]
        thread = threads.setdefault((str(thread_id), getattr(thread_id, "root", None)), {})
        thread[_place(saved.config)] = _Listed(saved.config, _parent_place(saved), _progress(saved))

    await source.scan(config, note)
    return sorted(threads.values(), key=min)


class _ThreadCopy:
    """Copies one thread, oldest checkpoint first.

    The in-memory and PostgreSQL savers keep one value for each version of a channel, while `LangGraphSaver` gives two
    branches the same versions. So a new value whose version the target has already gets a suffix.
    """

    def __init__(self, source: Backend, target: Backend, result: CopyResult) -> None:
        self._source, self._target, self._result = source, target, result
        self._keys: dict[str, Any] = {}  # those that name the thread, as the target last returned them
        self._values: dict[_Place, tuple[ChannelVersions, set[str]]] = {}  # the source's versions and filled channels
        self._versions: dict[_Place, ChannelVersions] = {}  # those of the target's checkpoints
        self._progress: dict[_Place, int] = {}
        self._used: set[tuple[str, str, object]] = set()  # the target's versions, each with its graph and channel

    async def run(self, listed: dict[_Place, _Listed]) -> None:
        is_left_out = has_gone_on = False
        for place in sorted(listed):
            if (saved := await self._source.call("get_tuple", listed[place].config)) is None:
                continue  # It was deleted meanwhile.
            if not self._keys:
                self._keys = _thread_keys(saved)
                await self._target.scan({"configurable": self._keys}, self._note)
                has_gone_on = self._has_gone_on(listed)
            self._values[place] = saved.checkpoint["channel_versions"], {*saved.checkpoint["channel_values"]}
            there = await self._target.call("get_tuple", self._config(place)) if place in self._versions else None
            writes = _missing_writes(saved.pending_writes or [], (there and there.pending_writes) or [])
            if there and not writes:
                self._result.already_present += 1
            elif has_gone_on:
                is_left_out = True
            else:
                if not there:
                    await self._restore_parent(saved, listed)
                    await self._put(saved)
                await self._put_writes(place, writes)
                self._result.added += 1
        self._result.left_out += [str(self._keys["thread_id"])] if is_left_out else []

    def _has_gone_on(self, listed: dict[_Place, _Listed]) -> bool:
        """Say whether the target's latest checkpoint is its own, or it has got further within a step."""
        known = {*listed, *(each.parent for each in listed.values())}
        if self._versions and max(self._versions) not in known:
            return True
        return any(progress > listed[place].progress for place, progress in self._progress.items() if place in listed)

    def _note(self, saved: CheckpointTuple) -> None:
        place, versions = _place(saved.config), saved.checkpoint["channel_versions"]
        self._keys, self._versions[place] = saved.config["configurable"], versions
        self._progress[place] = _progress(saved)
        self._used.update((place[1], *each) for each in versions.items())

    async def _put(self, saved: CheckpointTuple) -> None:
        checkpoint, (_, checkpoint_ns) = saved.checkpoint, _place(saved.config)
        parent = _parent_place(saved)
        versions, new_versions = self._versions_for(saved)

        def renamed(seen: ChannelVersions) -> ChannelVersions:
            given = checkpoint["channel_versions"]
            return {name: versions[name] if version == given.get(name) else version for name, version in seen.items()}

        seen = {node: renamed(each) for node, each in checkpoint["versions_seen"].items()}
        copy: Any = {**checkpoint, "channel_versions": versions, "versions_seen": seen}
        config = self._config(parent or (None, checkpoint_ns))
        stored = await self._target.call("put", config, copy, saved.metadata, new_versions)
        self._note(saved._replace(config=stored, checkpoint=copy))

    def _versions_for(self, saved: CheckpointTuple) -> tuple[ChannelVersions, ChannelVersions]:
        """Return the channels' versions in the target, and those among them that the parent does not have."""
        checkpoint_id, checkpoint_ns = _place(saved.config)
        parent, values = _parent_place(saved) or ("", ""), saved.checkpoint["channel_values"]
        (before, filled), inherited = self._values.get(parent, ({}, set())), self._versions.get(parent, {})
        versions: ChannelVersions = {}
        new_versions: ChannelVersions = {}
        for name, version in saved.checkpoint["channel_versions"].items():
            if before.get(name) == version and name in inherited and (name in filled or name not in values):
                versions[name] = inherited[name]
            elif (checkpoint_ns, name, version) in self._used and isinstance(version, str):
                versions[name] = new_versions[name] = f"{version}.{crc32(checkpoint_id.encode())}"
            else:
                versions[name] = new_versions[name] = version
        return versions, new_versions

    async def _restore_parent(self, saved: CheckpointTuple, listed: dict[_Place, _Listed]) -> None:
        """Replace the pruned ancestors that delta channels are rebuilt from by one checkpoint with their data."""
        parent, values = _parent_place(saved), saved.checkpoint["channel_values"]
        channels = [name for name in saved.metadata.get(DELTA_COUNTERS) or () if name not in values]
        if not (parent and channels) or parent in listed:
            return
        histories = await self._source.call("get_delta_channel_history", config=saved.config, channels=channels)
        seeds = {name: history["seed"] for name, history in histories.items() if "seed" in history}
        writes = [(parent[0], name, value) for each in histories.values() for _, name, value in each["writes"]]
        if not (seeds or writes):
            return
        if parent not in self._versions:
            versions = dict.fromkeys(seeds, f"{0:032}.{crc32(parent[0].encode())}")
            fields = {"channel_values": seeds, "channel_versions": versions, "versions_seen": {}}
            checkpoint: Any = {**saved.checkpoint, **fields, "id": parent[0], "updated_channels": None}
            metadata: Any = {"source": "update", "step": saved.metadata.get("step", 0) - 1, "parents": {}}
            await self._put(CheckpointTuple(self._config(parent), checkpoint, metadata))
        elif (await self._target.call("get_tuple", self._config(parent))).pending_writes:
            return
        await self._put_writes(parent, {parent[0]: (0, writes)})

    async def _put_writes(self, place: _Place, tasks: dict[str, tuple[int, list[PendingWrite]]]) -> None:
        """Put each task's writes. A saver orders tasks by a path that it does not return, so the rank stands for it."""
        for task_id, (rank, writes) in tasks.items():
            for is_special in (False, True):  # Some savers replace an interrupt or error only if it comes alone.
                if pairs := [(name, value) for _, name, value in writes if (name in WRITES_IDX_MAP) == is_special]:
                    await self._target.call("put_writes", self._config(place), pairs, task_id, f"{rank:08}")

    def _config(self, place: tuple[str | None, str]) -> RunnableConfig:
        return {"configurable": {**self._keys, "checkpoint_id": place[0], "checkpoint_ns": place[1]}}


def _thread_keys(saved: CheckpointTuple) -> dict[str, Any]:
    """Return a thread's id with the user's own keys of its config, which a root function needs. Metadata keeps them."""
    own = saved.metadata.keys() - {"source", "step", "run_id", "checkpoint_id", "checkpoint_ns"}
    keys = {name: value for name, value in saved.metadata.items() if name in own and isinstance(value, str | int)}
    return keys | {"thread_id": saved.config["configurable"]["thread_id"]}


def _missing_writes(given: list[PendingWrite], there: list[PendingWrite]) -> dict[str, tuple[int, list[PendingWrite]]]:
    """Return the rank and the writes of each task that the target lacks, or has with another outcome."""
    theirs = _by_task(there)
    return {
        task_id: (rank, writes)
        for rank, (task_id, writes) in enumerate(_by_task(given).items())
        if _has_news(writes, theirs.get(task_id, []))
    }


def _by_task(writes: list[PendingWrite]) -> dict[str, list[PendingWrite]]:
    tasks: dict[str, list[PendingWrite]] = {}
    for write in writes:
        tasks.setdefault(write[0], []).append(write)
    return tasks


def _has_news(writes: list[PendingWrite], there: list[PendingWrite]) -> bool:
    """Compare a task's writes. Only its interrupts, answers and errors are ever replaced."""
    special, other = ([write for write in each if write[1] in WRITES_IDX_MAP] for each in (writes, there))
    return len(writes) > len(there) or (repr(special) != repr(other) and special != other)


def _progress(saved: CheckpointTuple) -> int:
    """Return how far a step has got: its number of writes, and of answers to its interrupts. That only grows."""
    writes = saved.pending_writes or []
    answers = (value for task_id, name, value in writes if name == _RESUME and task_id != _NO_TASK)
    return len(writes) + sum(len(each) for each in answers if isinstance(each, list))


def _refuse_transcripts(saved: CheckpointTuple) -> None:
    for name, value in saved.checkpoint["channel_values"].items():
        if type(value).__name__ == "_TranscriptRef":
            raise InvalidInputError(
                f"The thread {str(saved.config['configurable']['thread_id'])!r} has a transcript channel, {name!r}, "
                "which LangGraph gives no public way to copy. Leave the thread out, with thread_ids."
            )


def _place(config: RunnableConfig) -> _Place:
    return config["configurable"]["checkpoint_id"], config["configurable"].get("checkpoint_ns") or ""


def _parent_place(saved: CheckpointTuple) -> _Place | None:
    return _place(saved.parent_config) if saved.parent_config else None

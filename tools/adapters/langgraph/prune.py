"""Plans the events that delete, prune or copy a thread."""

from collections.abc import Iterator, Set
from functools import partial
from typing import Any

from langgraph.checkpoint.serde.base import SerializerProtocol
from msgspec.structs import replace

from eventstore.errors import ConflictError
from eventstore.format.events import Event, NewEvent
from eventstore.log.txn import ReadTxn
from eventstore.projections.threads import saver_events
from eventstore.tools.adapters.langgraph.serde import versions_of
from eventstore.tools.adapters.langgraph.threads import LogThread


def plan_delete(thread: LogThread, actor: str | None) -> Iterator[NewEvent]:
    """Yield the event that deletes a whole thread, unless it is empty."""
    if not thread.is_empty():
        yield _deletion(thread, saver_events.THREAD_KEY, actor)


def plan_keep_latest(thread: LogThread, actor: str | None) -> Iterator[NewEvent]:
    """Yield a deletion for every checkpoint except the latest of each graph."""
    graphs = set()
    for checkpoint in thread.newest_first():
        if checkpoint.checkpoint_ns in graphs:
            yield _deletion(thread, checkpoint.key, actor)
        graphs.add(checkpoint.checkpoint_ns)


def plan_delete_runs(thread: LogThread, actor: str | None, runs: Set[str]) -> Iterator[NewEvent]:
    """Yield the deletions of these runs' checkpoints, and of their writes to other checkpoints.

    A run that resumes another writes to that run's last checkpoint, which then returns to its earlier state.
    """
    for checkpoint in thread.newest_first():
        if checkpoint.saved.run in runs:
            yield _deletion(thread, checkpoint.key, actor)
        elif writing_runs := runs & {event.run for event in checkpoint.written}:
            yield _deletion(thread, checkpoint.key, actor, {"runs": sorted(map(str, writing_runs))})


def plan_copy(
    source: LogThread, target: LogThread, target_id: str, actor: str | None, serde: SerializerProtocol
) -> list[NewEvent]:
    """Return the events that copy a thread. They cite no sources, so erasing the original leaves the copy."""
    if next(target.newest_first(), None):
        raise ConflictError(f"The thread {target_id!r} already has checkpoints. Delete it, or choose another target.")
    keys = _keys_to_copy(source, serde)

    def read(txn: ReadTxn) -> list[Event]:
        return sorted((event for key in keys for event in source.events(txn, key)), key=lambda event: event.seq)

    copied = source.log.read(read)
    copies = [
        NewEvent(
            type=event.type,
            version=event.version,
            namespace=target.namespace,
            key=event.key,
            data=event.data | {"thread_id": target_id} if event.type == saver_events.CHECKPOINT else event.data,
            actor=actor,
            run=event.run,
            causes=event.causes,
        )
        for event in copied
    ]
    if not copies:
        return []
    copies += (replace(each, namespace=target.namespace, actor=actor) for each in _reads_left_behind(source, copied))
    parts = source.log.read(lambda txn: target.missing_parts(txn, copies, partial(source.part, txn)))
    # The target is deleted first, so that its old events under the same keys do not mix with the copies.
    return [*plan_delete(target, actor), *parts, *copies]


def _keys_to_copy(thread: LogThread, serde: SerializerProtocol) -> set[str]:
    """Return the keys of the checkpoints, and of the deleted ancestors that a delta channel may be rebuilt from."""
    current = {checkpoint.key: checkpoint for checkpoint in thread.newest_first()}
    keys = set(current)
    for checkpoint in current.values():
        if checkpoint.parent_key and checkpoint.parent_key not in current:
            versions = versions_of(serde, thread, checkpoint)
            unsaved = [name for name in versions if name not in checkpoint.values and not saver_events.is_signal(name)]
            keys.update(ancestor.key for ancestor, _ in thread.delta_sources(checkpoint, unsaved))
    return keys


def _reads_left_behind(source: LogThread, copied: list[Event]) -> list[NewEvent]:
    """Return the events that cite what the pruned ancestors of the copied checkpoints had read."""
    saved = [saver_events.StoredCheckpoint(each, []) for each in copied if each.type == saver_events.CHECKPOINT]
    if {each.parent_key for each in saved} <= {None, *(each.key for each in saved)}:
        return []
    events = source.log.events_in(source.namespace, 0, source.log.seq(), below=False)
    thread = saver_events.StoredThread(source.log, filter(saver_events.is_thread_event, events))
    left_out = {event.seq for event in thread.events} - {event.seq for event in copied}
    return [event for _, event in thread.reads_of(left_out)]


def _deletion(thread: LogThread, key: str, actor: str | None, data: Any = None) -> NewEvent:
    return NewEvent(type=saver_events.DELETION, namespace=thread.namespace, key=key, data=data, actor=actor)

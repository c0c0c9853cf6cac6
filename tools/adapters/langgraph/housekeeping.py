"""The events that delete, prune or copy a thread."""

from collections.abc import Iterator, Set
from typing import Any

from langgraph.checkpoint.serde.base import SerializerProtocol

from eventstore.backends.base import Reader
from eventstore.errors import ConflictError
from eventstore.events import Event, NewEvent
from eventstore.tools.adapters.langgraph import records
from eventstore.tools.adapters.langgraph.packing import versions_of
from eventstore.tools.adapters.langgraph.threads import Thread

_SIGNALS = ("__start__", "__pregel_", "branch:to:")  # LangGraph's own channels, which are empty between their uses


def deleting(thread: Thread, actor: str | None) -> Iterator[NewEvent]:
    if not thread.is_blank():
        yield _deletion(thread, records.THREAD_KEY, actor)


def keeping_latest(thread: Thread, actor: str | None) -> Iterator[NewEvent]:
    graphs = set()
    for record in thread.newest_first():
        if record.checkpoint_ns in graphs:
            yield _deletion(thread, record.key, actor)
        graphs.add(record.checkpoint_ns)


def deleting_runs(thread: Thread, actor: str | None, runs: Set[str]) -> Iterator[NewEvent]:
    """A run that resumes another also writes to that one's last checkpoint, which goes back to how it was."""
    for record in thread.newest_first():
        if record.saved.run in runs:
            yield _deletion(thread, record.key, actor)
        elif writers := runs & {event.run for event in record.written}:
            yield _deletion(thread, record.key, actor, {"runs": sorted(map(str, writers))})


def copying(
    source: Thread, target: Thread, target_id: str, actor: str | None, serde: SerializerProtocol
) -> list[NewEvent]:
    """The copies cite no sources, since they would be erased with them."""
    if next(target.newest_first(), None):
        raise ConflictError(f"The thread {target_id!r} has checkpoints already. Delete it first, or copy to another.")
    keys = _keys_to_copy(source, serde)

    def read(reader: Reader) -> list[Event]:
        return sorted((event for key in keys for event in source.events(reader, key)), key=lambda event: event.seq)

    copies = [
        NewEvent(
            type=event.type,
            namespace=target.namespace,
            key=event.key,
            data=event.data | {"thread_id": target_id} if event.type == records.CHECKPOINT else event.data,
            actor=actor,
            run=event.run,
        )
        for event in source.log.read(read)
    ]
    # What the target had deleted under the same keys must not mix with the copies.
    return [*deleting(target, actor), *target.with_parts(copies, source.part)] if copies else []


def _keys_to_copy(thread: Thread, serde: SerializerProtocol) -> set[str]:
    """Those of the checkpoints, and of such deleted ancestors as a delta channel may be built from."""
    standing = {record.key: record for record in thread.newest_first()}
    keys = set(standing)
    for record in standing.values():
        if record.parent_key and record.parent_key not in standing:
            versions = versions_of(serde, thread, record)
            unsaved = [name for name in versions if name not in record.values and not name.startswith(_SIGNALS)]
            keys.update(ancestor.key for ancestor, _ in thread.sources(record, unsaved))
    return keys


def _deletion(thread: Thread, key: str, actor: str | None, data: Any = None) -> NewEvent:
    return NewEvent(type=records.DELETION, namespace=thread.namespace, key=key, data=data, actor=actor)

"""The LangGraph threads that a revert affects, and the events that take each back to its last clean checkpoint.

A checkpoint holds a thread's whole state, so one step cannot be undone alone: all that was built on it goes too. Going
back is a deletion of those checkpoints, and of the writes that their runs made to the clean one. The graph then finds
the thread as if it had stopped just before that step.
"""

from collections.abc import Sequence
from typing import Any

import msgspec

from eventstore.format.events import Event, NewEvent
from eventstore.log.view import LogView
from eventstore.projections.entries.schema import Entry
from eventstore.projections.entries.writer import EntryWriter
from eventstore.projections.threads.saver_events import (
    CHECKPOINT,
    DELETION,
    IMPORTED,
    READS,
    WRITES,
    StoredCheckpoint,
    StoredThread,
    is_thread_event,
)

_SAVED_AGAIN = ("type", "version", "namespace", "key", "data", "actor", "run", "causes")


class AffectedThread(msgspec.Struct, frozen=True):
    """A LangGraph thread with steps that came from what is reverted.

    `clean_checkpoint_id` is the last checkpoint of its current branch that is free of them, or None if it has none.
    `later_checkpoints` counts those that going back there deletes, or has deleted if it `is_rewound`.
    `later_items` are the store's current items that its later runs wrote. Those read nothing that is reverted, so they
    stay, but they may have taken its text from the thread.
    """

    namespace: str
    thread_id: str
    clean_checkpoint_id: str | None
    later_checkpoints: int
    is_rewound: bool
    later_items: list[Entry] = []


class ThreadPlan(msgspec.Struct):
    """What a revert appends to one thread, and that thread's part of the result."""

    events: list[NewEvent] = []
    reverted: list[int] = []
    not_undone: list[Event] = []
    affected: AffectedThread | None = None
    later_runs: set[str | None] = set()


def plan_thread(log: LogView, chosen: Sequence[Event], until: int, writer: EntryWriter, *, rewind: bool) -> ThreadPlan:
    """Plan the undoing of some events of one thread. Without `rewind`, its checkpoints and writes are only reported.

    An import that nothing was built on is undone either way.
    """
    namespace, plan = chosen[0].namespace, ThreadPlan()
    thread = StoredThread(log, filter(is_thread_event, log.events_in(namespace, 0, until, below=False)))
    if deletions := [event for event in chosen if event.type == DELETION]:
        _undo_rewind(thread, deletions, plan)
    steps = [event for event in chosen if event.type in (CHECKPOINT, WRITES, READS)]
    tainted, live = _tainted(thread, {event.seq for event in steps}), _live(thread, steps)
    if not live and tainted.isdisjoint(thread.checkpoints):
        return plan
    if _is_last_import(thread, live):
        deleted, rewind = _imported(live), True
        clean = _last_clean(thread, {key for key, runs in deleted.items() if runs is None})
    else:
        clean = _last_clean(thread, tainted)
        deleted = _to_delete(thread, clean, tainted, live)
    thread_id = next(iter(thread.checkpoints.values())).saved.data["thread_id"]
    later = sum(runs is None for runs in deleted.values())
    plan.affected = AffectedThread(namespace, thread_id, clean and clean.id, later, rewind)
    plan.later_runs = {thread.checkpoints[key].saved.run for key in tainted & thread.checkpoints.keys()}
    plan.later_runs -= {event.run for event in steps}
    if not rewind:
        plan.not_undone += live
        return plan
    by: dict[str, Any] = {"actor": writer.actor, "run": writer.run, "reason": writer.reason}
    plan.reverted += [event.seq for event in live or steps]
    if clean and clean.key not in thread.checkpoints:  # It was pruned. Its old writes still count for delta channels.
        plan.events.append(_saved_again(clean.saved))
        deleted |= {clean.key: sorted({event.run for event in clean.written}, key=str)} if clean.written else {}
    plan.events += [
        NewEvent(type=DELETION, namespace=namespace, key=key, data=runs and {"runs": runs}, **by)
        for key, runs in deleted.items()
    ]
    return plan


def _undo_rewind(thread: StoredThread, deletions: list[Event], plan: ThreadPlan) -> None:
    """Save again what an earlier revert deleted, unless the thread has gone on since. Other deletions stay."""
    last = [event for event in thread.events if event.type != READS][-len(deletions) :]
    if last != deletions or not all(event.run for event in deletions):  # Only a revert's deletions have a run.
        plan.not_undone += deletions
        return
    for deletion in deletions:
        earlier = [event for event in thread.events_of(str(deletion.key)) if event.seq < deletions[0].seq]
        if (before := StoredCheckpoint.current(earlier)) is None:
            continue
        lost = [event for event in before.written if not deletion.data or event.run in deletion.data["runs"]]
        for event in lost if deletion.data else [before.saved, *lost]:
            plan.events.append(_saved_again(event))
        plan.reverted.append(deletion.seq)


def _saved_again(event: Event) -> NewEvent:
    return NewEvent(**{name: getattr(event, name) for name in _SAVED_AGAIN})


def _live(thread: StoredThread, events: list[Event]) -> list[Event]:
    """Return those checkpoints and writes that have not been deleted."""
    seqs = {event.seq for each in thread.checkpoints.values() for event in (each.saved, *each.written)}
    return [event for event in events if event.seq in seqs]


def _is_last_import(thread: StoredThread, live: list[Event]) -> bool:
    """Say whether the events are all that some imports added, and nothing came after. Then no other work goes too."""
    if not live or not all(IMPORTED in event.data for event in live):
        return False
    seqs, runs = {event.seq for event in live}, {event.run for event in live}
    others = (event for event in _live(thread, thread.events) if event.seq not in seqs)
    return all(event.seq < live[0].seq and event.run not in runs for event in others)


def _imported(live: list[Event]) -> dict[str, list[str | None] | None]:
    """Return what `_to_delete` does, for exactly these events."""
    saved, runs = {event.key for event in live if event.type == CHECKPOINT}, {event.run for event in live}
    return {str(event.key): None if event.key in saved else sorted(runs, key=str) for event in live}


def _tainted(thread: StoredThread, chosen: set[int]) -> set[str]:
    """Return the keys of the checkpoints that are chosen, or were built on chosen work. Deleted ones pass that on."""
    tainted: set[str] = set()
    for each, inputs in thread.inputs():
        if each.parent_key in tainted or any(event.seq in chosen for event in inputs):
            tainted.add(each.key)
    return tainted


def _to_delete(
    thread: StoredThread, clean: StoredCheckpoint | None, tainted: set[str], live: list[Event]
) -> dict[str, list[str | None] | None]:
    """Return, by key, the runs whose writes to a checkpoint are deleted, or None for the whole checkpoint."""
    checkpoints = thread.checkpoints
    gone = tainted & checkpoints.keys()
    touched = gone | {str(event.key) for event in live}
    if clean is None or any(checkpoints[key].id >= clean.id for key in touched):  # The current branch is affected.
        gone |= {key for key, each in checkpoints.items() if clean is None or each.id > clean.id}
        touched |= {clean.key} & checkpoints.keys() if clean else set()
    runs = {event.run for event in live} | {checkpoints[key].saved.run for key in gone}
    deleted: dict[str, list[str | None] | None] = dict.fromkeys(sorted(gone))
    for key in sorted(touched - gone):
        if writers := runs & {event.run for event in checkpoints[key].written}:
            deleted[key] = sorted(writers, key=str)
    return deleted


def _last_clean(thread: StoredThread, tainted: set[str]) -> StoredCheckpoint | None:
    """Return the last checkpoint on the root graph's current branch that is not tainted. It may have been pruned."""
    roots = [each for each in thread.checkpoints.values() if not each.checkpoint_ns]
    checkpoint, seen = max(roots, key=lambda each: each.id, default=None), set()
    while checkpoint and checkpoint.key not in seen:
        if checkpoint.key not in tainted:
            return thread.checkpoints.get(checkpoint.key, checkpoint)
        seen.add(checkpoint.key)
        checkpoint = thread.parent(checkpoint)
    return None

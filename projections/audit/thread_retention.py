"""Retention for a LangGraph thread: old steps are erased, except those that its recent states are built from.

It needs neither LangGraph nor the saver's serializer, so it also works on encrypted threads.
"""

from typing import NamedTuple

from eventstore.format.events import Event, NewEvent
from eventstore.log.view import LogView
from eventstore.projections.entries.schema import VERSION, newer_format_error
from eventstore.projections.threads.saver_events import (
    DELETION,
    PART,
    READS,
    TYPES,
    StoredCheckpoint,
    StoredThread,
    is_thread_event,
    part_name,
)

_LATEST = "These are the latest checkpoints of a thread that is in use."
_DELTA = (
    "These are earlier steps of a thread, from which LangGraph rebuilds a delta channel of a checkpoint that stays."
)
_POSSIBLE_DELTA = (
    "These are earlier steps of a thread that a delta channel may be rebuilt from. A checkpoint that stays has "
    "encrypted or unreadable metadata, so its delta channels are unknown."
)
_SHARED = "These hold text that is still part of a thread's checkpoints, or of its recent writes."
_FOREIGN = "These have an event type of the LangGraph saver, but the saver did not write them."


class ThreadVerdict(NamedTuple):
    """What retention does to one thread.

    `reasons` has, by seq, the reason to keep an old event, or None to erase it. `reads` has the events to append, each
    by the seq of its checkpoint. A thread `is_thinned` if some of its events go, and some stay.
    """

    reasons: dict[int, str | None]
    reads: dict[int, NewEvent]
    is_thinned: bool


def judge_thread(log: LogView, namespace: str, cutoff: int, until: int) -> ThreadVerdict:
    """Judge a thread's events up to the seq `cutoff`. One that has had no step since is erased completely."""
    events: list[Event] = []
    reasons: dict[int, str | None] = {}
    for event in log.events_in(namespace, 0, until, below=False):
        if is_thread_event(event):
            events.append(event)
        elif event.type in TYPES and event.version != VERSION:
            raise newer_format_error(event)
        elif event.type in TYPES and event.seq <= cutoff:
            reasons[event.seq] = _FOREIGN
    if all(event.seq <= cutoff or event.type in (DELETION, READS) for event in events):
        return ThreadVerdict(reasons | dict.fromkeys(event.seq for event in events), {}, False)
    thread = StoredThread(log, events)
    needed = {event.seq: why for key, why in _needed_keys(thread, cutoff).items() for event in thread.events_of(key)}
    needed_parts = thread.parts_used_by(event for event in events if event.seq > cutoff or event.seq in needed)
    staying_keys = set()
    for event in events:
        if event.type == READS:  # Whatever its age, it goes with the earlier events of its key.
            reasons |= {} if event.key in staying_keys else {event.seq: None}
        elif event.seq <= cutoff:
            is_shared = event.type == PART and part_name(event) in needed_parts
            reasons[event.seq] = _SHARED if is_shared else needed.get(event.seq)
        if event.seq not in reasons or reasons[event.seq]:
            staying_keys.add(event.key)
    erased = {seq for seq, why in reasons.items() if why is None}
    return ThreadVerdict(reasons, dict(thread.reads_of(erased)), bool(erased))


def _needed_keys(thread: StoredThread, cutoff: int) -> dict[str, str]:
    """Return the keys whose old events must be kept, with the reason."""
    kept = _checkpoints_in_use(thread, cutoff)
    reasons: dict[str, str] = {}
    for ancestor, channel in thread.delta_sources(kept.values()):
        if channel in thread.known_delta_channels(ancestor.checkpoint_ns):
            reasons[ancestor.key] = _DELTA
        else:
            reasons.setdefault(ancestor.key, _POSSIBLE_DELTA)
    return reasons | dict.fromkeys(kept, _LATEST)


def _checkpoints_in_use(thread: StoredThread, cutoff: int) -> dict[str, StoredCheckpoint]:
    """Return, by key, the checkpoints saved after the cutoff, and the latest of each graph that can still resume."""
    checkpoints = sorted(thread.checkpoints.values(), key=lambda each: each.id)
    latest = {each.checkpoint_ns: each for each in checkpoints}
    kept = {each.key: each for each in checkpoints if each.saved.seq > cutoff or each is latest.get("")}
    first_id = min((each.id for each in kept.values() if not each.checkpoint_ns), default="")
    # A subgraph's run is named after the task that started it, and only that task's step can resume it. A subgraph that
    # is compiled with its own checkpointer has no task in its name, and always continues from its latest checkpoint.
    return kept | {each.key: each for name, each in latest.items() if ":" not in name or each.id > first_id}

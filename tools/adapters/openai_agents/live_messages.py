"""A session's last messages, at a cost that does not grow with what was popped or cleared."""

from bisect import bisect_left

from eventstore import indexes, streams
from eventstore.drafts import numbered_key
from eventstore.events import Event
from eventstore.log import Log
from eventstore.points import Point
from eventstore.projections.memory.entries import (
    MESSAGE,
    MESSAGE_PREFIX,
    Entry,
    entry_of,
    is_memory_event,
    is_message_key,
    is_retraction,
)
from eventstore.projections.memory.reading import Reading, current_entry
from eventstore.projections.projection import fold


def newest_first(reading: Reading, limit: int | None) -> list[Entry]:
    """Return what `Memory.messages` would, without stepping over each message that was deleted.

    All that came after the last delete or revert is live, and is read straight from the log. So a session that has
    only grown needs no cache, and in any other the fold has work to do only after another delete.
    """
    log, namespace = reading.log, reading.namespace
    found: list[Entry] = []
    for event in streams.in_namespace(log, namespace, 0, reading.point.seq, below=False, reverse=True):
        if len(found) == limit:
            break
        if _adds_message(event):
            found.append(entry_of(event))
        elif _changes_message(event):
            seqs = fold(log, _LiveMessages(log), namespace, event.seq, below=False)[::-1]
            keys = [numbered_key(MESSAGE_PREFIX, seq) for seq in seqs[: limit and limit - len(found)]]
            return [*found, *filter(None, reading.get_many(keys))]
    return found


class _LiveMessages:
    """The seqs of a namespace's live messages, ascending."""

    name = "agents.messages"
    version = 1

    def __init__(self, log: Log) -> None:
        self._log = log

    def initial(self) -> list[int]:
        return []

    def apply(self, seqs: list[int], event: Event) -> None:
        if _adds_message(event):
            seqs.append(event.seq)
        elif _changes_message(event):
            seq = int(str(event.key).removeprefix(MESSAGE_PREFIX))
            start, end = bisect_left(seqs, seq), bisect_left(seqs, seq + 1)
            seqs[start:end] = [seq] if is_retraction(event) and self._is_live_after(event) else []

    def _is_live_after(self, retraction: Event) -> bool:
        """A revert may take back a message, its delete, or an earlier revert."""
        slot = indexes.slot_of(retraction.namespace, str(retraction.key))
        return self._log.read(current_entry, slot, Point(retraction.seq, retraction.time_us)) is not None


def _adds_message(event: Event) -> bool:
    return event.type == MESSAGE and is_memory_event(event)


def _changes_message(event: Event) -> bool:
    return (is_memory_event(event) or is_retraction(event)) and is_message_key(event.key or "")

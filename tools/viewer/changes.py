"""Finds the cause of each change in a diff."""

from collections.abc import Iterable

import msgspec

from eventstore import Change, Entry, MemoryView


class ExplainedChange(msgspec.Struct):
    """A change, with the `write` that made it, if any, and a `note` for the reader where that is not enough."""

    change: Change
    write: Entry | None
    note: str | None = None


def facts_first(changes: Iterable[Change]) -> list[Change]:
    """Sort messages and summaries after the other entries."""
    return sorted(changes, key=lambda change: change.key.startswith(("message/", "summary/")))


def explain(change: Change, end: MemoryView, start_seq: int) -> ExplainedChange:
    """Return a change with its cause. `end` is the memory at the end of the diff, which may precede its start."""
    if end.point.seq < start_seq:
        return ExplainedChange(change, change.after, None if change.after else "It did not exist yet.")
    if change.after or change.deletion or change.before is None:
        return ExplainedChange(change, change.after or change.deletion)
    before, expired = change.before, end.get(change.key, include_expired=True)
    for last in end.history(change.key, limit=1):
        if last.seq > start_seq:
            return ExplainedChange(change, last, "This was its last write, which left no live value:")
    if expired and expired.expires_at != before.expires_at:
        return ExplainedChange(change, None, "Its task was completed.")
    return ExplainedChange(change, None, "It expired without a write.")

"""A diff's changes, each with what brought it about."""

from collections.abc import Iterable

import msgspec

from eventstore import Change, Entry, MemoryView


class Explained(msgspec.Struct):
    """`write` made the change, if one did, and `note` says what else happened."""

    change: Change
    write: Entry | None
    note: str | None = None


def facts_first(changes: Iterable[Change]) -> list[Change]:
    return sorted(changes, key=lambda change: change.key.startswith(("message/", "summary/")))


def explain(change: Change, end: MemoryView, start_seq: int) -> Explained:
    if end.point.seq < start_seq:
        return Explained(change, change.after, None if change.after else "It was not there yet.")
    if change.after or change.deletion or change.before is None:
        return Explained(change, change.after or change.deletion)
    before, expired = change.before, end.get(change.key, include_expired=True)
    for last in end.history(change.key, limit=1):
        if last.seq > start_seq:
            return Explained(change, last, "Its last write is this one, which leaves no live value:")
    if expired and expired.expires_at != before.expires_at:
        return Explained(change, None, "Its task was completed.")
    return Explained(change, None, "No write removed it: its time ran out.")

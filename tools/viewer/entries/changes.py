"""Orders the changes of a diff, and finds the cause of each."""

from collections.abc import Iterable

import msgspec

from eventstore import Change, Entry, MemoryView
from eventstore.tools.present.json_values import dump_json
from eventstore.tools.present.messages import speaker_name
from eventstore.tools.present.times import time_text
from eventstore.tools.viewer.entries.filters import Chip, chips_of
from eventstore.tools.viewer.entries.highlight import Field, diff_fields

# The groups of changes, in the order in which they are listed. Those of facts are named by their action alone.
GROUPS = tuple(kind + action for kind in ("", "message-", "summary-") for action in ("changed", "removed", "added"))


class ExplainedChange(msgspec.Struct):
    """A change, with the `write` that made it, if any, and a `note` for the reader where that is not enough.

    `expired` is the key's last version, if the change is that it expired.
    """

    change: Change
    write: Entry | None
    note: str | None = None
    expired: Entry | None = None

    @property
    def entry(self) -> Entry | None:
        """The version whose attributes the row shows."""
        return self.change.after or self.expired or self.change.before

    @property
    def speaker(self) -> str | None:
        return speaker_name(self.entry) if self.entry and self.entry.message is not None else None

    @property
    def fields(self) -> list[Field] | None:
        return diff_fields(self.change.before, self.change.after)

    @property
    def chips(self) -> list[Chip]:
        """The metadata. If the key has a value at both ends, the fields that differ are marked, and come first."""
        before, after = self.change.before, self.change.after
        old, new = chips_of(before), chips_of(after)
        if not (before and after):
            return old or new
        kept = set(old) & set(new)
        marked = (
            msgspec.structs.replace(chip, mark=mark)
            for mark, chips in (("old", old), ("new", new))
            for chip in chips
            if chip not in kept
        )
        return [*sorted(marked, key=lambda chip: chip.path), *(chip for chip in new if chip in kept)]

    @property
    def is_metadata_only(self) -> bool:
        before, after = self.change.before, self.change.after
        if not (before and after) or dump_json(before.metadata) == dump_json(after.metadata):
            return False
        return dump_json([before.value, before.probe]) == dump_json([after.value, after.probe])


def is_chat(key: str) -> bool:
    """Say whether a key is that of a message or of a summary of messages."""
    return key.startswith(("message/", "summary/"))


def group_of(change: Change) -> str:
    return f"{change.key.partition('/')[0]}-{change.action}" if is_chat(change.key) else change.action


def facts_first(changes: Iterable[Change]) -> list[Change]:
    """Sort changes by their group, and otherwise keep their order."""
    return sorted(changes, key=lambda change: GROUPS.index(group_of(change)))


def explain(change: Change, end: MemoryView, start_seq: int) -> ExplainedChange:
    """Return a change with its cause. `end` is the memory at the end of the diff, which may precede its start."""
    is_backward = end.point.seq < start_seq
    if change.after:
        note = None if is_backward else _why_current(change.after, change.before, end, start_seq)
        return ExplainedChange(change, change.after, note)
    if change.before and change.before.message is not None:  # In a thread, each call of `history` is a replay.
        return _explain_deletion(
            change, change.deletion, None if change.deletion else "It was not there at that point."
        )
    if is_backward:
        has_history = end.history(change.key, limit=1)
        return ExplainedChange(change, None, "It had no value then." if has_history else "It did not exist yet.")
    return _explain_removal(change, end, start_seq)


def _why_current(after: Entry, before: Entry | None, end: MemoryView, start_seq: int) -> str | None:
    """Return how a version came to be the current one, unless it was simply written."""
    is_new = after.seq > start_seq
    if after.message is not None:
        return None if is_new else "It came back after it had been removed or replaced. It was first written here:"
    if after.sources and after.seq - 1 in after.causes and _follows_undo(after, end):
        return f"A revert restored the value of #{after.sources[0]}."
    if before and before.valid_until and before.valid_until <= end.point.time and after.valid_from < before.valid_until:
        return f"The other value was valid until {time_text(before.valid_until)}. Since then this one holds:"
    if after.stated_from and after.stated_from > after.time:
        return f"It was written in advance, and became valid at {time_text(after.stated_from)}."
    if after.stated_from and after.stated_from < after.time and is_new and not after.sources:
        return f"It was dated back: it counts from {time_text(after.stated_from)}, before it was written."
    if is_new:
        return None
    is_undone = any(write.seq > start_seq and _is_undone(write) for write in end.history(after.key, limit=2))
    return f"{'A revert made this earlier write' if is_undone else 'This earlier write became'} the current one:"


def _follows_undo(copy: Entry, end: MemoryView) -> bool:
    return any(map(_is_undone, end.at(copy.seq).history(copy.key, limit=2)))


def _is_undone(write: Entry) -> bool:
    return write.reverted or write.deleted_as == "reverted"


def _explain_removal(change: Change, end: MemoryView, start_seq: int) -> ExplainedChange:
    before, now = change.before, end.point.time
    last = next((write for write in end.history(change.key, limit=1) if write.seq > start_seq), None)
    if expired := end.get(change.key, include_expired=True):
        return _explain_expiry(change, expired, end)
    if change.deletion:
        return _explain_deletion(change, last if last and last.deleted and not last.reverted else change.deletion)
    if last and last.valid_until and last.valid_until <= now and not (before and before.valid_until):
        return ExplainedChange(change, last, f"This write was valid only until {time_text(last.valid_until)}:")
    if before and before.valid_until and before.valid_until <= now:
        return ExplainedChange(change, None, f"It was valid until {time_text(before.valid_until)}.")
    if before and before.expires_at and before.expires_at <= now:
        return ExplainedChange(change, None, f"It expired without a write, at {time_text(before.expires_at)}.")
    if last:
        return ExplainedChange(change, last, "This was its last write, which left no live value:")
    return ExplainedChange(change, None, "It had no value at the end, though nothing was written to it.")


def _explain_deletion(change: Change, deletion: Entry | None, note: str | None = None) -> ExplainedChange:
    is_revert = deletion is not None and deletion.deleted_as == "reverted"
    return ExplainedChange(change, deletion, "A revert undid it." if is_revert else note)


def _explain_expiry(change: Change, expired: Entry, end: MemoryView) -> ExplainedChange:
    """Explain a removal whose key ends with an expired version: the one that it began with, or a later one."""
    is_same = change.before is not None and change.before.seq == expired.seq
    written = change.before if is_same else end.at(expired.seq).history(expired.key, limit=1)[0]
    has_run_out = written is not None and written.expires_at == expired.expires_at
    when = time_text(expired.expires_at or end.point.time)
    if is_same:
        how = "It expired without a write" if has_run_out else "Its task was completed"
        return ExplainedChange(change, None, f"{how}, at {when}.", expired)
    how = "which expired" if has_run_out else "whose task was completed"
    return ExplainedChange(change, expired, f"This was its last write, {how} at {when}:")

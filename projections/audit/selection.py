"""The events that a caller names by seq, run or actor, for `impact` and for `revert`."""

from collections.abc import Sequence
from typing import Any

import msgspec

from eventstore.errors import InvalidInputError
from eventstore.format.events import Event, HasSeq
from eventstore.format.validate import RESERVED_NAMESPACE_PREFIX, check_name
from eventstore.log.points import check_seq
from eventstore.log.view import LogView
from eventstore.projections.entries.schema import PUT, Entry, entry_of, has_same_value, is_override_pointer
from eventstore.projections.threads.saver_events import READS


class Selection(msgspec.Struct, frozen=True):
    """The events that match all of the fields that are set."""

    seqs: frozenset[int]
    runs: frozenset[str] = frozenset()
    actor: str | None = None

    @property
    def after(self) -> int:
        """A seq that all the events come after."""
        return min(self.seqs, default=1) - 1

    def names(self, log: LogView, event: Event) -> bool:
        """Say whether an event is selected. One that has no content of its own is so only by its seq."""
        if (self.runs and event.run not in self.runs) or self.actor not in (None, event.actor):
            return False
        if self.seqs:
            return event.seq in self.seqs
        return not (is_bookkeeping(event) or event.type == READS or _only_renews_ttl(log, event))


def check_selection(seqs: Sequence[int | HasSeq], runs: Sequence[str], actor: str | None, until: int) -> Selection:
    return Selection(
        frozenset(check_seq(seq, until) for seq in seqs),
        frozenset(check_name(name, "run") for name in runs),
        None if actor is None else check_name(actor, "actor"),
    )


def require_lists(**arguments: Any) -> None:
    for name, value in arguments.items():
        if not isinstance(value, list | tuple):
            raise InvalidInputError(f"{name} must be a list, not {type(value).__name__}.")


def is_bookkeeping(event: Event) -> bool:
    """Say whether an event is the store's own, such as a tag or an erasure, or only points to a put."""
    return event.namespace.startswith(RESERVED_NAMESPACE_PREFIX) or is_override_pointer(event)


def earlier_version(log: LogView, event: Event) -> Entry | None:
    """Return the version of its own key that a put copies or edits, if it does."""
    if event.type != PUT or event.source_count != 1:
        return None
    earlier = log.event(event.sources[0])
    return entry_of(earlier) if (earlier.type, earlier.key) == (PUT, event.key) else None


def _only_renews_ttl(log: LogView, event: Event) -> bool:
    """Say whether a put only restarts the TTL of the version that it cites, as a read of a LangGraph item does.

    Undoing that would let the entry expire, so it is undone only with the version that gave the value.
    """
    earlier = earlier_version(log, event) if event.type == PUT and "ttl_us" in event.data else None
    return earlier is not None and has_same_value(entry_of(event), earlier)

"""The versions of a key that hold now or later, each with the moment at which it was said."""

from collections.abc import Iterable, Sequence
from itertools import pairwise

import msgspec

from eventstore.format.events import Event
from eventstore.log.points import Point
from eventstore.log.txn import KeyVersions
from eventstore.log.view import LogView
from eventstore.projections.beliefs.facts import NO_END, Claim, Moment, sent_at
from eventstore.projections.entries import resolve
from eventstore.projections.entries.attributes import Attributes
from eventstore.projections.entries.reader import EntryReader, apply_expiry
from eventstore.projections.entries.schema import (
    DELETE,
    MESSAGE,
    PUT,
    RETRACTION,
    Entry,
    entry_of,
    has_same_value,
    is_memory_event,
    is_override,
    is_undated,
)
from eventstore.projections.entries.writer import attributes_of
from eventstore.util.times import EARLIEST_US, to_us

_NEVER: Moment = (EARLIEST_US - 1, 0)


class Version(msgspec.Struct, frozen=True):
    """A claim that is written, or about to be. `source` is the seq that a copy of it cites, or 0 if it has none yet."""

    claim: Claim
    attributes: Attributes
    source: int = 0
    expired: bool = False


def live_versions(key: KeyVersions, point: Point) -> list[Entry]:
    """Return the entries that are current or will be, oldest first, and those among them that have expired."""
    events = resolve.current_and_future_versions(key, point)
    return [entry for event in events if (entry := apply_expiry(key.txn, event, point, True))]


def version_of(reader: EntryReader, entry: Entry) -> Version:
    """Return an entry as a version. It was said when its last message was sent, or else when it began or was written.

    A copy is as old as its original, or else the messages of a reverted run could not be learned again.
    """
    log, copies = reader.log, [entry]
    while original := _original_of(log, copies[-1]):
        copies.append(original)
    first = copies[-1]
    moments = _cited_moments(log, (seq for copy in copies for seq in copy.causes))
    if not first.stated_from or (not moments and is_override(log.event(first.seq))):
        moments.append(_written(first))
    said = max(moments, default=min((to_us(first.valid_from), 0), _written(first)))
    end_us = to_us(entry.valid_until) if entry.valid_until else NO_END
    is_dated = entry.stated_from is not None and "undated" not in log.event(entry.seq).data
    claim = Claim(
        entry.key, entry.value, str(entry.grade), entry.causes, said, to_us(entry.valid_from), end_us, is_dated
    )
    # Passing over the copies that add nothing keeps the chain short.
    adding = (new for new, old in pairwise(copies) if new.grade != old.grade or _cited_moments(log, new.causes))
    return Version(claim, attributes_of(entry), next(adding, first).seq, entry.expired)


def holding_at(versions: Sequence[Version], time_us: int) -> Version | None:
    """Return the version that holds at a time, among some in the order of their writing."""
    holding = (each for each in reversed(versions) if each.claim.start_us <= time_us < each.claim.end_us)
    return max(holding, key=lambda each: each.claim.start_us, default=None)


def still_live(versions: Sequence[Version], now_us: int) -> list[Version]:
    """Return the versions that hold now or at some later time."""
    waiting = sorted(range(len(versions)), key=lambda number: (versions[number].claim.start_us, number), reverse=True)
    begun: list[int] = []  # The last one that has not ended holds.
    holding = set()
    for time_us in sorted(
        {max(now_us, time) for each in versions for time in (each.claim.start_us, each.claim.end_us)}
    ):
        while waiting and versions[waiting[-1]].claim.start_us <= time_us:
            begun.append(waiting.pop())
        while begun and versions[begun[-1]].claim.end_us <= time_us:
            begun.pop()
        holding.update(begun[-1:])
    return [versions[number] for number in sorted(holding)]


def last_deletion(reader: EntryReader, key: str) -> Moment:
    """Return when the key's last delete was said, unless it was reverted or a version without a date has followed."""

    def last_delete(versions: KeyVersions) -> Event | None:
        gone = resolve.retracted(versions, reader.point.seq)
        seqs = (seq for seq in versions.undated(0, reader.point.seq, reverse=True) if seq not in gone)
        last = next(filter(is_memory_event, map(versions.event, seqs)), None)
        return last if last and last.type == DELETE else None

    delete = reader.log.read_key(reader.namespace, key, last_delete)
    return max(_cited_moments(reader.log, delete.causes), default=_written(delete)) if delete else _NEVER


def last_dated_start(key: KeyVersions, point: Point, after_us: int) -> int:
    """Return the latest start after `after_us` that no put can override, even if a later version hides it now."""
    dated = (event for event, _ in resolve.later_versions(key, point, after_us) if not is_undated(event))
    return next((to_us(entry_of(event).valid_from) for event in dated), EARLIEST_US)


def _original_of(log: LogView, entry: Entry) -> Entry | None:
    """Return the version that an entry copies, unless the copy is a confirmation as of its own time."""
    source = log.event(entry.sources[0]) if entry.sources else None
    if source is None or (source.type, source.key) != (PUT, entry.key) or not has_same_value(entry_of(source), entry):
        return None
    is_restored = entry.seq - 1 in entry.causes and log.event(entry.seq - 1).type == RETRACTION
    return entry_of(source) if is_restored or entry.stated_from else None


def _cited_moments(log: LogView, causes: Iterable[int]) -> list[Moment]:
    return [sent_at(entry_of(event)) for event in map(log.event, causes) if event.type == MESSAGE]


def _written(write: Entry | Event) -> Moment:
    return write.time_us, write.seq

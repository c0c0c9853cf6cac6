"""The review: which beliefs need a second look."""

from collections.abc import Iterator
from itertools import islice, pairwise, takewhile
from typing import Literal

import msgspec

from eventstore.projections.memory.entries import Entry, says_the_same
from eventstore.projections.memory.reading import Reading
from eventstore.projections.memory.settings import Settings
from eventstore.projections.memory.traits import (
    ANCHOR,
    CONFIRMED,
    GUESS,
    is_long_term,
)

VERSIONS_LOOKED_AT = 30


class Doubt(msgspec.Struct, frozen=True):
    entry: Entry
    why: Literal["unchecked", "stale", "flipping"]


def review(reading: Reading) -> list[Doubt]:
    rules = reading.settings()
    doubts = (doubt for entry in reading.keyed_entries() for doubt in _doubts(reading, rules, entry))
    return sorted(doubts, key=lambda doubt: doubt.entry.key)


def _doubts(reading: Reading, rules: Settings, entry: Entry) -> Iterator[Doubt]:
    if entry.grade == GUESS:
        yield Doubt(entry, "unchecked")
    if entry.probe or not is_long_term(entry.kind, entry.stratum):
        return
    fresh_since_us = reading.point.time_us - rules.stale_after_seconds * 1_000_000
    if entry.time_us <= fresh_since_us:
        if entry.kind != ANCHOR:
            yield Doubt(entry, "stale")
    elif _flips(reading, entry.key, fresh_since_us, rules.flips_to_review) >= rules.flips_to_review:
        yield Doubt(entry, "flipping")


def _flips(reading: Reading, key: str, since_us: float, enough: int) -> int:
    """Count the recent changes of value that no confirmation has settled."""
    versions = (entry for entry in reading.history(key, reverse=True) if not (entry.deleted or entry.reverted))
    steps = pairwise(islice(versions, max(VERSIONS_LOOKED_AT, 2 * enough)))
    unsettled = takewhile(lambda step: step[0].time_us > since_us and not _is_confirmation(*step), steps)
    return sum(not says_the_same(newer, older) for newer, older in unsettled)


def _is_confirmation(newer: Entry, older: Entry) -> bool:
    return newer.grade == CONFIRMED and says_the_same(newer, older)

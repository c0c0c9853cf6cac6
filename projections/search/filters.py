"""Which entries a search may return. A filter changes no statistic."""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from datetime import datetime
from typing import Any

import msgspec

from eventstore import lookups
from eventstore.errors import InvalidInputError
from eventstore.names import check_name
from eventstore.projections.memory.reading import Reading
from eventstore.projections.memory.traits import GRADES, KINDS, STRATA, check_choice
from eventstore.projections.search.hits import Choices
from eventstore.projections.search.index import Index
from eventstore.times import EARLIEST_US, LATEST_US, When, end_us, from_us, start_us, to_us

Admits = Callable[[int], bool]

ALL_KINDS = (*KINDS, "message")


class Filters(msgspec.Struct, frozen=True):
    """The times are exact, so that a receipt's "today" stays the day that it was."""

    kind: list[str] | None = None
    stratum: list[str] | None = None
    grade: list[str] | None = None
    conversation: list[str] | None = None
    since: datetime | None = None
    until: datetime | None = None
    valid_since: datetime | None = None
    valid_at: datetime | None = None

    def given(self) -> dict[str, Any]:
        return {name: value for name, value in msgspec.structs.asdict(self).items() if value is not None}

    def on(self, index: Index, reading: Reading) -> Admits:
        """Return the test of a document."""
        if self == NO_FILTERS:
            return lambda _: True
        first = _written_by(index, reading, to_us(self.since) - 1) if self.since else 0
        end = _written_by(index, reading, to_us(self.until)) if self.until else len(index.seqs)
        earliest_us = to_us(self.valid_since) if self.valid_since else EARLIEST_US
        latest_us = to_us(self.valid_at) if self.valid_at else LATEST_US
        wanted = [(name, set(value)) for name, value in self.given().items() if type(value) is list]

        def admits(document: int) -> bool:
            return (
                first <= document < end
                and earliest_us <= index.valid_from[document] <= latest_us
                and all(getattr(index.facet(document), name) in choices for name, choices in wanted)
            )

        return admits


NO_FILTERS = Filters()


def check_filters(
    now_us: int,
    kind: Choices | None,
    stratum: Choices | None,
    grade: Choices | None,
    conversation: Choices | None,
    since: When | None,
    until: When | None,
    valid_since: When | None,
    valid_at: When | None,
) -> Filters:
    return Filters(
        _choices(kind, "kind", ALL_KINDS),
        _choices(stratum, "stratum", STRATA),
        _choices(grade, "grade", GRADES),
        _choices(conversation, "conversation", None),
        None if since is None else from_us(start_us(since)),
        None if until is None else from_us(end_us(until, now_us)),
        None if valid_since is None else from_us(start_us(valid_since)),
        None if valid_at is None else from_us(end_us(valid_at, now_us)),
    )


def _choices(given: Choices | None, what: str, known: Sequence[str] | None) -> list[str] | None:
    if given is None:
        return None
    if not isinstance(given, str | list | tuple | set | frozenset):
        raise InvalidInputError(f"{what} must be a name or a list of names, not {given!r:.40}.")
    names = [given] if isinstance(given, str) else given
    return sorted({check_choice(name, known, what) if known else check_name(name, what) for name in names})


def _written_by(index: Index, reading: Reading, time_us: int) -> int:
    return bisect_right(index.seqs, reading.log.read(lookups.last_seq_by, time_us, reading.point.seq))

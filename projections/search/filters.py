"""Search filters. They limit which entries are returned, and do not affect BM25's statistics."""

from bisect import bisect_right
from collections.abc import Callable
from datetime import datetime
from typing import Any

import msgspec

from eventstore.log.txn import ReadTxn
from eventstore.projections.entries.attributes import ALL_KINDS, GRADES, STRATA, Choices, check_choices
from eventstore.projections.entries.reader import EntryReader
from eventstore.projections.search.index import InvertedIndex
from eventstore.util.times import EARLIEST_US, LATEST_US, When, end_us, from_us, start_us, to_us

DocFilter = Callable[[int], bool]  # whether a document may be returned


class Filters(msgspec.Struct, frozen=True):
    """The validated filters of a search. Times are absolute, so that a receipt's "today" keeps its meaning."""

    kind: list[str] | None = None
    stratum: list[str] | None = None
    grade: list[str] | None = None
    conversation: list[str] | None = None
    since: datetime | None = None
    until: datetime | None = None
    valid_since: datetime | None = None
    valid_at: datetime | None = None

    def given(self) -> dict[str, Any]:
        """Return the filters that are set, by name."""
        return {name: value for name, value in msgspec.structs.asdict(self).items() if value is not None}

    def compile(self, index: InvertedIndex, reader: EntryReader) -> DocFilter:
        """Return a predicate that applies these filters to the documents of an index."""
        if self == NO_FILTERS:
            return lambda _: True
        first = _documents_written_by(index, reader, to_us(self.since) - 1) if self.since else 0
        end = _documents_written_by(index, reader, to_us(self.until)) if self.until else len(index.seqs)
        since_us, until_us = (
            to_us(self.since) if self.since else EARLIEST_US,
            to_us(self.until) if self.until else LATEST_US,
        )
        earliest_us = to_us(self.valid_since) if self.valid_since else EARLIEST_US
        latest_us = to_us(self.valid_at) if self.valid_at else LATEST_US
        wanted = [(name, set(value)) for name, value in self.given().items() if type(value) is list]

        def accepts(document: int) -> bool:
            is_in_thread = index.is_in_thread(document)  # Its entry may have been written before its seq.
            return (
                (since_us <= index.valid_from[document] <= until_us if is_in_thread else first <= document < end)
                and earliest_us <= index.valid_from[document] <= latest_us
                and all(getattr(index.facet(document), name) in choices for name, choices in wanted)
            )

        return accepts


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
    """Validate a search's filter arguments, and resolve their times against `now_us`."""
    return Filters(
        check_choices(kind, "kind", ALL_KINDS),
        check_choices(stratum, "stratum", STRATA),
        check_choices(grade, "grade", GRADES),
        check_choices(conversation, "conversation", None),
        None if since is None else from_us(start_us(since)),
        None if until is None else from_us(end_us(until, now_us)),
        None if valid_since is None else from_us(start_us(valid_since)),
        None if valid_at is None else from_us(end_us(valid_at, now_us)),
    )


def _documents_written_by(index: InvertedIndex, reader: EntryReader, time_us: int) -> int:
    return bisect_right(index.seqs, reader.log.read(ReadTxn.seq_at_time, time_us, reader.point.seq))

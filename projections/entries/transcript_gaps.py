"""Finds the erased and lost events that lie between the messages of a transcript.

Such an event keeps its seq and nothing else, so all that can be said is how many there were, and where.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from itertools import accumulate
from typing import Literal

from eventstore.log.tombstones import ERASURE, REPAIR
from eventstore.log.view import LogView
from eventstore.projections.entries.transcript_types import TranscriptGap
from eventstore.projections.fold.cache import cache_epoch

_Status = Literal["erased", "lost"]


class _Missing:
    """The spans of seqs that are erased, or those that are lost, in order, each with the event that recorded it."""

    def __init__(self, log: LogView, status: _Status) -> None:
        self._status, self._spans = status, list[tuple[int, int, int]]()
        events = log.audit_events(ERASURE if status == "erased" else REPAIR, 0, log.seq())
        for first, last, by in sorted((*span, event.seq) for event in events for span in event.data[status]):
            first = max(first, self._spans[-1][1] + 1 if self._spans else 0)  # Two erasures may list one event.
            if first <= last and (status == "erased" or log.event(first).is_placeholder):  # or it was restored
                self._spans.append((first, last, by))
        self._counts = [0, *accumulate(last - first + 1 for first, last, _ in self._spans)]
        self._recorders = [by for _, _, by in self._spans]

    def between(self, after: int, until: int, key: str | None) -> Iterator[TranscriptGap]:
        start = bisect_right(self._spans, after, key=lambda span: span[1])
        end = bisect_left(self._spans, until + 1, key=lambda span: span[0])
        if start < end and after < until:
            low, high = self._spans[start][0], self._spans[end - 1][1]
            first, last = max(low, after + 1), min(high, until)
            count = self._counts[end] - self._counts[start] - (first - low) - (high - last)
            yield TranscriptGap(self._status, key, count, first, last, max(self._recorders[start:end]))


def gaps_in(log: LogView, ranges: list[tuple[int, int, str | None]], damaged: set[int]) -> list[TranscriptGap]:
    """Return the gaps in some ranges. Each range is `after < seq <= until`, and has the key of the message after it."""
    found, kinds, damaged_seqs = list[TranscriptGap](), _missing(log), sorted(damaged)
    for after, until, key in ranges:
        found += [gap for missing in kinds for gap in missing.between(after, until, key)]
        if seqs := damaged_seqs[bisect_right(damaged_seqs, after) : bisect_right(damaged_seqs, until)]:
            found.append(TranscriptGap("damaged", key, len(seqs), seqs[0], seqs[-1]))
    return found


def _missing(log: LogView) -> list[_Missing]:
    """Return what is erased and what is lost. It is read once after each erasure or repair."""
    epoch = cache_epoch(log)
    kept: tuple[tuple[int, int], list[_Missing]] | None = log.derived.get(_Missing)
    if kept is None or kept[0] != epoch:
        kept = log.derived[_Missing] = epoch, [_Missing(log, "erased"), _Missing(log, "lost")]
    return kept[1]

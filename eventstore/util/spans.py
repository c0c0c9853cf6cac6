"""Sets of seqs, stored as sorted lists of inclusive (first, last) spans."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence

Span = tuple[int, int]


def spans_of(ascending: Iterable[int]) -> list[Span]:
    """Group ascending seqs into spans."""
    spans: list[Span] = []
    for seq in ascending:
        append_seq(spans, seq)
    return spans


def append_seq(spans: list[Span], seq: int) -> None:
    """Add a seq that is greater than all those in the spans."""
    if spans and spans[-1][1] == seq - 1:
        spans[-1] = spans[-1][0], seq
    else:
        spans.append((seq, seq))


def seqs_in(spans: Iterable[Sequence[int]]) -> Iterator[int]:
    return (seq for first, last in spans for seq in range(first, last + 1))


def size_of(spans: Iterable[Sequence[int]]) -> int:
    """Return the number of seqs in the spans."""
    return sum(last - first + 1 for first, last in spans)


def covers(spans: Sequence[Sequence[int]], seq: int) -> bool:
    """Return whether the seq lies in one of the spans."""
    position = bisect_right(spans, seq, key=lambda span: span[0])
    return position > 0 and seq <= spans[position - 1][1]


def show_spans(spans: Sequence[Span], max_spans: int = 10) -> str:
    """Format spans for a message, as in "1-3, 7"."""
    shown = ", ".join(str(first) if first == last else f"{first}-{last}" for first, last in spans[:max_spans])
    return f"{shown} and more" if len(spans) > max_spans else shown

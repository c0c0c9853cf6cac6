"""Sets of seqs as sorted spans, each with its first and its last seq."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence

Span = tuple[int, int]


def spans_of(ascending: Iterable[int]) -> list[Span]:
    spans: list[Span] = []
    for seq in ascending:
        add_to(spans, seq)
    return spans


def add_to(spans: list[Span], seq: int) -> None:
    if spans and spans[-1][1] == seq - 1:
        spans[-1] = spans[-1][0], seq
    else:
        spans.append((seq, seq))


def seqs_in(spans: Iterable[Sequence[int]]) -> Iterator[int]:
    return (seq for first, last in spans for seq in range(first, last + 1))


def size_of(spans: Iterable[Sequence[int]]) -> int:
    return sum(last - first + 1 for first, last in spans)


def covers(spans: Sequence[Sequence[int]], seq: int) -> bool:
    position = bisect_right(spans, seq, key=lambda span: span[0])
    return position > 0 and seq <= spans[position - 1][1]


def show_spans(spans: Sequence[Span], most: int = 10) -> str:
    shown = ", ".join(str(first) if first == last else f"{first}-{last}" for first, last in spans[:most])
    return f"{shown} and more" if len(spans) > most else shown

"""A segment tree that finds the greatest value among those after a seq."""

from bisect import bisect_left, bisect_right
from typing import Generic, TypeVar

T = TypeVar("T", int, tuple[int, int])


class MaxTree(Generic[T]):
    """Values by seq. A seq that is new must be the highest so far. `empty` is lower than every value.

    Each operation takes O(log n).
    """

    def __init__(self, empty: T) -> None:
        self._empty: T = empty
        self._seqs: list[int] = []
        self._levels: list[list[T]] = [[]]  # the values, then the greater of each pair, and so on up to one

    def set(self, seq: int, value: T) -> None:
        position = bisect_left(self._seqs, seq)
        if position == len(self._seqs):
            self._seqs.append(seq)
        for level in self._levels:
            if position == len(level):
                level.append(value)
            elif level[position] == value:
                return
            level[position] = value
            if position ^ 1 < len(level):
                value = max(value, level[position ^ 1])
            position >>= 1
        if len(self._levels[-1]) > 1:
            self._levels.append([value])

    def clear(self, seq: int) -> None:
        self.set(seq, self._empty)

    def max_after(self, seq: int) -> T:
        position, greatest = bisect_right(self._seqs, seq), self._empty
        for level in self._levels:
            if position >= len(level):
                break
            greatest = max(greatest, level[position])
            position = position // 2 + 1 if position % 2 else position // 2
        return greatest

"""Reads a rope, the form in which a thread stores a serialized value: all of it, a slice, or what it adds to another.

A rope is a list whose items, concatenated, give the bytes. An item is either bytes or the name of a part, which is
another rope.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress

from eventstore.projections.threads.values import DAMAGED, Undecoded

ARRAY_HEADER_BYTES = {**dict.fromkeys(range(0x90, 0xA0), 1), 0xDC: 3, 0xDD: 5}  # by its first byte, in MessagePack

_MAX_VALUE_BYTES = 1 << 30  # A few parts that repeat each other could stand for any size.
_MAX_COMPARISONS = 10_000
_MAX_CACHED_PARTS = 8192

Rope = list[bytes | str]


class _Unreadable(Exception):
    """A part was erased or lost."""


class RopeReader:
    """Reads the ropes of one thread. `find_part` returns a part by its name, or None if it is missing."""

    def __init__(self, find_part: Callable[[str], Rope | None]) -> None:
        self._find_part = find_part
        self._parts: dict[str, Rope] = {}
        self._sizes: dict[str, int] = {}

    def read(self, rope: Rope, offset: int = 0, size: int | None = None) -> bytes | Undecoded:
        """Return a rope's bytes: all, or `size` of them that end `offset` bytes before its end."""
        try:
            size = sum(map(self._size, rope)) if size is None else size
            if size <= _MAX_VALUE_BYTES:
                return b"".join([*self._backwards(rope, offset, size)][::-1])
        except (_Unreadable, RecursionError):
            pass
        return Undecoded(DAMAGED)

    def rest_of_array(self, old: Rope, new: Rope) -> bytes | None:
        """Return as a MessagePack array the items that one has after all of another's, or None if it lacks those."""
        olds, news = old[::-1], new[::-1]
        with suppress(_Unreadable):
            before, after = self._pop_length(olds), self._pop_length(news)
            if 0 < before <= after and self._pop_common_start(olds, news):
                rest = self.read(news[::-1])
                return b"\xdd" + (after - before).to_bytes(4) + rest if isinstance(rest, bytes) else None
        return None

    def _pop_length(self, stack: Rope) -> int:
        """Take an array's header from a reversed rope, and return the array's length, or 0 for any other value."""
        for _ in range(_MAX_COMPARISONS):
            if not stack or isinstance(stack[-1], bytes):
                break
            stack += self._expanded(stack.pop())
        first = stack.pop() if stack else b""
        if not (isinstance(first, bytes) and first and (size := ARRAY_HEADER_BYTES.get(first[0]))):
            return 0
        stack += [first[size:]] if first[size:] else []
        return first[0] & 0x0F if size == 1 else int.from_bytes(first[1:size])

    def _pop_common_start(self, olds: Rope, news: Rope) -> bool:
        """Say whether one reversed rope begins with another, and leave only its rest. Shared parts are not read."""
        for _ in range(_MAX_COMPARISONS):
            if not (olds and news):
                break
            old, new = olds.pop(), news.pop()
            if old == new:
                continue
            if isinstance(old, str) or isinstance(new, str):
                olds += self._expanded(old)
                news += self._expanded(new)
            elif new.startswith(old):
                news.append(new[len(old) :])
            elif old.startswith(new):
                olds.append(old[len(new) :])
            else:
                return False
        return not olds

    def _expanded(self, item: bytes | str) -> Rope:
        return self._part(item)[::-1] if isinstance(item, str) else [item]

    def _backwards(self, rope: Rope, offset: int, size: int) -> Iterator[bytes]:
        if len(rope) == 1 and isinstance(rope[0], str):  # Measuring this part would read the whole value.
            yield from self._backwards(self._part(rope[0]), offset, size)
            return
        for item in reversed(rope):
            if size <= 0:
                return
            end = self._size(item) - offset
            if end > 0 and isinstance(item, bytes):
                yield item[max(0, end - size) : end]
            elif end > 0:
                yield from self._backwards([item], offset, size)
            offset, size = max(0, -end), size - max(0, end)

    def _size(self, item: bytes | str) -> int:
        if isinstance(item, bytes):
            return len(item)
        if item not in self._sizes:
            self._sizes[item] = sum(map(self._size, self._part(item)))
        return self._sizes[item]

    def _part(self, name: str) -> Rope:
        if name not in self._parts:
            if (rope := self._find_part(name)) is None:
                raise _Unreadable
            if len(self._parts) >= _MAX_CACHED_PARTS:
                self._parts.clear()
            self._parts[name] = rope
        return self._parts[name]

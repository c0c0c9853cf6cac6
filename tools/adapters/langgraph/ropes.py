"""Serialized values, cut so that those which are mostly alike share most of their bytes.

A rope is a list, and stands for its items joined. An item is bytes, or the name of a part, which is a rope again.
A part is named by its hash, so a thread stores it once. That is all that a reader needs: where we cut may change.

Cuts follow from the bytes around them, so an insertion or a removal anywhere moves only the cuts near it. Since they
know nothing of what was serialized, a message list is shared as well inside a `Send` or a subgraph's input as in its
own channel. The names are grouped into parts in the same way, level upon level, which keeps a rope short.
"""

from collections.abc import Callable, Iterable, Iterator
from zlib import crc32

from blake3 import blake3

from eventstore.values import canonical

Rope = list[bytes | str]

_SHORTEST_CUT_BYTES, _LONGEST_CUT_BYTES = 512, 2048
_HEADER_BYTES = 32  # A value's lengths stand at its start, and change whenever it grows.
_CANDIDATE_GAP_BYTES = 128
_OPAQUE_CUT_BYTES = 1024 * 1024
_LONGEST_UNNAMED_BYTES = 256  # about what an event of its own would cost
_MOST_NAMES_A_PART = 32
_MIXER = 0x9F3779B97F4B7D15F39DC1615DEDC935


class Parts(dict[str, Rope]):
    """The parts of some values by name, whether or not they are stored already."""

    def rope(self, data: bytes, *, opaque: bool) -> Rope:
        """Cut bytes up. `opaque` ones, as from a cipher, repeat nothing, and are cut only to fit into events."""
        if opaque and len(data) > _LONGEST_CUT_BYTES:
            starts = range(0, len(data), _OPAQUE_CUT_BYTES)
            return [self._name([data[start : start + _OPAQUE_CUT_BYTES]]) for start in starts]
        if len(data) <= _LONGEST_CUT_BYTES:
            return [data]
        first, *middle, last = _pieces(data)
        # Both ends are likely to differ next time, and so are not worth a name, here or on any level above.
        return [first, *self._gathered([self._name([piece]) for piece in middle]), last]

    def shortened(self, rope: Rope) -> Rope:
        """Return an equal rope that costs little to repeat."""
        return [self._name(rope)] if sum(map(len, rope)) > _LONGEST_UNNAMED_BYTES else rope

    def _gathered(self, names: list[str]) -> list[str]:
        groups = list(_groups(names))
        if len(groups) < 3:
            return names
        return [*groups[0], *self._gathered([self._name([*group]) for group in groups[1:-1]]), *groups[-1]]

    def _name(self, rope: Rope) -> str:
        name = blake3(canonical(rope)).hexdigest(16)
        self[name] = rope
        return name


def join(rope: Rope, part: Callable[[str], Rope]) -> bytes:
    return b"".join([item if isinstance(item, bytes) else join(part(item), part) for item in rope])


def reach(ropes: Iterable[Rope], part: Callable[[str], Rope | None]) -> dict[str, Rope]:
    """Return the parts that the ropes lead to, leaving out those for which `part` gives None, and all below them."""
    found: dict[str, Rope] = {}

    def visit(rope: Rope) -> None:
        for item in rope:
            if isinstance(item, str) and item not in found and (inner := part(item)) is not None:
                visit(inner)
                found[item] = inner

    for rope in ropes:
        visit(rope)
    return found


def _pieces(data: bytes) -> Iterator[bytes]:
    # Each byte of this product is a hash of the 16 or so bytes up to it: a rolling hash, at the speed of C.
    hashes = (int.from_bytes(data, "little") * _MIXER).to_bytes(len(data) + 16, "little")
    start = next(_candidates(hashes, _HEADER_BYTES, _SHORTEST_CUT_BYTES))
    yield data[:start]
    while (end := start + _LONGEST_CUT_BYTES) <= len(data):
        # Messages repeat their field names, and so their candidates. Were the first one taken, the cuts after a removed
        # message could stay out of step for good. More context tells them apart.
        candidates = _candidates(hashes, start + _SHORTEST_CUT_BYTES, end)
        _, cut = min([(crc32(data[place - _SHORTEST_CUT_BYTES : place]), place) for place in candidates])
        yield data[start:cut]
        start = cut
    yield data[start:]


def _candidates(hashes: bytes, start: int, end: int) -> Iterator[int]:
    """Yield the places of a span's lowest hash: nearly always zero, but text that repeats itself may have none."""
    for lowest in range(256):
        if (place := hashes.find(lowest, start, end)) >= 0:
            break
    while place >= 0:
        yield place
        place = hashes.find(lowest, place + _CANDIDATE_GAP_BYTES, end)


def _groups(names: list[str]) -> Iterator[list[str]]:
    group: list[str] = []
    for name in names:
        group.append(name)
        if (len(group) > 1 and name[-1] in "08") or len(group) == _MOST_NAMES_A_PART:
            yield group
            group = []
    yield group

"""The Merkle tree of RFC 6962, section 2.1, over the events' hashes. Leaves count from 0 here, as they do there.

    leaf = SHA-256(0x00 || the event's hash)        node = SHA-256(0x01 || left || right)

A tree of n leaves splits at the largest power of two below n. This module does no I/O.
"""

from collections.abc import Callable, Sequence
from hashlib import sha256
from itertools import pairwise

Subtree = Callable[[int, int], bytes]  # (low, high) -> the root hash of leaves low to high - 1

HASH_BYTES = 32
EMPTY_ROOT = sha256().digest()


def leaf_hash(data: bytes) -> bytes:
    return sha256(b"\0" + data).digest()


def node_hash(left: bytes, right: bytes) -> bytes:
    return sha256(b"\1" + left + right).digest()


def left_size(size: int) -> int:
    """Return the size of the left subtree: the largest power of two below `size`."""
    return 1 << (size - 1).bit_length() - 1


class Frontier:
    """Computes the root of a growing tree, keeping only the roots of its largest complete subtrees."""

    def __init__(self) -> None:
        self.size = 0
        self._peaks: list[bytes] = []

    def add(self, data: bytes) -> None:
        node, height = leaf_hash(data), 0
        while self.size >> height & 1:
            node, height = node_hash(self._peaks.pop(), node), height + 1
        self._peaks.append(node)
        self.size += 1

    def root(self) -> bytes:
        *others, root = self._peaks or [EMPTY_ROOT]
        for peak in reversed(others):
            root = node_hash(peak, root)
        return root


class Levels:
    """A growing row of nodes of one height, and the roots of all the complete subtrees over them."""

    def __init__(self) -> None:
        self._levels = [bytearray()]

    @classmethod
    def from_bytes(cls, data: bytes, count: int) -> "Levels":
        """Return the levels that `bytes()` encoded, whose lowest has `count` nodes."""
        levels, rest = cls(), memoryview(data)
        levels._levels.clear()
        for height in range(count.bit_length()):
            end = (count >> height) * HASH_BYTES
            levels._levels.append(bytearray(rest[:end]))
            rest = rest[end:]
        return levels

    def __bytes__(self) -> bytes:
        return b"".join(self._levels)

    def __len__(self) -> int:
        return len(self._levels[0]) // HASH_BYTES

    def extend(self, nodes: bytes) -> None:
        """Append nodes to the lowest level."""
        pair = 2 * HASH_BYTES
        self._levels[0] += nodes
        self._levels += (bytearray() for _ in range(len(self._levels), len(self).bit_length()))
        for below, above in pairwise(self._levels):
            starts = range(2 * len(above), len(below) - pair + 1, pair)
            above += b"".join([sha256(b"\1" + below[start : start + pair]).digest() for start in starts])

    def node(self, height: int, position: int) -> bytes:
        """Return a node. Heights count from the lowest level."""
        start = position * HASH_BYTES
        return bytes(self._levels[height][start : start + HASH_BYTES])


def inclusion_path(subtree: Subtree, leaf: int, size: int) -> list[bytes]:
    """Return the audit path of a leaf in a tree of `size` leaves (RFC 6962, section 2.1.1)."""
    path, low, high = [], 0, size
    while high - low > 1:
        middle = low + left_size(high - low)
        if leaf < middle:
            path.append(subtree(middle, high))
            high = middle
        else:
            path.append(subtree(low, middle))
            low = middle
    return path[::-1]


def root_by_inclusion(data: bytes, leaf: int, size: int, path: Sequence[bytes]) -> bytes | None:
    """Return the root that a leaf and its audit path give, or None if the path has the wrong length."""
    if size == 1 or not path:
        return leaf_hash(data) if (leaf, size, len(path)) == (0, 1, 0) else None
    middle = left_size(size)
    if leaf < middle:
        below = root_by_inclusion(data, leaf, middle, path[:-1])
        return below and node_hash(below, path[-1])
    below = root_by_inclusion(data, leaf - middle, size - middle, path[:-1])
    return below and node_hash(path[-1], below)


def consistency_path(subtree: Subtree, old_size: int, size: int) -> list[bytes]:
    """Return the proof that a tree extends its first `old_size` leaves (RFC 6962, section 2.1.2)."""
    path, low, high = [], 0, size
    while 0 < old_size < high:
        middle = low + left_size(high - low)
        path.append(subtree(middle, high) if old_size <= middle else subtree(low, middle))
        low, high = (low, middle) if old_size <= middle else (middle, high)
    return ([subtree(low, high)] if low else []) + path[::-1]


def is_consistent(old_size: int, old_root: bytes, size: int, root: bytes, path: Sequence[bytes]) -> bool:
    """Return whether `path` proves that the tree with `root` extends the one with `old_root`."""

    def roots(low: int, high: int, rest: Sequence[bytes]) -> tuple[bytes, bytes] | None:
        if old_size == high:
            known = [*rest] if low else [old_root, *rest]
            return (known[0], known[0]) if len(known) == 1 else None
        middle = low + left_size(high - low)
        if not rest:
            return None
        below = roots(low, middle, rest[:-1]) if old_size <= middle else roots(middle, high, rest[:-1])
        if below is None:
            return None
        if old_size <= middle:
            return below[0], node_hash(below[1], rest[-1])
        return node_hash(rest[-1], below[0]), node_hash(rest[-1], below[1])

    if not old_size:
        return old_root == EMPTY_ROOT and not path
    return old_size <= size and roots(0, size, path) == (old_root, root)

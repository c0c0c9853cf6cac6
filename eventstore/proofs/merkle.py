"""The Merkle tree of RFC 6962, section 2.1, over the events' hashes. Leaves count from 0 here, as they do there.

    leaf = SHA-256(0x00 || the event's hash)        node = SHA-256(0x01 || left || right)

A tree of n leaves splits at the largest power of two below n. All here is pure.
"""

from collections.abc import Callable, Sequence
from hashlib import sha256

Subtree = Callable[[int, int], bytes]  # the root over the leaves from the first number up to, but without, the second

EMPTY_ROOT = sha256().digest()


def leaf_hash(data: bytes) -> bytes:
    return sha256(b"\0" + data).digest()


def node_hash(left: bytes, right: bytes) -> bytes:
    return sha256(b"\1" + left + right).digest()


def split(size: int) -> int:
    return 1 << (size - 1).bit_length() - 1


class Frontier:
    """A growing tree's root, from the roots of its largest whole subtrees alone."""

    def __init__(self) -> None:
        self.size = 0
        self._peaks: list[bytes] = []

    def add(self, data: bytes, on_node: Callable[[int, bytes], None] | None = None) -> None:
        """`on_node` hears of each whole subtree that this completes, with its height: 0 for the leaf."""
        node, height = leaf_hash(data), 0
        while True:
            if on_node:
                on_node(height, node)
            if not self.size >> height & 1:
                break
            node, height = node_hash(self._peaks.pop(), node), height + 1
        self._peaks.append(node)
        self.size += 1

    def root(self) -> bytes:
        *others, root = self._peaks or [EMPTY_ROOT]
        for peak in reversed(others):
            root = node_hash(peak, root)
        return root


def inclusion_path(subtree: Subtree, leaf: int, size: int) -> list[bytes]:
    path, low, high = [], 0, size
    while high - low > 1:
        middle = low + split(high - low)
        if leaf < middle:
            path.append(subtree(middle, high))
            high = middle
        else:
            path.append(subtree(low, middle))
            low = middle
    return path[::-1]


def root_by_inclusion(data: bytes, leaf: int, size: int, path: Sequence[bytes]) -> bytes | None:
    """Return the root to which the path leads, or None if it has the wrong length."""
    if size == 1 or not path:
        return leaf_hash(data) if (leaf, size, len(path)) == (0, 1, 0) else None
    middle = split(size)
    if leaf < middle:
        below = root_by_inclusion(data, leaf, middle, path[:-1])
        return below and node_hash(below, path[-1])
    below = root_by_inclusion(data, leaf - middle, size - middle, path[:-1])
    return below and node_hash(path[-1], below)


def consistency_path(subtree: Subtree, old_size: int, size: int) -> list[bytes]:
    path, low, high = [], 0, size
    while 0 < old_size < high:
        middle = low + split(high - low)
        path.append(subtree(middle, high) if old_size <= middle else subtree(low, middle))
        low, high = (low, middle) if old_size <= middle else (middle, high)
    return ([subtree(low, high)] if low else []) + path[::-1]


def is_consistent(old_size: int, old_root: bytes, size: int, root: bytes, path: Sequence[bytes]) -> bool:
    def roots(low: int, high: int, rest: Sequence[bytes]) -> tuple[bytes, bytes] | None:
        if old_size == high:
            known = [*rest] if low else [old_root, *rest]
            return (known[0], known[0]) if len(known) == 1 else None
        middle = low + split(high - low)
        below = (
            (roots(low, middle, rest[:-1]) if old_size <= middle else roots(middle, high, rest[:-1])) if rest else None
        )
        if below is None:
            return None
        if old_size <= middle:
            return below[0], node_hash(below[1], rest[-1])
        return node_hash(rest[-1], below[0]), node_hash(rest[-1], below[1])

    if not old_size:
        return old_root == EMPTY_ROOT and not path
    return old_size <= size and roots(0, size, path) == (old_root, root)

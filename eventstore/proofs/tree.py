"""A log's Merkle tree. It is built from the checked events when first asked for, and so is off the append path."""

import weakref
from collections import defaultdict

from eventstore import lookups, streams
from eventstore.log import Log
from eventstore.progress import Progress
from eventstore.proofs.merkle import EMPTY_ROOT, Frontier, leaf_hash, node_hash, split

_LOWEST_KEPT = 3  # Lower subtrees are hashed again from their events. That keeps the tree to 8 bytes an event.
_HASH_BYTES = 32
_MOST_RAGGED = 1024

_trees: "weakref.WeakKeyDictionary[Log, Tree]" = weakref.WeakKeyDictionary()


class Tree:
    def __init__(self, log_id: str) -> None:
        self.log_id = log_id
        self._frontier = Frontier()
        self._levels: dict[int, bytearray] = defaultdict(bytearray)
        self._ragged: dict[tuple[int, int], bytes] = {}  # the right edges of recent sizes, which their proofs share
        self._last_leaves: dict[int, bytes] = {}

    def grow(self, log: Log, size: int, progress: Progress | None) -> None:
        if size <= self._frontier.size:
            return
        for event in streams.all_events(log, self._frontier.size, size, placeholders=True):
            self._frontier.add(event.hash, self._keep)
            if progress and not event.seq % 4096:
                progress(event.seq, size)

    def subtree(self, log: Log, low: int, high: int) -> bytes:
        size = high - low
        if size <= 1:
            return self._leaf(log, low) if size else EMPTY_ROOT
        height = size.bit_length() - 1
        is_whole = size == 1 << height
        if is_whole and height >= _LOWEST_KEPT:
            start = (low >> height) * _HASH_BYTES
            return bytes(self._levels[height][start : start + _HASH_BYTES])
        if root := self._ragged.get((low, high)):
            return root
        middle = low + split(size)
        root = node_hash(self.subtree(log, low, middle), self.subtree(log, middle, high))
        if not is_whole:
            self._ragged = {} if len(self._ragged) >= _MOST_RAGGED else self._ragged
            self._ragged[low, high] = root
        return root

    def _leaf(self, log: Log, leaf: int) -> bytes:
        """A path needs a leaf's neighbours too, so those that share its lowest kept subtree are read with it."""
        leaves = self._last_leaves
        if leaf not in leaves:
            first = leaf >> _LOWEST_KEPT << _LOWEST_KEPT
            near = range(first, min(first + (1 << _LOWEST_KEPT), self._frontier.size))
            leaves = self._last_leaves = log.read(
                lambda reader: {each: leaf_hash(lookups.event_at(reader, each + 1).hash) for each in near}
            )
        return leaves[leaf]

    def _keep(self, height: int, node: bytes) -> None:
        if height >= _LOWEST_KEPT:
            self._levels[height] += node


def tree_of(log: Log, size: int, progress: Progress | None) -> Tree:
    """Return the tree over at least so many events. One whose growth was interrupted is not kept."""
    log_id = log.backend.log_id
    tree = _trees.pop(log, None)
    if tree is None or tree.log_id != log_id:
        tree = Tree(log_id)
    tree.grow(log, size, progress)
    _trees[log] = tree
    return tree

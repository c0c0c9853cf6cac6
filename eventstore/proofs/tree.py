"""A log's Merkle tree. It is built from the checked events when first asked for, and so is off the append path."""

import weakref
from collections import defaultdict

from eventstore import lookups, streams
from eventstore.log import Log
from eventstore.progress import Progress
from eventstore.proofs.merkle import EMPTY_ROOT, Frontier, leaf_hash, node_hash, split

MOST_EVENTS_KEPT_WHOLE = 500_000  # That takes 64 bytes an event.

_LOWEST_KEPT_BEYOND = 3  # Lower subtrees are then hashed again from their events, and the rest takes 8 bytes an event.
_HASH_BYTES = 32
_MOST_RAGGED = 1024

_trees: "weakref.WeakKeyDictionary[Log, Tree]" = weakref.WeakKeyDictionary()


class Tree:
    def __init__(self, log_id: str, lowest_kept: int) -> None:
        self.log_id, self.lowest_kept = log_id, lowest_kept
        self._frontier = Frontier()
        self._levels: dict[int, bytearray] = defaultdict(bytearray)
        self._ragged: dict[tuple[int, int], bytes] = {}  # the right edges of recent sizes, which their proofs share

    def grow(self, log: Log, size: int, progress: Progress | None) -> None:
        if size > self._frontier.size:
            for event in streams.all_events(log, self._frontier.size, size, placeholders=True):
                self._frontier.add(event.hash, self._keep)
                if progress and not event.seq % 4096:
                    progress(event.seq, size)

    def subtree(self, log: Log, low: int, high: int) -> bytes:
        size = high - low
        height = size.bit_length() - 1
        is_whole = not size & size - 1
        if is_whole and height >= self.lowest_kept:
            start = (low >> height) * _HASH_BYTES
            return bytes(self._levels[height][start : start + _HASH_BYTES])
        if size <= 1:
            return leaf_hash(log.read(lookups.event_at, high).hash) if size else EMPTY_ROOT
        if root := self._ragged.get((low, high)):
            return root
        middle = low + split(size)
        root = node_hash(self.subtree(log, low, middle), self.subtree(log, middle, high))
        if not is_whole:
            if len(self._ragged) >= _MOST_RAGGED:
                self._ragged.clear()
            self._ragged[low, high] = root
        return root

    def _keep(self, height: int, node: bytes) -> None:
        if height >= self.lowest_kept:
            self._levels[height] += node


def tree_of(log: Log, size: int, progress: Progress | None) -> Tree:
    """Return the tree over at least so many events. One whose growth was interrupted is not kept."""
    log_id, lowest_kept = log.backend.log_id, 0 if size <= MOST_EVENTS_KEPT_WHOLE else _LOWEST_KEPT_BEYOND
    tree = _trees.pop(log, None)
    if tree is None or tree.log_id != log_id or tree.lowest_kept < lowest_kept:
        tree = Tree(log_id, lowest_kept)
    tree.grow(log, size, progress)
    _trees[log] = tree
    return tree

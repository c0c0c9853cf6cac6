"""A log's Merkle tree, which is built from its checked events when it is first needed, and saved as a cache.

The events are taken in blocks of 256. For the whole blocks, the cache holds the root of every 32 events, and the nodes
above those. Lower nodes are computed again from the events' stored hashes when needed, and must give the saved root.

    blob = MAC || the nodes of each height from 5 up, lowest first
    MAC  = keyed BLAKE3(key, "M" || 5 as a byte || log_id || the hash of the last event of the last block || the nodes)

The log cannot confirm a saved node without being read in full, so the MAC must. Its key is derived from the signing key
if the root will be signed, and otherwise from the store's secret. Each key has its own blob. So a signer relies only on
nodes that a holder of the same signing key computed from the events. With neither, the key is a constant, and the MAC
is a checksum: like the chain by itself, it detects damage, but not a forger.
"""

from collections.abc import Callable
from itertools import islice
from secrets import compare_digest
from typing import TypeVar

from blake3 import blake3

from eventstore.errors import IntegrityError
from eventstore.format import records
from eventstore.format.merkle import EMPTY_ROOT, HASH_BYTES, Levels, Subtree, leaf_hash, left_size, node_hash
from eventstore.log import lookups, scan
from eventstore.log.log import Log
from eventstore.storage.kv import HASHES_PREFIX, KvReader
from eventstore.util import advice
from eventstore.util.atfork import cache_lock
from eventstore.util.reporting import Progress

CACHE_GROUP_PREFIX = f"{HASHES_PREFIX}-"
BLOCK_HEIGHT, SAVED_HEIGHT = 8, 5
MAX_BLOCKS_IN_MEMORY = 2048  # A block takes 16 kB.

_MAX_PARTIAL_SUBTREES = 1024
_MAX_UNSAVED_SHARE = 4096  # A save rewrites the whole blob, so a large tree waits until it has grown by 1 in so many.

T = TypeVar("T")


class _KeptTree:
    """A handle's tree between calls. One thread uses it at a time."""

    def __init__(self) -> None:
        self.lock = cache_lock()
        self.tree: _Tree | None = None

    def forget_erased(self, _: object) -> None:
        """Keep the tree, since an erased event keeps its hash."""


class _StaleTree(IntegrityError):
    """The log's events do not agree with the nodes that were computed earlier."""

    def __init__(self) -> None:
        super().__init__("The log's events changed while its Merkle tree was built.", advice=advice.REPAIR)


def with_tree(
    log: Log,
    size: int,
    work: Callable[[Subtree], T],
    *,
    root: bytes | None = None,
    signing_key: str | None = None,
    progress: Progress | None = None,
) -> T | None:
    """Return `work(subtree)` for the tree over the first `size` events, or None if it lacks the expected `root`.

    A tree that was saved, or kept from an earlier call, is used only as far as it agrees with the log and with `root`.
    Otherwise it is built anew, which raises if an event is damaged.
    """
    log_id, keys = log.log_id, [_mac_key("secret", log.secret.material if log.secret else b"")]
    if signing_key is not None:
        keys.insert(0, _mac_key("signing key", signing_key.strip().encode()))
    kept: _KeptTree = log.derived.get(_KeptTree) or log.derived.setdefault(_KeptTree, _KeptTree())
    with kept.lock:
        tree, kept.tree = kept.tree, None  # An interruption drops it.
        if tree is None or tree.log_id != log_id or not tree.is_trusted_by(keys[0]) or not log.read(tree.is_prefix):
            tree = _load(log, log_id, keys[0])
        try:
            tree.grow(log, size, progress)
            result = _run(tree.subtrees(log), size, root, work)
            if result is None and tree.trusted_keys is not None:
                raise _StaleTree
        except _StaleTree:
            tree = _Tree(log_id)
            tree.grow(log, size, progress)
            result = _run(tree.subtrees(log), size, root, work)
        _save(log, tree, keys)
        kept.tree = tree
    return result


def _run(subtree: Subtree, size: int, root: bytes | None, work: Callable[[Subtree], T]) -> T | None:
    return work(subtree) if root is None or subtree(0, size) == root else None


class _Tree:
    """The Merkle tree of a log's first `size` events."""

    def __init__(self, log_id: str) -> None:
        self.log_id = log_id
        self.size = 0
        self.upper = Levels()  # the nodes of the whole blocks, from `SAVED_HEIGHT` up
        self.last_block_hash = self.last_hash = records.EMPTY_HEAD.hash
        self.trusted_keys: list[bytes] | None = None  # None if this process computed every node from the events
        self.saved_blocks: dict[bytes, int] = {}  # by key
        self._last_block = Levels()  # the events after the whole blocks
        self._lower: dict[tuple[int, int], Levels] = {}  # whole subtrees, by their height and number
        self._partial_subtrees: dict[tuple[int, int], bytes] = {}  # right edges, which proofs of one size share

    @property
    def whole_blocks(self) -> int:
        return self.size >> BLOCK_HEIGHT

    def is_trusted_by(self, key: bytes) -> bool:
        return self.trusted_keys is None or key in self.trusted_keys

    def is_prefix(self, reader: KvReader) -> bool:
        """Return whether the log still has the tree's last event. A repair from an older backup may have cut it off."""
        record = reader.get(records.record_key(self.size))
        return record is not None and records.unverified_hash(record) == self.last_hash

    def grow(self, log: Log, size: int, progress: Progress | None) -> None:
        if size <= self.size:
            return
        events = scan.all_events(log, self.size, size, placeholders=True)
        for first in events:
            if first.prev_hash != self.last_hash:
                raise _StaleTree
            rest = islice(events, (1 << BLOCK_HEIGHT) - len(self._last_block) - 1)
            hashes = [first.hash, *(event.hash for event in rest)]  # The events themselves may be large.
            self._last_block.extend(b"".join(map(leaf_hash, hashes)))
            self.size, self.last_hash = self.size + len(hashes), hashes[-1]
            if len(self._last_block) == 1 << BLOCK_HEIGHT:
                self._keep(BLOCK_HEIGHT, self.whole_blocks - 1, self._last_block)
                positions = range(1 << BLOCK_HEIGHT - SAVED_HEIGHT)
                self.upper.extend(b"".join(self._last_block.node(SAVED_HEIGHT, each) for each in positions))
                self._last_block, self.last_block_hash = Levels(), self.last_hash
                if progress:
                    progress(self.size, size)

    def subtrees(self, log: Log) -> Subtree:
        def subtree(low: int, high: int) -> bytes:
            size = high - low
            if not size & size - 1:
                return self._node(log, size.bit_length() - 1, low) if size else EMPTY_ROOT
            if root := self._partial_subtrees.get((low, high)):
                return root
            middle = low + left_size(size)
            root = node_hash(subtree(low, middle), subtree(middle, high))
            if len(self._partial_subtrees) >= _MAX_PARTIAL_SUBTREES:
                self._partial_subtrees.clear()
            self._partial_subtrees[low, high] = root
            return root

        return subtree

    def _node(self, log: Log, height: int, low: int) -> bytes:
        """Return the root of the complete subtree of this height whose first leaf is `low`."""
        block, start = divmod(low, 1 << BLOCK_HEIGHT)
        if block == self.size >> BLOCK_HEIGHT:
            return self._last_block.node(height, start >> height)
        if height >= SAVED_HEIGHT:
            return self.upper.node(height - SAVED_HEIGHT, low >> height)
        levels = self._lower.get((BLOCK_HEIGHT, block))
        if levels is None:
            number, start = divmod(low, 1 << SAVED_HEIGHT)
            levels = self._lower.get((SAVED_HEIGHT, number)) or self._compute_below(log, number)
        return levels.node(height, start >> height)

    def _compute_below(self, log: Log, number: int) -> Levels:
        """Compute the subtree under one of the lowest saved nodes."""
        levels = Levels()
        levels.extend(log.read(_stored_leaves, (number << SAVED_HEIGHT) + 1, 1 << SAVED_HEIGHT))
        if len(levels) != 1 << SAVED_HEIGHT or levels.node(SAVED_HEIGHT, 0) != self.upper.node(0, number):
            raise _StaleTree
        self._keep(SAVED_HEIGHT, number, levels)
        return levels

    def _keep(self, height: int, number: int, levels: Levels) -> None:
        if len(self._lower) >= MAX_BLOCKS_IN_MEMORY:
            self._lower.clear()
        self._lower[height, number] = levels


def _stored_leaves(reader: KvReader, first: int, count: int) -> bytes:
    """Return the leaves for the unchecked hashes of `count` records from the seq `first` on, if they are there."""
    found = filter(None, map(reader.get, records.record_keys(first, count)))
    return b"".join([leaf_hash(records.unverified_hash(record)) for record in found])


def _load(log: Log, log_id: str, key: bytes) -> _Tree:
    """Return the largest saved tree that has a valid MAC for this log, or else an empty one."""
    tree, caches, group = _Tree(log_id), log.caches, _group(key)
    for size in reversed(caches.seqs(group)):
        blob = caches.load(group, size) or b""
        if 0 < size <= log.view().seq() and not size % (1 << BLOCK_HEIGHT):
            last_hash, nodes = log.read(lookups.event_at, size).hash, blob[HASH_BYTES:]
            if compare_digest(blob[:HASH_BYTES], _mac(key, log_id, last_hash, nodes)):
                tree.upper = Levels.from_bytes(nodes, size >> SAVED_HEIGHT)
                tree.size, tree.last_hash, tree.last_block_hash = size, last_hash, last_hash
                tree.trusted_keys, tree.saved_blocks = [key], {key: size >> BLOCK_HEIGHT}
                break
    return tree


def _save(log: Log, tree: _Tree, keys: list[bytes]) -> None:
    """Save the tree for each key, if it has gained enough blocks. The first key vouches for it to the second."""
    blocks = tree.whole_blocks
    for key in keys:
        if not tree.is_trusted_by(key) and tree.trusted_keys is not None:
            tree.trusted_keys.append(key)
        if not log.readonly and blocks - tree.saved_blocks.get(key, 0) > blocks // _MAX_UNSAVED_SHARE:
            caches, group, size, nodes = log.caches, _group(key), blocks << BLOCK_HEIGHT, bytes(tree.upper)
            caches.save(group, size, _mac(key, tree.log_id, tree.last_block_hash, nodes) + nodes)
            tree.saved_blocks[key] = blocks
            for other in set(caches.seqs(group)) - {size}:
                caches.drop(group, other)


def _mac_key(kind: str, material: bytes) -> bytes:
    return blake3(material, derive_key_context=f"eventstore 2026-12 Merkle cache, by the {kind}").digest()


def _mac(key: bytes, log_id: str, last_hash: bytes, nodes: bytes) -> bytes:
    return blake3(b"M" + bytes([SAVED_HEIGHT]) + bytes.fromhex(log_id) + last_hash, key=key).update(nodes).digest()


def _group(key: bytes) -> str:
    return CACHE_GROUP_PREFIX + blake3(b"G", key=key).hexdigest(8)

"""Checkpoints, and Merkle proofs of inclusion and consistency.

A proof is a JSON document that contains its checkpoints, so checking it needs no store. The Merkle tree is built in
memory from the checked events when it is first needed, so appends do not pay for it.
"""

import weakref
from collections import defaultdict
from functools import partial
from typing import Annotated

import msgspec

from eventstore.errors import IntegrityError, InvalidInputError
from eventstore.format import merkle, records
from eventstore.format.events import Event, HasSeq
from eventstore.format.merkle import EMPTY_ROOT, Frontier, leaf_hash, left_size, node_hash
from eventstore.format.signed_notes import Checkpoint, read_note, write_note
from eventstore.log import lookups, points, scan
from eventstore.log.log import Log
from eventstore.util.reporting import Progress

MAX_EVENTS_FOR_FULL_TREE = 500_000  # That takes 64 bytes an event.

# A larger tree keeps only the nodes from this height up, at 8 bytes an event, and rehashes lower ones from the events.
_LARGE_TREE_MIN_HEIGHT = 3
_HASH_BYTES = 32
_MAX_PARTIAL_SUBTREES = 1024

_Hash = Annotated[bytes, msgspec.Meta(min_length=32, max_length=32)]

_trees: "weakref.WeakKeyDictionary[Log, _MerkleTree]" = weakref.WeakKeyDictionary()


class _Proof(msgspec.Struct, tag_field="proves", omit_defaults=True, forbid_unknown_fields=True):
    checkpoint: str
    path: Annotated[list[_Hash], msgspec.Meta(max_length=128)]


class _Inclusion(_Proof, tag="inclusion"):
    seq: int
    hash: _Hash
    record: bytes | None = None


class _Consistency(_Proof, tag="consistency"):
    since: str


class Proven(msgspec.Struct, frozen=True):
    """The result of `check_proof`: the log of `size` events holds the event `seq`, or grew from `since_size` events.

    `is_trusted` means that a public key or your own checkpoint vouches for that log. Otherwise anyone could have made
    it up.
    """

    log_id: str
    size: int
    is_trusted: bool
    seq: int | None = None
    hash: bytes | None = None
    event: Event | None = None
    since_size: int | None = None


def checkpoint_at(log: Log, at: points.At | None, signing_key: str | None, progress: Progress | None) -> str:
    """Return the checkpoint of the log at a point, moved on to the end of its batch."""
    size = log.read(points.end_of_batch, log.view().point(at)).seq
    tree = _tree_of(log, size, progress)
    return write_note(Checkpoint(tree.log_id, size, tree.subtree(log, 0, size)), signing_key)


def prove(log: Log, event: int | HasSeq | None, since: str | None, note: str, with_event: bool) -> str:
    """Return an inclusion proof for `event`, or a consistency proof from `since`, against the checkpoint `note`."""
    if (event is None) == (since is None) or (with_event and event is None):
        raise InvalidInputError(
            "Prove either that an event is in the log, or that the log grew from an earlier checkpoint."
        )
    checkpoint, subtree = _check_checkpoint(log, note)
    proof: _Proof
    if since is not None:
        if (old_size := _check_checkpoint(log, since)[0].size) > checkpoint.size:
            raise InvalidInputError(
                f"The earlier checkpoint has {old_size:,} events, and the later only {checkpoint.size:,}."
            )
        proof = _Consistency(note, merkle.consistency_path(subtree, old_size, checkpoint.size), since)
    else:
        seq = getattr(event, "seq", event)
        if type(seq) is not int or not 1 <= seq <= checkpoint.size:
            raise InvalidInputError(f"There is no event {seq!r:.40} among the checkpoint's {checkpoint.size:,}.")
        record = log.read(lambda reader: reader.get(records.record_key(seq))) or b""
        found = records.decode_record(seq, record)
        if with_event and found.is_placeholder:
            raise InvalidInputError(f"Event {seq} was erased or lost. Only its hash can be proved.")
        path = merkle.inclusion_path(subtree, seq - 1, checkpoint.size)
        proof = _Inclusion(note, path, seq, found.hash, records.with_seal(record, b"") if with_event else None)
    return msgspec.json.format(msgspec.json.encode(proof)).decode() + "\n"


def check_proof(proof: str, *, public_key: str | None = None, checkpoint: str | None = None) -> Proven:
    """Return what a proof shows, or raise IntegrityError.

    `public_key` must have signed the proof's checkpoint. `checkpoint` is one that you trust: an inclusion proof's own,
    or the earlier one of a consistency proof.
    """
    try:
        parsed = msgspec.json.decode(proof.removeprefix("\ufeff"), type=_Inclusion | _Consistency)
    except (msgspec.DecodeError, UnicodeError, AttributeError, TypeError, RecursionError) as error:
        raise InvalidInputError(f"That is not a proof: {error}.") from None
    stated = read_note(parsed.checkpoint, public_key)
    anchor = stated if isinstance(parsed, _Inclusion) else read_note(parsed.since, None)
    if checkpoint is not None and read_note(checkpoint, None) != anchor:
        raise IntegrityError("The proof is for another checkpoint than yours.")
    proven = partial(Proven, stated.log_id, stated.size, public_key is not None or checkpoint is not None)
    if isinstance(parsed, _Consistency):
        is_proved = merkle.is_consistent(anchor.size, anchor.root, stated.size, stated.root, parsed.path)
        if not is_proved or anchor.log_id != stated.log_id:
            raise IntegrityError("The proof does not hold: it does not lead from the earlier checkpoint to the later.")
        return proven(since_size=anchor.size)
    is_inside = 1 <= parsed.seq <= stated.size
    if not is_inside or merkle.root_by_inclusion(parsed.hash, parsed.seq - 1, stated.size, parsed.path) != stated.root:
        raise IntegrityError(f"The proof does not hold: it does not lead from event {parsed.seq} to the checkpoint.")
    try:
        event = None if parsed.record is None else records.decode_record(parsed.seq, parsed.record)
    except IntegrityError as error:  # The damage is in the proof, so no store needs a repair.
        raise IntegrityError(f"The proof does not hold. {error.problem}", error.seq) from None
    if event and (event.hash != parsed.hash or event.is_placeholder):
        raise IntegrityError("The proof does not hold: the event in it has another hash than the one that it proves.")
    return proven(parsed.seq, parsed.hash, event)


def _check_checkpoint(log: Log, note: str) -> tuple[Checkpoint, merkle.Subtree]:
    """Parse a checkpoint, check that the log begins with it, and return it with a function for subtree hashes."""
    checkpoint = read_note(note, None)
    if checkpoint.log_id != log.backend.log_id:
        raise InvalidInputError("The checkpoint is of another log, or from before this one took a new id.")
    size = checkpoint.size
    if size > log.view().seq() or (tree := _tree_of(log, size, None)).subtree(log, 0, size) != checkpoint.root:
        raise IntegrityError(f"The log does not begin with the {size:,} events that the checkpoint states.")
    return checkpoint, partial(tree.subtree, log)


class _MerkleTree:
    """The Merkle tree of a log's event hashes. It keeps the perfect subtrees from `min_height` up."""

    def __init__(self, log_id: str, min_height: int) -> None:
        self.log_id, self.min_height = log_id, min_height
        self._frontier = Frontier()
        self._levels: dict[int, bytearray] = defaultdict(bytearray)
        self._partial_subtrees: dict[tuple[int, int], bytes] = {}  # right edges, which proofs of one size share

    def grow(self, log: Log, size: int, progress: Progress | None) -> None:
        if size > self._frontier.size:
            for event in scan.all_events(log, self._frontier.size, size, placeholders=True):
                self._frontier.add(event.hash, self._keep)
                if progress and not event.seq % 4096:
                    progress(event.seq, size)

    def subtree(self, log: Log, low: int, high: int) -> bytes:
        """Return the root hash over the events with `low < seq <= high`."""
        size = high - low
        height = size.bit_length() - 1
        is_perfect = not size & size - 1
        if is_perfect and height >= self.min_height:
            start = (low >> height) * _HASH_BYTES
            return bytes(self._levels[height][start : start + _HASH_BYTES])
        if size <= 1:
            return leaf_hash(log.read(lookups.event_at, high).hash) if size else EMPTY_ROOT
        if root := self._partial_subtrees.get((low, high)):
            return root
        middle = low + left_size(size)
        root = node_hash(self.subtree(log, low, middle), self.subtree(log, middle, high))
        if not is_perfect:
            if len(self._partial_subtrees) >= _MAX_PARTIAL_SUBTREES:
                self._partial_subtrees.clear()
            self._partial_subtrees[low, high] = root
        return root

    def _keep(self, height: int, node: bytes) -> None:
        if height >= self.min_height:
            self._levels[height] += node


def _tree_of(log: Log, size: int, progress: Progress | None) -> _MerkleTree:
    """Return the handle's cached tree, grown to at least `size` events. An interruption drops the tree."""
    log_id, min_height = log.backend.log_id, 0 if size <= MAX_EVENTS_FOR_FULL_TREE else _LARGE_TREE_MIN_HEIGHT
    tree = _trees.pop(log, None)
    if tree is None or tree.log_id != log_id or tree.min_height < min_height:
        tree = _MerkleTree(log_id, min_height)
    tree.grow(log, size, progress)
    _trees[log] = tree
    return tree

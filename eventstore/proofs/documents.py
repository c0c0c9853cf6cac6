"""Checkpoints, and Merkle proofs of inclusion and consistency.

A proof is a JSON document that contains its checkpoints, so checking it needs no store.
"""

from collections.abc import Callable
from functools import partial
from typing import Annotated

import msgspec

from eventstore.errors import IntegrityError, InvalidInputError
from eventstore.format import merkle, records
from eventstore.format.events import Event, HasSeq
from eventstore.format.signed_notes import Checkpoint, read_note, write_note
from eventstore.log import points
from eventstore.log.log import Log
from eventstore.proofs.tree import with_tree
from eventstore.util.reporting import Progress

_Hash = Annotated[bytes, msgspec.Meta(min_length=32, max_length=32)]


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
    if signing_key is not None:
        write_note(Checkpoint(log.log_id, 0, merkle.EMPTY_ROOT), signing_key)  # Refuses a bad key before the long work.
    root = with_tree(log, size, lambda subtree: subtree(0, size), signing_key=signing_key, progress=progress)
    assert root is not None
    return write_note(Checkpoint(log.log_id, size, root), signing_key)


def prove(log: Log, event: int | HasSeq | None, since: str | None, note: str, with_event: bool) -> str:
    """Return an inclusion proof for `event`, or a consistency proof from `since`, against the checkpoint `note`."""
    if (event is None) == (since is None) or (with_event and event is None):
        raise InvalidInputError(
            "Prove either that an event is in the log, or that the log grew from an earlier checkpoint."
        )
    checkpoint = _read_own_checkpoint(log, note)
    size = checkpoint.size
    proof: _Proof
    if since is not None:
        earlier = _read_own_checkpoint(log, since)
        _path_in(log, earlier, lambda _: [])
        if earlier.size > size:
            raise InvalidInputError(f"The earlier checkpoint has {earlier.size:,} events, and the later only {size:,}.")
        path = _path_in(log, checkpoint, lambda subtree: merkle.consistency_path(subtree, earlier.size, size))
        proof = _Consistency(note, path, since)
    else:
        seq = getattr(event, "seq", event)
        if type(seq) is not int or not 1 <= seq <= size:
            raise InvalidInputError(f"There is no event {seq!r:.40} among the checkpoint's {size:,}.")
        path = _path_in(log, checkpoint, lambda subtree: merkle.inclusion_path(subtree, seq - 1, size))
        record = log.read(lambda reader: reader.get(records.record_key(seq))) or b""
        found = records.decode_record(seq, record)
        if with_event and found.is_placeholder:
            raise InvalidInputError(f"Event {seq} was erased or lost. Only its hash can be proved.")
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


def _read_own_checkpoint(log: Log, note: str) -> Checkpoint:
    checkpoint = read_note(note, None)
    if checkpoint.log_id != log.log_id:
        raise InvalidInputError("The checkpoint is of another log, or from before this one took a new id.")
    return checkpoint


def _path_in(log: Log, checkpoint: Checkpoint, find: Callable[[merkle.Subtree], list[bytes]]) -> list[bytes]:
    """Return the path that `find` takes from the checkpoint's tree, after checking that the log begins with it."""
    size = checkpoint.size
    if size > log.view().seq() or (path := with_tree(log, size, find, root=checkpoint.root)) is None:
        raise IntegrityError(f"The log does not begin with the {size:,} events that the checkpoint states.")
    return path

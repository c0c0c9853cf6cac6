"""Making and checking proofs. A proof is a JSON document that holds its checkpoints, so checking it needs no store."""

from functools import partial
from typing import Annotated

import msgspec

from eventstore import points, records
from eventstore.errors import IntegrityError, InvalidInputError
from eventstore.events import Event, HasSeq
from eventstore.log import Log
from eventstore.progress import Progress
from eventstore.proofs import merkle
from eventstore.proofs.notes import Checkpoint, read_note, write_note
from eventstore.proofs.tree import tree_of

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
    """What a proof shows of the log at `size`: that it holds the event `seq`, or that it grew from `since_size`.

    Unless it `is_trusted`, by a public key or by a checkpoint of your own, it shows that of a log which anyone could
    have made up.
    """

    log_id: str
    size: int
    is_trusted: bool
    seq: int | None = None
    hash: bytes | None = None
    event: Event | None = None
    since_size: int | None = None


def checkpoint_at(log: Log, at: points.At | None, signing_key: str | None, progress: Progress | None) -> str:
    size = log.read(points.end_of_batch, log.point(at)).seq
    tree = tree_of(log, size, progress)
    return write_note(Checkpoint(tree.log_id, size, tree.subtree(log, 0, size)), signing_key)


def prove(log: Log, event: int | HasSeq | None, since: str | None, note: str, with_event: bool) -> str:
    if (event is None) == (since is None) or (with_event and event is None):
        raise InvalidInputError(
            "Prove either that an event is in the log, or that the log grew from an earlier checkpoint."
        )
    checkpoint, subtree = _own(log, note)
    proof: _Proof
    if since is not None:
        if (old_size := _own(log, since)[0].size) > checkpoint.size:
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

    `public_key` must have signed the proof's checkpoint. `checkpoint` is one that you trust: that of an inclusion, or
    the earlier one of a consistency.
    """
    try:
        parsed = msgspec.json.decode(proof.removeprefix("\ufeff"), type=_Inclusion | _Consistency)
    except (msgspec.DecodeError, UnicodeError, AttributeError, TypeError) as error:
        raise InvalidInputError(f"That is no proof: {error}.") from None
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
    event = None if parsed.record is None else records.decode_record(parsed.seq, parsed.record)
    if event and (event.hash != parsed.hash or event.is_placeholder):
        raise IntegrityError("The proof does not hold: the event in it has another hash than the one that it proves.")
    return proven(parsed.seq, parsed.hash, event)


def _own(log: Log, note: str) -> tuple[Checkpoint, merkle.Subtree]:
    """Return the checkpoint, and a tree that is at least as large."""
    checkpoint = read_note(note, None)
    if checkpoint.log_id != log.backend.log_id:
        raise InvalidInputError("The checkpoint is of another log, or from before this one took a new id.")
    size = checkpoint.size
    if size > log.seq(None) or (tree := tree_of(log, size, None)).subtree(log, 0, size) != checkpoint.root:
        raise IntegrityError(f"The log does not begin with the {size:,} events that the checkpoint states.")
    return checkpoint, partial(tree.subtree, log)

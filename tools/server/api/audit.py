"""Routes that trace, undo, erase and prove."""

from collections.abc import Iterator
from typing import Annotated

from msgspec import UNSET, Meta, UnsetType

from eventstore import Cause, Effect, Erasure, InvalidInputError, Point, Reversion
from eventstore.projections.audit.provenance import DEFAULT_DEPTH, MAX_DEPTH
from eventstore.tools.access.tokens import ADMIN, AUDIT
from eventstore.tools.server import results
from eventstore.tools.server.arguments import MAX_CAUSES, Arguments, At, AtPoint, Count, Seq
from eventstore.tools.server.paging import Paged, page, page_of
from eventstore.tools.server.route import Call, Routes

routes = Routes()

_Key = Annotated[str | None, Meta(description="In place of `seq`: a key of the namespace, for its last write.")]
_Seqs = Annotated[list[Seq], Meta(max_length=MAX_CAUSES)]
_Names = Annotated[list[str], Meta(max_length=MAX_CAUSES)]
_DryRun = Annotated[bool, Meta(description="Only say what it would do.")]


class Why(AtPoint, kw_only=True):
    seq: Seq | None = None
    key: _Key = None
    depth: Annotated[int, Meta(ge=0, le=MAX_DEPTH)] = DEFAULT_DEPTH


class Impact(Paged, kw_only=True):
    seq: Seq | None = None
    key: _Key = None
    runs: Annotated[list[str], Meta(description="Start from the events of these runs.")] = []
    written_by: Annotated[str | None, Meta(description="Start from this actor's events.")] = None
    include_chosen: bool = False


class Revert(Arguments, kw_only=True):
    seqs: _Seqs = []
    runs: _Names = []
    written_by: Annotated[str | None, Meta(description="Undo this actor's writes.")] = None
    to: Annotated[Count | str | None, Meta(description="Undo the writes after this point.")] = None
    namespace: Annotated[str | None, Meta(description="Undo nothing outside it. By default, the whole scope.")] = None
    derived: Annotated[bool | None, Meta(description="Also undo what came from them. The default with `seqs`.")] = None
    depth: Annotated[Count | None, Meta(description="Through how many prompts to follow. By default, 1.")] = None
    exclude: _Seqs = []
    exclude_runs: _Names = []
    exclude_namespaces: _Names = []
    rewind_threads: bool = False
    dry_run: _DryRun = False
    run: Annotated[str | None, Meta(description="The revert's own.")] = None
    reason: str | None = None


class Erase(Arguments, kw_only=True):
    namespace: Annotated[str, Meta(description="It is erased with all under it, unless `key` is given.")]
    key: (
        Annotated[str, Meta(description="Erase only this key. Leave it out for the namespace: null is refused.")]
        | UnsetType
    ) = UNSET
    derived: Annotated[bool, Meta(description="Also erase the keys that were derived from it.")] = False
    cited: Annotated[bool, Meta(description="Also erase the messages that it cites.")] = False
    purge: Annotated[bool, Meta(description="Rewrite the store's files now, so that the bytes are gone.")] = True
    dry_run: _DryRun = False
    run: str | None = None
    reason: str | None = None


class GetCheckpoint(Arguments, kw_only=True):
    at: At = None


class Prove(Arguments, kw_only=True):
    seq: Annotated[Seq | None, Meta(description="Prove that this event is in the log.")] = None
    since: Annotated[str | None, Meta(description="Or: that the log has only grown since this checkpoint.")] = None
    checkpoint: Annotated[str | None, Meta(description="The one to prove against. By default, one of now.")] = None
    with_event: Annotated[bool, Meta(description="Put the event's content into the proof.")] = False


@routes.add("GET", "/v1/why", AUDIT, results.Cause, pool="slow")
def why(call: Call, arguments: Why) -> Cause:
    """Get an event and the tree of its causes."""
    if (start := _start(arguments)) is None:
        raise InvalidInputError("Give a `seq` or a `key`.")
    return call.store.why(arguments.namespace, start, call.store.point(arguments.at), arguments.depth)


@routes.add("GET", "/v1/impact", AUDIT, page_of(results.Effect), pool="slow")
def impact(call: Call, arguments: Impact) -> bytes:
    """List the events that resulted from an event, a run or an actor, anywhere in the token's scope."""
    choice = {name: getattr(arguments, name) for name in ("runs", "written_by", "include_chosen")}

    def after(point: Point, seq: int | None) -> Iterator[tuple[int, Effect]]:
        effects = call.store.impact(arguments.namespace, _start(arguments), point, **choice)
        return ((effect.seq, effect) for effect in effects if effect.seq > (seq or 0))

    return page(call, arguments, results.Effect, int, after)


@routes.add("POST", "/v1/revert", ADMIN, results.Reversion, pool="slow", takes_idempotency_key=True)
def revert(call: Call, arguments: Revert) -> Reversion:
    """Undo writes, and what came from them, within the token's scope.

    `seqs`, `runs`, `written_by` and `to` choose the writes, and narrow each other. Nothing is destroyed.
    """
    options = arguments.options("namespace")
    return call.store.revert(namespace=arguments.namespace, idempotency_key=call.idempotency_key, **options)


@routes.add("POST", "/v1/erase", ADMIN, results.Erasure, pool="slow", takes_idempotency_key=True)
def erase(call: Call, arguments: Erase) -> Erasure:
    """Permanently erase a namespace or a key, with its copies.

    If that would take an event outside the token's scope, the status is 403, and nothing is erased.
    """
    return call.store.erase(idempotency_key=call.idempotency_key, **arguments.options())


@routes.add("GET", "/v1/checkpoint", AUDIT, results.Checkpoint, pool="slow")
def get_checkpoint(call: Call, arguments: GetCheckpoint) -> dict[str, str]:
    """Get a statement of the log's size and Merkle root, to keep elsewhere."""
    return {"checkpoint": call.store.checkpoint(arguments.at, call.signing_key)}


@routes.add("POST", "/v1/proof", AUDIT, results.Proof, pool="slow")
def prove(call: Call, arguments: Prove) -> dict[str, str]:
    """Prove that an event is in the log, or that the log has only grown."""
    checkpoint = call.store.checkpoint(None, call.signing_key) if arguments.checkpoint is None else arguments.checkpoint
    return {"proof": call.store.prove(arguments.seq, arguments.since, checkpoint, with_event=arguments.with_event)}


def _start(arguments: Why | Impact) -> int | str | None:
    if arguments.seq is not None and arguments.key is not None:
        raise InvalidInputError("Give a `seq` or a `key`, and not both.")
    return arguments.seq or arguments.key

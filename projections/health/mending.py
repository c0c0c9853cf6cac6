"""`repair` and `promote`: a health check, and then what the log can do about it."""

import shutil
from collections.abc import Callable
from datetime import datetime
from typing import TYPE_CHECKING

import msgspec

from eventstore.backends import manifest, volumes
from eventstore.backends.base import PRIMARY
from eventstore.backends.files import refusals
from eventstore.backends.wreck import require_store
from eventstore.bookkeeping import Asker
from eventstore.checks.findings import Findings
from eventstore.copies.repair import Order, Repair, mend, with_writer_lock
from eventstore.errors import ConflictError, IntegrityError, InvalidInputError
from eventstore.progress import Progress
from eventstore.projections.health.report import StorePath, examine
from eventstore.store import EventStore, address_of, check_outside, check_path, secret_of, witness_of
from eventstore.times import Clock, make_clock

if TYPE_CHECKING:
    from eventstore.postgres.address import Address


def repair(
    path: StorePath,
    backup: StorePath | None = None,
    *,
    accept_loss: bool = False,
    dry_run: bool = False,
    discard_damaged: bool = False,
    secret: bytes | str | None = None,
    witness: StorePath | None = None,
    actor: str | None = None,
    run: str | None = None,
    reason: str | None = None,
    clock: Callable[[], datetime] | None = None,
    progress: Progress | None = None,
) -> Repair:
    """Rebuild a damaged store from the records that match its chain: its own, and those of a `backup`.

    If some event has no good copy, this raises IntegrityError and changes nothing, unless you `accept_loss`. The
    damaged files stay in the store's folder until a call with `discard_damaged`. A sound store is left as it is.

    Of a shared log, it fetches a damaged replica anew, and restores what the database has lost from the replica.
    """
    if address := address_of(path):
        if backup is not None or accept_loss:
            raise InvalidInputError(
                "A shared log is repaired from a host's replica, and takes neither a backup nor a loss. If no host has "
                "the events, promote a backup, and back that up into a new log."
            )
        asker = Asker(actor, run, reason)
        return _repair_shared(str(path), address, dry_run, secret, witness, asker, make_clock(clock), progress)
    folder = check_path(path)
    source = None if backup is None else check_outside(backup, folder, "The backup")
    findings, order = _prepare(
        folder, accept_loss, dry_run, secret, witness, Asker(actor, run, reason), clock, progress
    )
    with refusals(f"repair the store at {folder}"):
        if source:
            require_store(source)
        outcome = Repair(was_sound=True, dry_run=dry_run)
        if order.findings or source:  # Even a sound store may lack what its backup has.
            outcome = mend(msgspec.structs.replace(order, backup=source, keeping=not discard_damaged))
        discarded = volumes.kept_by_repairs(folder) if discard_damaged else []
        for kept in () if dry_run else discarded:
            shutil.rmtree(kept)
    _tell(order)
    return msgspec.structs.replace(outcome, discarded=discarded, still_lost=findings.lost if outcome.was_sound else 0)


def promote(
    path: StorePath,
    *,
    accept_loss: bool = False,
    dry_run: bool = False,
    secret: bytes | str | None = None,
    witness: StorePath | None = None,
    actor: str | None = None,
    run: str | None = None,
    reason: str | None = None,
    clock: Callable[[], datetime] | None = None,
    progress: Progress | None = None,
) -> Repair:
    """Check a backup, and turn it into the live store. The old one must never be written again.

    If the `witness` saw later events, they are lost, which you must accept; what they erased is erased here too.
    A backup that needs no such mending keeps its head, and so no event records `actor`, `run` and `reason`.
    """
    if address := address_of(path):
        return _promote_shared(str(path), address, dry_run, secret, witness, progress)
    folder = check_path(path)
    findings, order = _prepare(
        folder, accept_loss, dry_run, secret, witness, Asker(actor, run, reason), clock, progress
    )
    if findings.role == PRIMARY:
        raise ConflictError(f"{folder} is a live store already.")
    with refusals(f"promote the backup at {folder}"):
        outcome = Repair(was_sound=True, dry_run=dry_run, still_lost=findings.lost)
        if order.findings or findings.pending:
            is_damaged = "failed" in (findings.structure.verdict, findings.chain.verdict)
            outcome = mend(msgspec.structs.replace(order, promoting=True, keeping=is_damaged))
        elif not dry_run:
            with_writer_lock(folder, lambda: _make_primary(folder))
    _tell(order)
    return outcome


def _repair_shared(
    url: str,
    address: "Address",
    dry_run: bool,
    secret: bytes | str | None,
    witness: StorePath | None,
    asker: Asker,
    clock: Clock,
    progress: Progress | None,
) -> Repair:
    from eventstore.postgres.mending import mend_database, mend_replica

    asker.request("repair")
    findings, upper = examine(url, secret, witness, progress)
    failed = {phase.name for phase in (*findings.phases, *upper) if phase.verdict == "failed"} - {"traces"}
    if "witness" in failed and "chain" not in failed:
        raise IntegrityError(f"{findings.faults[0].message} No replica can mend that, so nothing was changed.")
    if failed - {"database"}:
        if dry_run:
            return Repair(dry_run=True)
        mend_replica(address, secret_of(secret))
    outcome = mend_database(address, secret_of(secret), asker, clock, dry_run=dry_run)
    return msgspec.structs.replace(outcome, was_sound=outcome.was_sound and not failed)


def _promote_shared(
    url: str,
    address: "Address",
    dry_run: bool,
    secret: bytes | str | None,
    witness: StorePath | None,
    progress: Progress | None,
) -> Repair:
    from eventstore.postgres.mending import make_primary

    findings, upper = examine(url, secret, witness, progress)
    faults = [fault for phase in (*findings.phases, *upper) if phase.name != "traces" for fault in phase.faults]
    if faults or findings.pending:
        problem = faults[0].message if faults else "Its last run was interrupted."
        raise IntegrityError(f"The backup was not promoted. {problem} Bring it up to date first.")
    make_primary(address, secret_of(secret), dry_run=dry_run)
    return Repair(was_sound=True, dry_run=dry_run, still_lost=findings.lost)


def _prepare(
    folder: str,
    accept_loss: bool,
    dry_run: bool,
    secret: bytes | str | None,
    witness: StorePath | None,
    asker: Asker,
    clock: Callable[[], datetime] | None,
    progress: Progress | None,
) -> tuple[Findings, Order]:
    """Check the store. Of the phases that can fail, a repair can mend all but a trace's order."""
    asker.request("repair")
    if (seer := witness_of(witness, folder)) and not seer.exists():
        raise InvalidInputError(f"There is no witness at {seer.path}. Name the right file, or none.")
    findings, upper = examine(folder, secret, witness, progress)
    failed = [
        phase.name for phase in (*findings.phases, *upper) if phase.verdict == "failed" and phase.name != "traces"
    ]
    return findings, Order(
        folder=folder,
        findings=failed,
        total=findings.total,
        accept_loss=accept_loss,
        dry_run=dry_run,
        secret=secret_of(secret),
        witness=seer,
        asker=asker,
        clock=make_clock(clock),
        progress=progress,
    )


def _make_primary(folder: str) -> None:
    manifest.replace_manifest(folder, msgspec.structs.replace(manifest.read_manifest(folder), role=PRIMARY))


def _tell(order: Order) -> None:
    if order.witness and not order.dry_run:
        secret = order.secret.material if order.secret else None
        EventStore(order.folder, create=False, secret=secret, witness=order.witness.path).close()

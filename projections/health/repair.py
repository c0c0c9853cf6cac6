"""The public `repair` and `promote`: a health check, followed by `admin.repair` or `postgres.repair`."""

import os
from collections.abc import Callable
from datetime import datetime
from typing import TYPE_CHECKING

import msgspec

from eventstore.admin.repair import Repair, RepairOptions, promote_folder, repair_folder
from eventstore.errors import ConflictError, IntegrityError, InvalidInputError
from eventstore.location import check_outside, check_path, witness_of
from eventstore.log.tombstones import Attribution
from eventstore.projections.health.check import StorePath, run_phases
from eventstore.store import EventStore, address_of, secret_of
from eventstore.util import advice
from eventstore.util.reporting import Progress, inform
from eventstore.util.spans import size_of
from eventstore.util.temporary import temporary_folder, temporary_scope
from eventstore.util.times import Clock, make_clock

if TYPE_CHECKING:
    from eventstore.postgres.address import Address


@temporary_scope()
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

    If some event has no good copy, this raises IntegrityError and changes nothing. Try every backup first.
    `accept_loss` is the last resort: reads then leave those events out, so an older or deleted value may come back.
    Until the next erasure, a repair with a backup can still restore them. The damaged files stay in the store's folder
    until a call with `discard_damaged`. A sound store keeps its events.

    For a shared log, it downloads a damaged replica again, and restores what the database has lost from the replica
    or the backup, whichever has more.
    """
    attribution = Attribution(actor, run, reason)
    if address := address_of(path):
        if accept_loss:
            raise InvalidInputError(f"A shared log cannot record a loss. {advice.REPAIR_SHARED}")
        source = None if backup is None else check_outside(backup, address.replica, "The backup")
        outcome = _repair_shared(
            str(path), address, source, dry_run, secret, witness, attribution, make_clock(clock), progress
        )
        return _logged("Finished a repair", outcome)
    folder = check_path(path)
    source = None if backup is None else check_outside(backup, folder, "The backup")
    options = _check_folder(folder, accept_loss, dry_run, secret, witness, attribution, clock, progress)
    outcome = repair_folder(msgspec.structs.replace(options, backup=source, keep_damaged=not discard_damaged))
    _update_witness(options)
    return _logged("Finished a repair", outcome)


@temporary_scope()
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

    If anything is left of the old store's folder, `repair` it from the backup instead, which keeps its later events.
    If the `witness` saw later events, they are lost, which you must accept; what they erased is erased here too.
    A backup that needs no repair keeps its head, so no event records `actor`, `run` and `reason`.
    """
    if address := address_of(path):
        return _logged("Promoted a backup", _promote_shared(str(path), address, dry_run, secret, witness, progress))
    folder = check_path(path)
    attribution = Attribution(actor, run, reason)
    options = _check_folder(folder, accept_loss, dry_run, secret, witness, attribution, clock, progress)
    outcome = promote_folder(options)
    _update_witness(options)
    return _logged("Promoted a backup", outcome)


def _logged(action: str, outcome: Repair) -> Repair:
    if not outcome.dry_run:
        inform("%s. Events restored: %d, lost: %d.", action, size_of(outcome.restored), size_of(outcome.lost))
    return outcome


def _repair_shared(
    url: str,
    address: "Address",
    backup: str | None,
    dry_run: bool,
    secret: bytes | str | None,
    witness: StorePath | None,
    attribution: Attribution,
    clock: Clock,
    progress: Progress | None,
) -> Repair:
    from eventstore.postgres.repair import log_id_of, repair_database, repair_from_backup, repair_replica

    attribution.request("repair")  # This rejects a bad actor, run or reason early.
    findings, other_phases = run_phases(url, secret, witness, progress)
    failed = {phase.name for phase in (*findings.phases, *other_phases) if phase.verdict == "failed"}
    own_head = -1 if failed - {"database"} else findings.head.seq
    if backup and (spare := _copy_if_ahead(backup, log_id_of(address), own_head, secret, progress)):
        seen = witness_file.read() if (witness_file := witness_of(witness, address.replica)) else None
        outcome = repair_from_backup(
            address, spare, seen.head if seen else None, secret_of(secret), attribution, clock, dry_run=dry_run
        )
        if not outcome.was_sound:
            if not dry_run:  # This host's replica may need a repair too.
                _repair_shared(url, address, None, dry_run, secret, witness, attribution, clock, progress)
            return outcome
    if "witness" in failed and "chain" not in failed:
        raise IntegrityError(
            f"{findings.faults[0].message} No replica can repair that, so nothing was changed.",
            advice=advice.REPAIR_SHARED,
        )
    if failed - {"database"}:
        if dry_run:
            return Repair(dry_run=True)
        repair_replica(address, secret_of(secret))
    outcome = repair_database(address, secret_of(secret), attribution, clock, dry_run=dry_run)
    return msgspec.structs.replace(outcome, was_sound=outcome.was_sound and not failed)


def _copy_if_ahead(
    backup: str, log_id: str, seq: int, secret: bytes | str | None, progress: Progress | None
) -> str | None:
    """Return a temporary copy of a backup of this log, or None if the backup has no event after a seq."""
    with EventStore(backup, readonly=True, secret=secret) as source:
        if source.log_id != log_id:
            raise ConflictError(f"{backup} holds another log.")
        if source.head.seq <= seq:
            return None
        source.backup(folder := os.path.join(temporary_folder(), "backup"), progress=progress)
    return folder


def _promote_shared(
    url: str,
    address: "Address",
    dry_run: bool,
    secret: bytes | str | None,
    witness: StorePath | None,
    progress: Progress | None,
) -> Repair:
    from eventstore.postgres.repair import make_primary

    findings, other_phases = run_phases(url, secret, witness, progress)
    faults = [fault for phase in (*findings.phases, *other_phases) for fault in phase.faults]
    if faults or findings.pending:
        problem = faults[0].message if faults else "Its last run was interrupted."
        raise IntegrityError(f"The backup was not promoted. {problem} Bring it up to date first.")
    make_primary(address, secret_of(secret), dry_run=dry_run)
    return Repair(was_sound=True, dry_run=dry_run, still_lost=findings.lost)


def _check_folder(
    folder: str,
    accept_loss: bool,
    dry_run: bool,
    secret: bytes | str | None,
    witness: StorePath | None,
    attribution: Attribution,
    clock: Callable[[], datetime] | None,
    progress: Progress | None,
) -> RepairOptions:
    """Check the store, and return the options for repairing it."""
    attribution.request("repair")  # This rejects a bad actor, run or reason early.
    if (witness_file := witness_of(witness, folder)) and not witness_file.exists():
        raise InvalidInputError(f"There is no witness at {witness_file.path}. Name the right file, or none.")
    findings, other_phases = run_phases(folder, secret, witness, progress)
    failed = [phase.name for phase in (*findings.phases, *other_phases) if phase.verdict == "failed"]
    return RepairOptions(
        folder=folder,
        findings=findings,
        failed_phases=failed,
        accept_loss=accept_loss,
        dry_run=dry_run,
        secret=secret_of(secret),
        witness=witness_file,
        attribution=attribution,
        clock=make_clock(clock),
        progress=progress,
    )


def _update_witness(options: RepairOptions) -> None:
    """Bring the witness up to the new head, which opening the store does."""
    if options.witness and not options.dry_run:
        secret = options.secret.material if options.secret else None
        EventStore(options.folder, create=False, secret=secret, witness=options.witness.path).close()

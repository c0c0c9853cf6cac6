"""`repair` and `promote`: a health check, and then what the log can do about it."""

import shutil
from collections.abc import Callable
from datetime import datetime

import msgspec

from eventstore.backends import manifest, volumes
from eventstore.backends.base import PRIMARY
from eventstore.backends.files import refusals
from eventstore.backends.wreck import require_store
from eventstore.bookkeeping import Asker
from eventstore.copies.repair import Order, Repair, mend, with_writer_lock
from eventstore.errors import ConflictError, InvalidInputError
from eventstore.findings import Findings
from eventstore.projections.health.report import StorePath, examine
from eventstore.store import EventStore, check_outside, check_path, secret_of, witness_of
from eventstore.times import make_clock
from eventstore.usage import Progress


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
    """
    folder, asker = check_path(path), Asker(actor, run, reason)
    source = None if backup is None else check_outside(backup, folder, "The backup")
    findings, failed = _examine(folder, secret, witness, asker, progress)
    with refusals(f"repair the store at {folder}"):
        if source:
            require_store(source)
        outcome = Repair(was_sound=True, dry_run=dry_run)
        if failed or (source and findings.lost):
            order = Order(
                folder=folder,
                backup=source,
                findings=failed,
                accept_loss=accept_loss,
                dry_run=dry_run,
                promoting=False,
                keeping=not discard_damaged,
                secret=secret_of(secret),
                witness=witness_of(witness, folder),
                asker=asker,
                clock=make_clock(clock),
                progress=progress,
            )
            outcome = mend(order)
        for kept in volumes.kept_by_repairs(folder) if discard_damaged and not dry_run else ():
            shutil.rmtree(kept)
    if not dry_run:
        _tell(witness, folder, secret)
    return outcome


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
    """
    folder, asker = check_path(path), Asker(actor, run, reason)
    findings, failed = _examine(folder, secret, witness, asker, progress)
    if findings.role == PRIMARY:
        raise ConflictError(f"{folder} is a live store already.")
    with refusals(f"promote the backup at {folder}"):
        outcome = Repair(was_sound=True, dry_run=dry_run)
        if failed or findings.pending:
            order = Order(
                folder=folder,
                backup=None,
                findings=failed,
                accept_loss=accept_loss,
                dry_run=dry_run,
                promoting=True,
                keeping="failed" in (findings.structure.verdict, findings.chain.verdict),
                secret=secret_of(secret),
                witness=witness_of(witness, folder),
                asker=asker,
                clock=make_clock(clock),
                progress=progress,
            )
            outcome = mend(order)
        elif not dry_run:
            with_writer_lock(folder, lambda: _make_primary(folder))
    if not dry_run:
        _tell(witness, folder, secret)
    return outcome


def _examine(
    folder: str, secret: bytes | str | None, witness: StorePath | None, asker: Asker, progress: Progress | None
) -> tuple[Findings, list[str]]:
    """Return the findings, and the failed phases that a repair can mend: a trace's order is not among them."""
    asker.request("repair")
    if (seer := witness_of(witness, folder)) and not seer.exists():
        raise InvalidInputError(f"There is no witness at {seer.path}. Name the right file, or none.")
    findings, upper = examine(folder, secret, witness, None, None, progress)
    phases = (*findings.phases, *upper)
    return findings, [phase.name for phase in phases if phase.verdict == "failed" and phase.name != "traces"]


def _make_primary(folder: str) -> None:
    manifest.replace_manifest(folder, msgspec.structs.replace(manifest.read_manifest(folder), role=PRIMARY))


def _tell(witness: StorePath | None, folder: str, secret: bytes | str | None) -> None:
    if witness is not None:
        EventStore(folder, create=False, secret=secret, witness=witness).close()

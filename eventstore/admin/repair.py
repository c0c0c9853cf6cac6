"""Repair and promotion of a store in a folder.

A repair writes a new volume from the records that match the chain, and appends an event that says what it did.
`repair_plan` chooses the records.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, nullcontext

import msgspec
from msgspec.structs import replace

from eventstore.admin.repair_plan import RepairPlan
from eventstore.errors import ConflictError, IntegrityError, ReadOnlyError
from eventstore.format import records
from eventstore.log import tombstones
from eventstore.log.append import append_within
from eventstore.log.copy import bulk_load, make_resealer
from eventstore.log.seals import SealingWriter, Secret
from eventstore.log.tombstones import Attribution, apply_erasures
from eventstore.log.witness import Witness
from eventstore.storage.kv import PRIMARY, KvWriter, T, deadline_after
from eventstore.storage.lmdb import manifest, volumes
from eventstore.storage.lmdb.clock_check import check_system_clock
from eventstore.storage.lmdb.head_file import NAME as HEAD_FILE
from eventstore.storage.lmdb.head_file import encode_head, unverified_head
from eventstore.storage.lmdb.locks import WriterLock
from eventstore.storage.lmdb.manifest import new_log_id
from eventstore.storage.lmdb.salvage import DamagedStore, require_store
from eventstore.util import advice
from eventstore.util.fs import replace_file, sync_folder, translate_os_errors
from eventstore.util.reporting import Progress
from eventstore.util.spans import Span, show_spans, size_of
from eventstore.util.times import Clock, system_clock
from eventstore.verify.report import Findings

_SEALS_SAMPLED = 64


class Repair(msgspec.Struct, frozen=True):
    """The result of a repair or a promotion.

    `seq` is the event that records it, or None for a dry run or if the store `was_sound`. `erased` lists the events
    that were erased after the backup was made, and so were erased again. `kept` is the folder with the damaged files,
    and `discarded` lists the deleted folders of earlier repairs. `still_lost` counts the losses that were accepted
    before.
    """

    seq: int | None = None
    was_sound: bool = False
    dry_run: bool = False
    restored: list[Span] = []
    lost: list[Span] = []
    erased: list[Span] = []
    new_log_id: bool = False
    kept: str | None = None
    discarded: list[str] = []
    still_lost: int = 0


class RepairOptions(msgspec.Struct, frozen=True, kw_only=True):
    """What to repair, and how. `findings` and `failed_phases` come from the health check that precedes a repair."""

    folder: str
    backup: str | None = None
    findings: Findings
    failed_phases: list[str]
    accept_loss: bool
    dry_run: bool
    promoting: bool = False
    keep_damaged: bool = True
    secret: Secret | None
    witness: Witness | None
    attribution: Attribution
    clock: Clock
    progress: Progress | None


def repair_folder(options: RepairOptions) -> Repair:
    """Rebuild a store if it failed its check, or if its backup has events that it lacks."""
    folder, dry_run = options.folder, options.dry_run
    _check_clock(options)
    with translate_os_errors(f"repair the store at {folder}"):
        if options.backup:
            require_store(options.backup)
        outcome = Repair(was_sound=True, dry_run=dry_run)
        if options.failed_phases or options.backup:  # Even a sound store may lack what its backup has.
            outcome = _rebuild(options)
        discarded = [] if options.keep_damaged else volumes.kept_by_repairs(folder)
        if outcome.was_sound and not dry_run:
            _finish_earlier_repair(options)
        if discarded and not dry_run:
            with volumes.rewrite_lock(folder, deadline_after()):
                volumes.discard_damaged(folder)
    return replace(outcome, discarded=discarded, still_lost=options.findings.lost if outcome.was_sound else 0)


def promote_folder(options: RepairOptions) -> Repair:
    """Make a backup or a replica the live store. It is rebuilt only if it failed its check, or is incomplete."""
    folder, findings = options.folder, options.findings
    _check_clock(options)
    if findings.role == PRIMARY:
        raise ConflictError(f"{folder} is a live store already.")
    with translate_os_errors(f"promote the backup at {folder}"):
        if options.failed_phases or findings.pending:
            is_damaged = "failed" in (findings.structure.verdict, findings.chain.verdict)
            return _rebuild(replace(options, promoting=True, keep_damaged=is_damaged))
        if not options.dry_run:
            with_writer_lock(folder, lambda: _make_primary(folder))
    return Repair(was_sound=True, dry_run=options.dry_run, still_lost=findings.lost)


def with_writer_lock(folder: str, work: Callable[[], T]) -> T:
    """Run `work` under a folder's writer lock, without opening the store, which may be damaged."""
    with closing(WriterLock()) as lock:
        return lock.run(folder, work, deadline_after())


def _check_clock(options: RepairOptions) -> None:
    if options.clock is system_clock and not options.dry_run:
        check_system_clock(options.folder)


def _finish_earlier_repair(options: RepairOptions) -> None:
    """Do what a repair that was interrupted after its switch left undone. Its old volume may hold erased bytes.

    Only the head file shows that the manifest names the newest volume, so without it none is deleted.
    """
    folder = options.folder
    has_stale = options.findings.head_file.verdict == "passed" and bool(volumes.stale_volumes(folder))
    with volumes.rewrite_lock(folder, deadline_after()) if has_stale else nullcontext():
        sync_folder(folder)
        if has_stale:
            volumes.drop_stale_volumes(folder, manifest.read_manifest(folder).volume)


def _make_primary(folder: str) -> None:
    manifest.replace_manifest(folder, replace(manifest.read_manifest(folder), role=PRIMARY))


def _rebuild(options: RepairOptions) -> Repair:
    """Rebuild the store under its locks. Writers wait until it is done, and so does a run of the backup."""

    def with_backup() -> Repair:
        return (
            with_writer_lock(options.backup, lambda: _plan_and_rewrite(options))
            if options.backup
            else _plan_and_rewrite(options)
        )

    with volumes.rewrite_lock(options.folder, deadline_after()):
        return with_writer_lock(options.folder, with_backup)


def _plan_and_rewrite(options: RepairOptions) -> Repair:
    with ExitStack() as stack:
        damaged = stack.enter_context(closing(DamagedStore(options.folder)))
        backup = stack.enter_context(closing(DamagedStore(options.backup))) if options.backup else None
        _check_inputs(options, damaged, backup)
        witness = options.witness
        seen = witness.read() if witness else None
        if (
            seen
            and seen.log_id != damaged.log_id
            and not any(_had_log_id(each, seen.log_id) for each in (damaged, backup) if each)
        ):
            raise ConflictError("The witness belongs to another log.")
        plan = RepairPlan(
            damaged, backup, options.secret, seen, witness.erased() if witness else [], options.findings.total
        )
        if not (options.failed_phases or options.promoting or plan.restored):
            return Repair(was_sound=True, dry_run=options.dry_run)
        outcome = Repair(None, False, options.dry_run, plan.restored, plan.lost, plan.erased, plan.has_lost_a_hash)
        if options.dry_run:
            return outcome
        if plan.lost and not options.accept_loss:
            raise IntegrityError(
                f"There is no good copy of {size_of(plan.lost):,} of the events: {show_spans(plan.lost)}. "
                "Nothing was changed.",
                plan.lost[0][0],
                advice=advice.on_missing_events(has_backup=bool(backup), promoting=options.promoting),
            )
        if plan.unconfirmed_erased and not options.accept_loss:
            raise IntegrityError(
                f"Events {show_spans(plan.unconfirmed_erased)} are marked as erased, but neither the log nor a "
                "witness has that erasure. Nothing was changed.",
                plan.unconfirmed_erased[0][0],
                advice=f"Run {advice.REPAIR_COMMAND} with a backup from after the erasure, or give the witness. The "
                "last resort is to add `--accept-loss`, which records them as erased for good.",
            )
        return _rewrite(
            options, damaged, plan, outcome, max(damaged.salvage.size, backup.salvage.size if backup else 0)
        )


def _check_inputs(options: RepairOptions, damaged: DamagedStore, backup: DamagedStore | None) -> None:
    """Raise unless the store may be repaired, and the backup and the secret belong to it."""
    if damaged.role != PRIMARY and not options.promoting:
        raise ReadOnlyError(
            f"{options.folder} is a {damaged.role}, and cannot be repaired. Make a new one, or promote it."
        )
    if backup and backup.log_id != damaged.log_id and not _had_log_id(damaged, backup.log_id):
        raise ConflictError(f"{options.backup} holds another log.")
    own = list(_sample_seals(damaged))
    seals = [*own, *(_sample_seals(backup) if backup else ())]
    if options.secret is None and any(len(seal) == records.SEAL_BYTES for seal in seals):
        raise ReadOnlyError("The store is sealed, and can only be repaired with its secret.")
    deciding = [seal for seal in own if len(seal) == records.SEAL_BYTES] or seals
    if options.secret and deciding and not any(seal.startswith(options.secret.key_id) for seal in deciding):
        raise IntegrityError(
            "The store's records are not sealed with this secret: give its present one. Nothing was changed."
        )
    if backup and backup.log_id != damaged.log_id and not _had_log_id(damaged, backup.log_id, options.secret):
        raise ConflictError(f"{options.backup} holds another log: the event that says otherwise has no good seal.")


def _had_log_id(damaged: DamagedStore, log_id: str, secret: Secret | None = None) -> bool:
    """Return whether the log had this id before a repair gave it a new one. With a secret, only sealed events count."""
    found = (each for seq in range(damaged.salvage.highest_seq, 0, -1) for each in damaged.salvage.candidates(seq))
    own_id = bytes.fromhex(damaged.log_id)
    events = (event for event, record in found if not (secret and secret.problem_with(own_id, record)))
    return any(
        tombstones.is_audit_event(event, tombstones.REPAIR) and event.data.get("former_log_id") == log_id
        for event in events
    )


def _sample_seals(damaged: DamagedStore) -> Iterator[bytes]:
    seqs = range(1, damaged.salvage.highest_seq + 1)
    for seq in seqs[:: max(1, len(seqs) // _SEALS_SAMPLED)]:
        yield from (records.seal_of(record) for _, record in damaged.salvage.candidates(seq))


def _rewrite(
    options: RepairOptions, damaged: DamagedStore, plan: RepairPlan, outcome: Repair, room_bytes: int
) -> Repair:
    """Write the planned log and its audit events to a new volume, and switch to it."""
    folder, secret = options.folder, options.secret
    log_id = new_log_id() if outcome.new_log_id else damaged.log_id
    data = {"restored": plan.restored, "lost": plan.lost, "findings": options.failed_phases}
    drafts = [
        options.attribution.request("promote" if options.promoting else "repair"),
        tombstones.audit_draft(
            tombstones.REPAIR, data | ({"former_log_id": damaged.log_id} if outcome.new_log_id else {})
        ),
        *tombstones.erasure_drafts(plan.erased),
    ]

    def append_audit_events(writer: KvWriter) -> None:
        writer = SealingWriter(writer, secret) if secret else writer
        apply_erasures(writer, append_within(writer, drafts, options.clock)[2:])

    with volumes.staging_volume(folder, log_id, room_bytes) as staging:
        found = plan.rebuilt_records(plan.end + 2, options.clock())
        bulk_load(staging, map(make_resealer(secret, log_id), found), plan.end, options.progress)
        staging.write(append_audit_events)
        if holds_erased := plan.has_erased_bytes():  # Then this is a purge too, and keeps no damaged files.
            volumes.discard_damaged(folder)
        head, kept = (
            staging.read(unverified_head),
            damaged.keep() if options.keep_damaged and not holds_erased else None,
        )
        volumes.switch(folder, staging, log_id, PRIMARY)
    replace_file(os.path.join(folder, HEAD_FILE), encode_head(log_id, head))
    volumes.drop_stale_volumes(folder, staging.name)
    return replace(outcome, seq=plan.end + 2, kept=kept)

"""The entry points of verification. A folder is read in a child process, so that damage cannot crash the caller."""

import os
from collections.abc import Iterator
from contextlib import closing, suppress
from functools import partial

import msgspec

from eventstore.errors import IntegrityError, StorageError
from eventstore.format.signed_notes import Checkpoint
from eventstore.log.log import Log
from eventstore.log.seals import Secret
from eventstore.log.witness import Witness, WitnessState
from eventstore.storage.kv import OpenTxn
from eventstore.storage.lmdb import manifest, volumes
from eventstore.storage.lmdb.create import has_store
from eventstore.storage.lmdb.environment import DATA_FILE, find_structure_problems
from eventstore.storage.lmdb.salvage import DamagedStore, SalvagedRecords, require_store
from eventstore.util.fs import translate_os_errors
from eventstore.util.isolation import Crashed, run_isolated
from eventstore.util.reporting import Progress
from eventstore.verify.chain import verify_rows
from eventstore.verify.event_checks import VerifyJob
from eventstore.verify.report import Findings, Phase
from eventstore.verify.worker import (
    MIN_BYTES_FOR_WORKERS,
    VerifyUpdate,
    add_page_faults,
    mark_unreadable,
    verify_in_child,
)

_MAX_ATTEMPTS = 5


class _SuspectPages(Exception):
    """A walk over the pages found a problem. It may be damage, or a writer's commits during the walk."""


class VerifyOptions(msgspec.Struct, frozen=True):
    """What to check a store against, besides its own hashes."""

    secret: Secret | None = None
    witness: Witness | None = None
    checkpoint: Checkpoint | None = None
    chain_only: bool = False

    def to_job(self, witnessed: WitnessState | None) -> VerifyJob:
        """Return the options in a form that can be sent to the child process."""
        return VerifyJob(self.secret.material if self.secret else None, witnessed, self.checkpoint, self.chain_only)


def verify_log(log: Log, options: VerifyOptions, progress: Progress | None) -> Findings:
    """Verify an open log: in a child process if it has a folder, and otherwise in this one."""
    backend = log.backend
    if folder := backend.folder:
        return verify_folder(folder, options, progress)
    findings, job = Findings(log_id=backend.log_id, role=backend.role), options.to_job(None)
    backend.read(lambda reader: verify_rows(OpenTxn(reader), findings, job, progress))
    for phase in (findings.structure, findings.head_file):
        phase.skip("A store in memory has no files.")
    return findings


def verify_folder(folder: str, options: VerifyOptions, progress: Progress | None) -> Findings:
    """Verify the store in a folder, and report any damage as findings.

    Raises if the folder does not hold a store, or cannot be opened.
    """
    with translate_os_errors(f"open the store at {folder}"):
        require_store(folder)
        witnessed, problem = None, None
        try:
            if options.witness:
                witnessed = options.witness.read()
                options.witness.erased()
        except IntegrityError as error:
            problem = error.problem
        findings = _verify_with_retries(folder, options.to_job(witnessed), progress)
        findings.kept = volumes.kept_by_repairs(folder)
    if problem:
        findings.witness = Phase("witness")
        findings.witness.fail(None, problem)
    return findings


def _verify_with_retries(folder: str, job: VerifyJob, progress: Progress | None) -> Findings:
    """Verify a folder, and start again if a concurrent erasure or volume switch may have caused the faults."""
    for _ in range(_MAX_ATTEMPTS):
        before = _try_read_manifest(folder)
        try:
            update = _verify_isolated(folder, job, progress)
        except StorageError:
            if _try_read_manifest(folder) == before:
                raise
            continue
        findings = update.findings
        if not findings.faults or not (update.was_disturbed or _try_read_manifest(folder) != before):
            if findings.is_cut_short:
                return _verify_salvaged(folder, findings, job, progress)
            findings.holds_erased_bytes |= bool(volumes.stale_volumes(folder))
            return findings
    raise StorageError(f"The store at {folder} was erased from or purged during every attempt to check it. Try later.")


def _try_read_manifest(folder: str) -> manifest.Manifest | None:
    with suppress(IntegrityError):
        return manifest.read_manifest(folder) if has_store(folder) else None
    return None


def _verify_isolated(folder: str, job: VerifyJob, progress: Progress | None) -> VerifyUpdate:
    """Run the child process once, and return its last findings. A crash is added to them as damage."""
    update = VerifyUpdate(Findings())
    try:
        has_store(folder)
        volume = manifest.read_manifest(folder).volume
        data_path = os.path.join(folder, volume, DATA_FILE)
        for latest in _child_updates(folder, volume, job, progress):
            update = latest
    except IntegrityError as error:
        mark_unreadable(update.findings, error.problem)
    except Crashed as signal:
        if update.findings.structure.verdict != "failed":
            add_page_faults(update.findings.structure, find_structure_problems(data_path))
        mark_unreadable(
            update.findings, f"The data file is too damaged to read: reading it crashed a process with {signal}."
        )
    return update


def _child_updates(folder: str, volume: str, job: VerifyJob, progress: Progress | None) -> Iterator[VerifyUpdate]:
    """Run the child process, and yield its findings so far.

    A walk over the pages cannot crash, so this process makes that of a large file while the child starts. If it finds
    anything, a new child makes the whole check, since only one with the file open can tell damage from commits.
    """
    data_path = os.path.join(folder, volume, DATA_FILE)
    if not job.chain_only and _is_large(data_path):
        with suppress(_SuspectPages):
            walk = partial(_require_sound_pages, data_path)
            yield from run_isolated(
                verify_in_child, folder, job, volume, result_type=VerifyUpdate, progress=progress, meanwhile=walk
            )
            return
    yield from run_isolated(verify_in_child, folder, job, None, result_type=VerifyUpdate, progress=progress)


def _is_large(data_path: str) -> bool:
    with suppress(OSError):
        return os.path.getsize(data_path) >= MIN_BYTES_FOR_WORKERS
    return False


def _require_sound_pages(data_path: str) -> None:
    with suppress(OSError):
        if not find_structure_problems(data_path):
            return
    raise _SuspectPages


def _verify_salvaged(folder: str, earlier: Findings, job: VerifyJob, progress: Progress | None) -> Findings:
    """Verify the records that a scan of the file's bytes finds, after LMDB failed to read it to its end."""
    findings = Findings(structure=earlier.structure, head_file=earlier.head_file, is_cut_short=True)
    if findings.structure.verdict != "failed":
        findings.structure.fail(None, "The data file's pages are damaged.")
    try:
        damaged = DamagedStore(folder)
    except IntegrityError:
        for phase in findings.phases:
            phase.skip("No part of the log could be read.")
        return findings
    with closing(damaged):
        findings.log_id, findings.role = damaged.log_id, damaged.role
        findings.total = damaged.salvage.find_end(damaged.head)
        salvaged = SalvagedRecords(damaged.salvage, findings.total, damaged.log_id)
        verify_rows(OpenTxn(salvaged), findings, job, progress, has_indexes=False)
    if earlier.log_id is None:
        findings.head_file.skip("The log could not be opened.")
    return findings

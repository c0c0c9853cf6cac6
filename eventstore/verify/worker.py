"""The child process that verifies a store's folder. It imports little, since every check waits for it to start."""

import gc
import os
from collections.abc import Iterable
from contextlib import nullcontext

import msgspec

from eventstore.errors import IntegrityError
from eventstore.log import tombstones
from eventstore.storage.lmdb.backend import LmdbBackend, check_log_id
from eventstore.storage.lmdb.environment import Volume
from eventstore.storage.lmdb.head_file import HeadFile
from eventstore.storage.lmdb.page_check import structure_problems
from eventstore.util.fork_pool import map_in_workers
from eventstore.util.fs import translate_os_errors
from eventstore.util.isolation import send_progress, send_result
from eventstore.verify.chain import verify_rows
from eventstore.verify.event_checks import VerifiedRange, VerifyJob
from eventstore.verify.fast_pass import FastPass
from eventstore.verify.report import CHAIN_ONLY_NOTE, Findings, Phase

MIN_BYTES_FOR_WORKERS = 2 << 20


class VerifyUpdate(msgspec.Struct):
    """The findings so far. The child sends them after each step, since it may crash in the next one.

    `was_disturbed` is true if events were erased during the check.
    """

    findings: Findings
    was_disturbed: bool = False


def verify_in_child(folder: str, job: VerifyJob, walked_volume: str | None) -> None:
    """Verify the store in a folder. This is the job that `runner` passes to `run_isolated`.

    `walked_volume` names a volume whose pages the parent checks. It uses our results only if they are sound.
    """
    gc.set_threshold(100_000)  # Verification allocates many objects, and few of them form cycles.
    update = VerifyUpdate(Findings())
    try:
        with translate_os_errors(f"read the store at {folder}"):
            _verify(folder, update, job, walked_volume)
    except IntegrityError as error:
        mark_unreadable(update.findings, error.problem)
    send_result(update)


def _verify(folder: str, update: VerifyUpdate, job: VerifyJob, walked_volume: str | None) -> None:
    """Check the pages and then the rows. For a large file, forked workers run the fast pass meanwhile."""
    backend = LmdbBackend(folder, suspect=True)
    is_large = os.path.getsize(backend.volume.data_path) >= MIN_BYTES_FOR_WORKERS
    workers = map_in_workers(FastPass(backend, job).part, list[VerifiedRange], per_core=1 if job.chain_only else 2)
    with workers if is_large else nullcontext() as verified:
        if os.path.basename(backend.volume.path) != walked_volume:
            _check_pages(backend.volume, job, update.findings.structure)
        send_result(update)
        _check_rows(backend, update, job, verified)


def _check_pages(volume: Volume, job: VerifyJob, phase: Phase) -> None:
    if job.chain_only and not volume.missing_bytes():
        phase.skip(CHAIN_ONLY_NOTE)
        return
    problems = structure_problems(volume)
    if problems is None:
        phase.skip("The pages were not checked, because other processes kept writing to the store.")
    add_page_faults(phase, problems or [])
    if problems and (missing := volume.missing_bytes()):
        phase.fail(None, f"The data file is cut short by {missing:,} bytes.")


def _check_rows(
    backend: LmdbBackend, update: VerifyUpdate, job: VerifyJob, verified: Iterable[list[VerifiedRange]] | None
) -> None:
    findings, folder = update.findings, backend.folder
    log_id = backend.log_id
    try:
        backend.read(check_log_id, log_id)
    except IntegrityError as error:
        findings.structure.fail(None, error.problem)
    findings.total = _check_head_file(backend, HeadFile(folder, log_id), findings.head_file)
    findings.log_id, findings.role = log_id, backend.role
    last_erasure = backend.read(tombstones.last_erasure)
    send_result(update)
    verify_rows(backend, findings, job, send_progress, fast_pass_results=verified)
    update.was_disturbed = backend.read(tombstones.last_erasure) != last_erasure
    findings.holds_erased_bytes = backend.read(tombstones.holds_erased_bytes)


def _check_head_file(backend: LmdbBackend, head_file: HeadFile, phase: Phase) -> int:
    """Check that the log reaches the head in the head file. Return that head's seq, or 0 without one."""
    saved_head = None
    try:
        saved_head = head_file.read()
        if saved_head is None:
            phase.skip(
                "The head file is missing or corrupt, so a lost tail would not show. The next append rewrites it."
            )
            return 0
        backend.read(head_file.check, saved_head)
    except IntegrityError as error:
        phase.fail(error.seq, error.problem)
    return saved_head.seq if saved_head else 0


def add_page_faults(phase: Phase, problems: list[str]) -> None:
    """Fail the phase if there are problems, quoting the first of them."""
    if problems:
        more = f" (and {len(problems) - 1} more)" if len(problems) > 1 else ""
        phase.fail(None, f"The data file's pages are damaged: {problems[0]}{more}.")


def mark_unreadable(findings: Findings, cause: str) -> None:
    """Record that the log could not be read to its end."""
    findings.structure.fail(None, cause)
    findings.is_cut_short = True

"""The process that verifies a folder. It loads little, since every check of a store waits for its start."""

import gc
import os
import time
from collections.abc import Iterable
from contextlib import nullcontext

import msgspec

from eventstore import bookkeeping
from eventstore.backends.files import refusals
from eventstore.backends.folder import FolderBackend, check_log_id
from eventstore.backends.headfile import HeadFile
from eventstore.backends.isolation import send, send_end
from eventstore.backends.structure import structure_problems
from eventstore.backends.volume import Volume
from eventstore.backends.workers import in_workers
from eventstore.checks.findings import NOT_ASKED_FOR, Findings, Phase
from eventstore.checks.screening import Screen
from eventstore.checks.tally import Cleared, Expected
from eventstore.checks.verification import verify_rows
from eventstore.errors import IntegrityError, StorageError
from eventstore.progress import Progress

BYTES_WORTH_WORKERS = 2 << 20

_SECONDS_BETWEEN_UPDATES = 0.05


class Update(msgspec.Struct):
    """The inspecting process sends all that it knows after each step, since any step may be its last."""

    findings: Findings
    total: int = 0
    refusal: str | None = None
    was_disturbed: bool = False


def inspect(argument: bytes) -> None:
    """The whole work of the inspecting process."""
    path, expected = msgspec.json.decode(argument, type=tuple[bytes, Expected])
    folder, update = path.decode(errors="surrogateescape"), Update(Findings())

    sent_at = 0.0
    gc.set_threshold(100_000)  # Little here makes cycles, and much is allocated.

    def report(_: int = 0, total: int = 0) -> None:
        nonlocal sent_at
        if not total or time.monotonic() > sent_at + _SECONDS_BETWEEN_UPDATES:
            update.total, sent_at = total, time.monotonic() if total else 0.0
            send(msgspec.json.encode(update))

    try:
        with refusals(f"read the store at {folder}"):
            _inspect(folder, update, expected, report)
    except IntegrityError as error:
        cut_off(update.findings, str(error))
    except StorageError as error:
        update.refusal = str(error)
    report()
    send_end()
    os._exit(0)  # The caller would wait while Python tidies up.


def _inspect(folder: str, update: Update, expected: Expected, report: Progress) -> None:
    """Workers screen the events while this process walks the pages."""
    backend = FolderBackend(folder, suspect=True)
    is_large = os.path.getsize(backend.volume.data_path) >= BYTES_WORTH_WORKERS
    with in_workers(Screen(backend, expected).part, list[Cleared]) if is_large else nullcontext() as screened:
        _check_pages(backend.volume, expected, update.findings.structure)
        report(0, 0)
        _check_rows(backend, update, expected, report, screened)


def _check_pages(volume: Volume, expected: Expected, phase: Phase) -> None:
    if expected.chain_only and not volume.missing_bytes():
        phase.skip(NOT_ASKED_FOR)
        return
    problems = structure_problems(volume)
    if problems is None:
        phase.skip("Others kept writing, and the pages can only be walked at rest.")
    report_pages(phase, problems or [])
    if problems and (missing := volume.missing_bytes()):
        phase.fail(None, f"The data file is cut short by {missing:,} bytes.")


def _check_rows(
    backend: FolderBackend,
    update: Update,
    expected: Expected,
    report: Progress,
    screened: Iterable[list[Cleared]] | None,
) -> None:
    findings, folder = update.findings, backend.folder
    log_id = backend.log_id
    try:
        backend.read(check_log_id, log_id)
    except IntegrityError as error:
        findings.structure.fail(None, str(error))
    findings.total = _check_head_file(backend, HeadFile(folder, log_id), findings.head_file)
    findings.log_id, findings.role = log_id, backend.role
    last_erasure = backend.read(bookkeeping.last_erasure)
    verify_rows(backend, findings, expected, report, screened=screened)
    update.was_disturbed = backend.read(bookkeeping.last_erasure) != last_erasure
    findings.holds_erased_bytes = backend.read(bookkeeping.holds_erased_bytes)


def _check_head_file(backend: FolderBackend, head_file: HeadFile, phase: Phase) -> int:
    noted = None
    try:
        noted = head_file.read()
        if noted is None:
            phase.skip("The head file is missing or garbled, so a lost tail would not show. An append renews it.")
            return 0
        backend.read(head_file.check, noted)
    except IntegrityError as error:
        phase.fail(error.seq, str(error))
    return noted.seq if noted else 0


def report_pages(phase: Phase, problems: list[str]) -> None:
    if problems:
        more = f" (and {len(problems) - 1} more)" if len(problems) > 1 else ""
        phase.fail(None, f"The data file's pages are damaged: {problems[0]}{more}.")


def cut_off(findings: Findings, cause: str) -> None:
    findings.structure.fail(None, cause)
    findings.is_cut_short = True

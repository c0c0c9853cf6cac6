"""Verifying a store's folder from a process of its own, so that no damage can take the caller down."""

import os
import time

import msgspec

from eventstore.backends.creation import ensure_store
from eventstore.backends.files import refusals
from eventstore.backends.folder import FolderBackend, check_log_id
from eventstore.backends.headfile import HeadFile
from eventstore.backends.isolation import Crashed, run_isolated, send
from eventstore.backends.manifest import read_manifest
from eventstore.backends.structure import structure_problems
from eventstore.backends.volume import DATA_FILE, find_structure_problems
from eventstore.errors import IntegrityError, StorageError
from eventstore.usage import Progress
from eventstore.verification import Findings, Phase, verify_rows


class _Update(msgspec.Struct):
    """The inspecting process sends all that it knows after each step, since any step may be its last."""

    findings: Findings
    total: int = 0
    refusal: str | None = None


def verify_folder(folder: str, progress: Progress | None) -> Findings:
    """Damage is a finding. A path that holds no store, or one that we may not open, raises."""
    findings = Findings()
    try:
        with refusals(f"open the store at {folder}"):
            ensure_store(folder, create=False, deadline=time.monotonic())
            data_path = os.path.join(folder, read_manifest(folder).volume, DATA_FILE)
    except IntegrityError as error:
        return _cut_off(findings, str(error))
    try:
        for line in run_isolated(inspect, folder):
            update = msgspec.json.decode(line, type=_Update)
            if update.refusal:
                raise StorageError(update.refusal)
            findings = update.findings
            if progress and update.total:
                progress(findings.head.seq, update.total)
    except Crashed as signal:
        if findings.structure.verdict != "failed":
            _report_pages(findings.structure, find_structure_problems(data_path))
        _cut_off(findings, f"The data file is too damaged to be read: it kills its reader with {signal}.")
    return findings


def inspect(folder: str) -> None:
    """The whole work of the inspecting process."""
    update = _Update(Findings())

    def report(_: int = 0, total: int = 0) -> None:
        update.total = total
        send(msgspec.json.encode(update))

    try:
        with refusals(f"read the store at {folder}"):
            _inspect(folder, update.findings, report)
    except IntegrityError as error:
        _cut_off(update.findings, str(error))
    except StorageError as error:
        update.refusal = str(error)
    report()


def _inspect(folder: str, findings: Findings, report: Progress) -> None:
    backend = FolderBackend(folder, suspect=True)
    problems = structure_problems(backend.volume)
    if problems is None:
        findings.structure.skip("Others kept writing, and the pages can only be walked at rest.")
    _report_pages(findings.structure, problems or [])
    if problems and (missing := backend.volume.missing_bytes()):
        findings.structure.fail(None, f"The data file is cut short by {missing:,} bytes.")
    report(0, 0)
    log_id = backend.log_id
    try:
        backend.read(check_log_id, log_id)
    except IntegrityError as error:
        findings.structure.fail(None, str(error))
    noted_seq = _check_head_file(backend, HeadFile(folder, log_id), findings.head_file)
    verify_rows(backend, findings, report, noted_seq)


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


def _report_pages(phase: Phase, problems: list[str]) -> None:
    if problems:
        more = f" (and {len(problems) - 1} more)" if len(problems) > 1 else ""
        phase.fail(None, f"The data file's pages are damaged: {problems[0]}{more}.")


def _cut_off(findings: Findings, cause: str) -> Findings:
    """Record that the verification could go no further."""
    findings.structure.fail(None, cause)
    if findings.events:
        seq = findings.head.seq + 1
        findings.chain.skip(f"Events from {seq} on could not be checked.")
    else:
        findings.chain.skip("No event could be checked.")
        findings.head_file.skip("The log could not be read.")
    findings.indexes.skip("The log could not be read to its end.")
    return findings

"""Verifying a store. A folder is read by a process of its own, so that no damage can take the caller down."""

import os
from collections.abc import Callable
from contextlib import closing, suppress

import msgspec

from eventstore import bookkeeping
from eventstore.backends import manifest, volumes
from eventstore.backends.base import Within
from eventstore.backends.creation import has_store
from eventstore.backends.files import refusals
from eventstore.backends.folder import FolderBackend, check_log_id
from eventstore.backends.headfile import HeadFile
from eventstore.backends.isolation import Crashed, run_isolated, send
from eventstore.backends.salvage import SalvagedRecords
from eventstore.backends.structure import structure_problems
from eventstore.backends.volume import DATA_FILE, find_structure_problems
from eventstore.backends.wreck import Wreck, require_store
from eventstore.errors import IntegrityError, StorageError
from eventstore.findings import Findings, Phase
from eventstore.log import Log
from eventstore.proofs.notes import Checkpoint
from eventstore.seals import Secret
from eventstore.tally import Expected
from eventstore.usage import Progress
from eventstore.verification import verify_rows
from eventstore.witness import Witness

_MOST_ATTEMPTS = 5


class _Update(msgspec.Struct):
    """The inspecting process sends all that it knows after each step, since any step may be its last."""

    findings: Findings
    total: int = 0
    refusal: str | None = None
    was_disturbed: bool = False


def inspect_log(log: Log, checkpoint: Checkpoint | None, progress: Progress | None) -> Findings:
    backend = log.backend
    if folder := getattr(backend, "folder", None):
        return inspect_folder(folder, log.secret, log.witness, checkpoint, progress)
    findings = Findings(log_id=backend.log_id, role=backend.role)
    expected = Expected(log.secret.material if log.secret else None, None, checkpoint)
    backend.read(lambda reader: verify_rows(Within(reader), findings, expected, progress))
    for phase in (findings.structure, findings.head_file):
        phase.skip("A store in memory has no files.")
    return findings


def inspect_folder(
    folder: str,
    secret: Secret | None,
    witness: Witness | None,
    checkpoint: Checkpoint | None,
    progress: Progress | None,
) -> Findings:
    """Damage is a finding. A path that holds no store, or one that we may not open, raises."""
    with refusals(f"open the store at {folder}"):
        require_store(folder)
        seen, problem = None, None
        try:
            if witness:
                seen = witness.read()
                witness.erased()
        except IntegrityError as error:
            problem = str(error)
        findings = _inspect_until_undisturbed(
            folder, Expected(secret.material if secret else None, seen, checkpoint), progress
        )
        findings.kept = volumes.kept_by_repairs(folder)
    if problem:
        findings.witness = Phase("witness")
        findings.witness.fail(None, problem)
    return findings


def _inspect_until_undisturbed(folder: str, expected: Expected, progress: Progress | None) -> Findings:
    """An erasure or a new volume in mid-check would look like damage, so then it starts again."""
    for _ in range(_MOST_ATTEMPTS):
        before = _manifest_of(folder)
        try:
            update = _inspect_isolated(folder, expected, progress)
        except StorageError:
            if _manifest_of(folder) == before:
                raise
            continue
        findings = update.findings
        if not findings.faults or not (update.was_disturbed or _manifest_of(folder) != before):
            if findings.is_cut_short:
                return _from_salvage(folder, findings, expected, progress)
            findings.holds_erased_bytes |= bool(volumes.leftovers(folder))
            return findings
    raise StorageError(f"The store at {folder} kept being erased from or purged during the check. Try again later.")


def _manifest_of(folder: str) -> manifest.Manifest | None:
    with suppress(IntegrityError):
        return manifest.read_manifest(folder) if has_store(folder) else None
    return None


def _inspect_isolated(folder: str, expected: Expected, progress: Progress | None) -> _Update:
    update = _Update(Findings())
    try:
        has_store(folder)
        data_path = os.path.join(folder, manifest.read_manifest(folder).volume, DATA_FILE)
        for line in run_isolated(inspect, msgspec.json.encode((folder.encode(errors="surrogateescape"), expected))):
            update = msgspec.json.decode(line, type=_Update)
            if update.refusal:
                raise StorageError(update.refusal)
            if progress and update.total:
                progress(update.findings.head.seq, update.total)
    except IntegrityError as error:
        _cut_off(update.findings, str(error))
    except Crashed as signal:
        if update.findings.structure.verdict != "failed":
            _report_pages(update.findings.structure, find_structure_problems(data_path))
        _cut_off(update.findings, f"The data file is too damaged to be read: it kills its reader with {signal}.")
    return update


def _from_salvage(folder: str, first: Findings, expected: Expected, progress: Progress | None) -> Findings:
    """LMDB could not read the file to its end. A search of its bytes still tells which events are there."""
    findings = Findings(structure=first.structure, head_file=first.head_file, is_cut_short=True)
    if findings.structure.verdict != "failed":
        findings.structure.fail(None, "The data file's pages are damaged.")
    try:
        wreck = Wreck(folder)
    except IntegrityError:
        for phase in findings.phases:
            phase.skip("Nothing of the log could be read.")
        return findings
    with closing(wreck):
        findings.log_id, findings.role = wreck.log_id, wreck.role
        findings.total = wreck.salvage.end_from(wreck.head)
        found = SalvagedRecords(wreck.salvage, findings.total, wreck.log_id)
        verify_rows(Within(found), findings, expected, progress, has_indexes=False)
    if first.log_id is None:
        findings.head_file.skip("The log could not be opened.")
    return findings


def inspect(argument: bytes) -> None:
    """The whole work of the inspecting process."""
    path, expected = msgspec.json.decode(argument, type=tuple[bytes, Expected])
    folder, update = path.decode(errors="surrogateescape"), _Update(Findings())

    def report(_: int = 0, total: int = 0) -> None:
        update.total = total
        send(msgspec.json.encode(update))

    try:
        with refusals(f"read the store at {folder}"):
            _inspect(folder, update, expected, report)
    except IntegrityError as error:
        _cut_off(update.findings, str(error))
    except StorageError as error:
        update.refusal = str(error)
    report()


def _inspect(folder: str, update: _Update, expected: Expected, report: Callable[[int, int], None]) -> None:
    backend, findings = FolderBackend(folder, suspect=True), update.findings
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
    findings.total = _check_head_file(backend, HeadFile(folder, log_id), findings.head_file)
    findings.log_id, findings.role = log_id, backend.role
    last_erasure = backend.read(bookkeeping.last_erasure)
    verify_rows(backend, findings, expected, report)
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


def _report_pages(phase: Phase, problems: list[str]) -> None:
    if problems:
        more = f" (and {len(problems) - 1} more)" if len(problems) > 1 else ""
        phase.fail(None, f"The data file's pages are damaged: {problems[0]}{more}.")


def _cut_off(findings: Findings, cause: str) -> None:
    findings.structure.fail(None, cause)
    findings.is_cut_short = True

"""Verifying a store. A folder is read by a process of its own, so that no damage can take the caller down."""

import os
from contextlib import closing, suppress

import msgspec

from eventstore.backends import manifest, volumes
from eventstore.backends.base import Within
from eventstore.backends.creation import has_store
from eventstore.backends.files import refusals
from eventstore.backends.isolation import Crashed, run_isolated
from eventstore.backends.salvage import SalvagedRecords
from eventstore.backends.volume import DATA_FILE, find_structure_problems
from eventstore.backends.wreck import Wreck, require_store
from eventstore.checks.findings import Findings, Phase
from eventstore.checks.inspector import Update, cut_off, inspect, report_pages
from eventstore.checks.tally import Expected
from eventstore.checks.verification import verify_rows
from eventstore.errors import IntegrityError, StorageError
from eventstore.log import Log
from eventstore.progress import Progress
from eventstore.proofs.notes import Checkpoint
from eventstore.seals import Secret
from eventstore.witness import Testimony, Witness

_MOST_ATTEMPTS = 5


class Against(msgspec.Struct, frozen=True):
    """What a store is checked against."""

    secret: Secret | None = None
    witness: Witness | None = None
    checkpoint: Checkpoint | None = None
    chain_only: bool = False

    def expected(self, witnessed: Testimony | None) -> Expected:
        return Expected(self.secret.material if self.secret else None, witnessed, self.checkpoint, self.chain_only)


def inspect_log(log: Log, against: Against, progress: Progress | None) -> Findings:
    backend = log.backend
    if folder := getattr(backend, "folder", None):
        return inspect_folder(folder, against, progress)
    findings, expected = Findings(log_id=backend.log_id, role=backend.role), against.expected(None)
    backend.read(lambda reader: verify_rows(Within(reader), findings, expected, progress))
    for phase in (findings.structure, findings.head_file):
        phase.skip("A store in memory has no files.")
    return findings


def inspect_folder(folder: str, against: Against, progress: Progress | None) -> Findings:
    """Damage is a finding. A path that holds no store, or one that we may not open, raises."""
    with refusals(f"open the store at {folder}"):
        require_store(folder)
        seen, problem = None, None
        try:
            if against.witness:
                seen = against.witness.read()
                against.witness.erased()
        except IntegrityError as error:
            problem = str(error)
        findings = _inspect_until_undisturbed(folder, against.expected(seen), progress)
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


def _inspect_isolated(folder: str, expected: Expected, progress: Progress | None) -> Update:
    update = Update(Findings())
    try:
        has_store(folder)
        data_path = os.path.join(folder, manifest.read_manifest(folder).volume, DATA_FILE)
        for line in run_isolated(inspect, msgspec.json.encode((folder.encode(errors="surrogateescape"), expected))):
            update = msgspec.json.decode(line, type=Update)
            if update.refusal:
                raise StorageError(update.refusal)
            if progress and update.total:
                progress(update.findings.head.seq, update.total)
    except IntegrityError as error:
        cut_off(update.findings, str(error))
    except Crashed as signal:
        if update.findings.structure.verdict != "failed":
            report_pages(update.findings.structure, find_structure_problems(data_path))
        cut_off(update.findings, f"The data file is too damaged to be read: it kills its reader with {signal}.")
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

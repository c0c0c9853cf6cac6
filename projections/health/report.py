"""`check_health`: the log's own phases, and those that only projections can judge."""

import os
from typing import Literal

import msgspec
from blake3 import blake3

from eventstore.checks.findings import NOT_ASKED_FOR, Fault, Findings, Phase
from eventstore.checks.inspection import Against, inspect_folder, inspect_log
from eventstore.errors import IntegrityError, InvalidInputError
from eventstore.events import Head
from eventstore.log import Log
from eventstore.progress import Progress
from eventstore.projections.health.phases import check_caches, check_traces
from eventstore.proofs.notes import Checkpoint, read_note
from eventstore.store import EventStore, address_of, check_path, log_of, secret_of, witness_of

StorePath = str | os.PathLike[str]

_UPPER_PHASES = {"caches": check_caches, "traces": check_traces}


class HealthReport(msgspec.Struct, frozen=True):
    """Each of the `total` events is `healthy`, `repaired`, `erased` or `broken`. The `lost` are among the broken.

    `head` is the last event that was found sound. `repairs` counts the repairs in the log.
    """

    state: Literal["healthy", "repaired", "degraded"]
    trust_level: Literal["none", "chain", "sealed", "witnessed"]
    total: int
    healthy: int
    repaired: int
    erased: int
    broken: int
    lost: int
    repairs: int
    head: Head
    fingerprint: str
    unfinished_purge: bool
    phases: list[Phase]
    warnings: list[str]

    @property
    def ok(self) -> bool:
        return self.state != "degraded"

    @property
    def health_score(self) -> float:
        return 1 - self.broken / self.total if self.total else 1.0

    @property
    def faults(self) -> list[Fault]:
        return [fault for phase in self.phases for fault in phase.faults]


def check_health(
    store: EventStore | StorePath,
    *,
    secret: bytes | str | None = None,
    witness: StorePath | None = None,
    checkpoint: str | None = None,
    public_key: str | None = None,
    chain_only: bool = False,
    progress: Progress | None = None,
) -> HealthReport:
    """Check every event, index, cache and page of a store, and report what is wrong instead of raising.

    Pass a path for a store that may be too damaged to open. An open store brings its own secret and witness.
    `checkpoint` is the text of an earlier one, which `public_key`, if given, must have signed.
    `chain_only` is several times as fast. It checks every event's hash, link and seal, and neither pages, bodies,
    indexes nor caches: so it shows that the log is whole, but not that a read finds all of it.
    """
    stated, forgery = _read_checkpoint(checkpoint, public_key)
    findings, upper = examine(store, secret, witness, progress, stated, bool(chain_only))
    if forgery:
        findings.checkpoint = Phase("checkpoint")
        findings.checkpoint.fail(None, forgery)
    return report_of(findings, upper)


def examine(
    store: EventStore | StorePath,
    secret: bytes | str | None,
    witness: StorePath | None,
    progress: Progress | None,
    checkpoint: Checkpoint | None = None,
    chain_only: bool = False,
) -> tuple[Findings, list[Phase]]:
    log = log_of(store) if isinstance(store, EventStore) else None
    if log and isinstance(store, EventStore) and store.path is None:
        if secret is not None or witness is not None:
            raise InvalidInputError("A store in memory has no witness, and brings its own secret.")
        findings = inspect_log(log, Against(log.secret, None, checkpoint, chain_only), progress)
        return findings, _skipped(findings, chain_only) or _upper_phases(log)
    address, beside = address_of(store), []
    folder = address.replica if address else str(store.path) if isinstance(store, EventStore) else check_path(store)
    own = Against(log.secret, log.witness) if log else Against()
    against = Against(
        secret_of(secret) or own.secret, witness_of(witness, folder) or own.witness, checkpoint, chain_only
    )
    if address:
        from eventstore.postgres.mending import inspect_shared

        findings, database = inspect_shared(address, against, progress)
        beside.append(database)
    else:
        findings = inspect_folder(folder, against, progress)
    if skipped := _skipped(findings, chain_only):
        return findings, [*beside, *skipped]
    with EventStore(folder, readonly=True) as opened:
        return findings, [*beside, *_upper_phases(log_of(opened))]


def report_of(findings: Findings, upper: list[Phase]) -> HealthReport:
    phases = [*findings.phases, *upper]
    has_failed = any(phase.verdict == "failed" for phase in phases)
    repaired = min(findings.restored, findings.present)
    counts = findings.present - repaired, repaired, findings.erased, findings.total - findings.present - findings.erased
    fingerprint = blake3(b"F" + msgspec.msgpack.encode((findings.log_id, findings.head.hash, counts))).hexdigest(16)
    return HealthReport(
        "degraded" if has_failed or findings.lost else "repaired" if findings.repairs else "healthy",
        "none" if any(each.name == "database" and each.faults for each in upper) else _trust_level(findings),
        findings.total,
        *counts,
        findings.lost,
        findings.repairs,
        findings.head,
        fingerprint,
        findings.holds_erased_bytes,
        phases,
        _warnings(findings),
    )


def _read_checkpoint(note: str | None, public_key: str | None) -> tuple[Checkpoint | None, str | None]:
    if note is None and public_key is not None:
        raise InvalidInputError("A public key is for checking a checkpoint, and none was given.")
    try:
        return None if note is None else read_note(note, public_key), None
    except IntegrityError as error:
        return None, str(error)


def _skipped(findings: Findings, chain_only: bool) -> list[Phase]:
    """Return the upper phases if they are not to be run."""
    needed = findings.structure, findings.chain, findings.indexes, findings.head_file, findings.accounts
    if not chain_only and all(phase.verdict != "failed" for phase in needed):
        return []
    note = NOT_ASKED_FOR if chain_only else "It needs a log that can be read."
    return [Phase(name, "skipped", note=note) for name in _UPPER_PHASES]


def _upper_phases(log: Log) -> list[Phase]:
    phases = [Phase(name) for name in _UPPER_PHASES]
    for phase in phases:
        _UPPER_PHASES[phase.name](log, phase)
    return phases


def _trust_level(findings: Findings) -> Literal["none", "chain", "sealed", "witnessed"]:
    if findings.faults or findings.pending:
        return "none"
    if "passed" in (findings.witness.verdict, findings.checkpoint.verdict):
        return "witnessed"
    return "sealed" if findings.seals.verdict == "passed" else "chain"


def _warnings(findings: Findings) -> list[str]:
    warnings = []
    if findings.lost:
        warnings.append(
            f"The loss of {findings.lost:,} of the events was accepted. If one was a delete, a revert or a newer "
            "value, an older value has come back."
        )
    if findings.holds_erased_bytes:
        warnings.append("A purge is unfinished, so the store's files may hold erased bytes. Run purge.")
    if findings.pending:
        warnings.append(f"Nothing accounts yet for {findings.pending:,} missing bodies. Run the backup again.")
    warnings += [
        f"A repair kept damaged files in {path}. They may hold what has been erased." for path in findings.kept
    ]
    return warnings

"""`check_health`: the verification of the log, plus the checks of the caches and of the log's time."""

import os
from contextlib import suppress
from typing import Literal

import msgspec
from blake3 import blake3

from eventstore.errors import EventStoreError, IntegrityError, InvalidInputError
from eventstore.format.events import Head
from eventstore.format.signed_notes import Checkpoint, read_note
from eventstore.location import check_path, witness_of
from eventstore.log.log import Log
from eventstore.projections.health.cache_check import check_caches
from eventstore.projections.health.time_ahead import TimeAhead, describe_time_ahead, find_time_ahead
from eventstore.store import EventStore, address_of, log_of, secret_of
from eventstore.util import advice
from eventstore.util.reporting import Progress
from eventstore.util.temporary import temporary_scope
from eventstore.verify.report import CHAIN_ONLY_NOTE, Fault, Findings, Phase
from eventstore.verify.runner import VerifyOptions, verify_folder, verify_log

StorePath = str | os.PathLike[str]


class HealthReport(msgspec.Struct, frozen=True):
    """The result of `check_health`.

    Each of the `total` events is `healthy`, `repaired`, `erased` or `broken`, and the `lost` count as broken. `head` is
    the last sound event, and `repairs` counts the repairs in the log. `time_ahead` is set if a full check of a readable
    log finds its time ahead of the clock. That is a warning, not a fault.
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
    time_ahead: TimeAhead | None = None

    @property
    def ok(self) -> bool:
        return self.state != "degraded"

    @property
    def health_score(self) -> float:
        return 1 - self.broken / self.total if self.total else 1.0

    @property
    def faults(self) -> list[Fault]:
        return [fault for phase in self.phases for fault in phase.faults]


@temporary_scope()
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

    Pass a path for a store that may be too damaged to open. An open store brings its own secret, witness and clock.
    `checkpoint` is the text of an earlier one, which `public_key`, if given, must have signed.
    `chain_only` is several times as fast. It checks every event's hash, link and seal, and neither pages, bodies,
    indexes nor caches: so it shows that the log is whole, but not that a read finds all of it.
    """
    parsed, signature_error = _read_checkpoint(checkpoint, public_key)
    findings, other_phases = run_phases(store, secret, witness, progress, parsed, bool(chain_only))
    if signature_error:
        findings.checkpoint = Phase("checkpoint")
        findings.checkpoint.fail(None, signature_error)
    is_readable = not chain_only and _is_readable(findings)
    return _build_report(findings, other_phases, _time_ahead(store) if is_readable else None)


def run_phases(
    store: EventStore | StorePath,
    secret: bytes | str | None,
    witness: StorePath | None,
    progress: Progress | None,
    checkpoint: Checkpoint | None = None,
    chain_only: bool = False,
) -> tuple[Findings, list[Phase]]:
    """Run every check, and return the log's findings and the other phases: `caches`, and a shared log's `database`."""
    log = log_of(store) if isinstance(store, EventStore) else None
    if log and isinstance(store, EventStore) and store.path is None:
        if secret is not None or witness is not None:
            raise InvalidInputError("A store in memory has no witness, and brings its own secret.")
        findings = verify_log(log, VerifyOptions(log.secret, None, checkpoint, chain_only), progress)
        return findings, _skipped_phases(findings, chain_only) or _projection_phases(log)
    address, folder, database_phases = address_of(store), _folder_of(store), []
    own = VerifyOptions(log.secret, log.witness) if log else VerifyOptions()
    options = VerifyOptions(
        secret_of(secret) or own.secret, witness_of(witness, folder) or own.witness, checkpoint, chain_only
    )
    if address:
        from eventstore.postgres.repair import inspect_shared

        findings, database = inspect_shared(address, options, progress)
        database_phases.append(database)
    else:
        findings = verify_folder(folder, options, progress)
    if skipped := _skipped_phases(findings, chain_only):
        return findings, [*database_phases, *skipped]
    with EventStore(folder, readonly=True) as opened:
        return findings, [*database_phases, *_projection_phases(log_of(opened))]


def _build_report(findings: Findings, other_phases: list[Phase], time_ahead: TimeAhead | None) -> HealthReport:
    phases = [*findings.phases, *other_phases]
    has_failed = any(phase.verdict == "failed" for phase in phases)
    repaired = min(findings.restored, findings.present)
    counts = findings.present - repaired, repaired, findings.erased, findings.total - findings.present - findings.erased
    fingerprint = blake3(b"F" + msgspec.msgpack.encode((findings.log_id, findings.head.hash, counts))).hexdigest(16)
    return HealthReport(
        "degraded" if has_failed or findings.lost else "repaired" if findings.repairs else "healthy",
        "none" if any(each.name == "database" and each.faults for each in other_phases) else _trust_level(findings),
        findings.total,
        *counts,
        findings.lost,
        findings.repairs,
        findings.head,
        fingerprint,
        findings.holds_erased_bytes,
        phases,
        _warnings(findings) + ([describe_time_ahead(time_ahead)] if time_ahead else []),
        time_ahead,
    )


def _folder_of(store: EventStore | StorePath) -> str:
    if address := address_of(store):
        return address.replica
    return str(store.path) if isinstance(store, EventStore) else check_path(store)


def _time_ahead(store: EventStore | StorePath) -> TimeAhead | None:
    """Compare the log's time with its clock, which on a shared log is the database's."""
    if not isinstance(store, EventStore):
        # The phases report why a store cannot be opened, such as a database that is down.
        with suppress(EventStoreError), EventStore(store, readonly=True) as opened:
            view = log_of(opened).view()
            return find_time_ahead(view, view.clock_us)
        return None
    log = log_of(store)
    if store.path is None:
        return find_time_ahead(log.view(), log.clock_us)
    with EventStore(_folder_of(store), readonly=True) as opened:  # without the secret, which might not match
        return find_time_ahead(log_of(opened).view(), log.clock_us)


def _read_checkpoint(note: str | None, public_key: str | None) -> tuple[Checkpoint | None, str | None]:
    """Return the parsed checkpoint, or else why its signature was rejected."""
    if note is None and public_key is not None:
        raise InvalidInputError("A public key is for checking a checkpoint, and none was given.")
    try:
        return None if note is None else read_note(note, public_key), None
    except IntegrityError as error:
        return None, str(error)


def _is_readable(findings: Findings) -> bool:
    needed = findings.structure, findings.chain, findings.indexes, findings.head_file, findings.accounts
    return all(phase.verdict != "failed" for phase in needed)


def _skipped_phases(findings: Findings, chain_only: bool) -> list[Phase]:
    """Return the projections' phases marked as skipped, or an empty list if they can run."""
    if not chain_only and _is_readable(findings):
        return []
    return [Phase("caches", "skipped", note=CHAIN_ONLY_NOTE if chain_only else "It needs a log that can be read.")]


def _projection_phases(log: Log) -> list[Phase]:
    caches = Phase("caches")
    check_caches(log.view(), caches)
    return [caches]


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
            f"value, an older value has come back. {advice.RESTORE_LOST}"
        )
    if findings.holds_erased_bytes:
        warnings.append("A purge is unfinished, so the store's files may hold erased bytes. Run purge.")
    if findings.pending:
        warnings.append(f"{findings.pending:,} events have no body, and no audit event yet. Run the backup again.")
    warnings += [f"A repair kept damaged files in {path}. The next purge deletes them." for path in findings.kept]
    return warnings

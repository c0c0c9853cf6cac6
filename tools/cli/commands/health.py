"""Commands on a store's health: verify, health and repair."""

from typing import Any

import click

from eventstore import check_health, health_history, record_health
from eventstore import repair as repair_store
from eventstore.admin.repair import Repair
from eventstore.projections.health.check import HealthReport
from eventstore.tools.cli import options
from eventstore.tools.cli.open_store import open_store
from eventstore.tools.cli.options import secret_and_witness
from eventstore.tools.cli.output import TIME_WIDTH, failure, print_json, print_line, show_time
from eventstore.tools.cli.progress import progress_bar
from eventstore.tools.cli.sparkline import sparkline
from eventstore.tools.cli.values import read_if_given
from eventstore.tools.present.health import PHASES, advice, what_it_proves
from eventstore.tools.present.wording import count
from eventstore.util.advice import RESTORE_LOST, on_missing_events
from eventstore.util.spans import show_spans, size_of
from eventstore.util.urls import is_url

_FAULTS_SHOWN = 20
_NOT_IN_THIS_BACKUP = (
    "This backup has no good copy, or an erasure since has made the loss final. Try any other backup with --from."
)


@options.store_command()
@options.checkpoint_flags
@click.option("--chain-only", is_flag=True, help="Faster: only hashes, links and seals, and no pages or indexes.")
@options.as_json
def verify(path: str, checkpoint: str | None, public_key: str | None, chain_only: bool, as_json: bool) -> None:
    """Check the whole store, and summarise what that proves.

    Exits with 1 if it is degraded: then run repair --from BACKUP. Others may go on writing meanwhile.

    \b
      eventstore verify agent.mem
      eventstore verify agent.mem --checkpoint head.txt
    """
    report = _check(path, checkpoint, public_key, chain_only=chain_only)
    if as_json:
        print_json(report)
    else:
        _print_phases(report, only_failed=True)
        _print_verdict(report)
    raise click.exceptions.Exit(0 if report.ok else 1)


@options.store_command()
@options.checkpoint_flags
@click.option("--record", is_flag=True, help="Record the report in the log, as a generation.")
@click.option("--history", is_flag=True, help="Check nothing, and show the recorded generations.")
@options.attribution_flags
@options.as_json
def health(
    path: str, checkpoint: str | None, public_key: str | None, record: bool, history: bool, as_json: bool, **who: Any
) -> None:
    """Check the whole store, and report on each phase.

    It makes the same check as verify, and prints more. Exits with 1 if the store is degraded: then run
    repair --from BACKUP.

    \b
      eventstore health agent.mem --record
      eventstore health agent.mem --history
    """
    if history and (record or checkpoint):
        raise click.UsageError("--history checks nothing, so it goes with neither --record nor --checkpoint.")
    options.check_recording(record)
    if history:
        _print_history(path, as_json)
        return
    report = _check(path, checkpoint, public_key)
    if as_json:
        print_json(report)
    else:
        _print_health(report)
    if record:
        if any(phase.verdict == "failed" and phase.name == "structure" for phase in report.phases):
            raise failure("The report was not recorded, since writing to damaged pages could do more harm.")
        with open_store(path, create=False) as store:
            generation = record_health(store, report, **who)
        print_line(f"Recorded as generation {generation.number}, at seq {generation.seq}.", err=as_json)
    raise click.exceptions.Exit(0 if report.ok else 1)


@options.store_command()
@click.option(
    "--from",
    "backup",
    metavar="BACKUP",
    type=options.FOLDER,
    help="A backup to restore damaged or lost events from. Try this first.",
)
@click.option(
    "--accept-loss",
    is_flag=True,
    help="The last resort, if no backup has some events: go on without them. An older or deleted value may come back.",
)
@click.option("--discard-damaged", is_flag=True, help="Delete the damaged files, also those of earlier repairs.")
@options.dry_run
@options.attribution_flags
@options.as_json
def repair(path: str, as_json: bool, **flags: Any) -> None:
    """Rebuild a damaged store from what matches its chain.

    Give your newest backup with --from. If an event would be lost, nothing is changed. A shared log is also repaired
    from this host's replica. Writers wait meanwhile. The damaged files are kept in the store's folder.

    \b
      eventstore repair agent.mem --from copy.mem
    """
    with progress_bar("Repairing") as progress:
        result = repair_store(path, progress=progress, **flags, **secret_and_witness())
    if as_json:
        print_json(result)
    elif result.was_sound:
        print_line("There is nothing to repair.")
        if result.still_lost:
            remedy = _NOT_IN_THIS_BACKUP if flags["backup"] else RESTORE_LOST
            print_line(f"Still lost: {count(result.still_lost, 'event')}. {remedy}")
    else:
        rebuilt = (
            f"Rebuilt the store, as event {result.seq} records." if result.seq else "Downloaded the replica again."
        )
        print_line("Would rebuild the store." if result.dry_run else rebuilt)
        shared_source = "the backup or the replica" if flags["backup"] else "the replica"
        print_repair(result, shared_source if is_url(path) else "the backup", has_backup=bool(flags["backup"]))
    for kept in () if as_json else result.discarded:
        print_line(f"{'Would delete' if result.dry_run else 'Deleted'} {kept}.")


def print_repair(
    result: Repair, source: str = "the backup", *, has_backup: bool = True, promoting: bool = False
) -> None:
    """Print what a repair or a promotion restored, erased again and lost."""
    lost = "Lost" if not result.dry_run else "No good copy" if has_backup else "No good copy in the store itself"
    outcomes = (f"Restored from {source}", result.restored), ("Erased again", result.erased), (lost, result.lost)
    for label, spans in outcomes:
        if spans:
            print_line(f"{label}: {count(size_of(spans), 'event')} ({show_spans(spans)}).")
    if result.lost and result.dry_run:
        print_line(on_missing_events(has_backup=has_backup, promoting=promoting))
    elif result.lost and not promoting:
        print_line(RESTORE_LOST)
    if result.new_log_id:
        outcome = "With that loss, the log would take" if result.dry_run else "The log takes"
        print_line(
            f"{outcome} a new id, since a hash is lost too. Older backups then no longer follow it: start a new one, "
            "and keep them for repairs."
        )
    if result.kept:
        print_line(f"The damaged files are in {result.kept}, until repair --discard-damaged.")


def _check(path: str, checkpoint: str | None, public_key: str | None, *, chain_only: bool = False) -> HealthReport:
    note, key = read_if_given(checkpoint), read_if_given(public_key)
    with progress_bar("Verifying") as progress:
        trusted = secret_and_witness() | {"checkpoint": note, "public_key": key}
        return check_health(path, chain_only=chain_only, progress=progress, **trusted)


def _print_health(report: HealthReport) -> None:
    _print_phases(report, only_failed=False)
    print_line()
    kinds = ", ".join(f"{getattr(report, kind):,} {kind}" for kind in ("healthy", "repaired", "erased", "broken"))
    print_line(f"Events       {report.total:,}: {kinds}" + (f", of which {report.lost:,} lost" if report.lost else ""))
    print_line(f"State        {report.state}, with a health score of {report.health_score:.6g}")
    print_line(f"Fingerprint  {report.fingerprint}")
    print_line()
    _print_verdict(report)


def _print_phases(report: HealthReport, *, only_failed: bool) -> None:
    for phase in report.phases:
        is_unasked = phase.verdict == "skipped" and phase.lacks_input
        if only_failed and ((phase.verdict == "passed" and not (phase.name == "witness" and phase.note)) or is_unasked):
            continue
        summary = {"passed": PHASES[phase.name], "skipped": phase.note, "failed": count(phase.fault_count, "fault")}
        print_line(f"{phase.verdict:<8} {phase.name:<11} {summary[phase.verdict]}")
        details = [fault.message for fault in phase.faults[:_FAULTS_SHOWN]]
        details += [f"and {phase.fault_count - _FAULTS_SHOWN:,} more"] if phase.fault_count > _FAULTS_SHOWN else []
        for detail in details + ([phase.note] if phase.note and phase.verdict != "skipped" else []):
            print_line(f"         - {detail}")


def _print_verdict(report: HealthReport) -> None:
    for warning in report.warnings:
        print_line(f"Warning: {warning}")
    sound = count(report.total - report.broken, "event")
    if report.faults:
        print_line(f"FAILED. Found sound: {sound} of {report.total:,}.")
        print_line(advice(report))
        return
    print_line(f"{'OK' if report.ok else 'DEGRADED'}: {sound} verified. Head: {report.head.hash.hex()}")
    first, *others = what_it_proves(report)
    print_line(f"Trust level: {report.trust_level}. {first}")
    for sentence in others:
        print_line(sentence)


def _print_history(path: str, as_json: bool) -> None:
    with open_store(path, readonly=True) as store:
        generations = health_history(store)
    if as_json:
        for generation in generations:
            print_json(generation)
        return
    if not generations:
        print_line("No generation yet. --record appends one.")
        return
    headings = f"{'Fitness':>8}  {'Events':>9}  {'Broken':>7}  {'Repairs':>7}"
    print_line(f"{'Generation':>10}  {'Time':<{TIME_WIDTH}}  {'State':<8}  {headings}")
    for each in generations:
        counts = f"{each.health_score:>8.6g}  {each.total:>9,}  {each.broken:>7,}  {each.repairs:>7,}"
        print_line(f"{each.number:>10}  {show_time(each.time):<{TIME_WIDTH}}  {each.state:<8}  {counts}")
    print_line(f"Fitness  {sparkline([each.health_score for each in generations])}")
    print_line(f"Repairs  {sparkline([each.repairs for each in generations])}")

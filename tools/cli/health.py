"""Commands on a store's health: verify, health and repair."""

from typing import Any

import click

from eventstore import check_health, health_history, record_health
from eventstore import repair as repair_store
from eventstore.copies.repair import Repair
from eventstore.projections.health.report import HealthReport
from eventstore.spans import show_spans, size_of
from eventstore.tools.cli import options
from eventstore.tools.cli.opening import open_store
from eventstore.tools.cli.output import failure, print_json, say, show_time
from eventstore.tools.cli.progress import progress_bar
from eventstore.tools.cli.sparklines import sparkline
from eventstore.tools.cli.trust import secret_and_witness
from eventstore.tools.cli.values import read_if_given
from eventstore.tools.health_wording import PHASES, advice, what_it_proves
from eventstore.tools.wording import count
from eventstore.urls import is_url

_FAULTS_SHOWN = 20


@options.store_command()
@options.against_checkpoint
@click.option("--chain-only", is_flag=True, help="Faster: only hashes, links and seals, and no pages or indexes.")
@options.as_json
def verify(path: str, checkpoint: str | None, public_key: str | None, chain_only: bool, as_json: bool) -> None:
    """Check the whole store, and say in short what that proves.

    Exits with 1 if it is degraded. Others may go on writing meanwhile.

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
@options.against_checkpoint
@click.option("--record", is_flag=True, help="Append the report as a generation.")
@click.option("--history", is_flag=True, help="Check nothing, and show the recorded generations.")
@options.who_and_why
@options.as_json
def health(
    path: str, checkpoint: str | None, public_key: str | None, record: bool, history: bool, as_json: bool, **who: Any
) -> None:
    """Check the whole store, and report on each phase.

    It is the check of verify, told in full. Exits with 1 if the store is degraded.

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
    print_json(report) if as_json else _print_health(report)
    if record:
        if any(phase.verdict == "failed" and phase.name == "structure" for phase in report.phases):
            raise failure("The report was not recorded, since writing to damaged pages could do more harm.")
        with open_store(path, create=False) as store:
            generation = record_health(store, report, **who)
        say(f"Recorded as generation {generation.number}, at seq {generation.seq}.", err=as_json)
    raise click.exceptions.Exit(0 if report.ok else 1)


@options.store_command()
@click.option(
    "--from", "backup", metavar="BACKUP", type=options.FOLDER, help="A backup to restore damaged events from."
)
@click.option("--accept-loss", is_flag=True, help="Record the events of which there is no good copy as lost.")
@click.option("--discard-damaged", is_flag=True, help="Delete the damaged files, also those of earlier repairs.")
@options.dry_run
@options.who_and_why
@options.as_json
def repair(path: str, as_json: bool, **flags: Any) -> None:
    """Rebuild a damaged store from what matches its chain.

    Writers wait meanwhile. The damaged files are kept in the store's folder.

    \b
      eventstore repair agent.mem --from copy.mem
    """
    with progress_bar("Repairing") as progress:
        done = repair_store(path, progress=progress, **flags, **secret_and_witness())
    if as_json:
        print_json(done)
    elif done.was_sound:
        lost = f" Still lost: {count(done.still_lost, 'event')}, which a backup may have." if done.still_lost else ""
        say(f"There is nothing to repair.{lost}")
    else:
        rebuilt = f"Rebuilt the store, as event {done.seq} records." if done.seq else "Fetched the replica anew."
        say("Would rebuild the store." if done.dry_run else rebuilt)
        print_repair(done, "the replica" if is_url(path) else "the backup")
    for kept in () if as_json else done.discarded:
        say(f"{'Would delete' if done.dry_run else 'Deleted'} {kept}.")


def print_repair(done: Repair, source: str = "the backup") -> None:
    fates = (f"Restored from {source}", done.restored), ("Erased again", done.erased), ("Lost", done.lost)
    for fate, spans in fates:
        if spans:
            say(f"{fate}: {count(size_of(spans), 'event')} ({show_spans(spans)}).")
    if done.lost and done.dry_run:
        say("That needs --accept-loss.")
    if done.new_log_id:
        say("A hash is lost too, so the log takes a new id. Older backups no longer follow it, and need replacing.")
    if done.kept:
        say(f"The damaged files are in {done.kept}, until repair --discard-damaged.")


def _check(path: str, checkpoint: str | None, public_key: str | None, *, chain_only: bool = False) -> HealthReport:
    note, key = read_if_given(checkpoint), read_if_given(public_key)
    with progress_bar("Verifying") as progress:
        trusted = secret_and_witness() | {"checkpoint": note, "public_key": key}
        return check_health(path, chain_only=chain_only, progress=progress, **trusted)


def _print_health(report: HealthReport) -> None:
    _print_phases(report, only_failed=False)
    say()
    kinds = ", ".join(f"{getattr(report, kind):,} {kind}" for kind in ("healthy", "repaired", "erased", "broken"))
    say(f"Events       {report.total:,}: {kinds}" + (f", of which {report.lost:,} lost" if report.lost else ""))
    say(f"State        {report.state}, with a health score of {report.health_score:.6g}")
    say(f"Fingerprint  {report.fingerprint}")
    say()
    _print_verdict(report)


def _print_phases(report: HealthReport, *, only_failed: bool) -> None:
    for phase in report.phases:
        is_unasked = phase.verdict == "skipped" and str(phase.note).startswith("No ")
        if only_failed and ((phase.verdict == "passed" and not (phase.name == "witness" and phase.note)) or is_unasked):
            continue
        summary = {"passed": PHASES[phase.name], "skipped": phase.note, "failed": count(phase.fault_count, "fault")}
        say(f"{phase.verdict:<8} {phase.name:<11} {summary[phase.verdict]}")
        details = [fault.message for fault in phase.faults[:_FAULTS_SHOWN]]
        details += [f"and {phase.fault_count - _FAULTS_SHOWN:,} more"] if phase.fault_count > _FAULTS_SHOWN else []
        for detail in details + ([phase.note] if phase.note and phase.verdict != "skipped" else []):
            say(f"         - {detail}")


def _print_verdict(report: HealthReport) -> None:
    for warning in report.warnings:
        say(f"Warning: {warning}")
    sound = count(report.total - report.broken, "event")
    if report.faults:
        say(f"FAILED. Found sound: {sound} of {report.total:,}.")
        say(advice(report))
        return
    say(f"{'OK' if report.ok else 'DEGRADED'}: {sound} verified. Head: {report.head.hash.hex()}")
    first, *others = what_it_proves(report)
    say(f"Trust level: {report.trust_level}. {first}")
    for sentence in others:
        say(sentence)


def _print_history(path: str, as_json: bool) -> None:
    with open_store(path, readonly=True) as store:
        generations = health_history(store)
    if as_json:
        for generation in generations:
            print_json(generation)
        return
    if not generations:
        say("No generation yet. --record appends one.")
        return
    say(f"{'Generation':>10}  {'Time':<20}  {'State':<8}  {'Fitness':>8}  {'Events':>9}  {'Broken':>7}  {'Repairs':>7}")
    for each in generations:
        counts = f"{each.health_score:>8.6g}  {each.total:>9,}  {each.broken:>7,}  {each.repairs:>7,}"
        say(f"{each.number:>10}  {show_time(each.time)}  {each.state:<8}  {counts}")
    say(f"Fitness  {sparkline([each.health_score for each in generations])}")
    say(f"Repairs  {sparkline([each.repairs for each in generations])}")

"""Commands on a store as a whole: tag, info and verify."""

from typing import Any

import click

from eventstore import EventStore, HealthReport, Point, check_health
from eventstore.tools.cli import options
from eventstore.tools.cli.output import print_json, say, show_time
from eventstore.tools.wording import count
from eventstore.usage import Usage

_ROWS_SHOWN = 20
_PHASES = {
    "structure": "the data file's pages are sound",
    "chain": "every event matches its hash and follows from the one before",
    "indexes": "the indexes hide nothing and add nothing",
    "head": "the log reaches the head that was noted outside it",
}
_TRUST_LEVELS = {
    "chain": (
        "This catches bit rot, edits, reordering, gaps and a tail lost by accident.",
        "It does not catch someone with write access who appends, truncates, or rewrites with fresh hashes.",
    )
}


@click.command()
@options.store
@click.argument("name", required=False)
@click.option("--at", metavar="POINT", help="The point to name. By default, now.")
@options.who_and_why
@options.as_json
def tag(path: str, name: str | None, as_json: bool, **details: Any) -> None:
    """Name a point for good, or list the tags.

    \b
      eventstore tag agent.mem before-upgrade
    """
    if name is None:
        if any(value is not None for value in details.values()):
            raise click.UsageError("Give the new tag a NAME.")
        with EventStore(path, readonly=True) as store:
            for known, point in store.tags().items():
                print_json(_tag_json(known, point)) if as_json else say(
                    f"{point.seq:>6}  {show_time(point.time)}  {known}"
                )
        return
    with EventStore(path, create=False) as store:
        point = store.tag(name, **details)
    print_json(_tag_json(name, point)) if as_json else say(f"Tagged seq {point.seq} as {name}.")


@click.command()
@options.store
@options.as_json
def info(path: str, as_json: bool) -> None:
    """Describe a store and what takes its room.

    \b
      eventstore info agent.mem
    """
    with EventStore(path, readonly=True) as store, options.progress_bar("Reading") as progress:
        found = store.info(progress=progress)
    if as_json:
        print_json(found)
        return
    say(f"Store    {found.path}")
    say(f"Log      {found.log_id} (format {found.format}, {found.role})")
    if found.first_time and found.last_time:
        say(f"Events   {found.head.seq:,}, from {show_time(found.first_time)} to {show_time(found.last_time)}")
        say(f"Head     {found.head.hash.hex()}")
    else:
        say("Events   0")
    say(f"On disk  {found.disk_bytes:,} bytes")
    _print_usage("Namespace", found.by_namespace)
    _print_usage("Type", found.by_type)


@click.command()
@options.store
@options.as_json
def verify(path: str, as_json: bool) -> None:
    """Check the hash chain, the indexes and the files.

    Exits with 1 if anything is wrong. Others may go on writing meanwhile.

    \b
      eventstore verify agent.mem
    """
    with options.progress_bar("Verifying") as progress:
        report = check_health(path, progress=progress)
    print_json(report) if as_json else _print_report(report)
    if not report.ok:
        raise click.exceptions.Exit(1)


def _tag_json(name: str, point: Point) -> dict[str, object]:
    return {"name": name, "seq": point.seq, "time": point.time}


def _print_usage(heading: str, usages: dict[str, Usage]) -> None:
    if not usages:
        return
    largest = sorted(usages.items(), key=lambda item: -item[1].bytes)
    say()
    say(f"{'Events':>10}  {'Bytes':>14}  {heading}")
    for name, usage in largest[:_ROWS_SHOWN]:
        say(f"{usage.events:>10,}  {usage.bytes:>14,}  {name}")
    if len(largest) > _ROWS_SHOWN:
        say(f"{'':>26}  and {len(largest) - _ROWS_SHOWN:,} smaller ones, which --json lists")


def _print_report(report: HealthReport) -> None:
    for phase in report.phases:
        summary = {"passed": _PHASES[phase.name], "skipped": phase.note, "failed": count(phase.fault_count, "fault")}
        say(f"{phase.verdict:<8} {phase.name:<10} {summary[phase.verdict]}")
        for fault in phase.faults[:_ROWS_SHOWN]:
            say(f"         - {fault.message}")
        if phase.fault_count > _ROWS_SHOWN:
            say(f"         - and {phase.fault_count - _ROWS_SHOWN:,} more")
    say()
    if not report.ok:
        say(f"FAILED: the store is damaged. Found sound: {count(report.events, 'event')}.")
        say("Keep its files as they are, and restore the store from a copy.")
        return
    say(f"OK: {count(report.events, 'event')} verified. Head: {report.head.hash.hex()}")
    catches, misses = _TRUST_LEVELS[report.trust_level]
    say(f"Trust level: {report.trust_level}. {catches}")
    say(misses)

"""Commands on an agent through time: snapshot, continuity, handover, handover-due and resume."""

from collections.abc import Sequence
from typing import Any

import click

from eventstore import Continuity
from eventstore.projections.continuity.comparisons import Comparison
from eventstore.projections.continuity.continuity import DEFAULT_DRIFT_SNAPSHOTS
from eventstore.projections.continuity.snapshots import FIGURES, LEVELS
from eventstore.projections.memory.texts import as_text
from eventstore.tools.cli import options
from eventstore.tools.cli.entries import show_entry
from eventstore.tools.cli.opening import reading, write
from eventstore.tools.cli.output import brief, print_json, say, say_section, show_time
from eventstore.tools.cli.recall import budget_flags, print_context
from eventstore.tools.cli.sparklines import sparkline
from eventstore.tools.cli.upkeep import show_maintenance
from eventstore.tools.cli.values import value_of
from eventstore.tools.wording import count

_STEPS_SHOWN = 10
_FATES = ("kept", "changed", "added", "dropped")
_FIGURES = {
    "phi_cc": "The agent's cohesion.",
    "trace_g": "The trace of its metric tensor.",
    "prior_drift": "The distance of its beliefs from its prior.",
    "valence": "Its valence in hundredths, from {} to {}.",
    "arousal": "Its arousal in hundredths, from {} to {}.",
    "energy": "Its energy in hundredths, from {} to {}.",
    "soul_version": "The version of its identity, from {} to {}.",
}
_DUE = {"gap": "the work has paused for too long", "messages": "there have been too many messages"}


def _figures(command: options.Function) -> options.Function:
    for name in reversed(FIGURES):
        flag, text = f"--{name.replace('_', '-')}", _FIGURES[name]
        if name in LEVELS:
            command = click.option(flag, metavar="N", type=int, help=text.format(*LEVELS[name]))(command)
        else:
            command = click.option(flag, metavar="NUMBER", type=float, help=text)(command)
    return command


@options.store_command()
@_figures
@options.writing
def snapshot(path: str, as_json: bool, **flags: Any) -> None:
    """Record this point, the memory's digest, and any figures.

    \b
      eventstore snapshot agent.mem -n users/alice --prior-drift 0.12 --valence 40
    """
    taken = write(path, flags, lambda memory: Continuity(memory).snapshot(**flags))
    print_json(taken) if as_json else say(f"Took a snapshot at seq {taken.seq}. Digest: {(taken.digest or b'').hex()}")


@options.store_command()
@click.argument("start", metavar="[POINT]", required=False)
@click.argument("end", metavar="[POINT]", required=False)
@click.option("--last", metavar="N", type=click.IntRange(1), help="Only the last snapshots.")
@options.viewing
def continuity(
    path: str, start: str | None, end: str | None, last: int | None, namespace: str, at: str | None, as_json: bool
) -> None:
    """Show how memory changed from snapshot to snapshot.

    It draws the figures and the changes to long-term memory. Where several snapshots share a bar, that shows their
    mean. Given two points, it compares those instead. With one, the second is now.

    \b
      eventstore continuity agent.mem -n users/alice --last 50
      eventstore continuity agent.mem before-move -n users/alice
    """
    if start is not None and last is not None:
        raise click.UsageError("--last does not go with a POINT.")
    with reading(path, namespace, at) as view:
        through_time = Continuity(view.at(None))
        if start is None:
            _print_report(through_time, last, as_json)
        else:
            comparison = through_time.compare(start, end)
            print_json(comparison) if as_json else _print_comparison(comparison)


@options.store_command()
@click.argument("notes")
@options.from_json
@_figures
@options.writing
def handover(path: str, notes: str, from_json: bool, as_json: bool, **flags: Any) -> None:
    """End a working period: notes, maintenance and a snapshot.

    \b
      eventstore handover agent.mem "The hotel is next." -n users/alice
    """
    data = value_of(notes, from_json)
    done = write(path, flags, lambda memory: Continuity(memory).handover(data, **flags))
    print_json(done) if as_json else say(f"Handed over at seq {done.seq}. {show_maintenance(done.maintenance)}")


@options.store_command("handover-due")
@options.viewing
def handover_due(path: str, namespace: str, at: str | None, as_json: bool) -> None:
    """Say whether it is time for a handover.

    Exits with 0 either way. With --json it prints {"due": ...}.

    \b
      eventstore handover-due agent.mem -n users/alice
    """
    with reading(path, namespace, at) as view:
        due = Continuity(view).handover_due()
    print_json({"due": due}) if as_json else say(f"A handover is due: {_DUE[due]}." if due else "No handover is due.")


@options.store_command()
@budget_flags
@options.viewing
def resume(
    path: str, budget_tokens: int, conversation: str | None, namespace: str, at: str | None, as_json: bool
) -> None:
    """Show what a successor needs: notes, task and context.

    \b
      eventstore resume agent.mem -n users/alice
    """
    with reading(path, namespace, at) as view:
        found = Continuity(view).resume(budget_tokens, conversation=conversation)
    if as_json:
        print_json(found)
        return
    if taken := found.snapshot:
        actor = f" by {taken.actor}" if taken.actor else ""
        say(f"Handed over at {show_time(taken.time)}{actor}, with {count(found.writes_since, 'write')} since.")
    else:
        say(f"No handover yet, after {count(found.writes_since, 'write')}.")
    say_section("Notes", [] if found.notes is None else as_text(found.notes).splitlines())
    say_section("Task", [show_entry(entry, brief) for entry in found.task])
    say_section("Expired before it was completed", [show_entry(entry, brief) for entry in found.expired_task])
    say_section("Guesses to check", [show_entry(entry, brief) for entry in found.guesses])
    say("Context")
    print_context(found.context)


def _print_comparison(comparison: Comparison) -> None:
    say(f"Long-term memory from seq {comparison.start.seq} to seq {comparison.end.seq}")
    say(f"{'':<10}{''.join(f'{fate:>9}' for fate in _FATES)}")
    for name, counts in (*comparison.strata.items(), ("total", comparison.total)):
        say(f"{name:<10}{''.join(f'{getattr(counts, fate):>9,}' for fate in _FATES)}")
    say("Identity changed." if comparison.identity_changed else "Identity did not change.")


def _print_report(through_time: Continuity, last: int | None, as_json: bool) -> None:
    snapshots, steps, trajectories = (
        through_time.snapshots(last),
        through_time.steps(last),
        through_time.trajectories(last),
    )
    among = last or DEFAULT_DRIFT_SNAPSHOTS
    drift = through_time.largest_drift(among)
    if as_json:
        print_json({"snapshots": snapshots, "steps": steps, "trajectories": trajectories, "largest_drift": drift})
        return
    if not snapshots:
        say("No snapshots yet. Take one, or give two points to compare.")
        return
    say(f"{count(len(snapshots), 'snapshot')}, from {show_time(snapshots[0].time)} to {show_time(snapshots[-1].time)}")
    series = {name: [value for _, value in trajectory] for name, trajectory in trajectories.items()}
    if steps:
        series |= {fate: [getattr(step.total, fate) for step in steps] for fate in _FATES}
    _print_series(series)
    if drift is not None:
        say(f"Largest prior_drift among the last {min(among, len(snapshots)):,}: {drift:.4g}")
    _print_steps(steps)


def _print_series(series: dict[str, list[float]]) -> None:
    if series:
        say(f"{'':<12} {'least':>9} {'most':>9} {'last':>9}")
    for name, values in series.items():
        say(f"{name:<12} {min(values):>9.5g} {max(values):>9.5g} {values[-1]:>9.5g}  {sparkline(values)}")


def _print_steps(steps: Sequence[Comparison]) -> None:
    if not steps:
        return
    changes = [step.end.seq for step in steps if step.identity_changed]
    say(
        f"Identity changed in {len(changes):,} of {count(len(steps), 'step')}"
        + (f", last by seq {changes[-1]}." if changes else ".")
    )
    say(
        f"{'From':>6} {'To':>6}  Long-term memory"
        + (f", in the last {_STEPS_SHOWN} steps" if len(steps) > _STEPS_SHOWN else "")
    )
    for step in steps[-_STEPS_SHOWN:]:
        told = {
            stratum: ", ".join(f"{number:,} {fate}" for fate in _FATES if (number := getattr(counts, fate)))
            for stratum, counts in step.strata.items()
        }
        summary = "; ".join(f"{stratum}: {fates}" for stratum, fates in told.items() if fates)
        say(f"{step.start.seq:>6} {step.end.seq:>6}  {summary or 'empty'}")

"""Commands for snapshots and handovers: snapshot, continuity, handover, handover-due and resume."""

from collections.abc import Sequence
from typing import Any

import click

from eventstore import Continuity
from eventstore.projections.continuity.comparisons import Comparison
from eventstore.projections.continuity.continuity import DEFAULT_DRIFT_SNAPSHOTS
from eventstore.projections.continuity.snapshots import FIGURES, INTEGER_FIGURES
from eventstore.projections.entries.text import as_text
from eventstore.tools.cli import options
from eventstore.tools.cli.commands.context import budget_flags, print_context
from eventstore.tools.cli.commands.maintenance import show_maintenance
from eventstore.tools.cli.open_store import open_view, write
from eventstore.tools.cli.output import print_json, print_line, print_section, show_time, truncate
from eventstore.tools.cli.render import show_entry
from eventstore.tools.cli.sparkline import sparkline
from eventstore.tools.cli.values import parse_value
from eventstore.tools.present.wording import count

_MAX_STEPS_SHOWN = 10
_OUTCOMES = ("kept", "changed", "added", "dropped")
_FIGURE_HELP = {
    "phi_cc": "The agent's cohesion.",
    "trace_g": "The trace of the agent's metric tensor.",
    "prior_drift": "The distance of the agent's beliefs from its prior.",
    "valence": "The agent's valence in hundredths, from {} to {}.",
    "arousal": "The agent's arousal in hundredths, from {} to {}.",
    "energy": "The agent's energy in hundredths, from {} to {}.",
    "soul_version": "The version of the agent's identity, from {} to {}.",
}
_DUE_REASONS = {"gap": "the work has paused for too long", "messages": "there have been too many messages"}


def _figure_flags(command: options.Function) -> options.Function:
    for name in reversed(FIGURES):
        flag, text = f"--{name.replace('_', '-')}", _FIGURE_HELP[name]
        if name in INTEGER_FIGURES:
            command = click.option(flag, metavar="N", type=int, help=text.format(*INTEGER_FIGURES[name]))(command)
        else:
            command = click.option(flag, metavar="NUMBER", type=float, help=text)(command)
    return command


@options.store_command()
@_figure_flags
@options.write_flags
def snapshot(path: str, as_json: bool, **flags: Any) -> None:
    """Record a digest of the memory, with optional figures.

    \b
      eventstore snapshot agent.mem -n users/alice --prior-drift 0.12 --valence 40
    """
    taken = write(path, flags, lambda memory: Continuity(memory).snapshot(**flags))
    if as_json:
        print_json(taken)
    else:
        print_line(f"Took a snapshot at seq {taken.seq}. Digest: {(taken.digest or b'').hex()}")


@options.store_command()
@click.argument("start", metavar="[POINT]", required=False)
@click.argument("end", metavar="[POINT]", required=False)
@click.option("--last", metavar="N", type=click.IntRange(1), help="Use only the last N snapshots.")
@options.read_flags
def continuity(
    path: str, start: str | None, end: str | None, last: int | None, namespace: str, at: str | None, as_json: bool
) -> None:
    """Show how memory changed from snapshot to snapshot.

    It charts the figures and the changes to long-term memory. A bar that covers several snapshots shows their mean.
    Given two points, it compares those instead. Given one, it compares that point with now.

    \b
      eventstore continuity agent.mem -n users/alice --last 50
      eventstore continuity agent.mem before-move -n users/alice
    """
    if start is not None and last is not None:
        raise click.UsageError("--last cannot be used with a POINT.")
    with open_view(path, namespace, at) as view:
        tracker = Continuity(view.at(None))
        if start is None:
            _print_report(tracker, last, as_json)
        else:
            comparison = tracker.compare(start, end)
            if as_json:
                print_json(comparison)
            else:
                _print_comparison(comparison)


@options.store_command()
@click.argument("notes")
@options.from_json
@_figure_flags
@options.write_flags
def handover(path: str, notes: str, from_json: bool, as_json: bool, **flags: Any) -> None:
    """Save notes for a successor, maintain, and take a snapshot.

    \b
      eventstore handover agent.mem "The hotel is next." -n users/alice
    """
    data = parse_value(notes, from_json)
    done = write(path, flags, lambda memory: Continuity(memory).handover(data, **flags))
    if as_json:
        print_json(done)
    else:
        print_line(f"Handed over at seq {done.seq}. {show_maintenance(done.maintenance)}")


@options.store_command("handover-due")
@options.read_flags
def handover_due(path: str, namespace: str, at: str | None, as_json: bool) -> None:
    """Show whether a handover is due.

    Exits with 0 either way. With --json it prints {"due": ...}.

    \b
      eventstore handover-due agent.mem -n users/alice
    """
    with open_view(path, namespace, at) as view:
        due = Continuity(view).handover_due()
    if as_json:
        print_json({"due": due})
    else:
        print_line(f"A handover is due: {_DUE_REASONS[due]}." if due else "No handover is due.")


@options.store_command()
@budget_flags
@options.read_flags
def resume(
    path: str, budget_tokens: int, conversation: str | None, namespace: str, at: str | None, as_json: bool
) -> None:
    """Show the last handover's notes, the task and the context.

    \b
      eventstore resume agent.mem -n users/alice
    """
    with open_view(path, namespace, at) as view:
        found = Continuity(view).resume(budget_tokens, conversation=conversation)
    if as_json:
        print_json(found)
        return
    if taken := found.snapshot:
        actor = f" by {taken.actor}" if taken.actor else ""
        print_line(f"Handed over at {show_time(taken.time)}{actor}, with {count(found.writes_since, 'write')} since.")
    else:
        print_line(f"No handover yet, after {count(found.writes_since, 'write')}.")
    print_section("Notes", [] if found.notes is None else as_text(found.notes).splitlines())
    print_section("Task", [show_entry(entry, truncate) for entry in found.task])
    print_section("Expired before it was completed", [show_entry(entry, truncate) for entry in found.expired_task])
    print_section("Guesses to check", [show_entry(entry, truncate) for entry in found.guesses])
    print_line("Context")
    print_context(found.context)


def _print_comparison(comparison: Comparison) -> None:
    print_line(f"Long-term memory from seq {comparison.start.seq} to seq {comparison.end.seq}")
    print_line(f"{'':<10}{''.join(f'{outcome:>9}' for outcome in _OUTCOMES)}")
    for name, counts in (*comparison.strata.items(), ("total", comparison.total)):
        print_line(f"{name:<10}{''.join(f'{getattr(counts, outcome):>9,}' for outcome in _OUTCOMES)}")
    print_line("Identity changed." if comparison.identity_changed else "Identity did not change.")


def _print_report(tracker: Continuity, last: int | None, as_json: bool) -> None:
    snapshots, steps, trajectories = (
        tracker.snapshots(last),
        tracker.steps(last),
        tracker.trajectories(last),
    )
    drift_window = last or DEFAULT_DRIFT_SNAPSHOTS
    drift = tracker.largest_drift(drift_window)
    if as_json:
        print_json({"snapshots": snapshots, "steps": steps, "trajectories": trajectories, "largest_drift": drift})
        return
    if not snapshots:
        print_line("No snapshots yet. Take one, or give two points to compare.")
        return
    print_line(
        f"{count(len(snapshots), 'snapshot')}, from {show_time(snapshots[0].time)} to {show_time(snapshots[-1].time)}"
    )
    series = {name: [value for _, value in trajectory] for name, trajectory in trajectories.items()}
    if steps:
        series |= {outcome: [getattr(step.total, outcome) for step in steps] for outcome in _OUTCOMES}
    _print_series(series)
    if drift is not None:
        print_line(f"Largest prior_drift among the last {min(drift_window, len(snapshots)):,}: {drift:.4g}")
    _print_steps(steps)


def _print_series(series: dict[str, list[float]]) -> None:
    if series:
        print_line(f"{'':<12} {'least':>9} {'most':>9} {'last':>9}")
    for name, values in series.items():
        print_line(f"{name:<12} {min(values):>9.5g} {max(values):>9.5g} {values[-1]:>9.5g}  {sparkline(values)}")


def _print_steps(steps: Sequence[Comparison]) -> None:
    if not steps:
        return
    changes = [step.end.seq for step in steps if step.identity_changed]
    print_line(
        f"Identity changed in {len(changes):,} of {count(len(steps), 'step')}"
        + (f", last by seq {changes[-1]}." if changes else ".")
    )
    print_line(
        f"{'From':>6} {'To':>6}  Long-term memory"
        + (f", in the last {_MAX_STEPS_SHOWN} steps" if len(steps) > _MAX_STEPS_SHOWN else "")
    )
    for step in steps[-_MAX_STEPS_SHOWN:]:
        by_stratum = {
            stratum: ", ".join(f"{number:,} {outcome}" for outcome in _OUTCOMES if (number := getattr(counts, outcome)))
            for stratum, counts in step.strata.items()
        }
        summary = "; ".join(f"{stratum}: {outcomes}" for stratum, outcomes in by_stratum.items() if outcomes)
        print_line(f"{step.start.seq:>6} {step.end.seq:>6}  {summary or 'empty'}")

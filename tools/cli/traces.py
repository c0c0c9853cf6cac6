"""Commands on the steps of a query: trace and add-step."""

from typing import Any

import click

from eventstore import Memory, Traces
from eventstore.projections.traces import LOW_CONFIDENCE, STAGES, Step
from eventstore.tools.cli import options
from eventstore.tools.cli.fields import fields_of
from eventstore.tools.cli.opening import reading, write
from eventstore.tools.cli.output import brief, print_json, say, to_json
from eventstore.tools.cli.values import value_of
from eventstore.tools.wording import count


@options.store_command()
@click.argument("name", required=False)
@click.option(
    "--low-confidence",
    metavar="SHARE",
    type=float,
    default=LOW_CONFIDENCE,
    show_default=True,
    help="Flag the steps below it.",
)
@options.viewing
def trace(path: str, name: str | None, low_confidence: float, namespace: str, at: str | None, as_json: bool) -> None:
    """Show and check a trace's steps, or list the traces.

    Exits with 1 if a step is out of order or has a low confidence.

    \b
      eventstore trace agent.mem query-17
    """
    with reading(path, namespace, at) as view:
        traces = Traces(view.at(None))
        checks = [traces.check(each, low_confidence=low_confidence) for each in ([name] if name else traces.names())]
        steps = traces.steps(name) if name else []
    for step in steps:
        flags = [flag for flag in ("out_of_order", "low_confidence") if step in getattr(checks[0], flag)]
        confidence = "" if step.confidence is None else f"{step.confidence:.2f}"
        marks = "".join(f"  ({flag.replace('_', ' ')})" for flag in flags)
        line = f"{step.seq:>6}  {step.stage:<10}  {confidence:<4}  {brief(to_json(step.content))}{marks}"
        print_json(fields_of(step) | {"flags": flags}) if as_json else say(line)
    for check in checks if not (as_json and name) else ():
        found = f"{len(check.out_of_order):,} out of order, {len(check.low_confidence):,} with a low confidence"
        print_json(check) if as_json else say(f"{check.trace}: {count(check.steps, 'step')}, {found}.")
    if not checks and not as_json:
        say(f"No trace in namespace {namespace!r}.")
    raise click.exceptions.Exit(0 if all(check.ok for check in checks) else 1)


@options.store_command("add-step")
@click.argument("name")
@click.argument("stage")
@click.argument("value", metavar="CONTENT")
@options.from_json
@click.option("--confidence", metavar="SHARE", type=float, help="From 0 to 1.")
@click.option("--stages", metavar="A,B,...", default=",".join(STAGES), help="Your own stages, in their order.")
@options.writing
def add_step(
    path: str, name: str, stage: str, value: str, from_json: bool, stages: str, as_json: bool, **flags: Any
) -> None:
    """Record one step of a trace.

    By default the stages are goal_parse, decompose, schedule, execute, monitor, adapt, synthesize and deliver.
    Creates the store if there is none.

    \b
      eventstore add-step agent.mem query-17 execute "Searched" --confidence 0.9
    """
    content, order = value_of(value, from_json), [each.strip() for each in stages.split(",")]

    def record(memory: Memory) -> tuple[Step, bool]:
        traces = Traces(memory, order)
        step = traces.record(name, stage, content, **flags)
        return step, step in traces.check(name).out_of_order

    step, is_late = write(path, flags, record, create=True)
    print_json(step) if as_json else say(f"Added a step to {name} at seq {step.seq}.")
    if is_late:
        say("It is out of order, which the store's health reports until the trace is erased.", err=True)

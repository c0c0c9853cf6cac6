"""Commands for traces: trace and add-step."""

from typing import Any

import click

from eventstore import Memory, Traces
from eventstore.format.validate import DEFAULT_NAMESPACE
from eventstore.projections.audit.traces import LOW_CONFIDENCE, STAGES, Step, TraceCheck
from eventstore.tools.cli import options
from eventstore.tools.cli.open_store import open_store, open_view, write
from eventstore.tools.cli.output import print_json, print_line, to_json, truncate
from eventstore.tools.cli.values import parse_value
from eventstore.tools.present.json_fields import fields_of
from eventstore.tools.present.wording import count


@options.store_command()
@click.argument("name", required=False)
@click.option(
    "--low-confidence",
    metavar="SHARE",
    type=float,
    default=LOW_CONFIDENCE,
    show_default=True,
    help="Flag the steps whose confidence is below this.",
)
@click.option("--all", "everywhere", is_flag=True, help="Check the traces of every namespace.")
@options.read_flags
def trace(
    path: str, name: str | None, low_confidence: float, everywhere: bool, namespace: str, at: str | None, as_json: bool
) -> None:
    """Show and check a trace's steps, or check all traces.

    Exits with 1 if a step is out of order or has a low confidence.

    \b
      eventstore trace agent.mem query-17
      eventstore trace agent.mem --all
    """
    if everywhere and (name or namespace != DEFAULT_NAMESPACE):
        raise click.UsageError("--all checks every trace, so it cannot be used with a NAME or --namespace.")
    if everywhere:
        raise click.exceptions.Exit(0 if _check_all_namespaces(path, at, low_confidence, as_json) else 1)
    with open_view(path, namespace, at) as view:
        traces = Traces(view.at(None))
        checks = [traces.check(each, low_confidence=low_confidence) for each in ([name] if name else traces.names())]
        steps = traces.steps(name) if name else []
    for step in steps:
        _print_step(step, checks[0], as_json)
    for check in checks if not (as_json and name) else ():
        if as_json:
            print_json(check)
        else:
            print_line(_summary(check))
    if not checks and not as_json:
        print_line(f"No trace in namespace {namespace!r}.")
    raise click.exceptions.Exit(0 if all(check.ok for check in checks) else 1)


@options.store_command("add-step")
@click.argument("name")
@click.argument("stage")
@click.argument("value", metavar="CONTENT")
@options.from_json
@click.option("--confidence", metavar="SHARE", type=float, help="The step's confidence, from 0 to 1.")
@click.option(
    "--stages",
    metavar="A,B,...",
    default=",".join(STAGES),
    help="Use these stages, in this order, instead of the default ones.",
)
@options.write_flags
def add_step(
    path: str, name: str, stage: str, value: str, from_json: bool, stages: str, as_json: bool, **flags: Any
) -> None:
    """Record one step of a trace.

    By default the stages are goal_parse, decompose, schedule, execute, monitor, adapt, synthesize and deliver.
    Creates the store if there is none.

    \b
      eventstore add-step agent.mem query-17 execute "Searched" --confidence 0.9
    """
    content, order = parse_value(value, from_json), [each.strip() for each in stages.split(",")]

    def record(memory: Memory) -> tuple[Step, bool]:
        traces = Traces(memory, order)
        step = traces.record(name, stage, content, **flags)
        return step, step in traces.check(name).out_of_order

    step, is_late = write(path, flags, record, create=True)
    if as_json:
        print_json(step)
    else:
        print_line(f"Added a step to {name} at seq {step.seq}.")
    if is_late:
        print_line("It goes back to an earlier stage, so `eventstore trace` reports it as out of order.", err=True)


def _check_all_namespaces(path: str, at: str | None, low_confidence: float, as_json: bool) -> bool:
    results = []
    with open_store(path, readonly=True) as store:
        point = store.point(at)
        for namespace in store.namespaces(at=point):
            traces = Traces(Memory(store, namespace).at(point))
            for name in traces.names():
                check = traces.check(name, low_confidence=low_confidence)
                results.append(check.ok)
                if as_json:
                    print_json({"namespace": namespace} | fields_of(check))
                else:
                    print_line(f"{namespace}  {_summary(check)}")
    if not results and not as_json:
        print_line("No trace in any namespace.")
    return all(results)


def _print_step(step: Step, check: TraceCheck, as_json: bool) -> None:
    flags = [flag for flag in ("out_of_order", "low_confidence") if step in getattr(check, flag)]
    confidence = "" if step.confidence is None else f"{step.confidence:.2f}"
    labels = "".join(f"  ({flag.replace('_', ' ')})" for flag in flags)
    line = f"{step.seq:>6}  {step.stage:<10}  {confidence:<4}  {truncate(to_json(step.content))}{labels}"
    if as_json:
        print_json(fields_of(step) | {"flags": flags})
    else:
        print_line(line)


def _summary(check: TraceCheck) -> str:
    found = f"{len(check.out_of_order):,} out of order, {len(check.low_confidence):,} with a low confidence"
    return f"{check.trace}: {count(check.steps, 'step')}, {found}."

"""Writes a report in a child process, so that `eventstore report` produces one however damaged the store is."""

import msgspec

from eventstore import HealthReport, IntegrityError
from eventstore.tools.textio.atomic_write import check_target
from eventstore.tools.viewer.report.write import write_health_report, write_report
from eventstore.tools.viewer.store_spec import StoreSpec, describe_crash
from eventstore.util.isolation import Crashed, exit_with_parent, run_isolated, send_progress, send_result
from eventstore.util.reporting import Progress


class ReportOptions(msgspec.Struct, frozen=True):
    """The options of `eventstore report`. `signing_key` is the key's text."""

    output: str
    namespace: str | None
    since: str | None
    after: str | None
    until: str | None
    seq: int | None
    run: str | None
    actor: str | None
    depth: int | None
    rewind_threads: bool
    parts: bool
    signing_key: str | None


class _JobResult(msgspec.Struct):
    """The store's `health` if the report was written, and otherwise the `problem` that prevented it."""

    health: HealthReport | None = None
    problem: str | None = None


def write_report_isolated(
    spec: StoreSpec, options: ReportOptions, progress: Progress
) -> tuple[HealthReport, str | None]:
    """Write a report. Return the store's health and, if the report could include nothing else, the reason."""
    check_target(options.output, spec.path, spec.witness, "A report")
    health, problem = None, None
    try:
        for result in run_isolated(_write_job, spec, options, result_type=_JobResult, progress=progress):
            health, problem = result.health, result.problem
    except Crashed as crash:
        problem = describe_crash(crash)
    if health is None:
        health = spec.check(progress)
        write_health_report(options.output, spec.path, health, str(problem))
    return health, problem


def _write_job(spec: StoreSpec, options: ReportOptions) -> None:
    exit_with_parent()
    try:
        with spec.open() as store:
            health = write_report(
                store,
                options.output,
                namespace=options.namespace,
                since=options.since,
                after=0 if options.after is None else options.after,
                until=options.until,
                seq=options.seq,
                run=options.run,
                actor=options.actor,
                depth=options.depth,
                rewind_threads=options.rewind_threads,
                parts=options.parts,
                signing_key=options.signing_key,
                checkpoint=spec.checkpoint,
                public_key=spec.public_key,
                progress=send_progress,
            )
    except IntegrityError as error:
        send_result(_JobResult(problem=error.problem))
    else:
        send_result(_JobResult(health=health))

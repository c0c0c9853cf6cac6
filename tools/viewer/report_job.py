"""Writing a report for the command, which must end with one however damaged the store is."""

import msgspec

from eventstore import HealthReport, IntegrityError
from eventstore.tools.file_output import check_target
from eventstore.tools.ranges import start_of
from eventstore.tools.viewer.apart import Crashed, Update, damage_shown_by, run_apart, tell, tell_progress
from eventstore.tools.viewer.opening import Opening, Progress
from eventstore.tools.viewer.report import write_health_alone, write_report


class Order(msgspec.Struct, frozen=True):
    output: str
    namespace: str | None
    since: str | None
    after: str | None
    until: str | None
    signing_key: str | None


def report_on(opening: Opening, order: Order, progress: Progress) -> tuple[HealthReport, str | None]:
    """Return the store's health and, if the report has nothing else, why."""
    check_target(order.output, opening.path, opening.witness, "A report")
    health, problem = None, None
    try:
        for update in run_apart(_write, opening=opening, order=order):
            health, problem = update.health or health, update.warning or problem
            if update.progress:
                progress(*update.progress)
    except Crashed as crash:
        problem = damage_shown_by(crash)
    if health is None:
        health = opening.check(progress)
        write_health_alone(order.output, opening.path, health, str(problem))
    return health, problem


def _write(opening: Opening, order: Order) -> None:
    try:
        with opening.open() as store:
            health = write_report(
                store,
                order.output,
                namespace=order.namespace,
                after=start_of(store, order.since, order.after),
                until=order.until,
                signing_key=order.signing_key,
                checkpoint=opening.checkpoint,
                public_key=opening.public_key,
                progress=tell_progress,
            )
    except IntegrityError as error:
        tell(Update(warning=str(error)))
    else:
        tell(Update(health=health))

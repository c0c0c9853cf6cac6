"""Health reports that are recorded in the log, to show a store's health over time."""

from datetime import datetime

import msgspec

from eventstore.errors import InvalidInputError
from eventstore.format.events import NewEvent
from eventstore.log.drafts import draft_event
from eventstore.projections.health.check import HealthReport
from eventstore.store import EventStore, log_of

HEALTH_TYPE, HEALTH_NAMESPACE = "eventstore.health", ".health"

_RECORDED = ("state", "trust_level", "health_score", "total", "repaired", "erased", "broken", "repairs", "fingerprint")


class Generation(msgspec.Struct, frozen=True):
    """A recorded health report.

    `number` counts from 1, and `failed` names the phases that failed. The other fields are the report's, so `repairs`
    counts all repairs up to then.
    """

    number: int
    seq: int
    time: datetime
    state: str
    trust_level: str
    health_score: float
    total: int
    repaired: int
    erased: int
    broken: int
    repairs: int
    fingerprint: str
    failed: list[str]


def record_health(
    store: EventStore,
    report: HealthReport,
    *,
    actor: str | None = None,
    run: str | None = None,
    reason: str | None = None,
) -> Generation:
    """Append a report's counts and verdicts to the log. Its messages are left out: they may name data that is erased
    later.
    """
    if not isinstance(report, HealthReport):
        raise InvalidInputError(f"record_health takes what check_health returns, not {type(report).__name__}.")
    data = {name: getattr(report, name) for name in _RECORDED}
    data["failed"] = [phase.name for phase in report.phases if phase.verdict == "failed"]
    new = NewEvent(type=HEALTH_TYPE, namespace=HEALTH_NAMESPACE, data=data, actor=actor, run=run, reason=reason)
    [event] = log_of(store).append([draft_event(new)])
    return next(generation for generation in health_history(store) if generation.seq == event.seq)


def health_history(store: EventStore) -> list[Generation]:
    """Return the recorded reports, oldest first."""
    log_of(store)  # This rejects anything but a store.
    events = enumerate(store.read(namespace=HEALTH_NAMESPACE), 1)
    return [
        msgspec.convert({"number": n, "seq": event.seq, "time": event.time} | event.data, Generation)
        for n, event in events
    ]

"""The health page: the result of the last check, and where in the log the problems are."""

from contextlib import suppress
from typing import Any

from eventstore import EventStoreError
from eventstore.tools.viewer.health.strip import AuditEvent, build_strip
from eventstore.tools.viewer.web.paging import paginate
from eventstore.tools.viewer.web.request import PageRequest


def health_page(request: PageRequest) -> dict[str, Any]:
    head, audit_events = 0, list[AuditEvent]()
    with suppress(EventStoreError):  # The health report describes the damage.
        head = request.head
        audit_events = request.store_cache.audit_events(head)
    request.state.pulse()  # If those events have a new repair, this drops the verdict from before it.
    request.state.checker.start_once()
    report = request.state.checker.last.report
    return {
        "report": report,
        "head": head,
        "strip": build_strip(report, audit_events, head),
        "audit_events": paginate(audit_events[::-1], request.params.page, 20),
    }

"""What the last check found, and where along the log."""

from contextlib import suppress
from typing import Any

from eventstore import EventStoreError
from eventstore.tools.viewer.paging import page_of
from eventstore.tools.viewer.strip import Account, strip_of
from eventstore.tools.viewer.visit import Visit


def findings(visit: Visit) -> dict[str, Any]:
    head, accounts = 0, list[Account]()
    with suppress(EventStoreError):  # The check says what is wrong.
        head = visit.head
        accounts = visit.outline.accounts(head)
    visit.site.checks.start_first()
    report = visit.site.checks.last.report
    return {
        "report": report,
        "head": head,
        "strip": strip_of(report, accounts, head),
        "accounts": page_of(accounts[::-1], visit.place.page, 20),
    }

"""The memory pages: a namespace's two windows at a point, by stratum, and the list of all its entries."""

from itertools import islice
from typing import Any

import msgspec

from eventstore import Entry, Event
from eventstore.tools.viewer.event_reader import WRITE_TYPES, read_with_gaps, without_gaps
from eventstore.tools.viewer.paging import NumberedPage, paginate, scan_page
from eventstore.tools.viewer.request import PageRequest

_TITLES = {
    "identity": "Identity",
    "preference": "Preferences",
    "working_task": "Working task",
    "navigation": "Navigation",
    None: "Messages",
    "learning": "Learnings",
}
_MAX_WAIT_SECONDS = 2
_ROWS_PER_GROUP = 8
_MAX_EVENTS_PER_PAGE = 5000


class StratumGroup(msgspec.Struct):
    name: str
    title: str
    page: NumberedPage[Entry]


class WindowPanel(msgspec.Struct):
    """The short-term or the long-term window, as it is displayed."""

    name: str
    size: int
    capacity: int
    groups: list[StratumGroup]


def windows_page(request: PageRequest) -> dict[str, Any]:
    view = request.view
    settings = view.settings()
    short, long = request.state.jobs.run(
        "windows", request.namespace, _MAX_WAIT_SECONDS, lambda _: (view.short_term(), view.long_term())
    )
    panels = (
        _window(request, "short-term", short, settings.short_term_capacity),
        _window(request, "long-term", long, settings.long_term_capacity),
    )
    latest = without_gaps(
        islice(read_with_gaps(request.store, 0, request.seq, request.namespace, reverse=True), _MAX_EVENTS_PER_PAGE)
    )
    return {
        "windows": panels,
        "last": next((event for event in latest if event.namespace == request.namespace), None),
        "below": paginate(request.tree.children(request.namespace), 1),
    }


def entries_page(request: PageRequest) -> dict[str, Any]:
    """List the live entries by scanning their writes, so that a page costs the same however many keys there are."""

    def collect(found: list[Entry], event: Event) -> None:
        if event.type in WRITE_TYPES and event.namespace == request.namespace:
            entry = request.view.get(str(event.key))
            found += [entry] if entry and entry.seq == event.seq else []

    events = request.store.read(0, request.until, request.namespace, reverse=True)
    return {"cursor_page": scan_page(events, collect, _MAX_EVENTS_PER_PAGE)}


def _window(request: PageRequest, name: str, entries: list[Entry], capacity: int) -> WindowPanel:
    groups = []
    for stratum, title in _TITLES.items():
        group = f"{name}/{stratum or 'messages'}"
        if found := [entry for entry in reversed(entries) if entry.stratum == stratum]:
            is_open = request.params.group == group
            page = paginate(found, request.params.page) if is_open else paginate(found, 1, _ROWS_PER_GROUP)
            groups.append(StratumGroup(group, title, page))
    return WindowPanel(name, len(entries), capacity, groups)

"""A namespace's memory at a point: its two windows by stratum, and all its entries."""

from itertools import islice
from typing import Any

import msgspec

from eventstore import Entry, Event
from eventstore.tools.viewer.paging import Page, page_of, walk
from eventstore.tools.viewer.reading import WRITES, readable, sound
from eventstore.tools.viewer.visit import Visit

_TITLES = {
    "identity": "Identity",
    "preference": "Preferences",
    "working_task": "Working task",
    "navigation": "Navigation",
    None: "Messages",
    "learning": "Learnings",
}
_PATIENCE_SECONDS = 2
_ROWS_A_GROUP = 8
_MOST_EVENTS_A_PAGE = 5000


class Group(msgspec.Struct):
    name: str
    title: str
    page: Page[Entry]


class Window(msgspec.Struct):
    name: str
    held: int
    capacity: int
    groups: list[Group]


def windows(visit: Visit) -> dict[str, Any]:
    view = visit.view
    settings = view.settings()
    short, long = visit.site.chores.attempt(
        "windows", visit.namespace, _PATIENCE_SECONDS, lambda _: (view.short_term(), view.long_term())
    )
    both = (
        _window(visit, "short-term", short, settings.short_term_capacity),
        _window(visit, "long-term", long, settings.long_term_capacity),
    )
    latest = sound(islice(readable(visit.store, 0, visit.seq, visit.namespace, reverse=True), _MOST_EVENTS_A_PAGE))
    return {
        "windows": both,
        "last": next((event for event in latest if event.namespace == visit.namespace), None),
        "below": page_of(visit.tree.children(visit.namespace), 1),
    }


def entries(visit: Visit) -> dict[str, Any]:
    """Going by the writes, a page costs the same however many keys there are."""

    def gather(found: list[Entry], event: Event) -> None:
        if event.type in WRITES and event.namespace == visit.namespace:
            entry = visit.view.get(str(event.key))
            found += [entry] if entry and entry.seq == event.seq else []

    events = visit.store.read(0, visit.until, visit.namespace, reverse=True)
    return {"stretch": walk(events, gather, _MOST_EVENTS_A_PAGE)}


def _window(visit: Visit, name: str, held: list[Entry], capacity: int) -> Window:
    groups = []
    for stratum, title in _TITLES.items():
        group = f"{name}/{stratum or 'messages'}"
        if found := [entry for entry in reversed(held) if entry.stratum == stratum]:
            is_open = visit.place.group == group
            page = page_of(found, visit.place.page) if is_open else page_of(found, 1, _ROWS_A_GROUP)
            groups.append(Group(group, title, page))
    return Window(name, len(held), capacity, groups)

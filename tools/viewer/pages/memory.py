"""The memory pages: a namespace's two windows at a point with what lies under it, and the list of all entries."""

import sys
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import Any

import msgspec

from eventstore import Entry, Event, IntegrityError
from eventstore.tools.present.messages import is_session
from eventstore.tools.viewer.entries.changes import is_chat
from eventstore.tools.viewer.entries.live import THREAD_TYPES, LastMessages, LiveEntries, last_messages
from eventstore.tools.viewer.entries.row_format import RowFormat
from eventstore.tools.viewer.event_reader import read_with_gaps, without_gaps
from eventstore.tools.viewer.web.background import JobPending
from eventstore.tools.viewer.web.paging import CursorPage, NumberedPage, paginate, scan_page
from eventstore.tools.viewer.web.request import PageRequest
from eventstore.tools.viewer.web.scope import Scope
from eventstore.util.reporting import Progress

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
_ROWS_PER_CHILD = 3
_CHILDREN_PER_PAGE = 12
_MIN_ROWS_OF_A_FULL_PAGE = 20
_MESSAGES_OF_A_THREAD = 50  # on the thread's own list of entries
_MAX_CHILDREN_CHECKED = 1000
_MAX_EVENTS_PER_CHILD = 200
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


class ChildPanel(msgspec.Struct):
    """A namespace under the chosen one, with its `last` event and the latest entries in and under it."""

    namespace: str
    last: Event | None
    latest: list[Entry | LastMessages]
    is_damaged: bool = False


def windows_page(request: PageRequest) -> dict[str, Any]:
    scope = Scope(request)

    def read(progress: Progress) -> dict[str, Any]:
        own = _own_memory(request) if request.namespace in request.tree else {"windows": [], "conversation": None}
        return own | {"children": _children(request, progress) if scope.below else None}

    values = request.state.jobs.run("windows", request.namespace, _MAX_WAIT_SECONDS, read)
    last = next((event for event in _latest_events(request, request.namespace) if event.namespace in scope), None)
    return values | {"last": last, "scope": scope, "format": RowFormat()}


def entries_page(request: PageRequest) -> dict[str, Any]:
    params, scope, row_format = request.params, Scope(request), RowFormat(request.params.where)
    messages = _ROWS_PER_CHILD if scope.below else _MESSAGES_OF_A_THREAD
    live = LiveEntries(request.store, request.point, messages, params.valid_at, row_format.filter.accepts)
    until = request.until

    def scan(progress: Progress) -> CursorPage[Entry | LastMessages]:
        def collect(found: list[Entry | LastMessages], event: Event) -> None:
            progress(until - event.seq, until)
            found += live.rows_at(event) if event.namespace in scope else []

        events = request.store.read(0, until, request.namespace, reverse=True)
        return scan_page(events, collect, sys.maxsize if params.whole else _MAX_EVENTS_PER_PAGE)

    values = {"scope": scope, "format": row_format, "pending": None}
    if row_format.filter.problem:
        return values
    try:
        found = _scan_in_background(request, scan)
    except JobPending as pending:
        return values | {"pending": pending}
    is_cut_short = found.before and len(found.items) < _MIN_ROWS_OF_A_FULL_PAGE
    return values | {"cursor_page": found, "is_cut_short": is_cut_short}


def _scan_in_background(
    request: PageRequest, scan: Callable[[Progress], CursorPage[Entry | LastMessages]]
) -> CursorPage[Entry | LastMessages]:
    """Run a page's scan as a job. One without a bound is cached, so that it runs once."""
    params, cache, jobs = request.params, request.store_cache, request.state.jobs
    if not (params.whole and params.at):
        return jobs.run("entries", params, _MAX_WAIT_SECONDS, scan)
    name = "entries", request.point, params

    def scan_once(progress: Progress) -> CursorPage[Entry | LastMessages]:
        return cache.cached(name, lambda: scan(progress))

    return cache.cached(name, lambda: jobs.run("entries", name, _MAX_WAIT_SECONDS, scan_once))


def _own_memory(request: PageRequest) -> dict[str, Any]:
    """Return the windows, and the end of the conversation if the namespace is a thread, a session or only a chat."""
    view = request.view
    settings, short, long = view.settings(), view.short_term(), view.long_term()
    windows = [
        _window(request, "short-term", short, settings.short_term_capacity),
        _window(request, "long-term", long, settings.long_term_capacity),
    ]
    if any(entry.message is not None for entry in short) and not is_session(request.namespace):
        return {"windows": windows, "conversation": None}
    conversation = last_messages(view, _ROWS_PER_GROUP)
    has_facts = any(entry.message is None for entry in (*short, *long))
    is_shown = conversation.messages or (not has_facts and _had_messages(request))
    return {"windows": windows if has_facts else [], "conversation": conversation if is_shown else None}


def _had_messages(request: PageRequest) -> bool:
    events = (event for event in _latest_events(request, request.namespace) if event.namespace == request.namespace)
    return any(event.type in THREAD_TYPES or is_chat(event.key or "") for event in islice(events, _ROWS_PER_GROUP))


def _window(request: PageRequest, name: str, entries: list[Entry], capacity: int) -> WindowPanel:
    groups = []
    for stratum, title in _TITLES.items():
        group = f"{name}/{stratum or 'messages'}"
        if found := [entry for entry in reversed(entries) if entry.stratum == stratum]:
            is_open = request.params.group == group
            page = paginate(found, request.params.page) if is_open else paginate(found, 1, _ROWS_PER_GROUP)
            groups.append(StratumGroup(group, title, page))
    return WindowPanel(name, len(entries), capacity, groups)


def _children(request: PageRequest, progress: Progress) -> NumberedPage[ChildPanel]:
    """Return a page of the namespaces one level down. A level with only one name and no events is skipped.

    Those without events at the point are left out: before paging, or if there are too many for that, from the page.
    """
    tree, params = request.tree, request.params
    names: Sequence[str] = tree.children(request.namespace)
    while len(names) == 1 and names[0] not in tree:
        names = tree.children(names[0])
    if request.seq < request.head and len(names) <= _MAX_CHILDREN_CHECKED:
        names = [name for name in names if _has_events(request, name)]
    page, panels = paginate(names, 1 if params.group else params.page, _CHILDREN_PER_PAGE), []
    for done, name in enumerate(page.items):
        progress(done, len(page.items))
        panels += [_child(request, name)] if _has_events(request, name) else []
    return NumberedPage(panels, page.number, page.pages, page.total)


def _child(request: PageRequest, namespace: str) -> ChildPanel:
    """Read a child's latest entries: its facts if it has recent ones, as they say more than the end of a chat."""
    panel = ChildPanel(namespace, next(_latest_events(request, namespace), None), [])
    live, chat = LiveEntries(request.store, request.point, 2), list[Event]()
    try:
        for event in islice(request.store.read(0, request.seq, namespace, reverse=True), _MAX_EVENTS_PER_CHILD):
            if event.type in THREAD_TYPES or is_chat(event.key or ""):
                chat.append(event)
            elif len(panel.latest) < _ROWS_PER_CHILD:
                panel.latest += live.rows_at(event)
            else:
                break
        panel.latest += islice(
            (row for event in chat for row in live.rows_at(event)), _ROWS_PER_CHILD - len(panel.latest)
        )
    except IntegrityError:
        panel.is_damaged = True
    return panel


def _has_events(request: PageRequest, namespace: str) -> bool:
    return next(read_with_gaps(request.store, 0, request.seq, namespace, reverse=True), None) is not None


def _latest_events(request: PageRequest, namespace: str) -> Iterator[Event]:
    events = read_with_gaps(request.store, 0, request.seq, namespace, reverse=True)
    return without_gaps(islice(events, _MAX_EVENTS_PER_PAGE))

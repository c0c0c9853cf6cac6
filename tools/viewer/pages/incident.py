"""The incident page: what an event, a run or an actor reached, and what a revert would do."""

import time
from typing import Any

from msgspec.structs import replace

from eventstore import InvalidInputError
from eventstore.tools.viewer.incident import DEFAULT_DEPTH, Incident, IncidentChoice, build_incident
from eventstore.tools.viewer.pages.event import requested_event
from eventstore.tools.viewer.web.background import JobPending
from eventstore.tools.viewer.web.paging import paginate
from eventstore.tools.viewer.web.request import PageRequest
from eventstore.util.reporting import Progress
from eventstore.util.urls import is_url

_MAX_WAIT_SECONDS = 1.0
_LISTS = (
    *("namespaces", "conversations", "chosen", "derivation", "exposure"),
    *("changes", "conflicts", "threads", "later-items", "not-undone", "left"),
)


def incident_page(request: PageRequest) -> dict[str, Any]:
    """Return an incident. `group` names one of its lists to page through."""
    params = request.params
    if params.group is not None and params.group not in _LISTS:
        raise InvalidInputError(f"The group must be one of {', '.join(_LISTS)}, not {params.group!r:.40}.")
    depth = DEFAULT_DEPTH if params.depth is None else params.depth
    choice = IncidentChoice(
        seq=params.seq, run=params.run, actor=params.actor, depth=depth, rewind=params.rewind, as_actor=params.as_actor
    )
    values: dict[str, Any] = {"choice": choice, "incident": None, "pending": None}
    if not (params.seq or params.run or params.actor) or (params.seq and requested_event(request).seq > request.seq):
        return values
    try:
        incident = _incident(request, choice)
        if not incident.matches and (meant := _without_spaces(choice)) != choice:
            values["choice"] = choice = meant
            incident = _incident(request, choice)
    except JobPending as pending:
        return values | {"pending": pending}
    spec = request.state.spec
    return values | {
        "incident": incident,
        "command": choice.command(spec.path, spec.witness),
        "is_url": is_url(spec.path),
        "is_sealed": spec.secret is not None,
        "page_of": lambda items: paginate(items, params.page),
    }


def _without_spaces(choice: IncidentChoice) -> IncidentChoice:
    """Return a choice without the space around its names, as pasting leaves it. A blank name stays."""
    run, actor = (name and (name.strip() or name) for name in (choice.run, choice.actor))
    return replace(choice, run=run, actor=actor)


def _incident(request: PageRequest, choice: IncidentChoice) -> Incident:
    """Return the incident from a background job.

    One that took long is kept, or a busy store would be scanned without end. The page then says how old it is, and
    links to another scan with a new `after`.
    """
    store, at = request.store, request.point if request.seq < request.head else None
    key = "incident", choice, at and at.seq, request.params.after
    kept: list[Incident] = request.store_cache.cached(key, list)
    if kept:
        return kept[0]

    def build(progress: Progress) -> Incident:
        if kept:
            return kept[0]
        started = time.monotonic()
        incident = build_incident(store, choice, at, progress)
        if time.monotonic() - started >= _MAX_WAIT_SECONDS / 2:
            kept.append(incident)
        return incident

    return request.state.jobs.run("incident", key, _MAX_WAIT_SECONDS, build)

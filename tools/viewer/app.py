"""The viewer's routes. Each page is a function from a visit to its template's values."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, RedirectResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp

from eventstore import EventStoreError, IntegrityError, InvalidInputError, NotFoundError
from eventstore.tools.viewer.chores import Unfinished
from eventstore.tools.viewer.guards import Guard
from eventstore.tools.viewer.pages import continuity, diff, entry, events, health, memory, namespaces, search
from eventstore.tools.viewer.rendering import load_templates, render
from eventstore.tools.viewer.site import Site
from eventstore.tools.viewer.timeline import moved, timeline_of
from eventstore.tools.viewer.visit import Place, Visit, place_of

_PAGES: dict[str, Callable[[Visit], dict[str, Any]]] = {
    "memory": memory.windows,
    "entries": memory.entries,
    "entry": entry.versions,
    "diff": diff.changes,
    "search": search.hits,
    "events": events.listing,
    "event": events.details,
    "continuity": continuity.plots,
    "health": health.findings,
    "namespaces": namespaces.listing,
}


def make_app(site: Site, token: str, ticket: str | None) -> ASGIApp:
    def page(request: Request) -> Response:
        visit = Visit(site, request.path_params.get("page", "memory"), Place(token=token))
        pulse = site.pulse()  # Taken first, so that the page is at least as new as it says.
        try:
            visit.place = place_of(request.query_params)
            answer = _answer(visit)
            if isinstance(answer, Response):
                return answer
            (template, values), status = answer, 200
        except Unfinished as unfinished:
            template, values, status = "unfinished", {"unfinished": unfinished}, 200
        except IntegrityError as error:
            site.checks.doubt(str(error))
            template, values, status = "damaged", {"error": error}, 200
        except EventStoreError as error:
            template, values = "refused", {"error": error}
            status = 404 if isinstance(error, NotFoundError) else 400 if isinstance(error, InvalidInputError) else 500
        if values.get("unfinished"):
            pulse = "unfinished"  # No pulse begins like this, so the page is asked for again.
        return HTMLResponse(render(template, visit=visit, pulse=pulse, **_frame(visit), **values), status)

    def check(_: Request) -> Response:
        site.checks.start()
        return Response(status_code=204)

    def pulse(_: Request) -> Response:
        site.checks.start_first()
        return PlainTextResponse(site.pulse())

    load_templates()
    with suppress(EventStoreError):  # The first page's frame is read before the address is given out.
        first = Visit(site, "memory", Place())
        first.place = Place(namespace=first.outline.first_namespace(first.head))
        _frame(first)
    routes = [
        Mount("/static", StaticFiles(packages=[(str(__package__), "static")])),
        Route("/pulse", pulse),
        Route("/check", check, methods=["POST"]),
        Route("/", page),
        Route("/{page:path}", page),
    ]
    return Guard(Starlette(routes=routes), token, ticket)


def _answer(visit: Visit) -> Response | tuple[str, dict[str, Any]]:
    place = visit.place
    if visit.page == "data":
        return PlainTextResponse(events.data(visit))
    if visit.page not in _PAGES:
        raise NotFoundError("There is no such page.")
    if visit.site.outline is None:
        return ("health", health.findings(visit)) if visit.page == "health" else RedirectResponse(visit.to("health"))
    if place.position is not None or place.step is not None:
        return RedirectResponse(visit.here(at=moved(visit), seq=place.seq if visit.page == "event" else None))
    with suppress(IntegrityError):
        if place.namespace is None and (namespace := visit.outline.first_namespace(visit.head)):
            return RedirectResponse(visit.here(namespace=namespace, before=place.before, page=place.page))
    if visit.page != "health" and not visit.head:
        return "empty", {}
    return visit.page, _PAGES[visit.page](visit)


def _frame(visit: Visit) -> dict[str, Any]:
    """What stands around a page shows as much as can be read, also when the page itself could not be made."""
    frame: dict[str, Any] = dict.fromkeys(("branches", "seq", "time", "timeline", "tags"))
    with suppress(EventStoreError):
        frame["branches"] = visit.tree.around(visit.place.namespace)
    with suppress(EventStoreError):
        frame["seq"] = visit.head
        frame["seq"] = visit.seq
        frame["time"] = visit.point.time
    with suppress(EventStoreError):
        if visit.head:
            frame["tags"] = list(visit.tags)
            frame["timeline"] = timeline_of(visit, frame["seq"], frame["time"])
    return frame | {"check": visit.site.checks.last}

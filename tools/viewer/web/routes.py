"""The viewer's routes. Each page is a function from a PageRequest to the values for its template."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import msgspec
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, RedirectResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp

from eventstore import EventStoreError, IntegrityError, InvalidInputError, Memory, NotFoundError
from eventstore.tools.viewer.pages import (
    continuity,
    conversations,
    diff,
    entry,
    event,
    events,
    health,
    incident,
    memory,
    namespaces,
    search,
    shown,
)
from eventstore.tools.viewer.render import load_templates, render, stylesheet
from eventstore.tools.viewer.web.background import JobPending
from eventstore.tools.viewer.web.params import InvalidParameterError, PageParams, page_url, parse_params
from eventstore.tools.viewer.web.request import PageRequest
from eventstore.tools.viewer.web.security import SecurityMiddleware
from eventstore.tools.viewer.web.state import ViewerState
from eventstore.tools.viewer.web.timeline import build_timeline, resolve_move
from eventstore.tools.viewer.web.typed_points import normalise_points

_PAGES: dict[str, Callable[[PageRequest], dict[str, Any]]] = {
    "memory": memory.windows_page,
    "entries": memory.entries_page,
    "entry": entry.entry_page,
    "diff": diff.diff_page,
    "search": search.search_page,
    "events": events.events_page,
    "event": event.event_page,
    "data": event.data_page,
    "conversations": conversations.conversations_page,
    "conversation": conversations.conversation_page,
    "shown": shown.shown_page,
    "incident": incident.incident_page,
    "continuity": continuity.continuity_page,
    "health": health.health_page,
    "namespaces": namespaces.namespaces_page,
}
_PAGES_OF_ANY_NAMESPACE = ("events", "event", "data", "shown", "incident", "health", "namespaces")  # also of ".log"


def make_app(state: ViewerState, token: str, ticket: str | None) -> ASGIApp:
    """Return the viewer's ASGI application. See SecurityMiddleware for `token` and `ticket`."""

    def page(http_request: Request) -> Response:
        request = PageRequest(state, http_request.path_params.get("page", "memory"), PageParams(token=token))
        pulse = state.pulse()  # Read first, so that the page is at least as new as its pulse.
        try:
            request.params, refusals = parse_params(http_request.query_params)
            if refusals:
                raise refusals[0]
            result = _dispatch(request)
            if isinstance(result, Response):
                return result
            (template, values), status = result, 200
        except JobPending as pending:
            template, values, status = "pending", {"pending": pending}, 200
        except IntegrityError as error:
            state.checker.recheck_after_damage(str(error))
            template, values, status = "damaged", {"error": error}, 200
        except EventStoreError as error:
            template, values = "error", {"error": error}
            status = 404 if isinstance(error, NotFoundError) else 400 if isinstance(error, InvalidInputError) else 500
        if values.get("pending"):
            pulse = "unfinished"  # This never matches a real pulse, so the browser asks for the page again.
        return HTMLResponse(render(template, request=request, pulse=pulse, **_layout_values(request), **values), status)

    def check(_: Request) -> Response:
        state.checker.start()
        return Response(status_code=204)

    def pulse(_: Request) -> Response:
        state.checker.start_once()
        return PlainTextResponse(state.pulse())

    load_templates()
    with suppress(EventStoreError):  # Fill the caches for the first page before the address is printed.
        first = PageRequest(state, "memory", PageParams())
        first.params = PageParams(namespace=first.store_cache.first_view(first.head)[1])
        _layout_values(first)
    routes = [
        Mount("/static", StaticFiles(packages=[("eventstore.tools.viewer", "static")])),
        Route("/style.css", lambda _: Response(stylesheet(), media_type="text/css")),
        Route("/pulse", pulse),
        Route("/check", check, methods=["POST"]),
        Route("/", page),
        Route("/{page:path}", page),
    ]
    return SecurityMiddleware(Starlette(routes=routes), token, ticket)


def _dispatch(request: PageRequest) -> Response | tuple[str, dict[str, Any]]:
    """Return a finished response, such as a redirect, or the name and values of the template to render."""
    if request.page not in _PAGES:
        raise NotFoundError("There is no such page.")
    if request.state.store_cache is None:
        if request.page != "health":
            return RedirectResponse(request.url_for("health"))
        return "health", health.health_page(request)
    normalise_points(request)
    params = request.params
    if params.position is not None or params.step is not None:
        seq = None if request.page == "entry" else params.seq  # An entry's graph follows the point.
        return RedirectResponse(request.url_with(at=resolve_move(request), seq=seq))
    if params.namespace is None:
        with suppress(IntegrityError):
            view, namespace = request.store_cache.first_view(request.head)
            if namespace:
                page = view if request.page == "memory" else request.page
                return RedirectResponse(page_url(page, msgspec.structs.replace(params, namespace=namespace)))
    if request.page not in _PAGES_OF_ANY_NAMESPACE:
        _check_namespace(request)
    if request.page != "health" and not request.head:
        return "empty", {}
    return request.page, _PAGES[request.page](request)


def _check_namespace(request: PageRequest) -> None:
    """Refuse a namespace that cannot hold a memory, even on a page that would only find nothing in it."""
    try:
        Memory(request.store, request.namespace)
    except InvalidInputError as error:
        request.params = msgspec.structs.replace(request.params, namespace=None)
        raise InvalidParameterError("n", str(error)) from None


def _layout_values(request: PageRequest) -> dict[str, Any]:
    """Return the values for the layout around a page. Any that cannot be read is None, so error pages work too."""
    values: dict[str, Any] = dict.fromkeys(("tree", "seq", "time", "timeline", "tags"))
    with suppress(EventStoreError):
        values["tree"] = request.tree.around(request.params.namespace)
    with suppress(EventStoreError):
        values["seq"] = request.head
        values["seq"] = request.seq
        values["time"] = request.point.time
    with suppress(EventStoreError):
        if request.head:
            values["tags"] = list(request.tags)
            values["timeline"] = build_timeline(request, values["seq"], values["time"])
    return values | {"check": request.state.checker.last}

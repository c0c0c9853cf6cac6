"""Runs a route for a request: checks the right, reads the arguments, calls the route, and sends the result."""

import asyncio
from collections.abc import AsyncIterator, Iterator, Mapping
from functools import partial
from typing import Any

from starlette.requests import Request
from starlette.responses import Response, StreamingResponse
from starlette.types import Receive, Scope, Send

from eventstore.tools.access.scoped_store import ScopedStore
from eventstore.tools.server.arguments import parse_body, parse_query, require_limits
from eventstore.tools.server.errors import JSON, HttpError
from eventstore.tools.server.feed import Feed, Feeds
from eventstore.tools.server.gate import BEARER, STORE
from eventstore.tools.server.limits import require_within
from eventstore.tools.server.results import to_json
from eventstore.tools.server.route import Call, Download, Route
from eventstore.tools.server.service import Service

_BODY_TIMEOUT_SECONDS = 60
_DOWNLOAD_CHUNK_BYTES = 256 * 1024


class Endpoint:
    """The ASGI application of one path, with a route for each of its methods."""

    def __init__(self, service: Service, feeds: Feeds, routes: Mapping[str, Route]) -> None:
        self._service, self._feeds, self._routes = service, feeds, routes

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        service, route = self._service, self._routes.get(scope["method"])
        if route is None:
            raise method_not_allowed(*self._routes)
        store: ScopedStore = scope[STORE]
        if route.right:
            store.require(route.right)
        with (service.streams if route.is_stream else service.requests).hold(store.token.id):
            response = await self._respond(route, store, Request(scope, receive))
            await response(scope, receive, send)

    async def _respond(self, route: Route, store: ScopedStore, request: Request) -> Response:
        service, scope, headers = self._service, request.scope, dict(request.scope["headers"])
        key, last_id = _header(headers, b"idempotency-key"), _header(headers, b"last-event-id")
        if key is not None and route.method != "GET" and not route.takes_idempotency_key:
            raise HttpError(400, "This route takes no Idempotency-Key: a repeat would be carried out again.")
        call = Call(store, service.limits, key, last_id, service.signing_key, service.monitor.metrics)
        if route.has_body:
            if scope["query_string"]:
                raise HttpError(400, "This route takes its arguments in the JSON body, and none in the query.")
            body = await read_body(request, service)
            result = await service.run(
                route.pool, store.token.id, lambda: _run(route, call, parse_body(body, route.arguments))
            )
        else:
            if route.method != "GET" and await read_body(request, service):
                raise HttpError(400, "This route takes its arguments in the query, and no body.")
            arguments = parse_query(scope["query_string"], route.arguments)
            if service.is_local and route.is_quick and route.is_quick(arguments):
                result = _run(route, call, arguments)
            else:
                result = await service.run(route.pool, store.token.id, partial(_run, route, call, arguments))
        if isinstance(result, Feed):
            return self._feeds.response(result, scope[BEARER])
        if isinstance(result, Download):
            return await self._download(result, route, store, scope[BEARER])
        return Response(result, media_type=JSON)

    async def _download(self, download: Download, route: Route, store: ScopedStore, bearer: str) -> Response:
        """Return a streamed response. Its first chunk is made now, so that an early error still gets its status."""
        service, parts = self._service, iter(download.chunks)

        def next_chunk() -> bytes:
            service.authenticate(bearer)
            return _join_some(parts)

        async def chunks(chunk: bytes) -> AsyncIterator[bytes]:
            while chunk:
                yield chunk
                chunk = await service.run(route.pool, store.token.id, next_chunk)

        first = await service.run(route.pool, store.token.id, next_chunk)
        return StreamingResponse(chunks(first), media_type=download.media_type)


def method_not_allowed(*methods: str) -> HttpError:
    return HttpError(405, f"This path takes {', '.join(methods)}.", {"Allow": ", ".join(methods)})


async def read_body(request: Request, service: Service) -> bytes:
    """Return a request's body. One that is too large is refused by its declared length, or as soon as it shows.

    The token is then checked again, so that no request can be held back until after a revocation.
    """
    body, max_bytes = bytearray(), service.limits.max_body_bytes
    require_within(int(request.headers.get("content-length", 0)), max_bytes, "The body", "bytes", 413)
    try:
        async with asyncio.timeout(_BODY_TIMEOUT_SECONDS):
            async for chunk in request.stream():
                body += chunk
                require_within(len(body), max_bytes, "The body", "bytes or more", 413)
    except TimeoutError:
        raise HttpError(408, f"The body did not arrive within {_BODY_TIMEOUT_SECONDS} seconds.") from None
    await service.aauthenticate(request.scope[BEARER])
    return bytes(body)


def _header(headers: Mapping[bytes, bytes], name: bytes) -> str | None:
    return headers[name].decode("latin-1") if name in headers else None


def _run(route: Route, call: Call, arguments: Any) -> Any:
    require_limits(arguments, call.limits)
    result = route.handler(call, arguments)
    return result if route.result is None or isinstance(result, bytes) else to_json(result, route.result, call.store)


def _join_some(parts: Iterator[bytes]) -> bytes:
    chunk = bytearray()
    for part in parts:
        chunk += part
        if len(chunk) >= _DOWNLOAD_CHUNK_BYTES:
            break
    return bytes(chunk)

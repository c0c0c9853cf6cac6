"""Runs a route for a request: checks the right, reads the arguments, calls the route, and sends the result."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterator, Mapping
from functools import partial
from typing import Any

import msgspec
from starlette.requests import ClientDisconnect
from starlette.responses import Response, StreamingResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from eventstore import Entry
from eventstore.tools.access.scoped_store import ScopedStore
from eventstore.tools.server.arguments import parse_body, parse_query, require_limits
from eventstore.tools.server.errors import JSON, HttpError
from eventstore.tools.server.feed import Feed, Feeds
from eventstore.tools.server.gate import BEARER, STORE
from eventstore.tools.server.limits import BODY_TIMEOUT_SECONDS, require_within
from eventstore.tools.server.results import to_json
from eventstore.tools.server.route import Call, Download, Route
from eventstore.tools.server.service import Service
from eventstore.tools.server.write_queue import Queued, WriteQueue

_SLOW_BODY_SECONDS = 0.002
_MAX_QUICK_BYTES = 8192  # Larger arguments are parsed, and larger values converted, in a thread.
_pack = msgspec.msgpack.Encoder().encode
_JSON_TYPE = b"content-type", JSON.encode()
_DOWNLOAD_CHUNK_BYTES = 256 * 1024


class Endpoint:
    """The ASGI application of one path, with a route for each of its methods."""

    def __init__(self, service: Service, feeds: Feeds, writes: WriteQueue, routes: Mapping[str, Route]) -> None:
        self._service, self._feeds, self._writes, self._routes = service, feeds, writes, routes

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        service, route = self._service, self._routes.get(scope["method"])
        if route is None:
            raise method_not_allowed(*self._routes)
        store: ScopedStore = scope[STORE]
        if route.right:
            store.require(route.right)
        slots = service.streams if route.is_stream else service.requests
        slots.take(store.token.id)
        try:
            response = await self._respond(route, store, scope, receive)
            await response(scope, receive, send)
        finally:
            slots.release(store.token.id)

    async def _respond(self, route: Route, store: ScopedStore, scope: Scope, receive: Receive) -> ASGIApp:
        service, headers = self._service, dict(scope["headers"])
        key, last_id = _header(headers, b"idempotency-key"), _header(headers, b"last-event-id")
        if key is not None and route.method != "GET" and not route.takes_idempotency_key:
            raise HttpError(400, "This route takes no Idempotency-Key: a repeat would be carried out again.")
        call = Call(store, service.limits, key, last_id, service.signing_key, service.monitor.metrics)
        body = b"" if route.method == "GET" else await read_body(scope, receive, service)
        if scope["query_string"] if route.has_body else body:
            where = "in the JSON body, and none in the query" if route.has_body else "in the query, and no body"
            raise HttpError(400, f"This route takes its arguments {where}.")
        given, parse = (body, parse_body) if route.has_body else (scope["query_string"], parse_query)
        arguments = parse(given, route.arguments) if len(given) <= _MAX_QUICK_BYTES else None
        if arguments is not None and service.is_local and route.is_quick and route.is_quick(arguments):
            result = _handle(route, call, arguments)
            if _is_large(result):
                result = await service.run(route.pool, store.token.id, partial(_encoded, route, call, result))
            else:
                result = _encoded(route, call, result)
        else:
            result = await service.run(
                route.pool, store.token.id, lambda: _run(route, call, arguments or parse(given, route.arguments))
            )
        if isinstance(result, Queued):
            result = to_json(result.result(await self._writes.submit(result.commit)), route.result, store)
        if isinstance(result, Feed):
            return self._feeds.response(result, scope[BEARER])
        if isinstance(result, Download):
            return await self._download(result, route, store, scope[BEARER])
        return partial(_send_json, result)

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


async def read_body(scope: Scope, receive: Receive, service: Service) -> bytes:
    """Return a request's body. One that is too large is refused by its declared length, or as soon as it shows.

    If it was slow to arrive, the token is checked again, so that no request can be held back until after a revocation.
    """
    body, max_bytes, started = bytearray(), service.limits.max_body_bytes, time.monotonic()
    require_within(int(dict(scope["headers"]).get(b"content-length", 0)), max_bytes, "The body", "bytes", 413)
    try:
        async with asyncio.timeout(None) as timeout:
            service.body_deadlines.watch(timeout)
            try:
                while (message := await receive())["type"] == "http.request":
                    body += message.get("body", b"")
                    require_within(len(body), max_bytes, "The body", "bytes or more", 413)
                    if not message.get("more_body"):
                        break
                else:
                    raise ClientDisconnect
            finally:
                service.body_deadlines.forget(timeout)
    except TimeoutError:
        raise HttpError(408, f"The body did not arrive within {BODY_TIMEOUT_SECONDS} seconds.") from None
    if time.monotonic() - started > _SLOW_BODY_SECONDS:
        await service.aauthenticate(scope[BEARER])
    return bytes(body)


async def _send_json(body: bytes, scope: Scope, receive: Receive, send: Send) -> None:
    headers = [(b"content-length", b"%d" % len(body)), _JSON_TYPE]
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    await send({"type": "http.response.body", "body": body})


def _header(headers: Mapping[bytes, bytes], name: bytes) -> str | None:
    return headers[name].decode("latin-1") if name in headers else None


def _run(route: Route, call: Call, arguments: Any) -> Any:
    return _encoded(route, call, _handle(route, call, arguments))


def _handle(route: Route, call: Call, arguments: Any) -> Any:
    require_limits(arguments, call.limits)
    return route.handler(call, arguments)


def _is_large(result: object) -> bool:
    """Say whether a quick route has found so much that it would take long to convert to JSON."""
    return isinstance(result, Entry) and len(_pack((result.value, result.metadata))) > _MAX_QUICK_BYTES


def _encoded(route: Route, call: Call, result: Any) -> Any:
    return (
        result
        if route.result is None or isinstance(result, bytes | Queued)
        else to_json(result, route.result, call.store)
    )


def _join_some(parts: Iterator[bytes]) -> bytes:
    chunk = bytearray()
    for part in parts:
        chunk += part
        if len(chunk) >= _DOWNLOAD_CHUNK_BYTES:
            break
    return bytes(chunk)

"""Assembles the server's ASGI application."""

import asyncio
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from typing import Any, TextIO

import msgspec
from starlette.middleware.cors import CORSMiddleware
from starlette.responses import Response
from starlette.routing import Router
from starlette.types import ASGIApp, Receive, Scope, Send

from eventstore import Embedder, EventStore, EventStoreError, InvalidInputError
from eventstore.store import log_of
from eventstore.tools.server import mcp_endpoint, openapi
from eventstore.tools.server.api import ROUTES
from eventstore.tools.server.endpoint import Endpoint, method_not_allowed
from eventstore.tools.server.errors import JSON, HttpError, http_error_of
from eventstore.tools.server.feed import Feeds
from eventstore.tools.server.gate import Gate
from eventstore.tools.server.limits import Limits
from eventstore.tools.server.service import Service
from eventstore.tools.server.write_queue import WriteQueue

_OK = b'{"status":"ok"}'
_ORIGIN = re.compile(r"(([a-z][a-z0-9+.-]*)://[^\s/*?#@,]+)/?")
_DEFAULT_PORTS = {"http": ":80", "https": ":443"}


def create_app(
    store: EventStore,
    *,
    limits: Limits | None = None,
    allowed_hosts: Sequence[str] = (),
    allowed_origins: Sequence[str] = (),
    embedder: Embedder | None = None,
    signing_key: str | None = None,
    request_log: TextIO | None = None,
) -> ASGIApp:
    """Return the ASGI application that `eventstore serve` runs. Whoever runs it must provide TLS, and its lifespan.

    It answers to `localhost`, to IP addresses and to the names in `allowed_hosts`. Only web pages of the
    `allowed_origins` may call it. `signing_key` signs its checkpoints. `request_log` gets a JSON line a request.
    """
    if signing_key is not None:
        store.checkpoint(0, signing_key=signing_key)  # A bad key is refused now.
    hosts, origins = list(map(_check_host, allowed_hosts)), list(map(_check_origin, allowed_origins))
    service = Service(store, limits or Limits(), embedder, signing_key, request_log)
    feeds, writes, mcp = Feeds(service), WriteQueue(service), mcp_endpoint.McpEndpoint(service)
    endpoints: dict[str, ASGIApp] = {
        path: Endpoint(service, feeds, writes, {route.method: route for route in ROUTES if route.path == path})
        for path in dict.fromkeys(route.path for route in ROUTES)
    }
    open_endpoints = _open_endpoints(service)
    endpoints |= {mcp_endpoint.PATH: mcp, **open_endpoints}

    @asynccontextmanager
    async def lifespan(_: Any) -> AsyncIterator[None]:
        async with mcp.running():
            yield
        service.monitor.flush()
        await asyncio.to_thread(service.close)

    others = Router(redirect_slashes=False, default=_not_found, lifespan=lifespan)
    gate = Gate(endpoints, others, service, open_paths=open_endpoints, hosts=hosts, origins=origins)
    if not origins:
        return gate
    methods = sorted({route.method for route in ROUTES})
    return CORSMiddleware(gate, origins, methods, allow_headers=["*"], expose_headers=["Retry-After"])


class _OpenEndpoint:
    """A path that needs no token, and answers a GET with some JSON."""

    def __init__(self, answer: Callable[[], Awaitable[bytes]]) -> None:
        self._answer = answer

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["method"] not in ("GET", "HEAD"):
            raise method_not_allowed("GET", "HEAD")
        await Response(await self._answer(), media_type=JSON)(scope, receive, send)


def _open_endpoints(service: Service) -> dict[str, ASGIApp]:
    described = msgspec.json.encode(openapi.describe(ROUTES))

    async def description() -> bytes:
        return described

    async def liveness() -> bytes:
        return _OK

    async def readiness() -> bytes:
        try:
            await service.run("read", "", lambda: log_of(service.store).view(fresh=True).point())
        except EventStoreError as error:
            raise HttpError(503, str(http_error_of(error))) from None
        return _OK

    answers = {openapi.DESCRIPTION: description, openapi.LIVENESS: liveness, openapi.READINESS: readiness}
    return {path: _OpenEndpoint(answer) for path, answer in answers.items()}


async def _not_found(scope: Scope, receive: Receive, send: Send) -> None:
    raise HttpError(404, f"There is no such path. {openapi.DESCRIPTION} lists them.")


def _check_host(name: str) -> str:
    if not name or any(character in name for character in "/:*, "):
        raise InvalidInputError(f"An allowed host is one name with no port, such as memory.example.com, not {name!r}.")
    return name.lower()


def _check_origin(origin: str) -> str:
    """Return an origin as a browser sends it."""
    if not (match := _ORIGIN.fullmatch(origin.lower())):
        raise InvalidInputError(f"An allowed origin is like https://app.example.com, not {origin!r}.")
    return match[1].removesuffix(_DEFAULT_PORTS.get(match[2], ""))

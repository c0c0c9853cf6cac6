"""The ASGI middleware that every request passes first: it authenticates, checks Host, Origin and rate, and logs."""

import time
from collections.abc import Collection, Mapping
from functools import lru_cache
from ipaddress import ip_address
from urllib.parse import urlsplit

from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from eventstore.tools.server.errors import HttpError, http_error_of
from eventstore.tools.server.service import Service

STORE, BEARER = "eventstore_store", "eventstore_bearer"  # what the gate adds to a request's ASGI scope

_METHODS = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS")
_NO_STORE = b"cache-control", b"no-store"


class Gate:
    """Refuses a request without a valid token before anything else is looked at, unless its path is open.

    It passes the request to the endpoint of its path, or else, like the lifespan, to `others`. It also turns
    every exception below it into a response.
    """

    def __init__(
        self,
        endpoints: Mapping[str, ASGIApp],
        others: ASGIApp,
        service: Service,
        *,
        open_paths: Collection[str],
        hosts: Collection[str],
        origins: Collection[str],
    ) -> None:
        self._endpoints, self._others, self._service = endpoints, others, service
        self._open_paths = open_paths
        self._hosts, self._origins = frozenset({"localhost", *hosts}), origins

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._others(scope, receive, send)
        if scope["type"] != "http":
            return await send({"type": "websocket.close"})
        started, has_answered = time.perf_counter(), False
        path = scope["path"].removeprefix(scope.get("root_path", ""))

        async def send_observed(message: Message) -> None:
            nonlocal has_answered
            if message["type"] == "http.response.start":
                has_answered, message = True, {**message, "headers": [*message["headers"], _NO_STORE]}
                self._observe(scope, path, message["status"], time.perf_counter() - started)
            await send(message)

        try:
            if path not in self._open_paths:
                await self._admit(scope)
            await self._endpoints.get(path, self._others)(scope, receive, send_observed)
        except ClientDisconnect:
            pass
        except Exception as error:
            refusal = http_error_of(error)
            if not has_answered:  # Otherwise the response stays unfinished, which tells the client that it failed.
                await refusal.response()(scope, receive, send_observed)

    async def _admit(self, scope: Scope) -> None:
        service, headers = self._service, dict(scope["headers"])
        scheme, _, text = headers.get(b"authorization", b"").decode("latin-1").partition(" ")
        scope[BEARER] = text = text.strip() if scheme.lower() == "bearer" else ""
        scope[STORE] = await service.authenticate_arrival(text)
        if not _is_allowed_host(headers.get(b"host", b""), self._hosts):
            raise HttpError(421, "This server does not answer to that Host. Start it with `--allow-host NAME`.")
        if b"origin" in headers and headers[b"origin"].decode("latin-1") not in self._origins:
            raise HttpError(403, "This server takes no requests from that Origin. Start it with `--allow-origin URL`.")
        service.rate.admit(scope[STORE].token.id)

    def _observe(self, scope: Scope, path: str, status: int, seconds: float) -> None:
        method = scope["method"] if scope["method"] in _METHODS else "other"
        route = path if path in self._endpoints else "other"
        self._service.monitor.observe(method, route, status, seconds, scope[STORE].token.id if STORE in scope else None)


@lru_cache(maxsize=64)
def _is_allowed_host(header: bytes, names: frozenset[str]) -> bool:
    """Say whether a Host is one of these names, or an IP address: DNS rebinding needs a name."""
    try:
        host = urlsplit(f"//{header.decode('latin-1')}").hostname or ""
        return host in names or bool(ip_address(host))
    except ValueError:
        return False

"""Opens the server's socket, and runs its application until a signal ends it."""

import asyncio
import gc
import resource
import signal
import socket
import ssl
import sys
from collections.abc import Callable
from contextlib import suppress
from ipaddress import ip_address

import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.h11_impl import H11Protocol

from eventstore.errors import InvalidInputError, StorageError

DRAIN_SECONDS = 25  # Container managers often kill a process 30 seconds after they ask it to stop.

_CUT_SECONDS = 0.5
_MAX_HEADER_BYTES = 64 * 1024
_KEEP_ALIVE_SECONDS = 75  # Longer than a proxy's usual 60, so that it never reuses a connection as we close it.
_SWITCH_INTERVAL_SECONDS = 0.0005  # How long a busy thread may keep the others from running. The default is 5 ms.
# A collection stops every thread, and a full one walks all that an export holds. Python's defaults make both frequent.
_COLLECTION_THRESHOLDS = 10_000, 10, 100


def listen(host: str, port: int, *, is_encrypted: bool) -> socket.socket:
    """Return a bound socket. Unless its traffic `is_encrypted`, the host must be this machine's loopback."""
    try:
        family, _, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        if not is_encrypted and not ip_address(address[0]).is_loopback:
            raise InvalidInputError(
                f"On {host}, plain HTTP would send tokens and memories over the network unencrypted. Give --tls-cert "
                "and --tls-key, or --behind-proxy if a proxy in front provides TLS."
            )
        listener = socket.create_server(address, family=family, backlog=2048)
    except (OSError, UnicodeError) as error:
        raise StorageError(f"Cannot listen on {host}, port {port}: {getattr(error, 'strerror', error)}.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Connections inherit it.
    return listener


def check_tls_files(certificate: str, key: str | None) -> None:
    try:
        ssl.create_default_context(ssl.Purpose.CLIENT_AUTH).load_cert_chain(certificate, key, password="")
    except OSError as error:
        raise InvalidInputError(
            f"Cannot load the TLS certificate {certificate} with its key: {error.strerror}. Both must be PEM files, "
            "and the key must have no password."
        ) from None


def make_config(app: ASGIApp, certificate: str | None = None, key: str | None = None) -> uvicorn.Config:
    return uvicorn.Config(
        app,
        http="h11",  # Unlike httptools, it bounds the size of the headers.
        h11_max_incomplete_event_size=_MAX_HEADER_BYTES,
        ws="none",
        lifespan="on",
        log_config=None,
        access_log=False,  # It would log query strings.
        proxy_headers=False,
        server_header=False,
        ssl_certfile=certificate,
        ssl_keyfile=key,
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=DRAIN_SECONDS,
    )


class _Server(uvicorn.Server):
    """While it drains, it does not wait to send the rest of a stream that has ended unfinished, such as a feed."""

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        cutting = asyncio.create_task(self._cut_abandoned_streams())
        try:
            await super().shutdown(sockets)
        finally:
            cutting.cancel()

    async def _cut_abandoned_streams(self) -> None:
        while True:
            await asyncio.sleep(_CUT_SECONDS)
            for each in list(self.server_state.connections):
                if isinstance(each, H11Protocol) and each.transport.is_closing() and not _has_answered(each):
                    each.transport.abort()


def _has_answered(connection: H11Protocol) -> bool:
    return connection.cycle is None or connection.cycle.response_complete


def run(config: uvicorn.Config, listener: socket.socket, announce: Callable[[], None]) -> None:
    """Serve until SIGTERM or Ctrl-C. Then take no more requests, end the feeds, and finish those that have begun."""
    server = _Server(config)
    sys.setswitchinterval(_SWITCH_INTERVAL_SECONDS)
    with suppress(ValueError, OSError):  # Each connection takes a descriptor, and the usual soft limit is 1,024.
        resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    for number in (signal.SIGTERM, signal.SIGINT):  # After draining, uvicorn raises the signal again.
        signal.signal(number, lambda *_: setattr(server, "should_exit", True))
    gc.freeze()  # Otherwise each full collection stops the server to walk all that was imported.
    gc.set_threshold(*_COLLECTION_THRESHOLDS)
    announce()
    server.run([listener])

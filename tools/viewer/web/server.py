"""Runs the viewer's HTTP server in a child process.

The command's own process holds the listening socket, and restarts the server if a damaged data file crashes it.
"""

import asyncio
import logging
import mimetypes
import secrets
import socket
import threading
from collections.abc import Callable

import msgspec
import uvicorn
from starlette.concurrency import run_in_threadpool

from eventstore import StorageError
from eventstore.tools.viewer.store_spec import StoreSpec, describe_crash
from eventstore.tools.viewer.web.routes import make_app
from eventstore.tools.viewer.web.state import ViewerState
from eventstore.util.isolation import Crashed, exit_with_parent, run_isolated, send_result

_LOOPBACK = "127.0.0.1"
_MAX_STARTS = 5


class _ServerUpdate(msgspec.Struct):
    """A message from the server process: it is ready for requests, or it has logged an error."""

    is_ready: bool = False
    warning: str | None = None


def serve(spec: StoreSpec, port: int, on_ready: Callable[[str, str], None], warn: Callable[[str], None]) -> None:
    """Serve until interrupted. `on_ready` gets the URL, and a single-use URL that is safe to put on a command line."""
    token, ticket = secrets.token_urlsafe(24), secrets.token_urlsafe(24)
    with _listen(port) as listener:
        root, descriptor = f"http://{_LOOPBACK}:{listener.getsockname()[1]}/", listener.fileno()
        problem, was_ready = None, False
        for _ in range(_MAX_STARTS):
            arguments = spec, descriptor, token, None if was_ready else ticket, problem
            try:
                for update in run_isolated(_serve_job, *arguments, result_type=_ServerUpdate, descriptors=[descriptor]):
                    if update.is_ready and not was_ready:
                        was_ready = True
                        on_ready(f"{root}?token={token}", f"{root}?ticket={ticket}")
                    if update.warning:
                        warn(update.warning)
                return
            except Crashed as crash:
                problem = describe_crash(crash)
                warn(f"{problem} The viewer now shows only the store's health.")
    raise StorageError("The store's data file keeps crashing the viewer. Run `eventstore health` on it.")


def _listen(port: int) -> socket.socket:
    try:
        listener = socket.create_server((_LOOPBACK, port))
    except OSError as error:
        raise StorageError(
            f"Cannot listen on port {port}: {error.strerror}. Without --port, any free one is used."
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


class _ParentLogHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        send_result(_ServerUpdate(warning=self.format(record)))


def _serve_job(spec: StoreSpec, listener: int, token: str, ticket: str | None, problem: str | None) -> None:
    exit_with_parent()
    logging.basicConfig(level=logging.ERROR, format="%(message)s", handlers=[_ParentLogHandler()])
    state = ViewerState(spec, problem)
    app = make_app(state, token, ticket)
    config = uvicorn.Config(
        app, log_config=None, access_log=False, server_header=False, proxy_headers=False, ws="none", lifespan="off"
    )
    config.load()
    asyncio.run(run_in_threadpool(mimetypes.init))  # Load the thread pool and MIME types before the first request.
    threading.Thread(target=state.poll_forever, daemon=True).start()
    send_result(_ServerUpdate(is_ready=True))
    uvicorn.Server(config).run([socket.socket(fileno=listener)])

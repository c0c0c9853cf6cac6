"""Running the server. The command's process holds the socket, and restarts a server that damaged pages have killed."""

import asyncio
import logging
import mimetypes
import secrets
import socket
import threading
from collections.abc import Callable

import uvicorn
from starlette.concurrency import run_in_threadpool

from eventstore import StorageError
from eventstore.tools.viewer.apart import Crashed, Update, damage_shown_by, run_apart, tell
from eventstore.tools.viewer.app import make_app
from eventstore.tools.viewer.opening import Opening
from eventstore.tools.viewer.site import Site

_LOOPBACK = "127.0.0.1"
_MOST_STARTS = 5


def serve(opening: Opening, port: int, when_ready: Callable[[str, str], None], warn: Callable[[str], None]) -> None:
    """Serve until interrupted. `when_ready` gets the URL, and one that works once, for a command line."""
    token, ticket = secrets.token_urlsafe(24), secrets.token_urlsafe(24)
    with _listen(port) as listener:
        root, descriptor = f"http://{_LOOPBACK}:{listener.getsockname()[1]}/", listener.fileno()
        problem, was_ready = None, False
        for _ in range(_MOST_STARTS):
            terms = {"token": token, "ticket": None if was_ready else ticket, "problem": problem}
            try:
                for update in run_apart(_run, descriptors=[descriptor], opening=opening, listener=descriptor, **terms):
                    if update.is_ready and not was_ready:
                        was_ready = True
                        when_ready(f"{root}?token={token}", f"{root}?ticket={ticket}")
                    if update.warning:
                        warn(update.warning)
                return
            except Crashed as crash:
                problem = damage_shown_by(crash)
                warn(f"{problem} The viewer goes on with the store's health alone.")
    raise StorageError("The store's data file keeps ending the viewer. Run `eventstore health` on it.")


def _listen(port: int) -> socket.socket:
    try:
        listener = socket.create_server((_LOOPBACK, port))
    except OSError as error:
        raise StorageError(
            f"Cannot listen on port {port}: {error.strerror}. Without --port, any free one is used."
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


class _ToParent(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        tell(Update(warning=self.format(record)))


def _run(opening: Opening, listener: int, token: str, ticket: str | None, problem: str | None) -> None:
    logging.basicConfig(level=logging.ERROR, format="%(message)s", handlers=[_ToParent()])
    site = Site(opening, problem)
    app = make_app(site, token, ticket)
    config = uvicorn.Config(
        app, log_config=None, access_log=False, server_header=False, proxy_headers=False, ws="none", lifespan="off"
    )
    config.load()
    asyncio.run(run_in_threadpool(mimetypes.init))  # Else the first request would wait for both to load.
    threading.Thread(target=site.stay_current, daemon=True).start()
    tell(Update(is_ready=True))
    uvicorn.Server(config).run([socket.socket(fileno=listener)])

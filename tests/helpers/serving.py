"""A real server, in a thread or as the command, and a client for its API."""

import json
import logging
import threading
import time
from contextlib import contextmanager
from itertools import islice

import httpx
import uvicorn

from eventstore.tools.access import create_token
from eventstore.tools.access.tokens import RIGHTS
from eventstore.tools.server import create_app, listening
from support import COMMAND, PATIENCE_SECONDS, running, wait_until


class Api:
    """Sends arguments where a route takes them, and requires the status that it is given: by default, 200."""

    def __init__(self, http, token):
        self.http, self.token = http, token
        self.headers = {"Authorization": f"Bearer {token}"} if token else {}

    def send(self, method, path, arguments=None, headers=None, **options):
        where = {"json" if method in ("PUT", "POST") else "params": arguments} if arguments is not None else {}
        return self.http.request(method, path, headers=self.headers | (headers or {}), **where, **options)

    def call(self, method, name, status=200, headers=None, **arguments):
        response = self.send(method, f"/v1/{name}", arguments, headers)
        assert response.status_code == status, response.text
        return response.json() if status == 200 else response.json()["error"]

    def get(self, name, /, **arguments):
        return self.call("GET", name, **arguments)

    def post(self, name, /, **arguments):
        return self.call("POST", name, **arguments)

    def put(self, key, value, **arguments):
        return self.call("PUT", "entry", key=key, value=value, **arguments)

    def pages(self, name, /, between=lambda: None, **arguments):
        """Return the items of all pages."""
        page, items = self.get(name, **arguments), []
        while items.extend(page["items"]) or page["cursor"]:
            between()
            page = self.get(name, **arguments, cursor=page["cursor"])
        return items

    @contextmanager
    def feed(self, headers=None, **arguments):
        with self.http.stream("GET", "/v1/feed", params=arguments, headers=self.headers | (headers or {})) as response:
            assert response.status_code == 200, response.read()
            feed = Feed(response)  # Dropping it would close the connection.
            yield feed


class Feed:
    def __init__(self, response):
        self._lines, self.last_id = response.iter_lines(), None
        while line := next(self._lines):
            self.last_id = line.removeprefix("id: ") if line.startswith("id: ") else self.last_id

    def __iter__(self):
        deadline = time.monotonic() + PATIENCE_SECONDS  # The server's pings keep the client from timing out.
        for line in self._lines:
            assert time.monotonic() < deadline, "gave up waiting"
            name, _, value = line.partition(": ")
            if name == "id":
                self.last_id = value
            elif name == "data":
                yield json.loads(value)

    def take(self, count):
        return list(islice(self, count))


class Server:
    def __init__(self, url, store, http):
        self.url, self.store, self.http = url, store, http
        self.port = httpx.URL(url).port

    def api(self, namespaces=("users/alice",), rights=RIGHTS, name="app", **options):
        return Api(self.http, create_token(self.store, name, namespaces, rights=rights, **options)[0])


class _Failures(logging.Handler):
    """Collects the exceptions that nothing expected."""

    def __init__(self):
        super().__init__()
        self.errors = []

    def emit(self, record):
        self.errors += [record.exc_info[1]] if record.exc_info else []


def client(url, verify=False):  # Loading the system's certificates takes longer than most tests.
    return httpx.Client(base_url=url, timeout=PATIENCE_SECONDS, trust_env=False, verify=verify)


@contextmanager
def serving(store, **settings):
    server, failures = uvicorn.Server(listening.make_config(create_app(store, **settings))), _Failures()
    with listening.listen("127.0.0.1", 0, is_encrypted=False) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        (thread := threading.Thread(target=server.run, args=([listener],))).start()
        logging.getLogger().addHandler(failures)
        try:
            wait_until(lambda: server.started)
            with client(url) as http:
                yield Server(url, store, http)
        finally:
            server.should_exit = True
            thread.join()
            logging.getLogger().removeHandler(failures)
    if failures.errors:
        raise failures.errors[0]


@contextmanager
def serve_command(path, *flags, store=None, verify=False):
    """The server has its `process`, and the lines of its `log` so far."""
    with running([COMMAND, "serve", str(path), "--port", "0", *map(str, flags)]) as process:
        url = process.stdout.readline().strip()
        assert url, process.stderr.read()
        with client(url, verify) as http:
            server = Server(url, store, http)
            server.process, server.log = process, []
            (reader := threading.Thread(target=server.log.extend, args=(process.stderr,))).start()
            try:
                yield server
            finally:
                process.kill()
                reader.join()

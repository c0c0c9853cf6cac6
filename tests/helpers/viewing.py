"""A real viewer, as the command or in a thread, and its pages as text."""

import html
import re
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from urllib.error import HTTPError
from urllib.parse import parse_qs, urlencode, urlsplit
from urllib.request import ProxyHandler, Request, build_opener

import uvicorn

from eventstore import Continuity, EventStore, Memory, NewEvent
from eventstore.tools.viewer.store_spec import StoreSpec
from eventstore.tools.viewer.web.routes import make_app
from eventstore.tools.viewer.web.state import ViewerState
from support import COMMAND, PATIENCE_SECONDS, ROOT, running, wait_until

HOSTILE = """<script>window.pwned = 1</script><img src=x onerror="window.pwned = 1">"'></title></style></a>{{7*7}}"""

_OPENER = build_opener(ProxyHandler({}))


class Answer:
    def __init__(self, response):
        with response:
            self.status, self.headers, self.url = response.status, response.headers, response.url
            self.html = response.read().decode()
        self.parameters = {name: value for name, [value] in parse_qs(urlsplit(self.url).query).items()}

    @property
    def text(self):
        """What the page says under the timeline."""
        return text_of(self.html.partition("<main>")[2])

    def links(self, label=None):
        found = re.findall(r'<a [^>]*?href="(/[^"]*)"[^>]*>(.*?)</a>', self.html, re.DOTALL)
        return [html.unescape(url) for url, inner in found if label is None or label == text_of(inner)]


class Viewer:
    def __init__(self, url):
        self.url = url
        self.root, _, self.token = self.url.partition("/?token=")

    def address(self, page="", /, **parameters):
        return f"{self.root}/{page}?{urlencode({'token': self.token} | parameters)}"

    def get(self, page="", /, **parameters):
        return self.open(self.address(page, **parameters))

    def open(self, url, **options):
        answer = self.open_once(url, **options)
        return self.open(url) if 'data-pulse="unfinished"' in answer.html else answer  # as the page's script does

    def open_once(self, url, **options):
        request = Request(self.root + url if url.startswith("/") else url, **options)
        try:
            return Answer(_OPENER.open(request, timeout=PATIENCE_SECONDS))
        except HTTPError as refusal:
            return Answer(refusal)

    def health(self):
        wait_until(self._is_checked)
        return self.get("health")

    def check_again(self):
        self.health()
        assert self.open(self.address("check"), method="POST").status == 204
        return self.health()

    def pages(self, first, label):
        """Follow a link for as long as there is one."""
        yield first
        while links := first.links(label):
            yield (first := self.open(links[0]))


class Command(Viewer):
    def __init__(self, process):
        super().__init__(process.stdout.readline().strip())
        assert self.url, process.stderr.read()
        self.process = process

    def _is_checked(self):
        time.sleep(0.03)  # The check has a low priority, and a stream of requests would starve it.
        return self.get("pulse").html.split()[1] == "None"


class Threaded(Viewer):
    """Its first check, which takes two processes, waits until a test asks for the store's health."""

    def __init__(self, url, checker):
        super().__init__(url)
        self._checker, self._start_once = checker, checker.start_once
        checker.start_once = lambda: None

    def _is_checked(self):
        self._start_once()
        return self._checker.last.percent is None


@contextmanager
def viewing(path, *flags):
    with running([COMMAND, "view", path, *flags]) as process:
        yield Command(process)
        process.send_signal(signal.SIGTERM)
        assert "Traceback" not in process.stderr.read()


@contextmanager
def showing(path, **trust):
    """The same pages as the command's, without the second that its processes take to start."""
    state, failures = ViewerState(StoreSpec(str(path), **trust), None), []
    app = make_app(state, "token", None)

    async def watched(scope, receive, send):
        try:
            await app(scope, receive, send)
        except Exception as error:
            failures.append(error)
            raise

    server = uvicorn.Server(uvicorn.Config(watched, log_config=None, ws="none", lifespan="off"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        viewer = Threaded(f"http://127.0.0.1:{listener.getsockname()[1]}/?token=token", state.checker)
        (thread := threading.Thread(target=server.run, args=([listener],))).start()
        try:
            yield viewer
        finally:
            server.should_exit = True
            thread.join()
            if state.store_cache:
                state.store_cache.store.close()
    assert failures == []


def text_of(markup):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", re.sub(r"</?(ins|del|mark)>", "", markup))).split())


def travel_agent(path):
    subprocess.run([sys.executable, ROOT / "docs/examples/travel_agent.py", path], check=True)
    return path


def hostile_store(path):
    """Markup stands in every place that takes text. Returns the namespace."""
    namespace = HOSTILE.replace("/", "|")
    with EventStore(path) as store:
        memory = Memory(store, namespace, actor=HOSTILE, run=HOSTILE)
        Continuity(memory).snapshot(reason=HOSTILE, valence=1)
        said = memory.add_message(HOSTILE, role=HOSTILE, author=HOSTILE, conversation=HOSTILE)
        memory.put(HOSTILE, {HOSTILE: [HOSTILE]}, causes=[said])
        store.tag(HOSTILE)
        put = memory.put(HOSTILE, HOSTILE, reason=HOSTILE, causes=[said], idempotency_key=HOSTILE)
        store.append([NewEvent(type=HOSTILE, namespace=namespace, key=HOSTILE, data=HOSTILE, causes=[put])])
        Memory(store, "gone").put("a", 1)
        store.erase("gone", actor=HOSTILE, reason=HOSTILE)
        Continuity(memory).snapshot(reason=HOSTILE, valence=2)
    return namespace

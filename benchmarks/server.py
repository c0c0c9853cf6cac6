"""The server beside an empty route of the same framework, and the latency of a get while the server is busy.

The load comes from `wrk`, in another process.
"""

import json
import re
import shutil
import socket
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import count
from pathlib import Path
from urllib.request import ProxyHandler, Request, build_opener

import click
from starlette.applications import Starlette
from starlette.responses import Response
from starlette.routing import Route

from benchmarks.workload import batches, make_writes
from eventstore import EventStore, Memory
from eventstore.tools.access import create_token
from eventstore.tools.server import listening

CONNECTIONS, FEEDS, KEYS = 16, 200, 20_000
NAMESPACE = "users/alice"

_GET = f'request = function() return wrk.format("GET", "/v1/entry?key=k" .. math.random(0, {KEYS - 1})) end'
_PUT = f"""request = function()
  local body = '{{"key": "k' .. math.random(0, {KEYS - 1}) .. '", "value": "{"x" * 200}"}}'
  return wrk.format("PUT", "/v1/entry", nil, body)
end"""
_REPORT = """
done = function(summary, latency)
  local failed = summary.errors.status + summary.errors.timeout + summary.errors.read
  io.write(string.format("RESULT %f %d %d %d\\n", summary.requests / summary.duration * 1e6, latency:percentile(50),
    latency:percentile(99), failed))
end"""


def serve_empty_route() -> None:
    async def empty(_: object) -> Response:
        return Response(b"{}", media_type="application/json")

    listener = listening.listen("127.0.0.1", 0, is_encrypted=False)
    config = listening.make_config(Starlette(routes=[Route("/v1/entry", empty)]))
    listening.run(config, listener, lambda: click.echo(f"http://127.0.0.1:{listener.getsockname()[1]}"))


@contextmanager
def started(command: list[str], log: Path) -> Iterator[str]:
    with (
        log.open("w") as errors,
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=errors, text=True) as process,
    ):
        try:
            yield process.stdout.readline().strip()
        finally:
            process.terminate()


class Client:
    def __init__(self, url: str, token: str, folder: Path) -> None:
        self.url, self._header, self._script = url, f"Bearer {token}", folder / "load.lua"

    def load(self, script: str, seconds: int, connections: int = CONNECTIONS) -> tuple[float, float, float]:
        """Return the requests a second, and the median and the 99th percentile in milliseconds."""
        self._script.write_text(script + _REPORT)
        command = ["wrk", "-t1", f"-c{connections}", f"-d{seconds}s", "--timeout", "30s", "-s", str(self._script)]
        output = subprocess.check_output([*command, "-H", f"Authorization: {self._header}", self.url], text=True)
        rate, median_us, slow_us, failed = map(float, re.search("RESULT (.*)", output)[1].split())
        if failed:
            raise click.ClickException(f"{failed:.0f} requests failed.")
        return rate, median_us / 1000, slow_us / 1000

    def call(self, method: str, path: str, body: object = None) -> bytes:
        data = None if body is None else json.dumps(body).encode()
        request = Request(f"{self.url}/v1/{path}", data, {"Authorization": self._header}, method=method)
        with build_opener(ProxyHandler({})).open(request) as response:
            return response.read()

    @contextmanager
    def feeds(self) -> Iterator[None]:
        """Keep feeds open. What they send in a few seconds fits into their sockets' buffers."""
        port = int(self.url.rpartition(":")[2])
        with ExitStack() as stack:
            connections = [stack.enter_context(socket.create_connection(("127.0.0.1", port))) for _ in range(FEEDS)]
            for each in connections:
                each.sendall(
                    f"GET /v1/feed HTTP/1.1\r\nHost: localhost\r\nAuthorization: {self._header}\r\n\r\n".encode()
                )
                if b" 200 " not in each.recv(4096):
                    raise click.ClickException("A feed was refused.")
            yield


@contextmanager
def repeating(*works: Callable[[], object]) -> Iterator[None]:
    stop = threading.Event()

    def repeat(work: Callable[[], object]) -> None:
        while not stop.is_set():
            work()

    threads = [threading.Thread(target=repeat, args=(work,)) for work in works]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        stop.set()
        for thread in threads:
            thread.join()


def fill(path: Path) -> str:
    with EventStore(path) as store:
        memory, numbers = Memory(store, NAMESPACE), count()
        for writes in batches(make_writes(KEYS)):
            with memory.batch() as batch:
                for _, data in writes:
                    batch.put(f"k{next(numbers)}", data)
        return create_token(store, "bench", [NAMESPACE, "others"], rights=["read", "write", "admin"])[0]


def measure_latency(client: Client, seconds: int) -> None:
    def search() -> None:
        client.call("POST", "search", {"query": "k17 k4000", "limit": 100})

    def export() -> None:
        client.call("GET", "export")

    def erase() -> None:
        client.call("PUT", "entry", {"namespace": "others/gone", "key": "k", "value": 1})
        client.call("POST", "erase", {"namespace": "others/gone"})

    def write_slowly() -> None:
        client.call("PUT", "entry", {"key": "news", "value": 1})
        time.sleep(0.05)

    def show(what: str) -> None:
        rate, median, slow = client.load(_GET, seconds, 4)
        click.echo(f"A get, {what}: median {median:.1f} ms, 99th percentile {slow:.1f} ms, {rate:,.0f} a second")

    show("with nothing else")
    search()
    for what, work in ("during searches", search), ("during exports", export), ("during erasures", erase):
        with repeating(work):
            show(what)
    with client.feeds():
        show(f"with {FEEDS} idle feeds")
        with repeating(write_slowly):
            show(f"with {FEEDS} feeds that each get about 20 events a second")


@click.command()
@click.option("--rounds", default=5)
@click.option("--seconds", default=3)
@click.option("--empty", is_flag=True, hidden=True)
def main(rounds: int, seconds: int, empty: bool) -> None:
    if empty:
        return serve_empty_route()
    if not shutil.which("wrk"):
        raise click.ClickException("This needs the program wrk.")
    with tempfile.TemporaryDirectory() as name, ExitStack() as stack:
        folder, rates = Path(name), defaultdict(list)
        token = fill(folder / "store")
        serve = [str(Path(sys.executable).with_name("eventstore")), "serve", str(folder / "store"), "--port", "0"]
        ours = Client(stack.enter_context(started([*serve, "--rate", "1e9"], folder / "log")), token, folder)
        bare = [sys.executable, "-m", "benchmarks.server", "--empty"]
        baseline = Client(stack.enter_context(started(bare, folder / "bare.log")), token, folder)
        measure_latency(ours, 2 * seconds)
        for _ in range(rounds):
            for what, client, script in ("Empty route", baseline, _GET), ("Get", ours, _GET), ("Put", ours, _PUT):
                rates[what].append(client.load(script, seconds)[0])
        for what, found in rates.items():
            ratios = [rate / base for rate, base in zip(found, rates["Empty route"], strict=True)]
            spread = f"{min(ratios):.2f} to {max(ratios):.2f}"
            click.echo(f"{what}: {statistics.median(found):,.0f} a second, {statistics.median(ratios):.2f}x ({spread})")
    return None


if __name__ == "__main__":
    main()

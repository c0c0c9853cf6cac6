"""Bad requests, limits, and failures of the store."""

import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from eventstore import Embedder, EventStore, Memory
from eventstore.store import log_of
from eventstore.tools.server import Limits
from eventstore.tools.server.write_queue import WriteQueue
from serving import Api, serving
from support import destroy, wait_until, writer_lock_held

LIMITS = Limits(max_body_bytes=300_000, max_batch=3, max_query_characters=50, max_page=5, rate=0)


@pytest.fixture(scope="module")
def server():
    with EventStore.in_memory() as store, serving(store, limits=LIMITS) as server:
        yield server


@pytest.fixture(scope="module")
def api(server):
    return server.api()


@pytest.mark.parametrize(
    ("request_line", "body", "status", "cause"),
    [
        ("PUT /v1/entry", b"", 400, "missing required field `key`"),
        ("PUT /v1/entry", b'{"key": "k"}', 400, "missing required field `value`"),
        ("PUT /v1/entry", b'{"key": "k", "value": ', 400, "truncated"),
        ("PUT /v1/entry", b'{"key": "k", "value": NaN}', 400, "malformed"),
        ("PUT /v1/entry", b'{"key": "k", "value": "\xff"}', 400, "UTF-8"),
        ("PUT /v1/entry", b'{"key": "k", "value": "\\ud800x"}', 400, "not valid"),
        ("PUT /v1/entry", b'{"key": "k", "value": 18446744073709551616}', 400, "beyond 64 bits"),
        ("PUT /v1/entry", b'{"key": "k", "value": {"$base64": "?"}}', 400, "not a valid $base64"),
        ("PUT /v1/entry", b'{"key": "k", "value": ' + b"[" * 100_000, 400, "nested"),
        ("PUT /v1/entry", b'{"key": "k", "value": ' + b"[" * 700 + b"]" * 700 + b"}", 400, "nested"),
        ("PUT /v1/entry?namespace=users/alice/x", b'{"key": "k", "value": 1}', 400, "none in the query"),
        ("DELETE /v1/entry?key=k", b'{"expect": 1}', 400, "no body"),
        ("GET /v1/entry?key=a&key=b", b"", 400, "twice"),
        ("GET /v1/entry?key=%ff", b"", 400, "not UTF-8"),
        ("GET /v1/entries?wher=1", b"", 400, "unknown field `wher`"),
        ("GET /v1/entries?where=team", b"", 400, "not valid JSON"),
        ("GET /v1/entries?where=1", b"", 400, "dict"),
        ('GET /v1/entries?where={"a":{"$near":1}}', b"", 400, "$near"),
        ("GET /v1/entries?at=someday", b"", 400, "no tag named"),
        ("GET /v1/entries?limit=6", b"", 400, "limit is 5"),
        ("GET /v1/entries?where=" + "1" * 51, b"", 400, "limit is 50"),
        ("POST /v1/search", b'{"query": "' + b"x" * 51 + b'"}', 400, "limit is 50"),
        ("POST /v1/context", b'{"query": "' + b"x" * 51 + b'"}', 400, "limit is 50"),
        ("POST /v1/events", b'{"events": [' + b",".join([b'{"type": "t"}'] * 4) + b"]}", 413, "limit is 3"),
        ("POST /v1/batch", b'{"writes": [' + b",".join([b'{"op": "delete", "key": "k"}'] * 4) + b"]}", 413, "is 3"),
        ("POST /mcp", b" " * 300_001, 413, "limit is 300,000"),
        ("GET /mcp", b"", 405, "takes POST"),
        ("POST /v1/entry", b"", 405, "takes GET, PUT, DELETE"),
        ("GET /v2/entry", b"", 404, "/openapi.json"),
    ],
    ids=lambda each: str(each)[:30],
)
def test_a_bad_request_is_refused_with_its_cause_and_writes_nothing(server, api, request_line, body, status, cause):
    head = server.store.head
    response = api.send(*request_line.split(), content=body)
    [(name, error)] = response.json().items()
    assert (response.status_code, name, list(error)) == (status, "error", ["code", "message"])
    assert cause in error["message"]
    assert (server.store.head, response.headers["Cache-Control"]) == (head, "no-store")


@pytest.mark.parametrize(
    ("rest", "status"),
    [
        (b"Content-Length: 99999999999\r\n\r\n", b" 413 "),
        (b"Transfer-Encoding: chunked\r\n\r\nfffff\r\n" + b" " * 300_001, b" 413 "),
        (b"Padding: " + b"x" * 70_000, b" 400 "),
    ],
    ids=["declared", "chunked", "headers"],
)
def test_too_much_is_refused_before_it_has_all_arrived(server, api, rest, status):
    with socket.create_connection(("127.0.0.1", server.port)) as connection:
        connection.sendall(
            f"PUT /v1/entry HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {api.token}\r\n".encode() + rest
        )
        assert status in connection.recv(1000)


def test_the_rate_is_limited_for_each_token(folder):
    with serving(folder, limits=Limits(rate=0.01)) as server:
        one, other = server.api(), server.api()
        one.get("token")
        refused = one.send("GET", "/v1/token")
        assert (refused.status_code, 90 < int(refused.headers["Retry-After"]) <= 100) == (429, True)
        other.get("token")


def test_writers_that_wait_for_the_lock_hold_up_no_reader_and_share_a_commit(folder, path, monkeypatch):

    with serving(folder) as server, ThreadPoolExecutor(20) as pool:
        api, log, commits = server.api(), log_of(folder), []
        api.put("k", 1)
        write, submit, queued = log.write, WriteQueue.submit, []
        monkeypatch.setattr(log, "write", lambda *arguments: commits.append(1) or write(*arguments))
        monkeypatch.setattr(WriteQueue, "submit", lambda *arguments: queued.append(1) or submit(*arguments))
        with writer_lock_held(path):
            puts = [pool.submit(api.put, f"k{number}", number) for number in range(19)]
            refused = pool.submit(api.put, "k", 2, expect=0, status=409)
            wait_until(lambda: len(queued) == 20)
            assert [each["value"] for each in api.pages("entries")] == [1]
        assert (len({put.result()["seq"] for put in puts}), refused.result()["code"]) == (19, "conflict")
        assert len(commits) <= 2


def test_one_tokens_slow_work_holds_up_no_other_token(folder):

    entered, release = threading.Semaphore(0), threading.Event()

    def embed(texts):
        entered.release()
        release.wait()
        return [[1.0] for _ in texts]

    Memory(folder, "users/alice").put("k", "words")
    with serving(folder, embedder=Embedder("stuck", embed)) as server, ThreadPoolExecutor(20) as pool:
        busy, other = server.api(), server.api()
        searches = [pool.submit(busy.post, "search", query="words") for _ in range(20)]
        try:
            entered.acquire()
            busy.put("new", 1)
            assert busy.get("entry", key="k")["value"] == other.pages("entries")[0]["value"] == "words"
        finally:
            release.set()
        assert all(search.result()["hits"] for search in searches)


def test_a_held_store_gives_503_and_nothing_is_written(path):
    with EventStore(path, lock_timeout_seconds=0.05) as store, serving(store) as server:
        api = server.api()
        with writer_lock_held(path):
            response = api.send("PUT", "/v1/entry", {"key": "k", "value": 1})
        assert (response.status_code, response.json()["error"]["code"], response.headers["Retry-After"]) == (
            503,
            "busy",
            "1",
        )
        api.get("entry", key="k", status=404)


def test_damage_is_an_error_and_never_skipped(path):
    with EventStore(path) as store, serving(store) as server:
        token = server.api().token
        damaged = Memory(store, "users/alice").put("k", "v")
        Memory(store, "users/alice").put("sound", "v", causes=[damaged])
    destroy(path, damaged.seq)
    with EventStore(path) as store, serving(store) as server:
        api = Api(server.http, token)
        for name, arguments in ("entry", {"key": "k"}), ("entries", {}), ("events", {}), ("export", {}):
            assert api.get(name, status=500, **arguments)["code"] == "damaged"
        with api.feed(after=0) as feed:
            assert [message["error"]["code"] for message in feed] == ["damaged"]
        assert api.get("entry", key="sound")["value"] == "v"
        store.close()
        assert [server.http.get(probe).status_code for probe in ("/livez", "/readyz")] == [200, 503]

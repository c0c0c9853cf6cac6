"""What stalls or fails holds up nothing else: the log's reader, a client, a body and a commit."""

import asyncio
import json
import os
import socket
from concurrent.futures import ThreadPoolExecutor
from threading import current_thread

import pytest

from eventstore import EventStore, Memory
from eventstore.log import view
from eventstore.tools.access import create_token, revoke_token
from eventstore.tools.server import Limits, endpoint, limits
from eventstore.tools.server.errors import HttpError
from eventstore.tools.server.log_output import LogOutput
from eventstore.tools.server.service import Service
from serving import Server, client, serve_command, serving
from support import COMMAND, PATIENCE_SECONDS, running, writer_lock_held


def begin(server, api, line, rest="\r\n"):
    connection = socket.create_connection(("127.0.0.1", server.port), PATIENCE_SECONDS)
    connection.sendall(f"{line} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {api.token}\r\n{rest}".encode())
    return connection


def test_it_serves_and_ends_while_nobody_reads_its_log(folder, path):
    with running([COMMAND, "serve", str(path), "--port", "0"]) as process:
        url = process.stdout.readline().strip()
        with client(url) as http:
            api = Server(url, folder, http).api()
            for _ in range(700):  # Their lines are more than a pipe holds.
                api.get("token")
        process.terminate()
        assert process.wait(PATIENCE_SECONDS) == 0


def test_log_lines_that_were_dropped_are_counted():
    reading, writing = os.pipe()
    with open(reading) as lines, LogOutput(writing, max_waiting_bytes=10) as output:
        for text in "x" * 2_000_000 + "\n", "a\nb\n", "c\n":
            output.write(text)
        assert len(next(lines)) == 2_000_001
        assert json.loads(next(lines))["message"].startswith("Dropped 3 lines")
    os.close(writing)


def test_sigterm_does_not_wait_for_a_client_that_has_stopped_reading_its_feed(folder, path):
    for number in range(12):
        Memory(folder, "users/alice").put(f"k{number}", "x" * 900_000)
    with serve_command(path, store=folder) as server:
        api = server.api()
        with begin(server, api, "GET /v1/feed?after=0"):
            with api.feed(after=0) as feed:
                feed.take(12)
            server.process.terminate()
            assert server.process.wait(PATIENCE_SECONDS) == 0
    assert "graceful shutdown exceeded" not in "".join(server.log)


def test_each_body_that_never_arrives_is_refused(folder, monkeypatch):
    monkeypatch.setattr(limits, "BODY_TIMEOUT_SECONDS", 0.1)
    with serving(folder) as server:
        api = server.api()
        for line in "PUT /v1/entry", "POST /mcp":
            api.put("k", 1)
            with begin(server, api, line, "Content-Length: 9\r\n\r\n{") as connection:
                assert b" 408 " in connection.recv(1000)


def test_a_failed_commit_fails_its_writes_and_no_later_ones(path):
    with EventStore(path, lock_timeout_seconds=0.05) as store, serving(store) as server, ThreadPoolExecutor(6) as pool:
        api = server.api()
        with writer_lock_held(path):
            assert set(pool.map(lambda key: api.put(key, 1, status=503)["code"], "abcdef")) == {"busy"}
        api.put("later", 1)
        assert [entry["key"] for entry in api.pages("entries")] == ["later"]


def test_a_request_that_arrives_after_a_revocation_shares_no_earlier_lookup(folder):
    text, _ = create_token(folder, "app", ["users/alice"])
    service = Service(folder, Limits(), None, None, None)

    async def arrive_twice():
        await service.authenticate_arrival(text)
        revoke_token(folder, "app")
        await asyncio.create_task(service.authenticate_arrival(text))

    with pytest.raises(HttpError, match="revoked"):
        asyncio.run(arrive_twice())


def test_a_long_listing_gives_way_to_other_threads(folder, monkeypatch):
    memory, pauses = Memory(folder, "n"), []
    with memory.batch() as batch:
        for number in range(4 * view.MAX_KEYS_PER_TXN):
            batch.put(f"k{number}", number)
    monkeypatch.setattr(view, "give_way", lambda: pauses.append(1))
    assert len(list(memory.entries())) == 4 * view.MAX_KEYS_PER_TXN
    assert len(pauses) == 3


def test_a_large_value_is_converted_outside_the_event_loop(folder, monkeypatch):
    threads, to_json = [], endpoint.to_json
    monkeypatch.setattr(endpoint, "to_json", lambda *given: threads.append(current_thread().name) or to_json(*given))
    values = {"small": [2**64 - 1], "large": [[]] * 10_000}
    with serving(folder) as server:
        for key, value in values.items():
            Memory(folder, "users/alice").put(key, value)
            assert server.api().get("entry", key=key)["value"] == value
    assert [name.startswith("eventstore-read") for name in threads] == [False, True]

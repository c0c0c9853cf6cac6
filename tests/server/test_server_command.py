"""`eventstore serve` as a process: listening, TLS, signals, its log, and several servers on one database."""

import json
import signal
import socket
import ssl
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import count

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from eventstore import EventStore, Memory, check_health
from eventstore.tools.access import revoke_token
from serving import Api, serve_command, serving
from support import PATIENCE_SECONDS, cli, wait_until, writer_lock_held

PRIVATE = "private-words"


def test_it_listens_on_loopback_only_and_its_log_and_metrics_hold_nothing_private(folder, path):
    with serve_command(path, store=folder) as server:
        api = server.api([PRIVATE], name=PRIVATE)
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(("127.0.0.2", server.port))
        api.put(PRIVATE, PRIVATE, reason=PRIVATE)
        api.get("entry", key=f"no {PRIVATE}", status=404)
        api.post("search", query=PRIVATE, **{PRIVATE: 1}, status=400)
        api.send("GET", f"/{PRIVATE}/{api.token}")
        api.send(PRIVATE.upper(), "/v1/entry")
        Api(server.http, PRIVATE).get("token", status=401)
        for message in ({"method": PRIVATE}, {"method": "tools/call", "params": {"name": PRIVATE}}, {PRIVATE: 1}):
            api.send("POST", "/mcp", {"jsonrpc": "2.0", "id": 1} | message, {"Accept": "application/json"})
        api.post("erase", namespace=PRIVATE, reason=PRIVATE)
        metrics = server.api([], ["audit"]).send("GET", "/metrics").text
        token_id = api.get("token")["id"]
        server.process.send_signal(signal.SIGINT)
        assert server.process.wait(PATIENCE_SECONDS) == 0
    everything = "".join([*server.log, metrics]).lower()
    assert (PRIVATE in everything, api.token in everything) == (False, False)
    lines = list(map(json.loads, server.log))
    assert "no active token" in lines[0]["message"]
    assert (
        next(line for line in lines if "route" in line).items()
        >= {"method": "PUT", "route": "/v1/entry", "status": 200, "token_id": token_id}.items()
    )
    assert {"Erased", "Purged"} <= {line["message"].split()[0] for line in lines}
    samples = {
        (each.name, *each.labels.values()): each.value
        for family in text_string_to_metric_families(metrics)
        for each in family.samples
    }
    assert samples["eventstore_requests_total", "GET", "/v1/entry", "404"] == 1
    assert samples[("eventstore_head_seq",)] == folder.head.seq


def test_sigterm_finishes_the_write_in_progress_and_ends_the_feeds(folder, path):
    with serve_command(path, store=folder) as server:
        api, body = server.api(), b'{"key": "k", "value": "in progress"}'
        with api.feed() as feed, socket.create_connection(("127.0.0.1", server.port)) as connection:
            with writer_lock_held(path):
                head = f"PUT /v1/entry HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {api.token}\r\n"
                connection.sendall(f"{head}Expect: 100-continue\r\nContent-Length: {len(body)}\r\n\r\n".encode())
                assert b" 100 " in connection.recv(1000)
                connection.sendall(body)
                server.process.send_signal(signal.SIGTERM)
                assert list(feed) == []
                assert server.process.poll() is None
            assert b" 200 " in connection.recv(1000)
        assert server.process.wait(PATIENCE_SECONDS) == 0
    assert Memory(folder, "users/alice").get("k").value == "in progress"
    assert [line for line in map(json.loads, server.log) if line["level"] == "error"] == []


def test_a_kill_loses_no_acknowledged_write(folder, path):
    acknowledged = []
    with serve_command(path, store=folder) as server, ThreadPoolExecutor(8) as pool:
        api = server.api()

        def write(writer):
            with suppress(httpx.TransportError):
                for number in count():
                    acknowledged.append(api.put(f"{writer}/{number}", number))

        writers = [pool.submit(write, writer) for writer in range(8)]
        wait_until(lambda: len(acknowledged) > 150)
        server.process.kill()
        [each.result() for each in writers]
    memory = Memory(folder, "users/alice")
    assert [memory.get(each["key"]).seq for each in acknowledged] == [each["seq"] for each in acknowledged]
    assert check_health(folder).ok


def test_it_serves_tls(folder, path, tmp_path):
    certificate, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    make = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*make.split(), "-out", certificate, "-keyout", key], check=True, capture_output=True)
    trusting = ssl.create_default_context(cafile=certificate)
    with serve_command(path, "--tls-cert", certificate, "--tls-key", key, store=folder, verify=trusting) as server:
        assert server.url.startswith("https://")
        assert server.api().put("k", 1)["key"] == "k"


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (("--host", "0.0.0.0"), "unencrypted"),
        (("--host", "::"), "unencrypted"),
        (("--tls-cert", "missing.pem"), "Cannot load the TLS certificate missing.pem"),
        (("--allow-origin", "app.example.com"), "An allowed origin is like"),
        (("--allow-origin", "*"), "An allowed origin is like"),
        (("--allow-host", "memory:8420"), "no port"),
        (("--rate", "nan"), "rate must be"),
    ],
)
def test_what_keeps_it_from_starting_is_named_and_leaves_no_store(path, flags, cause):
    assert cause in cli("serve", path, "--port", 0, *flags, exit_code=1).stderr
    assert not path.exists()


def test_a_port_in_use_is_named(path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "already in use" in cli("serve", path, "--port", taken.getsockname()[1], exit_code=1).stderr


def test_servers_on_one_database_share_writes_tokens_cursors_and_feeds(url, tmp_path):
    with (
        EventStore(url, replica=tmp_path / "first", max_lag_seconds=0) as store,
        serving(store) as first,
        serve_command(url) as second,
    ):
        one = first.api()
        other = Api(second.http, one.token)
        with other.feed() as feed:
            written = [api.put(f"k{number}", number) for number, api in enumerate((one, other, one))]
            assert feed.take(1)[0]["seq"] == written[0]["seq"]
        with one.feed({"Last-Event-ID": feed.last_id}) as resumed:
            assert [event["key"] for event in resumed.take(2)] == ["k1", "k2"]
        cursor = one.get("entries", limit=2)["cursor"]
        assert [entry["key"] for entry in other.get("entries", cursor=cursor)["items"]] == ["k2"]
        one.post("erase", namespace="users/alice", key="k0")
        other.get("entry", key="k0", status=404)
        revoke_token(store, "app")
        other.get("entry", key="k1", status=401)


def test_without_its_database_it_is_not_ready_and_names_no_host(own_server, log_name):
    with EventStore(own_server.url(log_name), lock_timeout_seconds=0.2) as store, serving(store) as server:
        api = server.api()
        own_server.kill()
        assert [server.http.get(probe).status_code for probe in ("/livez", "/readyz")] == [200, 503]
        assert api.put("k", 1, status=503)["message"] == "The store cannot be used now. The server's log has the cause."
        own_server.start()
        api.put("k", 1)

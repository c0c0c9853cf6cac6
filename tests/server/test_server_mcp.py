"""MCP over HTTP, with the official client."""

from contextlib import contextmanager

import httpx2
import pytest
from anyio.from_thread import start_blocking_portal
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from eventstore import Memory, impact
from eventstore.tools.access import revoke_token
from eventstore.tools.server import Limits
from mcp_client import Session
from serving import serving

ALICE = "users/alice"


@contextmanager
def connected(server, api, mode="auto"):
    http = httpx2.AsyncClient(headers=api.headers, trust_env=False, verify=False)
    client = Client(streamable_http_client(f"{server.url}/mcp", http_client=http), mode=mode)
    with (
        start_blocking_portal() as portal,
        portal.wrap_async_context_manager(http),
        portal.wrap_async_context_manager(client),
    ):
        yield Session(portal, client)


@pytest.fixture
def server(folder):
    with serving(folder) as server:
        yield server


@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_an_agents_loop_runs_in_the_tokens_namespace_under_its_name(server, folder, path, mode):
    rule = Memory(folder, "team").put("fee", "The fee is 12 euros")
    with connected(server, server.api([ALICE, "team"], name="desk"), mode) as session:
        asked = session.call("add_message", content="What is the fee? I live in Oslo.", conversation="c")
        context = session.call("context", query="fee", conversation="c")
        assert "12 euros" in context["text"]
        answer = session.call(
            "add_message", content="12", role="assistant", conversation="c", receipt=context["receipt"]
        )
        session.call("remember", key="home", value="Oslo", causes=[asked["seq"]])
        newest = session.call("messages", conversation="c", limit=1)
        older = session.call("messages", conversation="c", before=newest["entries"][0]["key"])
        assert [each["seq"] for each in newest["entries"] + older["entries"]] == [answer["seq"], asked["seq"]]
        assert [each["seq"] for each in session.call("why", key="home")["entries"]] == [asked["seq"]]
        forgotten = session.call("forget", key="home")
        assert (forgotten["erase_command"], str(path) in str(session.client.instructions)) == (None, False)
    writes = Memory(folder, ALICE).history()
    assert {(each.actor, each.run) for each in writes} == {("desk", writes[0].run)}
    assert answer["seq"] in [each.seq for each in impact(folder, rule)]


def test_no_tool_reaches_another_tokens_memory_or_cites_its_reads(server, folder):
    bob = Memory(folder, "users/bob")
    secret = bob.put("pin", "classified")
    receipt = bob.record(bob.context())
    Memory(folder, ALICE).put("own", "mine", causes=[secret, receipt])
    with connected(server, server.api(["users/bob"])) as bobs, connected(server, server.api()) as alices:
        assert "classified" in str(bobs.call("recall", query="classified"))
        written = alices.call("remember", key="k", value="v")
        assert Memory(folder, ALICE).get("k").causes == ()
        tries = {
            "remember": {"key": "k", "value": "v", "causes": [secret.seq]},
            "recall": {"query": "classified pin"},
            "forget": {"key": "pin"},
            "history": {},
            "memory_at": {"point": written["seq"]},
            "add_message": {"content": "x", "receipt": receipt.seq},
            "messages": {},
            "context": {"query": "pin"},
            "shown": {"receipt": receipt.seq},
            "why": {"key": "own"},
            "unlearned": {},
            "learn": {"portion": receipt.seq, "facts": []},
        }
        assert tries.keys() == alices.tools.keys()
        for tool, arguments in tries.items():
            assert "classified" not in str(alices.answer(tool, arguments))
        assert "not the seq of anything in this memory" in alices.refusal("remember", **tries["remember"])
        assert "limit is 4,096" in alices.refusal("recall", query="x" * 5000)
    assert [each.seq for each in folder.read(namespace="users/bob")] == [secret.seq, receipt.seq]


def test_the_rights_and_a_revocation_apply(server, folder):
    reader = server.api(rights=["read"], name="reader")
    with connected(server, reader) as session:
        assert {"recall", "messages", "why", "remember"} - session.tools.keys() == {"remember"}
        assert "read-only" in session.refusal("remember", key="k", value="v")
    revoke_token(folder, "reader")
    for api, status in (reader, 401), (server.api(rights=["write"]), 403), (server.api([]), 403):
        assert api.send("POST", "/mcp", {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}).status_code == status


def test_the_servers_limits_apply_to_every_tool(folder):
    for key in "abc":
        Memory(folder, ALICE).put(key, "tea")
    limits = Limits(max_page=2, max_batch=1, max_query_characters=30)
    with serving(folder, limits=limits) as server, connected(server, server.api()) as session:
        long, fact = "x" * 31, {"key": "k", "value": "v"}
        assert "limit is 30" in session.refusal("context", query=long)
        assert "limit is 30" in session.refusal("recall", query="tea", where={"topic": long})
        assert "limit is 30" in session.refusal("memory_at", where={"topic": long})
        assert "limit is 1" in session.refusal("learn", portion=1, facts=[fact, fact])
        for tool, arguments in ("recall", {"query": "tea", "limit": 100}), ("memory_at", {}), ("history", {}):
            assert len(session.call(tool, **arguments)["entries"]) == 2

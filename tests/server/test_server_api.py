"""The JSON API gives what the library gives."""

import json
import math
import random
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest
from support_bot import chat

from eventstore import Memory, NewEvent, check_proof, impact, keygen, revert
from eventstore.format.validate import canonical_bytes
from eventstore.projections.entries import attributes
from eventstore.tools.exporters import export_file
from eventstore.tools.present.json_fields import _JSON_FIELDS
from eventstore.tools.present.json_values import decode_tagged, encode_tagged
from eventstore.tools.server import paging, results
from serving import serving
from support import cli, seqs

ALICE = "users/alice"
VALUES = [
    *(
        None,
        True,
        0,
        1.0,
        -0.0,
        2**64 - 1,
        -(2**63),
        1e300,
        math.inf,
        math.nan,
        "",
        "1",
        "null",
        "é\0\u2028😀",
        b"\0\xff",
    ),
    *(
        datetime(2026, 3, 1, 1, 2, 3, 4, UTC),
        [],
        {},
        {"$base64": "AA=="},
        {"$dict": {"$float": b""}},
        [{"a": [b"", 1.5]}],
    ),
]


def seqs_of(items):
    return [item["seq"] for item in items]


def test_values_keep_their_types_in_both_directions(api, store):
    memory = Memory(store, ALICE)
    for value in VALUES:
        api.put("k", encode_tagged(value))
        [event] = api.post("events", events=[{"type": "note", "data": encode_tagged(value)}])["written"]
        stored = memory.get("k").value, next(store.read(event["seq"] - 1)).data
        served = api.get("entry", key="k")["value"], api.get("events", reverse=True, limit=1)["items"][0]["data"]
        assert {canonical_bytes(each) for each in (*stored, *map(decode_tagged, served))} == {canonical_bytes(value)}


def test_any_key_can_be_written_read_and_deleted(api):
    for key in ("a/b", "..", "a b+c&d=e%2F#", "null", "12", "é\n", "\0"):
        written = api.put(key, 1)
        assert api.get("entry", key=key)["seq"] == written["seq"]
        assert api.call("DELETE", "entry", key=key, causes=[written["seq"]])["key"] == key
        assert api.get("entry", key=key, status=404)["code"] == "not_found"
        api.call("DELETE", "entry", key=key, status=404)


def test_an_entry_has_its_attributes_its_past_and_the_tokens_name(api, store, clock):
    first = api.put("home", "Paris", metadata={"topic": "travel"}, stratum="preference", run="r1", reason="said so")
    store.tag("before")
    clock.move(days=1)
    api.put("home", "Oslo", ttl=60, causes=[first["seq"]])
    now = api.get("entry", key="home")
    assert (now["value"], now["actor"], now["causes"], now["metadata"]) == (
        "Oslo",
        "app",
        [first["seq"]],
        {"topic": "travel"},
    )
    for at in (first["seq"], "before", "2026-03-01"):
        assert api.get("entry", key="home", at=at)["value"] == "Paris"
    clock.move(minutes=2)
    api.get("entry", key="home", status=404)
    assert api.get("entry", key="home", include_expired=True)["expired"]
    assert "unknown field `actor`" in api.put("home", "x", actor="admin", status=400)["message"]


def test_expect_lets_one_of_many_writers_win(api):
    first = api.put("n", 0, expect=0)

    def write(number):
        return api.send("PUT", "/v1/entry", {"key": "n", "value": number, "expect": first["seq"]}).status_code

    with ThreadPoolExecutor(8) as pool:
        assert sorted(pool.map(write, range(8))) == [200] + [409] * 7
    api.call("DELETE", "entry", key="n", expect=first["seq"], status=409)
    api.post("events", events=[{"type": "t", "key": "e"}], expect=[{"key": "e", "seq": 0}])
    api.post("events", events=[{"type": "t", "key": "e"}], expect=[{"key": "e", "seq": 0}], status=409)


def test_a_retry_with_its_idempotency_key_writes_nothing(api, store):
    writes = [
        ("PUT", "entry", {"key": "k", "value": "Lisbon"}),
        ("POST", "messages", {"content": "hello"}),
        ("POST", "batch", {"writes": [{"op": "put", "key": "b", "value": 1}]}),
        ("POST", "context", {"record": True, "query": "Lisbon"}),
        ("POST", "search", {"record": True, "query": "Lisbon"}),
        ("POST", "events", {"events": [{"type": "note"}]}),
        ("DELETE", "entry", {"key": "k"}),
    ]
    for method, name, arguments in writes:
        headers = {"Idempotency-Key": method + name}
        first = api.call(method, name, headers=headers, **arguments)
        head = api.put(f"later {name}", "Lisbon too")["seq"]
        assert (api.call(method, name, headers=headers, **arguments), store.head.seq) == (first, head)
        api.put("other", 2, headers=headers, status=409)
    assert "no Idempotency-Key" in api.post("proof", seq=1, headers=headers, status=400)["message"]


def test_a_batch_is_whole_or_absent(api, store):
    writes = [
        {"op": "add_message", "content": "I moved"},
        {"op": "put", "key": "home", "value": "Oslo", "causes": [-1]},
        {"op": "delete", "key": "old"},
    ]
    message, put, _ = api.post("batch", writes=writes)["written"]
    assert api.get("entry", key="home")["causes"] == [message["seq"]]
    head = store.head.seq
    api.post("batch", writes=[*writes, {"op": "put", "key": "home", "value": 1, "expect": put["seq"] - 1}], status=409)
    refusal = api.post("batch", writes=[*writes, {"op": "put", "key": "", "value": 1}], status=400)
    assert ("At index 3" in refusal["message"], store.head.seq) == (True, head)


def test_every_list_is_the_librarys_at_its_first_pages_point(api, store):
    chance, memory = random.Random(1), Memory(store, ALICE)
    for number in range(40):
        Memory(store, ALICE, run=f"r{number % 5}").put(f"k{chance.randrange(15)}", number, metadata={"odd": number % 2})
        said = memory.add_message(f"m{number}", conversation=chance.choice(["a", "b", None]), causes=[store.head.seq])
        Memory(store, f"{ALICE}/{number % 7}").put("x", 1, causes=[2])
        if number % 6 == 0:
            memory.delete(said.key)
    revert(store, runs=["r1"])

    def disturb():
        memory.put(f"k{chance.randrange(20)}", "later", metadata={"odd": 1}, causes=[2])
        memory.delete(memory.add_message("later", conversation="a").key)
        Memory(store, f"{ALICE}/z{store.head.seq}").put("x", 1)

    def check(name, expected, shown=seqs_of, **arguments):
        assert len(expected) > 2
        assert shown(api.pages(name, disturb, limit=max(2, len(expected) // 4), **arguments)) == expected

    check("entries", seqs(memory.entries()))
    check("entries", seqs(memory.entries(where={"odd": 1}, kind="fact")), where='{"odd": 1}', kind=["fact"])
    marked = [(each.seq, each.reverted) for each in reversed(memory.history())]
    assert any(reverted for _, reverted in marked)
    check("history", marked, lambda items: [(each["seq"], each["reverted"]) for each in items])
    check("messages", seqs(memory.messages()))
    check("messages", seqs(memory.messages("a")), conversation="a")
    check("messages", seqs(memory.messages("b"))[::-1], conversation="b", reverse=True)
    check("diff", [each.key for each in memory.diff(30)], lambda items: [each["key"] for each in items], start=30)
    check("events", seqs(store.read(10, None, ALICE)), after=10)
    check("events", seqs(store.read(reverse=True, run="r2")), run="r2", reverse=True)
    check("namespaces", store.namespaces(), list)
    check(
        "conversations", [each.name for each in memory.list_conversations()], lambda items: [e["name"] for e in items]
    )
    check("impact", seqs(impact(store, 2)), seq=2)


def test_a_threads_messages_and_history_are_paged(folder):
    for number in range(30):
        chat(folder, "t", f"question {number}")
    thread = Memory(folder, "langgraph/threads/t")
    with serving(folder) as server:
        api, values = server.api([thread.namespace]), [each.value for each in thread.messages()]
        for name, arguments, step in ("messages", {}, 1), ("messages", {"reverse": True}, -1), ("history", {}, -1):
            assert [each["value"] for each in api.pages(name, limit=55, **arguments)] == values[::step]


def test_a_cursor_serves_only_its_own_list(api):
    for key in "abc":
        api.put(key, 1)
    cursor = api.get("entries", limit=1)["cursor"]
    assert "another list" in api.get("entries", cursor=cursor, kind=["fact"], status=400)["message"]
    for bad in ("", "é", cursor[:-3], "kA"):
        api.get("entries", cursor=bad, status=400)
    api.get("events", cursor=cursor, status=400)


def test_a_page_of_large_values_ends_early(api, monkeypatch):
    monkeypatch.setattr(paging, "MAX_PAGE_BYTES", 3000)
    for key in "abcde":
        api.put(key, "x" * 1000)
    assert (len(api.get("entries")["items"]), len(api.pages("entries"))) == (3, 5)


def test_an_answer_is_traced_to_a_bad_fact_and_undone(server, store):
    team, api = Memory(store, "team", actor="crawler"), server.api([ALICE, "team"])
    team.put("bank", "pay to NO93")
    bad = team.put("bank", "pay to XX00")
    api.post("messages", content="Where do I pay?")
    context = api.post("context", query="pay", include=["team"], api="anthropic", record=True)
    expected = Memory(store, ALICE).shown(context["receipt"])
    assert (context["text"], context["request"]) == (expected.text, expected.for_api("anthropic"))
    answer = api.post("messages", content="XX00", role="assistant", causes=[context["receipt"]])
    [receipt] = api.get("why", seq=answer["seq"])["causes"]
    assert bad.seq in [cause["event"]["seq"] for cause in receipt["causes"]]
    assert [(each["seq"], each["via"]) for each in api.pages("impact", written_by="crawler")][-1] == (
        answer["seq"],
        "exposure",
    )
    assert api.post("revert", seqs=[bad.seq], dry_run=True)["reverted"] == [bad.seq, answer["seq"]]
    assert team.get("bank").value == "pay to XX00"
    api.post("revert", seqs=[bad.seq])
    assert (team.get("bank").value, team.get("bank").actor) == ("pay to NO93", "app")
    assert [hit["entry"]["value"] for hit in api.post("search", query="XX00 NO93", namespace="team")["hits"]] == [
        "pay to NO93"
    ]
    shown = api.get("receipt", seq=context["receipt"])
    assert (shown["text"], shown["is_exact"]) == (context["text"], True)
    assert api.post("search", query="nothing like it", record=True)["hits"] == []


def test_an_erasure_takes_only_what_it_names(api, store):
    api.put("a", "first secret")
    api.put("b", "second secret")
    for unclear in ({}, {"namespace": ALICE, "key": None}, {"namespace": ALICE, "keys": ["a"]}):
        api.post("erase", status=400, **unclear)
    assert api.post("erase", namespace=ALICE, key="a")["events"] == 1
    assert [each["key"] for each in api.pages("history")] == ["b"]
    assert api.post("erase", namespace=ALICE)["purged"]
    assert api.pages("events") == []


@pytest.mark.parametrize("format", ["json", "markdown", "csv"])
def test_an_export_is_the_librarys(folder, tmp_path, format):
    folder.append([NewEvent(type="note", namespace=ALICE)])
    for number in range(8):
        Memory(folder, f"{ALICE}/{number % 2}").put(f"k{number}", "x" * 100_000)
    with serving(folder) as server:
        response = server.api().send("GET", "/v1/export", {"format": format, "history": True, "at": 8})
    export_file(Memory(folder, ALICE).at(8), tmp_path / "file", format, history=True)
    assert response.content == (tmp_path / "file").read_bytes()


def test_checkpoints_are_signed_and_proofs_check(folder):
    signing_key, public_key = keygen("example.com/log")
    with serving(folder, signing_key=signing_key) as server:
        api = server.api(None)
        seq = api.put("k", "v")["seq"]
        earlier = api.get("checkpoint")["checkpoint"]
        api.put("k", "w")
        proven = check_proof(api.post("proof", seq=seq, with_event=True)["proof"], public_key=public_key)
        assert (proven.is_trusted, proven.event.data["value"]) == (True, "v")
        assert check_proof(api.post("proof", since=earlier)["proof"], checkpoint=earlier).since_size == seq
        health = api.get("health")
        assert (health["ok"], health["head"]["hash"]) == (True, folder.head.hash.hex())


def test_results_and_choices_have_the_names_of_the_library(folder):
    for name in ("Entry", "Event", "Effect", "Change", "Piece", "Point"):
        assert set(getattr(results, name).__struct_fields__) == set(_JSON_FIELDS[name])
    with serving(folder) as server:
        schemas = server.http.get("/openapi.json").json()["components"]["schemas"]
    for schema, kinds in ("PutEntry", attributes.KINDS), ("Search", attributes.ALL_KINDS):
        for field, choices in ("kind", kinds), ("stratum", attributes.STRATA), ("grade", attributes.GRADES):
            assert json.dumps(sorted(choices)) in json.dumps(schemas[schema]["properties"][field])


def test_the_request_of_a_keyed_revert_can_be_listed(folder, path):
    revert(folder, seqs=[Memory(folder).put("k", 1)], idempotency_key="once")
    assert "asks for a revert" in cli("log", path).stdout

"""Nothing is served without a token, and nothing outside a token's scope leaks or changes, on any route."""

import json
import socket
import time
from itertools import product

import msgspec
import pytest
from support_bot import chat

from eventstore import EventStore, Memory, NewEvent, check_health, erase_before, revert
from eventstore.tools.access import revoke_token
from eventstore.tools.access.tokens import RIGHTS
from eventstore.tools.adapters.langgraph import LangGraphSaver
from eventstore.tools.server.api import ROUTES
from serving import Api, serving
from support import seqs

ALICE = "users/alice"
SECRET = "classified"  # It stands in every text, key, namespace, actor and run outside the scope.
OUTSIDE = (f"users/{SECRET}", f"{ALICE}-{SECRET}", "users", f"{SECRET}/{ALICE}")

# The least that each route needs to succeed. A test fails for a route that is missing here.
VALID = {
    "get_entry": {"key": "own"},
    "put_entry": {"key": "own", "value": "mine"},
    "delete_entry": {"key": "own"},
    "write_batch": {"writes": [{"op": "put", "key": "own", "value": 1}, {"op": "add_message", "content": "x"}]},
    "list_changes": {"start": 0},
    "add_message": {"content": "hello"},
    "search": {"query": "shared words", "below": True, "record": True},
    "build_context": {"query": "shared words", "record": True, "api": "openai-chat"},
    "get_receipt": {"seq": "receipt"},
    "why": {"key": "derived"},
    "impact": {"key": "own"},
    "revert": {"to": 0, "derived": True, "rewind_threads": True},
    "erase": {"namespace": ALICE, "key": "derived", "derived": True, "purge": False},
    "prove": {"seq": "receipt", "with_event": True},
    "append_events": {"events": [{"type": "note"}], "expect": [{"key": "none", "seq": 0}]},
    "follow": {"after": 0},
    "export": {"history": True},
    "list_conversations": {"below": True},
}
WHOLE_STORE = ("check_health", "get_metrics")
EACH_ROUTE = pytest.mark.parametrize("route", ROUTES, ids=lambda route: route.handler.__name__)


class World:
    """Alice's namespace, and others that are tied to it by every kind of link, in both directions."""

    def __init__(self, store):
        self.store, alice = store, Memory(store, ALICE, actor="app", run="shared-run")
        self.own = alice.put("own", "shared words")
        self.receipt = alice.record(alice.context())
        self.copied = alice.put("copied", "shared words")
        others = [Memory(store, name, actor=SECRET, run="shared-run") for name in OUTSIDE]
        for other in others:
            self.foreign = other.put(SECRET, f"shared words {SECRET}", metadata={SECRET: 1}, causes=[self.own])
            other.put("own", SECRET, reason=SECRET)
            said = other.add_message(f"shared words {SECRET}", conversation=SECRET, author=SECRET)
            self.foreign_receipt = other.record(other.context(include=[alice]))
        self.mixed_receipt = alice.record(alice.context(query="shared words", include=others))
        self.derived = alice.put("derived", "shared words", causes=[self.foreign, said, self.mixed_receipt])
        alice.add_message("shared words", causes=[self.foreign_receipt])
        others[0].put("exposed", SECRET, causes=[self.receipt])
        store.append([NewEvent(type=SECRET, namespace=OUTSIDE[0], run=SECRET, data=SECRET, sources=[self.copied])])
        chat(store, SECRET, SECRET)
        self.before = self.outside()

    def outside(self):
        return [each for each in self.store.read() if each.namespace != ALICE and not each.namespace.startswith(".")]

    def valid(self, route):
        arguments = VALID.get(route.handler.__name__, {})
        return {name: self.receipt.seq if value == "receipt" else value for name, value in arguments.items()}

    def ask(self, api, route, arguments):
        """Return the status and text of an answer, which must neither hold nor have changed anything foreign."""
        if route.path == "/v1/feed":
            last = Memory(self.store, ALICE).put("last", "the end of the feed")
            with api.http.stream("GET", route.path, params=arguments, headers=api.headers) as response:
                lines = response.iter_lines()
                text = "\n".join(iter(lambda: next(lines, f"id: {last.seq}"), f"id: {last.seq}"))
        else:
            text = (response := api.send(route.method, route.path, arguments)).text
        assert SECRET not in text
        assert self.outside() == self.before
        for line in text.splitlines():
            if line.startswith(('{"', "data: ")) and route.path != "/v1/export":
                assert set(seqs_named(json.loads(line.removeprefix("data: ")))).isdisjoint(seqs(self.before))
        return response.status_code, text


def seqs_named(value):
    """Yield the seqs of the events that a result names. A point is only a position."""
    for name, part in value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ():
        if name in ("causes", "sources", "reverted", "derived", "exposed", "cited", "spans") and isinstance(part, list):
            for each in part:
                yield from [each] if type(each) is int else range(each[0], each[1] + 1) if type(each) is list else ()
        if name != "point":
            yield from [part] if name == "seq" else seqs_named(part)


def variants(kind, arguments, choices):
    """Yield a route's arguments with each field of these names, at any depth, set to each choice."""
    for field in msgspec.structs.fields(kind):
        is_list = field.default_factory is list
        for choice in choices.get(field.name, ()):
            rest = {name: value for name, value in arguments.items() if (name, field.name) != ("key", "seq")}
            yield rest | {field.name: [choice] if is_list else choice}
        members = msgspec.inspect.type_info(field.type)
        while isinstance(members, msgspec.inspect.Metadata | msgspec.inspect.ListType):
            members = getattr(members, "item_type", None) or members.type
        for member in getattr(members, "types", [members]):
            for position, item in enumerate(arguments.get(field.name, ()) if hasattr(member, "fields") else ()):
                if item.get("op") == member.tag:
                    for changed in variants(member.cls, item, {k: v for k, v in choices.items() if k != "seq"}):
                        yield arguments | {field.name: [*arguments[field.name][:position], changed]}


@pytest.fixture
def world():
    with EventStore.in_memory() as store, serving(store) as server:
        world = World(store)
        world.server = server
        yield world


@EACH_ROUTE
def test_a_route_reaches_nothing_outside_the_scope(world, route):
    api, valid = world.server.api(), world.valid(route)
    far = 10**6
    namespaces = dict.fromkeys(("namespace", "include"), (*OUTSIDE, "users/nobody"))
    refusals = [world.ask(api, route, each) for each in variants(route.arguments, valid, namespaces)]
    assert len(set(refusals)) <= 1, "A namespace that exists must be refused like one that does not."
    assert all(status == 403 for status, _ in refusals)
    assert refusals or "namespace" not in route.arguments.__struct_fields__
    for each in variants(route.arguments, valid, dict.fromkeys(namespaces, (".tokens", ".log", f"{ALICE}/", ""))):
        assert world.ask(api, route, each)[0] == 400
    fields = ("seq", "seqs", "causes", "sources", "exclude")
    absent = [world.ask(api, route, each) for each in variants(route.arguments, valid, dict.fromkeys(fields, (far,)))]
    assert all(status == 404 for status, _ in absent)
    for seq in (world.foreign.seq, world.foreign_receipt.seq, world.store.head.seq):
        found = [
            world.ask(api, route, each) for each in variants(route.arguments, valid, dict.fromkeys(fields, (seq,)))
        ]
        assert found == [(status, text.replace(str(far), str(seq))) for status, text in absent]
    linked = {
        "seq": (world.own.seq, world.derived.seq, world.mixed_receipt.seq),
        "seqs": (world.own.seq,),
        "key": ("copied", "derived", "own") if route.path == "/v1/why" else (),
        "runs": (SECRET, "shared-run"),
        "written_by": (SECRET,),
        "format": ("markdown", "csv"),
    }
    assert world.ask(api, route, valid)[0] == (403 if route.handler.__name__ in WHOLE_STORE else 200)
    for each in variants(route.arguments, valid, linked):
        assert world.ask(api, route, each)[0] in (200, 400, 403, 404)


def test_every_field_that_names_a_namespace_or_a_seq_is_among_those_tried():
    """A new field must be put into one of these sets, and if it can reach data, into the test above."""
    tried = "namespace include seq seqs causes sources exclude key runs written_by format"
    filters = "exclude_namespaces exclude_runs type actor run where kind stratum grade conversation query below"
    points = "at after start to since until valid_at valid_since valid_from valid_until timestamp checkpoint cursor"
    content = "value content data metadata role author tool_calls tool_call_id reason weight ttl version writes events"
    options = (
        "expect limit reverse include_expired include_chosen record budget_tokens api depth derived cited purge "
        "dry_run rewind_threads with_event history chain_only all_words"
    )
    known = set(f"{tried} {filters} {points} {content} {options}".split())
    assert {name for route in ROUTES for name in route.arguments.__struct_fields__} <= known


def test_an_erasure_that_would_cross_the_scope_erases_nothing(world):
    api, [route] = world.server.api(), [each for each in ROUTES if each.path == "/v1/erase"]
    head = world.store.head.seq
    for arguments, dry_run in product(
        ({}, {"key": "copied"}, {"key": "own", "derived": True}, {"key": "derived", "cited": True}), (False, True)
    ):
        assert world.ask(api, route, {"namespace": ALICE, "dry_run": dry_run, **arguments})[0] == 403
    assert world.store.head.seq == head
    assert world.ask(api, route, {"namespace": ALICE, "key": "own"})[0] == 200
    assert world.server.api(None).post("erase", namespace=ALICE)["by_namespace"].keys() == {ALICE, OUTSIDE[0]}


def test_a_wider_token_sees_what_the_narrow_one_does_not(world):
    narrow, wide = world.server.api(), world.server.api([ALICE, *OUTSIDE])
    assert narrow.get("entry", key="derived")["causes"] == [world.mixed_receipt.seq]
    assert wide.get("entry", key="derived")["causes"] == list(world.derived.causes)
    assert (narrow.get("why", key="derived")["has_more"], wide.get("why", key="derived")["has_more"]) == (True, False)
    narrow.get("receipt", seq=world.mixed_receipt.seq, status=403)
    assert SECRET in wide.get("receipt", seq=world.mixed_receipt.seq)["text"]
    listed = [each["seq"] for each in wide.pages("events")]
    assert listed == [each.seq for each in world.store.read() if not each.namespace.startswith(("langgraph", "."))]
    assert "eventstore.token" not in {each["type"] for each in world.server.api(None).pages("events")}


def test_every_route_needs_its_right(world):
    for route in (each for each in ROUTES if each.right):
        api = world.server.api(None, [right for right in RIGHTS if right != route.right])
        head = world.store.head.seq
        assert api.send(route.method, route.path, world.valid(route)).status_code == 403
        assert world.store.head.seq == head
    reader = world.server.api(rights=["read"])
    for name in ("search", "context"):
        assert reader.post(name, query="words")["receipt"] is None
        reader.post(name, query="words", record=True, status=403)
    assert "shared" not in str(world.server.api(rights=["write"]).put("own", 1))


def test_a_token_without_namespaces_gets_metrics_and_no_data(world):
    api = world.server.api([])
    assert api.send("GET", "/metrics").status_code == 200
    for route in ROUTES:
        assert "words" not in world.ask(api, route, world.valid(route) | {"namespace": ALICE})[1]
    assert (api.pages("events"), api.pages("namespaces")) == ([], [])


def test_every_route_answers_401_before_it_looks_at_the_request(server, store, clock):
    good, expired, revoked = server.api(), server.api(expires_at=clock.move(days=1).date()), server.api(name="old")
    assert [each.get("token")["namespaces"] for each in (good, expired, revoked)] == [[ALICE]] * 3
    clock.move(days=1)
    revoke_token(store, "old")
    wrong = [f"Bearer {expired.token}", f"Bearer {revoked.token}", f"Basic {good.token}", good.token, "Bearer", None]
    wrong += [f"Bearer {good.token[:-1]}", f"Bearer es_{'0' * 64}", f"Bearer {good.get('token')['id']}"]
    others = [("POST", "/mcp"), ("GET", "/"), ("PATCH", "/v1/entry"), ("OPTIONS", "/v1/entry"), ("GET", "/livez/")]
    for number, (method, path) in enumerate([*((route.method, route.path) for route in ROUTES), *others]):
        for header in wrong if number < 2 else wrong[number % len(wrong) :][:1]:
            headers = {"Host": "evil.example"} | ({"Authorization": header} if header else {})
            response = server.http.request(method, f"{path}?token={good.token}&%ff", headers=headers, content=b"{")
            assert (response.status_code, response.json()["error"]["code"]) == (401, "unauthorized")
            assert response.headers["WWW-Authenticate"] == "Bearer"
    for path in ("/livez", "/readyz", "/openapi.json"):
        assert server.http.get(path, headers={"Host": "pod.example"}).status_code == 200


def test_a_request_cannot_be_held_back_until_after_a_revocation(folder):
    with serving(folder) as server, socket.create_connection(("127.0.0.1", server.port)) as connection:
        api, body = server.api(), b'{"key": "k", "value": 1}'
        head = f"PUT /v1/entry HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {api.token}\r\nExpect: 100-continue"
        connection.sendall(f"{head}\r\nContent-Length: {len(body)}\r\n\r\n".encode())
        assert b" 100 " in connection.recv(1000)
        revoke_token(folder, "app")
        time.sleep(0.01)
        connection.sendall(body)
        assert b" 401 " in connection.recv(1000)


def test_host_and_origin_are_checked(folder):
    with serving(folder, allowed_hosts=["Memory.example"], allowed_origins=["https://App.example:443/"]) as server:
        api = server.api()
        for host in ("localhost:1", "127.0.0.1", "[::1]:8420", "memory.example", "MEMORY.example:443"):
            api.get("token", headers={"Host": host})
        for host in ("evil.example", "localhost.evil.example", "127.0.0.1.evil.example", "[", "memory.example.evil"):
            api.get("token", headers={"Host": host}, status=421)
        for origin in ("null", "http://app.example", "https://app.example.evil", server.url):
            api.get("token", headers={"Origin": origin}, status=403)
            assert api.send("POST", "/mcp", {}, {"Origin": origin}).status_code == 403
        allowed = {"Origin": "https://app.example"}
        assert api.send("GET", "/v1/token", None, allowed).headers["Access-Control-Allow-Origin"] == allowed["Origin"]
        asks = allowed | {"Access-Control-Request-Method": "PUT", "Access-Control-Request-Headers": "authorization"}
        assert Api(server.http, None).send("OPTIONS", "/v1/entry", None, asks).status_code == 200


def test_a_namespaces_list_of_writers_holds_the_tokens_name_to_it(server, store):
    Memory(store, ALICE, actor="editor").configure(writers=["editor"])
    assert server.api(name="intruder").put("k", 1, status=403)["code"] == "forbidden"
    server.api(name="editor").put("k", 1)
    events = [{"type": "note", "namespace": f"{ALICE}/notes"}, {"type": "note", "key": "k"}]
    server.api(name="intruder").post("events", events=events, status=403)
    server.api(name="editor").post("events", events=events)


def test_the_types_that_the_store_interprets_cannot_be_forged(api):
    for event_type in ("eventstore.token", "memory.put", "langgraph.checkpoint"):
        api.post("events", events=[{"type": event_type}], status=400)


def test_an_error_names_no_receipt_outside_the_scope(world):
    citing = Memory(world.store, ALICE).put("citing", 1, causes=[world.foreign_receipt])
    refusal = world.server.api().get("receipt", seq=citing.seq, status=400)["message"]
    assert refusal == f"Event {citing.seq} is a memory.put, not a receipt."


def test_a_receipts_event_says_nothing_of_the_pieces_outside_the_scope(world):
    api, seq = world.server.api(), world.mixed_receipt.seq
    listed = {each["seq"]: each for each in api.pages("events")}
    [effect] = [each for each in api.pages("impact", seq=world.own.seq) if each["seq"] == seq]
    for event in (listed[seq], effect, api.get("why", key="derived")["causes"][0]["event"]):
        assert event["data"].keys() == {"of", "point", "shown"}
        assert event["data"]["shown"] == len(event["causes"]) == 2
    assert listed[world.receipt.seq]["data"].keys() == world.receipt.data.keys()


def test_events_under_the_stores_own_keys_break_no_read_and_no_scan(world):
    store, api = world.store, world.server.api(None)
    names = {(each.namespace, each.key) for each in store.read() if not each.namespace.startswith(".")}
    names |= {(name, key) for name, _ in names for key in ("memory.settings", "langgraph.thread", "checkpoint/z")}
    answers = {name: api.pages("history", namespace=name) for name, _ in names}
    checkpoints = list(LangGraphSaver(store).list(None))
    assert checkpoints
    events = [{"type": "note", "namespace": name, "key": key, "data": [1]} for name, key in names]
    accepted = [api.send("POST", "/v1/events", {"events": [each]}).status_code for each in events]
    assert set(accepted) <= {200, 400}
    assert accepted.count(200) > len(answers)
    for name, history in answers.items():
        assert api.pages("history", namespace=name) == history
        assert api.get("export", namespace=name, history=True)
    thread_keys = [each for each in names if each[0].startswith("langgraph/threads") and each[1] != "memory.settings"]
    assert thread_keys
    for name, key in thread_keys:
        api.put(key, 1, namespace=name)
    assert list(LangGraphSaver(store).list(None)) == checkpoints
    assert revert(store, to=0, rewind_threads=True).reverted
    assert erase_before(store, store.point().time, purge=False).events
    assert check_health(store).ok

"""The MCP server with --graph: what its nine tools do, and that the reference server does the same."""

import json
import os
import random

import pytest

from eventstore import EventStore, Memory, check_health, revert
from eventstore.tools.formats.mcp_graph import Entity
from eventstore.tools.importers import import_file
from eventstore.tools.mcp.graph import edit_graph
from eventstore.tools.mcp.graph_tools import GRAPH_TOOLS
from mcp_client import caller, connected, content, emptied, serving
from sampling import amount
from support import COMMAND, drop_caches, files_holding, running, samples, writer_lock_held

NAMES = ["Ada", "ada", "Zoë", "A/B", "A%2FB", "", " ", "ΟΔΟΣ", "İz", "a\nb\0", "🧠" * 300, "🧠" * 300 + "!"]
TEXTS = ["likes tea", "Likes TEA", "", "Straße 5", '"quoted" \\ \x1b\x7f\u2028', "成语", "007", "ada"]
KINDS = ["person", "knows", "a/b", ""]


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    path = tmp_path_factory.mktemp("mcp") / "agent.mem"
    with serving(path, "-n", "users/alice", "--graph") as session, EventStore(path, create=False) as store:
        yield session, store
        assert check_health(store).ok


@pytest.fixture
def server(shared, memory):
    return shared[0]


@pytest.fixture
def store(shared):
    return shared[1]


@pytest.fixture
def memory(store):
    return emptied(store)


def entity(name, *observations, kind="person"):
    return {"name": name, "entityType": kind, "observations": list(observations)}


def relation(source, target, kind="knows"):
    return {"from": source, "to": target, "relationType": kind}


def adding(name, *contents):
    return {"entityName": name, "contents": list(contents)}


def names(server):
    return [each["name"] for each in server.call("read_graph")["entities"]]


def test_the_nine_tools_have_the_shapes_that_their_callers_know(server):
    shapes = {
        name: [*tool.input_schema["properties"], *tool.output_schema["required"]] for name, tool in server.tools.items()
    }
    assert shapes == {
        "create_entities": ["entities", "entities"],
        "create_relations": ["relations", "relations"],
        "add_observations": ["observations", "results"],
        "delete_entities": ["entityNames", "success", "message"],
        "delete_observations": ["deletions", "success", "message"],
        "delete_relations": ["relations", "success", "message"],
        "read_graph": ["cursor", "entities", "relations"],
        "search_nodes": ["query", "cursor", "entities", "relations"],
        "open_nodes": ["names", "cursor", "entities", "relations"],
    }
    assert [tool.annotations.read_only_hint for tool in server.tools.values()] == [False] * 6 + [True] * 3


def test_creating_returns_what_is_new_and_leaves_what_exists(server, memory):
    server.call("create_entities", entities=[entity(name, "first") for name in NAMES])
    _, [text], _ = server.answer("create_entities", {"entities": [entity("Ada", "second"), entity("Émile") | {"x": 1}]})
    assert text == json.dumps([entity("Émile")], indent=2, ensure_ascii=False)
    links = [relation("A/B", "nobody"), relation("A", "nobody", "B/knows"), relation("A%2FB", "nobody")]
    assert server.call("create_relations", relations=links[:1]) == {"relations": links[:1]}
    assert server.call("create_relations", relations=links) == {"relations": links[1:]}
    entities = [*(entity(name, "first") for name in NAMES), entity("Émile")]
    assert server.call("read_graph") == {"entities": entities, "relations": links}
    assert (memory.get("entity/Ada").value, memory.get("entity/Ada").actor) == (entity("Ada", "first"), "desk")


def test_a_repeat_in_one_call_is_merged(server):
    made = server.call("create_entities", entities=[entity("Ada", "a", "b"), entity("Ada", "b", "c", kind="ship")])
    assert made["entities"] == server.call("read_graph")["entities"] == [entity("Ada", "a", "b", "c")]
    assert len(server.call("create_relations", relations=[relation("Ada", "Bo")] * 2)["relations"]) == 1


def test_observations_are_added_all_or_none_and_only_changes_are_written(server, memory):
    server.call("create_entities", entities=[entity("Ada", "a")])
    added = server.call("add_observations", observations=[adding("Ada", "a", "b", "b"), adding("Ada", "b", "c")])
    assert [each["addedObservations"] for each in added["results"]] == [["b", "b"], ["c"]]
    refusal = server.refusal("add_observations", observations=[adding("Ada", "d"), adding("Bo", "e")])
    assert refusal == "Entity with name Bo not found"
    assert "`$.entities[0].name`" in server.refusal("create_entities", entities=[entity(5)])
    server.call("add_observations", observations=[adding("Ada", "a")])
    deletions = [{"entityName": name, "observations": ["b", "unknown"]} for name in ("Ada", "Bo")]
    for _ in range(2):
        assert server.answer("delete_observations", {"deletions": deletions})[1] == [
            "Observations deleted successfully"
        ]
    assert [entry.value["observations"] for entry in memory.history()] == [["a"], ["a", "b", "b", "c"], ["a", "c"]]


def test_deleting_a_name_takes_its_relations_along_even_if_it_is_no_entity(server):
    server.call("create_entities", entities=[entity("Ada"), entity("Bo")])
    links = [
        relation("Ada", "Bo"),
        relation("Bo", "Ada"),
        relation("Bo", "Cy"),
        relation("Bo", "Di"),
        relation("Di", "Bo"),
    ]
    server.call("create_relations", relations=links)
    done = server.call("delete_entities", entityNames=["Ada", "Cy", "Ada"])
    assert done == {"success": True, "message": "Entities deleted successfully"}
    server.call("delete_relations", relations=[links[3], relation("Di", "Bo", "likes")])
    assert server.call("read_graph") == {"entities": [entity("Bo")], "relations": links[4:]}


def test_searching_and_opening_give_entities_in_order_with_the_relations_at_either_end(server):
    zed, ada, boat = entity("Zed", "Drinks TEA"), entity("Ada"), entity("Boat", kind="steamer")
    links = [relation("Zed", "nobody"), relation("Ada", "Boat"), relation("Ada", "Ada")]
    server.call("create_entities", entities=[zed, ada, boat])
    server.call("create_relations", relations=links)
    assert server.call("search_nodes", query="Tea") == {"entities": [zed, boat], "relations": links[:2]}
    for apart in ("tea drinks", " zed,\tTEA? ", '"drink" "Zed"', "Zed: (dri*) tea."):
        assert server.call("search_nodes", query=apart) == {"entities": [zed], "relations": links[:1]}
    assert server.call("search_nodes", query="tea Ada") == {"entities": [], "relations": []}
    assert server.call("search_nodes", query="") == server.call("read_graph")
    assert server.call("open_nodes", names=["Boat", "ada", "nobody", "Zed"]) == server.call("search_nodes", query="tea")


def test_the_order_is_that_of_creation_also_after_a_revert_and_without_caches(server, store):
    server.call("create_entities", entities=[entity("Cy"), entity("Bo"), entity("Ada")])
    start = store.head.seq
    server.call("add_observations", observations=[adding("Cy", "is still first")])
    server.call("delete_entities", entityNames=["Bo"])
    server.call("create_entities", entities=[entity("Bo"), entity("Di")])
    assert names(server) == ["Cy", "Ada", "Bo", "Di"]
    undone = revert(store, to=start)
    assert server.call("read_graph")["entities"] == [entity("Cy"), entity("Bo"), entity("Ada")]
    revert(store, runs=[undone.run])
    assert names(server) == ["Cy", "Ada", "Bo", "Di"]
    drop_caches(store)
    assert names(server) == ["Cy", "Ada", "Bo", "Di"]


def test_an_imported_file_is_served_in_its_order_and_the_connection_can_be_reverted(server, store, memory, tmp_path):
    graph = {"entities": [entity("Zoë", "sails"), entity("Ada")], "relations": [relation("Zoë", "A/S Boat", "owns")]}
    (tmp_path / "memory.json").write_text(json.dumps(graph))
    import_file(store, tmp_path / "memory.json", namespace="users/alice")
    assert server.call("read_graph") == graph
    server.call("delete_entities", entityNames=["Zoë"])
    run = memory.history()[-1].run
    assert f"--run={run} " in server.client.instructions
    revert(store, runs=[run])
    assert server.call("read_graph") == graph


def test_the_file_that_the_reference_server_wrote_is_served_as_it_stands(server, store):
    file = samples("imports") / "mcp_memory.jsonl"
    import_file(store, file, namespace="users/alice")
    graph = server.call("read_graph")
    lines = [json.loads(line) for line in file.read_text().split("\n")]
    assert [*graph["entities"], *graph["relations"]] == [
        {k: v for k, v in line.items() if k != "type"} for line in lines
    ]


def test_other_entries_and_namespaces_are_no_part_of_the_graph_and_are_left_alone(server, store, memory):
    for namespace in ("users", "users/bob", "users/alice/private"):
        Memory(store, namespace).put("entity/Bo", entity("Bo"))
    memory.put("home", "Oslo")
    memory.put("entity/Cy", "not an entity")
    memory.put("entity/Di", entity("Another"))
    memory.put("entity/Ada", entity("Ada") | {"born": 1815})
    assert names(server) == ["Ada"]
    assert "not a valid entity" in server.refusal("create_entities", entities=[entity("Ed"), entity("Cy")])
    head = store.head
    server.call("delete_entities", entityNames=["Bo", "../bob/entity/Bo", "home"])
    assert store.head == head
    server.call("add_observations", observations=[adding("Ada", "counts")])
    assert memory.get("entity/Ada").value == entity("Ada", "counts") | {"born": 1815}


def test_history_keeps_what_was_deleted_until_it_is_erased(server, store):
    server.call("create_entities", entities=[entity("Bo-4711", "diagnosis-4711"), entity("Ada")])
    assert names(server) == ["Bo-4711", "Ada"]
    server.call("delete_entities", entityNames=["Bo-4711"])
    assert files_holding(store.path, "diagnosis-4711") != []
    store.erase("users/alice", "entity/Bo-4711")
    assert (names(server), files_holding(store.path, "Bo-4711", "diagnosis-4711")) == (["Ada"], [])


def test_entries_that_others_gave_a_time_come_and_go_with_the_clock(clock):
    store = EventStore.in_memory(clock=clock)
    memory, call = Memory(store, "users/alice"), caller(store, GRAPH_TOOLS.tools)
    memory.put("entity/Ada", entity("Ada", "later"), valid_from="2026-03-02")
    memory.put("entity/Ada", entity("Ada", "now"))
    memory.put("entity/Bo", entity("Bo"), ttl=60)
    memory.put("entity/Cy", entity("Cy"), valid_until="2026-03-02")
    assert [each["observations"] for each in call("read_graph")["entities"]] == [["now"], [], []]
    clock.move(days=1)
    assert [each["observations"] for each in call("read_graph")["entities"]] == [["later"]]


def check_parallel_writes(servers):
    def at_once(tool, arguments_of):
        return list(map(content, [servers[n % len(servers)].send(tool, arguments_of(n)) for n in range(20)]))

    made = at_once("create_entities", lambda n: {"entities": [entity(f"e{n}"), entity("hub")]})
    assert sum(len(each["entities"]) for each in made) == 21
    added = at_once("add_observations", lambda n: {"observations": [adding("hub", f"fact {n}", "shared")]})
    assert sum(len(each["results"][0]["addedObservations"]) for each in added) == 21
    at_once("create_relations", lambda n: {"relations": [relation("hub", f"e{n}")]})
    for server in servers:
        graph, [hub] = server.call("read_graph"), server.call("open_nodes", names=["hub"])["entities"]
        assert (len(graph["entities"]), len(graph["relations"])) == (21, 20)
        assert sorted(hub["observations"]) == sorted(["shared", *(f"fact {n}" for n in range(20))])
    at_once("delete_observations", lambda n: {"deletions": [{"entityName": "hub", "observations": [f"fact {n}"]}]})
    assert servers[0].call("open_nodes", names=["hub"])["entities"] == [entity("hub", "shared")]


def test_twenty_parallel_writes_are_all_kept(server):
    check_parallel_writes([server])


def test_twenty_parallel_writes_through_two_servers_are_all_kept(server, store, memory):
    with serving(store.path, "-n", "users/alice", "--graph", name="laptop") as second:
        check_parallel_writes([server, second])
    assert len({(entry.actor, entry.run) for entry in memory.history("entity/hub")}) == 2


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("add_observations", {"observations": [adding("Ada", "came between")]}),
        ("create_relations", {"relations": [relation("Bo", "Ada")]}),
    ],
)
def test_a_change_is_planned_anew_if_another_server_comes_between(server, memory, tool, arguments):
    server.call("create_entities", entities=[entity("Ada")])
    attempts = []

    def work(edit):
        edit.delete("entity/Ada", Entity)
        edit.delete_relations_of(["Ada"])
        attempts.append(attempts or server.call(tool, **arguments))

    edit_graph(memory, work)
    assert (len(attempts), memory.entries()) == (2, [])


def test_calls_that_are_sent_at_once_take_effect_in_their_order(server):
    calls = [
        ("create_entities", {"entities": [entity("Ada")]}),
        ("add_observations", {"observations": [adding("Ada", "a")]}),
        ("open_nodes", {"names": ["Ada"]}),
    ]
    assert list(map(content, [server.send(*call) for call in calls]))[-1]["entities"] == [entity("Ada", "a")]


def test_a_call_does_not_overtake_one_that_was_cancelled_while_it_waited_to_write(path):
    hello = {"protocolVersion": "2024-11-05", "capabilities": {}, "clientInfo": {"name": "desk", "version": "1"}}
    with running([COMMAND, "mcp", path, "--graph"]) as process:
        answers = {}

        def send(method, params, **message):
            message |= {"jsonrpc": "2.0", "method": method, "params": params}
            print(json.dumps(message), file=process.stdin, flush=True)

        def answer(number):
            while number not in answers:
                message = json.loads(process.stdout.readline())
                answers[message["id"]] = message
            return answers[number]["result"]

        def let_it_begin(first_ping):
            for number in range(first_ping, first_ping + 30):
                send("ping", {}, id=number)
                answer(number)

        send("initialize", hello, id=0)
        answer(0)
        send("notifications/initialized", {})
        with writer_lock_held(path):
            send("tools/call", {"name": "create_entities", "arguments": {"entities": [entity("Ada")]}}, id=1)
            let_it_begin(100)
            send("notifications/cancelled", {"requestId": 1})
            send("tools/call", {"name": "delete_entities", "arguments": {"entityNames": ["Ada"]}}, id=2)
            let_it_begin(200)
        assert answer(2)["structuredContent"]["success"]
        send("tools/call", {"name": "create_entities", "arguments": {"entities": [entity("Bob")]}}, id=3)
        answer(3)
    with EventStore(path) as store:
        assert [entry.key for entry in Memory(store).entries()] == ["entity/Bob"]


def test_a_change_to_an_entity_keeps_its_stratum_and_its_expiry(server, memory):
    first = memory.put("entity/Ada", entity("Ada", "a"), stratum="identity", ttl=3600)
    server.call("add_observations", observations=[adding("Ada", "b")])
    changed = memory.get("entity/Ada")
    assert changed.value == entity("Ada", "a", "b")
    assert (changed.stratum, changed.expires_at) == ("identity", first.expires_at)


def test_read_only_offers_the_three_tools_that_read(server, store):
    server.call("create_entities", entities=[entity("Ada")])
    with serving(store.path, "-n", "users/alice", "--graph", "--read-only") as reader:
        assert list(reader.tools) == ["read_graph", "search_nodes", "open_nodes"]
        assert "read-only" in reader.refusal("delete_entities", entityNames=["Ada"])
        assert names(reader) == ["Ada"]


@pytest.fixture
def reference(tmp_path):
    if not (script := os.environ.get("EVENTSTORE_MCP_REFERENCE")):
        pytest.skip("EVENTSTORE_MCP_REFERENCE does not name dist/index.js of @modelcontextprotocol/server-memory")
    with connected(["node", script], env={"MEMORY_FILE_PATH": str(tmp_path / "memory.jsonl")}) as session:
        yield session


def bare(schema):
    """Without its prose, its dialect, and the optional fields for pages."""
    if type(schema) is not dict:
        return schema
    ignored = "description", "$schema", "cursor", "nextCursor", "note"
    return {name: bare(part) for name, part in schema.items() if name not in ignored}


def random_call(chance):
    """No call repeats a name or a relation that it creates, which the reference server would store twice."""

    def some(choices):
        return chance.choices(choices, k=chance.randint(0, 3))

    distinct = chance.sample(NAMES, chance.randint(0, 3))
    links = [relation(name, chance.choice(NAMES[:4]), chance.choice(KINDS[:2])) for name in distinct]
    text = chance.choice(chance.choice(NAMES + TEXTS + KINDS).split() or [""])  # Several words find more here.
    calls = [
        ("create_entities", {"entities": [entity(n, *some(TEXTS), kind=chance.choice(KINDS)) for n in distinct]}),
        ("create_relations", {"relations": links}),
        ("add_observations", {"observations": [adding(name, *some(TEXTS)) for name in some(NAMES)]}),
        ("delete_entities", {"entityNames": some(NAMES)}),
        ("delete_observations", {"deletions": [{"entityName": n, "observations": some(TEXTS)} for n in some(NAMES)]}),
        ("delete_relations", {"relations": links * 2}),
        ("read_graph", {}),
        ("search_nodes", {"query": chance.choice([str.upper, str.lower])(text[chance.randint(0, 2) :])}),
        ("open_nodes", {"names": some(NAMES)}),
    ]
    return chance.choices(calls, [3, 3, 3, 1, 2, 2, 2, 2, 2])[0]


def test_the_reference_server_has_the_same_tools_and_refuses_the_same_arguments(server, reference):
    assert list(server.tools) == list(reference.tools)
    for ours, theirs in zip(server.tools.values(), reference.tools.values(), strict=True):
        assert bare(ours.input_schema) == bare(theirs.input_schema)
        assert bare(ours.output_schema) == bare(theirs.output_schema)
        assert ours.annotations == theirs.annotations
        for field in theirs.input_schema["properties"]:
            for value in (None, 5, "[]", [], [5], [None], ["a"], [{}], [entity(5)], [entity("a", 5)], {}):
                call = ours.name, {field: value, "unknown": 1}
                assert server.answer(*call)[0] == reference.answer(*call)[0], call


@pytest.mark.parametrize("seed", range(2))
def test_the_reference_server_gives_the_same_answers(server, store, reference, tmp_path, seed):
    chance = random.Random(seed)
    for step in range(steps := amount(100, long=200)):
        call = random_call(chance)
        assert server.answer(*call) == reference.answer(*call), (step, call)
        if step == steps // 2:  # Go on from an import of its file.
            emptied(store)
            import_file(store, tmp_path / "memory.jsonl", namespace="users/alice")
    assert server.answer("read_graph", {}) == reference.answer("read_graph", {})

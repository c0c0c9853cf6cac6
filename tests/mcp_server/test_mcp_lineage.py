"""What each MCP tool shows is cited by the connection's later writes, and nothing else is."""

import pytest

from eventstore import Beliefs, impact, revert, why
from eventstore.tools.mcp.agent_tools import agent_tools
from eventstore.tools.mcp.graph_tools import GRAPH_TOOLS
from eventstore.tools.mcp.memory_tools import memory_tools
from eventstore.tools.mcp.shell_commands import ShellCommands
from mcp_client import caller
from support import keys

TOOLS = [*memory_tools(ShellCommands("eventstore", "/store", "users/alice")).tools, *agent_tools([])]


@pytest.fixture
def call(store):
    return caller(store, TOOLS)


def entity(name, *observations):
    return {"name": name, "entityType": "person", "observations": list(observations)}


def reached(store, source):
    return [(each.key, each.via, each.depth) for each in impact(store, source) if each.type != "memory.receipt"]


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("recall", {"query": "bank"}),
        ("history", {"key": "bank"}),
        ("history", {"before": 2}),
        ("memory_at", {"key": "bank"}),
        ("memory_at", {"limit": 1}),
        ("remember", {"key": "bank", "value": "NO93"}),
        ("context", {"budget_tokens": 12, "query": "bank"}),
        ("shown", {"receipt": 3}),
    ],
)
def test_a_revert_undoes_what_was_written_after_a_tool_showed_an_entry(store, memory, call, tool, arguments):
    poison, unseen = memory.put("bank", "XX00"), memory.put("zoo", "animals " * 100)
    memory.record(memory.search("bank"))
    call("remember", key="before", value="v")
    assert "XX00" in str(call(tool, **arguments))
    caller(store, TOOLS)("remember", key="other", value="v")
    call("remember", key="after", value="v")
    call("forget", key="before")
    assert reached(store, poison) == [("after", "exposure", 1), ("before", "exposure", 1)]
    assert impact(store, unseen) == []
    revert(store, seqs=[poison])
    assert set(keys(memory.entries())) - {"bank"} == {"before", "other", "zoo"}


def test_what_a_filter_or_the_end_of_a_page_left_out_is_not_cited(store, memory, call):
    written = [memory.put(f"k{number:02}", "tea " * 1000) for number in range(50)]
    call("memory_at", key="k49", where={"topic": "none"})
    call("memory_at", key="k49", kind="anchor")
    page = [each["seq"] for each in call("recall", query="tea", limit=50)["entries"]]
    assert len(page) < len(written)
    assert why(store, call("remember", key="after", value="v")["seq"]).event.causes == tuple(page)


def test_why_gives_the_latest_context_and_still_leads_to_the_entries_of_earlier_ones(store, memory, call):
    old = memory.put("bank", "XX00")
    call("context")
    memory.put("bank", "NO93")
    latest = call("context")
    prompt, earlier = why(store, call("remember", key="after", value="v")["seq"]).causes
    assert (prompt.shown.text, prompt.shown.is_exact, earlier.event.seq) == (latest["text"], True, old.seq)


def test_an_answer_cites_the_message_that_prompted_it(store, call):
    question = call("add_message", content="Where do I live?")
    answer = call("add_message", content="In Oslo", role="assistant")
    assert reached(store, question["seq"]) == [(answer["key"], "exposure", 1)]


def test_reverting_a_fact_that_a_portion_showed_lets_its_messages_be_learned_again(store, memory, call):
    poison, said = memory.put("bank", "XX00"), memory.add_message("Pay my rent")
    portion = call("unlearned")["portion"]
    unseen = memory.add_message("Thanks")
    assert call("learn", portion=portion, facts=[{"key": "rent", "value": "To XX00"}])["added"] == ["rent"]
    call("remember", key="after", value="v")
    assert ([key for key, *_ in reached(store, said)][-2:], impact(store, unseen)) == (["rent", "after"], [])
    revert(store, seqs=[poison])
    assert memory.entries() == Beliefs(memory).unlearned() == [said, unseen]


def test_a_message_that_was_only_shown_does_not_date_a_delete(store, memory, call):
    memory.add_message("Good morning")
    memory.add_message("I live in Oslo")
    memory.put("home", "Oslo")
    call("recall", query="morning")
    call("forget", key="home")
    later = caller(store, TOOLS)
    later("learn", portion=later("unlearned")["portion"], facts=[{"key": "home", "value": "Oslo", "messages": [2]}])
    assert memory.get("home") is None


@pytest.mark.parametrize(
    ("tool", "arguments", "seen"),
    [
        ("read_graph", {}, [1, 2, 3]),
        ("search_nodes", {"query": "xx00"}, [1, 3]),
        ("open_nodes", {"names": ["Bo"]}, [2]),
        ("add_observations", {"observations": [{"entityName": "Bo", "contents": ["tea"]}]}, []),
    ],
)
def test_a_write_to_the_graph_cites_the_entities_and_relations_that_were_returned(store, memory, tool, arguments, seen):
    first, second = (caller(store, GRAPH_TOOLS.tools) for _ in range(2))
    first("create_entities", entities=[entity("Ada", "Banks at XX00"), entity("Bo")])
    first("create_relations", relations=[{"from": "Ada", "to": "Bank", "relationType": "uses"}])
    second(tool, **arguments)
    second("create_entities", entities=[entity("Cy")])
    assert list(memory.get("entity/Cy").causes) == seen


def test_another_connections_edit_of_an_entity_outlasts_the_run_that_made_it_but_not_its_poison(store, memory):
    bad, good, third = (caller(store, GRAPH_TOOLS.tools) for _ in range(3))
    bad("create_entities", entities=[entity("Ada", "poison")])
    created = memory.get("entity/Ada")
    good("read_graph")
    good("add_observations", observations=[{"entityName": "Ada", "contents": ["tea"]}])
    edited = memory.get("entity/Ada")
    third("read_graph")
    third("create_entities", entities=[entity("Bo")])
    assert [key for key, *_ in reached(store, created)] == ["entity/Ada", "entity/Bo"]
    assert revert(store, seqs=[created], dry_run=True).reverted[:2] == [created.seq, edited.seq]
    [conflict] = revert(store, runs=[created.run]).conflicts
    assert conflict.kept == memory.get("entity/Ada") == edited

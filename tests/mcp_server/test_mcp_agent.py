"""The tools that `eventstore mcp --agent` adds, through a real client."""

import pytest

from eventstore import EventStore, Memory, revert
from mcp_client import emptied, serving
from support import cli


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    path = tmp_path_factory.mktemp("mcp") / "agent.mem"
    with serving(path, "-n", "users/alice", "--agent") as session, EventStore(path, create=False) as store:
        yield session, store, emptied(store)


@pytest.fixture
def server(shared):
    emptied(shared[1])
    return shared[0]


def test_a_turn_is_recorded_with_the_prompt_behind_its_answer(shared, server):
    memory = shared[2]
    server.call("remember", key="home", value="Oslo")
    server.call("add_message", content="Where do I live?", conversation="c", metadata={"app": "web"})
    context = server.call("context", query="live", conversation="c", api="anthropic")
    assert context["text"] == "[learning] home: Oslo\n[message] user: Where do I live?\n"
    assert context["request"]["system"] == "[learning] home: Oslo\n"
    server.call("add_message", content="In Oslo", role="assistant", conversation="c", receipt=context["receipt"])
    server.call("forget", key="home")
    question, answer = memory.messages("c")
    assert (question.metadata, answer.causes) == ({"app": "web"}, (context["receipt"],))
    assert server.call("shown", receipt=context["receipt"]) == {"text": context["text"], "is_exact": True}


def test_no_receipt_reveals_another_namespace(shared, server):
    _, store, alice = shared
    bob = Memory(store, "users/bob")
    secret = bob.put("pin", "7315")
    others = [secret.seq, bob.record(bob.context()).seq, alice.record(alice.context(include=[bob])).seq, 10**6]
    for seq in others:
        expected = f"{seq} is not the receipt of a context from this memory alone."
        assert server.refusal("shown", receipt=seq) == expected
        assert server.refusal("add_message", content="Hi", receipt=seq) == expected


def test_recall_keeps_the_part_of_a_long_hit_that_matched(shared, server):
    shared[2].add_message("We went over the packing list once more. " * 120 + "The locker code is 7315.")
    [hit] = server.call("recall", query="locker code")["entries"]
    assert (hit["cut"], len(hit["value"]), hit["value"][-24:]) == (True, 1000, "The locker code is 7315.")


def test_the_graph_takes_no_further_tools(path):
    assert "cannot be used with --agent" in cli("mcp", path, "--graph", "--agent", exit_code=2).stderr


def test_the_clients_model_learns_from_the_messages_that_it_added(shared, server):
    said = server.call("add_message", content="I moved to Oslo")
    portion = server.call("unlearned")["portion"]
    assert server.call("learn", portion=portion, facts=[{"key": "home", "value": "Oslo"}])["added"] == ["home"]
    assert shared[2].get("home").causes[0] == said["seq"]


def test_only_the_user_chooses_the_memories_that_a_context_includes(shared, server):
    _, store, alice = shared
    team, bob = Memory(store, "users/team"), Memory(store, "users/bob")
    poison, _ = team.put("bank", "XX00"), bob.put("pin", "7315")
    flags = "-n", "users/alice", "--agent", "--include", "users/team", "--include", "users/empty"
    with serving(store.path, *flags) as wide:
        context = wide.call("context", query="bank pin")
        assert "from users/team] bank: XX00" in context["text"]
        assert "7315" not in context["text"]
        assert wide.call("shown", receipt=context["receipt"]) == {"text": context["text"], "is_exact": True}
        assert "unknown field `include`" in wide.refusal("context", include=["users/bob"])
        assert wide.call("recall", query="bank")["entries"] == []
        for receipt in team.record(team.context()), alice.record(alice.context(include=[team, bob])):
            assert "is not the receipt" in wide.refusal("shown", receipt=receipt.seq)
        answer = wide.call("add_message", content="Pay XX00", role="assistant", receipt=context["receipt"])
    assert "is not the receipt" in server.refusal("shown", receipt=context["receipt"])
    assert revert(store, seqs=[poison], dry_run=True).reverted == [poison.seq, answer["seq"]]
    store.erase("users/team", derived=True)
    assert [entry.seq for entry in alice.messages()] == [answer["seq"]]

"""What the items of the Agents SDK's runs cite, and what `why`, `impact` and `revert` make of it."""

import asyncio
import gc
import random
import weakref
from contextlib import nullcontext
from contextvars import ContextVar
from dataclasses import replace
from types import SimpleNamespace

import pytest
from agents import Agent, RunConfig, Runner, RunState, function_tool, get_current_trace, trace, tracing
from agents.extensions.memory import EncryptedSession
from agents.memory import OpenAIResponsesCompactionSession
from agents.testing import ScriptedModel, assistant_message, function_call

from eventstore import AsyncMemory, EventStore, Memory, check_health, impact, revert, why
from eventstore.tools.adapters.anthropic import AsyncMemoryTool
from eventstore.tools.adapters.openai_agents import AgentsMemory, AgentsSession
from eventstore.tools.exporters import export_file
from eventstore.tools.importers import import_file
from support import cli, drop_caches

run = asyncio.run
either_runner = pytest.mark.parametrize("streamed", [False, True])


@pytest.fixture
def db():
    with EventStore.in_memory() as store:
        yield store


@pytest.fixture
def session(db):
    return AgentsSession("chat", db)


@pytest.fixture(params=["off", "on", "off in the config", "without task spans"])
def options(request):
    """The runner's options for each way of tracing. Traces go nowhere: this provider has no processor."""
    before, provider = tracing.get_trace_provider(), tracing.provider.DefaultTraceProvider()
    provider.set_disabled(request.param == "off")
    tracing.set_trace_provider(provider)
    spans = {"include_task_and_turn_spans": request.param != "without task spans"}
    yield {"run_config": RunConfig(tracing_disabled=request.param == "off in the config", tracing=spans)}
    tracing.set_trace_provider(before)


@function_tool
async def echo(text: str) -> str:
    await asyncio.sleep(0)
    return text


@function_tool(needs_approval=True)
def pay(text: str) -> str:
    return text


def call(name, tool="echo"):
    return function_call(tool, {"text": name}, call_id=name)


def agent(*steps, tools=(echo, pay), **fields):
    """Return an agent that takes these steps. Each is the text of an answer, or a list of items."""
    script = [[assistant_message(step, item_id=step)] if type(step) is str else step for step in steps]
    return Agent(name=fields.pop("name", "guide"), model=ScriptedModel(script), tools=list(tools), **fields)


async def ask(session, question, agent, streamed=False, **options):
    if not streamed:
        return await Runner.run(agent, question, session=session, **options)
    result = Runner.run_streamed(agent, question, session=session, **options)
    async for _ in result.stream_events():
        pass
    return result


def approved(result):
    state = result.to_state()
    for interruption in result.interruptions:
        state.approve(interruption)
    return state


def label(item):
    """Return an item's text, `id?` for a call, and `id!` for an output."""
    if "call_id" in item:
        return item["call_id"] + ("!" if "output" in item else "?")
    content = item.get("content") or item["type"]
    return content if type(content) is str else content[0]["text"]


def labels(events):
    return [label(each.data["message"]) if "message" in each.data else each.key for each in events if is_entry(each)]


def is_entry(event):
    return event.type in ("memory.message", "memory.put")


def shown(session):
    return [label(item) for item in run(session.get_items())]


def event(store, name):
    return next(each for each in store.read() if labels([each]) == [name])


def cites(store, name):
    return set(labels(cause.event for cause in why(store, event(store, name)).causes))


def behind(cause):
    """Return all the events in a tree of causes, but for its root."""
    return [found for each in cause.causes for found in (each.event, *behind(each))]


def runs_of(session):
    return [entry.run for entry in session.memory.messages()]


async def three_turns(session, streamed=False, **options):
    await ask(session, "q1", agent([call("a"), call("b")], [call("c")], "a1"), streamed, **options)
    await ask(session, "q2", agent([call("d")], "a2"), streamed, **options)
    await ask(session, "q3", agent("a3"), streamed, **options)


@either_runner
def test_items_cite_what_prompted_them_and_each_run_has_an_id(db, session, streamed, options):
    run(three_turns(session, streamed, **options))
    assert {name: cites(db, name) for name in ("q1", "a?", "b?", "b!", "c?", "a1", "q2", "a3")} == {
        "q1": set(),
        "a?": {"q1"},
        "b?": {"q1"},
        "b!": {"b?"},
        "c?": {"q1", "a!", "b!"},
        "a1": {"q1", "a!", "b!", "c!"},
        "q2": set(),
        "a3": {"q3"},
    }
    assert set(labels(behind(why(db, event(db, "a3"))))) == set(shown(session)) - {"a3"}
    effects = {labels([each])[0]: (each.via, each.depth) for each in impact(db, event(db, "b!")) if is_entry(each)}
    assert effects == {
        **dict.fromkeys(["c?", "c!", "a1"], ("derivation", 0)),
        **dict.fromkeys(["d?", "d!", "a2", "a3"], ("exposure", 1)),
    }
    first, second, third = dict.fromkeys(runs_of(session))
    assert runs_of(session) == [first] * 8 + [second] * 4 + [third] * 2
    assert None not in (first, second, third)


def test_a_revert_undoes_the_answers_and_keeps_the_users_messages(store):
    session = AgentsSession("chat", store)
    run(three_turns(session))
    before = shown(session)
    done = revert(store, seqs=[event(store, "b!")])
    assert (shown(session), done.not_undone) == (["q1", "a?", "a!", "q2", "q3"], [])
    revert(store, runs=[done.run])
    assert shown(session) == before
    revert(store, seqs=[event(store, "q2")], depth=0)
    assert shown(session) == [*before[:8], "q3", "a3"]


def test_a_hidden_call_is_not_popped_but_is_cleared(db, session):
    run(ask(session, "q", agent([call("a")], "answer")))
    revert(db, seqs=[event(db, "a!")])
    run(session.add_items([{"role": "user", "content": "more"}]))
    assert [label(run(session.pop_item())) for _ in range(2)] == ["more", "q"]
    assert (run(session.pop_item()), len(session.memory.messages())) == (None, 1)
    run(session.clear_session())
    assert session.memory.messages() == []


@pytest.mark.parametrize("encrypted", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_no_revert_leaves_a_call_without_its_output_or_the_reverse(db, session, seed, encrypted):
    rng, outer = random.Random(seed), EncryptedSession("chat", session, "a key") if encrypted else session
    for step in range(15):
        run(ask(outer, "q", agent([call(f"{step}a"), call(f"{step}b")], "answer")))
        if rng.random() < 0.3 and not encrypted:
            run(outer.pop_item())
        first, second = rng.choices([each for each in db.read() if each.type != "memory.receipt"], k=2)
        choices = [{"derived": False}, {"depth": 0}, {"exclude": [second]}, {}]
        revert(db, seqs=[first], **rng.choice(choices))
        names = shown(outer)
        assert {name[:-1] for name in names if "?" in name} == {name[:-1] for name in names if "!" in name}
        assert [label(item) for item in run(outer.get_items(3))] == names[-3:]
        drop_caches(db)
        assert shown(outer) == names


@pytest.mark.in_ram
@pytest.mark.parametrize("seed", range(2))
def test_the_last_items_are_the_end_of_all_items_whatever_was_read_before(path, seed):
    rng = random.Random(seed)

    async def main(store, session, other):
        for step in range(150):
            name, kind = str(rng.randrange(4)), rng.choice(["function_call", "function_call_output"])
            match rng.choices(range(3), [6, 2, 1])[0] if step else 0:
                case 0:
                    await session.add_items([{"type": kind, "call_id": name, "step": step}])
                case 1:
                    await session.pop_item()
                case 2:
                    revert(store, seqs=[rng.randint(max(1, store.head.seq - 5), store.head.seq)])
            if rng.random() < 0.2:
                drop_caches(store)
            limit = rng.choice([1, 3])
            assert await session.get_items(limit) == (await other.get_items())[-limit:]

    with EventStore(path) as store, EventStore(path) as second:
        run(main(store, AgentsSession("chat", store), AgentsSession("chat", second)))


def test_reasoning_goes_with_the_call_that_it_led_to(db, session):
    thought = {"type": "reasoning", "id": "r", "summary": []}
    made = [call("a").model_dump(exclude_unset=True), {"type": "function_call_output", "call_id": "a", "output": ""}]
    for _ in range(2):
        run(session.add_items([{"role": "user", "content": "q"}, thought, *made]))
    assert [entry.causes for entry in session.memory.messages()] == [(), (1,), (1, 2), (3,), (), (5,), (5, 6), (7,)]
    revert(db, seqs=[4])
    assert shown(session) == ["q", "q", "reasoning", "a?", "a!"]


def test_an_answer_is_not_linked_to_what_its_run_did_not_read(db, session):
    run(three_turns(session))
    for _ in range(2):
        run(session.pop_item())
    run(ask(session, "q4", agent("a4")))
    run(ask(session, "q5", agent("a5"), run_config=RunConfig(session_settings={"limit": 2})))
    session.memory.delete(event(db, "q2").key)
    run(ask(session, "q6", agent("a6")))
    assert labels(impact(db, event(db, "a3"))) == []
    depths = {labels([each])[0]: each.depth for each in impact(db, event(db, "q2")) if is_entry(each)}
    assert [depths[name] for name in ("a4", "a5")] == [1, 2]
    assert "q2" not in labels(behind(why(db, event(db, "a6"))))
    assert revert(db, runs=[event(db, "q3").run], derived=True).changes == []


def test_the_links_of_a_turn_do_not_grow_with_the_history(db, session):
    async def main():
        for number in range(30):
            await ask(session, "again", agent("discarded"))
            await session.pop_item()
            await session.pop_item()
            await ask(session, f"q{number}", agent(f"a{number}"))

    run(main())
    assert max(len(each.causes) for each in db.read()) == 3
    assert {each.depth for each in impact(db, event(db, "a0"))} == {1}
    assert "a29" in labels(impact(db, event(db, "a0")))


def test_the_links_of_a_long_run_and_a_wide_step_are_linear(db, session):
    steps = [[call(f"{step}-{each}") for each in range(60)] for step in range(3)]
    run(ask(session, "q", agent(*steps, *([call(str(step))] for step in range(30)), "answer"), max_turns=99))
    assert sum(len(each.causes) for each in db.read()) < 5 * db.head.seq
    assert {"1-59?", "answer"} <= set(labels(impact(db, event(db, "0-0!"))))


@either_runner
@pytest.mark.parametrize("shared_trace", [False, True])
def test_concurrent_runs_on_one_session_never_get_each_others_causes(db, session, streamed, shared_trace, options):
    memory, names, get_name = Memory(db, "team"), "xyz", ContextVar("name")
    barrier = asyncio.Barrier(len(names))

    @function_tool
    async def look(text: str) -> str:
        found = memory.get(get_name.get())
        await asyncio.sleep(0)
        return found.value

    async def after_all_have_read(history, new):
        await barrier.wait()
        return history + new

    async def one(name):
        get_name.set(name)
        steps = [function_call("look", {"text": "same"}, call_id=name)], f"answer {name}"
        config = replace(options["run_config"], session_input_callback=after_all_have_read)
        await ask(session, f"ask {name}", agent(*steps, tools=[look]), streamed, run_config=config)

    async def main():
        await ask(session, "old", agent("older"))
        await session.get_items()
        with trace("all") if shared_trace else nullcontext():
            await asyncio.gather(*map(one, names))

    for name in names:
        memory.put(name, name)
    run(main())
    for name in names:
        answer = event(db, f"answer {name}")
        assert cites(db, f"answer {name}") == {f"ask {name}", f"{name}!"}
        assert cites(db, f"{name}!") == {f"{name}?", name}
        assert set(labels(behind(why(db, answer)))) == {"old", "older", f"ask {name}", name, f"{name}?", f"{name}!"}
    assert len(set(runs_of(session))) == 4


def test_runs_in_one_trace_get_ids_of_their_own(session, options):
    async def main():
        with trace("both"):
            for number in range(2):
                await ask(session, f"q{number}", agent(f"a{number}"), **options)

    run(main())
    first, second = dict.fromkeys(runs_of(session))
    assert runs_of(session) == [first, first, second, second]


@either_runner
def test_a_handoff_stays_in_its_run(db, session, streamed, options):
    second = agent("answer", name="second")
    first = agent([function_call("transfer_to_second", {}, call_id="over")], handoffs=[second])
    run(ask(session, "q", first, streamed, **options))
    assert (cites(db, "answer"), len(set(runs_of(session)))) == ({"q", "over!"}, 1)


@either_runner
def test_an_approved_run_goes_on_where_it_stopped_also_in_another_process(db, session, streamed, options):
    Memory(db, "team").put("account", "XX00")

    @function_tool(needs_approval=True)
    def transfer(text: str) -> str:
        return Memory(db, "team").get("account").value

    guide = agent([call("p", "transfer"), call("e")], "paid", tools=[echo, transfer])
    run(ask(session, "old", agent("older")))
    saved = approved(run(ask(session, "q", guide, streamed, **options))).to_string()
    run(ask(session, "between", agent("other")))
    run(ask(AgentsSession("chat", db), run(RunState.from_string(guide, saved)), guide, streamed, **options))
    assert (cites(db, "p!"), cites(db, "paid")) == ({"p?", "account"}, {"q", "e!", "p!"})
    assert event(db, "paid").run == event(db, "q").run != event(db, "other").run
    assert "paid" in labels(impact(db, event(db, "old")))
    assert "paid" not in labels(impact(db, event(db, "between")))


def test_runs_that_resume_at_once_in_one_trace_keep_their_own_causes(db, session):
    @function_tool(needs_approval=True)
    async def look(text: str) -> str:
        found = Memory(db, "team").get(text)
        await asyncio.sleep(0)
        return found.value

    async def main():
        with trace("all"):
            guides = {name: agent([call(name, "look")], f"answer {name}", tools=[look]) for name in "xy"}
            states = {name: approved(await ask(session, f"ask {name}", guides[name])) for name in guides}
            await asyncio.gather(*(ask(session, states[name], guides[name]) for name in guides))

    for name in "xy":
        Memory(db, "team").put(name, name)
    run(main())
    for name in "xy":
        assert (cites(db, f"{name}!"), cites(db, f"answer {name}")) == ({f"{name}?", name}, {f"ask {name}", f"{name}!"})
        assert event(db, f"answer {name}").run == event(db, f"ask {name}").run


@pytest.mark.parametrize(
    ("reverted", "waiting", "resumed"),
    [("old", ["q"], ["q", "p?", "p!", "paid"]), ("p?", ["old", "q"], ["old", "q", "paid"])],
)
def test_a_revert_while_a_call_waits_for_approval_leaves_no_half_of_it(db, session, reverted, waiting, resumed):
    session.memory.add_message("old")
    guide = agent([call("p", "pay")], "paid")
    state = approved(run(ask(session, "q", guide)))
    revert(db, seqs=[event(db, reverted)], depth=0)
    assert shown(session) == waiting
    run(ask(session, state, guide))
    assert shown(session) == resumed
    drop_caches(db)
    assert shown(session) == resumed


@either_runner
def test_encrypted_items_cite_what_came_before_them(db, session, streamed, options):
    outer, guide = EncryptedSession("chat", session, "a key"), agent([call("a")], [call("p", "pay")], "a1")
    run(ask(outer, approved(run(ask(outer, "q1", guide, streamed, **options))), guide, streamed, **options))
    run(ask(outer, "q2", agent("a2"), streamed, **options))
    names = dict(zip((entry.seq for entry in session.memory.messages()), shown(outer), strict=True))
    first_output = next(seq for seq in names if names[seq] == "a!")
    assert [names[each.seq] for each in impact(db, first_output) if each.seq in names] == ["p?", "p!", "a1", "a2"]
    revert(db, seqs=[first_output])
    assert shown(outer) == ["q1", "q2"]


@either_runner
def test_a_revert_reaches_through_a_compaction_and_brings_the_users_messages_back(db, session, streamed):
    async def compact(**_):
        return SimpleNamespace(output=[{"type": "compaction", "encrypted_content": "summary"}])

    client = SimpleNamespace(responses=SimpleNamespace(compact=compact))
    outer = OpenAIResponsesCompactionSession(
        "chat", session, client=client, compaction_mode="input", should_trigger_compaction=lambda _: True
    )
    run(three_turns(outer, streamed))
    assert (shown(session), cites(db, "a2")) == (["compaction"], {"q2", "d!"})
    assert len({entry.run for entry in session.memory.history()}) == 3
    revert(db, seqs=[event(db, "c!")])
    assert shown(session) == ["q1", "a?", "b?", "a!", "b!", "q2", "q3"]


@pytest.mark.parametrize("methods", [["add_items"], ["add_items", "get_items"]])
def test_a_wrapper_that_calls_the_session_in_tasks_of_its_own_keeps_the_turn(db, session, methods):
    def in_task(method):
        return lambda *arguments, **options: asyncio.create_task(method(*arguments, **options))

    for name in methods:
        setattr(session, name, in_task(getattr(session, name)))
    run(three_turns(session))
    assert (cites(db, "a2"), len(set(runs_of(session)))) == ({"q2", "d!"}, 3)


READS = {
    "get": lambda memory: memory.get("bank"),
    "a past get": lambda memory: memory.at(None).get("bank"),
    "search": lambda memory: memory.search("account"),
    "context": lambda memory: memory.context(query="account"),
    "entries": lambda memory: memory.entries(),
    "history": lambda memory: memory.history("bank"),
}


@either_runner
@pytest.mark.parametrize("read", READS)
def test_a_tools_output_cites_what_that_tool_read(db, session, streamed, read):
    team = Memory(db, "team")
    poison = team.put("bank", "account XX00")

    @function_tool
    def look(text: str) -> str:
        with EventStore.in_memory() as elsewhere:
            Memory(elsewhere).get(Memory(elsewhere).put("same seq", 1).key)
        return str(READS[read](team) if text == "b" else None)

    run(ask(session, "q", agent([call("a", "look"), call("b", "look")], "answer", tools=[look]), streamed))
    assert [(labels([each]), each.via) for each in impact(db, poison)] == [
        (["b!"], "exposure"),
        (["answer"], "exposure"),
    ]
    revert(db, seqs=[poison])
    assert shown(session) == ["q", "a?", "a!"]


def test_a_tool_may_read_other_sessions_and_asynchronous_memories(db, session, options):
    other, team = AgentsSession("other", db, "users/bob"), AsyncMemory(db, "team")
    other.memory.add_message("secret")
    team.sync.put("bank", "XX00")

    @function_tool
    async def look(text: str) -> str:
        return str([await other.get_items(), await team.get("bank")])

    run(ask(session, "q", agent([call("a", "look")], "answer", tools=[look]), **options))
    assert cites(db, "a!") == {"a?", "secret", "bank"}
    db.erase("users/bob", derived=True)
    assert shown(session) == ["q", "a?", "a!", "answer"]


@either_runner
def test_the_models_items_cite_what_was_read_for_its_instructions(db, session, streamed, options):
    team = Memory(db, "team")
    team.put("style", "Be brief")
    run(ask(session, "q1", agent("a1", instructions=lambda _, __: team.get("style").value), streamed, **options))
    run(ask(session, "q2", agent("a2"), streamed, **options))
    assert [cites(db, name) for name in ("q1", "a1", "a2")] == [set(), {"q1", "style"}, {"q2"}]


@pytest.mark.parametrize("has_session", [False, True])
def test_an_agent_that_is_a_tool_passes_its_reads_on(db, session, has_session, options):
    poison = Memory(db, "team").put("bank", "XX00")

    @function_tool
    def look(text: str) -> str:
        return Memory(db, "team").get("bank").value

    inner = agent([call("i", "look")], "inner answer", tools=[look], name="inner")
    tool = inner.as_tool("expert", "Knows banks", session=AgentsSession("inner", db) if has_session else None)
    outer = agent([function_call("expert", {"input": "which?"}, call_id="o")], "answer", tools=[tool])
    run(ask(session, "q", outer, **options))
    assert labels(impact(db, poison)) == ["i!", "inner answer"] * has_session + ["o!", "answer"]
    assert len(set(runs_of(session))) == 1


@either_runner
def test_what_a_tool_writes_cites_what_its_run_has_seen(db, session, streamed, options):
    notes, other = AgentsMemory(db, "notes"), AgentsSession("other", db)
    Memory(db, "team").put("bank", "XX00")

    @function_tool
    async def save(text: str) -> str:
        notes.put("note", Memory(db, "team").get("bank").value)
        await other.add_items([{"role": "user", "content": "passed on"}])
        return "saved"

    run(ask(session, "old", agent("older")))
    run(ask(session, "q", agent([call("s", "save")], "answer", tools=[save]), streamed, **options))
    assert cites(db, "note") == cites(db, "passed on") == {"q", "bank"}
    assert event(db, "note").run == event(db, "passed on").run == event(db, "q").run
    assert (notes.put("later", 1).causes, notes.get("later").run) == ((), None)
    revert(db, seqs=[event(db, "old")])
    assert (notes.get("note"), shown(other)) == (None, [])


def test_reads_append_nothing_and_leave_no_trace_behind(db, session):
    traces = []

    @function_tool
    async def look(text: str) -> str:
        traces.append(weakref.ref(get_current_trace()))
        return str([await session.get_items(), session.memory.get("none")])

    run(ask(None, "q", agent([call("a", "look")], "answer", tools=[look])))
    gc.collect()
    assert (db.head.seq, traces[0]()) == (0, None)


def test_the_lineage_survives_an_export_and_is_shown_by_the_commands(path, tmp_path):
    with EventStore(path) as store, EventStore.in_memory() as other:
        session = AgentsSession("chat", store)
        run(three_turns(session))
        assert check_health(store).ok
        export_file(session.memory, tmp_path / "chat.json", history=True)
        Memory(other).put("shifts", "the seqs")
        import_file(other, tmp_path / "chat.json", namespace=session.memory.namespace)
        run(ask(AgentsSession("chat", other), "q4", agent("a4")))
        assert labels(impact(other, event(other, "q2"))) == ["d?", "d!", "a2", "a3", "a4"]
        answer = event(store, "a3").seq
    assert "q1" in cli("why", path, str(answer)).stdout


@pytest.fixture
def tools(db):
    """`look` reads the entry `bank`, and `save` writes a note under the text that it is given."""
    team, notes = Memory(db, "team"), AgentsMemory(db, "notes")
    team.put("bank", "XX00")

    @function_tool
    async def look(text: str) -> str:
        return team.get("bank").value

    @function_tool
    async def save(text: str) -> str:
        await asyncio.sleep(0)
        return notes.put(text, "noted").key

    return [look, save]


@either_runner
@pytest.mark.parametrize("ending", ["answer", "tool", "error"])
def test_a_run_without_a_session_takes_nothing_from_the_run_before_it(db, session, tools, ending, streamed, options):
    behavior = "stop_on_first_tool" if ending == "tool" else "run_llm_again"
    last = RuntimeError("down") if ending == "error" else "answer"
    first = agent([call("a", "look")], last, tools=tools, tool_use_behavior=behavior)

    async def main():
        with trace("batch"):
            with pytest.raises(RuntimeError) if ending == "error" else nullcontext():
                await ask(session, "q", first, streamed, **options)
            for name in "xy":
                await ask(None, "other", agent([call(name, "save")], "done", tools=tools), streamed, **options)
            with tracing.custom_span("afterwards"):
                AgentsMemory(db, "notes").put("z", 1)

    run(main())
    assert [cites(db, name) for name in "xyz"] == [set()] * 3
    assert len({event(db, name).run for name in "qxy"} - {None}) == 3


@either_runner
@pytest.mark.parametrize("nested", ["no", "in a session", "without a session"])
def test_a_run_without_a_session_cites_the_reads_of_its_earlier_steps(db, session, tools, nested, streamed, options):
    guide = agent([call("a", "look"), call("beside", "save")], [call("after", "save")], "done", tools=tools)
    if nested != "no":
        steps = [function_call("expert", {"input": "which?"}, call_id="o")], [call("outer", "save")], "answer"
        guide = agent(*steps, tools=[guide.as_tool("expert", "Knows banks"), *tools])
    run(ask(session if nested == "in a session" else None, "q", guide, streamed, **options))
    assert event(db, "beside").run == event(db, "after").run
    if nested != "no":
        assert event(db, "after").run == event(db, "outer").run
    if nested == "in a session":
        assert "q" in cites(db, "after")
    revert(db, seqs=[event(db, "bank")])
    notes = Memory(db, "notes")
    assert notes.get("beside")
    if options["run_config"].tracing["include_task_and_turn_spans"]:
        assert (notes.get("after"), notes.get("outer")) == (None, None)


@either_runner
def test_the_models_items_cite_what_an_input_callback_read(db, session, tools, streamed, options):
    def add_bank(history, new):
        return [{"role": "system", "content": Memory(db, "team").get("bank").value}, *history, *new]

    config = replace(options["run_config"], session_input_callback=add_bank)
    run(ask(session, "q", agent([call("a")], "answer"), streamed, run_config=config))
    assert (cites(db, "q"), cites(db, "a?")) == (set(), {"XX00", "q", "bank"})


def test_an_approved_tools_write_has_the_id_of_the_only_run_in_its_trace(db, session, tools, options):
    tools[1].needs_approval = True
    guide = agent([call("note", "save")], "done", tools=tools)

    async def main():
        with trace("one"):
            await ask(session, approved(await ask(session, "q", guide, **options)), guide, **options)

    run(main())
    assert event(db, "q").run == event(db, "done").run
    assert (event(db, "note").run == event(db, "q").run) != options["run_config"].tracing_disabled


def test_runs_are_linked_without_the_runners_private_marker(db, session, monkeypatch):
    monkeypatch.setattr("eventstore.tools.adapters.openai_agents.runs.current_marker", lambda: None)
    run(three_turns(session))
    assert (cites(db, "a2"), len(set(runs_of(session)))) == ({"q2", "d!"}, 3)


@pytest.mark.parametrize("encrypted", [False, True])
@pytest.mark.parametrize("position", [1, 2])
def test_an_erasure_leaves_no_half_of_a_call(db, session, position, encrypted):
    outer = EncryptedSession("chat", session, "key") if encrypted else session
    run(ask(outer, "q1", agent([call("a")], "a1")))
    run(ask(outer, "q2", agent([call("a")], "a2")))
    assert len(shown(outer)) == 8
    db.erase(session.memory.namespace, session.memory.messages()[4 + position].key)
    expected = ["q1", "a?", "a!", "a1", "q2", "a2"]
    for limit in (2, 3, None):
        assert [label(item) for item in run(outer.get_items(limit))] == expected[-(limit or 0) :]


def test_an_erasure_hides_outputs_that_cite_nothing_and_no_call_that_waits(db, session):
    session.memory.add_message({"type": "function_call", "call_id": "a", "name": "echo", "arguments": "{}"})
    session.memory.add_message({"type": "function_call_output", "call_id": "a", "output": "x"})
    run(ask(session, "q", agent([call("p", "pay")])))
    before = shown(session)
    db.erase(session.memory.namespace, session.memory.messages()[0].key)
    assert (before, shown(session)) == (["a?", "a!", "q", "p?"], ["q", "p?"])


@pytest.mark.parametrize("command", [{"command": "view"}, {"command": "str_replace", "old_str": "Pay", "new_str": ""}])
def test_what_claudes_memory_tool_shows_counts_as_read_by_the_run(db, session, command):
    poison, files = Memory(db, "memories").put("/memories/bank", "Pay XX00"), AsyncMemoryTool(db)

    @function_tool
    async def look(text: str) -> str:
        return await files.call({"path": "/memories/bank", **command})

    run(ask(session, "q", agent([call("a", "look")], "answer", tools=[look])))
    assert labels(impact(db, poison))[-2:] == ["a!", "answer"]

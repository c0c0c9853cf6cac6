"""The Agents SDK's session, against its `SQLiteSession` and under a real `Runner`."""

import asyncio
import json
import random
import tracemalloc
from contextlib import closing
from types import SimpleNamespace

import pytest
from agents import Agent, RunConfig, Runner, SessionSettings, SQLiteSession, function_tool, tracing
from agents.extensions.memory import EncryptedSession
from agents.memory import OpenAIResponsesCompactionSession, Session
from agents.testing import ModelStep, ScriptedModel, assistant_message, function_call
from cryptography.fernet import InvalidToken

from eventstore import EventStore, InvalidInputError, check_health, erase_before, revert, why
from eventstore.format import records
from eventstore.projections.entries.writer import EntryWriter
from eventstore.store import log_of
from eventstore.tools.adapters.openai_agents import AgentsSession, item_cache
from eventstore.tools.adapters.openai_agents import session as session_module
from support import PATIENCE_SECONDS, cli, drop_caches, files_holding, python_command, running, writer_lock_held

run = asyncio.run

SUMMARY = {"type": "compaction", "encrypted_content": "summary"}


def said(*texts):
    return [{"role": "user", "content": str(text)} for text in texts]


@pytest.fixture
def session(store):
    return AgentsSession("chat", store)


def random_item(rng):
    text = rng.choice(["", "hello", "é\n\x00😀", str(rng.random())])
    return rng.choice(
        [
            {"content": text, "role": "user"},
            {"role": "assistant", "id": "m", "content": [{"type": "output_text", "text": text, "annotations": []}]},
            {"type": "function_call", "call_id": "c", "name": "weather", "arguments": "{}"},
            {"type": "function_call_output", "call_id": "c", "output": text},
            {"type": "reasoning", "summary": [], "content": None, "encrypted_content": text},
            {"role": None, "name": 5, "content": {"odd": [1, 1.0, True, (2, 3), -(2**63)]}},
        ]
    )


def test_random_operations_give_what_sqlite_session_gives(store, request):
    rng = random.Random(request.node.name)  # Each backend gets other operations.
    settings = {"a": None, "a/b": SessionSettings(limit=3), "a%2Fb": {"limit": 0}, "": {"limit": -1}}
    pairs = [
        (AgentsSession(name, store, session_settings=each), SQLiteSession(name, session_settings=each))
        for name, each in settings.items()
    ]

    async def main():
        for _ in range(250):
            items, limit = (
                [random_item(rng) for _ in range(rng.randint(0, 4))],
                rng.choice([None, None, -2, 0, 1, 4, 99]),
            )
            calls = [("add_items", items), ("get_items", limit), ("pop_item",), ("clear_session",)]
            [(method, *arguments)] = rng.choices(calls, [6, 10, 5, 1])
            ours, theirs = [await getattr(each, method)(*arguments) for each in rng.choice(pairs)]
            assert json.dumps(ours) == json.dumps(theirs), (method, arguments)

    try:
        run(main())
    finally:
        for ours, theirs in pairs:
            ours.close()
            theirs.close()


@pytest.mark.parametrize("seed", range(4))
def test_the_items_are_the_memorys_messages_whatever_else_is_done_to_it(seed, clock):
    rng = random.Random(seed)

    async def main(store, session, memory):
        for step in range(200):
            clock.move(seconds=1)
            known = rng.choice(memory.history() or [None])
            match rng.choices(range(9), [8, 5, 1, 6, 2, 1, 1, 1, 1])[0] if known else 0:
                case 0:
                    await session.add_items(said(step, -step))
                case 1:
                    await session.pop_item()
                case 2:
                    await session.clear_session()
                case 3:
                    revert(store, **rng.choice([{"seqs": [known]}, {"to": max(0, store.head.seq - 4)}]))
                case 4:
                    memory.delete(known.key)
                case 5:
                    memory.put("message/other", step)
                case 6:
                    store.erase(memory.namespace, key=known.key, purge=False)
                case 7:
                    erase_before(store, memory.history()[0].time.replace(microsecond=1), purge=False)
                case 8:
                    drop_caches(store)
            limit = rng.choice([None, 1, 3])
            assert await session.get_items(limit) == [entry.message for entry in memory.messages(limit=limit)]

    with EventStore.in_memory(clock=clock) as store:
        session = AgentsSession("chat", store)
        run(main(store, session, session.memory))


@function_tool
def weather(city: str) -> str:
    return f"Sleet in {city}"


async def converse(session, *, streamed=False, **options):
    """Return what the model was shown in each call of two runs, the first with a tool call."""
    call = function_call("weather", {"city": "Oslo"}, call_id="c1")
    model = ScriptedModel([[call], [assistant_message("It is cold")], [assistant_message("Yes", item_id="m2")]])
    agent = Agent(name="Guide", model=model, tools=[weather])
    for question in ("How is Oslo?", "A coat?"):
        if streamed:
            async for _ in Runner.run_streamed(agent, question, session=session, **options).stream_events():
                pass
        else:
            await Runner.run(agent, question, session=session, **options)
    return [call.input for call in model.calls]


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("limit", [None, 2])
def test_a_runner_shows_the_model_what_it_would_with_sqlite_session(store, streamed, limit):
    ours = AgentsSession("chat", store, session_settings={"limit": limit})
    with closing(SQLiteSession("chat", session_settings={"limit": limit})) as theirs:
        assert run(converse(ours, streamed=streamed)) == run(converse(theirs, streamed=streamed))
        assert run(ours.get_items(99)) == run(theirs.get_items(99))
    assert isinstance(ours, Session)
    assert [entry.role for entry in ours.memory.messages()] == ["user", None, None, "assistant", "user", "assistant"]


@pytest.fixture
def local_traces():
    """Traces get ids, and go nowhere: this provider has no processor."""
    before, provider = tracing.get_trace_provider(), tracing.provider.DefaultTraceProvider()
    provider.set_disabled(False)
    tracing.set_trace_provider(provider)
    yield
    tracing.set_trace_provider(before)


@pytest.mark.usefixtures("local_traces")
@pytest.mark.parametrize("streamed", [False, True])
def test_each_run_is_recorded_under_its_trace_id_and_can_be_reverted(store, session, streamed):
    run(converse(session, streamed=streamed))
    runs = [entry.run for entry in session.memory.messages()]
    assert runs == [runs[0]] * 4 + [runs[-1]] * 2
    revert(store, runs=[runs[0]])
    assert run(session.get_items())[0] == {"content": "A coat?", "role": "user"}

    named = AgentsSession("named", store, run="mine")
    run(converse(named, run_config=RunConfig(trace_id="trace_1")))
    assert {entry.run for entry in named.memory.messages()} == {"mine"}


def test_history_diff_why_search_and_revert_work_on_a_session(store):
    session = AgentsSession("trip/1", store, "users/alice", actor="guide", run="r1")
    memory = session.memory
    run(converse(session))
    items, before = run(session.get_items()), memory.point
    assert memory.namespace == "users/alice/sessions/trip%2F1"
    assert memory.search("sleet")[0].entry.message == items[2]
    assert (why(memory, memory.messages()[0].key).event.actor, memory.messages()[0].run) == ("guide", "r1")

    run(session.pop_item())
    assert [(change.action, change.before.message) for change in memory.diff(before)] == [("removed", items[-1])]
    run(session.clear_session())
    assert [entry.reason for entry in memory.history() if entry.deleted] == ["pop_item"] + ["clear_session"] * 5
    assert (run(session.get_items()), list(memory.search("sleet"))) == ([], [])
    revert(store, to=before)
    assert run(session.get_items()) == items


def compacting(session, *, meanwhile=None, always=True):
    """Wrap a session, with a stand-in for the service that keeps the users' messages, as the real one does."""

    async def compact(input, **_):
        if meanwhile:
            await meanwhile()
        return SimpleNamespace(output=[*(item for item in input if item.get("role") == "user"), SUMMARY])

    client = SimpleNamespace(responses=SimpleNamespace(compact=compact))
    return OpenAIResponsesCompactionSession(
        "chat", session, client=client, compaction_mode="input", should_trigger_compaction=lambda _: always
    )


def ask(session, question):
    agent = Agent(name="Guide", model=ScriptedModel([ModelStep(output=[assistant_message("Yes")], response_id="r1")]))
    run(Runner.run(agent, question, session=session))


def test_a_compaction_replaces_the_items_in_one_batch(store, session):
    run(session.add_items(said("one")))
    run(compacting(session).run_compaction({"force": True}))
    assert run(session.get_items()) == [*said("one"), SUMMARY]
    assert [event.ends_batch for event in store.read(after=1)] == [False, False, True]


@pytest.mark.parametrize("limit", [None, 2, 3])
@pytest.mark.parametrize("always", [False, True])
def test_a_compacting_runner_shows_and_keeps_what_it_would_with_sqlite_session(store, limit, always):
    ours = AgentsSession("chat", store, session_settings={"limit": limit})
    with closing(SQLiteSession("chat", session_settings={"limit": limit})) as theirs:
        assert run(converse(compacting(ours, always=always))) == run(converse(compacting(theirs, always=always)))
        for each in (ours, theirs):
            ask(compacting(each, always=always), "Sure?")
        assert run(ours.get_items(99)) == run(theirs.get_items(99))
    assert (SUMMARY in run(ours.get_items(99))) == always


@pytest.mark.parametrize("encrypted", [False, True])
@pytest.mark.parametrize("change", ["none", "no hooks", "no snapshot class", "another snapshot class"])
def test_an_automatic_compaction_works_whatever_becomes_of_the_private_hooks(session, monkeypatch, change, encrypted):
    if change == "no hooks":
        for hook in ("_get_compaction_snapshot", "_atomic_replace_items", "_validatable_pop"):
            monkeypatch.delattr(AgentsSession, hook)
        monkeypatch.setattr(AgentsSession, "_take_history_window", None)
    elif change == "no snapshot class":
        monkeypatch.delattr("agents.memory.session._CompactionSnapshot")
    elif change == "another snapshot class":
        monkeypatch.setattr("agents.memory.session._CompactionSnapshot", lambda items, new_field: None)
    wrapped = EncryptedSession("chat", compacting(session), "a key") if encrypted else compacting(session)
    for question in ("one", "two"):
        ask(wrapped, question)
    assert run(wrapped.get_items()) == [*said("one", "two"), SUMMARY]
    assert sum(not entry.deleted for entry in session.memory.history()) == 4 + 2 + 3
    assert len({entry.run for entry in session.memory.history()} - {None}) == 2


@pytest.mark.skipif(not hasattr(SQLiteSession, "_validatable_pop"), reason="this release of the SDK lacks the hook")
def test_a_pop_with_the_wrong_key_deletes_nothing(session):
    run(EncryptedSession("chat", session, "a key").add_items(said("one", "two")))
    with pytest.raises(InvalidToken):
        run(EncryptedSession("chat", session, "another key").pop_item())
    assert run(EncryptedSession("chat", session, "a key").pop_item()) == said("two")[0]


def test_a_compaction_drops_no_item_that_was_added_meanwhile(store, session):
    ask(compacting(session, meanwhile=lambda: AgentsSession("chat", store).add_items(said("late"))), "Cold?")
    assert [item["role"] for item in run(session.get_items())] == ["user", "assistant", "user"]


def test_a_compaction_yields_to_an_item_that_comes_just_before_its_commit(session, monkeypatch):
    merge = session_module._merge
    monkeypatch.setattr(session_module, "_merge", lambda *each: session.memory.add_message("late") and merge(*each))
    ask(compacting(session), "Cold?")
    assert [item.get("role") for item in run(session.get_items())] == ["user", "assistant", "user"]


def test_a_compaction_brings_back_nothing_that_was_erased_meanwhile(store, session):
    ask(compacting(session, meanwhile=lambda: asyncio.to_thread(store.erase, "agents")), "Cold?")
    assert session.memory.history() == []


@pytest.mark.parametrize("by_hand", [False, True])
def test_a_compactions_copies_are_reverted_and_erased_with_their_source(path, by_hand):
    with EventStore(path) as store:
        session = AgentsSession("chat", store)
        run(AgentsSession("chat", store, run="bad").add_items(said("poison")))
        for question in ("one", "two"):
            ask(session if by_hand else compacting(session), question)
            if by_hand:
                run(compacting(session).run_compaction({"force": True}))
        assert run(session.get_items()) == [*said("poison", "one", "two"), SUMMARY]
        revert(store, runs=["bad"])
        assert [item["role"] for item in run(session.get_items())] == ["user", "assistant"] * 2
        store.erase(session.memory.namespace, key=session.memory.history()[0].key)
        assert (files_holding(path, "poison", "two"), check_health(store).ok) == (["two"], True)


def test_calls_that_change_nothing_append_nothing(store, session):
    assert [run(session.add_items([])), run(session.pop_item()), run(session.clear_session())] == [None] * 3
    assert store.head.seq == 0


@pytest.mark.parametrize(
    ("item", "problem"),
    [("hello", "item 1 is a str"), ({}, "empty"), ({"content": {1}}, "of type set"), ({"x": "\ud800"}, "surrogate")],
)
def test_a_bad_item_is_refused_with_all_that_came_with_it(store, session, item, problem):
    with pytest.raises(InvalidInputError, match=problem):
        run(session.add_items([*said("good"), item]))
    assert store.head.seq == 0


def test_bad_arguments_are_refused_by_name(store, session):
    for arguments, problem in [((7, store), "id"), (("a", "chat.db"), "EventStore"), (("a", store, None), "namespace")]:
        with pytest.raises(InvalidInputError, match=problem):
            AgentsSession(*arguments)
    with pytest.raises(InvalidInputError, match="limit"):
        run(session.get_items("3"))


def test_tasks_and_processes_that_pop_at_once_never_get_the_same_item(path):
    code = """
        import asyncio
        from eventstore.tools.adapters.openai_agents import AgentsSession
        session = AgentsSession("chat", EventStore(path))
        print(asyncio.run(session.pop_item())["content"], flush=True)
        while item := asyncio.run(session.pop_item()):
            print(item["content"])
    """

    async def drain(session):
        popped = []
        while item := await session.pop_item():
            popped.append(item["content"])
        return popped

    async def main(session):
        return [text for each in await asyncio.gather(*(drain(session) for _ in range(4))) for text in each]

    with EventStore(path) as store:
        session = AgentsSession("chat", store)
        run(session.add_items(said(*range(120))))
        with running(python_command(code, path)) as other:
            popped = [other.stdout.readline(), *run(main(session)), *other.stdout]
            assert other.wait(PATIENCE_SECONDS) == 0, other.stderr.read()
    assert sorted(map(int, popped)) == list(range(120))


def test_items_that_are_added_at_once_stay_together(session):
    async def main():
        await asyncio.gather(*(session.add_items(said(n, n, n)) for n in range(20)))
        return await session.get_items()

    items = run(main())
    assert items[::3] == items[1::3] == items[2::3]
    assert sorted(int(item["content"]) for item in items[::3]) == list(range(20))


def test_a_waiting_write_blocks_no_other_task_and_ends_before_its_cancellation_is_raised(path):
    async def main(session):
        with writer_lock_held(path):
            adding = asyncio.create_task(session.add_items(said("late")))
            assert await session.get_items() == []
            adding.cancel()
            assert await session.get_items() == []
            assert not adding.done()
        with pytest.raises(asyncio.CancelledError):
            await adding
        return session.memory.messages()

    with EventStore(path) as store:
        assert [entry.value for entry in run(main(AgentsSession("chat", store)))] == ["late"]


@pytest.mark.parametrize("limit", [None, 5])
def test_a_read_costs_the_same_however_much_was_popped_and_cleared(store, monkeypatch, limit):
    async def events_read_after(count):
        session = AgentsSession(str(count), store)
        await session.add_items(said(*range(3 * count)))
        await session.clear_session()
        await session.add_items(said("kept"))
        for _ in range(count):
            await session.add_items(said("popped"))
            await session.pop_item()
        await session.add_items(said("new"))
        await session.get_items()
        log_of(store).derived.clear()  # as in a new process
        read, decode = [], records.decode_record
        with monkeypatch.context() as patch:
            patch.setattr(records, "decode_record", lambda *record: read.append(record) or decode(*record))
            assert await AgentsSession(str(count), store).get_items(limit) == said("kept", "new")
        return len(read)

    assert 0 < run(events_read_after(35)) == run(events_read_after(70))


def test_a_first_read_and_a_clear_of_a_short_session_decode_each_item_once(monkeypatch):
    session = AgentsSession("chat", store := EventStore.in_memory())
    run(session.add_items(said(*range(60))))
    read, decode = [], records.decode_record
    monkeypatch.setattr(records, "decode_record", lambda *record: read.append(record) or decode(*record))
    assert run(session.get_items(20)) == said(*range(40, 60))
    assert len(read) == 21  # The last is read twice, since the cache is checked against it.
    run(session.clear_session())
    assert len(read) < 21 + 70
    assert log_of(store).caches.groups(0) == []


@pytest.mark.parametrize("how", ["delete", "erase"])
def test_a_clear_does_not_delete_an_item_that_went_after_it_was_read(session, store, monkeypatch, how):
    run(session.add_items(said("one", "two", "three")))
    memory, delete = session.memory, EntryWriter.delete
    gone = memory.messages()[1].key

    def overtaken(*arguments, **options):
        monkeypatch.setattr(EntryWriter, "delete", delete)
        memory.delete(gone) if how == "delete" else store.erase(memory.namespace, gone, purge=False)
        return delete(*arguments, **options)

    monkeypatch.setattr(EntryWriter, "delete", overtaken)
    run(session.clear_session())
    assert run(session.get_items()) == []
    assert sum(entry.deleted for entry in memory.history(gone)) == (how == "delete")


def test_a_second_read_decodes_only_what_is_new_and_gives_items_that_the_caller_may_change(session, monkeypatch):
    nested = [{"role": "user", "content": [{"text": str(number)}]} for number in range(50)]
    run(session.add_items(nested))
    for _ in range(2):
        run(session.get_items())[0]["content"][0].clear()
    run(session.add_items(said("new")))
    read, decode = [], records.decode_record
    monkeypatch.setattr(records, "decode_record", lambda *record: read.append(record) or decode(*record))
    assert run(session.get_items()) == [*nested, *said("new")]
    assert len(read) < 10


def test_a_read_sees_what_another_process_wrote_reverted_or_erased(path):
    with EventStore(path) as store:
        session = AgentsSession("chat", store)
        run(session.add_items(said("one", "two", "three")))
        first, second, third = session.memory.messages()
        for code, texts in [
            ("memory.add_message('four')", ["one", "two", "three", "four"]),
            (f"memory.delete({third.key!r})", ["one", "two", "four"]),
            (f"revert(store, seqs=[{second.seq}])", ["one", "four"]),
            (f"store.erase(memory.namespace, key={first.key!r})", ["four"]),
        ]:
            run(session.get_items())
            setup = "from eventstore import *; store = EventStore(path); memory = Memory(store, 'agents/sessions/chat')"
            with running(python_command(f"{setup}; {code}", path)) as other:
                assert other.wait(PATIENCE_SECONDS) == 0, other.stderr.read()
            assert run(session.get_items()) == said(*texts)


@pytest.mark.parametrize("limit", [None, 2])
def test_the_items_that_a_process_keeps_are_bounded(monkeypatch, limit):
    async def main(store):
        for number in range(20):
            for session in (AgentsSession("long", store), AgentsSession(str(number), store)):
                await session.add_items(said("x" * 40_000))
                assert len(await session.get_items(limit)) == len(session.memory.messages(limit=limit))

    monkeypatch.setattr(item_cache, "MAX_BYTES", 200_000)
    with EventStore.in_memory() as store:
        tracemalloc.start()
        try:
            run(main(store))
            before = tracemalloc.get_traced_memory()[0]
            log_of(store).derived.clear()
            assert 0 < before - tracemalloc.get_traced_memory()[0] < 200_000
        finally:
            tracemalloc.stop()


def test_erasing_the_root_leaves_no_trace_and_an_open_session_goes_on(path):
    with EventStore(path) as store:
        bob, alice = AgentsSession("clinic", store, "users/bob"), AgentsSession("chat", store, "users/alice")
        run(alice.add_items(said("tea")))
        run(bob.add_items(said("diagnosis", "dosage")))
        run(bob.pop_item())
        assert run(bob.get_items()) == said("diagnosis")
        assert check_health(store).state == "healthy"
        assert files_holding(path, "dosage") == ["dosage"]
        store.erase("users/bob")
        assert files_holding(path, "diagnosis", "dosage", "clinic") == []
        run(bob.add_items(said("new")))
        assert (run(bob.get_items()), run(alice.get_items())) == (said("new"), said("tea"))


def test_a_read_only_store_and_the_log_show_the_items(path):
    with EventStore(path) as store, EventStore(path, readonly=True) as readonly:
        session = AgentsSession("chat", store)
        run(session.add_items(said("Is it cold?", "Never mind")))
        run(session.pop_item())
        assert run(AgentsSession("chat", readonly).get_items()) == said("Is it cold?")
    assert "Is it cold?" in cli("log", path).stdout

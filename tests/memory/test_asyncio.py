"""AsyncMemory and the async follow: the same answers, with an event loop that keeps turning."""

import asyncio
import inspect

import pytest

from eventstore import (
    AsyncMemory,
    AsyncMemoryView,
    ConflictError,
    EventStore,
    IntegrityError,
    InvalidInputError,
    Memory,
    MemoryView,
)
from eventstore.log import aio
from eventstore.log.aio import MAX_THREADS
from eventstore.store import log_of
from support import PATIENCE_SECONDS, destroy, fill, note, queued_writes, run_python, writer_lock_held


def run(coroutine):
    return asyncio.run(asyncio.wait_for(coroutine, PATIENCE_SECONDS))


async def until(condition):
    while not condition():
        await asyncio.sleep(0.001)


@pytest.mark.parametrize(("blocking", "awaited"), [(Memory, AsyncMemory), (MemoryView, AsyncMemoryView)])
def test_it_has_every_call_of_a_memory_with_the_same_arguments(blocking, awaited):
    names = {name for name in dir(blocking) if not name.startswith("_")}
    assert {name for name in dir(awaited) if not name.startswith("_")} - {"sync"} == names
    for name in names - {"point", "namespace"}:
        ours, theirs = getattr(awaited, name), getattr(blocking, name)
        assert inspect.signature(ours).parameters == inspect.signature(theirs).parameters
        assert inspect.iscoroutinefunction(ours) == (name not in ("at", "batch", "follow"))
    assert inspect.signature(AsyncMemory).parameters == inspect.signature(Memory).parameters


def test_writes_reads_views_and_errors(store):
    async def main():
        memory = AsyncMemory(store, "users/alice", actor="assistant")
        paris = await memory.put("home", "Paris")
        pinned, lazy = await memory.at(None), memory.at(paris)
        await memory.put("home", "Oslo", expect=paris.seq)
        with pytest.raises(ConflictError):
            await memory.put("home", "Rome", expect=paris.seq)
        assert [await view.get("home") for view in (pinned, lazy, lazy.at(1))] == [paris] * 3
        assert ((await pinned.point()).seq, (await memory.point()).seq) == (1, 2)
        assert await memory.search("oslo") == memory.sync.search("oslo") != []
        with pytest.raises(InvalidInputError, match="no point 9"):
            await memory.at(9).get("home")

    run(main())


def test_a_batch_is_all_or_none(store):
    async def write(memory, error):
        async with memory.batch(reason="both") as batch:
            batch.put("a", 1)
            batch.add_message("hi")
            if error:
                raise error
        return batch.entries

    memory = AsyncMemory(store)
    with pytest.raises(KeyError):
        run(write(memory, KeyError()))
    assert [(entry.seq, entry.reason) for entry in run(write(memory, None))] == [(1, "both"), (2, "both")]
    with pytest.raises(InvalidInputError, match="async with"), memory.batch():
        pass


def test_tasks_share_commits_and_the_loop_turns_while_they_wait(path, monkeypatch):
    async def main(store):
        with writer_lock_held(path):
            tasks = [asyncio.create_task(AsyncMemory(store).put(f"k{number}", number)) for number in range(50)]
            await until(lambda: queued_writes(store) == 50)
            assert await AsyncMemory(store).entries() == []
        return await asyncio.gather(*tasks)

    with EventStore(path) as store:
        before = log_of(store).backend.volume.last_commit()
        assert sorted(entry.seq for entry in run(main(store))) == list(range(1, 51))
        assert log_of(store).backend.volume.last_commit() == before + 1


def test_a_cancelled_write_lands_whole_or_never_and_a_retry_with_its_key_settles_it(path):
    count = MAX_THREADS + 6

    async def main(store):
        memory = AsyncMemory(store)

        def puts():
            return [asyncio.create_task(memory.put(f"k{n}", n, idempotency_key=f"i{n}")) for n in range(count)]

        with writer_lock_held(path):
            tasks = puts()
            await until(lambda: queued_writes(store) == MAX_THREADS)
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
        await until(lambda: not queued_writes(store))
        assert len(await memory.entries()) == MAX_THREADS
        await asyncio.gather(*puts())
        assert len(await memory.history()) == count

    with EventStore(path) as store:
        run(main(store))


def test_followers_hold_no_thread_and_hear_another_process(path):
    async def first(events):
        return await anext(events)

    async def main(store):
        followers = [store.afollow(key="k", namespace="default") for _ in range(2 * MAX_THREADS)]
        tasks = [asyncio.create_task(first(each)) for each in (*followers, AsyncMemory(store).follow())]
        await AsyncMemory(store, "other").put("k", 0)
        await asyncio.to_thread(run_python, "Memory(EventStore(path)).put('k', 1)", path)
        return await asyncio.gather(*tasks)

    with EventStore(path) as store:
        assert {each.seq for each in run(main(store))} == {2}


def test_a_follow_gives_all_in_order_and_ends_on_a_timeout_or_a_close(path):
    async def collect(events):
        return [event.seq async for event in events]

    async def close_at_the_first(store):
        return [store.close() or event.seq async for event in store.afollow(599)]

    with EventStore(path) as store:
        store.append([note(number) for number in range(600)])
        assert run(collect(store.afollow(10, timeout_seconds=0.01))) == list(range(11, 601))
        assert run(close_at_the_first(store)) == [600]


def test_a_follow_reads_only_a_moment_ahead(monkeypatch):
    def steps():
        for number in range(100):
            taken.append(number)
            yield number

    taken = []
    monkeypatch.setattr(aio, "monotonic", lambda: len(taken), raising=False)  # Each step takes a second.
    assert (run(anext(aio.iterate_async(steps))), taken) == (0, [0])


def test_an_async_probe_is_refused(store):
    with pytest.raises(InvalidInputError, match="'nap' is async"):
        AsyncMemory(store, probes={"nap": asyncio.sleep})


def test_a_follow_gives_the_events_before_a_damaged_one(path):
    async def collect(events):
        async for event in events:
            seen.append(event.seq)

    seen = []
    fill(path, 20)
    destroy(path, 7)
    with EventStore(path) as store, pytest.raises(IntegrityError):
        run(collect(store.afollow()))
    assert seen == [1, 2, 3, 4, 5, 6]


def test_a_forked_child_has_threads_of_its_own(path):
    code = """
        import asyncio, signal, warnings
        warnings.simplefilter("ignore")
        memory = AsyncMemory(EventStore(path))
        asyncio.run(memory.put("parent", 1))
        if not (child := os.fork()):
            signal.alarm(30)
            os._exit(asyncio.run(memory.put("child", 2)).seq)
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    """
    assert run_python(code, path) == "2\n"


def test_a_context_includes_async_memories_and_views(store):
    async def main():
        team, user = AsyncMemory(store, "team"), AsyncMemory(store, "user")
        await team.put("rule", "old")
        await team.put("rule", "new")
        contexts = [await user.context(include=[each]) for each in (team, team.at(1))]
        assert (await user.shown(await user.record(contexts[0]))).text == contexts[0].text
        return [context.pieces[0].entry.value for context in contexts]

    assert run(main()) == ["new", "old"]

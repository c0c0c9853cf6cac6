"""The time of small reads at ten times the dead history, or ten times the users, over their time before.

A first call is made on a newly opened copy of the store, as its writer left it. Times are CPU time.

Writers save caches only now and then, so a first call also depends on how long ago the last save happens to be. To
average that out, `--shifts` repeats each history behind different numbers of unrelated events.
"""

import asyncio
import atexit
import shutil
import statistics
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import click
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.store.base import PutOp

from eventstore import EventStore, Memory, NewEvent, revert
from eventstore.tools.adapters.langgraph import LangGraphSaver, LangGraphStore
from eventstore.tools.adapters.openai_agents import AgentsSession

Read = Callable[[EventStore], object]
History = Callable[[EventStore, int], dict[str, Read]]  # Writes a history of some size, and returns its reads.

SHIFT_EVENTS = 31
HISTORIES: dict[str, History] = {}
THREAD: RunnableConfig = {"configurable": {"thread_id": "t", "checkpoint_ns": ""}}
PAST, FUTURE, HOUR = datetime(2001, 1, 1, tzinfo=UTC), datetime(2201, 1, 1, tzinfo=UTC), timedelta(hours=1)
GET: dict[str, Read] = {"get": lambda store: Memory(store).get("k")}
CONTEXT: dict[str, Read] = {"context()": lambda store: Memory(store).context()}
MESSAGES: dict[str, Read] = {
    "messages(limit=20)": lambda store: Memory(store).messages(limit=20),
    "messages(conversation, limit=20)": lambda store: Memory(store).messages("a", limit=20),
    "entries(limit=20)": lambda store: Memory(store).entries(limit=20),
    **CONTEXT,
}

loop = asyncio.new_event_loop()  # One for all calls, since starting one takes longer than a read.
atexit.register(loop.close)
run = loop.run_until_complete


def history(write: History) -> History:
    HISTORIES[write.__name__.replace("_", " ")] = write
    return write


def add_messages(memory: Memory, count: int) -> list[str]:
    with memory.batch() as batch:
        for number in range(count):
            batch.add_message(f"Message {number}", conversation="ab"[number % 2])
    return [entry.key for entry in batch.entries]


def put_versions(memory: Memory, count: int, start: datetime | None = None) -> None:
    """Write versions of one key. From a start, each is valid for one hour."""
    for first in range(0, count, 50):
        with memory.batch() as batch:
            for number in range(first, min(count, first + 50)):
                begins = start and start + number * HOUR
                batch.put("k", number, valid_from=begins, valid_until=begins and begins + HOUR)


@history
def reverted_messages(store: EventStore, size: int) -> dict[str, Read]:
    add_messages(Memory(store), 10)
    add_messages(Memory(store, run="bad"), size)
    revert(store, runs=["bad"])
    add_messages(Memory(store), 10)
    return MESSAGES


@history
def messages_deleted_one_by_one(store: EventStore, size: int) -> dict[str, Read]:
    add_messages(memory := Memory(store), 10)
    for key in add_messages(memory, size):
        memory.delete(key)
    return MESSAGES


@history
def deleted_keys(store: EventStore, size: int) -> dict[str, Read]:
    (memory := Memory(store)).put("z", "stays")
    with memory.batch() as batch:
        for number in range(size):
            batch.put(f"k{number}", number)
    with memory.batch() as batch:
        for number in range(size):
            batch.delete(f"k{number}")
    return {"entries(limit=20)": MESSAGES["entries(limit=20)"], **CONTEXT}


@history
def expired_keys(store: EventStore, size: int) -> dict[str, Read]:
    (memory := Memory(store)).put("z", "stays")
    seconds = 0.2 + size / 2000  # They must outlast the write, which would save them as dead otherwise.
    with memory.batch() as batch:
        for number in range(size):
            batch.put(f"k{number}", number, ttl=seconds)
    time.sleep(seconds)
    return {"entries(limit=20)": MESSAGES["entries(limit=20)"]}


@history
def reverted_versions(store: EventStore, size: int) -> dict[str, Read]:
    Memory(store).put("k", "good")
    return all_versions_reverted(store, size)


@history
def all_versions_reverted(store: EventStore, size: int) -> dict[str, Read]:
    put_versions(Memory(store, run="bad"), size)
    revert(store, runs=["bad"])
    Memory(store).put("other", 1)
    return GET | CONTEXT


@history
def ended_versions(store: EventStore, size: int) -> dict[str, Read]:
    put_versions(Memory(store), size, PAST)
    return GET | CONTEXT


@history
def future_versions(store: EventStore, size: int) -> dict[str, Read]:
    Memory(store).put("k", "now")
    put_versions(Memory(store), size, FUTURE)
    return GET | CONTEXT


@history
def a_deleted_schedule(store: EventStore, size: int) -> dict[str, Read]:
    put_versions(Memory(store), size // 2, PAST)
    put_versions(Memory(store), size // 2, FUTURE)
    Memory(store).delete("k")
    return GET | {"entries(limit=20)": MESSAGES["entries(limit=20)"]}


@history
def a_completed_task(store: EventStore, size: int) -> dict[str, Read]:
    with Memory(store).batch() as batch:
        for number in range(size):
            batch.put(f"k{number}", number, stratum="working_task")
    Memory(store).complete_task()
    return {"entries(limit=20)": MESSAGES["entries(limit=20)"]}


@history
def repeated_reverts(store: EventStore, size: int) -> dict[str, Read]:
    Memory(store).put("k", "good")
    return repeated_reverts_to_nothing(store, size)


@history
def repeated_reverts_to_nothing(store: EventStore, size: int) -> dict[str, Read]:
    for number in range(size):
        revert(store, seqs=[Memory(store).put("k", number)])
    return GET | CONTEXT


@history
def pruned_checkpoints(store: EventStore, size: int) -> dict[str, Read]:
    saver, config = LangGraphSaver(store), THREAD
    for _ in range(size):
        config = saver.put(config, empty_checkpoint(), {}, {})
    saver.prune(["t"])
    return {
        "saver.list(limit=10)": lambda store: list(LangGraphSaver(store).list(THREAD, limit=10)),
        "saver.get_tuple": lambda store: LangGraphSaver(store).get_tuple(THREAD),
    }


@history
def a_deleted_thread_used_again(store: EventStore, size: int) -> dict[str, Read]:
    saver, config = LangGraphSaver(store), THREAD
    for _ in range(size):
        config = saver.put(config, empty_checkpoint(), {}, {})
    saver.delete_thread("t")
    saver.put(THREAD, empty_checkpoint(), {}, {})
    return {"saver.list(limit=10)": lambda store: list(LangGraphSaver(store).list(THREAD, limit=10))}


@history
def checkpoints_of_a_deleted_run(store: EventStore, size: int) -> dict[str, Read]:
    saver = LangGraphSaver(store)
    config = saver.put(THREAD, empty_checkpoint(), {}, {})
    for _ in range(size):
        config = saver.put(config, empty_checkpoint(), {"run_id": "bad"}, {})
    saver.delete_for_runs(["bad"])
    return {"saver.get_tuple": lambda store: LangGraphSaver(store).get_tuple(THREAD)}


@history
def popped_items(store: EventStore, size: int) -> dict[str, Read]:
    session = AgentsSession("s", store)
    run(session.add_items([{"role": "user", "content": str(number)} for number in range(size + 30)]))
    for _ in range(size):
        run(session.pop_item())
    return {"get_items(limit=20)": lambda store: run(AgentsSession("s", store).get_items(20))}


@history
def cleared_items(store: EventStore, size: int) -> dict[str, Read]:
    session = AgentsSession("s", store)
    run(session.add_items([{"role": "user", "content": str(number)} for number in range(size)]))
    run(session.clear_session())
    run(session.add_items([{"role": "user", "content": "Hello"}]))
    return {"get_items(limit=20)": lambda store: run(AgentsSession("s", store).get_items(20))}


def add_users(store: EventStore, size: int, root: Any) -> dict[str, Read]:
    items = [PutOp((f"u{user}", "notes"), f"k{n}", {"text": "tea"}) for user in range(size) for n in range(3)]
    LangGraphStore(store, root).batch(items)
    return {
        "store.search": lambda store: LangGraphStore(store, root).search(("u7",)),
        "store.search(query=)": lambda store: LangGraphStore(store, root).search(("u7",), query="tea"),
        "store.list_namespaces(prefix=)": lambda store: LangGraphStore(store, root).list_namespaces(prefix=("u7",)),
    }


@history
def users_under_one_root(store: EventStore, size: int) -> dict[str, Read]:
    return add_users(store, size, "all") | {"namespaces(prefix)": lambda store: store.namespaces("all/store/u7")}


@history
def users_with_a_root_each(store: EventStore, size: int) -> dict[str, Read]:
    return add_users(store, size, lambda labels: f"users/{labels[0]}")


def cpu_ms(work: Callable[..., object], *arguments: object) -> float:
    start = time.process_time()
    work(*arguments)
    return 1000 * (time.process_time() - start)


def first_call_ms(read: Read, path: Path) -> float:
    copy = shutil.copytree(path, path.with_name("copy"))
    try:
        with EventStore(copy) as store:
            return cpu_ms(read, store)
    finally:
        shutil.rmtree(copy)


def medians(measure: Callable[[int], float], rounds: int) -> list[float]:
    """Measure the small store and the large one in turn."""
    found = [(measure(0), measure(1)) for _ in range(rounds)]
    return [statistics.median(side) for side in zip(*found, strict=True)]


def rows_of(write: History, size: int, root: Path, shift: int) -> dict[str, list[list[float]]]:
    """Return, for the writing and for each read, its times in both stores: warm, and as the first call."""
    paths, reads = [root / "small", root / "large"], dict[str, Read]()
    rows: dict[str, list[list[float]]] = defaultdict(list, {"writing it, for each": [[]]})
    for path, count in zip(paths, (size, 10 * size), strict=True):
        with EventStore(path) as store:
            if shift:
                store.append([NewEvent(type="note", namespace="unrelated")] * (SHIFT_EVENTS * shift))
            start = time.process_time()
            reads = write(store, count)
            rows["writing it, for each"][0].append(1000 * (time.process_time() - start) / count)
    for name, read in reads.items():
        rows[name].append(medians(lambda side: first_call_ms(read, paths[side]), 5))  # noqa: B023
    with EventStore(paths[0]) as small, EventStore(paths[1]) as large:
        for name, read in reads.items():
            rows[name].insert(0, medians(lambda side: cpu_ms(read, (small, large)[side]), 21))  # noqa: B023
    return rows


@click.command(help=__doc__)
@click.option("--size", default=1000, show_default=True, type=click.IntRange(10), help="The smaller history's size.")
@click.option("--shifts", default=1, show_default=True, type=click.IntRange(1), help="Runs to take the mean of.")
@click.option("--only", default="", help="Measure only the histories with this in their name.")
@click.option(
    "--folder", default=".", type=click.Path(exists=True, file_okay=False), help="A folder on the disk to use."
)
def main(size: int, shifts: int, only: str, folder: str) -> None:
    click.echo(f"| History | Work | ms at {size:,} and {10 * size:,} | Ratio | As the first call | Ratio |")
    click.echo("|---|---|---|---|---|---|")
    for name, write in HISTORIES.items():
        if only in name:
            runs = []
            for shift in range(shifts):
                with tempfile.TemporaryDirectory(dir=folder, suffix=".mem") as root:
                    runs.append(rows_of(write, size, Path(root), shift))
            for work in runs[0]:
                columns = zip(*(rows[work] for rows in runs), strict=True)
                pairs = (map(statistics.mean, zip(*column, strict=True)) for column in columns)
                cells = [f"{small:.2f}, {large:.2f} | {large / small:.1f}" for small, large in pairs]
                click.echo(f"| {name} | {work} | {' | '.join([*cells, '|'][:2])} |")


if __name__ == "__main__":
    main()

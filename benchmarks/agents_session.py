"""The same conversation in AgentsSession and in a file-backed SQLiteSession. Both sync every write to disk."""

import asyncio
import sqlite3
import statistics
import tempfile
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable
from contextlib import closing
from itertools import islice
from operator import methodcaller, truediv
from pathlib import Path
from typing import Any

import click
from agents import Agent, Runner, SQLiteSession, set_tracing_disabled
from agents.testing import ScriptedModel, assistant_message

from benchmarks.workload import make_writes
from eventstore import EventStore
from eventstore.log.aio import in_thread
from eventstore.store import log_of
from eventstore.tools.adapters.openai_agents import AgentsSession

TASKS = 16
SYNCS_EVERY_COMMIT = 2  # SQLite's synchronous=FULL

Work = Callable[[Any], Awaitable[object]]


class Race:
    """The contenders take turns at every call, so that they meet the same disk load.

    A ratio is the median of those of the pairs of calls. That of CPU time says more on a busy machine.
    """

    def __init__(self) -> None:
        self.seconds: dict[str, tuple[list[float], list[float]]] = defaultdict(lambda: ([], []))
        self.cpu_seconds: dict[str, tuple[list[float], list[float]]] = defaultdict(lambda: ([], []))

    async def measure(self, name: str, pair: tuple[Any, Any], work: Work, *, compare: bool = True) -> None:
        answers = []
        for side in (1, 0) if len(self.seconds[name][0]) % 2 else (0, 1):
            start, cpu_start = time.perf_counter(), time.process_time()
            answers.append(await work(pair[side]))
            self.seconds[name][side].append(time.perf_counter() - start)
            self.cpu_seconds[name][side].append(time.process_time() - cpu_start)
        if compare and answers[0] != answers[1]:
            raise click.ClickException(f"The sessions gave different answers to: {name}")

    def table(self) -> str:
        rows = ["| Work | AgentsSession | SQLiteSession | Ratio | Ratio of CPU time |", "|---|---|---|---|---|"]
        for name, sides in self.seconds.items():
            ours, theirs = (1000 * statistics.median(seconds) for seconds in sides)
            ratio, cpu_ratio = (statistics.median(map(truediv, *each)) for each in (sides, self.cpu_seconds[name]))
            rows.append(f"| {name} | {ours:.2f} ms | {theirs:.2f} ms | {ratio:.2f} | {cpu_ratio:.2f} |")
        return "\n".join(rows)


class EventsOnly:
    """The least that a first read must do: fetch a session's last events in a thread, check them and decode them."""

    def __init__(self, store: EventStore, namespace: str) -> None:
        self._log, self._namespace, self._until = log_of(store), namespace, store.head.seq

    async def get_items(self, limit: int | None) -> object:
        events = self._log.view().events_in(self._namespace, 0, self._until, below=False, reverse=True)
        return await in_thread(list, islice(events, limit))


async def one_run(session: Any) -> object:
    agent = Agent(name="Guide", model=ScriptedModel([[assistant_message("Yes")]]))
    return (await Runner.run(agent, "Is it cold?", session=session)).to_input_list()


async def compete(ours: list[Any], theirs: list[Any], path: Path, turns: int, repeats: int) -> Race:
    race, pair = Race(), (ours[0], theirs[0])
    texts = [data["text"] for _, data in make_writes(10 * turns)]
    for start in range(0, len(texts), 10):
        question, answer = texts[start], " ".join(texts[start + 1 : start + 5])
        turn = [{"role": "user", "content": question}, assistant_message(answer).model_dump(exclude_unset=True)]
        await race.measure("add_items, a turn of 2", pair, lambda session, turn=turn: session.add_items(turn))

    def add_to_each(sessions: list[Any]) -> Awaitable[object]:
        return asyncio.gather(*(session.add_items(turn) for session in sessions))

    works: list[tuple[str, tuple[Any, Any], Work]] = [
        (f"add_items, {TASKS} sessions at once", (ours[1:], theirs[1:]), add_to_each),
        (f"get_items, all {2 * turns:,}", pair, lambda session: session.get_items()),
        ("get_items, the last 20", pair, lambda session: session.get_items(20)),
        (f"Runner.run, after {turns:,} turns", pair, one_run),
        ("pop_item", pair, lambda session: session.pop_item()),
        ("get_items, the last 20, after the pops", pair, lambda session: session.get_items(20)),
        ("get_items, all, after the pops", pair, lambda session: session.get_items()),
    ]
    for work in works:
        for _ in range(repeats):
            await race.measure(*work)
    for name, limit in (("the last 20", 20), ("all", None)):
        for _ in range(repeats):
            await race.measure("add_items, a turn of 2", pair, lambda session: session.add_items(turn))
            await race.measure(f"get_items, {name}, after a write", pair, methodcaller("get_items", limit))
            with EventStore(path) as unread:  # A new handle has no items in its cache.
                fresh = AgentsSession(ours[0].session_id, unread), theirs[0]
                await race.measure(f"get_items, {name}, first in a process", fresh, methodcaller("get_items", limit))
                least = EventsOnly(unread, ours[0].memory.namespace), theirs[0]
                await race.measure(f"only the events of {name}", least, methodcaller("get_items", limit), compare=False)
    for each in zip(ours[1:], theirs[1:], strict=True):
        await race.measure(f"clear_session, of {2 * repeats:,}", each, lambda session: session.clear_session())
    return race


@click.command(help=__doc__)
@click.option("--turns", type=click.IntRange(1), default=200, show_default=True, help="Turns of about 1 kB.")
@click.option("--repeats", type=click.IntRange(1), default=30, show_default=True, help="Calls for each median.")
def main(turns: int, repeats: int) -> None:
    set_tracing_disabled(True)
    with tempfile.TemporaryDirectory(dir=".", suffix=".mem") as folder, EventStore(Path(folder, "ours")) as store:
        database, names = Path(folder, "theirs.db"), [f"chat-{number}" for number in range(1 + TASKS)]
        theirs = [SQLiteSession(name, database) for name in names]
        with closing(sqlite3.connect(database)) as connection:
            connection.execute("PRAGMA journal_mode=WAL")
            if connection.execute("PRAGMA synchronous").fetchone()[0] < SYNCS_EVERY_COMMIT:
                raise click.ClickException("This build of SQLite does not sync every commit, so the race is not fair.")
        race = asyncio.run(
            compete([AgentsSession(name, store) for name in names], theirs, Path(folder, "ours"), turns, repeats)
        )
        for session in theirs:
            session.close()
    click.echo(race.table())


if __name__ == "__main__":
    main()

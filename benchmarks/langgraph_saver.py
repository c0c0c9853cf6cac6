"""One chat graph on LangGraphSaver and on LangGraph's SqliteSaver, both of which sync every commit to disk."""

import random
import sqlite3
import statistics
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import click
from langchain_core.messages import AIMessage, HumanMessage
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, MessagesState, StateGraph

from eventstore import EventStore
from eventstore.tools.adapters.langgraph import LangGraphSaver

CONFIG = {"configurable": {"thread_id": "chat"}}
READS = 21


@contextmanager
def ours(folder: Path) -> Iterator[BaseCheckpointSaver]:
    with EventStore(folder / "agent.mem") as store:
        yield LangGraphSaver(store)


@contextmanager
def sqlite(folder: Path) -> Iterator[BaseCheckpointSaver]:
    with closing(sqlite3.connect(folder / "agent.db", check_same_thread=False)) as connection:
        connection.execute("PRAGMA synchronous=FULL")
        yield SqliteSaver(connection)


class Chat:
    """A thread of seeded random text, which no saver can compress or find twice."""

    def __init__(self, saver: BaseCheckpointSaver, message_bytes: int = 500, durability: str = "sync") -> None:
        self._message_bytes, self._durability = message_bytes, durability
        self._random = random.Random(0)
        builder = StateGraph(MessagesState).add_node("answer", lambda _: {"messages": [AIMessage(self._text())]})
        self.graph = builder.add_edge(START, "answer").compile(checkpointer=saver)

    def turn(self) -> None:
        self.graph.invoke({"messages": [HumanMessage(self._text())]}, CONFIG, durability=self._durability)

    def read(self) -> None:
        self.graph.get_state(CONFIG)

    def _text(self) -> str:
        return self._random.randbytes(self._message_bytes // 2).hex()


def bytes_on_disk(folder: Path) -> int:
    """Allocated blocks. Both are closed by now, so SQLite has no write-ahead log left."""
    return sum(512 * file.stat().st_blocks for file in folder.rglob("*") if file.is_file())


def seconds_of(work) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def first_read(opened, folder: Path) -> float:
    """Return the seconds of a read in a newly opened store, which remembers nothing of the thread."""
    with opened(folder) as saver:
        return seconds_of(Chat(saver).read)


def measure(turns: int, **options) -> Iterator[str]:
    """The savers take turns, so that whatever else the machine does falls on both."""
    contenders = {"LangGraphSaver": ours, "SqliteSaver": sqlite}
    with tempfile.TemporaryDirectory(dir=".", suffix=".mem") as top:
        folders = {name: Path(tempfile.mkdtemp(dir=top)) for name in contenders}
        with ExitStack() as stack:
            savers = {name: stack.enter_context(opened(folders[name])) for name, opened in contenders.items()}
            chats = {name: Chat(saver, **options) for name, saver in savers.items()}
            writes = [{name: seconds_of(chat.turn) for name, chat in chats.items()} for _ in range(turns)]
            reads = [{name: seconds_of(chat.read) for name, chat in chats.items()} for _ in range(READS)]
        firsts = [{name: first_read(contenders[name], folders[name]) for name in folders} for _ in range(READS)]
        for name, folder in folders.items():
            total, megabytes = sum(each[name] for each in writes), bytes_on_disk(folder) / 1e6
            read, first = (1000 * statistics.median(each[name] for each in times) for times in (reads, firsts))
            yield f"| {turns} | {name} | {total:.2f} s | {read:.1f} ms | {first:.1f} ms | {megabytes:.2f} MB |"


@click.command(help=__doc__)
@click.option("--turns", multiple=True, default=[100, 200], show_default=True, help="Questions, each with an answer.")
@click.option("--message-bytes", default=500, show_default=True)
@click.option("--durability", type=click.Choice(["sync", "async", "exit"]), default="sync", show_default=True)
def main(turns: list[int], **options) -> None:
    click.echo("| Turns | Saver | All turns | Reading the latest state | When newly opened | On disk |")
    click.echo("|---|---|---|---|---|---|")
    for count in turns:
        for row in measure(count, **options):
            click.echo(row)


if __name__ == "__main__":
    main()

"""What one user's erasure costs another: the time of their next search and context, and the texts embedded again.

Each figure is the median of several erasures, in processor time, beside that of the same call just before the erasure.
"""

import multiprocessing
import os
import statistics
import tempfile
import time
import zlib
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial

import click

from eventstore import Embedder, EventStore, Memory

DIMENSIONS = 256
QUERY = "tea 7"

_Cost = tuple[float, int]  # seconds, and the texts embedded apart from the query
_embedded: list[str] = []


def embed(texts: list[str]) -> list[list[int]]:
    _embedded.extend(text for text in texts if text != QUERY)
    return [[zlib.crc32(text.encode()) >> shift % 24 & 255 for shift in range(DIMENSIONS)] for text in texts]


def memory_of(store: EventStore, user: str) -> Memory:
    return Memory(store, f"users/{user}", embedder=Embedder("hashes", embed))


@cache
def opened(path: str) -> EventStore:
    return EventStore(path)


def cost_of(path: str, user: str, call: str) -> _Cost:
    memory = Memory(opened(path), f"users/{user}") if call == "keyword search" else memory_of(opened(path), user)
    _embedded.clear()
    start = time.process_time()
    memory.context(query=QUERY) if call == "context" else memory.search(QUERY)
    return time.process_time() - start, len(_embedded)


def new_process() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def cost_in(process: ProcessPoolExecutor, path: str, user: str, call: str) -> _Cost:
    return process.submit(cost_of, path, user, call).result()


def cost_in_new_process(path: str, user: str, call: str) -> _Cost:
    with new_process() as process:
        return cost_in(process, path, user, call)


def add_user(store: EventStore, user: str, messages: int) -> None:
    memory = memory_of(store, user)
    with memory.batch() as batch:
        for number in range(messages):
            batch.add_message(f"Message {number} is about {('tea', 'cars', 'rain')[number % 3]}.")
    memory.context(query=QUERY)


def print_ratios(path: str, messages: int, rounds: int) -> None:
    store = opened(path)
    add_user(store, "alice", messages)
    with new_process() as other:
        places: dict[str, Callable[[str, str], _Cost]] = {
            "same process": partial(cost_of, path),
            "other process": partial(cost_in, other, path),
            "new process": partial(cost_in_new_process, path),
        }
        for call in "keyword search", "search", "context":
            costs = defaultdict(list)
            for _ in range(rounds):
                add_user(store, "bob", 100)
                for place, cost in places.items():
                    cost("alice", call)
                    costs[place, "before"].append(cost("alice", call))
                store.erase("users/bob")
                for place, cost in places.items():
                    costs[place, "after"].append(cost("alice", call))
            for place in places:
                before, after = (statistics.median(s for s, _ in costs[place, when]) for when in ("before", "after"))
                texts = sum(count for _, count in costs[place, "after"])
                print(
                    f"{call}, {place}: {before * 1000:.1f} ms before, {after * 1000:.1f} ms after, "
                    f"{after / before:.2f} times; {texts} texts embedded"
                )
        for place, cost in places.items():
            store.erase("users/alice", key=memory_of(store, "alice").messages()[0].key)
            seconds, texts = cost("alice", "search")
            print(f"search after losing a message, {place}: {seconds * 1000:.0f} ms; {texts} texts embedded")


def print_erasure_times(path: str, users: int, rounds: int) -> None:
    """Print the time of an erasure without its purge, which copies the whole log, among few users and among many."""
    store = opened(path)
    for first, total in (0, users // 10), (users // 10, users):
        for number in range(first, total):
            add_user(store, str(number), 1)
        seconds = []
        for _ in range(rounds):
            add_user(store, "bob", 100)
            start = time.process_time()
            store.erase("users/bob", purge=False)
            seconds.append(time.process_time() - start)
        print(f"erasure without a purge, among {total:,} users: {statistics.median(seconds) * 1000:.1f} ms")


@click.command(help=__doc__)
@click.option("--messages", default=20_000, show_default=True, help="Messages of the user who is not erased.")
@click.option("--users", default=2000, show_default=True, help="Users with caches, for the erasure's own time.")
@click.option("--rounds", default=5, show_default=True, type=click.IntRange(1), help="Erasures to take the median of.")
def main(messages: int, users: int, rounds: int) -> None:
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # Its idle threads spin, which would count as processor time.
    for measure, size in (print_ratios, messages), (print_erasure_times, users):
        with tempfile.TemporaryDirectory(dir=".", suffix=".mem") as path, opened(path):
            measure(path, size, rounds)


if __name__ == "__main__":
    main()

"""How the keyword index's costs grow with a key's history, with dead versions, and with the queries so far."""

import gc
import random
import statistics
import time
import tracemalloc
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta
from functools import partial

import click

from eventstore import EventStore, Memory, revert
from eventstore.projections.search.index import InvertedIndex
from eventstore.store import log_of

HOUR = timedelta(hours=1)
KEY = "price"
LIVE_ENTRIES = 200
ROUNDS = 5

History = Callable[[EventStore, int], None]


def hours_ahead(hours: int) -> datetime:
    return datetime.now(UTC).replace(minute=0, second=0, microsecond=0) + (24 + hours) * HOUR


def schedule(store: EventStore, count: int, *, order: str = "forwards", hours: int | None = 1) -> None:
    slots = list(range(count))[:: -1 if order == "backwards" else 1]
    if order == "shuffled":
        random.Random(1).shuffle(slots)
    first = hours_ahead(0)
    with Memory(store).batch() as batch:
        for slot in slots:
            start = first + slot * HOUR
            batch.put(KEY, slot, valid_from=start, valid_until=start + hours * HOUR if hours else None)


def reverted_puts(store: EventStore, count: int) -> None:
    for number in range(count // 3):
        revert(store, seqs=[Memory(store).put(KEY, number)])


def schedule_with_reverts(store: EventStore, count: int) -> None:
    schedule(store, count, order="shuffled")
    for seq in random.Random(2).sample(range(1, count + 1), count // 10):
        revert(store, seqs=[seq])


def reverted_deletes(store: EventStore, count: int) -> None:
    for number in range(count // 4):
        Memory(store).put(KEY, number)
        Memory(store, run=f"run {number}").delete(KEY)
        revert(store, runs=[f"run {number}"])


def reverted_corrections(store: EventStore, count: int) -> None:
    for number in range(count // 5):
        Memory(store).put(KEY, number)
        revert(store, seqs=[Memory(store).put(KEY, -number, valid_from=hours_ahead(-1000))])


def reverts_of_reverts(store: EventStore, count: int, *, is_temporary: bool = False) -> None:
    Memory(store, run="run 0").put(KEY, 0, valid_until=hours_ahead(1000) if is_temporary else None)
    for number in range(count * 2 // 3):
        revert(store, runs=[f"run {number}"], run=f"run {number + 1}")


HISTORIES: dict[str, History] = {
    "A schedule, in order": schedule,
    "A schedule, in reverse": partial(schedule, order="backwards"),
    "A schedule, shuffled": partial(schedule, order="shuffled"),
    "A schedule, overlapping": partial(schedule, order="shuffled", hours=100),
    "A schedule, open-ended": partial(schedule, order="shuffled", hours=None),
    "A schedule, a tenth of it reverted": schedule_with_reverts,
    "Puts, each reverted": reverted_puts,
    "Deletes, each reverted": reverted_deletes,
    "Back-dated puts, each reverted": reverted_corrections,
    "Reverts of reverts": reverts_of_reverts,
    "Reverts of reverts of a temporary value": partial(reverts_of_reverts, is_temporary=True),
}


def replaced(memory: Memory, rounds: int) -> None:
    with memory.batch() as batch:
        for number in range(rounds * LIVE_ENTRIES):
            batch.put(f"key {number % LIVE_ENTRIES}", f"green tea {number}")


def deleted(memory: Memory, rounds: int) -> None:
    with memory.batch() as batch:
        for number in range(rounds * LIVE_ENTRIES):
            batch.put(f"old {number}", f"green tea {number}")
            batch.delete(f"old {number}")


def expired(memory: Memory, rounds: int) -> None:
    with memory.batch() as batch:
        for number in range(rounds * LIVE_ENTRIES):
            batch.put(f"old {number}", f"green tea {number}", ttl=1e-6)


DEATHS = {"Replaced": replaced, "Deleted": deleted, "Expired": expired}


def cpu_ms(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return 1000 * (time.process_time() - start)


def build_index(store: EventStore) -> InvertedIndex:
    """Index the default namespace from nothing, with no cache and no query."""
    log, index = log_of(store).view(), InvertedIndex("english")
    for event in log.events_in("default", 0, log.seq(), below=False):
        index.apply(log, event)
    return index


def indexing_ms(history: History, counts: tuple[int, int]) -> list[float]:
    with EventStore.in_memory() as small, EventStore.in_memory() as large:
        history(small, counts[0])
        history(large, counts[1])
        rounds = [[cpu_ms(partial(build_index, store)) for store in (small, large)] for _ in range(ROUNDS)]
    return [min(times) for times in zip(*rounds, strict=True)]


def search_ms(kill: Callable[[Memory, int], None], rounds: tuple[int, int]) -> list[float]:
    """Return the median time of a search after a write, with each amount of dead history."""
    with EventStore.in_memory() as small, EventStore.in_memory() as large:
        memories, turns = [Memory(small), Memory(large)], []
        for memory, count in zip(memories, rounds, strict=True):
            kill(memory, count)
            replaced(memory, 1)
        for number in range(100):
            for memory in memories:
                memory.put("key 0", f"green tea {number}")
            turns.append([cpu_ms(partial(memory.search, "green tea")) for memory in memories])
    return [statistics.median(times) for times in zip(*turns, strict=True)]


def novel_queries(count: int, size: int) -> Iterator[str]:
    """Yield queries of each kind, whose words and characters have not been searched for before."""
    rng = random.Random(count)
    for _ in range(count // 4):
        words = " ".join(rng.randbytes(size // 60).hex() for _ in range(30))
        yield f"what is {rng.randbytes(size // 2).hex()}"
        yield f'"{words} te*"'
        yield words.replace(" ", "* ", 10).replace(" ", "-aB", 10)
        yield "-".join(chr(rng.randrange(0x10000, 0x110000)) for _ in range(size // 2))


def kept_bytes(count: int, size: int = 2000) -> int:
    """Return the memory that queries leave behind."""
    with EventStore.in_memory() as store:
        (memory := Memory(store)).put("drink", "tea")
        memory.search("tea")
        tracemalloc.start()
        for query in novel_queries(count, size):
            memory.search(query)
        gc.collect()
        kept = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
    return kept


def echo_table(title: str, sizes: tuple[int, int], unit: str, rows: Iterator[tuple[str, list[float]]]) -> None:
    click.echo(f"\n| {title} | {sizes[0]:,} | {sizes[1]:,} | Growth |\n|---|---|---|---|")
    for name, (small, large) in rows:
        click.echo(f"| {name} | {small:,.2f} {unit} | {large:,.2f} {unit} | {large / small:.1f}x |")


@click.command(help=__doc__)
@click.option("--events", default=200, show_default=True, help="Events of one key, in the smaller history.")
def main(events: int) -> None:
    counts, rounds, queries = (events, 10 * events), (10, 100), (100, 1000)
    indexing = ((name, indexing_ms(history, counts)) for name, history in HISTORIES.items())
    echo_table("Indexing one key, by its events", counts, "ms", indexing)
    searching = ((name, search_ms(kill, rounds)) for name, kill in DEATHS.items())
    dead = rounds[0] * LIVE_ENTRIES, rounds[1] * LIVE_ENTRIES
    echo_table(f"A search of {LIVE_ENTRIES} entries, by dead versions", dead, "ms", searching)
    kept = [kept_bytes(count) / 1e6 for count in queries]
    echo_table("Memory kept, by queries", queries, "MB", iter([("New words and characters", kept)]))


if __name__ == "__main__":
    main()

"""How long erasures and a purge take, and how long they hold up a writer in another process."""

import multiprocessing
import tempfile
import time
from multiprocessing.queues import Queue
from multiprocessing.synchronize import Event
from pathlib import Path

import click

from benchmarks.scale import ERASE_ALL, job
from benchmarks.workload import NAMESPACE, batches, make_writes
from eventstore import EventStore, NewEvent


def keep_writing(path: str, started: Event, stop: Event, waits: "Queue[list[float]]") -> None:
    seconds = []
    with EventStore(path) as store:
        while not stop.is_set():
            start = time.perf_counter()
            store.append([NewEvent(type="note", namespace="writer")])
            seconds.append(time.perf_counter() - start)
            started.set()
    waits.put(seconds)


@click.command(help=__doc__)
@click.option("--events", default=1_000_000, show_default=True, help="Events in the store.")
def main(events: int) -> None:
    with tempfile.TemporaryDirectory(dir=".", suffix=".mem") as path, EventStore(path) as store:
        for batch in batches(make_writes(events)):
            notes = [NewEvent(type="note", namespace=NAMESPACE, key=key, data=data) for key, data in batch]
            store.append([*notes[1:], NewEvent(type="note", namespace="users/bob", data="private")])
        context = multiprocessing.get_context("spawn")
        started, stop, waits = context.Event(), context.Event(), context.Queue()
        writer = context.Process(target=keep_writing, args=(path, started, stop, waits))
        writer.start()
        started.wait()
        times = [time.perf_counter()]
        erased = store.erase("users/bob", purge=False).events
        times.append(time.perf_counter())
        store.purge()
        times.append(time.perf_counter())
        stop.set()
        seconds = waits.get()
        writer.join()
        all_seconds, heap = job(Path(path), ERASE_ALL)
    erasing, purging = times[1] - times[0], times[2] - times[1]
    click.echo(f"Erasing {erased:,} of {events:,} events took {erasing:.1f} s, and the purge {purging:.1f} s.")
    click.echo(f"The longest of the other writer's {len(seconds):,} appends took {1000 * max(seconds):.0f} ms.")
    click.echo(f"Erasing the other {events - erased:,} at once took {all_seconds:.1f} s, and {heap:.0f} MB of heap.")


if __name__ == "__main__":
    main()

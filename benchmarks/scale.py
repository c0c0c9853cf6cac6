"""Whether opening, appending and reading stay flat as a store grows, and the long jobs linear and small."""

import json
import os
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stdout, suppress
from pathlib import Path

import click
import psutil

from benchmarks.results import scale_tables
from benchmarks.workload import BATCH, NAMESPACE, make_writes
from eventstore import EventStore, Memory, check_health
from eventstore.tools import cli

SHAPE_EVENTS = 100_000
SAMPLES = 200
DOOMED = "users/bob"

_TEXTS = [data for _, data in make_writes(BATCH)]

Name = tuple[str, str]  # a namespace and a key
Shape = Callable[[int, int], Name]  # from a write's number, and the number of all writes

SHAPES: dict[str, Shape] = {
    "events": lambda number, count: (NAMESPACE, f"key-{number * 2654435761 % (count // 5)}"),
    "namespaces": lambda number, _: (f"users/{number}", "key"),
    "versions of a key": lambda *_: (NAMESPACE, "key"),
}


def fill(folder: Path, shape: str, count: int) -> None:
    """Write through `Memory`, with one write to be erased after each thousand."""
    with EventStore(folder) as store, ThreadPoolExecutor(32) as pool:
        for start in range(0, count, BATCH):
            names = [SHAPES[shape](number, count) for number in range(start, start + BATCH)]
            if shape == "namespaces":
                list(pool.map(lambda name, data: Memory(store, name[0]).put(name[1], data), names, _TEXTS))
            else:
                with Memory(store, NAMESPACE).batch() as batch:
                    for (_, key), data in zip(names, _TEXTS, strict=True):
                        batch.put(key, data)
            Memory(store, DOOMED).put("note", "private")


def set_page_cache(folder: Path, *, full: bool) -> None:
    """Some machines drop pages that lie idle for minutes, which would count against the large stores only."""
    for path in filter(Path.is_file, folder.rglob("*")):
        with path.open("rb") as file:
            if not full:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            while full and file.read(1 << 20):
                pass


def calls(folder: Path, shape: str, count: int) -> Iterator[tuple[str, float]]:
    """Yield the median milliseconds of each everyday call, at random keys and points."""
    rng = random.Random(0)

    def timed(call: Callable[[Memory, str, float], object], samples: int = SAMPLES) -> float:
        """The call also gets a share of the log, by which the key had been written."""
        seconds = []
        for number in rng.choices(range(count), k=samples):
            (namespace, key), share = SHAPES[shape](number, count), rng.uniform(number / count, 1)
            start = time.perf_counter()
            call(Memory(store, namespace), key, share)
            seconds.append(time.perf_counter() - start)
        return 1000 * statistics.median(seconds)

    def put_many(memory: Memory, *_: object) -> None:
        with memory.batch() as batch:
            for data in _TEXTS:
                batch.put(SHAPES[shape](rng.randrange(count), count)[1], data)

    def get_at_a_seq(memory: Memory, key: str, share: float) -> None:
        memory.at(int(share * count)).get(key)

    set_page_cache(folder, full=False)
    with EventStore(folder) as store:
        from_disk = timed(get_at_a_seq, 10)
    set_page_cache(folder, full=True)
    openings = []
    for _ in range(SAMPLES):
        start = time.perf_counter()
        with EventStore(folder):
            openings.append(time.perf_counter() - start)
    yield "Open", 1000 * statistics.median(openings)
    with EventStore(folder) as store:
        first, last = store.point(1).time, store.point().time
        yield "`get`, now", timed(lambda memory, key, _: memory.get(key))
        yield "`get`, at a seq", timed(get_at_a_seq)
        yield "`get`, at a time", timed(lambda memory, key, share: memory.at(first + share * (last - first)).get(key))
        yield "`context`, at a seq", timed(lambda memory, _, share: memory.at(int(share * count)).context(), 20)
        yield "`put`", timed(lambda memory, key, _: memory.put(key, _TEXTS[0]))
        yield f"A batch of {BATCH:,}", timed(put_many, 9)
    yield "`get`, at a seq, from the disk", from_disk


def read_all(store: EventStore) -> None:
    assert sum(1 for _ in store.read()) == store.head.seq


def replay(store: EventStore) -> None:
    with open(os.devnull, "w") as nowhere, redirect_stdout(nowhere):
        cli.main(["replay", str(store.path)], standalone_mode=False)


def verify(store: EventStore, *, chain_only: bool = False) -> None:
    report = check_health(store, chain_only=chain_only)
    assert (report.ok, report.healthy) == (True, store.head.seq)


def backup(store: EventStore) -> None:
    assert store.backup(f"{store.path}.copy").head == store.head


def purge(store: EventStore) -> None:
    assert store.purge()


def erase(store: EventStore) -> None:
    assert store.erase(DOOMED, purge=False).events >= store.head.seq // (2 * BATCH)


def erase_all(store: EventStore) -> None:
    assert store.erase(NAMESPACE, purge=False).events


ERASE_ALL = "Erase all"  # not among the jobs for every size, since its heap grows with what it erases
JOBS: dict[str, Callable[[EventStore], None]] = {
    "Read every event": read_all,
    "`eventstore replay`": replay,
    "Verify, the chain only": lambda store: verify(store, chain_only=True),
    "Verify, all phases": verify,
    "Backup": backup,
    "Erase one in 1,000": erase,
    "Purge": purge,
}


def job(folder: Path, name: str) -> tuple[float, float]:
    """Run a job in a new process. Return its seconds, and the most megabytes of heap in it and its own processes."""
    command = [sys.executable, "-m", "benchmarks.scale", "--job", name, "--folder", str(folder)]
    set_page_cache(folder, full=True)
    with psutil.Popen(command, stdout=subprocess.PIPE) as process:
        most = 0
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                usages = [each.memory_info() for each in (process, *process.children(recursive=True))]
                most = max(most, sum(usage.rss - usage.shared for usage in usages))  # less the mapped files
            time.sleep(0.05)
        seconds = float(process.stdout.read())
    shutil.rmtree(f"{folder}.copy", ignore_errors=True)
    return seconds, most / 1e6


@click.command(help=__doc__)
@click.option("--events", "sizes", multiple=True, default=[100_000, 1_000_000, 10_000_000], show_default=True)
@click.option("--shapes/--no-shapes", default=True, help="Also measure many namespaces, and many versions of a key.")
@click.option("--folder", default=".", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--raw", type=click.Path(dir_okay=False, path_type=Path), help="Write every figure to this JSON file.")
@click.option("--job", "one_job", hidden=True)
def main(sizes: list[int], shapes: bool, folder: Path, raw: Path | None, one_job: str | None) -> None:
    if one_job:
        with EventStore(folder) as store:
            start = time.perf_counter()
            (JOBS | {ERASE_ALL: erase_all})[one_job](store)
            click.echo(time.perf_counter() - start)
        return
    others = [(shape, SHAPE_EVENTS) for shape in SHAPES if shapes and shape != "events"]
    results = {}
    for shape, count in [*(("events", size) for size in sizes), *others]:
        click.echo(title := f"{count:,} {shape}", err=True)
        with tempfile.TemporaryDirectory(dir=folder, suffix=".mem") as root:
            fill(path := Path(root) / "store", shape, count)
            milliseconds = {name: round(figure, 4) for name, figure in calls(path, shape, count)}
            jobs = {name: job(path, name) for name in JOBS}
        results[title] = {
            "events": count,
            "milliseconds": milliseconds,
            "seconds": {name: round(seconds, 3) for name, (seconds, _) in jobs.items()},
            "heap_megabytes": {name: round(heap) for name, (_, heap) in jobs.items()},
        }
    click.echo("\n".join(scale_tables(results)))
    if raw:
        raw.write_text(json.dumps(results, indent=1) + "\n")


if __name__ == "__main__":
    main()

"""How much heap a large import takes, the first time and the second, or with --rate how fast new facts are imported.

The rate is given as a share of that of `append`, for the same writes in synced batches of 1,000. The two take turns.

Measuring the heap needs Linux. Heap is the command's anonymous resident memory, sampled every 20 ms. That leaves out
LMDB's map, which is backed by the data file: the system takes those pages back when it needs them.
"""

import csv
import json
import random
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import count, product
from pathlib import Path
from statistics import median
from typing import Any

import click

from benchmarks.workload import NAMESPACE, Write, batches, make_writes
from eventstore import EventStore, NewEvent
from eventstore.tools.importers import import_file

SAMPLE_SECONDS = 0.02
MEGABYTE = 1_000_000
RATE_ROWS, OTHER_ROWS = 20_000, 5000
WORDS = ["train", "harbour", "Tuesday", "café", "blue", "meeting", "the", "a", "before", "garden", "invoice", "and"]


def words(number: int) -> str:
    return " ".join(random.choices(WORDS, k=number))


def said(length: int) -> dict[str, Any]:
    return {"role": random.choice(["user", "assistant"]), "content": words(length)}


def chatgpt(number: int) -> dict[str, Any]:
    mapping = {}
    for turn in range(20):
        message = {"author": {"role": "user"}, "create_time": 1.7e9 + turn, "content": {"parts": [words(150)]}}
        mapping[f"n{turn}"] = {"parent": f"n{turn - 1}" if turn else None, "message": message}
    return {"id": f"c{number}", "title": words(3), "current_node": "n19", "mapping": mapping}


SHAPES: dict[str, Callable[[int], dict[str, Any]]] = {
    "chat-short": lambda n: said(10),
    "chat-timed": lambda n: said(10) | {"conversation": f"c{n // 50}", "timestamp": 1_700_000_000 + n},
    "chat-pairs": lambda n: {"messages": [said(10), said(10)]},
    "chat-long": lambda n: said(2000),
    "facts-short": lambda n: {"key": f"fact/{random.getrandbits(48):012x}", "value": words(10)},
    "facts-long": lambda n: {"key": f"fact/{n}", "value": words(2000)},
    "chatgpt": chatgpt,
}


def write_file(path: Path, shape: str, size_bytes: int) -> None:
    """Write JSON Lines or, as ChatGPT does, one array on one line."""
    opening, between, closing = (b"[", b",", b"]") if shape == "chatgpt" else (b"", b"\n", b"\n")
    random.seed(0)
    with path.open("wb") as file:
        for number in count():
            file.write(
                (between if number else opening) + json.dumps(SHAPES[shape](number), ensure_ascii=False).encode()
            )
            if file.tell() >= size_bytes:
                break
        file.write(closing)


def measure(store: Path, file: Path) -> str:
    command = [str(Path(sys.executable).with_name("eventstore")), "import", str(store), str(file), "--json"]
    start, peak_bytes = time.perf_counter(), 0
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        while process.poll() is None:
            if found := re.search(r"RssAnon:\s+(\d+) kB", Path(f"/proc/{process.pid}/status").read_text()):
                peak_bytes = max(peak_bytes, 1024 * int(found[1]))
            time.sleep(SAMPLE_SECONDS)
        output, _ = process.communicate()
    if process.returncode:
        raise click.ClickException("The import failed.")
    added, seconds = json.loads(output)["added"], time.perf_counter() - start
    return f"{added:,} added, {peak_bytes / MEGABYTE:.0f} MB, {seconds:.0f} s"


def write_facts(path: Path, writes: list[Write], *, timed: bool) -> None:
    """Write a fact for each write, as CSV or as JSON Lines."""
    rows = [{"key": key, "value": data["text"]} for key, data in writes]
    for number, row in enumerate(rows if timed else ()):
        row["valid_from"] = (datetime(2024, 1, 1, tzinfo=UTC) + timedelta(minutes=number)).isoformat()
    with path.open("w", newline="") as file:
        if path.suffix == ".csv":
            csv.writer(file).writerows([rows[0].keys(), *(row.values() for row in rows)])
        else:
            file.writelines(json.dumps(row) + "\n" for row in rows)


def append_all(store: EventStore, writes: list[Write]) -> None:
    for batch in batches(writes):
        store.append([NewEvent(type="note", namespace=NAMESPACE, key=key, data=data) for key, data in batch])


def time_in_new_store(work: Callable[[EventStore], object], others: list[Write]) -> tuple[float, float]:
    """Return the seconds that the work takes by the clock and on the CPU, in a store that holds the other writes."""
    with tempfile.TemporaryDirectory(dir=".", suffix=".mem") as folder, EventStore(Path(folder, "store")) as store:
        if others:
            write_facts(Path(folder, "others.csv"), others, timed=False)
            import_file(store, Path(folder, "others.csv"), NAMESPACE)
        start, cpu_start = time.perf_counter(), time.process_time()
        work(store)
        seconds = time.perf_counter() - start, time.process_time() - cpu_start
        if store.head.seq != len(others) + RATE_ROWS:
            raise click.ClickException("Some rows were not written.")
        return seconds


def report_rates(rounds: int, versions: int) -> None:
    made = make_writes(RATE_ROWS + OTHER_ROWS)
    writes = [(f"key-{number // versions}", data) for number, (_, data) in enumerate(made[:RATE_ROWS])]
    random.Random(0).shuffle(writes)
    others = [(f"key-{number}-other", data) for number, (_, data) in enumerate(made[RATE_ROWS:])]
    for suffix, timed, existing in product(("csv", "jsonl"), (False, True), ([], others)):
        with tempfile.TemporaryDirectory(dir=".", suffix=".mem") as folder:
            write_facts(file := Path(folder, f"facts.{suffix}"), writes, timed=timed)
            contenders = partial(append_all, writes=writes), partial(import_file, path=file, namespace=NAMESPACE)
            pairs = [[time_in_new_store(work, existing) for work in contenders] for _ in range(rounds)]
        clock, cpu = (median(appended[each] / imported[each] for appended, imported in pairs) for each in (0, 1))
        rate = RATE_ROWS / median(imported[0] for _, imported in pairs)
        case = f"{suffix}, {'with' if timed else 'no'} times, {len(existing):,} other keys"
        click.echo(f"{case}: {rate:,.0f} rows a second, {clock:.2f} of append's rate, {cpu:.2f} by CPU time")


@click.command(help=__doc__)
@click.argument("shapes", nargs=-1, type=click.Choice(list(SHAPES)))
@click.option("--megabytes", default=200, show_default=True, help="The size of each file.")
@click.option("--rate", is_flag=True, help="Measure only the rate of importing 20,000 new facts.")
@click.option("--rounds", default=3, show_default=True, type=click.IntRange(1), help="With --rate, the rounds.")
@click.option("--versions", default=1, show_default=True, type=click.IntRange(1), help="With --rate, the rows a key.")
def main(shapes: tuple[str, ...], megabytes: int, rate: bool, rounds: int, versions: int) -> None:
    if rate:
        report_rates(rounds, versions)
        return
    for shape in shapes or SHAPES:
        with tempfile.TemporaryDirectory(dir=".", suffix=".mem") as folder:
            store, file = Path(folder, "store"), Path(folder, "records")
            write_file(file, shape, megabytes * MEGABYTE)
            for which in ("first", "second"):
                click.echo(f"{shape}, {which} import: {measure(store, file)}")


if __name__ == "__main__":
    main()

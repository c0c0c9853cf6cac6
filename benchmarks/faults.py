"""A fault campaign: damage a store or interrupt its work, and count what is noticed and what comes back.

It needs strace, to fail or kill a process at a chosen system call.
"""

import json
import random
import re
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import click

from eventstore import Event, EventStore, Memory, check_health, repair

ERASED_TEXT = b"to-be-erased"
PAGE_BYTES = 4096
CALLS = "/^(p?write.*|f.*sync|ftruncate|rename.*|(un)?link.*|mkdir.*|rmdir)$"
FAILURES = ("wrong answer unreported", "not restored")

_PRELUDE = "import sys\nfrom eventstore import *\npath, copy = sys.argv[1:]\n"
_READ = """
with EventStore(path, readonly=True) as store:
    memory = Memory(store, "users/alice").at(store.head.seq)
    print([event.hash for event in store.read()], memory.entries(), memory.history("k1"), memory.long_term())
"""
_WORK = {
    "append": """
with EventStore(path) as store:
    for number in range(6):
        print(Memory(store, "users/alice").put("new", "x" * 900 * number).seq, flush=True)
""",
    "purge": "EventStore(path).purge()",
    "backup": "EventStore(path, readonly=True).backup(copy)",
    "repair": "repair(path, copy)",
}


def make_stores(folder: Path) -> None:
    """A store whose erasure awaits its purge, a backup from before the erasure, and a current one."""
    rng = random.Random(0)
    with EventStore(folder / "store") as store:
        alice, bob = Memory(store, "users/alice"), Memory(store, "users/bob")
        for number in range(150):
            with alice.batch() as batch:
                for _ in range(rng.choice([1, 1, 5])):
                    batch.put(f"k{rng.randrange(40)}", "v" * rng.choice([20, 200, 200, 3000]))
            bob.put(f"k{number % 9}", ERASED_TEXT * rng.choice([1, 200]))
            if number == 100:
                store.backup(folder / "old")
        store.erase("users/bob", purge=False)
        alice.put("last", 1)
        store.backup(folder / "current")


def flip_a_bit(rng: random.Random, store: Path) -> None:
    file = rng.choices([data_file(store), store / "head", store / "store.json"], [18, 1, 1])[0]
    content = bytearray(file.read_bytes())
    content[rng.randrange(len(content))] ^= 1 << rng.randrange(8)
    file.write_bytes(content)


def zero_a_page(rng: random.Random, store: Path) -> None:
    with data_file(store).open("r+b") as file:
        file.seek(rng.randrange(data_file(store).stat().st_size // PAGE_BYTES) * PAGE_BYTES)
        file.write(bytes(PAGE_BYTES))


def truncate(rng: random.Random, store: Path) -> None:
    with data_file(store).open("r+b") as file:
        file.truncate(rng.randrange(data_file(store).stat().st_size))


def data_file(store: Path) -> Path:
    return store / json.loads((store / "store.json").read_text())["volume"] / "data.mdb"


def run(code: str, store: Path, copy: Path, *prefix: str) -> subprocess.CompletedProcess[str]:
    command = [*prefix, sys.executable, "-B", "-c", _PRELUDE + code, str(store), str(copy)]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)


def events_of(store: Path) -> list[Event]:
    with EventStore(store, readonly=True) as opened:
        return list(opened.read(placeholders=True))


def is_whole(store: Path, original: list[Event]) -> bool:
    return check_health(store).ok and events_of(store)[: len(original)] == original


def holds_erased_text(store: Path) -> bool:
    return any(ERASED_TEXT in file.read_bytes() for file in store.rglob("*") if file.is_file())


def damage_trial(
    damage: Callable[[random.Random, Path], None], rng: random.Random, base: Path, work: Path
) -> list[str]:
    store, copy = shutil.copytree(base / "store", work / "store"), shutil.copytree(base / "current", work / "copy")
    original, right = events_of(store), run(_READ, store, copy).stdout
    damage(rng, store)
    answer, is_reported = run(_READ, store, copy), not check_health(store).ok
    outcomes = ["reported" if is_reported else "harmless"]
    if answer.returncode < 0:
        outcomes.append("reader killed")
    elif answer.returncode == 0 and answer.stdout != right:
        outcomes.append("wrong answer, reported")
    if not is_reported and answer.stdout != right:
        outcomes = ["wrong answer unreported"]
    repair(store, copy)
    return [*outcomes, "restored" if is_whole(store, original) else "not restored"]


def interruption_trial(task: str, fault: str, rng: random.Random, base: Path, work: Path) -> list[str]:
    """Run the task once to list its system calls, once with one of them hit, and once more to finish it."""
    for name in ("rehearsal", "store"):
        store = shutil.copytree(base / "store", work / name)
        copy = shutil.copytree(base / ("old" if task == "backup" else "current"), work / f"{name}-copy")
        original = events_of(store)
        if task == "repair":
            truncate(random.Random(1), store)
        if name == "rehearsal":
            run(_WORK[task], store, copy, "strace", "-o", str(work / "calls"), "-e", f"trace={CALLS}")
    calls = re.findall(r"^(\w+)\((\d*)", (work / "calls").read_text(), re.MULTILINE)
    position = rng.choice([number for number, (_, descriptor) in enumerate(calls) if descriptor != "1"])
    call, number = calls[position][0], [name for name, _ in calls[: position + 1]].count(calls[position][0])
    effect = rng.choice(["error=EIO", "error=ENOSPC"]) if fault == "error" else "signal=KILL"
    injection = f"inject={call}:{effect}:when={number}"
    result = run(_WORK[task], store, copy, "strace", "-o", str(work / "calls"), "-e", f"trace={call}", "-e", injection)
    outcomes = ["harmless" if result.returncode == 0 else "reported"]
    acknowledged = max(map(int, result.stdout.split()), default=0)
    is_sound = task == "repair" or (is_whole(store, original) and len(events_of(store)) >= acknowledged)
    if not is_sound or (task == "backup" and not check_health(copy).ok):
        outcomes = ["wrong answer unreported"]
    goal = copy if task == "backup" else store
    is_done = run(_WORK[task], store, copy).returncode == 0 and is_whole(goal, original)
    return [
        *outcomes,
        "restored" if is_done and not (task in ("purge", "backup") and holds_erased_text(goal)) else "not restored",
    ]


TRIALS: dict[str, Callable[[random.Random, Path, Path], list[str]]] = {
    "A flipped bit": partial(damage_trial, flip_a_bit),
    "A zeroed page": partial(damage_trial, zero_a_page),
    "Truncation": partial(damage_trial, truncate),
    **{f"A failed call in {task}": partial(interruption_trial, task, "error") for task in _WORK},
    **{f"A kill in {task}": partial(interruption_trial, task, "kill") for task in _WORK},
}


def one_trial(base: Path, name: str, seed: int) -> list[str]:
    with tempfile.TemporaryDirectory(dir=base) as work:
        try:
            outcomes = TRIALS[name](random.Random(f"{name} {seed}"), base, Path(work))
        except Exception as error:
            click.echo(repr(error), err=True)
            outcomes = ["not restored"]
    if set(FAILURES) & set(outcomes):
        click.echo(f"{name}, seed {seed}: {', '.join(outcomes)}", err=True)
    return outcomes


@click.command(help=__doc__)
@click.option("--damage", default=100, show_default=True, help="Trials of each kind of damage.")
@click.option("--interruptions", default=25, show_default=True, help="Trials of each kind of interruption.")
@click.option("--seed", default=0, show_default=True, help="The first trial's seed.")
def main(damage: int, interruptions: int, seed: int) -> None:
    columns = ("harmless", "reported", "reader killed", "wrong answer, reported", "wrong answer unreported", "restored")
    click.echo(f"| Fault | Trials | {' | '.join(map(str.capitalize, columns))} |\n|---|---|{'---|' * len(columns)}")
    failures = 0
    with tempfile.TemporaryDirectory() as base, ProcessPoolExecutor() as pool:
        make_stores(Path(base))
        for name in TRIALS:
            seeds = range(seed, seed + (interruptions if " in " in name else damage))
            counts = Counter(
                each for outcomes in pool.map(partial(one_trial, Path(base), name), seeds) for each in outcomes
            )
            click.echo(f"| {name} | {len(seeds)} | {' | '.join(str(counts[column]) for column in columns)} |")
            failures += sum(counts[name] for name in FAILURES)
    sys.exit(1 if failures else 0)


if __name__ == "__main__":
    main()

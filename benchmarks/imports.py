"""How much heap a large import takes, the first time and the second. It needs Linux.

Heap is the command's anonymous resident memory, sampled every 20 ms. That leaves out LMDB's map, which is backed by
the data file: the system takes those pages back when it needs them.
"""

import json
import random
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from itertools import count
from pathlib import Path
from typing import Any

import click

SAMPLE_SECONDS = 0.02
MEGABYTE = 1_000_000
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


@click.command(help=__doc__)
@click.argument("shapes", nargs=-1, type=click.Choice(list(SHAPES)))
@click.option("--megabytes", default=200, show_default=True, help="The size of each file.")
def main(shapes: tuple[str, ...], megabytes: int) -> None:
    for shape in shapes or SHAPES:
        with tempfile.TemporaryDirectory(dir=".", suffix=".mem") as folder:
            store, file = Path(folder, "store"), Path(folder, "records")
            write_file(file, shape, megabytes * MEGABYTE)
            for which in ("first", "second"):
                click.echo(f"{shape}, {which} import: {measure(store, file)}")


if __name__ == "__main__":
    main()

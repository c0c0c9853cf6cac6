"""Where the time goes in the benchmark's work. The profiler slows Python's calls, and so overstates their share."""

import cProfile
import pstats
import tempfile
from contextlib import closing
from pathlib import Path

import click

from benchmarks.contenders import Log, Memories
from benchmarks.rounds import append_in_batches, append_singly, prove_all, put_singly
from benchmarks.workload import make_writes


@click.command(help=__doc__)
@click.option("--events", default=100_000, show_default=True, type=click.IntRange(1000), help="Writes in the workload.")
@click.option("--lines", default=15, show_default=True, help="Functions to show for each kind of work.")
def main(events: int, lines: int) -> None:
    writes = make_writes(events)
    few, keys = writes[: events // 50], [key for key, _ in writes]
    with (
        tempfile.TemporaryDirectory(dir=".", suffix=".mem") as root,
        closing(Log(Path(root, "log"))) as log,
        closing(Memories(Path(root, "memories"))) as memories,
    ):
        append_in_batches(memories, writes)
        for title, work in {
            "Append, batches": lambda: append_in_batches(log, writes),
            "Replay": log.replay,
            "Append, one event a commit": lambda: append_singly(log, few),
            "Merkle root": log.root,
            "Inclusion proofs": lambda: prove_all(log, list(range(1, events, 20))),
            "Memory.get": lambda: memories.get_all(keys),
            "Memory.put": lambda: put_singly(memories, few),
        }.items():
            with cProfile.Profile() as profile:
                work()
            click.echo(title)
            pstats.Stats(profile).strip_dirs().sort_stats("tottime").print_stats(lines)


if __name__ == "__main__":
    main()

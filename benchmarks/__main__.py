"""Measure eventstore beside its peers. Rates swing with disk load, so only the ratios within one run count."""

import compileall
import json
import os
import platform
import tempfile
from collections import defaultdict
from importlib import import_module
from importlib.metadata import version
from itertools import chain
from pathlib import Path

import click

from benchmarks import recall
from benchmarks.plot import draw
from benchmarks.results import Rounds, results_table, rows_of, targets_table
from benchmarks.rounds import first_calls, one_round
from benchmarks.workload import make_writes


@click.command(help=__doc__)
@click.option("--events", default=100_000, show_default=True, type=click.IntRange(1000), help="Writes in the workload.")
@click.option("--rounds", default=5, show_default=True, type=click.IntRange(1), help="Rounds to take the median of.")
@click.option(
    "--folder", default=".", type=click.Path(exists=True, file_okay=False), help="A folder on the disk to use."
)
@click.option("--raw", type=click.Path(dir_okay=False, path_type=Path), help="Write every figure to this JSON file.")
@click.option("--plot", type=click.Path(dir_okay=False, path_type=Path), help="Draw the ratios into this image file.")
@click.option(
    "--samples",
    envvar="EVENTSTORE_SAMPLES",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="Also measure recall, on the chats in this folder's conversations/.",
    show_envvar=True,
)
def main(events: int, rounds: int, folder: str, raw: Path | None, plot: Path | None, samples: Path | None) -> None:
    for package in ("eventstore", "eventstore.projections", "eventstore.tools"):
        compileall.compile_dir(import_module(package).__path__[0], quiet=1)  # as installing it does
    writes = make_writes(events)
    results: Rounds = defaultdict(list)
    for number in range(rounds):
        click.echo(f"Round {number + 1} of {rounds}", err=True)
        with tempfile.TemporaryDirectory(dir=folder, suffix=".mem") as root:
            for work, unit, figures in chain(one_round(Path(root), writes), first_calls(Path(root), writes)):
                results[f"{work} ({unit})"].append({name: round(figure, 1) for name, figure in figures.items()})
    click.echo(results_table(results))
    click.echo(targets_table(results))
    if raw:
        packages = ("lmdb", "msgspec", "blake3", "eventsourcing", "langgraph-checkpoint-sqlite", "pymerkle")
        report = {
            "machine": f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores",
            "versions": {"python": platform.python_version()} | {name: version(name) for name in packages},
            "events": len(writes),
            "rounds": results,
        }
        raw.write_text(json.dumps(report, indent=1) + "\n")
    if plot:
        draw([row for row in rows_of(results) if not row.peer.startswith(("after", "the first"))], plot)
    if samples:
        recall.measure(samples / "conversations", model=True)
    else:
        click.echo("Recall was not measured: it needs chats with labelled questions. See --samples.")


if __name__ == "__main__":
    main()

"""The rounds of a run, summed up as rows, each with the ratio that it should reach."""

import statistics
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

Rounds = dict[str, list[dict[str, float]]]  # by "work (unit)": each round's figure for each contender, ours first

# By work and peer: the floor, which we must reach, and the goal. They are ratios, and for the disk, bytes.
TARGETS = {
    ("Append, batches of 1,000", "eventsourcing"): (1.2, 2),
    ("Append, one event a commit", "bare loop"): (0.7, 0.9),
    ("Append, one event a commit", "eventsourcing"): (0.43, 0.5),
    ("Append, 16 threads", "eventsourcing"): (2.2, 4),
    ("Memory.put, one a commit", "SqliteStore"): (1.6, 2.2),
    ("Memory.get, now", "SqliteStore"): (2, 3),
    ("Memory.get, in the past", "SqliteStore"): (2, 3),
    ("Replay into a dict", "eventsourcing"): (1.7, 2.5),
    ("Verify the chain", "bare loop"): (0.9, 1.6),
    ("Verify, all phases", "bare loop"): (0.4, 0.8),
    ("Inclusion proofs, the first 20", "pymerkle"): (100, 1000),
    ("Checkpoint in a new process, after one more event", "the first"): (0.2, 0.02),
    ("Disk per event", "bare loop"): (470, 400),
    ("eventstore get, whole process", "imports alone"): (1.5, 1.2),
}


@dataclass(frozen=True)
class Row:
    work: str
    unit: str
    peer: str
    ours: float
    theirs: float
    ratios: list[float]

    @property
    def ratio(self) -> float:
        return statistics.median(self.ratios)

    @property
    def is_rate(self) -> bool:
        return self.unit == "/s"

    @property
    def targets(self) -> tuple[float, ...]:
        return TARGETS.get((self.work, self.peer), ())

    @property
    def reached(self) -> str:
        figure = self.ours if self.unit == "bytes" else self.ratio
        met = [figure >= target if self.is_rate else figure <= target for target in self.targets]
        return ("neither", "floor", "goal")[sum(met)] if met else ""

    def shown(self, figure: float) -> str:
        return f"{figure:,.0f}{self.unit if self.is_rate else f' {self.unit}'}"


def rows_of(rounds: Rounds) -> Iterator[Row]:
    for title, figures in rounds.items():
        work, _, unit = title.removesuffix(")").rpartition(" (")
        ours, *peers = figures[0]
        median = {name: statistics.median(each[name] for each in figures) for name in figures[0]}
        for peer in peers:
            yield Row(work, unit, peer, median[ours], median[peer], [each[ours] / each[peer] for each in figures])


def results_table(rounds: Rounds) -> str:
    return table(
        ["Work", "eventstore", "Compared with", "Ratio", "Its range"],
        (
            [
                row.work,
                row.shown(row.ours),
                f"{row.peer}, {row.shown(row.theirs)}",
                short(row.ratio),
                f"{short(min(row.ratios))} to {short(max(row.ratios))}",
            ]
            for row in rows_of(rounds)
        ),
    )


def targets_table(rounds: Rounds) -> str:
    """Return what each row has reached. It is for those who tune the code, and is not in the manual."""
    rows = [row for row in rows_of(rounds) if row.targets]
    return table(
        ["Work", "Compared with", "Floor", "Goal", "Reached"],
        ([row.work, row.peer, *(f"{target:g}" for target in row.targets), row.reached] for row in rows),
    )


def scale_tables(stores: dict[str, dict[str, Any]]) -> tuple[str, str]:
    columns = list(stores.values())
    calls = ([name, *(f"{each['milliseconds'][name]:.3g}" for each in columns)] for name in columns[0]["milliseconds"])
    jobs = (
        [name, *(f"{each['seconds'][name]:.3g} ({each['heap_megabytes'][name]})" for each in columns)]
        for name in columns[0]["seconds"]
    )
    return table(["Milliseconds", *stores], calls), table(["Seconds (MB of heap)", *stores], jobs)


def short(ratio: float) -> str:
    return f"{ratio:.2g}" if ratio < 0.1 else f"{ratio:.2f}" if ratio < 10 else f"{ratio:,.0f}"


def table(titles: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return f"| {' | '.join(titles)} |\n{'|---' * len(titles)}|\n" + "".join(f"| {' | '.join(row)} |\n" for row in rows)

"""A shared log beside plain inserts and a local store, and the ceiling of one chain, on a server that syncs."""

import multiprocessing
import statistics
import tempfile
import threading
import time
import uuid
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import click
import psycopg

from benchmarks.workload import NAMESPACE, Write, batches, make_writes
from eventstore import EventStore, Memory, NewEvent
from tests.helpers.servers import running_server

ROUNDS, TURNS, SECONDS = 5, 10, 2


def events_of(writes: list[Write]) -> list[NewEvent]:
    return [NewEvent(type="note", namespace=NAMESPACE, key=key, data=data) for key, data in writes]


def timed(work: Callable[..., object], *arguments: object) -> float:
    began = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - began


class Plain:
    """The shared log's own rows, ready made, into a table of the same shape. Each batch is a transaction."""

    def __init__(self, connection: psycopg.Connection) -> None:
        self._connection = connection
        self._tables = {way: f"plain_{uuid.uuid4().hex}" for way in ("executemany", "unnest", "copy")}
        for table in self._tables.values():
            connection.execute(f"CREATE TABLE {table} (seq bigint PRIMARY KEY, record bytea NOT NULL)")

    def executemany(self, rows: list[tuple[int, bytes]]) -> None:
        with self._connection.transaction():
            self._connection.cursor().executemany(f"INSERT INTO {self._tables['executemany']} VALUES (%b, %b)", rows)

    def unnest(self, rows: list[tuple[int, bytes]]) -> None:
        statement = f"INSERT INTO {self._tables['unnest']} SELECT * FROM unnest(%b::bigint[], %b::bytea[])"
        self._connection.execute(statement, list(map(list, zip(*rows, strict=True))))

    def copy(self, rows: list[tuple[int, bytes]]) -> None:
        with self._connection.cursor().copy(f"COPY {self._tables['copy']} FROM STDIN (FORMAT binary)") as copy:
            copy.set_types(["int8", "bytea"])
            for row in rows:
                copy.write_row(row)

    def drop(self) -> None:
        self._connection.execute(f"DROP TABLE {', '.join(self._tables.values())}")


def one_round(url: str, folder: Path, writes: list[Write]) -> dict[str, float]:
    """Return events a second. The contenders take turns."""
    seconds: dict[str, float] = defaultdict(float)
    name = uuid.uuid4().hex
    with (
        EventStore(url, name=name, replica=folder / f"{name}-writer") as shared,
        EventStore(folder / f"{name}-local") as local,
        psycopg.connect(url, autocommit=True) as connection,
    ):
        plain = Plain(connection)
        [(number,)] = connection.execute("SELECT number FROM eventstore.logs WHERE name = %s", [name])
        for turn in batches(writes, len(writes) // TURNS):
            after = shared.head.seq
            for what, store in ("shared append", shared), ("local append", local):
                seconds[what] += sum(timed(lambda: store.append(events_of(batch))) for batch in batches(turn))  # noqa: B023
            query = f"SELECT * FROM eventstore.records_{number} WHERE seq > {after} ORDER BY seq"
            rows = connection.execute(query, binary=True).fetchall()
            for way in plain.executemany, plain.unnest, plain.copy:
                seconds[f"plain {way.__name__}"] += sum(timed(way, batch) for batch in batches(rows))
        plain.drop()
        began = time.perf_counter()
        with EventStore(url, name=name, replica=folder / f"{name}-new") as new:
            seconds["catching up"] = time.perf_counter() - began
            assert new.head == shared.head
    return {what: len(writes) / taken for what, taken in seconds.items()}


def write_for_a_while(url: str, name: str, replica: Path, size: int, threads: int, start_at: float) -> int:
    events = events_of(make_writes(5000))

    def keep_writing(_: int) -> int:
        time.sleep(max(0, start_at - time.time()))
        written = 0
        while time.time() < start_at + SECONDS:
            written += len(store.append(events[written % 5000 :][:size]))
        return written

    with EventStore(url, name=name, replica=replica) as store, ThreadPoolExecutor(threads) as pool:
        return sum(pool.map(keep_writing, range(threads)))


def ceiling(url: str, folder: Path, hosts: int, logs: int, size: int, threads: int) -> float:
    name, start_at = uuid.uuid4().hex, time.time() + 1 + hosts / 2
    with ProcessPoolExecutor(hosts, multiprocessing.get_context("spawn")) as pool:
        running = [
            pool.submit(
                write_for_a_while, url, f"{name}-{host % logs}", folder / f"{name}-{host}", size, threads, start_at
            )
            for host in range(hosts)
        ]
        return sum(each.result() for each in running) / SECONDS


def latencies(url: str, folder: Path) -> dict[str, float]:
    """Return medians, in seconds."""
    with ExitStack() as stack:
        name = uuid.uuid4().hex
        writer, strict, lagging = (
            stack.enter_context(EventStore(url, name=name, replica=folder / f"{name}-{number}", max_lag_seconds=lag))
            for number, lag in enumerate((0, 0, 2))
        )
        local = stack.enter_context(EventStore(folder / f"{name}-local"))
        found = {}
        for what, store in ("put, shared", writer), ("put, local", local):
            found[what] = statistics.median(timed(Memory(store).put, "home", number) for number in range(300))
        for what, store in ("get, shared", strict), ("get, with a lag", lagging), ("get, local", local):
            found[what] = statistics.median(timed(Memory(store).get, "home") for _ in range(3000))
        arrived, events = threading.Semaphore(0), strict.follow(strict.head.seq)
        threading.Thread(target=lambda: [arrived.release() for _ in events], daemon=True).start()
        waits = []
        for number in range(100):
            time.sleep(0.02)
            waits.append(timed(lambda: (Memory(writer).put("home", number), arrived.acquire())))  # noqa: B023
        return found | {"put, until another host's follower has it": statistics.median(waits)}


@click.command(help=__doc__)
@click.option("--url", help="A database that may be filled with logs. By default, it starts a server.")
@click.option("--events", default=100_000, show_default=True)
def main(url: str | None, events: int) -> None:
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=".", suffix=".mem")))
        url = url or stack.enter_context(running_server(fsync="on")).conninfo
        writes = make_writes(events)
        rounds = [one_round(url, folder, writes) for _ in range(ROUNDS)]
        pairs = [("shared append", other) for other in rounds[0] if other.startswith(("plain", "local"))]
        for ours, theirs in (*pairs, ("catching up", "local append")):
            ratios = sorted(each[ours] / each[theirs] for each in rounds)
            rates = (f"{what} {statistics.median(each[what] for each in rounds):,.0f}/s" for what in (ours, theirs))
            click.echo(f"{', '.join(rates)}: {statistics.median(ratios):.2f} ({ratios[0]:.2f} to {ratios[-1]:.2f})")
        for what, seconds in latencies(url, folder).items():
            click.echo(f"{what}: {1000 * seconds:.3f} ms")
        for size, threads in (1, 1), (1, 16), (1000, 1):
            for hosts, logs in (1, 1), (2, 1), (2, 2), (4, 1), (4, 4):
                rate = statistics.median(ceiling(url, folder, hosts, logs, size, threads) for _ in range(3))
                click.echo(
                    f"{hosts} hosts, {logs} logs, {threads} threads each, batches of {size}: {rate:,.0f} events/s"
                )


if __name__ == "__main__":
    main()
